"""Terms as trees of small numbers, which is how rules are matched against tables of nodes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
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


def parts(tree: Tree) -> Iterator[Tree]:
    """A tree and all that is in it, outermost first."""
    stack = [tree]
    while stack:
        part = stack.pop()
        yield part
        if not isinstance(part, int):
            stack += part[:0:-1]


def holes(tree: Tree) -> set[int]:
    return {part for part in parts(tree) if isinstance(part, int)}


def size(tree: Tree) -> int:
    """How many operators a tree has."""
    return sum(not isinstance(part, int) and len(part) > 1 for part in parts(tree))


def renamed(tree: Tree, names: Mapping[int, Tree]) -> Tree:
    if isinstance(tree, int):
        return names[tree]
    return tree[0], *(renamed(operand, names) for operand in tree[1:])
