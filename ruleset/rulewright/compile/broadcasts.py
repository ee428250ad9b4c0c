"""Sums of broadcast products, as the matrix products that they are.

The rules `summed-product` and `summed-expansion` of the ruleset `kernels` state why. Here they are applied for any
axes, and any number of factors.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce

from rulewright.compile.contraction import contract_all
from rulewright.compile.dims import reduced_count, usual
from rulewright.compile.forms import count_of
from rulewright.ir.dtypes import FLOAT32, FLOAT64
from rulewright.ir.term import Term, literal
from rulewright.ops.build import apply, reshaped
from rulewright.ops.labelled import Builder, Extents, Indexed, combine, indexed, spread
from rulewright.rewrite import Step
from rulewright.rewrite.accuracy import is_long
from rulewright.rewrite.graph import uniform

# The factors of each product, with the number of times that it is added.
Polynomial = Counter[tuple[Term, ...]]
# With fewer products than this, the calls take longer than the arithmetic.
_FEWEST = 2048
_MOST_TERMS = 8


def as_product(node: Term, *, risky: bool) -> Step | None:
    """The step for a sum that never needs its terms. Only a `risky` one multiplies out what could cancel."""
    if node.op not in ("sum", "sumsq", "mean") or node.dtype not in (FLOAT32, FLOAT64):
        return None
    x = node.args[0]
    if count_of(x) < _FEWEST or (is_long(usual(reduced_count(node)), node.dtype) and not risky):
        return None
    terms = _expanded(x, count_of(x), risky)
    terms = _times(terms, terms) if node.op == "sumsq" else terms
    factors = [factor for each in terms for factor in each]
    if not 0 < len(terms) <= _MOST_TERMS or any(2 * count_of(factor) > count_of(x) for factor in factors):
        return None
    total = _summed(node, terms)
    is_square = node.op == "sumsq" or _is_square(x) or (x.op == "mul" and x.args[0] is x.args[1])
    if len(terms) > 1 and is_square:
        # What cancels must not come out negative, since its root is likely to be taken.
        total = apply("maximum", total, literal(0, node.dtype))
    return Step("summed-product" if len(terms) == 1 else "summed-expansion", node, total)


def _is_square(x: Term) -> bool:
    return x.op == "pow" and (power := uniform(x.args[1])) is not None and power.value == 2


def _expanded(x: Term, whole: int, risky: bool) -> Polynomial:
    """`x` as a sum of products. Only parts that are as large as the `whole` are taken apart."""
    if count_of(x) < whole or not (x.op == "mul" or _is_square(x) or (risky and x.op in ("add", "sub"))):
        return Counter({(x,): 1})
    a = _expanded(x.args[0], whole, risky)
    b = a if x.op == "pow" else _expanded(x.args[1], whole, risky)
    if len(a) * len(b) > _MOST_TERMS**2 or any(len(each) > _MOST_TERMS for each in (*a, *b)):
        return Counter({(x,): 1})
    if x.op in ("mul", "pow"):
        return _times(a, b)
    (a.update if x.op == "add" else a.subtract)(b)
    return a


def _times(a: Polynomial, b: Polynomial) -> Polynomial:
    order = list(dict.fromkeys(factor for each in (*a, *b) for factor in each))
    found: Polynomial = Counter()
    for left, times in a.items():
        for right, more in b.items():
            found[tuple(sorted(left + right, key=order.index))] += times * more
    return found


def _summed(node: Term, terms: Polynomial) -> Term:
    builder, shape = Builder(), node.args[0].shape
    axes = range(len(shape))
    over: Extents = {axis: shape[axis] for axis in node.attrs.axis or axes}
    kept = [axis for axis in axes if axis not in over]
    parts = [
        _term(builder, [indexed(builder, x, axes) for x in factors], times, over, kept)
        for factors, times in terms.items()
    ]
    # The largest comes first, so that the others are added to it in place.
    total = reduce(partial(combine, builder, "add"), sorted(parts, key=lambda part: -len(part.labels)))
    term = spread(builder, total, kept, tuple(shape[axis] for axis in kept))
    term = apply("div", term, builder.count(over.values(), node.dtype)) if node.op == "mean" else term
    return reshaped(term, node.shape)


def _term(builder: Builder, factors: list[Indexed], times: int, over: Extents, kept: Sequence[int]) -> Indexed:
    if times != 1:
        at = min(range(len(factors)), key=lambda at: count_of(factors[at].term))
        scaled = apply("mul", literal(times, factors[at].term.dtype), factors[at].term)
        factors[at] = factors[at]._replace(term=scaled)
    return contract_all(builder, factors, over, kept)
