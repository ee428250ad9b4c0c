"""The calls of a torch.fx graph under one name each."""

from __future__ import annotations

import operator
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
    | {"pad", "diag_embed", "eye", "arange", "scalar_tensor", "lift_fresh_copy"}
)
CAST_METHODS = {"float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int32"}
CAST_METHODS |= {"short": "int16", "char": "int8", "byte": "uint8", "bool": "bool", "bfloat16": "bfloat16"}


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


def is_call(node: Any) -> bool:
    return bool(node.op.startswith("call_"))


def example_of(node: Any) -> Any:
    """What a graph records of a value: a tensor, a fake one, or the summary that shape propagation leaves."""
    if node.op == "get_attr":
        return operator.attrgetter(node.target)(node.graph.owning_module)
    return next((node.meta[key] for key in ("val", "example_value", "tensor_meta") if key in node.meta), None)
