"""Operators that take a number for each axis, as StableHLO's do.

At a fixed rank, each `vector` parameter is as many operands as there are axes. The starts of the two dynamic
operators are arrays of rank 0 and of the type `integer`, since they may be known only at run time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rulewright.ir import shapes, sizes
from rulewright.ir.formula import is_size
from rulewright.ir.shapes import Args, Need, read_size
from rulewright.ir.sizes import both, either, eq, is_run, le, lt
from rulewright.ir.term import Attrs, Dim, Term
from rulewright.ops.notation import Expr, Indexed, Operand, all_of, inside, loop, op, read, unstretched, where
from rulewright.ops.record import AXES, DTYPE, NUMERIC, FormulaRule, Op, Parameter, X, Y
from rulewright.ops.structure import structure, summed_to


def grouped(operands: Sequence[Any], count: int) -> list[Sequence[Any]]:
    """The operands that follow a node's arrays, cut into its `count` vectors."""
    rank = len(operands) // count
    return [operands[at * rank : (at + 1) * rank] for at in range(count)]


def _vectors(name: str, x: Term, operands: Args, count: int, need: Need) -> list[Sequence[Term]]:
    need(len(operands) == count * len(shapes.fixed(x)), f"`{name}` needs one number for each axis")
    return grouped(operands, count)


def _read(vector: Sequence[Term], need: Need) -> list[Dim]:
    return [read_size(entry, need) for entry in vector]


def _slice_each(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x = args[0]
    starts, stops, steps = (_read(vector, need) for vector in _vectors("slice_each", x, args[1:], 3, need))
    shape = []
    for start, stop, step, length in zip(starts, stops, steps, x.shape, strict=True):
        need(both(le(0, start), le(start, stop), le(stop, length)), "the bounds of `slice_each` are out of range")
        need(le(1, step), "a step of `slice_each` is below 1")
        shape.append(sizes.floordiv(sizes.add(sizes.sub(stop, start), sizes.sub(step, 1)), step))

    def element(i: tuple[Expr, ...]) -> Expr:
        return read(x, [start + _times(at, step) for at, start, step in zip(i, starts, steps, strict=True)])

    return Indexed(tuple(shape), element)


def _times(position: Expr, factor: Dim) -> Expr:
    return position if factor == 1 else position * factor


def _spaced(length: Dim, gap: Dim) -> Dim:
    """The length of an axis once there are gaps between its elements."""
    return sizes.add(length, sizes.mul(sizes.maximum(sizes.sub(length, 1), 0), gap))


def _pad_each(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, value = args[:2]
    need(all(map(is_run, value.shape)), "the value of `pad_each` must have rank 0")
    lows, highs, gaps = (_read(vector, need) for vector in _vectors("pad_each", x, args[2:], 3, need))
    shape = []
    for low, high, gap, length in zip(lows, highs, gaps, x.shape, strict=True):
        need(le(0, gap), "an interior padding is negative")
        shape.append(sizes.add(_spaced(length, gap), sizes.add(low, high)))
        need(le(0, shape[-1]), "`pad_each` crops more than there is")

    def element(i: tuple[Expr, ...]) -> Expr:
        spots = [(at - low, sizes.add(gap, 1)) for at, low, gap in zip(i, lows, gaps, strict=True)]
        source = [moved if period == 1 else moved // period for moved, period in spots]
        on_grid = [op("eq", moved % period, 0) for moved, period in spots if period != 1]
        is_own = all_of([inside(source, x.shape), *on_grid])
        return where(is_own, read(x, source), read(value, ()))

    return Indexed(tuple(shape), element)


def _clamped(starts: Sequence[Term], block: Sequence[Dim], x: Term, need: Need) -> list[Operand]:
    """Where a block begins, once it has been moved to fit."""
    found: list[Operand] = []
    for start, extent, length in zip(starts, block, x.shape, strict=True):
        need(all(map(is_run, start.shape)), "a start must have rank 0")
        need(both(le(0, extent), le(extent, length)), "the block does not fit")
        room = sizes.sub(length, extent)
        if is_size(start):
            found.append(sizes.minimum(sizes.maximum(read_size(start, need), 0), room))
        else:
            found.append(op("minimum", op("maximum", read(start, ()), 0), room))
    return found


def _dynamic_slice(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x = args[0]
    starts, extents = _vectors("dynamic_slice", x, args[1:], 2, need)
    shape = tuple(_read(extents, need))
    corner = _clamped(starts, shape, x, need)
    # A number equals itself wherever it is defined.
    tests = [op("eq", read(start, ()), read(start, ())) for start in starts if not is_size(start)]

    def element(i: tuple[Expr, ...]) -> Expr:
        value = read(x, [at + start for at, start in zip(i, corner, strict=True)])
        return op("provided", all_of(tests), value) if tests else value

    return Indexed(shape, element)


def _dynamic_update_slice(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, block = args[:2]
    [starts] = _vectors("dynamic_update_slice", x, args[2:], 1, need)
    need(len(shapes.fixed(block)) == len(x.shape), "`dynamic_update_slice` needs equal ranks")
    corner = _clamped(starts, block.shape, x, need)

    def element(i: tuple[Expr, ...]) -> Expr:
        moved = [at - start for at, start in zip(i, corner, strict=True)]
        return where(inside(moved, block.shape), read(block, moved), read(x, i))

    return Indexed(x.shape, element)


def _iota(args: Args, attrs: Attrs, need: Need) -> Indexed:
    shape = shapes.new_shape(args, need)
    [axis] = shapes.positions(shape, attrs.axis, need)
    return Indexed(shape, lambda i: op("cast", i[axis], dtype=attrs.dtype))


def _correlate(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, w = args[:2]
    strides, dilations = (_read(vector, need) for vector in _vectors("correlate", x, args[2:], 2, need))
    need(len(shapes.fixed(w)) == len(x.shape), "`correlate` needs equal ranks")
    sliding = shapes.positions(x.shape, attrs.axis, need)
    shape: list[Dim] = []
    for axis, (length, taps, stride, dilation) in enumerate(zip(x.shape, w.shape, strides, dilations, strict=True)):
        if axis in sliding:
            need(both(le(1, stride), le(1, dilation)), "a stride or a dilation is below 1")
            reach = sizes.mul(sizes.sub(taps, 1), dilation)
            need(both(lt(0, taps), lt(reach, length)), "the kernel is empty, or no window fits")
            shape.append(sizes.add(sizes.floordiv(sizes.sub(sizes.sub(length, reach), 1), stride), 1))
        else:
            need(either(eq(length, taps), eq(length, 1), eq(taps, 1)), "the shapes do not broadcast")
            shape.append(sizes.broadcast(length, taps))

    def product(i: tuple[Expr, ...], k: tuple[Expr, ...]) -> Expr:
        tap = dict(zip(sliding, k, strict=True))
        spots = {axis: _times(i[axis], strides[axis]) + _times(tap[axis], dilations[axis]) for axis in sliding}
        return _read_along(x, spots, i, shape) * _read_along(w, tap, i, shape)

    return Indexed(tuple(shape), lambda i: loop("add", [w.shape[axis] for axis in sliding], lambda k: product(i, k)))


def _read_along(array: Term, given: dict[int, Expr], i: tuple[Expr, ...], shape: Sequence[Dim]) -> Expr:
    """The element at the `given` positions, and along the other axes the one that broadcasting puts at `i`."""
    stretched = map(unstretched, i, array.shape, shape)
    return read(array, [given.get(axis, at) for axis, at in enumerate(stretched)])


def vectors_of(node: Term, count: int) -> list[Sequence[Dim]]:
    """The `count` vectors of sizes that a well-formed node ends with."""
    entries = node.args[len(node.args) - count * len(node.shape) :]
    return grouped([read_size(entry) for entry in entries], count)


def _placed(ct: Operand, shape: Sequence[Dim], lows: Sequence[Dim], steps: Sequence[Dim], room: Sequence[Dim]) -> Expr:
    """Zeros of the shape `room`, with the elements of `ct` at these steps from a corner."""
    gaps = [sizes.sub(step, 1) for step in steps]
    ends = map(sizes.add, lows, map(_spaced, shape, gaps))
    return op("pad_each", ct, 0, *lows, *map(sizes.sub, room, ends), *gaps)


def _slice_each_transpose(node: Term, at: int, ct: Expr) -> Expr:
    starts, _, steps = vectors_of(node, 3)
    return _placed(ct, node.shape, starts, steps, node.args[0].shape)


def _pad_each_tangent(node: Term, dx: Expr, dvalue: Expr) -> Expr:
    margins = op("pad_each", op("zeros_like", dx), 1, *node.args[2:])
    return op("pad_each", dx, 0, *node.args[2:]) + dvalue * margins


def _pad_each_transpose(node: Term, at: int, ct: Expr) -> Expr:
    (lows, highs, gaps), zeros = vectors_of(node, 3), [0] * len(node.shape)
    inner = op("pad_each", ct, 0, *(sizes.sub(0, margin) for margin in (*lows, *highs)), *zeros)
    lengths = map(_spaced, node.args[0].shape, gaps)
    return op("slice_each", inner, *zeros, *lengths, *(sizes.add(gap, 1) for gap in gaps))


def _dynamic_slice_transpose(node: Term, at: int, ct: Expr) -> Expr:
    return op("dynamic_update_slice", op("zeros_like", node.args[0]), ct, *node.args[1 : 1 + len(node.shape)])


def _dynamic_update_transpose(node: Term, at: int, ct: Expr) -> Expr:
    _, block, *starts = node.args
    if at:
        return op("dynamic_slice", ct, *starts, *block.shape)
    return op("dynamic_update_slice", ct, op("zeros_like", block), *starts)


def _correlate_transpose(node: Term, at: int, ct: Expr) -> Operand:
    """Both are correlations too: of `x` by the cotangent, and of the spaced cotangent by the flipped kernel."""
    (x, w), (strides, dilations), axes = node.args[:2], vectors_of(node, 2), node.attrs.axis
    sliding, ones = shapes.positions(x.shape, axes, shapes.ignore), [1] * len(x.shape)

    def where_sliding(there: Sequence[Dim], elsewhere: Sequence[Dim]) -> tuple[Dim, ...]:
        return tuple((there if axis in sliding else elsewhere)[axis] for axis in range(len(x.shape)))

    full, zeros = where_sliding(node.args[at].shape, node.shape), [0] * len(x.shape)
    if at:
        result = op("slice_each", op("correlate", x, ct, *dilations, *strides, axis=axes), *zeros, *full, *ones)
    else:
        reach = where_sliding([sizes.mul(sizes.sub(k, 1), d) for k, d in zip(w.shape, dilations, strict=True)], zeros)
        spaced = _placed(ct, node.shape, reach, where_sliding(strides, ones), [*map(sizes.add, full, reach)])
        result = op("correlate", spaced, op("flip", w, axis=axes), *ones, *dilations, axis=axes)
    return summed_to(result, full, node.args[at].shape)


def _vector(name: str, default: int | None = None) -> Parameter:
    return Parameter(name, "vector", optional=default is not None, default=default)


def _record(name: str, formula: FormulaRule, *signature: Parameter, **fields: Any) -> Op:
    return structure(name, formula, *signature, hideable=True, numpy="", torch="", pytensor="", **fields)


START = Parameter("start", "vector", at_run_time=True)
_VALUE = Parameter("value", optional=True, default=0, scalar=True)
# fmt: off
RECORDS = [
    _record(
        "slice_each", _slice_each, X, _vector("start"), _vector("stop"), _vector("step", 1),
        transpose=_slice_each_transpose,
        moves=True, continuous=True, ring=True, linear=True, axiswise=True,
    ),
    _record(
        "pad_each", _pad_each, X, _vector("low"), _vector("high"), _VALUE, _vector("interior", 0),
        tangent=_pad_each_tangent, transpose=_pad_each_transpose,
        moves=True, continuous=True, ring=True, linear=True, axiswise=True, fills=1,
    ),
    _record(
        "dynamic_slice", _dynamic_slice, X, START, _vector("sizes"), continuous=True, axiswise=True,
        tangent=lambda node, d: op("dynamic_slice", d, *node.args[1:]), transpose=_dynamic_slice_transpose,
    ),
    _record(
        "dynamic_update_slice", _dynamic_update_slice, X, Y, START, continuous=True, axiswise=True, fills=0,
        tangent=lambda node, dx, dy: op("dynamic_update_slice", dx, dy, *node.args[2:]),
        transpose=_dynamic_update_transpose,
    ),
    _record(
        "iota", _iota, Parameter("shape", "shape"), Parameter("axis", "axis"), DTYPE,
        accepts=NUMERIC, result="attrs", continuous=True, ring=True,
    ),
    _record(
        "correlate", _correlate, X, Parameter("w"), AXES, _vector("stride", 1), _vector("dilation", 1),
        accepts=NUMERIC, accumulates=True, continuous=True, ring=True, multilinear=True, axiswise=True,
        transpose=_correlate_transpose,
    ),
]
# fmt: on
