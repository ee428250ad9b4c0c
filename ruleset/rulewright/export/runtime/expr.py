"""A value of an engine's graph in the words of the rule language, with all that is known about it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rulewright.export.runtime.dims import (
    DeclinedError,
    Dim,
    Shape,
    Size,
    at_most,
    broadcast,
    plus,
    quotient,
    ranked,
    same_shape,
    same_size,
    settled,
    slice_extent,
    static,
    static_shape,
    times,
    unite,
    unknown_shape,
)
from rulewright.export.runtime.spans import Span, is_total, span_of, span_of_type, span_of_value
from rulewright.export.runtime.values import FOLD_LIMIT, Value, as_type, fold, is_float, only_element

COMPARISONS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
REDUCTIONS = frozenset({"sum", "prod", "mean", "variance", "min", "max", "sumsq", "nnz", "any", "all"})
SCANS = frozenset({"cumsum", "cumprod", "cummin", "cummax", "sort", "argsort", "softmax"})
STRUCTURES = frozenset(
    {"matmul", "outer", "trace", "transpose", "reshape", "broadcast_to", "flip", "diag", "concat", "pad"}
    | {"set_slice", "slice", "take", "eye", "arange"}
)
LEAVES = frozenset({"input", "constant", "size"})


@dataclass(eq=False, repr=False)
class Expr:
    """An operator on `args`, an `input` that no rule looks inside, a `constant`, or a `size` used as a number.

    `source` is the engine's own value, and is None for what has yet to be written. `sizes` are the operands that are
    sizes. `holds` lists the elements of a value that is made of sizes, such as a shape.
    """

    op: str
    args: tuple[Expr, ...]
    dtype: str
    shape: Shape
    axis: tuple[int, ...] | None = None
    keepdims: bool = False
    sizes: tuple[Dim | None, ...] = ()
    source: Any = None
    # The operands of `source`, which need not be `args`.
    inputs: tuple[Expr, ...] = ()
    # Other ways to read the same value, such as `x ** 2` for `x * x`.
    readings: list[Expr] = field(default_factory=list)
    is_constant: bool = False
    value: Value | None = None
    fill: Value | None = None
    holds: tuple[Dim, ...] | None = None
    # The value whose shape this is, which helps when its rank is unknown.
    shape_of: Expr | None = None
    span: Span = field(default_factory=Span)
    defined: bool = True
    # Equal for two expressions that compute the same thing in the same way.
    key: bytes = b""

    @property
    def rank(self) -> int:
        return len(ranked(self.shape))

    @property
    def is_elementwise(self) -> bool:
        return not any(self.op in family for family in (LEAVES, REDUCTIONS, SCANS, STRUCTURES))


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()


def unknown(dtype: str, shape: Shape, defined: bool = True) -> Expr:
    """A value of which only the type and shape are known."""
    return Expr("input", (), dtype, shape, span=span_of_type(dtype), defined=defined, key=_digest(Size()))


def constant(value: Value, dtype: str) -> Expr:
    made = Expr("constant", (), dtype, value.shape, is_constant=True)
    _know_value(made, value)
    made.key = _digest(dtype, value.shape, value.tobytes() if value.size <= 1024 else Size())
    return made


def number(value: Any, dtype: str) -> Expr:
    return constant(as_type(value, dtype), dtype)


def size_as_number(dim: Dim, dtype: str) -> Expr:
    dim = settled(dim)
    if isinstance(dim, int):
        return replace(number(dim, dtype), holds=(dim,))
    span = Span(0) if at_most(0, dim) and is_float(dtype) else span_of_type(dtype)
    return Expr("size", (), dtype, (), sizes=(dim,), holds=(dim,), span=span, key=_digest(dim, dtype))


def _know_value(expr: Expr, value: Value) -> None:
    expr.value, expr.fill = value, only_element(value)
    # The same number means different things in integer types of different widths.
    expr.span = span_of_value(value) if "#" not in expr.dtype or is_float(expr.dtype) else Span()
    expr.defined = bool(np.isfinite(value).all())
    if value.dtype.kind == "i" and value.ndim <= 1 and value.size <= 64:
        expr.holds = tuple(value.ravel().tolist())


def make(
    op: str,
    *args: Expr,
    axis: Sequence[int] | None = None,
    keepdims: bool = False,
    sizes: Sequence[Dim | None] = (),
    dtype: str = "",
) -> Expr:
    """An operator on operands, with its type, shape and facts."""
    source = args[-1].dtype if args else dtype
    dtype = dtype or ("bool" if op in COMPARISONS or op in ("isnan", "isfinite") else source)
    axes = None if axis is None else normal_axes(op, args[0].shape, axis)
    made = Expr(op, args, dtype, (), axes, keepdims, tuple(None if dim is None else settled(dim) for dim in sizes))
    try:
        made.shape = _shape_of(made)
    except (DeclinedError, IndexError):
        made.shape = unknown_shape()
    made.key = _digest(op, [arg.key for arg in args], axes, keepdims, made.sizes, dtype)
    spans = [arg.span for arg in args]
    made.span = span_of(op, spans, dtype, len(args) == 2 and args[0].key == args[1].key)
    made.defined = all(arg.defined for arg in args) and is_total(op, spans, source, dtype)
    made.is_constant = all(arg.is_constant for arg in args) and not any(isinstance(d, Size) for d in made.sizes)
    _find_value(made, source)
    if made.holds is None and args and all(arg.holds is not None for arg in args):
        made.holds = _sizes_held(made, [arg.holds or () for arg in args])
    return made


def shape_vector(expr: Expr) -> Expr:
    """The shape of `expr`, as a value."""
    holds = ranked(expr.shape) if isinstance(expr.shape, tuple) else None
    vector = unknown("int64", (Size() if holds is None else len(holds),))
    return replace(vector, holds=holds, shape_of=expr, span=Span(0, vector.span.high))


def converted(expr: Expr, dtype: str) -> Expr:
    return expr if expr.dtype == dtype else make("cast", expr, dtype=dtype)


def normal_axes(op: str, shape: Shape, axis: Sequence[int]) -> tuple[int, ...] | None:
    """At a known rank axes count from 0, and None means all of them, or for `transpose` their reversal."""
    if not isinstance(shape, tuple):
        return tuple(axis)
    rank = len(shape)
    if not all(-rank <= at < rank for at in axis):
        raise DeclinedError("there is no such axis")
    axes = tuple(at % rank for at in axis)
    if op == "transpose":
        return None if axes == tuple(range(rank))[::-1] else axes
    whole = (op in REDUCTIONS or op == "flip") and sorted(axes) == list(range(rank))
    return None if whole else tuple(sorted(axes))


def axes_of(expr: Expr) -> tuple[int, ...]:
    """The axes of an operator, spelled out."""
    if expr.axis is not None:
        return expr.axis
    return tuple(range(expr.args[0].rank))[:: -1 if expr.op == "transpose" else 1]


def _find_value(made: Expr, source: str) -> None:
    op, args, shape = made.op, made.args, static_shape(made.shape)
    values = [arg.value for arg in args if arg.value is not None]
    fills = [arg.fill for arg in args if arg.fill is not None]
    found = None
    if args and len(values) == len(args) and shape is not None and np.prod(shape) <= FOLD_LIMIT:
        if made.is_elementwise:
            found = fold(op, values, source, made.dtype)
        elif op in ("reshape", "transpose"):
            found = values[0].reshape(shape) if op == "reshape" else values[0].transpose(made.axis)
    if found is not None:
        _know_value(made, found)
    elif op in ("zeros_like", "ones_like"):
        made.fill, made.defined = as_type(op == "ones_like", made.dtype), True
    elif op in ("reshape", "transpose", "broadcast_to", "flip", "slice", "take"):
        made.fill = args[0].fill
    elif op in ("cast", "neg") and fills:
        made.fill = fold(op, fills, source, made.dtype)
    if op in ("mean", "variance"):
        whole = args[0].shape
        made.defined &= isinstance(whole, tuple) and all(at_most(1, whole[at]) for at in axes_of(made))


def _sizes_held(made: Expr, parts: list[tuple[Dim, ...]]) -> tuple[Dim, ...] | None:
    """Follow sizes through the arithmetic with which programs put a shape together."""
    op, given = made.op, made.sizes
    if any(isinstance(dim, Size) for dim in given) or not isinstance(made.shape, tuple) or made.rank > 1:
        return None
    if op == "cast":
        wide = made.dtype in ("int32", "int64", "float32", "float64") and not is_float(made.args[0].dtype)
        return parts[0] if wide else None
    if op in ("reshape", "concat"):
        return tuple(dim for part in parts for dim in part)
    if op in ("slice", "take"):
        bounds: list[Any] = list(given)
        return parts[0][slice(*bounds)] if op == "slice" else (parts[0][static(given[0])],)
    if op in ("add", "sub", "mul") and len(parts[0]) == len(parts[1]):
        pairs = zip(*parts, strict=True)
        return tuple(times(a, b) if op == "mul" else plus(a, b, 1 if op == "add" else -1) for a, b in pairs)
    return None


def _shape_of(made: Expr) -> Shape:
    op, sizes = made.op, [dim for dim in made.sizes if dim is not None]
    if made.is_elementwise:
        return broadcast(arg.shape for arg in made.args)
    if op in ("broadcast_to", "eye", "arange") or (op == "reshape" and -1 not in sizes):
        return tuple(sizes)
    if op in SCANS or op in ("flip", "set_slice"):
        return made.args[0].shape
    if op in REDUCTIONS and made.axis is None and not made.keepdims:
        return ()
    if op == "reshape":
        count = times(*made.args[0].shape) if isinstance(made.args[0].shape, tuple) else Size()
        return tuple(quotient(count, times(*(d for d in sizes if d != -1))) if dim == -1 else dim for dim in sizes)
    x, *others = (ranked(arg.shape) for arg in made.args)
    match op:
        case "matmul":
            return _product_shape(x, others[0])
        case "outer":
            return times(*x), times(*others[0])
        case "trace":
            return x[2:]
        case "transpose":
            return tuple(x[at] for at in axes_of(made))
        case "diag":
            return x * 2 if len(x) == 1 else (x[0] if at_most(*x) else x[1] if at_most(x[1], x[0]) else Size(),)
    axes = axes_of(made)
    if op in REDUCTIONS:
        return tuple(1 if at in axes else dim for at, dim in enumerate(x) if made.keepdims or at not in axes)
    return (*x[: axes[0]], *_along(made, x[axes[0]]), *x[axes[0] + 1 :])


def _product_shape(a: tuple[Dim, ...], b: tuple[Dim, ...]) -> Shape:
    return (*ranked(broadcast([a[:-2], b[:-2]])), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def _along(made: Expr, length: Dim) -> list[Dim]:
    """What becomes of the one axis that `concat`, `pad`, `slice` or `take` acts on."""
    if made.op == "slice":
        try:
            return [slice_extent(length, *made.sizes)[2]]
        except DeclinedError:
            return [Size()]
    more = [ranked(arg.shape)[axes_of(made)[0]] for arg in made.args[1:]] if made.op == "concat" else made.sizes
    for dim in more:
        length = plus(length, dim or 0)
    return [] if made.op == "take" else [length]


def unite_operands(expr: Expr) -> None:
    """Record which sizes must be equal for an operator of the program to run."""
    shapes = [arg.shape for arg in expr.args if isinstance(arg.shape, tuple) and arg.shape]
    if expr.op == "matmul" and len(shapes) == 2:
        unite(shapes[0][-1], shapes[1][-2:][0])
    if expr.op == "concat" and len(shapes) == len(expr.args):
        for shape in shapes[1:]:
            for at, pair in enumerate(zip(shapes[0], shape, strict=False)):
                if at not in axes_of(expr):
                    unite(*pair)


def with_ones(expr: Expr, inserted: Sequence[int]) -> Expr:
    """`expr` with axes of size 1 at these positions of the result."""
    rank, dims = expr.rank + len(inserted), iter(ranked(expr.shape))
    new = {at % rank for at in inserted}
    return make("reshape", expr, sizes=[1 if at in new else next(dims) for at in range(rank)])


def moved_ones(expr: Expr) -> tuple[list[int], list[int]] | None:
    """For a `reshape` that only drops and inserts axes of size 1: where they are in its operand, and in its result."""
    if not isinstance(expr.shape, tuple) or not isinstance(expr.args[0].shape, tuple):
        return None
    old, new = ranked(expr.args[0].shape), ranked(expr.shape)
    if not same_shape(tuple(d for d in old if d != 1), tuple(d for d in new if d != 1)):
        return None
    dropped, inserted, i, j = [], [], 0, 0
    while i < len(old) or j < len(new):
        if i < len(old) and j < len(new) and same_size(old[i], new[j]):
            i, j = i + 1, j + 1
        elif i < len(old) and old[i] == 1:
            dropped.append(i)
            i += 1
        else:
            inserted.append(j)
            j += 1
    return dropped, inserted


def postorder(root: Expr) -> Iterator[Expr]:
    """The nodes of `root` that have no source yet, operands first. Nothing below a known value is needed."""
    seen, stack = set(), [(root, False)]
    while stack:
        node, finished = stack.pop()
        if finished:
            yield node
        elif node not in seen and node.source is None:
            seen.add(node)
            stack.append((node, True))
            stack += [(arg, False) for arg in reversed(node.args) if node.value is None]
