"""The float report of one directed rule."""

from __future__ import annotations

from rulewright.rules.instances import typical
from rulewright.rules.lock import FloatReport
from rulewright.rules.rule import Rule
from rulewright_verify.clock import Clock
from rulewright_verify.floats.exact import exact_types
from rulewright_verify.floats.risk import rounding_risk, special_value_risk
from rulewright_verify.prove import Budget

UNMEASURED = FloatReport(risky=True, why="it has not been measured; run `rulewright lock`")


def float_report(rule: Rule, budget: Budget, *, exact: bool = True, risk: bool = True) -> FloatReport:
    """What a directed rule that is true over the reals does to each float type. The switches each skip one half."""
    types = exact_types(rule, Clock(budget)) if exact else {}
    flags = types.get("float32")
    if flags is not None and set(flags) <= {"nsz"}:
        return FloatReport(types)
    if not risk:
        return FloatReport(types, True, UNMEASURED.why)
    why = rounding_risk(typical(rule)) if flags is None else ""
    why = why or special_value_risk(typical(rule))
    return FloatReport(types, bool(why), why)
