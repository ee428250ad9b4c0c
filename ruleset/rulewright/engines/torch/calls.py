"""The calls of a torch.fx graph under one name each, be they functions, methods, modules or ATen operators."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import torch

from rulewright.engines.terms import require
from rulewright.ops import NAMED

# The record of each operator, by torch's name for it. `tdiv` is `div` with an option.
RECORDS = {op.torch: op for op in NAMED if op.torch and op.name != "tdiv"}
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
    **{"broadcast_to": "expand", "numpy_T": "t", "T": "t", "inverse": "inv"},
    **{f"linalg_{name}": name for name in ("inv", "solve", "det", "cholesky")},
}
_OTHER_KEYWORDS = {"input": "x", "self": "x", "axis": "dim", "keepdims": "keepdim", "pad": "counts"}
_CAST_METHODS = {"float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int32"}
_CAST_METHODS |= {"short": "int16", "char": "int8", "byte": "uint8", "bool": "bool", "bfloat16": "bfloat16"}
_PLAIN_MODULES = {"ReLU", "Sigmoid", "Tanh", "Softmax", "Softplus"}
_HOMES = (operator, torch, torch.nn.functional, torch.special, torch.linalg, torch.Tensor)
# These may give values and indices. Taking the values is read as one call, such as `sort.values`.
PAIRS = frozenset({"min", "max", "sort", "cummin", "cummax", "max_pool2d_with_indices", "max_pool3d_with_indices"})
# These give new floats that change little when their operands do. Rules look inside only some.
LAYERS = frozenset(
    {"linear", "conv1d", "conv2d", "conv3d", "convolution", "addmm", "gelu", "silu", "elu", "leaky_relu", "embedding"}
    | {"layer_norm", "batch_norm", "group_norm", "log_softmax", "scaled_dot_product_attention"}
    | {"Linear", "Conv1d", "Conv2d", "Conv3d", "GELU", "SiLU", "ELU", "LeakyReLU", "Embedding", "LayerNorm"}
    | {"BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "GroupNorm", "LogSoftmax"}
)
# These read no element of their operands.
QUERIES = frozenset({"size", "shape", "dim", "sym_size", "numel", "dtype", "device", "result_type"})
FILLS = frozenset({"zeros", "ones", "full", "new_zeros", "new_ones", "new_full", "full_like", "scalar_tensor"})


class Call(NamedTuple):
    """`name` is empty for code that is not torch's own, which may do anything."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def listed(*given: Any) -> list[Any]:
    """Arguments that are given one by one, or as one sequence."""
    return list(given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given)


def whole(*given: Any) -> list[int]:
    """Whole numbers that are `listed`."""
    parts = listed(*given)
    require(all(type(part) is int for part in parts), "a size or an axis is computed")
    return parts


def is_call(node: Any) -> bool:
    return bool(node.op.startswith("call_"))


def example_of(node: Any) -> Any:
    """What a graph records of a value: a tensor, a fake one, or the summary that shape propagation leaves."""
    if node.op == "get_attr":
        return operator.attrgetter(node.target)(node.graph.owning_module)
    return next((node.meta[key] for key in ("val", "example_value", "tensor_meta") if key in node.meta), None)


def name_of(node: Any) -> str:
    return call_of(node).name if is_call(node) else ""


def call_of(node: Any) -> Call:
    target, args = node.target, node.args
    kwargs = {_OTHER_KEYWORDS.get(key, key): value for key, value in node.kwargs.items()}
    if node.op == "call_module":
        return _module_call(node.graph.owning_module.get_submodule(target), args, kwargs)
    name, args = (args[1], args[:1]) if target is getattr else (_own_name(target), args)
    if name in _CAST_METHODS:
        return Call("to", (*args, getattr(torch, _CAST_METHODS[name])), kwargs)
    if name == "_to_copy":
        return Call("to", args, {**kwargs, "copy": True})
    if name == "pad" and "constant" in (args[2:3] or [kwargs.pop("mode", "constant")]):
        return Call("constant_pad_nd", (*args[:2], *args[3:]), kwargs)
    if name == "where" and target in ("where", torch.Tensor.where) and len(args) > 1:
        return Call(name, (args[1], args[0], *args[2:]), kwargs)
    takes_values = name == "values" or (name == "getitem" and type(args[1]) is int and args[1] == 0)
    if takes_values and is_pair(args[0]):
        pair = call_of(args[0])
        return pair._replace(name=f"{pair.name}.values")
    return Call(_OTHER_NAMES.get(name, name), args, kwargs)


def is_pair(node: Any) -> bool:
    if not isinstance(node, torch.fx.Node) or name_of(node) not in PAIRS:
        return False
    name, args, kwargs = call_of(node)
    return name not in ("min", "max") or "dim" in kwargs or any(type(arg) is int for arg in args)


def _own_name(target: Any) -> str:
    if isinstance(target, str):
        return target
    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        space, _, name = getattr(target, "overloadpacket", target)._qualified_op_name.partition("::")
        return str(name) if space == "aten" else ""
    name = getattr(target, "__name__", "")
    plain = name.removeprefix("special_").removeprefix("linalg_")
    return plain if any(getattr(home, key, None) is target for home in _HOMES for key in (name, plain)) else ""


def _module_call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    home, name = type(module).__module__, type(module).__name__
    if (home, name) == ("torch.export._unlift", "GuardsFn"):
        # torch.export checks the shapes of the inputs with this.
        return Call("sym_size", args, kwargs)
    hooks = (module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks)
    if any(hooks) or not home.startswith("torch.nn."):
        return Call("", args, kwargs)
    options = ("inplace", "dim", "beta", "threshold") if name in _PLAIN_MODULES else ("inplace",)
    kwargs |= {key: getattr(module, key) for key in options if hasattr(module, key)}
    return Call(name.lower() if name in _PLAIN_MODULES else name, args, kwargs)
