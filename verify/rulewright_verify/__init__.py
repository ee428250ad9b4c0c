"""Prove or refute rewrite rules.

The names in `__all__` are the public interface. The solver is loaded only in the process that uses it.
"""

from rulewright_verify.counterexample import Counterexample
from rulewright_verify.verdict import InternalError, Verdict
from rulewright_verify.verifier import verify

__all__ = ["Counterexample", "InternalError", "Verdict", "verify"]
