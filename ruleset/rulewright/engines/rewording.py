"""Operators that an engine may lack, in others that they all have. Each holds at any rank, as no one rule does."""

from __future__ import annotations

from collections.abc import Callable
from string import ascii_letters

from rulewright.engines.terms import ranked, sizes_of
from rulewright.ir.term import Attrs, Term
from rulewright.ops.build import apply, make, permuted
from rulewright.ops.contractions import labels_of
from rulewright.rewrite.graph import arrays


def _reshaped(node: Term) -> Term:
    return apply("reshape", node.args[0], *node.shape)


def _repeated(node: Term) -> Term:
    x, cut, [count] = node.args[0], node.axis + 1, sizes_of(node)
    assert count is not None
    column = apply("reshape", x, *x.shape[:cut], 1, *x.shape[cut:])
    return apply("reshape", apply("broadcast_to", column, *x.shape[:cut], count, *x.shape[cut:]), *node.shape)


def _contracted(node: Term) -> Term:
    inputs, output = labels_of(node)
    letters = dict(zip(dict.fromkeys(label for own in inputs for label in own), ascii_letters, strict=False))
    *operands, result = ("".join(letters[label] for label in own) for own in (*inputs, output))
    return make("einsum", node.args, Attrs(data=f"{','.join(operands)}->{result}"))


def _kronecker(node: Term) -> Term:
    x, y = ((*[1] * (len(node.shape) - len(arg.shape)), *arg.shape) for arg in node.args)
    coarse = apply("reshape", node.args[0], *(dim for size in x for dim in (size, 1)))
    fine = apply("reshape", node.args[1], *(dim for size in y for dim in (1, size)))
    return apply("reshape", apply("mul", coarse, fine), *node.shape)


def _on_first_axes(scatter: Term) -> Term | None:
    """The axes before those that are indexed go to the end, and back."""
    [first, *_], (target, updates, *positions) = scatter.attrs.axis or (), arrays(scatter)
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
