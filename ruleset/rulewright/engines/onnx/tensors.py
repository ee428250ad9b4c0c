"""What ONNX's convolutions, pools and indexing operators mean, as terms."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate

from rulewright.engines import layers
from rulewright.engines.indexing import along_axis, scattered
from rulewright.engines.layers import Margins, Statistics
from rulewright.engines.onnx.node import Node
from rulewright.engines.terms import ranked, require, static, subscripted
from rulewright.ir import shapes, sizes
from rulewright.ir.dtypes import INT64
from rulewright.ir.term import Shape, Term
from rulewright.ops.build import apply
from rulewright.ops.sliding import Window

# What the standard takes for the epsilon of a batch norm that states none.
_EPSILON = 1e-5


def _window(node: Node, kernel: Shape) -> tuple[Window, Margins]:
    given, count = node.attributes, len(kernel)
    require(tuple(given.get("kernel_shape", kernel)) == kernel, "the kernel is not known to have the stated shape")
    strides, dilations = (tuple(given.get(name) or [1] * count) for name in ("strides", "dilations"))
    window, mode = Window(kernel, strides, (), dilations, given.get("group", 1)), given.get("auto_pad") or "NOTSET"
    pads = given.get("pads") or [0] * (2 * count)
    require(len(pads) == 2 * count and (mode == "NOTSET" or not any(pads)), "the paddings do not fit")
    if mode in ("NOTSET", "VALID"):
        return window, list(zip(pads[:count], pads[count:], strict=True))
    require(mode in ("SAME_UPPER", "SAME_LOWER") and node.op_type != "ConvTranspose", "the padding is not plain")
    # Runtimes differ on a dilated kernel, and on a stride that passes elements over.
    is_plain = set(dilations) == {1} and all(s <= static(k) for s, k in zip(strides, kernel, strict=False))
    require(is_plain, "runtimes differ on this padding")
    return window, layers.same_margins(node.inputs[0], window, more_after=mode == "SAME_UPPER")


def _convolution(op: str, node: Node) -> Term:
    x, w, bias = node.inputs[0], node.inputs[1], node.operand(2)
    is_longer = any(node.attributes.get("output_padding", ())) or "output_shape" in node.attributes
    require(not is_longer, "the rule language has no such transposed convolution")
    require(bias is None or not node.reader.exact, "the engine may round it otherwise than its parts")
    return layers.convolved(op, x, w, bias, *_window(node, ranked(w)[2:]))


def _pool(op: str, node: Node) -> Term:
    window, margins = _window(node, tuple(node.attributes["kernel_shape"]))
    require(not node.attributes.get("ceil_mode"), "the rule language has no window that overhangs")
    require(all(before == after for before, after in margins), "the rule language pads a pool evenly")
    require(node.place[1] == 1, "it gives the positions too")
    window = window._replace(padding=tuple(before for before, _ in margins))
    return layers.pooled(op, node.inputs[0], window, bool(node.attributes.get("count_include_pad")))


def _batch_norm(node: Node) -> Term:
    x, gain, bias, mean, variance = node.inputs
    require(node.place[1] == 1 and not node.attributes.get("training_mode"), "it is in training")
    require(not node.reader.exact, "the engine may round it otherwise than its parts")
    given = Statistics(mean, variance, gain, bias, node.attributes.get("epsilon", _EPSILON))
    return layers.batch_normed(x, given, node.reader.constants)


def _position(op: str, node: Node) -> Term:
    given = node.attributes
    require(not given.get("select_last_index"), "the rule language takes the first")
    return apply(op, node.inputs[0], axis=given.get("axis", 0), keepdims=bool(given.get("keepdims", 1)), dtype=INT64)


def coordinates(indices: Term) -> list[Term]:
    """The positions on each axis, which GatherND and ScatterND hold along the last axis of one array."""
    require(ranked(indices) and static(indices.shape[-1]) > 0, "there are no positions")
    parts = indices.args if indices.op == "concat" and indices.axis == len(indices.shape) - 1 else (indices,)
    if all(part.op == "reshape" and part.shape == (*part.args[0].shape, 1) for part in parts):
        return [part.args[0] for part in parts]
    return [apply("take", indices, at, axis=-1) for at in range(static(indices.shape[-1]))]


def _scatter(node: Node) -> Term:
    x, indices, updates = node.inputs
    reduction = node.attributes.get("reduction", "none")
    require(reduction in ("none", "add"), "the rule language has no such scatter")
    require(node.op_type == "ScatterND" or x.rank == 1, "each element has a position of its own")
    positions = coordinates(indices) if node.op_type == "ScatterND" else [indices]
    return scattered("scatter" if reduction == "none" else "scatter_add", x, updates, positions, 0)


def _flatten(node: Node) -> Term:
    x, axis = node.inputs[0], node.attributes.get("axis", 1)
    require(abs(axis) <= len(ranked(x)), "there is no such axis")
    return apply("reshape", x, sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:]))


def _split(node: Node) -> Term:
    x, axis, (at, count) = node.inputs[0], node.attributes.get("axis", 0), node.place
    require(-len(ranked(x)) <= axis < len(x.shape), "there is no such axis")
    length = static(shapes.dim_at(x, axis))
    # Only the last of equal parts may be shorter.
    each = -(-length // count)
    extents = node.ints(1, "split") or [*[each] * (count - 1), length - each * (count - 1)]
    is_whole = len(extents) == count == node.attributes.get("num_outputs", count) and sum(extents) == length
    require(is_whole and min(extents) >= 0, "the parts do not make up the axis")
    bounds = [0, *accumulate(extents)]
    return subscripted(x, {axis % len(x.shape): (bounds[at], bounds[at + 1], 1)})


def _tile(node: Node) -> Term:
    x, counts = node.inputs[0], node.dims(1)
    require(len(counts) == x.rank, "the lists differ in length")
    return apply("tile", x, *counts)


def _triangle(node: Node) -> Term:
    offsets = node.dims(1) or [0]
    require(len(ranked(node.inputs[0])) >= 2 and len(offsets) == 1, "it takes matrices and one offset")
    return apply("triu" if node.attributes.get("upper", 1) else "tril", node.inputs[0], *offsets)


MEANINGS: dict[str, Callable[[Node], Term]] = {
    "Conv": partial(_convolution, "conv"),
    "ConvTranspose": partial(_convolution, "conv_transpose"),
    "MaxPool": partial(_pool, "max_pool"),
    "AveragePool": partial(_pool, "avg_pool"),
    "GlobalMaxPool": lambda node: layers.over_space("max", node.inputs[0]),
    "GlobalAveragePool": lambda node: layers.over_space("mean", node.inputs[0]),
    "BatchNormalization": _batch_norm,
    "ArgMax": partial(_position, "argmax"),
    "ArgMin": partial(_position, "argmin"),
    "GatherElements": lambda node: along_axis(node.inputs[0], node.inputs[1], node.attributes.get("axis", 0)),
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), _scatter),
    "Flatten": _flatten,
    "Split": _split,
    "Tile": _tile,
    "Trilu": _triangle,
    "Det": lambda node: apply("det", node.inputs[0]),
}
