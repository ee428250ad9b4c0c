"""Which rules earn their matching time: what each takes to match, and what is lost without it."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import rulewright as rw
from experiments.harness import Bench
from experiments.workloads.suite import SUITE
from rulewright.rewrite.match import RuleMatcher
from rulewright.rewrite.offers import DEFAULTS, Offer


@contextmanager
def _stopwatch() -> Iterator[dict[str, float]]:
    """Seconds spent in each rule's pattern. The rewriter does not time itself, so its matcher is wrapped."""
    owners: dict[int, str] = {}
    spent: dict[str, float] = defaultdict(float)
    make_use, find_matches = Offer.use, RuleMatcher.matches

    def use(offer: Offer, *args: Any) -> Any:
        if found := make_use(offer, *args):
            owners[id(found.pattern)] = offer.name
        return found

    def matches(pattern: RuleMatcher, *args: Any) -> Any:
        start = time.perf_counter()
        found = find_matches(pattern, *args)
        spent[owners[id(pattern)]] += time.perf_counter() - start
        return found

    with patch.object(Offer, "use", use), patch.object(RuleMatcher, "matches", matches):
        yield spent


def run(bench: Bench) -> None:
    n, graphs = bench.pick(400, quick=100), []
    for function, inputs in bench.pick(list(SUITE.values()), quick=list(SUITE.values())[::4]):
        graphs.append(rw.optimize(function).compiled(*inputs(bench.rng(), n)).traced)  # type: ignore[attr-defined]
    with _stopwatch() as matching:
        rewriter = rw.Rewriter()
        results = [rewriter.rewrite(graph) for graph in graphs]
    fired = Counter(step.rule for result in results for step in result.steps)
    for rule in (rule for name in DEFAULTS for rule in rw.load(name).ruleset.rules):
        lost = 0.0
        if fired[rule.name]:
            without = rw.Rewriter(disable=[rule.name])
            for graph, result in zip(graphs, results, strict=True):
                if any(step.rule == rule.name for step in result.steps):
                    lost += without.rewrite(graph).cost_after - result.cost_after
        row = {"fired": fired[rule.name], "matching_s": matching[rule.name], "estimated_saving_s": lost * 1e-9}
        bench.record("rules", rule=rule.name, n=n, **row)
    print(f"  {len(fired)} rules fired; matching took {sum(matching.values()) * 1e3:.0f} ms in all")
