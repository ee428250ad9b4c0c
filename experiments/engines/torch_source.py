"""A program as a torch.fx GraphModule, written with torch's operators and functions as a user would."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from rulewright.export.runtime.torch_table import TORCH_ELEMENTWISE, TORCH_REDUCTIONS
from rulewright.ir.term import Term
from rulewright.rewrite.graph import arrays
from rulewright_verify.audit.program import Program, UnsupportedError, array_nodes
from rulewright_verify.audit.source import axes_of, in_other_words, sizes_of

_INFIX = {op: op for op in ("add", "sub", "mul", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "eq", "ne")}
_INFIX |= {"div": "truediv", "and": "and_", "or": "or_", "xor": "xor", "shl": "lshift", "shr": "rshift"}


def _type(node: Term) -> Any:
    return getattr(torch, node.dtype.name)


def _reduced(node: Term, x: Any) -> Any:
    name = TORCH_REDUCTIONS[node.op]
    more: dict[str, Any] = {"correction": 0} if node.op == "variance" else {}
    more |= {"dtype": _type(node)} if node.op in ("sum", "prod") and not node.dtype.is_float else {}
    if node.attrs.axis is None and not node.attrs.keepdims:
        return getattr(x, name)(**more)
    axes = axes_of(node)
    if node.op != "prod":
        return getattr(x, name)(dim=axes[0] if len(axes) == 1 else axes, keepdim=node.attrs.keepdims, **more)
    for axis in reversed(axes):
        x = x.prod(axis, node.attrs.keepdims, **more)
    return x


def _subscript(node: Term, x: Any) -> Any:
    sizes = sizes_of(node)
    return x[(*[slice(None)] * node.axis, slice(*sizes) if node.op == "slice" else sizes[0])]


def _padded(node: Term, x: Any, value: Any) -> Any:
    if isinstance(value, torch.fx.Proxy):
        raise UnsupportedError("torch pads with a number")
    return functional.pad(x, [0, 0] * (len(node.shape) - 1 - node.axis) + sizes_of(node), value=value)


_WRITERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(TORCH_REDUCTIONS, _reduced),
    **dict.fromkeys(("cumsum", "cumprod", "softmax"), lambda node, x: getattr(x, node.op)(node.axis)),
    **dict.fromkeys(("sort", "cummin", "cummax"), lambda node, x: getattr(x, node.op)(node.axis).values),
    **dict.fromkeys(("slice", "take"), _subscript),
    "neg": lambda node, x: -x,
    "not": lambda node, x: ~x,
    "matmul": lambda node, a, b: a @ b,
    "softplus": lambda node, x: functional.softplus(x),
    "tdiv": lambda node, x, y: torch.div(x, y, rounding_mode="trunc"),
    "cast": lambda node, x: x.to(_type(node)),
    "transpose": lambda node, x: (
        x.T if len(node.shape) == 2 and not node.attrs.axis else x.permute(node.attrs.axis or axes_of(node)[::-1])
    ),
    "reshape": lambda node, x: x.reshape(sizes_of(node)),
    "broadcast_to": lambda node, x: x.expand(node.shape),
    "flip": lambda node, x: x.flip(axes_of(node)),
    "concat": lambda node, *xs: torch.cat(xs, dim=node.axis),
    "pad": _padded,
}


class _Builder:
    def __init__(self, program: Program) -> None:
        self.program, self.root, self.graph = program, torch.nn.Module(), torch.fx.Graph()
        self.tracer = torch.fx.proxy.GraphAppendingTracer(self.graph)
        self.values = {leaf: self._proxy(self.graph.placeholder(f"x{at}")) for at, leaf in enumerate(program.arguments)}

    def _proxy(self, node: Any) -> Any:
        return torch.fx.Proxy(node, self.tracer)

    def _number(self, node: Term) -> Any:
        """The Python number that a user would write for a node, if there is one."""
        known = self.program.constants.get(node.name) if node.op == "var" else None
        return node.value if node.op == "literal" else None if known is None or known.ndim else known.item()

    def value(self, term: Term) -> Any:
        if term not in self.values:
            self.values[term] = self._written(term)
        return self.values[term]

    def _written(self, node: Term) -> Any:
        args, op = arrays(node), node.op
        if op in ("var", "literal"):
            name = f"_tensor_constant{len(list(self.root.buffers()))}"
            given = node.value if op == "literal" else self.program.constants[node.name]
            self.root.register_buffer(name, torch.tensor(given, dtype=_type(node)))
            return self._proxy(self.graph.get_attr(name))
        numbers = [self._number(arg) for arg in args]
        if op in ("eye", "arange") or (op == "broadcast_to" and numbers[0] is not None):
            parts = (node.shape, numbers[0]) if args else node.shape
            return self._proxy(
                self.graph.call_function(getattr(torch, "full" if args else op), parts, {"dtype": _type(node)})
            )
        if op in _INFIX or op == "pad":
            # One operand has to be a tensor.
            numbers[0] = None if numbers[1] is not None or op == "pad" else numbers[0]
            xs = [self.value(arg) if n is None else n for arg, n in zip(args, numbers, strict=True)]
            return _padded(node, *xs) if op == "pad" else getattr(operator, _INFIX[op])(*xs)
        if op in _WRITERS:
            return _WRITERS[op](node, *map(self.value, args))
        if op in TORCH_ELEMENTWISE or op in ("zeros_like", "ones_like", "outer", "trace", "diag"):
            return getattr(torch, TORCH_ELEMENTWISE.get(op, op))(*map(self.value, args))
        return self.value(in_other_words(node))


def to_fx(program: Program) -> Any:
    """A module that takes the program's arguments in order, and returns a tuple. It has no shapes yet."""
    if any(node.op in ("set_slice", "argsort") for node in array_nodes(*program.outputs)):
        raise UnsupportedError("torch has no such operator")
    builder = _Builder(program)
    builder.graph.output(tuple(builder.value(output).node for output in program.outputs))
    return torch.fx.GraphModule(builder.root, builder.graph)
