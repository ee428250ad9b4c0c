"""The terms of a world, a layer of one size at a time, as integer arrays.

A node is an operator on classes, and a class holds the nodes with one fingerprint. Node 0 and class 0 are blanks.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rulewright.ir.term import Term, variables, walk
from rulewright_miner.arrays.batch import Batch
from rulewright_miner.arrays.samples import fingerprints
from rulewright_miner.arrays.sorts import Signature, Sorts
from rulewright_miner.arrays.worlds import World, work
from rulewright_miner.engine.nodes import ID, Ints, Mask
from rulewright_miner.operators import Operator, indices_of

# The `op` of a node without operands: one of the world's leaves, an array of zeros or of ones, or an identity.
LEAF = -1
ZEROS = -2
ONES = -3
EYE = -4
_CONSTANTS = {"zeros_like": ZEROS, "ones_like": ONES}
# The bits of `marks`, which say what a term holds.
LITERAL = 1  # a number
CONSTANT = 2  # an array of zeros or ones
SPECIAL = 4  # something that the world's guard speaks of
NOUGHT = 8  # an array of zeros
# Nodes are evaluated in blocks of about this many elements, which bounds the memory.
_BLOCK_ELEMENTS = 400_000
NODE = np.dtype(
    [("op", "i2"), ("sort", "i2"), ("size", "i1"), ("marks", "u1"), ("leaves", "u1"), ("owner", ID), ("uses", "u4"),
     ("work", "f4"), ("cost", "f4")]
)  # fmt: skip


class Form(NamedTuple):
    """A term over numbered operators. `leaf` is the term of a LEAF, or a leaf shaped as ZEROS or ONES are."""

    op: int
    args: tuple[Form, ...] = ()
    leaf: Term | None = None


class Space:
    """`nodes` and `kids` have a row for each node, and `first`, the node that stands for a class, one for each class.

    Of a node, `uses` has a bit for each variable in it, `marks` says what else it holds, `work` is the cost of its own
    operator, and `cost` that of the whole term.
    """

    def __init__(self, world: World, operators: Sequence[Operator], check: Callable[[], None]) -> None:
        self.world, self.operators, self.sorts, self._check = world, operators, Sorts(world, operators), check
        self.width = max(operator.arity for operator in operators)
        self.variables = variables(*world.leaves)
        self.size = 0
        self.nodes, self.kids = np.zeros(1, NODE), np.zeros((1, self.width), ID)
        self.first, self.fertile = np.zeros(1, ID), np.zeros(1, bool)
        self._prints = np.zeros(1, np.int64)
        self._leaves: dict[int, Term | None] = {}
        self._values: dict[int, list[Batch]] = {}
        self._rows = np.zeros(1, ID)
        self._unstored: list[tuple[Signature, int, int]] = []
        self._samples = world.samples
        self._seeded = 0
        for leaf in world.leaves:
            self._add_leaf(leaf)
        self._add_constants()

    def _add_leaf(self, leaf: Term) -> None:
        node = np.zeros(1, NODE)
        node["op"], node["sort"], node["cost"] = LEAF, self.sorts.of(leaf), work(leaf, self.world.scales[-1])
        node["work"], node["leaves"] = node["cost"], min(1 + sum(len(n.args) > 1 for n in walk(leaf)), 50)
        node["uses"] = sum(1 << self.variables.index(each) % 32 for each in variables(leaf))
        node["marks"] = LITERAL * (leaf.op == "literal") | SPECIAL * (leaf in (self.world.special or ()))
        self._add_given(node, leaf, self.world.values(leaf), fertile=True)

    def _add_constants(self) -> None:
        """Zeros, ones and perhaps an identity of each new sort. They are operands only if the spec offers them."""
        offered = {_CONSTANTS.get(operator.template.op) for operator in self.operators}
        if self.world.has_eye:
            offered.add(EYE)
        for sort in range(self._seeded, len(self.sorts.all)):
            like = next((leaf for leaf in self.variables if self.sorts.of(leaf) == sort), None)
            shape = self.sorts.all[sort].large
            has_eye = len(shape) == 2 and shape[0] == shape[1] and (self.world.inverts or self.world.has_eye)
            for op in (ZEROS, ONES, EYE) if has_eye else (ZEROS, ONES):
                node = np.zeros(1, NODE)
                node["op"], node["sort"], node["size"], node["leaves"], node["cost"] = op, sort, 1, 1, 1
                node["marks"] = CONSTANT | NOUGHT * (op == ZEROS) | SPECIAL * (like in (self.world.special or ()))
                values = [self._constant(op, each) for each in self.sorts.all[sort].shapes[:-1]]
                self._add_given(node, like, values, fertile=op in offered and like is not None, alone=False)
        self._seeded = len(self.sorts.all)

    def _constant(self, op: int, shape: tuple[int, ...]) -> Batch:
        kind = np.int64 if self.world.exact else np.float64
        return np.eye(shape[0], dtype=kind)[None] if op == EYE else np.full((1, *shape), op == ONES, kind)

    def _add_given(self, node: Ints, leaf: Term | None, values: list[Batch], fertile: bool, alone: bool = True) -> None:
        sort = int(node["sort"][0])
        values = [np.broadcast_to(block, (self._samples, *block.shape[1:]))[None] for block in values]
        [found] = fingerprints(values, self.sorts.all[sort].dtype)
        twins = np.flatnonzero(self._prints == found)
        if len(twins) and not alone:
            return
        # A guard such as `x == 0` makes an input equal a constant. The input still gets a class of its own, under a
        # made-up fingerprint, so that terms with that value join the constant.
        if leaf is not None and alone and leaf.op == "var" and any(len(a.pool) == 1 for a in self.world.assumptions):
            twins = twins[:0]
            if node["marks"][0] & SPECIAL:
                found = np.int64(len(self.nodes))
        self._leaves[len(self.nodes)] = leaf
        node["owner"] = twins[0] if len(twins) else len(self.first)
        if not len(twins):
            self._add_classes(np.array([len(self.nodes)]), np.array([found]), fertile)
            self._store(sort, node["owner"], values)
        self.nodes = np.concatenate([self.nodes, node])
        self.kids = np.concatenate([self.kids, np.zeros((1, self.width), ID)])

    def _add_classes(self, first: Ints, prints: Ints, fertile: bool) -> None:
        self.first = np.concatenate([self.first, first.astype(ID)])
        self._prints = np.concatenate([self._prints, prints])
        self.fertile = np.concatenate([self.fertile, np.full(len(first), fertile)])
        self._rows = np.concatenate([self._rows, np.zeros(len(first), ID)])

    def _store(self, sort: int, classes: Ints, values: list[Batch]) -> None:
        old = self._values.get(sort) or [block[:0] for block in values]
        self._rows[classes] = len(old[0]) + np.arange(len(classes))
        self._values[sort] = [np.concatenate(pair) for pair in zip(old, values, strict=True)]

    def plan(self, operands: Mask | None = None) -> list[tuple[Signature, list[Ints]]]:
        """For the next layer: each signature with the classes that each of its operands ranges over."""
        firsts = self.nodes[self.first]
        usable = np.flatnonzero(self.fertile if operands is None else self.fertile & operands)
        slots = firsts["sort"][usable].astype(int) * 128 + firsts["size"][usable]
        pools = {divmod(int(slot), 128): usable[slots == slot] for slot in np.unique(slots)}
        found = []
        for signature in self.sorts.signatures(dict(sorted(pools, reverse=True)), self.size):
            for split in itertools.product(range(self.size + 1), repeat=len(signature.operands)):
                wanted = list(zip(signature.operands, split, strict=True))
                if sum(split) == self.size and all(each in pools for each in wanted):
                    found.append((signature, [pools[each] for each in wanted]))
        return found

    def grow(self, plan: list[tuple[Signature, list[Ints]]], keep: Callable[[Ints], Mask] | None = None) -> None:
        """Add the next layer, or the nodes of it that `keep` picks."""
        self._store_last_layer()
        self._add_constants()
        self.size += 1
        firsts, start = self.nodes[self.first], len(self.nodes)
        nodes, kids, prints, end = [self.nodes], [self.kids], [np.zeros(0, np.int64)], start
        for signature, pools in plan:
            for operands in self._blocks(signature, pools):
                self._check()
                block = self._block(signature, operands, firsts)
                chosen = (block["uses"] != 0) | (block["marks"] & CONSTANT != 0)
                chosen = chosen & keep(block) if keep else chosen
                if chosen.any():
                    nodes.append(block[chosen])
                    kids.append(operands[chosen])
                    dtype = self.sorts.all[signature.result].dtype
                    prints.append(fingerprints(self._evaluate(signature, kids[-1]), dtype))
                    self._unstored.append((signature, end, end + len(nodes[-1])))
                    end += len(nodes[-1])
        self.nodes, self.kids = np.concatenate(nodes), np.concatenate(kids)
        del nodes, kids
        self._classify(start, np.concatenate(prints))

    def _blocks(self, signature: Signature, pools: list[Ints]) -> Iterator[Ints]:
        counts = [len(pool) for pool in pools]
        widest = max(math.prod(self.sorts.all[sort].shapes[-2]) for sort in (*signature.operands, signature.result))
        step = max(1, _BLOCK_ELEMENTS // (self._samples * max(widest, 4)))
        for start in range(0, math.prod(counts), step):
            picks = np.unravel_index(np.arange(start, min(start + step, math.prod(counts))), counts)
            operands = np.zeros((len(picks[0]), self.width), ID)
            for column, (pool, pick) in enumerate(zip(pools, picks, strict=True)):
                operands[:, column] = pool[pick]
            yield operands

    def _block(self, signature: Signature, operands: Ints, firsts: Ints) -> Ints:
        block = np.zeros(len(operands), NODE)
        block["op"], block["sort"], block["size"] = signature.op, signature.result, self.size
        block["work"] = block["cost"] = signature.work
        narrow = 1 in self.sorts.all[signature.result].large
        indexed = self.world.conditions and indices_of([self.operators[signature.op]])
        block["marks"] = SPECIAL * bool(indexed or (narrow and not self.world.assumptions))
        for column in range(len(signature.operands)):
            below = firsts[operands[:, column]]
            block["uses"] |= below["uses"]
            block["marks"] |= below["marks"]
            block["leaves"] += below["leaves"]
            block["cost"] += below["cost"]
        return block

    def _evaluate(self, signature: Signature, operands: Ints) -> list[Batch]:
        count, results = len(operands), []
        for at, scale in enumerate(self.world.scales[:-1]):
            given = [self._values[sort][at][self._rows[operands[:, i]]] for i, sort in enumerate(signature.operands)]
            inputs = {str(i): block.reshape(count * self._samples, *block.shape[2:]) for i, block in enumerate(given)}
            value = signature.programs[at](inputs, scale)
            value = np.broadcast_to(value, (count * self._samples, *value.shape[1:]))
            results.append(value.reshape(count, self._samples, *value.shape[1:]))
        return results

    def _classify(self, start: int, prints: Ints) -> None:
        """Put the nodes from `start` in classes. A new class is stood for by its plainest node."""
        layer = self.nodes[start:]
        if not len(layer):
            return
        order = np.argsort(prints, kind="stable")
        prints = prints[order]
        opens = np.flatnonzero(np.r_[True, prints[1:] != prints[:-1]])
        lengths, distinct = np.diff(np.r_[opens, len(prints)]), prints[opens]
        del prints
        # One number that orders by variables, marks, rough cost and leaves. Terms with zeros come last, since a class
        # that such a term stands for is no operand of large terms.
        plainness = np.bitwise_count(layer["uses"]).astype(np.int64) << 4 | layer["marks"] & ~np.uint8(SPECIAL)
        plainness = (plainness << 8 | (2 * np.log2(layer["cost"] + 1)).astype(np.int64)) << 8 | layer["leaves"]
        best = np.minimum.reduceat(plainness[order] << 32 | order, opens) & 0xFFFFFFFF
        del plainness
        known = np.argsort(self._prints)
        old = known[np.minimum(self._prints[known].searchsorted(distinct), len(known) - 1)]
        new = np.flatnonzero(self._prints[old] != distinct)
        new = new[np.argsort(best[new])]
        old[new] = len(self.first) + np.arange(len(new))
        layer["owner"][order] = old.repeat(lengths)
        self._add_classes(start + best[new], distinct[new], fertile=True)

    def _store_last_layer(self) -> None:
        """Keep the values of the newest classes, now that they are to be operands."""
        found: dict[int, list[tuple[Ints, list[Batch]]]] = {}
        for signature, start, end in self._unstored:
            owners = self.nodes["owner"][start:end]
            rows = np.flatnonzero(self.first[owners] == np.arange(start, end))
            if len(rows):
                values = self._evaluate(signature, self.kids[start + rows])
                found.setdefault(signature.result, []).append((owners[rows], values))
        for sort, parts in found.items():
            values = [np.concatenate(blocks) for blocks in zip(*(part for _, part in parts), strict=True)]
            self._store(sort, np.concatenate([classes for classes, _ in parts]), values)
        self._unstored = []

    def form(self, node: int, choice: Ints | None = None) -> Form:
        """The term of a node. `choice` gives the node to take from each class below it, by default the first."""
        op = int(self.nodes["op"][node])
        if op < 0:
            return Form(op, (), self._leaves[node])
        below = (self.first if choice is None else choice)[self.kids[node, : self.operators[op].arity]]
        return Form(op, tuple(self.form(int(each), choice) for each in below))

    def class_of(self, leaf: Term | None) -> int:
        """The class of one of the world's leaves, or 0."""
        found = (node for node, each in self._leaves.items() if each is leaf and self.nodes["op"][node] == LEAF)
        return int(self.nodes["owner"][next(found, 0)])

    def cheapest(self, own: Ints) -> tuple[Ints, Ints]:
        """The least cost of each node, and the cheapest node of each class, where nodes themselves cost `own`."""
        owner, best = self.nodes["owner"], np.full(len(self.first), np.inf)
        while True:
            self._check()
            before = best.copy()
            best[0] = 0
            total = own.astype(np.float64)
            for column in range(self.width):
                total += best[self.kids[:, column]]
            np.minimum.at(best, owner, total)
            if np.array_equal(before, best):
                choice = np.zeros(len(best), ID)
                winners = np.flatnonzero(total == best[owner])[::-1]
                choice[owner[winners]] = winners
                return total, choice


def plan_size(plan: list[tuple[Signature, list[Ints]]]) -> int:
    return sum(math.prod(map(len, pools)) for _, pools in plan)
