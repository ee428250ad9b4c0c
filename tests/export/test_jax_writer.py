"""The calls that are written for JAX run, also on the operands that JAX takes otherwise than NumPy."""

import jax
import numpy as np
import pytest

from rulewright import parse_expression
from rulewright.ir.term import variables
from rulewright_verify.audit.jax_source import IMPORTS, jax_source
from rulewright_verify.audit.program import Program, load, reference_inputs
from rulewright_verify.reference import approximate, evaluate


@pytest.mark.parametrize(
    "text",
    [
        "roll(x, 1) for x[2, 3]",
        "tmod(x, y) for x[2, 3], y[3]",
        "triu(x, 1) for x[3]",
        "conv_transpose(x, w, stride=2, groups=2) for x[1, 4, 5], w[4, 3, 2]",
        "dynamic_slice(x, 1, 2) for x[4]",
    ],
)
def test_what_is_written_has_the_value_of_its_term(text):
    term, rng = parse_expression(text, "float64").term, np.random.default_rng(0)
    values = {leaf.name: rng.normal(size=leaf.shape) for leaf in variables(term)}
    function, names = load(IMPORTS + jax_source(Program((term,), values, {})))["build"]()
    with jax.enable_x64():
        [found] = function(*(values[name] for name in names))
    exact = evaluate(term, reference_inputs(variables(term), values))
    expected = np.array([approximate(x) for x in exact.flat]).reshape(exact.shape)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected)
