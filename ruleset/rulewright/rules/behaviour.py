"""What a rule does to floats, in words."""

from __future__ import annotations

from typing import Literal

from rulewright.ir.dtypes import FLOATS
from rulewright.rules.lock import FloatReport

Behaviour = Literal["exact", "fast-math", "real", "risky"]
BEHAVIOURS: tuple[Behaviour, ...] = ("exact", "fast-math", "real", "risky")


def behaviour(report: FloatReport) -> Behaviour:
    """One word for a report. It speaks of float32 and float64, and the worse of the two counts."""
    if report.risky:
        return "risky"
    flags = [report.exact.get(name) for name in ("float32", "float64")]
    if None in flags:
        return "real"
    return "fast-math" if any(flags) else "exact"


def describe_floats(report: FloatReport) -> str:
    """The whole report, with what is proved kept apart from what is measured."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for dtype in FLOATS:
        if dtype.name in report.exact:
            groups.setdefault(tuple(report.exact[dtype.name]), []).append(dtype.name)
    parts = [
        f"{'exact under ' + ', '.join(flags) if flags else 'bit-exact'} in {', '.join(names)}"
        for flags, names in groups.items()
    ]
    if len(report.exact) < len(FLOATS):
        parts.append("otherwise known only over the reals" if parts else "true only over the reals")
    if report.risky:
        parts.append(f"risky (measured, not proved): {report.why}")
    elif "float32" not in report.exact:
        parts.append("no loss of accuracy was measured")
    return "; ".join(parts)
