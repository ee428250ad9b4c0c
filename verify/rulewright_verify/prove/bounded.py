"""Proofs by unrolling: at every small size, or at all the sizes that a rule allows if they are few."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from rulewright.ir.dtypes import INTEGER
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Term, literal
from rulewright.ops.build import requirements
from rulewright_verify.prove.goals import Failure, Goals
from rulewright_verify.prove.logic import TooHardError, and_, le, not_
from rulewright_verify.prove.lowering import Lowering
from rulewright_verify.prove.problem import Problem, size_condition

# Each layout is a query of its own. This allows four sizes up to 4.
_MAX_LAYOUTS = 700


def _values(name: Term, bound: int) -> range:
    return range(bound + 1) if name.op == "size" else range(-bound, bound + 1)


def _within(names: Sequence[Term], bound: int) -> Term:
    ends = literal(-bound, INTEGER), literal(bound, INTEGER)
    return and_(*(and_(le(ends[0], name), le(name, ends[1])) for name in names))


def _layouts(problem: Problem, bound: int) -> Iterator[Problem]:
    names = problem.size_names
    if prod(len(_values(name, bound)) for name in names) > _MAX_LAYOUTS:
        raise TooHardError
    for values in product(*(_values(name, bound) for name in names)):
        yield problem.at(dict(zip(names, values, strict=True)))


def is_within(goals: Goals, problem: Problem, bound: int) -> bool:
    """Whether the rule allows no size or index beyond `bound`."""
    if not problem.size_names:
        return True
    conditions = [*requirements(problem.left), as_term(size_condition(problem.guard))]
    formulas = [*map(Lowering(goals.search.fresh).size, conditions), not_(_within(problem.size_names, bound))]
    return goals.search.is_impossible(formulas, f"no size is above {bound}")


def values_up_to(goals: Goals, problem: Problem, bound: int) -> Failure | None:
    """The values agree at all sizes and indices up to `bound`. The shapes must be known to agree there."""
    for case in problem.cases(split=False):
        for layout in _layouts(case, bound):
            if failure := goals.unrolled(layout):
                return failure
    return None


def holds_up_to(goals: Goals, problem: Problem, bound: int) -> Failure | None:
    """The shapes and the values agree at all sizes and indices up to `bound`."""
    return goals.shapes(problem, _within(problem.size_names, bound)) or values_up_to(goals, problem, bound)
