"""Matching all rules against all nodes at once.

The left sides form a trie whose edges each read one node. A partial match is a row of registers that hold classes:
the anchor, the root, then the operands of each node read. All rows advance together, so the number of NumPy calls
depends on the size of the trees and not on how many there are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from rulewright.ir.dtypes import DType
from rulewright_miner.engine.nodes import ID, Index, Ints, Mask, Nodes, spread
from rulewright_miner.engine.trees import Directed, Tree

# The first registers.
ANCHOR, ROOT, OPERANDS = range(3)
# About the most partial matches that advance together. More would take memory and gain no speed.
_BLOCK = 200_000
# The class of each node that is given by its operator, operands and anchor.
Resolve: TypeAlias = Callable[[Ints, Ints, Ints], Ints]


class Matches(NamedTuple):
    direction: Ints
    registers: Ints

    def take(self, rows: Ints | Mask) -> Matches:
        return Matches(self.direction[rows], self.registers[rows])


def _spans(owners: Sequence[int], count: int) -> tuple[Ints, Ints]:
    """Where each owner's items start in a sorted list, and how many it has."""
    counts = np.bincount(np.array(owners, dtype=np.intp), minlength=count)
    return counts.cumsum() - counts, counts


class Matcher:
    """Directed rules, compiled for operators with results of these `sorts` and up to `width` operands.

    `ranges` has, for each rule and each of its variables by number, the classes that the variable may stand for.
    States below `len(sorts)` stand for a root with that operator.
    """

    def __init__(
        self, directions: Sequence[Directed], sorts: Sequence[DType], width: int, ranges: Sequence[Sequence[Mask]] = ()
    ) -> None:
        self._sorts, self._width, self._ops = sorts, width, len(sorts)
        self._trie: dict[tuple[int, ...], int] = {}
        accepted: list[tuple[int, int]] = []
        # Range 0 has every class.
        distinct = {id(mask): mask for masks in ranges for mask in masks}
        numbers = {key: number for number, key in enumerate(distinct, 1)}
        self._ranges = np.stack([np.ones_like(ranges[0][0]), *distinct.values()]) if ranges else None
        programs = []
        # For each rule, the register that holds each of its variables.
        self.registers: list[dict[int, int]] = []
        for number, (left, right) in enumerate(directions):
            range_of = {hole: numbers[id(mask)] for hole, mask in enumerate(ranges[number])} if ranges else {}
            states, columns, used = self._add_left(left, right, range_of)
            accepted += [(state, number) for state in states]
            self.registers.append({part: at for part, at in columns.items() if isinstance(part, int)})
            steps: list[list[int]] = []
            programs.append((self._add_right(right, columns, used, steps), steps))
        states_count = self._ops + len(self._trie)
        edges = sorted(self._trie)
        table = np.array([(*edge, self._trie[edge]) for edge in edges], dtype=np.intp).reshape(-1, 2 * width + 4)
        self._edges = _spans([edge[0] for edge in edges], states_count)
        # An edge reads a node with `op` from a register. Each operand must equal a register, and lie in a range.
        self._read, self._op, self._next = table[:, 1], table[:, 2], table[:, -1]
        self._same, self._range = table[:, 3 : 3 + width], table[:, 3 + width : -1]
        accepted.sort()
        self._accepts = _spans([state for state, _ in accepted], states_count)
        self._accepted = np.array([number for _, number in accepted], dtype=np.intp)
        self._result = np.array([result for result, _ in programs], dtype=np.intp)
        self._lengths = np.array([len(steps) for _, steps in programs], dtype=np.intp)
        self._steps = np.zeros((len(programs), self._lengths.max(initial=0), 1 + self._width), dtype=ID)
        for number, (_, steps) in enumerate(programs):
            if steps:
                self._steps[number, : len(steps)] = steps

    def _add_left(self, left: Tree, right: Tree, range_of: dict[int, int]) -> tuple[list[int], dict[Tree, int], int]:
        """The states that accept `left`, the register of each of its parts, and how many registers there are."""
        columns: dict[Tree, int] = {left: ROOT}
        used = OPERANDS
        if isinstance(left, int):
            free = [*range(used, used + self._width), *[0] * self._width]
            sort = None if isinstance(right, int) else self._sorts[right[0]]
            roots = [op for op in range(self._ops) if self._sorts[op] is sort]
            return [self._follow((op, ROOT, op, *free)) for op in roots], columns, used + self._width
        state, queue = left[0], [left]
        for part in queue:
            same, within = list(range(used, used + self._width)), [0] * self._width
            for at, operand in enumerate(part[1:]):
                if isinstance(operand, int):
                    within[at] = range_of.get(operand, 0)
                elif operand not in columns:
                    queue.append(operand)
                same[at] = columns.setdefault(operand, used + at)
            state = self._follow((state, columns[part], part[0], *same, *within))
            used += self._width
        return [state], columns, used

    def _follow(self, edge: tuple[int, ...]) -> int:
        return self._trie.setdefault(edge, self._ops + len(self._trie))

    def _add_right(self, part: Tree, columns: dict[Tree, int], used: int, steps: list[list[int]]) -> int:
        """The register in which `part` will be, once `steps` have built it."""
        if part not in columns:
            assert not isinstance(part, int), "a variable is unbound"
            operands = [self._add_right(operand, columns, used, steps) for operand in part[1:]]
            columns[part] = used + len(steps)
            steps.append([part[0], *operands, *[ANCHOR] * (self._width - len(operands))])
        return columns[part]

    def match(self, roots: Nodes, anchors: Ints, index: Index, budget: Ints | None = None) -> Iterator[Matches]:
        """Blocks of matches whose top node is in `roots` and whose other nodes are in `index`.

        Each partial match takes one from its anchor's `budget`, and matching ends for an anchor that has none left.
        """
        for at in range(0, len(anchors), _BLOCK // 8):
            block = slice(at, at + _BLOCK // 8)
            op = roots.op[block]
            row, edge = spread(self._edges[0][op], self._edges[1][op])
            registers = np.stack([anchors[block], roots.owner[block]], axis=1)
            stack = [self._advance(registers, row, edge, roots.kids[block].take(row, axis=0))]
            yield from self._accept(*stack[0])
            while stack:
                state, registers = stack.pop()
                if budget is not None:
                    alive = budget[registers[:, ANCHOR]] > 0
                    if not alive.all():
                        state, registers = state[alive], registers[alive]
                for step in self._descend(state, registers, index, stack):
                    if budget is not None:
                        budget -= np.bincount(step[1][:, ANCHOR], minlength=len(budget))
                    yield from self._accept(*step)
                    stack.append(step)

    def _descend(
        self, state: Ints, registers: Ints, index: Index, stack: list[tuple[Ints, Ints]]
    ) -> list[tuple[Ints, Ints]]:
        """The rows one edge further on. If they would be too many, the halves go back on `stack` instead."""
        edges = self._edges[1][state]
        total = edges.sum()
        if not total:
            return []
        if total < 4 * _BLOCK or len(state) == 1:
            row, edge = spread(self._edges[0][state], edges)
            slot = registers[row, self._read[edge]] * np.intp(index.ops) + self._op[edge]
            count = index.count[slot]
            if count.sum() < _BLOCK or len(state) == 1:
                some = count.nonzero()[0]
                which, node = spread(index.start[slot[some]], count[some])
                which = some[which]
                return [self._advance(registers, row[which], edge[which], index.kids.take(node, axis=0))]
        half = len(state) // 2
        stack += [(state[half:], registers[half:]), (state[:half], registers[:half])]
        return []

    def _advance(self, registers: Ints, row: Ints, edge: Ints, kids: Ints) -> tuple[Ints, Ints]:
        """The next states and the longer registers, where a `row` can follow its `edge` to a node with these `kids`."""
        if self._ranges is not None:
            for column in range(self._width):
                fit = self._ranges[self._range[:, column].take(edge), kids[:, column]].nonzero()[0]
                row, edge, kids = row.take(fit), edge.take(fit), kids.take(fit, axis=0)
        registers = np.concatenate([registers.take(row, axis=0), kids], axis=1)
        flat, base = registers.ravel(), np.arange(0, registers.size, registers.shape[1])
        agrees = flat[base + self._same[edge, 0]] == kids[:, 0]
        for column in range(1, self._width):
            agrees &= flat[base + self._same[edge, column]] == kids[:, column]
        kept = agrees.nonzero()[0]
        return self._next[edge[kept]], registers.take(kept, axis=0)

    def _accept(self, state: Ints, registers: Ints) -> Iterator[Matches]:
        row, at = spread(self._accepts[0][state], self._accepts[1][state])
        if len(row):
            yield Matches(self._accepted[at], registers.take(row, axis=0))

    def build(self, matches: Matches, resolve: Resolve) -> Ints:
        """The class of the right side of each match."""
        direction, given = matches
        lengths = self._lengths[direction]
        most, used = lengths.max(initial=0), given.shape[1]
        registers = np.empty((len(direction), used + most), dtype=given.dtype)
        registers[:, :used] = given
        for at in range(most):
            rows = (lengths > at).nonzero()[0]
            step = self._steps[direction[rows], at]
            kids = registers[rows[:, None], step[:, 1:]]
            registers[rows, used + at] = resolve(step[:, 0], kids, registers[rows, ANCHOR])
        return np.asarray(registers[np.arange(len(direction)), self._result[direction]])
