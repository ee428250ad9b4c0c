"""Running windows, slices and pads on a batch of inputs by their kernels, which are far quicker than formulas."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rulewright.compile.kernels import windows
from rulewright.ir.term import Term
from rulewright.ops.build import NONE
from rulewright.ops.windows import POOLS, UNCOUNTED, window_of


def kernel_for(node: Term) -> Callable[..., Any] | None:
    """For a well-formed node whose sizes are all numbers."""
    if node.op == "slice":
        bounds = slice(*(None if bound is NONE else int(bound.value) for bound in node.args[1:]))
        return lambda x: x[(*[slice(None)] * (1 + node.axis), bounds)]
    if node.op == "pad":
        return partial(_padded, 1 + node.axis, *(int(width.value) for width in node.args[2:]))
    if node.op == "conv" and all(all(arg.shape) for arg in node.args[:2]):
        return partial(_convolved, *window_of(node)[1:])
    if node.op in POOLS:
        counted = [node.attrs.data != UNCOUNTED] if node.op == "avg_pool" else []
        pool, options = getattr(windows, node.op), (*window_of(node)[:3], *counted)
        return lambda x: pool(x.reshape(len(x) * x.shape[1], *x.shape[2:]), *options).reshape(len(x), *node.shape)
    return None


def _padded(axis: int, before: int, after: int, x: Any, value: Any) -> Any:
    shape = [*np.broadcast_shapes(len(x), len(value)), *x.shape[1:]]
    shape[axis] += before + after
    result = np.empty(shape, np.result_type(x, value))
    result.T[...] = value
    result[(*[slice(None)] * axis, slice(before, before + x.shape[axis]))] = x
    return result


def _convolved(stride: Any, padding: Any, dilation: Any, groups: Any, x: Any, w: Any) -> Any:
    """Each input is a further group of channels."""
    [count] = np.broadcast_shapes(len(x), len(w))
    x, w = (np.broadcast_to(each, (count, *each.shape[1:])) for each in (x, w))
    images = x.swapaxes(0, 1).reshape(x.shape[1], -1, *x.shape[3:])
    found = windows.conv(images, w.reshape(-1, *w.shape[2:]), stride, padding, dilation, count * groups)
    return found.reshape(len(found), count, w.shape[1], *found.shape[2:]).swapaxes(0, 1)
