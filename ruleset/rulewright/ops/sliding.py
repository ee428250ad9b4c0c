"""The derivatives of convolutions and pools, in the notation of the records. Each takes the node's window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rulewright.ir import sizes
from rulewright.ir.term import Dim, Shape, Term, literal
from rulewright.ops.gathers import along_axis
from rulewright.ops.notation import Expr, Operand, op
from rulewright.ops.structure import block_of, padded


class Window(NamedTuple):
    """The options of a node, each with one size for every spatial axis."""

    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: Dim = 1

    def applied(self, name: str, x: Operand, w: Operand) -> Expr:
        """A convolution or its transpose, with these options."""
        return op(name, x, w, *self.stride, *self.padding, *self.dilation, self.groups)


def _swapped(x: Operand, first: int = 0) -> Expr:
    return op("swapaxes", x, axis=(first, first + 1))


def _spare(window: Window, lengths: Sequence[Dim], counts: Sequence[Dim]) -> list[Dim]:
    """Along each spatial axis, how many elements of the padded input lie past the last of so many windows."""
    spare = []
    for length, count, kernel, stride, padding, dilation in zip(lengths, counts, *window[:4], strict=True):
        last = sizes.add(sizes.mul(sizes.sub(count, 1), stride), sizes.mul(sizes.sub(kernel, 1), dilation))
        spare.append(sizes.sub(sizes.add(length, sizes.mul(2, padding)), sizes.add(last, 1)))
    return spare


def to_input(window: Window, ct: Operand, w: Operand, lengths: Sequence[Dim], counts: Sequence[Dim]) -> Operand:
    """What a convolution with these spatial sizes, before and after, hands back to its input."""
    spare = _spare(window, lengths, counts)
    # Where the windows stop short of the end, `conv_transpose` would crop elements that they do reach.
    cropped = tuple(padding if rest == 0 else 0 for padding, rest in zip(window.padding, spare, strict=True))
    result: Operand = window._replace(padding=cropped).applied("conv_transpose", ct, w)
    for axis, (length, padding, rest) in enumerate(zip(lengths, window.padding, spare, strict=True), 2):
        if rest != 0:
            room = sizes.add(length, sizes.mul(2, padding))
            result = block_of(padded(result, 0, rest, axis), padding, length, room, axis)
    return result


def to_weights(window: Window, x: Operand, ct: Operand, shape: Shape, counts: Sequence[Dim]) -> Operand:
    """What a convolution of an `x` of this shape hands back to its weights.

    That is a convolution too, by the cotangent, in which batch and channels trade places, as do stride and dilation.
    """
    batch, channels, *lengths = shape
    own = sizes.floordiv(channels, window.groups)
    if window.groups == 1:
        turned = _swapped(x)
    else:
        grouped = _swapped(op("reshape", _swapped(x), window.groups, own, batch, *lengths))
        turned = op("reshape", grouped, own, sizes.mul(window.groups, batch), *lengths)
    traded = window._replace(stride=window.dilation, dilation=window.stride)
    result: Operand = _swapped(traded.applied("conv", turned, _swapped(ct)))
    rows = zip(window.kernel, window.dilation, _spare(window, lengths, counts), strict=True)
    for axis, (kernel, dilation, rest) in enumerate(rows, 2):
        result = block_of(result, 0, kernel, sizes.add(kernel, sizes.floordiv(rest, dilation)), axis)
    return result


def conv_transposed(node: Term, window: Window, at: int, ct: Expr) -> Operand:
    x, w = node.args[:2]
    if node.op == "conv":
        counts = node.shape[2:]
        return to_weights(window, x, ct, x.shape, counts) if at else to_input(window, ct, w, x.shape[2:], counts)
    return to_weights(window, ct, x, node.shape, x.shape[2:]) if at else window.applied("conv", ct, w)


def avg_pool_transposed(node: Term, window: Window, ct: Expr) -> Expr:
    """Each channel is a convolution by a uniform kernel."""
    shape, one = node.args[0].shape, literal(1, node.dtype)
    if node.attrs.data is not None:
        # The padding was not counted, so each window is divided by the share of it that lies inside.
        ct = ct / op("avg_pool", op("broadcast_to", one, 1, 1, *shape[2:]), *node.args[1:])
    shares = ct / op("cast", sizes.product(window.kernel), dtype=node.dtype)
    planes = op("reshape", shares, sizes.product(shape[:2]), 1, *node.shape[2:])
    kernel = op("broadcast_to", one, 1, 1, *window.kernel)
    return op("reshape", to_input(window, planes, kernel, shape[2:], node.shape[2:]), *shape)


def _taps(node: Term, window: Window) -> Expr:
    """For each window of a pool, the flat position of each tap. One in the padding reads the nearest element."""
    rank, position = len(window.kernel), None
    rows = zip(node.args[0].shape[2:], node.shape[2:], *window[:3], strict=True)
    for axis, (length, count, kernel, stride, padding) in enumerate(rows):
        later = [1] * (rank - axis - 1)
        starts = op("reshape", op("arange", count), count, *later, *[1] * rank) * stride - padding
        spots = op("clip", starts + op("reshape", op("arange", kernel), kernel, *later), 0, sizes.sub(length, 1))
        position = spots if position is None else position * length + spots
    assert position is not None
    return op("reshape", position, sizes.product(node.shape[2:]), sizes.product(window.kernel))


def max_pool_tangent(node: Term, window: Window, d: Expr) -> Expr:
    """Of elements that tie, the first takes the derivative, as in torch."""
    x, taps = node.args[0], _taps(node, window)
    planes = (sizes.product(x.shape[:2]), sizes.product(x.shape[2:]))
    best = op("argmax", op("gather", op("reshape", x, *planes), taps, axis=(1,)), axis=(2,))
    chosen = op("gather", taps, op("arange", sizes.product(node.shape[2:])), best, axis=(0, 1))
    return op("reshape", along_axis(op("reshape", d, *planes), planes, chosen, 1), *node.shape)
