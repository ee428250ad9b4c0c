"""Carrying an operator towards the inputs, by steps that save nothing, as far as a step that does.

So a transposition meets its inverse across several functions, and a factor reaches the weights behind a reshape. The
e-graph finds such paths too, but its budget does not reach every layer of a network.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rulewright.ir.term import Term
from rulewright.ops.build import replace_nodes
from rulewright.rewrite.graph import ELEMENTWISE, arrays, count_uses
from rulewright.rewrite.greedy import Sweep
from rulewright.rewrite.index import Index
from rulewright.rewrite.result import Step
from rulewright.rewrite.run import Run
from rulewright.rewrite.steps import Steps

# The operators that are carried: a scalar or constant factor, and those that pick or reorder elements.
_CARRIED = frozenset({"transpose", "gather", "take", "mul", "div"})
# How many operators one may pass.
_FURTHEST = 8
# How many nodes are tried for one start. A path forks at each operator with two operands.
_MOST_TRIED = 40
# A path must save this share of what it replaces, which is more than the rounding of a sum of prices.
_LEAST_GAIN = 1e-6


class _Path(NamedTuple):
    result: Term
    steps: list[Step]


def carry(run: Run, index: Index, roots: Sequence[Term], size: int) -> list[Term]:
    return _Carrying(run, index, roots, size).bottom_up("first-match")


class _Carrying(Sweep):
    _left = 0

    def _once(self, term: Term, level: int) -> Term:
        self._left = _MOST_TRIED
        path = self._best(term, level, _FURTHEST) if self._is_carried(term) and self.budget > 0 else None
        if path is None or self._loss(term, path.result) >= -_LEAST_GAIN * self.run.cost.price(term):
            return term
        self._commit(Step("", term, path.result), -1)
        self.run.steps[-1:] = path.steps
        return path.result

    def _loss(self, old: Term, new: Term) -> float:
        added, needed = self._added(old, new)
        return added - self._saved(old, needed, float("inf"), sharing=True)

    def _best(self, term: Term, level: int, depth: int) -> _Path | None:
        self._left -= 1
        options = Steps(self.run, self.index, level=level).options(term)
        paths = [self._followed(step, level, depth) for step in options]
        return min(paths, key=lambda path: self._loss(term, path.result), default=None)

    def _followed(self, step: Step, level: int, depth: int) -> _Path:
        """The step, and the best way on from each copy of the operator that it has put further in."""
        old, steps, moved = arrays(step.before), [step], {}
        inner = {arg for operand in old for arg in arrays(operand)}
        fresh = count_uses([step.after], lambda node: () if node in inner or node in old else arrays(node))
        level = max([level, *(self.run.watch.demand(node) for node in fresh if node not in inner)])
        for node in fresh:
            is_further = node.op == step.before.op and node not in old and not inner.isdisjoint(arrays(node))
            if is_further and self._is_carried(node) and node not in self.uses and depth and self._left > 0:
                path = self._best(node, level, depth - 1)
                if path and self._loss(node, path.result) < 0:
                    moved[node] = path.result
                    steps += path.steps
        return _Path(replace_nodes([step.after], moved)[0], steps)

    def _is_carried(self, node: Term) -> bool:
        if node.op not in _CARRIED:
            return False
        if node.op not in ELEMENTWISE:
            return True
        return bool(node.shape) and any(not arg.shape or self.run.analysis.of(arg).const for arg in node.args)
