"""Inverses, determinants and factors. Each treats the last two axes as a matrix, and each matrix of a batch alone.

They have no index formula: every element of a result depends on a whole matrix.
"""

from __future__ import annotations

from typing import Any

from rulewright.ir import shapes, sizes
from rulewright.ir.shapes import Args, Need, ShapeRule
from rulewright.ir.term import Attrs, Shape, Term
from rulewright.ops.notation import op
from rulewright.ops.record import FRACTIONAL, Op, Parameter, X, Y
from rulewright.ops.structure import structure


def _square(x: Term, name: str, need: Need) -> Shape:
    if any(map(sizes.is_run, x.shape[-2:])):
        raise shapes.UnknownRankError
    need(len(x.shape) >= 2, f"`{name}` takes a matrix")
    need(sizes.eq(*x.shape[-2:]), f"the matrix of `{name}` is not square")
    return x.shape


def _matrix_for_each(name: str) -> ShapeRule:
    return lambda args, attrs, need: _square(args[0], name, need)


def _scalar_for_each(name: str) -> ShapeRule:
    return lambda args, attrs, need: _square(args[0], name, need)[:-2]


def _solve(args: Args, attrs: Attrs, need: Need) -> Shape:
    """As in NumPy 2, the right-hand side is a vector only at rank 1. So the shape is that of `inv(x) @ y`."""
    a, b = _square(args[0], "solve", need), args[1].shape
    need(bool(b), "`solve` does not take a scalar")
    if any(map(sizes.is_run, b[-2:])):
        raise shapes.UnknownRankError
    need(sizes.eq(a[-1], b[-2:][0]), "the operands of `solve` differ in their number of rows")
    return (*shapes.broadcast(a[:-2], b[:-2], need), *b[-2:])


def _record(name: str, shape_rule: ShapeRule, *signature: Parameter, **fields: Any) -> Op:
    usual: dict[str, Any] = {"numpy": f"linalg.{name}", "torch": "", "pytensor": "", "continuous": True}
    fixed: dict[str, Any] = {"accepts": FRACTIONAL, "hideable": True, "accumulates": True, "stacked": True}
    return structure(name, None, *signature, shape_rule=shape_rule, **fixed, **usual | fields)


RECORDS = [
    _record("inv", _matrix_for_each("inv"), X, partial=True),
    _record("solve", _solve, X, Y, partial=True),
    _record("det", _scalar_for_each("det"), X),
    # The second result of `slogdet`, which stays in range where the determinant does not.
    _record(
        "logabsdet",
        _scalar_for_each("logabsdet"),
        X,
        numpy="",
        own_kernel=True,
        partial=True,
        transcendental=True,
        definition=lambda node, x: op("log", op("abs", op("det", x))),
    ),
    _record("cholesky", _matrix_for_each("cholesky"), X, partial=True),
    _record("spd", _scalar_for_each("spd"), X, result="bool", numpy="", own_kernel=True, continuous=False),
]
