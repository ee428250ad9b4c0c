"""Mending a false rule with a guard."""

from rulewright_verify.repair.conditions import KINDS
from rulewright_verify.repair.weakest import repairs, suggest

__all__ = ["KINDS", "repairs", "suggest"]
