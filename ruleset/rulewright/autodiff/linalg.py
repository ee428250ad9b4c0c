"""The derivatives of numpy.linalg. Each takes the node, its matrix and the tangents of its operands."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rulewright.autodiff.algebra import Algebra, is_zero, joint_shape, uniform
from rulewright.compile.seam import term_of, wrap
from rulewright.ir.term import Term, literal
from rulewright.ops.build import apply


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


def _symmetric(algebra: Algebra, a: Term) -> Term:
    """The symmetric matrix that NumPy reads from a lower triangle."""
    half = _lower_half(algebra, a)
    return algebra.add(half, turned(algebra, half))


def _column_products(algebra: Algebra, a: Term, b: Term, keepdims: bool = False) -> Term:
    return algebra.linear("sum", algebra.mul(a, b), axis=-2, keepdims=keepdims)


def _cholesky(algebra: Algebra, node: Term, a: Term, da: Term) -> Term:
    inverse = _inverse(algebra, node)
    inner = algebra.matmul(algebra.matmul(inverse, _symmetric(algebra, da)), turned(algebra, inverse))
    return algebra.matmul(node, _lower_half(algebra, inner))


def _eigh(algebra: Algebra, a: Term) -> tuple[Term, Term]:
    # Like a branch that is not taken, an eigenvector that is not used may have no derivative.
    algebra.branched = True
    values, vectors = np.linalg.eigh(wrap(a))
    return term_of(values), term_of(vectors)


def _eigenvalues(algebra: Algebra, node: Term, a: Term, da: Term) -> Term:
    _, vectors = _eigh(algebra, a)
    total = _column_products(algebra, algebra.matmul(_lower_half(algebra, da), vectors), vectors)
    return algebra.mul(literal(2, a.dtype), total)


def resolvent(a: Any, b: Any, values: Any, vectors: Any) -> Any:
    """Column j of `b` times the pseudo-inverse of `values[j] - a`. It is NaN if that eigenvalue is repeated.

    This is what moves an eigenvector. Its own derivative needs no other eigenvector's, which may not exist.
    """
    gaps = values[..., None, :] - values[..., :, None]
    gaps[gaps == 0] = np.nan
    gaps[..., np.eye(a.shape[-1], dtype=bool)] = np.inf
    return vectors @ (vectors.mT @ b / gaps)


def resolve(algebra: Algebra, a: Term, b: Term, values: Term, vectors: Term) -> Term:
    """`resolvent` as a term. It is linear in `b`, and its own transpose."""
    assert algebra.kernel, "only traced code calls numpy.linalg"
    return b if is_zero(b) else algebra.kernel(resolvent, (a, b, values, vectors), b.shape)


def _eigenvectors(algebra: Algebra, node: Term, a: Term, da: Term) -> Term:
    return resolve(algebra, a, algebra.matmul(_symmetric(algebra, da), node), *_eigh(algebra, a))


def resolvent_tangent(algebra: Algebra, node: Term, da: Term, db: Term, dvalues: Term, dvectors: Term) -> Term:
    """For R, the pseudo-inverse of `w - A` with the eigenvector v: dR = R (dA - dw) R - R dv v' - v dv' R."""
    a, b, values, vectors = node.args
    row = algebra.reshape(dvalues, (*values.shape[:-1], 1, values.shape[-1]))
    moved = algebra.sub(algebra.matmul(_symmetric(algebra, da), node), algebra.mul(row, node))
    tilted = algebra.mul(dvectors, _column_products(algebra, vectors, b, keepdims=True))
    across = resolve(algebra, a, algebra.add(db, algebra.sub(moved, tilted)), values, vectors)
    return algebra.sub(across, algebra.mul(_column_products(algebra, dvectors, node, keepdims=True), vectors))


def _singular_values(algebra: Algebra, node: Term, a: Term, da: Term) -> Term:
    left, _, right = map(term_of, np.linalg.svd(wrap(a), full_matrices=False))
    return _column_products(algebra, algebra.matmul(da, turned(algebra, right)), left)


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
