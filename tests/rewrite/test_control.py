"""Precedence, phases, budgets, Python rules, refusals and termination."""

import sys
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

import rulewright as rw
from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import FLOAT64, REAL
from rulewright.ir.term import literal, walk
from rulewright.ops import NAMED, OPS
from rulewright.ops.build import apply, var
from rulewright.rewrite import Facts, Phase, PythonRule, Rewriter, ranges
from rulewright.rewrite.analysis import Analysis
from rulewright.rewrite.cost import CostModel
from rulewright.rewrite.driver import STRATEGIES
from rulewright.rewrite.offers import DEFAULTS
from rulewright.rules.parse import parse_expression
from rulewright.rules.ruleset import parse_rules
from tests.rewrite.programs import after, proved, rewrite, unchanged
from tests.support import corpus

TWO_WAYS = proved("first: x + x => 2 * x\nsecond: x + x => x * 2")
RELAY = proved("c: cos(x) => tanh(x)\na: exp(x) => sin(x)\nb: sin(x) => cos(x)")


def test_precedence_and_switching_off():
    assert after("a + a", TWO_WAYS, cost=False) == "2 * a"
    assert after("a + a", TWO_WAYS, cost=False, prefer=["second"]) == "a * 2"
    assert after("a + a", TWO_WAYS, cost=False, disable="fir*") == "a * 2"
    assert unchanged("a * 1", disable=["algebra"], rules="algebra")
    assert unchanged("a * (2 + 3)", disable=["constant-folding"])
    with pytest.raises(RulewrightError, match="did you mean `second`"):
        Rewriter(TWO_WAYS, disable=["secnod"])


@pytest.mark.parametrize(
    ("strategy", "result"), [("first-match", "sin"), ("bottom-up", "cos"), ("fixed-point", "tanh")]
)
def test_what_a_phase_does_at_one_node(strategy, result):
    assert after("exp(a)", RELAY, cost=False, phases=[Phase(strategy)]) == f"{result}(a)"


def test_top_down_sees_what_it_has_just_made():
    rules = proved("-(x + y) => -x + -y")
    assert after("-(a + b + c)", rules, cost=False, phases=[Phase("top-down")]) == "-a + -b + -c"
    assert after("-(a + b + c)", rules, cost=False, phases=[Phase("bottom-up")]) == "-(a + b) + -c"


def test_a_phase_can_be_narrowed_and_bounded():
    assert after("exp(a)", RELAY, cost=False, phases=[Phase(rules=["a", "c"])]) == "sin(a)"
    result = rewrite("exp(a)", RELAY, cost=False, phases=[Phase(budget=2)])
    assert [step.rule for step in result.steps] == ["a", "b"]
    assert "budget of 2" in result.stopped
    assert unchanged("a * 1", phases=[Phase("saturate", budget=0)])
    with pytest.raises(RulewrightError, match="did you mean `saturate`"):
        Phase("saturated")


def test_saturation_passes_through_larger_terms_and_lists_the_steps():
    rules = proved("spread: x * (y + z) <=> x * y + x * z\ncancel: x + y - y => x for x[], y[]")
    program = "a * (b + c) - a * c for a[], b[], c[]"
    assert unchanged(program, rules, phases=[Phase()])
    assert after(program, rules) == "a * b"
    assert [step.rule for step in rewrite(program, rules).steps] == ["spread", "cancel"]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("cost", [True, False])
@pytest.mark.parametrize(
    "rules",
    ["x + y => y + x", "x => x + 0", "x <=> -(-x)", "x + y => (x + y) * 1\nx * 1 => x", "exp(x) => exp(x + x - x)"],
)
def test_it_ends_whatever_the_rules(rules, cost, strategy):
    result = rewrite("exp(a + b)", proved(rules), cost=cost, phases=[Phase(strategy, budget=100)])
    assert result.stopped
    assert len(result.steps) <= 100


def test_depth_is_no_limit():
    x = term = var("x", FLOAT64, (8,))
    depth = 3 * sys.getrecursionlimit()
    for _ in range(depth):
        term = apply("mul", apply("tanh", term), literal(1, FLOAT64))
    for phases in (None, [Phase("top-down")]):
        result = Rewriter(phases=phases).rewrite([term])
        assert len(walk(result.roots[0])) == depth + 1
        assert walk(result.roots[0])[0] is x
    assert "(...)" in str(result.steps[0])


def test_much_sharing_is_no_limit():
    random, nodes = Random(0), [var(name, FLOAT64, (100, 100)) for name in "abc"]
    for _ in range(3000):
        op = random.choice(["add", "add", "sub", "mul", "mul", "div", "neg", "tanh", "exp", "abs"])
        others = [random.choice(nodes[-8:-1] + nodes[:3])] * (OPS[op].arity - 1)
        nodes.append(apply(op, nodes[-1], *others))
    result = Rewriter(phases=[Phase()]).rewrite(nodes[-1:])
    assert result.stopped == "fixed point"
    assert result.cost_after < result.cost_before


def test_a_python_rule():
    halve = PythonRule(
        "halve",
        ["div"],
        lambda node: apply("mul", node.args[0], literal(0.5, node.dtype)),
        condition=lambda node: node.args[1] is literal(2, node.dtype),
        effect="strength reduced",
    )
    [step] = rewrite("a / 2 + a / 3", halve, unproved=True).steps
    assert (step.rule, step.proved, step.effect) == ("halve", False, "strength reduced")
    assert str(step) == "halve (unproved): a / 2 => a * 0.5"
    assert after("a * 1 / 2", ["algebra", halve], unproved=True) == "a * 0.5"
    assert unchanged("a / 2 in float32", halve, unproved=True, exact=True)
    with pytest.raises(RulewrightError, match="unproved=True"):
        Rewriter(halve)
    with pytest.raises(RulewrightError, match="same shape and type"):
        rewrite("-a for a[3]", PythonRule("bad", "neg", lambda node: literal(0, REAL)), unproved=True)
    with pytest.raises(RulewrightError, match="did you mean `matmul`"):
        PythonRule("bad", ["MatMul"], lambda node: None)


def test_a_rule_with_no_proof_is_refused():
    rules = parse_rules("wrong: x + 1 => x")
    with pytest.raises(RulewrightError, match="`wrong` has no proof"):
        Rewriter(rules)
    assert after("a + 1", rules, unproved=True) == "a"
    assert unchanged("sum(a) for a[3]", parse_rules("sum(x) => x"), unproved=True)


def test_simplify_and_threads():
    assert str(rw.simplify("abs(x) * 1 for x[n] if x > 0")) == "x for x[n] if x > 0"
    shared = Rewriter()
    terms = [parse_expression(f"sum(A @ B) * 1 for A[{n}, 500], B[500, 400] in float32").term for n in range(500, 516)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda term: shared.rewrite([term]).roots, terms))
    assert together == [Rewriter().rewrite([term]).roots for term in terms]


@pytest.mark.parametrize("name", DEFAULTS)
def test_every_default_rule_is_proved(name):
    assert [rule.name for rule, evidence in rw.load(name).directed() if evidence is None] == []


def test_every_partial_operator_has_a_domain():
    partial = {op.name for op in NAMED if op.partial and not op.domain}
    indexing = {op.name for op in NAMED if op.by_arrays}
    # Bounds on its elements cannot show that a matrix is regular.
    on_matrices = {op.name for op in NAMED if op.partial and op.stacked}
    assert partial == {*ranges._IN_DOMAIN, *ranges.AVERAGES, "cast", "pow", *indexing, *on_matrices}


@pytest.mark.parametrize(
    ("text", "defined", "signed"),
    [
        ("relu(x)[clip(i, -4, 3)]", True, True),
        ("relu(x)[:, clip(i, -4, 3)]", False, True),
        ("x[clip(i, 0, 4)]", False, False),
        ("x[clip(i, -5, 0)]", False, False),
        ("x[clip(i, 0, 3), clip(i, 0, 2)]", True, False),
        ("scatter_add(abs(x), clip(i, 0, 3), relu(x[:2]))", True, True),
        ("scatter(abs(x), i, x[:2])", False, False),
        ("max_pool(relu(x[None]), 2) * avg_pool(exp(x[None]), 2)", True, True),
        ("conv(relu(x[None]), x[None])", True, False),
        ("logsumexp(x)", True, False),
        ("logsumexp(x[:0])", False, False),
    ],
)
def test_what_is_known_of_tensor_operators(text, defined, signed):
    known = Analysis(Facts()).of(parse_expression(f"{text} for x[4, 3], i[2]: integer").term)
    assert (known.defined, known.low >= 0) == (defined, signed)


def test_every_node_of_the_corpus_has_a_range_and_a_price():
    analysis = Analysis(Facts())
    cost = CostModel(Facts(), analysis)
    for rule in corpus("engines-hold") + corpus("xla-hold") + corpus("traps-hold") + corpus("reports-hold"):
        for node in walk(rule.left, rule.right):
            assert analysis.of(node).low <= analysis.of(node).high
            assert (cost.price(node) > 0) == bool(node.args)


def test_arguments_of_the_wrong_kind_are_named():
    expression = parse_expression("x * 1")
    for roots in (expression.term, [expression]):
        with pytest.raises(RulewrightError, match="takes a list of terms"):
            Rewriter().rewrite(roots)
    with pytest.raises(RulewrightError, match="'saturate' is not a phase"):
        Rewriter(phases=["saturate"])
