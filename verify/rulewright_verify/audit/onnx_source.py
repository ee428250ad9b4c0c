"""A program as an ONNX model, written with `onnx.helper` as a user would."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulewright.export.runtime.onnx_table import ONNX_ELEMENTWISE, ONNX_INTEGER, ONNX_REDUCTIONS, onnx_spelling
from rulewright.ir.dtypes import BOOL, DType
from rulewright.ir.term import Term, literal
from rulewright.ops.build import apply, cast, make
from rulewright.rewrite.graph import arrays
from rulewright_verify.audit.program import (
    INT64,
    Program,
    UnsupportedError,
    array_nodes,
    array_source,
    shape_of,
)
from rulewright_verify.audit.source import axes_of, in_other_words, load, sizes_of

OPSET, IR_VERSION = 21, 10
IMPORTS = "import numpy as np\nimport onnx\nfrom onnx import TensorProto, helper, numpy_helper\n"
# Operators that no ONNX user writes with a few nodes.
MISSING = frozenset({"cumprod", "cummin", "cummax", "sort", "argsort", "set_slice"})


def _element(dtype: DType) -> str:
    return f"TensorProto.{onnx_spelling(dtype.name).upper()}"


class _Graph:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.nodes: list[str] = []
        self.constants: list[str] = []
        self.names: dict[Term, str] = {}
        self.taken = set(program.values)

    def fresh(self, stem: str) -> str:
        name = next(name for at in range(len(self.taken) + 1) if (name := f"{stem}{at}") not in self.taken)
        self.taken.add(name)
        return name

    def constant(self, value: NDArray[Any], name: str = "") -> str:
        name = name or self.fresh("k")
        self.constants.append(f"numpy_helper.from_array({array_source(value)}, {name!r})")
        return name

    def ints(self, numbers: Any) -> str:
        return self.constant(np.array(numbers, np.int64))

    def node(self, op_type: str, *inputs: str, **attributes: object) -> str:
        """Each attribute's `str` is its Python text."""
        name = self.fresh("t")
        given = "".join(f", {key}={value}" for key, value in attributes.items())
        self.nodes.append(f"helper.make_node({op_type!r}, {list(inputs)}, [{name!r}]{given})")
        return name

    def value(self, term: Term) -> str:
        for node in array_nodes(term):
            if node not in self.names:
                self.names[node] = self._write(node, [self.names[arg] for arg in arrays(node)])
        return self.names[term]

    def _write(self, node: Term, xs: list[str]) -> str:
        if node.op == "var":
            known = self.program.constants.get(node.name)
            return node.name if known is None else self.constant(known, node.name)
        if node.op == "literal":
            return self.constant(np.array(node.value, node.dtype.name))
        if node.op in ONNX_REDUCTIONS:
            axes = [] if node.attrs.axis is None else [self.ints(node.attrs.axis)]
            return self.node(ONNX_REDUCTIONS[node.op], *xs, *axes, keepdims=int(node.attrs.keepdims))
        if node.dtype.is_word and node.op in ONNX_INTEGER:
            return self.node(ONNX_INTEGER[node.op], *xs)
        if node.op in ONNX_ELEMENTWISE:
            return self.node(ONNX_ELEMENTWISE[node.op], *xs)
        written = _WRITERS[node.op](self, node, *xs) if node.op in _WRITERS else in_other_words(node)
        return written if isinstance(written, str) else self.value(written)


def _floordiv(graph: _Graph, node: Term, x: str, y: str) -> Term:
    if node.dtype.is_float:
        return apply("floor", apply("div", *node.args))
    exact = node.args[0] if node.dtype.kind == "uint" else apply("sub", node.args[0], apply("mod", *node.args))
    return apply("tdiv", exact, node.args[1])


def _mod(graph: _Graph, node: Term, x: str, y: str) -> str | Term:
    if not node.dtype.is_float:
        return graph.node("Mod", x, y)
    return apply("sub", node.args[0], apply("mul", node.args[1], apply("floordiv", *node.args)))


def _tdiv(graph: _Graph, node: Term, x: str, y: str) -> Term:
    ratio = apply("div", *node.args)
    return apply("where", apply("lt", ratio, literal(0, node.dtype)), apply("ceil", ratio), apply("floor", ratio))


def _shift(graph: _Graph, node: Term, x: str, y: str) -> str:
    return graph.node("BitShift", x, y, direction=repr("LEFT" if node.op == "shl" else "RIGHT"))


def _clip(graph: _Graph, node: Term, *xs: str) -> str | Term:
    return in_other_words(node) if node.args[1].shape or node.args[2].shape else graph.node("Clip", *xs)


def _like(graph: _Graph, node: Term, x: str) -> str:
    value = array_source(np.array([node.op == "ones_like"], node.dtype.name))
    return graph.node("ConstantOfShape", graph.node("Shape", x), value=f"numpy_helper.from_array({value})")


def _slice(graph: _Graph, node: Term, x: str) -> str:
    start, stop, step = sizes_of(node)
    most, forward = np.iinfo(np.int64).max, (step or 1) > 0
    start = (0 if forward else -1) if start is None else start
    stop = (most if forward else -most) if stop is None else stop
    return graph.node("Slice", x, *(graph.ints([part]) for part in (start, stop, node.axis, step or 1)))


def _flip(graph: _Graph, node: Term, x: str) -> str:
    axes, most = axes_of(node), np.iinfo(np.int64).max
    parts = [[-1] * len(axes), [-most] * len(axes), axes, [-1] * len(axes)]
    return graph.node("Slice", x, *map(graph.ints, parts)) if axes else graph.node("Identity", x)


def _reshape(graph: _Graph, node: Term, x: str) -> str:
    sizes = sizes_of(node)
    return graph.node("Reshape", x, graph.ints(sizes), **({"allowzero": 1} if 0 in sizes else {}))


def _pad(graph: _Graph, node: Term, x: str, value: str) -> str:
    pads = [count if axis == node.axis else 0 for count in sizes_of(node) for axis in range(len(node.shape))]
    return graph.node("Pad", x, graph.ints(pads), value)


def _diagonal(graph: _Graph, node: Term, x: str) -> str:
    positions = np.arange(min(shape_of(node.args[0])[:2]))
    return graph.node("GatherND", x, graph.ints(np.stack([positions, positions], axis=1)))


def _diag(graph: _Graph, node: Term, x: str) -> str | Term:
    if node.args[0].rank == 2:
        return _diagonal(graph, node, x)
    on_diagonal = cast(apply("eye", *node.shape, dtype=node.dtype), BOOL)
    return apply("where", on_diagonal, node.args[0], literal(0, node.dtype))


def _trace(graph: _Graph, node: Term, x: str) -> str:
    return graph.node("ReduceSum", _diagonal(graph, node, x), graph.ints([0]), keepdims=0)


def _isfinite(graph: _Graph, node: Term, x: str) -> str:
    return graph.node("Not", graph.node("Or", graph.node("IsNaN", x), graph.node("IsInf", x)))


def _arange(graph: _Graph, node: Term) -> str | Term:
    if node.dtype is not INT64:
        return cast(make(node.op, node.args, node.attrs._replace(dtype=INT64)), node.dtype)
    return graph.node("Range", *map(graph.ints, (0, *node.shape, 1)))


_WRITERS: dict[str, Callable[..., str | Term]] = {
    "floordiv": _floordiv,
    "mod": _mod,
    "tdiv": _tdiv,
    "tmod": lambda graph, node, x, y: graph.node("Mod", x, y, fmod=1),
    "ne": lambda graph, node, x, y: apply("not", apply("eq", *node.args)),
    "shl": _shift,
    "shr": _shift,
    "isfinite": _isfinite,
    "clip": _clip,
    "cast": lambda graph, node, x: graph.node("Cast", x, to=_element(node.dtype)),
    "zeros_like": _like,
    "ones_like": _like,
    "cumsum": lambda graph, node, x: graph.node("CumSum", x, graph.ints(node.axis)),
    "softmax": lambda graph, node, x: graph.node("Softmax", x, axis=node.axis),
    "transpose": lambda graph, node, x: graph.node(
        "Transpose", x, **({"perm": list(node.attrs.axis or axes_of(node)[::-1])} if node.shape else {})
    ),
    "matmul": lambda graph, node, x, y: graph.node("MatMul", x, y),
    "reshape": _reshape,
    "broadcast_to": lambda graph, node, x: graph.node("Expand", x, graph.ints(node.shape)),
    "flip": _flip,
    "diag": _diag,
    "trace": _trace,
    "concat": lambda graph, node, *xs: graph.node("Concat", *xs, axis=node.axis),
    "pad": _pad,
    "slice": _slice,
    "take": lambda graph, node, x: graph.node("Gather", x, graph.ints(*sizes_of(node)), axis=node.axis),
    "eye": lambda graph, node: graph.constant(np.eye(*shape_of(node), dtype=node.dtype.name)),
    "arange": _arange,
}


def onnx_source(program: Program) -> str:
    """Python text that defines `build()`, which returns the model. It needs `IMPORTS`."""
    graph = _Graph(program)
    names = [graph.value(output) for output in program.outputs]
    # An output has to be computed by a node, and may be listed only once.
    names = [
        graph.node("Identity", name) if term.op in ("var", "literal", "eye") or name in names[:at] else name
        for at, (name, term) in enumerate(zip(names, program.outputs, strict=True))
    ]
    parts = {
        "nodes": graph.nodes,
        "inputs": [_declared(leaf.name, leaf) for leaf in program.arguments],
        "outputs": list(map(_declared, names, program.outputs)),
        "constants": graph.constants,
    }
    lines = ["def build():"]
    for name, items in parts.items():
        one_line = [f"    {name} = [{', '.join(items)}]"]
        lines += one_line if len(items) < 2 else [f"    {name} = [", *(f"        {x}," for x in items), "    ]"]
    lines += [
        "    graph = helper.make_graph(nodes, 'program', inputs, outputs, constants)",
        f"    opsets = [helper.make_opsetid('', {OPSET})]",
        f"    model = helper.make_model(graph, opset_imports=opsets, ir_version={IR_VERSION})",
        "    onnx.checker.check_model(model, full_check=True)",
        "    return model",
    ]
    return "\n".join(lines) + "\n"


def _declared(name: str, term: Term) -> str:
    return f"helper.make_tensor_value_info({name!r}, {_element(term.dtype)}, {list(shape_of(term))})"


def to_onnx(program: Program) -> Any:
    """The program as a checked ModelProto. UnsupportedError if ONNX lacks an operator, or lacks it for the type."""
    import onnx

    try:
        return load(IMPORTS + onnx_source(program))["build"]()
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise UnsupportedError(str(error)) from None
