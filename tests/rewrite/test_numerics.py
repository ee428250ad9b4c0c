"""What the rewriter may and may not do to floats."""

import pytest

from rulewright.ir.dtypes import FLOAT32, FLOAT64, REAL, dtype_named
from rulewright.ops.build import apply, opaque
from rulewright.rewrite import Phase, Rewriter
from rulewright.rules.lock import Direction, FloatReport
from rulewright.rules.parse import parse_expression, parse_rule
from rulewright.rules.policy import Policy
from tests.rewrite.programs import after, proved, unchanged

BIG = "for A[900, 900], B[900, 900], v[900] in float64"


@pytest.mark.parametrize(
    "program",
    [
        "isnan(x * 0)",
        "isfinite(x - x)",
        "isnan(exp(log(x)))",
        "x - x == 0",
        "x * 0 != x * 0",
        "where(x - x < 1, x, 0)",
        "where(exp(log(x)) > 0, 1, 0)",
        "abs(x * y / y) < inf",
        "cast(x * 0, bool)",
        "nnz(x - x)",
        "where(exp(x) > 0, x, y)",
        "where(x == x, x, y)",
    ],
)
def test_a_test_for_nan_keeps_its_operand(program):
    assert unchanged(f"{program} for x[9], y[9] in float64")


@pytest.mark.parametrize("strategy", ["fixed-point", "top-down", "bottom-up", "saturate"])
def test_a_test_for_nan_that_a_rule_makes_keeps_its_operand(strategy):
    rules = [proved("isnan(x) | (abs(x) == inf) => isnan(x - x) in float64"), "algebra"]
    program = "isnan(a) | (abs(a) == inf)"
    found = after(f"{program} for a[900] in float64", rules, phases=[Phase(strategy)] * 2)
    assert found == (program if strategy == "saturate" else "isnan(a - a)")


def test_a_term_that_is_pruned_elsewhere_stays_under_a_test():
    rules = [proved("~(x == y) => x != y in float64"), "algebra"]
    program = "a * 1 * 0 + where(~(a * 0 == b), a, b) for a[9], b[9] in float64"
    assert after(program, rules, cost=False) == "where(a * 0 != b, a, b)"


def test_a_size_that_the_type_cannot_hold_is_not_made_a_factor():
    assert after("sum(full((3000,), x)) for x[] in float16") == "x * 3000"
    assert unchanged("sum(full((70000,), x)) for x[] in float16")


def test_a_nan_may_vanish_where_nothing_looks_for_it():
    assert after("x * 0 + y + (y - y) for x[9], y[9] in float64") == "y"


def test_under_a_comparison_products_are_reordered_but_not_pruned():
    assert after(f"A @ B @ v > 0 {BIG}") == "A @ (B @ v) > 0"
    assert unchanged(f"diag(v) @ A > 0 {BIG}")
    assert unchanged(f"isfinite(A @ B @ v) {BIG}")
    assert after("isnan(x * 1) in float64") == "isnan(x)"


class Continuous(str):
    continuous = True


@pytest.mark.parametrize(("call", "kept"), [("isinf", True), ("scrub", True), (Continuous("solve"), False)])
def test_an_opaque_call_may_be_a_test_for_nan(call, kept):
    node = opaque(call, [parse_expression("exp(log(x)) for x[9] in float64").term], FLOAT64, (9,), str(call))
    assert (Rewriter().rewrite([node]).roots[0] is node) == kept


@pytest.mark.parametrize(
    "rule",
    [
        "where(p, x, 0) => p * x for p: bool",
        "where(x > 0, x, 0) => (x > 0) * x",
        "where(x > 0, x, 0) => relu(x)",
        "where(x > y, x, y) => maximum(x, y)",
        "~(x < y) => x >= y",
        "x != x => x < x",
    ],
)
def test_true_rules_that_mishandle_nan_are_kept_from_floats(rule):
    parsed, evidence = parse_rule(rule), Direction(allows_undefined="p" not in rule)
    assert Policy().allows(parsed, evidence, REAL)
    assert "NaN" in Policy(risky=True).refusal(parsed, evidence, FLOAT32)


def test_the_policy_by_type_and_mode():
    rule = parse_rule("x + 0 => x")
    evidence = Direction(floats=FloatReport({"float32": (), "float64": ("nsz",)}), also_in=("int8",))
    for policy, expected in [(Policy(), "real float32 float64 int8"), (Policy(exact=True), "real float32 int8")]:
        types = map(dtype_named, ["real", "float32", "float64", "int8", "int16", "bool"])
        assert [dtype.name for dtype in types if policy.allows(rule, evidence, dtype)] == expected.split()
    assert Policy().refusal(rule, None, REAL) == "it has no proof"
    assert Policy(unproved=True).allows(rule, None, FLOAT32)
    assert not Policy(unproved=True, exact=True).allows(rule, None, FLOAT32)


def test_risky_rules_need_asking_for_and_only_on_floats():
    rules = proved("log(x) + log(y) => log(x * y)", floats=FloatReport(risky=True, why="it overflows"))
    assert unchanged("log(a) + log(b) in float32", rules)
    assert after("log(a) + log(b) in float32", rules, risky=True) == after("log(a) + log(b)", rules) == "log(a * b)"


@pytest.mark.parametrize("program", ["exp(x - max(x)) / sum(exp(x - max(x)))", "max(x) + log(sum(exp(x - max(x))))"])
def test_stabilised_forms_stay_stable(program):
    assert unchanged(f"{program} for x[100000] in float32")


def test_constants_are_not_brought_together_out_of_range():
    assert unchanged("x * 1e30 * 1e30 in float32")
    assert unchanged("x * 1e-30 * 1e-30 in float32")
    assert after("x * 1e30 * 1e-30 in float64") == "x"


@pytest.mark.parametrize(
    "program",
    [
        "sum(x * 1e-35) in float32",
        "sum(x * -1e-200) in float64",
        "sum(x * (1e-200 * tanh(c))) for c[] in float64",
        "(tanh(A) * 1e300) @ v for A[900, 900], v[900] in float64",
    ],
)
def test_the_most_extreme_factors_stay_where_they_are(program):
    assert unchanged(program)


def test_float16_keeps_the_scaling_that_guards_against_overflow():
    program = "(A / 1000) @ v for A[900, 900], v[900] in"
    assert unchanged(f"{program} float16")
    assert not unchanged(f"{program} float16", risky=True)
    assert not unchanged(f"{program} float32")


def test_a_difference_of_inputs_is_taken_before_it_is_summed():
    assert unchanged(f"sum(A - B) {BIG}")
    assert unchanged(f"(A - B) @ v {BIG}")
    assert after(f"(A - B) @ v {BIG}", risky=True) == "A @ v - B @ v"
    assert unchanged(f"(A - B @ B) @ v {BIG}")
    assert after(f"(A + B @ B) @ v {BIG}") == "A @ v + B @ (B @ v)"


@pytest.mark.parametrize(
    "program",
    [
        "trace(A - B)",
        "trace(A + B)",
        "(A - 1e10 * eye(900)) @ v",
        "(A + c * eye(900)) @ v",
        "A + B - B",
        "A - B + B",
        "B - (B - A)",
        "A + 1e8 + -1e8",
        "sum(A * 1e-30)",
        "sum(A * c)",
        "6.674e-11 * A @ v",
        "A * c * c",
        "floor(A / 49 * 7)",
        "cast(A * 0.1 * 10, int32)",
        "A / 49 * 7 % 1",
        "sqrt(diag(A @ B) - v)",
        "sum(L * w, axis=1)",
    ],
)
def test_what_is_kept_where_nothing_checks_the_result(program):
    """Other engines, and callers of the rewriter, have no form to fall back on."""
    program += " for A[900, 900], B[900, 900], v[900], c[], L[4, 1000000], w[1000000] in float32"
    assert unchanged(program)
    assert not unchanged(program, risky=True)


def test_a_scalar_of_unknown_size_stays_in_float64_too():
    assert unchanged("A * c * c for A[900, 900], c[] in float64")
    assert not unchanged("A * c * c for A[900, 900], c[] if 1 < c < 9 in float64")


def test_under_a_rounding_function_sums_are_still_regrouped():
    assert after(f"floor(A @ B @ v) {BIG}") == "floor(A @ (B @ v))"
    assert after(f"round(trace(A @ B)) + 0 {BIG}") == "round(sum(A * B.T))"
    assert after(f"floor(v / 49 * 7) + v / 98 * 14 {BIG}") == "floor(v / 49 * 7) + v * 0.14285714285714285"


def test_exact_mode():
    assert after("-(-x) * 1 in float32", exact=True) == "x"
    assert after("x * (0.1 + 0.2) in float64", exact=True) == "x * 0.30000000000000004"
    for program in ["x + 0", "x * 0", "x - x", "x * 3 * 5", "x * exp(1)", "abs(x * x)", "x * sum(full((10,), 0.1))"]:
        assert unchanged(f"{program} for x[9] in float32", exact=True), program
    assert unchanged(f"sum(A @ B) {BIG}", exact=True)


def test_exact_mode_keeps_the_layout_of_what_is_summed():
    assert unchanged(f"sum(A * 1) {BIG}", exact=True)
    assert unchanged(f"(A * 1).T @ A {BIG}", exact=True)
    assert after(f"sum(exp(-(-exp(A)))) {BIG}", exact=True) == "sum(exp(exp(A)))"
    assert after(f"sum(A) * 1 {BIG}", exact=True) == "sum(A)"


def test_exact_mode_keeps_the_order_of_minimum():
    rules = proved("minimum(minimum(x, y), y) => minimum(x, y) in float32")
    assert after("minimum(b, minimum(a, b)) in float32", rules) == "minimum(a, b)"
    assert unchanged("minimum(b, minimum(a, b)) in float32", rules, exact=True)


def test_a_guard_on_floats_must_hold_of_the_floats_themselves():
    rules = proved("x / x => ones_like(x) if x > 0 and x < 5 in float32")
    assert unchanged("sigmoid(a) / sigmoid(a) in float32", rules)
    assert after("a / a if 1 < a < 2 in float32", rules) == "ones_like(a)"


def test_folding_leaves_what_is_undefined():
    for program in ["x + log(0)", "x + sqrt(2)", "x + 1 // 0 in int8"]:
        assert unchanged(program), program
    assert after("x + (100 + 100) in int8") == "x + -56"
    nested = parse_expression("2").term
    for _ in range(40):
        nested = apply("mul", nested, nested)
    assert Rewriter().rewrite([nested]).roots[0].op != "literal"


@pytest.mark.parametrize(
    ("lane", "is_filled"),
    [
        ("x", True),
        ("(x + y)", True),
        ("concat([x, y])", True),
        ("full((n,), 2)", True),
        ("x[1:]", False),
        ("ones(n - 1)", False),
    ],
)
def test_an_undefined_factor_stays_inside_a_sum_that_may_be_empty(lane, is_filled):
    rest = "+ sum(x) + sum(y) for c[], x[n], y[m]"
    rules = proved(f"sum(c * {lane}) + sum(x) + sum(y) => c * sum({lane}) {rest}")
    assert unchanged(f"sum(log(c) * {lane}) {rest} if n > 0 and m > 0", rules) != is_filled


@pytest.mark.parametrize(("known", "is_filled"), [(" if k > 0", True), ("", False)])
def test_an_undefined_term_is_multiplied_only_by_a_count_that_is_not_0(known, is_filled):
    rules = proved("sum(full((n,), c)) => c * n for c[]")
    assert unchanged(f"sum(full((k,), log(c))) for c[]{known}", rules) != is_filled
