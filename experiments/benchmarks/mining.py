"""Mining Ruler's six tasks beside cvc5: the time of one job with its proofs, and the number of equations."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from experiments.harness import Bench, geometric_mean, interleave_fresh
from experiments.workloads.cvc5_rules import count_rules, finishes_within
from rulewright_miner import mine

MOST_EQUATIONS = {("bool", 2): 20, ("bool", 3): 28, ("bv4", 2): 44, ("bv4", 3): 240, ("bv32", 2): 42, ("bv32", 3): 169}
RACED = (("bool", 3), ("bv4", 2), ("bv32", 2))
HARDEST, PATIENCE = ("bv4", 3), 20


def run(bench: Bench) -> None:
    has_peer, ratios = bench.peer("cvc5") is not None, []
    with tempfile.TemporaryDirectory() as folder:
        ours = partial(mine, out=Path(folder, "mined.rules"))
        # Start-up is not timed, for either tool: this loads every module and the solver.
        ours("bv32", 1)
        if has_peer:
            count_rules("bool", 1)
        for task in bench.pick(list(MOST_EQUATIONS), quick=[("bool", 2), ("bv4", 2)]):
            tools: dict[str, Callable[..., Any]] = {"rulewright": ours}
            tools |= {"cvc5": count_rules} if has_peer and task in RACED else {}
            seconds = _measure(bench, task, tools)
            if "cvc5" in seconds:
                ratios.append(seconds["cvc5"] / seconds["rulewright"])
                bench.target(f"speed-up over cvc5 on {task[0]} {task[1]}", ratios[-1], at_least=5, unit="x")
            if has_peer and task == HARDEST:
                _wait_for_cvc5(bench, math.ceil(PATIENCE * seconds["rulewright"]))
    if len(ratios) == len(RACED):
        bench.target("speed-up over cvc5, geometric mean", geometric_mean(ratios), at_least=50, unit="x")


def _measure(bench: Bench, task: tuple[str, int], tools: dict[str, Callable[..., Any]]) -> dict[str, float]:
    """The median time of each tool, by the clock, since our solver runs in a worker.

    Their rules differ, so there is no result to compare.
    """
    makers = {name: partial(partial, tool, *task) for name, tool in tools.items()}
    runs = interleave_fresh(makers, clock="wall", repeats=bench.pick(3, quick=1))
    labels, mined = {"preset": task[0], "size": task[1]}, runs["rulewright"][0]
    counts = {"rules": len(mined.ruleset.rules), "undecided": len(mined.undecided), "terms": mined.terms}
    for name, (result, timing) in runs.items():
        found = counts if result is mined else {"rules": result}
        bench.record("tasks", **labels, contender=name, **found, **timing.columns(), finished=True)
    for stage, spent in mined.stages.items():
        bench.record("stages", **labels, stage=stage, cpu_s=spent, shared_s=mined.shared.get(stage, 0))
    bench.target(f"equations on {task[0]} {task[1]}", counts["rules"], at_most=MOST_EQUATIONS[task])
    return {name: timing.median for name, (_, timing) in runs.items()}


def _wait_for_cvc5(bench: Bench, seconds: int) -> None:
    preset, size = HARDEST
    finished = finishes_within(preset, size, seconds)
    bench.record("tasks", preset=preset, size=size, contender="cvc5", median_s=seconds, finished=finished)
    bench.target(f"cvc5 runs that finish {preset} {size} in {PATIENCE} times our time", int(finished), equals=0)
