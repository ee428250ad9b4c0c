"""Writes to arrays. One to an array of the caller's is followed like any other, and made for real at the very end.

So a call that fails, or takes another path, has changed nothing and can be made again. Only the elements that the
function wrote are written, since other threads may be filling the rest.
"""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from rulewright.compile.dims import is_fixed
from rulewright.compile.forms import Form, count_of, form_of_term, sizes_of
from rulewright.compile.generate.dense import assigned
from rulewright.compile.generate.program import Output, evaluate
from rulewright.compile.trace.call import Call
from rulewright.compile.trace.memory import through
from rulewright.compile.trace.state import Effect, Trace, current, refuse
from rulewright.compile.trace.tracer import Tracer
from rulewright.ir.shapes import read_size
from rulewright.ir.sizes import add
from rulewright.ir.term import Term
from rulewright.ops.build import NONE, apply

# More writes to one array than this are made as one, from its last contents.
_MOST_APART = 16


def snapshot(value: Any) -> Any:
    """For a traced value, a result that is the value as it is now, and that only a deferred call will read."""
    if not issubclass(type(value), Tracer):
        return value
    if value.form.is_sparse:
        refuse("it prints a sparse array, or writes one into another")
    return _passing(value.term, value.form)


def _passing(term: Term, form: Form) -> Output:
    return Output(term, form, object(), object(), passing=True)


def _itself(region: Term, form: Form) -> Output:
    return Output(region, form, object(), object(), borrowed=True)


def store(target: Tracer, contents: Term, by: Call | None = None) -> None:
    """Let `target` hold `contents`. If some of those are its old elements, `by` is the call that writes the rest."""
    trace, buffer = current(), target.buffer
    if buffer.owner:
        _admit(trace, target)
        region, what = _as_view(through(target.views, buffer.first)), f"it writes to `{buffer.owner}`"
        if region is None or (by is not None and region.shape != target.form.shape):
            refuse(what)
        place = _itself(region, replace(target.form, shape=region.shape))
        if by is None:
            value = assigned(contents)
            form = form_of_term(value) if value is not contents else target.form
            trace.effects.pop(region, None)
            effect = Effect(operator.setitem, (place, ..., _passing(value, form)), {}, buffer.first)
            trace.defer(effect, what, region)
        else:
            leaves = [snapshot(leaf) for leaf in by.leaves]
            places = [at for at, leaf in enumerate(by.leaves) if leaf is target]
            leaves[places[-1 if "out" in by.kwargs else 0]] = place
            args, kwargs = by.tree.build(leaves)
            trace.defer(Effect(by.function, args, kwargs, buffer.first), what)
    buffer.write(target.views, contents)


def _as_view(region: Term) -> Term | None:
    """The same elements as an array that can be written through. Generated code reads one element as a number."""
    while not region.shape and region.args:
        if region.op == "take":
            at = read_size(region.args[1])
            region = apply("slice", region.args[0], at, add(at, 1), NONE, axis=0)
        else:
            region = region.args[0]
    source = region
    while source.args:
        source = source.args[0]
        if source.args and not source.shape:
            return None
    return region


def _admit(trace: Trace, target: Tracer) -> None:
    buffer = target.buffer
    array = trace.inputs.get(buffer.first)
    if trace.transformed or type(array) is not np.ndarray or target.form.kind is not np.ndarray:
        refuse(f"it writes to `{buffer.owner}`")
    if trace.exact and not array.flags.forc:
        refuse(f"it writes to `{buffer.owner}`, whose gaps in memory may decide the last bits of a sum")
    buffer.read_only |= not array.flags.writeable
    trace.written[buffer.first] = buffer


def deferred(trace: Trace) -> list[Effect]:
    """The effects of a finished trace. Writes that are many, or would hold much memory until the end, are merged."""
    effects = list(trace.effects.values())
    for leaf, buffer in trace.written.items():
        own = [effect for effect in effects if effect.target is leaf]
        regions = [key for key, effect in trace.effects.items() if effect.target is leaf and isinstance(key, Term)]
        if len(own) == 1 or (len(own) <= _MOST_APART and sum(map(count_of, regions)) <= count_of(leaf)):
            continue
        if leaf not in regions and (len(regions) < len(own) or not is_fixed(leaf.shape)):
            if len(own) <= _MOST_APART:
                continue
            refuse(f"it writes to `{buffer.owner}` in many places that may depend on values")
        form = Form(np.ndarray, trace.inputs[leaf].dtype, leaf.shape)
        effects = [effect for effect in effects if effect.target is not leaf]
        effects.append(_merged(leaf, buffer.term, form, regions))
    return effects


def _merged(leaf: Term, contents: Term, form: Form, regions: list[Term]) -> Effect:
    place, value = _itself(leaf, form), _passing(contents, form)
    if leaf in regions:
        return Effect(operator.setitem, (place, ..., value), {}, leaf)
    touched = np.zeros(sizes_of(leaf), bool)
    for view in evaluate(regions, [replace(form, shape=x.shape) for x in regions], {leaf: touched}, exact=False):
        view[...] = True
    if touched.all():
        return Effect(operator.setitem, (place, ..., value), {}, leaf)
    return Effect(np.copyto, (place, value), {"where": touched}, leaf)
