"""Convolutions and pools, as torch has them: windows that slide over the spatial axes of `x[batch, channel, ...]`.

The operands after the arrays are the options in the order of the signature, each with one size for every spatial axis,
and then the groups of a convolution. While no rank is known, a node named `ALIKE` has each option once, for all axes.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from rulewright.ir import shapes, sizes
from rulewright.ir.shapes import Args, Need, dim_at, read_size
from rulewright.ir.sizes import eq, le
from rulewright.ir.term import Attrs, Dim, Shape, Term
from rulewright.ops.notation import Expr, Indexed, Operand, all_of, inside, loop, op, read, where
from rulewright.ops.record import FRACTIONAL, NUMERIC, Form, FormulaRule, Op, Parameter, X
from rulewright.ops.sliding import Window, avg_pool_transposed, conv_transposed, max_pool_tangent
from rulewright.ops.structure import structure

ALIKE = "alike"
# In `attrs.data` of an `avg_pool` whose padding does not count towards the divisor.
UNCOUNTED = "uncounted"
RANKS = (3, 4, 5)
_OPTIONS = 3


def options_of(args: Args, arrays: int) -> list[Args]:
    """The operands of each of the three options, after so many arrays."""
    count = (len(args) - arrays) // _OPTIONS
    return [args[arrays + at * count :][:count] for at in range(_OPTIONS)]


def window_of(node: Term) -> Window:
    """The window of a well-formed convolution or pool whose rank is known."""
    return (_pool_window if node.op in POOLS else _conv_window)(node.args, node.attrs, shapes.ignore)


def _known_rank(arrays: Args) -> int | None:
    return next((array.rank for array in arrays if array.rank is not None), None)


def _spread(name: str, arrays: int, args: Args, attrs: Attrs) -> Form | None:
    rank = _known_rank(args[:arrays])
    if attrs.name != ALIKE or rank not in RANKS:
        return None
    assert rank is not None
    options = (size for size in args[arrays : arrays + _OPTIONS] for _ in range(rank - 2))
    return name, (*args[:arrays], *options, *args[arrays + _OPTIONS :]), attrs._replace(name="")


def _read_options(args: Args, arrays: int, attrs: Attrs, need: Need) -> list[Shape]:
    rank, options = _known_rank(args[:arrays]), options_of(args, arrays)
    if rank is None and attrs.name == ALIKE:
        raise shapes.UnknownRankError
    rank = 2 + len(options[0]) if rank is None else rank
    need(rank in RANKS, "a convolution or a pool takes a batch, channels, and one to three spatial axes")
    need(all(array.rank in (None, rank) for array in args[:arrays]), "the input and the weights differ in rank")
    need(len(options[0]) == rank - 2, "an option needs one number, or one for each spatial axis")
    return [tuple(read_size(size, need) for size in option) for option in options]


def _spatial(array: Term, count: int) -> Shape:
    return tuple(dim_at(array, 2 + axis) for axis in range(count))


def _checked(window: Window, x: Term, need: Need) -> Window:
    positive = {"spatial size": _spatial(x, len(window.kernel)), "kernel size": window.kernel}
    positive |= {"stride": window.stride, "dilation": window.dilation, "number of groups": (window.groups,)}
    for what, dims in positive.items():
        for dim in dims:
            need(le(1, dim), f"a {what} is below 1")
    for padding in window.padding:
        need(le(0, padding), "a padding is negative")
    return window


def _conv_window(args: Args, attrs: Attrs, need: Need) -> Window:
    stride, padding, dilation = _read_options(args, 2, attrs, need)
    window = Window(_spatial(args[1], len(stride)), stride, padding, dilation, read_size(args[-1], need))
    return _checked(window, args[0], need)


def _pool_window(args: Args, attrs: Attrs, need: Need) -> Window:
    kernel, stride, padding = _read_options(args, 1, attrs, need)
    window = _checked(Window(kernel, stride, padding, (1,) * len(kernel)), args[0], need)
    for extent, margin in zip(kernel, padding, strict=True):
        need(le(sizes.mul(2, margin), extent), "the padding of a pool is over half its kernel")
    return window


def _axes(window: Window, x: Term) -> list[tuple[Dim, ...]]:
    """For each spatial axis: its length, the length that a window covers, the stride and both paddings together."""
    rows = zip(_spatial(x, len(window.kernel)), *window[:4], strict=True)
    return [(n, sizes.add(sizes.mul(d, sizes.sub(k, 1)), 1), s, sizes.mul(2, p)) for n, k, s, p, d in rows]


def _slid(window: Window, x: Term, need: Need) -> Shape:
    """How many windows fit along each spatial axis."""
    counts = []
    for length, span, stride, margins in _axes(window, x):
        room = sizes.add(length, margins)
        need(le(span, room), "no window fits")
        counts.append(sizes.add(sizes.floordiv(sizes.sub(room, span), stride), 1))
    return tuple(counts)


def _times(factor: Dim, i: Expr) -> Expr:
    return i if factor == 1 else op("mul", factor, i)


def _reached(window: Window, steps: Sequence[Expr], taps: Sequence[Expr]) -> list[Expr]:
    """The position, before padding, that each tap of a window reads after so many strides."""
    rows = zip(steps, taps, window.stride, window.padding, window.dilation, strict=True)
    return [_times(s, i) + _times(d, j) - p if p != 0 else _times(s, i) + _times(d, j) for i, j, s, p, d in rows]


def _padded(x: Term, lane: Sequence[Operand], spot: Sequence[Expr], window: Window) -> Expr:
    """An element of `x` with zeros around it."""
    edges = [axis for axis, padding in enumerate(window.padding) if padding != 0]
    element = read(x, (*lane, *spot))
    return where(inside([spot[a] for a in edges], [x.shape[2 + a] for a in edges]), element, 0) if edges else element


def _conv(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, w, window = args[0], args[1], _conv_window(args, attrs, need)
    outputs, inputs, groups = dim_at(w, 0), dim_at(w, 1), window.groups
    need(eq(dim_at(x, 1), sizes.mul(groups, inputs)), "the channels of the input and the weights differ")
    need(eq(sizes.mod(outputs, groups), 0), "the groups do not divide the output channels")

    def product(i: tuple[Expr, ...], k: tuple[Expr, ...]) -> Expr:
        channel = k[0] if groups == 1 else i[1] // sizes.floordiv(outputs, groups) * inputs + k[0]
        return _padded(x, (i[0], channel), _reached(window, i[2:], k[1:]), window) * read(w, (i[1], *k))

    shape = (dim_at(x, 0), outputs, *_slid(window, x, need))
    return Indexed(shape, lambda i: loop("add", (inputs, *window.kernel), partial(product, i)))


def _conv_transpose(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, w, window = args[0], args[1], _conv_window(args, attrs, need)
    outputs, groups, rank = dim_at(w, 1), window.groups, len(window.kernel)
    need(eq(dim_at(x, 1), dim_at(w, 0)), "the channels of the input and the weights differ")
    need(eq(sizes.mod(dim_at(x, 1), groups), 0), "the groups do not divide the input channels")
    inputs = sizes.floordiv(dim_at(x, 1), groups)
    lengths = [sizes.sub(sizes.add(sizes.mul(sizes.sub(n, 1), s), span), p) for n, span, s, p in _axes(window, x)]
    for length in lengths:
        need(le(1, length), "the padding leaves no element")
    # With a stride of 1 the input's position can be solved for. Otherwise it is searched for, which needs no division.
    searched = [axis for axis in range(rank) if window.stride[axis] != 1]

    def product(i: tuple[Expr, ...], k: tuple[Expr, ...]) -> Expr:
        taps, found = k[1 : 1 + rank], dict(zip(searched, k[1 + rank :], strict=True))
        spot, tests = [], []
        for axis, (stride, padding, dilation) in enumerate(zip(*window[1:4], strict=True)):
            source = i[2 + axis] + padding - _times(dilation, taps[axis])
            spot.append(found.get(axis, source))
            is_met = op("eq", _times(stride, spot[-1]), source)
            tests.append(is_met if axis in found else inside([source], [x.shape[2 + axis]]))
        channel, own = (k[0], i[1]) if groups == 1 else (i[1] // outputs * inputs + k[0], i[1] % outputs)
        term = read(x, (i[0], channel, *spot)) * read(w, (channel, own, *taps))
        return where(all_of(tests), term, 0)

    box = (inputs, *window.kernel, *(dim_at(x, 2 + axis) for axis in searched))
    shape = (dim_at(x, 0), sizes.mul(groups, outputs), *lengths)
    return Indexed(shape, lambda i: loop("add", box, partial(product, i)))


def _max_pool(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, window = args[0], _pool_window(args, attrs, need)

    def tap(i: tuple[Expr, ...], k: tuple[Expr, ...]) -> Expr:
        # Every window holds an element, so the one that is nearest to a tap in the padding is in the window too.
        rows = zip(_reached(window, i[2:], k), x.shape[2:], window.padding, strict=True)
        spot = [at if p == 0 else op("minimum", op("maximum", at, 0), sizes.sub(n, 1)) for at, n, p in rows]
        return read(x, (*i[:2], *spot))

    shape = (dim_at(x, 0), dim_at(x, 1), *_slid(window, x, need))
    return Indexed(shape, lambda i: loop("maximum", window.kernel, partial(tap, i)))


def _avg_pool(args: Args, attrs: Attrs, need: Need) -> Indexed:
    x, window = args[0], _pool_window(args, attrs, need)

    def counted(i: Expr, length: Dim, kernel: Dim, stride: Dim, padding: Dim) -> Operand:
        if attrs.data != UNCOUNTED or padding == 0:
            return kernel
        start = _times(stride, i) - padding
        return op("minimum", start + kernel, length) - op("maximum", start, 0)

    def element(i: tuple[Expr, ...]) -> Expr:
        total = loop("add", window.kernel, lambda k: _padded(x, i[:2], _reached(window, i[2:], k), window))
        counts = map(counted, i[2:], x.shape[2:], *window[:3])
        return total / reduce(partial(op, "mul"), (op("cast", count, dtype=x.dtype) for count in counts))

    return Indexed((dim_at(x, 0), dim_at(x, 1), *_slid(window, x, need)), element)


def _sliding(name: str, formula: FormulaRule, *signature: Parameter, **fields: Any) -> Op:
    arrays = sum(parameter.kind == "array" for parameter in signature)
    usual: dict[str, Any] = {"numpy": "", "pytensor": "", "normal": partial(_spread, name, arrays)}
    return structure(name, formula, *signature, hideable=True, continuous=True, **usual | fields)


def _option(name: str, default: int | None) -> Parameter:
    return Parameter(name, "spatial", optional=True, default=default)


_GROUPS = Parameter("groups", "size", optional=True, default=1)
_CONVOLVING = (X, Parameter("w"), _option("stride", 1), _option("padding", 0), _option("dilation", 1), _GROUPS)
# A pool's stride is its kernel, unless it is given.
_POOLING = (X, Parameter("kernel", "spatial"), _option("stride", None), _option("padding", 0))
CONVOLUTIONS, POOLS = ("conv", "conv_transpose"), ("max_pool", "avg_pool")
_PRODUCT: dict[str, Any] = {
    "accepts": NUMERIC,
    "accumulates": True,
    "ring": True,
    "multilinear": True,
    "transpose": lambda node, at, ct: conv_transposed(node, window_of(node), at, ct),
}
# fmt: off
RECORDS = [
    _sliding("conv", _conv, *_CONVOLVING, onnx="Conv", torch="convolution", **_PRODUCT),
    _sliding("conv_transpose", _conv_transpose, *_CONVOLVING, onnx="ConvTranspose", torch="convolution", **_PRODUCT),
    _sliding(
        "max_pool", _max_pool, *_POOLING, onnx="MaxPool", torch="max_pool2d",
        tangent=lambda node, d: max_pool_tangent(node, window_of(node), d),
    ),
    _sliding(
        "avg_pool", _avg_pool, *_POOLING, Parameter("count_include_pad", "other", optional=True),
        accepts=FRACTIONAL, accumulates=True, linear=True, onnx="AveragePool", torch="avg_pool2d",
        transpose=lambda node, at, ct: avg_pool_transposed(node, window_of(node), ct),
    ),
]
# fmt: on
