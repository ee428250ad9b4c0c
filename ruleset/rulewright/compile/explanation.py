"""What compiling a function does, and whether it pays."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

from rulewright.compile.staged import Staged, describe
from rulewright.compile.trace.state import Untraceable
from rulewright.rewrite import Declined, Step
from rulewright.rewrite.result import duration

# About a screenful of steps.
_MOST_SHOWN = 40
# Long enough for a steady median, and short enough not to be waited for.
_SECONDS_OF_TIMING = 0.2
# Two timings of the same code differ by about this share.
_NOISE = 0.02


@dataclass(frozen=True, kw_only=True)
class Timing:
    """Measured seconds: three stages of compiling, then one call as written and one compiled."""

    trace: float
    rewrite: float
    generate: float
    before: float
    after: float

    @property
    def break_even(self) -> int | None:
        """The number of calls that repays compiling, or None if a compiled call is not measurably quicker."""
        saved = self.before - self.after
        return math.ceil((self.trace + self.rewrite + self.generate) / saved) if saved > _NOISE * self.before else None

    def __str__(self) -> str:
        trace, rewrite, generate, before, after = (duration(1e9 * seconds) for seconds in vars(self).values())
        calls = self.break_even
        verdict = "never, since it is no quicker" if calls is None else f"after {calls:,} call{'s' * (calls != 1)}"
        return (
            f"compiling: trace {trace}, rewrite {rewrite}, generate {generate}\n"
            f"a call: {before} before, {after} after\n"
            f"break-even: {verdict}"
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation:
    """The answer of `explain`. Costs are estimates in nanoseconds. `code` is empty if the function runs as written."""

    steps: tuple[Step, ...] = ()
    declined: tuple[Declined, ...] = ()
    cost_before: float | None = None
    cost_after: float | None = None
    notes: tuple[str, ...] = ()
    code: str = ""
    timing: Timing | None = None

    def __str__(self) -> str:
        lines = list(self.notes)
        if self.code:
            lines += _section("rules fired", self.steps) + _section("rules declined", self.declined)
        if self.cost_before is not None and self.cost_after is not None:
            lines.append(f"estimated cost: {duration(self.cost_before)} before, {duration(self.cost_after)} after")
        lines += [str(self.timing)] if self.timing else []
        return "\n".join([*lines, "", self.code]).rstrip()

    __repr__ = __str__

    def __contains__(self, text: str) -> bool:
        return text in str(self)


def _section(title: str, items: tuple[Any, ...]) -> list[str]:
    more = [f"  and {len(items) - _MOST_SHOWN} more"] * (len(items) > _MOST_SHOWN)
    return [f"{title}:{'' if items else ' none'}", *(f"  {item}" for item in items[:_MOST_SHOWN]), *more]


def explain_call(staged: Staged, args: tuple[Any, ...], kwargs: dict[str, Any], measure: bool) -> Explanation:
    if staged.is_for_jax(args, kwargs):
        return _explain_jax_call(staged, args, kwargs, measure)
    try:
        compiled = staged.compile(args, kwargs)
    except Untraceable as failure:
        if failure.error is not None:
            # If the call itself is at fault, let it say so in its own words.
            (staged.function if staged.transform is None else staged)(*args, **kwargs)
        return Explanation(notes=(describe(staged.function, failure),))
    timing = None
    if measure:
        # Whole calls are timed, since at small sizes finding the compiled code is much of the cost.
        staged.compiled(*args, **kwargs)
        before, after = _medians(partial(staged.unoptimised(), *args, **kwargs), partial(staged, *args, **kwargs))
        timing = Timing(**compiled.seconds, before=before, after=after)
    result = compiled.rewriting
    if result is None:
        return Explanation(notes=tuple(compiled.notes), code=compiled.source, timing=timing)
    return Explanation(
        steps=result.steps,
        declined=result.declined,
        cost_before=result.cost_before,
        cost_after=result.cost_after,
        notes=tuple(compiled.notes),
        code=compiled.source,
        timing=timing,
    )


def _explain_jax_call(staged: Staged, args: tuple[Any, ...], kwargs: dict[str, Any], measure: bool) -> Explanation:
    """The code is the rewritten jaxpr. Both forms are timed under `jit`."""
    try:
        call = staged.jax_call(args, kwargs)
    except (Untraceable, Exception) as failure:
        staged.function(*args, **kwargs)
        return Explanation(notes=(describe(staged.function, failure),))
    start = perf_counter()
    code, timing = call.code(), None
    if measure:
        generate = perf_counter() - start
        before, after = _medians(*call.jitted())
        timing = Timing(**call.seconds, generate=generate, before=before, after=after)
    cost_before, cost_after = call.costs()
    return Explanation(
        steps=tuple(call.steps), cost_before=cost_before, cost_after=cost_after, code=code, timing=timing
    )


def _medians(*calls: Callable[[], Any]) -> list[float]:
    """The median time of each call, taken in turn so that they meet the same noise. The first round warms up."""
    times: list[list[float]] = [[] for _ in calls]
    end = perf_counter() + _SECONDS_OF_TIMING
    while len(times[0]) < 4 or perf_counter() < end:
        for call, own in zip(calls, times, strict=True):
            start = perf_counter()
            call()
            own.append(perf_counter() - start)
    return [median(own[1:]) for own in times]
