"""Growing an e-graph by rounds of matching. Every limit is a count, so a run is the same on every machine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from rulewright.ir.term import Term
from rulewright.rewrite.egraph import EGraph, Form, Reason
from rulewright.rewrite.fold import fold
from rulewright.rewrite.index import Candidate, Index
from rulewright.rewrite.match import Registers
from rulewright.rewrite.run import Run
from rulewright.rewrite.watch import FREE, NANS

# How many levels above a changed class a node may have a new match.
_PATTERN_DEPTH = 4


class Saturation:
    """`worth(candidate, subject, right)` may turn down a rewrite. Every node is watched at `level`."""

    def __init__(
        self,
        graph: EGraph,
        run: Run,
        index: Index,
        *,
        level: int = FREE,
        worth: Callable[[Candidate, Term, Term], bool] | None = None,
    ) -> None:
        self.graph, self.run, self.index, self.level, self.worth = graph, run, index, level, worth
        self.tried = 0
        self._seen: set[tuple[Candidate, Registers]] = set()
        self.rested = False
        self._counts: Counter[Candidate] = Counter()
        self._serial = 0

    def stale(self, depth: int = _PATTERN_DEPTH) -> list[Term]:
        """The nodes near enough to a change since the last call to have a new match."""
        graph = self.graph
        changed = set(map(graph.find, graph.touched))
        graph.touched.clear()
        rows = [(leader, node, graph.operands(node)) for leader, members in graph.classes.items() for node in members]
        fresh = set(changed)
        for _ in range(depth - 1):
            changed.update([c for c in graph.arrows if not changed.isdisjoint(graph.reach(c))])
            below = set(changed)
            changed.update([leader for leader, _, operands in rows if not below.isdisjoint(operands)])
        return [
            node
            for leader, node, operands in rows
            if node not in graph.sealed and (leader in fresh or not changed.isdisjoint(operands))
        ]

    def matches(self, node: Term, share: int | None = None) -> Iterator[tuple[Candidate, Registers]]:
        """The matches at one node that have not been tried. A rule that has had its `share` of matches rests."""
        graph = self.graph
        operands = graph.operands(node)
        forms = [frozenset(graph.forms_of(operand)) for operand in operands]

        def root(term: Term, op: str) -> Iterable[Form]:
            return ((node, operands),)

        ordinary = self.index.among(node, operands, forms, self.run.analysis)
        for candidate in self.index.with_instances(ordinary, node, graph.forms, root):
            if share is not None and self._counts[candidate] >= share:
                self.rested = True
                continue
            for registers in candidate.use.pattern.matches(node, graph.forms, root):
                if (match := (candidate, registers)) not in self._seen:
                    self._seen.add(match)
                    self._counts[candidate] += 1
                    yield match

    def apply(self, candidate: Candidate, registers: Registers) -> bool:
        """Add the right side of a match. False if the graph learns nothing."""
        graph, subject = self.graph, registers[0]
        self.tried += 1
        found = self.run.justify(candidate, registers, self.level)
        if found is None:
            return False
        binding, right = found
        if right in graph and graph.find(right) is graph.find(subject):
            return False
        if self.worth and not self.worth(candidate, subject, right):
            return False
        direct = all(
            graph.find(registers[at]) is graph.find(registers[form]) for at, form in candidate.use.pattern.nodes
        )
        equal = direct and candidate.use.is_equality(binding, subject, self.run.analysis)
        # Only an equality is sure to keep the NaNs that a comparison may be there to see.
        if not equal and self.level >= NANS:
            return False
        self._serial += 1
        reason = Reason(self._serial, candidate, registers, binding, right)
        graph.add(right)
        return (
            graph.merge(subject, right, reason)
            if equal and right not in graph.sealed
            else graph.point(subject, right, reason)
        )

    def fold(self, node: Term) -> bool:
        """Merge a node with its value, if its operands have turned out to be constants."""
        operands = self.graph.operands(node)
        if not operands or operands[0].op not in ("literal", "broadcast_to") or not self.run.folding:
            return False
        written = self.run.cost.rebuild(node, operands)
        value = fold(written, self.run.exact or self.level > FREE)
        if value is written:
            return False
        self.graph.add(value)
        self._serial += 1
        return self.graph.merge(node, value, Reason(self._serial, None, (node,), {}, value))
