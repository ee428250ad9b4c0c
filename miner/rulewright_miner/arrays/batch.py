"""Evaluating a term on many inputs at once. Every array has one extra, leading axis, which runs over the inputs.

Elements are 64-bit integers, which wrap and so are exact for sums and products, or floats, in which NaN stands for
undefined. This only proposes rules: the prover and the reference evaluator judge them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import NDArray

from rulewright.ir.dtypes import BOOL
from rulewright.ir.term import Term, walk
from rulewright.ops import COMPARISONS, OPS
from rulewright.ops.expand import expand

Batch: TypeAlias = NDArray[Any]
Step: TypeAlias = Callable[..., Batch]
# What NumPy raises for operands whose shapes do not suit an operator.
ILL_FORMED = (ValueError, IndexError)
_EXPANDED = ("call", "relu", "clip", "sigmoid", "softplus", "sumsq", "mean", "variance", "softmax")
_RING = frozenset({"add", "sub", "mul", "neg", "zeros_like", "ones_like", "sum", "prod", "cumsum", "cumprod"})


def _aligned(*arrays: Batch) -> list[Batch]:
    rank = max(array.ndim for array in arrays)
    return [a if a.ndim == rank else a.reshape(len(a), *[1] * (rank - a.ndim), *a.shape[1:]) for a in arrays]


def _same_count(*arrays: Batch) -> list[Batch]:
    count = max(map(len, arrays))
    return [a if len(a) == count else np.broadcast_to(a, (count, *a.shape[1:])) for a in arrays]


def _int(size: Batch | None) -> Any:
    return None if size is None else int(size[0])


def _axes(node: Term, x: Batch) -> tuple[int, ...]:
    given = range(x.ndim - 1) if node.attrs.axis is None else normalize_axis_tuple(node.attrs.axis, x.ndim - 1)
    return tuple(axis + 1 for axis in given)


def _axis(node: Term, x: Batch) -> int:
    return normalize_axis_index(node.axis, x.ndim - 1) + 1


def _flat(x: Batch) -> Batch:
    return x.reshape(len(x), math.prod(x.shape[1:]))


def _test(function: Step) -> Step:
    """A comparison, which is undefined where an operand is."""
    return lambda x, y: np.where((x != x) | (y != y), np.nan, function(x, y))


def _bits(function: Step) -> Step:
    return lambda x, y: function(x.astype(np.int64), y.astype(np.int64)) + 0 * (x + y)


def _quotient(function: Step) -> Step:
    return lambda x, y: function(x, np.where(y == 0, np.nan, y))


def _power(x: Batch, y: Batch) -> Batch:
    if x.dtype.kind == "i":
        return np.power(x, y)
    return np.where((x != x) | (y != y) | ((x == 0) & (y < 0)), np.nan, np.power(x, y))


_ELEMENTWISE: dict[str, Step] = {
    **{name: getattr(np, op.numpy) for name, op in OPS.items() if op.family == "elementwise" and op.numpy},
    **{name: _test(getattr(np, OPS[name].numpy)) for name in COMPARISONS},
    **{name: _bits(getattr(np, OPS[name].numpy)) for name in ("and", "or", "xor", "shl", "shr")},
    **{name: _quotient(getattr(np, OPS[name].numpy)) for name in ("div", "floordiv", "mod", "tmod")},
    "tdiv": _quotient(lambda x, y: np.trunc(x / y)),
    "pow": _power,
    "log": lambda x: np.log(np.where(x > 0, x, np.nan)),
    "log1p": lambda x: np.log1p(np.where(x > -1, x, np.nan)),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "where": lambda p, x, y: np.where(p != p, np.nan, np.where(p != 0, x, y)),
    "isnan": lambda x: np.isnan(x) * 1.0,
    "isfinite": lambda x: np.isfinite(x) * 1.0,
}
_REDUCTIONS: dict[str, Step] = {
    **{name: getattr(np, name) for name in ("sum", "prod", "min", "max")},
    "nnz": lambda x, **how: np.sum(np.abs(np.sign(x)), **how),
    "any": partial(np.max, initial=0),
    "all": partial(np.min, initial=1),
}
_SCANS: dict[str, Step] = {
    **{name: getattr(np, name) for name in ("cumsum", "cumprod", "sort")},
    "cummin": np.minimum.accumulate,
    "cummax": np.maximum.accumulate,
    "argsort": lambda x, axis: np.argsort(x, axis=axis, kind="stable").astype(x.dtype),
}


def _cast(node: Term, x: Batch) -> Batch:
    if node.dtype is BOOL:
        return np.asarray(np.abs(np.sign(x)))
    return np.trunc(x) if node.dtype.is_integral and x.dtype.kind == "f" else x


def _matmul(node: Term, a: Batch, b: Batch) -> Batch:
    if a.ndim == 1 or b.ndim == 1:
        raise ValueError("`@` does not take a scalar")
    product = np.matmul(*_aligned(a[:, None] if a.ndim == 2 else a, b[..., None] if b.ndim == 2 else b))
    product = product[..., 0, :] if a.ndim == 2 else product
    return np.asarray(product[..., 0] if b.ndim == 2 else product)


def _diag(node: Term, x: Batch) -> Batch:
    if x.ndim == 3:
        return np.diagonal(x, 0, 1, 2)
    _, side = x.shape
    return np.where(np.eye(side, dtype=bool), x[:, None], 0)


def _transpose(node: Term, x: Batch) -> Batch:
    return x.transpose(0, *_axes(node, x)[:: -1 if node.attrs.axis is None else 1])


def _broadcast_to(node: Term, x: Batch, *sizes: Batch) -> Batch:
    shape = tuple(map(_int, sizes))
    return np.broadcast_to(x.reshape(len(x), *[1] * (len(shape) + 1 - x.ndim), *x.shape[1:]), (len(x), *shape))


def _concat(node: Term, *parts: Batch) -> Batch:
    return np.concatenate(_same_count(*parts), _axis(node, parts[0]))


def _pad(node: Term, x: Batch, value: Batch, *counts: Batch) -> Batch:
    axis, (count,) = _axis(node, x), value.shape
    shapes = [(count, *x.shape[1:axis], _int(size), *x.shape[axis + 1 :]) for size in counts]
    before, after = (np.broadcast_to(_aligned(value, x)[0], shape) for shape in shapes)
    return _concat(node, before, x, after)


def _set_slice(node: Term, x: Batch, block: Batch, *given: Batch) -> Batch:
    offsets = [*map(_int, given), *[0] * (x.ndim - 1 - len(given))]
    spans = list(zip(offsets, block.shape[1:], x.shape[1:], strict=True))
    if not all(0 <= offset <= room - extent for offset, extent, room in spans):
        raise ValueError("the block does not fit")
    result = _same_count(x, block)[0].copy()
    result[(slice(None), *(slice(offset, offset + extent) for offset, extent, _ in spans))] = block
    return result


def _fits(node: Term, y: Batch, x: Batch) -> Batch:
    pairs = zip(y.shape[:0:-1], x.shape[:0:-1], strict=False)
    return np.array([y.ndim <= x.ndim and all(a in (1, b) for a, b in pairs)], x.dtype)


_OTHERS: dict[str, Step] = {
    "not": lambda node, x: (1 if node.dtype is BOOL else -1) - x,
    "cast": _cast,
    "matmul": _matmul,
    "outer": lambda node, x, y: _flat(x)[:, :, None] * _flat(y)[:, None, :],
    "trace": lambda node, x: np.trace(x, 0, 1, 2),
    "diag": _diag,
    "transpose": _transpose,
    "flip": lambda node, x: np.flip(x, _axes(node, x)),
    "reshape": lambda node, x, *sizes: x.reshape(len(x), *map(_int, sizes)),
    "broadcast_to": _broadcast_to,
    "concat": _concat,
    "pad": _pad,
    "set_slice": _set_slice,
    "slice": lambda node, x, *bounds: x[(*[slice(None)] * _axis(node, x), slice(*map(_int, bounds)))],
    "take": lambda node, x, at: x[(*[slice(None)] * _axis(node, x), _int(at))],
    "eye": lambda node, rows, columns: np.eye(_int(rows), _int(columns), dtype=rows.dtype)[None],
    "arange": lambda node, size: np.arange(_int(size), dtype=size.dtype)[None],
    "ndim": lambda node, x: np.array([x.ndim - 1], x.dtype),
    "dim": lambda node, x: np.array([x.shape[_axis(node, x)]], x.dtype),
    "same_shape": lambda node, x, y: np.array([x.shape[1:] == y.shape[1:]], x.dtype),
    "fits": _fits,
}
SUPPORTED = frozenset({*_EXPANDED, *_ELEMENTWISE, *_REDUCTIONS, *_SCANS, *_OTHERS})


def _step(node: Term) -> Step:
    op = node.op
    if op in _OTHERS:
        return partial(_OTHERS[op], node)
    if op in _REDUCTIONS:
        return lambda x: _REDUCTIONS[op](x, axis=_axes(node, x), keepdims=node.attrs.keepdims)
    if op in _SCANS:
        return lambda x: _SCANS[op](x, axis=_axis(node, x))
    function = _ELEMENTWISE[op]
    return function if len(node.args) == 1 else lambda *args: function(*_aligned(*args))


def is_polynomial(term: Term) -> bool:
    """Whether `term` only adds, multiplies and moves elements, with whole numbers for constants."""

    def allowed(node: Term) -> bool:
        if node.op == "literal":
            return not isinstance(node.value, float) and node.value % 1 == 0 and abs(int(node.value)) < 2**62
        if node.op == "pow":
            return node.args[1].op == "literal" and node.args[1].value >= 0
        return node.op in _RING or OPS[node.op].family in ("leaf", "structure", "query")

    return all(node.dtype is not BOOL and allowed(node) for node in walk(expand(term, _EXPANDED, floats_too=True)))


def _number(node: Term) -> float:
    try:
        return float(node.value)
    except OverflowError:
        return math.inf if int(node.value) > 0 else -math.inf


class Program:
    """A term, ready to run at any shapes. With `exact` it runs on integers, and must be polynomial."""

    def __init__(self, term: Term, exact: bool = False) -> None:
        self._type = np.int64 if exact else np.float64
        nodes = walk(expand(term, _EXPANDED, floats_too=True))
        rows = {node: row for row, node in enumerate(nodes)}
        self._start: list[Any] = [
            np.array([int(node.value) if exact else _number(node)], self._type) if node.op == "literal" else None
            for node in nodes
        ]
        self._inputs = [(rows[node], node.name) for node in nodes if node.op == "var"]
        self._sizes = [(rows[node], node.name) for node in nodes if node.op in ("size", "index")]
        self._steps = [(rows[node], _step(node), [rows[arg] for arg in node.args]) for node in nodes if node.args]

    def __call__(self, inputs: Mapping[str, Batch], sizes: Mapping[str, Any]) -> Batch:
        """The values, or one of ILL_FORMED. A size is a number, or outside shapes a number for each input."""
        values = self._start.copy()
        for row, name in self._inputs:
            values[row] = inputs[name]
        for row, name in self._sizes:
            values[row] = np.array(sizes[name], self._type, ndmin=1)
        with np.errstate(all="ignore"):
            for row, step, operands in self._steps:
                values[row] = step(*[values[operand] for operand in operands])
        result: Batch = values[-1]
        return result
