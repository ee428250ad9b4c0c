import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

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
