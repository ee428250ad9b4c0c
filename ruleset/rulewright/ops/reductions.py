"""Operators along axes: reductions, which remove them, and scans, which keep them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rulewright.ir import shapes, sizes
from rulewright.ir.dtypes import INTEGER
from rulewright.ir.shapes import Args, Need
from rulewright.ir.sizes import is_run, lt
from rulewright.ir.term import Attrs, Dim, Shape, Term
from rulewright.ops.notation import Expr, Indexed, Operand, flat_position, loop, op, put, read, where
from rulewright.ops.record import AXES, AXIS, FRACTIONAL, KEEPDIMS, NUMERIC, Form, FormulaRule, Op, X

# Nanoseconds an element. A running total cannot be vectorised, and a sort has a logarithmic factor.
_PLAIN, _RUNNING, _SORTING = 0.15, 2.5, 16.0
_BOOL = frozenset({"bool"})


def _reduced(args: Args, attrs: Attrs, need: Need) -> Shape:
    keeps_all = attrs.keepdims and attrs.axis is None
    shape = shapes.fixed(args[0]) if keeps_all else args[0].shape
    axes = shapes.positions(shape, attrs.axis, need)
    return tuple(1 if at in axes else dim for at, dim in enumerate(shape) if attrs.keepdims or at not in axes)


def _reducing(step: str, needs_elements: bool = False) -> FormulaRule:
    def formula(args: Args, attrs: Attrs, need: Need) -> Indexed:
        x = args[0]
        for at in shapes.positions(x.shape, attrs.axis, need) if needs_elements else ():
            if not is_run(x.shape[at]):
                need(lt(0, x.shape[at]), "there is no min or max of nothing")
        return Indexed(_reduced(args, attrs, need), lambda i: loop(step, *_lane(x, attrs, i)))

    return formula


def _lane(x: Term, attrs: Attrs, i: tuple[Expr, ...]) -> tuple[list[Dim], Callable[[tuple[Expr, ...]], Expr]]:
    """The extents of the lane that gives the element `i` of a reduction, and its element at each position."""
    every = range(len(x.shape))
    axes = every if attrs.axis is None else attrs.axis
    others = [axis for axis in every if axis not in axes]
    kept = dict(zip(every if attrs.keepdims else others, i, strict=True))

    def element(k: tuple[Expr, ...]) -> Expr:
        index = kept | dict(zip(axes, k, strict=True))
        return read(x, [index[axis] for axis in every])

    return [x.shape[axis] for axis in axes], element


def _running(step: str) -> FormulaRule:
    def formula(args: Args, attrs: Attrs, need: Need) -> Indexed:
        def element(i: tuple[Expr, ...]) -> Expr:
            [axis] = attrs.axis or ()
            return loop(step, [i[axis] + 1], lambda k: read(args[0], put(i, axis, *k)))

        return Indexed(shapes.along(args, attrs, need), element)

    return formula


def _reduction(name: str, **fields: Any) -> Op:
    usual: dict[str, Any] = {
        "signature": (X, AXES, KEEPDIMS),
        "shape_rule": None if "formula" in fields else _reduced,
        "numpy": name,
        "cost": _PLAIN,
        "onnx": f"Reduce{name.capitalize()}",
        "torch": name,
        "pytensor": name,
    }
    return Op(name, "reduction", **usual | fields)


def _scan(name: str, **fields: Any) -> Op:
    usual: dict[str, Any] = {
        "shape_rule": None if "formula" in fields else shapes.along,
        "numpy": name,
        "cost": _RUNNING,
        "torch": name,
    }
    return Op(name, "scan", (X, AXIS), **usual | fields)


def _total(node: Term, of: Expr, keepdims: bool = False) -> Expr:
    return op("sum", of, axis=node.attrs.axis, keepdims=keepdims or node.attrs.keepdims)


def _kept(node: Term) -> Expr:
    """A reduction again, in a shape that broadcasts against its operand."""
    return op(node.op, *node.args, axis=node.attrs.axis, keepdims=node.attrs.axis is not None)


def _centred(node: Term, x: Operand) -> Expr:
    return x - op("mean", x, axis=node.attrs.axis, keepdims=node.attrs.axis is not None)


def _variance(node: Term, x: Expr) -> Expr:
    return op("mean", _centred(node, x) * _centred(node, x), axis=node.attrs.axis, keepdims=node.attrs.keepdims)


def _mean_tangent(node: Term, d: Expr) -> Expr:
    shape = node.args[0].shape
    count = sizes.product(shape[axis] for axis in shapes.positions(shape, node.attrs.axis, shapes.ignore))
    return _total(node, d) / (count if isinstance(count, int) else op("cast", count, dtype=node.dtype))


def _cumsum_transpose(node: Term, at: int, ct: Expr) -> Expr:
    axis = node.attrs.axis
    return op("flip", op("cumsum", op("flip", ct, axis=axis), axis=axis), axis=axis)


def _count(node: Term, x: Expr) -> Expr:
    return op("cast", _total(node, op("cast", op("ne", x, 0), dtype=INTEGER)), dtype=node.dtype)


def _first_extreme(step: str) -> FormulaRule:
    """The least position of an element that equals the minimum or maximum, or that is NaN, which equals nothing."""

    def formula(args: Args, attrs: Attrs, need: Need) -> Indexed:
        x = args[0]

        def element(i: tuple[Expr, ...]) -> Expr:
            extents, lane = _lane(x, attrs, i)

            def candidate(k: tuple[Expr, ...]) -> Expr:
                wins = op("eq", lane(k), loop(step, extents, lane))
                wins = op("or", wins, op("isnan", lane(k))) if x.dtype.is_float else wins
                return where(wins, flat_position(k, extents), sizes.product(extents))

            return loop("minimum", extents, candidate)

        return Indexed(_reducing(step, needs_elements=True)(args, attrs, need).shape, element)

    return formula


def _position_of(name: str, step: str) -> Op:
    def normal(args: Args, attrs: Attrs) -> Form:
        rank = args[0].rank
        if attrs.axis is not None and rank is not None and -rank <= attrs.axis[0] < rank:
            attrs = attrs._replace(axis=None if rank == 1 else (attrs.axis[0] % rank,))
        return name, args, attrs._replace(dtype=None if attrs.dtype is INTEGER else attrs.dtype)

    def formula(args: Args, attrs: Attrs, need: Need) -> Indexed:
        shape, element = _first_extreme(step)(args, attrs, need)
        return Indexed(shape, lambda i: op("cast", element(i), dtype=attrs.dtype or INTEGER))

    return _reduction(
        name, signature=(X, AXIS, KEEPDIMS), result="attrs", formula=formula, normal=normal, hideable=True,
        onnx=f"Arg{name[3:].title()}", torch=name, pytensor=name, flat=True, lanewise=True,
    )  # fmt: skip


_SYMMETRIC = {"ignores_order": True, "lanewise": True}
# fmt: off
RECORDS = [
    _reduction(
        "sum", accepts=NUMERIC, formula=_reducing("add"),
        accumulates=True, ring=True, linear=True, **_SYMMETRIC, continuous=True,
    ),
    _reduction("prod", formula=_reducing("mul"), cost=1.0, accumulates=True, ring=True, **_SYMMETRIC, continuous=True),
    _reduction(
        "mean", accepts=FRACTIONAL, definition=lambda node, x: _total(node, x) / _total(node, op("ones_like", x)),
        tangent=_mean_tangent, calls=2.2, partial=True, accumulates=True, linear=True, **_SYMMETRIC, continuous=True,
    ),
    _reduction(
        "variance", accepts=FRACTIONAL, definition=_variance, numpy="var", cost=_RUNNING, calls=7.0,
        tangent=lambda node, d: 2 * _mean_tangent(node, d * _centred(node, node.args[0])),
        onnx="", torch="var", pytensor="var", partial=True, accumulates=True, **_SYMMETRIC, continuous=True,
    ),
    _reduction(
        "min", formula=_reducing("minimum", needs_elements=True), torch="amin",
        moves=True, **_SYMMETRIC, continuous=True,
    ),
    _reduction(
        "max", formula=_reducing("maximum", needs_elements=True), torch="amax",
        moves=True, **_SYMMETRIC, continuous=True,
    ),
    _reduction(
        "sumsq", accepts=NUMERIC, definition=lambda node, x: _total(node, x * x), numpy="", cost=0.11, calls=0.6,
        tangent=lambda node, d: 2 * _total(node, d * node.args[0]),
        onnx="ReduceSumSquare", torch="", pytensor="", accumulates=True, ring=True, **_SYMMETRIC, continuous=True,
    ),
    _reduction(
        "nnz", result="attrs", definition=_count, exact_definition=True, numpy="count_nonzero",
        onnx="", torch="", pytensor="", flat=True, **_SYMMETRIC,
    ),
    _reduction("any", accepts=_BOOL, formula=_reducing("maximum"), onnx="ReduceMax", **_SYMMETRIC),
    _reduction("all", accepts=_BOOL, formula=_reducing("minimum"), onnx="ReduceMin", **_SYMMETRIC),
    _position_of("argmax", "maximum"),
    _position_of("argmin", "minimum"),
    _reduction(
        "logsumexp", accepts=FRACTIONAL, definition=lambda node, x: op("log", _total(node, op("exp", x))),
        tangent=lambda node, d: _total(node, d * op("exp", node.args[0] - _kept(node))),
        hideable=True, numpy="", own_kernel=True, cost=6.0, calls=8.0, onnx="ReduceLogSumExp", pytensor="logsumexp",
        partial=True, transcendental=True, accumulates=True, **_SYMMETRIC, continuous=True,
    ),
    _scan(
        "cumsum", accepts=NUMERIC, formula=_running("add"), transpose=_cumsum_transpose, onnx="CumSum",
        pytensor="cumsum", accumulates=True, ring=True, linear=True, continuous=True, lanewise=True,
    ),
    _scan(
        "cumprod", formula=_running("mul"), pytensor="cumprod", accumulates=True, ring=True, continuous=True,
        lanewise=True,
    ),
    _scan(
        "cummin", formula=_running("minimum"), numpy="minimum.accumulate", moves=True, continuous=True,
        lanewise=True,
    ),
    _scan(
        "cummax", formula=_running("maximum"), numpy="maximum.accumulate", moves=True, continuous=True,
        lanewise=True,
    ),
    _scan("sort", cost=_SORTING, pytensor="sort", moves=True, continuous=True, lanewise=True),
    _scan("argsort", result="attrs", cost=_SORTING, torch="", flat=True, lanewise=True),
    _scan(
        "softmax", accepts=FRACTIONAL,
        definition=lambda node, x: op("exp", x) / _total(node, op("exp", x), keepdims=True),
        tangent=lambda node, d: (d - _total(node, d * node, keepdims=True)) * node,
        numpy="", own_kernel=True, cost=6.0, calls=4.0, scipy="softmax", onnx="Softmax", pytensor="special.softmax",
        transcendental=True, accumulates=True, continuous=True, lanewise=True,
    ),
]
# fmt: on
