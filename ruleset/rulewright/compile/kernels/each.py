"""What generated code calls for the operators that take a number for each axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def clamped(start: Any, extent: int, room: int) -> slice:
    """`extent` positions from `start`, moved to fit an axis that has `room` to spare."""
    first = min(max(int(start), 0), room)
    return slice(first, first + extent)


def correlate(x: Any, w: Any, axes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Any:
    """There is a stride and a dilation for each of the `axes`."""
    x, w = np.asarray(x), np.asarray(w)
    rank, taps = x.ndim, [w.shape[axis] for axis in axes]
    spans = [(count - 1) * dilation + 1 for count, dilation in zip(taps, dilations, strict=True)]
    steps = dict(zip(axes, strides, strict=True))
    kept = (
        *(slice(None, None, steps.get(axis, 1)) for axis in range(rank)),
        *(slice(None, None, d) for d in dilations),
    )
    # Both get an axis at the end for each of the kernel's.
    every: Any = sliding_window_view(x, spans, tuple(axes))
    windows = every[(*kept, ...)]
    weights = np.moveaxis(w, axes, range(rank - len(axes), rank)).reshape(
        [*(1 if axis in steps else w.shape[axis] for axis in range(rank)), *taps]
    )
    shape = np.broadcast_shapes(windows.shape[:rank], weights.shape[:rank])
    # A running total drifts in a narrow float.
    wide = np.dtype(np.float32) if x.dtype.kind in "fV" and x.dtype.itemsize < 4 else x.dtype
    if math.prod(taps) > math.prod(shape):
        return (windows * weights).sum(tuple(range(rank, windows.ndim)), wide).astype(x.dtype, copy=False)
    total, term = np.zeros(shape, wide), np.empty(shape, wide)
    for tap in np.ndindex(*taps):
        total += np.multiply(windows[(..., *tap)], weights[(..., *tap)], out=term)
    return total.astype(x.dtype, copy=False)
