"""Rewriting PyTensor graphs, and the rules as PyTensor's own node rewriters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Constant, FunctionGraph, Variable, node_rewriter
from pytensor.tensor.math import Min

from rulewright.export.runtime.dims import DeclinedError, Dim, Shape, Size, ranked, settled, unknown_shape
from rulewright.export.runtime.driver import HORIZON, EditableProgram, Step, written_size
from rulewright.export.runtime.expr import Expr, axes_of, constant, moved_ones, postorder
from rulewright.export.runtime.patterns import RuleSpec
from rulewright.export.runtime.pytensor_read import read_pytensor
from rulewright.export.runtime.pytensor_table import PYTENSOR_ELEMENTWISE, PYTENSOR_REDUCTIONS
from rulewright.export.runtime.spans import always
from rulewright.export.runtime.values import MACHINE_TYPES, is_float


class _PyTensorProgram(EditableProgram):
    def __init__(self, fgraph: Any, horizon: int | None = None) -> None:
        super().__init__(horizon)
        self.fgraph = fgraph

    def operands(self, value: Any) -> Sequence[Any]:
        return value.owner.inputs if value.owner else ()

    def readers(self, value: Any) -> list[Any]:
        return [output for node, _ in self.fgraph.clients.get(value, ()) for output in node.outputs or [None]]

    def history(self, value: Any) -> tuple[str, ...]:
        return self.histories.get(value) or getattr(value.tag, "rulewright_history", ())

    def values(self) -> list[Any]:
        return [output for node in self.fgraph.toposort() for output in node.outputs]

    def declared(self, value: Any) -> tuple[str, Shape]:
        # Sparse and labelled tensors have types of their own, which derive from TensorType or resemble it.
        if type(value.type).__name__ not in ("TensorType", "ScalarType"):
            return "", unknown_shape()
        return value.type.dtype, tuple(Size() if dim is None else dim for dim in getattr(value.type, "shape", ()))

    def read(self, value: Any, inputs: list[Any]) -> Expr:
        dtype = self.declared(value)[0]
        if isinstance(value, Constant) and dtype in MACHINE_TYPES:
            return constant(np.asarray(value.data), dtype)
        if value.owner is None or len(value.owner.outputs) != 1 or not all(x.dtype for x in inputs):
            raise DeclinedError("it is an input, or no operator of the rule language")
        return read_pytensor(value.owner, inputs)

    def written(self, step: Step) -> tuple[Any, list[Any]]:
        """The variable for a step's result, and the new variables in it."""
        old = step.root.source
        if not isinstance(old.type, pt.TensorType):
            raise DeclinedError("it is not a tensor")
        try:
            result = old.type.filter_variable(_PyTensorWriter(step).write(step.result), allow_convert=True)
        except (TypeError, ValueError, NotImplementedError) as error:
            raise DeclinedError(str(error)) from None
        new: dict[Any, None] = {}
        stack = [(result, False)]
        while stack:
            value, finished = stack.pop()
            if finished:
                new[value] = None
            elif value.owner and value not in new and value not in self.fgraph.variables:
                stack += [(value, True), *((operand, False) for operand in value.owner.inputs)]
        return result, list(new)

    def replace(self, step: Step) -> list[Any]:
        result, new = self.written(step)
        if result in new:
            result.name = step.root.source.name
        self.fgraph.replace(step.root.source, result, reason=step.rule.label, import_missing=True)
        return new


class _PyTensorWriter:
    def __init__(self, step: Step) -> None:
        self.step = step
        self.written: dict[Expr, Any] = {}

    def write(self, root: Expr) -> Any:
        for expr in postorder(root):
            xs = [] if expr.value is not None else [self._variable(arg) for arg in expr.args]
            self.written[expr] = pt.cast(self._top(expr, *xs), expr.dtype)
        return self._variable(root)

    def _variable(self, expr: Expr) -> Any:
        """PyTensor broadcasts an axis only if its type says that the size is 1."""
        value = self.written.get(expr, expr.source)
        if not isinstance(value.type, pt.TensorType):
            return pt.as_tensor_variable(value)
        dims = ranked(expr.shape) if isinstance(expr.shape, tuple) else ()
        ones = [axis for axis, dim in enumerate(dims) if dim == 1 and value.type.shape[axis] != 1]
        return pt.specify_broadcastable(value, *ones) if ones else value

    def _size(self, dim: Dim | None) -> Any:
        dim = None if dim is None else settled(dim)
        if not isinstance(dim, Size):
            return dim
        return written_size(self.step, dim, lambda x, axis: x.shape[axis], int, lambda op, *xs: getattr(pt, op)(*xs))

    def _top(self, expr: Expr, *xs: Any) -> Any:
        op, dtype = expr.op, expr.dtype
        if dtype not in MACHINE_TYPES or dtype == "bfloat16":
            raise DeclinedError("PyTensor has no such type")
        if expr.value is not None:
            return pt.constant(expr.value, dtype=dtype)
        if expr.is_elementwise:
            return self._elementwise(expr, *xs)
        if op == "min" and not is_float(dtype):
            least = Min(axis=axes_of(expr))(*xs)
            return pt.expand_dims(least, axes_of(expr)) if expr.keepdims else least
        if op in PYTENSOR_REDUCTIONS:
            return getattr(pt, PYTENSOR_REDUCTIONS[op])(*xs, axis=expr.axis, keepdims=expr.keepdims)
        if op in ("cumsum", "cumprod", "sort", "softmax"):
            return getattr(pt.special if op == "softmax" else pt, op)(*xs, axis=axes_of(expr)[0])
        if op in ("matmul", "outer", "trace", "diag"):
            return getattr(pt, op)(*xs)
        if op == "reshape" and (moved := moved_ones(expr)):
            squeezed = pt.squeeze(xs[0], moved[0]) if moved[0] else xs[0]
            return pt.expand_dims(squeezed, moved[1]) if moved[1] else squeezed
        return self._structure(expr, xs, [self._size(dim) for dim in expr.sizes])

    def _elementwise(self, expr: Expr, *xs: Any) -> Any:
        op = expr.op
        if op == "cast" or (op in ("floor", "ceil", "round") and not is_float(expr.dtype)):
            return xs[0]
        if op in ("zeros_like", "ones_like"):
            return getattr(pt, op)(*xs)
        if op == "clip" and not always("le", expr.args[1].span, expr.args[2].span):
            return pt.minimum(pt.maximum(xs[0], xs[1]), xs[2])
        if op == "isfinite":
            return ~pt.isnan(*xs) & ~pt.isinf(*xs)
        if op not in PYTENSOR_ELEMENTWISE:
            raise DeclinedError(f"PyTensor has no {op}")
        return getattr(pt, PYTENSOR_ELEMENTWISE[op][0])(*xs)

    def _structure(self, expr: Expr, xs: Sequence[Any], sizes: list[Any]) -> Any:
        match expr.op:
            case "size":
                return pt.as_tensor_variable(sizes[0])
            case "transpose":
                return xs[0].transpose(axes_of(expr))
            case "reshape":
                return xs[0].reshape(sizes, ndim=len(sizes))
            case "broadcast_to":
                return pt.alloc(xs[0], *sizes)
            case "flip":
                return pt.flip(xs[0], axes_of(expr))
            case "concat":
                return pt.concatenate(xs, axes_of(expr)[0])
            case "slice" | "take":
                return xs[0][(*[slice(None)] * axes_of(expr)[0], slice(*sizes) if expr.op == "slice" else sizes[0])]
            case "eye" | "arange":
                return getattr(pt, expr.op)(*sizes, dtype=expr.dtype)
            case "pad":
                [axis], shape = axes_of(expr), list(xs[0].shape)
                ends = [pt.alloc(xs[1], *shape[:axis], count, *shape[axis + 1 :]) for count in sizes]
                return pt.concatenate([ends[0], xs[0], ends[1]], axis)
            case "set_slice":
                starts = [*sizes, *[0] * (expr.rank - len(sizes))]
                block = tuple(slice(start, start + xs[1].shape[axis]) for axis, start in enumerate(starts))
                return pt.set_subtensor(xs[0][block], xs[1])
        raise DeclinedError(f"PyTensor has no {expr.op}")


def pytensor_rules(rules: Sequence[RuleSpec]) -> list[Any]:
    """One NodeRewriter for each rule, for use in any of PyTensor's graph rewriters or databases."""
    return [_node_rewriter(rule) for rule in rules]


def _node_rewriter(rule: RuleSpec) -> Any:
    def transform(fgraph: Any, node: Any) -> list[Any] | None:
        program = _PyTensorProgram(fgraph, HORIZON)
        for step in program.steps([rule], node.outputs[0], cheaper_only=False) if len(node.outputs) == 1 else ():
            try:
                result, new = program.written(step)
            except DeclinedError:
                continue
            history = step.history_after(sum(not program.expr(value).is_constant for value in new))
            for value in new:
                value.tag.rulewright_history = history
            return [result]
        return None

    transform.__name__ = rule.name or rule.id
    return node_rewriter(None)(transform)


def rewrite_pytensor(outputs: Any, rules: Sequence[RuleSpec], cheaper_only: bool) -> Any:
    if isinstance(outputs, Variable):
        return rewrite_pytensor([outputs], rules, cheaper_only)[0]
    if not isinstance(outputs, list | tuple) or not all(isinstance(output, Variable) for output in outputs):
        raise TypeError(f"expected a PyTensor variable or a list of them, not {type(outputs).__name__}")
    # The copy keeps the caller's inputs, so that the result can be compiled with them.
    fgraph = FunctionGraph(outputs=list(outputs), clone=True, copy_inputs=False, copy_orphans=False)
    return list(fgraph.outputs if _PyTensorProgram(fgraph).rewrite(rules, cheaper_only) else outputs)
