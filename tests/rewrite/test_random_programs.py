"""Random programs before and after, judged by the reference evaluator.

With size names the cost model supposes large arrays, so the deep rewrites fire, and the evaluator uses small ones.
"""

import math
from functools import cache
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulewright.errors import RulewrightError
from rulewright.ir.term import walk
from rulewright.ops.build import apply
from rulewright.rewrite import Facts, Phase, Rewriter
from rulewright.rewrite.analysis import Analysis
from rulewright.rules.parse import parse_expression
from rulewright.rules.ruleset import Ruleset
from rulewright_verify.reference import UNDEFINED, UNSURE, agree, approximate, evaluate
from tests.rewrite.programs import SIZES, Writer, inputs_for
from tests.support import corpus

seeds = st.integers(0, 2**32).map(Random)
SPECIAL = (0.0, -0.0, 1.0, -1.0, 0.1, 3.0, 1e300, math.nan, math.inf)
MODES = {
    "defaults": {},
    "ignoring cost": {"cost": False, "phases": [Phase(budget=40)]},
    "top-down": {"cost": False, "phases": [Phase("top-down", budget=40)]},
    "search alone": {"phases": [Phase("saturate", budget=150)]},
}


@cache
def rewriter(mode, exact=False):
    if mode == "corpus":
        rules = Ruleset(corpus("engines-hold") + corpus("xla-hold") + corpus("traps-hold"))
        return Rewriter(rules, unproved=True, cost=False, phases=[Phase("bottom-up", budget=40)])
    return Rewriter(exact=exact, **MODES[mode])


def program(random, domain):
    """A term, and the sizes to try it at."""
    while True:
        sizes = {name: random.choice([0, 1, 2, 2, 3, 3]) for name in SIZES}
        concrete = random.random() < 0.3
        text = Writer(random, domain in ("real", "float64")).program(domain, sizes if concrete else None)
        try:
            return parse_expression(text).term, sizes
        except RulewrightError:
            # Such as a division of constants by zero, which the parser turns away.
            continue


def pairs(before, after, sizes, inputs):
    old, new = evaluate(before, inputs, sizes), evaluate(after, inputs, sizes)
    assert old.shape == new.shape
    assert before.dtype is after.dtype
    return zip(old.flat, new.flat, strict=True)


@pytest.mark.parametrize("mode", [*MODES, "corpus"])
@given(seeds, st.sampled_from(["real", "real", "int8"]))
def test_every_defined_element_is_kept(mode, random, domain):
    term, sizes = program(random, domain)
    result = rewriter(mode).rewrite([term])
    for _ in range(2):
        for old, new in pairs(term, result.roots[0], sizes, inputs_for(term, sizes, random)):
            assert old is UNDEFINED or agree(old, new), result.report()
    if mode in ("defaults", "search alone"):
        # Folding a view of a uniform array can add a copy to the product that reads it.
        assert result.cost_after <= 1.05 * result.cost_before + 2500, result.report()


@pytest.mark.parametrize("mode", ["defaults", "ignoring cost"])
@given(seeds)
def test_exact_results_keep_every_bit(mode, random):
    term, sizes = program(random, "float64")
    result = rewriter(mode, exact=True).rewrite([term])
    for old, new in pairs(term, result.roots[0], sizes, inputs_for(term, sizes, random, SPECIAL)):
        assert agree(old, new), result.report()


@pytest.mark.parametrize("mode", ["defaults", "ignoring cost"])
@given(seeds)
def test_a_test_for_nan_gives_the_same_answer(mode, random):
    term, sizes = program(random, "float64")
    test = random.choice([apply("isnan", term), apply("isfinite", term), apply("ne", term, term)])
    result = rewriter(mode).rewrite([term, test])
    for old, new in pairs(test, result.roots[1], sizes, inputs_for(term, sizes, random, SPECIAL)):
        assert old == new, result.report()


@given(seeds)
def test_no_nan_appears_where_there_was_none(random):
    term, sizes = program(random, "float64")
    sizes = {name: max(size, 1) for name, size in sizes.items()}
    result = rewriter("defaults").rewrite([term])
    for old, new in pairs(
        term, result.roots[0], sizes, inputs_for(term, sizes, random, (1, 2, 4, -1, -8, 2, math.nan))
    ):
        assert not (math.isfinite(old) and math.isnan(new)), result.report()


@given(seeds, st.sampled_from(["real", "int8"]))
def test_values_lie_in_their_ranges(random, domain):
    term, sizes = program(random, domain)
    analysis, values = Analysis(Facts()), {}
    evaluate(term, inputs_for(term, sizes, random, (0, 1, -1, 3, 100, -128)), sizes, values)
    for node in walk(term):
        known = analysis.of(node)
        for value in values[node].flat:
            assert value is not UNDEFINED or not known.defined
            if value is not UNDEFINED and value is not UNSURE:
                number = float(approximate(value)) if node.dtype.kind == "real" else value
                assert known.low - 1e-9 <= number <= known.high + 1e-9
                assert number or not known.nonzero
