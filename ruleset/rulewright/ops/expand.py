"""Operators that are definitions over others, so that provers and other tables need fewer cases."""

from __future__ import annotations

from collections.abc import Callable, Collection

from rulewright.ir.dtypes import INTEGER
from rulewright.ir.term import Term, literal
from rulewright.ops.build import apply, cast, inline, make, transform


def _number(value: int, like: Term) -> Term:
    return literal(value, like.dtype)


def _total(term: Term, of: Term, keepdims: bool | None = None) -> Term:
    return apply("sum", of, axis=term.attrs.axis, keepdims=term.attrs.keepdims if keepdims is None else keepdims)


def _variance(term: Term, x: Term) -> Term:
    centred = apply("sub", x, apply("mean", x, axis=term.attrs.axis, keepdims=term.attrs.axis is not None))
    return make("mean", (apply("mul", centred, centred),), term.attrs)


def _tanh(term: Term, x: Term) -> Term:
    grown = apply("exp", apply("mul", _number(2, x), x))
    return apply("div", apply("sub", grown, _number(1, x)), apply("add", grown, _number(1, x)))


# These hold in every type, bit for bit.
EXACT: dict[str, Callable[..., Term]] = {
    "relu": lambda t, x: apply("maximum", x, _number(0, x)),
    "clip": lambda t, x, low, high: apply("minimum", apply("maximum", x, low), high),
    "nnz": lambda t, x: cast(_total(t, cast(apply("ne", x, _number(0, x)), INTEGER)), t.dtype),
    "outer": lambda t, x, y: apply("mul", apply("reshape", x, -1, 1), apply("reshape", y, 1, -1)),
    "call": lambda t, *args: inline(t),
}
# These hold outside the floats.
MATHEMATICAL: dict[str, Callable[..., Term]] = {
    "expm1": lambda t, x: apply("sub", apply("exp", x), _number(1, x)),
    "log1p": lambda t, x: apply("log", apply("add", _number(1, x), x)),
    "tan": lambda t, x: apply("div", apply("sin", x), apply("cos", x)),
    "tanh": _tanh,
    "sigmoid": lambda t, x: apply("div", apply("exp", x), apply("add", _number(1, x), apply("exp", x))),
    "softplus": lambda t, x: apply("log", apply("add", _number(1, x), apply("exp", x))),
    "sumsq": lambda t, x: _total(t, apply("mul", x, x)),
    "mean": lambda t, x: apply("div", _total(t, x), _total(t, apply("ones_like", x))),
    "variance": _variance,
    "softmax": lambda t, x: apply("div", apply("exp", x), _total(t, apply("exp", x), keepdims=True)),
}


def definition(term: Term, floats_too: bool = False) -> Term | None:
    """The top operator written in terms of others, or None. `floats_too` accepts a change in rounding."""
    rule = EXACT.get(term.op)
    if rule is None and (floats_too or not term.dtype.is_float):
        rule = MATHEMATICAL.get(term.op)
    return rule(term, *term.args) if rule else None


def expand(term: Term, only: Collection[str] | None = None, floats_too: bool = False) -> Term:
    """`term` with every defined operator, or those named in `only`, written out.

    Values, shapes and definedness are kept wherever `term` is well-formed. The result may be well-formed at more
    shapes, so take `requirements` from the original.
    """

    def change(node: Term) -> Term:
        body = definition(node, floats_too) if only is None or node.op in only else None
        return node if body is None else expand(body, only, floats_too)

    return transform(term, change)
