"""Reading a PyTensor variable as an expression."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from pytensor import scalar as pytensor_scalar

from rulewright.export.runtime.dims import (
    DeclinedError,
    Dim,
    Size,
    at_most,
    ranked,
    same_shape,
    same_size,
    settled,
    slice_extent,
    static,
    times,
    unite,
)
from rulewright.export.runtime.expr import (
    COMPARISONS,
    Expr,
    axes_of,
    constant,
    converted,
    make,
    number,
    shape_vector,
)
from rulewright.export.runtime.pytensor_table import PYTENSOR_ELEMENTWISE
from rulewright.export.runtime.readings import Subscript, padded, subscripted
from rulewright.export.runtime.spans import always
from rulewright.export.runtime.values import MACHINE_TYPES, is_float

_SCALAR_OPS = {name: op for op, (_, name) in PYTENSOR_ELEMENTWISE.items()}
_ON_BOOLS = {*COMPARISONS, "and", "or", "xor", "not", "minimum", "maximum", "where"}


def read_pytensor(node: Any, xs: list[Expr]) -> Expr:
    op = getattr(node.op, "core_op", node.op)
    name = type(op).__name__
    if not type(op).__module__.startswith("pytensor.") or node.op.destroy_map or (op is not node.op and name != "Dot"):
        raise DeclinedError("it is not one of PyTensor's plain operators")
    if not all(getattr(value.type, "dtype", "") in MACHINE_TYPES for value in (*node.inputs, *node.outputs)):
        raise DeclinedError("no rule has this type")
    return _PYTENSOR_READERS[name](node, *xs)


def _pytensor_elemwise(node: Any, *xs: Expr) -> Expr:
    # PyTensor broadcasts only the axes that are known to have size 1. All others must be equal.
    for axis in range(node.outputs[0].ndim):
        dims = [ranked(x.shape)[axis] for x, given in zip(xs, node.inputs, strict=True) if given.type.shape[axis] != 1]
        for pair in itertools.pairwise(dims):
            unite(*pair)
    name, dtype = type(node.op.scalar_op).__name__, node.outputs[0].dtype
    if not type(node.op.scalar_op).__module__.startswith("pytensor."):
        raise DeclinedError("it is not one of PyTensor's own operators")
    if name in _SCALAR_READERS:
        return _SCALAR_READERS[name](dtype, *xs)
    op = _SCALAR_OPS[name]
    common = pytensor_scalar.upcast(*(x.dtype for x in xs)) if op in COMPARISONS or op == "isnan" else dtype
    if common == "bool" and op not in _ON_BOOLS:
        raise DeclinedError("arithmetic on bools saturates")
    args = [converted(x, "bool" if op == "where" and not at else common) for at, x in enumerate(xs)]
    if op == "clip" and not always("le", args[1].span, args[2].span):
        raise DeclinedError("PyTensor's clip is not ours when the bounds cross")
    if op in ("add", "mul"):
        return reduce(lambda a, b: make(op, a, b), args)
    found = make(op, *args)
    plain = _as_mean(*args) if op == "div" else _as_min(*args) if op == "neg" else None
    if plain is not None and same_shape(plain.shape, found.shape):
        plain.readings.append(found)
        return plain
    return found


def _below(expr: Expr, *ops: str) -> Expr:
    while expr.op in ops:
        expr = expr.args[0]
    return expr


def _as_mean(total: Expr, count: Expr) -> Expr | None:
    """`mean` is written as a sum over the product of its axes' sizes."""
    inner, holds = _below(total, "reshape"), _below(count, "reshape", "cast").holds
    if inner.op != "sum" or not holds or len(holds) > 1 or count.is_constant:
        return None
    x = inner.args[0]
    if not same_size(holds[0], times(*(ranked(x.shape)[at] for at in axes_of(inner)))):
        return None
    return make("mean", x, axis=inner.axis, keepdims=inner is not total)


def _as_min(negated: Expr) -> Expr | None:
    """`min` is written as `-max(-x)`, which on integers is something else at the least one."""
    inner = _below(negated, "reshape")
    if inner.op != "max" or inner.args[0].op != "neg" or not is_float(inner.dtype):
        return None
    return make("min", inner.args[0].args[0], axis=inner.axis, keepdims=inner is not negated)


def _pytensor_square(dtype: str, x: Expr) -> Expr:
    if dtype == "bool":
        raise DeclinedError("arithmetic on bools saturates")
    found = make("pow", x, number(2, dtype))
    found.readings.append(make("mul", x, x))
    return found


def _pytensor_fill(dtype: str, model: Expr, value: Expr) -> Expr:
    scalar = value if value.fill is None else constant(value.fill, dtype)
    found = make("broadcast_to", scalar, sizes=ranked(make("add", model, value).shape))
    if value.fill is None or model.dtype != dtype or not same_shape(model.shape, found.shape):
        return found
    op = {"0": "zeros_like", "1": "ones_like"}.get(str(value.fill.item() * 1).removesuffix(".0"))
    return found if op is None else make(op, model)


def _pytensor_cast(dtype: str, x: Expr) -> Expr:
    """`pt.pad` gives floatX whatever it is given, so a narrower float is padded by casting the result back."""
    found = make("cast", x, dtype=dtype)
    if x.op == "pad" and x.dtype == "float64" and is_float(dtype):
        array, value = (arg.args[0] if arg.op == "cast" and arg.args[0].dtype == dtype else arg for arg in x.args)
        if array.dtype == dtype:
            found.readings.append(make("pad", array, converted(value, dtype), axis=x.axis, sizes=x.sizes))
    return found


_SCALAR_READERS: dict[str, Callable[..., Expr]] = {
    "Cast": _pytensor_cast,
    "Identity": lambda dtype, x: x,
    "Sqr": _pytensor_square,
    "Reciprocal": lambda dtype, x: make("div", number(1, dtype), converted(x, dtype)),
    "Second": _pytensor_fill,
}


def _pytensor_dimshuffle(node: Any, x: Expr) -> Expr:
    order, dims = node.op.new_order, ranked(x.shape)
    kept = [axis for axis in order if axis != "x"]
    if len(kept) == len(order) == x.rank:
        return make("transpose", x, axis=kept)
    moved = x if kept == sorted(kept) else make("transpose", x, axis=[*kept, *sorted({*range(x.rank)} - {*kept})])
    found = make("reshape", moved, sizes=[1 if axis == "x" else dims[axis] for axis in order])
    inner = _below(moved, "reshape")
    return _with_vectors(inner, found) if inner.op == "matmul" else found


def _vector_in(matrix: Expr, axis: int) -> Expr | None:
    """The vector that was laid along one of the last two axes to make `matrix`."""
    inner = _below(matrix, "reshape")
    lies_along = inner is not matrix and inner.rank == 1 and matrix.rank > 1
    return inner if lies_along and same_shape(inner.shape, ranked(matrix.shape)[axis:][:1]) else None


def _with_vectors(product: Expr, squeezed: Expr) -> Expr:
    """A product with a vector is written as one of matrices, less the axes that the vectors were given."""
    a, b = product.args
    row, column = _vector_in(a, -1), _vector_in(b, -2)
    pairs = [(row or a, column or b), (a, column or b), (row or a, b)]
    if column is not None and a.op == "transpose" and a.axis is None and a.rank == 2:
        pairs.insert(1, (column, a.args[0]))
    forms = [make("matmul", *pair) for pair in dict.fromkeys(pairs)]
    first, *others = [*(form for form in forms if same_shape(form.shape, squeezed.shape)), squeezed]
    first.readings += others
    return first


def _pytensor_dot(node: Any, a: Expr, b: Expr) -> Expr:
    if node.outputs[0].dtype == "bool":
        raise DeclinedError("arithmetic on bools saturates")
    for axis in range(a.rank - 2):
        if node.inputs[0].type.shape[axis] != 1 != node.inputs[1].type.shape[axis]:
            unite(ranked(a.shape)[axis], ranked(b.shape)[axis])
    a, b = (converted(x, node.outputs[0].dtype) for x in (a, b))
    found = make("matmul", a, b)
    unite(ranked(a.shape)[-1], ranked(b.shape)[-2])
    column, row = _vector_in(a, -2), _vector_in(b, -1)
    if column is not None and row is not None and found.rank == 2:
        found.readings.append(make("outer", column, row))
    for x, y in itertools.product(*map(_without_batch, (a, b))):
        if (x, y) != (a, b) and same_shape((plain := make("matmul", x, y)).shape, found.shape):
            plain.readings.append(found)
            return plain
    return found


def _without_batch(x: Expr) -> list[Expr]:
    inner = x.args[0] if x.op == "reshape" else x
    added = (1,) * (x.rank - inner.rank)
    return [inner, x] if inner.rank > 1 and same_shape(x.shape, added + ranked(inner.shape)) else [x]


def _pytensor_reduction(node: Any, x: Expr) -> Expr:
    op, dtype = type(node.op).__name__.lower(), node.outputs[0].dtype
    # A result narrower than the operand is converted after the reduction, not before it.
    if (op == "sum" and dtype == "bool") or (dtype != "bool" and not np.can_cast(x.dtype, dtype)):
        raise DeclinedError("the rule language has no such reduction")
    return make(op, converted(x, dtype), axis=node.op.axis)


def _pytensor_scan(node: Any, x: Expr) -> Expr:
    if x.dtype == "bool" or (node.op.axis is None and x.rank != 1):
        raise DeclinedError("the rule language has no such scan")
    op = "cumsum" if node.op.mode == "add" else "cumprod"
    return make(op, converted(x, node.outputs[0].dtype), axis=[node.op.axis or 0])


def _pytensor_softmax(node: Any, x: Expr) -> Expr:
    axes = range(x.rank) if node.op.axis is None else np.atleast_1d(node.op.axis).tolist()
    if len(axes) != 1:
        raise DeclinedError("the rule language takes one axis")
    return make("softmax", converted(x, node.outputs[0].dtype), axis=axes)


def _held(x: Expr) -> Dim:
    if not x.holds:
        raise DeclinedError("the size is computed")
    return settled(x.holds[0])


def _size_or_unknown(x: Expr) -> Dim:
    return _held(x) if x.holds and at_most(0, _held(x)) else Size()


def _pytensor_reshape(node: Any, x: Expr, shape: Expr) -> Expr:
    dims = shape.holds or [Size() for _ in range(node.outputs[0].ndim)]
    return make("reshape", x, sizes=[dim if dim == -1 or at_most(0, dim) else Size() for dim in dims])


def _subscripts(node: Any, indices: tuple[Expr, ...]) -> dict[int, Subscript]:
    def part(position: int | None) -> Dim | None:
        return None if position is None else _held(indices[position])

    items: dict[int, Subscript] = {}
    for axis, item in enumerate(node.op.idx_list):
        if not isinstance(item, slice):
            items[axis] = _held(indices[item])
        elif item != slice(None):
            items[axis] = part(item.start), part(item.stop), part(item.step)
    return items or {0: (None, None, None)}


def _pytensor_set(node: Any, x: Expr, block: Expr, *indices: Expr) -> Expr:
    items, offsets = _subscripts(node, indices), []
    if not node.op.set_instead_of_inc or block.rank != x.rank:
        raise DeclinedError("it adds, or broadcasts the block")
    for axis, (length, extent) in enumerate(zip(ranked(x.shape), ranked(block.shape), strict=True)):
        item = items.get(axis, (None, None, None))
        first, step, count = slice_extent(length, *item) if isinstance(item, tuple) else (0, 0, 0)
        if step != 1 or not same_size(count, extent):
            raise DeclinedError("it skips, or broadcasts the block")
        offsets.append(first)
    return make("set_slice", x, converted(block, x.dtype), sizes=offsets)


def _pytensor_pad(node: Any, x: Expr, widths: Expr, *values: Expr) -> Expr:
    if node.op.pad_mode != "constant" or widths.value is None:
        raise DeclinedError("the rule language pads with a constant")
    dtype, counts = node.outputs[0].dtype, np.broadcast_to(widths.value, (x.rank, 2)).tolist()
    widened = [(axis, low, high) for axis, (low, high) in enumerate(counts)]
    return padded(converted(x, dtype), converted(values[0], dtype), widened)


def _pytensor_diag(node: Any, x: Expr) -> Expr:
    rank = 1 if type(node.op).__name__ == "AllocDiag" else 2
    if node.op.offset or x.rank != rank:
        raise DeclinedError("it is off the diagonal, or batched")
    return make("diag", x)


def _pytensor_eye(node: Any, rows: Expr, columns: Expr, offset: Expr) -> Expr:
    if offset.fill != 0:
        raise DeclinedError("it is off the diagonal")
    return make("eye", sizes=[_size_or_unknown(rows), _size_or_unknown(columns)], dtype=node.outputs[0].dtype)


def _pytensor_arange(node: Any, start: Expr, stop: Expr, step: Expr) -> Expr:
    if start.fill != 0 or step.fill != 1:
        raise DeclinedError("it does not count from 0")
    return make("arange", sizes=[_size_or_unknown(stop)], dtype=node.outputs[0].dtype)


def _pytensor_vector(node: Any, *xs: Expr) -> Expr:
    if not xs:
        return number(np.zeros(0), node.outputs[0].dtype)
    return make("concat", *(make("reshape", converted(x, node.outputs[0].dtype), sizes=[1]) for x in xs), axis=[0])


def _pytensor_join(node: Any, axis: Expr, *xs: Expr) -> Expr:
    return make("concat", *(converted(x, node.outputs[0].dtype) for x in xs), axis=[static(_held(axis))])


_PYTENSOR_READERS: dict[str, Callable[..., Expr]] = {
    "Elemwise": _pytensor_elemwise,
    "DimShuffle": _pytensor_dimshuffle,
    "Dot": _pytensor_dot,
    **dict.fromkeys(("Sum", "Prod", "Max", "Min", "Any", "All"), _pytensor_reduction),
    "CumOp": _pytensor_scan,
    "Softmax": _pytensor_softmax,
    "SortOp": lambda node, x, axis: make("sort", x, axis=[static(_held(axis))]),
    "Alloc": lambda node, x, *sizes: make("broadcast_to", x, sizes=list(map(_size_or_unknown, sizes))),
    "Reshape": _pytensor_reshape,
    "Subtensor": lambda node, x, *indices: subscripted(x, _subscripts(node, indices)),
    "IncSubtensor": _pytensor_set,
    "Pad": _pytensor_pad,
    "Join": _pytensor_join,
    **dict.fromkeys(("AllocDiag", "ExtractDiag"), _pytensor_diag),
    "Eye": _pytensor_eye,
    "ARange": _pytensor_arange,
    "Shape": lambda node, x: shape_vector(x),
    "Shape_i": lambda node, x: make("take", shape_vector(x), axis=[0], sizes=[node.op.i]),
    "MakeVector": _pytensor_vector,
    **dict.fromkeys(("ScalarFromTensor", "TensorFromScalar"), lambda node, x: make("cast", x, dtype=x.dtype)),
}
