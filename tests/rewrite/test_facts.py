"""Facts that are true of some inputs, on programs of every operator and type: what follows must be true of them too."""

import math
from functools import cache, reduce
from random import Random

import flint
import numpy as np
import pytest

from rulewright.errors import IllFormedError, RulewrightError
from rulewright.ir.dtypes import dtype_named
from rulewright.ir.term import literal, variables, walk
from rulewright.ops.build import apply
from rulewright.rewrite import Facts, Known, Rewriter
from rulewright.rewrite.analysis import Analysis
from rulewright.rules.parse import parse_expression
from rulewright.syntax.printer import show, show_guard
from rulewright_verify.reference import UNDEFINED, UNSURE, agree, evaluate, guard_holds
from tests.ops import generate

DOMAINS = [*generate.DOMAINS, dtype_named("int2")]


def true_facts(chance, term, arrays, sizes):
    """A guard of random comparisons that hold of these inputs, or None."""
    subjects = [*variables(term) * 3, *(node for node in walk(term) if node.op != "none")]
    atoms = []
    for subject in chance.choices(subjects, k=12):
        if chance.random() < 0.2:
            subject = apply(chance.choice(["min", "max", "nnz"]), subject, dtype=None)
        number = literal(chance.choice([0, generate.number(chance, subject.dtype)]), subject.dtype)
        atom = apply("all", apply(chance.choice(["lt", "le", "gt", "ge", "eq", "ne"]), subject, number))
        atoms += [each for each in (atom, apply("not", atom)) if guard_holds(each, arrays, sizes)]
    return reduce(lambda a, b: apply("and", a, b), atoms) if atoms else None


def cases(op, count):
    """Well-formed terms with `op` on top, each with facts, inputs, sizes and the values of its nodes."""
    chance = Random(op)
    for domain in DOMAINS * count:
        term = generate.grown(chance, domain, generate.leaves(chance, domain), chance.randint(0, 4), last=op)[-1]
        arrays, sizes = generate.inputs(chance, term)
        for array in arrays.values():
            if array.size and chance.random() < 0.4:
                array.fill(array.flat[0])
        values = {}
        try:
            evaluate(term, arrays, sizes, values)
        except IllFormedError:
            continue
        yield term, true_facts(chance, term, arrays, sizes), arrays, sizes, values


@pytest.mark.parametrize("op", generate.OPERATORS)
def test_values_lie_in_the_ranges_that_follow_from_facts(op, count=4):
    for term, guard, _, _, values in cases(op, count):
        analysis = Analysis(Facts(guard=guard))
        for node in (node for node in walk(term) if node.op != "none"):
            known, case = analysis.of(node), (show(node), guard and show_guard(guard))
            for value in values[node].flat:
                if value is UNDEFINED:
                    assert not known.defined, case
                elif value is not UNSURE and known.certain and (known.defined or value == value):
                    assert not (known.nonzero and value == 0), case
                    assert isinstance(value, flint.arb) or known.low <= value <= known.high, case


@cache
def exact_rewriter():
    return Rewriter(exact=True)


@pytest.mark.parametrize("op", generate.OPERATORS)
def test_rewriting_under_facts_keeps_every_defined_element(op, count=1):
    for term, guard, arrays, sizes, values in cases(op, count):
        result = exact_rewriter().rewrite([term], Facts(guard=guard))
        new = evaluate(result.roots[0], arrays, sizes)
        assert (new.shape, result.roots[0].dtype) == (values[term].shape, term.dtype), result.report()
        for before, now in zip(values[term].flat, new.flat, strict=True):
            assert before is UNDEFINED or agree(before, now), (show(term), guard and show_guard(guard), result.report())


def test_zero_over_zero_is_not_taken_for_a_certain_zero():
    given = parse_expression("x / y for x[], y[] if x == 0 and 0 <= y <= 1 in float32")
    assert not Analysis(Facts(guard=given.guard)).of(given.term).certain


def test_facts_that_fit_only_an_empty_array_say_nothing_of_what_is_computed_from_it():
    given = parse_expression("any(p) for p[n]: bool if p < False")
    known = Analysis(Facts(guard=given.guard)).of(given.term)
    assert known.low <= 0 <= known.high


@pytest.mark.parametrize("low", [0, 0.5, np.float32(0.5), np.int8(100)])
def test_a_bound_may_be_a_numpy_scalar(low):
    term = parse_expression("abs(x + x) for x[3] in float32").term
    facts = Facts({variables(term)[0]: Known(low=low, high=np.float32("inf"))})
    assert show(Rewriter().rewrite([term], facts).roots[0]) == "x + x"


@pytest.mark.parametrize("low", [5e-324, 10**400, math.inf], ids=["tiny", "huge", "infinite"])
@pytest.mark.parametrize("text", ["abs(y / x)", "abs(minimum(x + y, 1))", "abs(x * y)"])
def test_an_extreme_bound_gives_no_sign_to_another_operand(text, low):
    term = parse_expression(f"{text} in float64").term
    [x] = [leaf for leaf in variables(term) if leaf.name == "x"]
    assert Rewriter().rewrite([term], Facts({x: Known(low=low)})).roots[0] is term


@pytest.mark.parametrize("fact", [{"low": math.nan}, {"high": "1"}, {"nnz": -1}])
def test_a_fact_that_means_nothing_is_refused(fact):
    with pytest.raises(RulewrightError, match="which is no"):
        Known(**fact)
