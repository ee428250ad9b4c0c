"""torch's type promotion, spelled out as casts, for types that are known and for those that are not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from rulewright.engines.terms import DeclinedError, ranked
from rulewright.engines.torch import ENGINE
from rulewright.ir.dtypes import BOOL, FLOATS, FOREIGN, INT64, DType, one_of
from rulewright.ir.term import Term, literal
from rulewright.ops import OPS
from rulewright.ops.build import cast

_OURS = {getattr(torch, dtype.name): dtype for dtype in ENGINE.types}
_FAMILIES = {
    "any": ENGINE.types,
    "number": tuple(dtype for dtype in ENGINE.types if dtype is not BOOL),
    "float": FLOATS,
}
# Every integer type holds the whole numbers from 0 up to below this. Negative ones do no harm where results wrap.
_SMALL = 128


def our_type(dtype: Any) -> DType:
    return _OURS.get(dtype, FOREIGN) if isinstance(dtype, torch.dtype) else FOREIGN


def torch_type(dtype: DType) -> Any:
    if dtype not in ENGINE.types:
        raise DeclinedError(f"torch has no type {dtype}")
    return getattr(torch, dtype.name)


def unknown_type(family: str, origin: str) -> DType:
    """The type of the node named `origin`, or what that becomes when it is promoted to a number or a float."""
    return one_of(f"{family}#{origin.rpartition('#')[2]}", _FAMILIES[family])


def is_float(dtype: DType) -> bool:
    """Whether this is certain."""
    return dtype.is_float and not dtype.may_wrap


def makes_floats(op: str) -> bool:
    return "float" in OPS[op].accepts and "int" not in OPS[op].accepts


def tensor(given: Any) -> Term:
    if not isinstance(given, Term) or given.dtype is FOREIGN:
        raise DeclinedError("it is not known to be a tensor of a type that rules have")
    return given


def converted(given: Any, dtype: Any) -> Term:
    if our_type(dtype) is FOREIGN:
        raise DeclinedError("no rule has this type")
    return cast(tensor(given), our_type(dtype))


def is_exact_number(op: str, value: Any, dtype: DType) -> bool:
    """Whether torch takes a Python number beside a tensor of `dtype` for that number as a `dtype`."""
    if dtype.members:
        low = -_SMALL if op in ("add", "sub", "mul") else -1
        return not dtype.may_wrap or (low < value < _SMALL and value == int(value))
    if dtype.is_float:
        # Beside 16-bit floats the number keeps 32 bits.
        return dtype.bits > 16 or value != value or literal(value, dtype).value == value
    return value in (0, 1) if dtype is BOOL else bool(dtype.lowest <= value <= dtype.highest and value == int(value))


def number(value: Any, dtype: DType, op: str = "") -> Term:
    if not isinstance(value, int | float) or dtype is FOREIGN or not is_exact_number(op, value, dtype):
        raise DeclinedError("it is not a number of this type")
    return literal(value, dtype)


def promoted(op: str, given: Sequence[Any]) -> list[Term]:
    """Tensors and Python numbers in the type that torch computes in."""
    numbers = [x for x in given if isinstance(x, int | float)]
    dtype = _common_type([tensor(x) for x in given if not isinstance(x, int | float)])
    may_be_bool = dtype is BOOL or BOOL in dtype.members
    if not is_float(dtype) and (makes_floats(op) or any(isinstance(x, float) for x in numbers)):
        dtype = unknown_type("float", dtype.name) if dtype.members else our_type(torch.get_default_dtype())
    elif may_be_bool and any(not isinstance(x, bool) for x in numbers):
        dtype = unknown_type("number", dtype.name) if dtype.members else INT64
    elif may_be_bool and "bool" not in OPS[op].accepts:
        if op not in ("neg", "sub", "abs", "relu", "floor", "ceil", "round", "matmul") or dtype is BOOL:
            raise DeclinedError("arithmetic on bools saturates")
        # The program would not run on bools, so this converts nothing.
        dtype = unknown_type("number", dtype.name)
    return [number(x, dtype, op) if isinstance(x, int | float) else cast(x, dtype) for x in given]


def _common_type(tensors: Sequence[Term]) -> DType:
    """What tensors are promoted to. One of rank 0 counts for less."""
    if len({x.dtype for x in tensors}) == 1:
        return tensors[0].dtype
    if len(tensors) != 2:
        raise DeclinedError("the types differ")
    dtype = our_type(
        torch.result_type(*(torch.empty((0,) * len(ranked(x)), dtype=torch_type(x.dtype)) for x in tensors))
    )
    if dtype.is_float and dtype.bits == 16 and any(not x.shape and x.dtype is not dtype for x in tensors):
        raise DeclinedError("beside 16-bit floats a scalar keeps 32 bits")
    return dtype


def accumulated(op: str, given: Any, dtype: Any) -> Term:
    """The operand of a reduction or a scan. Sums and products of integers are taken in 64 bits."""
    x = tensor(given)
    if dtype is not None:
        return converted(x, dtype)
    if OPS[op].moves or (is_float(x.dtype) and op not in ("any", "all")):
        return x
    if x.dtype.members and makes_floats(op):
        return cast(x, unknown_type("float", x.dtype.name))
    if x.dtype.members or (x.dtype.name == "uint8" and op in ("any", "all")):
        raise DeclinedError("the type of the result is not known")
    return cast(x, BOOL if op in ("any", "all") else INT64)
