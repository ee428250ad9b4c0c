"""Operators that only rearrange elements.

A size is an operand too, as a rank-0 `integer` term after the arrays. `slice` and `take` act on one axis, and `slice`
has a `none` leaf for each of its start, stop and step that is left out. `zeros`, `ones` and `full` are `broadcast_to`
of a scalar. In `attrs.axis`, None means every axis, and for `transpose` their reversal.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Any

from rulewright.errors import RulewrightError
from rulewright.ir import shapes, sizes
from rulewright.ir.dtypes import INTEGER
from rulewright.ir.shapes import Args, Need, new_shape, positions, read_size, replaced
from rulewright.ir.sizes import both, eq, is_run, le, lt
from rulewright.ir.term import Attrs, Dim, Shape, Term, intern, rank_of
from rulewright.ops.notation import (
    Expr,
    Indexed,
    Operand,
    flat_position,
    index_at,
    inside,
    op,
    put,
    read,
    read_stretched,
    where,
)
from rulewright.ops.record import AXES, AXIS, FormulaRule, Op, Parameter, X, Y


def padded(x: Operand, before: Dim, after: Dim, axis: int, value: int = 0) -> Operand:
    return x if before == after == 0 else op("pad", x, value, before, after, axis=(axis,))


def block_of(x: Operand, start: Dim, count: Dim, length: Dim, axis: int) -> Operand:
    """`count` elements from `start`, along an axis of this length."""
    if start == 0 and count == length:
        return x
    left_out = op("none")
    return op("slice", x, start or left_out, sizes.add(start, count), left_out, axis=(axis,))


def summed_to(x: Operand, full: Shape, shape: Shape) -> Operand:
    """The transpose of a broadcast: `x`, of the shape `full`, summed down to `shape`."""
    dims = shapes.at_rank(shape, len(full))
    axes = tuple(axis for axis, dim in enumerate(dims) if dim == 1 and full[axis] != 1)
    total = op("sum", x, axis=axes, keepdims=True) if axes else x
    return total if len(dims) == len(shape) else op("reshape", total, *shape)


def _transpose(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, shape = args[0], shapes.fixed(args[0])
    if attrs.axis is None:
        return Indexed(shape[::-1], lambda i: read(x, i[::-1]))
    need(len(attrs.axis) == len(shape), "the axes of `transpose` do not match the rank")
    order = positions(shape, attrs.axis, need)
    return Indexed(tuple(shape[at] for at in order), lambda i: read(x, [i[order.index(at)] for at in range(len(i))]))


def _reshape(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, shape = args[0], _reshaped(args, need)

    def element(i: tuple[Expr, ...]) -> Expr:
        source: dict[int, Operand] = {}
        for old, new in _regrouped(x.shape, shape):
            position = flat_position([i[axis] for axis in new], [shape[axis] for axis in new])
            source.update(zip(old, index_at(position, [x.shape[axis] for axis in old]), strict=True))
        return read(x, [source.get(axis, 0) for axis in range(len(x.shape))])

    return Indexed(shape, element)


def _reshaped(args: Args, need: Need) -> Shape:
    free = [at for at, arg in enumerate(args[1:]) if arg.op == "literal" and arg.value == -1]
    need(len(free) <= 1, "only one size of `reshape` may be -1")
    dims = new_shape(tuple(arg for at, arg in enumerate(args[1:]) if at not in free), need)
    old = args[0].shape
    if rank_of(old) is None:
        unknown = intern("dim", (intern("axes", args, Attrs(data="reshape"), INTEGER),), Attrs(axis=(0,)), INTEGER)
        return (*dims[: free[0]], unknown, *dims[free[0] :]) if free else dims
    count = sizes.product(old)
    if free:
        need(lt(0, sizes.product(dims)), "-1 is ambiguous beside a size of 0")
        dims = (*dims[: free[0]], sizes.floordiv(count, sizes.product(dims)), *dims[free[0] :])
    need(eq(count, sizes.product(dims)), "`reshape` changes the number of elements")
    return dims


def _regrouped(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The axes of two shapes of one size, cut into groups that plainly have equal sizes too. It spares divisions."""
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


def _broadcast_to(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, shape = args[0], new_shape(args[1:], need)
    if x.rank is not None:
        need(shapes.fits(x.shape, shape), "the operand does not broadcast to the shape")
    return Indexed(shape, lambda i: read_stretched(x, i, shape))


def _flip(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x = args[0]

    def element(i: tuple[Expr, ...]) -> Expr:
        axes = positions(x.shape, attrs.axis, need)
        return read(x, [op("sub", n, 1) - i[at] if at in axes else i[at] for at, n in enumerate(x.shape)])

    return Indexed(shapes.along(args, attrs, need), element)


def _roll(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, shift = args[0], read_size(args[1], need)

    def element(i: tuple[Expr, ...]) -> Expr:
        if attrs.axis is None:
            source = op("sub", flat_position(i, x.shape), shift) % sizes.product(x.shape)
            return read(x, index_at(source, x.shape))
        [at] = attrs.axis
        return read(x, put(i, at, (i[at] - shift) % x.shape[at]))

    return Indexed(shapes.along(args, attrs, need), element)


def _roll_transpose(node: Term, at: int, ct: Expr) -> Expr:
    return op("roll", ct, sizes.sub(0, read_size(node.args[1])), axis=node.attrs.axis)


def _concat(args: Args, attrs: Attrs, need: Need) -> Indexed:
    [at], *others = (positions(arg.shape, attrs.axis, need) for arg in args)
    rest = replaced(args[0].shape, at, 0)
    for arg, [other_at] in zip(args[1:], others, strict=True):
        agree = shapes.same(rest, replaced(arg.shape, other_at, 0))
        if agree is False and (arg.rank is None or args[0].rank is None):
            raise shapes.UnknownRankError
        need(agree, "the shapes of `concat` differ off its axis")

    def element(i: tuple[Expr, ...], parts: Args = args) -> Expr:
        if len(parts) == 1:
            return read(parts[0], i)
        length = parts[0].shape[at]
        return where(i[at] < length, read(parts[0], i), element((*i[:at], i[at] - length, *i[at + 1 :]), parts[1:]))

    return Indexed(replaced(rest, at, reduce(sizes.add, (arg.shape[at] for arg in args))), element)


def _concat_transpose(node: Term, at: int, ct: Expr) -> Operand:
    lengths = [block.shape[node.axis] for block in node.args]
    start: Dim = reduce(sizes.add, lengths[:at]) if at else 0
    return block_of(ct, start, lengths[at], node.shape[node.axis], node.axis)


def _pad(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, value, before, _ = args
    [at] = positions(x.shape, attrs.axis, need)
    need(all(map(is_run, value.shape)), "the value of `pad` must have rank 0")

    def element(i: tuple[Expr, ...]) -> Expr:
        moved = i[at] - before
        return where(inside([moved], [x.shape[at]]), read(x, put(i, at, moved)), read(value, ()))

    length = sizes.add(x.shape[at], sizes.add(*new_shape(args[2:], need)))
    return Indexed(replaced(x.shape, at, length), element)


def _pad_tangent(node: Term, dx: Expr, dvalue: Expr) -> Expr:
    before, after = map(read_size, node.args[2:])
    margins = padded(op("zeros_like", dx), before, after, node.axis, value=1)
    return padded(dx, before, after, node.axis) + dvalue * margins


def _pad_transpose(node: Term, at: int, ct: Expr) -> Operand:
    axis = node.axis
    return block_of(ct, read_size(node.args[2]), node.args[0].shape[axis], node.shape[axis], axis)


def _set_slice(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, block, *given = args
    offsets: list[Dim] = []
    if x.rank is not None and block.rank is not None:
        need(len(given) <= x.rank == block.rank, "`set_slice` needs equal ranks and an offset for each axis")
        offsets = [read_size(offset, need) for offset in given] + [0] * (x.rank - len(given))
        for offset, extent, room in zip(offsets, block.shape, x.shape, strict=True):
            need(both(le(0, offset), le(sizes.add(offset, extent), room)), "the block of `set_slice` does not fit")

    def element(i: tuple[Expr, ...]) -> Expr:
        moved = [position - offset for position, offset in zip(i, offsets, strict=True)]
        return where(inside(moved, block.shape), read(block, moved), read(x, i))

    return Indexed(x.shape, element)


def block_offsets(node: Term) -> list[Dim]:
    """Where the block of a `set_slice` begins, on every axis."""
    given = [read_size(offset) for offset in node.args[2:]]
    return given + [0] * (len(node.shape) - len(given))


def _set_slice_transpose(node: Term, at: int, ct: Operand) -> Operand:
    block = node.args[1]
    if at == 0:
        return op("set_slice", ct, op("zeros_like", block), *node.args[2:])
    for axis, start in enumerate(block_offsets(node)):
        ct = block_of(ct, start, block.shape[axis], node.shape[axis], axis)
    return ct


def _slice(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x = args[0]
    [at] = positions(x.shape, attrs.axis, need)
    first, step, count = shapes.slice_parts(args, x.shape[at], need)
    return Indexed(replaced(x.shape, at, count), lambda i: read(x, put(i, at, first + step * i[at])))


def _slice_transpose(node: Term, at: int, ct: Operand) -> Operand:
    axis, length = node.axis, node.args[0].shape[node.axis]
    first, step, count = shapes.slice_parts(node.args, length)
    if not isinstance(step, int):
        raise RulewrightError("a slice whose step is a name has no derivative", "write the step as a number")
    if count == 0:
        return op("zeros_like", node.args[0])
    if step == 1:
        return padded(ct, *_margins(node, first, count), axis)
    if step < 0:
        ct, first = op("flip", ct, axis=(axis,)), sizes.add(first, sizes.mul(step, sizes.sub(count, 1)))
    # Zeros go between the elements along a new axis, which is then merged with the old one.
    span = sizes.mul(count, abs(step))
    spaced = padded(op("reshape", ct, *put(node.shape, axis, count, 1)), 0, abs(step) - 1, axis + 1)
    merged = op("reshape", spaced, *put(node.shape, axis, span))
    end = sizes.add(first, span)
    room = sizes.maximum(sizes.sub(length, end), 0)
    return block_of(padded(merged, first, room, axis), 0, length, sizes.add(end, room), axis)


def _margins(node: Term, first: Dim, count: Dim) -> tuple[Dim, Dim]:
    """How many elements a slice leaves out at each end. An axis of symbolic length is taken to hold its bounds."""
    length = node.args[0].shape[node.axis]
    start, stop = (None if bound.op == "none" else read_size(bound) for bound in node.args[1:3])
    if isinstance(length, int) or isinstance(start, Term) or isinstance(stop, Term):
        return first, sizes.sub(sizes.sub(length, first), count)
    before = _from_start(start or 0, length)
    return before, 0 if stop is None else sizes.sub(length, _from_start(stop, length))


def _from_start(position: Dim, length: Dim) -> Dim:
    """A negative position counts from the end."""
    return sizes.select(lt(position, 0), sizes.add(position, length), position)


def _take(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x = args[0]
    [at] = positions(x.shape, attrs.axis, need)
    chosen, length = read_size(args[1], need), x.shape[at]
    need(both(le(sizes.sub(0, length), chosen), lt(chosen, length)), "an index is out of range")
    return Indexed(replaced(x.shape, at), lambda i: read(x, (*i[:at], _from_start(chosen, length), *i[at:])))


def _take_transpose(node: Term, at: int, ct: Expr) -> Operand:
    shape, axis = node.args[0].shape, node.axis
    before = _from_start(read_size(node.args[1]), shape[axis])
    return padded(op("reshape", ct, *put(shape, axis, 1)), before, sizes.sub(sizes.sub(shape[axis], before), 1), axis)


def structure(name: str, formula: FormulaRule | None, *signature: Parameter, **fields: Any) -> Op:
    """A record. Unless it says otherwise, NumPy, torch and PyTensor use our name, and ONNX lacks it."""
    kinds = [parameter.kind for parameter in signature]
    arity = fields.pop("arity", kinds.count("array"))
    usual: dict[str, Any] = {
        "picks": (0, None if "arrays" in kinds else arity),
        "numpy": name,
        "torch": name,
        "pytensor": name,
    }
    return Op(name, "structure", signature, arity=arity, formula=formula, **usual | fields)


def _move(name: str, formula: FormulaRule, *signature: Parameter, **fields: Any) -> Op:
    """An operator that picks elements by their positions alone, which makes it linear in any ring."""
    return structure(name, formula, *signature, moves=True, continuous=True, ring=True, linear=True, **fields)


_SHAPE = Parameter("shape", "shape")
_FIRST_AXIS = AXIS._replace(default=0)
# fmt: off
RECORDS = [
    _move("transpose", _transpose, X, AXES._replace(name="axes"), onnx="Transpose", torch="permute", view=True),
    _move(
        "reshape", _reshape, X, _SHAPE, transpose=lambda node, at, ct: op("reshape", ct, *node.args[0].shape),
        onnx="Reshape", view=True,
    ),
    _move("broadcast_to", _broadcast_to, X, _SHAPE, onnx="Expand", torch="expand", view=True),
    _move(
        "flip", _flip, X, AXES, transpose=lambda node, at, ct: op("flip", ct, axis=node.attrs.axis),
        onnx="Slice", view=True, lanewise=True,
    ),
    _move("roll", _roll, X, Parameter("shift", "index"), AXIS, transpose=_roll_transpose, hideable=True, lanewise=True),
    _move(
        "concat", _concat, Parameter("arrays", "arrays"), _FIRST_AXIS, transpose=_concat_transpose,
        numpy="concatenate", onnx="Concat", torch="cat", pytensor="concatenate", lanewise=True,
    ),
    _move(
        "pad", _pad, X, Parameter("before", "index"), Parameter("after", "index"),
        Parameter("value", optional=True, default=0, scalar=True), _FIRST_AXIS,
        tangent=_pad_tangent, transpose=_pad_transpose,
        numpy="", onnx="Pad", torch="constant_pad_nd", lanewise=True,
    ),
    _move(
        "set_slice", _set_slice, X, Y, Parameter("offsets", "offsets"), transpose=_set_slice_transpose,
        numpy="", torch="", pytensor="set_subtensor", axiswise=True, fills=0,
    ),
    _move(
        "slice", _slice, arity=1, transpose=_slice_transpose,
        numpy="", onnx="Slice", pytensor="__getitem__", view=True, lanewise=True,
    ),
    _move(
        "take", _take, arity=1, transpose=_take_transpose,
        onnx="Gather", torch="select", pytensor="__getitem__", view=True, lanewise=True,
    ),
]
# fmt: on
