"""Kernels for scipy.sparse operands.

One mechanism does all the fusing. `sampled` evaluates an elementwise expression only where a sparse array stores
something, and a matrix product inside the expression as one dot product for each such place. The weighted loss,
sigmoid, quotient and cross-entropy kernels of other engines are this with different expressions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

# A chunk of stored elements is sized so that the rows gathered for it hold about this many numbers.
GATHERED = 1 << 16
# Below this rank a longer chunk gains nothing, and its temporaries outgrow what the allocator keeps at hand.
_LOW_RANK = 16
# From this share of stored elements up, BLAS on a block of whole rows beats a dot product for each element.
DENSE_ENOUGH = 1 / 24
# The elements in such a block of the product, which then stays in the cache.
_BLOCK_OF_ROWS = 1 << 18


class Product(NamedTuple):
    """`left @ right`, not computed."""

    left: Any
    right: Any

    @property
    def T(self) -> Product:
        return Product(self.right.T, self.left.T)


def is_sparse(value: Any) -> bool:
    return hasattr(value, "tocsr")


def compressed(x: Any) -> Any:
    """`x` as CSR or CSC, with sorted indices and no duplicates. The operand itself is never reordered."""
    result = x if x.format in ("csr", "csc") else x.tocsr()
    if not result.has_canonical_format:
        result = result.copy()
        result.sum_duplicates()
    return result


class _Chunk:
    """The stored elements of a run of rows of a CSR array."""

    def __init__(self, pattern: Any, first: int, last: int) -> None:
        self.first, self.last = first, last
        self.bounds = pattern.indptr[first : last + 1]
        self.span = slice(self.bounds[0], self.bounds[-1])
        self.columns = pattern.indices[self.span]

    @cached_property
    def rows(self) -> Any:
        return np.arange(self.first, self.last).repeat(self.bounds[1:] - self.bounds[:-1])


def _chunks(pattern: Any, elements: int, most_rows: int) -> Iterator[_Chunk]:
    first, count, indptr = 0, pattern.shape[0], pattern.indptr
    while indptr[first] < indptr[count]:
        goal = indptr.dtype.type(min(int(indptr[first]) + elements, indptr[count]))
        last = min(max(int(indptr.searchsorted(goal, "right")) - 1, first + 1), first + most_rows)
        if indptr[last] > indptr[first]:
            yield _Chunk(pattern, first, last)
        first = last


def _reader(operand: Any, pattern: Any, by_blocks: bool) -> Callable[[_Chunk], Any]:
    """How to get the elements of `operand` at a chunk's places."""
    if isinstance(operand, Product):
        if by_blocks:
            return lambda at: (operand.left[at.first : at.last] @ operand.right)[at.rows - at.first, at.columns]
        left, right = np.ascontiguousarray(operand.left), np.ascontiguousarray(operand.right.T)
        return lambda at: np.einsum("ij,ij->i", left.take(at.rows, axis=0), right.take(at.columns, axis=0))
    if is_sparse(operand) and operand.shape == pattern.shape:
        other = compressed(operand).tocsr()
        if other is pattern or (
            np.array_equal(other.indptr, pattern.indptr) and np.array_equal(other.indices, pattern.indices)
        ):
            return lambda at: other.data[at.span]
        return lambda at: np.asarray(other[at.rows, at.columns]).ravel()
    array = operand.toarray() if is_sparse(operand) else operand
    if not np.ndim(array):
        return lambda at: array
    if array.shape == pattern.shape:
        return lambda at: array[at.rows, at.columns]
    flat = array.ravel()
    if flat.size == 1:
        return lambda at: flat.repeat(len(at.columns))
    return (lambda at: flat.take(at.rows)) if array.shape[-1] == 1 else (lambda at: flat.take(at.columns))


def _values(source: Any, body: Callable[..., Any], dtype: Any, operands: tuple[Any, ...]) -> tuple[Any, Any, bool]:
    """The CSR pattern, the body's value at each of its places, and whether the pattern is the source's transpose."""
    pattern = compressed(source)
    flipped = pattern.format == "csc"
    operands = tuple(pattern if x is source else x for x in operands)
    if flipped:
        turned = pattern.T
        pattern, operands = turned, tuple(turned if x is pattern else _transposed(x) for x in operands)
    rows, columns = pattern.shape
    rank = max((x.left.shape[1] for x in operands if isinstance(x, Product)), default=0)
    by_blocks = rank > 0 and pattern.nnz >= DENSE_ENOUGH * rows * columns
    readers = [_reader(x, pattern, by_blocks) for x in operands]
    values = np.empty(pattern.nnz, dtype)
    if by_blocks:
        chunks = _chunks(pattern, GATHERED, max(_BLOCK_OF_ROWS // max(columns, 1), 8))
    else:
        gathered_for_each = max(rank, _LOW_RANK) if rank else 2
        chunks = _chunks(pattern, max(GATHERED // gathered_for_each, 256), rows)
    for chunk in chunks:
        values[chunk.span] = body(*[read(chunk) for read in readers])
    return pattern, values, flipped


def _transposed(x: Any) -> Any:
    return x[:, None] if isinstance(x, np.ndarray) and x.ndim == 1 else x.T


def sampled(source: Any, body: Callable[..., Any], *operands: Any, dtype: Any) -> Any:
    """A sparse array that holds `body(*operands)` where `source` stores something. It may share `source`'s indices."""
    from scipy.sparse import csc_array, csr_array

    pattern, values, flipped = _values(source, body, dtype, operands)
    parts = values, pattern.indices[: len(values)], pattern.indptr
    result = (csc_array if flipped else csr_array)(parts, shape=source.shape)
    result.has_canonical_format = True
    return result


def sampled_sum(source: Any, body: Callable[..., Any], *operands: Any, dtype: Any) -> Any:
    """The sum of what `sampled` would give."""
    return _values(source, body, dtype, operands)[1].sum(dtype=dtype)


def sparse_sum(x: Any, axis: int | None, keepdims: bool) -> Any:
    total = np.asarray(x.sum(axis=axis)).astype(x.dtype, copy=False)
    if keepdims:
        return total.reshape([1 if axis in (None, at) else size for at, size in enumerate(x.shape)])
    return total[()] if axis is None else total.reshape(-1)


def sparse_matmul(a: Any, b: Any) -> Any:
    result = a @ b
    # A COO array with one row gives a scalar where the other formats give a vector.
    return result if is_sparse(result) else np.reshape(result, a.shape[:-1] + b.shape[1:])


def as_sparse(x: Any, kind: type) -> Any:
    """A copy of `x`, dense or sparse, of the class that the function as written returns."""
    result = kind(x, copy=True)
    if result.dtype == bool and hasattr(result, "eliminate_zeros"):
        result.eliminate_zeros()
    return result


def of_kind(x: Any, kind: type) -> Any:
    return x if type(x) is kind else as_sparse(x, kind)
