"""Mining, minimising and proving bv4 at size 4, and how much of that work more workers could share."""

from __future__ import annotations

import tempfile
from pathlib import Path

from experiments.harness import Bench, call_in_child
from rulewright_miner import mine

HEAVY = True
WORKERS = 100


def _mine(size: int) -> tuple[dict[str, int], dict[str, float], dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        mined = mine("bv4", size, out=Path(folder, "bv4.rules"))
    counts = {"rules": len(mined.ruleset.rules), "undecided": len(mined.undecided), "terms": mined.terms}
    return counts, dict(mined.stages), dict(mined.shared)


def run(bench: Bench) -> None:
    size = bench.pick(4, quick=3)
    (counts, stages, shared), child = call_in_child(_mine, size, timeout=3600)
    total, serial = sum(stages.values()), sum(stages.values()) - sum(shared.values())
    bound = total / (serial + (total - serial) / WORKERS)
    measured = {"cpu_s": child.cpu_seconds, "peak_bytes": child.peak_bytes, "speed_up_bound_100_workers": bound}
    bench.record("runs", preset="bv4", size=size, **counts, **measured)
    for stage, seconds in stages.items():
        bench.record("stages", preset="bv4", size=size, stage=stage, cpu_s=seconds, shared_s=shared.get(stage, 0))
    print(f"  {counts}; {WORKERS} workers could make it at most {bound:.1f} times faster")
    bench.target(f"bv4 {size}: the most that {WORKERS} workers could gain", bound, at_least=15, unit="x")
    bench.target(f"bv4 {size} mined, minimised and proved", child.cpu_seconds, at_most=600, unit="s")
    bench.target(f"bv4 {size} peak memory", child.peak_bytes and child.peak_bytes / 1e9, at_most=2, unit="GB")
