"""The calls of a torch.fx graph under one name each, and which of their results share or change memory."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from rulewright.export.runtime.dims import DeclinedError
from rulewright.export.runtime.torch_table import TORCH_ELEMENTWISE, TORCH_REDUCTIONS

_OTHER_NAMES = {
    **{"truediv": "div", "true_divide": "div", "divide": "div", "floordiv": "floor_divide", "mod": "remainder"},
    **{"multiply": "mul", "subtract": "sub", "negative": "neg", "absolute": "abs", "clip": "clamp", "expit": "sigmoid"},
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "not_equal": "ne", "ger": "outer"},
    **{"and_": "bitwise_and", "or_": "bitwise_or", "xor": "bitwise_xor", "invert": "bitwise_not"},
    **{"__and__": "bitwise_and", "__or__": "bitwise_or", "__xor__": "bitwise_xor"},
    **dict.fromkeys(("lshift", "__lshift__"), "bitwise_left_shift"),
    **dict.fromkeys(("rshift", "__rshift__"), "bitwise_right_shift"),
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), "matmul"),
    **dict.fromkeys(("concat", "concatenate"), "cat"),
    **{"swapaxes": "transpose", "swapdims": "transpose", "_softmax": "softmax", "_unsafe_view": "view"},
    **{"_to_copy": "to", "broadcast_to": "expand", "numpy_T": "T"},
}
_PLAIN_MODULES = {"ReLU": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh", "Softmax": "softmax", "Softplus": "softplus"}
# These give new floats. No rule looks inside them.
FLOAT_LAYERS = frozenset(
    {"linear", "conv1d", "conv2d", "conv3d", "convolution", "gelu", "silu", "elu", "leaky_relu", "embedding"}
    | {"layer_norm", "batch_norm", "group_norm", "log_softmax", "scaled_dot_product_attention", "rsqrt"}
    | {"Linear", "Conv1d", "Conv2d", "Conv3d", "GELU", "SiLU", "ELU", "LeakyReLU", "Embedding", "LayerNorm"}
    | {"BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "GroupNorm", "LogSoftmax"}
)
# These never return their operands' memory. Any other call may.
FRESH_CALLS = frozenset(
    {*TORCH_ELEMENTWISE.values(), *TORCH_REDUCTIONS.values(), *FLOAT_LAYERS, "matmul", "outer", "trace", "addmm"}
    | {"min", "max", "cumsum", "cumprod", "cummin", "cummax", "sort", "softmax", "flip", "diag", "cat", "stack"}
    | {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "zeros", "ones", "full", "clone"}
    | {"square", "reciprocal", "rsub", "size", "shape", "dim", "sym_size", "numel", "dtype", "device", "result_type"}
    | {"logical_and", "logical_or", "logical_xor", "logical_not", "clamp_min", "clamp_max", "constant_pad_nd"}
)
_SEES_STRIDES = {"as_strided", "stride", "view_as_complex", "is_contiguous", "data_ptr", "storage_offset"}
# `iadd` and the rest of Python's augmented assignments.
_AUGMENTED = [name for name in operator.__all__ if name[0] == "i" and hasattr(operator, f"__{name[1:]}__")]
_IN_PLACE_OPERATORS = {"setitem", "delitem", "setattr", "__setitem__", *_AUGMENTED, *map("__{}__".format, _AUGMENTED)}


class Call(NamedTuple):
    """`name` is empty for code that is not torch's own, which may do anything."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    is_method: bool = False

    def take(self, names: str, **defaults: Any) -> list[Any]:
        """The arguments with these names, then those that have defaults. Any other argument is not understood."""
        wanted = [*names.split(), *defaults]
        spellings = {"axis": "dim", "keepdims": "keepdim", "self": "input"}
        given = dict(zip(wanted, self.args, strict=False)) | {spellings.get(k, k): v for k, v in self.kwargs.items()}
        if len(self.args) > len(wanted) or not set(names.split()) <= set(given) <= set(wanted):
            raise DeclinedError("it has arguments that the rule language lacks")
        return [given[name] if name in given else defaults[name] for name in wanted]

    def take_sizes(self, name: str) -> tuple[Any, list[Any]]:
        """The operand, and sizes that are given as one sequence or one by one."""
        if len(self.args) > 2 and not self.kwargs:
            return self.args[0], list(self.args[1:])
        x, sizes = self.take(f"input {next(iter(self.kwargs), name) if len(self.args) == 1 else name}")
        return x, list(sizes) if isinstance(sizes, list | tuple) else [sizes]


def call_of(node: Any) -> Call:
    target, args, kwargs = node.target, node.args, dict(node.kwargs)
    if node.op == "call_module":
        module = node.graph.owning_module.get_submodule(target)
        name, hooked = type(module).__name__, module._forward_hooks or module._forward_pre_hooks
        if (type(module).__module__, name) == ("torch.export._unlift", "GuardsFn"):
            # torch.export checks the shapes of the inputs with this.
            return Call("sym_size", args, kwargs)
        if hooked or not type(module).__module__.startswith("torch.nn."):
            return Call("", args, kwargs)
        options = ("inplace", *(("dim", "beta", "threshold") if name in _PLAIN_MODULES else ()))
        kwargs |= {key: getattr(module, key) for key in options if hasattr(module, key)}
        return Call(_PLAIN_MODULES.get(name, name), args, kwargs)
    if node.op == "call_method":
        name = target
    elif target is getattr:
        name, args = args[1], args[:1]
    elif isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        space, _, name = getattr(target, "overloadpacket", target)._qualified_op_name.partition("::")
        name = name if space == "aten" else ""
    else:
        name = getattr(target, "__name__", "") if node.op == "call_function" else ""
        plain = name.removeprefix("special_").removeprefix("linalg_")
        homes = (operator, torch, torch.nn.functional, torch.special, torch.linalg, torch.Tensor)
        name = plain if any(getattr(home, key, None) is target for home in homes for key in (name, plain)) else ""
    return Call(
        _OTHER_NAMES.get(name, name),
        args,
        kwargs,
        node.op == "call_method" or getattr(torch.Tensor, name, None) is target,
    )


def changes_operands(node: Any) -> bool:
    if not node.op.startswith("call_"):
        return False
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target._schema.is_mutable)
    name, args, kwargs, _ = call_of(node)
    if not name or name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__")):
        return True
    activation = getattr(node.target, "__module__", "") == "torch.nn.functional" and args[-1:] == (True,)
    return bool(kwargs.get("inplace") or kwargs.get("out") is not None or activation)


class Memory:
    """Which values of a graph may share memory, and which of those are changed in place or returned."""

    def __init__(self, nodes: Iterable[Any]) -> None:
        self.parents: dict[Any, Any] = {}
        changed, returned, strided, views = (list[Any]() for _ in range(4))
        for node in nodes:
            name = call_of(node).name
            if node.op in ("placeholder", "get_attr"):
                # A caller may pass one tensor twice, and a module may hold one under two names.
                self._join(node, node.op)
            elif node.op == "output":
                returned += node.all_input_nodes
            elif changes_operands(node) or name not in FRESH_CALLS:
                shared = _changed_by(node) if changes_operands(node) else node.all_input_nodes
                changed += shared if changes_operands(node) else []
                for operand in shared:
                    self._join(node, operand)
            strided += [node] if name in _SEES_STRIDES or (name == "view" and not is_view_of_sizes(node)) else []
            views += [node] if name in ("view", "view_as") else []
        self.changed, self.returned = set(map(self.group, changed)), set(map(self.group, returned))
        # A rewrite may change a layout, and that may carry on through any later operator.
        self.fixed_layout: set[Any] = set()
        strided += filter(self.is_changed, views)
        while strided:
            new = set(strided.pop().all_input_nodes) - self.fixed_layout
            self.fixed_layout |= new
            strided += new

    def group(self, node: Any) -> Any:
        while node in self.parents:
            node = self.parents[node]
        return node

    def _join(self, node: Any, other: Any) -> None:
        mine, theirs = self.group(node), self.group(other)
        if mine != theirs:
            self.parents[mine] = theirs

    def inherit(self, new: Iterable[Any], old: Any) -> None:
        for node in new:
            self._join(node, old)

    def is_changed(self, node: Any) -> bool:
        return self.group(node) in self.changed

    def is_returned(self, node: Any) -> bool:
        return self.group(node) in self.returned


def _changed_by(node: Any) -> list[Any]:
    """torch's own in-place operators change their first operand. Other code may change any."""
    name, args, kwargs, _ = call_of(node)
    only_first = name and "out" not in kwargs and args and isinstance(args[0], torch.fx.Node)
    spelled = name.endswith("_") or name in _IN_PLACE_OPERATORS or kwargs.get("inplace")
    return [args[0]] if only_first and spelled else list(node.all_input_nodes)


def is_view_of_sizes(node: Any) -> bool:
    """`view` with a type in place of sizes reads the same bits as something else."""
    given = (*node.args[1:], *node.kwargs.values())
    return not any(
        isinstance(x, torch.dtype) or (isinstance(x, torch.fx.Node) and call_of(x).name == "dtype") for x in given
    )
