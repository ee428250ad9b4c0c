"""What torch's calls mean, as terms.

Each function here has the parameters of the call that it reads, with terms in place of nodes. A call with other
arguments is not understood. `result` stands for what the graph records of the result.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from rulewright.engines.terms import DeclinedError, Subscript, padded, ranked, require, subscripted, with_ones
from rulewright.engines.torch.calls import RECORDS, Call, whole
from rulewright.engines.torch.promotion import accumulated, converted, number, promoted, tensor
from rulewright.engines.torch.tensors import TENSOR_READERS, indexed
from rulewright.ir.dtypes import BOOL
from rulewright.ir.term import Term
from rulewright.ops import OPS
from rulewright.ops.build import apply, cast

# ATen writes the open end of a slice as a number no smaller than this.
_OPEN_END = 2**62
_signature = cache(inspect.signature)


def term_of(call: Call, result: Term) -> Term:
    require(call.name in _READERS, "the rule language has no such operator")
    read = _READERS[call.name]
    kwargs = call.kwargs | ({"result": result} if "result" in _signature(read).parameters else {})
    try:
        _signature(read).bind(*call.args, **kwargs)
    except TypeError:
        raise DeclinedError("it has arguments that the rule language lacks") from None
    return read(*call.args, **kwargs)


def _elementwise(op: str, /, *operands: Any, **named: Any) -> Term:
    require(not named.pop("inplace", False) and named.keys() <= {"x", "other", "exponent"}, "it has options")
    given = [*operands, *(named[key] for key in ("x", "other", "exponent") if key in named)]
    require(len(given) == OPS[op].arity, "it has options")
    return apply(op, *promoted(op, given))


def _sum_of_two(op: str, x: Any, other: Any, alpha: Any = 1) -> Term:
    require(alpha == 1, "it scales as well")
    return _elementwise("sub", other, x) if op == "rsub" else _elementwise(op, x, other)


def _div(x: Any, other: Any, *, rounding_mode: str | None = None) -> Term:
    return _elementwise({None: "div", "trunc": "tdiv", "floor": "floordiv"}[rounding_mode], x, other)


def _softplus(x: Any, beta: Any = 1, threshold: Any = 20) -> Term:
    require((beta, threshold) == (1, 20), "it is another curve")
    return _elementwise("softplus", x)


def _where(condition: Any, x: Any, other: Any, *, result: Term) -> Term:
    are_numbers = not isinstance(x, Term) and not isinstance(other, Term)
    branches = [number(x, result.dtype), number(other, result.dtype)] if are_numbers else promoted("where", [x, other])
    return apply("where", cast(tensor(condition), BOOL), *branches)


def _logical(op: str, /, *operands: Any) -> Term:
    return apply(op, *(cast(tensor(x), BOOL) for x in operands))


def _clamp(x: Any, min: Any = None, max: Any = None) -> Term:
    if min is None:
        return _elementwise("minimum", x, max)
    return _elementwise("maximum", x, min) if max is None else _elementwise("clip", x, min, max)


def _extreme(op: str, x: Any, other: Any = None) -> Term:
    return apply(op, tensor(x)) if other is None else _elementwise(f"{op}imum", x, tensor(other))


def _to(x: Any, dtype: Any, non_blocking: bool = False, copy: bool = False) -> Term:
    term = converted(x, dtype)
    return apply("cast", x, dtype=x.dtype) if term is x else term


def _reduction(op: str, x: Any, dim: Any = None, keepdim: Any = False, *, dtype: Any = None) -> Term:
    axes = None if dim is None else whole(dim)
    require(isinstance(keepdim, bool) and (axes != [] or op not in ("any", "all")), "it is not clear which axes go")
    return apply(op, accumulated(op, x, dtype), axis=axes or None, keepdims=keepdim)


def _var(x: Any, dim: Any = None, unbiased: Any = True, keepdim: Any = False, *, correction: Any = None) -> Term:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    require((unbiased if correction is None else correction) == 0, "torch corrects for bias unless it is told not to")
    return _reduction("variance", x, dim, keepdim)


def _scan(op: str, x: Any, dim: Any = -1, widens: Any = False, *, dtype: Any = None, _stacklevel: int = 0) -> Term:
    # The third argument is `descending` for a sort, and `half_to_float` for ATen's softmax.
    require(widens is False, "it has options")
    return apply(op, accumulated(op, x, dtype), axis=whole(dim))


def _by_signature(op: str, /, *args: Any, dims: Any = None) -> Term:
    """A call whose arguments are those of the operator's record, in order."""
    parameters, given = OPS[op].signature, list(args) if dims is None else [*args, dims]
    require(len(given) <= len(parameters), "it has options")
    require(all(left.optional and left.default is None for left in parameters[len(given) :]), "it relies on a default")
    arrays, sizes, axis = [], [], None
    for parameter, value in zip(parameters, given, strict=False):
        if parameter.kind == "array":
            arrays.append(tensor(value))
            continue
        numbers = whole(value)
        require(parameter.kind != "other" and len(numbers) == 1, "it is not one size or one axis")
        if parameter.kind in ("axis", "axes"):
            axis = numbers
        else:
            sizes += numbers
    return apply(op, *arrays, *sizes, axis=axis)


def _diagonal(rank: int, x: Any, offset: Any = 0, dim1: Any = 0, dim2: Any = 1) -> Term:
    axes = sorted(axis % 2 for axis in whole(dim1, dim2))
    require(offset == 0 and len(ranked(tensor(x))) == rank and axes == [0, 1], "it is off the diagonal, or batched")
    return apply("diag", x)


def _transpose(x: Any, dim0: Any, dim1: Any) -> Term:
    order, (first, second) = list(range(len(ranked(tensor(x))))), whole(dim0, dim1)
    require(order, "a scalar has no axes")
    order[first], order[second] = order[second], order[first]
    return apply("transpose", x, axis=order)


def _along_axes(op: str, x: Any, *axes: Any, dims: Any = None) -> Term:
    return apply(op, tensor(x), axis=whole(*axes) if dims is None else whole(dims))


def _reshape(x: Any, *sizes: Any, result: Term, **named: Any) -> Term:
    if result.rank is None:
        return apply("reshape", tensor(x), *whole(*sizes, *named.values()))
    return _as_recorded("reshape", x, result=result)


def _as_recorded(op: str, x: Any, *sizes: Any, result: Term, **named: Any) -> Term:
    """The arguments only say what shape the result has."""
    return apply(op, tensor(x), *ranked(result))


def _cat(tensors: Any, dim: Any = 0) -> Term:
    require(isinstance(tensors, list | tuple), "the list is computed")
    # torch skips an empty vector, whatever the rank of the others.
    require(len({(tensor(x).dtype, len(ranked(x))) for x in tensors}) == 1, "the types or the ranks differ")
    return apply("concat", *tensors, axis=whole(dim))


def _bounds(start: Any, stop: Any, step: Any) -> Subscript:
    whole([part for part in (start, stop, step) if part is not None])
    return start, None if stop is not None and stop >= _OPEN_END else stop, step


def _getitem(x: Any, index: Any) -> Term:
    parts = list(index) if isinstance(index, tuple) else [index]
    require(index is not Ellipsis, "it only gives another tensor over the same memory")
    if Ellipsis in parts:
        at = parts.index(Ellipsis)
        parts[at : at + 1] = [slice(None)] * (len(ranked(tensor(x))) + 1 - sum(part is not None for part in parts))
    if any(isinstance(part, Term) and part.dtype.is_word and part.rank for part in parts):
        require(None not in parts, "it adds axes as well")
        return indexed(x, parts)
    items: dict[int, Subscript] = {}
    for axis, part in enumerate(part for part in parts if part is not None):
        if not isinstance(part, slice):
            [items[axis]] = whole([part])
        elif part != slice(None):
            items[axis] = _bounds(part.start, part.stop, part.step)
    kept = [part for part in parts if not isinstance(part, int)]
    added = [at for at, part in enumerate(kept) if part is None]
    if added:
        return with_ones(subscripted(tensor(x), items), added)
    return subscripted(tensor(x), items or {0: (None, None, None)})


def _slice(x: Any, dim: Any = 0, start: Any = None, end: Any = None, step: Any = 1) -> Term:
    return subscripted(tensor(x), {whole(dim)[0]: _bounds(start, end, step)})


def _constant_pad_nd(x: Any, counts: Any, value: Any = None) -> Term:
    counts, last = whole(counts), len(ranked(tensor(x))) - 1
    require(counts, "it adds nothing")
    widths = [(last - at // 2, counts[at], counts[at + 1]) for at in range(0, len(counts), 2)]
    return padded(x, number(0 if value is None else value, x.dtype), widths[::-1])


def _like(op: str, x: Any, *, dtype: Any = None, pin_memory: Any = False, memory_format: Any = None) -> Term:
    require(not pin_memory and memory_format in (None, torch.preserve_format), "it asks for special memory")
    return apply(op, tensor(x)) if dtype is None else converted(apply(op, tensor(x)), dtype)


def _filled(fill: Any, /, *args: Any, result: Term, requires_grad: bool = False, **options: Any) -> Term:
    require(not requires_grad, "autograd tracks it")
    if fill is None:
        fill = options["fill_value"] if "fill_value" in options else args[-1]
    scalar = number(fill, result.dtype)
    return apply("broadcast_to", scalar, *result.shape) if ranked(result) else scalar


def _counted(op: str, *sizes: Any, result: Term, requires_grad: bool = False, **options: Any) -> Term:
    is_plain = op == "eye" or (len(sizes) == 1 and not options.keys() & {"start", "end", "step"})
    require(is_plain and not requires_grad, "it does not count from 0 by 1, or autograd tracks it")
    return apply(op, *ranked(tensor(result)), dtype=result.dtype)


_FAMILIES: dict[str, Callable[..., Term]] = {"elementwise": _elementwise, "reduction": _reduction, "scan": _scan}
_READERS: dict[str, Callable[..., Term]] = {
    **{name: partial(_FAMILIES.get(op.family, _by_signature), op.name) for name, op in RECORDS.items()},
    **{name: partial(_sum_of_two, name) for name in ("add", "sub", "rsub")},
    **{f"logical_{op}": partial(_logical, op) for op in ("and", "or", "xor", "not")},
    **{op: partial(_extreme, op) for op in ("min", "max")},
    **{f"{op}.values": partial(_reduction, op) for op in ("min", "max")},
    **{f"{op}.values": partial(_scan, op) for op in ("sort", "cummin", "cummax")},
    **{op: partial(_like, op) for op in ("zeros_like", "ones_like")},
    **{op: partial(_counted, op) for op in ("eye", "arange")},
    **dict.fromkeys(("zeros", "new_zeros"), partial(_filled, 0)),
    **dict.fromkeys(("ones", "new_ones"), partial(_filled, 1)),
    **dict.fromkeys(("full", "new_full", "full_like", "scalar_tensor"), partial(_filled, None)),
    **dict.fromkeys(("reshape", "view"), _reshape),
    **dict.fromkeys(("flatten", "squeeze"), partial(_as_recorded, "reshape")),
    **dict.fromkeys(("expand", "expand_as"), partial(_as_recorded, "broadcast_to")),
    **{"div": _div, "softplus": _softplus, "where": _where, "to": _to, "var": _var, "cat": _cat},
    **{"clamp": _clamp, "clamp_min": _clamp, "transpose": _transpose, "getitem": _getitem, "slice": _slice},
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "reciprocal": lambda x: _elementwise("div", 1, x),
    "square": lambda x: _elementwise("pow", x, 2),
    "matmul": lambda x, other: apply("matmul", *promoted("matmul", [x, other])),
    "outer": lambda x, vec2: apply("outer", *promoted("mul", [x, vec2])),
    "trace": lambda x: apply("trace", accumulated("trace", x, None)),
    "diag": lambda x, diagonal=0: _diagonal(len(ranked(tensor(x))), x, diagonal),
    **dict.fromkeys(("diagonal", "diagonal_copy"), partial(_diagonal, 2)),
    "diag_embed": partial(_diagonal, 1),
    "t": lambda x: apply("transpose", tensor(x)),
    "mT": lambda x: _transpose(x, -2, -1),
    "permute": partial(_along_axes, "transpose"),
    "flip": partial(_along_axes, "flip"),
    "unsqueeze": lambda x, dim: with_ones(tensor(x), whole(dim)),
    "select": lambda x, dim, index: apply("take", tensor(x), *whole(index), axis=whole(dim)),
    "constant_pad_nd": _constant_pad_nd,
    "lift_fresh_copy": tensor,
    **TENSOR_READERS,
}
