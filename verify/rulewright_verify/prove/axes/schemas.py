"""A rule with its axes labelled, from which the rule in any scene can be built."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from rulewright.ir import sizes
from rulewright.ir.sizes import Condition, as_term
from rulewright.ir.term import Term, walk
from rulewright.ops.build import requirements
from rulewright_verify.prove.axes.frames import Frames
from rulewright_verify.prove.axes.guards import Guard
from rulewright_verify.prove.axes.moves import STAY
from rulewright_verify.prove.axes.planner import Planner, UndecidedError
from rulewright_verify.prove.axes.scenes import FlawError, Label, Placed, Plan, Scene
from rulewright_verify.prove.axes.steps import step
from rulewright_verify.prove.axes.unknowns import Unknowns
from rulewright_verify.prove.logic import FALSE, TooHardError
from rulewright_verify.prove.problem import Problem
from rulewright_verify.prove.solver import Solver


@dataclass(frozen=True)
class Instance:
    """The rule in one scene. Both sides have the axes `labels`.

    `given` makes the left side and the guard well-formed, and `wanted` the right side. `tests` are arrays, with their
    labels, that the guard makes true at every element, whether or not the problem's guard says so.
    """

    problem: Problem
    scene: Scene
    labels: list[Label]
    given: list[Term]
    wanted: list[Term]
    tests: list[Placed]

    @property
    def is_well_formed(self) -> bool:
        return FALSE not in self.wanted

    @property
    def needs(self) -> list[Term]:
        return [*self.given, *self.wanted]


class Schema:
    """`assumed` are conditions on ranks. With `names_one`, an axis is named in each array whose rank is tested."""

    def __init__(self, problem: Problem, solver: Solver, assumed: Mapping[Condition, bool], names_one: bool) -> None:
        self.unknowns = Unknowns(solver)
        self.frames = Frames(self.unknowns)
        self.planner = planner = Planner(self.frames, step, assumed)
        self.left, self.guard = planner.array(problem.left), Guard(planner, problem.guard)
        self._variables = [*map(planner.array, problem.variables)]
        self.tests_ranks = bool(planner.measured)
        for frame in planner.measured if names_one else ():
            self.frames.named(frame, 0)
        self._given = planner.plans()
        self.unknowns.given += planner.take_claims()
        planner.is_right_side = True
        right = planner.array(problem.right)
        planner.need(sizes.eq(right.frame.rank, self.left.frame.rank))
        self.right = planner.moved(right, self.left.frame, STAY)
        self._wanted = [plan for plan in planner.plans() if plan not in self._given]
        self.arrays = list(planner.arrays.values())
        self.sums_floats = bool(planner.unordered)

    def settle(self) -> None:
        """Show that the right side has the ranks and axes that it needs, and label the axes."""
        wanted = self.planner.take_claims()
        if not self.unknowns.holds(wanted, "the ranks agree, and the axes exist"):
            raise TooHardError("no proof was found that the ranks agree and the axes exist")
        self.unknowns.given += wanted
        if not self.frames.label():
            raise TooHardError("the sides may pair different axes")
        if not self.unknowns.holds(self._lie_alike(), "float sums see their axes in one order"):
            raise TooHardError("the order of a float sum may depend on how its axes lie")

    def _lie_alike(self) -> Iterator[Condition]:
        """A scene forgets the order of the axes, so it may not make two float sums look the same that are not."""
        for (op, ours), (other, theirs) in combinations(self.planner.unordered, 2):
            if op == other and (ours or theirs):
                yield len(ours) == len(theirs) and sizes.both(*map(self.frames.lie_alike, ours, theirs))

    def instance(self, scene: Scene) -> Instance | None:
        """None if the left side or the guard is ill-formed at every size."""
        try:
            given = _needs(scene, self._given)
            left, guard = scene.whole(self.left), self.guard.build(scene)
        except FlawError:
            return None
        try:
            known = set(given)
            wanted, right = [need for need in _needs(scene, self._wanted) if need not in known], scene.whole(self.right)
        except FlawError:
            wanted, right = [FALSE], left
        shown = set(requirements(left))
        guard = sizes.both(guard, *(need for need in given if need not in shown))
        problem = Problem(left, right, as_term(guard), tuple(scene.of(plan).term for plan in self._variables), ())
        tests = [scene.of(plan) for plan in self.guard.tests]
        return Instance(problem, scene, scene.labels(self.left.frame), given, wanted, tests)


def _needs(scene: Scene, plans: Sequence[Plan[Any]]) -> list[Term]:
    """Every plan counts, since a term whose shape alone is used must be well-formed too."""
    built = [scene.of(plan) for plan in plans]
    found, seen = list(scene.needs), set()
    for array in reversed(built):
        if isinstance(array, Placed) and array.term not in seen:
            seen.update(walk(array.term))
            found += requirements(array.term)
    return list(dict.fromkeys(found))


def schemas(problem: Problem, solver: Solver, names_one: bool = False) -> Iterator[Schema]:
    """Schemas that together cover the rule. There are several if an operator's meaning depends on a rank."""
    pending: list[dict[Condition, bool]] = [{}]
    while pending:
        assumed = pending.pop()
        try:
            schema = Schema(problem, solver, assumed, names_one)
        except UndecidedError as error:
            pending += [{**assumed, error.condition: truth} for truth in (False, True)]
        else:
            schema.settle()
            yield schema
