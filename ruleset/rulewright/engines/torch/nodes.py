"""Adding nodes to a torch.fx graph: calls, constants and sizes. In an ATen graph the calls are ATen operators."""

from __future__ import annotations

import itertools
import operator
from typing import Any, NamedTuple

import torch

from rulewright.engines.constants import Constants
from rulewright.engines.folding import Array
from rulewright.engines.terms import DeclinedError
from rulewright.engines.torch.promotion import is_exact_number, is_float, torch_type, unknown_type
from rulewright.engines.writer import Writer
from rulewright.ir.dtypes import DType

_METHODS = ("expand", "to", "new_full", "clone", "contiguous")


class Scalar(NamedTuple):
    """A scalar that becomes a tensor only where torch needs one."""

    value: Any
    dtype: DType


class NodeWriter(Writer):
    """Adds nodes at the graph's insertion point, and lists them in `added`.

    A new tensor goes to the device of one of the `neighbours`, which are nodes with their types, or else to `device`.
    """

    def __init__(self, module: Any, graph: Any, constants: Constants | None = None) -> None:
        super().__init__(constants)
        self.module, self.graph = module, graph
        self.aten = any(isinstance(node.target, torch._ops.OpOverload) for node in graph.nodes)
        self.added: dict[Any, None] = {}
        self.neighbours: dict[Any, DType] = {}
        self.device = None
        self._sizes: set[Any] = set()

    def _add(self, kind: str, target: Any, *args: Any, **kwargs: Any) -> Any:
        node = self.graph.create_node(kind, target, args, kwargs)
        self.added[node] = None
        examples = [x.meta.get("val") for x in node.all_input_nodes]
        # Tracing on real tensors leaves fake ones that cannot be combined. The record is only a convenience.
        modes = {getattr(x, "fake_mode", None) for x in examples if not isinstance(x, torch.SymInt | int)}
        if kind == "call_function" and len(modes) <= 1 and examples and None not in modes:
            args, kwargs = torch.fx.node.map_arg((args, kwargs), lambda x: x.meta["val"])
            node.meta["val"] = target(*args, **kwargs)
        return node

    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if self.aten:
            # torch picks the overload, given any tensor or size in place of each node.
            blank = torch.fx.node.map_arg(args, lambda x: 0 if x in self._sizes else torch.empty(1))
            overload = torch._C._jit_resolve_packet(f"aten::{name}", *blank, **kwargs)
            return self._add("call_function", getattr(getattr(torch.ops.aten, name), overload), *args, **kwargs)
        if name in _METHODS:
            return self._add("call_method", name, *args, **kwargs)
        if name.startswith("linalg_"):
            return self._add("call_function", getattr(torch.linalg, name.removeprefix("linalg_")), *args, **kwargs)
        home = next(home for home in (torch, torch.nn.functional, torch.special) if hasattr(home, name))
        return self._add("call_function", getattr(home, name), *args, **kwargs)

    def alias(self, x: Any) -> Any:
        return self.call("alias", x) if self.aten else self._add("call_function", operator.getitem, x, ...)

    def indexed(self, x: Any, axis: int, positions: list[Any]) -> Any:
        if self.aten:
            return self._add("call_function", torch.ops.aten.index.Tensor, x, [*[None] * axis, *positions])
        return self._add("call_function", operator.getitem, x, (*[slice(None)] * axis, *positions))

    def length(self, value: Any, axis: int) -> Any:
        if self.aten:
            size = self._add("call_function", torch.ops.aten.sym_size.int, value, axis)
        else:
            size = self._add("call_method", "size", value, axis)
        self._sizes.add(size)
        return size

    def arithmetic(self, op: str, a: Any, b: Any) -> Any:
        self._sizes.add(size := self._add("call_function", getattr(operator, op), a, b))
        return size

    def number(self, size: Any, dtype: DType) -> Any:
        return self._full([], size, dtype)

    def constant(self, array: Array, dtype: DType) -> Any:
        if not array.ndim:
            value = array.item()
            return Scalar(int(value) if dtype.may_wrap and value % 1 == 0 else value, dtype)
        held = [operator.attrgetter(x.target)(self.module) for x in self.neighbours if x.op == "get_attr"]
        name = next(name for at in itertools.count() if not hasattr(self.module, name := f"_tensor_constant{at}"))
        value = torch.tensor(array, dtype=torch_type(dtype), device=held[0].device if held else self.device)
        self.module.register_buffer(name, value, persistent=False)
        return self._add("get_attr", name)

    def tensor(self, value: Any) -> Any:
        return self._full([], *value) if isinstance(value, Scalar) else value

    def _full(self, sizes: list[Any], fill: Any, dtype: DType) -> Any:
        if not dtype.members:
            if not self.neighbours:
                return self.call("full", sizes, fill, dtype=torch_type(dtype), device=self.device)
            return self.call("new_full", next(iter(self.neighbours)), sizes, fill, dtype=torch_type(dtype))
        family = dtype.name.partition("#")[0]
        models = [node for node, known in self.neighbours.items() if unknown_type(family, known.name) is dtype]
        if not models or fill in self._sizes or not is_exact_number("full", fill, dtype):
            raise DeclinedError("no tensor has this type, or the number may not fit it")
        model = models[0] if self.neighbours[models[0]] is dtype else self._cast(models[0], dtype)
        return self.call("new_full", model, sizes, fill)

    def _cast(self, x: Any, dtype: DType) -> Any:
        if not dtype.members:
            return self.call("to", x, torch_type(dtype), False, True)
        # What a number beside it would have made of `x`: a float stays as it is.
        wanted = self._add("call_function", torch.result_type, x, 1.0 if is_float(dtype) else 1)
        return self._add("call_method", "to", x, wanted)

    def _device(self) -> Any:
        if self.device or self.aten or not self.neighbours:
            return self.device
        return self._add("call_function", getattr, next(iter(self.neighbours)), "device")
