"""The derivatives of array operators that need more than the notation of their records can say.

Each takes the node and one tangent an array operand, and gives a term that is linear in the tangents.
"""

from __future__ import annotations

from collections.abc import Callable

from rulewright.autodiff.algebra import Algebra
from rulewright.autodiff.gathering import along, numbered, position_type
from rulewright.ir import sizes
from rulewright.ir.term import Term, literal
from rulewright.ops.build import apply, cast
from rulewright.ops.gathers import along_axis
from rulewright.ops.labelled import broadcast
from rulewright.ops.structure import block_of, padded


def reduced_axes(node: Term) -> tuple[int, ...]:
    return tuple(range(len(node.args[0].shape))) if node.attrs.axis is None else node.attrs.axis


def _kept(algebra: Algebra, node: Term, value: Term) -> Term:
    """A result of the reduction `node`, shaped to broadcast against its operand."""
    axes = reduced_axes(node)
    shape = tuple(1 if axis in axes else dim for axis, dim in enumerate(node.args[0].shape))
    return algebra.reshape(value, shape) if value.shape else value


def _sum(algebra: Algebra, node: Term, term: Term) -> Term:
    return algebra.linear("sum", term, axis=node.attrs.axis, keepdims=node.attrs.keepdims)


def _extreme(algebra: Algebra, node: Term, d: Term) -> Term:
    """Elements that tie share the derivative equally."""
    chosen = apply("eq", node.args[0], _kept(algebra, node, node))
    return algebra.div(_sum(algebra, node, algebra.kink(chosen, d)), _sum(algebra, node, cast(chosen, d.dtype)))


def _shifted(algebra: Algebra, x: Term, by: int, fill: int, axis: int) -> Term:
    """`x` moved `by` places up an axis, or down it if that is negative."""
    before, after, length = max(by, 0), max(-by, 0), x.shape[axis]
    longer = padded(x, before, after, axis, fill)
    return algebra.realise(block_of(longer, after, length, sizes.add(length, abs(by)), axis))


def _prod(algebra: Algebra, node: Term, d: Term) -> Term:
    """Each element meets the product of the others. That is not `out / x`, which fails at a zero."""
    x = node.args[0]
    for axis in reduced_axes(node):
        before = _shifted(algebra, apply("cumprod", x, axis=axis), 1, 1, axis)
        backward = apply("flip", apply("cumprod", apply("flip", x, axis=axis), axis=axis), axis=axis)
        others = algebra.mul(before, _shifted(algebra, backward, -1, 1, axis))
        d = algebra.linear("sum", algebra.mul(d, others), axis=axis, keepdims=True)
        x = apply("prod", x, axis=axis, keepdims=True)
    return algebra.reshape(d, node.shape)


def _cumprod(algebra: Algebra, node: Term, d: Term) -> Term:
    """Solves t[i] = x[i] * t[i - 1] + out[i - 1] * d[i] by doubling, with no division."""
    x, axis = node.args[0], node.axis
    length = x.shape[axis]
    if not isinstance(length, int):
        return _cumprod_of_any_length(algebra, node, d)
    tangent, step = algebra.mul(d, _shifted(algebra, node, 1, 1, axis)), 1
    while step < length:
        tangent = algebra.add(tangent, algebra.mul(_shifted(algebra, tangent, step, 0, axis), x))
        x, step = algebra.mul(x, _shifted(algebra, x, step, 1, axis)), 2 * step
    return tangent


def _cumprod_of_any_length(algebra: Algebra, node: Term, d: Term) -> Term:
    """Along a new axis, each element in turn is left out of the products."""
    x, axis = node.args[0], node.axis
    counter = apply("arange", x.shape[axis])
    at, left_out = (along(algebra, counter, each, len(x.shape) + 1) for each in (axis + 1, axis))
    rows = algebra.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
    products = apply("cumprod", apply("where", apply("eq", at, left_out), literal(1, x.dtype), rows), axis=axis + 1)
    columns = algebra.reshape(d, (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
    return algebra.linear("sum", algebra.select(apply("ge", at, left_out), algebra.mul(columns, products)), axis=axis)


def _taken(algebra: Algebra, d: Term, chosen: Term, axis: int) -> Term:
    """NumPy's `take_along_axis`."""
    return algebra.realise(along_axis(d, d.shape, chosen, axis))


def _sort(algebra: Algebra, node: Term, d: Term) -> Term:
    return _taken(algebra, d, apply("argsort", node.args[0], axis=node.axis, dtype=position_type(algebra)), node.axis)


def _running_extreme(algebra: Algebra, node: Term, d: Term) -> Term:
    """Of elements that tie, the last takes the derivative."""
    counter = along(algebra, numbered(algebra, (d.shape[node.axis],)), node.axis, len(d.shape))
    records = apply("where", apply("eq", node.args[0], node), counter, literal(0, counter.dtype))
    return _taken(algebra, d, apply("cummax", records, axis=node.axis), node.axis)


def _where(algebra: Algebra, node: Term, da: Term, db: Term) -> Term:
    algebra.branched = True
    return broadcast(algebra.where(node.args[0], da, db), node.shape)


DERIVATIVES: dict[str, Callable[..., Term]] = {
    "min": _extreme,
    "max": _extreme,
    "prod": _prod,
    "cumprod": _cumprod,
    "cummin": _running_extreme,
    "cummax": _running_extreme,
    "sort": _sort,
    "where": _where,
}
