"""What has to be shown of a rule at fixed ranks: that shapes agree, that values agree, or that no input is admitted."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from math import prod

from rulewright.ir.dtypes import BOOL, INTEGER
from rulewright.ir.term import Term, literal, size_names, tree_size, walk
from rulewright.ops.build import requirements
from rulewright.rules.rule import conjuncts, disjuncts
from rulewright_verify.prove import logic
from rulewright_verify.prove.contradiction import ContradictionSearch
from rulewright_verify.prove.logic import FALSE, TRUE, ZERO, TooHardError, and_, eq, lt, not_, or_, within
from rulewright_verify.prove.lowering import Index, Lowering, has_folds
from rulewright_verify.prove.problem import Problem
from rulewright_verify.prove.products import is_quotient
from rulewright_verify.prove.proof import Layout
from rulewright_verify.prove.solver import Answer
from rulewright_verify.sample import Sample

# Up to this literal size, an axis may have identities of its own, so a proof tries writing out the folds along it.
_SMALL_AXIS = 8
# When a rule is unrolled: the most points of one fold, and the most elements of the result.
_ANY_FOLD = 4_096
_MAX_RESULT = 512


@dataclass(frozen=True)
class Failure:
    """A goal that did not fall, and the solver's last word on it."""

    problem: Problem
    goal: str
    answer: Answer


def clues(failures: Sequence[Failure]) -> tuple[tuple[Sample, ...], tuple[Layout, ...]]:
    """The inputs and the layouts that the solver's models point to, the latest first."""
    models = [(each.problem, each.answer.model) for each in reversed(failures) if each.answer.status == "sat"]
    samples = (problem.sample(model) for problem, model in models)
    return tuple(filter(None, samples)), tuple(problem.layout(model) for problem, model in models)


def has_exact_model(failures: Sequence[Failure]) -> bool:
    """Whether a model is a true one, so that no more effort can change the answer."""
    return any(failure.answer.exact for failure in failures)


@dataclass
class Goals:
    """Each method returns None when its goal is proved.

    With `partial`, variables may hold undefined elements. With `any_zero`, the sign of a zero result does not count.
    """

    search: ContradictionSearch
    partial: bool = False
    any_zero: bool = False
    lowering: type[Lowering] = Lowering
    _proved: set[tuple[str, Problem]] = field(default_factory=set)

    def afresh(self, partial: bool = False) -> Goals:
        """The goals of another argument, in which nothing is proved yet. `partial` can only add undefined elements."""
        return Goals(self.search, self.partial or partial, self.any_zero)

    def _lowering(self, problem: Problem, unroll: int = 1) -> Lowering:
        return self.lowering(self.search.fresh, problem.uniform(), self.partial, unroll)

    def _hypotheses(self, problem: Problem, lowering: Lowering) -> list[Term]:
        if problem.left.flaw or problem.guard.flaw:
            return [FALSE]
        conditions = (*requirements(problem.left), *requirements(problem.guard))
        return [*map(lowering.size, conditions), *lowering.element(problem.guard, ())]

    def _contradict(self, problem: Problem, goal: str, formulas: Sequence[Term]) -> Failure | None:
        answer = self.search.contradict(formulas, goal)
        return None if answer.status == "unsat" else Failure(problem, goal, answer)

    def shapes(self, problem: Problem, given: Term = TRUE, also: Sequence[Term] = ()) -> Failure | None:
        """The right side is well-formed and has the left side's shape and type, and the conditions in `also` hold."""
        lowering, (left, right, _) = self._lowering(problem), problem.terms
        if left.flaw or right.flaw or left.rank != right.rank or left.dtype is not right.dtype:
            goal = FALSE
        else:
            known = set(requirements(left))
            needed = [lowering.size(condition) for condition in (*requirements(right), *also) if condition not in known]
            goal = and_(*needed, *map(eq, lowering.extents(left), lowering.extents(right)))
        if goal is TRUE:
            return None
        hypotheses = logic.conjuncts(and_(*self._hypotheses(problem, lowering), given))
        goal = and_(*(part for part in logic.conjuncts(goal) if not self._holds_alone(part, hypotheses)))
        return None if goal is TRUE else self._contradict(problem, "the shapes agree", [*hypotheses, not_(goal)])

    def _holds_alone(self, part: Term, hypotheses: Sequence[Term]) -> bool:
        """Quotients are hard for the solver, so a claim about them is tried with only the facts on its own sizes."""
        if sum(map(is_quotient, walk(part))) < 2:
            return False
        names = set(size_names(part))
        near = [known for known in hypotheses if logic.is_on_indices(known) and names.issuperset(size_names(known))]
        return self.search.is_impossible([*near, not_(part)], "the shapes agree")

    def agreement(self, problem: Problem, lowering: Lowering, index: Index) -> tuple[Term, Term, Term]:
        """That the left element is defined, that the right one is, and that they are equal."""
        left, right = lowering.element(problem.left, index), lowering.element(problem.right, index)
        # Built as it stands, so that the evidence shows both sides even when they are the same term.
        equal = logic.node("same" if left.value.dtype.is_float else "eq", (left.value, right.value), BOOL)
        return left.defined, right.defined, or_(equal, eq(left.value, right.value)) if self.any_zero else equal

    def _well_formed(self, problem: Problem, lowering: Lowering) -> list[Term]:
        """The hypotheses, and what `shapes` has shown."""
        known = [*self._hypotheses(problem, lowering), *map(lowering.size, requirements(problem.right))]
        return [*known, *map(eq, lowering.extents(problem.left), lowering.extents(problem.right))]

    def _unstretched(self, problem: Problem) -> dict[Term, Term]:
        """Of two sizes that broadcast and are in truth equal, the longer expression gives way to the shorter."""
        lowering, found = self._lowering(problem), {}
        conditions = (part for side in problem.terms for needed in requirements(side) for part in conjuncts(needed))
        for choice in dict.fromkeys(part for part in conditions if part.op == "or"):
            for way in disjuncts(choice):
                if way.op == "eq" and all(size.op != "literal" for size in way.args):
                    formulas = [*self._well_formed(problem, lowering), not_(lowering.size(way))]
                    if self.search.is_impossible(formulas, "two sizes that broadcast are equal"):
                        short, long = sorted(way.args, key=lambda size: (tree_size(size), logic.sort_key(size)))
                        found[long] = short
        return found

    def _value_goals(
        self, problem: Problem, unroll: int, simpler: dict[Term, Term] | None = None
    ) -> Iterator[tuple[str, list[Term]]]:
        lowering = self._lowering(problem, unroll)
        known = self._well_formed(problem, lowering)
        if simpler:
            known += [eq(lowering.size(a), lowering.size(b)) for a, b in simpler.items()]
            lowering = self._lowering(problem, unroll)
            lowering.simpler = simpler
        extents = lowering.extents(problem.left)
        index = tuple(ZERO if n is logic.ONE else self.search.fresh.position() for n in extents)
        known += map(within, index, extents)
        left_defined, right_defined, equal = self.agreement(problem, lowering, index)
        unproved = [part for part in logic.conjuncts(right_defined) if part not in logic.conjuncts(left_defined)]
        if unproved:
            yield "the right side is defined", [*known, left_defined, not_(and_(*unproved))]
        yield "the values agree", [*known, left_defined, right_defined, not_(equal)]

    def values(self, problem: Problem) -> Failure | None:
        """Where the left side is defined, so is the right, and equal. The shapes must be known to agree."""
        if problem.left.rank != problem.right.rank or problem.left.dtype is not problem.right.dtype:
            # Then the shapes agree only because no input is admitted.
            return None
        for case in problem.cases(split=False):
            finer = list(case.cases(split=True)) if has_folds(case.left, case.right) else [case]
            if finer != [case] and self._is_trivial(case):
                continue
            for each in finer:
                if ("values", each) not in self._proved and (failure := self._values(each)):
                    return failure
                self._proved.add(("values", each))
        return None

    def definedness(self, problem: Problem) -> Failure | None:
        """Where the left side is defined, so is the right."""
        return self._first_failure(problem, iter(list(self._value_goals(problem, 1))[:-1]))

    def _values(self, problem: Problem) -> Failure | None:
        dims = (dim for node in walk(problem.left, problem.right) for dim in node.shape)
        if has_folds(problem.left, problem.right) and any(isinstance(d, int) and 1 < d <= _SMALL_AXIS for d in dims):
            # Small shapes satisfy identities of their own, which show only when their folds are written out.
            with suppress(TooHardError):
                if self._is_trivial(problem):
                    return None
                written = self._first_failure(problem, self._value_goals(problem, _SMALL_AXIS**2))
                if not written or written.answer.exact:
                    return written
        simpler = self._unstretched(problem) if has_folds(problem.left, problem.right) else {}
        return self._first_failure(problem, self._value_goals(problem, 1, simpler))

    def _is_trivial(self, problem: Problem) -> bool:
        return all(self.search.is_trivial(formulas, goal) for goal, formulas in self._value_goals(problem, 1))

    def _first_failure(self, problem: Problem, goals: Iterator[tuple[str, list[Term]]]) -> Failure | None:
        return next(filter(None, (self._contradict(problem, goal, formulas) for goal, formulas in goals)), None)

    def _indices(self, term: Term) -> Iterator[Index]:
        dims = [dim for dim in term.shape if isinstance(dim, int)]
        if len(dims) < len(term.shape) or prod(dims) > _MAX_RESULT:
            raise TooHardError
        return product(*([literal(i, INTEGER) for i in range(dim)] for dim in dims))

    def unrolled(self, problem: Problem) -> Failure | None:
        """`values` for a problem whose sizes are all numbers, element by element and with every fold written out."""
        lowering = self._lowering(problem, _ANY_FOLD)
        known = and_(*self._hypotheses(problem, lowering))
        left, right, _ = problem.terms
        if known is FALSE or right.flaw or left.shape != right.shape or left.dtype is not right.dtype:
            return None if known is FALSE else self._contradict(problem, "the shapes agree", [known])
        elements = (self.agreement(problem, lowering, index) for index in self._indices(left))
        differs = or_(*(and_(given, not_(and_(defined, equal))) for given, defined, equal in elements))
        return self._contradict(problem, "the values agree, element by element", [known, differs])

    def no_input(self, problem: Problem, flexible: Collection[str], unroll: bool = False) -> Failure | None:
        """No input passes the guard with some of the left side defined, unless it is empty.

        An input is empty when all its `flexible` variables are, or when one of them and the left side are.
        """
        lowering = self._lowering(problem, _ANY_FOLD if unroll else 1)
        known = self._hypotheses(problem, lowering)
        if and_(*known) is not FALSE:
            extents = lowering.extents(problem.left)
            filled = [_is_filled(lowering.extents(v)) for v in problem.variables if v.name in flexible]
            indices = self._indices(problem.left) if unroll else [self.search.fresh.positions(len(extents))]
            defined = (and_(*map(within, i, extents), lowering.element(problem.left, i).defined) for i in indices)
            known += [or_(and_(*filled), and_(or_(*filled), _is_filled(extents)))]
            known += [or_(not_(_is_filled(extents)), *defined)]
        return self._contradict(problem, "no input is admitted", known)


def _is_filled(extents: Sequence[Term]) -> Term:
    return and_(*(lt(ZERO, extent) for extent in extents))
