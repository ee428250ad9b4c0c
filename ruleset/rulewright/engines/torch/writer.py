"""Writing terms as torch.fx nodes."""

from __future__ import annotations

import operator
from typing import Any

import torch

from rulewright.engines.layers import Layer, layer_of
from rulewright.engines.terms import DeclinedError, axes_of, sizes_of, static
from rulewright.engines.torch import ENGINE, tensor_writer
from rulewright.engines.torch.nodes import NodeWriter, Scalar
from rulewright.engines.torch.promotion import is_exact_number, is_float, makes_floats, torch_type
from rulewright.ir.dtypes import BOOL, INT64
from rulewright.ir.term import Term
from rulewright.ops import NAMED, OPS

# These take Python numbers for all operands but the first.
_TAKE_NUMBERS = {op.name for op in NAMED if op.symbol} | {"tdiv", "tmod", "clip"}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne", "add": "add", "mul": "mul"}


class TorchWriter(NodeWriter):
    """Writes every operator that torch has."""

    def as_layer(self, node: Term) -> Layer | None:
        layer = layer_of(node, self.is_inner, uneven=False)
        return layer if layer and layer.bias and layer.product.op != "matmul" else None

    def layer(self, layer: Layer, *operands: Any) -> Any:
        return tensor_writer.convolution(self, layer.product, *map(self.tensor, operands))

    def can_write(self, node: Term) -> bool:
        types = node.dtype.members or (node.dtype,)
        return all(dtype in ENGINE.types and not ENGINE.lacks(node.op, dtype) for dtype in types)

    def node(self, term: Term, *operands: Any) -> Any:
        if term.op not in ENGINE.operators or not self.can_write(term):
            raise DeclinedError(f"torch has no `{term.op}` for {term.dtype}")
        family, name = OPS[term.op].family, OPS[term.op].torch
        if family == "elementwise":
            return self._elementwise(term, list(operands))
        if family == "structure":
            return self._structure(term, list(operands), [self.size(dim) for dim in sizes_of(term)])
        x = self.tensor(operands[0])
        # torch would widen a sum of integers.
        more = {"dtype": torch_type(term.dtype)} if OPS[term.op].ring and not is_float(term.dtype) else {}
        if family == "reduction":
            return self._reduction(term, x, more)
        result = self.call(name, x, term.axis, **more)
        return self._add("call_function", operator.getitem, result, 0) if OPS[term.op].moves else result

    def _elementwise(self, term: Term, xs: list[Any]) -> Any:
        op, first = term.op, term.args[0]
        if op == "cast":
            return self._cast(self.tensor(xs[0]), term.dtype)
        if op in _MIRRORED and isinstance(xs[0], Scalar):
            op, xs, first = _MIRRORED[op], xs[::-1], term.args[1]
        if op in _TAKE_NUMBERS and all(isinstance(x, Scalar) and is_exact_number(op, *x) for x in xs[1:]):
            xs[1:] = [x.value for x in xs[1:]]
        promotes_itself = makes_floats(op) if len(xs) == 1 else isinstance(xs[1], float)
        if promotes_itself and first.op == "cast" and first.dtype.members:
            xs[0] = self.values.get(first.args[0], xs[0])
        more = {"rounding_mode": "trunc"} if op == "tdiv" else {}
        return self.call(OPS[op].torch, *map(self.tensor, xs), **more)

    def _reduction(self, term: Term, x: Any, more: dict[str, Any]) -> Any:
        name, keepdims = OPS[term.op].torch, term.attrs.keepdims
        if term.op == "variance":
            more = {"correction": 0}
        if OPS[term.op].result == "attrs" and (term.dtype is not INT64 or term.args[0].dtype is BOOL):
            raise DeclinedError("torch gives positions in 64 bits, and does not order bools")
        if term.attrs.axis is None and not keepdims and term.op != "logsumexp":
            return self.call(name, x, **more)
        if OPS[term.op].result == "attrs":
            return self.call(name, x, term.attrs.axis and term.axis, keepdims)
        if not axes_of(term):
            raise DeclinedError("no axes would mean all of them")
        if term.op != "prod":
            return self.call(name, x, list(axes_of(term)), keepdim=keepdims, **more)
        for axis in sorted(axes_of(term), reverse=True):
            x = self.call(name, x, axis, keepdims, **more)
        return x

    def _structure(self, term: Term, xs: list[Any], sizes: list[Any]) -> Any:
        name = OPS[term.op].torch
        if name == "expand" and isinstance(xs[0], Scalar):
            return self._full(sizes, *xs[0])
        if name == "constant_pad_nd":
            return self._padded(term, xs[0], xs[1], sizes)
        xs = list(map(self.tensor, xs))
        if term.op in tensor_writer.OPERATORS:
            return tensor_writer.written(self, term, xs, sizes)
        match name:
            case "outer" if any(arg.rank != 1 for arg in term.args):
                return self.call(name, *(self.call("flatten", x) for x in xs))
            case "trace":
                # torch's own lacks most types.
                return self.call("sum", self.call("diagonal", *xs), [-1], dtype=torch_type(term.dtype))
            case "permute" | "flip":
                return self.call(name, *xs, list(axes_of(term)))
            case "reshape" | "expand":
                return self.call(name, *xs, sizes)
            case "cat":
                return self.call(name, xs, term.axis)
            case "select":
                return self.call(name, *xs, term.axis, *sizes)
            case "slice":
                return self._slice(xs[0], term.axis, *sizes)
            case "eye" | "arange":
                return self.call(name, *sizes, dtype=torch_type(term.dtype), device=self._device())
        args = [*xs, *sizes, *(term.attrs.axis or ())]
        # Where torch's function takes a number or a list, ATen may insist on a list.
        parameters = zip(args, getattr(torch.ops.aten, name).default._schema.arguments, strict=False)
        return self.call(name, *([arg] if isinstance(p.type, torch.ListType) else arg for arg, p in parameters))

    def _slice(self, x: Any, axis: int, start: Any, stop: Any, step: Any) -> Any:
        if step is not None and static(step) < 0:
            raise DeclinedError("torch has no negative steps")
        if self.aten:
            return self.call("slice", x, axis, start, stop, step or 1)
        return self._add("call_function", operator.getitem, x, (*[slice(None)] * axis, slice(start, stop, step)))

    def _padded(self, term: Term, x: Any, value: Any, counts: list[Any]) -> Any:
        if isinstance(value, Scalar):
            untouched = [0, 0] * (len(term.shape) - 1 - term.axis)
            return self.call("constant_pad_nd", x, [*untouched, *counts], value.value)
        dims = [self.size(dim) for dim in term.args[0].shape]
        ends = [self.call("expand", value, [*dims[: term.axis], count, *dims[term.axis + 1 :]]) for count in counts]
        return self.call("cat", [ends[0], x, ends[1]], term.axis)
