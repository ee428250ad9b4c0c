"""A pytest module that tests an engine of the user's on inputs that meet each rule."""

from __future__ import annotations

from rulewright import __version__
from rulewright.engines.engine import MACHINE_TYPES
from rulewright.export.result import Claim, Export, InexpressibleError, name_of
from rulewright.ir.dtypes import BFLOAT16
from rulewright.ir.term import walk
from rulewright.rules.ruleset import Ruleset
from rulewright.rules.store import LockedRuleset

# Text from the rule file goes into the module only through `ascii`, as a string literal.
_TEMPLATE = '''\
"""Tests of an engine against rewrite rules, exported by rulewright {release}. Run this file with pytest.

Each test draws inputs that meet a rule's declarations and guard, has `run` compute both sides, and compares them with
the exact value of the left side. It needs rulewright, hypothesis and pytest. Plug your engine into `run`.
"""

import pytest
from hypothesis import given, settings

from rulewright_verify.testing import examples


def run(program):
    """The result of `program` as a NumPy array. Raise NotImplementedError for what your engine cannot do."""
    # `program.inputs` are fed at run time, and `program.constants` are known when it is compiled.
    values = program.inputs | program.constants
    for step in program.steps:
        # For your engine: `args, options = step.arguments(values)`, and then its operator for `step.op`.
        values[step.name] = step.in_numpy(values)
    return values[program.result]


# The type in which rules over the reals run, and how far from the exact value a float result may be.
REAL = "float64"
TOLERANCE = {{"float16": 2e-2, "float32": 1e-4, "float64": 1e-9}}
EXAMPLES = 25

RULESET = {name!a}
VERSION = {version!a}

RULES = {{
{rules}}}

LEFT_OUT = [
{left_out}]

STRATEGIES = {{name: examples(text, real=REAL) for name, text in RULES.items()}}


@pytest.mark.parametrize("name", RULES)
def test_rule(name):
    @settings(max_examples=EXAMPLES, deadline=None, derandomize=True)
    @given(STRATEGIES[name])
    def check(example):
        for program in (example.left, example.right):
            example.check(run(program), TOLERANCE)

    try:
        check()
    except NotImplementedError as reason:
        pytest.skip(str(reason))
'''


def pytest_module(locked: LockedRuleset) -> Export:
    """Every rule is written, proved or not: the test of a false one should fail."""
    account = Export()
    rules: dict[str, str] = {}
    for claim, text in account.each(locked, _rule_text):
        rules[claim.label if claim.label not in rules else f"{claim.label} ({len(rules) + 1})"] = text
    account.text = _TEMPLATE.format(
        release=__version__,
        name=name_of(locked),
        version=locked.ruleset.version,
        rules="".join(f"    {label!a}: {text!a},\n" for label, text in rules.items()),
        left_out="".join(f"    {(x.claim.label, x.reason)!a},\n" for x in account.left_out),
    )
    return account


def _rule_text(claim: Claim) -> str:
    if claim.status == "vacuous":
        raise InexpressibleError("it is vacuous")
    for node in walk(claim.rule.left, claim.rule.right):
        if node.dtype is BFLOAT16 or (node.dtype.is_word and node.dtype not in MACHINE_TYPES):
            raise InexpressibleError(f"NumPy has no {node.dtype}")
    return Ruleset((claim.rule.unnamed,)).text().strip()
