"""Inverses, determinants and factors. Each treats the last two axes as a matrix, and each matrix of a batch alone.

They have no index formula: every element of a result depends on a whole matrix.
"""

from __future__ import annotations

from typing import Any

from rulewright.ir import shapes, sizes
from rulewright.ir.shapes import Args, Need, ShapeRule
from rulewright.ir.term import Attrs, Shape, Term
from rulewright.ops.notation import Expr, Operand, op
from rulewright.ops.record import FRACTIONAL, Op, Parameter, X, Y
from rulewright.ops.structure import structure, summed_to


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


def _turned(x: Operand) -> Expr:
    return op("swapaxes", x, axis=(-2, -1))


def _inv_tangent(node: Term, d: Expr) -> Expr:
    return op("neg", op("matmul", op("matmul", node, d), node))


def _solve_tangent(node: Term, da: Expr, db: Expr) -> Expr:
    a, b = node.args
    if len(b.shape) > 1 or len(a.shape) == 2:
        return op("solve", a, db - op("matmul", da, node))
    # A stack of vectors would be read as a matrix, so each becomes a column.
    right = op("reshape", db, *b.shape, 1) - op("matmul", da, op("reshape", node, *node.shape, 1))
    return op("reshape", op("solve", a, right), *node.shape)


def _solve_transpose(node: Term, at: int, ct: Expr) -> Operand:
    """For the right-hand side, in the shapes that the tangent gives it."""
    return summed_to(op("solve", _turned(node.args[0]), ct), node.shape, node.args[1].shape)


def _logabsdet_tangent(node: Term, d: Expr) -> Expr:
    return op("sum", d * _turned(op("inv", node.args[0])), axis=(-2, -1))


def _cholesky_tangent(node: Term, d: Expr) -> Expr:
    """`inv(L) @ dA @ inv(L).T` is the sum of the lower triangular `inv(L) @ dL` and its transpose."""
    symmetric = op("tril", d, 0) + _turned(op("tril", d, -1))
    inner = op("solve", node, _turned(op("solve", node, symmetric)))
    return op("matmul", node, op("tril", inner, 0) + op("tril", inner, -1)) / 2


def _record(name: str, shape_rule: ShapeRule, *signature: Parameter, **fields: Any) -> Op:
    usual: dict[str, Any] = {"numpy": f"linalg.{name}", "pytensor": f"linalg.{name}", "continuous": True}
    fixed: dict[str, Any] = {"accepts": FRACTIONAL, "hideable": True, "accumulates": True, "stacked": True}
    return structure(name, None, *signature, shape_rule=shape_rule, **fixed, **usual | fields)


RECORDS = [
    _record("inv", _matrix_for_each("inv"), X, tangent=_inv_tangent, partial=True),
    _record("solve", _solve, X, Y, tangent=_solve_tangent, transpose=_solve_transpose, partial=True),
    _record("det", _scalar_for_each("det"), X, onnx="Det", tangent=lambda node, d: _logabsdet_tangent(node, d) * node),
    # The second result of `slogdet`, which stays in range where the determinant does not.
    _record(
        "logabsdet",
        _scalar_for_each("logabsdet"),
        X,
        numpy="",
        torch="",
        pytensor="",
        own_kernel=True,
        partial=True,
        transcendental=True,
        definition=lambda node, x: op("log", op("abs", op("det", x))),
        tangent=_logabsdet_tangent,
    ),
    _record("cholesky", _matrix_for_each("cholesky"), X, tangent=_cholesky_tangent, partial=True),
    _record(
        "spd",
        _scalar_for_each("spd"),
        X,
        result="bool",
        numpy="",
        own_kernel=True,
        torch="",
        pytensor="",
        continuous=False,
    ),
]
