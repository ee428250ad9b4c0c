"""Splitting a rule at fixed ranks into the cases that the algebra takes: by broadcasts, empty axes and zero scalars."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from rulewright.ir.dtypes import REAL
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Term
from rulewright.ops.build import requirements
from rulewright_verify.claims import is_about_matrices
from rulewright_verify.prove.goals import Goals
from rulewright_verify.prove.logic import TooHardError
from rulewright_verify.prove.matrices.case import Case
from rulewright_verify.prove.matrices.forms import flattened, one_of_batch, only_reads, plain
from rulewright_verify.prove.matrices.oracle import Oracle
from rulewright_verify.prove.matrices.reading import is_readable
from rulewright_verify.prove.matrices.scalars import ImpossibleError
from rulewright_verify.prove.problem import Problem, size_condition
from rulewright_verify.prove.proof import BY_ALGEBRA

# How many scalars may be told apart as 0 or not, one within the other.
_SPLITS = 3


def by_algebra(problem: Problem, goals: Goals) -> bool:
    """Whether the right side is defined and equal wherever the left is defined. The shapes must be known to agree."""
    if problem.left.dtype is not REAL or problem.right.dtype is not REAL or not is_about_matrices(*problem.terms):
        return False
    try:
        with goals.search.tentatively():
            if not _is_proved(problem, goals):
                raise TooHardError
    except TooHardError:
        return False
    goals.search.steps.append(BY_ALGEBRA)
    return True


def _is_proved(problem: Problem, goals: Goals) -> bool:
    if (written := plain(problem)).left is written.right:
        return True
    # Undefined elements could be filled in with any values. What is left to show is that the right side reads none.
    if goals.partial and any(goals.definedness(only_reads(plain(case))) for case in problem.cases(split=False)):
        return False
    return all(_holds(case, goals) for case in _by_sizes(problem, frozenset()))


def _by_sizes(problem: Problem, positive: frozenset[Term]) -> Iterator[Problem]:
    """Cases in which every size name is positive, and which cover each input where the left side has elements."""
    for case in problem.cases(split=True):
        names = [name for name in case.size_names if name.op == "size" and name not in positive]
        if 0 in case.left.shape:
            continue
        yield case
        for at, name in enumerate(names):
            yield from _by_sizes(case.substituted({name: as_term(0)}), positive.union(names[:at]))


def _holds(problem: Problem, goals: Goals) -> bool:
    known = [*requirements(problem.left), *requirements(problem.guard), size_condition(problem.guard)]
    oracle = Oracle(goals.search, known, problem.size_names)
    single = flattened(one_of_batch(plain(problem)))
    if single.left is single.right:
        return True
    if is_readable(single.left) and is_readable(single.right) and _by_scalars(single, oracle, {}):
        return True
    return oracle.follows(as_term(False), title="no sizes are in this case")


def _by_scalars(problem: Problem, oracle: Oracle, is_zero: Mapping[Term, bool]) -> bool:
    case = Case(problem, oracle, is_zero)
    try:
        if case.is_proved():
            return True
        doubt = case.doubt() if len(is_zero) < _SPLITS else None
    except ImpossibleError:
        return True
    return doubt is not None and all(_by_scalars(problem, oracle, {**is_zero, doubt: way}) for way in (False, True))
