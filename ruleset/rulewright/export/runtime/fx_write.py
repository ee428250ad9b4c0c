"""Writing an expression as torch.fx nodes: ATen operators in an ATen graph, and torch's functions in any other."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import torch

from rulewright.export.runtime.dims import DeclinedError, Dim, settled
from rulewright.export.runtime.driver import Step, written_size
from rulewright.export.runtime.expr import COMPARISONS, Expr, axes_of, make
from rulewright.export.runtime.fx_calls import example_of
from rulewright.export.runtime.fx_types import TO_FLOAT, is_safe_scalar
from rulewright.export.runtime.torch_table import TORCH_ELEMENTWISE, TORCH_REDUCTIONS
from rulewright.export.runtime.values import MACHINE_TYPES, is_float

# The ATen overloads of the operators that take a tensor or a number as their second operand.
_OVERLOADS = {
    **dict.fromkeys(("add", "sub", "mul", "div"), ("Tensor", "Tensor")),
    **dict.fromkeys((*COMPARISONS, "mod", "tmod", "and", "or", "xor"), ("Tensor", "Scalar")),
    **dict.fromkeys(("shl", "shr"), ("Tensor", "Tensor_Scalar")),
    **{"pow": ("Tensor_Tensor", "Tensor_Scalar"), "floordiv": ("default", "default")},
    "tdiv": ("Tensor_mode", "Tensor_mode"),
}
_METHODS = ("expand", "to", "new_full", "clone")
_ONLY_ADDED = ("uint16", "uint32", "uint64")


class FxWriter:
    """Adds nodes at the graph's insertion point, and lists them in `new`."""

    def __init__(self, module: Any, step: Step, aten: bool) -> None:
        self.module, self.step, self.aten = module, step, aten
        self.new: list[Any] = []
        self.written: dict[Expr, Any] = {}

    def write(self, expr: Expr) -> Any:
        if expr.source is not None:
            return expr.source
        if expr not in self.written:
            if expr.dtype in _ONLY_ADDED or not ("#" in expr.dtype or expr.dtype in MACHINE_TYPES):
                raise DeclinedError(f"torch has few operators for {expr.dtype}")
            self.written[expr] = self._top(expr)
        return self.written[expr]

    def _add(self, kind: str, target: Any, *args: Any, **kwargs: Any) -> Any:
        node = self.module.graph.create_node(kind, target, args, kwargs)
        self.new.append(node)
        if self.aten and kind == "call_function" and all("val" in x.meta for x in node.all_input_nodes):
            given, named = torch.fx.node.map_arg((args, kwargs), lambda x: x.meta["val"])
            # Tracing on real tensors leaves fake ones that cannot be combined. The record is only a convenience.
            modes = {getattr(x.meta["val"], "fake_mode", None) for x in node.all_input_nodes}
            if len(modes) == 1 and None not in modes:
                node.meta["val"] = target(*given, **named)
        return node

    def call(self, name: str, *args: Any, overload: str = "default", **kwargs: Any) -> Any:
        if self.aten:
            return self._add("call_function", getattr(getattr(torch.ops.aten, name), overload), *args, **kwargs)
        if name in _METHODS:
            return self._add("call_method", name, *args, **kwargs)
        return self._add(
            "call_function", getattr(torch.nn.functional if name == "softplus" else torch, name), *args, **kwargs
        )

    def _size(self, dim: Dim | None) -> Any:
        dim = None if dim is None else settled(dim)
        if dim is None or isinstance(dim, int):
            return dim
        return written_size(
            self.step,
            dim,
            lambda x, axis: self._add("call_function", torch.ops.aten.sym_size.int, x, axis),
            int,
            lambda op, a, b: self._add("call_function", getattr(operator, op), a, b),
        )

    def _neighbour(self, dtype: str) -> Any:
        """A tensor on the right device. If `dtype` is not known, it is of that type too."""
        pending = [*self.step.leaves, *self.step.root.inputs]
        for expr in pending:
            if expr.dtype == dtype if "#" in dtype else (expr.source is not None and expr.dtype and expr.value is None):
                return self.write(expr)
            pending += expr.inputs or expr.args if len(pending) < 100 else ()
        raise DeclinedError("no tensor says which device to use")

    def _full(self, sizes: list[Any], fill: Any, dtype: str) -> Any:
        typed = {} if "#" in dtype else {"dtype": getattr(torch, dtype)}
        if "#" in dtype and not is_safe_scalar("full", fill, dtype):
            raise DeclinedError("the number may not fit the type")
        try:
            return self.call("new_full", self._neighbour(dtype), sizes, fill, **typed)
        except DeclinedError:
            device = getattr(example_of(self.step.root.source), "device", None)
            if not typed or (device is None and any(p.device.type != "cpu" for p in self.module.parameters())):
                raise
            return self.call("full", sizes, fill, **typed, device=device)

    def _constant(self, expr: Expr) -> Any:
        assert expr.value is not None
        if expr.fill is not None:
            return self._full(list(expr.value.shape), expr.fill.item(), expr.dtype)
        pending = list(self.step.leaves)
        while pending and (pending[0].source is None or pending[0].source.op != "get_attr"):
            pending += pending.pop(0).inputs or []
        if not pending or "#" in expr.dtype:
            raise DeclinedError("no tensor says which device to use")
        device = operator.attrgetter(pending[0].source.target)(self.module).device
        name = next(name for at in itertools.count() if not hasattr(self.module, name := f"_tensor_constant{at}"))
        value = torch.tensor(expr.value, dtype=getattr(torch, expr.dtype), device=device)
        self.module.register_buffer(name, value, persistent=False)
        return self._add("get_attr", name)

    def _top(self, expr: Expr) -> Any:
        if expr.value is not None:
            return self._constant(expr)
        if expr.is_elementwise:
            return self._elementwise(expr)
        if expr.op in TORCH_REDUCTIONS:
            return self._reduction(expr)
        sizes = [self._size(dim) for dim in expr.sizes]
        if expr.op == "size" or (expr.op == "broadcast_to" and expr.fill is not None):
            return (
                self._full([], sizes[0], expr.dtype)
                if expr.fill is None
                else self._full(sizes, expr.fill.item(), expr.dtype)
            )
        if expr.op == "pad" and expr.args[1].fill is not None:
            counts = [0, 0] * (expr.rank - 1 - axes_of(expr)[0]) + sizes
            return self.call("constant_pad_nd", self.write(expr.args[0]), counts, expr.args[1].fill.item())
        return self._structure(expr, [self.write(arg) for arg in expr.args], sizes)

    def _operand(self, expr: Expr, promoted: bool) -> Any:
        """An operand of an operator that may make it a float by itself."""
        spelled = promoted and expr.source is None and expr.op == "cast" and expr.dtype.startswith("float#")
        return self.write(expr.args[0] if spelled else expr)

    def _elementwise(self, expr: Expr) -> Any:
        op, args = expr.op, expr.args
        if op == "cast":
            return self._cast(self.write(args[0]), expr.dtype)
        if op not in _OVERLOADS:
            name = op if op in ("zeros_like", "ones_like") else TORCH_ELEMENTWISE[op]
            overload = {"where": "self", "clip": "Tensor"}.get(op, "default")
            return self.call(name, *(self._operand(arg, op in TO_FLOAT) for arg in args), overload=overload)
        if args[0].shape == () and args[0].fill is not None and (op in ("add", "mul") or op in COMPARISONS):
            op, args = COMPARISONS.get(op, op), args[::-1]
        fill = None if args[1].fill is None or args[1].shape != () else args[1].fill.item()
        is_number = fill is not None and is_safe_scalar(op, fill, args[1].dtype)
        second = fill if is_number else self.write(args[1])
        name, more = ("div", {"rounding_mode": "trunc"}) if op == "tdiv" else (TORCH_ELEMENTWISE[op], {})
        first = self._operand(args[0], isinstance(second, float))
        return self.call(name, first, second, overload=_OVERLOADS[op][is_number], **more)

    def _cast(self, x: Any, dtype: str) -> Any:
        if "#" in dtype:
            # What a number beside it would have made of `x`: a float stays as it is.
            return self._add(
                "call_method", "to", x, self._add("call_function", torch.result_type, x, 1.0 if is_float(dtype) else 1)
            )
        return self.call("to", x, getattr(torch, dtype), overload="dtype")

    def _accumulating(self, expr: Expr) -> dict[str, Any]:
        """torch would widen a sum of integers."""
        if is_float(expr.dtype) or expr.op not in ("sum", "prod", "cumsum", "cumprod"):
            return {}
        if "#" in expr.dtype:
            raise DeclinedError("the type of the result is not known")
        return {"dtype": getattr(torch, expr.dtype)}

    def _reduction(self, expr: Expr) -> Any:
        op, x, more = expr.op, self.write(expr.args[0]), self._accumulating(expr)
        name = TORCH_REDUCTIONS[op]
        if expr.axis == ():
            raise DeclinedError("no axes would mean all of them")
        if op == "variance":
            axes = None if expr.axis is None else list(expr.axis)
            return self.call(name, x, axes, correction=0, keepdim=expr.keepdims, overload="correction")
        if expr.axis is None and not expr.keepdims:
            return self.call(name, x, **more)
        if op == "prod":
            for axis in sorted(axes_of(expr), reverse=True):
                x = self.call(name, x, axis, expr.keepdims, overload="dim_int", **more)
            return x
        overload = {"sum": "dim_IntList", "mean": "dim", "any": "dims", "all": "dims"}.get(op, "default")
        return self.call(name, x, list(axes_of(expr)), expr.keepdims, overload=overload, **more)

    def _structure(self, expr: Expr, xs: list[Any], sizes: list[Any]) -> Any:
        match op := expr.op:
            case "matmul" | "diag":
                return self.call(op, *xs)
            case "outer":
                return self.call(op, *(self.call("reshape", x, [-1]) for x in xs))
            case "trace" if expr.args[0].rank == 2:
                return self.write(make("sum", make("diag", *expr.args)))
            case "cumsum" | "cumprod" | "softmax":
                overload = "int" if op == "softmax" else "default"
                return self.call(op, *xs, axes_of(expr)[0], overload=overload, **self._accumulating(expr))
            case "sort" | "cummin" | "cummax":
                return self._add("call_function", operator.getitem, self.call(op, *xs, axes_of(expr)[0]), 0)
            case "transpose" | "flip":
                return self.call("permute" if op == "transpose" else op, *xs, list(axes_of(expr)))
            case "reshape" | "broadcast_to":
                return self.call("expand" if op == "broadcast_to" else op, *xs, sizes)
            case "concat":
                return self.call("cat", xs, axes_of(expr)[0])
            case "take":
                return self.call("select", *xs, axes_of(expr)[0], *sizes, overload="int")
            case "slice" if isinstance(sizes[2] or 1, int) and (sizes[2] or 1) > 0:
                if self.aten:
                    return self.call(op, *xs, axes_of(expr)[0], *sizes[:2], sizes[2] or 1, overload="Tensor")
                index = (*[slice(None)] * axes_of(expr)[0], slice(*sizes))
                return self._add("call_function", operator.getitem, *xs, index)
            case "pad":
                [axis], dims = axes_of(expr), [self._size(dim) for dim in expr.args[0].shape]  # type: ignore[arg-type]
                ends = [self.call("expand", xs[1], [*dims[:axis], count, *dims[axis + 1 :]]) for count in sizes]
                return self.call("cat", [ends[0], xs[0], ends[1]], axis)
            case "eye" | "arange" if "#" not in expr.dtype:
                model = self._neighbour(expr.dtype)
                device = getattr(example_of(model), "device", None) or self._add(
                    "call_function", getattr, model, "device"
                )
                overload = "m" if op == "eye" else "default"
                return self.call(op, *sizes, overload=overload, dtype=getattr(torch, expr.dtype), device=device)
        raise DeclinedError(f"torch has no such {op}")
