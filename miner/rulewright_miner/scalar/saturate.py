"""Many small e-graphs in one table, each asking whether its two sides become equal.

Both sides of a goal are taken to be defined. A true directed rule makes a defined right side from a defined left
side, so every class stays defined, and merging is sound although the rules are directed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from rulewright_miner.engine.matcher import ANCHOR, ROOT
from rulewright_miner.engine.nodes import ID, Index, Ints, Lookup, Mask, Nodes, joined, keys, merge
from rulewright_miner.engine.trees import Directed, Tree
from rulewright_miner.scalar.facts import Facts, Oracle, Rules
from rulewright_miner.scalar.language import Language

# Whether each goal may use each direction.
Allowed: TypeAlias = Callable[[Ints, Ints], Mask]


class Limits(NamedTuple):
    """For each goal: rounds of applying every rule, nodes, and partial matches."""

    iterations: int
    nodes: int
    matches: int

    @staticmethod
    def of(iterations: int, nodes: int) -> Limits:
        """Matching can take long without adding a node, so partial matches have a limit too."""
        return Limits(iterations, nodes, 200 * nodes)


def saturate(
    goals: Sequence[Directed],
    rules: Rules,
    limits: Limits,
    allowed: Allowed | None = None,
    oracle: Oracle | None = None,
) -> Mask:
    """Which goals follow from the rules. Their trees have no variables. Rules with guards need an `oracle`."""
    assert oracle or not rules.distinct
    graphs = _Graphs(goals, rules.language)
    budget = np.full(len(goals), limits.matches)
    for _ in range(limits.iterations):
        if not graphs.retire(limits.nodes, budget):
            break
        graphs.iterate(rules, limits.nodes, budget, allowed, oracle)
    return graphs.solved()


class _Graphs:
    """The first classes are the anchors, one for each goal."""

    def __init__(self, goals: Sequence[Directed], language: Language) -> None:
        self.ops, self.goals = len(language), len(goals)
        rows: dict[tuple[int, ...], int] = {}
        anchors = list(range(len(goals)))
        width = language.width

        def add(tree: Tree, anchor: int) -> int:
            assert not isinstance(tree, int), "a goal has a variable"
            row = (tree[0], *[add(operand, anchor) for operand in tree[1:]], *[anchor] * width)[: width + 1]
            if row not in rows:
                rows[row] = len(anchors)
                anchors.append(anchor)
            return rows[row]

        sides = [[add(side, anchor) for side in goal] for anchor, goal in enumerate(goals)]
        table = np.array(list(rows), dtype=ID).reshape(-1, width + 1)
        self.sides = np.array(sides, dtype=ID).reshape(-1, 2)
        self.nodes = Nodes(table[:, 0], table[:, 1:], np.arange(len(goals), len(anchors), dtype=ID))
        self.anchor = np.array(anchors, dtype=ID)
        self.sizes = np.zeros(len(goals), dtype=np.intp)

    def solved(self) -> Mask:
        return np.asarray(self.sides[:, 0] == self.sides[:, 1])

    def retire(self, most_nodes: int, budget: Ints) -> bool:
        """Drop the graphs that are solved or out of room, and say if any is left."""
        anchors = self.anchor[self.nodes.owner]
        self.sizes = np.bincount(anchors, minlength=self.goals)
        alive = ~self.solved() & (self.sizes < most_nodes) & (budget > 0)
        self.nodes = self.nodes.take(alive[anchors])
        return bool(len(self.nodes.op))

    def iterate(
        self, rules: Rules, most_nodes: int, budget: Ints, allowed: Allowed | None, oracle: Oracle | None
    ) -> None:
        nodes, lookup, matcher = self.nodes, Lookup(self.nodes), rules.matcher
        classes = len(self.anchor)
        facts = Facts(rules, oracle, nodes, classes, self.goals) if oracle and rules.distinct else None
        added, anchors, firsts, seconds = [nodes], [self.anchor], [], []

        def resolve(op: Ints, kids: Ints, anchor: Ints) -> Ints:
            nonlocal classes
            wanted = keys(op, kids)
            found = lookup.find(wanted)
            missing = (found == 0).nonzero()[0]
            if len(missing):
                _, first, which = np.unique(wanted[missing], return_index=True, return_inverse=True)
                new = missing[first]
                added.append(Nodes(op[new], kids[new], np.arange(classes, classes + len(new), dtype=ID)))
                anchors.append(anchor[new])
                found[missing] = classes + which
                classes += len(new)
            return found

        index = Index(nodes, classes, self.ops)
        for matches in matcher.match(nodes, self.anchor[nodes.owner], index, budget):
            if allowed:
                matches = matches.take(allowed(matches.registers[:, ANCHOR], matches.direction))
            if facts:
                matches = facts.allowed(matches)
            before = len(anchors)
            results = matcher.build(matches, resolve)
            differs = results != matches.registers[:, ROOT]
            firsts.append(results[differs])
            seconds.append(matches.registers[differs, ROOT])
            for block in anchors[before:]:
                self.sizes += np.bincount(block, minlength=self.goals)
            # Many of the new nodes will turn out to be the same, so there is some slack.
            budget[self.sizes > 4 * most_nodes] = 0
        if firsts:
            self.anchor = np.concatenate(anchors)
            self._rebuild(joined(*added), np.concatenate(firsts), np.concatenate(seconds))
        else:
            budget[:] = 0

    def _rebuild(self, nodes: Nodes, first: Ints, second: Ints) -> None:
        """Merge classes, then those with equal nodes, and number the classes afresh."""
        parent = np.arange(len(self.anchor), dtype=ID)
        merge(parent, first, second)
        while True:
            nodes = Nodes(nodes.op, parent[nodes.kids], nodes.owner)
            key = keys(nodes.op, nodes.kids)
            order = key.argsort()
            key = key[order]
            twin = (key[1:] == key[:-1]).nonzero()[0]
            changed = merge(parent, nodes.owner[order[twin]], nodes.owner[order[twin + 1]])
            nodes = nodes.take(np.delete(order, twin))
            if not changed:
                break
        used = np.zeros(len(parent), dtype=bool)
        used[: self.goals] = used[parent[nodes.owner]] = used[parent[self.sides]] = True
        number = (used.cumsum(dtype=ID) - 1)[parent]
        self.nodes = Nodes(nodes.op, number[nodes.kids], number[nodes.owner])
        self.sides, self.anchor = number[self.sides], self.anchor[used]
