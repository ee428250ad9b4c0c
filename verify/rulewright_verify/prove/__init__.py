"""The provers. They never evaluate a rule, so that evaluation stays an independent check on them."""

from rulewright_verify.prove.admission import admit
from rulewright_verify.prove.ladder import prove
from rulewright_verify.prove.proof import Admission, Budget, Layout, Obligation, Proof
from rulewright_verify.prove.solver import SOLVER

__all__ = ["SOLVER", "Admission", "Budget", "Layout", "Obligation", "Proof", "admit", "prove"]
