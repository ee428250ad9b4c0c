"""Reading and writing by arrays of integers, as gathers and scatters. What these decline stays an opaque node."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from rulewright.compile.dims import flattened
from rulewright.compile.forms import Form, count_of
from rulewright.compile.kernels.positions import require_positions
from rulewright.compile.trace.call import Call
from rulewright.compile.trace.elementwise import typed
from rulewright.compile.trace.state import current
from rulewright.compile.trace.tracer import Tracer, as_number, as_tracer, known, traced, wrap
from rulewright.compile.trace.writes import store
from rulewright.ir.term import Term
from rulewright.ops.build import apply, permuted, stretched
from rulewright.ops.gathers import positions_of

_ALL = slice(None)


def _index(value: Any) -> Term:
    index = as_tracer(current().apply(np.array, (value,), {}) if type(value) in (list, tuple) else value)
    if index.form.dtype.kind not in "iu":
        raise NotImplementedError
    return index.term


def _checked(node: Term) -> Term:
    """Keep the error for a position out of range, though a rule may remove the node, or nothing may read it."""
    trace = current()
    # Which positions NumPy tests beside an empty array depends on its version.
    if node.flaw or trace.exact or not all(map(count_of, node.args)):
        raise NotImplementedError
    axes = node.attrs.axis or ()
    # NumPy lays out `x[:, i]` and `x.take(i, 1)` differently, which can decide how far a later sum drifts.
    if node.op == "gather" and trace.keeps_layout(node) and (axes[0] or not all(map(trace.layouts.is_c, node.args))):
        raise NotImplementedError
    for index, axis in zip(positions_of(node), axes, strict=True):
        test = Call(require_positions, (wrap(index), as_number(node.args[0].shape[axis])), {})
        if any(trace.varies(x.term) for x in test.operands):
            trace.may_raise.append(test.node(Form(np.int64, np.dtype(np.int64), ()), fresh=True))
        else:
            test.run(known)
    return node


def _is_basic(part: Any) -> bool:
    return part is None or part is ... or type(part) is slice


def _places(key: Any, rank: int) -> tuple[list[Any], dict[int, Term], bool]:
    """The slices and new axes of a key, the positions for each axis that those leave, and whether they are adjacent."""
    parts = list(key) if type(key) is tuple else [key]
    marks = "".join(" " if _is_basic(part) else "i" for part in parts)
    dots = next((at for at, part in enumerate(parts) if part is ...), len(parts))
    parts[dots : dots + 1] = [_ALL] * (rank - sum(part is not None and part is not ... for part in parts))
    indices = {axis: _index(part) for axis, part in enumerate(parts) if not _is_basic(part)}
    return [part if _is_basic(part) else _ALL for part in parts], indices, len(marks.split()) == 1


def picked(x: Tracer, key: Any) -> Term:
    """`x[key]`. As in NumPy, the axes of positions that are not adjacent come first."""
    basic, indices, adjacent = _places(key, x.ndim)
    source, axes = x[tuple(basic)].term, list(indices)
    if not adjacent:
        source = permuted(source, [*axes, *(axis for axis in range(len(basic)) if axis not in axes)])
        axes = list(range(len(axes)))
    return _checked(apply("gather", source, *indices.values(), axis=axes))


def _result(a: Tracer, term: Term) -> Tracer:
    return traced(term, Form(np.ndarray if term.shape else a.form.dtype.type, a.form.dtype, term.shape))


def _lanes(a: Tracer, axis: Any) -> tuple[Term, int]:
    return (flattened(a.term), 0) if axis is None else (a.term, operator.index(axis))


def take(a: Tracer, indices: Any, axis: Any = None) -> Tracer:
    (source, axis), index = _lanes(a, axis), _index(indices)
    if index.dtype.name == "uint64":
        raise NotImplementedError
    return _result(a, _checked(apply("gather", source, index, axis=axis)))


def take_along_axis(arr: Tracer, indices: Tracer, axis: Any = -1) -> Tracer:
    source, axis = _lanes(arr, axis)
    return _result(arr, _checked(apply("take_along_axis", source, _index(as_tracer(indices)), axis=axis)))


def _scatter(name: str, x: Tracer, key: Any, value: Any) -> None:
    basic, indices, adjacent = _places(key, x.ndim)
    is_whole = all(part is not None and part.start is part.stop is part.step is None for part in basic)
    if not (adjacent and is_whole) or current().keeps_layout(x.term):
        raise NotImplementedError
    axes = list(indices)
    shape = apply("gather", x.term, *indices.values(), axis=axes).shape
    updates = stretched(typed(value, x.term.dtype), shape)
    if updates.flaw:
        raise NotImplementedError
    call = Call(operator.setitem if name == "scatter" else np.add.at, (x, key, value), {})
    store(x, _checked(apply(name, x.term, updates, *indices.values(), axis=axes)), call)


def assign(x: Tracer, key: Any, value: Any) -> None:
    """`x[key] = value`."""
    _scatter("scatter", x, key, value)


def add_at(x: Tracer, key: Any, value: Any, /) -> None:
    """NumPy adds in the type that both operands promote to, and only then converts."""
    if np.result_type(x.form.dtype, as_tracer(value).form.dtype) != x.form.dtype:
        raise NotImplementedError
    _scatter("scatter_add", x, key, value)
