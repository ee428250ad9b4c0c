"""The transpose of each linear operator: what it hands back to an operand, given the cotangent of its result."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from rulewright.autodiff.algebra import Algebra, opposite, permutation, zeros_like
from rulewright.autodiff.arrays import reduced_axes
from rulewright.autodiff.gathering import gather, scatter
from rulewright.autodiff.linalg import resolve, solve, turned
from rulewright.errors import RulewrightError
from rulewright.ir import sizes
from rulewright.ir.shapes import read_size, slice_parts
from rulewright.ir.term import Dim, Term
from rulewright.ops.build import NONE, apply, cast, make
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


def _cumsum(algebra: Algebra, node: Term, at: int, ct: Term) -> Term:
    return algebra.linear("flip", algebra.like(node, algebra.linear("flip", ct, axis=node.axis)), axis=node.axis)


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
    return _product_turned(algebra, result) if algebra.prune and len(shape) == 2 else result


def _product_turned(algebra: Algebra, term: Term) -> Term:
    """`(A @ B).T` as `B.T @ A.T`, which is laid out as the operand is."""
    if term.op == "neg":
        return algebra.neg(_product_turned(algebra, term.args[0]))
    if term.op == "mul" and term.args[0].op == "literal":
        return algebra.mul(term.args[0], _product_turned(algebra, term.args[1]))
    if term.op == "transpose" and term.args[0].op == "matmul" and all(a.rank == 2 for a in term.args[0].args):
        return algebra.matmul(*(algebra.transpose(factor, (1, 0)) for factor in reversed(term.args[0].args)))
    return term


def trace_mask(algebra: Algebra, node: Term) -> Term:
    """Ones at the elements that the `trace` node sums, shaped to broadcast against its operand."""
    rows, columns, *rest = node.args[0].shape
    return algebra.reshape(apply("eye", rows, columns, dtype=node.dtype), (rows, columns, *(1,) * len(rest)))


def _trace(algebra: Algebra, node: Term, at: int, ct: Term) -> Term:
    return broadcast(algebra.mul(ct, trace_mask(algebra, node)), node.args[0].shape)


def _diag(algebra: Algebra, node: Term, at: int, ct: Term) -> Term:
    result = algebra.linear("diag", ct)
    for axis, dim in enumerate(node.args[0].shape):
        result = algebra.pad(result, 0, sizes.sub(dim, result.shape[axis]), axis)
    return result


def _concat(algebra: Algebra, node: Term, at: int, ct: Term) -> Term:
    start = reduce(sizes.add, [0, *(arg.shape[node.axis] for arg in node.args[:at])])
    return algebra.slice(ct, start, sizes.add(start, node.args[at].shape[node.axis]), node.axis)


def _pad(algebra: Algebra, node: Term, at: int, ct: Term) -> Term:
    start = read_size(node.args[2])
    return algebra.slice(ct, start, sizes.add(start, node.args[0].shape[node.axis]), node.axis)


def _set_slice(algebra: Algebra, node: Term, at: int, ct: Term) -> Term:
    block = node.args[1]
    if at == 0:
        return make("set_slice", (ct, zeros_like(block), *node.args[2:]), node.attrs)
    for axis, start in enumerate(block_offsets(node)):
        ct = algebra.slice(ct, start, sizes.add(start, block.shape[axis]), axis)
    return ct


def block_offsets(node: Term) -> list[Dim]:
    return [*map(read_size, node.args[2:]), *[0] * (len(node.shape) + 2 - len(node.args))]


def _take(algebra: Algebra, node: Term, at: int, ct: Term) -> Term:
    shape, axis, position = node.args[0].shape, node.axis, read_size(node.args[1])
    before = sizes.select(sizes.lt(position, 0), sizes.add(position, shape[axis]), position)
    row = algebra.reshape(ct, (*shape[:axis], 1, *shape[axis + 1 :]))
    return algebra.pad(row, before, sizes.sub(sizes.sub(shape[axis], before), 1), axis)


def _slice(algebra: Algebra, node: Term, at: int, ct: Term) -> Term:
    axis, length = node.axis, node.args[0].shape[node.axis]
    first, step, count = slice_parts(node.args, length)
    if not isinstance(step, int):
        raise RulewrightError("a slice whose step is a name has no derivative", "write the step as a number")
    if count == 0:
        return zeros_like(node.args[0])
    if step == 1:
        return algebra.pad(ct, *_margins(node, first, count), axis)
    if step < 0:
        ct, first = algebra.linear("flip", ct, axis=axis), sizes.add(first, sizes.mul(step, sizes.sub(count, 1)))
    # Zeros go between the elements along a new axis, which is then merged with the old one.
    before, after, stride = ct.shape[:axis], ct.shape[axis + 1 :], abs(step)
    spaced = algebra.pad(algebra.reshape(ct, (*before, count, 1, *after)), 0, stride - 1, axis + 1)
    span = sizes.mul(count, stride)
    room = sizes.maximum(sizes.sub(sizes.sub(length, first), span), 0)
    padded = algebra.pad(algebra.reshape(spaced, (*before, span, *after)), first, room, axis)
    return algebra.slice(padded, 0, length, axis)


def _margins(node: Term, first: Dim, count: Dim) -> tuple[Dim, Dim]:
    """How many elements a slice leaves out at each end. An axis of symbolic length is taken to hold its bounds."""
    length = node.args[0].shape[node.axis]
    start, stop = (None if bound is NONE else read_size(bound) for bound in node.args[1:3])
    if isinstance(length, int) or isinstance(start, Term) or isinstance(stop, Term):
        return first, sizes.sub(sizes.sub(length, first), count)
    before = 0 if not start else start if start > 0 else sizes.add(length, start)
    return before, 0 if stop is None else -stop if stop < 0 else sizes.sub(length, stop)


def _solve(algebra: Algebra, node: Term, at: int, ct: Term) -> Term:
    return unbroadcast(algebra, node, at, solve(algebra, turned(algebra, node.args[0]), ct))


STRUCTURAL: dict[str, Transpose] = {
    "sum": _sum,
    "cumsum": _cumsum,
    "matmul": matmul_transpose,
    "transpose": _transpose,
    "reshape": lambda algebra, node, at, ct: algebra.reshape(ct, node.args[0].shape),
    "flip": lambda algebra, node, at, ct: algebra.like(node, ct),
    "trace": _trace,
    "diag": _diag,
    "concat": _concat,
    "pad": _pad,
    "set_slice": _set_slice,
    "take": _take,
    "slice": _slice,
    "gather_rows": lambda algebra, node, at, ct: scatter(algebra, ct, node.args[1], node.args[0].shape[0]),
    "scatter_rows": lambda algebra, node, at, ct: gather(algebra, ct, node.args[1]),
    "linalg.solve": _solve,
    "resolvent": lambda algebra, node, at, ct: resolve(algebra, node.args[0], ct, *node.args[2:]),
}
# Operators that are linear in their one array operand, and so are their own derivative.
LINEAR = frozenset(
    {"sum", "cumsum", "transpose", "reshape", "flip", "trace", "diag", "take", "slice", "broadcast_to", "cast"}
)


def kind(node: Term) -> str:
    """The key of a node in these tables."""
    return node.name.removeprefix("autodiff.") if node.op == "opaque" else node.op
