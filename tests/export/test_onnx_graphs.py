"""What an exported module makes of whole ONNX graphs."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from experiments.engines.checks import exported
from experiments.engines.random_onnx import difference, random_model
from rulewright.rules.store import load

CHAIN = "ab = MatMul(A, B) abc = MatMul(ab, C) y = MatMul(abc, v)"


@pytest.fixture(scope="module")
def algebra():
    return exported(load("algebra"), "onnxscript", risky=False)


def parsed(inputs, body, outputs="float[?] y"):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g ({inputs}) => ({outputs}) {{ {body} }}')


def run(model, **feed):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)


def chain(shapes):
    return parsed(", ".join(f"float[{shape}] {name}" for name, shape in zip("ABCv", shapes, strict=True)), CHAIN)


@pytest.mark.parametrize(
    "shapes",
    [["200, 200"] * 3 + ["200"], ["n, n"] * 3 + ["n"], ["m, i", "i, j", "j, k", "k"], ["?, ?"] * 3 + ["?"]],
    ids=["numbers", "one name", "names", "anonymous"],
)
def test_a_chain_of_products_is_reordered(algebra, shapes):
    result = algebra.module.rewrite(chain(shapes))
    assert [node.input[0] for node in result.graph.node] == ["C", "B", "A"]
    for size in [200] if "200" in shapes else [0, 1, 7]:
        a, b, c = np.random.default_rng(0).normal(size=(3, size, size)).astype(np.float32)
        v = np.ones(size, np.float32)
        np.testing.assert_allclose(run(result, A=a, B=b, C=c, v=v)[0], a @ b @ c @ v, rtol=1e-2, atol=1e-2)


def test_a_chain_is_reordered_from_any_grouping(algebra):
    inputs = "float[100, 100] A, float[100, 100] B, float[100, 100] C, float[100, 100] D, float[100] v"
    given = parsed(inputs, "ab = MatMul(A, B) cd = MatMul(C, D) all = MatMul(ab, cd) y = MatMul(all, v)")
    assert [node.input[0] for node in algebra.module.rewrite(given).graph.node] == ["D", "C", "B", "A"]


def test_operands_of_unknown_rank_keep_their_order(algebra):
    """With vectors among them, `@` is not associative."""
    given = chain(["n, n"] * 3 + ["n"])
    given.graph.input[1].type.tensor_type.ClearField("shape")
    feed = {name: np.arange(4, dtype=np.float32).reshape(2, 2) + at for at, name in enumerate("AC")}
    feed |= {name: np.array([1, 5], np.float32) for name in "Bv"}
    given.graph.output[0].type.tensor_type.ClearField("shape")
    assert run(algebra.module.rewrite(given), **feed) == run(given, **feed)


def test_a_module_rewrites_with_only_onnx_and_numpy(algebra, tmp_path):
    (tmp_path / "rules.py").write_text(algebra.account.text)
    onnx.save(chain(["n, n"] * 3 + ["n"]), tmp_path / "chain.onnx")
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['rulewright', 'onnxscript', 'onnxruntime', 'scipy']));"
        "import onnx, rules; print(*(n.input[0] for n in rules.rewrite(onnx.load('chain.onnx')).graph.node));"
        "list(rules.RULES)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "C B A\n"
    assert "pip install onnxscript" in done.stderr


def test_nodes_that_only_get_new_operands_keep_their_form_and_names(algebra):
    body = 'n = Neg(x) m = Neg(n) ["kept"] g = Gemm<transB = 1>(m, x) ["last"] s = Sin(g) t = Neg(s) y = Neg(t)'
    given = parsed("float[N, 3] x", body, "float[N, N] y")
    result = algebra.module.rewrite(given)
    found = [(node.name, node.op_type, list(node.input), list(node.output)) for node in result.graph.node]
    assert found == [("kept", "Gemm", ["x", "x"], ["g"]), ("last", "Sin", ["g"], ["y"])]
    assert len(given.graph.node) == 6


def test_random_values_are_never_taken_for_equal(algebra):
    given = parsed("float[3] x", "a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)")
    assert algebra.module.rewrite(given) == given


@pytest.mark.parametrize("cheaper_only", [True, False])
def test_random_models_give_the_same_outputs(algebra, cheaper_only):
    changed = 0
    for seed in range(40):
        model = random_model(seed)
        result = algebra.module.rewrite(model, cheaper_only=cheaper_only)
        found = difference(model, result)
        assert not found, seed
        changed += found == "" and result != model
    assert changed > 15


@pytest.mark.parametrize("inner", ["IsNaN", "Identity"])
@pytest.mark.parametrize("place", ["subgraph", "function"])
def test_a_nan_is_kept_for_a_test_in_a_subgraph_or_a_function(algebra, place, inner):
    branch = f"g () => (u) {{ u = {inner}(t) }}"
    use = f"If(p) <then_branch = {branch}, else_branch = {branch}>" if place == "subgraph" else "mine.F(t)"
    given = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18, "mine": 1]>
        g (float[3] x, bool p) => (y) {{ t = Sub(x, x) y = {use} }}
        <domain: "mine", opset_import: ["": 18]> F (a) => (b) {{ b = {inner}(a) }}
    """)
    kinds = [node.op_type for node in algebra.module.rewrite(given).graph.node]
    assert ("Sub" in kinds) == (inner == "IsNaN")


def test_a_constant_with_an_infinity_is_not_taken_for_finite(module_of):
    module = module_of("A * v => A @ diag(v) for A[m, n], v[n]", "onnxscript", allows_undefined=False, risky=True)
    for last, stays in (("3", False), ("-inf", True)):
        given = parsed("float[2] v", f"A = Constant<value = float[2, 2] {{0, 1, 2, {last}}}>() y = Mul(A, v)")
        assert (module.rewrite(given) == given) == stays


@pytest.mark.parametrize(
    ("dtype", "body", "left"),
    [
        ("double", "n = Neg(x) y = Cos(n)", ["Cos"]),
        ("bfloat16", "n = Neg(x) y = Add(z, n)", ["Sub"]),
    ],
)
def test_a_kernel_that_the_model_needs_anyway_may_be_used(module_of, dtype, body, left):
    module = module_of("cos(-x) => cos(x)\nx + -y => x - y", "onnxscript")
    result = module.rewrite(parsed(f"{dtype}[3] x, {dtype}[3] z", body, f"{dtype}[3] y"))
    assert [node.op_type for node in result.graph.node] == left


def test_in_the_oldest_format_initializers_are_inputs_and_constants(algebra):
    text = "g (float[3] x, float a = {2}, float b = {4}) => (float[3] y) { t = Mul(x, a) y = Mul(t, b) }"
    result = algebra.module.rewrite(onnx.parser.parse_model(f'<ir_version: 3, opset_import: ["": 7]> {text}'))
    onnx.checker.check_model(result, full_check=True)
    assert [node.op_type for node in result.graph.node] == ["Constant", "Mul"]
    assert run(result, x=np.ones(3, np.float32))[0].tolist() == [8, 8, 8]


def test_an_ir_model_still_finds_its_external_data(algebra, tmp_path):
    from onnxscript import ir

    given = parsed("float[2] x", "n = Neg(x) m = Neg(n) y = Add(m, c)")
    constant = onnx.numpy_helper.from_array(np.array([1, 2], np.float32), "c")
    given.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["c"], value=constant))
    onnx.save(given, tmp_path / "a.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True)
    first, last = algebra.module.rewrite(ir.load(tmp_path / "a.onnx")).graph
    assert (first.attributes["value"].value.numpy().tolist(), last.op_type) == ([1, 2], "Add")
