"""A worst-case bound on the error of evaluating a term in float32.

Each node has a float64 value, a bound on its error, and a scale, which is at least its size. A sum is charged for the
size of its terms, not of its result, as in the classical bounds that hold for any order of summation. The scale of a
product or contraction is that of the same one on absolute values. It drops back to the actual size at `+` and `-`,
which is what lets `(x - y) ** 2` keep the accuracy that its expansion loses.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulewright.ir.dtypes import FLOAT64
from rulewright.ir.formula import formula_in
from rulewright.ir.term import Attrs, Term, walk
from rulewright.ops import OPS
from rulewright.ops.build import apply, array_count, make, rebuild, transform
from rulewright_verify.reference import Array, approximate, evaluate
from rulewright_verify.reference.scalars import operations

Floats = NDArray[np.float64]
# The most that float32 rounds by, relative to a value, and its least value.
UNIT = 2.0**-24
UNDERFLOW = 2.0**-149
# Library functions are good to a few units in the last place.
_FUNCTION_UNITS = 4
# These never round.
_EXACT = frozenset({"neg", "abs", "sign", "floor", "ceil", "round", "relu", "minimum", "maximum", "clip"})
_SUMS: dict[str, Any] = {"sum": np.sum, "cumsum": np.cumsum}
_PRODUCTS: dict[str, Any] = {"prod": np.prod, "cumprod": np.cumprod}
_FACTORING = frozenset({"inv", "solve", "det", "logabsdet", "cholesky"})
# These must be written out first, with `expand`.
WRITTEN_OUT = ("call", "mean", "variance", "sumsq", "nnz")


class Bound(NamedTuple):
    value: Floats
    error: Floats
    scale: Floats


def as_floats(array: Array) -> Floats:
    return np.array([approximate(0 if x is None else x) for x in array.flat], np.float64).reshape(array.shape)


def error_bound(term: Term, known: dict[Term, Array]) -> Floats:
    """The bound for each element of a float64 term, from the values of its nodes. It is infinite where none exists."""
    bounds: dict[Term, Bound] = {}
    with np.errstate(all="ignore"):
        for node in walk(term):
            value = as_floats(known[node])
            error, scale = _node(node, value, [bounds[arg] for arg in node.args], known)
            error = np.where(np.isnan(error) | ~np.isfinite(value), np.inf, error)
            bounds[node] = Bound(value, error, np.abs(value) if scale is None else np.broadcast_to(scale, value.shape))
    return bounds[term].error


def _node(node: Term, value: Floats, args: list[Bound], known: dict[Term, Array]) -> tuple[Any, Any]:
    """The error, and the scale if it is more than the size."""
    family, op = OPS[node.op].family, node.op
    if op == "literal" and node.dtype is FLOAT64:
        return np.abs(value - value.astype(np.float32)), None
    if family in ("leaf", "query") or op in ("zeros_like", "ones_like") or not array_count(node):
        return 0.0, None
    if op in ("add", "sub") and node.dtype is FLOAT64:
        return args[0].error + args[1].error + UNIT * (args[0].scale + args[1].scale), None
    if op in ("mul", "matmul", "outer") and node.dtype is FLOAT64:
        return _product(op, *args)
    if op == "where":
        p, x, y = args
        either = np.abs(x.value - y.value) + np.maximum(x.error, y.error)
        return np.where(p.error > 0, either, np.where(p.value, x.error, y.error)), np.where(p.value, x.scale, y.scale)
    if op == "neg":
        return args[0].error, args[0].scale
    if family == "elementwise":
        return _elementwise(node, value, args), None
    if op == "trace":
        return args[0].error.trace() + UNIT * len(args[0].value) * args[0].scale.trace(), args[0].scale.trace()
    if op in _FACTORING:
        return _factored(op, value, *args)
    record = OPS[op]
    if family == "structure" and record.linear and not record.accumulates:
        return _applied(node, [arg.error for arg in args], known), _applied(node, [arg.scale for arg in args], known)
    never_rounds = record.moves or record.flat or node.dtype is not FLOAT64
    if op in (*_SUMS, *_PRODUCTS, "softmax") or (family in ("reduction", "scan") and never_rounds):
        return _along(node, value, args[0])
    return _by_trial(node, value, args, known)


def _product(op: str, x: Bound, y: Bound) -> tuple[Floats, Floats]:
    times: Any = {"mul": np.multiply, "matmul": np.matmul, "outer": np.outer}[op]
    roundings = x.value.shape[-1] if op == "matmul" else 1
    scale = times(x.scale, y.scale)
    carried = times(x.scale, y.error) + times(x.error, y.scale + y.error)
    return carried + roundings * (UNIT * scale + UNDERFLOW), scale


def _factored(op: str, value: Floats, a: Bound, b: Bound | None = None) -> tuple[Any, Any]:
    """A factorisation is exact for a matrix a few roundings away. The inverse says how far that moves the result."""
    rows = a.value.shape[-1]
    # NumPy factors in float64, and that error does not spare the small elements.
    moved = a.error + rows * (UNIT * a.scale + 2.0**-53 * a.scale.max(initial=0))
    try:
        inverse = np.abs(np.linalg.inv(value if op == "cholesky" else a.value))
    except np.linalg.LinAlgError:
        return np.inf, None
    gain = inverse @ moved @ inverse.mT if op == "cholesky" else inverse @ moved
    # The bounds are of first order, and say nothing of a matrix that its error could make singular.
    is_far = gain.sum(axis=(-2, -1), keepdims=True) < 0.5
    own = UNIT * np.abs(value) + UNDERFLOW
    if op in ("det", "logabsdet"):
        relative = np.where(is_far[..., 0, 0], np.trace(gain, axis1=-2, axis2=-1), np.inf)
        return own + relative * (np.abs(value) if op == "det" else 1), None
    if b is None:
        return own + np.where(is_far, np.abs(value) @ gain if op == "cholesky" else gain @ inverse, np.inf), None
    x, error, scale = (y[..., None] if b.value.ndim == 1 else y for y in (np.abs(value), b.error, b.scale))
    carried = np.where(is_far, gain @ x + inverse @ (error + rows * UNIT * scale), np.inf)
    return own + carried.reshape(value.shape), (inverse @ scale).reshape(value.shape)


def _elementwise(node: Term, value: Floats, args: list[Bound]) -> Any:
    """How far the result moves when each operand goes to either end of its range, and then one rounding."""
    units = 0 if node.op in _EXACT or node.dtype is not FLOAT64 else 1
    units *= _FUNCTION_UNITS if OPS[node.op].transcendental else 1
    own = units * (UNIT * np.abs(value) + UNDERFLOW)
    if not any(arg.error.any() for arg in args):
        return own
    if node.op == "cast":
        return own + (args[0].error if node.dtype is FLOAT64 else np.where(args[0].error > 0, np.inf, 0))
    if node.op in ("sin", "cos"):
        return own + args[0].error
    if node.args[0].dtype is not FLOAT64:
        return np.where(sum(arg.error for arg in args) > 0, np.inf, 0)
    function = np.frompyfunc(operations(FLOAT64)[node.op], len(args), 1)
    ends = [(arg.value - arg.error, arg.value + arg.error) if arg.error.any() else (arg.value,) for arg in args]
    moved = np.max([np.abs(np.asarray(function(*corner), np.float64) - value) for corner in product(*ends)], axis=0)
    if node.op in ("div", "floordiv", "tdiv"):
        moved = np.where(args[1].error >= np.abs(args[1].value), np.inf, moved)
    if node.op in ("eq", "ne"):
        moved = np.abs(args[0].value - args[1].value) < args[0].error + args[1].error
    return own + moved


def _applied(node: Term, arrays: list[Floats], known: dict[Term, Array]) -> Floats:
    """The operator of a node, on other arrays."""
    given = {arg: known[arg] for arg in node.args}
    pairs = zip(node.args[: array_count(node)], arrays, strict=False)
    given.update((arg, np.asarray(array).astype(object)) for arg, array in pairs if arg.dtype is FLOAT64)
    return as_floats(evaluate(node, {}, known=given))


def _by_trial(node: Term, value: Floats, args: list[Bound], known: dict[Term, Array]) -> tuple[Any, Any]:
    """For a formula, or any operator with no analysis here: how far it moves when its operands grow by their errors.

    A generator is charged for the size of its terms. A `+` inside a formula is not, which errs towards `risky`.
    """
    if node.op == "fromfunction":
        formula = formula_in(node)
        node = make(node.op, node.args, Attrs(data=replace(formula, body=transform(formula.body, _with_sizes))))
    # So is any other sum of products, such as a convolution.
    is_sum = OPS[node.op].ring or OPS[node.op].linear
    bases = [arg.scale if is_sum else arg.value for arg in args]
    scale = np.abs(_applied(node, bases, known))
    moved = [base + np.copysign(arg.error, base) for base, arg in zip(bases, args, strict=True)]
    grown = np.abs(_applied(node, moved, known))
    roundings = _FUNCTION_UNITS + max((arg.value.size for arg in args), default=0)
    return np.abs(grown - scale) + roundings * (UNIT * scale + UNDERFLOW), np.maximum(scale, np.abs(value))


def _with_sizes(part: Term) -> Term:
    if part.op == "generator" and part.name == "sum" and part.dtype is FLOAT64:
        return rebuild(part, (apply("abs", part.args[0]), *part.args[1:]))
    return part


def _along(node: Term, value: Floats, x: Bound) -> tuple[Any, Any]:
    scan = OPS[node.op].family == "scan"
    axes: dict[str, Any] = {"axis": node.axis} if scan else {"axis": node.attrs.axis, "keepdims": node.attrs.keepdims}
    count = x.value.shape[node.axis] if scan else x.value.size // max(value.size, 1)
    rounding = count * UNIT * (node.dtype is FLOAT64)
    if node.op in _SUMS:
        scale = _SUMS[node.op](x.scale, **axes)
        return _SUMS[node.op](x.error, **axes) + rounding * scale, scale
    if node.op in _PRODUCTS:
        scale, most = (_PRODUCTS[node.op](y, **axes) for y in (x.scale, x.scale + x.error))
        return most - scale + rounding * most + count * UNDERFLOW, scale
    worst = np.max(x.error, initial=0, **{**axes, "keepdims": scan or node.attrs.keepdims})
    if node.op == "softmax":
        shift = np.max(x.value, node.axis, keepdims=True, initial=-np.inf) - x.value
        slack = np.expm1(2 * (worst + UNIT * shift)) + rounding + 2 * _FUNCTION_UNITS * UNIT
        return np.fmin(value * slack, 1) + UNDERFLOW, None
    return (np.where(worst > 0, np.inf, 0) if OPS[node.op].flat else worst), None
