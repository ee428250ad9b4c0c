"""Which elements of its variables each side of a rule reads.

An undefined element, or a NaN, spoils what is computed from it. If every element of the right side reads only elements
that the same element of the left side certainly reads, the rule holds whatever is undefined: fill the gaps with any
numbers, apply the proof, and note that neither side looked at the filling.

An element is named by a label for each axis: a position of the result (from 0 up), an index that is summed over (below
0), or None on an axis of size 1. The comparison supposes that no variable is empty and no size is 0.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count
from typing import TypeAlias

from rulewright.ir.formula import first_level, is_counter, is_size, level_of
from rulewright.ir.shapes import read_size
from rulewright.ir.sizes import Condition, as_term, eq
from rulewright.ir.term import Dim, Term, tree_size, variables
from rulewright.ops import OPS
from rulewright.ops.build import apply
from rulewright.ops.expand import definition, expand
from rulewright.ops.formulas import has_formula, index_formula
from rulewright.ops.traits import is_elementwise
from rulewright.rewrite.factoring import FACTORED, batch_rank
from rulewright.rewrite.graph import ELEMENTWISE

Labels: TypeAlias = tuple[int | None, ...]
# The label and the extent of each counter of an index formula.
Counters: TypeAlias = list[tuple[int | None, Dim]]
# A side is followed as a tree. With more operators than this, it is taken to read anything.
_LARGEST_SIDE = 2000


def surplus(left: Term, right: Term) -> frozenset[str]:
    """The names of the variables of which `right` may read an element that `left` does not."""
    left, right = expand(left, ("call",)), expand(right, ("call",))
    if max(tree_size(left), tree_size(right)) > _LARGEST_SIDE:
        return frozenset(leaf.name for leaf in variables(right))
    if is_elementwise(left) and is_elementwise(right):
        return frozenset(leaf.name for leaf in _in_place(right, False) - _in_place(left, True))
    sure = _reads(left, True)
    return frozenset(
        leaf.name
        for leaf, labels in _reads(right, False)
        if not any(leaf is other and _covers(wide, labels) for other, wide in sure)
    )


def _read_operands(node: Term, surely: bool) -> tuple[Term, ...]:
    if node.op.endswith("_like"):
        return ()
    return node.args[:1] if surely and node.op == "where" else node.args


def _in_place(term: Term, surely: bool) -> set[Term]:
    found = [term]
    for node in found:
        found += _read_operands(node, surely)
    return {node for node in found if node.op == "var"}


def _covers(wide: Labels | None, narrow: Labels | None) -> bool:
    if wide is None or narrow is None:
        return False
    chosen: dict[int, int | None] = {}
    return all(
        w == n if w is None or w >= 0 else chosen.setdefault(w, n) == n for w, n in zip(wide, narrow, strict=True)
    )


def _reads(term: Term, surely: bool) -> list[tuple[Term, Labels | None]]:
    """The elements that are read for certain, or else all that may be."""
    summed = count(-1, -1)
    found: list[tuple[Term, Labels | None]] = []
    pending: list[tuple[Term, Labels]] = [(term, tuple(range(len(term.shape))))]
    while pending:
        node, labels = pending.pop()
        labels = tuple(None if dim == 1 else label for dim, label in zip(node.shape, labels, strict=True))
        fixed = not node.flaw and all(part.rank is not None for part in (node, *node.args))
        operands = _operands(node, labels, summed, surely) if fixed else None
        if node.op == "var" and fixed:
            found.append((node, labels))
        elif operands is not None:
            pending += operands
        elif not surely:
            for leaf in variables(node):
                anywhere = tuple(None if dim == 1 else next(summed) for dim in leaf.shape)
                found.append((leaf, None if leaf.rank is None else anywhere))
    return found


def _operands(node: Term, labels: Labels, summed: Iterator[int], surely: bool) -> list[tuple[Term, Labels]] | None:
    """The elements of its operands that one element of a node reads, or None if labels cannot say."""
    record = OPS[node.op]
    if not node.args or record.family == "query":
        return []
    if node.op in ELEMENTWISE:
        return [(arg, labels[len(labels) - len(arg.shape) :]) for arg in _read_operands(node, surely)]
    if node.op == "diag" and node.rank == 2 and surely:
        # Off the diagonal nothing is read, but a summed index meets the diagonal somewhere.
        i, j = labels
        meets = i == j or any(label is not None and label < 0 for label in labels)
        position = j if i is None or i < 0 else i
        return [(node.args[0], (position,))] if meets else []
    if node.op in FACTORED or (node.op == "cholesky" and not surely):
        return _of_factored(node, labels, summed)
    if has_formula(node):
        counters = list(zip(labels, node.shape, strict=True))
        return list(_FormulaReader(node, summed, surely).reads(index_formula(node), counters))
    body = definition(node, floats_too=True)
    return None if body is None else [(body, labels)]


def _of_factored(node: Term, labels: Labels, summed: Iterator[int]) -> list[tuple[Term, Labels]]:
    """Each element reads a whole matrix, and in a solve one whole column of the right-hand side."""
    matrix, *right = node.args
    is_vector = bool(right) and right[0].rank == 1
    batch = labels[: batch_rank(node)]
    found = [(matrix, (*batch, next(summed), next(summed)))]
    found += [(side, (next(summed),) if is_vector else (*batch, next(summed), labels[-1])) for side in right]
    return [(operand, own[len(own) - len(operand.shape) :]) for operand, own in found]


class _FormulaReader:
    """Finds the reads in one node's index formula."""

    def __init__(self, node: Term, summed: Iterator[int], surely: bool) -> None:
        self.summed, self.surely = summed, surely
        self.axes = {dim for leaf in variables(node) for dim in leaf.shape}
        # What the node needs to be well-formed, such as that the inner sizes of `@` are equal.
        self.needs: set[Condition] = {True}
        OPS[node.op].shape(node.args, node.attrs, lambda condition, problem: self.needs.add(condition))

    def reads(self, part: Term, counters: Counters) -> Iterator[tuple[Term, Labels]]:
        if is_size(part) or (self.surely and part.op == "regardless"):
            return
        operands = part.args[1:] if part.op in ("read", "loop") else _read_operands(part, self.surely)
        if part.op == "read":
            yield from self._read(part.args[0], operands, counters)
        elif part.op == "loop":
            extents = [read_size(extent) if is_size(extent) else extent for extent in operands]
            if not self.surely or all(map(self._is_filled, extents)):
                inner = [*counters[: first_level(part)], *((next(self.summed), extent) for extent in extents)]
                yield from self.reads(part.args[0], inner)
        for operand in operands:
            yield from self.reads(operand, counters)

    def _is_filled(self, extent: Dim) -> bool:
        """Whether a loop has a point when variables and sizes do. One along `x[1:]` may have none."""
        if isinstance(extent, int):
            return extent > 0
        if extent.op in ("add", "mul", "where") and extent not in self.axes and is_size(extent):
            return all(self._is_filled(read_size(part)) for part in extent.args[-2:])
        return extent in self.axes or extent.op == "size"

    def _read(self, array: Term, index: Sequence[Term], counters: Counters) -> Iterator[tuple[Term, Labels]]:
        levels = [self._along(i, dim, counters) for i, dim in zip(index, array.shape, strict=True)]
        if not self.surely or all(at is not None or dim == 1 for at, dim in zip(levels, array.shape, strict=True)):
            yield array, tuple(next(self.summed) if at is None else counters[at][0] for at in levels)

    def _along(self, i: Term, dim: Dim, counters: Counters) -> int | None:
        """The level of the counter that runs along a whole axis in the subscript `i`, or is broadcast along it."""
        if i.op == "where" and i.args[:2] == (apply("eq", dim, 1), as_term(0)) and is_counter(i.args[2]):
            return level_of(i.args[2])
        return level_of(i) if is_counter(i) and eq(counters[level_of(i)][1], dim) in self.needs else None
