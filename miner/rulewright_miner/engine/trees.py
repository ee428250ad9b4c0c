"""Terms as trees of small numbers, which is how rules are matched against tables of nodes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

# A variable's number, or an operator's number followed by its operands.
Tree: TypeAlias = "int | tuple[Any, ...]"
Directed: TypeAlias = "tuple[Tree, Tree]"


class Equation(NamedTuple):
    """`left => right`, and with `both` the reverse as well."""

    left: Tree
    right: Tree
    both: bool = False

    def directions(self) -> list[Directed]:
        return [(self.left, self.right), (self.right, self.left)][: 1 + self.both]


def holes(tree: Tree) -> list[int]:
    """The variables of a tree, from left to right and with repeats."""
    if isinstance(tree, int):
        return [tree]
    return [hole for operand in tree[1:] for hole in holes(operand)]


def size(tree: Tree) -> int:
    """How many operators a tree has."""
    if isinstance(tree, int) or len(tree) == 1:
        return 0
    return 1 + sum(map(size, tree[1:]))


def renamed(tree: Tree, names: Mapping[int, Tree]) -> Tree:
    if isinstance(tree, int):
        return names[tree]
    return tree[0], *(renamed(operand, names) for operand in tree[1:])
