"""Textbook algorithms as written and under rw.optimize, from tiny sizes up, with the time to compile each."""

from __future__ import annotations

from functools import partial
from statistics import median

import numpy as np

import rulewright as rw
from experiments.harness import Bench, geometric_mean
from experiments.workloads.textbook import ALGORITHMS

_SLACK, _SLACK_SECONDS = 1.05, 10e-6


def run(bench: Bench) -> None:
    # Rules are read once in a process, when a function first calls for them. That is reported apart.
    first = ALGORITHMS["ALS"]
    _, seconds = bench.once(lambda: rw.explain(first.function, *first.inputs(bench.rng(), 16)))
    bench.record("startup", what="imports and the first compilation", seconds=seconds)
    compiling, used = [], []
    for n in bench.pick((16, 100, 1000), quick=(16, 200)):
        gains = []
        for name, (function, inputs) in ALGORITHMS.items():
            args, fast = inputs(bench.rng(), n), rw.optimize(function)
            compiled, seconds = bench.once(partial(fast.compiled, *args))  # type: ignore[attr-defined]
            bench.record("compile", workload=name, n=n, seconds=seconds, **compiled.seconds)
            compiling.append(seconds)
            times = bench.compare(
                {"numpy": partial(function, *args), "rulewright": partial(fast, *args)}, workload=name, n=n
            )
            before, after = times["numpy"].median, times["rulewright"].median
            gains.append(before / after)
            used.append(after / (_SLACK * before + _SLACK_SECONDS))
        bench.record("gain", n=n, geometric_mean=geometric_mean(gains), least=min(gains), most=max(gains))
    bench.target("worst time over as written plus 5% and 10 us", max(used), at_most=1, unit="x")
    bench.target("median time to compile", 1e3 * median(compiling), at_most=100, unit="ms")

    x = bench.rng().normal(size=4)
    calls = {"numpy": partial(np.add, x, x[::-1]), "rulewright": partial(rw.optimize(lambda a, b: a + b), x, x[::-1])}
    times = bench.compare(calls, table="overhead", workload="a + b")
    bench.target(
        "overhead of a call", 1e6 * (times["rulewright"].median - times["numpy"].median), at_most=10, unit="us"
    )
