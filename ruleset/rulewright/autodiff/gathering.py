"""Moving elements by an array of positions: the two linear operators behind sorting and every kind of indexing.

The language has neither. In traced code they are kernels, and elsewhere products with a matrix of ones and zeros.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rulewright.autodiff.algebra import Algebra, is_zero, uniform
from rulewright.ir import sizes
from rulewright.ir.dtypes import INTEGER, DType, dtype_named
from rulewright.ir.term import Dim, Shape, Term
from rulewright.ops.build import apply, cast
from rulewright.ops.labelled import Indexed, contract, indexed, spread


def position_type(algebra: Algebra) -> DType:
    return dtype_named("int64") if algebra.kernel else INTEGER


def numbered(algebra: Algebra, shape: Shape) -> Term:
    """Each element's position in row-major order."""
    return algebra.reshape(apply("arange", sizes.product(shape), dtype=position_type(algebra)), shape)


def along(algebra: Algebra, vector: Term, axis: int, rank: int) -> Term:
    """A vector, shaped to lie along one axis."""
    return algebra.reshape(vector, (*vector.shape, *(1,) * (rank - axis - 1)))


def gather_rows(x: Any, positions: Any) -> Any:
    return x.take(positions, axis=0)


def scatter_rows(x: Any, positions: Any, length: int) -> Any:
    width = math.prod(x.shape[1:])
    places = positions if width == 1 else (positions[:, None] * width + np.arange(width)).ravel()
    total = np.bincount(places, x.ravel(), length * width)
    return total.astype(x.dtype, copy=False).reshape(length, *x.shape[1:])


def gather(algebra: Algebra, x: Term, positions: Term) -> Term:
    """`x[positions]`, for a vector of positions from 0 up."""
    shape = (*positions.shape, *x.shape[1:])
    if algebra.prune and is_zero(x):
        return uniform(0, x.dtype, shape)
    if algebra.kernel:
        return algebra.kernel(gather_rows, (x, positions), shape)
    return _moved(algebra, x, one_hot(algebra, positions, x.shape[0], x.dtype), ("to", "from"), shape)


def scatter(algebra: Algebra, x: Term, positions: Term, length: Dim) -> Term:
    """The transpose of `gather`: each row of `x` is added at its position."""
    shape = (length, *x.shape[1:])
    if algebra.prune and is_zero(x):
        return uniform(0, x.dtype, shape)
    if algebra.kernel:
        return algebra.kernel(scatter_rows, (x, positions, length), shape)
    return _moved(algebra, x, one_hot(algebra, positions, length, x.dtype), ("from", "to"), shape)


def one_hot(algebra: Algebra, positions: Term, length: Dim, dtype: DType) -> Term:
    """Along a new last axis, 1 at each position and 0 elsewhere."""
    counter = numbered(algebra, (length,))
    if positions is counter:
        return apply("eye", length, length, dtype=dtype)
    return cast(apply("eq", algebra.reshape(positions, (*positions.shape, 1)), counter), dtype)


def _moved(algebra: Algebra, x: Term, matrix: Term, labels: tuple[str, str], shape: Shape) -> Term:
    rest = range(1, len(shape))
    operands: list[Indexed] = [indexed(algebra, matrix, labels), indexed(algebra, x, ("from", *rest))]
    return spread(algebra, contract(algebra, operands[0], operands[1], {"from": x.shape[0]}), ("to", *rest), shape)
