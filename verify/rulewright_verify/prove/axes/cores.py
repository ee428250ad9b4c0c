"""Operators that work on a few axes of each operand, its core, and treat the others alike; and indexing by arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from rulewright.ir import sizes
from rulewright.ir.sizes import as_term, eq, le
from rulewright.ir.term import Dim, Term
from rulewright.ops import OPS
from rulewright.ops.build import var
from rulewright.ops.contractions import paired_axes, with_output
from rulewright_verify.prove.axes import moves
from rulewright_verify.prove.axes.frames import Frame
from rulewright_verify.prove.axes.nodes import Node
from rulewright_verify.prove.axes.planner import Planner
from rulewright_verify.prove.axes.scenes import Label, Placed, Plan, Scene, arranged, broadcasting, placed
from rulewright_verify.prove.logic import TooHardError


class _Core(NamedTuple):
    """`first` axes from `start` on, and the `last` ones. The others broadcast, if there may be any."""

    first: int = 0
    last: int = 0
    has_others: bool = True
    start: Dim = 0

    @property
    def width(self) -> int:
        return self.first + self.last

    def positions(self, rank: Dim) -> list[Dim]:
        first = [sizes.add(self.start, at) for at in range(self.first)]
        return [*first, *(sizes.sub(rank, self.last - at) for at in range(self.last))]

    def around(self, own: Sequence[Label], others: Sequence[Label]) -> list[Label]:
        return [*own[: self.first], *(others if self.has_others else ()), *own[self.first :]]


def _on_cores(
    planner: Planner,
    node: Node,
    operands: Sequence[tuple[Plan[Placed], _Core]],
    result: _Core,
    axis: Sequence[int] | None = None,
) -> Plan[Placed]:
    """The node's other operands are sizes. In a scene each core's first axes are the very first."""
    numbers = [*map(planner.number, node.args[len(operands) :])]
    planner.note_order(node, *(plan for plan, _ in operands))
    for plan, core in operands:
        planner.need((le if core.has_others else eq)(core.width, plan.frame.rank))
    spare = [sizes.sub(plan.frame.rank, core.width) for plan, core in operands if core.has_others]
    batch = planner.frames.frame(reduce(sizes.maximum, spare) if spare else 0)
    parts = [_Part(planner, plan.frame, core, batch) for plan, core in operands]
    frame = planner.frames.frame(sizes.add(batch.rank, result.width))
    outcome = _Part(planner, frame, result, batch)

    def build(scene: Scene) -> Placed:
        terms = [part.arranged(scene, scene.of(plan)) for part, (plan, _) in zip(parts, operands, strict=True)]
        term = node.made([*terms, *(scene.of(plan).term for plan in numbers)], axis)
        return placed(term, outcome.labels(scene))

    return Plan(frame, build)


class _Part:
    """The core of one frame, and where its other axes lie in the `batch` that all broadcast to."""

    def __init__(self, planner: Planner, frame: Frame, core: _Core, batch: Frame) -> None:
        self.frame, self.core, self.batch = frame, core, batch
        positions = core.positions(frame.rank)
        self.axes = [planner.frames.named(frame, position) for position in positions]
        missing = sizes.sub(sizes.add(batch.rank, core.width), frame.rank)
        move = moves.to_end(positions, frame.rank).then(moves.shift(missing))
        self.link = planner.frames.link(frame, batch, move) if core.has_others else None

    def labels(self, scene: Scene) -> list[Label]:
        """Its own labels in the order of a scene. One that it lacks is given a number that no axis has."""
        own = [*map(scene.label, self.axes)]
        others = [label for label in scene.labels(self.frame) if label not in own]
        sources = {scene.image(self.link, label): label for label in others} if self.link else {}
        unused = max(scene.case.named, default=0) + 1
        return self.core.around(own, [sources.get(at, unused + n) for n, at in enumerate(scene.labels(self.batch))])

    def arranged(self, scene: Scene, array: Placed) -> Term:
        return arranged(array, self.labels(scene))


def stacked(planner: Planner, node: Node) -> Plan[Placed]:
    """An operand that is no matrix must be a vector, and the operator says what becomes of that."""
    arity = OPS[node.op].arity
    plans = [*map(planner.array, node.args[:arity])]
    cores = [_Core(last=2) if planner.decide(le(2, plan.frame.rank)) else _Core(0, 1, False) for plan in plans]
    samples = [var(f"#{at}", node.args[at].dtype, (2,) * core.width) for at, core in enumerate(cores)]
    sample = node.made([*samples, *[as_term(0)] * (len(node.args) - arity)])
    planner.need(not sample.flaw)
    return _on_cores(planner, node, [*zip(plans, cores, strict=True)], _Core(last=sample.rank or 0))


def trace(planner: Planner, node: Node) -> Plan[Placed]:
    return _on_cores(planner, node, [(planner.array(node.args[0]), _Core(first=2))], _Core())


def tile(planner: Planner, node: Node) -> Plan[Placed]:
    x, core = planner.array(node.args[0]), _Core(last=len(node.args) - 1)
    rank = sizes.maximum(x.frame.rank, core.width)
    x = x if rank == x.frame.rank else planner.stretched(x, planner.frames.frame(rank))
    return _on_cores(planner, node, [(x, core)], core)


def einsum(planner: Planner, node: Node) -> Plan[Placed]:
    inputs, _, output = with_output(str(node.attrs.data)).partition("->")
    cut = (text.partition("...") for text in (*inputs.split(","), output))
    *cores, result = (_Core(len(first), len(last), bool(dots)) for first, dots, last in cut)
    cores = [core._replace(has_others=core.has_others and result.has_others) for core in cores]
    return _on_cores(planner, node, [*zip(map(planner.array, node.args), cores, strict=True)], result)


def tensordot(planner: Planner, node: Node) -> Plan[Placed]:
    """It works in a frame that has the axes of one operand after those of the other."""
    x, y = sources = [*map(planner.array, node.args)]
    planner.note_order(node, x, y)
    frame = planner.frames.frame(sizes.add(x.frame.rank, y.frame.rank))
    plans, spots = [], []
    for plan, axes, start in zip(sources, paired_axes(node.attrs), (0, x.frame.rank), strict=True):
        plans.append(planner.moved(plan, frame, moves.shift(start)))
        summed = planner.positions.axes([*map(as_term, axes)], plan.frame.rank).listed or ()
        spots.append([sizes.add(start, axis) for axis in summed])
    named = [[planner.frames.named(frame, spot) for spot in own] for own in spots]

    def build(scene: Scene) -> Placed:
        arrays, pairs = [*map(scene.of, plans)], [[*map(scene.label, own)] for own in named]
        kept = [[at for at in array.labels if at not in own] for array, own in zip(arrays, pairs, strict=True)]
        terms = [arranged(array, [*own, *rest]) for array, own, rest in zip(arrays, pairs, kept, strict=True)]
        summed = node._replace(attrs=node.attrs._replace(data=(tuple(range(len(pairs[0]))),) * 2))
        return placed(summed.made(terms), [*kept[0], *kept[1]])

    result = planner.frames.frame(sizes.sub(frame.rank, 2 * len(spots[0])))
    return planner.moved(Plan(frame, build), result, moves.to_end([*spots[0], *spots[1]], frame.rank))


def _indexed(planner: Planner, node: Node, rank: Dim) -> list[Dim]:
    """The consecutive axes that arrays of positions index."""
    indexed = planner.positions.axes(node.numbers, rank).listed or []
    planner.need(sizes.both(*(eq(axis, sizes.add(indexed[0], at)) for at, axis in enumerate(indexed))))
    return indexed


def scatter(planner: Planner, node: Node) -> Plan[Placed]:
    """The order of the positions matters, so their rank must be fixed."""
    x, updates, *indices = map(planner.array, node.args)
    ranks = [plan.frame.rank for plan in indices if isinstance(plan.frame.rank, int)]
    if len(ranks) < len(indices):
        raise TooHardError
    start = _indexed(planner, node, x.frame.rank)[0]
    core, box = _Core(len(indices), start=start), _Core(max(ranks), start=start)
    planner.need(eq(sizes.sub(x.frame.rank, core.width), sizes.sub(updates.frame.rank, box.width)))
    whole = [(plan, _Core(rank, has_others=False)) for plan, rank in zip(indices, ranks, strict=True)]
    return _on_cores(planner, node, [(x, core), (updates, box), *whole], core, range(len(indices)))


def gather(planner: Planner, node: Node) -> Plan[Placed]:
    """It works in a frame that has the axes of the positions just before those that they index."""
    source = planner.array(node.args[0])
    boxed = planner.broadcast([planner.array(arg) for arg in node.args[1:]])
    rank, box = source.frame.rank, boxed[0].frame
    indexed = _indexed(planner, node, rank)
    frame = planner.frames.frame(sizes.add(rank, box.rank))
    x = planner.moved(source, frame, moves.exchange(indexed[0], rank, frame.rank))
    indices = [planner.moved(plan, frame, moves.shift(indexed[0])) for plan in boxed]
    spots: list[Dim] = [sizes.add(axis, box.rank) for axis in indexed]
    axes = [planner.frames.named(frame, spot) for spot in spots]

    def build(scene: Scene) -> Placed:
        own, array = [*map(scene.label, axes)], scene.of(x)
        others = sorted(label for label in array.labels if label not in own)
        terms, labels = broadcasting([scene.of(plan) for plan in indices])
        term = node.made([arranged(array, [*others, *own]), *terms], range(len(others), len(others) + len(own)))
        return placed(term, [*others, *labels])

    result = planner.frames.frame(sizes.sub(frame.rank, len(spots)))
    return planner.moved(Plan(frame, build), result, moves.to_end(spots, frame.rank))
