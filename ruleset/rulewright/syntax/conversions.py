"""The type in which literals and sizes are computed when a cast, or a test for zero, is their only neighbour.

They are computed as in Python: whole numbers exactly, and others in float64, or exactly if the domain is `real`. They
must not wrap or round in the domain on their way. Where the domain gives the same result it is kept, because a rule's
id depends on the choice.
"""

from __future__ import annotations

import math
import re
from fractions import Fraction

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import BOOL, FLOAT64, INTEGER, REAL, WEAK, DType
from rulewright.ir.numbers import Number, coerce
from rulewright.ir.term import Term
from rulewright.syntax.magnitude import Magnitudes
from rulewright.syntax.tree import Node
from rulewright.syntax.weak import settle, weak_nodes

# These only choose among their operands' values, so they do the same in every type that holds those.
_CHOOSING = ("where", "broadcast_to", "minimum", "maximum")


def before_conversion(term: Term, written: Node, target: DType, domain: DType, values: Magnitudes) -> Term:
    """A term that is about to be converted to `target`, with a type. `written` is its text."""
    if term.dtype is not WEAK:
        return term
    fractional = REAL if domain is REAL else FLOAT64
    is_whole = not any(map(is_float_text, written.walk())) and (domain.is_integral or not _may_invert(term))
    own = (INTEGER, fractional) if is_whole else (fractional,)
    # Only a cast to a word tells a whole real from an integer: the one is undefined where the other wraps.
    is_exact = domain is BOOL or (domain is REAL and not target.is_word)
    if is_exact or _is_unharmed(term, domain, target, values):
        return settle(term, domain, *own)
    return settle(term, *own)


def is_float_text(node: Node) -> bool:
    return node.kind == "number" and bool(re.fullmatch(r"[\d_]*[.eE].*", node.text))


def _may_invert(term: Term) -> bool:
    """Whether a power may have a negative exponent, as in `2 ** -1`."""
    exponents = [node.args[1] for node in weak_nodes(term) if node.op == "pow"]
    return not all(map(_is_natural, exponents))


def _is_natural(term: Term) -> bool:
    if term.op == "cast":
        return term.args[0].op != "index"
    return term.op == "literal" and term.value >= 0


def _is_unharmed(term: Term, domain: DType, target: DType, values: Magnitudes) -> bool:
    """Whether every step in the domain is plainly exact, but for a last rounding that the conversion hides."""
    for node in weak_nodes(term):
        if node.op in _CHOOSING:
            continue
        value = node.value if node.op == "literal" else values.known(node)
        if isinstance(value, float):
            # -0.0, inf and nan are the same in every float type.
            continue
        # A float product may be -0.0 where Python's whole number is 0.
        if value is None or (value == 0 and node.args and domain.is_float):
            return False
        try:
            stored = coerce(value, domain)
        except RulewrightError:
            return False
        if target.is_word and not domain.is_integral and not target.lowest <= value <= target.highest:
            return False
        if stored != value and (node is not term or not _convert_alike(stored, value, target)):
            return False
    return True


def _convert_alike(stored: Number, value: Number, target: DType) -> bool:
    if isinstance(stored, float) and not math.isfinite(stored):
        return False
    if target is BOOL:
        return bool(stored) == bool(value)
    if target.is_integral:
        return coerce(math.trunc(stored), target) == coerce(math.trunc(value), target)
    return coerce(Fraction(stored), target) == coerce(value, target)
