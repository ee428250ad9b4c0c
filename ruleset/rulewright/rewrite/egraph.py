"""A shape-aware e-graph whose nodes are terms.

A class is a set of terms that are equal, undefined elements included, and one of them leads it. A rule that may define
more than its left side did is no equality: it adds an arrow from one class to another, which matching and extraction
follow one way only. So true rules cannot merge `x * 0` with `x`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rulewright.ir.term import Term
from rulewright.rewrite.graph import arrays, count_uses, uniform
from rulewright.rewrite.index import Candidate
from rulewright.rewrite.match import Binding, Registers


class Reason(NamedTuple):
    """The match by which one term came to stand for another."""

    serial: int
    candidate: Candidate | None
    registers: Registers
    binding: Binding
    right: Term


Form = tuple[Term, tuple[Term, ...]]


class EGraph:
    """`sealed` terms are leaves: nothing looks inside one, and nothing joins its class."""

    def __init__(self, sealed: Iterable[Term] = ()) -> None:
        self.sealed = set(sealed)
        # Distinct nodes, by the leader of their class.
        self.classes: dict[Term, list[Term]] = {}
        self.arrows: dict[Term, list[Term]] = {}
        self.touched: set[Term] = set()
        self._parent: dict[Term, Term] = {}
        self._age: dict[Term, int] = {}
        self._keys: dict[tuple[object, ...], Term] = {}
        self._why: dict[Term, list[tuple[Term, Reason | None]]] = {}
        self._forms: dict[Term, dict[str, list[Form]]] = {}
        self._operands: dict[Term, tuple[Term, ...]] = {}
        self._merged = False

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, term: Term) -> bool:
        return term in self._parent

    def find(self, term: Term) -> Term:
        parent = self._parent
        leader = parent[term]
        while (above := parent[leader]) is not leader:
            leader = above
        parent[term] = leader
        return leader

    def operands(self, term: Term) -> tuple[Term, ...]:
        """The classes of a node's array operands."""
        found = self._operands.get(term)
        # They stand for as long as each still leads its class.
        if found is None or not all(map(self.classes.__contains__, found)):
            found = self._operands[term] = () if term in self.sealed else tuple(map(self.find, arrays(term)))
        return found

    def _key(self, term: Term) -> tuple[object, ...]:
        if term in self.sealed or not term.args:
            return (term,)
        operands = self.operands(term)
        return term.op, term.attrs, operands, term.shape if term.op == "reshape" else term.args[len(operands) :]

    def absent(self, term: Term) -> list[Term]:
        """The nodes of a term that are not here yet, operands first."""

        def below(node: Term) -> tuple[Term, ...]:
            return () if node in self.sealed or node in self._parent else arrays(node)[::-1]

        return [node for node in count_uses([term], below) if node not in self._parent]

    def add(self, term: Term) -> Term:
        for node in self.absent(term):
            self._age[node] = len(self._age)
            twin = self._keys.setdefault(self._key(node), node)
            self._parent[node] = twin
            if twin is node:
                self.classes[node] = [node]
                self.touched.add(node)
            else:
                self._note(node, twin, None, True)
        return self.find(term)

    def _note(self, a: Term, b: Term, reason: Reason | None, both_ways: bool) -> None:
        self._why.setdefault(a, []).append((b, reason))
        if both_ways:
            self._why.setdefault(b, []).append((a, reason))

    def merge(self, a: Term, b: Term, reason: Reason | None) -> bool:
        """Record that two terms are equal. False if that was known."""
        first, second = self.find(a), self.find(b)
        if first is second:
            return False
        # A literal leads, since patterns and facts read the leader. Otherwise the older term does.
        kept, gone = sorted((first, second), key=lambda t: (uniform(t) is None, t.op == "zeros_like", self._age[t]))
        self._parent[gone] = kept
        self.classes[kept] += self.classes.pop(gone)
        if gone in self.arrows:
            self.arrows.setdefault(kept, []).extend(self.arrows.pop(gone))
        self._note(a, b, reason, True)
        self.touched.add(kept)
        self._merged = True
        return True

    def point(self, a: Term, b: Term, reason: Reason | None) -> bool:
        """Record that `b` may replace `a`. False if that was known."""
        if self.find(b) in self.reach(a):
            return False
        self.arrows.setdefault(self.find(a), []).append(b)
        self._note(a, b, reason, False)
        self.touched.add(a)
        return True

    def reach(self, term: Term) -> list[Term]:
        """The classes that may replace a term, its own first."""
        found = [self.find(term)]
        for leader in found:
            found += [c for c in dict.fromkeys(map(self.find, self.arrows.get(leader, ()))) if c not in found]
        return found

    def rebuild(self) -> None:
        """Merge the nodes whose operands have become equal."""
        while self._merged:
            self._merged = False
            self._keys = {}
            twins = []
            for members in self.classes.values():
                distinct = []
                for node in members:
                    twin = self._keys.setdefault(self._key(node), node)
                    if twin is node:
                        distinct.append(node)
                    else:
                        twins.append((node, twin))
                members[:] = distinct
            for node, twin in twins:
                self.merge(node, twin, None)
        self._forms.clear()

    def forms_of(self, leader: Term) -> dict[str, list[Form]]:
        """The nodes that may stand for a class, by operator, as of the last rebuild."""
        found = self._forms.get(leader)
        if found is None:
            found = self._forms[leader] = {}
            for other in self.reach(leader):
                for node in self.classes[other]:
                    if node not in self.sealed:
                        found.setdefault(node.op, []).append((node, self.operands(node)))
        return found

    def forms(self, leader: Term, op: str) -> Iterable[Form]:
        return self.forms_of(leader).get(op, ())

    def explain(self, pairs: Iterable[tuple[Term, Term]]) -> list[Reason]:
        """The rule applications by which the second term of each pair stands for the first, oldest first."""
        reasons: dict[int, Reason] = {}
        pending = list(dict.fromkeys(pairs))
        seen = set(pending)
        while pending:
            for a, b, reason in self._path(*pending.pop()):
                if reason is None:
                    needs = list(zip(arrays(a), arrays(b), strict=False))
                else:
                    reasons[reason.serial] = reason
                    needs = self._needs(reason)
                pending += [pair for pair in needs if pair not in seen]
                seen.update(needs)
        return [reasons[serial] for serial in sorted(reasons)]

    def _needs(self, reason: Reason) -> list[tuple[Term, Term]]:
        """Each inner node of a match, with the operand of the node above for which it stood."""
        found = []
        matched = [reason.registers[form] for _, form in reason.candidate.use.pattern.nodes] if reason.candidate else []
        for node in matched[1:]:
            written = (arg for above in matched for arg in arrays(above) if self.find(node) in self.reach(arg))
            found.append((next(written, node), node))
        return found

    def _path(self, start: Term, goal: Term) -> Iterator[tuple[Term, Term, Reason | None]]:
        came: dict[Term, tuple[Term, Reason | None]] = {start: (start, None)}
        queue = deque([start])
        while queue and goal not in came:
            here = queue.popleft()
            for there, reason in self._why.get(here, ()):
                if there not in came:
                    came[there] = here, reason
                    queue.append(there)
        while goal in came and goal is not start:
            before, reason = came[goal]
            yield before, goal, reason
            goal = before
