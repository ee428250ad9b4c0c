"""Terms as trees of small numbers, which is how rules are matched against tables of nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from rulewright.ir.term import Term, variables
from rulewright.ops.build import substitute, var

# A variable's number, or an operator's number followed by its operands.
Tree: TypeAlias = "int | tuple[Any, ...]"
Directed: TypeAlias = "tuple[Tree, Tree]"


class Condition(NamedTuple):
    """A bool term of scalars, whose variables stand in order of use for the `holes` of a tree."""

    test: Term
    holes: tuple[int, ...]

    @staticmethod
    def of(term: Term, numbers: Mapping[Term, int]) -> Condition:
        leaves = variables(term)
        plain = {leaf: var(f"x{at}", leaf.dtype, ()) for at, leaf in enumerate(leaves)}
        return Condition(substitute(term, plain), tuple(numbers[leaf] for leaf in leaves))

    def on(self, operands: Sequence[Term]) -> Term:
        """The test of these terms, one for each hole."""
        return substitute(self.test, dict(zip(variables(self.test), operands, strict=True)))


# Conditions that must all hold.
Guard: TypeAlias = tuple[Condition, ...]


class Equation(NamedTuple):
    """`left => right` wherever `guard` holds, and with `both` the reverse as well."""

    left: Tree
    right: Tree
    both: bool = False
    guard: Guard = ()

    def directions(self) -> list[Equation]:
        forward = self._replace(both=False)
        return [forward, forward._replace(left=self.right, right=self.left)][: 1 + self.both]


@lru_cache(maxsize=1 << 16)
def holes(tree: Tree) -> tuple[int, ...]:
    """The variables of a tree, from left to right and with repeats."""
    if isinstance(tree, int):
        return (tree,)
    return sum(map(holes, tree[1:]), ())


@lru_cache(maxsize=1 << 16)
def size(tree: Tree) -> int:
    """How many operators a tree has."""
    if isinstance(tree, int) or len(tree) == 1:
        return 0
    return 1 + sum(map(size, tree[1:]))


def renamed(tree: Tree, names: Mapping[int, Tree]) -> Tree:
    if isinstance(tree, int):
        return names[tree]
    return tree[0], *(renamed(operand, names) for operand in tree[1:])
