"""The tensor operators, for the judge: NumPy's own functions, and torch's for convolutions and pools."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from experiments.text.values import INTEGER, REAL, AbstainError, Value, each, moved, result, stored, unified

# torch computes in float64, where whole numbers below this are exact.
_EXACT_BELOW = 2**53
# An average is a whole number over the size of a window, which is less than this.
_LARGEST_WINDOW = 10_000
# A convolution is run with no option beyond this, since its result grows with each.
_LARGEST_OPTION = 20


def _plain(given: Any) -> Any:
    """Sizes and axes as Python's numbers, in the tuples and lists that they came in."""
    if isinstance(given, tuple | list):
        return (list if isinstance(given, list) else tuple)(map(_plain, given))
    return operator.index(given) if isinstance(given, Value) else given


def _moving(function: Callable[..., Any]) -> Callable[..., Value]:
    def call(x: Value, *args: Any, **options: Any) -> Value:
        return moved(lambda array: function(array, *_plain(args), **{k: _plain(v) for k, v in options.items()}), x)

    return call


def _strict(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy lets a scalar have an axis in some functions, and an empty array a negative count."""

    def call(x: Any, *args: Any, **options: Any) -> Any:
        if not x.ndim or not x.size:
            raise AbstainError
        return function(x, *args, **options)

    return call


def index_of(part: Any) -> Any:
    """A part of a subscript for NumPy: an int for a size, and an array for an array or a list."""
    if isinstance(part, slice):
        return slice(*_plain((part.start, part.stop, part.step)))
    if isinstance(part, list):
        return np.array(_plain(part), int)
    if not isinstance(part, Value) or (part.type is None and not part.array.ndim):
        return _plain(part)
    is_whole = part.type is None or part.type is INTEGER or part.type is REAL or part.type.is_word
    if not is_whole or part.rough or any(x % 1 or abs(int(x)) > 2**31 for x in part.array.astype(object).flat):
        raise AbstainError
    return part.array.astype(int)


def in_range(function: Callable[..., Any], *indices: Any) -> Any:
    """`function` of these indices. An array's position that is out of range is undefined, where NumPy raises."""
    try:
        return function(*indices)
    except IndexError as error:
        is_stray = "out of bounds" in str(error) and not isinstance(error, np.exceptions.AxisError)
        if (is_stray or "empty" in str(error)) and any(isinstance(index, np.ndarray) for index in indices):
            raise AbstainError from None
        raise


def _taking(function: Callable[..., Any]) -> Callable[..., Value]:
    def call(x: Value, indices: Any, *axis: Any, **options: Any) -> Value:
        def take(array: Any, *args: Any, **named: Any) -> Any:
            return in_range(lambda index: function(array, index, *args, **named), index_of(indices))

        return _moving(_strict(take))(x, *axis, **options)

    return call


def _scattering(write: Callable[..., Any], takes_bools: bool) -> Callable[..., Value]:
    def call(x: Value, indices: Any, updates: Value, axis: Any = 0) -> Value:
        parts = [np.asarray(index_of(part)) for part in (indices if isinstance(indices, tuple) else [indices])]

        def scatter(whole: Any, new: Any) -> Any:
            index = (*[slice(None)] * range(whole.ndim)[_plain(axis)], *parts, ...)
            if in_range(lambda *_: whole[index], *parts).shape != new.shape:
                raise ValueError("the updates have another shape")
            whole = whole.copy()
            write(whole, index[:-1], new[()])
            return whole

        return moved(scatter, x, updates, takes_bools=takes_bools)

    return call


def _position_of(function: Callable[..., Any]) -> Callable[..., Value]:
    def call(x: Value, axis: Any = None, keepdims: Any = False) -> Value:
        if x.rough or x.type is None or not x.array.ndim:
            raise AbstainError
        array = x.array.astype(float) if x.type.kind == "float" else x.array
        return Value(stored(function(array, _plain(axis), keepdims=bool(keepdims)), INTEGER), INTEGER)

    return call


def _contracting(function: Callable[..., Any], *given: Value) -> Value:
    return _in_float64(function, unified(given, takes_bools=False))


def _in_float64(function: Callable[..., Any], operands: list[Value]) -> Value:
    """A function that is linear in each operand, on whole numbers so small that no order of its sums rounds."""
    type_ = operands[0].type
    is_float = bool(type_ and type_.kind == "float")
    arrays = [x.array.astype(float if is_float else object) for x in operands]
    if not type_ or any(x.rough for x in operands) or (is_float and not all(np.isfinite(x).all() for x in arrays)):
        raise AbstainError
    exact = [each(Fraction, array) for array in arrays]
    scales = [math.lcm(*(x.denominator for x in array.flat)) for array in exact]
    whole = [np.asarray(array * scale, float) for array, scale in zip(exact, scales, strict=True)]
    limit = 2 / float(np.spacing(type_.storage.type(1))) if is_float else _EXACT_BELOW
    if (np.asarray(function(*map(np.abs, whole))) >= limit).any() or (is_float and math.prod(scales) > 2**10):
        raise AbstainError
    found = each(lambda x: Fraction(x).limit_denominator(_LARGEST_WINDOW) / math.prod(scales), function(*whole))
    if is_float and (found == 0).any() and any(np.signbit(array).any() for array in arrays):
        # The sign of a zero would depend on whether a sum starts from 0.0.
        raise AbstainError
    return result(found, operands)


def _in_torch(name: str, arrays: list[Any], options: dict[str, Any]) -> Any:
    """The manual lists what is ill-formed, and torch is asked only about the rest."""
    import torch

    count = arrays[0].ndim - 2
    spatial = {key: _plain(value) for key, value in options.items() if key not in ("groups", "count_include_pad")}
    if count not in (1, 2, 3) or any(x.ndim != count + 2 or 0 in x.shape[2:] for x in arrays):
        raise ValueError("the spatial axes are wrong")
    for key, value in spatial.items():
        if np.shape(value) not in ((), (count,)) or np.min(value) < (key != "padding"):
            raise ValueError("an option is wrong")
    # torch's 3-D average alone refuses a kernel that is longer than the axis before its padding.
    is_special = name == "avg_pool" and count == 3 and np.max(spatial["kernel_size"]) > min(arrays[0].shape[2:])
    if is_special or not all(x.size for x in arrays) or max(map(np.max, spatial.values())) > _LARGEST_OPTION:
        raise AbstainError
    others = {"groups": _plain(options["groups"])} if "groups" in options else {}
    others |= {"count_include_pad": bool(options["count_include_pad"])} if "count_include_pad" in options else {}
    try:
        function = getattr(torch.nn.functional, f"{name}{count}d")
        found = function(*(torch.from_numpy(np.array(x, float, order="C")) for x in arrays), **spatial, **others)
    except RuntimeError as error:
        raise ValueError(str(error)) from None
    if not found.numel():
        raise ValueError("no window fits")
    return found.numpy()


def _convolving(
    name: str, x: Value, w: Value, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: Any = 1
) -> Value:
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return _in_float64(lambda *arrays: _in_torch(name, list(arrays), options), unified([x, w], takes_bools=False))


def _pool_options(kernel: Any, stride: Any, padding: Any) -> dict[str, Any]:
    return {"kernel_size": kernel, "stride": kernel if stride is None else stride, "padding": padding}


def _max_pool(x: Value, kernel: Any, stride: Any = None, padding: Any = 0) -> Value:
    """torch pools the ranks of the elements, which float64 holds whatever their type."""
    is_float = bool(x.type and x.type.kind == "float")
    keys = x.array.astype(float) if is_float else x.array
    if is_float and len({bool(np.signbit(key)) for key in keys.flat if key == 0}) > 1:
        raise AbstainError
    _, first, ranks = np.unique(keys, return_index=True, return_inverse=True)
    pooled = _in_torch("max_pool", [ranks.reshape(keys.shape)], _pool_options(kernel, stride, padding))
    return moved(lambda array: array.ravel()[first][pooled.astype(int)], x)


def _avg_pool(x: Value, kernel: Any, stride: Any = None, padding: Any = 0, count_include_pad: Any = True) -> Value:
    if x.type is not REAL:
        # In floats the divisor may be applied to the sum or to each element.
        raise AbstainError
    options = _pool_options(kernel, stride, padding) | {"count_include_pad": count_include_pad}
    if any(abs(element.numerator) * element.denominator > _LARGEST_WINDOW for element in x.array.flat):
        raise AbstainError
    return _in_float64(lambda array: _in_torch("avg_pool", [array], options), [x])


def _einsum(subscripts: str, *operands: Value) -> Value:
    if any(not x.array.size and len(set(x.array.shape)) > 1 for x in operands):
        # NumPy does not check a repeated label whose first size is 0, and reads memory that is not the array's.
        raise AbstainError
    if len(operands) == 1 and operands[0].type and operands[0].type.kind == "float" and not operands[0].array.all():
        # NumPy returns a view, with its -0.0, where nothing is summed.
        raise AbstainError
    return _contracting(partial(np.einsum, subscripts), *operands)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: partial(_convolving, name) for name in ("conv", "conv_transpose")},
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    **{name: _taking(getattr(np, name)) for name in ("take", "take_along_axis")},
    "scatter": _scattering(np.ndarray.__setitem__, takes_bools=True),
    "scatter_add": _scattering(np.add.at, takes_bools=False),
    **{name: _position_of(getattr(np, name)) for name in ("argmax", "argmin")},
    "einsum": _einsum,
    "tensordot": lambda x, y, axes=2: _contracting(partial(np.tensordot, axes=_plain(axes)), x, y),
    "stack": lambda parts, axis=0: moved(lambda *arrays: np.stack(arrays, _plain(axis)), *parts),
    **{name: _moving(getattr(np, name)) for name in ("expand_dims", "swapaxes", "moveaxis", "roll")},
    "matrix_transpose": _moving(np.matrix_transpose),
    **{name: _moving(_strict(getattr(np, name))) for name in ("squeeze", "tile", "repeat")},
}
