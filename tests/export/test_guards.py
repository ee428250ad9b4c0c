"""An exported rule fires only within its proof: where its guard is defined and true, and in a licensed type."""

import numpy as np
import pytest
import torch
from egglog import bindings

from experiments.engines.hosts import HOSTS
from rulewright import parse_expression
from rulewright.ir.term import variables
from rulewright_verify.audit.program import Program


def program(text, **constants):
    term = parse_expression(text).term
    values = {x.name: np.full(x.shape, constants.get(x.name, 2), x.dtype.name) for x in variables(term)}
    inputs = {name: value for name, value in values.items() if name not in constants}
    return Program((term,), inputs, {name: values[name] for name in constants})


def fires(module, target, given):
    host = HOSTS[target]
    graph = host.build(given)
    return host.describe(module.rewrite(graph)) != host.describe(graph)


# Each guard, with values of `c` that pass it and values at which it is undefined.
GUARDS = [
    ("1 / c > 0", "float32", [2], [0]),
    ("not 1 / c < 0", "float32", [2], [0]),
    ("c == 0 or 1 / c > 0", "float32", [2], [0]),
    ("exp(log(c)) > 0", "float32", [2], [0, -1]),
    ("log(c) < 1", "float32", [], [0, -1]),
    ("not sqrt(c) < 0", "float32", [], [-1]),
    ("c ** -2 >= 0", "float32", [2], [0]),
    ("cast(c, int8) < 100", "float32", [2], [200]),
    ("1 // c >= 0 in int32", "int32", [1], [0]),
    ("not 1 % c > 0 in int32", "int32", [1], [0]),
]


@pytest.mark.parametrize("target", HOSTS)
def test_no_rule_fires_where_its_guard_is_undefined(module_of, target):
    for guard, dtype, passing, undefined in GUARDS:
        module = module_of(f"-(x * c) => x for const c if {guard}", target)
        text = f"-(x * c) for x[3], c[] in {dtype}"
        assert [c for c in (*passing, *undefined) if fires(module, target, program(text, c=c))] == passing, guard


@pytest.mark.parametrize("target", HOSTS)
def test_a_rule_fires_only_in_the_types_that_its_lock_names(module_of, target):
    for rule, also_in, wanted in (
        ("abs(x + x) => x in int8", (), ["int8"]),
        ("abs(x + x) => x in integer", ("int32",), ["int32"]),
        ("abs(x + x) => x", (), ["float32"]),
    ):
        module, types = module_of(rule, target, also_in=also_in), ("int8", "int32", "int64", "float32")
        assert [name for name in types if fires(module, target, program(f"abs(x + x) for x[3] in {name}"))] == wanted


@pytest.mark.parametrize("target", HOSTS)
def test_a_size_is_never_solved_for_as_a_negative_number(module_of, target):
    module = module_of("x * sum(full((n + 2,), y)[:2]) => x * y + x * y for y[]", target)
    given = [program(f"x * sum(full(({count},), y)[:2]) for x[3], y[] in float32") for count in (1, 2, 5)]
    assert [fires(module, target, each) for each in given] == [False, True, True]


def test_the_mean_of_an_array_of_unknown_shape_may_be_undefined(module_of):
    module = module_of("abs(x) => x if mean(exp(x)) >= 0", "fx")
    traced = torch.fx.symbolic_trace(lambda x: torch.sin(x).abs())
    assert module.rewrite(traced).code == traced.code
    assert fires(module, "fx", program("abs(x) for x[3] in float32"))


@pytest.mark.parametrize(("c", "d"), [(0.0, -0.0), (-0.0, 0.0)])
def test_the_larger_of_two_zeros_is_not_taken_for_the_negative_one(module_of, c, d):
    module = module_of("(x + c) * d => x for const c, const d if 1 / maximum(c, d) < 0 in float32", "onnxscript")
    assert not fires(module, "onnxscript", program("(x + c) * d for x[3], c[], d[] in float32", c=c, d=d))


@pytest.mark.parametrize("target", HOSTS)
def test_a_guard_is_worked_out_on_the_elements_of_constants(module_of, target):
    module = module_of("abs(x @ C) => x for x[n, n], const C[n, n] if C == C.T and min(C @ C) > 1", target)
    matrices = [[1, -2], [-2, -5]], [[1, 2], [3, 5]], [[1, 2], [2, -1]]
    given = [program("abs(x @ C) for x[2, 2], C[2, 2] in float32", C=matrix) for matrix in matrices]
    assert [fires(module, target, each) for each in given] == [True, False, False]


def test_the_largest_of_two_zeros_is_not_taken_for_the_negative_one(module_of):
    module = module_of("-(x + c) => x for const c[2] if 1 / max(c) < 0 in float32", "onnxscript")
    given = [program("-(x + c) for x[2], c[2] in float32", c=c) for c in ([0.0, -0.0], [-0.0, 0.0], [-1, -2])]
    assert [fires(module, "onnxscript", each) for each in given] == [False, False, True]


def test_a_guard_may_not_mix_reals_with_floats(export_text):
    [entry] = export_text("abs(x) => x if exp(cast(x, float16)) > 0", "fx").left_out
    assert "mixes reals with floats" in entry.reason


def egglog_holds(text, fact):
    graph = bindings.EGraph()
    graph.run_program(*graph.parse_program(f"{text} (run-schedule (repeat 2 (saturate analysis) rewrites))"))
    try:
        graph.run_program(*graph.parse_program(f"(check {fact})"))
    except bindings.EggSmolError as error:
        assert "Check failed" in str(error)
        return False
    return True


X = '(Input "x" "real" (Scalar))'


@pytest.mark.parametrize(
    ("number", "defined"),
    [(text, False) for text in ("0", "0.0", "-0", "0/3", "0e5")] + [(text, True) for text in ("2", "-0.05", "10/3")],
)
def test_egglog_knows_zero_however_it_is_written(export_text, number, defined):
    quotient = f'(Div {X} (Number "{number}" "real"))'
    text = export_text("x / y * y => x", "egglog").text + f'(let $e (Mul {quotient} (Number "{number}" "real")))'
    assert egglog_holds(text, f"(= $e {X})") == defined


def test_egglog_needs_a_guard_on_values_to_be_stated_and_one_on_sizes_to_be_defined(export_text):
    text = export_text("abs(c) => c if 1 / c > 0\n-v => v for v[n] if n == 0 or 4 // n > 0", "egglog").text
    assert not egglog_holds(f'{text} (let $e (Abs (Number "0" "real")))', '(= $e (Number "0" "real"))')
    stated = f'(Holds (Gt (Div (Number "1" "real") {X}) (Number "0" "real")))'
    assert egglog_holds(f"{text} (let $e (Abs {X})) {stated}", f"(= $e {X})")
    vectors = [f'(Input "v" "real" (Axis (Scalar) {size}))' for size in (0, 2)]
    assert [egglog_holds(f"{text} (let $e (Neg {v}))", f"(= $e {v})") for v in vectors] == [False, True]


@pytest.mark.parametrize(
    ("rule", "is_exported"),
    [
        ("c * minimum(sum(ones_like(v)), 1) => c for v[n], c[] if c > 0 or min(v) > 0", False),
        ("sum(x) * sum(y) => 0 for x[m], y[n] if x == 0 or x == y", False),
        ("x * 1 => x if x > 0 or 1 / x < 0", False),
        ("abs(x * y) => x * y if x == y or x == 0", True),
        ("abs(min(v) * c) => min(v) * c for v[n], c[] if c == 0 or min(v) == 0", True),
    ],
)
def test_egglog_leaves_out_a_guard_that_one_alternative_may_spoil(export_text, rule, is_exported):
    assert bool(export_text(rule, "egglog").exported) == is_exported
