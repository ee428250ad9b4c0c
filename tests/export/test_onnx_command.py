import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper

from rulewright.cli.main import main

TEXT = """
<ir_version: 10, opset_import: ["": 18, "mine": 1], metadata_props: ["author": "us"]>
g (float[N, 3] x, bool p) => (float[N, 3] y) <float one = {1}> {
    a = Mul(x, one)
    b = mine.Thing(a)
    c = Mul(b, one)
    y = If(p) <then_branch = t () => (float[N, 3] u) { u = Mul(c, one) },
               else_branch = e () => (float[N, 3] v) { v = Neg(c) }>
}"""


@pytest.fixture
def rewrite(tmp_path):
    def run(model, rules="x * 1 => x", out="out.onnx"):
        (tmp_path / "a.rules").write_text(rules)
        if model is not None:
            (tmp_path / "in.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        before = (tmp_path / "in.onnx").read_bytes()
        paths = [str(tmp_path / name) for name in ("in.onnx", out, "a.rules")]
        code = main(["onnx", *paths[:2], "--rules", paths[2], "--unproved"])
        assert (tmp_path / "in.onnx").read_bytes() == before
        return code

    return run


def plain():
    head = '<ir_version: 10, opset_import: ["": 18]> g (float[N, 3] x) => (float[N, 3] y)'
    model = onnx.parser.parse_model(head + " { a = Mul(x, one) y = MatMul(a, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.array(1, np.float32), "one"))
    model.graph.initializer.append(numpy_helper.from_array(np.arange(9, dtype=np.float32).reshape(3, 3), "w"))
    return model


def test_unknown_operators_subgraphs_and_metadata_are_kept(rewrite, tmp_path, capsys):
    given = onnx.parser.parse_model(TEXT)
    assert rewrite(given) == 0
    result, said = onnx.load(tmp_path / "out.onnx"), capsys.readouterr().out
    assert [node.op_type for node in result.graph.node][::2] == ["Thing", "If"]
    assert (result.graph.node[-1], result.metadata_props) == (given.graph.node[-1], given.metadata_props)
    assert "x * 1 => x" in said
    assert "outputs agree" in said


@pytest.mark.parametrize("out", ["out.onnx", "elsewhere/out.onnx"])
def test_external_data_stays_external(rewrite, tmp_path, out, capsys):
    onnx.save(plain(), tmp_path / "in.onnx", save_as_external_data=True, location="data", size_threshold=0)
    assert rewrite(None, out=out) == 0
    assert "outputs agree" in capsys.readouterr().out
    assert onnx.load(tmp_path / out, load_external_data=False).graph.initializer[0].external_data
    result = onnx.load(tmp_path / out)
    assert [node.op_type for node in result.graph.node] == ["MatMul"]
    assert numpy_helper.to_array(result.graph.initializer[0]).sum() == 36
    (tmp_path / "data").write_bytes(b"1234")
    assert rewrite(None, out="third.onnx") == 2


def test_nothing_is_written_when_the_outputs_differ(rewrite, tmp_path):
    assert rewrite(plain(), "A @ B => A for A[m, n], B[n, n]") == 1
    assert not (tmp_path / "out.onnx").exists()


def with_a_garbled_attribute():
    head = '<ir_version: 10, opset_import: ["": 18]> g (float x) => (float y)'
    model = onnx.parser.parse_model(head + " { c = Constant<value = float {1}>() y = Mul(x, c) }")
    return model.SerializeToString().replace(b"value", b"val\xffe")


@pytest.mark.parametrize("data", [b"", b"not a model", plain().SerializeToString()[:-40], with_a_garbled_attribute()])
def test_a_damaged_model_is_refused_and_nothing_is_overwritten(rewrite, data, capsys, tmp_path):
    (tmp_path / "out.onnx").write_text("earlier")
    assert rewrite(data) == 2
    assert "not a sound ONNX model" in capsys.readouterr().err
    assert (tmp_path / "out.onnx").read_text() == "earlier"


def test_the_rules_and_the_inputs_are_never_the_output(rewrite, tmp_path):
    assert rewrite(plain(), out="a.rules") == 2
    assert (tmp_path / "a.rules").read_text() == "x * 1 => x"
    np.savez(inputs := tmp_path / "inputs.npz", x=np.ones((2, 3), np.float32))
    assert main(["onnx", str(tmp_path / "in.onnx"), str(inputs), "--inputs", str(inputs)]) == 2
    assert list(np.load(inputs)) == ["x"]


def test_the_input_is_never_the_output(rewrite):
    assert rewrite(plain(), out="in.onnx") == 2


def test_a_missing_engine_names_its_install_command(rewrite, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert rewrite(plain()) == 2
    assert "pip install onnx onnxruntime" in capsys.readouterr().err


def parsed(opset, body, inputs="float[2, 4, 3] x"):
    head = f'<ir_version: 10, opset_import: ["": {opset}]> g ({inputs}) => (float[2, 4, 3] y)'
    constants = "<float one = {1}, float[3] s = {1, 2, 3}, float[2] g = {1, 2}>"
    return onnx.parser.parse_model(f"{head} {constants} {{ a = Mul(x, one) {body} }}")


def with_an_unread_tensor(**fields):
    model = parsed(18, "y = Sin(a)")
    model.graph.initializer.add(name="unread", dims=[1], **fields)
    return model


def with_names_in_latin_1():
    model = parsed(18, "b = Neg(a) value = Sin(b) y = Mul(value, one)")
    model.graph.node[1].name = "value"
    return model.SerializeToString().replace(b"value", b"valu\xe9")


@pytest.mark.parametrize(
    "model",
    [
        parsed(14, "y = LayerNormalization(a, s, s)"),
        parsed(18, "y = GroupNormalization<num_groups = 2>(a, g, g)"),
        parsed(18, "y = SimplifiedLayerNormalization(a, s)"),
        parsed(7, "y = MeanVarianceNormalization(a)"),
        parsed(9, "y = Affine<alpha = 2.0, beta = 1.0>(a)"),
        with_an_unread_tensor(data_type=TensorProto.STRING, string_data=[b"\xe9"]),
        with_names_in_latin_1(),
    ],
    ids=range(7),
)
def test_what_onnxruntime_runs_is_not_damaged(rewrite, tmp_path, capsys, model):
    assert rewrite(model) == 0
    said = capsys.readouterr().out
    assert "1 x x * 1 => x" in said
    assert "outputs agree" in said
    feed = {"x": np.arange(24, dtype=np.float32).reshape(2, 4, 3)}
    runs = [onnxruntime.InferenceSession(tmp_path / name).run(None, feed) for name in ("in.onnx", "out.onnx")]
    np.testing.assert_allclose(*runs, rtol=1e-6)


@pytest.mark.parametrize("body", ["y = Sin(a, s)", "y = Softmax<axle = 1>(a)", "y = And(a, a)", "y = Gelu(a)"])
def test_what_breaks_the_standard_and_does_not_load_is_damaged(rewrite, capsys, body):
    assert rewrite(parsed(18, body)) == 2
    assert "not a sound ONNX model" in capsys.readouterr().err


def in_a_cache(folder, location="data"):
    """Lay a model out as Hugging Face's cache does: the model and its data are links into a folder of blobs."""
    (blobs := folder.with_name(f"{folder.name}-blobs")).mkdir()
    (folder / location).parent.mkdir(exist_ok=True)
    model = plain()
    weights = model.graph.initializer.pop()
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=weights))
    options = {"location": location, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, folder / "in.onnx", save_as_external_data=True, **options)
    for name, blob in (("in.onnx", "1f"), (location, "2e")):
        (folder / name).rename(blobs / blob)
        (folder / name).symlink_to(blobs / blob)
    return blobs


def contents(folder):
    return {path: (path.is_symlink(), path.read_bytes()) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("location", ["data", "weights/data"])
@pytest.mark.parametrize("out", ["out.onnx", "elsewhere/out.onnx"])
def test_data_behind_links_is_compared_and_the_output_loads(rewrite, tmp_path, capsys, location, out):
    in_a_cache(tmp_path, location)
    before = contents(tmp_path)
    assert rewrite(None, "A @ B => A for A[m, n], B[n, n]", out) == 1
    assert (rewrite(None, out=out), rewrite(None, out=out)) == (0, 0)
    assert "outputs agree" in capsys.readouterr().out
    assert before.items() <= contents(tmp_path).items()
    assert [node.op_type for node in onnx.load(tmp_path / out).graph.node] == ["Constant", "MatMul"]
    [y] = onnxruntime.InferenceSession(tmp_path / out).run(None, {"x": np.ones((1, 3), np.float32)})
    assert y.tolist() == [[9, 12, 15]]


@pytest.mark.parametrize("out", ["data", "{}/1f", "{}/2e", "elsewhere/data"])
def test_no_blob_is_the_output(rewrite, tmp_path, out):
    assert rewrite(None, out=out.format(in_a_cache(tmp_path))) == 2


def test_a_broken_link_where_the_data_belongs_is_kept(rewrite, tmp_path):
    in_a_cache(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/data").symlink_to("unmounted")
    assert rewrite(None, out="elsewhere/out.onnx") == 0
    assert (tmp_path / "elsewhere/data").is_symlink()
    assert not (tmp_path / "elsewhere/unmounted").exists()
    onnx.load(tmp_path / "elsewhere/out.onnx")


def test_data_that_only_a_sparse_attribute_reads_is_copied(rewrite, tmp_path):
    values = numpy_helper.from_array(np.array([5], np.float32), "values")
    (tmp_path / "sparse").write_bytes(values.raw_data)
    onnx.external_data_helper.set_external_data(values, "sparse")
    values.ClearField("raw_data")
    sparse = onnx.helper.make_sparse_tensor(values, numpy_helper.from_array(np.array([1])), [3])
    model = parsed(18, "y = Add(a, c)")
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    assert rewrite(model, out="elsewhere/out.onnx") == 0
    assert (tmp_path / "elsewhere/sparse").read_bytes() == (tmp_path / "sparse").read_bytes()


UNLOADED = {
    "fill": "s = Shape(x) c = ConstantOfShape(s) t = Mul(x, c)",
    "constant": "c = Constant() t = Mul(x, c)",
    "initializer": "t = Mul(x, c)",
    "pad": "p = Constant<value_ints = [0, 0]>() u = Pad(x, p, c) t = Mul(u, c)",
}


@pytest.mark.parametrize("route", ["proto", "ir", "rules"])
@pytest.mark.parametrize("place", UNLOADED)
def test_a_constant_that_is_not_loaded_is_not_known(module_of, tmp_path, monkeypatch, place, route):
    from onnxscript import ir, rewriter

    head = '<ir_version: 10, opset_import: ["": 18]> g (float[3] x) => (float[3] y) <float one = {1}>'
    model = onnx.parser.parse_model(f"{head} {{ {UNLOADED[place]} v = Mul(t, one) y = Sin(v) }}")
    tensor = TensorProto(name="c", data_type=TensorProto.FLOAT, dims=[1], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="data")
    makers = [node for node in model.graph.node if node.output == ["c"]]
    if makers:
        makers[0].attribute.append(onnx.helper.make_attribute("value", tensor))
    else:
        model.graph.initializer.append(tensor)
    # Another model's file, in the current folder.
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").write_bytes(np.float32(1).tobytes())
    module = module_of("x * 1 => x\nx * 0 => zeros_like(x)", "onnxscript")
    if route == "proto":
        result = module.rewrite(model)
    elif route == "ir":
        result = ir.to_proto(module.rewrite(ir.from_proto(model)))
    else:
        result = ir.to_proto(rewriter.rewrite(ir.from_proto(model), module.RULES))
    assert [node.output for node in result.graph.node if node.op_type == "Mul"] == [["t"]]


def test_a_fusion_is_spared_and_a_chain_is_reordered(rewrite, tmp_path, capsys):
    """onnxruntime fuses the five nodes of a GELU into one, and would not with the two constants multiplied."""
    head = '<ir_version: 10, opset_import: ["": 18]> g (float[99, 99] A, float[99, 99] B, float[99, 1] v, float[999] x)'
    constants = "<float root = {1.4142135}, float one = {1}, float half = {0.5}, float three = {3}>"
    gelu = "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) h = Mul(m, half) z = Mul(h, three)"
    text = f"{head} => (float[99, 1] y, float[999] z) {constants} {{ ab = MatMul(A, B) y = MatMul(ab, v) {gelu} }}"
    rules = "(A @ B) @ C => A @ (B @ C) for A[m, j], B[j, k], C[k, n]\nx * c * d => x * (c * d) for const c, const d"
    assert rewrite(onnx.parser.parse_model(text), rules) == 0
    assert "left alone what onnxruntime fuses into Gelu" in capsys.readouterr().out
    nodes = onnx.load(tmp_path / "out.onnx").graph.node
    assert [node.input[0] for node in nodes] == ["B", "A", "x", "d", "e", "x", "m", "h"]
