"""Kernels that read and write at the positions that arrays hold. Like NumPy, they raise for one out of range."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def gather(x: Any, axis: int, *indices: Any) -> Any:
    """`take` is the quicker, but first copies all of an array that is not contiguous, and refuses uint64."""
    if len(indices) == 1 and x.flags.c_contiguous and indices[0].dtype != np.uint64:
        return x.take(indices[0], axis)
    return x[(slice(None),) * axis + indices]


def summed_at(shape: tuple[int, ...], updates: Any, axis: int, *indices: Any) -> Any:
    """What `np.add.at` makes of float zeros, added up in float64."""
    size = math.prod(shape)
    places = gather(np.arange(size).reshape(shape), axis, *indices)
    return np.bincount(places.ravel(), updates.ravel(), size).astype(updates.dtype, copy=False).reshape(shape)


def require_positions(index: Any, length: int) -> np.int64:
    """The error of an indexing that rewriting has removed. It gives a number, as every node does."""
    if not -length <= int(index.min()) <= int(index.max()) < length:
        raise IndexError(f"an index is out of bounds for an axis with size {length}")
    return np.int64(0)
