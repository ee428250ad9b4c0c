"""The rules behind the algebra that derivatives do in their own way."""

import pytest

from rulewright.autodiff import scaling
from rulewright.autodiff.algebra import Algebra, constant
from rulewright.autodiff.forward import written_out
from rulewright.autodiff.patterns import merge_patterns
from rulewright.autodiff.shifts import forms_under
from rulewright.autodiff.transposes import product_turned
from rulewright.ir.dtypes import FLOAT64, REAL
from rulewright.ir.sizes import as_term
from rulewright.ir.term import size_names, variables, walk
from rulewright.ops.build import retype, substitute, var
from rulewright.rules.store import load
from rulewright.syntax.printer import show
from rulewright_verify.cli.lock import mismatches
from rulewright_verify.evidence import lock_entries

IDENTITIES = {rule.name: rule for rule in load(scaling.RULES.with_name("identities.rules")).ruleset.rules}
SIZES = {"k": 2, "m": 3, "n": 4}


def unproved(rules):
    entries = lock_entries(rules, undefined=False, exact=False, risk=False, also_in=False)
    return [entry.name for entry in entries if entry.status != "proved"]


def test_the_rules_of_scaled_values_are_locked_and_proved_again():
    loaded = load(scaling.RULES)
    assert mismatches(loaded.ruleset, loaded.lock) == []
    assert unproved(loaded.ruleset.rules) == []


def test_the_identities_are_proved():
    assert unproved(list(IDENTITIES.values())) == []


def at_fixed_shapes(side):
    side = substitute(side, {x: var(x.name, x.dtype, (3, 4)) for x in variables(side) if x.rank is None})
    return retype(substitute(side, {name: as_term(SIZES[name.name]) for name in size_names(side)}), REAL, FLOAT64)


def pruned(term):
    done = {}
    for node in walk(term):
        done[node] = Algebra().make(node.op, tuple(done[arg] for arg in node.args), node.attrs) if node.args else node
    return done[term]


def plainly(term):
    """Uniform arrays have several spellings."""
    return (constant(term), term.shape) if constant(term) is not None else show(term)


CODE = {
    "algebra": pruned,
    "forward": lambda term: written_out(Algebra(), [term], variables(term))[0],
    "transposes": lambda term: product_turned(Algebra(), term),
    "patterns": lambda term: merge_patterns(Algebra(is_stored_sparse=lambda x: x.name == "W"), [term])[0],
}


# Those of determinants apply only in a trace, where test_factors.py checks the results.
@pytest.mark.parametrize("name", [name for name in IDENTITIES if not name.startswith(("shifts/", "determinants/"))])
def test_the_code_does_what_an_identity_says(name):
    left, right = map(at_fixed_shapes, (IDENTITIES[name].left, IDENTITIES[name].right))
    assert plainly(CODE[name.split("/")[0]](left)) == plainly(right) != plainly(left)


@pytest.mark.parametrize("name", [name for name in IDENTITIES if name.startswith("shifts/")])
def test_a_shift_has_the_degree_that_its_identity_says(name):
    left, right = map(at_fixed_shapes, (IDENTITIES[name].left, IDENTITIES[name].right))
    shift = var("m", FLOAT64, ())
    form = forms_under(shift, walk(left))[left]
    [term] = (node for node in walk(right) if shift in node.args)
    assert (form.exponential, form.degree) == (right.op == "mul", term.args[0].value)
