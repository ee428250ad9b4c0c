"""The transpose of each linear operator: what it hands back to an operand, given the cotangent of its result."""

from __future__ import annotations

from collections.abc import Callable

from rulewright.autodiff.algebra import Algebra, opposite, permutation
from rulewright.autodiff.arrays import reduced_axes
from rulewright.autodiff.linalg import exponential_slope, resolve, turned
from rulewright.ir.term import Dim, Term
from rulewright.ops import NAMED, OPS
from rulewright.ops.build import cast
from rulewright.ops.formulas import sketched
from rulewright.ops.labelled import (
    Indexed,
    Label,
    broadcast,
    contract,
    indexed,
    matmul_labels,
    spread,
    summed,
    unspread,
)

Transpose = Callable[[Algebra, Term, int, Term], Term]


def broadcast_axes(node: Term, operand: Term) -> dict[Label, Dim]:
    """The axes of `node` along which `operand` is broadcast, and their sizes."""
    dims = (1,) * (len(node.shape) - len(operand.shape)) + operand.shape
    return {axis: dim for axis, dim in enumerate(node.shape) if dims[axis] == 1 and dim != 1}


def unbroadcast(algebra: Algebra, node: Term, at: int, ct: Term) -> Term:
    operand, axes = node.args[at], range(len(node.shape))
    over = broadcast_axes(node, operand)
    if not over:
        return algebra.reshape(ct, operand.shape) if len(ct.shape) != len(operand.shape) else ct
    if len(operand.shape) == len(axes) and ct.op != "broadcast_to":
        return algebra.linear("sum", ct, axis=list(over), keepdims=True)
    total = summed(algebra, indexed(algebra, ct, axes), over)
    return spread(algebra, total, axes[len(axes) - len(operand.shape) :], operand.shape)


# These give a term of the result's shape, which is still to be summed over the axes that were broadcast.
ELEMENTWISE: dict[str, Transpose] = {
    "add": lambda algebra, node, at, ct: ct,
    "sub": lambda algebra, node, at, ct: algebra.neg(ct) if at else ct,
    "neg": lambda algebra, node, at, ct: algebra.neg(ct),
    "mul": lambda algebra, node, at, ct: algebra.mul(ct, node.args[1 - at]),
    "div": lambda algebra, node, at, ct: algebra.div(ct, node.args[1]),
    "where": lambda algebra, node, at, ct: algebra.select(branch_mask(node, at), ct),
    "broadcast_to": lambda algebra, node, at, ct: ct,
    "cast": lambda algebra, node, at, ct: broadcast(cast(unspread(ct), node.args[0].dtype), ct.shape),
}


def branch_mask(node: Term, at: int) -> Term:
    return node.args[0] if at == 1 else opposite(node.args[0])


def _sum(algebra: Algebra, node: Term, at: int, ct: Term) -> Term:
    axes = range(len(node.args[0].shape))
    kept = [axis for axis in axes if node.attrs.keepdims or axis not in reduced_axes(node)]
    return spread(algebra, indexed(algebra, ct, kept), axes, node.args[0].shape)


def matmul_transpose(algebra: Algebra, node: Term, at: int, ct: Term, other: Indexed | None = None) -> Term:
    """`other` stands in for the operand that is not differentiated."""
    labels, operand = matmul_labels(node), node.args[at]
    other = other or indexed(algebra, node.args[1 - at], labels[1 - at])
    kept = {label for label, dim in zip(labels[at], operand.shape, strict=True) if dim != 1}
    over: dict[Label, Dim] = {axis: dim for axis, dim in enumerate(node.shape) if axis not in kept}
    result = indexed(algebra, ct, range(len(node.shape)))
    # Whichever holds the operand's rows goes first, so that the product needs no transposing.
    first, second = (other, result) if labels[at][-2:][0] == "inner" else (result, other)
    return spread(algebra, contract(algebra, first, second, over), labels[at], operand.shape)


def _transpose(algebra: Algebra, node: Term, at: int, ct: Term) -> Term:
    shape = node.args[0].shape
    result = spread(algebra, indexed(algebra, ct, permutation(node)), range(len(shape)), shape)
    return product_turned(algebra, result) if algebra.prune and len(shape) == 2 else result


def product_turned(algebra: Algebra, term: Term) -> Term:
    """`(A @ B).T` as `B.T @ A.T`, which is laid out as the operand is."""
    if term.op == "neg":
        return algebra.neg(product_turned(algebra, term.args[0]))
    if term.op == "mul" and term.args[0].op == "literal":
        return algebra.mul(term.args[0], product_turned(algebra, term.args[1]))
    if term.op == "transpose" and term.args[0].op == "matmul" and all(a.rank == 2 for a in term.args[0].args):
        return algebra.matmul(*(algebra.transpose(factor, (1, 0)) for factor in reversed(term.args[0].args)))
    return term


def _from_record(algebra: Algebra, node: Term, at: int, ct: Term) -> Term:
    transpose = OPS[node.op].transpose
    assert transpose is not None
    return algebra.realise(transpose(node, at, sketched(ct)))


STRUCTURAL: dict[str, Transpose] = {
    **{op.name: _from_record for op in NAMED if op.transpose},
    # These three keep a broadcast cotangent from being multiplied out.
    "sum": _sum,
    "matmul": matmul_transpose,
    "transpose": _transpose,
    "frechet": lambda algebra, node, at, ct: exponential_slope(algebra, turned(algebra, node.args[0]), ct),
    "resolvent": lambda algebra, node, at, ct: resolve(algebra, node.args[0], ct, *node.args[2:]),
}


def kind(node: Term) -> str:
    """The key of a node in these tables."""
    return node.name.removeprefix("autodiff.") if node.op == "opaque" else node.op
