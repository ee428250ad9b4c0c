"""What rewriting inverses and factors does to the error, at condition numbers from 1e2 to 1e12."""

from __future__ import annotations

import numpy as np

import rulewright as rw
from experiments.harness import Bench
from experiments.harness.extended import error, is_available, precisely
from experiments.workloads.applications import APPLICATIONS, arguments

# float32 has no digit left at the larger ones.
_CONDITIONS = {"float64": (1e2, 1e4, 1e6, 1e8, 1e10, 1e12), "float32": (1e2, 1e4)}


def run(bench: Bench) -> None:
    if not is_available():
        bench.skip("all", "np.longdouble is no wider than float64 here")
        return
    n, worst = bench.pick(128, quick=96), 0.0
    for name in bench.pick(list(APPLICATIONS), quick=list(APPLICATIONS)[::6]):
        function, fast = APPLICATIONS[name], rw.optimize(APPLICATIONS[name])
        for dtype, conditions in _CONDITIONS.items():
            for condition in bench.pick(conditions, quick=conditions[::5]):
                errors = []
                for seed in range(bench.pick(7, quick=4)):
                    args = [arg.astype(dtype) for arg in arguments(name, bench.rng(seed), n, condition)]
                    truth = precisely(function, *args)
                    errors.append([error(form(*args), truth) for form in (function, fast)])
                # An error of less than one rounding is luck.
                written, rewritten = np.sqrt(np.mean(np.square(errors), axis=0)).clip(np.finfo(dtype).eps).tolist()
                labels = {"workload": name, "n": n, "dtype": dtype, "condition": condition}
                bench.record("errors", **labels, numpy=written, rulewright=rewritten, ratio=rewritten / written)
                worst = max(worst, rewritten / written)
    bench.target("worst error over that of the formula as written", worst, at_most=10, unit="x")
