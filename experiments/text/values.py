"""NumPy arrays that follow the language's rules for types: nothing is promoted, and a literal takes its neighbour's."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DOMAIN: ContextVar[Type] = ContextVar("domain")
_NATIVE_WIDTHS = (8, 16, 32, 64)
_OTHER_NAMES = {"half": "float16", "double": "float64", "f32": "float32", "i8": "int8", "u8": "uint8", "bool_": "bool"}


class AbstainError(Exception):
    """The judge has no opinion on this input: an element is undefined, or NumPy cannot show what the language means."""


@dataclass(frozen=True)
class Type:
    """Reals are Fractions and integers Python's own, in object arrays. Words of odd widths are wrapped int64."""

    name: str
    kind: str
    storage: Any
    low: int = 0
    high: int = 0

    @property
    def is_word(self) -> bool:
        return self.kind == "word"

    @property
    def counting(self) -> Type:
        return INTEGER if self.kind == "bool" else self


@cache
def type_named(name: str) -> Type | None:
    if name in _OTHER_NAMES:
        return type_named(_OTHER_NAMES[name])
    if word := re.fullmatch(r"(u?)int(\d+)", name):
        bits = int(word[2])
        low = 0 if word[1] else -(2 ** (bits - 1))
        return Type(name, "word", np.dtype(name if bits in _NATIVE_WIDTHS else "int64"), low, low + 2**bits - 1)
    if re.fullmatch(r"b?float\d+", name):
        return Type(name, "float", np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name))
    return {each.name: each for each in (REAL, INTEGER, BOOL)}.get(name)


REAL = Type("real", "real", np.dtype(object))
INTEGER = Type("integer", "integer", np.dtype(object))
BOOL = Type("bool", "bool", np.dtype(bool))


@dataclass(eq=False)
class Value:
    """An array. With no `type` it holds Python's numbers, and was made of literals and sizes alone.

    `steps` are all the numbers that went into computing such a one, and `sized` says that a size was among them.
    A `rough` real went through float64.
    """

    array: NDArray[Any]
    type: Type | None
    steps: tuple[Any, ...] = ()
    sized: bool = False
    rough: bool = False

    def __bool__(self) -> bool:
        return bool(self.array.all())

    def __index__(self) -> int:
        number = self.array.item() if self.array.ndim == 0 else None
        if self.type is BOOL or not isinstance(number, int):
            raise AbstainError
        return number


def each(function: Any, *arrays: Any) -> NDArray[Any]:
    """A Python function of the elements, as an object array."""
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype=object)


def number(value: Any, sized: bool = False) -> Value:
    return Value(np.asarray(value, dtype=object), None, sized=sized)


def stored(array: Any, type_: Type) -> NDArray[Any]:
    """A result in the storage of its type. Words wrap."""
    array = np.asarray(array)
    if type_.is_word and (array.dtype == object or type_.storage.name != type_.name):
        array = each(lambda x: (int(x) - type_.low) % (type_.high - type_.low + 1) + type_.low, array)
    elif type_ is REAL:
        return each(Fraction, array.astype(object))
    elif type_ is INTEGER:
        return each(int, array)
    elif type_.kind == "float" and array.dtype == object:
        array = array.astype(np.float64)
    return np.asarray(array, dtype=type_.storage)


def converted(value: Value, target: Type) -> Value:
    """`astype`."""
    array = value.array
    if value.type is target:
        return value
    if value.rough and value.type is None and not value.steps and target.kind in ("real", "float"):
        # Only `np.pi` is rough before it has a type. In floats it is a literal like any other.
        return Value(stored(value.array, target), target, rough=target is REAL)
    if value.rough:
        raise AbstainError
    if target is BOOL:
        return Value(np.asarray(array != 0, dtype=bool), BOOL)
    if value.type and value.type.kind == "float":
        array = array.astype(np.float64)
    elif value.type is None and target is REAL and any(isinstance(x, float) for x in array.flat):
        # Python has rounded the literal already.
        raise AbstainError
    if target.kind != "float":
        array = each(lambda x: _exact(x, target), array.astype(object))
    return Value(stored(array, target), target)


def _exact(x: Any, target: Type) -> Any:
    if isinstance(x, float) and not math.isfinite(x):
        raise AbstainError
    if target is REAL or isinstance(x, int):
        return x
    if target.is_word and not target.low <= math.trunc(x) <= target.high:
        raise AbstainError
    return math.trunc(x)


def holds(type_: Type, numbers: Sequence[Any]) -> bool:
    """Whether these numbers are values of a type."""
    if type_.kind == "float":
        return all(float(type_.storage.type(float(x))) == x for x in numbers)
    if type_ is REAL:
        return not any(isinstance(x, float) for x in numbers)
    low, high = {"word": (type_.low, type_.high), "bool": (0, 1)}.get(type_.kind, (-math.inf, math.inf))
    return all(low <= x <= high and x % 1 == 0 for x in numbers)


def typed(value: Value, type_: Type) -> Value:
    """An operand beside one of this type.

    The language computes `200 + 100` in the neighbour's type, and Python exactly. The judge speaks where both agree.
    """
    if value.type not in (None, BOOL, type_):
        raise AbstainError
    if value.type is None:
        # Whole numbers have no -0.0, which a product of floats may give.
        has_zero = type_.kind == "float" and 0 in value.steps
        if has_zero or not holds(type_, value.steps):
            raise AbstainError
        if type_.kind in ("bool", "integer", "word"):
            if not holds(BOOL if type_ is BOOL else INTEGER, list(value.array.flat)):
                raise AbstainError
            value = number(each(int, value.array))
    return converted(value, type_)


def unified(operands: Sequence[Value], takes_bools: bool) -> list[Value]:
    """Operands in their common type, or as they are if none has a type."""
    types = [operand.type for operand in operands if operand.type]
    if not types:
        return list(operands)
    for_bools = BOOL if takes_bools else DOMAIN.get().counting
    common = next((type_ for type_ in types if type_ is not BOOL), for_bools)
    return [typed(operand, common) for operand in operands]


def result(array: Any, operands: Sequence[Value], rough: bool = False) -> Value:
    """What NumPy computed from operands of one type, in that type."""
    type_ = operands[0].type
    rough = rough or any(operand.rough for operand in operands)
    if type_:
        return Value(stored(array, type_), type_, rough=rough)
    array = np.asarray(array).astype(object)
    steps = (*array.flat, *(x for operand in operands for x in (*operand.steps, *operand.array.flat)))
    return Value(array, None, steps, any(operand.sized for operand in operands))


def moved(function: Callable[..., Any], *given: Value, takes_bools: bool = True) -> Value:
    """A NumPy function of operands that were given one type."""
    operands = unified(given, takes_bools)
    found = function(*(operand.array for operand in operands))
    return result(np.asarray(found, dtype=object) if operands[0].array.dtype == object else found, operands)
