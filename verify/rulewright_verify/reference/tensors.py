"""Windows, arrays of positions and contractions. NumPy finds which elements meet, and `lanes` combines them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from rulewright.ir.dtypes import DType
from rulewright.ir.numbers import coerce
from rulewright.ir.term import Term
from rulewright.ops.windows import ALIKE, UNCOUNTED
from rulewright_verify.reference import lanes
from rulewright_verify.reference.elements import Array, array_of, each, element_count, filled, require
from rulewright_verify.reference.reals import UNDEFINED, Element, Gap, gap_among
from rulewright_verify.reference.scalars import operations


def _combined(x: Array, count: int, function: Callable[[lanes.Lane], Element]) -> Array:
    """`function` of each lane over the last `count` axes."""
    element_count(x.shape)
    shape = x.shape[: x.ndim - count]
    return array_of(map(function, x.reshape(math.prod(shape), math.prod(x.shape[len(shape) :])).tolist()), shape)


def summed_products(factors: Sequence[Array], count: int, dtype: DType) -> Array:
    """The product of arrays that broadcast, summed over its last `count` axes."""
    products = reduce(lambda a, b: each(operations(dtype)["mul"], a, b), factors)
    return _combined(products, count, lambda lane: lanes.total(lane, dtype))


def _options(node: Term, x: Array, given: Sequence[int]) -> list[Sequence[int]]:
    """Three options, each with a number for every spatial axis."""
    count = x.ndim - 2
    require(1 <= count <= 3, "there must be one to three spatial axes")
    require(0 not in x.shape[2:], "a spatial axis is empty")
    if node.name == ALIKE:
        return [[number] * count for number in given]
    require(len(given) == 3 * count, "an option needs one number for each spatial axis")
    return [given[at : at + count] for at in range(0, len(given), count)]


def _windows(x: Array, kernel: Sequence[int], options: Sequence[Sequence[int]], outside: Element) -> Array:
    """An array of the batch, the channel, the place of a window, and the place within it."""
    stride, padding, dilation = options
    padded = [*x.shape[:2], *(n + 2 * p for n, p in zip(x.shape[2:], padding, strict=True))]
    room = filled(padded, outside)
    inner: Any = (..., *(slice(p, p + n) for n, p in zip(x.shape[2:], padding, strict=True)))
    room[inner] = x
    spans = [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]
    require(all(span <= n for span, n in zip(spans, padded[2:], strict=True)), "no window fits")
    every: Any = sliding_window_view(room, spans, tuple(range(2, x.ndim)))
    return np.asarray(every[(..., *(slice(None, None, step) for step in (*stride, *dilation)))])


def _conv_options(node: Term, x: Array, w: Array, given: Sequence[int]) -> list[Sequence[int]]:
    stride, padding, dilation = options = _options(node, x, given[:-1])
    require(w.ndim == x.ndim, "the input and the weights differ in rank")
    require(min(*w.shape[2:], *stride, *dilation, given[-1]) >= 1, "a kernel size or an option is below 1")
    require(min(padding) >= 0, "a padding is negative")
    require(len(w) % given[-1] == 0, "the groups do not divide the channels")
    return options


def _conv(node: Term, x: Array, w: Array, *given: int) -> Array:
    options, groups, count = _conv_options(node, x, w, given), given[-1], x.ndim - 2
    require(x.shape[1] == groups * w.shape[1], "the channels of the input and the weights differ")
    patches = _windows(x, w.shape[2:], options, coerce(0, node.dtype))
    element_count(patches.shape)
    places = patches.shape[2 : 2 + count]
    # Both get the axes: batch, group, output channel, places, input channel, taps.
    patches = np.moveaxis(patches.reshape(len(x), groups, 1, w.shape[1], *patches.shape[2:]), 3, 3 + count)
    weights = w.reshape(groups, len(w) // groups, *[1] * count, *w.shape[1:])
    return summed_products([patches, weights], 1 + count, node.dtype).reshape(len(x), len(w), *places)


def _conv_transpose(node: Term, x: Array, w: Array, *given: int) -> Array:
    """Each element of the input adds a scaled copy of the weights to the result, which is then cropped."""
    (stride, padding, dilation), groups = _conv_options(node, x, w, given), given[-1]
    require(x.shape[1] == len(w), "the channels of the input and the weights differ")
    lengths, outputs, table = x.shape[2:], w.shape[1], operations(node.dtype)
    whole = [(n - 1) * s + d * (k - 1) + 1 for n, k, s, d in zip(lengths, w.shape[2:], stride, dilation, strict=True)]
    require(all(n > 2 * p for n, p in zip(whole, padding, strict=True)), "the padding leaves no element")
    shape = (len(x), groups * outputs, *whole)
    element_count((*x.shape, *w.shape[1:]))
    result = filled(shape, coerce(0, node.dtype))
    for channel, *tap in np.ndindex(len(w), *w.shape[2:]):
        first = channel // (len(w) // groups) * outputs
        spans = zip(tap, lengths, stride, dilation, strict=True)
        reached: Any = (..., slice(first, first + outputs), *(slice(d * j, d * j + n * s, s) for j, n, s, d in spans))
        weights = w[(channel, slice(None), *(slice(j, j + 1) for j in tap))]
        result[reached] = each(table["add"], result[reached], each(table["mul"], x[:, channel, None], weights))
    kept: Any = (..., *(slice(p, n - p) for n, p in zip(whole, padding, strict=True)))
    return np.asarray(result[kept])


def _pool(node: Term, x: Array, *given: int) -> Array:
    kernel, stride, padding = _options(node, x, given)
    require(min(*kernel, *stride) >= 1, "a kernel size or a stride is below 1")
    require(all(0 <= 2 * p <= k for k, p in zip(kernel, padding, strict=True)), "a padding is out of range")

    def pooled(window: lanes.Lane) -> Element:
        lane = [element for element in window if element is not None]
        if node.op == "max_pool":
            return lanes.REDUCTIONS["max"](lane, node.dtype)
        count = coerce(len(lane if node.attrs.data == UNCOUNTED else window), node.dtype)
        return operations(node.dtype)["div"](lanes.total(lane, node.dtype), count)

    return _combined(_windows(x, kernel, (stride, padding, [1] * len(kernel)), None), len(kernel), pooled)


def _checked(index: Array, length: int) -> tuple[Any, Array]:
    """Positions that NumPy can use on an axis with one spare element, and the gap that each leaves, or None."""
    gaps = each(lambda i: i if isinstance(i, Gap) else _outside(i, length), index)
    usable = each(lambda i, gap: length if gap else i % length, index, gaps)
    return usable.astype(np.intp), gaps


def _outside(position: int, length: int) -> Gap | None:
    return None if -length <= position < length else UNDEFINED


def _numbered(shape: Sequence[int], axes: Sequence[int]) -> Any:
    """Each element's place in row-major order, and -1 in a spare element at the end of these axes."""
    numbers = np.arange(math.prod(shape)).reshape(shape)
    return np.pad(numbers, [(0, int(axis in axes)) for axis in range(len(shape))], constant_values=-1)


def _sources(node: Term, x: Array, indices: Sequence[Array]) -> tuple[Any, Array]:
    """The place in `x` of each element of `x[indices]`, and the gaps that the positions leave in them."""
    axes = normalize_axis_tuple(node.attrs.axis or (), x.ndim)
    require(axes == tuple(range(axes[0], axes[0] + len(indices))), "arrays of positions need consecutive axes")
    positions, gaps = zip(*map(_checked, indices, x.shape[axes[0] :]), strict=True)
    spoilt, later = each(lambda *found: gap_among(found), *gaps), x.shape[axes[-1] + 1 :]
    element_count((*x.shape[: axes[0]], *spoilt.shape, *later))
    places = np.asarray(_numbered(x.shape, axes)[(*[slice(None)] * axes[0], *positions)])
    return places, spoilt.reshape(spoilt.shape + (1,) * len(later))


def _picked(x: Array, places: Any, gaps: Array) -> Array:
    elements = x.ravel()
    return each(lambda place, gap: gap or elements[place], places, gaps)


def _take_along_axis(node: Term, x: Array, index: Array) -> Array:
    axis = normalize_axis_index(node.axis, x.ndim)
    positions, gaps = _checked(index, x.shape[axis])
    return _picked(x, np.take_along_axis(_numbered(x.shape, [axis]), positions, axis), gaps)


def _scatter(node: Term, x: Array, updates: Array, *indices: Array) -> Array:
    places, gaps = _sources(node, x, indices)
    require(places.shape == updates.shape, "the updates must have the shape of `x[i]`")
    if gap := gap_among(gaps.ravel().tolist()):
        return filled(x.shape, gap)
    elements, add = x.ravel().tolist(), operations(node.dtype).get("add")
    for place, update in zip(places.flat, updates.flat, strict=True):
        elements[place] = add(elements[place], update) if add and node.op == "scatter_add" else update
    return array_of(elements, x.shape)


def _laid_out(x: Array, own: str, order: str) -> Array:
    """An operand with the axes of its `...` first, and then one for each letter of `order`: 1 long if it has none."""
    front, _, back = own.partition("...")
    extents = {*zip(front, x.shape, strict=False), *zip(back[::-1], x.shape[::-1], strict=False)}
    # NumPy does not check this when the first size is 0.
    require(len(extents) == len(dict(extents)), "a repeated label has two sizes")
    absent = "".join(letter for letter in order if letter not in own)
    places = np.arange(x.size).reshape(x.shape + (1,) * len(absent))
    return np.asarray(x.ravel()[np.einsum(f"{own}{absent}->...{order}", places)], object)


def _einsum(node: Term, *operands: Array) -> Array:
    inputs, output = str(node.attrs.data).split("->")
    kept = output.replace("...", "")
    summed = "".join(dict.fromkeys(letter for letter in inputs if letter.isalpha() and letter not in kept))
    factors = [_laid_out(x, own, kept + summed) for x, own in zip(operands, inputs.split(","), strict=True)]
    is_view = len(operands) == 1 and not summed
    result = factors[0] if is_view else summed_products(factors, len(summed), node.dtype)
    run, before = result.ndim - len(kept), max(output.find("..."), 0)
    require(not run or "..." in output, "the output lacks the `...` of an operand")
    return np.moveaxis(result, range(run, run + before), range(before))


def _tensordot(node: Term, x: Array, y: Array) -> Array:
    pairs: Any = node.attrs.data
    left, right = normalize_axis_tuple(pairs[0], x.ndim), normalize_axis_tuple(pairs[1], y.ndim)
    require([x.shape[axis] for axis in left] == [y.shape[axis] for axis in right], "the summed sizes differ")
    x, y = np.moveaxis(x, left, range(-len(left), 0)), np.moveaxis(y, right, range(-len(right), 0))
    own = x.ndim - len(left)
    return summed_products([np.expand_dims(x, tuple(range(own, own + y.ndim - len(right)))), y], len(left), node.dtype)


def _tile(node: Term, x: Array, *counts: int) -> Array:
    element_count((*counts, *x.shape))
    return np.tile(x, counts)


def _repeat(node: Term, x: Array, count: int) -> Array:
    element_count((count, *x.shape))
    return np.repeat(x, count, normalize_axis_index(node.axis, x.ndim))


def _moveaxis(node: Term, x: Array) -> Array:
    axes = node.attrs.axis or ()
    return np.moveaxis(x, axes[: len(axes) // 2], axes[len(axes) // 2 :])


OPERATORS: dict[str, Callable[..., Array]] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _pool,
    "avg_pool": _pool,
    "gather": lambda node, x, *indices: _picked(x, *_sources(node, x, indices)),
    "take_along_axis": _take_along_axis,
    "scatter": _scatter,
    "scatter_add": _scatter,
    "einsum": _einsum,
    "tensordot": _tensordot,
    "swapaxes": lambda node, x: np.swapaxes(x, *node.attrs.axis),
    "moveaxis": _moveaxis,
    "expand_dims": lambda node, x: np.expand_dims(x, node.attrs.axis),
    "squeeze": lambda node, x: np.squeeze(x, normalize_axis_tuple(node.attrs.axis, x.ndim)),
    "tile": _tile,
    "repeat": _repeat,
}
