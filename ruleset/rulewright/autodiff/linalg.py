"""The derivatives of numpy.linalg. Each takes the node, its matrix and the tangents of its operands."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rulewright.autodiff.algebra import Algebra, is_zero, joint_shape, uniform
from rulewright.compile.seam import term_of, wrap
from rulewright.ir.dtypes import BOOL
from rulewright.ir.term import Term, literal
from rulewright.ops.build import apply, cast


def turned(algebra: Algebra, a: Term) -> Term:
    """Each matrix of a stack, transposed."""
    *batch, rows, columns = range(len(a.shape))
    return algebra.transpose(a, (*batch, columns, rows))


def solve(algebra: Algebra, a: Term, b: Term) -> Term:
    """The solution for a right side that is a matrix, in which it is linear."""
    assert algebra.kernel, "only traced code calls numpy.linalg"
    shape = joint_shape(a.shape[:-2], b.shape[:-2]) + b.shape[-2:]
    return uniform(0, b.dtype, shape) if is_zero(b) else algebra.kernel(np.linalg.solve, (a, b), shape)


def _inverse(algebra: Algebra, a: Term) -> Term:
    assert algebra.kernel, "only traced code calls numpy.linalg"
    return algebra.kernel(np.linalg.inv, (a,), a.shape)


def _solve(algebra: Algebra, node: Term, a: Term, da: Term, db: Term) -> Term:
    x, db = (algebra.reshape(t, (*t.shape, 1)) if len(db.shape) == 1 else t for t in (node, db))
    return algebra.reshape(solve(algebra, a, algebra.sub(db, algebra.matmul(da, x))), node.shape)


def _inv(algebra: Algebra, node: Term, a: Term, da: Term) -> Term:
    return algebra.neg(algebra.matmul(algebra.matmul(node, da), node))


def _log_determinant(algebra: Algebra, node: Term, a: Term, da: Term) -> Term:
    return algebra.linear("sum", algebra.mul(da, turned(algebra, _inverse(algebra, a))), axis=(-2, -1))


def _determinant(algebra: Algebra, node: Term, a: Term, da: Term) -> Term:
    return algebra.mul(_log_determinant(algebra, node, a, da), node)


def _lower_half(algebra: Algebra, a: Term) -> Term:
    """The lower triangle, with half of the diagonal."""
    counter = apply("arange", a.shape[-1], dtype=a.dtype)
    side = apply("sign", apply("sub", algebra.reshape(counter, (a.shape[-1], 1)), counter))
    return algebra.mul(a, algebra.div(apply("add", side, literal(1, a.dtype)), literal(2, a.dtype)))


def _congruent(algebra: Algebra, basis: Term, da: Term) -> Term:
    """`basis.T @ S @ basis`, for the symmetric S that NumPy reads from a lower triangle."""
    half = _lower_half(algebra, da)
    return algebra.matmul(algebra.matmul(turned(algebra, basis), algebra.add(half, turned(algebra, half))), basis)


def _cholesky(algebra: Algebra, node: Term, a: Term, da: Term) -> Term:
    return algebra.matmul(node, _lower_half(algebra, _congruent(algebra, turned(algebra, _inverse(algebra, node)), da)))


def _eigenvalues(algebra: Algebra, node: Term, a: Term, da: Term) -> Term:
    vectors, half = term_of(np.linalg.eigh(wrap(a))[1]), _lower_half(algebra, da)
    total = algebra.linear("sum", algebra.mul(algebra.matmul(half, vectors), vectors), axis=-2)
    return algebra.mul(literal(2, a.dtype), total)


def _eigenvectors(algebra: Algebra, node: Term, a: Term, da: Term) -> Term:
    values = term_of(np.linalg.eigh(wrap(a))[0])
    *batch, size = values.shape
    gaps = apply("sub", algebra.reshape(values, (*batch, 1, size)), algebra.reshape(values, (*batch, size, 1)))
    apart = apply("not", apply("eye", size, size, dtype=BOOL))
    weights = apply("div", cast(apart, a.dtype), apply("where", apart, gaps, literal(1, a.dtype)))
    return algebra.matmul(node, algebra.mul(_congruent(algebra, node, da), weights))


def _singular_values(algebra: Algebra, node: Term, a: Term, da: Term) -> Term:
    left, _, right = map(term_of, np.linalg.svd(wrap(a), full_matrices=False))
    return algebra.linear("sum", algebra.mul(algebra.matmul(da, turned(algebra, right)), left), axis=-2)


# By name, and for a call with several results by position as well.
DERIVATIVES: dict[tuple[str, int | None], Callable[..., Term]] = {
    ("linalg.solve", None): _solve,
    ("linalg.inv", None): _inv,
    ("linalg.det", None): _determinant,
    ("linalg.slogdet", 0): lambda algebra, node, a, da: uniform(0, node.dtype, node.shape),
    ("linalg.slogdet", 1): _log_determinant,
    ("linalg.cholesky", None): _cholesky,
    ("linalg.svdvals", None): _singular_values,
    ("linalg.svd", None): _singular_values,
    ("linalg.svd", 1): _singular_values,
    ("linalg.eigvalsh", None): _eigenvalues,
    ("linalg.eigh", 0): _eigenvalues,
    ("linalg.eigh", 1): _eigenvectors,
}
