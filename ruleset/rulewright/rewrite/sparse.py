"""Which subterms are stored sparse, and what the fused form `where(W != 0, E, 0)` computes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from rulewright.ir.term import Term, walk
from rulewright.ops import KEEPING_ZERO
from rulewright.ops.build import inline
from rulewright.rewrite.facts import Facts
from rulewright.rewrite.graph import ELEMENTWISE, arrays, uniform

# The share of non-zeros supposed of a sparse input whose count is not given.
_DENSITY = 0.01
_KEEP_ZERO = KEEPING_ZERO | {"transpose"}


class Masked(NamedTuple):
    """The nodes that are computed only at the non-zeros of `weights`, and the arrays that they read."""

    weights: Term
    inside: tuple[Term, ...]
    inputs: tuple[Term, ...]


def _is_zero(term: Term) -> bool:
    value = uniform(term)
    return value is not None and value.value == 0


class Storage:
    """The estimated number of stored elements of each sparse subterm of one program."""

    def __init__(self, facts: Facts, elements: Callable[[Term], float]) -> None:
        self._elements = elements
        self._stored: dict[Term, float | None] = {}
        self._masked: dict[Term, Masked | None] = {}
        for leaf, known in facts.leaves.items():
            if known.sparse:
                given = (known.expected_nnz, known.nnz, _DENSITY * elements(leaf))
                self._stored[leaf] = next(float(count) for count in given if count is not None)
        self.any = bool(self._stored)

    def stored(self, term: Term) -> float | None:
        """None for a dense term."""
        if self.any and term not in self._stored:
            for node in walk(term, stop=self._stored.__contains__):
                if node not in self._stored:
                    self._stored[node] = self._count(node) if node.args and node.rank == 2 else None
        return self._stored.get(term)

    def is_pattern(self, node: Term) -> bool:
        """Whether this is `W != 0` for a sparse W."""
        return node.op == "ne" and _is_zero(node.args[1]) and self.stored(node.args[0]) is not None

    def masked(self, term: Term) -> Masked | None:
        if term.op != "where" or not self.any:
            return None
        if term not in self._masked:
            self._masked[term] = self._split(term) if self._is_mask(term) else None
        return self._masked[term]

    def _is_mask(self, term: Term) -> bool:
        return self.is_pattern(term.args[0]) and _is_zero(term.args[2]) and term.args[0].shape == term.shape

    def _split(self, term: Term) -> Masked:
        weights = term.args[0].args[0]
        inside: dict[Term, None] = {}
        inputs = {weights: None}
        pending = [term.args[1]]
        while pending:
            node = pending.pop()
            whole = node.shape in (term.shape, term.shape[::-1]) and node is not weights
            is_product = node.op == "matmul" and all(a.rank == 2 and self.stored(a) is None for a in node.args)
            if whole and (is_product or node.op == "outer"):
                inside[node] = None
                inputs.update(dict.fromkeys(node.args))
            elif whole and (node.op in ELEMENTWISE or node.op in ("call", "transpose")) and self.masked(node) is None:
                if node not in inside:
                    pending += [inline(node)] if node.op == "call" else node.args
                inside[node] = None
            else:
                inputs[node] = None
        return Masked(weights, tuple(inside), tuple(inputs))

    def _count(self, node: Term) -> float | None:
        if node.op == "call":
            return self.stored(inline(node))
        if node.op == "where":
            return self._stored[node.args[0]] if self._is_mask(node) else None
        counts = [self._stored[arg] for arg in arrays(node)]
        known = [count for count in counts if count is not None]
        if not known:
            return None
        scalar = uniform(node.args[-1])
        if node.op in _KEEP_ZERO or (node.op == "div" and not node.args[1].shape) or self.is_pattern(node):
            return counts[0]
        if node.op == "pow" and scalar is not None and scalar.value > 0:
            return counts[0]
        if node.op == "mul" and all(c is None or a.shape == node.shape for c, a in zip(counts, node.args, strict=True)):
            return min(known)
        if len(known) == 2 and node.op in ("add", "sub"):
            return min(sum(known), self._elements(node))
        if len(known) == 2 and node.op == "matmul":
            inner = (self._elements(node.args[0]) * self._elements(node.args[1]) / max(self._elements(node), 1)) ** 0.5
            return min(known[0] * known[1] / max(inner, 1), self._elements(node))
        return None
