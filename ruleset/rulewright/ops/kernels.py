"""Kernels for the operators that NumPy lacks, under their names.

They are apart from the records so that reading a rule does not have to import NumPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

# From this many elements on, NumPy's vectorised `exp` makes up for its three extra calls.
_LONG_SIGMOID = 600


def tdiv(a: Any, b: Any) -> Any:
    return np.trunc(a / b) if np.result_type(a, b).kind == "f" else (a - np.fmod(a, b)) // b


def relu(x: Any) -> Any:
    return np.maximum(x, 0)


@cache
def _from_scipy(name: str) -> Callable[[Any], Any] | None:
    """SciPy is optional, and slow to import."""
    try:
        function: Callable[[Any], Any] = getattr(import_module("scipy.special"), name)
    except ImportError:
        return None
    return function


def erf(x: Any) -> Any:
    function = _from_scipy("erf") or np.vectorize(math.erf, otypes=[float])
    return function(x).astype(x.dtype, copy=False)


@np.errstate(over="ignore", under="ignore")
def _long_sigmoid(x: Any) -> Any:
    """SciPy's own formula, which gives 0 where the exponential overflows. In float16 that comes too early."""
    result = np.negative(x)
    np.exp(result, result)
    result += 1.0
    return np.reciprocal(result, result)


def sigmoid(x: Any) -> Any:
    if x.size >= _LONG_SIGMOID and x.dtype.itemsize > 2:
        return _long_sigmoid(x)
    function = _from_scipy("expit") or (lambda x: np.exp(-np.logaddexp(0, -x)))
    return function(x).astype(x.dtype, copy=False)


def softplus(x: Any) -> Any:
    return np.logaddexp(x, 0)


def softmax(x: Any, axis: int) -> Any:
    if not x.size:
        return x.copy()
    grown = x - x.max(axis=axis, keepdims=True)
    np.exp(grown, out=grown)
    grown /= grown.sum(axis=axis, keepdims=True)
    return grown


def block_diag(*blocks: Any) -> Any:
    matrices = [np.atleast_2d(block) for block in blocks]
    batch = np.broadcast_shapes(*(matrix.shape[:-2] for matrix in matrices))
    extents = [sum(matrix.shape[axis] for matrix in matrices) for axis in (-2, -1)]
    result, row, column = np.zeros((*batch, *extents), np.result_type(*matrices)), 0, 0
    for matrix in matrices:
        rows, columns = matrix.shape[-2:]
        result[..., row : row + rows, column : column + columns] = matrix
        row, column = row + rows, column + columns
    return result


def logabsdet(x: Any) -> Any:
    return np.linalg.slogdet(x)[1]


def spd(x: Any) -> Any:
    if x.ndim > 2:
        return np.array([spd(x[at]) for at in np.ndindex(x.shape[:-2])], bool).reshape(x.shape[:-2])
    if not (np.isfinite(x).all() and np.array_equal(x, x.T)):
        return np.False_
    try:
        np.linalg.cholesky(np.asarray(x, float))
    except np.linalg.LinAlgError:
        return np.False_
    return np.True_


def rsqrt(x: Any) -> Any:
    return np.reciprocal(np.sqrt(x))


@np.errstate(all="ignore")
def logsumexp(x: Any, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> Any:
    """The 1 of the largest term is left to `log1p`, so that a result near zero keeps its digits."""
    top = np.max(x, axis, keepdims=True, initial=-np.inf)
    is_top = x == top
    others = np.sum(np.where(is_top, 0, np.exp(x - top)), axis, keepdims=True)
    result = np.log1p(others + (np.sum(is_top, axis, keepdims=True) - 1).astype(top.dtype)) + top
    return result if keepdims else np.squeeze(result, axis)[()]
