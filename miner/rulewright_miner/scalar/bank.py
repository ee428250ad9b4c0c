"""The terms enumerated so far: one class for each function, and the nodes that compute it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term
from rulewright_miner.engine.nodes import ID, Ints, Mask, Nodes, joined
from rulewright_miner.engine.trees import Tree
from rulewright_miner.scalar.language import Language, is_total, price
from rulewright_miner.scalar.samples import Samples
from rulewright_miner.scalar.values import fingerprints, numpy_type, step
from rulewright_miner.spec import Spec
from rulewright_verify.exhaustive import Lanes, Values, evaluate_lanes

# Rows are evaluated in blocks that stay in the processor's cache.
_BLOCK_BYTES = 1 << 18
ALL = slice(None)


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
        return self.tree(int(self.classes.op[number]), self.classes.kids[number].tolist())


class Evaluator:
    """Computes nodes at the samples. It is sent to workers without the classes' values, which they compute again."""

    def __init__(self, bank: Bank, samples: Samples) -> None:
        self._language, self._total, self._size = bank.language, bank.is_total, bank.size
        self._op, self._kids = bank.classes.op, bank.classes.kids
        self._inputs = dict(zip(bank.spec.variables, samples, strict=True))
        self.lanes = len(samples[0])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_classes"}

    @cached_property
    def _classes(self) -> tuple[dict[DType, Values], Values | None]:
        sorts = {template.dtype for template in self._language.templates}
        values = {sort: np.zeros((len(self._op), self.lanes), numpy_type(sort)) for sort in sorts}
        defined = None if self._total else np.ones((len(self._op), self.lanes), bool)
        for size in range(self._size.max() + 1):
            members = np.flatnonzero(self._size == size)
            for rows, sort, lanes in self._blocks(self._op[members], self._kids[members], ALL, values, defined):
                values[sort][members[rows]] = lanes.values
                if defined is not None and lanes.defined is not None:
                    defined[members[rows]] = lanes.defined
        return values, defined

    def blocks(self, op: Ints, kids: Ints, columns: slice = ALL) -> Iterator[tuple[Ints, DType, Lanes]]:
        """Some rows of the nodes at a time, with their type and their values at these samples."""
        return self._blocks(op, kids, columns, *self._classes)

    def _blocks(
        self, op: Ints, kids: Ints, columns: slice, values: dict[DType, Values], defined: Values | None
    ) -> Iterator[tuple[Ints, DType, Lanes]]:
        lanes = len(range(self.lanes)[columns])
        for number in np.bincount(op).nonzero()[0].tolist():
            template, params = self._language.templates[number], self._language.params[number]
            members = np.flatnonzero(op == number)
            widest = max(numpy_type(term.dtype).itemsize for term in (template, *params))
            height = max(1, _BLOCK_BYTES // (lanes * widest))
            for start in range(0, len(members), height):
                rows = members[start : start + height]
                inputs = {
                    param: Lanes(values[param.dtype][kid, columns], None if defined is None else defined[kid, columns])
                    for param, kid in zip(params, kids[rows].T, strict=False)
                }
                if template.op == "var":
                    inputs[template] = Lanes(self._inputs[template][columns])
                result = evaluate_lanes(template, inputs, step)
                yield rows, template.dtype, Lanes(*(_filled(part, (len(rows), lanes)) for part in result))

    def fingerprints(self, nodes: tuple[Ints, Ints]) -> Values:
        hashes = np.zeros(len(nodes[0]), np.uint64)
        for rows, sort, lanes in self.blocks(*nodes):
            hashes[rows] = fingerprints(lanes, sort)
        return hashes


def _filled(part: Any, shape: tuple[int, int]) -> Any:
    return part if part is None or part.shape == shape else np.broadcast_to(part, shape)
