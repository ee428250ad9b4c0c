"""Which equalities in a layer follow at a glance from the rules already chosen.

Rules are matched against the whole layer, and the nodes that they connect are united. What stays apart within a class
is a candidate. A union is made only within a class, so a careless match can hide a rule but never suggests a false one.
"""

from __future__ import annotations

import numpy as np

from rulewright_miner.engine.matcher import OPERANDS, ROOT, Matcher, Matches
from rulewright_miner.engine.nodes import Index, Ints, Lookup, Mask, Nodes, keys, merge


class Explanation:
    """Rows, each of which stands for a term, in the sets that rules connect. Row 0 and class 0 are blanks.

    `nodes` has the row of each node as its owner. `owner` is the class of each row, and `first` the row that stands
    for each class. Below its root, a rule matches only the nodes in `inner`.
    """

    def __init__(self, nodes: Nodes, inner: Index, owner: Ints, first: Ints) -> None:
        self._lookup, self._inner = Lookup(nodes), inner
        self._owner, self._first, self._head = owner, first, first[owner]
        self.parent = np.arange(len(owner), dtype=owner.dtype)

    def is_open(self, rows: Ints) -> Mask:
        """Whether rows are still apart from the first of their class."""
        return np.asarray(self.parent[rows] != self.parent[self._head[rows]])

    def in_classes_of(self, rows: Ints, among: Ints) -> Ints:
        """The rows of `among` that share a class with one of `rows`."""
        classes = np.zeros(len(self._first), bool)
        classes[self._owner[rows]] = True
        return np.asarray(among[classes[self._owner[among]]])

    def unite(self, rows: Ints, others: Ints, among: Ints | slice = slice(None)) -> None:
        """Connect the pairs that lie in one class. `among` has at least the rows of those classes."""
        equal = self._owner[rows] == self._owner[others]
        merge(self.parent, rows[equal], others[equal], among)

    def rewrites(self, matcher: Matcher, roots: Nodes) -> tuple[Ints, Ints, Ints]:
        """For each match at `roots`: the number of its rule, the root's row, and the row of the right side or 0."""
        none = np.zeros(0, np.int64)
        found = [(none, none, none)]
        for direction, registers in matcher.match(roots, np.zeros_like(roots.owner), self._inner):
            rows = registers.astype(np.int64)
            rows[:, OPERANDS:] = self._first[rows[:, OPERANDS:]]
            found.append((direction, rows[:, ROOT].copy(), matcher.build(Matches(direction, rows), self._resolve)))
        direction, root, result = map(np.concatenate, zip(*found, strict=True))
        return direction, root, result

    def _resolve(self, op: Ints, kids: Ints, anchor: Ints) -> Ints:
        return self._lookup.find(keys(op, self._shown_classes(kids)))

    def _shown_classes(self, rows: Ints) -> Ints:
        """The class of each row, or 0 where the rules have not yet shown it to be in one."""
        return np.where(self.is_open(rows), 0, self._owner[rows])
