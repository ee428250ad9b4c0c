"""Applying one chosen rule at the top of a term, for a search that knows where it wants to go."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from rulewright.ir.term import Term
from rulewright.rewrite.graph import count_uses
from rulewright.rewrite.index import Index
from rulewright.rewrite.result import Step
from rulewright.rewrite.run import Run
from rulewright.rewrite.watch import FREE


class Steps:
    """Takes steps that the rules of `index` justify, and records them in the run. `sealed` nodes count as leaves."""

    def __init__(self, run: Run, index: Index, sealed: Collection[Term] = (), level: int = FREE) -> None:
        self.run, self.sealed, self._index, self._level = run, sealed, index, level
        self._found: dict[tuple[Term, object], Step | None] = {}

    def options(self, term: Term, is_wanted: Callable[[str], bool] = bool) -> Iterator[Step]:
        """The steps that may be taken from a term, by the rules whose names are wanted. None is recorded."""
        for candidate in self._index.candidates(term, self.run.analysis):
            for registers in candidate.use.pattern.matches(term) if is_wanted(candidate.name) else ():
                found = self.run.justify(candidate, registers, self._level)
                if found and found[1] is not term:
                    yield Step(candidate.name, term, found[1], candidate.proved)

    def by(self, term: Term, *names: str) -> Term:
        """What the first of the named rules that applies makes of a term, or else the term itself."""
        if (term, names) not in self._found:
            self._found[term, names] = next(self.options(term, names.__contains__), None)
        return self._taken(self._found[term, names]) or term

    def to(self, before: Term, after: Term, is_wanted: Callable[[str], bool] = bool) -> bool:
        """Take the step from one term to another, if some rule allows it."""
        if (before, after) not in self._found:
            steps = self.options(before, is_wanted)
            self._found[before, after] = next((step for step in steps if step.after is after), None)
        return self._taken(self._found[before, after]) is not None

    def _taken(self, step: Step | None) -> Term | None:
        if step:
            self.run.steps.append(step)
        return step.after if step else None

    def operands(self, node: Term) -> tuple[Term, ...]:
        return () if node in self.sealed else self.run.cost.operands(node)

    def upwards(self, roots: Sequence[Term], change: Callable[[Term, Term], Term]) -> Mapping[Term, Term]:
        """What becomes of each node, from the leaves up. `change` gets it as it was, and with its new operands."""
        done: dict[Term, Term] = {}
        for node in count_uses(roots, self.operands):
            old = self.operands(node)
            new = tuple(done[arg] for arg in old)
            done[node] = change(node, node if new == old else self.run.cost.rebuild(node, new)) if old else node
        return done
