"""Telling a wrong result from rounding and from the assumptions of fast math."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

import numpy as np

from rulewright.errors import RulewrightError
from rulewright_verify.audit.child import Failure, Outputs, Run
from rulewright_verify.audit.enclosure import Enclosure, enclose, radius
from rulewright_verify.audit.program import Program, Values
from rulewright_verify.reference import UNDEFINED, UNSURE, Element

Kind = Literal["wrong", "crash", "fast-math", "rounding", "missed"]
# The gravest first.
KINDS: tuple[Kind, ...] = ("wrong", "crash", "fast-math", "rounding", "missed")
_ASSUMPTIONS = {
    "nnan": "no value is NaN",
    "ninf": "no value is infinite",
    "nsz": "the sign of zero does not matter",
    "range": "nothing overflows or underflows",
}
# Results this many units in the last place apart are put down to rounding, without working out its bound.
_NEAR_ULPS = 2


@dataclass(frozen=True)
class Difference:
    """What optimisation changed on one set of inputs.

    `symptom` is `shape`, `dtype`, `value` or `not-finite` for a wrong result, the assumption for fast math, and the
    manner of a crash. `at` is the output and the element, if the difference lies in one, and `gap` is its size.
    """

    kind: Kind
    symptom: str
    detail: str
    feed: Values = field(default_factory=dict)
    at: tuple[int, tuple[int, ...]] | None = None
    tolerance: float = 0.0
    gap: float = 0.0

    @property
    def sort(self) -> tuple[Kind, str]:
        return self.kind, self.symptom

    @property
    def is_grave(self) -> bool:
        return self.kind in ("wrong", "crash")


def judge(program: Program, feeds: Sequence[Values], off: Run, on: Run | Failure) -> Difference | None:
    """The gravest difference between two runs; of equals, that on the earliest feed."""
    worst: Difference | None = None
    for at, (feed, before) in enumerate(zip(feeds, off.results, strict=True)):
        after = on if isinstance(on, Failure) else on.results[at]
        if isinstance(before, Failure):
            continue
        for found in [crash(after, feed)] if isinstance(after, Failure) else _compare(program, feed, before, after):
            if found.kind == "wrong":
                return found
            if worst is None or KINDS.index(found.kind) < KINDS.index(worst.kind):
                worst = found
    return worst


def crash(failure: Failure, feed: Values) -> Difference:
    return Difference("crash", failure.how, failure.message, feed)


def _compare(program: Program, feed: Values, before: Outputs, after: Outputs) -> Iterator[Difference]:
    if len(before) != len(after):
        yield Difference("wrong", "shape", f"{len(before)} outputs become {len(after)}", feed)
        return
    values = {**feed, **program.constants}
    has_nan = any(np.isnan(value).any() for value in values.values())

    @cache
    def enclosure() -> Enclosure | None:
        try:
            return enclose(program.outputs, values)
        except RulewrightError:
            return None

    for output, (old, new) in enumerate(zip(before, after, strict=True)):
        for name, a, b in (("shape", old.shape, new.shape), ("dtype", old.dtype, new.dtype)):
            if a != b:
                yield Difference("wrong", name, f"the {name} {a} becomes {b}", feed)
                return
        for index in map(tuple, np.argwhere(_differs(old, new)).tolist()):
            a, b = old[index], new[index]
            kind, symptom, tolerance = _plain(a, b) or _explained(a, b, enclosure(), output, index, has_nan)
            detail = f"{a!s} becomes {b!s}"
            detail += f", which assumes that {_ASSUMPTIONS[symptom]}" if kind == "fast-math" else ""
            yield Difference(kind, symptom, detail, feed, (output, index), tolerance, abs(float(a) - float(b)))


def _differs(old: Any, new: Any) -> Any:
    if old.dtype.kind != "f":
        return old != new
    return ((old != new) | (np.signbit(old) != np.signbit(new))) & ~(np.isnan(old) & np.isnan(new))


def _plain(a: Any, b: Any) -> tuple[Kind, str, float] | None:
    """The cases that need no exact arithmetic."""
    if a == b:
        return "fast-math", "nsz", 0.0
    if a.dtype.kind == "f" and np.isfinite(a) and abs(float(a) - float(b)) <= _NEAR_ULPS * _unit(a) * abs(float(a)):
        return "rounding", "", 0.0
    return None


def _unit(x: Any) -> float:
    return float(np.finfo(x.dtype).eps)


def _explained(
    a: Any, b: Any, enclosure: Enclosure | None, output: int, index: tuple[int, ...], has_nan: bool
) -> tuple[Kind, str, float]:
    if enclosure is None:
        return "rounding", "", 0.0
    exact: Element = enclosure.outputs[output][index]
    if exact is UNDEFINED:
        return "fast-math", "nnan" if has_nan or np.isnan(a) else "ninf", 0.0
    tolerance = 2 * radius(exact)
    if tolerance and abs(float(a) - float(b)) <= tolerance:
        return "rounding", "", 0.0
    if enclosure.extreme:
        return "fast-math", "range", 0.0
    if exact is UNSURE:
        return "rounding", "", 0.0
    return "wrong", "not-finite" if np.isfinite(a) and not np.isfinite(b) else "value", tolerance
