"""Reverse mode: the forward derivative is linear, and is transposed.

Beside each cotangent go the masks outside which it is zero because a `where` did not take that branch. They are
applied again after any product that could turn such a zero into NaN.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from rulewright.autodiff.algebra import Algebra, every, is_zero, opposite, uniform, zeros_like
from rulewright.autodiff.branches import cleaned, may_be_undefined
from rulewright.autodiff.transposes import (
    ELEMENTWISE,
    STRUCTURAL,
    branch_mask,
    broadcast_axes,
    kind,
    matmul_transpose,
    unbroadcast,
)
from rulewright.ir.term import Term, literal, walk
from rulewright.ops import OPS
from rulewright.ops.build import apply, cast, rebuild, var
from rulewright.ops.labelled import Indexed, broadcast, indexed, matmul_labels, reduced, spread

Masks = tuple[Term, ...]
# Operators that leave some elements of their operand unused.
_PARTIAL = frozenset(
    {"slice", "take", "diag", "trace", "set_slice", "gather", "tril", "triu"}
    | {"slice_each", "pad_each", "dynamic_slice", "dynamic_update_slice"}
)
# Operators whose coefficients have either sign, and join every element of the operand to the result.
_MIXING = ("solve", "resolvent", "frechet")


class Cotangent(NamedTuple):
    value: Term
    masks: Masks = ()


def tangent_variable(x: Term) -> Term:
    """A stand-in for the tangent of a variable. No name that a user can write has a space."""
    return var(f"d {x.name}", x.dtype, x.shape)


def linear_nodes(outputs: Sequence[Term], inputs: Sequence[Term]) -> dict[Term, None]:
    """The nodes that depend on the inputs, operands first."""
    found: dict[Term, None] = {}
    for node in walk(*outputs):
        if node in inputs or any(arg in found for arg in node.args):
            found[node] = None
    return found


def transpose(algebra: Algebra, outputs: Sequence[Term], inputs: Sequence[Term], seeds: Sequence[Term]) -> list[Term]:
    """The cotangents of the inputs of a linear function, given those of its outputs."""
    linear = linear_nodes(outputs, inputs)
    masking = algebra.careful and (algebra.branched or any(node.op == "where" for node in linear))
    cotangents: dict[Term, Cotangent] = {}

    def accumulate(node: Term, more: Cotangent) -> None:
        if node in linear and not (algebra.prune and is_zero(more.value)):
            # A textbook starts each sum of cotangents from zero.
            known = cotangents.get(node) or (None if algebra.prune else more._replace(value=zeros_like(node)))
            cotangents[node] = more if known is None else _added(algebra, known, more)

    for output, seed in zip(outputs, seeds, strict=True):
        accumulate(output, Cotangent(seed))
    for node in reversed(linear):
        for at, operand in enumerate(node.args):
            if operand in linear and node in cotangents:
                step = _elementwise if node.op in ELEMENTWISE else _structural
                accumulate(operand, step(algebra, node, at, cotangents[node], masking))
    return [cotangents[x].value if x in cotangents else zeros_like(x) for x in inputs]


def _added(algebra: Algebra, a: Cotangent, b: Cotangent) -> Cotangent:
    masks = tuple(mask for mask in a.masks if mask in b.masks)
    left, right = (tuple(mask for mask in each.masks if mask not in masks) for each in (a, b))
    if left and right and opposite(every(left)) is not every(right):
        masks += (apply("or", every(left), every(right)),)
    return Cotangent(algebra.add(a.value, b.value), masks)


def _elementwise(algebra: Algebra, node: Term, at: int, ct: Cotangent, masking: bool) -> Cotangent:
    value, masks, operand = ELEMENTWISE[node.op](algebra, node, at, ct.value), ct.masks, node.args[at]
    if node.op == "where" and masking:
        masks = tuple(dict.fromkeys((*masks, branch_mask(node, at))))
    elif masks and (node.op == "div" or (node.op == "mul" and may_be_undefined(node.args[1 - at]))):
        value = reduce(lambda term, mask: algebra.select(mask, term), masks, value)
    over, axes = broadcast_axes(node, operand), range(len(node.shape))
    if masks and (over or len(operand.shape) < len(axes)):
        used = _used(algebra, node, masks)
        own_axes = axes[len(axes) - len(operand.shape) :]
        masks = (spread(algebra, reduced(algebra, "any", used, over), own_axes),) if used else ()
    return Cotangent(unbroadcast(algebra, node, at, value), masks)


def _used(algebra: Algebra, node: Term, masks: Masks) -> Indexed | None:
    """The masks as one. Under a sparse pattern there is none: what it leaves out is never computed."""
    if not masks or any(map(algebra.is_sparse, masks)):
        return None
    return indexed(algebra, every(masks), range(len(node.shape)))


def _structural(algebra: Algebra, node: Term, at: int, ct: Cotangent, masking: bool) -> Cotangent:
    rule, used = STRUCTURAL[kind(node)], _used(algebra, node, ct.masks)
    if used and node.op == "matmul":
        return _masked_product(algebra, node, at, ct.value, used)
    if used and OPS[node.op].multilinear:
        return _masked_factors(algebra, node, at, ct)
    value = rule(algebra, node, at, ct.value)
    if used and kind(node) == "resolvent":
        # It mixes the rows of each column, and keeps the columns apart.
        axes = range(len(node.shape))
        columns = spread(algebra, reduced(algebra, "any", used, [axes[-2]]), axes)
        return Cotangent(algebra.select(columns, value), (columns,))
    if kind(node) in _MIXING or not (used or (masking and kind(node) in _PARTIAL)):
        return Cotangent(value)
    return Cotangent(value, (_reached(algebra, node, at, ct.masks if used else ()),))


def _reached(algebra: Algebra, node: Term, at: int, masks: Masks) -> Term:
    """The elements of an operand that are used. With no negative coefficient, the transpose itself can count them."""
    ones = cast(every(masks), node.dtype) if masks else uniform(1, node.dtype)
    counts = STRUCTURAL[kind(node)](algebra, node, at, broadcast(ones, node.shape))
    return apply("gt", counts, literal(0, node.dtype))


def _masked_factors(algebra: Algebra, node: Term, at: int, ct: Cotangent) -> Cotangent:
    """As `_masked_product`, for any product of two arrays."""
    plain = rebuild(node, [*(uniform(1, node.dtype, x.shape) for x in node.args[:2]), *node.args[2:]])
    args = list(node.args)
    args[1 - at] = algebra.select(_reached(algebra, plain, 1 - at, ct.masks), args[1 - at])
    value = STRUCTURAL[node.op](algebra, rebuild(node, args), at, ct.value)
    return Cotangent(value, (_reached(algebra, plain, at, ct.masks),))


def _masked_product(algebra: Algebra, node: Term, at: int, ct: Term, used: Indexed) -> Cotangent:
    labels = matmul_labels(node)
    other = cleaned(algebra, indexed(algebra, node.args[1 - at], labels[1 - at]), used)
    own = indexed(algebra, node.args[at], labels[at])
    rest = reduced(algebra, "any", used, [label for label in used.labels if label not in own.labels])
    return Cotangent(matmul_transpose(algebra, node, at, ct, other), (spread(algebra, rest, labels[at]),))
