"""Factorisations: a matrix is factored once, for all its solves, inverses and determinants.

They work in float64 and raise `SpoiltError` at anything unusual, as the kernels for triangles do.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from rulewright.compile.kernels.lapack import scipy_linalg
from rulewright.compile.kernels.patterns import is_lower, is_positive, is_symmetric, is_upper
from rulewright.compile.kernels.ranges import SpoiltError
from rulewright.compile.kernels.triangles import (
    finite,
    invert_triangular,
    solve_triangular,
    substitute,
    triangular_gram,
)

_EPSILON = float(np.finfo(float).eps)
# Two triangles that differ by this share of the diagonal differ by no more than factoring either would disturb it.
_ASYMMETRY = 4 * _EPSILON
# A pivot that is no larger than this share of its diagonal element, times the root of the size, may be only rounding.
_LOST_PIVOT = 4 * _EPSILON
# An inverse costs as much as this many of NumPy's solves, each of which factors the matrix again.
_SOLVES_AN_INVERSE = 3
# NumPy's own solve is quicker than looking for structure below so many rows: over all uses with SciPy, and without it.
_FEWEST_WITH_LAPACK, _FEWEST_WITHOUT = 100, 256


class IndefiniteError(SpoiltError):
    """A matrix that had to be positive definite is not, or is so nearly singular that LU might find it to be."""


def definite_factor(matrix: Any) -> Any:
    """The Cholesky factor of the lower triangle."""
    factor = cholesky_or_none(np.asarray(matrix, float))
    if factor is None:
        raise IndefiniteError
    return factor.astype(matrix.dtype, copy=False)


def cholesky_or_none(matrix: Any) -> Any:
    if linalg := scipy_linalg(len(matrix) ** 3):
        turned = not matrix.flags.f_contiguous
        stored, failed = linalg.lapack.dpotrf(matrix.T if turned else matrix, lower=not turned)
        if failed:
            return None
        factor = stored.T if turned else stored
    else:
        try:
            factor = np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return None
    # A NaN or an infinity anywhere in the triangle reaches a pivot, and fails this test too.
    least = np.sqrt(matrix.diagonal()) * (_LOST_PIVOT * len(matrix) ** 0.5) ** 0.5
    return factor if (factor.diagonal() > least).all() else None


def factorise(matrix: Any, uses: int) -> Factors:
    """The quickest factorisation of this matrix for so many `uses`."""
    rows = len(matrix)
    if rows * uses >= _FEWEST_WITH_LAPACK:
        if (rows >= _FEWEST_WITHOUT or scipy_linalg(rows**3)) and (factors := _by_structure(matrix)):
            return factors
        if linalg := scipy_linalg(rows**3 * uses, irreplaceable=uses > 1):
            return _Pivoted(matrix, linalg.lapack)
    return Factors(matrix, inverting=uses > _SOLVES_AN_INVERSE)


def _by_structure(matrix: Any) -> Factors | None:
    """The factors of a matrix that is found to be triangular or positive definite."""
    wide = np.asarray(matrix, float)
    if (lower := is_lower(wide)) or is_upper(wide):
        return Triangle(matrix, lower)
    with np.errstate(all="ignore"):
        is_hopeful = is_positive(wide.diagonal()) and is_symmetric(wide, _ASYMMETRY)
        factor = cholesky_or_none(wide) if is_hopeful else None
    return None if factor is None else _Cholesky(matrix, factor)


class Factors:
    """What can be had from a factored matrix. NumPy keeps no LU factors, so this base has its inverse at most."""

    def __init__(self, matrix: Any, *, inverting: bool = False) -> None:
        self.matrix, self.dtype, self._inverting = matrix, matrix.dtype, inverting

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """The checks on a moved result read the operands that it came from."""
        return self.matrix

    def solve(self, b: Any, transposed: bool = False) -> Any:
        return finite(self._solve(np.asarray(b, float), transposed), self.dtype) if b.size else b.copy()

    def inverse(self) -> Any:
        return finite(self._inverse(), self.dtype)

    def sign(self) -> Any:
        return self.dtype.type(self._determinant[0])

    def logabsdet(self) -> Any:
        return finite(self._determinant[1], self.dtype)

    def det(self) -> Any:
        sign, logarithm = self._determinant
        with np.errstate(all="ignore"):
            return finite(sign * np.exp(finite(logarithm, float)), self.dtype)

    def _solve(self, b: Any, transposed: bool) -> Any:
        matrix = self.matrix.T if transposed else self.matrix
        if self._inverting:
            inverse = self._kept_inverse.T if transposed else self._kept_inverse
            with np.errstate(all="ignore"):
                x = inverse @ b
                x += inverse @ (b - matrix @ x)
                # On a matrix that is far from well-conditioned, one step of refinement does not settle.
                if (abs(b - matrix @ x).max(axis=0) <= self._size * abs(x).max(axis=0)).all():
                    return x
        return np.linalg.solve(matrix, b)

    @cached_property
    def _size(self) -> float:
        """The residual that a solution of size 1 may leave."""
        return float(np.linalg.norm(self.matrix)) * _EPSILON

    @cached_property
    def _kept_inverse(self) -> Any:
        return np.linalg.inv(np.asarray(self.matrix, float))

    def _inverse(self) -> Any:
        return self._kept_inverse.copy()

    @cached_property
    def _determinant(self) -> tuple[Any, Any]:
        return self._slogdet()

    def _slogdet(self) -> tuple[Any, Any]:
        sign, logarithm = np.linalg.slogdet(np.asarray(self.matrix, float))
        return sign, logarithm


class _Cholesky(Factors):
    def __init__(self, matrix: Any, factor: Any) -> None:
        super().__init__(matrix)
        self._factor = factor

    def _solve(self, b: Any, transposed: bool) -> Any:
        return substitute(self._factor.T, substitute(self._factor, b, True), False)

    def _inverse(self) -> Any:
        return triangular_gram(invert_triangular(self._factor, True))

    def _slogdet(self) -> tuple[Any, Any]:
        return 1.0, 2 * np.log(self._factor.diagonal()).sum()


class _Pivoted(Factors):
    """The LU factors that NumPy would compute, so that the same matrices count as singular."""

    def __init__(self, matrix: Any, lapack: Any) -> None:
        super().__init__(matrix)
        self._lapack = lapack
        self._factors, self._pivots, is_singular = lapack.dgetrf(matrix)
        if is_singular:
            raise SpoiltError

    def _solve(self, b: Any, transposed: bool) -> Any:
        return self._lapack.dgetrs(self._factors, self._pivots, b, trans=int(transposed))[0]

    def _inverse(self) -> Any:
        room, _ = self._lapack.dgetri_lwork(len(self.matrix))
        return self._lapack.dgetri(self._factors, self._pivots, lwork=int(room))[0]

    def _slogdet(self) -> tuple[Any, Any]:
        swaps = np.count_nonzero(self._pivots != np.arange(len(self._pivots)))
        return _of_diagonal(self._factors.diagonal(), int(swaps))


class Triangle(Factors):
    """A triangular matrix, which is its own factor."""

    def __init__(self, matrix: Any, lower: bool) -> None:
        super().__init__(matrix)
        self._lower = lower

    def _solve(self, b: Any, transposed: bool) -> Any:
        return solve_triangular(self.matrix.T if transposed else self.matrix, b, self._lower != transposed)

    def _inverse(self) -> Any:
        return invert_triangular(self.matrix, self._lower)

    def _slogdet(self) -> tuple[Any, Any]:
        return _of_diagonal(np.asarray(self.matrix.diagonal(), float), 0)


def _of_diagonal(diagonal: Any, exchanges: int) -> tuple[Any, Any]:
    if not (diagonal.all() and np.isfinite(diagonal).all()):
        raise SpoiltError
    return (-1.0) ** (exchanges + np.count_nonzero(diagonal < 0)), np.log(abs(diagonal)).sum()
