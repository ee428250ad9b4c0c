"""Plans for the operators that take a number for each axis. All but `correlate` are subscripts."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rulewright.compile.generate.plan import Namespace, Plan, type_text
from rulewright.compile.kernels import each as kernels
from rulewright.ir.formula import is_size
from rulewright.ir.shapes import read_size
from rulewright.ir.term import Dim, Term
from rulewright.ops.build import apply
from rulewright.ops.each import grouped


def _whole(dims: Sequence[Dim]) -> list[int]:
    numbers = [dim if isinstance(dim, int) else read_size(dim) for dim in dims]
    assert all(isinstance(number, int) for number in numbers), "generated code has fixed sizes"
    return [number for number in numbers if isinstance(number, int)]


def _subscript(items: Sequence[str]) -> str:
    return ", ".join(items) or "..."


def _range(start: int, count: int, step: int = 1) -> str:
    return f"{start}:{start + (count - 1) * step + 1 if count else start}" + f":{step}" * (step != 1)


def slice_each(node: Term, names: Namespace) -> Plan:
    starts, _, steps = grouped(_whole(node.args[1:]), 3)
    items = [*map(_range, starts, _whole(node.shape), steps)]
    return Plan(f"{{0}}[{_subscript(items)}]", node.args[:1], "view")


def pad_each(node: Term, names: Namespace) -> Plan:
    x, value = node.args[:2]
    lows, _, gaps = grouped(_whole(node.args[2:]), 3)
    sources, targets = [], []
    for low, gap, length, total in zip(lows, gaps, _whole(x.shape), _whole(node.shape), strict=True):
        period = gap + 1
        # The elements that land from 0 up to the total.
        first, stop = max(-(low // period), 0), min(-((low - total) // period), length)
        count = max(stop - first, 0)
        sources.append(_range(first, count))
        targets.append(_range(low + first * period, count, period))
    filled = apply("broadcast_to", value, *node.shape)
    return Plan(f"{{0}}[{_subscript(targets)}] = {{1}}[{_subscript(sources)}]", (filled, x), overwrites=0)


def _block(arrays: Sequence[Term], starts: Sequence[Term], block: Term, names: Namespace) -> tuple[str, list[Term]]:
    """The subscript of a block of the first array, and the operands with those starts that are known only later."""
    items, operands = [], list(arrays)
    for start, extent, length in zip(starts, _whole(block.shape), _whole(arrays[0].shape), strict=True):
        if is_size(start):
            items.append(_range(min(max(_whole([start])[0], 0), length - extent), extent))
        else:
            items.append(f"{names.helper(kernels.clamped)}({{{len(operands)}}}, {extent}, {length - extent})")
            operands.append(start)
    return _subscript(items), operands


def dynamic_slice(node: Term, names: Namespace) -> Plan:
    place, operands = _block(node.args[:1], grouped(node.args[1:], 2)[0], node, names)
    return Plan(f"{{0}}[{place}]", tuple(operands), "view")


def dynamic_update_slice(node: Term, names: Namespace) -> Plan:
    place, operands = _block(node.args[:2], node.args[2:], node.args[1], names)
    return Plan(f"{{0}}[{place}] = {{1}}", tuple(operands), overwrites=0)


def iota(node: Term, names: Namespace) -> Plan:
    shape = tuple(_whole(node.shape))
    axis = node.axis % len(shape)
    lane = f"np.arange({shape[axis]}).astype({type_text(node.dtype)})[:{', None' * (len(shape) - axis - 1)}]"
    return Plan(f"np.broadcast_to({lane}, {shape})", (), "view", read_only=True)


def correlate(node: Term, names: Namespace) -> Plan:
    axes = tuple(range(len(node.shape))) if node.attrs.axis is None else node.attrs.axis
    strides, dilations = (tuple(vector[axis] for axis in axes) for vector in grouped(_whole(node.args[2:]), 2))
    return Plan(f"{names.helper(kernels.correlate)}({{0}}, {{1}}, {axes}, {strides}, {dilations})", node.args[:2])


PLANS: dict[str, Callable[[Term, Namespace], Plan]] = {
    plan.__name__: plan for plan in (slice_each, pad_each, dynamic_slice, dynamic_update_slice, iota, correlate)
}
