"""Kernels for triangular matrices. Unless one says otherwise, it reads only the triangle that it is told of.

Like numpy.linalg they solve in float64, whatever the type. A result that is not finite raises `SpoiltError`, so that
the function as written decides what a singular matrix or a NaN comes to.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from rulewright.compile.kernels.lapack import scipy_linalg
from rulewright.compile.kernels.patterns import STRIP
from rulewright.compile.kernels.ranges import SpoiltError

# Without SciPy, a triangle is halved down to this many rows, so that matrix products do most of the work.
_LEAF = 48
# With more columns than this, NumPy's solve is slower than a product with the inverse.
_FEW_COLUMNS = 16


def finite(result: Any, dtype: Any) -> Any:
    with np.errstate(all="ignore"):
        result = result.astype(dtype, copy=False)
    if not np.isfinite(result).all():
        raise SpoiltError
    return result


def _by_columns(matrix: Any) -> tuple[Any, bool]:
    """The matrix or its transpose, whichever LAPACK can read without a copy, and whether it is the transpose."""
    return (matrix, False) if matrix.flags.f_contiguous else (matrix.T, True)


def solve_triangular(triangle: Any, b: Any, lower: bool) -> Any:
    if not triangle.diagonal().all():
        raise SpoiltError
    return finite(substitute(np.asarray(triangle, float), b, lower), b.dtype)


def substitute(triangle: Any, b: Any, lower: bool) -> Any:
    """The solution in float64, unchecked."""
    linalg = scipy_linalg(len(b) * max(b.size, len(b) ** 2), threaded=b.ndim > 1) if b.size else None
    if linalg is None:
        x = np.array(b, float, order="C")
        with np.errstate(all="ignore"):
            _substitute_in_place(triangle, x, lower)
        return x
    stored, turned = _by_columns(triangle)
    if b.ndim == 1:
        return linalg.blas.dtrsv(stored, b, lower=lower != turned, trans=turned)
    right, from_right = _by_columns(b)
    x = linalg.blas.dtrsm(1.0, stored, right, side=from_right, lower=lower != turned, trans_a=turned != from_right)
    return x.T if from_right else x


def _substitute_in_place(triangle: Any, x: Any, lower: bool) -> None:
    if len(triangle) <= _LEAF:
        leaf = np.tril(triangle) if lower else np.triu(triangle)
        if x.size <= _FEW_COLUMNS * len(x):
            # Read backwards, a lower triangle is an upper one, in which NumPy exchanges no rows.
            order = slice(None, None, -1 if lower else 1)
            x[order] = np.linalg.solve(leaf[order, order], x[order])
            return
        # One step of refinement makes an inverse as accurate as a solve.
        inverse = _small_inverse(leaf, lower)
        first = inverse @ x
        x -= leaf @ first
        np.add(first, inverse @ x, out=x)
        return
    early, late = _halves(len(triangle), lower)
    _substitute_in_place(triangle[early, early], x[early], lower)
    x[late] -= triangle[late, early] @ x[early]
    _substitute_in_place(triangle[late, late], x[late], lower)


def _halves(rows: int, lower: bool) -> tuple[slice, slice]:
    """The rows that are solved for first, and the rest."""
    top, bottom = slice(rows // 2), slice(rows // 2, rows)
    return (top, bottom) if lower else (bottom, top)


def _small_inverse(triangle: Any, lower: bool) -> Any:
    """The inverse from the left. NumPy is given an upper triangle, in which it exchanges no rows."""
    if lower:
        return np.linalg.inv(triangle.T).T
    return np.linalg.inv(triangle.T[::-1, ::-1]).T[::-1, ::-1].copy()


def invert_triangular(triangle: Any, lower: bool) -> Any:
    if not triangle.diagonal().all():
        raise SpoiltError
    inverse = np.asarray(np.tril(triangle) if lower else np.triu(triangle), float)
    if linalg := scipy_linalg(len(inverse) ** 3):
        stored, turned = _by_columns(inverse)
        stored, _ = linalg.lapack.dtrtri(stored, lower=lower != turned, overwrite_c=True)
        inverse = stored.T if turned else stored
    else:
        with np.errstate(all="ignore"):
            _invert_in_place(inverse, lower)
    return finite(inverse, triangle.dtype)


def _invert_in_place(triangle: Any, lower: bool) -> None:
    if len(triangle) <= _LEAF:
        triangle[...] = _small_inverse(triangle, lower)
        return
    early, late = _halves(len(triangle), lower)
    _invert_in_place(triangle[early, early], lower)
    corner = -triangle[late, early] @ triangle[early, early]
    _substitute_in_place(triangle[late, late], corner, lower)
    triangle[late, early] = corner
    _invert_in_place(triangle[late, late], lower)


def triangular_product(triangle: Any, b: Any, lower: bool) -> Any:
    """`triangle @ b` for a float64 matrix `b`, in half the work. The other triangle must hold zeros."""
    linalg = scipy_linalg(len(b) * b.size)
    if linalg is None:
        return triangle @ b
    (stored, turned), (right, from_right) = _by_columns(triangle), _by_columns(b)
    x = linalg.blas.dtrmm(1.0, stored, right, side=from_right, lower=lower != turned, trans_a=turned != from_right)
    return finite(x.T if from_right else x, float)


def triangular_gram(lower: Any) -> Any:
    """`lower.T @ lower` in float64, in a sixth of the work. The other triangle must hold zeros."""
    linalg = scipy_linalg(len(lower) ** 3)
    if linalg is None:
        with np.errstate(all="ignore"):
            return finite(lower.T @ lower, float)
    stored, turned = _by_columns(lower)
    half, _ = linalg.lapack.dlauum(stored, lower=not turned)
    gram = half.T if turned else half
    for start in range(0, len(gram), STRIP):
        rows = slice(start, start + STRIP)
        gram[:start, rows] = gram[rows, :start].T
        gram[rows, rows] += np.tril(gram[rows, rows], -1).T
    return finite(gram, float)
