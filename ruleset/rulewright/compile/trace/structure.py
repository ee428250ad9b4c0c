"""Calls that make, copy and join arrays, as terms."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rulewright.compile.dims import flattened
from rulewright.compile.forms import Form, form_of, term_type
from rulewright.compile.trace.call import Call
from rulewright.compile.trace.elementwise import converted, typed
from rulewright.compile.trace.sizes import as_dim, as_shape, with_ones
from rulewright.compile.trace.tracer import ArrayTracer, Tracer, as_tracer, traced
from rulewright.ir.dtypes import REAL, DType
from rulewright.ir.sizes import mul
from rulewright.ir.term import Term
from rulewright.ops import Op
from rulewright.ops.build import NONE, apply, joined, reshaped, stretched


def new_array(term: Term, dtype: Any) -> Tracer:
    if term.flaw or term.dtype is REAL:
        raise NotImplementedError
    return traced(term, Form(np.ndarray, np.dtype(dtype), term.shape))


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tracer:
    dtype = np.dtype(as_tracer(fill_value).form.dtype if dtype is None else dtype)
    return copy(new_array(stretched(typed(fill_value, term_type(dtype)), as_shape(shape)), dtype))


def filled(value: int) -> Callable[..., Tracer]:
    return lambda shape, dtype=None: full(shape, value, float if dtype is None else dtype)


def full_like(a: Tracer, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tracer:
    result = full(a.form.shape if shape is None else shape, fill_value, a.form.dtype if dtype is None else dtype)
    result.buffer.c_order = False
    return result


def filled_like(value: int) -> Callable[..., Tracer]:
    return lambda a, dtype=None, *, shape=None: full_like(a, value, dtype, shape=shape)


def eye(N: Any, M: Any = None, *, dtype: Any = float) -> Tracer:
    element = term_type(np.dtype(dtype))
    return new_array(apply("eye", as_dim(N), as_dim(N if M is None else M), dtype=element), dtype)


def identity(n: Any, dtype: Any = float) -> Tracer:
    return eye(n, dtype=dtype)


def copy(a: Tracer) -> Tracer:
    if not a.form.is_array:
        return a
    result = new_array(a.term, a.form.dtype)
    result.buffer.c_order = True
    return result


def copy_in_own_order(a: Any) -> Tracer:
    """`np.copy`, whose second argument is an order where that of `np.array` is a type."""
    return array(a)


def flatten(a: ArrayTracer) -> Tracer:
    return new_array(flattened(a.term), a.form.dtype)


def astype(a: Tracer, dtype: Any, *, copy: bool = True) -> Tracer:
    dtype = np.dtype(dtype)
    if not copy and dtype == a.form.dtype:
        return a
    form = Form(np.ndarray if a.form.is_array else dtype.type, dtype, a.form.shape)
    return traced(typed(a, form.element), form)


def array(a: Any, dtype: Any = None, *, copy: bool | None = True) -> Tracer:
    """`np.array` of a traced value, or of nested lists that hold some."""
    call = Call(np.array, (a, dtype), {})
    if not call.operands or copy is False or (dtype is not None and any(x.form.is_python for x in call.operands)):
        raise NotImplementedError
    form = call.probe()
    if isinstance(a, ArrayTracer) and not copy and form.dtype == a.form.dtype:
        return (
            a
            if a.form.kind is np.ndarray
            else ArrayTracer(a.buffer, Form(np.ndarray, form.dtype, a.form.shape), a.views)
        )

    def nested(part: Any) -> Term:
        if isinstance(part, tuple | list):
            return _stacked([nested(each) for each in part], 0)
        return typed(part, form.element)

    return new_array(nested(a), form.dtype)


def asarray(a: Any, dtype: Any = None) -> Tracer:
    return array(a, dtype, copy=None)


def _stacked(parts: Sequence[Term], axis: int) -> Term:
    shape = parts[0].shape
    if any(part.shape != shape for part in parts):
        raise NotImplementedError
    at = axis % (len(shape) + 1)
    return joined([reshaped(part, (*shape[:at], 1, *shape[at:])) for part in parts], at)


def _parts(result: DType, arrays: Any, widen: Callable[..., Any] = np.asarray) -> list[Term]:
    """The operands of a join, with the axes that `widen` adds to each."""
    if not isinstance(arrays, tuple | list):
        raise NotImplementedError
    tracers = [as_tracer(x) for x in arrays]
    return [reshaped(typed(x, result), with_ones(x.form.shape, widen(x.form.sample()).shape)) for x in tracers]


def concatenate(result: DType, arrays: Any, /, axis: int = 0, *, dtype: Any = None) -> Term:
    return joined(_parts(result, arrays), operator.index(axis))


def stack(result: DType, arrays: Any, axis: int = 0, *, dtype: Any = None) -> Term:
    return _stacked(_parts(result, arrays), operator.index(axis))


def hstack(result: DType, tup: Any) -> Term:
    parts = _parts(result, tup, np.atleast_1d)
    return joined(parts, 0 if len(parts[0].shape) == 1 else 1)


def vstack(result: DType, tup: Any) -> Term:
    return joined(_parts(result, tup, np.atleast_2d), 0)


def column_stack(result: DType, tup: Any) -> Term:
    return joined(_parts(result, tup, lambda x: x if np.ndim(x) > 1 else np.atleast_2d(x).T), 1)


def diff(result: DType, a: Tracer, *, axis: int = -1) -> Term:
    later, earlier = (apply("slice", a.term, *ends, NONE, axis=axis) for ends in ((1, NONE), (NONE, -1)))
    return apply("sub", later, earlier)


def pad(result: DType, array: Tracer, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Term:
    value = typed(constant_values, result)
    if mode != "constant" or value.shape:
        raise NotImplementedError
    x = array.term
    for axis, (before, after) in enumerate(np.broadcast_to(pad_width, (len(x.shape), 2)).tolist()):
        x = apply("pad", x, value, before, after, axis=axis) if before or after else x
    return x


def by_signature(record: Op) -> Callable[..., Term]:
    """The handler for an operator that takes the first parameters of NumPy's function, in the same order."""

    def handler(result: DType, *args: Any, **kwargs: Any) -> Term:
        signature = inspect.signature(getattr(np, record.numpy))
        given = signature.bind(*args, **kwargs).arguments
        operands: list[Term | int] = []
        options: dict[str, Any] = {}
        for parameter, name in zip(record.signature, signature.parameters, strict=False):
            value = given.pop(name, signature.parameters[name].default)
            if parameter.kind == "array":
                operands.append(typed(value, result))
            elif parameter.kind in ("size", "index"):
                operands.append(operator.index(value))
            elif parameter.kind in ("axis", "axes"):
                options["axis"] = operator.index(value) if parameter.kind == "axis" and value is not None else value
            elif name == "keepdims":
                options[name] = value is True
            else:
                raise NotImplementedError
        if given:
            raise NotImplementedError
        return apply(record.name, *operands, **options)

    return handler


def tile(A: ArrayTracer, reps: Any) -> Tracer:
    """Repeats of axes of size 1 are a broadcast."""
    counts = as_shape(reps)
    rank = max(len(counts), A.ndim)
    pairs = list(zip((1,) * (rank - A.ndim) + A.form.shape, [1] * (rank - len(counts)) + counts, strict=True))
    if any(size != 1 and count != 1 for size, count in pairs):
        return new_array(apply("tile", A.term, *counts), A.form.dtype)
    return new_array(stretched(A.term, [mul(size, count) for size, count in pairs]), A.form.dtype)


def repeat(result: DType, a: Tracer, repeats: Any, axis: Any = None) -> Term:
    """Only by one fixed count."""
    if isinstance(repeats, Tracer):
        raise NotImplementedError
    x = flattened(a.term) if axis is None else a.term
    return apply("repeat", x, operator.index(repeats), axis=operator.index(axis or 0))


JOINING: dict[Any, Callable[..., Term]] = {
    getattr(np, handler.__name__): handler for handler in (concatenate, stack, hstack, vstack, column_stack, diff, pad)
}


def scalar(kind: Any) -> Callable[..., Tracer]:
    """`float(x)`, `np.float32(x)` and their like."""

    def handler(x: Tracer, /) -> Tracer:
        form = form_of(kind(1))
        if form is None or form.element is REAL or x.form.shape or (x.form.is_python and form.dtype.kind != "f"):
            raise NotImplementedError
        return traced(converted(x.term, form.element), form)

    return handler
