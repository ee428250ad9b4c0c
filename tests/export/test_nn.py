"""What `rulewright onnx` makes of networks with its default rules, and what it must leave alone."""

from collections import Counter
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from rulewright import load
from rulewright.cli.main import main
from rulewright.engines.onnx import ENGINE
from rulewright.engines.onnx.rewriting import rewrite
from rulewright.engines.rules import Rules
from rulewright.export.selection import select
from rulewright.rules.policy import Policy

CHANCE = np.random.default_rng(0)
SHAPES = {"w": (4, 4, 3, 3), "u": (2, 4, 3, 3), "grouped": (4, 2, 3, 3), "line": (4, 4, 3), "cube": (4, 4, 2, 2, 2)}
SHAPES |= dict.fromkeys(("b", "gain", "shift", "mean"), (4,)) | {"f": (1, 4, 1, 1), "t": (4, 1, 1), "T": (50, 16)}
SHAPES |= dict.fromkeys("QKV", (16, 16)) | dict.fromkeys("qkv", (16,))
WEIGHTS = {name: CHANCE.normal(size=shape) for name, shape in SHAPES.items()}
WEIGHTS |= {"spread": CHANCE.uniform(0.5, 2, 4), "half": np.array(0.5), "huge": np.array(1e30), "E": np.eye(16)[::-1]}
SIZES = {"pads": [0, 0, 1, 2, 0, 0, 1, 2], "uneven": [0, 0, 0, 0, 0, 0, 1, 1], "heads": [2, 64, 2, 8], "first": 0}
IMAGE, TOKENS, ROWS = (2, 4, 8, 8), (2, 64, 16), (64, 16)
NORM = "BatchNormalization(c, gain, shift, mean, spread)"


@cache
def rules(**policy):
    specs = [spec for name in ("algebra", "nn") for spec in select(load(name), ENGINE, Policy(**policy))[0]]
    return Rules(specs, Policy(**policy))


def network(shape, body, outputs="y", dtype="float32", **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g (x) => ({outputs}) {{ {body} }}')
    model.graph.input[0].CopyFrom(declared("x", shape, dtype))
    used = {name for node in model.graph.node for name in node.input}
    given = {name: value.astype(dtype) for name, value in (WEIGHTS | weights).items() if name in used} | SIZES
    model.graph.initializer.extend(numpy_helper.from_array(np.array(given[n]), n) for n in given if n in used)
    return onnx.shape_inference.infer_shapes(model)


def declared(name, shape, dtype="float32"):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def run(model, **feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def rewritten(model, tolerance=1e-5, x=None, policy=(), **feed):
    """The operators that are left, once the outputs are found to be the same."""
    result, kind = rewrite(model, rules(**dict(policy)), cheaper_only=True), model.graph.input[0].type.tensor_type
    if x is None:
        x = np.random.default_rng(1).normal(size=[dim.dim_value for dim in kind.shape.dim])
    feed["x"] = x.astype(helper.tensor_dtype_to_np_dtype(kind.elem_type))
    onnx.checker.check_model(result, full_check=True)
    for old, new in zip(run(model, **feed), run(result, **feed), strict=True):
        np.testing.assert_allclose(new, old, 0, tolerance * np.abs(old[np.isfinite(old)]).max(initial=0), strict=True)
    return " ".join(node.op_type for node in result.graph.node if node.op_type != "Constant")


@pytest.mark.parametrize(
    ("shape", "body", "left"),
    [
        (IMAGE, f"c = Conv<strides=[2, 1], pads=[1, 0, 1, 0]>(x, w) y = {NORM}", "Conv"),
        (IMAGE, f"c = Conv<group=2, dilations=[1, 2]>(x, grouped, b) n = {NORM} y = Relu(n)", "Conv Relu"),
        (IMAGE, f"c = Conv<pads=[0, 0, 1, 1]>(x, w, b) y = {NORM}", "Conv"),
        (IMAGE, f"c = ConvTranspose<strides=[2, 2]>(x, w, b) y = {NORM}", "ConvTranspose"),
        ((2, 4, 9), f"c = Conv(x, line, b) y = {NORM}", "Conv"),
        ((2, 4, 4, 4, 4), f"c = Conv(x, cube) y = {NORM}", "Conv"),
        (IMAGE, "c = Conv(x, w, b) d = Sub(c, t) e = Div(d, f) g = Mul(e, f) y = Add(g, t)", "Conv"),
        (IMAGE, "p = Pad(x, pads) y = Conv<pads=[1, 1, 1, 1]>(p, w, b)", "Conv"),
        (IMAGE, f"p = Pad(x, uneven) c = Conv(p, w) y = {NORM}", "Conv"),
        (IMAGE, "p = Pad(x, pads) y = AveragePool<kernel_shape=[4, 4]>(p)", "AveragePool"),
        (IMAGE, "s = Mul(x, f) y = Conv<pads=[1, 1, 1, 1]>(s, w)", "Conv"),
        (IMAGE, "c = Conv(x, w) d = Conv(x, u) y = Concat<axis=1>(c, d)", "Conv"),
        (ROWS, "c = Gemm<transB=1>(x, Q, q) y = BatchNormalization(c, k, v, q, wide)", "Gemm"),
        (TOKENS, "s = Mul(x, k) n = Add(s, v) p = MatMul(n, Q) y = Add(p, q)", "MatMul Add"),
        (TOKENS, "p = MatMul(x, Q) s = Add(p, q) y = Gather<axis=1>(s, first)", "Gather Gemm"),
        (
            TOKENS,
            "p = MatMul(x, Q) s = Add(p, q) r = Reshape(s, heads) h = Transpose<perm=[0, 2, 1, 3]>(r) y = Mul(h, half)",
            "MatMul Add Reshape Transpose",
        ),
        (TOKENS, "s = Add(x, half) y = Softmax(s)", "Softmax"),
        (TOKENS, "s = Sigmoid(x) y = ReduceMax(s)", "ReduceMax Sigmoid"),
        (ROWS, "p = MatMul(x, Q) s = Softmax(p) y = ArgMax<axis=1>(s)", "MatMul ArgMax"),
        (
            IMAGE,
            "a = Transpose<perm=[0, 2, 3, 1]>(x) r = Relu(a) s = Tanh(r) y = Transpose<perm=[0, 3, 1, 2]>(s)",
            "Relu Tanh",
        ),
        (IMAGE, "a = Transpose<perm=[0, 2, 3, 1]>(x) y = Transpose<perm=[1, 0, 2, 3]>(a)", "Transpose"),
    ],
)
def test_layers_are_folded(shape, body, left):
    assert rewritten(network(shape, body, wide=np.linspace(1, 2, 16))) == left


def test_the_projections_of_attention_become_one_product():
    body = " ".join(f"p{w} = MatMul(x, {w}) y{w} = Add(p{w}, {w.lower()})" for w in "QKV")
    assert rewritten(network(TOKENS, body, "yQ, yK, yV")).count("MatMul") == 1


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("c = Conv(x, w) y, m, s = BatchNormalization<training_mode=1>(c, gain, shift, mean, spread)", "y"),
        (f"c = Conv(x, w) y = {NORM}", "y, c"),
        (f"d = Conv(x, w) c = Relu(d) y = {NORM}", "y"),
        # The padding would have been shifted too.
        ("n = BatchNormalization(x, gain, shift, mean, spread) y = Conv<pads=[1, 1, 1, 1]>(n, w)", "y"),
        ("p = Pad(x, pads, half) y = Conv(p, w)", "y"),
        ('p = Pad<mode="reflect">(x, pads) y = Conv(p, w)', "y"),
        ("p = Pad(x, pads) y = MaxPool<kernel_shape=[4, 4]>(p)", "y"),
    ],
)
def test_what_cannot_be_folded_is_left_as_it_is(body, outputs):
    model = network(IMAGE, body, outputs)
    assert rewrite(model, rules(), cheaper_only=True) == model


def test_shared_weights_keep_their_values_for_the_other_reader():
    model = network(IMAGE, f"c = Conv(x, w) y = {NORM} z = Conv<strides=[2, 2]>(x, w)", "y, z")
    assert rewritten(model) == "Conv Conv"


@pytest.mark.parametrize("name", ["w", "gain", "spread"])
def test_an_initializer_that_is_an_input_may_be_overridden(name):
    model = network(IMAGE, f"c = Conv(x, w) y = {NORM}")
    model.graph.input.append(declared(name, WEIGHTS[name].shape))
    assert rewritten(model, **{name: 3 * WEIGHTS[name].astype("f4")}) == "Conv BatchNormalization"


def test_exact_results_keep_the_batch_norm():
    model = network(IMAGE, f"c = Conv(x, w, b) y = {NORM}")
    assert rewritten(model, 0, policy={"exact": True}) == "Conv BatchNormalization"


@pytest.mark.parametrize(("weight", "gain", "size"), [(1, 1, 1), (3e3, 3e2, 1e-4), (1e-3, 1e-4, 1e3)])
def test_short_floats_are_folded_only_on_request_and_within_their_range(weight, gain, size):
    weights = {"w": WEIGHTS["w"] * weight, "gain": WEIGHTS["gain"] * gain, "shift": np.zeros(4)}
    model = network(IMAGE, f"c = Conv(x, w) y = {NORM}", dtype="float16", **weights)
    assert rewrite(model, rules(), cheaper_only=True) == model
    left = rewritten(model, 4e-3, np.random.default_rng(1).normal(size=IMAGE) * size, {"risky": True})
    assert ("BatchNormalization" not in left) == (weight == 1)


@pytest.mark.parametrize("spread", [[1, -1, 1, 1], [1, np.nan, 1, 1], [1, np.inf, 1, 1], [1, 0, 1, 1]])
def test_odd_statistics_give_what_they_gave(spread):
    x = np.random.default_rng(1).normal(size=IMAGE)
    x[0, 0, 0, 0] = np.nan
    rewritten(network(IMAGE, f"c = Conv(x, w) y = {NORM}", spread=np.array(spread)), x=x)


@pytest.mark.parametrize(
    ("body", "size"),
    [
        *((f"p = MatMul(x, Q) s = {name}(p) y = ArgMax<axis=1>(s)", 100) for name in ("Sigmoid", "Tanh", "Exp")),
        ("p = MatMul(x, Q) s = Mul(p, huge) y = ArgMax<axis=1, keepdims=0>(s)", 1e12),
        ("p = MatMul(x, Q) s = Softmax(p) y = ArgMin<axis=1>(s)", 100),
        ("s = Softmax(x) y = ArgMax<axis=1>(s)", 1e-9),
        ("p = MatMul(x, E) s = Softmax(p) y = ArgMax<axis=1>(s)", 1e-9),
        ("s = Add(x, huge) y = Softmax(s)", 1),
    ],
)
def test_elements_that_round_to_one_number_stay_tied(body, size):
    rewritten(network(ROWS, body), 0, np.random.default_rng(1).normal(size=ROWS) * size)


def test_every_batch_norm_of_resnet_18_is_folded(tmp_path):
    from experiments.workloads import resnet

    try:
        weights = pytest.importorskip("huggingface_hub").hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError:
        pytest.skip("the weights cannot be downloaded")
    source, out = tmp_path / "in.onnx", tmp_path / "out.onnx"
    resnet.export_unfolded(resnet.resnet18(weights), source)
    assert main(["onnx", str(source), str(out)]) == 0
    models = [onnx.load(path) for path in (source, out)]
    before, after = (Counter(node.op_type for node in model.graph.node) for model in models)
    assert (before - after, after - before) == ({"BatchNormalization": 20}, {})
    assert out.stat().st_size <= source.stat().st_size
    images = resnet.telling_images(12, np.random.default_rng(0))
    [old], [new] = (run(model, images=images) for model in models)
    assert len(set(old.argmax(1))) >= 6
    assert (old.argmax(1) == new.argmax(1)).all() and np.abs(old - new).max() < 1e-3
