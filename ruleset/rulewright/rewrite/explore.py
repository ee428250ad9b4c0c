"""The saturating phase: wins that pass through larger terms."""

from __future__ import annotations

from rulewright.ir.term import Term
from rulewright.ops import ACCUMULATING
from rulewright.rewrite.chains import order_chains
from rulewright.rewrite.egraph import EGraph, Reason
from rulewright.rewrite.extract import Choice, Extraction
from rulewright.rewrite.graph import count_uses
from rulewright.rewrite.index import Candidate, Index
from rulewright.rewrite.match import build
from rulewright.rewrite.result import Step
from rulewright.rewrite.run import FOLDING, Run
from rulewright.rewrite.saturate import Saturation
from rulewright.rewrite.watch import BITS, FREE

# Matches tried in one attempt.
DEFAULT_BUDGET = 240
# An attempt that leaves no more than this share of the cost is followed by another, from the best program so far.
_WORTH_ANOTHER = 0.95
# Each attempt costs as much as the first, and few programs gain from more than this many.
_ATTEMPTS = 4
# Rounds of matching in one attempt. Each sees what the one before it made.
_ROUNDS = 10
# In a larger program, the budget would reach too few of the nodes to repay building the graph.
LARGEST_PROGRAM = 5000
# A step may pass through a node this many times dearer than the whole program.
_DETOUR = 2.0
# No rule takes more than this part of the budget, so that shuffling sums and products cannot crowd out the rest.
_ONE_RULE = 6
# A program of up to this many nodes is always worth a full search.
_SHORT = 20
# A node that takes fewer nanoseconds than this is mostly the overhead of a call.
_LIGHT_NODE = 2000.0


def explore(run: Run, index: Index, roots: list[Term], size: int, budget: int | None) -> list[Term]:
    """The cheapest program found. What is watched is searched apart, since a class can have only one level."""
    if size > LARGEST_PROGRAM and budget is None:
        return roots
    if budget != 0:
        roots = order_chains(run, index, roots)
    roots = _attempts(run, index, roots, budget, FREE)
    levels = run.watch.levels(roots, count_uses(roots, run.cost.operands))
    regroupable = [level for node, level in levels.items() if level < BITS and node.op in ACCUMULATING]
    # The sweeps do all that can be done with a single sum or product.
    return _attempts(run, index, roots, budget, max(regroupable)) if len(regroupable) > 1 else roots


def is_light(size: int, cost: float) -> bool:
    """Where calls cost more than arithmetic, a longer program has too little to win to repay a full search."""
    return size > _SHORT and cost < _LIGHT_NODE * size


def _attempts(run: Run, index: Index, roots: list[Term], budget: int | None, level: int) -> list[Term]:
    for _ in range(_ATTEMPTS if budget is None else 1):
        attempt = _Attempt(run, index, roots, level)
        saturated = attempt.grow(attempt.default_budget() if budget is None else budget)
        roots = attempt.best()
        if saturated:
            return roots
        if run.cost.total(roots) > _WORTH_ANOTHER * attempt.total:
            break
    run.limits_met.append("the search for a cheaper form spent its budget")
    return roots


class _Attempt:
    """One e-graph, grown by the rules that `level` allows. Nodes that are watched more closely are leaves."""

    def __init__(self, run: Run, index: Index, roots: list[Term], level: int) -> None:
        self.run, self.roots = run, roots
        cost = run.cost
        levels = run.watch.levels(roots, count_uses(roots, cost.operands))
        self.fixed = {node for node, own in levels.items() if own > level and node.args}
        self.nodes = list(count_uses(roots, lambda node: () if node in self.fixed else cost.operands(node)))
        self.graph = EGraph([*self.fixed, *filter(cost.storage.masked, self.nodes)])
        for node in self.nodes:
            self.graph.add(node)
        self.total = cost.total(roots)
        self.saturation = Saturation(self.graph, run, index, level=level, worth=self._worth)
        self.weights = self._weights()

    def default_budget(self) -> int:
        return DEFAULT_BUDGET // 4 if is_light(len(self.nodes), self.total) else DEFAULT_BUDGET

    def _weights(self) -> dict[Term, float]:
        """For each node, the dearest work within a few steps. The search looks there first."""
        cost = self.run.cost
        weights = {node: cost.price(node) for node in self.nodes}
        for node in self.nodes:
            below = [weights.get(arg, 0.0) for arg in cost.operands(node)]
            weights[node] = max([weights[node], *(0.5 * weight for weight in below)])
        for node in reversed(self.nodes):
            for arg in cost.operands(node):
                weights[arg] = max(weights.get(arg, 0.0), 0.25 * weights[node])
        return weights

    def _weight(self, node: Term) -> float:
        return self.weights.get(self.graph.find(node)) or self.weights.get(node, 0.0)

    def _worth(self, candidate: Candidate, subject: Term, right: Term) -> bool:
        if candidate.use.moves_tests and not self.run.exact:
            # Nothing would guard what the new test reads from the rules that let a NaN vanish.
            return False
        cost, fresh = self.run.cost, self.graph.absent(right)
        if any(cost.price(node) > _DETOUR * self.total or cost.storage.masked(node) for node in fresh):
            return False
        weight = self._weight(subject)
        self.weights.update((node, 0.7 * weight) for node in fresh)
        return True

    def grow(self, budget: int) -> bool:
        """Apply rules until they add nothing, which gives True, or the budget is spent."""
        saturation, graph = self.saturation, self.graph
        for _ in range(_ROUNDS):
            stale = sorted(saturation.stale(3), key=self._weight, reverse=True)
            if not stale:
                return not saturation.rested
            found: list[tuple[Candidate, tuple[Term, ...]]] = []
            # No round takes the whole budget, so that the dearest nodes get several.
            room = max((budget - saturation.tried) // 2, min(budget - saturation.tried, 40))
            for at, node in enumerate(stale):
                if len(found) >= room:
                    graph.touched.update(stale[at:])
                    break
                found += saturation.matches(node, budget // _ONE_RULE + 1)
            for match in found[: budget - saturation.tried]:
                saturation.apply(*match)
            graph.rebuild()
            if saturation.tried >= budget:
                break
        return False

    def best(self) -> list[Term]:
        """The cheapest program in the graph. The steps to it are recorded."""
        if len(self.graph.classes) == len(self.graph) == len(self.nodes) and not self.graph.arrows:
            return self.roots
        cost = self.run.cost
        extraction = Extraction(self.graph, cost, self.roots, self.fixed)
        best, lowest, winner = self.roots, self.total * (1 - 1e-6), None
        for choice in extraction.choices(self.nodes):
            built = extraction.terms(choice)
            roots = [built[leader] for leader in extraction.roots]
            if (total := cost.total(roots)) < lowest:
                best, lowest, winner = roots, total, {leader: choice[leader] for leader in built}
        if winner:
            self.run.steps += map(_step, self.graph.explain(self._departures(winner)))
        return best

    def _departures(self, choice: Choice) -> list[tuple[Term, Term]]:
        """Each term that was asked for, with the node that was chosen for it."""
        nodes = [option.node for option in choice.values() if option.node and option.inputs]
        asked = [*self.roots, *(arg for node in nodes for arg in self.run.cost.operands(node))]
        pairs = []
        for term in asked:
            option = choice[self.graph.find(term)]
            while option.node is None:
                option = choice[option.inputs[0]]
            pairs.append((term, option.node))
        return pairs


def _step(reason: Reason) -> Step:
    if reason.candidate is None:
        return Step(FOLDING, reason.registers[0], reason.right, True, "removed")
    use = reason.candidate.use
    before = build(use.rule.left, reason.binding)
    return Step(
        reason.candidate.name, before, reason.right, reason.candidate.proved, "removed" if use.prunes else "updated"
    )
