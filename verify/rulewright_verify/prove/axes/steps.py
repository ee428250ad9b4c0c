"""How each operator on arrays treats the axes of its operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rulewright.ir import sizes
from rulewright.ir.dtypes import INTEGER
from rulewright.ir.sizes import as_term, eq, le
from rulewright.ir.term import Term
from rulewright.ir.vectors import PERMUTATION, is_vector
from rulewright.ops import OPS
from rulewright.ops.build import NONE, inline, operand_under, rebuild, var
from rulewright.ops.record import AXES
from rulewright_verify.prove.axes import cores, moves
from rulewright_verify.prove.axes.frames import Frame, Selection
from rulewright_verify.prove.axes.nodes import Node, is_made_of_sizes
from rulewright_verify.prove.axes.planner import Planner
from rulewright_verify.prove.axes.positions import items_of
from rulewright_verify.prove.axes.scenes import Entries, Placed, Plan, Scene, arranged, broadcasting, placed
from rulewright_verify.prove.logic import TooHardError

_Step = Callable[[Planner, Node], Plan[Placed]]


def step(planner: Planner, term: Term) -> Plan[Placed]:
    node = Node.of(term)
    record = OPS[node.op]
    if record.family == "generic":
        raise TooHardError
    if record.family == "elementwise":
        return _elementwise(planner, node)
    if term.op != "schema" and all(isinstance(planner.array(arg).frame.rank, int) for arg in node.args):
        return _at_fixed_rank(planner, node)
    if node.op in _STEPS:
        return _STEPS[node.op](planner, node)
    if record.ignores_order and AXES in record.signature:
        return _reduction(planner, node)
    if record.axiswise:
        return _axiswise(planner, node)
    if record.stacked:
        return cores.stacked(planner, node)
    if record.lanewise:
        return _lanewise(planner, node)
    raise TooHardError(f"`{node.op}` is not known to treat all axes alike")


def _at_fixed_rank(planner: Planner, node: Node) -> Plan[Placed]:
    plans = [planner.array(arg) for arg in node.args]
    axes = [planner.frames.every_axis(plan.frame) for plan in plans]
    stand_ins = [_stand_in(arg, len(own), f"#{at}") for at, (arg, own) in enumerate(zip(node.args, axes, strict=True))]
    sample = rebuild(node.term, stand_ins)
    if sample.rank is None and not sample.flaw:
        raise TooHardError
    planner.need(not sample.flaw)
    planner.note_fixed(node.term, whole=False)

    def build(scene: Scene) -> Term:
        new = (arranged(scene.of(plan), [*map(scene.label, own)]) for plan, own in zip(plans, axes, strict=True))
        return rebuild(node.term, [operand_under(node.term, *pair) for pair in zip(node.args, new, strict=True)])

    return planner.in_order(sample.rank or 0, build)


def _stand_in(term: Term, rank: int, name: str) -> Term:
    if term.rank == 0 and not term.args and term.op != "axis":
        return term
    if rank == 0 and term.dtype is INTEGER:
        return sizes.index(name)
    return var(name, term.dtype, [f"{name}.{axis}" for axis in range(rank)])


def _elementwise(planner: Planner, node: Node) -> Plan[Placed]:
    plans = planner.broadcast([planner.array(arg) for arg in node.args])

    def build(scene: Scene) -> Placed:
        terms, labels = broadcasting([scene.of(plan) for plan in plans])
        return placed(node.made(terms), labels)

    return Plan(plans[0].frame, build)


def _selected(planner: Planner, node: Node, frame: Frame) -> Selection:
    return planner.frames.selection(frame, lambda i: True) if node.axis is None else planner.axes(node.axis, frame)[0]


def _without(planner: Planner, plan: Plan[Placed], axis: Sequence[Term] | None) -> Plan[Placed]:
    """An array in the frame that lacks these axes, or all. It must have lost them already."""
    if axis is None:
        return Plan(planner.scalar, plan.build)
    axes = planner.positions.axes(axis, plan.frame.rank)
    return planner.moved(plan, planner.frames.frame(sizes.sub(plan.frame.rank, axes.number)), axes.to_end)


def _along_set(node: Node, x: Plan[Placed], chosen: Selection, keeps: bool) -> Plan[Placed]:
    def build(scene: Scene) -> Placed:
        labels, own = scene.labels(x.frame), scene.labels(chosen)
        scene.reduced.update(own if OPS[node.op].family == "reduction" else ())
        term = node.made([scene.whole(x)], [*map(labels.index, own)])
        return placed(term, [label for label in labels if keeps or label not in own])

    return Plan(x.frame, build)


def _reduction(planner: Planner, node: Node) -> Plan[Placed]:
    x, keeps = planner.array(node.args[0]), node.attrs.keepdims
    planner.note_order(node, x)
    reduced = _along_set(node, x, _selected(planner, node, x.frame), keeps)
    return reduced if keeps else _without(planner, reduced, node.axis)


def _flip(planner: Planner, node: Node) -> Plan[Placed]:
    x = planner.array(node.args[0])
    return _along_set(node, x, _selected(planner, node, x.frame), True)


def _squeeze(planner: Planner, node: Node) -> Plan[Placed]:
    if node.axis is None:
        raise TooHardError
    x = planner.array(node.args[0])
    return _without(planner, _along_set(node, x, _selected(planner, node, x.frame), False), node.axis)


def _expand_dims(planner: Planner, node: Node) -> Plan[Placed]:
    x, items = planner.array(node.args[0]), [item for each in node.axis or () for item in items_of(each)]
    rank = planner.positions.rank_with(items, x.frame.rank)
    frame = planner.frames.frame(rank)
    _, axes = planner.axes(items, frame)
    planner.need(eq(sizes.sub(rank, axes.number), x.frame.rank))
    return planner.moved(x, frame, axes.to_end.inverse())


def _reordered(planner: Planner, x: Plan[Placed], move: moves.Move) -> Plan[Placed]:
    return planner.moved(x, planner.frames.frame(x.frame.rank), move)


def _relocation(planner: Planner, frame: Frame, sources: Sequence[Term], targets: Sequence[Term]) -> moves.Move:
    (_, old), (_, new) = planner.axes(sources, frame), planner.axes(targets, frame)
    return old.to_end.then(new.to_end.inverse())


def _transpose(planner: Planner, node: Node) -> Plan[Placed]:
    x = planner.array(node.args[0])
    if node.axis is None:
        return _reordered(planner, x, moves.reversal(x.frame.rank))
    if [item.dtype for item in node.axis] == [PERMUTATION]:
        order = planner.positions.permutation(node.axis[0])
        planner.need(eq(order.length, x.frame.rank))
        return _reordered(planner, x, order.move.inverse())
    planner.need(eq(len(node.numbers), x.frame.rank))
    targets = [as_term(at) for at in range(len(node.numbers))]
    return _reordered(planner, x, _relocation(planner, x.frame, node.numbers, targets))


def _swapaxes(planner: Planner, node: Node) -> Plan[Placed]:
    x = planner.array(node.args[0])
    return _reordered(planner, x, moves.swap(*(planner.axis(item, x.frame)[1] for item in node.numbers)))


def _moveaxis(planner: Planner, node: Node) -> Plan[Placed]:
    x, half = planner.array(node.args[0]), len(node.numbers) // 2
    old, new = (planner.positions.axes(part, x.frame.rank) for part in (node.numbers[:half], node.numbers[half:]))
    for position in old.listed or ():
        planner.frames.named(x.frame, position)
    return _reordered(planner, x, old.to_end.then(new.to_end.inverse()))


def _shape(planner: Planner, operands: Sequence[Term]) -> Plan[Entries]:
    """A shape, given as one vector or as sizes."""
    return planner.vector(operands[0]) if len(operands) == 1 and is_vector(operands[0]) else planner.listed(operands)


def _broadcast_to(planner: Planner, node: Node) -> Plan[Placed]:
    source, shape = planner.array(node.args[0]), _shape(planner, node.args[1:])
    planner.need(le(source.frame.rank, shape.frame.rank))
    x = planner.stretched(source, shape.frame)

    def build(scene: Scene) -> Placed:
        labels, entries = scene.labels(shape.frame), scene.of(shape)
        [term, _], _ = broadcasting([scene.of(x), Placed(NONE, tuple(labels))])
        return placed(node.made([term, *(entries[label] for label in labels)]), labels)

    return Plan(shape.frame, build)


def _iota(planner: Planner, node: Node) -> Plan[Placed]:
    shape = _shape(planner, node.args)
    axis, _ = planner.axis(node.one_axis, shape.frame)

    def build(scene: Scene) -> Placed:
        labels, entries = scene.labels(shape.frame), scene.of(shape)
        return placed(node.made([entries[label] for label in labels], [labels.index(scene.label(axis))]), labels)

    return Plan(shape.frame, build)


def _operands(planner: Planner, node: Node, operands: Sequence[Term]) -> list[Plan[Placed]]:
    """Arrays of one rank in the frame of the first, and then the operands that must have rank 0."""
    record, first = OPS[node.op], planner.array(operands[0])
    scalars = sum(parameter.scalar for parameter in record.signature)
    count = len(operands) if record.by_arrays else len(operands[record.operands]) - scalars
    count = max(count, 1)
    arrays = [planner.beside(planner.array(arg), first.frame) for arg in operands[:count]]
    planner.note_order(node, *(planner.array(arg) for arg in operands[:count]))
    return [*arrays, *(Plan(planner.scalar, planner.number(arg).build) for arg in operands[count:])]


def _lanewise(planner: Planner, node: Node) -> Plan[Placed]:
    plans = _operands(planner, node, node.args)
    frame = plans[0].frame
    axis, _ = planner.axis(node.one_axis, frame)
    keeps = node.op != "take" and (OPS[node.op].family != "reduction" or node.attrs.keepdims)

    def build(scene: Scene) -> Placed:
        labels, own = scene.labels(frame), scene.label(axis)
        term = node.made([*map(scene.whole, plans)], [labels.index(own)])
        return placed(term, [label for label in labels if keeps or label != own])

    return Plan(frame, build) if keeps else _without(planner, Plan(frame, build), node.axis)


def _axiswise(planner: Planner, node: Node) -> Plan[Placed]:
    count = sum(parameter.kind == "vector" for parameter in OPS[node.op].signature)
    # An undefined start spoils the result only if there is an axis to read it, and no argument keeps track of that.
    if node.term.op != "schema" or not all(map(is_made_of_sizes, node.args[-count:])):
        raise TooHardError
    plans = _operands(planner, node, node.args[:-count])
    return _with_numbers(planner, node, plans, [planner.spread(arg, plans[0].frame) for arg in node.args[-count:]])


def _set_slice(planner: Planner, node: Node) -> Plan[Placed]:
    plans = _operands(planner, node, node.args[:2])
    frame = plans[0].frame
    planner.need(le(len(node.args) - 2, frame.rank))
    given = {planner.frames.named(frame, at): planner.number(arg) for at, arg in enumerate(node.args[2:])}

    def offsets(scene: Scene) -> Entries:
        zeros = dict.fromkeys(scene.labels(frame), as_term(0))
        return zeros | {scene.label(axis): scene.of(plan).term for axis, plan in given.items()}

    return _with_numbers(planner, node, plans, [Plan(frame, offsets)])


def _with_numbers(
    planner: Planner, node: Node, plans: Sequence[Plan[Placed]], columns: Sequence[Plan[Entries]]
) -> Plan[Placed]:
    frame = plans[0].frame
    chosen = _selected(planner, node, frame) if AXES in OPS[node.op].signature else None

    def build(scene: Scene) -> Placed:
        labels, own = scene.labels(frame), scene.labels(chosen) if chosen else []
        arrays, numbers = [*map(scene.whole, plans)], [scene.of(column)[at] for column in columns for at in labels]
        result = scene.laid_out(node.made([*arrays, *numbers], [*map(labels.index, own)] if chosen else None), labels)
        scene.reduced.update(own)
        for at, label in enumerate(labels):
            if not _leaves_alone(node.op, [result.term, *arrays], at, numbers[at :: len(labels)]):
                scene.varied.add(label)
        return result

    return Plan(frame, build)


def _leaves_alone(op: str, arrays: Sequence[Term], axis: int, numbers: Sequence[Term]) -> bool:
    """Whether an operator with these numbers plainly moves nothing along an axis. Its result is among the arrays."""
    if len({array.shape[axis] for array in arrays if array.shape}) > 1:
        return False
    if op == "pad_each":
        return all(number is as_term(0) for number in numbers)
    # A block that is as long as its array lies on all of it.
    return op in ("slice_each", "dynamic_slice", "dynamic_update_slice", "set_slice")


def _tile(planner: Planner, node: Node) -> Plan[Placed]:
    if node.term.op != "schema":
        return cores.tile(planner, node)
    source, counts = planner.array(node.args[0]), _shape(planner, node.args[1:])
    frame = planner.frames.frame(sizes.maximum(source.frame.rank, counts.frame.rank))
    given = planner.moved_entries(counts, frame, moves.shift(sizes.sub(frame.rank, counts.frame.rank)))
    column = Plan(frame, lambda scene: dict.fromkeys(scene.labels(frame), as_term(1)) | scene.of(given))
    return _with_numbers(planner, node, [planner.stretched(source, frame)], [column])


def _call(planner: Planner, node: Node) -> Plan[Placed]:
    """A call is its body. Its declarations may be forgotten on the left, but not on the right."""
    for param, arg in node.passed.items():
        planner.argument(param, arg)
    if (body := node.body()) is not None:
        return planner.array(body)
    if planner.is_right_side or node.term.op == "schema":
        raise TooHardError("the declarations of a `def` are not followed at every rank")
    return planner.array(inline(node.term))


_STEPS: dict[str, _Step] = {
    "broadcast_to": _broadcast_to,
    "call": _call,
    "expand_dims": _expand_dims,
    "flip": _flip,
    "einsum": cores.einsum,
    "gather": cores.gather,
    "iota": _iota,
    "moveaxis": _moveaxis,
    "set_slice": _set_slice,
    "squeeze": _squeeze,
    "swapaxes": _swapaxes,
    "take_along_axis": _lanewise,
    "tensordot": cores.tensordot,
    "tile": _tile,
    "scatter": cores.scatter,
    "scatter_add": cores.scatter,
    "trace": cores.trace,
    "transpose": _transpose,
}
