"""What the names in a rule's text mean to the judge: NumPy's functions, on operands that were given one type."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np
import scipy.special

from experiments.text import matrices, tensors
from experiments.text.axes import FUNCTIONS, ON_VECTORS, PER_AXIS, Vector, on_vectors
from experiments.text.values import (
    BOOL,
    DOMAIN,
    INTEGER,
    REAL,
    AbstainError,
    Type,
    Value,
    converted,
    each,
    holds,
    moved,
    number,
    result,
    stored,
    typed,
    unified,
)

Function = Callable[..., Any]
# The language's names for what NumPy calls otherwise.
_ALIASES = {
    **{"sub": "subtract", "mul": "multiply", "div": "divide", "floordiv": "floor_divide", "neg": "negative"},
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal", "ne": "not_equal"},
    **{"xor": "bitwise_xor", "shl": "left_shift", "shr": "right_shift", "tmod": "fmod", "fabs": "absolute"},
    "bitwise_not": "invert",
    **{"round": "rint", "around": "rint", "sigmoid": "expit", "nnz": "count_nonzero", "amin": "min", "amax": "max"},
    **{"astype": "cast", "concat": "concatenate", "permute_dims": "transpose", "flatten": "ravel", "identity": "eye"},
}
_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
_ON_BOOLS = {*_COMPARISONS, "bitwise_and", "bitwise_or", "bitwise_xor", "invert", "minimum", "maximum"}
_DIVISIONS = {"divide", "floor_divide", "remainder", "fmod"}
_SMOOTH = {"add", "subtract", "multiply", "negative", "absolute", "square", "minimum", "maximum"}
# NumPy computes these on Python's own numbers. Any other function of reals goes through float64.
_EXACT = {*_ON_BOOLS, *_DIVISIONS, *_SMOOTH, "sign", "floor", "ceil", "rint", "left_shift", "right_shift", "power"}
# Powers and shifts of unbounded numbers are computed up to this.
_LARGEST_EXPONENT = 300
# Arrays of objects are slow, so none has more elements than this.
MOST_ELEMENTS = 600
# A formula is run for no more elements than this, since Python calls it for each.
_MOST_CALLS = 20
# A rough real this near to 0 may be on the wrong side of a pole.
_NEAR_ZERO = 1e-6
# float64 keeps no digits of a difference between rough reals beyond this.
_LARGEST_ROUGH = 1e4


def _elementwise(ufunc: Any, *given: Value) -> Value:
    name = ufunc.__name__
    operands = unified(given, takes_bools=name in _ON_BOOLS)
    type_, arrays = operands[0].type, [operand.array for operand in operands]
    if type_ and type_.kind == "float":
        if name in ("minimum", "maximum"):
            _check_zeros(*arrays)
        # A power is left to see the layout of its operands, as it does in a user's program.
        found = ufunc(*arrays) if name == "power" else ufunc(*(array.copy() for array in arrays))
    elif name not in _EXACT or (name == "power" and type_ is REAL and any(y % 1 for y in arrays[1].flat)):
        return _roughly(ufunc, operands)
    else:
        if name not in _SMOOTH and any(operand.rough for operand in operands):
            raise AbstainError
        found = _exactly(ufunc, type_, arrays)
    if name in _COMPARISONS and type_ is None and not any(operand.sized for operand in operands):
        # Literals are compared in the domain.
        numbers = [x for operand in operands for x in (*operand.steps, *operand.array.flat)]
        if not holds(DOMAIN.get(), numbers):
            raise AbstainError
    if name in _COMPARISONS or name.startswith("is"):
        return Value(np.asarray(found, dtype=bool), BOOL)
    return result(found, operands)


def _exactly(ufunc: Any, type_: Type | None, arrays: list[Any]) -> Any:
    name, last = ufunc.__name__, list(arrays[-1].flat)
    is_unbounded = arrays[0].dtype == object
    is_counted = name == "power" or (name.endswith("shift") and is_unbounded)
    if name == "invert" and type_ is None and DOMAIN.get() is BOOL:
        # There the language reads `~1` as `~True`.
        raise AbstainError
    if name in _DIVISIONS and 0 in last:
        raise AbstainError
    if is_counted and is_unbounded and any(abs(y) > _LARGEST_EXPONENT for y in last):
        raise AbstainError
    is_fractional = type_ is REAL or (type_ is None and DOMAIN.get().kind in ("real", "float"))
    if is_counted and any(y < 0 for y in last) and not (name == "power" and is_fractional):
        raise AbstainError
    if type_ is None and DOMAIN.get() is REAL and (name == "divide" or (name == "power" and min(last, default=0) < 0)):
        arrays = [each(Fraction, arrays[0]), *arrays[1:]]
    if name == "rint":
        return each(round, arrays[0]) if is_unbounded else arrays[0]
    if name == "fmod" and is_unbounded:
        return each(lambda x, y: x - y * int(Fraction(x) / Fraction(y)), *arrays)
    return ufunc(*arrays)


def _roughly(function: Function, operands: list[Value]) -> Value:
    if operands[0].type is not REAL:
        raise AbstainError
    arrays = [operand.array.astype(np.float64) for operand in operands]
    # The inverse sine and cosine end at -1 and 1.
    rough = (np.abs(array)[..., None] for array, operand in zip(arrays, operands, strict=True) if operand.rough)
    if any(np.isclose(array, (0, 1), 0, _NEAR_ZERO).any() for array in rough):
        raise AbstainError
    found = function(*arrays)
    if not (np.abs(found) < _LARGEST_ROUGH).all():
        raise AbstainError
    return result(found, operands, rough=True)


def _check_zeros(*arrays: Any) -> None:
    """The language puts -0.0 below 0.0, and NumPy leaves their order open."""
    signs = {bool(np.signbit(x)) for array in arrays for x in array.flat if x == 0}
    if len(signs) > 1:
        raise AbstainError


def _along(function: Function, x: Value, axis: Any, keepdims: Any, name: str, is_scan: bool) -> Value:
    """A reduction or a scan. Lanes are made contiguous, so that the order of a sum does not depend on the layout."""
    [x] = unified([x], takes_bools=name not in ("sum", "cumsum", "mean", "var"))
    if is_scan and axis is None:
        x, axis = moved(np.ravel, x), 0
    axes = tuple(range(x.array.ndim)) if axis is None else _sizes(axis, least=None)
    axes = tuple(sorted(np.lib.array_utils.normalize_axis_tuple(axes, x.array.ndim)))
    turned = np.moveaxis(x.array, axes, range(-len(axes), 0))
    kept = turned.shape[: turned.ndim - len(axes)]
    lanes = turned.reshape(*kept, int(np.prod(turned.shape[len(kept) :]))).copy()
    is_float = bool(x.type and x.type.kind == "float")
    if is_float and ("min" in name or "max" in name):
        _check_zeros(lanes)
    if name in ("mean", "var") and (x.type is None or not lanes.shape[-1]):
        raise AbstainError
    if x.rough and name in ("sort", "argsort"):
        raise AbstainError
    found = np.asarray(function(lanes, axis=-1), dtype=object if lanes.dtype == object else None)
    if is_scan:
        found = np.moveaxis(found, -1, axes[0])
    elif keepdims:
        found = np.expand_dims(found, axes)
    if name == "argsort" and x.type is None:
        raise AbstainError
    return _count(found) if name in ("count_nonzero", "argsort") else result(found, [x])


def _reduction(name: str, **options: Any) -> Function:
    function = partial(getattr(np, name), **options)

    def reduce(x: Any, axis: Any = None, keepdims: Any = False) -> Value:
        if not isinstance(x, Value):
            x = _gathered(x)
            if name in ("min", "max") and not x.array.size:
                raise AbstainError
        operand = converted(x, BOOL) if name in ("any", "all", "count_nonzero") else x
        return _along(function, operand, axis, keepdims, name, is_scan=False)

    return reduce


def _gathered(elements: Iterable[Value]) -> Value:
    """The elements that a formula gives, as a vector. One that reads out of range is undefined, not ill-formed."""
    try:
        found = list(elements)
    except (IndexError, ValueError):
        raise AbstainError from None
    if not found:
        return Value(np.zeros(0, dtype=object), None)
    return moved(lambda *arrays: np.stack(arrays), *found)


def _fromfunction(element: Function, shape: Any) -> Value:
    sizes = _sizes(shape)
    if not 0 < np.prod(sizes) <= _MOST_CALLS:
        # Nothing tells the type of no elements.
        raise AbstainError
    flat = _gathered(element(*(number(at, sized=True) for at in index)) for index in np.ndindex(sizes))
    return replace(flat, array=flat.array.reshape(sizes))


def _range(*bounds: Value) -> list[Value]:
    numbers = range(*bounds)
    if len(numbers) > _MOST_CALLS:
        raise AbstainError
    return [number(at, sized=True) for at in numbers]


def _scan(name: str, function: Function, default: int | None = None) -> Function:
    return lambda x, axis=default: _along(function, x, axis, False, name, is_scan=True)


def _count(array: Any, dtype: Type | None = None) -> Value:
    if np.size(array) > MOST_ELEMENTS:
        raise AbstainError
    return converted(Value(stored(array, INTEGER), INTEGER), dtype or DOMAIN.get().counting)


def _sizes(shape: Any, least: int | None = 0) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    if least is not None and any(size < least for size in sizes):
        raise ValueError("a size is negative")
    return sizes


def _reshape(x: Value, *shape: Any) -> Value:
    given = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
    # Only a written -1 is a wildcard.
    _sizes([size for size in given if size.sized or size.steps])
    return moved(lambda array: array.reshape(_sizes(given, least=-1)), x)


def _subscript(x: Value, item: Any) -> Value:
    items = tuple(map(tensors.index_of, item if isinstance(item, tuple) else (item,)))
    return moved(lambda array: tensors.in_range(lambda *parts: array[parts], *items), x)


def _full(shape: Any, value: Value, dtype: Type | None = None) -> Value:
    value = converted(value, dtype) if dtype else value
    return replace(value, array=np.broadcast_to(value.array, _sizes(shape)).copy())


def _like(fill: int, x: Value) -> Value:
    return _full(x.array.shape, number(fill), x.type)


def _where(condition: Value, x: Value, y: Value) -> Value:
    return moved(partial(np.where, converted(condition, BOOL).array), x, y)


def _pad(x: Value, before: Value, after: Value, value: Value | None = None, axis: Any = 0) -> Value:
    def pad(array: Any, fill: Any) -> Any:
        turned = np.moveaxis(array, operator.index(axis), 0)
        ends = [np.full((size, *turned.shape[1:]), fill.item(), array.dtype) for size in _sizes((before, after))]
        return np.moveaxis(np.concatenate([ends[0], turned, ends[1]]), 0, operator.index(axis))

    return moved(pad, x, number(0) if value is None else value)


def _set_slice(x: Value, block: Value, *given: Value) -> Value:
    def write(whole: Any, part: Any) -> Any:
        offsets = _sizes(given) + (0,) * (whole.ndim - len(given))
        region = tuple(slice(at, at + size) for at, size in zip(offsets, part.shape, strict=True))
        if any(span.stop > room for span, room in zip(region, whole.shape, strict=True)):
            raise ValueError("the block does not fit")
        whole = whole.copy()
        whole[region] = part
        return whole

    return moved(write, x, block)


def _product(function: Function, *operands: Value) -> Value:
    return moved(function, *operands, takes_bools=False)


def _logical(ufunc: Any) -> Function:
    return lambda *operands: Value(np.asarray(ufunc(*(converted(x, BOOL).array for x in operands))), BOOL)


def _tdiv(x: Value, y: Value) -> Value:
    x, y = unified([x, y], takes_bools=False)
    if x.type and x.type.kind == "float":
        return result(np.trunc(x.array / y.array), [x])
    if x.rough or y.rough:
        raise AbstainError
    return result(
        each(lambda a, b: int(Fraction(a) / Fraction(b)), x.array.astype(object), y.array.astype(object)), [x, y]
    )


def _softmax(x: Value, axis: Any = -1) -> Value:
    if x.type is not REAL:
        # In floats the result depends on a shift that the language leaves open.
        raise AbstainError
    grown = _call("exp", x)
    total = _FUNCTIONS["sum"](grown, axis, keepdims=True)
    return _roughly(np.divide, [grown, total])


def _logsumexp(x: Value, axis: Any = None, keepdims: Any = False) -> Value:
    if x.type is not REAL or not x.array.ndim:
        raise AbstainError
    return _roughly(partial(scipy.special.logsumexp, axis=_optional(axis), keepdims=bool(keepdims)), [x])


def _softplus(x: Any) -> Any:
    return np.logaddexp(np.zeros_like(x), x)


def _fits(y: Value, x: Value) -> Value:
    inner, outer = y.array.shape[::-1], x.array.shape[::-1]
    fits = len(inner) <= len(outer) and all(a in (1, b) for a, b in zip(inner, outer, strict=False))
    return Value(np.asarray(fits), BOOL)


def _shape(x: Value) -> Vector:
    return Vector.of(x.array.shape)


def _call(name: str, *operands: Any) -> Value:
    value: Value = function_named(name)(*operands)
    return value


def _optional(axes: Any) -> Any:
    return None if axes is None else _sizes(axes, least=None)


_FUNCTIONS: dict[str, Function] = {
    **tensors.FUNCTIONS,
    **matrices.FUNCTIONS,
    **FUNCTIONS,
    "cast": converted,
    "rsqrt": lambda x: _call("reciprocal", _call("sqrt", x)),
    "std": lambda x, *axis, **options: _call("sqrt", _FUNCTIONS["var"](x, *axis, **options)),
    "norm": lambda x, **options: _call("sqrt", _FUNCTIONS["sumsq"](x, **options)),
    "logsumexp": _logsumexp,
    "where": _where,
    "tdiv": _tdiv,
    "relu": lambda x: _call("maximum", _call("multiply", x, number(1)) if x.type is BOOL else x, number(0)),
    "clip": lambda x, lo, hi: _call("minimum", _call("maximum", *unified([x, lo, hi], True)[:2]), hi),
    "reciprocal": lambda x: _call("divide", number(1), x),
    "softplus": lambda x: _elementwise(_softplus, x),
    **{f"logical_{op}": _logical(getattr(np, f"logical_{op}")) for op in ("and", "or", "xor", "not")},
    **{name: _reduction(name) for name in ("prod", "mean", "var", "min", "max", "any", "all", "count_nonzero")},
    "sum": _reduction("sum", initial=0),
    "sumsq": lambda x, *axis, **options: _FUNCTIONS["sum"](_call("square", x), *axis, **options),
    "cumsum": _scan("cumsum", np.cumsum),
    "cumprod": _scan("cumprod", np.cumprod),
    "softmax": _softmax,
    "cummin": _scan("cummin", np.minimum.accumulate),
    "cummax": _scan("cummax", np.maximum.accumulate),
    "sort": _scan("sort", partial(np.sort, stable=True), -1),
    "argsort": _scan("argsort", partial(np.argsort, stable=True), -1),
    **{name: partial(_product, getattr(np, name)) for name in ("matmul", "dot", "outer", "trace")},
    **{name: partial(moved, getattr(np, name)) for name in ("ravel", "diag")},
    "transpose": lambda x, axes=None: moved(partial(np.transpose, axes=_optional(axes)), x),
    "flip": lambda x, axis=None: moved(partial(np.flip, axis=_optional(axis)), x),
    "reshape": _reshape,
    "broadcast_to": lambda x, shape: moved(partial(np.broadcast_to, shape=_sizes(shape)), x),
    "concatenate": lambda parts, axis=0: moved(lambda *xs: np.concatenate(xs, operator.index(axis)), *parts),
    "pad": _pad,
    "set_slice": _set_slice,
    "fromfunction": _fromfunction,
    "range": _range,
    "full": _full,
    "zeros": lambda shape, dtype=None: _full(shape, number(0), dtype or DOMAIN.get()),
    "ones": lambda shape, dtype=None: _full(shape, number(1), dtype or DOMAIN.get()),
    "zeros_like": partial(_like, 0),
    "ones_like": partial(_like, 1),
    "eye": lambda *sizes, dtype=None: _count(np.eye(*_sizes(sizes), dtype=int), dtype or DOMAIN.get()),
    "arange": lambda size, dtype=None: _count(np.arange(*_sizes(size)), dtype),
    "shape": _shape,
    "ndim": lambda x: number(x.array.ndim, sized=True),
    "len": lambda x: _shape(x)[0],
    "fits": _fits,
}


@cache
def function_named(name: str) -> Function:
    """Raises AttributeError for a name that the judge does not know."""
    name = _ALIASES.get(name, name)
    on_arrays = _on_arrays(name)

    def on_either(*operands: Any, **options: Any) -> Any:
        is_per_axis = any(isinstance(x, PER_AXIS) for x in operands[: None if name == "where" else 1 + is_binary])
        return on_vectors(name, *operands) if is_per_axis else on_arrays(*operands, **options)

    # The second operand of a reduction is its axes.
    is_binary = name not in _FUNCTIONS
    return on_either if name in ON_VECTORS else on_arrays


def _on_arrays(name: str) -> Function:
    if name in _FUNCTIONS:
        return _FUNCTIONS[name]
    ufunc = getattr(np, name, None) or getattr(scipy.special, name)
    if not isinstance(ufunc, np.ufunc):
        raise AttributeError(name)
    return partial(_elementwise, ufunc)


def _attribute(x: Value, name: str) -> Any:
    """`x.T` and `x.shape` are values, and any other attribute is a method."""
    if name in ("T", "mT", "shape", "ndim"):
        return function_named({"T": "transpose", "mT": "matrix_transpose"}.get(name, name))(x)
    return partial(function_named(name), x)


def _negated(x: Value) -> Value:
    """A minus sign is part of a literal."""
    if x.type is None and x.array.ndim == 0 and not x.steps and not x.sized:
        return number(-x.array.item())
    return _call("negative", x)


def _operator(name: str) -> Function:
    return lambda *operands: _call(name, *operands)


_OPERATORS = {
    **{name: name for name in ("add", "sub", "mul", "floordiv", "mod", "pow", "matmul", "xor")},
    **{name: name for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{
        "truediv": "div",
        "and": "bitwise_and",
        "or": "bitwise_or",
        "lshift": "shl",
        "rshift": "shr",
        "invert": "invert",
    },
}
_METHODS: dict[str, Function] = {
    **{f"__{method}__": _operator(name) for method, name in _OPERATORS.items()},
    **{"__neg__": _negated, "__pos__": lambda x: x, "__getitem__": _subscript, "__getattr__": _attribute},
}


# Python's operators are these functions too, so that it runs a rule's text as it stands.
for _method, _function in _METHODS.items():
    setattr(Value, _method, _function)
    for _class in PER_AXIS:
        setattr(_class, _method, {"__neg__": _operator("neg"), "__getitem__": Vector.picked}.get(_method, _function))


def passed(argument: Value) -> Value:
    """An argument of a `def`. A literal has no neighbour there, and so takes the domain."""
    return argument if isinstance(argument, PER_AXIS) or argument.type else typed(argument, DOMAIN.get())
