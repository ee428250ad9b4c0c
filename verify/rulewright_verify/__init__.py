"""Prove or refute rewrite rules.

The names in `__all__` are the public interface. The solver is loaded only in the process that uses it.
"""

from rulewright_verify.counterexample import Counterexample
from rulewright_verify.verdict import InternalError, Verdict, Verdicts
from rulewright_verify.verifier import verify, verify_rules

__all__ = ["Counterexample", "InternalError", "Verdict", "Verdicts", "verify", "verify_rules"]
