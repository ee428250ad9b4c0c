"""Arrays of exact elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rulewright.errors import IllFormedError, RulewrightError
from rulewright_verify.reference.reals import Element

Array: TypeAlias = NDArray[np.object_]
MAX_ELEMENTS = 1_000_000


class TooLargeError(RulewrightError):
    """The value exists, but is beyond what the evaluator will compute."""


def array_of(elements: Iterable[Element], shape: Sequence[int] = ()) -> Array:
    """An array from its elements in row-major order."""
    return np.fromiter(elements, object, element_count(shape)).reshape(shape)


def filled(shape: Sequence[int], element: Element) -> Array:
    return array_of([element] * element_count(shape), shape)


def element_count(shape: Sequence[int]) -> int:
    """How many elements an array of this shape has, if it can be made."""
    if any(size < 0 for size in shape):
        raise IllFormedError("a size is negative")
    if math.prod(size for size in shape if size) > MAX_ELEMENTS:
        raise TooLargeError(f"an array has over {MAX_ELEMENTS} elements", "use smaller sizes")
    return math.prod(shape)


def each(function: Callable[..., Element], *args: Array) -> Array:
    shape = args[0].shape
    if any(arg.shape != shape for arg in args):
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
        args = tuple(arg if arg.shape == shape else np.broadcast_to(arg, shape) for arg in args)
    return array_of(map(function, *(arg.flat for arg in args)), shape)


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise IllFormedError(problem)
