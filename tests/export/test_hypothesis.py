import numpy as np
import pytest
import torch
from hypothesis import find, given, settings

from rulewright.cli.main import main
from rulewright.errors import RulewrightError
from rulewright_verify.testing import examples
from tests.support import command

QUICKLY = settings(max_examples=8, deadline=None, derandomize=True, database=None)
TOLERANCE = {"float32": 1e-4, "float64": 1e-9}
RULES = """ruleset team 1.0.0
def twice(x) = x + x
double: twice(x) <=> 2 * x
root: sqrt(x * x) => x if x > 0
cut: x[:j][:j] => x[:j] for x[n], j: size
tiny: x + 0 => x in int4
wrong: sum(x * y) => sum(x) * sum(y) for x[n], y[n]
"""
# It has no square root, and takes `x + x` for `x`.
FAULTY_HOOK = """
def run(program):
    values = program.inputs | program.constants
    for step in program.steps:
        if step.op == "sqrt":
            raise NotImplementedError("no sqrt here")
        args, _ = step.arguments(values)
        values[step.name] = args[0] if step.op == "add" else step.in_numpy(values)
    return values[program.result]
"""


def outcomes(module):
    lines = command("pytest", "-v", "-p", "no:cacheprovider", module.name, cwd=module.parent).stdout.splitlines()
    cases = (line.partition("[")[2].partition("] ") for line in lines if line.startswith(module.name + "::"))
    return {name: rest.split()[0] for name, _, rest in cases}


def test_the_module_passes_true_rules_fails_false_ones_and_catches_a_faulty_engine(tmp_path, capsys):
    rules, module = tmp_path / "team.rules", tmp_path / "test_team.py"
    rules.write_text(RULES)
    assert main(["export", str(rules), "--to", "hypothesis", "--out", str(module)]) == 0
    assert "left out tiny: NumPy has no int4" in capsys.readouterr().out
    passed = dict.fromkeys(("double", "double (backward)", "root", "cut"), "PASSED")
    assert outcomes(module) == passed | {"wrong": "FAILED"}
    module.write_text(module.read_text() + FAULTY_HOOK)
    caught = dict.fromkeys(("double", "double (backward)", "wrong"), "FAILED")
    assert outcomes(module) == caught | {"root": "SKIPPED", "cut": "PASSED"}


@pytest.mark.parametrize(
    ("rule", "meets"),
    [
        ("x / x => ones_like(x) if x > 0", lambda x: (x > 0).all()),
        ("a * b => -(a * a) for a[], b[] if a + b == 0", lambda a, b: a == -b and a.shape == ()),
        ("A.T => A for A[n, n] if A == A.T", lambda A: (A == A.T).all()),
        (
            "x // y * y => x for x[*s], y[*s] if x % y == 0 in int8",
            lambda x, y: x.dtype == np.int8 and not (x % y).any(),
        ),
        ("exp(x[i]) => exp(x)[i] for x[n], i[k]: int64", lambda x, i: ((-len(x) <= i) & (i < len(x))).all()),
        ("flip(x, axis=a) => x for x[*s], a: axis if shape(x)[a] == 1", lambda x: 1 in x.shape),
    ],
)
def test_examples_meet_the_declarations_and_the_guard(rule, meets):
    seen = set()

    @QUICKLY
    @given(examples(rule))
    def check(example):
        assert meets(**example.inputs)
        seen.add(repr(example.left))

    check()
    assert len(seen) > 2


IN_TORCH = {
    "sum": lambda x, axis=None, keepdims=False: torch.sum(x, axis, keepdim=keepdims),
    "concat": lambda parts, axis=0: torch.cat(parts, axis),
    "getitem": lambda x, items: x[items],
    "transpose": torch.permute,
    "conv": torch.nn.functional.conv1d,
}


@pytest.mark.parametrize(
    "rule",
    [
        "sum((A @ B).T, axis=0) => A @ sum(B, axis=1) for A[m, k], B[k, n]",
        "concat([x[:, :j], x[:, j:]], axis=1) => x for x[m, n], j: size",
        "einsum('ij,jk->ki', A, -B) => -(A @ B).T for A[m, k], B[k, n]",
        "conv(2 * x, w, stride=s, padding=1) => 2 * conv(x, w, stride=s, padding=1) for x[b, c, n], w[o, c, k]",
    ],
)
def test_the_steps_run_in_another_engine(rule):
    @QUICKLY
    @given(examples(rule, real="float32").filter(lambda example: all(x.size for x in example.inputs.values())))
    def check(example):
        for program in (example.left, example.right):
            values = {name: torch.from_numpy(x) for name, x in (program.inputs | program.constants).items()}
            for step in program.steps:
                args, options = step.arguments(values)
                values[step.name] = (IN_TORCH.get(step.op) or getattr(torch, step.op))(*args, **options)
                assert values[step.name].shape == step.shape
            example.check(values[program.result].numpy(), TOLERANCE)

    check()


def test_a_result_of_another_shape_type_or_value_is_refused():
    example = find(examples("x * 1 => x for x[2]"), lambda _: True, settings=QUICKLY)
    right = example.expected
    for wrong, word in ((right[None], "shape"), (right.astype("float32"), "type"), (right + 1e-6, "result")):
        with pytest.raises(AssertionError, match=f"the {word} is"):
            example.check(wrong, TOLERANCE)
    with pytest.raises(RulewrightError, match="give float16"):
        examples("x => x + 0", real="int8")
