import msgspec
import pytest

from rulewright.cli.main import main
from rulewright.ir.dtypes import dtype_named
from rulewright.rules.lock import Direction, FloatReport, Lock
from rulewright.rules.parse import parse_rule
from rulewright.rules.policy import in_type
from rulewright.rules.store import load, save_lock
from rulewright_verify.evidence import WORDS, lock_entry
from rulewright_verify.refute.refuter import QUICK, Refuter
from rulewright_verify.rings import is_ring_identity
from tests.support import corpus

RULES = "ruleset t 1.0.0\none: x * 1 <=> x\nmask: where(p, x, 0) => p * x for p: bool\n"
ALL_WORDS = tuple(dtype.name for dtype in WORDS)


def test_locking_is_deterministic_and_check_sees_every_edit(tmp_path, capsys):
    path, lock = tmp_path / "t.rules", tmp_path / "t.lock"
    path.write_text(RULES)
    assert main(["lock", str(path), "--check"]) == 1 and not lock.exists()
    assert main(["lock", str(path), "--jobs", "1"]) == 0
    first = lock.read_bytes()
    assert main(["lock", str(path), "--jobs", "2"]) == 0
    assert lock.read_bytes() == first
    forward, backward, mask = (evidence for _, evidence in load(path).directed())
    assert forward.allows_undefined and backward.allows_undefined and not mask.allows_undefined
    assert forward.floats.exact["float32"] == () and mask.floats.risky
    assert forward.gain != backward.gain

    path.write_text(RULES.replace("one: x * 1 <=> x", "# renamed\nunit: (y*1) <=> y"))
    assert main(["lock", str(path), "--check"]) == 0
    for edited in (RULES + "x - 0 => x\n", RULES.replace("1.0.0", "1.0.1"), RULES.replace("one: x * 1 <=> x\n", "")):
        path.write_text(edited)
        capsys.readouterr()
        assert main(["lock", str(path), "--check"]) == 1
        assert "stale" in capsys.readouterr().out and lock.read_bytes() == first


def test_a_false_rule_is_locked_as_refuted_and_a_bad_file_does_not_stop_the_next(tmp_path, capsys):
    good, bad, damaged = (tmp_path / f"{name}.rules" for name in ("good", "bad", "damaged"))
    good.write_text("x * 2 => x\n")
    bad.write_text("x * => x\nx * 1 => x\n")
    damaged.write_text("x * 1 => x\n")
    damaged.with_suffix(".lock").write_text("{")
    assert main(["lock", str(bad), str(damaged), str(good)]) == 2
    assert f"{good}:1:1: refuted" in capsys.readouterr().out
    assert not bad.with_suffix(".lock").exists() and damaged.with_suffix(".lock").read_text() == "{"
    assert [evidence for _, evidence in load(good).directed()] == [None]
    assert main(["lock", str(good)]) == 1


@pytest.mark.parametrize(
    ("text", "types"),
    [
        ("sum(A @ B) => sum(A, axis=0) @ sum(B, axis=1)", ALL_WORDS),
        ("maximum(x, x) => x", ("bool", *ALL_WORDS)),
        ("abs(x) => x if x >= 0", ALL_WORDS),
        ("x + 1 > x => x == x", ()),
        ("x / 1 => x", ()),
        ("maximum(x, -x) => abs(x)", ("int8", "int16", "int32", "int64")),
    ],
)
def test_other_types(text, types):
    assert lock_entry(parse_rule(text), exact=False, risk=False).directions[0].also_in == types


def test_a_count_that_wraps_to_zero_is_not_taken_for_an_empty_matrix():
    rule = parse_rule("X * Y => zeros_like(X) for X[m, n], Y[m, n] if nnz(X) == 0")
    assert not {"int8", "uint8"} & set(lock_entry(rule, exact=False, risk=False).directions[0].also_in)


def test_a_rule_that_allows_undefined_elements_does_so_in_each_of_its_other_types():
    rule = parse_rule("where(x + 1 > x, y + 0 * z, y) => y + 0 * z for x[], y[], z[]")
    [direction] = lock_entry(rule, exact=False, risk=False).directions
    assert direction.allows_undefined and "int8" not in direction.also_in
    assert "int8" in lock_entry(rule, undefined=False, exact=False, risk=False).directions[0].also_in


def test_what_is_switched_off_is_recorded_at_its_most_cautious():
    [direction] = lock_entry(
        parse_rule("x * 1 => x"), undefined=False, exact=False, risk=False, also_in=False
    ).directions
    assert (direction.allows_undefined, direction.also_in, direction.floats.exact) == (False, (), {})
    assert direction.floats.risky


@pytest.mark.parametrize(
    "text",
    [
        "x * 0.5 * 2 => x",
        "x ** 256 => (x ** 128) ** 2",
        "x * x => x if x == 1",
        "mean(x) * n => sum(x) for x[n]",
        "def f(a) = abs(a)\nf(x * x) => x * x",
        "(x + 1 > x) * x => x",
        "cast(cast(x + 256, integer), real) => cast(cast(256 + x, integer), real)",
    ],
)
def test_the_ring_lemma_refuses_what_is_not_a_polynomial_identity(text):
    assert not is_ring_identity(parse_rule(text))


def test_the_ring_lemma_agrees_with_evaluation():
    rules = [rule for name in ("xla-hold", "traps-hold") for rule in corpus(name) if rule.domain.name == "real"]
    ring = [direction for rule in rules for direction in rule.directions() if is_ring_identity(direction)]
    assert len(ring) > 40
    for rule in ring:
        assert Refuter(in_type(rule, dtype_named("int8")), grade=False).run(QUICK) is None, rule


def test_check_refuses_a_lock_that_claims_too_much_and_accepts_one_that_claims_less(tmp_path, capsys):
    path = tmp_path / "t.rules"
    path.write_text("x + 0 => x\n")
    [rule] = load(path).ruleset.rules
    modest = lock_entry(rule, undefined=False, exact=False, risk=False, also_in=False)
    save_lock(path, Lock("", "", (modest,)))
    assert main(["lock", str(path), "--check"]) == 0
    boast = Direction(floats=FloatReport({"float32": ()}))
    save_lock(path, Lock("", "", (msgspec.structs.replace(modest, directions=(boast,)),)))
    assert main(["lock", str(path), "--check"]) == 1
    assert "no longer exact in float32 without nsz" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("element", "is_ring"),
    [
        ("sum(x[j] * x[i - j] for j in range(i + 1) if j % 2 == 0)", True),
        ("max(x[j] for j in range(i + 1))", False),
        ("sum(x[j] for j in range(n) if x[j] > 0)", False),
        ("x[i] / 2", False),
        ("x[i] * 0.5", False),
        ("where(x[i] == 0, x[0], x[i])", False),
    ],
)
def test_the_ring_argument_looks_inside_an_index_formula(element, is_ring):
    side = f"fromfunction(lambda i: {element}, (n,))"
    assert is_ring_identity(parse_rule(f"{side} * 2 => {side} + {side} for x[n]")) == is_ring
