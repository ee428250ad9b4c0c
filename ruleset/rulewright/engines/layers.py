"""The layers that engines have as one node and the rule language as several: reading them, and finding them again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rulewright.engines.constants import Constants
from rulewright.engines.terms import DeclinedError, padded, ranked, static
from rulewright.ir import sizes
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Attrs, Dim, Shape, Term, literal
from rulewright.ops.build import apply, make, reshaped
from rulewright.ops.sliding import Window
from rulewright.ops.windows import CONVOLUTIONS, UNCOUNTED, window_of
from rulewright.rewrite.graph import uniform

# The two paddings of each spatial axis.
Margins = Sequence[tuple[int, int]]


def by_channel(vector: Term, like: Term) -> Term:
    """A vector with an element for each channel of `like`, in a shape that broadcasts against it."""
    if len(ranked(like)) < 2 or vector.shape != (like.shape[1],):
        raise DeclinedError("it is not known to have one element for each channel")
    return reshaped(vector, (*vector.shape, *[1] * (len(like.shape) - 2)))


def convolved(op: str, x: Term, w: Term, bias: Term | None, window: Window, margins: Margins) -> Term:
    """A convolution. What one end is padded more than the other becomes a `pad`, and `window.padding` is not read."""
    even = [min(pair) for pair in margins]
    if uneven := [(2 + at, a - min(a, b), b - min(a, b)) for at, (a, b) in enumerate(margins) if a != b]:
        if op != "conv":
            raise DeclinedError("the rule language crops a transposed convolution evenly")
        x = padded(x, literal(0, x.dtype), uneven)
    if not len(ranked(w)) - 2 == len(even) == len(window.stride) == len(window.dilation):
        raise DeclinedError("the lists differ in length")
    product = apply(op, x, w, *window.stride, *even, *window.dilation, window.groups)
    return product if bias is None else apply("add", product, by_channel(bias, product))


def same_margins(x: Term, window: Window, more_after: bool = True) -> Margins:
    """The least padding with which a window starts at every stride."""
    margins = []
    for length, *options in zip(ranked(x)[2:], window.kernel, window.stride, window.dilation, strict=False):
        kernel, stride, dilation = map(static, options)
        if stride < 1:
            raise DeclinedError("the stride is below 1")
        last = 1 if stride == 1 else (static(length) - 1) % stride + 1
        total = max(dilation * (kernel - 1) + 1 - last, 0)
        before = total // 2 if more_after else total - total // 2
        margins.append((before, total - before))
    return margins


def pooled(op: str, x: Term, window: Window, counts_padding: bool = True) -> Term:
    if not len(ranked(x)) - 2 == len(window.kernel) == len(window.stride) == len(window.padding):
        raise DeclinedError("the lists differ in length")
    if any(dilation != 1 for dilation in window.dilation):
        raise DeclinedError("the rule language has no dilated pool")
    is_uncounted = op == "avg_pool" and not counts_padding and any(window.padding)
    options = map(as_term, (*window.kernel, *window.stride, *window.padding))
    return make(op, (x, *options), Attrs(data=UNCOUNTED if is_uncounted else None))


def over_space(op: str, x: Term) -> Term:
    """A global pool."""
    if len(ranked(x)) < 3:
        raise DeclinedError("it has no spatial axis")
    return apply(op, x, axis=range(2, len(x.shape)), keepdims=True)


class Statistics(NamedTuple):
    """What a batch norm has for each channel. It may lack a gain and a bias."""

    mean: Term
    variance: Term
    gain: Term | None
    bias: Term | None
    epsilon: float


def batch_normed(x: Term, given: Statistics, constants: Constants) -> Term:
    """A batch norm at inference, as the engines compute it: one factor and one shift for each channel."""
    mean, variance, gain, bias, epsilon = given
    for part in filter(None, given[:4]):
        by_channel(part, x)
        if part.op != "var" and not uniform(part):
            # The factor and the shift become leaves, which would hide what they are computed from.
            raise DeclinedError("its parameters are computed")
    spread = apply("sqrt", apply("add", variance, literal(epsilon, x.dtype)))
    factor = apply("div", gain or literal(1, x.dtype), spread)
    moved = apply("mul", mean, factor)
    shift = apply("sub", bias, moved) if bias else apply("neg", moved)
    factor, shift = (constants.derived(by_channel(part, x)) for part in (factor, shift))
    return apply("add", apply("mul", x, factor), shift)


class Layer(NamedTuple):
    """A convolution or a matrix product with what one node can do besides. `bias` is a vector.

    `margins` take the place of a convolution's padding, and `x` is its input before any of them.
    """

    product: Term
    x: Term
    w: Term
    bias: Term | None = None
    margins: Sequence[tuple[Dim, Dim]] = ()

    @property
    def operands(self) -> tuple[Term, ...]:
        return (self.x, self.w) if self.bias is None else (self.x, self.w, self.bias)


def layer_of(term: Term, is_inner: Callable[[Term], bool], uneven: bool) -> Layer | None:
    """The layer that computes a term, taking in the nodes that are `inner`, and with `uneven` any padding by zeros."""
    if term.op in CONVOLUTIONS and term.rank is not None:
        return _with_margins(term, is_inner if uneven and term.op == "conv" else lambda node: False)
    if term.op != "add" or not term.dtype.is_float:
        return None
    for product, bias in (term.args, term.args[::-1]):
        if (shape := _bias_shape(product)) and bias.shape == shape and is_inner(product):
            layer = layer_of(product, is_inner, uneven) or Layer(product, product.args[0], product.args[1])
            return layer._replace(bias=reshaped(bias.args[0] if bias.op == "reshape" else bias, shape[:1]))
    return None


def _bias_shape(product: Term) -> Shape | None:
    if product.op in CONVOLUTIONS and product.rank is not None:
        return product.shape[1], *[1] * (product.rank - 2)
    return product.shape[-1:] if product.op == "matmul" and product.rank and product.args[1].rank == 2 else None


def _with_margins(conv: Term, is_inner: Callable[[Term], bool]) -> Layer:
    x, margins = conv.args[0], [(padding, padding) for padding in window_of(conv).padding]
    while x.op == "pad" and x.axis >= 2 and x.args[1] is literal(0, x.dtype) and is_inner(x):
        # An engine's convolution may refuse an axis with no elements, which only padding had filled.
        if not all(count.op == "literal" for count in x.args[2:]) or x.args[0].shape[x.axis] == 0:
            break
        before, after = margins[x.axis - 2]
        margins[x.axis - 2] = sizes.add(before, int(x.args[2].value)), sizes.add(after, int(x.args[3].value))
        x = x.args[0]
    return Layer(conv, x, conv.args[1], None, margins)
