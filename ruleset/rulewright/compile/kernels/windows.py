"""Kernels for convolutions and pools on `x[batch, channel, ...]`. An option has one number for each spatial axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Option: TypeAlias = Sequence[int]


def correlated(x: Any, w: Any, padding: int) -> Any:
    """The correlation of two vectors. NumPy's own modes skip the products with the padding."""
    reach = len(w) - 1
    if len(x) > reach >= padding > 0:
        if 2 * padding == reach:
            return np.correlate(x, w, "same")
        if len(x) + 4 * padding >= 2 * reach:
            # Most of the full result is wanted.
            return np.correlate(x, w, "full")[reach - padding : len(x) + padding]
    return np.correlate(np.pad(x, padding) if padding else x, w, "valid")


def _padded(x: Any, padding: Option, mode: Any = "constant") -> Any:
    """A negative padding crops."""
    x = x[(..., *(slice(-margin, margin) if margin < 0 else slice(None) for margin in padding))]
    margins = [(max(margin, 0),) * 2 for margin in (0, 0, *padding)]
    return np.pad(x, margins, mode) if max(padding) > 0 else x


def _windows(x: Any, kernel: Option, stride: Option, dilation: Option) -> Any:
    """A view with the taps of each window on further axes."""
    spans = tuple((size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True))
    every: Any = sliding_window_view(x, spans, tuple(range(2, x.ndim)))
    return every[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]


def conv(x: Any, w: Any, stride: Option, padding: Option, dilation: Option, groups: int) -> Any:
    windows = _windows(_padded(x, padding), w.shape[2:], stride, dilation)
    windows = windows.reshape(len(x), groups, w.shape[1], *windows.shape[2:])
    weights = w.reshape(groups, len(w) // groups, *w.shape[1:])
    spots, taps = "xyz"[: len(stride)], "uvw"[: len(stride)]
    # A matrix product needs a copy of every window, which only several filters repay.
    by_product = weights.shape[1] > 1 and windows.size > 0
    result = np.einsum(f"bgc{spots}{taps},goc{taps}->bgo{spots}", windows, weights, optimize=by_product)
    return np.ascontiguousarray(result).reshape(len(x), len(w), *result.shape[3:])


def conv_transpose(x: Any, w: Any, stride: Option, padding: Option, dilation: Option, groups: int) -> Any:
    """A convolution of the spaced input by the flipped weights, in which the channels have traded places."""
    lengths = ((size - 1) * step + 1 for size, step in zip(x.shape[2:], stride, strict=True))
    spaced: Any = np.zeros((*x.shape[:2], *lengths), x.dtype)
    spaced[(..., *(slice(None, None, step) for step in stride))] = x
    kernel, inputs = w.shape[2:], len(w) // groups
    traded = w.reshape(groups, inputs, *w.shape[1:]).swapaxes(1, 2).reshape(groups * w.shape[1], inputs, *kernel)
    margins = [(size - 1) * gap - margin for size, gap, margin in zip(kernel, dilation, padding, strict=True)]
    return conv(spaced, np.flip(traded, tuple(range(2, w.ndim))), [1] * len(stride), margins, dilation, groups)


def _pooled(combine: np.ufunc, x: Any, kernel: Option, stride: Option) -> Any:
    """One tap at a time, since NumPy reduces short strided axes slowly."""
    windows = _windows(x, kernel, stride, [1] * len(kernel))
    first, *others = (windows[(..., *tap)] for tap in np.ndindex(*kernel))
    result = first.copy()
    for tap in others:
        combine(result, tap, out=result)
    return result


def max_pool(x: Any, kernel: Option, stride: Option, padding: Option) -> Any:
    # A window that reaches into the padding holds the element at the edge as well.
    return _pooled(np.maximum, _padded(x, padding, "edge"), kernel, stride)


def avg_pool(x: Any, kernel: Option, stride: Option, padding: Option, count_padding: bool) -> Any:
    total = _pooled(np.add, _padded(x.astype(float, copy=False), padding), kernel, stride)
    if count_padding:
        total /= np.prod(kernel)
    else:
        total /= _pooled(np.add, _padded(np.ones((1, 1, *x.shape[2:])), padding), kernel, stride)
    return total.astype(x.dtype, copy=False)
