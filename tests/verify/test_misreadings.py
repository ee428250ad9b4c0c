"""Rules that are false in NumPy, and that a parser could turn into true ones."""

import shutil

import numpy as np
import pytest

import rulewright as rw
from rulewright.cli.main import main
from rulewright_verify import verify
from rulewright_verify.decide import decide
from rulewright_verify.prove import Budget, prove
from rulewright_verify.refute.refuter import QUICK, Refuter
from tests.support import ROOT

BUDGET = Budget(20, by_clock=False)
MISREAD = ROOT / "tests" / "fixtures" / "misread.rules"


def status(text):
    return decide(rw.parse_rule(text), BUDGET).status


@pytest.mark.parametrize(
    ("left", "false", "true", "clauses"),
    [
        ("abs(k) * x", "k * x", "maximum(k, -k) * x", "for k: index, y[k]"),
        ("abs(k) * cast(x, half)", "k * cast(x, half)", "cast(x, half) * abs(k)", "for k: index, half[k]"),
        ("abs(k) * x[k]", "k * x[k]", "x[k] * abs(k)", "for x[n], y[k, 2]"),
        ("n + 256 > 255", "n > 255", "True", "for y[n] in uint8"),
        ("square(x)", "ones_like(x)", "x * x", "in uint1"),
        ("square(x)", "ones_like(x)", "x * x", "in int1"),
        ("square(x)", "x", "x * x", "in int2"),
        ("square(x)", "ones_like(x)", "x", "for x: uint1"),
        ("x + square(0)", "x + 1", "x", "in uint1"),
        ("cast(256, bool)", "False", "True", "in uint8"),
        ("cast(1e-10, bool)", "False", "True", "in float16"),
        ("cast(0.99999, int8)", "1", "0", "in float16"),
        ("cast(2049.5, int32)", "2050", "2049", "in float16"),
        ("cast(255 + 1, int32)", "0", "256", "in uint8"),
        ("cast(-1 // 2, int32)", "127", "-1", "in uint8"),
        ("cast(100 + 200, int8) + x", "x", "x + 44", "for x: int8"),
        ("cast(0 * -1, float32)", "-0.0", "0.0", "in float32"),
        ("cast(0.1 + 0.2, float64)", "0.3", "0.30000000000000004", "in float32"),
        ("cast(where(p, 256, 0), int32)", "cast(p, int32) * 0", "cast(p, int32) * 256", "in uint8"),
        ("cast(n, bool) & all(p)", "(n % 256 > 0) & all(p)", "(n > 0) & all(p)", "for p[n]: bool in uint8"),
        ("cast(k + 0, int32)", "cast(k % 16, int32)", "cast(k, int32)", "for k: index in uint4"),
        ("full((n,), 256 // 2, dtype=uint8)", "zeros((n,))", "full((n,), 128)", "in uint8"),
        ("where(256, x, y)", "where(False, x, y)", "where(True, x, y)", "in uint8"),
        ("logical_not(~255)", "True", "False", "in uint8"),
        ("nnz(256)", "0", "1", "in uint8"),
        ("cast(sum(1 for i in range(n)), int32)", "cast(n % 4, int32)", "cast(n, int32)", "for n: size in uint2"),
        ("sum(1 for i in range(n)) > 0", "n % 4 > 0", "n > 0", "for n: size in uint2"),
        ("fromfunction(lambda i: square(i), (n,))", "ones((n,))", "arange(n)", "in uint1"),
    ],
)
def test_the_reading_is_numpys(left, false, true, clauses):
    assert status(f"{left} => {false} {clauses}") == "refuted"
    assert status(f"{left} => {true} {clauses}") == "proved"
    rule = rw.parse_rule(f"{left} => {true} {clauses}")
    assert rw.parse_rule(str(rule)) == rule


@pytest.mark.parametrize(
    ("text", "in_the_domain"),
    [
        ("cast(1 + 2, int32) in uint8", "cast(cast(1, uint8) + 2, int32)"),
        ("cast(where(p, 1, 0), float32) in int8", "cast(where(p, cast(1, int8), 0), float32)"),
        ("cast(1 / 3, float32) in float32", "cast(cast(1, float32) / 3, float32)"),
        ("cast(2.9, int8) in float16", "cast(cast(2.9, float16), int8)"),
        ("cast(n + 1, float32) for n: size in real", "cast(cast(n, real) + 1, float32) for n: size"),
        ("square(x) in uint2", "x ** 2 in uint2"),
    ],
)
def test_a_reading_that_loses_nothing_keeps_the_domain_and_so_its_id(text, in_the_domain):
    assert rw.parse_expression(text).term is rw.parse_expression(in_the_domain).term


@pytest.mark.parametrize(
    "text",
    [
        "x ** 0.5 => x ** full(shape(x), 0.5) for x[n]",
        "x ** full(shape(x), 2) => x * x for x[n]",
        "x ** (2 * ones_like(x)) => x ** 2",
        "x ** y => x ** (y * ones_like(x))",
        "x ** y => x ** reshape(y, ()) for x[n], y[1]",
        "x ** broadcast_to(c, (n,)) => x ** full((n,), c) for x[n], c[]",
        "(x ** 0.5)[0] => x[0] ** 0.5 for x[n]",
        "def f(a, b) = a ** b\nf(x, -1) => f(x, -ones_like(x)) for x[n]",
    ],
)
def test_powers_that_numpy_computes_in_different_ways_are_not_equated(text):
    assert prove(rw.parse_rule(text, "float32"), BUDGET).status == "open"
    assert prove(rw.parse_rule(text, "real"), BUDGET).status == "proved"


@pytest.mark.parametrize("text", ["x ** 0.5 => sqrt(x)", "x ** -1 => 1 / x"])
def test_nor_is_a_rule_refuted_by_a_way_that_numpy_does_not_take(text):
    assert Refuter(rw.parse_rule(f"{text} for x[n] in float32")).run(4 * QUICK) is None


def test_numpy_does_compute_them_in_different_ways():
    x = np.full(2, -np.inf, np.float32)
    with np.errstate(invalid="ignore"):
        assert np.isnan(x**0.5).all() and np.isposinf(x ** np.full_like(x, 0.5)).all()


@pytest.mark.parametrize(
    "text", ["x ** 2 => x * x", "x ** y * z ** w => z ** w * x ** y", "(x ** 3).T => x.T ** 3", "x ** y * 1 => x ** y"]
)
def test_powers_that_are_computed_alike_are(text):
    assert status(f"{text} in float32") == "proved"


def test_a_verdict_says_that_a_shape_was_taken_for_one_size():
    verdict = decide(rw.parse_rule("reshape(reshape(x, s), (n, 1)) => reshape(x, (n, 1))"), BUDGET)
    assert verdict.to_json()["assumed"] == ["s: size"] and "`s` is taken for one size" in str(verdict)
    assert rw.parse_rule("reshape(x, s) => ravel(x) for s: size").assumptions == []
    assert rw.parse_rule("x[:k] * 0 => zeros((k,)) for x[n] if k <= n").assumptions == ["k: size"]


def test_an_old_lock_opens_but_its_false_proofs_are_not_used(tmp_path, capsys):
    loaded = rw.load(MISREAD)
    assert [entry.status for entry in loaded.lock.entries] == ["proved"] * 6
    evidence = {rule.name: found for rule, found in loaded.directed() if found}
    assert set(evidence) == {"unit", "power-half"} and not evidence["power-half"].floats.exact
    with pytest.raises(rw.RulewrightError, match="no proof"):
        rw.simplify("x ** full((3,), 2) for x[3] in float64", MISREAD)
    for path in (MISREAD, MISREAD.with_suffix(".lock")):
        shutil.copy(path, tmp_path)
    assert main(["lock", str(tmp_path / MISREAD.name), "--check"]) == 1
    assert capsys.readouterr().out.count("its evidence is withdrawn") == 2


def test_an_unused_declaration_of_a_definition_leaves_its_parameter_an_index():
    assert status("def f(x, k) = x * abs(k) for k: index, y[k]\nf(x, k) => x * k") == "refuted"


def test_a_float_formula_with_no_operands_gets_a_verdict():
    assert status("sum(0.1 for i in range(3)) => 0.1 in float16") == "refuted"
    assert status("x + sum(0.1 for i in range(3)) => sum(0.1 for j in range(3)) + x in float16") == "proved"


@pytest.mark.parametrize(("domain", "status"), [("float32", "proved"), ("bfloat16", "tested")])
def test_no_proof_assumes_the_sign_of_a_negative_zero_that_libraries_differ_on(domain, status):
    assert verify(f"sign(x) => zeros_like(x) if x == 0 in {domain}").status == status
    assert verify(f"abs(sign(x)) => zeros_like(x) if x == 0 in {domain}").status == "proved"
