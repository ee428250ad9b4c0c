"""Which elements of its variables each side of a rule reads.

An undefined element, or a NaN, spoils what is computed from it. If every element of the right side reads only elements
that the same element of the left side certainly reads, the rule holds whatever is undefined: fill the gaps with any
numbers, apply the proof, and note that neither side looked at the filling.

An element is named by a label for each axis: a position of the result (from 0 up), an index that is summed over (below
0), or None on an axis of size 1. The comparison supposes that no summed axis is empty.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import TypeAlias

from rulewright.ir.term import Term, tree_size, variables, walk
from rulewright.ops import OPS
from rulewright.ops.expand import expand
from rulewright.rewrite.graph import ELEMENTWISE

Labels: TypeAlias = tuple[int | None, ...]
# A side is followed as a tree. With more operators than this, it is taken to read anything.
_LARGEST_SIDE = 2000


def is_elementwise(term: Term) -> bool:
    return all(node.op in ELEMENTWISE or not node.args for node in walk(term))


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


def _trailing(labels: Labels, length: int) -> Labels:
    return labels[len(labels) - length :]


def _operands(node: Term, labels: Labels, summed: Iterator[int], surely: bool) -> list[tuple[Term, Labels]] | None:
    """The elements of its operands that one element of a node reads, or None if labels cannot say."""
    if not node.args or node.op in ("eye", "arange") or OPS[node.op].family == "query":
        return []
    x = node.args[0]
    if node.op in ELEMENTWISE or node.op == "broadcast_to":
        read = (x,) if node.op == "broadcast_to" else _read_operands(node, surely)
        return [(arg, _trailing(labels, len(arg.shape))) for arg in read]
    if node.op == "matmul":
        return _factors(x, node.args[1], labels, next(summed))
    if node.op == "outer" and x.rank == node.args[1].rank == 1:
        return [(x, labels[:1]), (node.args[1], labels[1:])]
    if node.op == "diag" and x.rank == 1:
        # Off the diagonal nothing is read, but a summed index meets the diagonal somewhere.
        i, j = labels
        meets = i == j or any(label is not None and label < 0 for label in labels)
        position = j if i is None or i < 0 else i
        return [(x, (position,))] if meets or not surely else []
    inner = _one_operand(node, x, labels, summed)
    return None if inner is None else [(x, inner)]


def _factors(a: Term, b: Term, labels: Labels, k: int) -> list[tuple[Term, Labels]]:
    columns = labels[-1:] if len(b.shape) > 1 else ()
    rest = labels[: len(labels) - len(columns)]
    rows = rest[-1:] if len(a.shape) > 1 else ()
    batch = rest[: len(rest) - len(rows)]
    return [(a, _trailing((*batch, *rows, k), len(a.shape))), (b, _trailing((*batch, k, *columns), len(b.shape)))]


def _one_operand(node: Term, x: Term, labels: Labels, summed: Iterator[int]) -> Labels | None:
    axes = range(len(x.shape))
    if OPS[node.op].family == "reduction" or node.op == "softmax":
        reduced = axes if node.attrs.axis is None else node.attrs.axis
        kept = iter(labels if len(labels) < len(axes) else [labels[at] for at in axes if at not in reduced])
        return tuple(next(summed) if at in reduced else next(kept) for at in axes)
    if node.op == "transpose":
        order = node.attrs.axis or tuple(reversed(axes))
        return tuple(labels[order.index(at)] for at in axes)
    if node.op == "reshape" and [d for d in x.shape if d != 1] == [d for d in node.shape if d != 1]:
        kept = (label for dim, label in zip(node.shape, labels, strict=True) if dim != 1)
        return tuple(None if dim == 1 else next(kept) for dim in x.shape)
    if node.op in ("diag", "trace") and x.shape[0] == x.shape[1]:
        return labels * 2 if node.op == "diag" else (*[next(summed)] * 2, *labels)
    return None
