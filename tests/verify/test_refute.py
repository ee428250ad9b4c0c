from fractions import Fraction

import pytest

from rulewright.rules.parse import parse_rule
from rulewright_verify.reference import UNSURE, array_of
from rulewright_verify.refute.refuter import DEEP, EDGES, QUICK, Refuter
from rulewright_verify.refute.shrink import shrink
from rulewright_verify.refute.trial import run_trial
from rulewright_verify.sample import Sample


def smallest(text):
    rule = parse_rule(text)
    search = Refuter(rule)
    trial = shrink(rule, search.run(QUICK) or search.run(DEEP))
    return trial.result, {name: array.tolist() for name, array in trial.sample.inputs.items()}, trial.sample.sizes


@pytest.mark.parametrize(
    ("text", "kind", "inputs"),
    [
        ("x + zeros_like(y) => x", "shape", {"x": 0, "y": [0]}),
        ("sqrt(x * x) => x", "value", {"x": -1}),
        ("x => exp(log(x))", "undefined", {"x": -1}),
        ("x > 0 => x", "dtype", {"x": 0}),
        ("x[:7] => x for x[n]", "shape", {"x": [0] * 8}),
        ("x[:100] => x for x[n]", "shape", {"x": [0] * 101}),
        ("sum(x) => sum(x[:-1]) for x[200]", "value", {"x": [0] * 199 + [1]}),
        ("abs(x) >= 0 => x == x in int16", "value", {"x": -32768}),
        ("where(7 * x + 1 == 1000, 0, x) => x", "value", {"x": Fraction(999, 7)}),
        ("x + zeros((1, 1, 1, 1, 1, 1)) => x if ndim(x) >= 5", "shape", {"x": [[[[[0]]]]]}),
    ],
)
def test_counterexamples_are_as_small_as_they_can_be(text, kind, inputs):
    assert smallest(text)[:2] == (kind, inputs)


def test_an_empty_array_is_used_only_when_nothing_else_fails():
    assert smallest("prod(x) => 0 for x[n] if nnz(x) == 0")[2] == {"n": 0}
    assert smallest("x + y => x for x[m], y[n] if y == 0")[2] == {"m": 1, "n": 2}


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("sum(x != 0) == 0 => all(x == 0) for x[n] in uint8", 256),
        ("sum(x > y) == 0 => all(x <= y) for x[n], y[n] in int8", 256),
        ("sum(x == 0) >= 0 => True for x[n] in int16", 32768),
        ("nnz(A) == 0 => all(A == 0) for A[n, n] in uint16", 256),
        ("x => zeros_like(x) for x[n] if nnz(x) == 0 in uint8", 256),
        ("max(arange(n)) => n - 1 in uint8", 257),
        ("max(argsort(x)) => n - 1 for x[n] in int8", 129),
        ("x * 0 + n > 0 => x == x for x[n] if n > 0 in int8", 128),
        ("cast(nnz(x), integer) == n => all(x != 0) for x[n] in float16", 2049),
        ("cast(nnz(x), int8) >= 0 => True for x[n] in integer", 128),
        ("cast(cast(n, float32), integer) => n for n: size in integer", 2**24 + 1),
    ],
)
def test_the_sizes_at_which_a_count_wraps_or_rounds_are_tried(text, size):
    search = Refuter(parse_rule(text))
    search.try_edges(EDGES)
    assert search.found.sample.sizes["n"] == size


def test_a_run_of_axes_is_tried_at_those_sizes_too():
    search = Refuter(parse_rule("sum(x != 0) == 0 => all(x == 0) in uint8"))
    search.try_edges(EDGES)
    assert search.found.sample.inputs["x"].shape == (256,)


@pytest.mark.parametrize(
    "text",
    [
        "cast(cast(x, float64), integer) => x in integer",
        "cast(cast(x + y, int32), integer) => x + y in integer",
        "isfinite(cast(x, float64)) => x == x in integer",
        "cast(cast(x, float32), float16) => cast(x, float16) in float64",
        "cast(x, float32) == 0 => x == 0",
    ],
)
def test_the_values_at_which_a_conversion_wraps_or_rounds_are_tried(text):
    assert Refuter(parse_rule(text)).run(DEEP // 10).result == "value"


def test_ranks_beyond_those_in_the_rule_are_tried():
    assert smallest("x + (ndim(x) == 3) * 0 + (ndim(x) > 3) => x")[1] == {"x": [[[[0]]]]}


@pytest.mark.parametrize(
    "guard",
    [
        "nnz(X) == 0",
        "nnz(X) == 1 and m > 2",
        "X > 1000 and X < 1000.5",
        "X == X.T and m == n and n > 2",
        "sum(X) == 1 and X >= 0",
        "min(abs(X)) > 50",
        "m * n == 35",
        "m == 100 and n == m + 1",
        "X % 7 == 3",
        "3 * X + 1 == 0 or max(X) < -99",
        "not any(X >= -17)",
    ],
)
def test_inputs_are_steered_through_guards(guard):
    search = Refuter(parse_rule(f"X * 1 => X for X[m, n] if {guard}"))
    assert search.run(DEEP if "100 " in guard else QUICK) is None
    assert search.witnessed


def test_an_element_that_the_evaluator_cannot_vouch_for_confirms_nothing():
    trial = run_trial(parse_rule("floor(exp(log(x))) => x + 1"), Sample({"x": array_of([Fraction(2)])}, {}))
    assert trial.left.item() is UNSURE
    assert not trial.failed


@pytest.mark.parametrize(
    "sample",
    [
        Sample({"x": array_of([1, 2], (2,)), "y": array_of([1], (1,))}, {"n": 2}),
        Sample({"x": array_of([1, 2], (2, 1)), "y": array_of([1, 2], (2,))}, {"n": 2}),
        Sample({"x": array_of([1, 2], (2,))}, {}),
    ],
)
def test_a_suspect_that_breaks_the_declarations_is_not_a_counterexample(sample):
    search = Refuter(parse_rule("sum(x + y) => sum(x) + sum(y) for x[n], y[n]"))
    assert search.replay([sample]) == []
    assert search.found is None


def test_the_same_rule_gets_the_same_trials():
    rule = parse_rule("x + y => y + x if x > y in float16")
    first, second = ([str(t.sample.inputs) for t in Refuter(rule).trials(QUICK)] for _ in range(2))
    assert first == second and len(set(first)) > 10
