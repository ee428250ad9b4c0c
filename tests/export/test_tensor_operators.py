"""Each engine's tensor and matrix operators mean what they are read as, and terms what they are written as."""

from functools import cache

import numpy as np
import onnx
import pytensor.tensor as pt
import pytest
import torch
from pytensor.graph import FunctionGraph
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.shape_prop import ShapeProp

from experiments.engines.hosts import HOSTS
from rulewright import parse_expression
from rulewright.engines.onnx.proto import ProtoReader
from rulewright.engines.pytensor.reader import PyTensorReader
from rulewright.engines.torch.reader import TorchReader
from rulewright.engines.torch.writer import TorchWriter
from rulewright.ir.dtypes import INT64
from rulewright.ir.term import variables, walk
from rulewright.ops.build import make
from rulewright_verify.audit.program import Program, UnsupportedError, reference_inputs
from rulewright_verify.reference import approximate, evaluate

SHAPES = {"x": (1, 2, 5, 4), "w": (2, 2, 2, 3), "g": (4, 1, 2, 2), "s": (1, 2, 6), "k": (3, 2, 2), "t": (2,)}
SHAPES |= {"A": (3, 3), "B": (3, 2), "S": (3, 3, 3), "v": (3,), "U": (2, 2)}
VALUES = {name: np.random.default_rng(len(name)).normal(size=shape).astype("f4") for name, shape in SHAPES.items()}
# `A` is not symmetric, so that it shows which triangle is read.
VALUES["A"] += 4 * np.eye(3, dtype="f4")
VALUES |= {"i": np.array([2, -3]), "j": np.array([1, 0]), "I": np.array([[2, 0], [0, 1], [1, 1]])}
DECLARED = {name: f"{name}{list(value.shape)}: {value.dtype}" for name, value in VALUES.items()}

# Each expression, with the engines that have no way to write it.
WRITTEN = {
    "conv(x, w, (2, 1), (1, 0), (1, 1))": "pytensor",
    "conv(x, g, 1, 1, 2, 2)": "pytensor",
    "conv(s, k, 2)": "pytensor",
    "conv_transpose(x, w, (2, 1), (1, 0), (1, 2))": "pytensor",
    "max_pool(x, (3, 2), (2, 1), (1, 0))": "pytensor",
    "avg_pool(x, 3, 2, 1)": "pytensor",
    "avg_pool(s, 3, 2, 1, count_include_pad=False)": "pytensor",
    **dict.fromkeys(("A[i]", "S[:, i]", "A[i, j]", "B[I]", "scatter(B, i, U)", "scatter_add(B, j * 0, U)"), ""),
    **dict.fromkeys(("scatter(A, i, B, axis=1)", "scatter_add(A, i, B, axis=1)"), ""),
    "take_along_axis(A, I - 1, axis=1)": "",
    **dict.fromkeys(("argmax(S, axis=1)", "argmin(S)", "argmin(B, axis=0, keepdims=True)", "argmin(I, axis=0)"), ""),
    **dict.fromkeys(('einsum("bij,jk,b->ki", S, B, v)', 'einsum("ii->i", A)', "tensordot(S, B, 1)"), ""),
    **dict.fromkeys(("tile(B, (2, 1, 2))", "repeat(B, 2, axis=0)", "tril(S, -1)", "triu(B)", "tril(v)"), ""),
    **dict.fromkeys(("kron(A, B)", "kron(v, B)", "det(S)", "logsumexp(S, axis=1)", "rsqrt(abs(v))"), ""),
    **dict.fromkeys(("inv(S)", "solve(A, v)", "solve(S, A)", "solve(S, v)", "cholesky(A)"), "onnx"),
    "block_diag(A, B)": "onnx",
}


def reference(term, names=None):
    leaves = variables(term)
    values = {leaf.name: VALUES[names[leaf] if names else leaf.name] for leaf in leaves}
    exact = evaluate(term, reference_inputs(leaves, values))
    return np.array([approximate(x) for x in exact.flat]).reshape(exact.shape)


def assert_close(found, expected):
    assert np.shape(found) == expected.shape
    np.testing.assert_allclose(found, expected, 1e-3, 1e-4)


def names_in(text):
    return [name for name in VALUES if name in compile(text, "", "eval").co_names]


@cache
def program_of(text):
    term = parse_expression(f"{text} for {', '.join(DECLARED[name] for name in names_in(text))} in float32").term
    if term.op in ("argmax", "argmin"):
        term = make(term.op, term.args, term.attrs._replace(dtype=INT64))
    return Program((term,), {name: VALUES[name] for name in names_in(text)}, {})


@pytest.mark.parametrize("text", WRITTEN)
@pytest.mark.parametrize("engine", ["onnx", "fx", "pytensor"])
def test_what_is_written_has_the_value_of_its_term(engine, text):
    host, program = HOSTS[engine.replace("onnx", "onnxscript")], program_of(text)
    if engine in WRITTEN[text]:
        with pytest.raises(UnsupportedError):
            host.build(program)
    else:
        assert_close(host.run(host.build(program), program)[0], reference(program.outputs[0]))


@pytest.mark.parametrize("text", WRITTEN)
def test_what_is_written_in_aten_has_the_value_of_its_term(text):
    program, root, graph = program_of(text), torch.nn.Module(), torch.fx.Graph()
    writer = TorchWriter(root, graph)
    writer.aten, writer.values = True, {leaf: graph.placeholder(leaf.name) for leaf in program.arguments}
    graph.output((writer.value(program.outputs[0]),))
    assert_close(HOSTS["fx"].run(torch.fx.GraphModule(root, graph), program)[0], reference(program.outputs[0]))


def check_reading(reader, inputs, output, op, result):
    """`op` is in the term, which has the engine's `result`. With no `op`, the engine's operator is not ours."""
    reader.read_all()
    term = reader.terms[output]
    found = {node.op for node in walk(term)}
    assert ("opaque" not in found and op in found) if op else "opaque" in found
    if op:
        assert_close(result, reference(term, {reader.terms[value]: name for name, value in inputs.items()}))


TORCH = {
    "F.conv2d(x, w, t, (2, 1), 1)": "conv",
    "F.conv2d(x, w, padding='same', dilation=(1, 2))": "conv",
    "F.conv2d(x, g, groups=2, padding='valid')": "conv",
    "F.conv1d(s, k, stride=2)": "conv",
    "F.conv_transpose2d(x, w, t, 2, 1, 0, 1, (1, 2))": "conv_transpose",
    "F.conv_transpose2d(x, w, stride=2, output_padding=1)": "",
    "F.max_pool2d(x, 3, 2, 1)": "max_pool",
    "F.max_pool2d(x, 2)": "max_pool",
    "F.max_pool2d(x, 2, ceil_mode=True)": "",
    "F.max_pool2d(x, 2, dilation=2)": "",
    "F.max_pool2d(S, 2)": "",
    "F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)": "avg_pool",
    "F.avg_pool2d(x, 2, divisor_override=3)": "",
    **dict.fromkeys(("A[i]", "S[:, i]", "S[..., i]", "A[i, j]", "A.index_select(1, j)", "F.embedding(I, B)"), "gather"),
    **dict.fromkeys(("S[i, :, j]", "A[v > 9]", "F.embedding(I, B, padding_idx=1)", "S.gather(2, I[:2, :, None])"), ""),
    "A.gather(1, I)": "take_along_axis",
    "B.index_put((i,), t)": "scatter",
    "B.index_put((j * 0,), U, accumulate=True)": "scatter_add",
    "A.index_add(1, j, B)": "scatter_add",
    "A.index_add(1, j, B, alpha=2)": "",
    "A.index_copy(1, j, B)": "scatter",
    "S.argmax(1, keepdim=True)": "argmax",
    "S.argmin()": "argmin",
    "torch.stack([B, -B], -1)": "concat",
    "B.repeat(2, 1, 2)": "tile",
    "S.tril(-1)": "tril",
    "torch.rsqrt(A.abs())": "rsqrt",
    "S.logsumexp(1)": "logsumexp",
    "torch.block_diag(A, v, B)": "block_diag",
}
# `make_fx` takes these apart.
COMPOSITE = {
    "torch.einsum('...ij,jk', S, B)": "einsum",
    "torch.tensordot(S, B, dims=([1], [0]))": "tensordot",
    "torch.take_along_dim(A, I, 1)": "take_along_axis",
    "torch.tile(S, (2,))": "tile",
    "B.repeat_interleave(2, dim=1)": "repeat",
    "torch.kron(A, B)": "kron",
    "F.max_pool1d(s, 2)": "max_pool",
    **{f"torch.linalg.{name}(A)": name for name in ("inv", "det", "cholesky")},
    "torch.linalg.cholesky(A, upper=True)": "",
    "torch.linalg.solve(S, v)": "solve",
    "torch.linalg.solve(S, A)": "",
}


@pytest.mark.filterwarnings("ignore:Using padding=.same.")
@pytest.mark.parametrize(
    ("text", "aten"), [*((text, False) for text in TORCH | COMPOSITE), *((t, True) for t in TORCH)]
)
def test_torch_is_read_as_it_runs(text, aten):
    names = names_in(text)
    function = eval(f"lambda {', '.join(names)}: {text}", {"torch": torch, "F": torch.nn.functional})
    arguments = [torch.tensor(VALUES[name]) for name in names]
    module = make_fx(function)(*arguments) if aten else torch.fx.symbolic_trace(function)
    if not aten:
        ShapeProp(module).propagate(*arguments)
    *nodes, output = module.graph.nodes
    inputs = dict(zip(names, nodes, strict=False))
    check_reading(TorchReader(module.graph), inputs, output.args[0], (TORCH | COMPOSITE)[text], function(*arguments))


PYTENSOR = {
    **dict.fromkeys(("A[i]", "S[:, i]", "A[i, j]", "B[I]"), "gather"),
    **dict.fromkeys(("S[i, :, j]", "A[v > 9]", "pt.inc_subtensor(B[j * 0], U, ignore_duplicates=True)"), ""),
    "B[i].set(t)": "scatter",
    "A[:, j * 0].inc(B)": "scatter_add",
    "pt.argmax(S, 1)": "argmax",
    "pt.argmin(S)": "argmin",
    "pt.argmax(S, (0, 2))": "",
    "pt.einsum('bij,jk->ki', S, B)": "einsum",
    **{f"pt.linalg.{name}(A)": name for name in ("inv", "det", "cholesky")},
    **{f"pt.linalg.{name}(A, B)": name for name in ("solve", "kron", "block_diag")},
    "pt.linalg.solve(S, B)": "solve",
    "pt.linalg.solve(S, A, b_ndim=1)": "",
    "pt.linalg.solve(A, v, assume_a='sym')": "",
    "pt.linalg.cholesky(A, lower=False)": "",
}


@pytest.mark.parametrize("text", PYTENSOR)
def test_pytensor_is_read_as_it_runs(text):
    inputs = {name: pt.tensor(name, dtype=VALUES[name].dtype, shape=VALUES[name].shape) for name in names_in(text)}
    output = eval(text, {"pt": pt, **inputs})
    [result] = HOSTS["pytensor"].run([output], Program((), VALUES, {}))
    check_reading(PyTensorReader(FunctionGraph(outputs=[output], clone=False)), inputs, output, PYTENSOR[text], result)


ONNX = {
    "Conv<strides=[2, 1], pads=[1, 0, 2, 1]>(x, w, t)": "conv",
    'Conv<auto_pad="SAME_LOWER", strides=[2, 2]>(x, w)': "conv",
    'Conv<auto_pad="SAME_UPPER">(x, w)': "conv",
    "Conv<group=2, dilations=[2, 1]>(x, g)": "conv",
    "ConvTranspose<strides=[2, 1], pads=[1, 0, 1, 0]>(x, w, t)": "conv_transpose",
    "ConvTranspose<strides=[2, 2], output_padding=[1, 1]>(x, w)": "",
    "MaxPool<kernel_shape=[3, 2], pads=[1, 0, 1, 0]>(x)": "max_pool",
    "MaxPool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(x)": "",
    "AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(x)": "avg_pool",
    "AveragePool<kernel_shape=[3], pads=[1, 1], count_include_pad=1>(s)": "avg_pool",
    "GlobalAveragePool(x)": "mean",
    "Gather<axis=1>(S, i)": "gather",
    "GatherND(A, I)": "gather",
    "GatherElements<axis=1>(A, I)": "take_along_axis",
    "GatherElements<axis=0>(A, I)": "",
    'ScatterND<reduction="add">(A, I, v)': "scatter_add",
    'ScatterND<reduction="mul">(A, I, v)': "",
    "ScatterElements(v, i, t)": "scatter",
    "ArgMax<axis=-1>(S)": "argmax",
    "ArgMin<keepdims=0>(S)": "argmin",
    "ArgMax<select_last_index=1>(S)": "",
    'Einsum<equation="...ij,jk->...ki">(S, B)': "einsum",
    "Trilu<upper=0>(S)": "tril",
    "ReduceLogSumExp(S)": "logsumexp",
    "Det(S)": "det",
}


@pytest.mark.parametrize("text", ONNX)
def test_onnx_is_read_as_it_runs(text):
    names = names_in(text[text.index("(") :])
    inputs = ", ".join(f"{'float' if name in SHAPES else 'int64'}{list(VALUES[name].shape)} {name}" for name in names)
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g ({inputs}) => (y) {{ y = {text} }}')
    [result] = HOSTS["onnxscript"].run(model, Program((), VALUES, {}))
    check_reading(ProtoReader(model), {name: name for name in names}, "y", ONNX[text], result)
