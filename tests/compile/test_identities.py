"""The generator's own algebra is what the ruleset `kernels` states and the prover proves."""

import numpy as np
import pytest

import rulewright as rw
from rulewright.compile.generate.simplify import delay_broadcast
from rulewright.ir.dtypes import INTEGER, REAL
from rulewright.ir.term import variables
from rulewright.ops import OPS
from rulewright.ops.build import apply
from rulewright.rules.rule import Rule
from rulewright_verify import verify
from tests.compile.checking import check

A, B = np.random.default_rng(0).normal(size=(2, 600, 500))
SPREADING = [rule for rule in rw.load("kernels").ruleset.rules if "spread" in rule.name]
ELEMENTWISE = [op for op in OPS.values() if op.family == "elementwise" and op.name not in ("cast", "isnan", "isfinite")]


@pytest.mark.parametrize("rule", SPREADING, ids=lambda rule: rule.name)
def test_delaying_a_broadcast_is_the_stated_rule(rule):
    assert delay_broadcast(rule.left) is rule.right


@pytest.mark.parametrize("op", ELEMENTWISE, ids=lambda op: op.name)
def test_a_broadcast_may_be_delayed_past_every_elementwise_operator(op):
    domain = REAL if "real" in op.accepts else INTEGER
    spread = rw.parse_expression(f"broadcast_to(a, (m, n)) + b + c for a[m, 1], b[1], c[] in {domain}").term
    operands = [spread.args[0].args[0], *variables(spread)[1:]][: op.arity]
    if op.name == "where":
        operands[0] = rw.parse_expression("broadcast_to(p, (m, n)) for p[m, 1]: bool").term
    left = apply(op.name, *operands)
    right = delay_broadcast(left)
    assert right.op == "broadcast_to"
    assert verify(Rule(left=left, right=right, domain=domain)).status == "proved"


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, np.int32])
@pytest.mark.parametrize(
    "function",
    [
        lambda A, s, eye: eye + A,
        lambda A, s, eye: A - eye,
        lambda A, s, eye: eye - A[0],
        lambda A, s, eye: eye * s + A,
        lambda A, s, eye: np.log(A * A + 1).astype(A.dtype) - s * eye,
        lambda A, s, eye: s * eye - 2,
    ],
)
def test_an_identity_matrix_is_not_formed_to_be_added(function, dtype):
    def shifted(A, s):
        return function(A, s, np.eye(*A.shape).astype(dtype))

    args = (A[:40, :30] * 5).astype(dtype), dtype(3)
    check(shifted, *args)
    assert "add_to_diagonal" in rw.explain(shifted, *args).code


@pytest.mark.parametrize("function", [lambda A, B, s: B * s + A, lambda A, B, s: A - s * B])
def test_a_scaled_array_is_not_formed_to_be_added(function):
    check(function, A, B, np.float64(3))
    assert "axpy" in rw.explain(function, A, B, np.float64(3)).code
