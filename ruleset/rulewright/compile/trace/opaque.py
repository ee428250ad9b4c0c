"""Recording a call as an opaque node, which generated code makes again just as it was written."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from typing import Any

import numpy as np

from rulewright.compile.forms import Form, form_of, plain
from rulewright.compile.replay import Attribute, Fixed, Replay, item, name_of
from rulewright.compile.trace.state import current, refuse
from rulewright.compile.trace.tracer import Tracer, traced
from rulewright.compile.trees import DICTS, Tree, flatten
from rulewright.ir.dtypes import REAL
from rulewright.ir.term import Term
from rulewright.ops import build

IMMUTABLE = (type(None), type(...), bool, int, float, complex, str, bytes, range, np.generic, np.dtype, type, Enum)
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


class Call:
    """A library call with its traced operands picked out."""

    def __init__(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, tuple(args), kwargs
        self.leaves, self.tree = flatten((self.args, kwargs))
        self.operands: list[Tracer] = [leaf for leaf in self.leaves if isinstance(leaf, Tracer)]

    @property
    def name(self) -> str:
        return name_of(self.function)

    def run(self, stand_in: Callable[[Tracer], Any]) -> Any:
        """Make the call with each traced operand replaced."""
        args, kwargs = self.tree.build(stand_in(leaf) if isinstance(leaf, Tracer) else leaf for leaf in self.leaves)
        with np.errstate(all="ignore"):
            return self.function(*args, **kwargs)

    def probe(self) -> Form:
        """The form of the result for tiny operands, from which its class, type and rank can be read."""
        if any(len(x.form.shape) > 12 for x in self.operands):
            raise NotImplementedError
        form = form_of(self.run(lambda x: x.form.sample(tuple(1 if d == 1 else 2 for d in x.form.shape))))
        if form is None:
            raise NotImplementedError
        return form

    def node(self, result: Form | None, **flags: Any) -> Term:
        """The opaque node for this call."""
        leaves = tuple(leaf.form if isinstance(leaf, Tracer) else Fixed.of(leaf) for leaf in self.leaves)
        replay = Replay(self.function, self.tree, leaves, result, **flags)
        dtype, shape = (result.element, result.shape) if result else (REAL, ())
        return build.opaque(replay, self._terms(), dtype, shape, self.name)

    def _terms(self) -> list[Term]:
        trace = current()
        terms = [x.term for x in self.operands]
        if trace.exact and len(terms) == 2 and terms[0].shape and self.name in ("matmul", "dot", "inner", "tensordot"):
            # BLAS multiplies an array by its own transpose in another order, so equal arrays must stay two.
            a, b = self.operands
            if a.buffer.group is not b.buffer.group and a.buffer.term is b.buffer.term and b.form.is_array:
                terms[1] = Call(np.copy, (b,), {}).node(b.form, fresh=True)
        return terms


def with_form(call: Call, form: Form) -> Tracer:
    """The result of a call that is known to give a new array of this form."""
    return traced(call.node(form, fresh=True), form)


def overwrite(call: Call, target: Tracer) -> None:
    """Record a call that changes `target`, which is one of its operands."""
    position = max(at for at, x in enumerate(call.operands) if x is target) if "out" in call.kwargs else 0
    if call.operands[position] is not target or not target.form.is_array:
        refuse(f"`{call.name}` writes to something that is not a traced array")
    node = call.node(target.form, fresh=True, writes=position)
    target.buffer.write(target.views, node)
    current().may_raise.append(node)


def record(call: Call) -> Any:
    """The traced result of a call about which nothing is known."""
    trace = current()
    varying = any(trace.varies(x.term) for x in call.operands)
    if varying and (form := _predicted(call)):
        result = with_form(call, form)
        trace.may_raise.append(result.term)
        return result
    _settle_sizes(call)
    values = trace.values([x.term for x in call.operands], [x.form for x in call.operands]) if call.operands else []
    given = {id(x): _read_only(value) for x, value in zip(call.operands, values, strict=True)}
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
                return replace(call.probe(), shape=np.broadcast_shapes(*(form.shape for form in forms)))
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


def _settle_sizes(call: Call) -> None:
    """A Python int that is handed to a library is nearly always a size or an axis, so its value is wanted."""
    trace = current()
    if any(not x.form.is_python for x in call.operands) or not call.name.startswith("math."):
        for x in call.operands:
            arithmetic = getattr(call.function, "__module__", "") in ("_operator", "builtins")
            if x.form.kind is int and x.term in trace.inputs and not arithmetic:
                refuse("it uses a value as a size or a position", needs=x.term)


def _read_only(value: Any) -> Any:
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
    leaves = (Form(tuple, np.dtype(object), ()), Fixed.of(position), Fixed.of(count))
    replay = Replay(item, flatten(((0, 0, 0), {}))[1], leaves, form, checked=True)
    return build.opaque(replay, [whole], form.element, form.shape, "item")


def _result_form(call: Call, value: Any) -> Form:
    form = form_of(value)
    if form is None:
        refuse(f"`{call.name}` gives a {type(value).__name__}, which cannot be traced", needs=call.operands[0].term)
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
