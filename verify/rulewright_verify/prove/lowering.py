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
from rulewright.ir.term import Attrs, Dim, Term, literal, walk
from rulewright.ops import OPS
from rulewright.ops.expand import definition
from rulewright_verify.prove import logic
from rulewright_verify.prove.elements import Element, combine, convert
from rulewright_verify.prove.logic import (
    ONE,
    TRUE,
    ZERO,
    Fresh,
    TooHardError,
    add,
    and_,
    eq,
    lt,
    mul,
    sub,
    where,
    within,
)

Index = tuple[Term, ...]
_MONOIDS = {"sum": "sum", "prod": "prod", "min": "minimum", "max": "maximum", "all": "minimum", "any": "maximum"}
_SCANS = {"cumsum": "sum", "cumprod": "prod", "cummin": "minimum", "cummax": "maximum"}
_STEPS = {"sum": "add", "prod": "mul", "minimum": "minimum", "maximum": "maximum"}
# Their definitions divide or take a logarithm, but never where that is undefined.
_TOTAL = ("tanh", "sigmoid", "softplus", "softmax")
_MAX_ELEMENTS = 40_000


def _put(index: Sequence[Term], axis: int, *items: Term) -> Index:
    return (*index[:axis], *items, *index[axis + 1 :])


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
        self._elements: dict[tuple[Term, Index], Element] = {}

    def size(self, dim: Dim | sizes.Condition) -> Term:
        """A size, or a condition on sizes, as a formula."""
        return self.element(sizes.as_term(dim), ()).value

    def extents(self, term: Term) -> Index:
        return tuple(map(self.size, term.shape))

    def element(self, term: Term, index: Index) -> Element:
        index = tuple(ZERO if dim == 1 else i for dim, i in zip(term.shape, index, strict=True))
        if (term, index) not in self._elements:
            if len(self._elements) > _MAX_ELEMENTS:
                raise TooHardError
            self._elements[term, index] = self._lower(term, index)
        return self._elements[term, index]

    def stretched(self, term: Term, index: Sequence[Term], shape: Sequence[Dim]) -> Element:
        """The element of `term` that broadcasting to `shape` puts at `index`."""
        start = len(shape) - len(term.shape)
        spots = zip(term.shape, shape[start:], index[start:], strict=True)
        return self.element(term, tuple(i if a == b else where(eq(self.size(a), ONE), ZERO, i) for a, b, i in spots))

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
            return Element(self._query(term))
        if term.dtype.is_float and OPS[op].accumulates and not self._has_no_order(term):
            return self._opaque(term, index)
        if (body := definition(term)) is not None:
            written = self.element(body, index)
            return Element(written.value, self._operand_defined(term, index)) if op in _TOTAL else written
        if family == "elementwise":
            return combine(op, term.dtype, [self.stretched(arg, index, term.shape) for arg in term.args])
        if family == "reduction":
            return self._reduction(_MONOIDS[op], term, index)
        if op not in self.STRUCTURE:
            raise TooHardError
        return self.STRUCTURE[op](self, term, index)

    def _query(self, term: Term) -> Term:
        if term.op in ("ndim", "dim"):
            return self.size(shapes.read_size(term))
        test = shapes.same if term.op == "same_shape" else shapes.fits
        return self.size(test(term.args[0].shape, term.args[1].shape))

    def fold(self, kind: str, extents: Sequence[Term], body: Callable[[Index], Element]) -> Element:
        """A sum, product, minimum or maximum over a box."""
        known = [max(int(extent.value), 0) for extent in extents if extent.op == "literal"]
        if 0 in known:
            return Element(self._of_nothing(kind, body(tuple(ZERO for _ in extents)).value))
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

    def _of_nothing(self, kind: str, like: Term) -> Term:
        return logic.number(kind in ("prod", "minimum"), like)

    def _axes(self, term: Term) -> tuple[int, ...]:
        return tuple(range(len(term.args[0].shape))) if term.attrs.axis is None else term.attrs.axis

    def _reduction(self, kind: str, term: Term, index: Index) -> Element:
        x, axes = term.args[0], self._axes(term)
        if term.attrs.axis is None:
            # A fold over everything does not care how the elements are arranged.
            while x.op in ("reshape", "sort") and not x.dtype.is_float:
                x = x.args[0]
            axes, index = tuple(range(len(x.shape))), ()
        elif term.attrs.keepdims:
            index = tuple(i for axis, i in enumerate(index) if axis not in axes)
        if x.op == "sort" and x.axis in axes and not x.dtype.is_float:
            x = x.args[0]
        return self.fold(kind, [self.size(x.shape[axis]) for axis in axes], self._lanes(x, axes, index))

    def _lanes(self, x: Term, axes: Sequence[int], others: Sequence[Term]) -> Callable[[Index], Element]:
        def body(spot: Index) -> Element:
            inner, outer = iter(spot), iter(others)
            return self.element(x, tuple(next(inner if axis in axes else outer) for axis in range(len(x.shape))))

        return body

    def _scan(self, term: Term, index: Index) -> Element:
        lane = self._lanes(term.args[0], [term.axis], _put(index, term.axis))
        return self.fold(_SCANS[term.op], [add(index[term.axis], ONE)], lane)

    def _operand_defined(self, term: Term, index: Index) -> Term:
        """Whether the elements that an elementwise operator, a softmax or a sort reads are defined."""
        x = term.args[0]
        if term.attrs.axis is None:
            return self.element(x, index).defined
        lane = self._lanes(x, [term.axis], _put(index, term.axis))
        return self.fold("minimum", [self.size(x.shape[term.axis])], lambda i: Element(lane(i).defined)).value

    def _sort(self, term: Term, index: Index) -> Element:
        x, i = term.args[0], self.fresh.position()
        lane = self._lanes(x, [term.axis], _put(index, term.axis))
        function = logic.fold("lane", [i], within(i, self.size(x.shape[term.axis])), lane((i,)).value)
        source = logic.node("order", (function, index[term.axis]), INTEGER)
        value = lane((source,)).value if term.op == "sort" else convert(source, term.dtype).value
        return Element(value, self._operand_defined(term, index))

    def _has_no_order(self, term: Term) -> bool:
        """A float sum or product of at most one element is the same in any order."""
        if term.op == "matmul":
            return term.args[0].shape[-1] == 0
        extents = [term.args[0].shape[axis] for axis in self._axes(term)]
        return term.op in ("sum", "prod", "cumprod") and (0 in extents or all(extent == 1 for extent in extents))

    def _opaque(self, term: Term, index: Index) -> Element:
        """Some function of whole operands. Nothing is known of it, even whether an element is defined."""
        lanes = []
        for x in term.args:
            spot = self.fresh.positions(len(x.shape))
            box = and_(*map(within, spot, self.extents(x)))
            value, defined = self.element(x, spot)
            lanes.append([logic.fold("lane", spot, box, part) for part in (value, defined)])
        name = f"{term.op} {term.attrs.axis} {term.attrs.keepdims} {[len(x.shape) for x in term.args]}"
        where_from = [*index, *(extent for x in term.args for extent in self.extents(x))]
        values, masks = zip(*lanes, strict=True)
        value = logic.node("opaque_at", (*values, *where_from), term.dtype, Attrs(name, term.dtype))
        if all(mask.args[1] is TRUE for mask in masks):
            return Element(value)
        return Element(value, logic.node("opaque_at", (*masks, *where_from), BOOL, Attrs(name, BOOL)))

    def _matmul(self, term: Term, index: Index) -> Element:
        a, b = term.args
        rows, columns = len(a.shape) > 1, len(b.shape) > 1
        cut = len(index) - rows - columns
        batch, row, column = index[:cut], index[cut : cut + rows], index[cut + rows :]

        def body(k: Index) -> Element:
            left = self.stretched(a, (*batch, *row, *k), (*term.shape[:cut], *a.shape[-2:]))
            right = self.stretched(b, (*batch, *k, *column), (*term.shape[:cut], *b.shape[-2:]))
            return combine("mul", term.dtype, [left, right])

        return self.fold("sum", [self.size(a.shape[-1])], body)

    def _trace(self, term: Term, index: Index) -> Element:
        x = term.args[0]
        return self.fold("sum", [self.size(sizes.minimum(*x.shape[:2]))], lambda i: self.element(x, (*i, *i, *index)))

    def _transpose(self, term: Term, index: Index) -> Element:
        order = term.attrs.axis or tuple(reversed(range(len(index))))
        return self.element(term.args[0], tuple(index[order.index(axis)] for axis in range(len(index))))

    def _reshape(self, term: Term, index: Index) -> Element:
        x = term.args[0]
        while x.op == "reshape":
            x = x.args[0]
        source: dict[int, Term] = {}
        for old, new in _regroup(x.shape, term.shape):
            flat = reduce(lambda total, axis: add(mul(total, self.size(term.shape[axis])), index[axis]), new, ZERO)
            for axis in reversed(old[1:]):
                extent = self.size(x.shape[axis])
                rest = logic.floordiv(flat, extent)
                source[axis], flat = sub(flat, mul(extent, rest)), rest
            source.update(dict.fromkeys(old[:1], flat))
        return self.element(x, tuple(source.get(axis, ZERO) for axis in range(len(x.shape))))

    def _broadcast_to(self, term: Term, index: Index) -> Element:
        return self.stretched(term.args[0], index, term.shape)

    def _flip(self, term: Term, index: Index) -> Element:
        axes, spots = self._axes(term), enumerate(zip(index, self.extents(term), strict=True))
        return self.element(term.args[0], tuple(sub(sub(n, ONE), i) if axis in axes else i for axis, (i, n) in spots))

    def _choose(self, condition: Term, a: Callable[[], Element], b: Callable[[], Element]) -> Element:
        if condition.op == "literal":
            return a() if condition is TRUE else b()
        taken = a()
        return combine("where", taken.value.dtype, [Element(condition), taken, b()])

    def _diag(self, term: Term, index: Index) -> Element:
        x = term.args[0]
        if len(index) == 1:
            return self.element(x, index * 2)
        return self._choose(eq(*index), lambda: self.element(x, index[:1]), lambda: Element(literal(0, x.dtype)))

    def _concat(self, term: Term, index: Index) -> Element:
        def rest(parts: Sequence[Term], i: Term) -> Element:
            extent, here = self.size(parts[0].shape[term.axis]), _put(index, term.axis, i)
            inside = lt(i, extent) if parts[1:] else TRUE
            return self._choose(inside, lambda: self.element(parts[0], here), lambda: rest(parts[1:], sub(i, extent)))

        return rest(term.args, index[term.axis])

    def _inset(self, block: Term, offsets: Mapping[int, Term], index: Index, outside: Callable[[], Element]) -> Element:
        moved = tuple(sub(i, self.size(offsets[axis])) if axis in offsets else i for axis, i in enumerate(index))
        inside = and_(*(within(moved[axis], self.size(block.shape[axis])) for axis in offsets))
        return self._choose(inside, lambda: self.element(block, moved), outside)

    def _pad(self, term: Term, index: Index) -> Element:
        x, value, before, _ = term.args
        return self._inset(x, {term.axis: before}, index, lambda: self.element(value, ()))

    def _set_slice(self, term: Term, index: Index) -> Element:
        x, block, *given = term.args
        offsets = dict(enumerate([*given, *[ZERO] * (len(index) - len(given))]))
        return self._inset(block, offsets, index, lambda: self.element(x, index))

    def _slice(self, term: Term, index: Index) -> Element:
        first, step, _ = map(self.size, shapes.slice_parts(term.args, term.args[0].shape[term.axis]))
        return self.element(term.args[0], _put(index, term.axis, add(first, mul(step, index[term.axis]))))

    def _take(self, term: Term, index: Index) -> Element:
        x, chosen = term.args[0], shapes.read_size(term.args[1])
        i = sizes.select(sizes.lt(chosen, 0), sizes.add(chosen, x.shape[term.axis]), chosen)
        return self.element(x, (*index[: term.axis], self.size(i), *index[term.axis :]))

    STRUCTURE: Mapping[str, Callable[[Lowering, Term, Index], Element]] = {
        **dict.fromkeys(_SCANS, _scan),
        **{"sort": _sort, "argsort": _sort, "matmul": _matmul, "trace": _trace, "transpose": _transpose},
        **{"reshape": _reshape, "broadcast_to": _broadcast_to, "flip": _flip, "diag": _diag, "concat": _concat},
        **{"pad": _pad, "set_slice": _set_slice, "slice": _slice, "take": _take},
        "eye": lambda self, term, index: convert(eq(*index), term.dtype),
        "arange": lambda self, term, index: convert(index[0], term.dtype),
    }


def _for_all(binders: list[Term], domain: Term, formula: Term) -> Term:
    return and_(*(logic.fold("all", binders, domain, part) for part in logic.conjuncts(formula)))


def _regroup(old: Sequence[Dim], new: Sequence[Dim]) -> list[tuple[list[int], list[int]]]:
    """The axes of two shapes of one size, cut into runs that plainly have equal sizes too."""
    left, right = ([axis for axis, dim in enumerate(shape) if dim != 1] for shape in (old, new))
    groups = []
    while cut := _equal_heads([old[axis] for axis in left], [new[axis] for axis in right]):
        i, j = cut
        groups.append((left[:i], right[:j]))
        left, right = left[i:], right[j:]
    while left and right and old[left[-1]] == new[right[-1]]:
        groups.append(([left.pop()], [right.pop()]))
    return [*groups, (left, right)]


def _equal_heads(old: Sequence[Dim], new: Sequence[Dim]) -> tuple[int, int] | None:
    """The fewest leading axes of each shape that plainly hold the same number of elements."""
    cuts = sorted(product(range(1, len(old) + 1), range(1, len(new) + 1)), key=sum)
    return next(((i, j) for i, j in cuts if sizes.product(old[:i]) == sizes.product(new[:j])), None)


def has_folds(*terms: Term) -> bool:
    """Whether lowering these terms may give folds."""
    families = ("reduction", "scan", "call")
    return any(OPS[node.op].family in families or node.op in ("matmul", "trace") for node in walk(*terms))
