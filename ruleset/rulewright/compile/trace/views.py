"""Indexing, transposing and reshaping, which give views, and assignment, which writes through them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rulewright.compile.forms import Form, count_of, form_of, sizes_of
from rulewright.compile.replay import Method
from rulewright.compile.trace import positions
from rulewright.compile.trace.elementwise import typed
from rulewright.compile.trace.memory import View
from rulewright.compile.trace.opaque import Call, overwrite, with_form
from rulewright.compile.trace.state import current
from rulewright.compile.trace.structure import as_sizes, new_array
from rulewright.compile.trace.tracer import ArrayTracer, Tracer, known, traced, wrap
from rulewright.ir.term import Term
from rulewright.ops.build import NONE, apply, permuted, reshaped, stretched


def _viewed(x: Tracer, view: View) -> Tracer:
    term = view.read(x.term)
    if term.flaw or x.form.kind is not np.ndarray:
        raise NotImplementedError
    return ArrayTracer(x.buffer, replace(x.form, shape=sizes_of(term)), (*x.views, view))


def _overlapping(x: Tracer, term: Term, read_only: bool = False) -> Tracer:
    """A result that may be a view of `x`, through which a write cannot be followed."""
    result = new_array(term, x.form.dtype)
    if x.form.is_array:
        result.buffer.may_overlap(x.buffer)
    result.buffer.read_only |= read_only
    # Only what is certain to be a view is read-only.
    result.buffer.maybe_copy = not read_only
    return result


def _first(call: Call) -> Tracer:
    if len(call.operands) > 1:
        # Whatever else is traced is a size or an axis.
        fixed = {id(x): known(x, "it uses a value as a size or a position") for x in call.operands[1:]}
        call.leaves = [fixed.get(id(leaf), leaf) for leaf in call.leaves]
    if call.operands[0] is not call.args[0] or call.kwargs.keys() & {"order", "copy"}:
        raise NotImplementedError
    first: Tracer = call.operands[0]
    return first


def transpose(call: Call) -> Tracer:
    """Any call that permutes axes. NumPy is asked which way, with an array whose axes all differ in length."""
    x = _first(call)
    order = [size - 2 for size in call.run(lambda x: x.form.sample(tuple(range(2, x.ndim + 2)))).shape]
    back = np.argsort(order).tolist()
    if not order:
        return x
    return _viewed(x, View(lambda whole: permuted(whole, order), lambda whole, part: permuted(part, back)))


def reshape(call: Call) -> Tracer:
    """Any call that keeps the elements in order."""
    x = _first(call)
    flat = call.function in (np.ravel, Method("ravel"))
    if any(isinstance(leaf, str | bytes) for leaf in call.leaves) or x.form.kind is not np.ndarray:
        raise NotImplementedError
    # `ravel` copies some strided arrays of which `reshape` gives a view.
    shows = current().exact or (x.buffer.outside and not current().transformed)
    if flat and shows and not current().layouts.is_c(x.term):
        raise NotImplementedError
    shape = (x.size,) if flat else call.run(lambda x: x.form.sample()).shape
    if flat or [d for d in shape if d != 1] != [d for d in x.shape if d != 1]:
        return _overlapping(x, reshaped(x.term, shape))
    return _viewed(x, View(lambda whole: reshaped(whole, shape), lambda whole, part: reshaped(part, sizes_of(whole))))


def flip(m: Tracer, axis: Any = None) -> Tracer:
    axes = None if axis is None else np.atleast_1d(axis).tolist()
    if not m.form.shape or axes == []:
        raise NotImplementedError
    return _viewed(m, View(lambda x: apply("flip", x, axis=axes), lambda whole, part: apply("flip", part, axis=axes)))


def broadcast_to(array: Tracer, shape: Any) -> Tracer:
    return _overlapping(array, stretched(array.term, as_sizes(shape)), read_only=True)


def diag(v: Tracer) -> Tracer:
    term = apply("diag", v.term)
    return new_array(term, v.form.dtype) if v.ndim == 1 else _overlapping(v, term, read_only=True)


def diagonal(a: Tracer) -> Tracer:
    if a.ndim != 2:
        raise NotImplementedError
    return diag(a)


def same(x: Tracer) -> Tracer:
    """The real part of a real array."""
    return x


def _basic(key: Any, rank: int) -> list[Any] | None:
    """A key as one int or slice an axis, with None for new axes. An advanced index gives None."""
    parts: list[Any] = []
    for part in key if type(key) is tuple else (key,):
        if isinstance(part, Tracer) and not part.form.is_array and not current().varies(part.term):
            part = known(part)
        if type(part) is slice:
            part = slice(*(None if end is None else operator.index(end) for end in (part.start, part.stop, part.step)))
        elif type(part) is int or issubclass(type(part), np.integer):
            part = int(part)
        elif part is not None and part is not ...:
            return None
        parts.append(part)
    rest = [slice(None)] * (rank - sum(part is not None and part is not ... for part in parts))
    at = parts.index(...) if ... in parts else len(parts)
    return parts[:at] + rest + parts[at + 1 :]


def _indexing(parts: Sequence[Any], shape: tuple[int, ...]) -> View:
    along, exact = [part for part in parts if part is not None], current().exact

    def read(x: Term) -> Term:
        for axis, part in reversed(list(enumerate(along))):
            if isinstance(part, int):
                x = apply("take", x, part % sizes_of(x)[axis], axis=axis)
            elif range(sizes_of(x)[axis])[part] != range(sizes_of(x)[axis]):
                ends = (NONE if end is None else end for end in (part.start, part.stop, part.step))
                x = apply("slice", x, *ends, axis=axis)
        if exact and x.shape and x.shape != shape:
            # A reshape would give a new axis another stride, and the loop for a product is chosen by strides.
            key = tuple(None if part is None else slice(None) for part in parts if not isinstance(part, int))
            return Call(operator.getitem, (wrap(x), key), {}).node(replace(wrap(x).form, shape=shape))
        return reshaped(x, shape)

    def write(whole: Term, block: Term) -> Term:
        if block is read(whole) or 0 in shape:
            return whole
        spans = [range(size)[part] for size, part in zip(sizes_of(whole), along, strict=True)]
        spans = [range(span, span + 1) if isinstance(span, int) else span for span in spans]
        if any(span.step != 1 for span in spans):
            target = new_array(whole, wrap(whole).form.dtype)
            overwrite(Call(operator.setitem, (target, tuple(parts), wrap(block)), {}), target)
            return target.term
        block = reshaped(block, [len(span) for span in spans])
        if block.shape == whole.shape and not current().exact:
            return block
        return apply("set_slice", whole, block, *(span.start for span in spans))

    return View(read, write)


def getitem(x: Tracer, key: Any) -> Tracer:
    if x.form.kind is not np.ndarray:
        raise NotImplementedError
    parts = _basic(key, x.ndim)
    call = Call(operator.getitem, (x, key), {})
    if parts is None:
        return _advanced(call)
    form = form_of(call.run(lambda y: y.form.sample() if y is x else known(y)))
    assert form is not None
    view = _indexing(parts, form.shape)
    return _viewed(x, view) if form.is_array else traced(view.read(x.term), form)


def _advanced(call: Call) -> Tracer:
    """Indexing by arrays of positions, whose result has a shape that does not depend on them."""
    x, key = call.args
    for part in key if type(key) is tuple else (key,):
        if type(part) is slice:
            part.indices(0)  # The values of its ends are needed.
    sample = x.form.sample()

    def stand_in(y: Tracer) -> Any:
        if y is x:
            return sample
        if not current().varies(y.term):
            return known(y)
        if y.form.dtype == bool:
            raise NotImplementedError
        return y.form.sample(fill=0)

    if any(y is x for y in call.operands[1:]):
        raise NotImplementedError
    outcome = call.run(stand_in)
    form = form_of(outcome)
    assert form is not None
    if np.may_share_memory(outcome, sample):
        result = traced(call.node(form), form)
        result.buffer.may_overlap(x.buffer)
    else:
        with suppress(NotImplementedError):
            return traced(positions.picked(x, key), form)
        result = with_form(call, form)
    current().may_raise.append(result.term)
    return result


def assign(target: Tracer, value: Any) -> None:
    """`target[...] = value`."""
    trace = current()
    shape, term = target.form.shape, typed(value, target.term.dtype)
    extra = len(term.shape) - len(shape)
    term = stretched(reshaped(term, sizes_of(term)[extra:]) if extra > 0 else term, shape)
    if term.flaw:
        raise NotImplementedError
    replaces_all = count_of(term) == count_of(target.buffer.term)
    layout_shows = trace.exact or (replaces_all and trace.keeps_layout(term))
    if layout_shows and not (trace.layouts.is_c(term) and trace.layouts.is_c(target.term)):
        # The target keeps its own layout.
        overwrite(Call(operator.setitem, (target, ..., value), {}), target)
    else:
        target.buffer.write(target.views, term)


def setitem(x: Tracer, key: Any, value: Any) -> None:
    scalar = not isinstance(value, tuple | list) and not np.shape(value)
    if x.form.dtype.kind in "iu" and scalar and isinstance(value, Tracer) and value.form.dtype != x.form.dtype:
        # NumPy checks the range of a scalar that it stores, which a cast does not.
        raise NotImplementedError
    if isinstance(key, ArrayTracer) and key.form == Form(np.ndarray, np.dtype(bool), x.form.shape) and scalar:
        if current().exact:
            raise NotImplementedError
        x.buffer.write(x.views, apply("where", key.term, typed(value, x.term.dtype), x.term))
        return
    parts = _basic(key, x.ndim)
    if parts is None:
        positions.assign(x, key, value)
        return
    chosen = Call(operator.getitem, (x, key), {}).run(lambda y: y.form.sample() if y is x else known(y))
    if not (scalar or isinstance(chosen, np.ndarray)):
        raise NotImplementedError
    assign(_viewed(x, _indexing(parts, chosen.shape)), value)
