"""What a guard says of ranks and positions, and of the axes of a scene. Whatever cannot be said is left out."""

from __future__ import annotations

from collections.abc import Callable, Container
from contextlib import suppress
from typing import NamedTuple

from rulewright.ir import shapes, sizes
from rulewright.ir.dtypes import BOOL
from rulewright.ir.sizes import Condition, as_term, both, either, eq, le, negate
from rulewright.ir.term import Attrs, Dim, Term, walk
from rulewright.ir.vectors import FLAGS, has_length, is_vector
from rulewright.ops.build import apply, make
from rulewright.ops.traits import values_read
from rulewright.rules.rule import tested
from rulewright_verify.prove.axes.moves import STAY, shift
from rulewright_verify.prove.axes.planner import Planner, is_count
from rulewright_verify.prove.axes.positions import as_condition
from rulewright_verify.prove.axes.scenes import Entries, Placed, Plan, Scene
from rulewright_verify.prove.logic import TooHardError

_ON_VECTORS = ("same_shape", "fits", "same_vector", "every")


class _Part(NamedTuple):
    on_positions: Condition
    build: Callable[[Scene], Condition]


def survives_merging(condition: Condition, own: Container[Term]) -> bool:
    """Whether a condition holds of the product of any number of axes that meet it, none included.

    `own` are the sizes of one axis. A condition on any other number need not hold if there is no such axis.
    """
    if not isinstance(condition, Term):
        return False
    names = [node for node in walk(condition) if node.op in ("size", "index")]
    return any(name in own and condition in (le(0, name), le(1, name), sizes.lt(0, name)) for name in names)


def _on_each_size(test: Term) -> Term | None:
    """Whether a count of elements is 0, as a condition on each of the sizes that are multiplied."""
    if test.op not in ("eq", "ne", "gt") or not is_count(test.args[0]) or test.args[1] is not as_term(0):
        return None
    flags = make("each", (test.args[0].args[0], as_term(0)), Attrs("gt", FLAGS))
    is_filled = make("every", (flags,), Attrs(dtype=BOOL))
    return apply("not", is_filled) if test.op == "eq" else is_filled


class Guard:
    """`tests` are the arrays of any rank that the guard makes true at every element."""

    def __init__(self, planner: Planner, guard: Term) -> None:
        self.planner = planner
        self.tests: list[Plan[Placed]] = []
        on_positions, self.build = self._part(guard, True, True)
        planner.need(on_positions)

    def _part(self, guard: Term, sign: bool, is_certain: bool) -> _Part:
        """A condition that the guard implies, or without `sign` one that implies it."""
        if guard.op == "not":
            inner = self._part(guard.args[0], not sign, False)
            return _Part(negate(inner.on_positions), lambda scene: negate(inner.build(scene)))
        if guard.op in ("and", "or"):
            join = both if guard.op == "and" else either
            parts = [self._part(part, sign, is_certain and guard.op == "and") for part in guard.args]
            return _Part(join(*(p.on_positions for p in parts)), lambda scene: join(*(p.build(scene) for p in parts)))
        with suppress(TooHardError):
            return self._atom(tested(guard), sign, is_certain)
        return _Part(sign, lambda scene: sign)

    def _atom(self, test: Term, sign: bool, is_certain: bool) -> _Part:
        positions = self.planner.positions
        if each := _on_each_size(test):
            return self._part(each, sign, is_certain)
        if test.op == "not" and test.args[0].op in _ON_VECTORS:
            return self._part(test, sign, False)
        if test.op in _ON_VECTORS and positions.is_known(test):
            self.planner.need(positions.everywhere(test) if is_certain else True)
            return _Part(sign, lambda scene: sign)
        if test.op in _ON_VECTORS:
            return self._on_each_axis(test, sign)
        if positions.is_known(test):
            condition = positions.condition(test)
            self.planner.frames.conditions.append(condition)
            return _Part(condition, lambda scene: condition in scene.case.true)
        return self._on_values(test, sign, is_certain)

    def _on_values(self, test: Term, sign: bool, is_certain: bool) -> _Part:
        plan = self.planner.array(test)
        parts = walk(test, stop=lambda node: node.op in ("dim", "entry", "ndim", "length"))
        has_any_rank = any(node.rank is None or is_vector(node) for node in parts)
        if is_certain and test.rank is None:
            self.tests.append(plan)

        def build(scene: Scene) -> Condition:
            if has_any_rank and scene.tested != "all":
                return sign
            condition = apply("all", scene.whole(plan))
            return sign if scene.tested == "none" and values_read(condition) else condition

        return _Part(sign, build)

    def _on_each_axis(self, test: Term, sign: bool) -> _Part:
        ranks_agree, flags = self._flags(test)
        self.planner.frames.conditions.append(ranks_agree)
        if not sign:
            # If the test fails, it does so on some axis, and that one is named.
            self.planner.frames.named(flags.frame, sizes.index(f"#witness {len(self.planner.frames.selections)}"))

        def build(scene: Scene) -> Condition:
            if ranks_agree not in scene.case.true:
                return False
            entries = {label: as_condition(shapes.read_size(entry)) for label, entry in scene.of(flags).items()}
            others = {label: entry for label, entry in entries.items() if label < 0 and sign}
            surviving = {at for at, entry in others.items() if survives_merging(entry, scene.names_on(at))}
            scene.surviving.update((flags, as_term(others[at])) for at in surviving)
            kept = (entry for at, entry in others.items() if not scene.axes[at].merged or at in surviving)
            return both(*kept, *(entry for label, entry in entries.items() if label >= 0))

        return _Part(ranks_agree if sign else False, build)

    def _flags(self, test: Term) -> tuple[Condition, Plan[Entries]]:
        """What a test demands of ranks, and then of each axis."""
        planner = self.planner
        if test.op == "every":
            return True, planner.vector(test.args[0])
        if test.op in shapes.TESTS:
            inner, outer = map(planner.shape, test.args)
        else:
            short, long = sorted(test.args, key=has_length)
            outer = planner.vector(long)
            inner = planner.vector(short) if has_length(short) else planner.spread(short, outer.frame)
        ranks = inner.frame.rank, outer.frame.rank
        moved = planner.moved_entries(inner, outer.frame, shift(sizes.sub(*ranks[::-1])) if test.op == "fits" else STAY)

        def agree(size: Dim, room: Dim) -> Condition:
            return either(eq(size, room), test.op == "fits" and eq(size, 1))

        def build(scene: Scene) -> Entries:
            room = scene.of(outer)
            return {
                at: as_term(agree(*map(shapes.read_size, (size, room[at])))) for at, size in scene.of(moved).items()
            }

        return (le if test.op == "fits" else eq)(*ranks), Plan(outer.frame, build)
