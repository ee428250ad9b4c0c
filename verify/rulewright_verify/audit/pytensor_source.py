"""A program as a PyTensor graph, written with `pytensor.tensor` as a user would."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from rulewright.export.runtime.pytensor_table import PYTENSOR_ELEMENTWISE, PYTENSOR_OTHERS, PYTENSOR_REDUCTIONS
from rulewright.ir.term import Term
from rulewright.ops import OPS
from rulewright.rewrite.graph import arrays
from rulewright_verify.audit.program import Program, UnsupportedError, array_nodes, array_source, shape_of
from rulewright_verify.audit.source import axes_of, in_other_words, load, sizes_of

IMPORTS = "import numpy as np\nimport pytensor\nimport pytensor.tensor as pt\n"
# Operators that PyTensor lacks. Its `clip` is not ours when the bounds cross, so that one is written out.
MISSING = frozenset({"cummin", "cummax", "shl", "shr"})
_INFIX = ("add", "sub", "mul", "div", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "and", "or", "xor", "matmul")
_SAME = {
    **{op: function for op, (function, _) in PYTENSOR_ELEMENTWISE.items() if op != "clip"},
    **PYTENSOR_REDUCTIONS,
    **{op: PYTENSOR_OTHERS[op] for op in ("zeros_like", "ones_like", "outer", "trace", "diag")},
    **{op: PYTENSOR_OTHERS[op] for op in ("cumsum", "cumprod", "sort", "softmax")},
}
# PyTensor gives these a wider type than their operands' when those are small integers.
_WIDENING = frozenset({"sum", "prod", "trace", "floor", "ceil", "round", "argsort"})


def _subscript(node: Term, x: str) -> str:
    item = ":".join("" if part is None else str(part) for part in sizes_of(node)).removesuffix(":")
    return f"{x}[{':, ' * node.axis}{item}]"


def _block(node: Term, x: str, block: str) -> str:
    spans = zip(sizes_of(node) + [0] * len(node.shape), shape_of(node.args[1]), strict=False)
    items = ", ".join(f"{offset}:{(offset or 0) + extent}" for offset, extent in spans)
    return f"pt.set_subtensor({x}[{items or '...'}], {block})"


def _pad(node: Term, x: str, value: str) -> str:
    widths = [tuple(sizes_of(node)) if axis == node.axis else (0, 0) for axis in range(len(node.shape))]
    return f"pt.pad({x}, {widths}, constant_values={value}).astype({node.dtype.name!r})"


def _broadcast(node: Term, x: str) -> str:
    return f"pt.broadcast_to({x}, {node.shape})" if node.args[0].shape else f"pt.full({node.shape}, {x})"


def _tdiv(node: Term, x: str, y: str) -> str:
    if node.dtype.is_float:
        return f"pt.trunc({x} / {y})"
    return f"{x} // {y} + (pt.neq({x} % {y}, 0) & (({x} < 0) ^ ({y} < 0)))"


_WRITERS: dict[str, Callable[..., str]] = {
    "neg": lambda node, x: f"-{x}",
    "not": lambda node, x: f"~{x}",
    "tdiv": _tdiv,
    "tmod": lambda node, x, y: f"{x} - {y} * ({_tdiv(node, x, y)})",
    "isfinite": lambda node, x: f"~(pt.isnan({x}) | pt.isinf({x}))",
    "cast": lambda node, x: f"pt.cast({x}, {node.dtype.name!r})",
    "argsort": lambda node, x: f"pt.argsort({x}, axis={node.axis}, stable=True)",
    "transpose": lambda node, x: f"{x}.T" if node.attrs.axis is None else f"{x}.transpose{node.attrs.axis}",
    "reshape": lambda node, x: f"{x}.reshape({tuple(sizes_of(node))})",
    "broadcast_to": _broadcast,
    "flip": lambda node, x: f"pt.flip({x}, axis={axes_of(node)})",
    "concat": lambda node, *xs: f"pt.concatenate([{', '.join(xs)}], axis={node.axis})",
    "pad": _pad,
    "set_slice": _block,
    "slice": _subscript,
    "take": _subscript,
    "eye": lambda node: f"pt.eye({node.shape[0]}, {node.shape[1]}, dtype={node.dtype.name!r})",
    "arange": lambda node: f"pt.arange({node.shape[0]}, dtype={node.dtype.name!r})",
}


class _Graph:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.lines: list[str] = []
        self.names: dict[Term, str] = {}

    def value(self, term: Term) -> str:
        for node in array_nodes(term):
            if node not in self.names:
                self.names[node] = self._write(node, [self.names[arg] for arg in arrays(node)])
        return self.names[term]

    def _assign(self, text: str, name: str = "") -> str:
        # Only a name of one letter and perhaps a digit is sure to be no keyword, and none of the script's own.
        name = name if re.fullmatch(r"[A-Za-z][0-9]?", name) else f"step{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return name

    def _write(self, node: Term, xs: list[str]) -> str:
        if node.op == "var" and node.name in self.program.inputs:
            return self._assign(f"pt.tensor({node.name!r}, dtype={node.dtype.name!r}, shape={node.shape})", node.name)
        if not node.args:
            value = self.program.constants[node.name] if node.op == "var" else np.array(node.value, node.dtype.name)
            return self._assign(f"pt.constant({array_source(value)})", node.name)
        if node.op in _WRITERS:
            text = _WRITERS[node.op](node, *xs)
        elif node.op in _INFIX:
            text = f" {OPS[node.op].symbol} ".join(xs)
        elif node.op in _SAME:
            axis = node.attrs.axis
            options = [] if axis is None else [f"axis={axis[0] if len(axis) == 1 else axis}"]
            text = f"pt.{_SAME[node.op]}({', '.join([*xs, *options, *['keepdims=True'] * node.attrs.keepdims])})"
        else:
            return self.value(in_other_words(node))
        widens = node.op in _WIDENING and (node.op == "argsort" or not node.dtype.is_float)
        return self._assign(f"{text}.astype({node.dtype.name!r})" if widens else text)


def pytensor_source(program: Program) -> str:
    """Python text that defines `build()`, which returns the inputs and the outputs. It needs `IMPORTS`."""
    graph = _Graph(program)
    outputs = ", ".join([graph.value(output) for output in program.outputs])
    inputs = ", ".join(graph.names[leaf] for leaf in program.arguments)
    return "\n    ".join(["def build():", *graph.lines, f"return [{inputs}], [{outputs}]"]) + "\n"


def to_pytensor(program: Program) -> tuple[list[Any], list[Any]]:
    """The input variables, named and with static shapes, and the output variables."""
    build = load(IMPORTS + pytensor_source(program))["build"]
    try:
        inputs, outputs = build()
    except (TypeError, ValueError, NotImplementedError) as error:
        raise UnsupportedError(str(error)) from None
    if [output.dtype for output in outputs] != [term.dtype.name for term in program.outputs]:
        raise UnsupportedError("PyTensor gives the result another type")
    return inputs, outputs
