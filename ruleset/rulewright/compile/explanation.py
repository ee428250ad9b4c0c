"""What compiling a function does, and whether it pays."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from rulewright.compile.pipeline import Compiled
from rulewright.compile.staged import Staged, describe, has_pieces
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
        compiled = staged.variants.compile(args, kwargs, staged.manner()._replace(spare=math.inf))
    except Untraceable as failure:
        return _explain_refusal(staged, failure, args, kwargs)
    explanation = _explained([compiled])
    if compiled.too_long and compiled.too_long.seconds > staged.manner().spare:
        how = "in pieces" if has_pieces(staged.function, compiled.too_long) else "as written"
        note = describe(
            staged.function, compiled.too_long, f"{how} until its calls have taken long enough to repay this code"
        )
        explanation = replace(explanation, notes=(note, *explanation.notes))
    if measure and (compiled.commits or compiled.draws):
        return replace(explanation, notes=(*explanation.notes, "it was not timed, since each call has effects"))
    if measure:
        # Whole calls are timed, since at small sizes finding the compiled code is much of the cost.
        staged.compiled(*args, **kwargs)
        before, after = _medians(partial(staged.unoptimised(), *args, **kwargs), partial(staged, *args, **kwargs))
        return replace(explanation, timing=Timing(**compiled.seconds, before=before, after=after))
    return explanation


def _explained(parts: Sequence[Compiled]) -> Explanation:
    results = [part.rewriting for part in parts if part.rewriting]
    return Explanation(
        steps=tuple(step for result in results for step in result.steps),
        declined=tuple(each for result in results for each in result.declined),
        cost_before=sum(result.cost_before for result in results) if results else None,
        cost_after=sum(result.cost_after for result in results) if results else None,
        notes=tuple(note for part in parts for note in part.notes),
        code="\n".join(part.source for part in parts),
    )


def _explain_refusal(
    staged: Staged, failure: Untraceable, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Explanation:
    function = staged.function
    if failure.error is not None:
        if failure.follows_effects:
            raise failure.error
        # If the call itself is at fault, let it say so in its own words.
        (function if staged.transform is None else staged)(*args, **kwargs)
    if staged.transform is not None or not has_pieces(function, failure):
        return Explanation(notes=(describe(function, failure),))
    pieces, notes = staged.pieces(args, kwargs), []
    if pieces is None:
        from rulewright.compile.pieces.rehearsal import rehearse

        pieces = staged.new_pieces(failure)
        rehearse(pieces, function, args, kwargs)
        notes = ["what needs the result of such a step is compiled when a call reaches it, and shown after that"]
    found = list(pieces.compiled())
    if not found:
        how = "as written, but for any piece that is found to pay" if notes else "as written"
        too_small = ["no piece around that would save anything at these sizes"] * (pieces.any_traced and not notes)
        return Explanation(notes=(describe(function, failure, how), *too_small, *notes))
    explanation = _explained([replace(code, source=f"# {_lines(nodes)}\n{code.source}") for nodes, code in found])
    return replace(explanation, notes=(describe(function, failure, "in pieces"), *notes, *explanation.notes))


def _lines(nodes: Sequence[ast.stmt | ast.expr]) -> str:
    first, last = nodes[0].lineno, nodes[-1].end_lineno
    return f"line {first}" if first == last else f"lines {first} to {last}"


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
    return [float(np.median(own[1:])) for own in times]
