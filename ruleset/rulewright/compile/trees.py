"""Nests of tuples, lists, dicts and records, taken apart into leaves and put together again.

The pytree libraries know a container by its registered class. A trace makes stand-in classes as it goes, for the user's
own dicts, lists and objects, and each has to come back as the class that it copies, with its keys in their order.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

# The attribute by which a stand-in class names the class that it copies.
REAL_CLASS = "_rulewright_real"
DICTS = (dict, OrderedDict)


@dataclass(frozen=True)
class Tree:
    """A nest without its leaves. `kind` is None at a leaf; `keys` belong to a dict or a record."""

    kind: type | None = None
    children: tuple[Tree, ...] = ()
    keys: tuple[Any, ...] = ()

    def build(self, leaves: Iterable[Any]) -> Any:
        """The nest with these leaves, in the order that `flatten` gives them."""
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        return self.join(*[child._build(leaves) for child in self.children])

    def join(self, *parts: Any) -> Any:
        """The top container, holding `parts`."""
        kind: Any = self.kind
        if kind in (tuple, list):
            return kind(parts)
        if kind in DICTS:
            return kind(zip(self.keys, parts, strict=True))
        if kind is slice:
            return slice(*parts)
        if issubclass(kind, tuple):
            return kind._make(parts)
        record = kind.__new__(kind)
        for key, part in zip(self.keys, parts, strict=True):
            object.__setattr__(record, key, part)
        return record


LEAF = Tree()


def flatten(value: Any, *, records: bool = False) -> tuple[list[Any], Tree]:
    """The leaves of a nest, and its shape. With `records`, an object made during a trace is a nest of its fields."""
    leaves: list[Any] = []
    return leaves, _flatten(value, leaves, records)


def _flatten(value: Any, leaves: list[Any], records: bool) -> Tree:
    kind = type(value)
    real = vars(kind).get(REAL_CLASS)
    keys: tuple[Any, ...] = ()
    if (real or kind) in DICTS:
        keys, parts = tuple(value), value.values()
    elif (real or kind) in (tuple, list) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        parts = value
    elif kind is slice:
        parts = (value.start, value.stop, value.step)
    elif real and records and real is not set:
        keys, parts = tuple(vars(value)), vars(value).values()
    else:
        leaves.append(value)
        return LEAF
    return Tree(real or kind, tuple(_flatten(part, leaves, records) for part in parts), keys)
