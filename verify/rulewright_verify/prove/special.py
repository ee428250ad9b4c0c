"""What IEEE 754 and annex F of the C standard promise of float functions whose last bits they leave open."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf, nan

from rulewright.ir.dtypes import BOOL
from rulewright.ir.term import Term
from rulewright.ops import OPS
from rulewright_verify.prove import logic
from rulewright_verify.prove.elements import inside, is_finite, is_nan
from rulewright_verify.prove.logic import TRUE, and_, eq, implies, not_, number, or_, same

_KEEPS_ZERO = ((0.0, 0.0), (-0.0, -0.0))
_ONE_AT_ZERO = ((0.0, 1.0), (-0.0, 1.0))
_EXPONENTIAL = (*_ONE_AT_ZERO, (inf, inf), (-inf, 0.0))
_LOGARITHM = ((0.0, -inf), (-0.0, -inf), (1.0, 0.0), (inf, inf))
_SATURATING = (*_KEEPS_ZERO, (inf, 1.0), (-inf, -1.0))
_PERIODIC = ("sin", "cos", "tan")
_NEVER_NEGATIVE = ("exp", "exp2", "cosh", "arccos")
# Operands with their results. Each function is NaN at NaN and outside its domain, and nowhere else.
SPECIAL_VALUES: dict[str, tuple[tuple[float, float], ...]] = {
    **dict.fromkeys(("exp", "exp2"), _EXPONENTIAL),
    **dict.fromkeys(("log", "log2"), _LOGARITHM),
    **dict.fromkeys(("tanh", "erf"), _SATURATING),
    **dict.fromkeys(("sin", "tan", "arcsin", "arctan"), _KEEPS_ZERO),
    "expm1": (*_KEEPS_ZERO, (inf, inf), (-inf, -1.0)),
    "log1p": (*_KEEPS_ZERO, (inf, inf), (-1.0, -inf)),
    "sinh": (*_KEEPS_ZERO, (inf, inf), (-inf, -inf)),
    "cosh": (*_ONE_AT_ZERO, (inf, inf), (-inf, inf)),
    "cos": _ONE_AT_ZERO,
    "arccos": ((1.0, 0.0),),
    "rsqrt": ((0.0, inf), (-0.0, -inf), (inf, 0.0)),
}


def function_laws(term: Term) -> Iterator[Term]:
    x, domain = term.args[0], OPS[term.op].domain
    for operand, result in SPECIAL_VALUES[term.op]:
        yield implies(same(x, number(operand, x)), same(term, number(result, x)))
    # At an open end of its domain, a float function has a pole.
    allowed = inside(x, domain._replace(closed=True)) if domain else is_finite(x) if term.op in _PERIODIC else TRUE
    yield eq(is_nan(term), or_(is_nan(x), not_(allowed)))
    if term.op in _NEVER_NEGATIVE:
        yield or_(is_nan(term), not_(logic.node("isnegative", (term,), BOOL)))


def power_laws(term: Term) -> Iterator[Term]:
    """These hold however a power is computed: by `pow`, or for some exponents by a root, a product or a quotient."""
    x, y = term.args[:2]
    is_one = or_(eq(y, number(0, y)), eq(x, number(1, x)))
    yield implies(is_one, same(term, number(1, x)))
    yield implies(and_(not_(is_one), or_(is_nan(x), is_nan(y))), same(term, number(nan, x)))
