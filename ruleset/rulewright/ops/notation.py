"""The notation in which records write their definitions and index formulas.

An `Expr` is an untyped sketch of a term, with Python's operators. `ops.formulas` turns it into a term. A plain int
in it takes the type of its neighbour, or is a size.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

from rulewright.ir.term import NO_ATTRS, Attrs, Dim, Shape, Term

Operand: TypeAlias = "Expr | Term | int"
Index: TypeAlias = "tuple[Operand, ...]"


def _binary(name: str, swapped: bool = False) -> Callable[[Expr, Operand], Expr]:
    return lambda a, b: Expr(name, (b, a) if swapped else (a, b))


@dataclass(frozen=True, eq=False)
class Expr:
    op: str
    args: tuple[Operand, ...]
    attrs: Attrs = NO_ATTRS

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __truediv__, __floordiv__, __mod__ = _binary("div"), _binary("floordiv"), _binary("mod")
    __lt__, __ge__, __and__ = _binary("lt"), _binary("ge"), _binary("and")


class Indexed(NamedTuple):
    """An array given by its shape and its element at each index.

    `element` is asked only when every rank is fixed. It need be right only where the node is well-formed and the
    index is in range.
    """

    shape: Shape
    element: Callable[[tuple[Expr, ...]], Operand]


def op(name: str, /, *args: Operand, **attrs: Any) -> Expr:
    """Any operator of the table, by name."""
    return Expr(name, args, Attrs(**attrs))


def where(condition: Operand, a: Operand, b: Operand) -> Expr:
    return op("where", condition, a, b)


def read(array: Term, index: Sequence[Operand]) -> Expr:
    """An element of an operand. The index must be defined and in range wherever the element is used."""
    return op("read", array, *index)


def read_stretched(array: Term, index: Sequence[Operand], shape: Sequence[Dim]) -> Expr:
    """The element that broadcasting `array` to `shape` puts at `index`."""
    start = len(shape) - len(array.shape)
    spots = zip(array.shape, shape[start:], index[start:], strict=True)
    return read(array, [unstretched(i, own, full) for own, full, i in spots])


def unstretched(i: Operand, own: Dim, full: Dim) -> Operand:
    """The position that `i` reads along an axis of the length `own`, when that is broadcast to `full`."""
    return i if own == full else where(op("eq", own, 1), 0, i)


def loop(step: str, extents: Sequence[Operand], body: Callable[[tuple[Expr, ...]], Operand]) -> Expr:
    """`body` at every point of a box, combined by `step`: add, mul, minimum or maximum."""
    return op("loop", *extents, name=step, data=body)


def put(index: Sequence[Operand], axis: int, *items: Operand) -> Index:
    """`index` with `items`, or with nothing, in place of its entry for `axis`."""
    return (*index[:axis], *items, *index[axis + 1 :])


def all_of(tests: Sequence[Operand]) -> Operand:
    return reduce(partial(op, "and"), tests) if tests else True


def inside(index: Sequence[Expr], shape: Sequence[Dim]) -> Operand:
    """Whether an index lies within a shape."""
    return all_of([(i >= 0) & (i < extent) for i, extent in zip(index, shape, strict=True)])


def flat_position(index: Sequence[Expr], shape: Sequence[Dim]) -> Operand:
    """Where an index comes in row-major order."""
    if not index:
        return 0
    position = index[0]
    for i, extent in zip(index[1:], shape[1:], strict=True):
        position = position * extent + i
    return position


def index_at(position: Operand, shape: Sequence[Dim]) -> Index:
    """The index that comes at `position` in row-major order."""
    later: list[Operand] = []
    for extent in reversed(shape[1:]):
        rows = op("floordiv", position, extent)
        later.insert(0, position - rows * extent)
        position = rows
    return (position, *later) if shape else ()
