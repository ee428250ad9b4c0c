"""Reading an engine's graph as terms. A value is whatever the engine uses for the result of a node."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import dropwhile
from typing import Any

from rulewright.engines.constants import Constants
from rulewright.engines.spellings import as_read
from rulewright.engines.terms import DeclinedError
from rulewright.errors import RulewrightError
from rulewright.ir import shapes, sizes
from rulewright.ir.dtypes import FOREIGN, INTEGER, DType
from rulewright.ir.term import Dim, Shape, Term, tree_size, walk
from rulewright.ops.build import opaque, rebuild, var
from rulewright.rewrite.analysis import Analysis
from rulewright.rewrite.facts import Facts, Foreign
from rulewright.rewrite.graph import count_uses, uniform
from rulewright.rewrite.ranges import Range
from rulewright.rewrite.sizing import EqualSizes, equal_sizes_of

# Each reading of a graph may find more sizes to be equal. It is rare for a third to find any.
_READINGS = 3
# A size whose formula has more operators than this is of no use to a rule, and slow to compare.
_LONGEST_FORMULA = 24
# When an engine's own driver asks about one node, this many values before it are read: enough for a large left side.
_BEFORE = 48
# This many after it are read, to see whether it feeds a test for NaN or a rounding.
_AFTER = 8


class Reader(ABC):
    """One graph. `terms` has the term of each value that was read, operands first.

    No rule looks inside a value in `pinned`, or takes it apart.
    """

    # Whether the engine finds the shape of a value without computing it.
    lifts_shapes = False
    # Whether results must keep their bits. A layer whose parts the engine may round otherwise is then not read.
    exact = False

    def __init__(self) -> None:
        self.pinned: set[Any] = set()
        self.terms: dict[Any, Term] = {}
        # The values that have to be computed, as of the last reading.
        self.needed: list[Any] = []
        self.seals: dict[Any, Term] = {}
        self.constants = Constants()
        self._serials: dict[Hashable, int] = {}
        self._equal = EqualSizes()
        self._sizes_read: set[Dim] = set()
        self._is_stale = False
        self._read: dict[Term, Term] = {}
        self._analysis = Analysis(Facts())

    # What each engine supplies.

    @abstractmethod
    def outputs(self) -> Sequence[Any]:
        """The values that are used other than as operands, or whose nodes do more than give a value."""

    @abstractmethod
    def operands(self, value: Any) -> Sequence[Any]:
        """The values that `value` is computed from; None for one that is left out."""

    @abstractmethod
    def declared(self, value: Any) -> tuple[DType, Shape]:
        """The type and shape that the engine gives to `value`, with the help of `size` and `unknown_rank`."""

    @abstractmethod
    def read(self, value: Any, operands: list[Any]) -> Term:
        """`value` as a term over those of its operands. After DeclinedError, or if that is ill-formed, it is opaque."""

    def values(self) -> Iterable[Any]:
        """The values to read, operands first. A term is written only from values that come before it here."""
        return self._operands_first(self.outputs())

    def describe(self, value: Any) -> Foreign:
        """What is known of the operator of an opaque value."""
        return Foreign()

    def is_fused(self, node: Term) -> bool:
        """Whether the engine does a node in the kernel of its operand, at no cost."""
        return False

    def users(self, value: Any) -> Sequence[Any]:
        """The values computed from `value`, and None if it is used in any other way. Only `read_around` asks."""
        return [None]

    # What an engine may use as it reads.

    def size(self, key: Hashable) -> Dim:
        """The unknown size that has this key, such as its name, or a value and an axis."""
        name = sizes.size(f"size{self._serial(('size', key))}")
        return shapes.read_size(self._equal.settled(name))

    def unknown_rank(self, key: Hashable) -> Shape:
        return (sizes.axes(f"axes{self._serial(('axes', key))}"),)

    def equate(self, a: Dim, b: Dim) -> None:
        """Record that two sizes are equal, as a program that runs at all needs them to be."""
        x, y = (self._equal.settled(sizes.as_term(dim)) for dim in (a, b))
        # Dropping a size that no term has yet saves reading the graph again.
        for kept, dropped in sorted([(x, y), (y, x)], key=lambda pair: pair[1] in self._sizes_read):
            if self._equal.merge(kept, dropped):
                self._is_stale |= dropped in self._sizes_read
                return

    def measured(self, value: Any, dims: Shape, dtype: DType, vector: bool = True) -> Term:
        """The term for a vector of these sizes of `value`, or for one of them as a number."""
        if not self.lifts_shapes:
            self.needed.append(value)
        return self.constants.of_sizes(dims, dtype, vector)

    def range_of(self, term: Term) -> Range:
        for leaf in self.constants.facts.keys() - self._analysis.stated.keys():
            self._analysis.know(leaf, self.constants.facts[leaf])
        return self._analysis.of(term)

    def leaf(self, value: Any, dtype: DType, shape: Shape, const: bool = False) -> Term:
        """`value` as an input, whose elements are all defined."""
        return var(f"input{self._serial(value)}", dtype, shape, const)

    def opaque(self, value: Any, dtype: DType, shape: Shape) -> Term:
        """`value` as a computation that no rule looks inside."""
        about = self.describe(value)._replace(serial=self._serial(value))
        operands = [self.terms[operand] for operand in self.given(value)]
        return opaque(about, operands, dtype, shape, about.name)

    def sealed(self, value: Any) -> Term:
        """An operand that may be rewritten itself, as one that the rules at its user do not look inside."""
        term = self.terms[value]
        about = Foreign("sealed", total=True, continuous=True, serial=self._serial(("sealed", value)))
        self.needed.append(value)
        return self.seals.setdefault(value, opaque(about, [term], term.dtype, term.shape, about.name))

    def given(self, value: Any) -> list[Any]:
        return [operand for operand in self.operands(value) if operand is not None]

    # What the drivers use.

    def read_all(self) -> None:
        self._read_values(list(self.values()), (), self.outputs())

    def read_around(self, value: Any) -> None:
        """Read only the neighbourhood of one value: enough to match a rule, and to see what is shared or watched."""
        before, after = [value], [value]
        for near, step, most in ((before, self.given, _BEFORE), (after, self.users, _AFTER)):
            for known in near:
                fresh = [other for other in dict.fromkeys(step(known)) if other is not None and other not in near]
                near += fresh[: most - len(near)]
        inside = {*before, *after}
        order = self._operands_first(after, inside)
        needed = [known for known in order if known in inside and not inside.issuperset(self.users(known) or [None])]
        self._read_values(order, {known for known in order if known not in inside and self.given(known)}, needed)

    def _operands_first(self, ends: Iterable[Any], inside: Collection[Any] | None = None) -> list[Any]:
        def followed(value: Any) -> tuple[Any, ...]:
            return tuple(self.given(value)) if inside is None or value in inside else ()

        return list(count_uses(ends, followed))

    def _read_values(self, order: list[Any], beyond: Collection[Any], needed: Sequence[Any]) -> None:
        for _ in range(_READINGS):
            self.terms, self.needed, self.constants = {}, list(needed), Constants(self.exact)
            self._read, self._sizes_read, self._is_stale = {}, set(), False
            self.seals, self._analysis = {}, Analysis(Facts())
            for value in order:
                term = self._unread(value) if value in beyond else self._term(value)
                self.terms[value] = self._read[term] = term
                self._sizes_read.update(term.shape)
            if not self._is_stale:
                return

    def _unread(self, value: Any) -> Term:
        return opaque(Foreign(serial=self._serial(value)), (), *self.declared(value))

    def _term(self, value: Any) -> Term:
        operands = [None if operand is None else self.terms[operand] for operand in self.operands(value)]
        dtype, shape = self.declared(value)
        try:
            term = self._spelled(self.read(value, operands))
            self._check(term, dtype, shape)
            if value in self.pinned:
                # Its reading may know the shape better than the engine does, which the later nodes need.
                shape = shape if term.rank is None else term.shape
                raise DeclinedError("it is pinned")
        except (DeclinedError, RulewrightError):
            return self.opaque(value, dtype, shape) if operands else self.leaf(value, dtype, shape)
        held = self.constants.held(term) if term.args else None
        if held is None or (term.shape and term.dtype.is_float):
            return term
        # Sizes that are all numbers are a constant, whose rewriting is left to the rules unless it is one number.
        if term.shape and all(isinstance(dim, int) for dim in held):
            return term
        return self.constants.of_sizes(held, term.dtype, vector=bool(term.shape))

    def _spelled(self, term: Term) -> Term:
        """The term in its one spelling. The sizes that its new nodes need to be equal are noted on the way."""
        if term.flaw:
            raise DeclinedError(term.flaw)
        for node in walk(term, stop=lambda node: node in self._read or node.dtype is INTEGER):
            if node.dtype is INTEGER:
                self._read[node] = node
            elif node not in self._read:
                for a, b in equal_sizes_of(node):
                    self.equate(a, b)
                self._read[node] = as_read(self._by_trailing_axes(rebuild(node, [self._read[x] for x in node.args])))
        return self._read[term]

    def _by_trailing_axes(self, node: Term) -> Term:
        """Arithmetic on a constant such as `c[1, 8, 1, 1]`, without the leading axes that broadcasting gives it."""
        if node.op not in ("add", "sub", "mul", "div") or node.rank is None:
            return node
        for at, (own, other) in enumerate((node.args, node.args[::-1])):
            is_constant = own.op == "var" or uniform(own) is not None
            if is_constant and own.shape[:1] == (1,) and own.shape != other.shape == node.shape:
                array, shape = self.constants.array(own), tuple(dropwhile(lambda dim: dim == 1, own.shape))
                if array is not None and shape:
                    bare = self.constants.of_array(array.reshape(shape), own.dtype)
                    return rebuild(node, (other, bare) if at else (bare, other))
        return node

    def _check(self, term: Term, dtype: DType, shape: Shape) -> None:
        """Decline a reading that the engine contradicts, or that knows less about the shape than the engine does."""
        if term.flaw or not (dtype in (term.dtype, FOREIGN) or dtype.members):
            raise DeclinedError("it is ill-formed, or the engine gives it another type")
        if any(isinstance(dim, Term) and not sizes.is_run(dim) and _is_long(dim) for dim in term.shape):
            raise DeclinedError("the formula for a size is too long")
        if any(map(sizes.is_run, shape)):
            return
        if term.rank != len(shape):
            raise DeclinedError("the engine gives it another rank")
        for ours, theirs in zip(term.shape, shape, strict=True):
            if ours != theirs:
                self.equate(ours, theirs)

    def _serial(self, key: Hashable) -> int:
        return self._serials.setdefault(key, len(self._serials))


def _is_long(dim: Term) -> bool:
    # The size of an axis beside a run of axes mentions its whole array.
    return bool(dim.args) and dim.op != "dim" and tree_size(dim) > _LONGEST_FORMULA
