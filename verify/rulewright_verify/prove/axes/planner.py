"""From a rule's terms to plans: each term gets a frame, and each operator links the frames of its operands to its own.

Variables, numbers and vectors are here, and operators on arrays are in `steps`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from rulewright.ir import shapes, sizes, vectors
from rulewright.ir.dtypes import REAL
from rulewright.ir.sizes import Condition, as_term, eq, is_run
from rulewright.ir.term import Dim, Term, literal, walk
from rulewright.ir.vectors import AXIS_SET, PERMUTATION, has_length, is_vector
from rulewright.ops import OPS
from rulewright.ops.build import apply, substitute, var
from rulewright.ops.entries import computed
from rulewright.ops.expand import expand
from rulewright_verify.prove.axes.frames import Frame, Frames, Link, Selection
from rulewright_verify.prove.axes.moves import STAY, Move, shift
from rulewright_verify.prove.axes.nodes import Node, is_closed
from rulewright_verify.prove.axes.positions import Axes, Positions, is_position
from rulewright_verify.prove.axes.scenes import Entries, Placed, Plan, Scene, placed
from rulewright_verify.prove.axes.unknowns import Claim
from rulewright_verify.prove.logic import TooHardError


class UndecidedError(Exception):
    """What an operator does depends on this condition on ranks, so the two cases have to be told apart."""

    def __init__(self, condition: Condition) -> None:
        self.condition = condition


class Unordered(NamedTuple):
    """A float operator whose result may depend on how the axes of these frames lie. One of fixed rank has none."""

    op: str
    frames: tuple[Frame, ...] = ()


def _depends_on_layout(op: str, node: Term) -> bool:
    record = OPS[op]
    return node.dtype.is_float and record.family != "elementwise" and (record.accumulates or record.transcendental)


def is_count(size: Term) -> bool:
    """Whether a size is the product of some of an array's sizes, and so counts the elements of that shape."""
    if size.op != "folded" or size.name != "mul":
        return False
    vector = size.args[0]
    return (vector.args[0] if vector.op == "picked" else vector).op == "shape_of"


class Planner:
    """`step` plans an operator on arrays. `measured` are the frames whose rank was asked for."""

    def __init__(
        self, frames: Frames, step: Callable[[Planner, Term], Plan[Placed]], assumed: Mapping[Condition, bool]
    ) -> None:
        self.frames, self.step, self.assumed = frames, step, assumed
        self.positions = Positions(frames.unknowns, self.need, self._rank_of)
        self.scalar = frames.frame(0)
        self.arrays: dict[Term, Plan[Placed]] = {}
        self.measured: list[Frame] = []
        self.unordered: list[Unordered] = []
        self.is_right_side = False
        self._claims: list[Claim] = []
        self._vectors: dict[Term, Plan[Entries]] = {}
        self._checks: list[Plan[Any]] = []
        self._runs: dict[Term, Frame] = {}
        self._links: dict[tuple[Frame, Frame, Move], Link] = {}
        frames.unknowns.given += [test if truth else sizes.negate(test) for test, truth in assumed.items()]

    def need(self, claim: Claim) -> None:
        if claim is not True:
            self._claims.append(claim)

    def take_claims(self) -> list[Claim]:
        """What makes the ranks and axes well-formed, in the terms that were planned since the last call."""
        claims, self._claims = self._claims, []
        return claims

    def decide(self, condition: Condition) -> bool:
        if isinstance(condition, Term) and condition not in self.assumed:
            raise UndecidedError(condition)
        return self.assumed.get(condition, condition is True)

    def plans(self) -> list[Plan[Any]]:
        """All that must be well-formed."""
        return [*self.arrays.values(), *self._checks]

    def _rank_of(self, term: Term) -> Dim:
        self.measured.append((self._defined(term) if is_vector(term) else self.array(term)).frame)
        return self.measured[-1].rank

    def axes(self, items: Sequence[Term], frame: Frame) -> tuple[Selection, Axes]:
        axes = self.positions.axes(items, frame.rank)
        for item in items:
            # An axis that is given by a number is named, even inside a set.
            for part in (node for node in walk(item, stop=lambda node: not is_vector(node)) if node.op == "vector"):
                for number in (arg for arg in part.args if not is_vector(arg)):
                    self.frames.named(frame, self.positions.number(number))
        for position in axes.listed or ():
            self.frames.named(frame, position)
        return self.frames.selection(frame, axes.holds), axes

    def axis(self, term: Term, frame: Frame) -> tuple[Selection, Dim]:
        position = self.positions.axis(term, frame.rank)
        return self.frames.named(frame, position), position

    def _link(self, source: Frame, target: Frame, move: Move) -> Link | None:
        if source.rank == 0 or (source is target and move == STAY):
            return None
        if (source, target, move) not in self._links:
            self._links[source, target, move] = self.frames.link(source, target, move)
        return self._links[source, target, move]

    def moved(self, plan: Plan[Placed], frame: Frame, move: Move) -> Plan[Placed]:
        """An array in another frame. The axes that leave must be gone already, and those that arrive have size 1."""
        link = self._link(plan.frame, frame, move)

        def build(scene: Scene) -> Placed:
            term, labels = scene.of(plan)
            return Placed(term, tuple(scene.image(link, label) for label in labels) if link else labels)

        return Plan(frame, build)

    def moved_entries(self, plan: Plan[Entries], frame: Frame, move: Move) -> Plan[Entries]:
        link = self._link(plan.frame, frame, move)
        return Plan(frame, lambda scene: {scene.image(link, at) if link else at: e for at, e in scene.of(plan).items()})

    def beside(self, plan: Plan[Placed], frame: Frame) -> Plan[Placed]:
        """An array that must have the rank of a frame, in that frame."""
        self.need(eq(plan.frame.rank, frame.rank))
        return self.moved(plan, frame, STAY)

    def stretched(self, plan: Plan[Placed], frame: Frame) -> Plan[Placed]:
        """An array in a frame whose last axes are its own."""
        return self.moved(plan, frame, shift(sizes.sub(frame.rank, plan.frame.rank)))

    def broadcast(self, plans: Sequence[Plan[Placed]]) -> list[Plan[Placed]]:
        """Arrays in the frame that they broadcast to."""
        ranks = [rank for rank in dict.fromkeys(plan.frame.rank for plan in plans) if rank != 0]
        rank = reduce(sizes.maximum, ranks) if ranks else 0
        frame = next((plan.frame for plan in plans if plan.frame.rank == rank), None) or self.frames.frame(rank)
        return [self.stretched(plan, frame) for plan in plans]

    def number(self, term: Term) -> Plan[Placed]:
        """An array that must have rank 0."""
        plan = self.array(term)
        self.need(eq(plan.frame.rank, 0))
        return plan

    def array(self, term: Term) -> Plan[Placed]:
        if term not in self.arrays:
            self.arrays[term] = self._array(term)
        return self.arrays[term]

    def _array(self, term: Term) -> Plan[Placed]:
        if term.flaw or is_vector(term):
            raise TooHardError
        if term.op == "var":
            return self._variable(term)
        if is_closed(term):
            return self._closed(term)
        if is_position(term):
            return self._position(term)
        if term.op == "entry":
            return self._entry(self._defined(term.args[0]), term.args[1])
        if term.op == "cast" and term.dtype is REAL and is_count(term.args[0]):
            return self.array(apply("sum", apply("broadcast_to", literal(1, REAL), term.args[0].args[0])))
        if term.op == "dim":
            return self._entry(self.shape(term.args[0]), as_term(term.axis))
        return self.step(self, term)

    def in_order(self, rank: int, build: Callable[[Scene], Term]) -> Plan[Placed]:
        """An array of fixed rank, from a term with its axes in their own order."""
        frame = self.frames.frame(rank) if rank else self.scalar
        axes = self.frames.every_axis(frame)
        return Plan(frame, lambda scene: placed(build(scene), [*map(scene.label, axes)]))

    def note_order(self, node: Node, *operands: Plan[Placed]) -> None:
        if _depends_on_layout(node.op, node.term):
            self.unordered.append(Unordered(node.op, tuple(plan.frame for plan in operands)))

    def note_fixed(self, term: Term, whole: bool) -> None:
        """Keep track of the float sums in a term of fixed rank, or only in its top operator."""
        inner = walk(expand(term, only=["call"])) if whole or term.op == "call" else [term]
        self.unordered += [Unordered(node.op) for node in inner if _depends_on_layout(node.op, node)]

    def _closed(self, term: Term) -> Plan[Placed]:
        """A term with no run and no variable for axes, taken whole but for its variables."""
        if term.shape or any(node.op == "var" and node.shape for node in walk(term)):
            self.note_fixed(term, whole=True)
        return self.in_order(len(term.shape), lambda scene: substitute(term, scene.binding) if scene.binding else term)

    def _variable(self, term: Term) -> Plan[Placed]:
        starts = [at for at, dim in enumerate(term.shape) if is_run(dim)]
        if not starts:
            return self._closed(term)
        start, run = starts[0], as_term(term.shape[starts[0]])
        if len(starts) > 1 or run.args:
            raise TooHardError
        if run not in self._runs:
            self._runs[run] = self.frames.frame(sizes.size(f"#length of *{run.name}"))
        source = self._runs[run]
        frame = self.frames.frame(sizes.add(source.rank, len(term.shape) - 1)) if len(term.shape) > 1 else source
        inner = self.moved_entries(self._entries(run, source), frame, shift(start))
        spots = {
            at: at if at < start else sizes.add(source.rank, at - 1) for at in range(len(term.shape)) if at != start
        }
        declared = {self.frames.named(frame, spot): term.shape[at] for at, spot in spots.items()}

        def build(scene: Scene) -> Placed:
            dims = {label: shapes.read_size(size) for label, size in scene.of(inner).items()}
            dims |= {scene.label(axis): scene.bound(dim) for axis, dim in declared.items()}
            labels = sorted(dims)
            return scene.laid_out(var(term.name, term.dtype, [dims[at] for at in labels], term.attrs.const), labels)

        return Plan(frame, build)

    def _entries(self, source: Term, frame: Frame) -> Plan[Entries]:
        return Plan(frame, lambda scene: {label: as_term(scene.size(source, label)) for label in scene.labels(frame)})

    def _position(self, term: Term) -> Plan[Placed]:
        """An axis or a rank as a number. A scene knows no more of it than that it is some size."""
        number = self.positions.number(term)
        leaf = number if isinstance(number, int) else sizes.size(f"#number {self.positions.name(number)}")
        return Plan(self.scalar, lambda scene: Placed(as_term(scene.bound(leaf))))

    def _entry(self, vector: Plan[Entries], position: Term) -> Plan[Placed]:
        axis, _ = self.axis(position, vector.frame)
        return Plan(self.scalar, lambda scene: Placed(scene.of(vector)[scene.label(axis)]))

    def shape(self, term: Term) -> Plan[Entries]:
        plan = self.array(term)

        def build(scene: Scene) -> Entries:
            dims = scene.of(plan).dims
            return {label: as_term(dims.get(label, 1)) for label in scene.labels(plan.frame)}

        return Plan(plan.frame, build)

    def vector(self, term: Term) -> Plan[Entries]:
        """A vector that has a length of its own."""
        if term not in self._vectors:
            self._vectors[term] = self._vector(term)
        return self._vectors[term]

    def _defined(self, term: Term) -> Plan[Entries]:
        """A vector that is ill-formed if any entry divides by zero, whether or not that one is read."""
        plan = self.vector(term)
        self.check(plan.frame, lambda scene: [*scene.of(plan).values()])
        return plan

    def argument(self, param: Term, arg: Term) -> None:
        """An argument of a call must be well-formed even if the body does not use it."""
        if param.op == "permutation":
            self.positions.permutation(arg)
        elif arg.dtype is AXIS_SET and arg.op != "vector":
            self.positions.members(arg)
        elif has_length(arg) and arg.dtype is not AXIS_SET:
            self._defined(arg)
        elif not is_vector(arg):
            plan = self.array(arg)
            self.check(plan.frame, lambda scene: [scene.of(plan).term] * (param.op != "var"))
        elif any(part.args for part in arg.args):
            raise TooHardError

    def check(self, frame: Frame, entries: Callable[[Scene], Sequence[Term]]) -> None:
        self._checks.append(
            Plan(frame, lambda scene: [shapes.read_size(entry, scene.need) for entry in entries(scene)])
        )

    def _vector(self, term: Term) -> Plan[Entries]:
        if term.op == "indices":
            return self._entries(term, self.frames.frame(sizes.size(f"#length of {term.name}")))
        if term.op == "shape_of":
            return self.shape(term.args[0])
        if term.op == "vector" and not any(map(is_vector, term.args)):
            return self.listed(term.args)
        if term.op == "each" and has_length(term):
            return self._each(term, self.vector(next(filter(has_length, vectors.by_axis(term)))).frame)
        if term.op == "picked" and term.args[1].dtype is PERMUTATION:
            order = self.positions.permutation(term.args[1])
            source = self.vector(term.args[0]) if has_length(term.args[0]) else None
            source = source or self.spread(term.args[0], self.frames.frame(order.length))
            self.need(eq(source.frame.rank, order.length))
            return self.moved_entries(source, self.frames.frame(source.frame.rank), order.move.inverse())
        if term.op == "picked" and has_length(term.args[0]):
            return self._picked(self._defined(term.args[0]), term.args[1])
        raise TooHardError

    def _picked(self, source: Plan[Entries], members: Term) -> Plan[Entries]:
        """The entries of a vector on a set of axes."""
        chosen, axes = self.axes([members], source.frame)
        if axes.listed is not None:
            raise TooHardError
        kept = Plan(source.frame, lambda scene: {at: scene.of(source)[at] for at in scene.labels(chosen)})
        move = axes.to_end.then(shift(sizes.sub(axes.number, source.frame.rank)))
        return self.moved_entries(kept, self.frames.frame(axes.number), move)

    def listed(self, items: Sequence[Term]) -> Plan[Entries]:
        frame = self.frames.frame(len(items))
        plans = dict(zip(self.frames.every_axis(frame), map(self.number, items), strict=True))
        return Plan(frame, lambda scene: {scene.label(axis): scene.of(plan).term for axis, plan in plans.items()})

    def spread(self, term: Term, frame: Frame) -> Plan[Entries]:
        """A vector that must have an entry for each axis of a frame, or a number on each."""
        if has_length(term):
            plan = self.vector(term)
            self.need(eq(plan.frame.rank, frame.rank))
            return self.moved_entries(plan, frame, STAY)
        if is_vector(term):
            return self._each(term, frame)
        number = self.number(term)
        if self.is_right_side:
            # At rank 0 it must be defined although nothing reads it.
            self.check(frame, lambda scene: [scene.of(number).term] * (not scene.labels(frame)))
        return Plan(frame, lambda scene: dict.fromkeys(scene.labels(frame), scene.of(number).term))

    def _each(self, term: Term, frame: Frame) -> Plan[Entries]:
        columns = [self.spread(arg, frame) for arg in vectors.by_axis(term)]
        if len(columns) < len(term.args):
            columns.insert(0, self._mask(term.args[0], frame))

        def build(scene: Scene) -> Entries:
            rows = {label: [scene.of(column)[label] for column in columns] for label in scene.labels(frame)}
            return {label: computed(term.name, *row) for label, row in rows.items()}

        return Plan(frame, build)

    def _mask(self, condition: Term, frame: Frame) -> Plan[Entries]:
        if not is_vector(condition):
            return self.spread(condition, frame)
        chosen, _ = self.axes([condition], frame)
        return Plan(frame, lambda scene: {at: as_term(at in scene.labels(chosen)) for at in scene.labels(frame)})
