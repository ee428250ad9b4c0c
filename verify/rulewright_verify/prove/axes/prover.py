"""Which rules of fixed rank are proved, for each case of the named axes."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from rulewright.errors import how_many
from rulewright.ir.term import Term, walk
from rulewright.ops.build import apply
from rulewright_verify.prove.axes.flat import holds_when_flat
from rulewright_verify.prove.axes.frames import Case, Kind
from rulewright_verify.prove.axes.linear import is_multilinear
from rulewright_verify.prove.axes.merging import merged_axes
from rulewright_verify.prove.axes.nodes import Node
from rulewright_verify.prove.axes.parts import generalised
from rulewright_verify.prove.axes.profiles import values_agree
from rulewright_verify.prove.axes.scenes import Axis, Label, Scene, Tested
from rulewright_verify.prove.axes.schemas import Instance, Schema, schemas
from rulewright_verify.prove.goals import Goals
from rulewright_verify.prove.logic import TooHardError
from rulewright_verify.prove.lowering import has_folds
from rulewright_verify.prove.problem import Problem


def at_every_rank(problem: Problem, goals: Goals) -> str | None:
    """None if the rule is proved, and otherwise why it is not."""
    reasons = []
    for argument in (_by_operands, _by_labels, _by_order, _by_parts):
        try:
            with goals.search.tentatively():
                argument(problem, goals.afresh())
                return None
        except TooHardError as error:
            reasons.append(str(error))
    return next(filter(None, reasons), "the arguments about axes do not reach this rule")


def _by_order(problem: Problem, goals: Goals) -> None:
    if not holds_when_flat(problem, goals):
        raise TooHardError


def _by_parts(problem: Problem, goals: Goals) -> None:
    simpler, is_partial = generalised(problem)
    goals.search.steps.append("elementwise operators are applied last, and what both sides move alike is a variable")
    if at_every_rank(simpler, goals.afresh(is_partial)):
        raise TooHardError


def _by_operands(problem: Problem, goals: Goals) -> None:
    """The sides apply one operator to arrays that can each be rewritten to the other's."""
    left, right = _opened(problem.left), _opened(problem.right)
    if (left.op, left.attrs, len(left.args)) != (right.op, right.attrs, len(right.args)) or goals.any_zero:
        raise TooHardError
    pairs = [(a, b) for a, b in zip(left.args, right.args, strict=True) if a is not b]
    if not pairs or any(a.rank is not None for a, _ in pairs):
        raise TooHardError
    goals.search.steps.append("the sides apply one operator, so its operands are compared")
    if any(at_every_rank(replace(problem, left=a, right=b), goals) for a, b in pairs):
        raise TooHardError


def _opened(term: Term) -> Term:
    """A call as its body, if that is well-formed just where the call is."""
    node = Node.of(term)
    body = node.body() if node.op == "call" else None
    if body is None or not set(node.args) <= set(walk(body)):
        return term
    may_divide = any({part.op, part.name} & {"floordiv", "mod", "pow"} for part in walk(*node.args))
    is_checked = any(param.op == "permutation" for param in node.passed)
    return term if may_divide or is_checked else _opened(body)


def _by_labels(problem: Problem, goals: Goals) -> None:
    """A guard such as `ndim(x) > 0` says nothing of an axis that is not named, so a second try names one."""
    tests_ranks = False
    try:
        with goals.search.tentatively():
            for schema in schemas(problem, goals.search.solver):
                tests_ranks = schema.tests_ranks
                _prove(schema, goals)
    except TooHardError:
        if not tests_ranks:
            raise
        for schema in schemas(problem, goals.search.solver, names_one=True):
            _prove(schema, goals.afresh())


def admits_nothing(problem: Problem, goals: Goals, filled: Collection[str]) -> bool:
    """`Goals.no_input`, at every rank."""
    problem = replace(problem, right=problem.left)
    with suppress(TooHardError):
        for schema in schemas(problem, goals.search.solver, names_one=True):
            kinds = schema.frames.kinds()
            if not all(_CaseProof(schema, case, goals).admits_nothing(kinds, filled) for case in schema.frames.cases()):
                return False
        return True
    return False


def _prove(schema: Schema, goals: Goals) -> None:
    cases, kinds = schema.frames.cases(), schema.frames.kinds()
    goals.search.steps.append(
        f"the axes are labelled: the named ones lie in {how_many(len(cases), 'way')}, "
        f"and the others are of {how_many(len(kinds), 'kind')}"
    )
    for case in cases:
        _CaseProof(schema, case, goals).prove(kinds)


def _numbered(axes: Iterable[Axis], start: int = 0) -> dict[Label, Axis]:
    return {-1 - at: axis for at, axis in enumerate(axes, start)}


class _CaseProof:
    def __init__(self, schema: Schema, case: Case, goals: Goals) -> None:
        self.schema, self.case, self.goals = schema, case, goals

    def prove(self, kinds: Sequence[Kind]) -> None:
        if not (named := self.schema.instance(Scene(self.case, {}, tested="none"))):
            return
        scenes = {kind: Scene(self.case, _numbered([Axis(kind)]), tested="none") for kind in kinds}
        probes = {kind: self.schema.instance(scene) for kind, scene in scenes.items()}
        single = {kind: instance for kind, instance in probes.items() if instance}
        # What makes a term well-formed, and its sizes, are found axis by axis.
        for instance in (named, *single.values()):
            if self.goals.shapes(instance.problem, also=instance.wanted):
                raise TooHardError("no proof was found that the shapes agree on every axis")
        if not self._values_agree(named, single):
            raise TooHardError("no proof was found that the values agree at every rank")

    def admits_nothing(self, kinds: Sequence[Kind], filled: Collection[str]) -> bool:
        named = self.schema.instance(Scene(self.case, {}))
        if named is None:
            return True
        # An element may be defined only thanks to the axes that are left out.
        defined = replace(named.problem, left=apply("zeros_like", named.problem.left))
        if not self.goals.no_input(defined, filled):
            return True
        merged: dict[Hashable, Axis] = {}
        for kind in kinds:
            if (found := merged_axes(self.schema, self.case, kind)) is None:
                return False
            merged |= found
        return not self.goals.no_input(self._instance(_numbered(merged.values()), {}, "all").problem, filled)

    def _values_agree(self, named: Instance, single: Mapping[Kind, Instance]) -> bool:
        merged: dict[Hashable, Axis] = {}
        apart = []
        for kind in single:
            if (found := merged_axes(self.schema, self.case, kind)) is None:
                apart.append(kind)
            else:
                merged |= found
        if not apart:
            with suppress(TooHardError):
                if self._merged([*merged.values()]):
                    return True
            # Merging forgets most of what the guard says of each axis.
            merged, apart = {}, list(single)
        with suppress(TooHardError):
            if self._one_at_a_time([named, *single.values()]):
                return True
        return bool(apart) and self._axis_by_axis([*merged.values()], apart)

    def _note(self, step: str) -> bool:
        self.goals.search.steps.append(step)
        return True

    def _instance(
        self, axes: Mapping[Label, Axis], binding: Mapping[Term, Term], tested: Tested = "fixed rank"
    ) -> Instance:
        instance = self.schema.instance(Scene(self.case, axes, binding, tested))
        if instance is None or not instance.is_well_formed:
            raise TooHardError
        return instance

    def _merged(self, axes: Sequence[Axis]) -> bool:
        if self.goals.values(self._instance(_numbered(axes), {}, "all").problem):
            return False
        return self._note("axes of one kind that broadcast alike are merged")

    def _one_at_a_time(self, instances: Sequence[Instance]) -> bool:
        problems = [instance.problem for instance in instances]
        if self.goals.partial or not all(is_multilinear(problem.left, problem.right) for problem in problems):
            return False
        if any(map(self.goals.values, problems)):
            return False
        return self._note(
            "each side is a product of one linear map for each axis, so one axis of a kind stands for all"
        )

    def _axis_by_axis(self, merged: Sequence[Axis], kinds: Sequence[Kind]) -> bool:
        plain, apart = _numbered(merged), _numbered(map(Axis, kinds), len(merged))
        if not self._instance(plain | apart, {}).scene.reduced.isdisjoint(apart):
            raise TooHardError("axes with numbers of their own are reduced, and the rule is not linear in them")
        problem = self._instance(plain, {}).problem
        names = problem.size_names
        problem = replace(problem, sizes=tuple((name.name, name) for name in names))
        for case in problem.cases(split=has_folds(problem.left, problem.right)):
            binding = {name: value for name, (_, value) in zip(names, case.sizes, strict=True) if value is not name}
            with_one = {label: self._instance(plain | {label: axis}, binding) for label, axis in apart.items()}
            whole, without = self._instance(plain | apart, binding), self._instance(plain, binding)
            if not values_agree(self.goals, whole, without, with_one):
                return False
        return self._note("what is computed axis by axis is compared on one axis of each kind")
