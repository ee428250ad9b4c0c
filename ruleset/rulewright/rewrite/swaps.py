"""Recognising a step from a system in `U @ U.T` to the smaller one in `U.T @ U`.

The smaller is never worse conditioned. But a factorisation is hardly hurt by rows of very different sizes, and only
the larger system keeps those apart. So the step is taken only where each call can check for them.
"""

from __future__ import annotations

from itertools import permutations
from typing import NamedTuple

from rulewright.ir.term import Term, literal
from rulewright.ops.build import rebuild
from rulewright.rewrite.factoring import FACTORED


class Swap(NamedTuple):
    """The larger matrix is `scale * tall @ tall.T + shift * eye`. The smaller has `gram`, which is `tall.T @ tall`."""

    tall: Term
    gram: Term
    scale: Term
    shift: Term


def swap_in(before: Term, after: Term) -> Swap | None:
    for old, scale, shift in _systems(before):
        for new, _, _ in _systems(after):
            if new.args == old.args[::-1] and new is not old:
                return Swap(old.args[0], new, scale, shift)
    return None


def _systems(term: Term) -> list[tuple[Term, Term, Term]]:
    """The product and the two scalars of each shifted product that is factored at the top of a term, or next to it."""
    near = (term, *term.args)
    sums = [node.args[0] for node in near if node.op in FACTORED and node.args[0].op == "add"]
    pairs = (map(_unscaled, order) for total in sums for order in permutations(total.args))
    return [(a, scale, shift) for (a, scale), (b, shift) in pairs if (a.op, b.op) == ("matmul", "eye")]


def _unscaled(term: Term) -> tuple[Term, Term]:
    """A matrix and the scalar that multiplies it."""
    shaped = [arg for arg in term.args if arg.shape]
    one = literal(1, term.dtype)
    if len(shaped) != 1 or term.op not in ("mul", "div"):
        return term, one
    return shaped[0], rebuild(term, [one if arg.shape else arg for arg in term.args])
