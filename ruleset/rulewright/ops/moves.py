"""Moves that add, drop, reorder or repeat axes, as NumPy names them.

`swapaxes`, `moveaxis` and `expand_dims` are nodes only while the rank is unknown. Then they become the `transpose` or
`reshape` that a program has. So does `squeeze` once the sizes that it drops are plainly 1.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from rulewright.errors import IllFormedError
from rulewright.ir import shapes, sizes
from rulewright.ir.shapes import Args, Need, insist, new_shape, positions, replaced
from rulewright.ir.sizes import as_term, is_run
from rulewright.ir.term import Attrs, Dim, Shape, Term
from rulewright.ops.notation import Expr, Indexed, op, put, read
from rulewright.ops.record import AXIS, Form, FormulaRule, Op, Parameter, X
from rulewright.ops.structure import structure

Order = Callable[[Shape, tuple[int, ...], Need], list[int]]


def _swapped(shape: Shape, axes: tuple[int, ...], need: Need) -> list[int]:
    a, b = (shapes.position(shape, axis, need) for axis in axes)
    return [{a: b, b: a}.get(at, at) for at in range(len(shape))]


def _moved(shape: Shape, axes: tuple[int, ...], need: Need) -> list[int]:
    """`axes` are the sources, and then as many destinations."""
    half = len(axes) // 2
    sources, destinations = positions(shape, axes[:half], need), positions(shape, axes[half:], need)
    rest = (at for at in range(len(shape)) if at not in sources)
    placed = dict(zip(destinations, sources, strict=True))
    if any(map(is_run, shape)) and any((a < 0) != (b < 0) for a, b in zip(axes[:half], axes[half:], strict=True)):
        # An axis that crosses a run shifts the others by one place, which they may not have on its far side.
        raise shapes.UnknownRankError
    return [placed[at] if at in placed else next(rest) for at in range(len(shape))]


def _reordering(name: str, ordered: Order, *signature: Parameter) -> Op:
    def formula(args: Args, attrs: Attrs, need: Need) -> Indexed:
        x = args[0]
        order = ordered(x.shape, attrs.axis or (), need)
        return Indexed(
            tuple(x.shape[at] for at in order), lambda i: read(x, [i[order.index(a)] for a in sorted(order)])
        )

    def normal(args: Args, attrs: Attrs) -> Form | None:
        with suppress(IllFormedError, shapes.UnknownRankError):
            return "transpose", args, Attrs(axis=tuple(ordered(shapes.fixed(args[0]), attrs.axis or (), insist)))
        return None

    return _move(name, formula, X, *signature, normal=normal, view=True, lanewise=True)


def _with_ones(shape: Sequence[Dim], axes: tuple[int, ...] | None, need: Need) -> tuple[Shape, list[int]]:
    """A shape with a 1 at each of these axes of the result, and where those are."""
    added = axes or ()
    run = next((at for at, dim in enumerate(shape) if is_run(dim)), len(shape))
    in_front = sum(axis >= 0 for axis in added)
    # Only the place of a run matters to `positions`.
    outline = (*[1] * in_front, *shape, *[1] * (len(added) - in_front)) if run < len(shape) else (*shape, *added)
    new = positions(outline, added, need)
    old = iter(shape)
    return tuple(1 if at in new else next(old) for at in range(len(outline))), new


def _expand_dims(args: Args, attrs: Attrs, need: Need) -> Indexed:
    shape, new = _with_ones(args[0].shape, attrs.axis, need)
    return Indexed(shape, lambda i: read(args[0], [position for at, position in enumerate(i) if at not in new]))


def _reshaped(args: Args, shape: Shape) -> Form:
    return "reshape", (args[0], *map(as_term, shape)), Attrs()


def _dims(args: Args) -> list[Dim]:
    return [shapes.dim_at(args[0], at) for at in range(len(shapes.fixed(args[0])))]


def _normal_expand_dims(args: Args, attrs: Attrs) -> Form | None:
    with suppress(IllFormedError, shapes.UnknownRankError):
        return _reshaped(args, _with_ones(_dims(args), attrs.axis, insist)[0])
    return None


def _squeeze(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x = args[0]
    dropped = positions(x.shape, attrs.axis, need)
    for at in dropped:
        need(sizes.eq(x.shape[at], 1), "`squeeze` drops an axis whose size is not 1")

    def element(i: tuple[Expr, ...]) -> Expr:
        kept = iter(i)
        return read(x, [0 if at in dropped else next(kept) for at in range(len(x.shape))])

    return Indexed(tuple(dim for at, dim in enumerate(x.shape) if at not in dropped), element)


def _normal_squeeze(args: Args, attrs: Attrs) -> Form | None:
    with suppress(IllFormedError, shapes.UnknownRankError):
        dims = _dims(args)
        dropped = positions(args[0].shape, attrs.axis, insist)
        if all(dims[at] == 1 for at in dropped):
            return _reshaped(args, tuple(dim for at, dim in enumerate(dims) if at not in dropped))
        return "squeeze", args, Attrs(axis=tuple(sorted(dropped)))
    return None


def _tile(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, counts = args[0], new_shape(args[1:], need)
    cut = max(len(x.shape) - len(counts), 0)
    if any(map(is_run, x.shape[cut:])):
        raise shapes.UnknownRankError
    tiled = shapes.at_rank(x.shape[cut:], len(counts))

    def element(i: tuple[Expr, ...]) -> Expr:
        rows = zip(i[cut:], tiled, counts, strict=True)
        index = (*i[:cut], *(at if count == 1 else at % length for at, length, count in rows))
        return read(x, index[len(index) - len(x.shape) :])

    return Indexed((*x.shape[:cut], *map(sizes.mul, tiled, counts)), element)


def _normal_tile(args: Args, attrs: Attrs) -> Form:
    """There is a count for every axis, once the rank is known."""
    missing = (args[0].rank or 0) - len(args[1:])
    return "tile", (args[0], *[as_term(1)] * missing, *args[1:]), attrs


def _repeat(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, [count] = args[0], new_shape(args[1:], need)
    [at] = positions(x.shape, attrs.axis, need)
    return Indexed(replaced(x.shape, at, sizes.mul(x.shape[at], count)), lambda i: read(x, put(i, at, i[at] // count)))


def _tile_transpose(node: Term, at: int, ct: Expr) -> Expr:
    shape, counts = node.args[0].shape, [shapes.read_size(count) for count in node.args[1:]]
    pairs = zip(counts, shapes.at_rank(shape, len(counts)), strict=True)
    split = op("reshape", ct, *(dim for pair in pairs for dim in pair))
    return op("reshape", op("sum", split, axis=tuple(range(0, 2 * len(counts), 2))), *shape) if counts else ct


def _repeat_transpose(node: Term, at: int, ct: Expr) -> Expr:
    shape, axis = node.args[0].shape, node.axis
    return op("sum", op("reshape", ct, *put(shape, axis, shape[axis], node.args[1])), axis=(axis + 1,))


def _move(name: str, formula: FormulaRule, *signature: Parameter, **fields: Any) -> Op:
    properties = {"moves": True, "continuous": True, "ring": True, "linear": True}
    usual: dict[str, Any] = {"numpy": "", "torch": "", "pytensor": "", "hideable": True}
    return structure(name, formula, *signature, **usual | properties | fields)


_SOME_AXES = Parameter("axis", "axes")
RECORDS = [
    _reordering("swapaxes", _swapped, Parameter("axis1", "axis"), Parameter("axis2", "axis")),
    _reordering("moveaxis", _moved, Parameter("source", "axes"), Parameter("destination", "axes")),
    _move("expand_dims", _expand_dims, X, _SOME_AXES, normal=_normal_expand_dims, lanewise=True),
    _move("squeeze", _squeeze, X, _SOME_AXES._replace(optional=True), normal=_normal_squeeze, lanewise=True),
    _move(
        "tile",
        _tile,
        X,
        Parameter("reps", "shape"),
        normal=_normal_tile,
        onnx="Tile",
        torch="tile",
        pytensor="tile",
        transpose=_tile_transpose,
    ),
    _move(
        "repeat",
        _repeat,
        X,
        Parameter("repeats", "size"),
        AXIS,
        transpose=_repeat_transpose,
        numpy="repeat",
        torch="repeat_interleave",
        lanewise=True,
    ),
]
