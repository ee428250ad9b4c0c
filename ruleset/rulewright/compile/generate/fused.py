"""Several dense operators written as one pass over memory. The ruleset `kernels` states why each is right."""

from __future__ import annotations

from collections.abc import Mapping
from string import ascii_letters

import numpy as np

from rulewright.compile.dims import is_fixed, reduced_count, shape_text, size_text, usual
from rulewright.compile.forms import count_of
from rulewright.compile.generate.dense import matmul
from rulewright.compile.generate.identities import restated
from rulewright.compile.generate.plan import Namespace, Plan
from rulewright.compile.generate.simplify import delay_broadcast, scaled_identity
from rulewright.compile.kernels import dense, ranges
from rulewright.compile.kernels.registry import built_in
from rulewright.ir.dtypes import FLOAT16, FLOAT64
from rulewright.ir.term import Term
from rulewright.ops.build import apply, make, rebuild, stretched
from rulewright.ops.expand import definition
from rulewright.ops.labelled import einsum_subscripts
from rulewright.rewrite.accuracy import is_long

# Below this many elements, parsing einsum's subscripts takes as long as multiplying and summing.
_SMALLEST_EINSUM = 256
# Below this many, making a vector of ones takes as long as BLAS saves.
_SMALLEST_BLAS_SUM = 1 << 16
# Below this many, the scaled array stays in the cache anyway.
SMALLEST_AXPY = 1 << 18
_SHIFTS = ("plus-eye", "minus-eye", "eye-minus", "plus-scaled-eye", "minus-scaled-eye", "scaled-eye-minus")


def sum_of_products(node: Term, uses: Mapping[Term, int], names: Namespace) -> Plan | None:
    """`sum(a * b)` and `sumsq(a)` without the array of products."""
    x = node.args[0]
    if node.op == "sumsq":
        a = b = x
    elif uses.get(x) == 1 and (product := restated(x, ("square-product",)) or x).op == "mul":
        a, b = product.args
    else:
        return None
    if not (a.shape and b.shape and count_of(x)) or node.dtype is FLOAT16 or len(x.shape) > len(ascii_letters):
        return None
    if not node.shape and a.shape == b.shape:
        if len(a.shape) == 1 and is_fixed(a.shape) and count_of(a) <= dense.LONGEST_DOT:
            return matmul(apply("matmul", a, b), names)
        if a is b:
            return Plan(f"{names.helper(built_in('sumsq', np.ndarray))}({{0}})", (a,), scalar=True, silent=True)
        return Plan(f"{names.helper(dense.inner)}({{0}}, {{1}})", (a, b), scalar=True, silent=True)
    # einsum adds one element after another.
    if count_of(x) < _SMALLEST_EINSUM or is_long(usual(reduced_count(node)), node.dtype):
        return None
    axes = range(len(x.shape))
    kept = [axis for axis in axes if axis not in (axes if node.attrs.axis is None else node.attrs.axis)]
    subscripts = einsum_subscripts([axes[-len(a.shape) :], axes[-len(b.shape) :]], kept)
    text = f"np.einsum('{subscripts}', {{0}}, {{1}})"
    if node.dtype.is_float and any(_is_spread_along_sum(factor, x, kept) for factor in (a, b)):
        # einsum applies such a factor once, to the sum of the other, which may overflow.
        text = f"{names.helper(ranges.in_domain)}({text}, {{0}}, {{1}})"
    return Plan(f"{text}.reshape({shape_text(node.shape)})" if node.attrs.keepdims else text, (a, b), silent=True)


def _is_spread_along_sum(factor: Term, product: Term, kept: list[int]) -> bool:
    sizes = (1,) * (len(product.shape) - len(factor.shape)) + factor.shape
    return any(sizes[axis] != size for axis, size in enumerate(product.shape) if axis not in kept)


def matrix_sums(node: Term, names: Namespace) -> Plan | None:
    """The sums along one axis of a large matrix. Only in float64, where BLAS's order of adding hardly shows."""
    x = node.args[0]
    if node.op != "sum" or node.dtype is not FLOAT64 or x.op == "cast" or count_of(x) < _SMALLEST_BLAS_SUM:
        return None
    if len(x.shape) != 2 or node.attrs.axis not in ((0,), (1,)) or is_long(usual(reduced_count(node)), node.dtype):
        return None
    text = f"{names.helper(dense.row_sums if node.axis else dense.column_sums)}({{0}})"
    return Plan(f"{text}.reshape{shape_text(node.shape)}" if node.attrs.keepdims else text, (x,), silent=True)


def long_reduction(node: Term, names: Namespace) -> Plan | None:
    """A long sum, mean or variance that does not drift, however its operand lies in memory."""
    x = node.args[0]
    if node.op not in ("sum", "sumsq", "mean", "variance") or len(x.shape) < 2:
        return None
    if not is_long(usual(reduced_count(node)), node.dtype):
        return None
    if node.op == "variance":
        return as_sum(node)
    terms = "np.square({0})" if node.op == "sumsq" else "{0}"
    text = f"{names.helper(dense.long_sum)}({terms}, {node.attrs.axis}, {node.attrs.keepdims})"
    return Plan(
        f"{text} / {size_text(reduced_count(node))}" if node.op == "mean" else text, (x,), compound=True, scalar=True
    )


def as_sum(node: Term) -> Plan:
    """A sum of squares, a mean or a variance, by way of a plain sum."""
    if node.op == "mean":
        total = make("sum", node.args, node.attrs)
        return Plan(f"{{0}} / {size_text(reduced_count(node))}", (total,), compound=True, scalar=True)
    return Plan("{0}", (definition(node, floats_too=True) or node,), "view", scalar=True)


def shifted_diagonal(node: Term, names: Namespace) -> Plan | None:
    """`A + s * eye` without the identity matrix."""
    if not any(scaled_identity(x) and x.shape == node.shape for x in node.args):
        return None
    call = restated(rebuild(node, [stretched(x, node.shape) for x in node.args]), _SHIFTS)
    if call is None:
        return None
    matrix, amount = call.args
    return Plan(f"{names.helper(dense.add_to_diagonal)}({{0}}, {{1}})", (delay_broadcast(matrix), amount), overwrites=0)


def axpy_operands(node: Term, uses: Mapping[Term, int]) -> tuple[Term, ...] | None:
    """`x`, `s` and `y` if `node` is `x + s * y`, and nothing else needs the product."""
    call = restated(node, ("plus-scaled", "minus-scaled")) if node.shape and node.dtype.is_float else None
    if call is None or not any(x.op == "mul" and x is not call.args[0] and uses.get(x) == 1 for x in node.args):
        return None
    return call.args
