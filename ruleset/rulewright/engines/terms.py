"""Building and taking apart the terms that readers and writers have in common."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

from rulewright.ir import shapes, sizes
from rulewright.ir.term import Dim, Shape, Term
from rulewright.ops.build import NONE, apply
from rulewright.rewrite.graph import arrays
from rulewright.rewrite.ranges import Range

# A position, or the start, stop and step of a slice.
Subscript: TypeAlias = "Dim | tuple[Dim | None, Dim | None, Dim | None]"
# On integers, these trap in hardware if the divisor is 0, or is -1 under the least integer.
DIVISIONS = frozenset({"floordiv", "mod", "tdiv", "tmod"})


class DeclinedError(Exception):
    """A reader cannot put a value in the words of the rule language, or a writer cannot put a term in the engine's.

    A writer may name the values that have to be `pinned`, if that is not the one that was to be replaced.
    """

    def __init__(self, reason: str, pinned: Collection[Any] = ()) -> None:
        super().__init__(reason)
        self.pinned = pinned


def require(condition: object, problem: str) -> None:
    if not condition:
        raise DeclinedError(problem)


def ranked(term: Term) -> Shape:
    """The shape of a term whose rank has to be known."""
    if term.rank is None:
        raise DeclinedError("the rank is unknown")
    return term.shape


def static(dim: Dim | None) -> int:
    """A size that has to be a number."""
    if not isinstance(dim, int):
        raise DeclinedError("a size is unknown")
    return dim


def at_most(a: Dim, b: Dim) -> bool:
    """Whether `a <= b` is certain."""
    return sizes.le(a, b) is True


def axes_of(term: Term) -> tuple[int, ...]:
    """The axes of an operator, spelled out."""
    if term.attrs.axis is not None:
        return term.attrs.axis
    axes = tuple(range(len(ranked(term.args[0]))))
    return axes[::-1] if term.op == "transpose" else axes


def sizes_of(term: Term) -> list[Dim | None]:
    """The operands that are sizes, with None for a slice bound that was left out."""
    return [None if arg is NONE else shapes.read_size(arg) for arg in term.args[len(arrays(term)) :]]


def subscripted(x: Term, items: Mapping[int, Subscript]) -> Term:
    """`x` with a subscript on each of these axes, one after another as the rule language takes them."""
    if items and all(item == (None, None, -1) for item in items.values()):
        return apply("flip", x, axis=list(items))
    taken = 0
    for axis, item in sorted(items.items()):
        if isinstance(item, tuple):
            start, stop, step = (NONE if bound is None else bound for bound in item)
            x = apply("slice", x, start, stop, NONE if step == 1 else step, axis=axis - taken)
        else:
            x = apply("take", x, item, axis=axis - taken)
            taken += 1
    return x


def padded(x: Term, value: Term, widths: Sequence[tuple[int, Dim, Dim]]) -> Term:
    """`x` with so many copies of `value` before and after it along each axis."""
    if value.shape != () or not all(at_most(0, count) for _, *counts in widths for count in counts):
        raise DeclinedError("the rule language pads with one scalar, and never crops")
    for axis, before, after in [part for part in widths if part[1:] != (0, 0)] or widths[:1]:
        x = apply("pad", x, value, before, after, axis=axis)
    return x


def padded_or_cropped(x: Term, value: Term, widths: Sequence[tuple[int, Dim, Dim]]) -> Term:
    """As `padded`, where a negative number takes so many elements away after the padding."""
    cuts = [(axis, *(min(n, 0) if isinstance(n, int) else 0 for n in counts)) for axis, *counts in widths]
    added = [
        (axis, sizes.sub(a, low), sizes.sub(b, high)) for (axis, a, b), (_, low, high) in zip(widths, cuts, strict=True)
    ]
    items: dict[int, Subscript] = {axis: (-low, high or None, 1) for axis, low, high in cuts if low or high}
    only_crops = items and all(part[1:] == (0, 0) for part in added)
    return subscripted(x if only_crops else padded(x, value, added), items)


def with_ones(x: Term, inserted: Sequence[int]) -> Term:
    """`x` with axes of size 1 at these positions of the result."""
    rank, dims = len(ranked(x)) + len(inserted), iter(x.shape)
    new = {at % rank for at in inserted}
    return apply("reshape", x, *(1 if at in new else next(dims) for at in range(rank)))


def moved_ones(reshape: Term) -> tuple[list[int], list[int]] | None:
    """For a `reshape` that only drops and inserts axes of size 1: where they are in its operand, and in its result."""
    old, new = reshape.args[0].shape, reshape.shape
    if reshape.args[0].rank is None or [dim for dim in old if dim != 1] != [dim for dim in new if dim != 1]:
        return None
    dropped, inserted, i, j = [], [], 0, 0
    while i < len(old) or j < len(new):
        if i < len(old) and j < len(new) and old[i] == new[j]:
            i, j = i + 1, j + 1
        elif i < len(old) and old[i] == 1:
            dropped.append(i)
            i += 1
        else:
            inserted.append(j)
            j += 1
    return dropped, inserted


def is_safe_shift(count: Term, known: Range) -> bool:
    """Engines differ on a shift by a count outside the width of the type, or leave it open."""
    return known.low >= 0 and known.high < count.dtype.bits
