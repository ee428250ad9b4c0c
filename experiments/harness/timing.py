"""Interleaved, repeated timing, and its summary."""

from __future__ import annotations

import gc
import math
import random
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

Clock = Literal["wall", "cpu"]
CLOCKS: dict[Clock, Callable[[], float]] = {"wall": time.perf_counter, "cpu": time.process_time}

# A sample repeats a quick call until it lasts this long, so that the clock's grain does not show.
_SAMPLE_SECONDS = 0.002
_MOST_ROUNDS = 101


class Timing(NamedTuple):
    """Seconds a call: the median of `repeats` samples, and its 95% interval (their range, under six samples)."""

    median: float
    low: float
    high: float
    repeats: int

    def columns(self) -> dict[str, float]:
        return {"median_s": self.median, "low_s": self.low, "high_s": self.high, "repeats": self.repeats}


def summarise(samples: Sequence[float]) -> Timing:
    """The median with an interval from order statistics, which assumes nothing about the distribution."""
    ordered, count = sorted(samples), len(samples)
    outside, ways = 0, 1
    while 40 * (ways := ways + math.comb(count, outside + 1)) <= 2**count:
        outside += 1
    return Timing(statistics.median(ordered), ordered[outside], ordered[-1 - outside], count)


def geometric_mean(values: Iterable[float]) -> float:
    return statistics.geometric_mean(values)


def finished(result: Any) -> Any:
    """The result once it is computed: JAX returns before that."""
    if type(result) in (tuple, list):
        for each in result:
            finished(each)
    elif hasattr(result, "block_until_ready"):
        result.block_until_ready()
    return result


def interleave(
    contenders: Mapping[str, Callable[[], Any]], *, clock: Clock, seconds: float, repeats: int
) -> dict[str, Timing]:
    """Time each contender once a round, in shuffled order, for `repeats` rounds and then until `seconds` are spent."""
    now, shuffler = CLOCKS[clock], random.Random(0)
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    loops = dict.fromkeys(contenders, 1)
    deadline, rounds = now() + seconds, 0
    while rounds < repeats or (rounds < _MOST_ROUNDS and now() < deadline):
        for name in shuffler.sample(list(contenders), len(contenders)):
            while (spent := _sample(contenders[name], loops[name], now)) < _SAMPLE_SECONDS:
                loops[name] = math.ceil(loops[name] * min(100, 1.5 * _SAMPLE_SECONDS / max(spent, 1e-9)))
            samples[name].append(spent / loops[name])
        rounds += 1
    return {name: summarise(each) for name, each in samples.items()}


def interleave_fresh(
    makers: Mapping[str, Callable[[], Callable[[], Any]]], *, clock: Clock, repeats: int
) -> dict[str, tuple[Any, Timing]]:
    """Like `interleave`, for long calls that use up their input: each sample times a call that its maker has just made.

    The collector stays on, since it is part of what such a call costs. The last result of each comes with its timing.
    """
    now, shuffler = CLOCKS[clock], random.Random(0)
    samples: dict[str, list[float]] = {name: [] for name in makers}
    results: dict[str, Any] = {}
    for _ in range(repeats):
        for name in shuffler.sample(list(makers), len(makers)):
            # A result that is still alive would make the next run look quicker, where terms are interned.
            results.pop(name, None)
            call = makers[name]()
            gc.collect()
            start = now()
            results[name] = call()
            samples[name].append(now() - start)
    return {name: (results[name], summarise(each)) for name, each in samples.items()}


def _sample(call: Callable[[], Any], loops: int, now: Callable[[], float]) -> float:
    # One contender's garbage must not be collected on another's time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        start = now()
        for _ in range(loops):
            finished(call())
        return now() - start
    finally:
        if collecting:
            gc.enable()
