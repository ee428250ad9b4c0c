"""Evaluating operators at many samples, and hashing the results.

Nothing here is trusted. Reals are approximated by float64 and unbounded integers by int64, and what that gets wrong
the prover refutes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np

from rulewright.ir.dtypes import BFLOAT16, BOOL, INT64, INTEGER, REAL, DType
from rulewright.ir.numbers import Number
from rulewright.ir.term import Term
from rulewright.ops import COMPARISONS, NAMED
from rulewright.ops.record import Interval
from rulewright_verify.exhaustive import (
    SELECTING,
    WORD_OPERATORS,
    Lanes,
    Values,
    evaluate_lanes,
    storage,
    word_operation,
    wrapped,
)
from rulewright_verify.reference import approximate

# Reals that differ by less than this fraction are taken to be equal.
_NOISE = 1e-12
# The low bits of a real's 52 that are rounded away before it is hashed, since they hold that noise.
_DROPPED_BITS = 26


def numpy_type(dtype: DType) -> np.dtype[Any]:
    if dtype is REAL or dtype.is_float:
        return np.dtype({REAL: "float64", BFLOAT16: "float32"}.get(dtype, dtype.name))
    return storage(INT64 if dtype is INTEGER else dtype)


def column(numbers: Sequence[Number], dtype: DType) -> Values:
    """Elements of `dtype` as an array."""
    if dtype is INTEGER:
        return np.array([max(-(2**63), min(2**63 - 1, number)) for number in numbers], np.int64)
    return np.array([approximate(number) for number in numbers] if dtype is REAL else numbers, numpy_type(dtype))


def number(value: Any, dtype: DType) -> Number | None:
    """The element that a sampled value stands for, or None for a real that is no simple fraction."""
    if dtype is not REAL:
        exact: Number = value.item()
        return exact
    if not math.isfinite(value) or abs(value) > 1e6:
        return None
    guess = Fraction(float(value)).limit_denominator(1000)
    return guess if abs(guess - value) <= _NOISE * abs(value) else None


def _sum(x: Values, y: Values) -> Values:
    total = x + y
    return np.asarray(total * (np.abs(total) > _NOISE * np.abs(x)))


def _settled(x: Values) -> Values:
    """`x` with the noise taken off whole numbers and halves, where steps would magnify it."""
    near = np.rint(2 * x) / 2
    return np.where(np.abs(x - near) <= _NOISE * np.abs(x), near, x)


def _lies_in(domain: Interval, x: Values) -> Values:
    settled = _settled(x)
    return np.asarray(domain.covers(settled, settled))


def _extreme(pick: Callable[..., Values], zeros: Callable[..., Values]) -> Callable[..., Values]:
    def extreme(x: Values, y: Values) -> Values:
        bits = f"u{x.itemsize}"
        return np.where(x == y, zeros(x.view(bits), y.view(bits)).view(x.dtype), pick(x, y))

    return extreme


_LOW, _HIGH = _extreme(np.minimum, operator.or_), _extreme(np.maximum, operator.and_)
# What is the same for reals and floats: the records' kernels.
_KERNELS = {
    op.name: op.function for op in NAMED if op.family == "elementwise" and (op.numpy or op.own_kernel)
} | SELECTING
_FLOATS: dict[str, Callable[..., Values]] = {
    **_KERNELS,
    "minimum": _LOW,
    "maximum": _HIGH,
    "pow": lambda x, y: np.where(y == 2, x * x, np.power(x, y)),
    "relu": lambda x: _HIGH(x, np.zeros(1, x.dtype)),
    "clip": lambda x, low, high: _LOW(_HIGH(x, low), high),
}
_REALS: dict[str, Callable[..., Values]] = {
    **_KERNELS,
    **{name: lambda x, y, test=SELECTING[name]: test(_sum(x, -y), 0) for name in COMPARISONS},
    **{name: lambda x, then=_FLOATS[name]: then(_settled(x)) for name in ("floor", "ceil", "round", "log")},
    "add": _sum,
    "sub": lambda x, y: _sum(x, -y),
    "floordiv": lambda x, y: np.floor(_settled(x / y)),
    "tdiv": lambda x, y: np.trunc(_settled(x / y)),
    "mod": lambda x, y: _sum(x, -y * np.floor(_settled(x / y))),
    "tmod": lambda x, y: _sum(x, -y * np.trunc(_settled(x / y))),
    "pow": lambda x, y: np.power(x, _settled(y)),
}
_REAL_DOMAINS: dict[str, Callable[..., Values]] = {
    **dict.fromkeys(("div", "floordiv", "tdiv", "mod", "tmod"), lambda x, y: y != 0),
    **{op.name: partial(_lies_in, op.domain) for op in NAMED if op.domain},
    "pow": lambda x, y: (x > 0) | np.where(x == 0, y >= 0, _settled(y) % 1 == 0),
}


def rounded(values: Values, dtype: DType) -> Values:
    """Numbers as the nearest reals or floats."""
    values = values.astype(numpy_type(dtype), copy=False)
    if dtype is not BFLOAT16:
        return values
    bits = values.view(np.uint32)
    return np.where(np.isnan(values), values, ((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000).view(np.float32))


def step(node: Term, operands: Sequence[Values]) -> Lanes:
    """One elementwise operator, in any type."""
    op, dtype = node.op, node.dtype
    if op == "literal":
        return Lanes(column([node.value], dtype))
    source, word = node.args[0].dtype, INT64 if dtype is INTEGER else dtype
    if op == "cast" and (dtype is REAL or dtype.is_float):
        return Lanes(
            rounded(operands[0], dtype), np.isfinite(operands[0]) if dtype is REAL and source.is_float else None
        )
    if op == "cast" and dtype is not BOOL and (source is REAL or source.is_float):
        whole = np.trunc(_settled(operands[0]) if source is REAL else operands[0].astype(np.float64))
        return Lanes(wrapped(whole, word), (whole >= word.lowest) & (whole < word.highest + 1))
    if op != "cast" and source is REAL:
        return Lanes(_REALS[op](*operands), _REAL_DOMAINS[op](*operands) if op in _REAL_DOMAINS else None)
    if op != "cast" and source.is_float:
        values = _FLOATS[op](*operands)
        return Lanes(values if dtype is BOOL else rounded(values, dtype))
    if op not in WORD_OPERATORS:
        values = _KERNELS[op](*operands)
        return Lanes(values if dtype is BOOL else wrapped(values, word))
    lanes = word_operation(op, word, operands)
    return Lanes(lanes.values, operands[1] >= 0) if dtype is INTEGER and op in ("shl", "shr") else lanes


def is_true(test: Term, inputs: Mapping[Term, Lanes]) -> Values:
    """Where a condition is defined and true."""
    found = evaluate_lanes(test, inputs, step)
    return found.values if found.defined is None else found.values & found.defined


def canonical(values: Values, dtype: DType) -> Values:
    """Integers that are equal where the values are."""
    if values.dtype.kind != "f":
        return values
    bits = np.where(np.isnan(values), np.nan, values + 0.0 if dtype is REAL else values).view(f"i{values.itemsize}")
    return (bits + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS if dtype is REAL else bits


@cache
def _multipliers(count: int, stream: int) -> Values:
    return np.random.PCG64([count, stream]).random_raw(count) | np.uint64(1)


def hash_rows(rows: Values, stream: int = 0) -> Values:
    """64 bits for each row, whose length in bytes is a multiple of 8."""
    words = np.ascontiguousarray(rows).view(np.uint64)
    # A product carries only upward, so the high bits are folded down first: by an odd shift, or equal lanes cancel.
    mixed = words >> np.uint64(29)
    mixed ^= words
    return np.asarray(np.einsum("ij,j->i", mixed, _multipliers(words.shape[1], stream)))


def hash_inputs(columns: Sequence[Values], leaves: Sequence[Term]) -> Values:
    """64 bits for each input, from a column of values for each variable."""
    comparable = [canonical(values, leaf.dtype).astype(np.int64) for values, leaf in zip(columns, leaves, strict=True)]
    return hash_rows(np.stack(comparable, axis=1))


def fingerprints(lanes: Lanes, dtype: DType) -> Values:
    """A hash of each row's type, its values, and where it is undefined."""
    values = canonical(lanes.values, dtype)
    salt = _multipliers(1, int.from_bytes(dtype.name.encode()))
    if lanes.defined is None:
        return hash_rows(values) + salt
    return np.asarray(hash_rows(values * lanes.defined) + hash_rows(~lanes.defined, 1) + salt)
