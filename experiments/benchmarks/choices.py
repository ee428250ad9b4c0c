"""What the search strategy, the source of the rules and their number each cost in compile time and gain in run time."""

from __future__ import annotations

import random
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import rulewright as rw
from experiments.harness import Bench, geometric_mean
from experiments.workloads.suite import SUITE
from rulewright.rewrite.offers import DEFAULTS
from rulewright.rules.store import LockedRuleset

_MINED = ("elementwise", "linalg", "matrices", "centring")
_WRITTEN = ("algebra", "inverses", "factors")
_ENGINES = ("systemml", "xla", "mindspore", "aegir", "neureka", "onnxruntime")
_SHARES = (0.125, 0.25, 0.5)
_COMPILATIONS = 3


def _share_of(locked: LockedRuleset, share: float) -> LockedRuleset:
    """Some of the rules, in their order. A smaller share lies within a larger one."""
    rules = locked.ruleset.rules
    chosen = sorted(random.Random(0).sample(range(len(rules)), len(rules))[: round(share * len(rules))])
    return replace(locked, ruleset=replace(locked.ruleset, rules=tuple(rules[at] for at in chosen)))


def _settings() -> dict[str, tuple[list[LockedRuleset], list[rw.Phase] | None]]:
    written, mined, engines, default = ([*map(rw.load, names)] for names in (_WRITTEN, _MINED, _ENGINES, DEFAULTS))
    return {
        "no rules": ([], None),
        "greedy": (default, [rw.Phase("fixed-point")]),
        "default": (default, None),
        "hand-written": (written, None),
        "mined": (mined, None),
        "engines": (engines, None),
        "everything": ([*written, *mined, *engines], None),
        **{f"{share:.1%} of algebra": ([_share_of(written[0], share)], None) for share in _SHARES},
    }


def _rewriting_seconds(rewriter: rw.Rewriter, compiled: Any, bench: Bench) -> float:
    """With the rules already read and indexed, as they are for every function after the first."""
    rewriter.rewrite(compiled.traced)
    return median(bench.once(partial(rewriter.rewrite, compiled.traced))[1] for _ in range(_COMPILATIONS))


def run(bench: Bench) -> None:
    settings, n = _settings(), bench.pick(400, quick=100)
    rewriters = {name: rw.Rewriter(rules, phases=phases) for name, (rules, phases) in settings.items()}
    gaps = []
    for name in bench.pick(list(SUITE), quick=list(SUITE)[::6]):
        function, inputs = SUITE[name]
        args = inputs(bench.rng(), n)
        fast: dict[str, Any] = {s: rw.optimize(function, rules=r, phases=p) for s, (r, p) in settings.items()}
        calls = {"numpy": partial(function, *args), **{s: partial(each, *args) for s, each in fast.items()}}
        times = bench.compare(calls, seconds=bench.pick(0.6, quick=0.05), workload=name, n=n)
        gaps.append(times["hand-written"].median / times["mined"].median)
        for setting, (rules, _) in settings.items():
            bench.record(
                "settings",
                workload=name,
                n=n,
                setting=setting,
                rules=sum(len(locked.ruleset.rules) for locked in rules),
                rewrite_s=_rewriting_seconds(rewriters[setting], fast[setting].compiled(*args), bench),
                speedup=times["numpy"].median / times[setting].median,
            )
    share = 100 * geometric_mean(gaps)
    bench.target("mean speed-up by mined rules alone, of that by the hand-written", share, at_least=95, unit="%")
