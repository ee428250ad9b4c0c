"""The order in which the methods are tried, and what their outcome may claim."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, product
from typing import NamedTuple

from rulewright.ir import sizes
from rulewright.ir.vectors import is_generic
from rulewright.ops.traits import is_elementwise
from rulewright.rules.instances import instances, unanchored
from rulewright.rules.powers import keep_apart
from rulewright.rules.rule import Rule
from rulewright_verify.claims import assuming, claimed
from rulewright_verify.prove.axes.prover import at_every_rank
from rulewright_verify.prove.batches import runs_of
from rulewright_verify.prove.bounded import holds_up_to, is_within, values_up_to
from rulewright_verify.prove.contradiction import ContradictionSearch
from rulewright_verify.prove.goals import Failure, Goals, clues, has_exact_model
from rulewright_verify.prove.lanes import ASSUMPTION, LaneLowering, may_help
from rulewright_verify.prove.logic import TooHardError
from rulewright_verify.prove.matrices import by_algebra
from rulewright_verify.prove.problem import Problem
from rulewright_verify.prove.proof import Bound, Budget, Proof
from rulewright_verify.prove.ranks import RankCase, one_element, rank_cases, simplified, with_runs
from rulewright_verify.prove.solver import Answer, OutOfTimeError, Solver

# Seconds for one query, in successive passes over the whole proof.
EFFORTS = (0.1, 1.0, 5.0, 60.0, 3600.0)
# How many axes are split off a run, one at a time, before the claim is bounded to that many.
_RANK_DEPTH = 4
# A bounded proof writes out every size up to each of these in turn, with at most this many axes in a run.
_BOUNDED_SIZES = (1, 2, 3)
BOUNDED_RANK = 2
# A guard that keeps every size within one of these leaves few enough cases to write them all out.
_FEW_SIZES = (4, 16)
# Building an instance of a rule about any axes takes about as long as this many monomials of the normal form.
_WORK_PER_INSTANCE = 50
GIVING_UP = (TooHardError, RecursionError)
_DEFAULT = Budget()


class _Options(NamedTuple):
    """How the goals read a rule: see `Goals`."""

    partial: bool
    any_zero: bool


class Attempt:
    """One pass over a proof, at one effort."""

    def __init__(self, solver: Solver, effort: float, partial: bool = False, any_zero: bool = False) -> None:
        solver.obligations, solver.gave_up = [], False
        self.search = ContradictionSearch(solver, effort)
        self.goals = Goals(self.search, partial, any_zero)
        self.covers_all_ranks = True
        self.beyond = ""

    def note(self, step: str) -> None:
        self.search.steps.append(step)

    def cases(self, problem: Problem, left_only: bool = False) -> Iterator[RankCase]:
        for case in rank_cases(problem, self.search, _RANK_DEPTH, left_only):
            if case is None:
                self.covers_all_ranks = False
            else:
                yield case

    def fixed(self, problem: Problem) -> Failure | None:
        if failure := self.goals.shapes(problem):
            return failure
        if by_algebra(problem, self.goals):
            return None
        with suppress(TooHardError):
            if not (failure := self.goals.values(problem)) or failure.answer.exact:
                return failure
        for bound in _FEW_SIZES:
            if is_within(self.goals, problem, bound):
                self.note("the rule allows only a few sizes, and each is written out")
                return values_up_to(self.goals, problem, bound)
        return failure or Failure(problem, "the values agree", Answer("unknown"))

    def by_axes(self, problem: Problem) -> Failure | None:
        if self.goals.lowering is LaneLowering:
            return Failure(problem, "", Answer("unknown"))
        self.beyond = at_every_rank(problem, self.goals) or ""
        return Failure(problem, "", Answer("unknown")) if self.beyond else None

    def _leading_cases(self, problem: Problem) -> Iterator[RankCase]:
        """The cases of a rule that treats leading axes alike. None are left if it does not, but `by_axes` proves it."""
        cases, found = self.cases(problem), []
        try:
            while self.covers_all_ranks and (case := next(cases, None)):
                found.append(case)
        except TooHardError:
            if self.by_axes(problem):
                raise
            return iter(())
        if not self.covers_all_ranks and not self.by_axes(problem):
            self.covers_all_ranks = True
            return iter(())
        return chain(found, cases)

    def any_rank(self, problem: Problem) -> Failure | None:
        values_agree = False
        if is_elementwise(problem.left) and is_elementwise(problem.right):
            self.note("the rule is elementwise, so one element and one axis stand for all")
            single, is_whole = one_element(problem)
            failure = self.goals.values(single)
            if failure and is_whole:
                return failure
            values_agree = not failure
        for case in self._leading_cases(problem):
            if not case.runs:
                failure = self.goals.shapes(case.problem) if values_agree else self.fixed(case.problem)
            elif not case.leading_axes_agree(self.search):
                failure = Failure(case.instance([]), "the shapes agree at every rank", Answer("unknown"))
            elif values_agree:
                failure = self.goals.shapes(case.instance([], values=False))
            else:
                patterns = case.patterns(self.search)
                self.note(f"leading axes that broadcast alike are merged, leaving {len(patterns)}")
                failure = self.fixed(case.instance(patterns))
            if failure:
                return failure
        return None

    def prove(self, problem: Problem) -> Failure | None:
        if is_generic(*problem.terms):
            return self.by_axes(problem)
        return self.any_rank(simplified(problem)) if runs_of(problem.variables) else self.fixed(problem)

    def proof(self, rule: Rule, bound: Bound | None = None, reason: str = "") -> Proof:
        steps = tuple(dict.fromkeys(self.search.steps))
        obligations = tuple(dict.fromkeys(self.search.solver.obligations))
        scope = _scope(rule, bound or Bound())
        return Proof("bounded" if bound else "proved", scope, reason, steps, obligations, bound=bound)


def _scope(rule: Rule, bound: Bound) -> str:
    ranks = "every rank" if bound.axes is None else f"up to {bound.axes} axes in each run"
    if bound.axes is not None and rule.is_schema and (free := unanchored(rule)):
        ranks += f" and in {', '.join(leaf.name for leaf in free)}"
    extent = "every size" if bound.size is None else f"sizes and indices up to {bound.size}"
    if runs_of(rule.variables) or rule.is_schema:
        return f"{ranks}, {extent}, every value"
    return f"{extent}, every value" if rule.sizes else "every value"


def _reason(failure: Failure) -> str:
    if failure.answer.status == "unknown":
        return f"the solver could not settle that {failure.goal}"
    return f"no proof was found that {failure.goal}"


def prove(
    rule: Rule,
    budget: Budget = _DEFAULT,
    *,
    undefined: bool = False,
    flags: Collection[str] = frozenset(),
    bounded: bool = True,
    lanes: bool = False,
) -> Proof:
    """Try to prove the forward direction of a rule. Nothing is evaluated.

    With `undefined`, the variables may hold undefined elements. `flags` are fast-math assumptions: `nnan`, `ninf` and
    `nsz`. With `bounded`, a rule that is not proved is tried at small sizes and ranks. With `lanes`, a proof may rest
    on the assumption of `prove.lanes` if it fails without, and then its scope says so.
    """
    rule = assuming(rule, flags) if flags else rule
    solver, problem = Solver(budget), Problem.of(keep_apart(claimed(rule)))
    options = _Options(partial=undefined, any_zero="nsz" in flags and rule.left.dtype.is_float)
    failures: list[Failure] = []
    reason, best = "the rule is too large for the provers", None
    try:
        for effort in EFFORTS:
            attempt = Attempt(solver, effort, *options)
            with suppress(*GIVING_UP):
                if not (failure := attempt.prove(problem)):
                    if attempt.covers_all_ranks:
                        return attempt.proof(rule)
                    return attempt.proof(rule, Bound(axes=_RANK_DEPTH), attempt.beyond)
                failures.append(failure)
                reason = _reason(failure) if failure.goal else attempt.beyond
            is_worth_more = solver.gave_up
            if lanes and (proof := _by_lanes(Attempt(solver, effort, *options), rule, problem)):
                return proof
            if effort == EFFORTS[0] and bounded:
                failures += _needle(solver, failures, options)
            if has_exact_model(failures):
                break
            if bounded and (effort == EFFORTS[1] or (effort == EFFORTS[0] and not is_worth_more)):
                best = _at_low_ranks(solver, rule, options, failures) or _bounded(solver, rule, options, failures)
            if not is_worth_more or has_exact_model(failures):
                break
    except OutOfTimeError:
        reason = f"the time ran out; until then, {reason}" if failures else "the time ran out"
    suspects, layouts = clues(failures)
    return replace(best or Proof("open"), reason=reason, suspects=suspects, layouts=layouts)


def _by_lanes(attempt: Attempt, rule: Rule, problem: Problem) -> Proof | None:
    attempt.goals.lowering = LaneLowering
    with suppress(*GIVING_UP):
        if may_help(problem) and not attempt.prove(problem) and attempt.covers_all_ranks:
            proof = attempt.proof(rule)
            return replace(proof, scope=f"{proof.scope}, assuming that {ASSUMPTION}")
    return None


def _needle(solver: Solver, failures: list[Failure], options: _Options) -> list[Failure]:
    """Values that break the rule at the sizes where its proof failed."""
    if failures and failures[-1].answer.status == "sat" and not failures[-1].answer.exact:
        with suppress(*GIVING_UP):
            goals = Attempt(solver, EFFORTS[0], *options).goals
            found = goals.unrolled(failures[-1].problem.at(failures[-1].answer.model))
            return [found] if found and found.answer.status == "sat" else []
    return []


def at_small_ranks(rule: Rule, rank: int) -> Iterator[Problem]:
    """The rule at each choice of up to `rank` axes in a run."""
    if rule.is_schema:
        yield from (Problem.of(keep_apart(instance), choice) for instance, choice in instances(rule, rank))
        return
    problem, runs = Problem.of(keep_apart(rule)), runs_of(rule.variables)
    for lengths in product(range(rank + 1), repeat=len(runs)):
        axes = {r: tuple(sizes.size(f"#{r.name}.{a}") for a in range(n)) for r, n in zip(runs, lengths, strict=True)}
        yield with_runs(problem, axes)


def _at_low_ranks(solver: Solver, rule: Rule, options: _Options, failures: list[Failure]) -> Proof | None:
    """For a rule about any axes, the highest rank up to which a third of the remaining time proves it at every size."""
    stop, best = solver.seconds_left * 2 / 3, None
    with suppress(*GIVING_UP, OutOfTimeError), solver.until(stop):
        attempt = Attempt(solver, EFFORTS[0] * 3, *options)
        attempt.note("each rank and each choice of axes is proved by itself")
        for rank in range(BOUNDED_RANK, _RANK_DEPTH + 1) if rule.is_schema else ():
            for case in at_small_ranks(rule, rank):
                solver.charge(_WORK_PER_INSTANCE)
                if failure := attempt.fixed(case):
                    failures += [failure, *_needle(solver, [failure], options)]
                    return best
            best = attempt.proof(rule, Bound(rank))
    return best


def _bounded(solver: Solver, rule: Rule, options: _Options, failures: list[Failure]) -> Proof | None:
    """The largest bound that a third of the remaining time reaches. A bound of 1 says too little to be claimed."""
    stop, best = solver.seconds_left * 2 / 3, None
    with suppress(*GIVING_UP, OutOfTimeError), solver.until(stop):
        for bound in _BOUNDED_SIZES:
            attempt, rank = Attempt(solver, EFFORTS[0] * 3, *options), min(bound, BOUNDED_RANK)
            attempt.note(f"every size up to {bound} is written out")
            for case in at_small_ranks(rule, rank):
                if failure := holds_up_to(attempt.goals, case, bound):
                    failures += [failure] if failure.answer.status == "sat" else []
                    return None if failure.answer.status == "sat" else best
            best = attempt.proof(rule, Bound(rank, bound)) if bound > 1 else None
    return best
