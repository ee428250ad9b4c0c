"""One candidate: its two terms, its direction, and whether anyone would write it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rulewright.ir.dtypes import BOOL, DType
from rulewright.ir.term import Term, size_names, variables, walk
from rulewright.ops.build import apply, requirements, substitute, var
from rulewright.rewrite.gain import gain
from rulewright.rules.parse import unbound
from rulewright.rules.rule import Rule
from rulewright_miner.arrays.scales import SIZE
from rulewright_miner.arrays.shaping import Shaped, shape
from rulewright_miner.arrays.space import EYE, LEAF, ZEROS, Form, Space
from rulewright_miner.arrays.trial import Trial
from rulewright_miner.operators import SLIDING, Operator


class Oriented(NamedTuple):
    """A pair with its costlier side on the left. `both` if that depends on the sizes, or neither is."""

    shaped: Shaped
    both: bool


def _like(form: Form, operand: Term) -> Term:
    if form.op == EYE:
        return apply("eye", operand.shape[0], operand.shape[0], dtype=operand.dtype)
    return apply("zeros_like" if form.op == ZEROS else "ones_like", operand)


def terms_of(left: Form, right: Form, operators: Sequence[Operator]) -> tuple[Term, Term] | None:
    """The two sides, unless the right needs a variable that the left lacks."""
    count = itertools.count()

    def build(form: Form, bound: list[Term] | None) -> Term:
        if form.op >= 0:
            return operators[form.op].apply(*(build(arg, bound) for arg in form.args))
        leaf = form.leaf
        assert leaf is not None
        if form.op == LEAF:
            return leaf
        # A constant takes its shape from a variable of its own on the left, and from one of those on the right.
        alike = [each for each in bound or () if (each.dtype, each.shape) == (leaf.dtype, leaf.shape)]
        return _like(
            form, min(alike, key=lambda v: v.name) if alike else var(f"!{next(count)}", leaf.dtype, leaf.shape)
        )

    if left.op < 0:
        return None
    first = build(left, None)
    second = _like(right, first) if right.op < LEAF else build(right, variables(first))
    return (first, second) if {*variables(second)} <= {*variables(first)} and first is not second else None


def orient(space: Space, left: Form, right: Form, domain: DType) -> Oriented | None:
    """The pair at general shapes, if trials there bear it out in some direction."""
    world = space.world
    for pair in ((left, right), (right, left)):
        terms = terms_of(*pair, space.operators)
        # At the one value that a world has for each index, a variable may be too short to slice where a join is not.
        for sides in [*_abstracted(*terms)[: len(world.scales[0]) > 1], terms] if terms else ():
            conditions = (*world.conditions, *_window_limits(*sides))
            shaped = shape(*sides, domain, world.assumptions, conditions, world.trial_lengths)
            if shaped and not unbound(shaped.rule()):
                return _by_cost(shaped)
    return None


def _window_limits(left: Term, right: Term) -> list[Term]:
    """What a window on the right asks of its options and the left does not, as a pool limits its padding."""
    if not any(node.op in SLIDING for node in walk(right)):
        return []
    extra = [each for each in requirements(right) if each not in requirements(left) and not variables(each)]
    return [each for each in extra if {*size_names(each)}.isdisjoint(size_names(*variables(left)))]


def _abstracted(left: Term, right: Term) -> list[tuple[Term, Term]]:
    """The pair with a variable for a part that both sides have, if its variables stand nowhere else."""
    found = []
    for part in (node for node in walk(left) if node in walk(right)[:-1] and len(variables(node)) > 1):
        change = {part: var("part", part.dtype, part.shape)}
        sides = substitute(left, change), substitute(right, change)
        found += [sides] if {*variables(*sides)}.isdisjoint(variables(part)) else []
    return found


def _by_cost(shaped: Shaped) -> Oriented | None:
    """None for a pair that can run only in the direction that costs more."""
    rule, back = shaped.rule(), shaped.reversed()
    verdict, trial = gain(rule).verdict, back.trial()
    if not rule.right.args or unbound(back.rule()) or not trial.agrees(back.layouts(trial.leaves)):
        return None if verdict == "loses" else Oriented(shaped, False)
    longer = _length(rule.left) - _length(rule.right)
    if verdict == "depends" and longer and gain(_square(rule)).verdict == "ties":
        verdict = "ties"
    if not longer and any(size.op == "index" for size in rule.sizes):
        # How much a slice saves depends on its bounds, which the symbolic cost does not follow.
        verdict = "depends"
    flips = verdict == "loses" or (verdict == "ties" and longer < 0)
    both = verdict == "depends" or (verdict == "ties" and not longer and rule.id != back.rule().id)
    return Oriented(back if flips else shaped, both)


def _length(term: Term) -> int:
    """How many operators and leaves it takes to write."""
    counts: dict[Term, int] = {}
    for node in walk(term):
        counts[node] = 1 + sum(counts[arg] for arg in node.args)
    return counts[term]


def _square(rule: Rule) -> Rule:
    same = dict.fromkeys(size_names(*rule.variables), SIZE)
    return replace(rule, left=substitute(rule.left, same), right=substitute(rule.right, same))


def has_idle_variable(rule: Rule) -> bool:
    """Whether the value of the left side is the same whatever one of its variables holds."""
    leaves = variables(rule.left)
    layout = tuple(tuple(dim if isinstance(dim, int) else 3 for dim in leaf.shape) for leaf in leaves)
    changed = (substitute(rule.left, {leaf: apply("mul", leaf, leaf)}) for leaf in leaves if leaf.dtype is not BOOL)
    return any(Trial(rule.left, other).agrees([layout]) for other in changed)
