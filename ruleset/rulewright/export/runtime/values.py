"""Element types, and constants as NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

Value: TypeAlias = "np.ndarray[Any, Any]"
FLOAT_PRECISION = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}
INTEGER_TYPES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
MACHINE_TYPES = (*FLOAT_PRECISION, *INTEGER_TYPES, "bool")
# A type that is not known is written as one of these, `#` and a number. Equal text means an equal type.
_TYPE_FAMILIES = {
    "float": tuple(FLOAT_PRECISION),
    "number": (*FLOAT_PRECISION, *INTEGER_TYPES[:5]),
    "any": (*FLOAT_PRECISION, *INTEGER_TYPES[:5], "bool"),
}
# A computed constant with more elements than this is left to the engine.
FOLD_LIMIT = 2**16


def possible_types(dtype: str) -> tuple[str, ...]:
    return _TYPE_FAMILIES[dtype.partition("#")[0]] if "#" in dtype else (dtype,)


def is_float(dtype: str) -> bool:
    return dtype in FLOAT_PRECISION or dtype.startswith("float#")


def may_be_integer(dtype: str) -> bool:
    return any(name in INTEGER_TYPES for name in possible_types(dtype))


def as_type(value: Any, dtype: str) -> Value:
    """`value` rounded or wrapped. bfloat16 is held in float32, and an unknown type in 64 bits."""
    if dtype not in MACHINE_TYPES:
        return np.asarray(value, np.float64 if is_float(dtype) else np.int64)
    with np.errstate(all="ignore"):
        if isinstance(value, int) and dtype in INTEGER_TYPES:
            value = np.uint64(value % 2**64)
        result = np.asarray(value).astype("float32" if dtype == "bfloat16" else dtype)
        if dtype != "bfloat16":
            return result
        bits = result.view(np.uint32).astype(np.uint64)
        rounded = np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16).astype(np.uint32).view(np.float32)
        return np.where(np.isnan(result), result, rounded)


def literal_value(text: str, dtype: str) -> Value:
    """The number that a rule writes as `text`."""
    if text in ("True", "False"):
        return as_type(text == "True", dtype)
    if text in ("nan", "inf", "-inf", "-0.0"):
        return as_type(float(text), dtype)
    exact = Fraction(text)
    return as_type(float(exact) if is_float(dtype) else int(exact), dtype)


def same_number(a: Any, b: Any, signed_zero: bool) -> bool:
    x, y = a.item(), b.item()
    if x != x or y != y:
        return bool(x != x and y != y)
    return bool(x == y) and not (signed_zero and math.copysign(1, x) != math.copysign(1, y))


def only_element(value: Value) -> Value | None:
    """The one number that fills an array, if there is one."""
    if not value.size or value.flat[0].tobytes() != value.flat[value.size - 1].tobytes():
        return None
    first = np.asarray(value.flat[0])
    return first if value.tobytes() == first.tobytes() * value.size else None


def _truncated(x: Value, y: Value) -> Value:
    return np.asarray((x - np.fmod(x, y)) // y)


def _minimum(x: Value, y: Value) -> Value:
    """NumPy gives either zero. The rule language puts -0.0 below 0.0."""
    return np.where((x == y) & np.signbit(x), x, np.where(x == y, y, np.minimum(x, y)))


def _maximum(x: Value, y: Value) -> Value:
    return np.where((x == y) & np.signbit(x), y, np.where(x == y, x, np.maximum(x, y)))


# Only what every engine computes to the same bits.
_FOLDS: dict[str, Callable[..., Any]] = {
    **{op: getattr(np, op) for op in ("add", "abs", "floor", "ceil", "sqrt", "isnan", "isfinite", "where")},
    **{op: getattr(np, op) for op in ("sign", "round", "mod")},
    **{"minimum": _minimum, "maximum": _maximum},
    **{"sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative, "not": np.invert},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"floordiv": np.floor_divide, "tmod": np.fmod, "tdiv": _truncated, "cast": np.asarray},
    "relu": lambda x: _maximum(x, np.zeros_like(x)),
    "clip": lambda x, low, high: _minimum(_maximum(x, low), high),
}
DIVISIONS = ("floordiv", "mod", "tdiv", "tmod")


def fold(op: str, operands: list[Value], source: str, dtype: str) -> Value | None:
    """An elementwise operator on constants of the type `source`, or None if its result is not certain."""
    if op == "pow" and operands[1].ndim == 0 and operands[1] == 2:
        op, operands = "mul", [operands[0]] * 2
    if op not in _FOLDS or (op in DIVISIONS and (is_float(source) or not operands[1].all())):
        return None
    if "#" in source + dtype and op not in ("add", "sub", "mul", "neg", "div"):
        return None
    with np.errstate(all="ignore"):
        result = as_type(_FOLDS[op](*operands), dtype)
        if op == "cast" and is_float(source) and dtype in INTEGER_TYPES:
            return result if np.array_equal(result, np.trunc(operands[0])) else None
    return result
