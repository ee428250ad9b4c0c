"""What the elementwise search finds, judged by the reference evaluator and by brute force."""

import re
from functools import cache, partial
from itertools import product

import numpy as np
import pytest

from rulewright.cli.main import main
from rulewright.errors import RulewrightError
from rulewright.ir.term import tree_size, variables
from rulewright.rules.parse import parse_rule
from rulewright.rules.rule import Rule
from rulewright.rules.ruleset import parse_rules
from rulewright.rules.store import LockedRuleset, load
from rulewright_miner import mine
from rulewright_miner.derivation import derives
from rulewright_miner.jobs import executors
from rulewright_miner.scalar import proving, settling
from rulewright_miner.scalar.values import hash_rows
from rulewright_miner.spec import parse_spec
from rulewright_verify import InternalError
from rulewright_verify.decide import decide
from rulewright_verify.evidence import lock_entry
from rulewright_verify.prove import Budget
from rulewright_verify.prove.proof import Proof
from rulewright_verify.reference import UNDEFINED, array_of, evaluate
from tests.support import ROOT


@cache
def mined(spec, size):
    found = mine(parse_spec(spec) if "=" in spec else spec, size)
    return LockedRuleset(found.ruleset, found.lock)


def heads(locked):
    return {str(entry.rule).split(" for ")[0].split(" in ")[0] for entry in locked.lock.entries}


def follows(locked, *texts):
    first = locked.ruleset.rules[0]
    return derives(locked, [parse_rule(f"{text} for a[], b[], c[]", first.domain) for text in texts])


def all_terms(spec, size):
    layers = [[*spec.variables, *spec.constants]]
    for total in range(size):
        layers.append(
            [
                operator.apply(*operands)
                for operator in spec.operators
                for sizes in product(range(total + 1), repeat=operator.arity)
                if sum(sizes) == total
                for operands in product(*(layers[each] for each in sizes))
            ]
        )
    return [term for layer in layers for term in layer]


@pytest.mark.parametrize(
    "text",
    [
        'domain = "bool"\nvariables = ["a[]", "b[]", "c[]"]\noperators = ["~", "&", "|", "^"]',
        'domain = "int2"\nvariables = ["a[]", "b[]"]\noperators = ["-", "*", ">>", "maximum", "abs"]',
        'domain = "uint2"\nvariables = ["a[]", "b[]"]\nconstants = [1]\noperators = ["+", "//"]',
    ],
)
def test_every_true_equation_of_the_size_follows(text):
    spec = parse_spec(text)
    values = [False, True] if spec.domain.name == "bool" else range(spec.domain.lowest, spec.domain.highest + 1)
    columns = zip(*product(values, repeat=len(spec.variables)), strict=True)
    inputs = {v.name: array_of(each, [len(each)]) for v, each in zip(spec.variables, columns, strict=True)}
    first, goals = {}, []
    for term in filter(variables, all_terms(spec, 2)):
        table = tuple(evaluate(term, inputs))
        if any(value is not UNDEFINED for value in table) and first.setdefault(table, term) is not term:
            goals.append(Rule(term, first[table], None, spec.domain))
    assert len(goals) > 100
    assert [str(goal) for goal, found in zip(goals, derives(mined(text, 2), goals), strict=True) if not found] == []


@pytest.mark.parametrize(
    ("preset", "size", "most"), [("bool", 2, 20), ("bool", 3, 28), ("bv4", 2, 44), ("bv32", 2, 42)]
)
def test_rulesets_are_small_and_within_the_size(preset, size, most):
    rules = mined(preset, size).ruleset.rules
    assert most // 2 < len(rules) <= most
    assert all(tree_size(rule.right) <= tree_size(rule.left) <= size for rule in rules)


@pytest.mark.parametrize(("spec", "size"), [("bv4", 2), ("rational", 2), (str(ROOT / "examples/saturating.toml"), 2)])
def test_the_file_reads_back_and_the_verifier_agrees(spec, size):
    locked = mined(spec, size)
    again = parse_rules(locked.ruleset.text())
    assert [rule.id for rule in again.rules] == [entry.id for entry in locked.lock.entries]
    for rule in again.rules[::3]:
        assert decide(rule, Budget(by_clock=False)).status == "proved", rule


def test_the_lock_names_the_kind_of_proof():
    assert {entry.solver for entry in mined("bv4", 2).lock.entries} == {"exhaustive evaluation"}
    assert all(entry.solver.startswith("z3") for entry in mined("rational", 2).lock.entries if "a" in entry.rule)


def test_a_rule_that_changes_where_it_is_defined_has_one_direction():
    rules = heads(mined("rational", 2))
    assert {"a / a => 1", "0 / a => 0"} <= rules
    assert follows(mined("rational", 2), "a / (b / c) => a * c / b", "a * c / b => a / (b / c)") == [True, False]


def test_rules_for_arrays_keep_their_shape():
    locked = mined('variables = 2\nconstants = [0]\noperators = ["+", "-"]', 1)
    rules, evidence = heads(locked), {entry.rule: entry.directions[0] for entry in locked.lock.entries}
    assert evidence["x + 0 => x"].floats.exact["float32"] == ("nsz",) and "int8" in evidence["x + 0 => x"].also_in
    assert {"x - x => zeros_like(x)", "x + 0 => x", "x + zeros_like(y) => x if fits(y, x)"} <= rules


def test_operators_may_mix_types():
    spec = 'domain = "int8"\nvariables = ["a[]", "b[]", "p[]: bool"]\noperators = ["<", "where", "maximum"]'
    goal = parse_rule("where(a < b, b, a) => maximum(a, b) for a[], b[] in int8")
    assert derives(mined(spec, 2), [goal]) == [True]


def test_floats_get_only_the_rules_that_hold_bit_for_bit():
    locked = mined('domain = "float16"\nvariables = ["a[]"]\nconstants = [0]\noperators = ["+", "-", "neg"]', 1)
    assert follows(locked, "a - 0 => a", "a + 0 => a", "a - a => 0", "0 - a => -a") == [True, False, False, False]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_constants_that_differ_in_the_top_bit_hash_apart(dtype):
    rows = np.repeat(np.array([[1], [1 + np.iinfo(dtype).max // 2 + 1]], dtype), 2048, axis=1)
    assert len({*hash_rows(rows).tolist()}) == 2


def test_a_counterexample_from_the_solver_corrects_the_samples():
    # No sample is 123456789, so at first `needle` looks like the identity.
    spec = """domain = "uint32"\nvariables = ["a[]"]\noperators = ["needle"]
              definitions = ["needle(a) = where(a == 123456789, 0, a)"]"""
    assert heads(mined(spec, 2)) == {"needle(needle(a)) <=> needle(a)"}


@pytest.fixture
def provers_that_agree_to_anything(monkeypatch):
    monkeypatch.setattr(proving, "prove_exhaustively", lambda rule: Proof("proved", "every value"))


def test_a_false_proof_stops_the_job(provers_that_agree_to_anything, monkeypatch):
    # A worker would have the real provers.
    monkeypatch.setattr(settling, "can_exhaust", lambda rule: True)
    spec = """domain = "uint32"\nvariables = ["a[]"]\noperators = ["needle"]
              definitions = ["needle(a) = where(a == 123456789, 0, a)"]"""
    with pytest.raises(InternalError, match=r"needle.* was proved, yet evaluation refutes it"):
        mine(parse_spec(spec), 1)


@pytest.mark.parametrize(
    "text",
    [
        "a | b => a ^ b for a[], b[] in bool",
        "(a << b) >> b => a for a[], b[] in uint4",
        "abs(a) >= 0 => True for a[] in int32",
        "a + 0 => a for a[] in float32",
        "a * b => a * b * b / b for a[], b[]",
        "a * b / b <=> a * b * b / (b * b) + 0 * log(a) for a[], b[]",
        "a / a * a <=> a for a[]",
        "sqrt(-abs(a - 1 / 4 - 1 / 8)) => 1 for a[]",
        "1 + 1 => 3",
    ],
)
def test_the_evaluator_runs_on_every_scalar_rule(provers_that_agree_to_anything, text):
    with pytest.raises(InternalError):
        proving.settle(parse_rule(text))


def test_an_undecided_candidate_is_reported_and_not_written(tmp_path):
    # True, but by the series of exp, which the prover does not know.
    spec = """variables = ["a[]"]\noperators = ["f", "g"]
              definitions = ["f(a) = exp(a) + exp(-a)", "g(a) = maximum(f(a), 2 + a * a)"]"""
    found = mine(parse_spec(spec), 1, out=tmp_path / "r.rules")
    doubts = load(tmp_path / "r.undecided").ruleset.rules
    assert [each.rule.id for each in found.undecided] == [rule.id for rule in doubts]
    assert any({rule.left.function.name, rule.right.function.name} == {"f", "g"} for rule in doubts)
    assert not found.ruleset.rules and "=>" not in (tmp_path / "r.rules").read_text()


def test_a_prior_leaves_only_what_it_lacks(tmp_path):
    mine("bool", 2, out=tmp_path / "small.rules")
    more = mine("bool", 3, prior=tmp_path / "small.rules").ruleset.rules
    assert more and not any(derives(load(tmp_path / "small.rules"), more))
    assert not mine("bool", 2, prior=tmp_path / "small.rules").ruleset.rules


def test_a_search_that_cannot_fit_is_refused_with_its_estimate():
    with pytest.raises(RulewrightError, match=r"needs about .* terms and .* TB of memory"):
        mine("bv32", 8)


def test_the_estimate_is_of_the_right_order():
    steps = []
    found = mine("rational", 2, progress=steps.append)
    assert 0.5 < int(re.search(r"about ([\d,]+) terms", steps[0].stage)[1].replace(",", "")) / found.terms < 2


def test_a_space_that_runs_out_of_new_terms_is_finished():
    assert heads(mined('domain = "bool"\nvariables = ["a[]"]\noperators = ["~"]', 5)) == {"~~a => a"}


def test_a_prior_may_use_other_operators(tmp_path):
    (tmp_path / "p.rules").write_text("a & b => where(a, b, a) in bool\nwhere(a, b, a) => where(b, a, b) in bool\n")
    rules = mine(parse_spec('domain = "bool"\noperators = ["&"]'), 1, prior=tmp_path / "p.rules").ruleset.rules
    assert [rule.right.op for rule in rules] == ["var"]


def test_the_shipped_ruleset_follows_from_what_its_spec_makes(monkeypatch):
    # The shipped lock is proved again with the others, so here the float and integer findings are left out.
    quick = partial(lock_entry, undefined=False, exact=False, risk=False, also_in=False)
    monkeypatch.setattr(proving, "lock_entry", quick)
    monkeypatch.setattr(executors, "call", lambda task, item, timeout: task(item))
    # The shipped rules keep the names that they were released with, so they are not replaced by what is mined now.
    mined = mine("elementwise")
    assert all(derives(LockedRuleset(mined.ruleset, mined.lock), load("elementwise").ruleset.rules))


@pytest.mark.parametrize(
    ("expression", "simplified"),
    [("(x - x) + y * 1 for x[n], y[n]", "y"), ("abs(abs(x)) + 0", "abs(x)"), ("maximum(-x, x)", "abs(x)")],
)
def test_the_shipped_ruleset_simplifies(capsys, expression, simplified):
    assert main(["simplify", expression, "--rules", "elementwise"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].split(" for ")[0] == simplified
