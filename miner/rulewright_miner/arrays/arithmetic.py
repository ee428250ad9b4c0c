"""Rules whose right side does arithmetic on the indices of the left, such as `x[a:b][i:j] => x[a + i:a + j]`.

A world gives each index one value, so it cannot see these. Here a left side is tried at many. At each, the indices of a
right side are searched for, and then formulas are fitted to them, and a guard to the cases that the formulas get right.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from rulewright.errors import RulewrightError
from rulewright.ir import sizes
from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term, size_names, variables
from rulewright.ops import OPS
from rulewright.ops.build import apply, substitute, var
from rulewright.rewrite.graph import arrays
from rulewright.rules.rule import Rule, conjunction
from rulewright_miner.arrays.batch import Program
from rulewright_miner.arrays.cases import Cases
from rulewright_miner.arrays.fitting import fitted_guard, fitted_indices
from rulewright_miner.arrays.naming import named
from rulewright_miner.arrays.scales import SIZE
from rulewright_miner.arrays.shaping import own_sizes
from rulewright_miner.arrays.ties import needed_ties, with_blocks
from rulewright_miner.arrays.worlds import World
from rulewright_miner.engine.solving import is_proved
from rulewright_miner.operators import Operator, indices_of
from rulewright_verify.prove import Budget
from rulewright_verify.refute.refuter import QUICK, Refuter

# The most indices of a right side that are searched for. Its others are those of the left side.
_MOST_UNKNOWN = 2
# How often a guard is fitted again after a counterexample.
_MOST_ROUNDS = 6
# Choices of indices that are drawn to see whether a left side exists.
_GLANCE = 1000
_BUDGET = Budget(4.0, by_clock=False)


class Nest(NamedTuple):
    """One operator on variables, or two: `inner`, if any, is operand `at` of `outer`."""

    outer: Operator
    inner: Operator | None
    at: int
    leaves: tuple[Term, ...]

    def term(self) -> Term:
        return self.outer.apply(*self.operands())

    def below(self) -> tuple[Term, ...]:
        """The operands of the inner operator."""
        return self.leaves[self.at :][: self.inner.arity] if self.inner else ()

    def operands(self, instead: Term | None = None) -> tuple[Term, ...]:
        """Those of the outer operator, perhaps with something else for the inner one."""
        if self.inner is None:
            return self.leaves
        middle = instead or substitute(self.inner.apply(*self.below()), self.renaming())
        return *self.leaves[: self.at], middle, *self.leaves[self.at + self.inner.arity :]

    def renaming(self) -> dict[Term, Term]:
        """New names for the inner operator's indices, where the outer has them too."""
        shared = {*indices_of([self.outer])} & {*indices_of([self.inner] if self.inner else [])}
        return {each: (sizes.index if each.op == "index" else sizes.size)(f"{each.name}0") for each in shared}


def nests(operators: Sequence[Operator], world: World) -> list[Nest]:
    """The left sides: single operators that have indices or only move elements, with an index among them."""
    single = [each for each in operators if not any(operand.args for operand in arrays(each.template))]
    useful = [each for each in single if indices_of([each]) or OPS[each.template.op].moves]
    kinds = list({(leaf.dtype, leaf.shape): leaf for leaf in world.leaves if leaf.op == "var" and leaf.shape}.values())
    found: dict[object, tuple[int, Nest]] = {}
    for inner, outer in itertools.product([None, *useful], useful):
        count = outer.arity + (inner.arity - 1 if inner else 0)
        for at in range(outer.arity if inner else 1) if indices_of([outer, inner or outer]) else ():
            for chosen in itertools.product(kinds, repeat=count):
                leaves = tuple(var(f"x{place}", leaf.dtype, leaf.shape) for place, leaf in enumerate(chosen))
                # Of the variables of one rank, those that suit the operators best stand for all.
                key = outer, inner, at, tuple((leaf.dtype, leaf.rank) for leaf in leaves)
                nest = Nest(outer, inner, at, leaves)
                if (share := _ordinary_cases(nest, world)) > found.get(key, (0,))[0]:
                    found[key] = share, nest
    return [nest for _, nest in found.values()]


def _ordinary_cases(nest: Nest, world: World) -> int:
    with suppress(RulewrightError):
        if not nest.inner or nest.inner.admits([leaf.shape for leaf in nest.below()]):
            term, outer = nest.term(), nest.outer.admits([operand.shape for operand in nest.operands()])
            if outer and not term.flaw and term.rank is not None:
                return len(Cases(term, {SIZE.name: world.scales[0][SIZE.name]}, _GLANCE).ordinary(_GLANCE))
    return 0


def rules_for(world: World, domain: DType, nest: Nest) -> list[Rule]:
    """The rules that are found for one left side, and proved."""
    change, blocks = own_sizes(nest.leaves, len(nest.leaves) * world.rank)
    lengths = [block[0] if isinstance(block[0], int) else world.scales[0][SIZE.name] for block in blocks]
    usual = {dim.name: n for block, n in zip(blocks, lengths, strict=True) for dim in block if isinstance(dim, Term)}
    nest = nest._replace(leaves=tuple(change[leaf] for leaf in nest.leaves))
    ties = needed_ties([nest.term()], blocks)
    nest = nest._replace(leaves=tuple(with_blocks(leaf, ties) for leaf in nest.leaves))
    cases = Cases(nest.term(), usual)
    rights = (
        substitute(form, each) for form, unknown in _rights(nest) for each in fitted_indices(cases, form, unknown)
    )
    return [rule for right in dict.fromkeys(rights) for rule in _guarded(cases, right, domain)]


def _rights(nest: Nest) -> Iterator[tuple[Term, list[Term]]]:
    """A variable, one of the operators alone, or the two swapped; each with the indices that are to be found."""
    left, forms = nest.term(), list(nest.leaves)
    if inner := nest.inner:
        with suppress(RulewrightError):
            alone = {leaf: nest.outer.apply(*nest.operands(leaf)) for leaf in nest.below()}
            forms += alone.values()
            if inner != nest.outer:
                forms.append(nest.operands()[nest.at])
                # A window has no indices that a swap would change, and the worlds find the swaps that change none.
                if not inner.has_own_conditions and not nest.outer.has_own_conditions:
                    forms.append(substitute(forms[-1], alone))
    for form in forms:
        if form.flaw or (form.dtype, form.rank) != (left.dtype, left.rank):
            continue
        indices = [name for name in size_names(form) if name not in size_names(*variables(form))]
        for chosen in itertools.combinations(indices, min(len(indices), _MOST_UNKNOWN)):
            unknown = {index: sizes.index(f"?{at}") for at, index in enumerate(chosen)}
            yield substitute(form, unknown), list(unknown.values())


def _guarded(cases: Cases, right: Term, domain: DType) -> Iterator[Rule]:
    """The rule under the guards that its cases suggest: one for most, and perhaps one for many of the rest."""
    good, bad = cases.sorted_by(right)
    if (rule := _proved(cases, right, domain, good, bad)) is None:
        return
    yield named(rule)
    if rule.guard and not Program(rule.guard)({}, cases.columns(np.array(good))).all():
        rest, more_bad = cases.beyond(rule.guard).sorted_by(right)
        if other := _proved(cases, right, domain, rest, bad + more_bad):
            yield named(other)


def _proved(cases: Cases, right: Term, domain: DType, good: list[list[int]], bad: list[list[int]]) -> Rule | None:
    """Each counterexample is one more case that the guard must exclude."""
    for _ in range(_MOST_ROUNDS):
        conditions = fitted_guard(cases.names, good, bad)
        if conditions is None:
            return None
        rule = Rule(cases.term, right, conjunction([apply("all", each) for each in conditions]), domain)
        if not (found := Refuter(rule, grade=False).run(4 * QUICK)):
            return rule if is_proved(rule, _BUDGET) else None
        bad.append([found.sample.sizes[name.name] for name in cases.names])
    return None
