"""Counterexamples, suggestions, unrolled scripts and locks for rules with variables for axes."""

import pytest
import z3

from rulewright.ir.dtypes import dtype_named
from rulewright.rewrite.derive import Deriver
from rulewright.rules.parse import parse_rule
from rulewright.rules.policy import in_type
from rulewright.syntax.printer import show_guard
from rulewright_verify import verify
from rulewright_verify.evidence import lock_entry
from rulewright_verify.prove import Budget
from rulewright_verify.refute.refuter import QUICK
from rulewright_verify.refute.schemas import refuter_for
from rulewright_verify.repair import suggest
from rulewright_verify.unrolled import unrolled
from tests.support import corpus

FALSE = {rule.name: rule for rule in corpus("axes-fail")}
TRUE = {rule.name: rule for rule in corpus("axes-hold")}


@pytest.mark.parametrize("name", FALSE)
def test_a_false_rule_has_a_small_counterexample_whose_script_shows_it(name):
    verdict = verify(FALSE[name], timeout=40)
    example = verdict.to_json()["counterexample"]
    assert max(len(x["values"]) for x in example["inputs"].values()) <= 4
    printed = []
    exec(example["numpy"], {"print": lambda _, value: printed.append(value)})
    assert len(printed) == 2 and printed[0] != printed[1]


def test_an_axis_is_shown_as_a_number_and_the_other_kinds_as_lists():
    text = "sum(flip(transpose(x, p), axis=b), axis=a) => zeros(v) for x[*s], p: permutation, a: axis, b: axes"
    verdict = verify(text.replace("x, p", "reshape(x, v), p") + ", v: indices", timeout=40)
    sizes = verdict.to_json()["counterexample"]["sizes"]
    assert {name: type(value) for name, value in sizes.items()} == {"v": list, "p": list, "a": int, "b": list}


def test_every_true_rule_is_witnessed_and_passes_trials():
    for name, rule in TRUE.items():
        search = refuter_for(rule)
        assert not search.run(QUICK) and search.witnessed and search.passed, name


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("flip-concat-any-axes", "a != b"),
        ("sum-twice-is-once", "a - b == ()"),
        ("sum-transpose-same-axis", "p[a] == a"),
        ("transpose-twice-swapped", "p[q] == q[p]"),
    ],
)
def test_a_suggestion_speaks_of_the_axes(name, wanted):
    mended = suggest(FALSE[name], Budget(10, by_clock=False))
    assert show_guard(mended.guard, mended.domain) == wanted
    assert parse_rule(str(mended)) == mended


def answers(rule):
    found = set()
    for script in unrolled(rule):
        solver = z3.Solver()
        solver.from_string(script)
        found.add(str(solver.check()))
    return found


@pytest.mark.parametrize(
    ("true", "false"), [("flip-concat", "flip-concat-any-axes"), ("transpose-twice", "transpose-twice-swapped")]
)
def test_unrolled_instances_tell_true_from_false(true, false):
    assert answers(TRUE[true]) == {"unsat"} and "sat" in answers(FALSE[false])


@pytest.mark.parametrize(
    ("text", "in_int8"),
    [
        ("sum(c * x, axis=a) => c * sum(x, axis=a) for x[*s], c[], a: axes", True),
        ("max(-x, axis=a) => -min(x, axis=a) for x[*s], a: axes", False),
        ("flip(abs(x * x), axis=a) => flip(x * x, axis=a) for x[*s], a: axis", False),
    ],
)
def test_a_lock_licenses_another_type_only_where_the_rule_holds(text, in_int8):
    rule = parse_rule(text)
    [direction] = lock_entry(rule).directions
    assert ("int8" in direction.also_in) == in_int8
    assert bool(refuter_for(in_type(rule, dtype_named("int8"))).run(8 * QUICK)) != in_int8


def test_a_goal_about_any_axes_is_derived_through_its_instances():
    deriver = Deriver([TRUE["transpose-inverse"]])
    goal = "exp(transpose(transpose(y, q), argsort(q))) => exp(y) for y[*t], q: permutation"
    assert deriver.derives(parse_rule(goal))
    assert not deriver.derives(parse_rule(goal.replace("argsort(q)", "q")))
