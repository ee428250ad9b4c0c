"""Run-time checks that rewriting has not spoilt a result. Each gives back the value that it checks."""

from __future__ import annotations

from contextvars import Context
from functools import cache
from typing import Any

import numpy as np

from rulewright.compile.kernels.sparse import is_sparse

# Of n elements, one loses log2(n) bits in a subtraction by chance. A loss this many times greater is no accident.
_BEYOND_CHANCE = 256
# Elements that are looked at together. A larger temporary array costs more in fresh pages than the check itself.
_PIECE = 1 << 13
# Room for adding up many products of two moderate numbers.
_HEADROOM = 256

# NumPy keeps its error state in a context variable. Entering a context costs a tenth of what `np.errstate` does.
_RAISING = Context()
_RAISING.run(np.seterr, all="raise")
_IGNORING = Context()
_IGNORING.run(np.seterr, all="ignore")


class SpoiltError(Exception):
    """A result may differ by more than rounding from that of the program as written."""


def raising(function: Any) -> Any:
    """`function`, run so that every floating-point flag raises `FloatingPointError`."""
    return lambda *inputs: _RAISING.copy().run(function, *inputs)


def quietly(step: Any) -> Any:
    """The result of a step that is about to be checked. A warning from it would be about code that nobody wrote."""
    return _IGNORING.copy().run(step)


@cache
def products_raise_flags() -> bool:
    """False with Apple's BLAS, whose flags NumPy has to ignore."""
    huge = np.full((2, 2), np.finfo(float).max)
    try:
        raising(np.matmul)(huge, huge)
    except FloatingPointError:
        return True
    return False


@cache
def _normal_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    return float(np.finfo(dtype).smallest_normal), float(np.finfo(dtype).max)


def _stored(x: Any) -> Any:
    return x.tocsr().data if is_sparse(x) else x


def _extremes(x: Any) -> tuple[float, float]:
    """The least and the greatest magnitude in an array that has elements. Both are NaN if an element is."""
    flat = x.ravel("K")
    if flat.size > _PIECE:
        pieces = np.array([_extremes(flat[at : at + _PIECE]) for at in range(0, flat.size, _PIECE)])
        return pieces.min().item(), pieces.max().item()
    sizes = np.abs(flat)
    # These two are several times quicker to call than `min` and `max`, and also stop at a NaN.
    return sizes.item(sizes.argmin()), sizes.item(sizes.argmax())


def _is_normal(x: Any) -> bool:
    """Whether no element is zero, subnormal, infinite or NaN."""
    if is_sparse(x):
        return False
    least, most = _normal_range(x.dtype)
    if not x.ndim:
        return least <= abs(float(x)) <= most
    smallest, largest = _extremes(x) if x.size else (least, most)
    return least <= smallest and largest <= most


def moderate(*operands: Any) -> Any:
    """Check that no product or quotient of two of these elements can overflow or underflow. Gives the first."""
    for x in map(_stored, operands):
        if x.dtype.kind in "fc":
            least, most = _normal_range(x.dtype)
            sizes = np.abs(x)
            if (sizes > most**0.5 / _HEADROOM).any() or ((sizes < least**0.5) & (sizes != 0)).any():
                raise SpoiltError
    return operands[0]


def in_range(result: Any, *operands: Any) -> Any:
    """Check a new intermediate result. A zero or a NaN in it is harmless if it can only have come from an operand."""
    if not _is_normal(result):
        if np.isinf(_stored(result)).any():
            raise SpoiltError
        moderate(*operands)
    return result


def product_in_range(result: Any, a: Any, b: Any) -> Any:
    """`in_range` for `a @ b`, which reads again only the rows and columns that gave a doubtful element."""
    if _is_normal(result):
        return result
    if is_sparse(result) or result.size == 0 or max(a.ndim, b.ndim) > 2:
        return in_range(result, a, b)
    least, most = _normal_range(result.dtype)
    sizes = np.abs(result).reshape(a.shape[0] if a.ndim == 2 else 1, -1)
    doubtful = ~((least <= sizes) & (sizes <= most))
    has_rows, has_columns = (x.ndim == 2 and not is_sparse(x) for x in (a, b))
    # The zeros that a line of zeros gives are exact, so the other factor need not be read for them.
    is_zero = sizes == 0
    zero_rows = _zero_rows(a, is_zero) if has_rows else []
    zero_columns = _zero_rows(b.T, is_zero.T) if has_columns else []
    doubtful[zero_rows] = doubtful[:, zero_columns] = False
    if not doubtful.any():
        return result
    rows = a[doubtful.any(axis=1)] if has_rows else a
    columns = b[:, doubtful.any(axis=0)] if has_columns else b
    return in_range(result, rows, columns)


def _zero_rows(matrix: Any, is_zero: Any) -> Any:
    """The positions of the rows of zeros in a factor that also gave rows of zeros in the product."""
    suspects = np.flatnonzero(is_zero.all(axis=1))
    return suspects[~matrix[suspects].any(axis=1)]


def moved_product(a: Any, b: Any) -> Any:
    """`a @ b`, which the program as written never formed."""
    return product_in_range(quietly(lambda: a @ b), a, b)


def in_domain(result: Any, *operands: Any) -> Any:
    """Check that a function of finite operands is finite."""
    if not np.isfinite(_stored(result)).all() and all(np.isfinite(_stored(x)).all() for x in operands):
        raise SpoiltError
    return result


def uncancelled(result: Any, term: Any) -> Any:
    """Check that a sum is not so much smaller than one of its two terms that their rounding swamps it."""
    if is_sparse(result) or is_sparse(term):
        raise SpoiltError
    if result.size:
        (least, most), terms = _extremes(result), np.ravel(term, "K")
        # On the whole, a quarter of the bits may be lost.
        loss = 2.0 ** (np.finfo(result.dtype).nmant // 4)
        largest = max(terms.item(terms.argmax()), -terms.item(terms.argmin()))
        if most * loss < largest:
            raise SpoiltError
        loss = max(loss, _BEYOND_CHANCE) * result.size
        if least * loss < largest and (abs(result) < abs(term) * (1 / loss)).any():
            raise SpoiltError
    return result
