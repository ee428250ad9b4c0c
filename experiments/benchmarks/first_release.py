"""This checkout beside the first release: the same tasks, timed in turns by a process of each."""

from __future__ import annotations

import json
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from experiments.harness import ROOT, Bench, geometric_mean
from experiments.harness.release import environment_of, first_release

HEAVY = True
# A task is timed for this many rounds, or for the fewest once it has taken these seconds.
_ROUNDS, _FEWEST_ROUNDS, _SECONDS = 15, 3, 2.0
_MOST, _MOST_FOR_ALGORITHMS = 1.10, 1.05


def run(bench: Bench) -> None:
    ratios = defaultdict(list)
    with first_release() as release, ExitStack() as stack:
        if release is None:
            bench.skip("the first release", "its commit is not in this clone")
            return
        workers = [stack.enter_context(_worker(tree)) for tree in (release, ROOT)]
        tasks, _ = (json.loads(_answer(worker)) for worker in workers)
        for at, (group, name) in list(enumerate(tasks))[bench.pick(slice(None), quick=slice(0, 90, 12))]:
            before, after, ratio = _in_turns(workers, at)
            bench.record("times", group=group, task=name, release_s=before, now_s=after, ratio=ratio)
            ratios[group].append(ratio)
    for group, found in ratios.items():
        mean = geometric_mean(found)
        bench.record("groups", group=group, tasks=len(found), ratio=mean, least=min(found), most=max(found))
        most = _MOST_FOR_ALGORITHMS if group.startswith("running the algorithms") else _MOST
        bench.target(f"{group}: time over the release's", mean, at_most=most, unit="x")


def _worker(tree: Path) -> subprocess.Popen[str]:
    command, pipe = [sys.executable, "-m", "experiments.workloads.public"], subprocess.PIPE
    return subprocess.Popen(command, env=environment_of(tree), stdin=pipe, stdout=pipe, text=True)


def _answer(worker: subprocess.Popen[str], task: int | None = None) -> str:
    assert worker.stdin and worker.stdout
    if task is not None:
        print(task, file=worker.stdin, flush=True)
    line: str = worker.stdout.readline()
    return line


def _in_turns(workers: list[subprocess.Popen[str]], task: int) -> tuple[float, float, float]:
    """The median seconds of the release and of this checkout, and the median of their ratio within a round."""
    rounds: list[list[float]] = []
    while len(rounds) < _FEWEST_ROUNDS or (len(rounds) < _ROUNDS and sum(map(sum, rounds)) < _SECONDS):
        order = -1 if len(rounds) % 2 else 1
        rounds.append([float(_answer(worker, task)) for worker in workers[::order]][::order])
    before, after = zip(*rounds, strict=True)
    return median(before), median(after), median(now / release for release, now in rounds)
