"""Running a function of matrices in extended precision, to judge its float64 forms by.

numpy.linalg refuses `np.longdouble`, so the factorisations are written out. They are 2,048 times as accurate.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def is_available() -> bool:
    return bool(np.finfo(np.longdouble).eps < np.finfo(float).eps)


def precisely(function: Callable[..., Any], *args: Any) -> Any:
    return function(*map(_extended, args))


def error(result: Any, truth: Any) -> float:
    """The largest error of any result, relative to that result's norm."""
    if isinstance(truth, tuple):
        return max(map(error, result, truth))
    truth = np.ravel(np.asarray(truth))
    return float(np.linalg.norm(np.ravel(result) - truth) / np.linalg.norm(truth))


class _Extended(np.ndarray[Any, Any]):
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _WRITTEN_OUT:
            result = _WRITTEN_OUT[function](*(np.array(arg, np.longdouble) for arg in args))
        else:
            result = super().__array_function__(function, types, args, kwargs)
        return _extended(result) if isinstance(result, np.ndarray) else result


def _extended(array: Any) -> Any:
    return np.asarray(array, np.longdouble).view(_Extended)


def _factor(a: Any) -> tuple[Any, float]:
    """Overwrite a matrix with its LU factors, and give the order of its rows and that order's sign."""
    order, sign = np.arange(len(a)), 1.0
    for k in range(len(a)):
        a[k:, k] -= a[k:, :k].dot(a[:k, k])
        if (best := k + abs(a[k:, k]).argmax()) != k:
            a[[k, best]], order[[k, best]], sign = a[[best, k]], order[[best, k]], -sign
        a[k, k + 1 :] -= a[k, :k].dot(a[:k, k + 1 :])
        a[k + 1 :, k] /= a[k, k]
    return order, sign


def _solve(a: Any, b: Any) -> Any:
    x = np.asfortranarray(b[_factor(a)[0]])
    for k in range(len(a)):
        x[k] -= a[k, :k].dot(x[:k])
    for k in reversed(range(len(a))):
        x[k] = (x[k] - a[k, k + 1 :].dot(x[k + 1 :])) / a[k, k]
    return x


def _slogdet(a: Any) -> tuple[Any, Any]:
    sign = _factor(a)[1]
    return sign * np.sign(a.diagonal()).prod(), np.log(abs(a.diagonal())).sum()


def _cholesky(a: Any) -> Any:
    for k in range(len(a)):
        a[k:, k] -= a[k:, :k].dot(a[k, :k])
        a[k:, k] /= np.sqrt(a[k, k])
    return np.tril(a)


_WRITTEN_OUT: dict[Any, Callable[..., Any]] = {
    np.linalg.solve: _solve,
    np.linalg.inv: lambda a: _solve(a, np.eye(len(a), dtype=a.dtype)),
    np.linalg.slogdet: _slogdet,
    np.linalg.cholesky: _cholesky,
}
