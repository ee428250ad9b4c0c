"""The derivatives of eigenvalues, singular values and the exponential. Each takes a node, its matrix and a tangent."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from rulewright.autodiff.algebra import Algebra, is_zero, uniform
from rulewright.compile.seam import term_of, wrap
from rulewright.ir import sizes
from rulewright.ir.term import Term, literal
from rulewright.ops.build import apply, joined
from rulewright.ops.labelled import broadcast
from rulewright.ops.structure import block_of


def turned(algebra: Algebra, a: Term) -> Term:
    """Each matrix of a stack, transposed."""
    *batch, rows, columns = range(len(a.shape))
    return algebra.transpose(a, (*batch, columns, rows))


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


def frechet(a: Any, b: Any) -> Any:
    """The derivative of the matrix exponential at `a`, along `b`. Both may be stacks."""
    along_one = import_module("scipy.linalg").expm_frechet
    result, stretched = np.full(b.shape, np.nan, b.dtype), np.broadcast_to(a, b.shape)
    for at in np.ndindex(b.shape[:-2]):
        if b.size and np.isfinite(stretched[at]).all() and np.isfinite(b[at]).all():
            result[at] = along_one(stretched[at], b[at], compute_expm=False)
    return result


def exponential_slope(algebra: Algebra, a: Term, b: Term) -> Term:
    """`frechet` as a term. It is linear in `b`, and its transpose is the same at the transpose of `a`."""
    assert algebra.kernel, "only traced code calls SciPy"
    return b if is_zero(b) else algebra.kernel(frechet, (a, b), b.shape)


def frechet_tangent(algebra: Algebra, node: Term, da: Term, db: Term) -> Term:
    """The slope is the upper right block of the exponential of `[[a, b], [0, a]]`, so its own is that of a slope."""

    def blocks(diagonal: Term, corner: Term) -> Term:
        diagonal = broadcast(diagonal, node.shape)
        return joined([joined([diagonal, corner], -1), joined([uniform(0, node.dtype, node.shape), diagonal], -1)], -2)

    a, b = node.args
    if is_zero(da):
        return exponential_slope(algebra, a, db)
    n, whole = node.shape[-1], exponential_slope(algebra, blocks(a, b), blocks(da, db))
    return algebra.realise(block_of(block_of(whole, 0, n, sizes.mul(2, n), -2), n, n, sizes.mul(2, n), -1))


# By name, and for a call with several results by position as well.
DERIVATIVES: dict[tuple[str, int | None], Callable[..., Term]] = {
    ("linalg.slogdet", 0): lambda algebra, node, a, da: uniform(0, node.dtype, node.shape),
    ("linalg.expm", None): lambda algebra, node, a, da: exponential_slope(algebra, a, da),
    ("linalg.svdvals", None): _singular_values,
    ("linalg.svd", None): _singular_values,
    ("linalg.svd", 1): _singular_values,
    ("linalg.eigvalsh", None): _eigenvalues,
    ("linalg.eigh", 0): _eigenvalues,
    ("linalg.eigh", 1): _eigenvectors,
}
