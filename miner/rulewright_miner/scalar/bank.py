"""The terms enumerated so far: one class for each function, and the nodes that compute it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term
from rulewright_miner.engine.nodes import ID, Ints, Mask, Nodes, joined
from rulewright_miner.engine.trees import Tree
from rulewright_miner.scalar.evaluator import Evaluator
from rulewright_miner.scalar.language import Language, is_total, price
from rulewright_miner.scalar.samples import Samples
from rulewright_miner.spec import Spec


class Terms(NamedTuple):
    """Nodes, and of the term that each stands for: its variables as bits, its cost, and how many literals it has."""

    op: Ints
    kids: Ints
    variables: Ints
    cost: Ints
    literals: Ints

    def take(self, rows: Ints | Mask | slice) -> Terms:
        return Terms(*(field[rows] for field in self))

    def then(self, other: Terms) -> Terms:
        return Terms(*map(np.concatenate, zip(self, other, strict=True)))


@dataclass(frozen=True)
class Bank:
    """`classes` has the best node of each class, and `size` its layer. Class 0 is the anchor.

    `nodes` has every node. `smallest` has those that are as small as their class and defined at the same inputs,
    which are the ones that trees look inside.
    """

    spec: Spec
    language: Language
    classes: Terms
    size: Ints
    nodes: Nodes
    smallest: Nodes

    @staticmethod
    def start(spec: Spec, language: Language) -> Bank:
        """The bank of a spec's variables and constants. Its operators must have the first numbers in `language`."""
        none = np.zeros(0, ID)
        nodes = Nodes(none, np.zeros((0, language.width), ID), none)
        zero = np.zeros(1, ID)
        anchor = Terms(zero, np.zeros((1, language.width), ID), zero.astype(np.uint16), zero, zero)
        return Bank(spec, language, anchor, zero - 1, nodes, nodes).with_leaves([*spec.variables, *spec.constants], 0)

    def with_leaves(self, leaves: Sequence[Term], size: int) -> Bank:
        op = np.array([self.language.number(leaf) for leaf in leaves], ID)
        bits = [1 << self.spec.variables.index(leaf) if leaf.op == "var" else 0 for leaf in leaves]
        variables = np.array(bits, np.uint16)
        kids = np.zeros((len(op), self.classes.kids.shape[1]), ID)
        nodes = Nodes(op, kids, np.arange(len(self.size), len(self.size) + len(op), dtype=ID))
        return self.with_classes(Terms(op, kids, variables, 0 * op, (variables == 0).astype(ID)), size, nodes, nodes)

    def with_classes(self, classes: Terms, size: int, nodes: Nodes, smallest: Nodes) -> Bank:
        sizes = np.concatenate([self.size, np.full(len(classes.op), size, ID)])
        tables = joined(self.nodes, nodes), joined(self.smallest, smallest)
        return Bank(self.spec, self.language, self.classes.then(classes), sizes, *tables)

    @cached_property
    def is_total(self) -> bool:
        return all(is_total(operator.template) for operator in self.spec.operators)

    def _operands(self, size: int) -> Iterator[tuple[int, list[Ints]]]:
        """Each operator, with each choice of classes for its operands that makes terms of this size."""
        pools: dict[tuple[DType, int], Ints] = {}
        for op in range(len(self.spec.operators)):
            sorts = [param.dtype for param in self.language.params[op]]
            for sort in sorts:
                if (sort, 0) not in pools:
                    has_sort = np.array([each.dtype is sort for each in self.language.templates])[self.classes.op]
                    pools.update({(sort, n): np.flatnonzero(has_sort & (self.size == n)) for n in range(size)})
            for sizes in sorted(product(range(size), repeat=len(sorts)), reverse=True):
                if sum(sizes) == size - 1:
                    yield op, [pools[pair] for pair in zip(sorts, sizes, strict=True)]

    def count(self, size: int) -> int:
        """How many terms the layer of this size has."""
        return int(sum(np.prod([len(pool) for pool in pools], dtype=float) for _, pools in self._operands(size)))

    def layer(self, size: int) -> Terms:
        """Every operator on classes whose sizes add up to one less than `size`."""
        ops, blocks = [], []
        for number, pools in self._operands(size):
            block = np.zeros((*map(len, pools), self.classes.kids.shape[1]), ID)
            for at, pool in enumerate(np.ix_(*pools)):
                block[..., at] = pool
            blocks.append(block.reshape(-1, block.shape[-1]))
            ops.append(np.full(len(blocks[-1]), number, ID))
        op, kids = np.concatenate(ops), np.concatenate(blocks)
        own = np.array([price(operator.template) for operator in self.spec.operators], ID)[op]
        variables = np.bitwise_or.reduce([self.classes.variables[column] for column in kids.T])
        cost, literals = (sum(field[column] for column in kids.T) for field in self.classes[3:])
        return Terms(op, kids, variables, own + cost, np.asarray(literals))

    def tree(self, op: int, kids: Sequence[int]) -> Tree:
        """The term of a node, with the best node of each class below it. Variables have their number in the spec."""
        template = self.language.templates[op]
        if template.op == "var":
            return self.spec.variables.index(template)
        return op, *(self.class_tree(kid) for kid in kids[: len(self.language.params[op])])

    def class_tree(self, number: int) -> Tree:
        if number not in self._trees:
            self._trees[number] = self.tree(int(self.classes.op[number]), self.classes.kids[number].tolist())
        return self._trees[number]

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_trees"}

    @cached_property
    def _trees(self) -> dict[int, Tree]:
        return {}

    def evaluator(self, samples: Samples) -> Evaluator:
        inputs = {leaf: values[None] for leaf, values in zip(self.spec.variables, samples, strict=True)}
        return Evaluator(self.language, self.classes.op, self.classes.kids, self.size, inputs, self.is_total)
