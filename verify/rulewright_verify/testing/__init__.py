"""Hypothesis strategies for the inputs of a rule, to test an engine with. The names in `__all__` are public."""

from rulewright_verify.testing.programs import Program, Step
from rulewright_verify.testing.strategies import Example, examples

__all__ = ["Example", "Program", "Step", "examples"]
