"""What torch's convolutions, pools, indexing, contractions and matrix functions mean. See `operators.py`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from rulewright.engines import layers
from rulewright.engines.indexing import along_axis, by_arrays, einsum, gathered, scattered
from rulewright.engines.terms import ranked, require, with_ones
from rulewright.engines.torch.calls import listed, whole
from rulewright.engines.torch.promotion import is_float, tensor
from rulewright.ir.dtypes import INT64
from rulewright.ir.term import Attrs, Term
from rulewright.ops.build import apply, make
from rulewright.ops.sliding import Window


def _alike(*given: Any) -> list[Term]:
    """Tensors of one type, for a call that does not promote."""
    terms = list(map(tensor, given))
    require(len({x.dtype for x in terms}) == 1, "the types differ")
    return terms


def _options(x: Any, count: int, *options: Any) -> list[tuple[int, ...]]:
    """Each option with a number for every spatial axis."""
    require(len(ranked(tensor(x))) == count + 2, "it has no batch")
    return [tuple(numbers * count if len(numbers) == 1 else numbers) for numbers in map(whole, options)]


def _convolution(
    x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, transposed: Any, extra: Any, groups: Any
) -> Term:
    x, weight, *_ = _alike(x, weight, *[bias] * (bias is not None))
    require(not any(whole(extra)), "the rule language has no such transposed convolution")
    kernel = ranked(weight)[2:]
    strides, dilations, even = _options(x, len(kernel), stride, dilation, 0 if isinstance(padding, str) else padding)
    window = Window(kernel, strides, (), dilations, whole(groups)[0])
    margins = layers.same_margins(x, window) if padding == "same" else list(zip(even, even, strict=True))
    return layers.convolved("conv_transpose" if transposed else "conv", x, weight, bias, window, margins)


def _conv(
    x: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: Any = 1
) -> Term:
    return _convolution(x, weight, bias, stride, padding, dilation, False, 0, groups)


def _conv_transpose(
    x: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, output_padding: Any = 0, groups: Any = 1,
    dilation: Any = 1,
) -> Term:  # fmt: skip
    return _convolution(x, weight, bias, stride, padding, dilation, True, output_padding, groups)


def _max_pool(
    count: int, x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1,
    ceil_mode: Any = False, return_indices: Any = False,
) -> Term:  # fmt: skip
    require(not ceil_mode and not return_indices, "it has options")
    kernel, stride, padding, dilation = _options(x, count, kernel_size, stride or kernel_size, padding, dilation)
    return layers.pooled("max_pool", x, Window(kernel, stride, padding, dilation))


def _avg_pool(
    count: int, x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: Any = False,
    count_include_pad: Any = True, divisor_override: Any = None,
) -> Term:  # fmt: skip
    require(not ceil_mode and divisor_override is None and isinstance(count_include_pad, bool), "it has options")
    kernel, stride, padding = _options(x, count, kernel_size, stride or kernel_size, padding)
    return layers.pooled("avg_pool", x, Window(kernel, stride, padding, ()), count_include_pad)


def _position(op: str, x: Any, dim: Any = None, keepdim: Any = False) -> Term:
    require(isinstance(keepdim, bool), "it is not clear which axes go")
    return apply(op, tensor(x), axis=None if dim is None else whole(dim), keepdims=keepdim, dtype=INT64)


def indexed(x: Any, indices: Any) -> Term:
    return gathered(tensor(x), *by_arrays(indices))


def _vector(index: Any) -> list[Term]:
    require(tensor(index).rank == 1, "torch takes a scalar for a vector of one position")
    return [index]


def _embedding(
    x: Any, weight: Any, padding_idx: Any = None, *options: Any, norm_type: Any = None, **named: Any
) -> Term:
    """ATen takes the table first. The options change the table, or its gradient."""
    require(padding_idx in (None, -1) and not any((*options, *named.values())), "it has options")
    is_aten = is_float(tensor(x).dtype)
    require(is_aten or padding_idx is None, "the last row gets no gradient")
    return gathered(x, [tensor(weight)], 0) if is_aten else gathered(tensor(weight), [x], 0)


def _index_put(x: Any, indices: Any, values: Any, accumulate: Any = False) -> Term:
    require(isinstance(accumulate, bool), "it is not clear whether it adds")
    x, values = _alike(x, values)
    return scattered("scatter_add" if accumulate else "scatter", x, values, *by_arrays(indices), broadcasts=True)


def _index_update(op: str, x: Any, dim: Any, index: Any, source: Any, *, alpha: Any = 1) -> Term:
    require(alpha == 1, "it scales as well")
    x, source = _alike(x, source)
    return scattered(op, x, source, _vector(index), whole(dim)[0])


def _einsum(equation: Any, *operands: Any, path: Any = None) -> Term:
    xs = _alike(*listed(*operands))
    require(isinstance(equation, str) and is_float(xs[0].dtype), "torch widens some sums of integers")
    return einsum(equation, xs)


def _tensordot(x: Any, other: Any, dims: Any = 2, dims_other: Any = None, out: Any = None) -> Term:
    """ATen has the two lists of axes as two arguments."""
    if isinstance(dims, int):
        dims = [*range(-dims, 0)], [*range(dims)]
    pair = dims if dims_other is None else (dims, dims_other)
    require(isinstance(pair, list | tuple) and len(pair) == 2 and out is None, "the axes are computed")
    first, second = (tuple(whole(axes)) for axes in pair)
    require(len(first) == len(second) and is_float(tensor(x).dtype), "it is ill-formed, or may widen")
    return make("tensordot", tuple(_alike(x, other)), Attrs(data=(first, second)))


def _stack(tensors: Any, dim: Any = 0) -> Term:
    xs, [axis] = _alike(*listed(tensors)), whole(dim)
    return apply("concat", *(with_ones(x, [axis]) for x in xs), axis=axis)


def _repeat_interleave(x: Any, repeats: Any, dim: Any = None, *, output_size: Any = None) -> Term:
    require(dim is not None, "it flattens as well")
    return apply("repeat", tensor(x), *whole([repeats]), axis=whole(dim))


def _block_diag(*blocks: Any) -> Term:
    return apply("block_diag", *_alike(*listed(*blocks)))


def is_ambiguous(a: Term, b: Term) -> bool:
    """Whether torch's `solve` might take `b` for a stack of vectors, where NumPy's takes it for matrices."""
    return len(ranked(a)) - 1 == len(ranked(b)) > 1


def _solve(x: Any, other: Any, *, left: Any = True) -> Term:
    require(left is True and not is_ambiguous(*_alike(x, other)), "it solves another system")
    return apply("solve", x, other)


def _cholesky(x: Any, upper: Any = False) -> Term:
    require(upper is False, "the rule language has the lower factor")
    return apply("cholesky", tensor(x))


TENSOR_READERS: dict[str, Callable[..., Term]] = {
    "convolution": _convolution,
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), _conv),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), _conv_transpose),
    **{f"max_pool{n}d{end}": partial(_max_pool, n) for n in (1, 2, 3) for end in ("", "_with_indices.values")},
    **{f"avg_pool{n}d": partial(_avg_pool, n) for n in (1, 2, 3)},
    **{op: partial(_position, op) for op in ("argmax", "argmin")},
    "index": indexed,
    "index_select": lambda x, dim, index: gathered(tensor(x), _vector(index), whole(dim)[0]),
    "embedding": _embedding,
    "gather": lambda x, dim, index: along_axis(tensor(x), tensor(index), whole(dim)[0]),
    "take_along_dim": lambda x, indices, dim: apply("take_along_axis", tensor(x), tensor(indices), axis=whole(dim)),
    "index_put": _index_put,
    "index_add": partial(_index_update, "scatter_add"),
    "index_copy": partial(_index_update, "scatter"),
    **{"einsum": _einsum, "tensordot": _tensordot, "stack": _stack, "repeat_interleave": _repeat_interleave},
    **dict.fromkeys(("tile", "repeat"), lambda x, *counts: apply("tile", tensor(x), *whole(*counts))),
    "tril": lambda x, diagonal=0: apply("tril", tensor(x), *whole([diagonal])),
    "triu": lambda x, diagonal=0: apply("triu", tensor(x), *whole([diagonal])),
    "kron": lambda x, other: apply("kron", *_alike(x, other)),
    **{"block_diag": _block_diag, "solve": _solve, "cholesky": _cholesky},
}
