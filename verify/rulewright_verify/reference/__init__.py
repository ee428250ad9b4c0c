"""The reference evaluator: the judge of every verdict. It shares nothing with the provers or the code generator."""

from rulewright_verify.reference.arrays import evaluate, guard_holds
from rulewright_verify.reference.elements import Array, TooLargeError, array_of
from rulewright_verify.reference.reals import UNDEFINED, UNSURE, Element, approximate, element_text
from rulewright_verify.reference.scalars import agree

__all__ = [
    "UNDEFINED",
    "UNSURE",
    "Array",
    "Element",
    "TooLargeError",
    "agree",
    "approximate",
    "array_of",
    "element_text",
    "evaluate",
    "guard_holds",
]
