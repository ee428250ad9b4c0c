"""What a program computes over the reals, and how far from that rounding can take it.

Each float operation widens its exact result into a ball. The balls allow for any order of a sum and for distributing
a product, so two results that are further apart than a ball is wide cannot both be blamed on rounding.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from flint import arb, ctx

from rulewright.ir.dtypes import REAL, DType
from rulewright.ir.term import Term
from rulewright.ops import NAMED, OPS
from rulewright.ops.build import make, var
from rulewright.ops.expand import expand
from rulewright.rewrite.graph import arrays
from rulewright_verify.audit.program import Values, array_nodes, elements
from rulewright_verify.reference import UNDEFINED, UNSURE, Array, Element, approximate, array_of, evaluate
from rulewright_verify.reference.reals import PRECISION, Gap, ball

# How many units in the last place each operation may be off by.
_ULPS = 8
_PRODUCTS = frozenset({"mul", "div", "prod", "cumprod", "outer", "kron", "sumsq", "sqrt", "rsqrt", "cast"})
# These err in proportion to the sizes of their operands, which may cancel.
_SUMS = {op.name for op in NAMED if op.accumulates and (op.ring or op.linear)} - _PRODUCTS
_SUMS |= {"add", "sub", "mod", "tmod", "scatter_add"}
# These give the exact answer for a matrix that is close to the given one.
_FACTORING = {op.name for op in NAMED if op.accumulates and op.stacked} - _SUMS


class Enclosure(NamedTuple):
    """The elements of each output. `extreme`: some value was so large or small that a product could leave its type."""

    outputs: list[Array]
    extreme: bool


def enclose(outputs: tuple[Term, ...], values: Values) -> Enclosure:
    """An element is UNDEFINED if a NaN or an infinity reaches it, and UNSURE if rounding could decide a branch."""
    roots = [expand(output, only={"variance"}, floats_too=True) for output in outputs]
    found: dict[Term, Array] = {}
    extreme = False
    with ctx.workprec(PRECISION):
        for node in array_nodes(*roots):
            if node.op in ("var", "literal"):
                value = values[node.name] if node.op == "var" else np.array(node.value)
                found[node] = elements(value, _exact_type(node.dtype))
            else:
                found[node] = _computed(node, [found[arg] for arg in arrays(node)])
            extreme = extreme or any(_is_extreme(x, node.dtype) for x in found[node].flat)
    return Enclosure([found[root] for root in roots], extreme)


def radius(element: Element) -> float:
    return float(element.rad()) if isinstance(element, arb) else 0.0


def _exact_type(dtype: DType) -> DType:
    return REAL if dtype.is_float else dtype


def _is_extreme(x: Element, dtype: DType) -> bool:
    if isinstance(x, Gap) or not (dtype.is_float or dtype.is_word):
        return False
    size = abs(approximate(x))
    if dtype.is_word:
        return size > 2 ** (dtype.bits / 2)
    return radius(x) < size < 2.0 ** ((1 - dtype.max_exponent) / 2) or size > 2.0 ** (dtype.max_exponent / 2)


def _exactly(node: Term, op: str, args: list[Array]) -> Array:
    leaves = [var(f"x{at}", _exact_type(arg.dtype), arg.shape) for at, arg in enumerate(arrays(node))]
    attrs = node.attrs._replace(dtype=_exact_type(node.dtype)) if node.attrs.dtype else node.attrs
    term = make(op, (*leaves, *node.args[len(leaves) :]), attrs)
    return evaluate(term, {leaf.name: arg for leaf, arg in zip(leaves, args, strict=True)})


def _computed(node: Term, args: list[Array]) -> Array:
    if node.op in ("isnan", "isfinite"):
        return array_of((x if isinstance(x, Gap) else node.op == "isfinite" for x in args[0].flat), args[0].shape)
    if node.op in _FACTORING and node.args[0].dtype.is_float:
        args = [_blurred(arg, _unit(node.args[0].dtype)) for arg in args]
    result = _exactly(node, node.op, args)
    transcendental = OPS[node.op].transcendental
    if not node.dtype.is_float or not (transcendental or node.op in _SUMS or node.op in _PRODUCTS):
        return result
    scale = _sizes(result)
    if node.op in _SUMS:
        op = "add" if OPS[node.op].family == "elementwise" else node.op
        pairs = zip(args, node.args, strict=False)
        scale = _exactly(node, op, [_sizes(array) if arg.dtype.is_float else array for array, arg in pairs])
    elif transcendental:
        # Fast approximations have an absolute error, and magnify the rounding of their argument.
        largest = max((x for arg in args for x in _sizes(arg).ravel().tolist()), default=0)
        scale = array_of((x * (1 + largest) + 1 for x in scale.ravel().tolist()), scale.shape)
    unit = _unit(node.dtype)
    return array_of(map(_widened, result.flat, (size * unit for size in scale.ravel().tolist())), result.shape)


def _unit(dtype: DType) -> Fraction:
    return Fraction(_ULPS, 2 ** (dtype.precision - 1))


def _blurred(array: Array, unit: Fraction) -> Array:
    """Every element widened in proportion to the largest."""
    by = unit * max(_sizes(array).ravel().tolist(), default=0)
    return array_of((_widened(x, by) for x in array.flat), array.shape)


def _sizes(array: Array) -> Array:
    sizes = (abs(approximate(x)) + radius(x) for x in array.flat)
    return array_of((Fraction(size if math.isfinite(size) else 0) for size in sizes), array.shape)


def _widened(x: Element, by: Fraction) -> Element:
    if x is UNDEFINED or x is UNSURE or not by:
        return x
    return ball(x) + arb(0, ball(by).upper())
