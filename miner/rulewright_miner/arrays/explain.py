"""Which equalities in a layer follow at a glance from rules already chosen.

Each rule is matched against the whole layer with array joins, and the nodes that it connects are united. What stays
apart within a class is a candidate. A union is made only within a class, so a careless match can hide a rule but can
never suggest a false one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rulewright.ir.term import Term
from rulewright_miner.arrays.space import LEAF, SPECIAL, Space, Tree
from rulewright_miner.nodes import ID, Index, Ints, Lookup, Mask, Nodes, keys, merge, spread


class Pattern(NamedTuple):
    """An equation between trees. With `any_rank` its leaves match every shape, and with `assumed` it has a guard."""

    left: Tree
    right: Tree
    any_rank: bool = False
    assumed: bool = False


def _variables(tree: Tree) -> set[Term | None]:
    if tree.op == LEAF:
        return {tree.leaf} if tree.leaf and tree.leaf.op == "var" else set()
    return set().union(*map(_variables, tree.args))


def _directions(patterns: Sequence[Pattern]) -> Iterator[Pattern]:
    for pattern in patterns:
        for left, right in ((pattern.left, pattern.right), (pattern.right, pattern.left)):
            if left.op >= 0 and _variables(right) <= _variables(left):
                yield pattern._replace(left=left, right=right)


class Matcher:
    """Matches a pattern at given nodes. Below them it looks only at `members`."""

    def __init__(self, space: Space, members: Mask) -> None:
        self._space = space
        rows = np.flatnonzero(members & (space.nodes["op"] >= 0))
        classes = int(space.kids.max()) + 1
        rows = rows[space.nodes["owner"][rows] < classes]
        nodes = Nodes(space.nodes["op"][rows], space.kids[rows], space.nodes["owner"][rows])
        self._index = Index(nodes, classes, len(space.operators))
        self._firsts = space.nodes[space.first[:classes]]
        self._fitting: dict[tuple[Tree, bool, bool], Mask] = {}

    def matches(self, pattern: Pattern, roots: Ints) -> tuple[Ints, dict[Term | None, Ints]]:
        """The nodes of `roots`, which have the pattern's top operator, that match, and each variable's class there."""
        bound: dict[Term | None, Ints] = {}
        pending = list(zip(pattern.left.args, self._space.kids[roots].T, strict=False))
        while pending and len(roots):
            # Tests come before joins, which multiply the rows.
            pending.sort(key=lambda item: item[0].op < 0)
            part, classes = pending.pop()
            below: list[tuple[Tree, Ints]] = []
            if part.op >= 0:
                slots = classes * np.intp(self._index.ops) + part.op
                some = np.flatnonzero(self._index.count[slots])
                which, member = spread(self._index.start[slots[some]], self._index.count[slots[some]])
                rows, below = some[which], list(zip(part.args, self._index.kids[member].T, strict=False))
            elif part.op == LEAF and part.leaf in bound:
                rows = np.flatnonzero(bound[part.leaf] == classes)
            else:
                rows = np.flatnonzero(self._fits(part, pattern)[classes])
                bound |= {part.leaf: classes} if part.op == LEAF else {}
            roots, bound = roots[rows], {leaf: found[rows] for leaf, found in bound.items()}
            pending = [(tree, found[rows]) for tree, found in pending] + below
        return roots, bound

    def _fits(self, part: Tree, pattern: Pattern) -> Mask:
        """The classes that a leaf or a constant of a pattern stands for."""
        key, space, leaf = (part, pattern.any_rank, pattern.assumed), self._space, part.leaf
        if key in self._fitting:
            return self._fitting[key]
        if leaf is None or leaf.op != "var":
            found = np.arange(len(self._firsts)) == (space.class_of(leaf) if leaf else 0)
        else:
            suits = [s.dtype is leaf.dtype and (pattern.any_rank or _suits(leaf, s.large)) for s in space.sorts.all]
            found = np.array(suits)[self._firsts["sort"]]
            if part.op != LEAF:
                found &= self._firsts["op"] == part.op
            elif pattern.assumed and leaf in (space.world.special or ()):
                found &= (self._firsts["op"] == LEAF) & (self._firsts["marks"] & SPECIAL != 0)
        return self._fitting.setdefault(key, found)


def _suits(leaf: Term, shape: tuple[int, ...]) -> bool:
    return len(shape) == len(leaf.shape) and all(
        isinstance(d, Term) or d == n for d, n in zip(leaf.shape, shape, strict=True)
    )


class Explanation:
    """The sets into which patterns have united the nodes of one size. Smaller ones count as united already."""

    def __init__(self, space: Space, size: int) -> None:
        self._space, nodes = space, space.nodes
        self._owner, self._op = nodes["owner"].copy(), nodes["op"].copy()
        self._head = space.first[self._owner]
        smaller = nodes["size"] < size
        self.parent = np.where(smaller, self._head, np.arange(len(nodes), dtype=ID))
        self._matcher = Matcher(
            space, smaller & (nodes["size"] == nodes["size"][self._head]) & (self._op[self._head] >= 0)
        )
        rows = np.flatnonzero(self._op >= 0).astype(ID)
        self._lookup = Lookup(Nodes(self._op[rows], space.kids[rows], rows))
        self._constants = {
            (int(self._op[n]), space.tree(int(n)).leaf): self._owner[n] for n in np.flatnonzero(self._op < LEAF)
        }
        self._roots: dict[int, Ints] = {}

    def is_open(self, nodes: Ints | int) -> Mask:
        """Whether nodes are still apart from the first of their class."""
        return np.asarray(self.parent[nodes] != self.parent[self._head[nodes]])

    def focus(self, roots: Ints) -> None:
        """Match at these nodes from now on."""
        self._roots = {int(op): roots[self._op[roots] == op] for op in np.unique(self._op[roots])}

    def unite(self, first: Ints, second: Ints) -> None:
        merge(self.parent, first, second)

    def apply(self, patterns: Sequence[Pattern]) -> None:
        """Unite each match with its right side, or if that is too large to be here, with others that share it."""
        pairs: list[tuple[Ints, Ints]] = []
        beyond: list[tuple[Ints, Ints]] = []
        for pattern in _directions(patterns):
            roots, bound = self._matcher.matches(pattern, self._roots.get(pattern.left.op, np.zeros(0, ID)))
            if not len(roots):
                continue
            if pattern.right.op < LEAF:
                pairs.append((roots, np.where(self._op[self._head[roots]] < 0, self._head[roots], 0)))
            elif pattern.right.op == LEAF:
                pairs.append((roots, self._space.first[self._classes(pattern.right, bound, len(roots))]))
            else:
                wanted, whole = self._keys(pattern.right, bound, len(roots))
                found = self._lookup.find(wanted)
                pairs.append((roots, found))
                beyond.append((roots[whole & (found == 0)], wanted[whole & (found == 0)]))
        if beyond:
            roots, wanted = map(np.concatenate, zip(*beyond, strict=True))
            order = np.argsort(wanted)
            same = np.flatnonzero(wanted[order][1:] == wanted[order][:-1])
            pairs.append((roots[order[same]], roots[order[same + 1]]))
        if pairs:
            first, second = map(np.concatenate, zip(*pairs, strict=True))
            equal = self._owner[first] == self._owner[second]
            self.unite(first[equal], second[equal])

    def _keys(self, tree: Tree, bound: dict[Term | None, Ints], count: int) -> tuple[Ints, Mask]:
        kids = np.zeros((count, self._space.width), ID)
        for column, arg in enumerate(tree.args):
            kids[:, column] = self._classes(arg, bound, count)
        return keys(np.full(count, tree.op), kids), np.asarray(kids[:, : len(tree.args)].all(axis=1))

    def _classes(self, tree: Tree, bound: dict[Term | None, Ints], count: int) -> Ints:
        """The class of `tree` at each match, or 0 where the rules have not shown it to be in one."""
        if tree.op >= 0:
            found = self._lookup.find(self._keys(tree, bound, count)[0])
            return np.where(self.is_open(found), 0, self._owner[found])
        if tree.op != LEAF:
            return np.full(count, self._constants.get((tree.op, tree.leaf), 0))
        assert tree.leaf is not None
        return bound[tree.leaf] if tree.leaf in bound else np.full(count, self._space.class_of(tree.leaf))
