"""A program as an ONNX model, written with `onnx.helper` as a user would."""

from __future__ import annotations

import itertools
from typing import Any

from rulewright.engines.onnx import ENGINE
from rulewright.engines.terms import DeclinedError
from rulewright.ir.dtypes import BOOL, DType
from rulewright.ir.term import Term, literal, variables
from rulewright.ops import NAMED
from rulewright.ops.build import apply
from rulewright_verify.audit.program import Program, UnsupportedError, array_nodes, array_source, load, shape_of

OPSET, IR_VERSION = 21, 10
IMPORTS = "import numpy as np\nimport onnx\nfrom onnx import TensorProto, helper, numpy_helper\n"
# Operators that no ONNX user writes with a few nodes.
MISSING = frozenset(op.name for op in NAMED if not op.definition) - ENGINE.operators - {"isfinite"}


def _division(node: Term) -> Term | None:
    """A division that ONNX lacks, as its users write it. In floats that is not ours to the bit."""
    if node.op == "floordiv" and node.dtype.kind == "int":
        return apply("tdiv", apply("sub", node.args[0], apply("mod", *node.args)), node.args[1])
    if node.op not in ("floordiv", "mod", "tdiv") or not node.dtype.is_float:
        return None
    ratio = apply("div", *node.args)
    down, up = apply("floor", ratio), apply("ceil", ratio)
    if node.op == "tdiv":
        return apply("where", apply("lt", ratio, literal(0, node.dtype)), up, down)
    return down if node.op == "floordiv" else apply("sub", node.args[0], apply("mul", node.args[1], down))


def _written(program: Program) -> list[Any]:
    """The value of each output: a draft, or the name of a variable."""
    from rulewright.engines.onnx.writer import OnnxWriter

    writer = OnnxWriter(OPSET)
    for node in array_nodes(*program.outputs):
        if node.op == "var":
            writer.values[node] = node.name
        elif node.op == "isfinite":
            [x] = node.args
            tests = [writer.draft(op_type, x.dtype, writer.value(x)) for op_type in ("IsNaN", "IsInf")]
            writer.values[node] = writer.draft("Not", BOOL, writer.draft("Or", BOOL, *tests))
        elif spelled := _division(node):
            writer.values[node] = writer.value(spelled)
    return [writer.value(output) for output in program.outputs]


def _element(dtype: DType) -> str:
    from rulewright.engines.onnx.standard import spelling

    return f"TensorProto.{spelling(dtype).upper()}"


def _attribute(given: Any) -> str:
    if isinstance(given, DType):
        return _element(given)
    return f"numpy_helper.from_array({array_source(given.array)})" if hasattr(given, "array") else repr(given)


def _parts(program: Program) -> dict[str, list[str]]:
    """The text of each item in the four lists that make a graph."""
    from rulewright.engines.onnx.drafts import Draft, drafts_in

    outputs: list[Draft] = []
    for value in _written(program):
        # An output has to be computed by a node, and may be listed only once.
        is_node = isinstance(value, Draft) and value.op_type != "Constant" and value not in outputs
        outputs.append(value if is_node else Draft("Identity", (value,), {}))
    read = [leaf.name for leaf in variables(*program.outputs)]
    constants = {name: program.constants[name] for name in read if name in program.constants}
    numbers = (at for at in itertools.count() if not {f"k{at}", f"t{at}"} & program.values.keys())
    names: dict[Any, str] = {name: name for name in read}
    nodes = []
    for draft in drafts_in(outputs):
        if draft.op_type == "Constant":
            names[draft] = f"k{next(numbers)}"
            constants[names[draft]] = draft.attributes["value"].array
            continue
        names[draft] = f"t{next(numbers)}"
        given = "".join(f", {key}={_attribute(value)}" for key, value in draft.attributes.items())
        inputs = [names[x] for x in draft.inputs]
        nodes.append(f"helper.make_node({draft.op_type!r}, {inputs}, [{names[draft]!r}]{given})")
    return {
        "nodes": nodes,
        "inputs": [_declared(leaf.name, leaf) for leaf in program.arguments],
        "outputs": [_declared(names[draft], term) for draft, term in zip(outputs, program.outputs, strict=True)],
        "constants": [f"numpy_helper.from_array({array_source(array)}, {name!r})" for name, array in constants.items()],
    }


def onnx_source(program: Program) -> str:
    """Python text that defines `build()`, which returns the model. It needs `IMPORTS`."""
    try:
        parts = _parts(program)
    except DeclinedError as reason:
        raise UnsupportedError(str(reason)) from None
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
