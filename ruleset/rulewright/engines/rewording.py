"""Operators that an engine may lack, in others that they all have. Each holds at any rank, as no one rule does."""

from __future__ import annotations

from collections.abc import Callable

from rulewright.engines.terms import ranked, sizes_of
from rulewright.ir.shapes import at_rank
from rulewright.ir.term import Attrs, Term, literal
from rulewright.ops.build import apply, cast, make, permuted
from rulewright.ops.contractions import labels_of, subscripts_of
from rulewright.rewrite.graph import arrays


def _reshaped(node: Term) -> Term:
    return apply("reshape", node.args[0], *node.shape)


def _repeated(node: Term) -> Term:
    x, cut, [count] = node.args[0], node.axis + 1, sizes_of(node)
    assert count is not None
    column = apply("reshape", x, *x.shape[:cut], 1, *x.shape[cut:])
    return apply("reshape", apply("broadcast_to", column, *x.shape[:cut], count, *x.shape[cut:]), *node.shape)


def _contracted(node: Term) -> Term:
    return make("einsum", node.args, Attrs(data=subscripts_of(labels_of(node))))


def _kronecker(node: Term) -> Term:
    x, y = (at_rank(arg.shape, len(node.shape)) for arg in node.args)
    coarse = apply("reshape", node.args[0], *(dim for size in x for dim in (size, 1)))
    fine = apply("reshape", node.args[1], *(dim for size in y for dim in (1, size)))
    return apply("reshape", apply("mul", coarse, fine), *node.shape)


def _on_first_axes(scatter: Term) -> Term | None:
    """The axes before those that are indexed go to the end, and back."""
    first, (target, updates, *positions) = scatter.axis, arrays(scatter)
    if not first:
        return None
    turned = [permuted(x, [*range(first, len(ranked(x))), *range(first)]) for x in (target, updates)]
    kept = len(target.shape) - first
    inner = apply(scatter.op, *turned, *positions, axis=range(len(positions)))
    return permuted(inner, [*range(kept, len(target.shape)), *range(kept)])


_REWORDINGS: dict[str, Callable[[Term], Term | None]] = {
    **dict.fromkeys(("squeeze", "expand_dims"), _reshaped),
    "repeat": _repeated,
    "tensordot": _contracted,
    "kron": _kronecker,
    **dict.fromkeys(("scatter", "scatter_add"), _on_first_axes),
}
# The last two are transpositions as soon as their rank is known.
REWORDED = frozenset({*_REWORDINGS, "swapaxes", "moveaxis"})


def in_basic_terms(node: Term) -> Term | None:
    return _REWORDINGS[node.op](node) if node.op in _REWORDINGS and node.rank is not None else None


def counted(node: Term) -> Term:
    """`nnz` as a sum in its own type, since no engine has the unbounded integers of its definition."""
    if node.op != "nnz":
        return node
    present = apply("ne", node.args[0], literal(0, node.args[0].dtype))
    return make("sum", (cast(present, node.dtype),), node.attrs._replace(dtype=None))
