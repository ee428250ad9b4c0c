"""Turning a rewritten program into few edits of the graph that it was read from.

A change deep in a program changes every term above it. The nodes of those terms must stay all the same, with their
names and in the forms that their engine fuses. So a value is replaced only where its operands' changes do not explain
its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rulewright.engines.reader import Reader
from rulewright.engines.terms import DeclinedError
from rulewright.engines.writer import Writer
from rulewright.ir.term import Term, walk
from rulewright.ops.build import rebuild
from rulewright.rewrite.egraph import EGraph
from rulewright.rewrite.graph import arrays, count_uses
from rulewright.rewrite.result import Step


class Applied(NamedTuple):
    step: Step
    value: Any


class Edits:
    """The replacements after which the values that a reader `needed` compute these `roots`.

    `declined` are the values for which the writer could write no replacement.
    """

    def __init__(self, reader: Reader, writer: Writer, roots: Sequence[Term], steps: Sequence[Step]) -> None:
        self.replacements: list[tuple[Any, Any]] = []
        self.declined: set[Any] = set()
        self._reader, self._writer = reader, writer
        self._live = count_uses(roots, arrays)
        writer.uses = self._live
        self._wanted = self._demands(roots)
        self._successors = _successors([reader.terms[value] for value in reader.needed], roots, steps)
        # For each term that was read, what the graph computes in its place after the edits so far.
        self._now: dict[Term, Term] = {}
        self._provided: set[Term] = set()
        self._places: dict[Term, Any] = {}
        for value, term in reader.terms.items():
            self._edit(value, term)
        self.replacements.reverse()

    def _demands(self, roots: Sequence[Term]) -> dict[Any, Term]:
        """The values whose terms leave no choice: the roots, and the operands of what cannot be written anew."""
        reader = self._reader
        wanted = dict(zip(reader.needed, roots, strict=True))
        rewritten = {node.attrs.data: node for node in self._live if node.op == "opaque" and node.args}
        for value, term in reader.terms.items():
            if term.op == "opaque" and term.attrs.data in rewritten and self._is_made_by(value, term):
                for operand, arg in zip(reader.given(value), rewritten[term.attrs.data].args, strict=True):
                    wanted.setdefault(operand, arg)
        return wanted

    def _is_made_by(self, value: Any, term: Term) -> bool:
        return term.args == tuple(self._reader.terms[operand] for operand in self._reader.given(value))

    def _edit(self, value: Any, term: Term) -> None:
        writer, own = self._writer, self._computed(value, term)
        goal = self._wanted.get(value) or (own if own in self._live else self._successors.get(term, own))
        self._now[term] = goal
        self._places.update({term: value, own: value})
        # An earlier replacement may have needed this very term, and so have written it already.
        is_written = own in writer.values and own not in self._provided and bool(own.shape)
        new = self._replacement(value, goal) if goal is not own or is_written else value
        self._provided.add(goal)
        writer.provide(goal, new)
        if value in self._reader.seals:
            writer.provide(rebuild(self._reader.seals[value], [goal]), new)

    def _replacement(self, value: Any, goal: Term) -> Any:
        try:
            self.replacements.append((value, self._writer.replacement(value, goal)))
        except DeclinedError as error:
            self.declined.update(error.pinned or [value])
            # The edits go on as if it had been written, to find all that must be pinned at once.
            return value
        return self.replacements[-1][1]

    def placed(self, steps: Sequence[Step]) -> list[Applied]:
        """Each step with the value at which it was made, or the one whose rewriting led to it."""
        places, found = dict(self._places), []
        last = self.replacements[0][0]
        for step in steps:
            found.append(Applied(step, places.get(step.before, last)))
            for node in walk(step.after, stop=places.__contains__):
                places.setdefault(node, found[-1].value)
        return found

    def _computed(self, value: Any, term: Term) -> Term:
        """What a value computes if it is left as it is, now that its operands may have been replaced."""
        if any(self._reader.terms[operand] is term for operand in self._reader.given(value)):
            return self._now[term]
        for node in walk(*term.args, stop=self._now.__contains__):
            if node not in self._now:
                self._now[node] = rebuild(node, [self._now[arg] for arg in node.args])
        return rebuild(term, [self._now[arg] for arg in term.args])


def _successors(before: Sequence[Term], after: Sequence[Term], steps: Sequence[Step]) -> dict[Term, Term]:
    """For terms of the old program, one of the new program that the steps connect them with.

    This only says where to edit. What the graph computes in the end is settled by the demands.
    """
    graph = EGraph()
    for step in steps:
        graph.merge(graph.add(step.before), graph.add(step.after), None)
    for root in (*before, *after):
        graph.add(root)
    graph.rebuild()
    standing: dict[Term, Term] = {}
    for node in count_uses(after, arrays):
        standing.setdefault(graph.find(node), node)
    return {node: standing[graph.find(node)] for node in count_uses(before, arrays) if graph.find(node) in standing}
