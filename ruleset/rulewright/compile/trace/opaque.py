"""Recording a call as an opaque node, which generated code makes again just as it was written."""

from __future__ import annotations

import operator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from rulewright.compile.dims import is_fixed
from rulewright.compile.forms import ANYTHING, Form, form_of, plain
from rulewright.compile.replay import ARITHMETIC, PRODUCTS, Attribute, Fixed, Replay, item
from rulewright.compile.trace.call import IMMUTABLE, Call
from rulewright.compile.trace.sizes import guessed
from rulewright.compile.trace.state import current, refuse
from rulewright.compile.trace.tracer import Tracer, traced
from rulewright.compile.trace.writes import store
from rulewright.compile.trees import DICTS, Tree, flatten, positional
from rulewright.ir import shapes
from rulewright.ir.dtypes import REAL
from rulewright.ir.term import Shape, Term
from rulewright.ops import build

# The shape and type of these results follow from those of the operands, and the results are new arrays.
_BY_SHAPE = {
    *("argmax", "argmin", "argsort", "argpartition", "take", "take_along_axis", "roll", "tile", "triu", "tril"),
    *("cross", "kron", "searchsorted", "isclose", "round", "around", "nan_to_num", "append", "column_stack"),
}
_LIKE_OPERAND = {"linalg.inv": 0, "linalg.cholesky": 0, "linalg.solve": 1}
_RAGGED = {"nonzero", "flatnonzero", "argwhere", "unique", "compress", "extract", "setdiff1d", "intersect1d", "union1d"}
# Along the first axis, these usually remove the one whose length depends on the data. A run-time check backs this.
_SETTLING = {"sum", "mean", "min", "max", "std", "var", "prod", "median", "any", "all", "cov", "bincount", "average"}
# Whether these copy depends on a layout, which rewriting may change.
_MAY_VIEW = {"reshape", "ravel", "ascontiguousarray", "asfortranarray", "require", "asarray", "array", "astype"}
# These write every element of their first argument.
_REPLACING = {"sort", "fill", "partition", *(f"i{name}" for name in ARITHMETIC)}


def with_form(call: Call, form: Form) -> Tracer:
    """The result of a call that is known to give a new array of this form."""
    return traced(call.node(form, fresh=True), form)


def overwrite(call: Call, target: Tracer) -> None:
    """Record a call that changes `target`, which is one of its operands."""
    position = max(at for at, x in enumerate(call.operands) if x is target) if "out" in call.kwargs else 0
    if call.operands[position] is not target or not target.form.is_array:
        refuse(f"`{call.name}` writes to something that is not a traced array")
    node = call.node(target.form, fresh=True, writes=position)
    is_whole = call.name in _REPLACING or ("out" in call.kwargs and "where" not in call.kwargs)
    store(target, node, None if is_whole or (call.function is operator.setitem and call.args[1] is ...) else call)
    current().may_raise.append(node)


def record(call: Call) -> Any:
    """The traced result of a call about which nothing is known."""
    trace = current()
    varying = any(trace.varies(x.term) for x in call.operands)
    if varying and (form := _predicted(call)):
        result = with_form(call, form)
        # A product whose shapes fit cannot raise, and need not be made if it is regrouped.
        trace.may_raise += [] if call.function in PRODUCTS else [result.term]
        return result
    _settle_sizes(call)
    values = trace.values([x.term for x in call.operands], [x.form for x in call.operands]) if call.operands else []
    given = {id(x): read_only(value) for x, value in zip(call.operands, values, strict=True)}
    try:
        outcome = call.run(lambda x: given[id(x)])
    except Exception as error:
        refuse(f"`{call.name}` raised {type(error).__name__}: {error}", error=error)
    parts, tree = flatten(outcome)
    results = _nodes(call, parts, tree) if varying else [_constant(call, part) for part in parts]
    for each, part in zip(results, parts, strict=True):
        if isinstance(each, Tracer) and each.form.is_array:
            _note_sharing(call, each, part, given)
        elif isinstance(each, Tracer) and each.form.is_sparse:
            _note_storage(call, each)
    return tree.build(results)


def _predicted(call: Call) -> Form | None:
    """The form of the result, where that can be had without computing the operands."""
    forms = [x.form for x in call.operands]
    if any(form.ragged or form.kind is np.matrix or form.is_sparse for form in forms):
        return None
    try:
        if isinstance(call.function, np.ufunc) and call.function.signature is None and not call.kwargs:
            if all(isinstance(arg, Tracer) or np.isscalar(arg) for arg in call.args):
                return replace(call.probe(), shape=reduce(_broadcast, (form.shape for form in forms)))
        elif (
            call.function in PRODUCTS
            and len(forms) == len(call.leaves) == 2
            and any(f.dtype.kind == "c" for f in forms)
        ):
            product = build.apply("matmul", *(build.var("x", REAL, form.shape) for form in forms))
            is_plain = (
                not product.flaw and not build.requirements(product) and all(len(form.shape) <= 2 for form in forms)
            )
            return replace(call.probe(), shape=product.shape) if is_plain else None
        elif not all(is_fixed(form.shape) for form in forms):
            return None
        elif call.name in _BY_SHAPE and call.operands[0] is call.args[0] and forms[0].shape:
            shaped = call.name in ("take", "take_along_axis", "searchsorted", "isclose", "append", "kron", "cross")
            if (len(forms) == 1 or (shaped and all(form.shape for form in forms))) and "copy" not in call.kwargs:
                outcome = call.run(lambda x: x.form.sample(fill=0))
                return form_of(outcome) if np.ndim(outcome) == 0 or outcome.flags.writeable else None
        elif call.name in _LIKE_OPERAND and call.function.__module__ == "numpy.linalg" and not call.kwargs:
            square, like = call.args[0].form, call.args[_LIKE_OPERAND[call.name]].form
            if square.shape == like.shape[:1] * 2 and len(like.shape) <= 2 and square.dtype == like.dtype:
                return like if like.dtype in (np.float32, np.float64) else None
    except Exception:
        # The call itself is about to be made, and will raise in its own words.
        return None
    return None


def _broadcast(a: Shape, b: Shape) -> Shape:
    return shapes.broadcast(a, b, shapes.insist)


def _settle_sizes(call: Call) -> None:
    """A Python int that is handed to a library is nearly always a size or an axis, so its value is wanted."""
    trace = current()
    if any(not x.form.is_python for x in call.operands) or not call.name.startswith("math."):
        for x in call.operands:
            arithmetic = getattr(call.function, "__module__", "") in ("_operator", "builtins")
            if x.form.kind is int and x.term in trace.inputs and not arithmetic:
                refuse("it uses a value as a size or a position", needs=x.term)


def read_only(value: Any) -> Any:
    """`value`, such that a call which would change it raises instead."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _constant(call: Call, value: Any) -> Any:
    if isinstance(value, IMMUTABLE):
        return value
    form = form_of(value)
    if form is None:
        refuse(f"`{call.name}` gives a {type(value).__name__}, which cannot be traced")
    return traced(current().constant(value), form)


def _nodes(call: Call, parts: list[Any], tree: Tree) -> list[Tracer | None]:
    trace = current()
    # SciPy's `lstsq` gives None for what its driver does not compute.
    absent = call.name == "linalg.lstsq" and parts[-1] is None
    forms = [_result_form(call, part) for part in parts[: len(parts) - absent]]
    flat = all(child.kind is None for child in tree.children) and tree.kind not in DICTS
    if not flat or call.name == "tolist":
        refuse(f"`{call.name}` gives a nest of values that cannot be traced")
    fresh = isinstance(call.function, np.ufunc) or call.function is np.linalg.solve
    if tree.kind is None:
        whole = call.node(forms[0], checked=True, fresh=fresh)
        terms = [whole]
    else:
        whole = call.node(None)
        terms = [item_of(whole, at, len(parts), form) for at, form in enumerate(forms)]
    # The function may use no more of a result than its shape, which must be checked all the same.
    trace.may_raise += [whole, *(term for term in terms if term.shape and term is not whole)]
    trace.computed.update(zip(terms, map(plain, parts), strict=False))
    return [*map(traced, terms, forms), *[None] * absent]


def item_of(whole: Term, position: int, count: int, form: Form) -> Term:
    leaves = (ANYTHING, Fixed.of(position), Fixed.of(count))
    replay = Replay(item, positional(3), leaves, form, checked=True)
    return build.opaque(replay, [whole], form.element, form.shape, "item")


def _result_form(call: Call, value: Any) -> Form:
    form = form_of(value)
    if form is None:
        refuse(f"`{call.name}` gives a {type(value).__name__}, which cannot be traced", needs=call.operands[0].term)
    form = replace(form, shape=guessed(form.shape, call.operands))
    if not form.shape or current().transformed:
        # A transformation needs fixed shapes. When the run-time check finds others, the function is traced again.
        return form
    if any(x.form.ragged for x in call.operands):
        axis = call.kwargs.get("axis", call.args[1] if len(call.args) > 1 else 0)
        return replace(form, ragged=call.name not in _SETTLING or (type(axis) is int and axis != 0))
    masked = call.function is operator.getitem and any(
        x.form.dtype == bool and current().varies(x.term) for x in call.operands[1:]
    )
    stored = isinstance(call.function, Attribute) and call.operands[0].form.is_sparse and not form.is_sparse
    return replace(form, ragged=masked or stored or call.name in _RAGGED or (call.name, len(call.args)) == ("where", 1))


def _note_sharing(call: Call, result: Tracer, value: Any, given: dict[int, Any]) -> None:
    for x in call.operands:
        if x.form.is_sparse:
            shares = isinstance(call.function, Attribute) or (call.name, x.format) == ("diagonal", "dia")
        else:
            shares = x.form.is_array and (call.name in _MAY_VIEW or np.may_share_memory(value, given[id(x)]))
        if shares:
            result.buffer.may_overlap(x.buffer)
            result.buffer.maybe_copy = call.name in _MAY_VIEW
            result.buffer.read_only |= call.name in ("broadcast_to", "diag", "diagonal") or "window" in call.name


def _note_storage(call: Call, result: Tracer) -> None:
    """A sparse array may keep the dense ones that it is built from, and so see a later write to one of them."""
    for x in call.operands:
        if x.form.is_array and not x.buffer.outside and call.name.startswith("sparse."):
            result.buffer.may_overlap(x.buffer)
