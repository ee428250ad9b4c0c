"""Small questions about nodes that every part of the rewriter asks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from rulewright.ir.term import Term, intern, literal
from rulewright.ops import OPS
from rulewright.ops.build import array_count, make

ELEMENTWISE = frozenset(name for name, op in OPS.items() if op.family == "elementwise")
VIEWS = frozenset(name for name, op in OPS.items() if op.view)
# How many operands are arrays, for the operators that take sizes after them. For a call it varies, as it does
# where there is an offset for each axis.
_ARRAY_COUNT = {name: op.picks[1] for name, op in OPS.items() if op.family == "structure" and not op.by_arrays}
_VARYING = frozenset(
    name for name, op in OPS.items() if op.family == "call" or any(param.at_run_time for param in op.signature)
)
Node = TypeVar("Node")


def arrays(term: Term) -> tuple[Term, ...]:
    """The operands that are not sizes."""
    return term.args[: array_count(term) if term.op in _VARYING else _ARRAY_COUNT.get(term.op)]


def with_args(term: Term, args: tuple[Term, ...]) -> Term:
    """`term` with other operands. If they have the types and shapes of the old ones, nothing need be inferred again."""
    for old, new in zip(term.args, args, strict=True):
        if old is not new and (old.shape != new.shape or old.dtype is not new.dtype or new.op == "literal"):
            return make(term.op, args, term.attrs)
    for dim in term.shape:
        if not isinstance(dim, int):
            return make(term.op, args, term.attrs)
    return intern(term.op, args, term.attrs, term.dtype, term.shape)


def uniform(term: Term) -> Term | None:
    """The literal that every element of `term` plainly is."""
    while term.op == "broadcast_to":
        term = term.args[0]
    if term.op in ("zeros_like", "ones_like"):
        return literal(term.op == "ones_like", term.dtype)
    return term if term.op == "literal" else None


def count_uses(roots: Iterable[Node], operands: Callable[[Node], tuple[Node, ...]]) -> dict[Node, int]:
    """How often each node is used, with operands before their consumers. Being a root is a use."""
    uses: dict[Node, int] = {}
    for root in roots:
        stack = [(root, iter(operands(root)))] if root not in uses else []
        while stack:
            for arg in stack[-1][1]:
                if arg in uses:
                    uses[arg] += 1
                else:
                    stack.append((arg, iter(operands(arg))))
                    break
            else:
                node = stack.pop()[0]
                uses[node] = 1 if stack else 0
        uses[root] += 1
    return uses
