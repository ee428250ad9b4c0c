"""The derivatives of `pinv`, `lstsq` and `qr`, NumPy's and SciPy's. They hold where the rank does not change."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rulewright.autodiff.algebra import Algebra, uniform
from rulewright.autodiff.linalg import DERIVATIVES, turned
from rulewright.autodiff.sites import Site
from rulewright.compile.forms import numpy_type, sizes_of
from rulewright.compile.seam import term_of, wrap
from rulewright.ir.term import Term, literal
from rulewright.ops.build import apply, joined
from rulewright.ops.structure import block_of, padded

# A singular value below the cutoff is taken to be zero. A larger cutoff is there to drop values that are not.
_LARGEST_CUTOFF = 1e-4
_CUTOFFS = ("rcond", "rtol", "atol", "cond")
# A pivot within this many roundings of its column's largest element may be nothing but rounding.
_LOST_PIVOT = 16


@dataclass(frozen=True)
class _Matrix:
    """A matrix or a stack of them, with the operators that formulas are written in."""

    algebra: Algebra
    term: Term

    def of(self, term: Term) -> _Matrix:
        return _Matrix(self.algebra, term)

    def __add__(self, other: _Matrix) -> _Matrix:
        return self.of(self.algebra.add(self.term, other.term))

    def __sub__(self, other: _Matrix) -> _Matrix:
        return self.of(self.algebra.sub(self.term, other.term))

    def __matmul__(self, other: _Matrix) -> _Matrix:
        return self.of(self.algebra.matmul(self.term, other.term))

    def __getitem__(self, key: tuple[slice, slice]) -> _Matrix:
        block: Any = self.term
        for axis, part in zip((-2, -1), key, strict=True):
            span = range(length := sizes_of(self.term)[axis])[part]
            block = block_of(block, span.start, len(span), length, axis)
        return self.of(self.algebra.realise(block))

    @property
    def T(self) -> _Matrix:
        return self.of(turned(self.algebra, self.term))

    def triangle(self, name: str, diagonal: int) -> _Matrix:
        return self.of(self.algebra.linear(name, self.term, diagonal))


def _operand(algebra: Algebra, site: Site, name: str) -> tuple[_Matrix, _Matrix]:
    """An argument and its tangent. A vector becomes a column."""
    given = site.arguments()[name]
    value, change = site.term(given), site.d(given)
    shape = (*value.shape, 1) if len(value.shape) == 1 else value.shape
    return _Matrix(algebra, algebra.reshape(value, shape)), _Matrix(algebra, algebra.reshape(change, shape))


def _cutoff(site: Site) -> float | None:
    """The cutoff that the call was given, if any."""
    given = [value for name, value in site.arguments().items() if name in _CUTOFFS]
    numbers = [value for value in given if isinstance(value, int | float | np.number)]
    if any(isinstance(value, Term) for value in given) or any(value > _LARGEST_CUTOFF for value in numbers):
        raise site.refusal(f"with a cutoff that is not a number up to {_LARGEST_CUTOFF} ")
    return float(numbers[0]) if numbers else None


def pseudo_inverse(algebra: Algebra, site: Site) -> Term:
    """Golub and Pereyra's formula."""
    _cutoff(site)
    a, da = _operand(algebra, site, "a")
    if site.name == "linalg.pinvh" and not site.arguments()["lower"]:
        a, da = a.T, da.T
    if site.name == "linalg.pinvh" or site.arguments().get("hermitian"):
        a, da = (x.triangle("tril", 0) + x.triangle("tril", -1).T for x in (a, da))
    p = a.of(site.node)
    outside_range = p @ p.T @ (da.T - da.T @ a @ p)
    return (outside_range + _off_rows(a, p, da.T @ p.T @ p) - p @ da @ p).term


def _off_rows(a: _Matrix, p: _Matrix, x: _Matrix) -> _Matrix:
    """The part of each column of `x` that `a` maps to zero."""
    return x - p @ (a @ x)


def least_squares(algebra: Algebra, site: Site) -> Term:
    """The results are the solution, the squared residuals, the rank and the singular values."""
    cutoff = _cutoff(site)
    (a, da), (b, db) = (_operand(algebra, site, name) for name in "ab")
    if site.position == 3:
        return DERIVATIVES["linalg.svdvals", None](algebra, site.node, a.term, da.term)
    if 0 in site.node.shape:
        return uniform(0, site.node.dtype, site.node.shape)
    solution = site.term(site.results()[0])
    x = a.of(algebra.reshape(solution, (*a.term.shape[:-2], a.term.shape[-1], b.term.shape[-1])))
    residual, moved = b - a @ x, db - da @ x
    if site.position == 1:
        total = algebra.linear("sum", algebra.mul(moved.term, residual.term), axis=-2)
        return algebra.reshape(algebra.mul(literal(2, total.dtype), total), site.node.shape)
    # SciPy's default cutoff lies amid the rounding, where `pinv` could keep a singular value that `lstsq` has dropped.
    rounding = float(np.finfo(numpy_type(a.term.dtype)).eps) * max(sizes_of(a.term)[-2:])
    p = a.of(term_of(np.linalg.pinv(wrap(a.term), cutoff if cutoff and cutoff > 0 else rounding)))
    change = p @ (moved + p.T @ (da.T @ residual)) + _off_rows(a, p, da.T @ (p.T @ x))
    return algebra.reshape(change.term, site.node.shape)


def regular(r: Any) -> Any:
    """A copy of the triangular factor. Past a column that depends on earlier ones, `Q` is arbitrary."""
    pivots = abs(np.diagonal(r, axis1=-2, axis2=-1))
    if (pivots <= _LOST_PIVOT * np.finfo(r.dtype).eps * abs(r).max(axis=-2, initial=0)).any():
        raise np.linalg.LinAlgError("`qr` has no derivative at a matrix with dependent columns")
    return r.copy()


def qr(algebra: Algebra, site: Site) -> Term:
    """`Q.T @ dA` is `Q.T @ dQ @ R + dR`, where `Q.T @ dQ` is skew and `dR` is upper triangular."""
    options = site.arguments()
    if options["mode"] not in ("reduced", "economic", "complete", "full", "r") or not isinstance(options["a"], Term):
        raise site.refusal("with these arguments ")
    a, da = _operand(algebra, site, "a")
    if options.get("pivoting"):
        order = site.results()[-1]
        if len(order.shape) > 1:
            raise site.refusal("of a stack, with pivoting, ")
        a, da = (a.of(apply("gather", x.term, order, axis=1)) for x in (a, da))
    rows, columns = sizes_of(a.term)[-2:]
    k, only_r = min(rows, columns), options["mode"] == "r"
    # Both libraries call the same routine of LAPACK, so the signs agree.
    whole_q, whole_r = map(term_of, np.linalg.qr(wrap(a.term))) if only_r else site.results()[:2]
    q, r = a.of(whole_q)[:, :k], a.of(whole_r)[:k, :]
    assert algebra.kernel, "only traced code calls `qr`"
    square = a.of(algebra.kernel(regular, (r[:, :k].term,), r[:, :k].term.shape))
    scaled = a.of(apply("solve", square.triangle("triu", 0).T.term, da[:, :k].T.term)).T
    inner = q.T @ scaled
    skew = inner.triangle("tril", -1) - inner.triangle("tril", -1).T
    if only_r or site.position == 1:
        dr = (q.T @ da - skew @ r).triangle("triu", 0).term
        return algebra.realise(padded(dr, 0, sizes_of(site.node)[-2] - k, -2))
    dq = q @ (skew - inner) + scaled
    return dq.term if site.node.shape[-1] == k else joined([dq.term, _completion(q, dq).term], -1)


def _completion(q: _Matrix, dq: _Matrix) -> _Matrix:
    """The tangent of the columns that complete `q`.

    Householder's reflections make them `[[0], [I]] + S @ Z.T`, for `S = q - eye` and `Z = S[k:] @ inv(S[:k])`. Where
    that inverse does not exist they jump, but the function may not use them, so there must be no error.
    """
    rows, k = sizes_of(q.term)[-2:]
    shifted = q - q.of(apply("eye", rows, k, dtype=q.term.dtype))
    inverse = q.of(term_of(np.linalg.pinv(wrap(shifted[:k, :].term))))
    z = shifted[k:, :] @ inverse
    return dq @ z.T + shifted @ ((dq[k:, :] - z @ dq[:k, :]) @ inverse).T
