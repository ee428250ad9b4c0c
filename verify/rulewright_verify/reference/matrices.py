"""Inverses, determinants, factors and patterned matrices.

Over the reals they are exact: fractions go through FLINT, and anything else through elimination on balls. In floats
they are NumPy's, and undefined where NumPy raises.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
from flint import arb_mat, fmpq, fmpq_mat

from rulewright.errors import IllFormedError
from rulewright.ir.dtypes import BOOL, REAL, DType
from rulewright.ir.numbers import coerce, round_float
from rulewright.ir.term import Term
from rulewright_verify.reference import reals
from rulewright_verify.reference.elements import Array, array_of, element_count, filled
from rulewright_verify.reference.reals import UNDEFINED, UNSURE, Element, Gap, gap_among
from rulewright_verify.reference.scalars import operations

# Elimination on larger matrices of long fractions takes seconds, so that their results are left unsure.
_MAX_ROWS = 64


def _flint(x: Array) -> Any:
    items = x.ravel().tolist()
    if all(isinstance(item, Fraction | int) for item in items):
        return fmpq_mat(*x.shape, [fmpq(item.numerator, item.denominator) for item in items])
    return arb_mat(*x.shape, [reals.ball(item) for item in items])


def _element(x: Any) -> Element:
    return Fraction(int(x.p), int(x.q)) if isinstance(x, fmpq) else reals.tidy(x)


def _by_numpy(function: Callable[..., Any], shape: tuple[int, ...], dtype: DType, *operands: Array) -> Array:
    """NumPy works in float64 and rounds at the end, in float32 too."""
    try:
        result = np.asarray(function(*(operand.astype(float) for operand in operands)))
    except np.linalg.LinAlgError:
        return filled(shape, UNDEFINED)
    return array_of((round_float(float(item), dtype) for item in result.flat), shape)


def _gap_in(a: Array) -> Gap | None:
    return gap_among(list(a.flat)) or (UNSURE if len(a) > _MAX_ROWS else None)


def _determinant(a: Array, dtype: DType) -> Element:
    if gap := _gap_in(a):
        return gap
    return _by_numpy(np.linalg.det, (), dtype, a).item() if dtype.is_float else _element(_flint(a).det())


def _log_determinant(a: Array, dtype: DType) -> Element:
    if gap := _gap_in(a):
        return gap
    if dtype.is_float:
        return _by_numpy(lambda x: np.linalg.slogdet(x)[1], (), dtype, a).item()
    value, table = _determinant(a, REAL), operations(REAL)
    return value if isinstance(value, Gap) else table["log"](table["abs"](value))


def _solved(a: Array, b: Array, dtype: DType) -> Array:
    """A gap in `b` spoils its own column."""
    gaps = [gap_among([_gap_in(a), *column]) for column in b.T]
    if all(gaps):
        result = b.copy()
    else:
        known = array_of((coerce(0, dtype) if isinstance(item, Gap) else item for item in b.flat), b.shape)
        result = _by_numpy(np.linalg.solve, b.shape, dtype, a, known) if dtype.is_float else _solved_exactly(a, known)
    for at, gap in enumerate(gaps):
        if gap:
            result[:, at] = [gap_among([gap, item]) for item in result[:, at]]
    return result


def _solved_exactly(a: Array, b: Array) -> Array:
    side = reals.sign(value) if (value := _determinant(a, REAL)) is not UNSURE else UNSURE
    if side in (0, UNSURE) or not b.size:
        return filled(b.shape, UNSURE if side else UNDEFINED)
    left, right = _flint(a), _flint(b)
    if isinstance(left, fmpq_mat):
        product = left.inv() * right if isinstance(right, fmpq_mat) else arb_mat(left.inv()) * right
        return array_of(map(_element, product.entries()), b.shape)
    return array_of(map(_element, left.solve(arb_mat(right), nonstop=True).entries()), b.shape)


def _factor(a: Array, dtype: DType) -> Array:
    symmetric = np.where(np.tri(len(a), dtype=bool), a, a.T)
    if gap := _gap_in(symmetric):
        return filled(a.shape, gap)
    if dtype.is_float:
        return _by_numpy(np.linalg.cholesky, a.shape, dtype, symmetric)
    # Roots are taken last, so that on fractions the sign of each pivot is exact.
    table, rest, result = operations(REAL), symmetric.copy(), filled(a.shape, Fraction(0))
    for at in range(len(a)):
        pivot = rest[at, at]
        if (positive := table["gt"](pivot, Fraction(0))) is not True:
            return filled(a.shape, positive or UNDEFINED)
        root = result[at, at] = table["sqrt"](pivot)
        for i in range(at + 1, len(a)):
            result[i, at], times = table["div"](rest[i, at], root), table["div"](rest[i, at], pivot)
            for j in range(at + 1, i + 1):
                rest[i, j] = table["sub"](rest[i, j], table["mul"](times, rest[j, at]))
    return result


def _is_spd(a: Array, dtype: DType) -> Element:
    if gap := _gap_in(a):
        return gap
    if dtype.is_float and not all(map(math.isfinite, a.flat)):
        return False
    mirrored = [operations(dtype)["eq"](a[i, j], a[j, i]) for i in range(len(a)) for j in range(i)]
    gap = gap_among(list(_factor(a, dtype).flat))
    if gap is UNDEFINED or any(equal is False for equal in mirrored):
        return False
    return reduce(operations(BOOL)["and"], mirrored, gap or True)


def _check_square(node: Term, a: Array) -> None:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise IllFormedError(f"`{node.op}` takes a square matrix, and the shape is {a.shape}")


def _for_each(function: Callable[[Array, DType], Any], gives_matrix: bool) -> Callable[[Term, Array], Array]:
    def apply(node: Term, a: Array) -> Array:
        _check_square(node, a)
        result = np.empty(a.shape if gives_matrix else a.shape[:-2], object)
        for at in np.ndindex(a.shape[:-2]):
            result[at] = function(a[at], node.args[0].dtype)
        return result

    return apply


def _inverse(a: Array, dtype: DType) -> Array:
    return _solved(a, array_of((coerce(i == j, dtype) for i, j in np.ndindex(a.shape)), a.shape), dtype)


def _solve(node: Term, a: Array, b: Array) -> Array:
    _check_square(node, a)
    if not b.ndim or b.shape[-2:][0] != a.shape[-1]:
        raise IllFormedError(f"`solve` cannot take shapes {a.shape} and {b.shape}")
    columns = b[:, None] if b.ndim == 1 else b
    batch = np.broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    a, columns = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, columns))
    result = np.empty(columns.shape, object)
    for at in np.ndindex(batch):
        result[at] = _solved(a[at], columns[at], node.dtype)
    return result[..., 0] if b.ndim == 1 else result


def _triangle(function: Callable[..., Any]) -> Callable[[Term, Array, int], Array]:
    def apply(node: Term, x: Array, k: int) -> Array:
        if not x.ndim:
            raise IllFormedError("a scalar has no triangle")
        # NumPy's mask has the narrowest type that holds the sizes, in which a far offset would overflow.
        reach = sum(x.shape) * 2
        return np.where(
            function(np.ones(x.shape, bool), max(-reach, min(k, reach))), x, filled((), coerce(0, node.dtype))
        )

    return apply


def _kron(node: Term, x: Array, y: Array) -> Array:
    """NumPy says which pair of elements goes where."""
    element_count(x.shape + y.shape)
    numbers = [np.arange(operand.size).reshape(operand.shape) for operand in (x, y)]
    first, second = np.kron(numbers[0], np.ones_like(numbers[1])), np.kron(np.ones_like(numbers[0]), numbers[1])
    return array_of(
        map(operations(node.dtype)["mul"], x.ravel()[first.ravel()], y.ravel()[second.ravel()]), first.shape
    )


def _block_diag(node: Term, *operands: Array) -> Array:
    blocks = [np.atleast_2d(operand) for operand in operands]
    batch = np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
    shape = (*batch, sum(block.shape[-2] for block in blocks), sum(block.shape[-1] for block in blocks))
    result, row, column = filled(shape, coerce(0, node.dtype)), 0, 0
    for block in blocks:
        rows, columns = block.shape[-2:]
        result[..., row : row + rows, column : column + columns] = block
        row, column = row + rows, column + columns
    return result


OPERATORS: dict[str, Callable[..., Array]] = {
    "inv": _for_each(_inverse, gives_matrix=True),
    "solve": _solve,
    "det": _for_each(_determinant, gives_matrix=False),
    "logabsdet": _for_each(_log_determinant, gives_matrix=False),
    "cholesky": _for_each(_factor, gives_matrix=True),
    "spd": _for_each(_is_spd, gives_matrix=False),
    "tril": _triangle(np.tril),
    "triu": _triangle(np.triu),
    "kron": _kron,
    "block_diag": _block_diag,
}
