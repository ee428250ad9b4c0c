"""The phases of a run, and the loop that takes a program through them."""

from __future__ import annotations

import gc
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Literal, get_args

from rulewright.errors import RulewrightError, nearest
from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term
from rulewright.rewrite.accuracy import Safeguard
from rulewright.rewrite.explore import explore
from rulewright.rewrite.facts import Facts
from rulewright.rewrite.greedy import Sweep
from rulewright.rewrite.index import COMMUTATIVE, Index
from rulewright.rewrite.inverses import has_matrix_algebra, search_products
from rulewright.rewrite.offers import SEARCH_STEPS, Offer, PythonRule
from rulewright.rewrite.run import Run
from rulewright.rules.policy import Policy

Strategy = Literal["top-down", "bottom-up", "first-match", "fixed-point", "saturate"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)
# A sweep's budget has this many steps for each node, which only rules that feed each other can spend.
_STEPS_A_NODE = 20
# It has this many besides, so that a small program is not cut short.
_SPARE_STEPS = 1000
# A further sweep finds only what the one before it freed, which seldom happens more than twice.
_MOST_SWEEPS = 20


@dataclass(frozen=True)
class Phase:
    """One pass of the rewriter.

    `rules` narrows it to some rules or rulesets, by name, with `*` as a wildcard. `budget` is the most rewrites that it
    may make, or for `saturate`, try.
    """

    strategy: Strategy = "fixed-point"
    _: KW_ONLY
    rules: Sequence[str] | None = None
    budget: int | None = None

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            remedy = nearest(str(self.strategy), STRATEGIES, f"choose one of {', '.join(STRATEGIES)}")
            raise RulewrightError(f"there is no strategy `{self.strategy}`", remedy)
        if self.budget is not None and (not isinstance(self.budget, int) or self.budget < 0):
            raise RulewrightError(f"the budget {self.budget!r} is not a count", "give a whole number from 0 up")
        if self.rules is not None:
            object.__setattr__(self, "rules", as_names(self.rules))


class Driver:
    """Takes a program through some phases. It is all of the rewriter but the loading of rules.

    `narrowed` gives the rules of each phase that names its own. By default, sweeps come before and after a search.
    """

    def __init__(
        self,
        rules: Sequence[Offer | PythonRule],
        policy: Policy,
        *,
        phases: Sequence[Phase] | None = None,
        narrowed: Mapping[Sequence[str], Sequence[Offer | PythonRule]] | None = None,
        priced: bool = True,
        folding: bool = True,
    ) -> None:
        self.rules, self._narrowed, self.policy = rules, narrowed or {}, policy
        self._priced, self._folding = priced, folding
        self._by_default = phases is None
        if phases is None:
            phases = [Phase(), Phase("saturate"), Phase()] if priced else [Phase()]
        self._phases = phases
        self._indexes: dict[object, Index] = {}

    def start(self, facts: Facts, safeguard: Safeguard = Safeguard.NONE) -> Run:
        exact, risky = self.policy.exact, self.policy.risky
        return Run(facts, exact=exact, risky=risky, priced=self._priced, folding=self._folding, safeguard=safeguard)

    def drive(self, run: Run, roots: list[Term], nodes: Collection[Term]) -> list[Term]:
        """The roots after every phase. `nodes` are those of the program."""
        dtypes = frozenset({node.dtype for node in nodes})
        before = None
        for phase in self._phases:
            if self._by_default and phase.strategy == "fixed-point" and roots == before:
                break
            before = roots
            index = self.index(dtypes, run.cost.storage.any, phase.rules)
            if phase.strategy == "saturate" and phase.budget != 0 and has_matrix_algebra(run, nodes):
                every = self.index(dtypes, run.cost.storage.any, phase.rules, with_steps=True)
                roots = search_products(run, every, roots, partial(_tidied, run, index))
            roots = _run_phase(phase, run, index, roots, len(nodes))
        return roots

    def index(
        self,
        dtypes: frozenset[DType],
        sparse: bool = False,
        names: Sequence[str] | None = None,
        with_steps: bool = False,
    ) -> Index:
        """The index for programs in these types, of all the rules or of those that a phase names."""
        key = (names, dtypes, sparse, with_steps)
        if key not in self._indexes:
            # Which of two equal zeros comes out of these depends on their order.
            commuted = COMMUTATIVE - {"minimum", "maximum"} if self.policy.exact else COMMUTATIVE
            rules = self.rules if names is None else self._narrowed[names]
            rules = [rule for rule in rules if with_steps or getattr(rule, "ruleset", "") != SEARCH_STEPS]
            self._indexes[key] = Index(rules, [*dtypes], self.policy, commuted, wrapping=sparse or not self._priced)
        return self._indexes[key]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Terms form no cycles, yet the collector would scan all of a large program again and again as it grows."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _run_phase(phase: Phase, run: Run, index: Index, roots: list[Term], size: int) -> list[Term]:
    if phase.strategy == "saturate":
        return explore(run, index, roots, size, phase.budget)
    allowed = _STEPS_A_NODE * size + _SPARE_STEPS if phase.budget is None else phase.budget
    sweep = Sweep(run, index, roots, allowed)
    result = sweep.top_down() if phase.strategy == "top-down" else sweep.bottom_up(phase.strategy)
    # A sweep leaves no rule that applies, unless what it declined for sharing's sake has since become free.
    for _ in range(_MOST_SWEEPS if phase.strategy == "fixed-point" else 0):
        if sweep.budget <= 0:
            break
        if not sweep.freed():
            hoped = _hoped(run, index, result, sweep.budget) if sweep.contested else result
            if hoped == result:
                break
            result = hoped
        sweep = Sweep(run, index, result, sweep.budget)
        result = sweep.bottom_up(phase.strategy)
    if sweep.budget <= 0:
        run.limits_met.append(f"the {phase.strategy} phase spent its budget of {allowed} steps")
    return result


def _tidied(run: Run, index: Index, roots: list[Term]) -> list[Term]:
    """One sweep of a step a node, since the search among products asks for many."""
    return Sweep(run, index, roots, len(run.uses(roots)) + _STEPS_A_NODE).bottom_up("fixed-point")


def _hoped(run: Run, index: Index, roots: list[Term], budget: int) -> list[Term]:
    """Rewrite as if nothing were shared, and keep the outcome only if the whole program gains."""
    steps = len(run.steps)
    result = Sweep(run, index, roots, budget, hopeful=True).bottom_up("fixed-point")
    if run.cost.total(result) < 0.999 * run.cost.total(roots):
        return result
    del run.steps[steps:]
    return roots


def as_names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
