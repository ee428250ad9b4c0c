"""Applying rules to programs: matching, facts, cost and the drivers."""

from rulewright.ops.build import apply
from rulewright.rewrite.driver import Phase
from rulewright.rewrite.facts import Facts, Known
from rulewright.rewrite.offers import PythonRule
from rulewright.rewrite.result import Declined, Result, Step
from rulewright.rewrite.rewriter import Rewriter, simplify

__all__ = ["Declined", "Facts", "Known", "Phase", "PythonRule", "Result", "Rewriter", "Step", "apply", "simplify"]
