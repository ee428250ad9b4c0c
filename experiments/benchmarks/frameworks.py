"""The workloads under `jax.jit` and under Inductor, alone and after our rewriting."""

from __future__ import annotations

from functools import partial
from typing import Any

import rulewright as rw
from experiments.harness import Bench, geometric_mean
from experiments.workloads.suite import SUITE, for_jax, for_torch

HEAVY = True


def _under_jax(jax: Any, name: str, args: tuple[Any, ...]) -> dict[str, Any]:
    function, placed = for_jax(name, jax.numpy), [jax.device_put(arg) for arg in args]
    forms = {"alone": function, "rulewright": rw.optimize(function)}
    return {form: partial(jax.jit(each), *placed) for form, each in forms.items()}


def _under_torch(torch: Any, name: str, args: tuple[Any, ...]) -> dict[str, Any]:
    torch.set_num_threads(1)
    function, placed = for_torch(name), [torch.from_numpy(arg) for arg in args]
    forms = {"alone": "inductor", "rulewright": "rulewright"}
    compile = partial(torch.compile, function, fullgraph=True, dynamic=False)
    return {form: partial(compile(backend=backend), *placed) for form, backend in forms.items()}


def run(bench: Bench) -> None:
    for framework, contenders in (("jax", _under_jax), ("torch", _under_torch)):
        if not (module := bench.peer(framework)):
            continue
        gains = []
        for name in bench.pick(list(SUITE), quick=list(SUITE)[4:5]):
            calls = contenders(module, name, SUITE[name].inputs(bench.rng(), bench.pick(1000, quick=100)))
            first = {f"{form}_s": bench.once(call)[1] for form, call in calls.items()}
            bench.record("first_call", framework=framework, workload=name, **first)
            times = bench.compare(calls, framework=framework, workload=name)
            gains.append(times["alone"].median / times["rulewright"].median)
        bench.target(f"speed-up under {framework}, geometric mean", geometric_mean(gains), at_least=4, unit="x")
        bench.target(f"speed-up under {framework}, least", min(gains), at_least=1 / 1.05, unit="x")
