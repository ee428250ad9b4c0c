"""Rewriting PyTensor graphs, and the rules as PyTensor's own node rewriters."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import pytensor
import pytensor.tensor as pt
from pytensor.graph import FunctionGraph, Variable, ancestors, node_rewriter

from rulewright.engines.constants import Constants
from rulewright.engines.driver import Surroundings, rewrite_graph, step_at
from rulewright.engines.pytensor.reader import PyTensorReader
from rulewright.engines.pytensor.writer import PyTensorWriter
from rulewright.engines.rules import Rules
from rulewright.engines.terms import DeclinedError, axes_of
from rulewright.ir.dtypes import dtype_named
from rulewright.ir.term import Term
from rulewright.rewrite.graph import arrays


class _GraphWriter(PyTensorWriter):
    """Makes new variables for a graph."""

    def __init__(self, constants: Constants, fgraph: Any) -> None:
        super().__init__(constants)
        self.fgraph = fgraph
        self.float_bits = dtype_named(pytensor.config.floatX).bits

    def call(self, function: str, *args: Any, **options: Any) -> Any:
        try:
            return attrgetter(function)(pt)(*args, **options)
        except (TypeError, ValueError, NotImplementedError) as error:
            raise DeclinedError(str(error)) from None

    def subscript(self, x: Any, items: tuple[Any, ...]) -> Any:
        return x[items]

    def node(self, term: Term, *operands: Any) -> Any:
        xs = list(map(_tensor, arrays(term), operands))
        if term.op != "min" or term.dtype.is_float:
            return pt.cast(super().node(term, *xs), term.dtype.name)
        # `pt.min` negates its operand, which is wrong at the least integer.
        least = pt.math.Min(axis=axes_of(term))(*xs)
        return pt.expand_dims(least, axes_of(term)) if term.attrs.keepdims else least

    def replacement(self, old: Any, term: Term) -> Any:
        if not isinstance(old.type, pt.TensorType):
            raise DeclinedError("it is not a tensor")
        try:
            return old.type.filter_variable(_tensor(term, self.value(term)), allow_convert=True)
        except TypeError as error:
            raise DeclinedError(str(error)) from None

    def commit(self, replacements: Sequence[tuple[Any, Any]]) -> None:
        for old, new in replacements:
            if new.owner and new not in self.fgraph.variables:
                new.name = old.name
        for old, new in replacements:
            # One that only a replaced value read has gone with it.
            if old in self.fgraph.variables:
                self.fgraph.replace(old, new, reason="rulewright", import_missing=True)


def _tensor(term: Term, value: Any) -> Any:
    """PyTensor broadcasts an axis only if its type says that the size is 1."""
    if not isinstance(value.type, pt.TensorType):
        return pt.as_tensor_variable(value)
    ones = [axis for axis, dim in enumerate(term.shape) if dim == 1 and value.type.shape[axis] != 1]
    return pt.specify_broadcastable(value, *ones) if ones else value


def rewrite(outputs: Any, rules: Rules, cheaper_only: bool) -> Any:
    if isinstance(outputs, Variable):
        return rewrite([outputs], rules, cheaper_only)[0]
    if not isinstance(outputs, list | tuple) or not all(isinstance(output, Variable) for output in outputs):
        raise TypeError(f"expected a PyTensor variable or a list of them, not {type(outputs).__name__}")
    # The copy keeps the caller's inputs, so that the result can be compiled with them.
    fgraph = FunctionGraph(outputs=list(outputs), clone=True, copy_inputs=False, copy_orphans=False)
    reader = PyTensorReader(fgraph)
    steps = rewrite_graph(reader, lambda: _GraphWriter(reader.constants, fgraph), rules.driver, cheaper_only)
    return list(fgraph.outputs if steps else outputs)


def native_rules(rules: Rules) -> list[Any]:
    """One NodeRewriter for each rule, for use in any of PyTensor's graph rewriters or databases."""
    surroundings = Surroundings()
    return [_node_rewriter(name, rule, surroundings) for name, rule in rules.each()]


def _node_rewriter(name: str, rule: Rules, surroundings: Surroundings) -> Any:
    def transform(fgraph: Any, node: Any) -> list[Any] | None:
        if len(node.outputs) != 1:
            return None
        [value] = node.outputs
        reader = surroundings.of(value, rule, lambda: PyTensorReader(fgraph))
        history = getattr(value.tag, "rulewright_history", ())
        found = step_at(reader, _GraphWriter(reader.constants, fgraph), rule, value, history)
        if found is None:
            return None
        surroundings.forget()
        for made in ancestors([found[0]], blockers=fgraph.variables):
            if made not in fgraph.variables:
                made.tag.rulewright_history = found[1]
        return [found[0]]

    transform.__name__ = name
    return node_rewriter(None)(transform)
