"""Tasks that use only the public interface, so that any release can run them.

As a program it prints their names, and then the seconds that each task named on its input takes.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

import rulewright as rw
from experiments.workloads.derivatives import PROBLEMS, Problem
from experiments.workloads.textbook import ALGORITHMS, Workload, expressions
from rulewright_miner import mine
from rulewright_verify import verify

Task = Callable[[], float]
CORPUS = Path(__file__).parents[2] / "tests" / "corpus"
MINED = [("bool", 3), ("bv4", 2), ("bv32", 2), ("rational", 2), ("elementwise", 2), ("linalg", 1)]
# A quick call is repeated for about this many seconds, so that the clock's grain does not show.
_SAMPLE = 0.02
# One rule of the corpus in this many is verified.
_EVERY = 8
_FIRST_CALL = "import numpy as np, rulewright as rw; rw.optimize(lambda A, v: A @ A @ v)(np.eye(99), np.ones(99))"


def once(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def first_call(make: Callable[[], Callable[[], Any]]) -> float:
    return once(make())


def repeated(make: Callable[[], Callable[[], Any]]) -> Task:
    """The time of a call that is compiled already."""

    @cache
    def ready() -> tuple[Callable[[], Any], int]:
        call = make()
        call()
        return call, max(round(_SAMPLE / once(call)), 1)

    return lambda: timeit.timeit(ready()[0], number=ready()[1]) / ready()[1]


def optimised(workload: Workload, n: int) -> Callable[[], Any]:
    return partial(rw.optimize(workload.function), *workload.inputs(np.random.default_rng(0), n))


def compiled_afresh(workload: Workload) -> Task:
    sizes = count(40)
    return lambda: once(optimised(workload, next(sizes)))


def derivative(problem: Problem, kind: str) -> Callable[[], Any]:
    loss, argnums = partial(problem.loss, np), tuple(range(problem.wrt))
    if kind == "hvp":
        return partial(rw.hvp(loss, argnums), *problem.arguments, problem.directions(kind))
    return partial(rw.grad(loss, argnums) if kind == "gradient" else rw.hessian(loss), *problem.arguments)


def verified(path: Path) -> None:
    for rule in rw.load(path).ruleset.rules[::_EVERY]:
        verify(rule)


def mined(preset: str, size: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        mine(preset, size, out=Path(folder, "mined.rules"))


def rewriting(length: int) -> Task:
    rewriter, sizes = rw.Rewriter(), count(60)

    def task() -> float:
        size = next(sizes)
        steps = " + ".join(f"abs(exp(--(tanh(x * {at + 2}) * 1 + w)))" for at in range(length))
        term = rw.parse_expression(f"{steps} for x[{size}, 64], w[{size}, 64] in float32").term
        return once(partial(rewriter.rewrite, [term]))

    return task


def tasks() -> Iterator[tuple[str, str, Task]]:
    """Each task, after its group and its name."""
    for name, workload in ALGORITHMS.items():
        for n in (16, 100, 1000):
            yield f"running the algorithms, n = {n}", name, repeated(partial(optimised, workload, n))
        yield "compiling the algorithms", name, compiled_afresh(workload)
    for name, workload in expressions().items():
        yield "running the expressions", name, repeated(partial(optimised, workload, 1500))
    for problem in (make(np.random.default_rng(0), 1.0) for make in PROBLEMS):
        for kind in problem.kinds:
            make = partial(derivative, problem, kind)
            yield "running derivatives", f"{problem.name} {kind}", repeated(make)
            yield "first call of a derivative", f"{problem.name} {kind}", partial(first_call, make)
    for name in ("engines-hold", "engines-fail", "xla-hold", "traps-hold", "traps-fail"):
        yield "verifying", name, partial(once, partial(verified, CORPUS / f"{name}.rules"))
    for preset, size in MINED:
        yield "mining", f"{preset} {size}", partial(once, partial(mined, preset, size))
    yield "rewriting", "a long sum", rewriting(500)
    start = partial(subprocess.run, [sys.executable, "-c", _FIRST_CALL], check=True)
    yield "starting", "a new process to its first result", partial(once, start)


if __name__ == "__main__":
    known = list(tasks())
    print(json.dumps([(group, name) for group, name, _ in known]), flush=True)
    for line in sys.stdin:
        print(known[int(line)][2](), flush=True)
