"""Element types. There is one object for each, so they compare with `is`."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from rulewright.errors import RulewrightError, nearest

Kind = Literal["real", "integer", "int", "uint", "float", "bool", "weak", "foreign", "vector"]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. For floats, `precision` counts the significand's bits, the hidden one included.

    A type with `members` is one of them, and it is not known which: see `one_of`.
    """

    name: str
    kind: Kind
    bits: int = 0
    precision: int = 0
    members: tuple[DType, ...] = ()

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.name.upper() if self.kind == "vector" else (dtype_named, (self.name,))

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_word(self) -> bool:
        """Whether this is a wrapping integer type."""
        return self.kind in ("int", "uint")

    @property
    def may_wrap(self) -> bool:
        """Whether this is a wrapping integer type, or may turn out to be one."""
        return self.is_word or any(member.is_word for member in self.members)

    @property
    def is_integral(self) -> bool:
        return self.kind in ("integer", "int", "uint")

    @property
    def lowest(self) -> int:
        """The least value of a wrapping integer type."""
        return -(1 << self.bits - 1) if self.kind == "int" else 0

    @property
    def highest(self) -> int:
        """The greatest value of a wrapping integer type."""
        return self.lowest + (1 << self.bits) - 1

    @property
    def max_exponent(self) -> int:
        """The exponent of a float type's largest finite value."""
        return (1 << self.bits - self.precision - 1) - 1

    @property
    def counting(self) -> DType:
        """The type that counts and sums of bools have when this is the domain."""
        return INTEGER if self is BOOL else self


REAL = DType("real", "real")
INTEGER = DType("integer", "integer")
BOOL = DType("bool", "bool")
FLOAT16 = DType("float16", "float", 16, 11)
BFLOAT16 = DType("bfloat16", "float", 16, 8)
FLOAT32 = DType("float32", "float", 32, 24)
FLOAT64 = DType("float64", "float", 64, 53)
FLOATS = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
# The type of a literal that has not met a neighbour yet. It never leaves the parser.
WEAK = DType("weak", "weak")
# The type of an engine's value that no operator takes, such as a string, a complex array or a tuple.
FOREIGN = DType("foreign", "foreign")
# The types of what has an entry for each axis: see `ir.vectors`. FLAGS are conditions. They are pickled by name.
INDICES, PERMUTATION, AXIS_SET, FLAGS = (DType(n, "vector") for n in ("indices", "permutation", "axis_set", "flags"))

_WORDS = [DType(f"int{n}", "int", n) for n in range(1, 65)] + [DType(f"uint{n}", "uint", n) for n in range(1, 65)]
_BY_NAME = {dtype.name: dtype for dtype in (REAL, INTEGER, BOOL, *FLOATS, *_WORDS)}
_SPELLINGS = {
    "reals": "real",
    "integers": "integer",
    "boolean": "bool",
    "bool_": "bool",
    "half": "float16",
    "double": "float64",
}
_PREFIXES = {"f": "float", "fp": "float", "bf": "bfloat", "i": "int", "u": "uint"}


@cache
def one_of(name: str, members: tuple[DType, ...]) -> DType:
    """The unknown type of this name, among members that include floats. It equals no type but itself.

    It is treated as a float, since floats call for the most care, and its literals are held as float64.
    """
    return replace(FLOAT64, name=name, members=members)


def _full_name(name: str) -> str:
    key = _SPELLINGS.get(name.lower(), name.lower())
    short = re.fullmatch(r"(f|fp|bf|i|u)(\d+)", key)
    return _PREFIXES[short[1]] + short[2] if short else key


def find_dtype(name: str) -> DType | None:
    return _BY_NAME.get(_full_name(name))


def dtype_named(name: str) -> DType:
    """The type called `name`, in any case. Short forms such as `f32`, `i8` and `u4` are understood."""
    key = _full_name(name)
    if key in _BY_NAME:
        return _BY_NAME[key]
    choices = "use real, integer, bool, intN or uintN (N in 1..64), float16, bfloat16, float32 or float64"
    common = [known for known, dtype in _BY_NAME.items() if dtype.bits in (0, 8, 16, 32, 64)]
    remedy = choices if re.fullmatch(r"(u?int|float)\d*", key) else nearest(key, common, choices)
    raise RulewrightError(f"unknown type `{name}`", remedy)


INT64 = dtype_named("int64")
