from itertools import islice

import numpy as np
import pytest

from rulewright.ir.dtypes import FLOAT32, FLOAT64
from rulewright.ir.term import walk
from rulewright.ops import ACCUMULATING
from rulewright.ops.expand import expand
from rulewright.rules.behaviour import behaviour, describe_floats
from rulewright.rules.parse import parse_rule
from rulewright_verify import verify
from rulewright_verify.floats import float_report
from rulewright_verify.floats.bounds import WRITTEN_OUT, as_floats, error_bound
from rulewright_verify.floats.exact import in_floats
from rulewright_verify.floats.risk import _HardInputs
from rulewright_verify.prove import Budget
from rulewright_verify.reference import evaluate
from tests.support import corpus

BUDGET = Budget(10, by_clock=False)
SAFE = [
    "(A @ B) @ C <=> A @ (B @ C)",
    "(A @ B) @ (C @ D) <=> A @ (B @ (C @ D))",
    "(a + b) + c <=> a + (b + c)",
    "(a * b) * c <=> a * (b * c)",
    "sum(A @ B) <=> sum(A, axis=0) @ sum(B, axis=1)",
    "trace(A @ B) <=> sum(A * B.T) for A[m,n], B[n,m]",
    "diag(v) @ X <=> reshape(v, (m,1)) * X for v[m], X[m,n]",
    "x * 0 => zeros_like(x)",
    "x - x => zeros_like(x)",
    "(a + b) * c <=> a * c + b * c",
    "A @ (B + C) <=> A @ B + A @ C for A[m,k],B[k,n],C[k,n]",
    "(x - y) * (x + y) <=> x * x - y * y",
    "exp(x) * exp(y) => exp(x + y)",
    "log(1 + x) => log1p(x)",
    "exp(x) / sum(exp(x)) => softmax(x) for x[n]",
    "log(exp(x)) => x",
    "x / y => x * (1 / y)",
    "p * x => where(p, x, 0) for p: bool",
    "mean(x) <=> sum(x) / n for x[n]",
    "x ** 3 <=> x * x * x",
    "sqrt(x * x) => abs(x)",
    "maximum(maximum(x,y),z) <=> maximum(x,maximum(y,z))",
    "-maximum(x,y) <=> minimum(-x,-y)",
    "sum(x + y) <=> sum(x) + sum(y) for x[n], y[n]",
]
RISKY = [
    "(x - y) ** 2 => x * x - 2 * x * y + y * y",
    "sum((x - y) ** 2) => sum(x ** 2) - 2 * sum(x * y) + sum(y ** 2) for x[n], y[n]",
    "softmax(x) => exp(x) / sum(exp(x)) for x[n]",
    "exp(x - max(x)) / sum(exp(x - max(x))) => exp(x) / sum(exp(x)) for x[n]",
    "max(x) + log(sum(exp(x - max(x)))) => log(sum(exp(x))) for x[n]",
    "var(x) => mean(x * x) - mean(x) ** 2 for x[n]",
    "log1p(x) => log(1 + x)",
    "expm1(x) => exp(x) - 1",
    "exp(x + y) => exp(x) * exp(y)",
    "softplus(x) => log(1 + exp(x))",
    "sigmoid(x) => exp(x) / (1 + exp(x))",
    "x == x => ones_like(x) > 0",
    "~(x < y) => x >= y",
    "where(p, x, 0) => p * x for p: bool",
    "where(x > y, x, y) => maximum(x, y)",
    "maximum(x, y) => where(x > y, x, y)",
    "where(x != x, x, y) => y + zeros_like(x)",
    "x - x == 0 => x == x",
    "x + zeros_like(y) => (x + y) - y",
    "x => log(exp(x))",
    "-softplus(-x) => log(sigmoid(x))",
    "1 / (sqrt(x + 1) + sqrt(x)) => sqrt(x + 1) - sqrt(x)",
]


def measured(rule):
    return [float_report(direction, BUDGET, exact=False) for direction in rule.directions()]


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("x * 1 => x", ()),
        ("x / 2 => x * 0.5", ()),
        ("A.T.T => A", ()),
        ("x + 0 => x", ("nsz",)),
        ("x - x => zeros_like(x)", ("nnan",)),
        ("x * 0 => zeros_like(x)", ("nnan", "nsz")),
        ("(a + b) + c => a + (b + c)", None),
        ("x * 1e400 / 1e400 => x", None),
        ("x + (1e200 * 1e200 - 1e200 * 1e200) => x", None),
        ("x / 3 => x * (1 / 3)", None),
        ("sum(x) => sum(flip(x, axis=0)) for x[n]", None),
    ],
)
def test_the_fewest_flags(text, flags):
    report = float_report(parse_rule(text), BUDGET)
    types = ("float16", "bfloat16", "float32", "float64")
    assert report.exact == ({} if flags is None else dict.fromkeys(types, flags))
    assert behaviour(report) == ("real" if flags is None else "fast-math" if flags else "exact")


def test_exactness_is_by_type():
    report = float_report(parse_rule("x * 4097 - x * 4096 => x if x == 1"), BUDGET)
    assert set(report.exact) == {"float32", "float64"}
    assert "bit-exact in float32, float64; otherwise known only over the reals" in describe_floats(report)


@pytest.mark.parametrize("text", SAFE)
def test_rules_that_only_round_differently_are_not_risky(text):
    assert not any(report.risky for report in measured(parse_rule(text)))


@pytest.mark.parametrize("text", RISKY)
def test_risky_rules(text):
    [report] = measured(parse_rule(text))
    assert report.risky and "risky (measured, not proved): " in describe_floats(report)


def test_marks_of_the_matrix_rules():
    rules = {
        rule.name.removeprefix("systemml/"): rule for name in ("engines-hold", "traps-hold") for rule in corpus(name)
    }
    safe = ["wsloss-post", "wsloss-post-nz", "wsloss-pre", "wsigmoid-log", "wdivmm-left-div", "wcemm", "wumm-div-round"]
    risky = ["expand-loss", "square-of-residual", "variance"]
    assert [name for name in [*safe, *risky, "cyclic-trace-7"] if measured(rules[name])[0].risky] == risky


def test_a_rule_that_is_exact_under_nnan_can_still_be_risky():
    [report] = verify("x > x => x != x", floats=True).floats
    assert report.exact["float32"] == ("nnan",) and report.risky


ROUNDED = [
    "fromfunction(lambda i: sum(X[i, j] * X[j, i] - X[j, j] for j in range(n)), (n,))",
    "roll(X / 3, 1)",
    "sum((X - X @ X.T) ** 2, axis=1) / trace(X)",
    "softmax(X * 0.1, axis=1) @ tanh(X) + var(X)",
    "log(abs(cumsum(X, axis=0)) + 1) * sin(X / 3)",
    "where(X * 3 > X.T, floor(X / 7), sqrt(X * X + 1))",
    "prod(X + 1, axis=0) - max(exp(-abs(X)) - X, axis=1)",
    "concat([outer(diag(X), X[0]), sort(X - X.T, axis=0)], axis=0)",
    "cumprod(X + 1, axis=1) * mean(X) + sumsq(X)",
    "inv(X / 3)",
    "solve(X + X.T, X[0] / 3)",
    "det(X / 3)",
    "logabsdet(X / 3)",
    "cholesky(X @ X.T + eye(n))",
    "where(spd(X @ X.T + eye(n)), X / 3, X / 3)",
    "conv(X[None] / 3, X[:, :, None], padding=1)",
    "conv_transpose(X[None] / 3, X[:, :, None])",
    "correlate(X / 3, X[:, :1], axis=1)",
    "avg_pool(X[None] / 3, 1)",
    "logsumexp(X / 3, axis=1)",
    'einsum("ij,kj->ik", X / 3, X)',
    "tensordot(X / 3, X, 1)",
    "scatter_add(X / 3, argmax(X, axis=1), X)",
]


def test_the_rounding_bound_is_tried_on_every_operator_that_accumulates():
    tried = {node.op for side in ROUNDED for node in walk(parse_rule(f"{side} => X for X[n, n]").left)}
    # Floats are tried on the instances of a rule about any axes.
    assert ACCUMULATING - tried == {"schema"}


@pytest.mark.parametrize("side", ROUNDED)
def test_the_rounding_bound_bounds_the_real_error_and_is_not_idle(side):
    rule = parse_rule(f"{side} => {side} for X[n, n]")
    single, double = in_floats(rule, FLOAT32), in_floats(rule, FLOAT64)
    precise, closest = expand(double.left, WRITTEN_OUT, floats_too=True), 0
    for sample in islice(_HardInputs(single).samples(), 40):
        known = {}
        truth = as_floats(evaluate(precise, sample.inputs, sample.sizes, known))
        got, bound = as_floats(evaluate(single.left, sample.inputs, sample.sizes)), error_bound(precise, known)
        usable = np.isfinite(got) & np.isfinite(bound) & (bound > 0)
        closest = max(closest, np.max(np.abs(got[usable] - truth[usable]) / bound[usable], initial=0))
    assert 0.01 < closest <= 1


@pytest.mark.parametrize(
    ("text", "risky"),
    [
        ("sum((x + y)[i] * x[-i] for i in range(n)) => sum(x[i] * x[-i] + y[i] * x[-i] for i in range(n))", False),
        ("sum((x[i] - y[i]) ** 2 for i in range(n)) => x @ x - 2 * (x @ y) + y @ y", True),
        ("fromfunction(lambda i: where(x[i] > 0, y[i], 0), (n,)) => (x > 0) * y", True),
        ("roll((x + y) / 3, 1) => roll(x / 3, 1) + roll(y / 3, 1)", False),
    ],
)
def test_risk_is_measured_through_formulas_and_moves(text, risky):
    rule = parse_rule(f"{text} for x[n], y[n]")
    assert float_report(rule, Budget(1), exact=False).risky == risky
