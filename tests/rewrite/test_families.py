"""One rule about any axes does the work of a family of rules, and of no rule outside it."""

from itertools import islice
from random import Random

import pytest

from rulewright.ir.sizes import as_term
from rulewright.ops.build import substitute
from rulewright.rewrite import Phase, Rewriter
from rulewright.rules.instances import drawn, instance_of
from rulewright.rules.parse import parse_expression
from rulewright.syntax.printer import show
from rulewright_verify.reference import agree, evaluate, guard_holds
from tests.rewrite.programs import inputs_for, proved, rewrite
from tests.support import corpus

ONE_STEP = {"cost": False, "phases": [Phase("top-down", budget=1)], "disable": ["constant-folding"]}
FLIP = "flip(flip(x, axis=a), axis=a) => x for x[*s], a: axis"
SUMS = "sum(sum(x, axis=a), axis=b) => sum(sum(x, axis=b), axis=a - 1) for x[*s], a: axis, b: axis if b < a"
SCALE = "sum(c * x, axis=a) => c * sum(x, axis=a) for x[*s], c[], a: axes"
ORDERS = "transpose(transpose(x, p), q) => transpose(x, p[q]) for x[*s], p: permutation, q: permutation"
UNDO = "transpose(transpose(x, argsort(p)), p) => x for x[*s], p: permutation"
SINK = "transpose(x, p) + transpose(y, p) => transpose(x + y, p) for x[*s], y[*t], p: permutation"
PADS = (
    "pad_each(pad_each(x, l, h, c), i, j, c) => pad_each(x, l + i, h + j, c)"
    " for x[*s], c[], l: indices, h: indices, i: indices, j: indices if l >= 0 and h >= 0"
)
READ_BACK = "dynamic_slice(dynamic_update_slice(x, y, i), i, shape(y)) => y for x[*s], y[*t], i: indices"
STATIC = (
    "dynamic_slice(x, i, m) => slice_each(x, minimum(maximum(i, 0), shape(x) - m),"
    " minimum(maximum(i, 0), shape(x) - m) + m) for x[*s], i: indices, m: indices"
)
CONTRACT = (
    "def contract(x, y, k) = sum(x * y, axis=k) for x[*s], y[*t], k: axes\n"
    "contract(-x, y, k) => -contract(x, y, k) for x[*s], y[*t], k: axes"
)
OFFSETS = "for a[5, 6], b[2, 3], i[]: integer, j[]: integer"

# A rule, a program, its declarations, and what it becomes. None means that it must stay.
CASES = [
    (FLIP, "flip(flip(a, axis=2), axis=-2)", "for a[2, 3, 4, 5]", "a"),
    (FLIP, "flip(flip(a))", "for a[n]", "a"),
    (FLIP, "flip(flip(a, axis=0), axis=1)", "for a[3, 3]", None),
    (FLIP, "flip(flip(a, axis=(0, 1)), axis=0)", "for a[3, 3, 3]", None),
    (FLIP, "flip(flip(a, axis=0), axis=1)", "for a[*s]", None),
    (SUMS, "sum(sum(a, axis=2), axis=0)", "for a[2, 3, 4, 5]", "sum(sum(a, axis=0), axis=1)"),
    (SUMS, "sum(sum(a, axis=1), axis=1)", "for a[2, 3, 4, 5]", None),
    (SUMS, "sum(sum(a, axis=2, keepdims=True), axis=0)", "for a[2, 3, 4, 5]", None),
    (SCALE, "sum(a * k, axis=(0, 2))", "for a[2, 3, 4], k[]", "k * sum(a, axis=(0, 2))"),
    (SCALE, "sum(k * a)", "for a[2, 3, 4], k[]", "k * sum(a)"),
    (SCALE, "sum(k * a)", "for a[2, 3, 4], k[4]", None),
    (ORDERS, "transpose(transpose(a, (1, 2, 0)), (0, 2, 1))", "for a[2, 3, 4]", "transpose(a, (1, 0, 2))"),
    (ORDERS, "swapaxes(a.T, 0, 1)", "for a[2, 3, 4]", "transpose(a, (1, 2, 0))"),
    (UNDO, "transpose(transpose(a, (1, 2, 0)), (2, 0, 1))", "for a[3, 3, 3]", "a"),
    (UNDO, "transpose(transpose(a, (1, 2, 0)), (1, 2, 0))", "for a[3, 3, 3]", None),
    (SINK, "a.mT + b.mT", "for a[2, 3, 4], b[1, 3, 4]", "(a + b).mT"),
    (SINK, "a.mT + b.T", "for a[3, 3, 3], b[3, 3, 3]", None),
    (SINK, "a.T + b.T", "for a[3, 3, 3], b[3, 3]", None),
    (PADS, "pad_each(pad_each(a, (1, 2), 0), -1, (3, 4))", "for a[m, 5]", "pad_each(a, (0, 1), (3, 4))"),
    (PADS, "pad_each(pad_each(a, (1, 2), 0, k), -1, (3, 4), k)", "for a[4, 5], k[]", "pad_each(a, (0, 1), (3, 4), k)"),
    (PADS, "pad_each(pad_each(a, (1, -2), 0, k), 2, 0, k)", "for a[4, 5], k[]", None),
    (READ_BACK, "dynamic_slice(dynamic_update_slice(a, b, (i, j)), (i, j), (2, 3))", OFFSETS, "b"),
    (READ_BACK, "dynamic_slice(dynamic_update_slice(a, b, (i + j, 1)), (i + j, 1), (2, 3))", OFFSETS, "b"),
    (READ_BACK, "dynamic_slice(dynamic_update_slice(a, b, (i, j)), (j, i), (2, 3))", OFFSETS, None),
    (READ_BACK, "dynamic_slice(dynamic_update_slice(a, b, (i, 0)), (i, 1), (2, 3))", OFFSETS, None),
    (READ_BACK, "dynamic_slice(dynamic_update_slice(a, b, (i, j)), (i, j), (2, 2))", OFFSETS, None),
    (STATIC, "dynamic_slice(a, (4, -1), (2, 3))", "for a[5, 6]", "slice_each(a, (3, 0), (5, 3))"),
    (STATIC, "dynamic_slice(a, (i, 1), (2, 3))", OFFSETS, None),
    (CONTRACT, "sum(-a * b, axis=1)", "for a[2, 3], b[3]", "-sum(a * b, axis=1)"),
    # These operators are a `reshape` or a `transpose` in a program.
    ("squeeze(expand_dims(x, a), a) => x for x[*s], a: axis", "squeeze(a[:, None], 1)", "for a[2, 3]", "a"),
    ("squeeze(expand_dims(x, a), a) => x for x[*s], a: axis", "reshape(a[:, None], (3, 2))", "for a[2, 3]", None),
    ("squeeze(-x, a) => -squeeze(x, a) for x[*s], a: axis", "squeeze(-a, 1)", "for a[2, 1, 3]", "-squeeze(a, 1)"),
    ("x.mT.mT => x for x[*s, m, n]", "swapaxes(a.mT, 1, 2)", "for a[2, 3, 4]", "a"),
    ("x.mT.mT => x for x[*s, m, n]", "a.mT.mT", "for a[*s, 3, 4]", "a"),
    ("x.mT.mT => x for x[*s, m, n]", "a.mT.T", "for a[3, 3, 3]", None),
    (
        "conv(-x, w, stride=k) => -conv(x, w, stride=k) for x[b, c, *s], w[o, c, *t], k: size",
        "conv(-a, u, stride=2)",
        "for a[1, 2, 5, 5], u[3, 2, 2, 2]",
        "-conv(a, u, stride=2)",
    ),
]


@pytest.mark.parametrize(("rule", "program", "declared", "expected"), CASES)
def test_a_family_matches_its_instances_alone(rule, program, declared, expected):
    [result] = rewrite(f"{program} {declared}", proved(rule), **ONE_STEP).roots
    assert show(result) == show(parse_expression(f"{expected or program} {declared}").term)


def test_the_search_reaches_an_instance_through_other_rules():
    rules = proved(f"transpose(x + y, p) => transpose(x, p) + transpose(y, p) for x[*s], y[*s], p: permutation\n{UNDO}")
    program = "transpose(transpose(a, (1, 2, 0)) + transpose(b, (1, 2, 0)), (2, 0, 1)) for a[9, 8, 7], b[9, 8, 7]"
    assert show(rewrite(program, rules, phases=[Phase("saturate")]).roots[0]) == "a + b"


def programs_for(rule, random):
    """Left sides at random ranks, axes and sizes, each with whether its guard holds."""
    choices = filter(None, (drawn(rule, 1 + at % 3, random) for at in range(200)))
    for instance in islice(filter(None, (instance_of(rule, choice) for choice in choices)), 6):
        for _ in range(8):
            numbers = {name: as_term(random.randint(name.op == "size", 3)) for name in instance.sizes}
            left, guard = (term and substitute(term, numbers) for term in (instance.left, instance.guard))
            if not left.flaw:
                yield left, guard_holds(guard, guard and inputs_for(guard, {}, random))


@pytest.mark.parametrize("rule", [rule for rule in corpus("axes-hold") if rule.is_schema], ids=lambda rule: rule.name)
def test_a_corpus_rule_fires_where_its_guard_holds_and_keeps_the_value(rule):
    random, rewriter = Random(0), Rewriter(rule, unproved=True, **ONE_STEP)
    programs = list(programs_for(rule, random))
    assert any(applies for _, applies in programs)
    for left, applies in programs:
        result, inputs = rewriter.rewrite([left]), inputs_for(left, {}, random)
        assert result.steps or not applies, show(left)
        before, after = evaluate(left, inputs), evaluate(result.roots[0], inputs)
        assert before.shape == after.shape
        assert all(agree(a, b) for a, b in zip(before.flat, after.flat, strict=True))
