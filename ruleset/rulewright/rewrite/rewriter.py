"""The rewriter: rules, a numerics policy and phases, applied to a program."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Literal, get_args

from rulewright.errors import RulewrightError, nearest
from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term
from rulewright.rewrite.facts import Facts
from rulewright.rewrite.graph import arrays, count_uses
from rulewright.rewrite.greedy import Sweep
from rulewright.rewrite.index import COMMUTATIVE, Index
from rulewright.rewrite.library import DEFAULTS, Offer, PythonRule, Source, offers
from rulewright.rewrite.result import Result
from rulewright.rewrite.run import FOLDING, Run
from rulewright.rewrite.search import search
from rulewright.rewrite.sizing import Unified, replace_leaves, unify
from rulewright.rules.parse import parse_expression
from rulewright.rules.policy import Policy
from rulewright.rules.rule import Expression

Strategy = Literal["top-down", "bottom-up", "first-match", "fixed-point", "saturate"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)
_STEPS_A_NODE, _SPARE_STEPS = 20, 1000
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
            object.__setattr__(self, "rules", _names(self.rules))


class Rewriter:
    """Applies rules to programs. One may be used many times, and from several threads.

    `rules` is one source or several: names of shipped rulesets, paths, loaded rulesets and PythonRules. Earlier rules
    take precedence, except that those named in `prefer` come first; those in `disable` are switched off. With
    `cost=False` a rule is applied wherever it may be, whether or not it pays.
    """

    def __init__(
        self,
        rules: Source | Iterable[Source] | None = None,
        *,
        exact: bool = False,
        risky: bool = False,
        unproved: bool = False,
        phases: Sequence[Phase] | None = None,
        prefer: Sequence[str] = (),
        disable: Sequence[str] = (),
        cost: bool = True,
    ) -> None:
        sources = DEFAULTS if rules is None else rules if _is_many(rules) else [rules]
        loaded = [rule for source in sources for rule in offers(source, unproved)]  # type: ignore[arg-type,union-attr]
        off = _select(loaded, [name for name in _names(disable) if name != FOLDING])
        ordered = [rule for rule in dict.fromkeys([*_select(loaded, _names(prefer)), *loaded]) if rule not in off]
        self._policy = Policy(exact=exact, risky=risky, unproved=unproved)
        self._priced, self._folding = cost, FOLDING not in _names(disable)
        self._by_default = phases is None
        self._phases = [Phase(), Phase("saturate"), Phase()][: 3 if cost else 1] if phases is None else list(phases)
        self._rules: dict[Sequence[str] | None, list[Offer | PythonRule]] = {None: ordered}
        for phase in self._phases:
            if not isinstance(phase, Phase):
                raise RulewrightError(f"{phase!r} is not a phase", 'write it as in `Phase("saturate")`')
            if phase.rules is not None:
                chosen = _select(loaded, phase.rules)
                self._rules[phase.rules] = [rule for rule in ordered if rule in chosen]
        self._indexes: dict[object, Index] = {}

    def rewrite(self, roots: Sequence[Term], facts: Facts | None = None) -> Result:
        """The roots rewritten together, so that what they share is computed once."""
        if not isinstance(roots, Sequence) or not all(isinstance(root, Term) for root in roots):
            raise RulewrightError("`rewrite` takes a list of terms", "write `rewrite([parse_expression(text).term])`")
        with _collector_paused():
            return self._rewrite(roots, facts)

    def _rewrite(self, roots: Sequence[Term], facts: Facts | None) -> Result:
        nodes = count_uses(roots, arrays)
        for root in roots:
            if root.flaw:
                raise RulewrightError(f"the program is ill-formed: {root.flaw}", "check the shapes")
        start, known, originals = Unified(list(roots), facts or Facts(), {})
        if any(isinstance(dim, Term) for node in nodes if not node.args for dim in node.shape):
            start, known, originals = unify(start, known)
        run = Run(known, exact=self._policy.exact, priced=self._priced, folding=self._folding)
        dtypes, size = frozenset({node.dtype for node in nodes}), len(nodes)
        run.counted = None if run.cost.storage.any else (list(roots), nodes)
        current, before = start, None
        for phase in self._phases:
            if self._by_default and phase.strategy == "fixed-point" and current == before:
                break
            before = current
            current = _run_phase(phase, run, self._index(phase, dtypes, run.cost.storage.any), current, size)
        applied = {(step.rule, step.before) for step in run.steps} if run.declined else set()
        declined = [item for key, item in run.declined.items() if key not in applied]
        stopped = "; ".join(dict.fromkeys(run.limits_met)) or self._natural_end()
        costs = partial(run.cost.total, start), partial(run.cost.total, current)
        return Result(replace_leaves(current, originals), run.steps, declined, stopped, costs)

    def _natural_end(self) -> str:
        return "fixed point" if self._phases and self._phases[-1].strategy == "fixed-point" else "every phase has run"

    def _index(self, phase: Phase, dtypes: frozenset[DType], sparse: bool) -> Index:
        key = (phase.rules, dtypes, sparse)
        if key not in self._indexes:
            # Which of two equal zeros comes out of these depends on their order.
            commuted = COMMUTATIVE - {"minimum", "maximum"} if self._policy.exact else COMMUTATIVE
            wrapping = sparse or not self._priced
            self._indexes[key] = Index(self._rules[phase.rules], [*dtypes], self._policy, commuted, wrapping=wrapping)
        return self._indexes[key]


def simplify(
    expression: str | Expression,
    rules: Source | Iterable[Source] | None = None,
    *,
    exact: bool = False,
    risky: bool = False,
    unproved: bool = False,
) -> Expression:
    """An expression of the rule language, rewritten. Its `if` clause states facts. `Rewriter` gives the steps too."""
    given = expression if isinstance(expression, Expression) else parse_expression(expression)
    rewriter = Rewriter(rules, exact=exact, risky=risky, unproved=unproved)
    return Expression(rewriter.rewrite([given.term], Facts(guard=given.guard)).roots[0], given.guard, given.domain)


@contextmanager
def _collector_paused() -> Iterator[None]:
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
        return search(run, index, roots, size, phase.budget)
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


def _hoped(run: Run, index: Index, roots: list[Term], budget: int) -> list[Term]:
    """Rewrite as if nothing were shared, and keep the outcome only if the whole program gains."""
    steps = len(run.steps)
    result = Sweep(run, index, roots, budget, hopeful=True).bottom_up("fixed-point")
    if run.cost.total(result) < 0.999 * run.cost.total(roots):
        return result
    del run.steps[steps:]
    return roots


def _is_many(rules: object) -> bool:
    return isinstance(rules, Iterable) and not isinstance(rules, str)


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _select(rules: Sequence[Offer | PythonRule], names: Sequence[str]) -> dict[Offer | PythonRule, None]:
    """The rules that these names pick, in the order of the names."""
    chosen: dict[Offer | PythonRule, None] = {}
    for name in names:
        found = [r for r in rules if name in (r.name, getattr(r, "ruleset", None)) or fnmatchcase(r.name, name)]
        if not found:
            remedy = nearest(name, {rule.name for rule in rules}, "`rulewright list NAME` shows the rules of a ruleset")
            raise RulewrightError(f"there is no rule or ruleset named `{name}`", remedy)
        chosen.update(dict.fromkeys(found))
    return chosen
