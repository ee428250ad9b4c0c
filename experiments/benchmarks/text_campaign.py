"""Generated rules that NumPy, running their text, shows to be false, put to the parser and the provers."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from itertools import count

from experiments.harness import Bench
from experiments.text.campaign import Outcome, examine_all
from experiments.text.generate import draft
from rulewright_verify.workers import Lost, Pool, cores

HEAVY = True
WANTED = 20_000
# Seeds for one task. Fewer would spend more on messages, and more would lose more to a solver that hangs.
_BATCH = 10
# Seconds for one task, which as a rule takes a fifth of one. A worker's first may have to import torch.
_HARD_STOP = 10.0
_REPORT_EVERY = 2_000


def run(bench: Bench) -> None:
    wanted, started = bench.pick(WANTED, quick=100), time.monotonic()
    # Texts that are read as one rule count once.
    false: dict[str, Outcome] = {}
    false_proofs: list[Outcome] = []
    counts = Counter[tuple[str, str]]()
    crashes = 0

    def batches() -> Iterator[range]:
        for first in count(0, _BATCH):
            if len(false) >= wanted:
                return
            yield range(first, first + _BATCH)

    with Pool(cores()) as pool:
        for at, result in pool.completed(examine_all, batches(), timeout=_HARD_STOP):
            outcomes = (result.interim or []) if isinstance(result, Lost) else result
            if isinstance(result, Lost):
                crashes += result.cause != "timeout"
                bench.record("lost", rule=str(draft(at * _BATCH + len(outcomes))), why=result.detail)
            for outcome in outcomes:
                counts[outcome.truth, outcome.proof] += 1
                if outcome.false_proof:
                    false_proofs.append(outcome)
                    bench.record("false_proofs", rule=outcome.text, fails_at=outcome.finding.example)
                    print(f"  FALSE PROOF: {outcome.text}", flush=True)
                if outcome.finding.kind and outcome.id not in false:
                    false[outcome.id] = outcome
                    if len(false) % _REPORT_EVERY == 0:
                        print(f"  {len(false)} false rules, {len(false_proofs)} false proofs", flush=True)
    for (truth, proof), texts in sorted(counts.items()):
        bench.record("counts", judge=truth, prover=proof, texts=texts)
    in_value = sum(outcome.truth == "value" for outcome in false.values())
    controls = counts["unrefuted", "proved"] + counts["unrefuted", "open"]
    proved = 100 * counts["unrefuted", "proved"] / controls if controls else None
    bench.target("distinct false rules", len(false), at_least=wanted)
    bench.target("false rules that differ in value alone", 100 * in_value / len(false), at_least=50, unit="%")
    bench.target("unrefuted rules that the same effort proves", proved, at_least=75, unit="%")
    bench.target("false rules about any axes", sum(each.about_axes for each in false.values()), at_least=wanted // 20)
    bench.target("false proofs", len(false_proofs), equals=0)
    bench.target("rules that crashed the judge, the parser or a prover", crashes, equals=0)
    bench.target("time", (time.monotonic() - started) / 60, at_most=8, unit="min")
