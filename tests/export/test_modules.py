import subprocess
import sys

import numpy as np
import onnx
import pytensor.tensor as pt
import pytest
import torch
from pytensor.graph import ancestors
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.shape_prop import ShapeProp

from experiments.engines.hosts import OnnxHost


def model(body, inputs="float[N, 3] x", weights=""):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 18]> g ({inputs}) => (float[?, ?] y) {weights} {{ {body} }}'
    )


def op_types(graph):
    return [node.op_type for node in graph.graph.node]


def calls(module):
    return [getattr(node.target, "__name__", node.target) for node in module.graph.nodes if node.op.startswith("call")]


def traced(function, *examples):
    module = torch.fx.symbolic_trace(function)
    if examples:
        ShapeProp(module).propagate(*examples)
    return module


def test_names_stay_data(module_of):
    module = module_of("ruleset é 1.2.3\nos.system/é: RULES * 1 => RULES", "onnxscript")
    assert (module.RULESET, module.VERSION, module.RULES[0].name) == ("é", "1.2.3", "os.system/é")


@pytest.mark.parametrize(
    ("weights", "fires"),
    [
        ("<float c = {1}>", True),
        ("<float[1, 3] c = {1, 1, 1}>", True),
        ("<float c = {1.0000001}>", False),
        ("<float[2, 1] c = {1, 1}>", False),
        ("<float[1, 1, 1] c = {1}>", False),
    ],
)
def test_onnx_literals_are_exact_and_never_hide_a_broadcast(module_of, weights, fires):
    result = module_of("x * 1 => x", "onnxscript").rewrite(model("t = Mul(c, x) y = Sin(t)", weights=weights))
    assert op_types(result) == (["Sin"] if fires else ["Mul", "Sin"])


def test_an_initializer_that_the_caller_may_replace_is_no_constant(module_of):
    given = model("y = Mul(x, c)", "float[N, 3] x, float c = {1}")
    assert op_types(module_of("x * 1 => x", "onnxscript").rewrite(given)) == ["Mul"]


def test_symbolic_sizes_are_compared_by_name_and_read_at_run_time(module_of):
    module = module_of("X - Y + Y => X for X[m, n], Y[m, n]\nX * 0 => zeros((m, n)) for X[m, n]", "onnxscript")
    body = "t = Sub(x, z) y = Add(t, z)"
    assert op_types(module.rewrite(model(body, "float[N, 3] x, float[N, 3] z"))) == ["Identity"]
    assert op_types(module.rewrite(model(body, "float[N, 3] x, float[M, 3] z"))) == ["Sub", "Add"]
    result = module.rewrite(model("c = Constant<value_float = 0.0>() y = Mul(x, c)"))
    feed = type("Program", (), {"inputs": {"x": np.ones((5, 3), np.float32)}})
    assert "Mul" not in op_types(result)
    assert OnnxHost().run(result, feed)[0].tolist() == [[0, 0, 0]] * 5


@pytest.mark.parametrize("target", ["pytensor", "fx"])
def test_sizes_are_computed_at_run_time(module_of, target):
    module = module_of("sum(ones_like(X)) => 2 * m * n + n for X[m, n]", target)
    if target == "pytensor":
        x = pt.matrix("x")
        assert module.rewrite(pt.ones_like(x).sum()).eval({x: np.ones((3, 5))}, mode="FAST_COMPILE") == 35
    else:
        graph = make_fx(lambda x: torch.ones_like(x).sum(), tracing_mode="symbolic")(torch.ones(2, 4))
        assert module.rewrite(graph)(torch.ones(3, 5)).item() == 35


def test_a_variable_binds_only_to_what_is_defined_unless_the_lock_says_more(module_of):
    module = module_of("A * v => A @ diag(v) for A[m, n], v[n]", "onnxscript", allows_undefined=False, risky=True)
    for inner, stays in (("Log", True), ("Exp", False)):
        given = model(f"t = {inner}(x) y = Mul(t, v)", "float[2, 3] x, float[3] v")
        assert ("Mul" in op_types(module.rewrite(given))) == stays


def test_rules_that_undo_each_other_end(module_of):
    from onnxscript import rewriter

    module = module_of(
        "(a + b) * c => a * c + b * c\na * c + b * c => (a + b) * c\nx - y => x + -y\nx + -y => x - y", "onnxscript"
    )
    given = model("t = Add(x, x) u = Mul(t, x) y = Sub(u, x)")
    assert sorted(op_types(module.rewrite(given))) == ["Add", "Mul", "Sub"]
    assert len(op_types(rewriter.rewrite(given, module.RULES))) < 10


@pytest.mark.parametrize(
    ("rule", "target", "reason"),
    [
        ("x // 1 => x in int32", "onnxscript", "no `floordiv` on int32"),
        ("abs(maximum(x, 0)) => maximum(x, 0) in float32", "fx", "which zero"),
        ("x + 0 => x in int4", "pytensor", "no int4"),
        ("x => x * 1", "fx", "no operator"),
        ("x + 0 => x for x[n] if (n & 1) == 1", "egglog", "bitwise"),
        ("x + 0 => x for x[n] if ~n == -3", "egglog", "bitwise"),
        ("x[: n | 1] + 0 => x[: n | 1] for x[n]", "egglog", "bitwise"),
    ],
)
def test_a_rule_is_left_out_with_its_reason(export_text, rule, target, reason):
    [entry] = export_text(rule, target).left_out
    assert reason in entry.reason


def test_pytensor_graphs_as_people_write_them(module_of):
    module = module_of("x * 1 => x\n(A @ B) @ v => A @ (B @ v) for A[m, j], B[j, k], v[k]", "pytensor")
    a, b, v, i = pt.matrix("a"), pt.matrix("b"), pt.vector("v"), pt.imatrix("i")
    assert module.rewrite(1.0 * a) is a
    assert module.rewrite(i * 1) is not i
    result = module.rewrite((a @ b) @ v)
    products = [
        x for x in ancestors([result]) if x.owner and isinstance(getattr(x.owner.op, "core_op", None), pt.math.Dot)
    ]
    assert [x.type.shape for x in products] == [(None, 1)] * 2


def test_fx_without_types_keeps_every_promotion(module_of):
    module = module_of("x * 1 => x", "fx", also_in="integers")
    assert calls(module.rewrite(traced(lambda x: torch.sin(x) * 1.0 + 2))) == ["sin", "add"]
    for function in (lambda x: x * 1 + 2, lambda x: x * 1.0 + 2):
        result = module.rewrite(traced(function))
        assert "mul" not in calls(result)
        for x in (torch.tensor([True]), torch.tensor([3]), torch.tensor([3.5])):
            torch.testing.assert_close(result(x), function(x))


def test_fx_guards_need_shapes(module_of):
    module, function = module_of("x + y - y => x if fits(y, x)", "fx"), lambda x, y: torch.sin(x + y - y)
    assert len(calls(module.rewrite(traced(function)))) == 3
    assert len(calls(module.rewrite(traced(function, torch.ones(3), torch.ones(2, 3))))) == 3
    assert calls(module.rewrite(traced(function, torch.ones(2, 3), torch.ones(3)))) == ["sin"]


@pytest.mark.parametrize(
    "function", [lambda x: (x * 1).add_(1), lambda x: x * 1, lambda x: torch.nn.functional.relu(x * 1, inplace=True)]
)
def test_fx_never_hands_out_the_callers_memory(module_of, function):
    x = torch.tensor([-1.0, 2.0])
    result = module_of("x * 1 => x", "fx").rewrite(traced(function, x.clone()))
    assert "mul" not in calls(result)
    result(x).zero_()
    assert x.tolist() == [-1, 2]


def test_fx_does_not_move_a_read_past_a_write(module_of):
    def function(x):
        y = x * 1
        x.add_(1)
        return y + 0.5

    result = module_of("x * 1 => x", "fx").rewrite(traced(function, torch.ones(1)))
    assert result(torch.ones(1)).item() == 1.5


def test_fx_exported_programs(module_of):
    class Net(torch.nn.Module):
        def forward(self, a, b):
            return (a @ b).sum() * 1.0

    rules = "x * 1 => x\nsum(A @ B) => sum(A, axis=0) @ sum(B, axis=1) for A[m, k], B[k, n]"
    shapes = {"a": {0: torch.export.Dim("m")}, "b": None}
    module = torch.export.export(Net(), (torch.ones(3, 4), torch.ones(4, 5)), dynamic_shapes=shapes).module()
    result = module_of(rules, "fx").rewrite(module)
    assert calls(result).count("sum.dim_IntList") == 2
    assert result(torch.ones(6, 4), torch.ones(4, 5)).item() == 120


@pytest.mark.parametrize(
    ("declared", "shapes"),
    [
        ("A[k], B[k, n]", [(3,), (3, 4)]),
        ("A[b, m, k], B[k]", [(2, 5, 3), (3,)]),
        ("A[b, m, k], B[k, n]", [(2, 5, 3), (3, 4)]),
        ("A[m, k], B[b, k, n]", [(5, 3), (2, 3, 4)]),
        ("A[b, m, k], B[b, k, n]", [(2, 5, 3), (2, 3, 4)]),
        ("A[a, b, m, k], B[a, b, k, n]", [(2, 6, 5, 3), (2, 6, 3, 4)]),
    ],
)
def test_fx_products_that_aten_takes_apart(module_of, declared, shapes):
    module = module_of(f"abs(-A @ B) => abs(A @ B) for {declared}", "fx")
    a, b = (torch.arange(float(np.prod(shape))).reshape(shape) - 4 for shape in shapes)
    result = module.rewrite(make_fx(lambda a, b: (-a @ b).abs())(a, b))
    assert calls(result).count("matmul.default") == 1
    torch.testing.assert_close(result(a, b), (a @ b).abs())


def test_fx_takes_no_other_folding_for_a_product(module_of):
    module = module_of("A @ -B => -(A @ B) for A[b, m, k], B[k, n]", "fx")
    for function, shape in (
        (lambda a, b: (a.reshape(6, 2) @ -b).reshape(2, 3, 2), (2, 2, 3)),
        (lambda a, b: (a.reshape(6, 2) @ -b).reshape(3, 2, 2), (2, 3, 2)),
    ):
        graph = make_fx(function)(torch.ones(shape), torch.ones(2, 2))
        assert calls(module.rewrite(graph)) == calls(graph)


def test_pytensor_pads_in_the_type_of_its_result(module_of):
    module, x = module_of("sum(pad(v, 1, 2, 0)) => sum(v) for v[n]", "pytensor"), pt.fvector("x")
    for padded in (pt.pad(x, (1, 2)), pt.pad(x, (1, 2)).astype("float32")):
        result = module.rewrite(padded.sum())
        assert not any(value.owner and type(value.owner.op).__name__ == "Pad" for value in ancestors([result]))
        assert (result.dtype, result.eval({x: [1, 2]}, mode="FAST_COMPILE")) == (padded.dtype, 3)


def test_a_file_with_no_lock_is_verified_and_its_false_rule_left_out(tmp_path):
    (tmp_path / "a.rules").write_text("good: -(-x) => x\nbad: x + 1 => x\n")
    code = "import sys; from rulewright.cli.main import main; sys.exit(main())"
    line = [sys.executable, "-c", code, "export", "a.rules", "--to", "fx", "--out", "a.py"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["left out bad: it is refuted", "a.py: 1 of 2 directed rules exported to fx"]


def test_a_transposed_matrix_times_a_vector_is_never_written(module_of):
    module = module_of("sum(A * y, axis=0) => A.T @ reshape(y, (m,)) for A[m, n], y[m, 1]", "onnxscript")
    body = "t = Mul(x, z) axes = Constant<value_ints = [0]>() y = ReduceSum<keepdims = 0>(t, axes)"
    assert op_types(module.rewrite(model(body, "float[2, 3] x, float[2, 1] z"))) == ["Reshape", "MatMul"]
