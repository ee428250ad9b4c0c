"""The operators that take a number for each axis, by NumPy's slices and not by their formulas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from rulewright.errors import IllFormedError
from rulewright.ir.dtypes import INTEGER
from rulewright.ir.formula import is_size
from rulewright.ir.term import Term
from rulewright_verify.reference.elements import Array, array_of, element_count, filled, require
from rulewright_verify.reference.reals import gap_among
from rulewright_verify.reference.scalars import convert
from rulewright_verify.reference.tensors import summed_products


def _columns(x: Array, given: Sequence[Any], count: int) -> list[Sequence[Any]]:
    require(len(given) == count * x.ndim, "there must be one number for each axis")
    return [given[at * x.ndim : (at + 1) * x.ndim] for at in range(count)]


def _box(slices: Sequence[slice]) -> Any:
    return (*slices, ...)


def _slice_each(node: Term, x: Array, *given: int) -> Array:
    bounds = list(zip(*_columns(x, given, 3), strict=True))
    for (start, stop, step), length in zip(bounds, x.shape, strict=True):
        require(0 <= start <= stop <= length and step >= 1, "the bounds of `slice_each` are out of range")
    return np.asarray(x[_box([slice(*bound) for bound in bounds])])


def _pad_each(node: Term, x: Array, value: Array, *given: int) -> Array:
    require(not value.ndim, "the value of `pad_each` must have rank 0")
    for axis, (low, high, gap) in enumerate(zip(*_columns(x, given, 3), strict=True)):
        require(gap >= 0, "an interior padding is negative")
        length = x.shape[axis]
        spots = range(low, low + length * (gap + 1), gap + 1)
        total = (spots[-1] + 1 if spots else low) + high
        require(total >= 0, "`pad_each` crops more than there is")
        room = filled((*x.shape[:axis], total, *x.shape[axis + 1 :]), value.item())
        for source, spot in enumerate(spots):
            if 0 <= spot < total:
                np.moveaxis(room, axis, 0)[spot, ...] = np.moveaxis(x, axis, 0)[source, ...]
        x = room
    return x


def _block(written: Sequence[Term], starts: Sequence[Array], block: Sequence[int], x: Array) -> Any:
    """Where a block lies once it has been moved to fit, or the gap in a start that has no value."""
    require(not any(start.ndim for start in starts), "a start must have rank 0")
    require(all(0 <= extent <= room for extent, room in zip(block, x.shape, strict=True)), "the block does not fit")
    numbers = [start.item() for start in starts]
    if gap_among([number for number, term in zip(numbers, written, strict=True) if is_size(term)]):
        raise IllFormedError("a size is undefined")
    if gap := gap_among(numbers):
        return gap
    corner = [min(max(at, 0), room - extent) for at, extent, room in zip(numbers, block, x.shape, strict=True)]
    return _box([slice(at, at + extent) for at, extent in zip(corner, block, strict=True)])


def _dynamic_slice(node: Term, x: Array, *given: Any) -> Array:
    starts, extents = _columns(x, given, 2)
    require(all(isinstance(extent, int) for extent in extents), "there must be one number for each axis")
    block = _block(node.args[1 : 1 + x.ndim], starts, extents, x)
    return x[block] if isinstance(block, tuple) else filled(extents, block)


def _dynamic_update_slice(node: Term, x: Array, y: Array, *given: Array) -> Array:
    require(x.ndim == y.ndim, "`dynamic_update_slice` needs equal ranks")
    [starts] = _columns(x, given, 1)
    block = _block(node.args[2:], starts, y.shape, x)
    if not isinstance(block, tuple):
        return filled(x.shape, block)
    result = x.copy()
    result[block] = y
    return result


def _iota(node: Term, *shape: int) -> Array:
    element_count(shape)
    positions = np.indices(shape)[normalize_axis_index(node.axis, len(shape))]
    return array_of((convert(int(at), INTEGER, node.dtype) for at in positions.flat), shape)


def _correlate(node: Term, x: Array, w: Array, *given: int) -> Array:
    require(x.ndim == w.ndim, "`correlate` needs equal ranks")
    strides, dilations = _columns(x, given, 2)
    rank = x.ndim
    sliding = range(rank) if node.attrs.axis is None else sorted(normalize_axis_tuple(node.attrs.axis, rank))
    for axis in sliding:
        require(min(w.shape[axis], strides[axis], dilations[axis]) >= 1, "a kernel, stride or dilation is below 1")
        # Each axis of the kernel goes to the end, where NumPy puts the place within a window.
        windows = sliding_window_view(x, (w.shape[axis] - 1) * dilations[axis] + 1, axis)
        x = windows[_box([*[slice(None)] * axis, slice(None, None, strides[axis])])][..., :: dilations[axis]]
        w = np.swapaxes(w[..., None], axis, -1)
    return summed_products([x, w], len(sliding), node.dtype)


OPERATORS: dict[str, Callable[..., Array]] = {
    "slice_each": _slice_each,
    "pad_each": _pad_each,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "iota": _iota,
    "correlate": _correlate,
}
