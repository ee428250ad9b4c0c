"""Choosing one node for each class of an e-graph, so that the program is cheap with shared nodes counted once."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rulewright.ir.term import Term
from rulewright.ops.build import make
from rulewright.rewrite.cost import CostModel
from rulewright.rewrite.egraph import EGraph
from rulewright.rewrite.graph import count_uses

# Passes of local changes to a choice. Later ones hardly ever improve it.
_MOST_PASSES = 4


class Option(NamedTuple):
    """A way to compute a class: a node, or with none an arrow to the class in `inputs`."""

    price: float
    inputs: tuple[Term, ...]
    node: Term | None


Choice = dict[Term, Option]


class Extraction:
    """Starts from the best tree and from the given program, and improves each by local changes."""

    def __init__(self, graph: EGraph, cost: CostModel, roots: Sequence[Term], opaque: set[Term]) -> None:
        self.graph, self.cost, self.roots = graph, cost, [graph.find(root) for root in roots]
        self._opaque = opaque
        self.options = {leader: list(self._options(leader)) for leader in graph.classes}
        self._uses: dict[Term, int] = {}
        self._choice: Choice = {}

    def _options(self, leader: Term) -> Iterable[Option]:
        for node in self.graph.classes[leader]:
            yield self.option(node)
        for target in self.graph.arrows.get(leader, ()):
            yield Option(0.0, (self.graph.find(target),), None)

    def option(self, node: Term) -> Option:
        if node in self._opaque:
            return Option(0.0, (), node)
        inputs = tuple([self.graph.find(arg) for arg in self.cost.operands(node)])
        priced = node
        if node.op == "sum" and (products := self.graph.forms_of(inputs[0]).get("mul")):
            priced = make("sum", (products[0][0],), node.attrs)
        return Option(self.cost.price(priced), inputs, node)

    def best_trees(self) -> tuple[Choice, dict[Term, float]]:
        """The cheapest tree for each class, by Knuth's form of Dijkstra's algorithm. Older nodes win ties."""
        rows = [(leader, option) for leader, options in self.options.items() for option in options]
        missing = [len(set(option.inputs)) for _, option in rows]
        consumers: dict[Term, list[int]] = {}
        for row, (_, option) in enumerate(rows):
            for operand in set(option.inputs):
                consumers.setdefault(operand, []).append(row)
        heap = sorted((option.price, row) for row, (_, option) in enumerate(rows) if not option.inputs)
        choice: Choice = {}
        totals: dict[Term, float] = {}
        while heap:
            total, row = heapq.heappop(heap)
            leader, option = rows[row]
            if leader in choice:
                continue
            choice[leader], totals[leader] = option, total
            for above in consumers.get(leader, ()):
                missing[above] -= 1
                if not missing[above]:
                    ready = rows[above][1]
                    heapq.heappush(heap, (ready.price + math.fsum(totals[c] for c in set(ready.inputs)), above))
        return choice, totals

    def choices(self, given: Iterable[Term]) -> list[Choice]:
        """Some good choices. `given` holds the nodes of the program as it stands, operands first."""
        trees, _ = self.best_trees()
        written: Choice = {}
        for node in given:
            written.setdefault(self.graph.find(node), self.option(node))
        return [self._improved({**trees, **written}), self._improved(trees)]

    def _improved(self, choice: Choice) -> Choice:
        self._choice, self._uses = dict(choice), {}
        self._count(self.roots, 1)
        for _ in range(_MOST_PASSES):
            live = [leader for leader, count in self._uses.items() if count and len(self.options[leader]) > 1]
            if not sum(self._improve(leader) for leader in live if self._uses[leader]):
                break
        return self._choice

    def _improve(self, leader: Term) -> bool:
        improved = False
        for option in self.options[leader]:
            current = self._choice[leader]
            if option == current:
                continue
            # Were the option to need its own class, the count of that class would go up.
            before = self._uses[leader]
            change = option.price - current.price + self._count(option.inputs, 1)
            circular = self._uses[leader] > before
            change -= self._count(current.inputs, -1)
            if change < -1e-6 * (1 + current.price) and not circular and not self._needs(option, leader):
                self._choice[leader], improved = option, True
            else:
                self._count(current.inputs, 1)
                self._count(option.inputs, -1)
        return improved

    def _count(self, leaders: Sequence[Term], step: int) -> float:
        """Add or remove one use of each class. Gives the cost of those that come to life, or die."""
        uses, choice, total = self._uses, self._choice, 0.0
        edge = 1 if step > 0 else 0
        pending = list(leaders)
        while pending:
            leader = pending.pop()
            count = uses[leader] = uses.get(leader, 0) + step
            if count == edge:
                total += choice[leader].price
                pending += choice[leader].inputs
        return total

    def _needs(self, option: Option, leader: Term) -> bool:
        seen, pending = set(option.inputs), list(option.inputs)
        while pending and leader not in seen:
            fresh = [c for c in self._choice[pending.pop()].inputs if c not in seen]
            seen.update(fresh)
            pending += fresh
        return leader in seen

    def terms(self, choice: Choice) -> dict[Term, Term]:
        """The term that a choice gives for each class that the roots need."""
        built: dict[Term, Term] = {}
        for leader in count_uses(self.roots, lambda leader: choice[leader].inputs):
            option = choice[leader]
            operands = [built[c] for c in option.inputs]
            if option.node is None:
                built[leader] = operands[0]
            else:
                built[leader] = self.cost.rebuild(option.node, operands) if operands else option.node
        return built
