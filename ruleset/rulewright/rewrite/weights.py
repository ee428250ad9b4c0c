"""What the weights and biases of a network say about the rounding of its results."""

from __future__ import annotations

from rulewright.ir.term import Term
from rulewright.ops import OPS
from rulewright.rewrite.analysis import Analysis
from rulewright.rewrite.graph import arrays, uniform
from rulewright.rewrite.ranges import INF, Bound

PRODUCTS = ("matmul", "conv", "conv_transpose")
# Adding a number of at most this size and taking it away again cannot be meant to round, or to mask.
SMALL_SHIFT = 256
# A bias that a product adds up many times may be this large. Its rounding then grows to that of a small shift.
_SUMMED_BIAS = 16
# How many nodes before a result are searched for a product.
_NEAR = 32


def magnitude(term: Term, analysis: Analysis) -> Bound:
    """The size of the largest element, or a bound on it."""
    if (fill := uniform(term)) is not None:
        # Its range would be open above if it is huge.
        return max(fill.value, -fill.value)
    known = analysis.of(term)
    size = max(-known.low, known.high)
    elements = analysis.elements(term) if size == INF and known.const else None
    return size if elements is None else float(abs(elements).max(initial=0))


def is_biased_product(terms: list[Term], analysis: Analysis, is_summed: bool) -> bool:
    """Whether the terms of a sum are a product and its bias, so that the product's rounding is as coarse as any other.

    With `is_summed`, the bias is to go through another product by itself.
    """
    product, bias = sorted(terms, key=lambda term: -len(term.shape))
    if not 0 < len(bias.shape) < len(product.shape):
        return False
    is_scaled = product.op == "mul" and all(arg.shape for arg in product.args)
    if is_scaled and is_summed:
        return magnitude(bias, analysis) <= _SUMMED_BIAS
    return (product.op in PRODUCTS or is_scaled) and (uniform(bias) is None or magnitude(bias, analysis) <= SMALL_SHIFT)


def is_noisy(term: Term, analysis: Analysis) -> bool:
    """Whether the last bits of a result already depend on the order in which an engine adds up a layer."""
    near = [term]
    for node in near:
        if node in analysis.normalising or (node.op in PRODUCTS and _is_inexact(node.args[1], analysis)):
            return True
        is_continuous = OPS[node.op].continuous or getattr(node.attrs.data, "continuous", False)
        if is_continuous and len(near) < _NEAR:
            near += [arg for arg in arrays(node) if arg not in near]
    return False


def _is_inexact(weights: Term, analysis: Analysis) -> bool:
    """Whether most weights use over half of their digits. With small whole numbers, a product is exact."""
    elements = analysis.elements(weights) if analysis.of(weights).const else None
    if elements is None or not weights.dtype.is_float or not elements.size:
        return False
    bits = elements.view(f"u{elements.itemsize}")
    return bool((bits % 2 ** (weights.dtype.precision // 2) != 0).mean() > 0.5)
