"""Pruning under a sparse pattern. Inside `where(W != 0, E, 0)` the pattern is one, so it need not be applied again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from rulewright.autodiff.algebra import Algebra, is_zero
from rulewright.ir.term import Term, literal, walk
from rulewright.ops import OPS
from rulewright.ops.build import rebuild
from rulewright.ops.labelled import broadcast


def merge_patterns(algebra: Algebra, roots: Sequence[Term]) -> list[Term]:
    """The roots, with each chain of passes over one pattern as a single pass. What is shared stays as it is."""
    order = walk(*roots)
    passes = {
        node for node in order if node.op == "where" and is_zero(node.args[2]) and algebra.is_sparse(node.args[0])
    }
    if not passes:
        return list(roots)
    uses = Counter([*roots, *(arg for node in order for arg in set(node.args))])
    done: dict[Term, Term] = {}
    for node in order:
        args = [done[arg] for arg in node.args]
        if node in passes:
            args[1] = broadcast(_under(algebra, node.args[0], node.args[1], uses, done), node.args[1].shape)
        done[node] = rebuild(node, args)
    return [done[root] for root in roots]


def _under(algebra: Algebra, pattern: Term, body: Term, uses: Counter[Term], done: dict[Term, Term]) -> Term:
    def is_edge(node: Term) -> bool:
        return uses[node] > 1 or OPS[node.op].family != "elementwise" or node.op == "cast"

    inside: dict[Term, Term] = {}
    for node in walk(body, stop=is_edge):
        if node.op == "cast" and node.args[0] is pattern:
            inside[node] = broadcast(literal(1, node.dtype), node.shape)
        elif is_edge(node):
            inside[node] = done[node]
        elif node.op == "where" and node.args[0] is pattern:
            inside[node] = broadcast(inside[node.args[1]], node.shape)
        elif node.op == "mul" and node.dtype.is_float:
            inside[node] = algebra.mul(*(inside[arg] for arg in node.args))
        else:
            inside[node] = rebuild(node, [inside[arg] for arg in node.args])
    return inside[body]
