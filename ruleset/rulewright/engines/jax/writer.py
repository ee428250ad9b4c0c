"""Writing terms as calls of `jax.numpy` and `jax.lax`. It only says which calls to make, and so needs no JAX."""

from __future__ import annotations

import math
from typing import Any

from rulewright.engines.folding import Array
from rulewright.engines.jax.calls import Call, call
from rulewright.engines.terms import DeclinedError, axes_of, ranked, require, sizes_of, static
from rulewright.engines.writer import Writer
from rulewright.ir.dtypes import INTEGER, DType
from rulewright.ir.formula import is_size
from rulewright.ir.shapes import read_size
from rulewright.ir.term import Term
from rulewright.ops import OPS
from rulewright.ops.each import grouped
from rulewright.ops.windows import UNCOUNTED, window_of
from rulewright.rewrite.graph import arrays

# The others have the names that they have in NumPy.
_FUNCTIONS = {
    **{op: f"nn.{op}" for op in ("relu", "sigmoid", "softplus", "softmax", "logsumexp")},
    **{op: f"lax.{op}" for op in ("erf", "rsqrt", "cummin", "cummax")},
    **{op: f"numpy.linalg.{op}" for op in ("inv", "solve", "det")},
    **{op: f"numpy.{op}" for op in ("outer", "trace", "diag", "kron", "tril", "triu", "clip", "sign", "sort")},
    "tmod": "lax.rem",
    "block_diag": "scipy.linalg.block_diag",
}


class JaxWriter(Writer):
    """Every shape is a number here. Products get the `precision`."""

    def __init__(self, precision: Any = None) -> None:
        super().__init__()
        self._precise = {} if precision is None else {"precision": precision}

    def constant(self, array: Array, dtype: DType) -> Call:
        return call("numpy.asarray", array, dtype="int64" if dtype is INTEGER else dtype.name)

    def length(self, value: Any, axis: int) -> Any:
        raise DeclinedError("a size is unknown")

    def arithmetic(self, op: str, a: Any, b: Any) -> Any:
        raise DeclinedError("a size is unknown")

    def number(self, size: Any, dtype: DType) -> Call:
        return call("numpy.asarray", size, dtype=dtype.name)

    def node(self, term: Term, *operands: Any) -> Any:
        record = OPS[term.op]
        if record.family == "structure":
            result = self._structure(term, list(operands))
        else:
            result = self._computed(term, list(operands))
        # jax.numpy widens sums of narrow integers, and gives positions in a type of its own.
        is_kept = term.dtype.is_float or term.dtype is INTEGER or not (record.accumulates or record.result == "attrs")
        return result if is_kept else call("numpy.astype", result, term.dtype.name)

    def _computed(self, term: Term, xs: list[Any]) -> Any:
        family, axis = OPS[term.op].family, term.attrs.axis
        if term.op == "cast":
            return xs[0] if term.dtype is INTEGER else call("numpy.astype", *xs, term.dtype.name)
        if term.op == "tdiv":
            require(term.dtype.is_word, "JAX truncates only integers")
            return call("lax.div", *(call("numpy.broadcast_to", x, ranked(term)) for x in xs))
        if term.op == "tmod" and term.args[0].rank != term.args[1].rank:
            # The functions of `lax` add no axes to an array.
            xs = [
                call("numpy.broadcast_to", x, ranked(term)) if arg.shape else x
                for arg, x in zip(term.args, xs, strict=True)
            ]
        if term.op == "pow" and term.args[1].op == "literal" and term.args[1].value % 1 == 0:
            return call("lax.integer_pow", xs[0], int(term.args[1].value))
        if family == "reduction":
            one = term.axis if axis and OPS[term.op].result == "attrs" and term.op != "nnz" else axis
            return call(_function(term), *xs, axis=one, keepdims=term.attrs.keepdims)
        return call(_function(term), *xs, **({"axis": term.axis} if family == "scan" else {}))

    def _structure(self, term: Term, xs: list[Any]) -> Any:
        if term.op in ("dynamic_slice", "dynamic_update_slice"):
            return _at_start(term, xs)
        dims = [dim if dim is None else static(dim) for dim in sizes_of(term)]
        match term.op:
            case "matmul":
                return call("numpy.matmul", *xs, **self._precise)
            case "einsum":
                return call("numpy.einsum", term.attrs.data, *xs, **self._precise)
            case "transpose" | "flip":
                return call(f"numpy.{term.op}", *xs, axes_of(term))
            case "reshape" | "broadcast_to" | "tile":
                return call(f"numpy.{term.op}", *xs, tuple(dims))
            case "concat":
                return call("numpy.concatenate", xs, axis=term.axis)
            case "eye" | "arange":
                return call(f"numpy.{term.op}", *dims, dtype=term.dtype.name)
            case "iota":
                return call("lax.broadcasted_iota", term.dtype.name, tuple(dims), term.axis)
            case "roll" | "repeat":
                return call(f"numpy.{term.op}", *xs, *dims, axis=term.axis if term.attrs.axis else None)
            case "tril" | "triu" if term.args[0].rank == 1:
                return call(f"numpy.{term.op}", call("numpy.broadcast_to", *xs, ranked(term)), *dims)
            case "take_along_axis":
                return call("numpy.take_along_axis", *xs, axis=term.axis)
            case "cholesky":
                return call("numpy.linalg.cholesky", *xs, symmetrize_input=False)
            case "conv" | "conv_transpose":
                return self._convolution(term, *xs)
            case "max_pool" | "avg_pool":
                return _pool(term, *xs)
            case "block_diag" if any(arg.rank != 2 for arg in term.args):
                raise DeclinedError("JAX takes no stack of blocks")
        return _indexed(term, xs, dims) or call(_function(term), *xs, *dims)

    def _convolution(self, term: Term, x: Any, w: Any) -> Call:
        kernel, stride, padding, dilation = (tuple(map(static, option)) for option in window_of(term)[:4])
        options = {"rhs_dilation": dilation, "feature_group_count": static(window_of(term).groups), **self._precise}
        if term.op == "conv_transpose":
            w = call("numpy.flip", _with_channels_swapped(term, w), tuple(range(2, len(ranked(term)))))
            padding = tuple(d * (k - 1) - p for k, p, d in zip(kernel, padding, dilation, strict=True))
            options["lhs_dilation"], stride = stride, (1,) * len(stride)
        return call("lax.conv_general_dilated", x, w, stride, tuple((p, p) for p in padding), **options)


def _with_channels_swapped(conv: Term, w: Any) -> Call:
    """The weights of a convolution, with input and output channels trading places within each group."""
    groups = static(window_of(conv).groups)
    if groups == 1:
        return call("numpy.swapaxes", w, 0, 1)
    inputs, outputs, *kernel = map(static, ranked(conv.args[1]))
    by_group = call("numpy.reshape", w, (groups, inputs // groups, outputs, *kernel))
    return call("numpy.reshape", call("numpy.swapaxes", by_group, 1, 2), (groups * outputs, inputs // groups, *kernel))


def _function(term: Term) -> str:
    record = OPS[term.op]
    require(term.op in _FUNCTIONS or (record.numpy and record.family != "structure"), f"JAX has no `{term.op}`")
    return _FUNCTIONS.get(term.op, f"numpy.{record.numpy}")


def _at_start(term: Term, xs: list[Any]) -> Call:
    """A start is a number or a word. JAX would count a negative one from the end, which StableHLO does not."""
    count = 1 if term.op == "dynamic_slice" else 2
    given = list(zip(arrays(term), xs, strict=True))[count:]
    starts = [call("numpy.astype", static(read_size(start)) if is_size(start) else x, "int64") for start, x in given]
    sizes = [tuple(ranked(term))] if count == 1 else []
    return call(f"lax.{term.op}", *xs[:count], starts, *sizes, allow_negative_indices=False)


def _indexed(term: Term, xs: list[Any], dims: list[Any]) -> Call | None:
    """The operators that pick elements, or put them in place."""
    match term.op:
        case "slice":
            start, stop, step = slice(*dims).indices(static(term.args[0].shape[term.axis]))
            if step < 0:
                last = static(term.args[0].shape[term.axis]) - 1
                xs, start, stop, step = [call("numpy.flip", *xs, term.axis)], last - start, last - stop, -step
            return call("lax.slice_in_dim", *xs, start, max(start, stop), step, term.axis)
        case "take":
            return call("lax.index_in_dim", *xs, *dims, term.axis, keepdims=False)
        case "slice_each":
            return call("lax.slice", *xs, *map(tuple, grouped(dims, 3)))
        case "pad":
            widths = tuple((*dims, 0) if at == term.axis else (0, 0, 0) for at in range(len(term.shape)))
            return call("lax.pad", *xs, widths)
        case "pad_each":
            return call("lax.pad", *xs, tuple(zip(*grouped(dims, 3), strict=True)))
        case "set_slice":
            return call("lax.dynamic_update_slice", *xs, [*dims, *[0] * (len(term.shape) - len(dims))])
        case "gather" if len(xs) == 2:
            return call("numpy.take", *xs, axis=term.axis)
        case "scatter_add" if term.attrs.axis == (0,):
            return _added_at(term, *xs)
    return None


def _added_at(term: Term, x: Any, updates: Any, positions: Any) -> Call:
    length, rest = static(term.shape[0]), term.shape[1:]
    rows = call("numpy.reshape", updates, (-1, *rest))
    places = call("numpy.mod", call("numpy.ravel", positions), length)
    return call("numpy.add", x, call("ops.segment_sum", rows, places, length))


def _pool(term: Term, x: Any) -> Call:
    require(term.dtype.is_float and term.attrs.data != UNCOUNTED, "JAX has no such pool")
    kernel, stride, padding = (tuple(map(static, option)) for option in window_of(term)[:3])
    window = (1, 1, *kernel), (1, 1, *stride), tuple((p, p) for p in (0, 0, *padding))
    if term.op == "max_pool":
        return call("lax.reduce_window", x, -float("inf"), call("lax.max"), *window)
    total = call("lax.reduce_window", x, 0.0, call("lax.add"), *window)
    return call("numpy.divide", total, math.prod(kernel))
