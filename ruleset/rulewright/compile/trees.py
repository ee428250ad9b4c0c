"""Nests of tuples, lists, dicts and records, taken apart into leaves and put together again.

The pytree libraries know a container by its registered class. A trace makes stand-in classes as it goes, for the user's
own dicts, lists and objects, and each has to come back as the class that it copies, with its keys in their order.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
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


def flatten(
    value: Any, *, records: bool = False, is_leaf: Callable[[Any], bool] | None = None
) -> tuple[list[Any], Tree]:
    """The leaves of a nest, and its shape. With `records`, an object made during a trace is a nest of its fields."""
    leaves: list[Any] = []
    return leaves, _flatten(value, leaves, records, is_leaf)


def positional(count: int) -> Tree:
    """The nest `(args, kwargs)` of a call with so many plain arguments, and none by name."""
    return flatten(((0,) * count, {}))[1]


def _flatten(value: Any, leaves: list[Any], records: bool, is_leaf: Callable[[Any], bool] | None) -> Tree:
    found = None if is_leaf and is_leaf(value) else _parts(value, records)
    if found is None:
        leaves.append(value)
        return LEAF
    kind, keys, parts = found
    return Tree(kind, tuple(_flatten(part, leaves, records, is_leaf) for part in parts), keys)


def _parts(value: Any, records: bool) -> tuple[type, tuple[Any, ...], Iterable[Any]] | None:
    """The class, the keys and the contents of a container."""
    real = vars(type(value)).get(REAL_CLASS)
    kind = real or type(value)
    if kind in DICTS:
        return kind, tuple(value), value.values()
    if kind in (tuple, list) or (issubclass(type(value), tuple) and hasattr(kind, "_make")):
        return kind, (), value
    if kind is slice:
        return kind, (), (value.start, value.stop, value.step)
    if real and records and real is not set:
        return kind, tuple(vars(value)), vars(value).values()
    return None
