"""Programs with inverses and structured matrices, against an expert's forms; and Linnea's application problems."""

from __future__ import annotations

from functools import partial

import rulewright as rw
from experiments.harness import Bench, geometric_mean
from experiments.workloads.applications import APPLICATIONS, LINNEA, arguments
from experiments.workloads.programs import GROUPS, PROGRAMS, RISKY


def run(bench: Bench) -> None:
    _against_experts(bench)
    _applications(bench)


def _against_experts(bench: Bench) -> None:
    names = [name for name, group in GROUPS.items() if group in ("inverse", "structure")]
    ratios = []
    for name in bench.pick(names, quick=names[::5]):
        written, expert, make = PROGRAMS[name]
        args, fast = make(), rw.optimize(written, risky=name in RISKY)
        _, seconds = bench.once(partial(fast.compiled, *args))  # type: ignore[attr-defined]
        bench.record("compile", workload=name, seconds=seconds)
        forms = {"numpy": written, "rulewright": fast, "expert": expert}
        times = bench.compare(
            {form: partial(each, *args) for form, each in forms.items()}, workload=name, risky=name in RISKY
        )
        ratios.append(times["rulewright"].median / times["expert"].median)
    bench.target("time over the expert's, geometric mean", geometric_mean(ratios), at_most=1.4, unit="x")
    bench.target("time over the expert's, worst", max(ratios), at_most=3, unit="x")


def _applications(bench: Bench) -> None:
    for n in bench.pick((96, 800), quick=(96,)):
        gains: dict[str, list[float]] = {"linnea": [], "other": []}
        for name in bench.pick(list(APPLICATIONS), quick=list(APPLICATIONS)[::6]):
            written, args = APPLICATIONS[name], arguments(name, bench.rng(), n)
            forms = {"numpy": partial(written, *args), "rulewright": partial(rw.optimize(written), *args)}
            source = "linnea" if name in LINNEA else "other"
            times = bench.compare(forms, table="applications", workload=name, source=source, n=n)
            gains[source].append(times["numpy"].median / times["rulewright"].median)
        for source, found in gains.items():
            spread = {"geometric_mean": geometric_mean(found), "least": min(found), "most": max(found)}
            bench.record("gain", source=source, n=n, count=len(found), **spread)
