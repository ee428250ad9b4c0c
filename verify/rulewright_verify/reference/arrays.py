"""Evaluating terms on arrays of exact elements.

Shapes are left to NumPy, not to `ir.shapes`, so that a fault in the shape rules cannot hide from this judge.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from flint import ctx
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from rulewright.errors import IllFormedError, RulewrightError
from rulewright.ir.dtypes import INTEGER, DType
from rulewright.ir.formula import bound_name, formula_in
from rulewright.ir.numbers import coerce
from rulewright.ir.sizes import is_run
from rulewright.ir.term import Term, walk
from rulewright.ops import OPS
from rulewright.ops.build import array_count
from rulewright_verify.reference import by_axis, lanes, matrices, tensors
from rulewright_verify.reference.elements import Array, TooLargeError, array_of, each, element_count
from rulewright_verify.reference.formulas import Reader
from rulewright_verify.reference.reals import PRECISION, UNSURE, Element, Gap
from rulewright_verify.reference.scalars import convert, operations

Sizes: TypeAlias = Mapping[str, int]
# About a second of work, since a formula is read again at each point of its ranges.
_MAX_POINTS = 100_000


def evaluate(
    term: Term, inputs: Mapping[str, Array], sizes: Sizes | None = None, known: dict[Term, Array] | None = None
) -> Array:
    """The value of `term`, or IllFormedError. Elements are numbers, balls, UNDEFINED or UNSURE.

    `inputs` holds an object array for each variable, and `sizes` each size or index that the term uses. `known` keeps
    the values of subterms between calls on the same inputs.
    """
    values = {} if known is None else known
    with ctx.workprec(PRECISION), np.errstate(all="ignore"):
        for node in walk(term, stop=values.__contains__):
            if node not in values:
                try:
                    values[node] = _node(node, [values[arg] for arg in node.args], inputs, sizes or {})
                except (ValueError, IndexError) as error:
                    raise IllFormedError(f"`{OPS[node.op].symbol or node.op}`: {str(error).strip()}") from None
                except OverflowError:
                    raise TooLargeError("a size is too large", "use smaller sizes") from None
    return values[term]


def guard_holds(
    guard: Term | None, inputs: Mapping[str, Array], sizes: Sizes | None = None, known: dict[Term, Array] | None = None
) -> bool:
    """Whether a guard is certainly true. One that is undefined or ill-formed is false."""
    try:
        return guard is None or evaluate(guard, inputs, sizes, known).item() is True
    except IllFormedError:
        return False


def _node(node: Term, args: list[Array], inputs: Mapping[str, Array], sizes: Sizes) -> Array:
    family = OPS[node.op].family
    if node.op == "var":
        return inputs[node.name]
    if node.op in ("size", "index"):
        return array_of([sizes[node.name]])
    if family == "leaf":
        return array_of([node.value if node.op == "literal" else None])
    if node.op == "cast":
        return each(lambda x: convert(x, node.args[0].dtype, node.dtype), *args)
    if node.op == "pow" and node.dtype.is_float and args[0].ndim and not args[1].ndim and args[1].item() in (0.5, -1):
        # NumPy does not take `pow` for an array to these scalar powers.
        table = operations(node.dtype)
        return each(table["sqrt"] if args[1].item() == 0.5 else lambda x: table["div"](1.0, x), args[0])
    if family == "elementwise":
        return each(operations(node.args[-1].dtype)[node.op], *args)
    if family in ("reduction", "scan"):
        result = _reduce(node, args[0]) if family == "reduction" else _scan(node, args[0])
        return each(lambda x: convert(x, INTEGER, node.dtype), result) if OPS[node.op].result == "attrs" else result
    if family == "structure":
        count = array_count(node)
        return STRUCTURE[node.op](node, *args[:count], *map(_size, args[count:]))
    if family == "query":
        return array_of([QUERIES[node.op](node, *args)])
    if node.op == "call":
        return _call(node, args)
    if node.op == "fromfunction":
        return _fromfunction(node, args)
    if node.op == "ill_formed":
        raise IllFormedError(node.name)
    if family == "generic":
        raise RulewrightError("the expression is about any axes", "write its ranks, axes and vectors out")
    raise RulewrightError(f"`{node.name}` is opaque", "evaluate it with NumPy")


def _size(value: Array) -> int | None:
    size = value.item()
    if size is UNSURE:
        raise OverflowError
    if isinstance(size, Gap):
        raise IllFormedError("a size is undefined")
    return None if size is None else int(size)


def _lanes(x: Array, axes: Sequence[int]) -> tuple[list[lanes.Lane], tuple[int, ...]]:
    """The lanes along `axes`, and the shape of the other axes."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = tuple(x.shape[axis] for axis in kept)
    rows = x.transpose(*kept, *sorted(axes)).reshape(math.prod(shape), math.prod(x.shape[axis] for axis in axes))
    return rows.tolist(), shape


def _reduce(node: Term, x: Array) -> Array:
    axes = range(x.ndim) if node.attrs.axis is None else normalize_axis_tuple(node.attrs.axis, x.ndim)
    if node.op in ("min", "max", "argmin", "argmax") and not all(x.shape[axis] for axis in axes):
        raise IllFormedError("there is no min or max of nothing")
    rows, shape = _lanes(x, axes)
    result = array_of((lanes.REDUCTIONS[node.op](row, node.args[0].dtype) for row in rows), shape)
    return np.expand_dims(result, tuple(axes)) if node.attrs.keepdims else result


def _scan(node: Term, x: Array) -> Array:
    axis = normalize_axis_index(node.axis, x.ndim)
    rows, shape = _lanes(x, [axis])
    elements = (element for row in rows for element in lanes.SCANS[node.op](row, node.args[0].dtype))
    return np.moveaxis(array_of(elements, (*shape, x.shape[axis])), -1, axis)


def _matmul(node: Term, a: Array, b: Array) -> Array:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise IllFormedError(f"`@` cannot multiply shapes {a.shape} and {b.shape}")
    rows = np.expand_dims(a, -2) if b.ndim > 1 else a
    columns = np.swapaxes(b, -1, -2) if b.ndim > 1 else b
    if b.ndim > 1:
        columns = np.expand_dims(columns, -3) if a.ndim > 1 else columns
    return _sum_last(each(operations(node.dtype)["mul"], rows, columns), node.dtype)


def _sum_last(x: Array, dtype: DType) -> Array:
    rows, shape = _lanes(x, [x.ndim - 1])
    return array_of((lanes.total(row, dtype) for row in rows), shape)


def _reshape(node: Term, x: Array, *shape: int) -> Array:
    # Only a written -1 is a wildcard. A size that happens to be -1 is negative.
    element_count([size for size, arg in zip(shape, node.args[1:], strict=True) if size != -1 or arg.op != "literal"])
    return x.reshape(shape)


def _broadcast_to(node: Term, x: Array, *shape: int) -> Array:
    element_count(shape)
    return np.broadcast_to(x, shape)


def _diag(node: Term, x: Array) -> Array:
    if x.ndim != 1:
        return np.diag(x)
    zero, positions = coerce(0, node.dtype), range(len(x))
    return array_of((x[i] if i == j else zero for i in positions for j in positions), x.shape * 2)


def _concat(node: Term, *parts: Array) -> Array:
    element_count([sum(part.size for part in parts)])
    return np.concatenate(parts, axis=node.axis)


def _pad(node: Term, x: Array, value: Array, before: int, after: int) -> Array:
    axis = normalize_axis_index(node.axis, x.ndim)
    if value.ndim:
        raise IllFormedError("the value of `pad` must have rank 0")
    ends = [_broadcast_to(node, value, *x.shape[:axis], count, *x.shape[axis + 1 :]) for count in (before, after)]
    return _concat(node, ends[0], x, ends[1])


def _set_slice(node: Term, x: Array, block: Array, *given: int) -> Array:
    offsets = [*given, *[0] * (x.ndim - len(given))]
    spans = list(zip(offsets, block.shape, x.shape, strict=True))
    if not all(0 <= offset <= room - extent for offset, extent, room in spans):
        raise IllFormedError("the block of `set_slice` does not fit")
    result = x.copy()
    region: Any = (*(slice(offset, offset + extent) for offset, extent, _ in spans), ...)
    result[region] = block
    return result


def _subscript(node: Term, x: Array, item: int | slice) -> Array:
    index: Any = (*[slice(None)] * normalize_axis_index(node.axis, x.ndim), item, ...)
    return np.asarray(x[index])


def _eye(node: Term, rows: int, columns: int) -> Array:
    return array_of((coerce(i == j, node.dtype) for i in range(rows) for j in range(columns)), (rows, columns))


STRUCTURE: dict[str, Callable[..., Array]] = {
    **matrices.OPERATORS,
    **tensors.OPERATORS,
    **by_axis.OPERATORS,
    "matmul": _matmul,
    "outer": lambda node, x, y: each(operations(node.dtype)["mul"], x.reshape(-1, 1), y.reshape(1, -1)),
    "trace": lambda node, x: _sum_last(np.diagonal(x), node.dtype),
    "transpose": lambda node, x: np.transpose(x, node.attrs.axis),
    "reshape": _reshape,
    "broadcast_to": _broadcast_to,
    "flip": lambda node, x: np.flip(x, node.attrs.axis) if x.ndim or node.attrs.axis else x,
    "roll": lambda node, x, shift: np.roll(x, shift, node.attrs.axis),
    "diag": _diag,
    "concat": _concat,
    "pad": _pad,
    "set_slice": _set_slice,
    "slice": lambda node, x, *bounds: _subscript(node, x, slice(*bounds)),
    "take": _subscript,
    "eye": _eye,
    "arange": lambda node, count: array_of((convert(i, INTEGER, node.dtype) for i in range(count)), (count,)),
}


def _fits(node: Term, y: Array, x: Array) -> bool:
    return y.ndim <= x.ndim and all(a in (1, b) for a, b in zip(y.shape[::-1], x.shape[::-1], strict=False))


QUERIES: dict[str, Callable[..., Element]] = {
    "ndim": lambda node, x: x.ndim,
    "dim": lambda node, x: x.shape[node.axis],
    "same_shape": lambda node, x, y: x.shape == y.shape,
    "fits": _fits,
}


def _call(node: Term, args: list[Array]) -> Array:
    function = node.function
    given = dict(zip(function.params, args, strict=True))
    bound: dict[Any, Any] = {param: _size(arg) for param, arg in given.items() if param.op != "var"}
    element_count([size for param, size in bound.items() if param.op == "size" and size < 0])
    for param, arg in given.items():
        actual: list[Any] = list(arg.shape)
        for at, dim in enumerate(param.shape):
            if is_run(dim) and arg.ndim >= len(param.shape) - 1:
                end = at + arg.ndim - len(param.shape) + 1
                actual[at:end] = [arg.shape[at:end]]
        pairs = zip(param.shape, actual, strict=False)
        if len(actual) != len(param.shape) or any(
            (dim if isinstance(dim, int) else bound.setdefault(dim, size)) != size for dim, size in pairs
        ):
            raise IllFormedError(f"the arguments of `{function.name}` break its declarations")
    inputs = {param.name: arg for param, arg in given.items()}
    sizes = {dim.name: size for dim, size in bound.items() if not is_run(dim)}
    if not guard_holds(function.condition, inputs, sizes):
        raise IllFormedError(f"the arguments of `{function.name}` break its `if`")
    return evaluate(function.body, inputs, sizes)


def _fromfunction(node: Term, args: list[Array]) -> Array:
    formula, points = formula_in(node), itertools.count()
    pairs = list(zip(formula.params, args, strict=False))
    if any(x.ndim != param.rank for param, x in pairs):
        raise IllFormedError("an array in a formula needs one subscript for each axis")
    given = {param: x if param.op == "var" else _size(x) for param, x in pairs}
    shape: list[Any] = [_size(size) for size in args[len(pairs) :]]
    element_count(shape)

    def spend() -> None:
        if next(points) > _MAX_POINTS:
            raise TooLargeError(f"the ranges of a formula have over {_MAX_POINTS} points", "use smaller sizes")

    reader, names = Reader(spend), [*map(bound_name, range(len(shape)))]
    places = (given | dict(zip(names, index, strict=True)) for index in itertools.product(*map(range, shape)))
    return array_of((reader.value(formula.body, values) for values in places), shape)
