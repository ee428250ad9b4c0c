"""Positions, and moving rows by a vector of them: the linear operators behind sorting and every kind of indexing."""

from __future__ import annotations

from rulewright.autodiff.algebra import Algebra, is_zero, uniform, zeros_like
from rulewright.ir import sizes
from rulewright.ir.dtypes import INTEGER, DType, dtype_named
from rulewright.ir.term import Dim, Shape, Term
from rulewright.ops.build import apply, cast


def position_type(algebra: Algebra) -> DType:
    return dtype_named("int64") if algebra.kernel else INTEGER


def numbered(algebra: Algebra, shape: Shape) -> Term:
    """Each element's position in row-major order."""
    return algebra.reshape(apply("arange", sizes.product(shape), dtype=position_type(algebra)), shape)


def flattened(algebra: Algebra, term: Term) -> Term:
    return algebra.reshape(term, (sizes.product(term.shape),))


def along(algebra: Algebra, vector: Term, axis: int, rank: int) -> Term:
    """A vector, shaped to lie along one axis."""
    return algebra.reshape(vector, (*vector.shape, *(1,) * (rank - axis - 1)))


def gather(algebra: Algebra, x: Term, positions: Term) -> Term:
    """`x[positions]`."""
    node = apply("gather", x, positions, axis=0)
    return zeros_like(node) if algebra.prune and is_zero(x) else node


def scatter(algebra: Algebra, x: Term, positions: Term, length: Dim) -> Term:
    """The transpose of `gather`, for a vector of positions: each row of `x` is added at its own."""
    zeros = uniform(0, x.dtype, (length, *x.shape[1:]))
    return zeros if algebra.prune and is_zero(x) else apply("scatter_add", zeros, x, positions, axis=0)


def one_hot(algebra: Algebra, positions: Term, length: Dim, dtype: DType) -> Term:
    """Along a new last axis, 1 at each position and 0 elsewhere."""
    counter = numbered(algebra, (length,))
    if positions is counter:
        return apply("eye", length, length, dtype=dtype)
    return cast(apply("eq", algebra.reshape(positions, (*positions.shape, 1)), counter), dtype)
