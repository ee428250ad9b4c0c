"""Tables of nodes as integer arrays: finding a node, joining on classes, and merging classes."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]
ID = np.int32
_EVERY = slice(None)
# Multiplying by an odd number mixes the bits of a key and loses none.
_ODD = np.int64(0x2545F4914F6CDD1D)


class Nodes(NamedTuple):
    """Each node is an operator on the classes `kids`, and lies in class `owner`.

    The columns of `kids` that an operator does not use hold an anchor, a class with no nodes. Graphs that share a
    table have an anchor each, which keeps their leaves apart.
    """

    op: Ints
    kids: Ints
    owner: Ints

    def take(self, rows: Ints | Mask | slice) -> Nodes:
        return Nodes(self.op[rows], self.kids[rows], self.owner[rows])


def joined(*tables: Nodes) -> Nodes:
    return Nodes(*map(np.concatenate, zip(*tables, strict=True)))


def keys(op: Ints, kids: Ints) -> Ints:
    """One number for each node: exact up to two operands, and a 64-bit hash beyond."""
    key = op.astype(np.int64) << 50
    key += kids[:, 0].astype(np.int64) << 25
    for column in range(1, kids.shape[1]):
        if column > 1:
            key = (key ^ (key >> 31)) * _ODD
        key += kids[:, column]
    return key


class Lookup:
    """Finds the class of a node."""

    def __init__(self, nodes: Nodes) -> None:
        unsorted = keys(nodes.op, nodes.kids)
        order = np.argsort(unsorted)
        self._keys, self._owner = unsorted[order], nodes.owner[order]

    def find(self, wanted: Ints) -> Ints:
        """The class of each key, or 0, which is an anchor, where there is no such node."""
        at = np.minimum(self._keys.searchsorted(wanted), len(self._keys) - 1)
        return np.where(self._keys[at] == wanted, self._owner[at], 0)


class Index:
    """The nodes of each class that have a given operator: `count` rows of `kids` from `start`."""

    def __init__(self, nodes: Nodes, classes: int, ops: int) -> None:
        slots = nodes.owner.astype(np.int64) * ops + nodes.op
        self.ops = ops
        self.kids = nodes.kids[np.argsort(slots, kind="stable")]
        self.count = np.bincount(slots, minlength=classes * ops).astype(ID)
        self.start = self.count.cumsum(dtype=ID) - self.count


def spread(start: Ints, count: Ints) -> tuple[Ints, Ints]:
    """For ranges given by `start` and `count`: which range each of their members is from, and the member."""
    which = np.arange(len(count)).repeat(count)
    return which, np.arange(len(which)) + (start - count.cumsum() + count)[which]


def merge(parent: Ints, first: Ints, second: Ints, among: Ints | slice = _EVERY) -> bool:
    """Unite pairs of classes, and say if any were apart. Each entry of `parent` is the least member of its set.

    `among` must hold every member of the sets that are touched.
    """
    changed = False
    while True:
        first, second = parent[first], parent[second]
        apart = first != second
        if not apart.any():
            return changed
        changed, first, second = True, first[apart], second[apart]
        moved = np.maximum(first, second)
        parent[moved] = np.minimum(first, second)
        while ((above := parent[parent[moved]]) != parent[moved]).any():
            parent[moved] = above
        parent[among] = parent.take(parent[among])
