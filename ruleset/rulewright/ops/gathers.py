"""Reading and writing at positions that arrays hold.

The arrays of positions are the last operands, and have any integer types. In `gather` and the scatters they broadcast
together, and there is one for each of the consecutive axes in `attrs.axis`. A negative position counts from the end.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from rulewright.ir import shapes, sizes
from rulewright.ir.dtypes import INTEGER
from rulewright.ir.shapes import Args, Need
from rulewright.ir.term import Attrs, Dim, Shape, Term
from rulewright.ops.notation import (
    Expr,
    Indexed,
    Operand,
    all_of,
    index_at,
    loop,
    op,
    put,
    read,
    read_stretched,
    where,
)
from rulewright.ops.record import AXIS, NUMERIC, FormulaRule, Op, Parameter, X
from rulewright.ops.structure import structure

INDICES = Parameter("indices", "positions")
GATHERS, SCATTERS = ("gather", "take_along_axis"), ("scatter", "scatter_add")


def _position(index: Term, spot: Sequence[Operand], shape: Shape, length: Dim) -> tuple[Expr, Expr]:
    """The position that an array holds, counted from the start of an axis, and whether it is in range."""
    i = op("cast", read_stretched(index, spot, shape), dtype=INTEGER)
    return where(i < 0, i + length, i), (i >= sizes.sub(0, length)) & (i < length)


class _Places(NamedTuple):
    """Arrays of positions, of the shape `box` together, for the axes of `x` from `first` up to `last`."""

    x: Term
    indices: Args
    box: Shape
    first: int
    last: int

    @property
    def shape(self) -> Shape:
        """That of the elements that they pick."""
        return (*self.x.shape[: self.first], *self.box, *self.x.shape[self.last :])

    def at(self, spot: Sequence[Operand]) -> tuple[list[Expr], Operand]:
        """The positions at one spot of the box, and whether all are in range."""
        pairs = zip(self.indices, self.x.shape[self.first : self.last], strict=True)
        found = [_position(index, spot, self.box, length) for index, length in pairs]
        return [position for position, _ in found], all_of([test for _, test in found])

    def hits(self, i: Sequence[Expr], spot: Sequence[Operand]) -> Operand:
        """Whether a spot of the box names the element `i` of `x`."""
        return all_of([op("eq", *pair) for pair in zip(self.at(spot)[0], i[self.first : self.last], strict=True)])

    def beside(self, i: Sequence[Operand], spot: Sequence[Operand]) -> tuple[Operand, ...]:
        """The index of the update that a spot of the box has for the element `i` of `x`."""
        return (*i[: self.first], *spot, *i[self.last :])

    def if_in_range(self, value: Operand) -> Expr:
        return op("provided", loop("minimum", self.box, lambda spot: self.at(spot)[1]), value)


def _places(x: Term, indices: Args, attrs: Attrs, need: Need) -> _Places:
    axes = shapes.positions(x.shape, attrs.axis, need)
    need(axes == [*range(axes[0], axes[0] + len(indices))], "arrays of positions need consecutive axes")
    box = shapes.elementwise(indices, attrs, need)
    if x.rank is None and any(index.rank is None for index in indices):
        # A shape has at most one run of axes.
        raise shapes.UnknownRankError
    return _Places(x, indices, box, axes[0], axes[-1] + 1)


def _gather(args: Args, attrs: Attrs, need: Need) -> Indexed:
    places = _places(args[0], args[1:], attrs, need)

    def element(i: tuple[Expr, ...]) -> Expr:
        end = places.first + len(places.box)
        positions, is_inside = places.at(i[places.first : end])
        return op("provided", is_inside, read(places.x, (*i[: places.first], *positions, *i[end:])))

    return Indexed(places.shape, element)


def _take_along_axis(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, index = args
    need(len(shapes.fixed(x)) == len(shapes.fixed(index)), "`take_along_axis` needs arrays of one rank")
    [at] = shapes.positions(x.shape, attrs.axis, need)
    shape = shapes.broadcast(shapes.replaced(x.shape, at, 1), index.shape, need)

    def element(i: tuple[Expr, ...]) -> Expr:
        position, is_inside = _position(index, i, shape, x.shape[at])
        source = read_stretched(x, put(i, at, position), shapes.replaced(shape, at, x.shape[at]))
        return op("provided", is_inside, source)

    return Indexed(shape, element)


def _written(args: Args, attrs: Attrs, need: Need) -> _Places | None:
    """The places that a scatter writes to, if every rank is fixed. Its result has the shape of `x` anyway."""
    if any(arg.rank is None for arg in args):
        return None
    places = _places(args[0], args[2:], attrs, need)
    need(shapes.same(places.shape, args[1].shape), "the updates must have the shape of `x[i]`")
    return places


def _scatter(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, updates, places = args[0], args[1], _written(args, attrs, need)

    def element(i: tuple[Expr, ...]) -> Expr:
        assert places
        count = sizes.product(places.box)
        last = loop("maximum", [count], lambda k: where(places.hits(i, index_at(k[0], places.box)), k[0], -1))
        is_written = loop("maximum", places.box, partial(places.hits, i))
        update = read(updates, places.beside(i, index_at(last, places.box)))
        return places.if_in_range(where(is_written, update, read(x, i)))

    return Indexed(x.shape, element)


def _scatter_add(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, updates, places = args[0], args[1], _written(args, attrs, need)

    def element(i: tuple[Expr, ...]) -> Expr:
        assert places
        added = loop("add", places.box, lambda k: where(places.hits(i, k), read(updates, places.beside(i, k)), 0))
        return places.if_in_range(read(x, i) + added)

    return Indexed(x.shape, element)


def positions_of(node: Term) -> Args:
    """The arrays of positions of one of these nodes."""
    return node.args[2 if node.op in SCATTERS else 1 :]


def _same_places(name: str, node: Term, *arrays: Operand) -> Expr:
    """Another of these operators, on the positions that `node` has."""
    return op(name, *arrays, *positions_of(node), axis=node.attrs.axis)


def _numbers(shape: Sequence[Dim]) -> Expr:
    return op("reshape", op("arange", sizes.product(shape)), *shape)


def along_axis(x: Operand, shape: Shape, index: Operand, axis: int) -> Expr:
    """`take_along_axis` of an array of this shape as a `gather`, with a range for each other axis."""
    rank = len(shape)
    ranges = [_numbers((dim, *[1] * (rank - at - 1))) for at, dim in enumerate(shape)]
    return op("gather", x, *put(ranges, axis, index), axis=tuple(range(rank)))


def _scatter_tangent(node: Term, dx: Expr, du: Expr) -> Expr:
    """The updates' numbers are scattered instead, which tells the one that wins at each place."""
    places = _places(node.args[0], node.args[2:], node.attrs, shapes.ignore)
    before, after = node.shape[: places.first], node.shape[places.last :]
    written = node.shape[places.first : places.last]
    if 0 in places.box:
        return dx
    nowhere = op("broadcast_to", -1, *written)
    winners = op("scatter", nowhere, _numbers(places.box), *places.indices, axis=tuple(range(len(written))))
    listed = op("reshape", du, *before, sizes.product(places.box), *after)
    is_written = op("reshape", winners >= 0, *written, *[1] * len(after))
    return where(is_written, op("gather", listed, winners, axis=(places.first,)), dx)


def _indexing(name: str, formula: FormulaRule, *signature: Parameter, **fields: Any) -> Op:
    usual: dict[str, Any] = {"numpy": "", "cost": 2.0}
    properties = {"hideable": True, "by_arrays": True, "partial": True, "continuous": True}
    return structure(name, formula, *signature, **usual | properties | fields)


_SCATTERING = (X, INDICES, Parameter("updates"), AXIS._replace(default=0))
RECORDS = [
    _indexing(
        "gather",
        _gather,
        arity=1,
        onnx="Gather",
        torch="index",
        pytensor="__getitem__",
        tangent=partial(_same_places, "gather"),
        transpose=lambda node, at, ct: _same_places("scatter_add", node, op("zeros_like", node.args[0]), ct),
    ),
    _indexing(
        "take_along_axis",
        _take_along_axis,
        X,
        INDICES,
        AXIS._replace(default=-1),
        onnx="GatherElements",
        torch="gather",
        tangent=lambda node, d: along_axis(d, node.args[0].shape, node.args[1], node.axis),
    ),
    _indexing(
        "scatter",
        _scatter,
        *_SCATTERING,
        onnx="ScatterND",
        torch="index_put",
        pytensor="set_subtensor",
        tangent=_scatter_tangent,
    ),
    _indexing(
        "scatter_add",
        _scatter_add,
        *_SCATTERING,
        accepts=NUMERIC,
        accumulates=True,
        onnx="ScatterND",
        torch="index_add",
        pytensor="inc_subtensor",
        tangent=partial(_same_places, "scatter_add"),
        transpose=lambda node, at, ct: _same_places("gather", node, ct) if at else ct,
    ),
]
