"""Every operator that a rewrite can write, at each opset and element type, against onnx's checker and onnxruntime."""

from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import rulewright as rw
from rulewright.engines.onnx.writer import REWORDINGS
from rulewright_verify import verify
from rulewright_verify.audit.program import elements
from rulewright_verify.reference import evaluate
from tests.support import some

INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
TYPES = ["float16", "bfloat16", "float32", "float64", *INTEGERS, "bool"]
# Those at which an operator that we write came, or changed its form, its types or its kernels.
OPSETS = [7, 8, 9, 10, 11, 12, 13, 14, 16, 18, 20, 22]
FUNCTIONS = "abs sign floor ceil round relu sqrt exp log sin cos tan tanh erf sigmoid softplus zeros_like ones_like"
# Each has the shape of x, a square matrix of size n. T is its type.
WRITTEN = [
    *(f"{name}(x)" for name in FUNCTIONS.split()),
    *(f"x {symbol} x.T" for symbol in ["+", "-", "*", "/", "@", "&", "|", "^"]),
    *(f"cast(x {symbol} x.T, T)" for symbol in ["<", "<=", ">", ">=", "==", "!="]),
    *(f"x {symbol} 2" for symbol in ["//", "%", "**", "<<", ">>"]),
    *(f"{name}(x, {other})" for name in ("minimum", "maximum") for other in ("x.T", "x[0]", "2")),
    *(
        f"concat([{name}(x, axis=0, keepdims=True), {name}(x.T, axis=0, keepdims=True)], axis=0)"
        for name in ("sum", "prod", "mean", "min", "max", "sumsq", "any", "all")
    ),
    *("-x", "~x", "tdiv(x, 2)", "tmod(x, 2)", "cast(isnan(x), T)", "where(cast(x, bool), x, x.T)"),
    *("clip(x, 2, 3)", "clip(x, 2, x.T)", "cumsum(x, axis=1)", "softmax(x, axis=0)", "softmax(x, axis=1)"),
    *("reshape(x.T, (n, -1))", "broadcast_to(x[-1], (n, n))", "concat([x[1:], x[:1]], axis=0)", "flip(x, axis=1)"),
    *("x[::-1]", "pad(x[:1], 1, 0, 1, axis=0)", "eye(n)", "diag(x[0])", "x * diag(x)", "x * trace(x)"),
    *("x * arange(n)", "x * n", "zeros((n, n))", "outer(x[0], x[1])", "x * (x.T @ x[0])"),
]


def code(dtype):
    return getattr(TensorProto, {"float32": "float", "float64": "double"}.get(dtype, dtype).upper())


@cache
def rules_in(dtype):
    """For each right side that the type allows, a rule whose left side is told from the others by the length of t."""
    found = {}
    for tag, right in enumerate(WRITTEN, 1):
        # A rule about the bits of floats is not exported if it has a minimum or a maximum.
        domain = "real" if "float" in dtype and "isnan" not in right else dtype
        text = f"concat([t, x], axis=0)[{tag}:] => {right.replace(', T)', f', {domain})')}"
        try:
            found[tag] = rw.parse_rule(f"{text} for x[n, n], t[{tag}, n] in {domain}")
        except rw.RulewrightError:
            continue
    return {tag: rule for tag, rule in found.items() if rule.right.dtype is rule.left.dtype}


def with_every_left_side(dtype, opset, size):
    """It takes and gives float64, since NumPy has no bfloat16."""
    nodes = [helper.make_node("Cast", ["given"], ["x"], to=code(dtype))]
    inputs, outputs, constants = [helper.make_tensor_value_info("given", TensorProto.DOUBLE, [size, size])], [], []
    for tag in rules_in(dtype):
        bounds = {"starts": [tag], "ends": [2**63 - 1], "axes": [0]}
        operands = [f"{name}{tag}" for name in bounds] if opset >= 10 else []
        constants += map(numpy_helper.from_array, map(np.array, bounds.values()), operands)
        nodes += [
            helper.make_node("Cast", [f"given{tag}"], [f"t{tag}"], to=code(dtype)),
            helper.make_node("Concat", [f"t{tag}", "x"], [f"both{tag}"], axis=0),
            helper.make_node("Slice", [f"both{tag}", *operands], [f"y{tag}"], **({} if operands else bounds)),
            helper.make_node("Cast", [f"y{tag}"], [f"out{tag}"], to=TensorProto.DOUBLE),
        ]
        inputs.append(helper.make_tensor_value_info(f"given{tag}", TensorProto.DOUBLE, [tag, size]))
        outputs.append(helper.make_tensor_value_info(f"out{tag}", TensorProto.DOUBLE, [size, size]))
    graph = helper.make_graph(nodes, "g", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def outputs_of(model, x):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feed = {given.name: np.zeros((given.shape[0], 2)) for given in session.get_inputs()[1:]}
    return session.run(None, {**feed, "given": x})


@pytest.mark.parametrize("dtype", some(TYPES, 7))
def test_what_is_written_is_valid_and_runs_to_the_right_value(module_of, dtype):
    rules = rules_in(dtype)
    module = module_of("\n".join(map(str, rules.values())), "onnxscript", risky=True)
    x = np.array([[1, 0], [1, 1]] if dtype == "bool" else [[1, 4], [3, 2]], float)
    fired = {}
    for opset in (opset for opset in OPSETS if opset >= 13 or dtype != "bfloat16"):
        result = module.rewrite(with_every_left_side(dtype, opset, "N" if opset % 2 else 2))
        onnx.checker.check_model(result, full_check=True)
        left = {node.output[0] for node in result.graph.node}
        fired[opset] = {WRITTEN[tag - 1] for tag in rules if f"both{tag}" not in left}
        for (tag, rule), found in zip(rules.items(), outputs_of(result, x), strict=True):
            expected = x if f"both{tag}" in left else value_of(rule.right, x)
            assert np.allclose(found, expected, rtol=1e-2), (opset, WRITTEN[tag - 1])
    # Declining everything would be valid too.
    assert {"flip(x, axis=1)", "zeros_like(x)", "reshape(x.T, (n, -1))"} <= fired[22]
    if dtype == "float32":
        lacking = {"x // 2", "x % 2", "tdiv(x, 2)"}
        assert fired[22] == {WRITTEN[tag - 1] for tag in rules} - lacking
        assert {"x @ x.T", "x + x.T"} <= fired[8]


@pytest.mark.parametrize("text", REWORDINGS)
def test_each_rewording_is_proved_in_its_types(text):
    # No proof in floats may assume the order of a sum, so a product is proved over the reals.
    domains = {"float": "real" if "@" in text else "float32", "int": "int16", "uint": "uint8", "bool": "bool"}
    for kind in REWORDINGS[text].split():
        assert verify(f"{text.removesuffix(' in bool')} in {domains[kind]}").status == "proved", kind


def value_of(term, x):
    given = x.astype(int) if term.dtype.is_word else x.astype(bool if term.dtype.name == "bool" else float)
    values = evaluate(term, {"x": elements(given, term.dtype)}, {"n": 2})
    return np.array([float(value) for value in values.flat]).reshape(values.shape)
