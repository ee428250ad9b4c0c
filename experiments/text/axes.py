"""Variables for axes, for the judge: vectors and sets as tuples, and the operators that take a number for each axis."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from math import prod
from random import Random
from typing import Any

import numpy as np

from experiments.text.values import BOOL, DOMAIN, INTEGER, AbstainError, Type, Value, converted, moved, number, stored

KINDS = ("axis", "axes", "permutation", "indices")
# A padded array or an `iota` is made with no more elements than this.
_MOST_ELEMENTS = 600
_ARITHMETIC: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "floor_divide": operator.floordiv,
    "mod": operator.mod,
    "remainder": operator.mod,
    "abs": abs,
    "absolute": abs,
    "minimum": min,
    "maximum": max,
}
_ORDERS = {"less": operator.lt, "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge}
_JOINTS = {"bitwise_or": operator.or_, "bitwise_and": operator.and_, "bitwise_xor": operator.xor}


class Vector(tuple[Value, ...]):
    """Sizes, one for each axis. `functions` gives it Python's operators."""

    @classmethod
    def of(cls, numbers: Iterable[int]) -> Vector:
        return cls(number(each, sized=True) for each in numbers)

    @property
    def numbers(self) -> list[int]:
        return [*map(operator.index, self)]

    def picked(self, item: Any) -> Any:
        if not isinstance(item, Vector):
            return number(self.numbers[item], sized=True)
        if not isinstance(item, AxisSet) and len(item) != len(self):
            raise ValueError("a permutation has another length")
        found = [self.numbers[at] for at in item.numbers]
        if not isinstance(self, Permutation):
            return Vector.of(found)
        return AxisSet.of(sorted(found)) if isinstance(item, AxisSet) else Permutation.of(found)


class AxisSet(Vector):
    pass


class Permutation(Vector):
    pass


@dataclass(eq=False)
class Lazy:
    """What has an entry for each axis, but no length of its own, such as `where(a, 1, 0)`."""

    at: Callable[[int], list[int]]


@dataclass(eq=False)
class Flags:
    """A comparison of vectors. `holds` says what it means in a guard, and `each` what it means to `where`."""

    holds: bool
    each: list[int] | None

    def __bool__(self) -> bool:
        return self.holds


PER_AXIS = (Vector, Lazy, Flags)


def _spread(given: Any, length: int) -> list[int]:
    if isinstance(given, Lazy):
        return given.at(length)
    if isinstance(given, Value):
        return [bool(given) if given.type is BOOL else operator.index(given)] * length
    entries = given.each if isinstance(given, Flags) else [*map(operator.index, given)]
    if entries is None or len(entries) != length:
        raise ValueError("a vector has another length")
    return entries


def _lengths(operands: Iterable[Any]) -> list[int]:
    return [len(x.each or () if isinstance(x, Flags) else x) for x in operands if isinstance(x, Flags | tuple | list)]


def _by_axis(function: Callable[..., int], *operands: Any) -> Any:
    def at(length: int) -> list[int]:
        return [int(function(*row)) for row in zip(*(_spread(x, length) for x in operands), strict=True)]

    return Vector.of(at(lengths[0])) if (lengths := _lengths(operands)) else Lazy(at)


def _flags(test: Callable[..., Any], *operands: Any, joint: Callable[..., bool] = all) -> Flags:
    if not _lengths(operands):
        raise AbstainError
    found = _by_axis(test, *operands).numbers
    return Flags(joint(found), found)


def _members(given: Any) -> set[int]:
    found = {*map(operator.index, given if isinstance(given, tuple) else [given])}
    if min(found, default=0) < 0:
        raise AbstainError
    return found


def _equality(is_equal: bool, u: Any, v: Any) -> Flags:
    if isinstance(u, AxisSet) or isinstance(v, AxisSet):
        return Flags((_members(u) == _members(v)) == is_equal, None)
    if len({*_lengths([u, v])}) > 1:
        return Flags(not is_equal, None)
    return _flags(operator.eq, u, v) if is_equal else _flags(operator.ne, u, v, joint=any)


def _where(condition: Any, u: Any, v: Any) -> Any:
    def on_members(length: int) -> list[int]:
        chosen = np.lib.array_utils.normalize_axis_tuple([*_members(condition)], length)
        return [axis in chosen for axis in range(length)]

    is_test = isinstance(condition, Flags) or getattr(condition, "type", None) is BOOL
    return _by_axis(lambda test, a, b: a if test else b, condition if is_test else Lazy(on_members), u, v)


def on_vectors(name: str, *operands: Any) -> Any:
    """The function that NumPy calls `name`, with a vector, a set or a comparison of vectors among its operands."""
    first = operands[0]
    if name in (*_JOINTS, "subtract") and any(isinstance(x, AxisSet) for x in operands):
        return AxisSet.of(sorted(_JOINTS.get(name, operator.sub)(*map(_members, operands))))
    if name in _ARITHMETIC:
        return _by_axis(_ARITHMETIC[name], *operands)
    if name in (*_ORDERS, *_JOINTS, "invert"):
        tests: dict[str, Callable[..., Any]] = {**_ORDERS, **_JOINTS, "invert": operator.not_}
        return _flags(tests[name], *operands)
    if name in ("equal", "not_equal"):
        return _equality(name == "equal", *operands)
    if name == "where":
        return _where(*operands)
    if name in ("any", "all"):
        return Value(np.asarray({"any": any, "all": all}[name](first.each)), BOOL)
    if name == "argsort":
        return Permutation.of(np.argsort(first.numbers).tolist())
    totals: dict[str, Callable[..., int]] = {"len": len, "sum": sum, "prod": prod}
    return number(totals[name](first.numbers), sized=True)


ON_VECTORS = {*_ARITHMETIC, *_ORDERS, *_JOINTS, "invert", "equal", "not_equal", "where", "any", "all", "argsort"}
ON_VECTORS |= {"len", "sum", "prod"}
_ZERO, _ONE = number(0), number(1)


def _slice_each(x: Value, start: Any, stop: Any, step: Any = _ONE) -> Value:
    spans = [*map(slice, *(_spread(vector, x.array.ndim) for vector in (start, stop, step)))]
    if not all(0 <= at.start <= at.stop <= n and at.step >= 1 for at, n in zip(spans, x.array.shape, strict=True)):
        raise ValueError("a bound is out of range")
    return moved(lambda array: array[(*spans, ...)], x)


def _pad_each(x: Value, low: Any, high: Any, value: Value = _ZERO, interior: Any = _ZERO) -> Value:
    """Each axis in turn is spread out and amply padded, and then cut."""
    pads = [*zip(*(_spread(vector, x.array.ndim) for vector in (low, high, interior)), strict=True)]

    def pad(array: Any, fill: Any) -> Any:
        if fill.ndim:
            raise ValueError("the value is no scalar")
        for before, after, gap in pads:
            spread, margin = len(array) + max(len(array) - 1, 0) * gap, abs(before) + abs(after)
            if gap < 0 or before + spread + after < 0:
                raise ValueError("a size is negative")
            if (before + spread + after + 1) * prod(array.shape[1:]) + margin > _MOST_ELEMENTS:
                raise AbstainError
            ample = np.full((spread + 2 * margin, *array.shape[1:]), fill, array.dtype)
            ample[margin : margin + spread : gap + 1] = array
            array = np.moveaxis(ample[margin - before : margin + spread + after], 0, -1)
        return array

    return moved(pad, x, value)


def _block(x: Value, start: Any, sizes: list[int]) -> tuple[Any, ...]:
    if isinstance(start, Value) and start.array.ndim:
        raise AbstainError
    spans = [*zip(_spread(start, x.array.ndim), sizes, x.array.shape, strict=True)]
    if not all(0 <= size <= length for _, size, length in spans):
        raise ValueError("the block does not fit")
    corner = [sorted((0, at, length - size))[1] for at, size, length in spans]
    return (*(slice(at, at + size) for at, size in zip(corner, sizes, strict=True)), ...)


def _dynamic_slice(x: Value, start: Any, sizes: Any) -> Value:
    return moved(lambda array: array[_block(x, start, _spread(sizes, array.ndim))], x)


def _dynamic_update_slice(x: Value, y: Value, start: Any) -> Value:
    def write(whole: Any, part: Any) -> Any:
        whole = whole.copy()
        whole[_block(x, start, [*part.shape])] = part
        return whole

    return moved(write, x, y)


def _iota(shape: Any, axis: Any, dtype: Type | None = None) -> Value:
    sizes = [*map(operator.index, shape if isinstance(shape, tuple) else [shape])]
    if prod(abs(size) + 1 for size in sizes) > _MOST_ELEMENTS:
        raise AbstainError
    return converted(Value(stored(np.indices(sizes)[operator.index(axis)], INTEGER), INTEGER), dtype or _counting())


def _counting() -> Type:
    return DOMAIN.get().counting


def _correlate(x: Value, w: Value, axis: Any = None, stride: Any = _ONE, dilation: Any = _ONE) -> Value:
    """A sum over the kernel's positions of slices of `x`."""
    rank = x.array.ndim
    listed = range(rank) if axis is None else map(operator.index, axis if isinstance(axis, tuple) else [axis])
    axes = np.lib.array_utils.normalize_axis_tuple([*listed], rank)
    steps, gaps = _spread(stride, rank), _spread(dilation, rank)
    if w.array.ndim != rank:
        raise ValueError("the ranks differ")
    room = {at: x.array.shape[at] - (w.array.shape[at] - 1) * gaps[at] for at in axes}
    if any(min(room[at], steps[at], gaps[at], w.array.shape[at]) < 1 for at in axes):
        raise ValueError("no window fits")

    def product(array: Any, kernel: Any, tap: tuple[int, ...]) -> Any:
        for at, k in zip(axes, tap, strict=True):
            array, kernel = (
                array.take(range(k * gaps[at], k * gaps[at] + room[at], steps[at]), at),
                kernel.take([k], at),
            )
        return array * kernel

    def total(array: Any, kernel: Any) -> Any:
        if array.dtype.kind in "fV":
            # The order of a sum of floats is open.
            raise AbstainError
        return sum(map(partial(product, array, kernel), np.ndindex(*(kernel.shape[at] for at in axes))))

    return moved(total, x, w, takes_bools=False)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    function.__name__[1:]: function
    for function in (_slice_each, _pad_each, _dynamic_slice, _dynamic_update_slice, _iota, _correlate)
}


def drawn(kind: str, shape: tuple[int, ...], rng: Random) -> Any:
    """A value for a variable of this kind, which most often suits an array of this shape."""
    rank = len(shape) if rng.random() < 0.93 else max(len(shape) + rng.choice((-1, 1)), 0)
    if kind == "axis":
        return number(rng.randrange(rank or 1), sized=True)
    if kind == "axes":
        return AxisSet.of(at for at in range(rank) if rng.random() < 0.5)
    if kind == "permutation":
        return Permutation.of(rng.sample(range(rank), rank))
    sizes = (*shape, 1)[:rank]
    if rng.random() < 0.1:
        return Vector.of(rng.sample(sizes, rank))
    # One kind of number for all axes, since a start, a step and a stop each have to suit every axis.
    low, high = rng.choice(((0, 0), (0, 1), (0, 1), (1, 1), (1, 2), (1, 2), (-1, 1), (-2, 3)))
    from_the_end = rng.random() < 0.3
    return Vector.of(size - rng.randint(0, 1) if from_the_end else rng.randint(low, high) for size in sizes)
