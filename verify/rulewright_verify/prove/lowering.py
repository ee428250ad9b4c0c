"""Arrays of fixed rank in index notation: a term and an index give a formula for that element.

The formula is right whenever the term is well-formed and the index is in range, and junk otherwise.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import product
from math import prod

from rulewright.ir import shapes, sizes
from rulewright.ir.dtypes import BOOL, INTEGER
from rulewright.ir.formula import first_level, is_counter, is_size, level_of
from rulewright.ir.term import Attrs, Dim, Term, literal, walk
from rulewright.ops import OPS
from rulewright.ops.build import apply, make, rebuild
from rulewright.ops.expand import definition
from rulewright.ops.formulas import has_formula, index_formula, parts
from rulewright.ops.traits import may_be_undefined
from rulewright.rules.rule import operator_text
from rulewright_verify.prove import logic
from rulewright_verify.prove.cofactors import by_cofactors, is_small
from rulewright_verify.prove.elements import Element, combine, convert
from rulewright_verify.prove.logic import (
    ONE,
    TRUE,
    ZERO,
    Fresh,
    TooHardError,
    and_,
    eq,
    where,
    within,
)

Index = tuple[Term, ...]
_KINDS = {"add": "sum", "mul": "prod", "minimum": "minimum", "maximum": "maximum"}
_STEPS = {kind: step for step, kind in _KINDS.items()}
_MAX_ELEMENTS = 40_000


class Lowering:
    """`constants` are variables known to be uniform, and `partial` ones may have undefined elements.

    A fold over at most `unroll` points, known in number, is written out.
    """

    def __init__(
        self, fresh: Fresh, constants: Mapping[str, Term] | None = None, partial: bool = False, unroll: int = 1
    ) -> None:
        self.fresh = fresh
        self.constants = constants or {}
        self.partial = partial
        self.unroll = unroll
        # Sizes that are known to be equal to simpler ones.
        self.simpler: dict[Term, Term] = {}
        self._elements: dict[tuple[Term, Index], Element] = {}

    def size(self, dim: Dim | sizes.Condition) -> Term:
        """A size, or a condition on sizes, as a formula."""
        return self.element(sizes.as_term(dim), ()).value

    def extents(self, term: Term) -> Index:
        return tuple(map(self.size, term.shape))

    def element(self, term: Term, index: Index) -> Element:
        while term in self.simpler:
            term = self.simpler[term]
        index = tuple(ZERO if dim == 1 else i for dim, i in zip(term.shape, index, strict=True))
        if (term, index) not in self._elements:
            if len(self._elements) > _MAX_ELEMENTS:
                raise TooHardError
            self._elements[term, index] = self._lower(term, index)
        return self._elements[term, index]

    def stretched(self, term: Term, index: Sequence[Term], shape: Sequence[Dim]) -> Element:
        """The element of `term` that broadcasting to `shape` puts at `index`."""
        start = len(shape) - len(term.shape)
        spots = zip(self.extents(term), map(self.size, shape[start:]), index[start:], strict=True)
        return self.element(term, tuple(i if a is b else where(eq(a, ONE), ZERO, i) for a, b, i in spots))

    def _lower(self, term: Term, index: Index) -> Element:
        op, family = term.op, OPS[term.op].family
        if op == "var":
            value = self.constants.get(term.name) or logic.at(term.name, index, term.dtype)
            return Element(value, logic.at(f"{term.name}?", index, BOOL) if self.partial else TRUE)
        if family == "leaf":
            return Element(term)
        if op in ("zeros_like", "ones_like"):
            return Element(literal(op == "ones_like", term.dtype))
        if family == "query":
            return Element(self.size(shapes.read_query(term)))
        if self._is_unspecified(term):
            return self._opaque(term, index)
        if (body := definition(term)) is not None:
            written = self.element(body, index)
            return Element(written.value, self._operand_defined(term, index)) if _is_total(term) else written
        if family == "elementwise":
            return combine(op, term.dtype, [self.stretched(arg, index, term.shape) for arg in term.args])
        if op in ("sort", "argsort"):
            return self._sort(term, index)
        if op == "solve" and is_small(inverse := apply("inv", term.args[0])):
            return self.element(apply("matmul", inverse, term.args[1]), index)
        if is_small(term):
            return by_cofactors(term, index, self.element)
        if not has_formula(term):
            return self._opaque(term, index)
        plain = _unarranged(term)
        return self._part(index_formula(plain), index if plain.shape else ())

    def _part(self, part: Term, counters: Index) -> Element:
        """A part of an index formula, with a value for each counter in scope."""
        if is_size(part):
            return Element(self.size(part))
        if is_counter(part):
            return Element(counters[level_of(part)])
        if part.op == "read":
            return self.element(part.args[0], tuple(self._part(i, counters).value for i in part.args[1:]))
        if part.op == "loop":
            extents = [self._part(extent, counters).value for extent in part.args[1:]]
            outer = counters[: first_level(part)]
            return self.fold(_KINDS[part.name], extents, lambda spot: self._part(part.args[0], outer + spot))
        first = self._part(part.args[0], counters)
        if part.op == "regardless":
            return Element(first.value)
        if part.op == "where" and first.value.op == "literal" and first.defined is TRUE:
            return self._part(part.args[1 if first.value is TRUE else 2], counters)
        if (body := definition(part)) is not None:
            written = self._part(body, counters)
            return Element(written.value, first.defined) if _is_total(part) else written
        others = [self._part(arg, counters) for arg in part.args[1:]]
        if part.op == "provided":
            return Element(others[0].value, and_(first.defined, first.value, others[0].defined))
        return combine(part.op, part.dtype, [first, *others])

    def fold(self, kind: str, extents: Sequence[Term], body: Callable[[Index], Element]) -> Element:
        """A sum, product, minimum or maximum over a box."""
        known = [max(int(extent.value), 0) for extent in extents if extent.op == "literal"]
        if 0 in known:
            like = body(tuple(ZERO for _ in extents)).value
            return Element(logic.number(kind in ("prod", "minimum"), like))
        if len(known) == len(extents) and prod(known) <= self.unroll:
            parts = [body(tuple(literal(i, INTEGER) for i in spot)) for spot in product(*map(range, known))]
            if parts[0].value.dtype.is_float and kind == "sum":
                parts.insert(0, Element(logic.number(0, parts[0].value)))
            return reduce(lambda a, b: combine(_STEPS[kind], a.value.dtype, [a, b]), parts)
        spot = tuple(ZERO if extent is ONE else self.fresh.position() for extent in extents)
        ranges = {i: extent for i, extent in zip(spot, extents, strict=True) if i is not ZERO}
        box = and_(*(within(i, extent) for i, extent in ranges.items()))
        value, defined = body(spot)
        everywhere = _for_all(list(ranges), box, defined)
        if value.dtype is BOOL:
            flip = logic.not_ if kind == "maximum" else lambda formula: formula
            return Element(flip(_for_all(list(ranges), box, flip(value))), everywhere)
        if kind in ("minimum", "maximum"):
            # A box that is never empty changes nothing that is well-formed, and spares every lemma a case.
            box = and_(*(within(i, logic.extreme("maximum", extent, ONE)) for i, extent in ranges.items()))
        return Element(logic.fold(kind, list(ranges), box, value), everywhere)

    def _axes(self, term: Term) -> tuple[int, ...]:
        return tuple(range(len(term.args[0].shape))) if term.attrs.axis is None else term.attrs.axis

    def _lanes(self, x: Term, axes: Sequence[int], others: Sequence[Term]) -> Callable[[Index], Element]:
        def body(spot: Index) -> Element:
            inner, outer = iter(spot), iter(others)
            return self.element(x, tuple(next(inner if axis in axes else outer) for axis in range(len(x.shape))))

        return body

    def _lane_through(self, term: Term, index: Index) -> Callable[[Index], Element]:
        """The lane of a scan's operand that the element at `index` is computed from."""
        return self._lanes(term.args[0], [term.axis], (*index[: term.axis], *index[term.axis + 1 :]))

    def _operand_defined(self, term: Term, index: Index) -> Term:
        """Whether the elements that an elementwise operator, a softmax or a sort reads are defined."""
        x = term.args[0]
        if term.attrs.axis is None:
            return self.element(x, index).defined
        lane = self._lane_through(term, index)
        return self.fold("minimum", [self.size(x.shape[term.axis])], lambda i: Element(lane(i).defined)).value

    def _sort(self, term: Term, index: Index) -> Element:
        x, i = term.args[0], self.fresh.position()
        lane = self._lane_through(term, index)
        function = logic.fold("lane", [i], within(i, self.size(x.shape[term.axis])), lane((i,)).value)
        source = logic.node("order", (function, index[term.axis]), INTEGER)
        value = lane((source,)).value if term.op == "sort" else convert(source, term.dtype).value
        return Element(value, self._operand_defined(term, index))

    def _is_unspecified(self, term: Term) -> bool:
        """Whether the last bits of a result depend on the order of a sum, or on how NumPy computes a power."""
        if term.op == "fromfunction":
            floats = (part for part in parts(index_formula(term)) if part.dtype.is_float)
            return any(part.op == "pow" or (part.op == "loop" and part.name in ("add", "mul")) for part in floats)
        return term.dtype.is_float and OPS[term.op].accumulates and not self._has_no_order(term)

    def _has_no_order(self, term: Term) -> bool:
        """A float sum or product of at most one element is the same in any order."""
        if term.op == "matmul":
            return term.args[0].shape[-1] == 0
        if term.op not in ("sum", "prod", "cumprod"):
            return False
        extents = [term.args[0].shape[axis] for axis in self._axes(term)]
        return 0 in extents or all(extent == 1 for extent in extents)

    def _opaque(self, term: Term, index: Index) -> Element:
        """Some function of whole operands. Nothing is known of it, even whether an element is defined."""
        lanes = []
        for x in term.args:
            spot = self.fresh.positions(len(x.shape))
            box = and_(*map(within, spot, self.extents(x)))
            value, defined = self.element(x, spot)
            lanes.append([logic.fold("lane", spot, box, part) for part in (value, defined)])
        name = f"{operator_text(term)} {[len(x.shape) for x in term.args]}"
        where_from = [*index, *(extent for x in term.args for extent in self.extents(x))]
        return self._unknown(term, name, lanes, where_from)

    def _unknown(self, term: Term, name: str, lanes: list[list[Term]], where_from: list[Term]) -> Element:
        """The function `name` of some integers and of lanes, each of which has its values and its mask."""
        values, masks = [lane[0] for lane in lanes], [lane[1] for lane in lanes]
        value = logic.node("opaque_at", (*values, *where_from), term.dtype, Attrs(name, term.dtype))
        if may_be_undefined(term):
            masks += values
        elif all(mask.args[1] is TRUE for mask in masks):
            return Element(value)
        return Element(value, logic.node("opaque_at", (*masks, *where_from), BOOL, Attrs(f"{name}?", BOOL)))


def _for_all(binders: list[Term], domain: Term, formula: Term) -> Term:
    return and_(*(logic.fold("all", binders, domain, part) for part in logic.conjuncts(formula)))


def _is_total(term: Term) -> bool:
    """Whether this is a function whose definition may divide or take a logarithm, but never where that is undefined."""
    return OPS[term.op].transcendental and not OPS[term.op].partial and len(term.args) == 1


def _unarranged(term: Term) -> Term:
    """A term with the same elements, without the rearrangements of its operand that make no difference to it."""
    x = term.args[0] if term.args else term
    if term.op == "reshape" and x.op == "reshape":
        while x.op == "reshape":
            x = x.args[0]
        direct = apply("reshape", x, *term.shape)
        return direct if direct.shape == term.shape else term
    if not OPS[term.op].ignores_order or x.dtype.is_float:
        return term
    if term.attrs.axis is not None:
        return rebuild(term, x.args) if x.op == "sort" and x.axis in term.attrs.axis else term
    while x.op in ("reshape", "sort"):
        x = x.args[0]
    whole = make(term.op, (x,), term.attrs._replace(keepdims=False))
    return term if whole.flaw else whole


def has_folds(*terms: Term) -> bool:
    """Whether lowering these terms may give folds."""
    records = (OPS[node.op] for node in walk(*terms))
    return any(record.family in ("reduction", "scan", "call") or record.accumulates for record in records)
