"""The NumPy text of the operators that index by arrays, repeat, contract or slide a window."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rulewright.compile.contraction import CONTRACTIONS, as_products
from rulewright.compile.dims import flattened, shape_text, size_text
from rulewright.compile.forms import count_of, sizes_of
from rulewright.compile.generate import dense
from rulewright.compile.generate.plan import Namespace, Plan, slots, type_text
from rulewright.compile.kernels import positions, windows
from rulewright.compile.replay import Replay
from rulewright.ir.dtypes import FLOAT64
from rulewright.ir.shapes import read_size
from rulewright.ir.term import Term, literal, walk
from rulewright.ops import OPS
from rulewright.ops.build import apply
from rulewright.ops.gathers import positions_of
from rulewright.ops.windows import CONVOLUTIONS, POOLS, UNCOUNTED, window_of
from rulewright.rewrite.accuracy import is_long


def _axes(node: Term) -> tuple[int, ...]:
    assert node.attrs.axis
    return node.attrs.axis


def _gather(node: Term, names: Namespace) -> Plan:
    axis, indices = _axes(node)[0], slots(len(node.args) - 1, 1)
    if len(indices) == 1 and len(node.args[0].shape) > 1:
        text = names.call(positions.gather, "{0}", axis, *indices)
    else:
        text = f"{{0}}[{', '.join([':'] * axis + indices)}]"
    # Indexing by numbers gives a view.
    is_new = not node.shape or any(index.shape for index in node.args[1:])
    return Plan(text, node.args, "new" if is_new else "either", scalar=True)


def _is_better_counted(node: Term) -> bool:
    """`np.add.at` is quick on a vector, and touches only the places that it adds to, but drifts in a narrow type."""
    count = count_of(node.args[1])
    drifts = node.dtype is not FLOAT64 and is_long(count, node.dtype)
    return drifts or (len(node.shape) > 1 and 4 * count >= count_of(node))


def _scatter(node: Term, names: Namespace) -> Plan:
    (x, updates, *indices), axis, places = node.args, _axes(node)[0], slots(len(node.args) - 2, 2)
    if node.op == "scatter":
        operands = (x, dense.assigned(updates), *indices)
        return Plan(f"{{0}}[{', '.join([':'] * axis + places)}] = {{1}}", operands, overwrites=0)
    if node.dtype.is_float and dense.assigned(x) is literal(0, node.dtype) and _is_better_counted(node):
        text = names.call(positions.summed_at, shape_text(node.shape), "{0}", axis, *slots(len(indices), 1))
        return Plan(text, node.args[1:], silent=True)
    key = ", ".join(["slice(None)"] * axis + places)
    return Plan(f"np.add.at({{0}}, ({key},), {{1}})", (x, dense.assigned(updates), *indices), overwrites=0)


def without_repeated_checks(effects: Sequence[Term], results: Sequence[Term]) -> list[Term]:
    """The effects, less each test of positions that an indexing makes anyway."""
    if not effects:
        return []
    tested = {
        (index, node.args[0].shape[axis])
        for node in walk(*results, *effects)
        if OPS[node.op].by_arrays and all(map(count_of, node.args))
        for index, axis in zip(positions_of(node), _axes(node), strict=True)
    }

    def is_repeated(effect: Term) -> bool:
        replay = effect.attrs.data
        if not isinstance(replay, Replay) or replay.function is not positions.require_positions:
            return False
        index, length = replay.arguments(effect.args)[0]
        return (index, read_size(length.args[0]) if isinstance(length, Term) else length) in tested

    return [effect for effect in effects if not is_repeated(effect)]


def _position(node: Term, names: Namespace) -> Plan:
    text = f"{{0}}.{node.op}({', '.join(dense.axis_options(node))})"
    converted = f".astype({type_text(node.dtype)})" * (type_text(node.dtype) != "np.int64")
    return Plan(text + converted, node.args, scalar=True)


def _vector(x: Term) -> Term:
    return flattened(x.args[0] if x.op == "reshape" else x)


def _convolution(node: Term, names: Namespace) -> Plan:
    (x, w), window = node.args[:2], window_of(node)
    if (x.shape[:-1], w.shape[:-1], window.stride, window.dilation) == ((1, 1), (1, 1), (1,), (1,)):
        signal, weights, padding = _vector(x), _vector(w), node.args[3].value
        if node.op == "conv_transpose":
            weights, padding = apply("flip", weights), sizes_of(w)[-1] - 1 - padding
        if padding >= 0:
            text = names.call(windows.correlated, "{0}", "{1}", padding)
            return Plan(f"{text}[None, None]", (signal, weights), silent=True)
    return Plan(names.call(getattr(windows, node.op), "{0}", "{1}", *window[1:]), (x, w), silent=True)


def _pool(node: Term, names: Namespace) -> Plan:
    counted = [node.attrs.data != UNCOUNTED] * (node.op == "avg_pool")
    return Plan(names.call(getattr(windows, node.op), "{0}", *window_of(node)[:3], *counted), node.args[:1])


PLANS: dict[str, Callable[[Term, Namespace], Plan]] = {
    **dense.PLANS,
    **dict.fromkeys(("scatter", "scatter_add"), _scatter),
    **dict.fromkeys(("argmax", "argmin"), _position),
    **dict.fromkeys(CONVOLUTIONS, _convolution),
    **dict.fromkeys(POOLS, _pool),
    **dict.fromkeys(CONTRACTIONS, lambda node, names: Plan("{0}", (as_products(node),), "view")),
    "gather": _gather,
    "take_along_axis": lambda node, names: Plan(f"np.take_along_axis({{0}}, {{1}}, {node.axis})", node.args),
    "tile": lambda node, names: Plan(f"np.tile({{0}}, {shape_text(node.args[1:])})", node.args[:1]),
    "repeat": lambda node, names: Plan(f"{{0}}.repeat({size_text(node.args[1])}, {node.axis})", node.args[:1]),
}
