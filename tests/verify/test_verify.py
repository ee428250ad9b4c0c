import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rulewright import RulewrightError, parse_rule
from rulewright_verify import InternalError, decide, verify
from rulewright_verify.prove import Budget
from rulewright_verify.prove.proof import Admission, Proof
from rulewright_verify.reference import array_of
from rulewright_verify.sample import Sample
from rulewright_verify.verdict import Verdict
from rulewright_verify.verifier import _settled
from rulewright_verify.workers import Lost

# True, and beyond the provers: it needs the theory of sorting.
HARD = "sum(sort(x, axis=0) * arange(n)) >= sum(x * arange(n)) => True for x[n]"


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("x * 1 => x", "proved"),
        ("x + zeros_like(y) => x if fits(y, x)", "proved"),
        ("def twice(a) = a + a\ntwice(x) <=> 2 * x", "proved"),
        ("1 + 1 => 2", "proved"),
        ("A @ B => zeros((m, n)) for A[m, 0], B[0, n]", "proved"),
        ("x * 1 => x if x * x == 152399025 and x > 0 in integer", "proved"),
        ("1 + 1 => 3", "refuted"),
        ("where(x * x == 152399025, 0, x) => x in integer", "refuted"),
        ("x[:5001] => x for x[n]", "refuted"),
        ("x + 1 => x if x > 0 and x < 0", "vacuous"),
        ("x => 0 if x > 0 and x < 0", "vacuous"),
        ("sum(x) => 0 for x[n] if n == 0", "proved"),
        ("sum(x) => 1 for x[n] if n == 0", "refuted"),
        ("sum(x) => 0 for x[n] if n < 0", "vacuous"),
        ("max(x) => 0 for x[n] if n == 0", "vacuous"),
        ("sum(x) => 0 if shape(x) == (0,)", "proved"),
        ("x => zeros_like(x) for x[*s, n] if n == 0", "proved"),
        ("outer(x, y) => zeros((m, n)) for x[m], y[n] if m == 0 or n == 0", "proved"),
        ("concat([x, y]) => y for x[m], y[n] if m == 0 and y > 0 and y < 0", "vacuous"),
        ("x + 1 => x for x[n] if n != 3 and x > 0 and x < 0", "vacuous"),
        ("1 / (x - x) => x", "vacuous"),
        ("x + 0 => x for x[] if x != x", "vacuous"),
    ],
)
def test_statuses(text, status):
    verdict = verify(text)
    assert verdict.status == status and type(verdict.status) is str
    assert (verdict.counterexample is not None) == (status == "refuted")
    assert bool(verdict.scope) == (status == "proved")
    assert str(verdict).startswith(f"{status} over ")


def test_a_rule_that_is_not_proved_says_how_far_it_got_and_why():
    verdict = verify(HARD, timeout=3)
    assert verdict.status in ("bounded", "tested")
    assert verdict.scope and verdict.reason and verdict.trials > 0


def test_a_counterexample_names_its_direction():
    verdict = verify("exp(log(x)) <=> x")
    assert (verdict.counterexample.direction, verdict.counterexample.kind) == ("backward", "undefined")
    assert "the backward direction fails: x => exp(log(x))" in str(verdict)


def test_a_parsed_rule_and_a_domain():
    rule = parse_rule("x + 0 => x")
    assert verify(rule).rule is rule
    assert verify("x + 0 => x", domain="f32").counterexample.inputs["x"].values == ("-0.0",)


@pytest.mark.parametrize(
    "arguments", [{"rule": "x +"}, {"rule": 3}, {"timeout": 0}, {"timeout": None}, {"domain": "q"}]
)
def test_bad_input(arguments):
    with pytest.raises(RulewrightError):
        verify(**{"rule": "x => x", **arguments})


def test_a_verdict_is_never_a_bool():
    with pytest.raises(TypeError, match="status"):
        assert not verify("x => x + 1")


def test_a_limit_too_short_for_anything_claims_nothing():
    assert verify(HARD, timeout=0.001).status in ("unknown", "tested")
    assert verify("x * 1 => x").status == "proved"


def test_a_stopped_check_keeps_what_it_had_reached():
    rule = parse_rule("x => x")
    verdict = _settled(rule, Lost("timeout", "it was stopped", Verdict(rule, "tested", trials=9)), 2.0)
    assert (verdict.status, verdict.trials, verdict.seconds) == ("tested", 9, 2.0)
    assert _settled(rule, Lost("crash", "it died"), 2.0).status == "unknown"


def test_threads():
    with ThreadPoolExecutor(2) as threads:
        statuses = [verdict.status for verdict in threads.map(verify, ["x * 1 => x", "x * 2 => x"] * 2)]
    assert statuses == ["proved", "refuted"] * 2


def test_an_unguarded_script_and_a_daemonic_process_need_no_solver_of_their_own(tmp_path):
    (tmp_path / "script.py").write_text(
        "import multiprocessing, sys\n"
        "from rulewright_verify import verify\n"
        "print(verify('x * 1 => x').status, flush=True)\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool:\n"
        "    print(pool.apply(verify, ['x * 2 => x']).status)\n"
        "print(verify('x - 0 => x').status, sorted({'z3', 'numpy'} & set(sys.modules)))\n"
    )
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("proved\nrefuted\nproved []\n", "")


# The rest put a faulty prover in place of the real one, since no known rule makes that one fail.
def test_a_proof_with_a_counterexample_is_an_error(monkeypatch):
    needle = Sample({"x": array_of([12345])}, {})
    monkeypatch.setattr(decide, "prove", lambda *args, **options: Proof("proved", suspects=(needle,)))
    with pytest.raises(InternalError, match="was proved, yet it fails"):
        decide.decide(parse_rule("where(x * x == 152399025, 0, x) => x in integer"), Budget())


def test_a_proof_without_a_witness_is_not_proved(monkeypatch):
    monkeypatch.setattr(decide, "admit", lambda *args: Admission("unknown"))
    verdict = decide.decide(parse_rule("x + 1 => x if x > 0 and x < 0"), Budget(1))
    assert verdict.status == "unknown" and "no input was found" in verdict.reason


def test_a_prover_that_crashes_leaves_the_trials(monkeypatch):
    monkeypatch.setattr(decide, "prove", lambda *args, **options: 1 / 0)
    verdict = decide.decide(parse_rule("x * 1 => x"), Budget(1))
    assert verdict.status == "tested" and "ZeroDivisionError" in verdict.reason
    assert verdict.scope == f"passed {verdict.trials} random trials"
