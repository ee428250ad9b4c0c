"""PDLL, compiled by `mlir-pdll` and applied by MLIR's greedy driver to modules that JAX lowered."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from experiments.engines.pdll import MISSING, applied, check_patterns, compiled, lowered, patterns_of, run_module
from rulewright.cli.main import main
from rulewright.export.targets import export
from rulewright.rules.policy import Policy
from rulewright.rules.ruleset import parse_rules
from rulewright.rules.store import LockedRuleset, load

needs_tools = pytest.mark.skipif(bool(MISSING), reason=f"needs {' and '.join(MISSING)}")
X = np.arange(1, 7, dtype="float32").reshape(2, 3)
S = np.arange(9, dtype="float32").reshape(3, 3)


def exported(text):
    return export(LockedRuleset(parse_rules(text)), "pdll", Policy(unproved=True))


@needs_tools
@pytest.mark.parametrize(("name", "stride"), [("xla", 3), ("algebra", 16), ("elementwise", 16), ("linalg", 16)])
def test_shipped_rules_fire_and_keep_results(name, stride):
    account = export(load(name), "pdll", Policy())
    patterns = compiled(account.text)
    problems = [check_patterns(claim, patterns_of(claim, patterns), Policy()) for claim in account.exported[::stride]]
    assert not [problem for problem in problems if "changes" in problem]
    assert problems.count("") >= 0.7 * len(problems) > 0


@needs_tools
@pytest.mark.parametrize(
    ("rule", "instance", "misses"),
    [
        ("x * 1 => x", lambda x: 1 * x, [lambda x: x * 1.000001, lambda x: x * np.float32([1, 1, 2])]),
        ("x * 0.5 => x / 2", lambda x: x * 0.5, [lambda x: x.astype("complex64") * 0.5]),
        ("x / 2 * 2 => x", lambda x: x / 2 * 2, [lambda x: jax.lax.div(x.astype("int32"), np.int32(2)) * 2]),
        ("sum(-x) => -sum(x)", lambda x: jnp.sum(-x), [lambda x: jnp.max(-x), lambda x: jnp.sum(-x, axis=0)]),
        (
            "sum(A.T, axis=0) => sum(A, axis=1) for A[m, n]",
            lambda x: x.T.sum(0),
            [lambda x: x.T.sum(1), lambda x: jax.lax.reduce(x.T, np.float32(1), jax.lax.add, (0,))],
        ),
        (
            "(A @ B) @ v => A @ (B @ v) for A[m, k], B[k, n], v[n]",
            lambda x: x @ S @ x[0],
            [
                lambda x: jnp.matmul(x, S, precision="highest") @ x[0],
                lambda x: jax.lax.dot_general(x, S, (((1,), (1,)), ((), ()))) @ x[0],
            ],
        ),
        ("~(x < y) => y <= x in int32", lambda x: ~(x.astype("int32") < 3), [lambda x: ~(x.astype("int32") > 3)]),
        ("(-x).T => -x.T", lambda x: (-x).T, [lambda x: (-x.reshape(1, 2, 3)).transpose(1, 0, 2)]),
        ("sum(A, axis=1) => reshape(A, (m,)) for A[m, 1]", lambda x: x[:, :1].sum(1), [lambda x: x.sum(1)]),
    ],
)
def test_a_pattern_fires_on_its_instance_and_on_no_near_miss(rule, instance, misses):
    patterns = compiled(exported(rule).text)
    [result] = run_module(applied(patterns, lowered(instance, X)), X)
    np.testing.assert_allclose(result, instance(jnp.asarray(X)), rtol=1e-6)
    assert [applied(patterns, lowered(miss, X)) for miss in misses] == [None] * len(misses)


@needs_tools
def test_the_command_writes_a_driver_that_needs_nothing_of_ours(tmp_path):
    (tmp_path / "a.rules").write_text("op/let: x * 1 + -(-replace) => x + replace\n")
    assert main(["export", str(tmp_path / "a.rules"), "--to", "pdll", "--out", str(tmp_path / "a.pdll")]) == 0
    (tmp_path / "a.mlir").write_text(compiled((tmp_path / "a.pdll").read_text()))
    (tmp_path / "model.mlir").write_text(lowered(lambda x, y: x * 1 + -(-y), X, X))  # noqa: B002
    printed = subprocess.check_output([sys.executable, "a_driver.py", "a.mlir", "model.mlir"], cwd=tmp_path, text=True)
    assert "stablehlo.add %arg0, %arg1" in printed
    assert "import rulewright" not in (tmp_path / "a_driver.py").read_text()


def test_a_rule_that_holds_in_every_type_needs_no_native():
    account = export(load("xla"), "pdll", Policy())
    assert "Constraint" in account.text
    [entry] = [(rule, entry) for rule, entry in load("algebra").entries() if str(rule).endswith("-(-x) => x")]
    alone = LockedRuleset(parse_rules(str(entry[0])), load("algebra").lock)
    assert "Pattern" in (text := export(alone, "pdll", Policy()).text) and "Constraint" not in text


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ("abs(x) => x if x >= 0", "cannot establish its guard"),
        ("x + y => y + x", "only a cost model"),
        ("x[1:][1:] => x[2:] for x[n]", "attributes of `slice`"),
        ("trace(A.T) => trace(A) for A[n, n]", "has no `trace`"),
        ("flip(flip(x, axis=a), axis=a) => x for a: axis", "any axes"),
    ],
)
def test_what_a_pattern_cannot_say_is_left_out_with_the_reason(rule, reason):
    account = exported(rule)
    assert not account.exported and reason in account.left_out[0].reason
