"""Explaining a space's equalities by identities whose leaves have shapes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rulewright.ir.term import Term
from rulewright_miner.arrays.space import LEAF, SPECIAL, Form, Space
from rulewright_miner.engine.explanation import Explanation
from rulewright_miner.engine.matcher import Matcher
from rulewright_miner.engine.nodes import ID, Index, Ints, Mask, Nodes, joined, keys
from rulewright_miner.engine.trees import Tree


class Identity(NamedTuple):
    """An equation between forms. With `any_rank` its leaves match every shape, and with `assumed` it has a guard."""

    left: Form
    right: Form
    any_rank: bool = False
    assumed: bool = False


def _variables(form: Form) -> set[Term]:
    if form.op == LEAF and form.leaf and form.leaf.op == "var":
        return {form.leaf}
    return set().union(*map(_variables, form.args))


def _directions(identities: Sequence[Identity]) -> Iterator[Identity]:
    for identity in identities:
        for left, right in ((identity.left, identity.right), (identity.right, identity.left)):
            if left.op >= 0 and _variables(right) <= _variables(left):
                yield identity._replace(left=left, right=right)


class ShapedExplanation(Explanation):
    """The nodes of a space, of which those below `size` count as united already. Rules look inside `inner` nodes."""

    def __init__(self, space: Space, size: int, inner: Mask) -> None:
        self._space, self._op = space, space.nodes["op"].copy()
        owner, operand_classes = space.nodes["owner"].copy(), int(space.kids.max()) + 1
        rows = np.flatnonzero(inner & (self._op >= 0) & (owner < operand_classes))
        index = Index(self._nodes(rows)._replace(owner=owner[rows]), operand_classes, len(space.operators))
        super().__init__(self._nodes(np.flatnonzero(self._op >= 0)), index, owner, space.first)
        self.parent = np.where(space.nodes["size"] < size, self._head, self.parent)
        self._firsts = space.nodes[space.first[:operand_classes]]
        self._arity = np.array([operator.arity for operator in space.operators])
        self._constants = {space.form(row): row for row in np.flatnonzero(self._op < LEAF).tolist()}
        self._fitting: dict[tuple[Form, bool, bool], Mask] = {}
        self._roots: dict[int, Nodes] = {}

    def _nodes(self, rows: Ints) -> Nodes:
        return Nodes(self._op[rows], self._space.kids[rows], rows.astype(ID))

    def focus(self, roots: Ints) -> None:
        """Match at these nodes from now on."""
        self._roots = {op: self._nodes(roots[self._op[roots] == op]) for op in range(len(self._space.operators))}

    def unmatched(self, identities: Sequence[Identity], rows: Ints) -> Ints:
        """The rows that are no instance of an identity's left side."""
        lefts = [each._replace(right=each.left) for each in identities if each.left.op >= 0]
        _, matched, _ = self.rewrites(self._matcher(lefts), self._nodes(rows))
        return np.asarray(rows[~np.isin(rows, matched)])

    def apply(self, identities: Sequence[Identity]) -> None:
        """Unite each match with its right side, or if that is too large to be here, with others that share it."""
        directed = list(_directions(identities))
        if not directed:
            return
        roots = joined(*(self._roots[op] for op in {each.left.op for each in directed}))
        direction, root, result = self.rewrites(self._matcher(directed), roots)
        # Zeros or ones that are a whole side have the root's shape, so they can only be the leaf that heads its class.
        uniform = np.array([each.right.op < LEAF for each in directed])[direction]
        heads = self._head[root[uniform]]
        result[uniform] = np.where(self._op[heads] < 0, heads, 0)
        absent = np.flatnonzero(result < 0)
        absent = absent[np.argsort(result[absent], kind="stable")]
        shared = np.flatnonzero(result[absent[1:]] == result[absent[:-1]])
        result[absent] = 0
        result[absent[shared]] = root[absent[shared + 1]]
        self.unite(root, result)

    def _resolve(self, op: Ints, kids: Ints, anchor: Ints) -> Ints:
        """A node that was not enumerated gets a negative number of its own. An `op` of `~row` stands for that row."""
        classes = self._shown_classes(np.maximum(kids, 0))
        wanted = keys(op, classes)
        found = self._lookup.find(wanted)
        absent = (found == 0) & (np.count_nonzero(classes, axis=1) == self._arity[np.maximum(op, 0)])
        return np.where(op < 0, ~op, np.where(absent, -np.abs(wanted), found))

    def _matcher(self, directed: Sequence[Identity]) -> Matcher:
        sides, ranges = [], []
        for identity in directed:
            leaves: list[Form] = []
            sides.append((_with_variables(identity.left, leaves), self._built_from(identity.right, leaves)))
            ranges.append([self._fits(leaf, identity) for leaf in leaves])
        sorts = [operator.template.dtype for operator in self._space.operators]
        return Matcher(sides, sorts, self._space.width, ranges)

    def _built_from(self, form: Form, leaves: list[Form]) -> Tree:
        """A right side, whose leaves are variables if the left side has them, and otherwise rows."""
        if form.op >= 0:
            return form.op, *(self._built_from(arg, leaves) for arg in form.args)
        if form.op != LEAF:
            return (~self._constants.get(form, 0),)
        return leaves.index(form) if form in leaves else (~int(self._first[self._space.class_of(form.leaf)]),)

    def _fits(self, part: Form, identity: Identity) -> Mask:
        """The classes that a leaf or a constant of an identity stands for."""
        key, space, leaf = (part, identity.any_rank, identity.assumed), self._space, part.leaf
        if key in self._fitting:
            return self._fitting[key]
        if leaf is None or leaf.op != "var":
            found = np.arange(len(self._firsts)) == space.class_of(leaf)
        else:
            suits = [s.dtype is leaf.dtype and (identity.any_rank or _suits(leaf, s.large)) for s in space.sorts.all]
            found = np.array(suits)[self._firsts["sort"]]
            if part.op != LEAF:
                found &= self._firsts["op"] == part.op
            elif identity.assumed and leaf in (space.world.special or ()):
                found &= (self._firsts["op"] == LEAF) & (self._firsts["marks"] & SPECIAL != 0)
        return self._fitting.setdefault(key, found)


def _with_variables(form: Form, leaves: list[Form]) -> Tree:
    """A left side with a variable for each leaf, which joins `leaves`. Two arrays of zeros or ones may differ."""
    if form.op >= 0:
        return form.op, *[_with_variables(arg, leaves) for arg in form.args]
    if form.op == LEAF and form in leaves:
        return leaves.index(form)
    leaves.append(form)
    return len(leaves) - 1


def _suits(leaf: Term, shape: tuple[int, ...]) -> bool:
    return len(shape) == len(leaf.shape) and all(
        isinstance(d, Term) or d == n for d, n in zip(leaf.shape, shape, strict=True)
    )
