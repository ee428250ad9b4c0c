"""Mining four presets beside the first release, in turns, with one job and with all proofs and evidence."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from statistics import median

from experiments.harness import ROOT, Bench, geometric_mean
from experiments.harness.release import environment_of, first_release

HEAVY = True
# Each task, with its rounds.
_TASKS = {("bv4", 3): 3, ("bv32", 3): 1, ("elementwise", 2): 1, ("linalg", 3): 1}
# The first call loads every module and the solver.
_TIMED = """
import sys
from rulewright_miner import mine
mine("bv32", 1)
mined = mine(sys.argv[1], int(sys.argv[2]))
print(mined.seconds, len(mined.ruleset.rules))
"""


def _mine(tree: Path, preset: str, size: int) -> tuple[float, int]:
    command = [sys.executable, "-c", _TIMED, preset, str(size)]
    seconds, rules = subprocess.check_output(command, env=environment_of(tree), text=True).split()
    return float(seconds), int(rules)


def run(bench: Bench) -> None:
    ratios = []
    with first_release() as release:
        if release is None:
            bench.skip("the first release", "its commit is not in this clone")
            return
        for (preset, size), count in bench.pick(_TASKS, quick={("bv4", 2): 1}).items():
            rounds = [[_mine(tree, preset, size) for tree in (release, ROOT)] for _ in range(count)]
            before, after = (median(seconds for seconds, _ in runs) for runs in zip(*rounds, strict=True))
            counts = {"release_rules": rounds[0][0][1], "rules": rounds[0][1][1]}
            ratios.append(before / after)
            bench.record("tasks", task=f"{preset} {size}", release_s=before, now_s=after, speedup=ratios[-1], **counts)
    bench.target("speed-up over the first release, geometric mean", geometric_mean(ratios), at_least=2.5, unit="x")
