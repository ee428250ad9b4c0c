"""Whether a rule admits any input, or is vacuous."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from rulewright.ir.term import Term, walk
from rulewright.ops.traits import is_elementwise
from rulewright.rules.rule import Rule
from rulewright_verify.prove.axes.prover import admits_nothing
from rulewright_verify.prove.batches import runs_of
from rulewright_verify.prove.goals import Failure, clues, has_exact_model
from rulewright_verify.prove.ladder import BOUNDED_RANK, EFFORTS, GIVING_UP, Attempt, at_small_ranks
from rulewright_verify.prove.logic import TooHardError
from rulewright_verify.prove.problem import Problem
from rulewright_verify.prove.proof import Admission, Budget
from rulewright_verify.prove.ranks import one_element
from rulewright_verify.prove.solver import OutOfTimeError, Solver
from rulewright_verify.sample import flexible

# How many instances of a rule about any axes are searched for an input.
_INSTANCES = 200
_DEFAULT = Budget()


def admit(rule: Rule, budget: Budget = _DEFAULT, filled: Collection[Term] | None = None) -> Admission:
    """Look for an input that passes the guard and leaves some of the left side defined, or show that there is none.

    An input does not count if the variables in `filled` are empty. By default they are all that may have elements.
    """
    solver, problem = Solver(budget), Problem.of(rule)
    names = {variable.name for variable in (flexible(rule.variables) if filled is None else filled)}
    failures: list[Failure] = []
    with suppress(OutOfTimeError):
        for effort in EFFORTS:
            attempt = Attempt(solver, effort)
            with suppress(*GIVING_UP):
                if rule.is_schema and admits_nothing(problem, attempt.goals, names):
                    return Admission("none", _why_vacuous(rule))
                if rule.is_schema:
                    found = _inputs_of_instances(attempt, rule, names)
                else:
                    found = _inputs(attempt, replace(problem, right=problem.left), names)
                if not found and attempt.covers_all_ranks:
                    return Admission("none", _why_vacuous(rule))
                failures += found
            if not solver.gave_up or has_exact_model(failures):
                break
    is_exact = (rule.is_schema or not runs_of(rule.variables)) and has_exact_model(failures)
    return Admission("some" if is_exact else "unknown", "", *clues(failures))


def _inputs(attempt: Attempt, problem: Problem, names: set[str]) -> list[Failure]:
    found: list[Failure] = []
    has_elements = all(v.name in names or not flexible([v]) for v in problem.variables)
    has_elements = has_elements and not any(0 in v.shape for v in problem.variables)
    if runs_of(problem.variables) and is_elementwise(problem.left) and has_elements:
        if not (failure := attempt.goals.no_input(one_element(problem)[0], ())):
            return []
        found.append(failure)
    for case in attempt.cases(problem, left_only=True):
        if case.runs and attempt.search.is_impossible(case.hypotheses(), "no shapes pass"):
            continue
        fixed = case.instance(case.patterns(attempt.search)) if case.runs else case.problem
        if some := _inputs_at_fixed_rank(attempt, fixed, names):
            return [*found, *some]
    return []


def _inputs_of_instances(attempt: Attempt, rule: Rule, names: set[str]) -> list[Failure]:
    attempt.covers_all_ranks = False
    if not {*rule.variables, *rule.axis_variables} <= set(walk(rule.left)):
        # Only the left side says which instances there are.
        return []
    for problem in islice(at_small_ranks(replace(rule, right=rule.left), BOUNDED_RANK), _INSTANCES):
        if found := _inputs_at_fixed_rank(attempt, problem, names):
            return found
    return []


def _inputs_at_fixed_rank(attempt: Attempt, problem: Problem, names: set[str]) -> list[Failure]:
    if not (failure := attempt.goals.no_input(problem, names)):
        return []
    if failure.answer.status == "sat" and not failure.answer.exact:
        with suppress(TooHardError):
            written = attempt.goals.no_input(problem.at(failure.answer.model), names, unroll=True)
            return [failure, written] if written else [failure]
    return [failure]


def _why_vacuous(rule: Rule) -> str:
    for name, term in (("left side", rule.left), ("guard", rule.guard)):
        if term and term.flaw:
            return f"the {name} is never well-formed: {term.flaw}"
    passes = "passes the guard and leaves" if rule.guard else "leaves"
    return f"no input {passes} the left side well-formed and defined, unless it is empty"
