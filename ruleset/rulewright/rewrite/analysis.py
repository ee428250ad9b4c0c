"""What follows from the facts about each subterm: bounds, definedness, constness and structure."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rulewright.ir import shapes
from rulewright.ir.dtypes import BOOL, INTEGER, DType
from rulewright.ir.sizes import is_run
from rulewright.ir.term import Dim, Shape, Term
from rulewright.ops import COMPARISONS, OPS
from rulewright.ops.build import inline, make
from rulewright.rewrite.facts import Facts, Foreign, Known
from rulewright.rewrite.graph import VIEWS, arrays
from rulewright.rewrite.ranges import (
    AVERAGES,
    INF,
    Range,
    intersect,
    of_number,
    of_truth,
    stated_bound,
    transfer,
    widest,
)
from rulewright.rewrite.structure import Structures, claim
from rulewright.rules.rule import conjuncts, tested

MIRROR = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_IMPLIED = {"lt": ("le", "ne"), "gt": ("ge", "ne"), "eq": ("le", "ge")}
# A lower bound on the least element holds of every element, as does an upper bound on the greatest.
_BOUNDS_ALL = {"gt": "min", "ge": "min", "lt": "max", "le": "max"}
_TRUE = Range(1, 1, True, certain=True)
_NEEDS_ELEMENTS = frozenset({"sum", *AVERAGES, "all", "any"})


class Analysis:
    """Ranges of the subterms of one program, each worked out once."""

    def __init__(self, facts: Facts) -> None:
        self.stated: dict[Term, Range] = {}
        self.ranges: dict[Term, Range] = {}
        # Pairs of shapes of which the first is stated to broadcast into the second.
        self.fitting: set[tuple[Shape, Shape]] = set()
        # Works out a condition on constants, for a caller who has their elements.
        self.truth: Callable[[Term], Range | None] = lambda condition: None
        # The elements of a constant, for the same caller. They bear on accuracy alone.
        self.elements: Callable[[Term], Any] = lambda term: None
        # The factors and shifts of batch norms, which are of an ordinary size whatever their values.
        self.normalising: set[Term] = set()
        # The operators that stop the program where they have no value, so that nothing reads an undefined element.
        self.raising: frozenset[str] = frozenset()
        self._counts: dict[Term, Range] = {}
        self._memo: dict[tuple[object, ...], Range] = {}
        self.structures = Structures(self.of)
        for leaf, known in facts.leaves.items():
            self.know(leaf, known)
        for condition in conjuncts(facts.guard):
            self._assume(condition)

    def of(self, term: Term) -> Range:
        ranges = self.ranges
        stack = [term]
        while term not in ranges:
            node = stack[-1]
            needed = (inline(node),) if node.op == "call" else arrays(node)
            try:
                parts = [ranges[arg] for arg in needed]
            except KeyError:
                stack += [arg for arg in needed if arg not in ranges]
            else:
                ranges[stack.pop()] = self.step(node, parts)
        return ranges[term]

    def step(self, node: Term, parts: list[Range], as_reals: bool = False) -> Range:
        """The range of one node, given those of its operands."""
        special = _SPECIAL.get(node.op)
        if special:
            found = special(self, node, parts)
        elif node.op in _NEEDS_ELEMENTS or node.op == "cast" or as_reals:
            found = transfer(node, parts, bool(parts) and self.filled(node), as_reals)
        elif OPS[node.op].by_arrays:
            # Whether the positions are in range depends on the node's shapes.
            found = transfer(node, parts, False)
        else:
            # Most nodes of a large program pose the same few questions.
            key = (node.op, node.dtype, node.args[0] is node.args[-1], *parts)
            found = self._memo.get(key) or self._memo.setdefault(key, transfer(node, parts, False))
        if node.op in self.raising:
            found = found._replace(defined=all(part.defined for part in parts))
        if node.dtype.members and node.dtype.may_wrap and not special and node.op not in VIEWS:
            # Bounds that were worked out for floats do not hold of an integer that has wrapped round.
            found = widest(node.dtype)._replace(defined=found.defined, const=found.const)
        if node.op == "nnz" and node.args[0] in self._counts and node.attrs.axis is None:
            found = found if node.dtype.is_word else intersect(found, self._counts[node.args[0]])
        if node not in self.stated:
            return found
        # Facts that no number fits are true of an empty array, and what is computed from that may have elements.
        both = intersect(found, self.stated[node])
        return found if both.is_empty else both

    def filled(self, node: Term) -> bool:
        """Whether each lane that a reduction combines is known to have an element."""
        operand, axes = node.args[0], node.attrs.axis
        dims = operand.shape if axes is None else [shapes.dim_at(operand, axis) for axis in axes]
        return all(map(self.is_positive, dims))

    def is_positive(self, dim: Dim) -> bool:
        return dim > 0 if isinstance(dim, int) else not is_run(dim) and self.of(dim).low >= 1

    def _state(self, term: Term, known: Range) -> None:
        earlier = self.stated.get(term, known)
        # Both ways round, since `intersect` drops what its first operand knows if only the second is certain.
        self.stated[term] = intersect(intersect(earlier, known), earlier)

    def know(self, leaf: Term, known: Known) -> None:
        low, high = (0, 0) if known.nnz == 0 else (stated_bound(known.low, -1), stated_bound(known.high, 1))
        certain = low > -INF or high < INF or known.nonzero or not leaf.dtype.is_float
        self._state(leaf, Range(low, high, known.nonzero or low > 0 or high < 0, True, certain, known.const))
        self.structures.state(leaf, known.structure)
        if known.nnz is not None:
            self._counts[leaf] = Range(0, known.nnz, certain=True)

    def _assume(self, condition: Term) -> None:
        self._state(condition, _TRUE)
        if claimed := claim(condition):
            self.structures.state(*claimed)
        if condition.op == "not" and condition.args[0].rank == 0:
            self._state(condition.args[0], Range(0, 0, certain=True))
        test = tested(condition)
        if test is condition:
            return
        self._state(test, _TRUE)
        if test.op == "fits":
            self.fitting.add((test.args[0].shape, test.args[1].shape))
        if test.op in COMPARISONS:
            for op, (a, b) in ((test.op, test.args), (MIRROR[test.op], test.args[::-1])):
                for weaker in (op, *_IMPLIED.get(op, ())):
                    self._state(make(weaker, (a, b)), _TRUE)
                if b.op == "literal" and (bound := of_number(b.value)).defined:
                    self._bound(a, op, bound)

    def _bound(self, term: Term, op: str, by: Range) -> None:
        """Take in that `term op by` holds at every element."""
        known = _compared(op, by, term.dtype)
        self._state(term, known)
        if term.op == "nnz" and term.attrs.axis is None and known.high < INF and not term.dtype.is_word:
            self._counts[term.args[0]] = Range(0, known.high, certain=True)
            if known.high < 1:
                self._state(term.args[0], Range(0, 0, certain=True))
        elif term.op == _BOUNDS_ALL.get(op) and term.attrs.axis is None:
            self._bound(term.args[0], op, by)
        elif term.op == "abs" and known.nonzero:
            self._state(term.args[0], Range(nonzero=True, certain=known.certain))


def _compared(op: str, by: Range, dtype: DType) -> Range:
    """The values `x` of a type for which `x op by` holds."""
    step = int(op in ("lt", "gt") and (dtype.is_integral or dtype is BOOL))
    low = by.low + step if op in ("gt", "ge", "eq") else -INF
    high = by.high - step if op in ("lt", "le", "eq") else INF
    excludes_zero = (op == "gt" and by.low >= 0) or (op == "lt" and by.high <= 0) or (op == "ne" and not by.nonzero)
    # A NaN passes `!=`, and no other comparison.
    return Range(low, high, excludes_zero or low > 0 or high < 0, certain=op != "ne" or not dtype.is_float)


def _unknown(analysis: Analysis, node: Term, parts: list[Range]) -> Range:
    is_total = isinstance(node.attrs.data, Foreign) and node.attrs.data.total
    return widest(node.dtype)._replace(defined=is_total and all(part.defined for part in parts))


def _variable(analysis: Analysis, node: Term, parts: list[Range]) -> Range:
    return widest(node.dtype)._replace(const=True) if node.attrs.const else widest(node.dtype)


def _generated(analysis: Analysis, node: Term, parts: list[Range]) -> Range:
    return transfer(node, (), False)._replace(const=all(isinstance(dim, int) for dim in node.shape))


def _shape_query(analysis: Analysis, node: Term, parts: list[Range]) -> Range:
    if node.dtype is INTEGER:
        size = shapes.read_size(node)
        if isinstance(size, int):
            return of_number(size)
        return Range(0, INF, certain=True) if size.op in ("dim", "ndim") else analysis.of(size)
    a, b = node.args
    holds = shapes.TESTS[node.op](a.shape, b.shape)
    if node.op == "fits" and (a.shape, b.shape) in analysis.fitting:
        return _TRUE
    if isinstance(holds, Term):
        return analysis.of(holds)
    # Beside a run of axes, False means only "not known".
    return Range(*of_truth(holds or (None if None in (a.rank, b.rank) else False)), certain=True)


_SPECIAL: dict[str, Callable[[Analysis, Term, list[Range]], Range]] = {
    "var": _variable,
    "literal": lambda analysis, node, parts: of_number(node.value),
    "size": lambda analysis, node, parts: Range(0, INF, certain=True),
    "zeros_like": lambda analysis, node, parts: of_number(0),
    "ones_like": lambda analysis, node, parts: of_number(1),
    "call": lambda analysis, node, parts: parts[0],
    "opaque": _unknown,
    **dict.fromkeys(("index", "none", "axes", "shape"), lambda analysis, node, parts: widest(INTEGER)),
    **dict.fromkeys(("eye", "arange"), _generated),
    **dict.fromkeys((name for name, op in OPS.items() if op.family == "query"), _shape_query),
}
