"""The speed-up in NumPy of each rule of `linalg` that lowers the order of the cost and is in no corpus file."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from experiments.harness import CORPUS, Bench
from rulewright.ir.term import size_names
from rulewright.rewrite.derive import Deriver
from rulewright.rewrite.gain import gain
from rulewright.rules.ruleset import read_rules
from rulewright.rules.store import load
from rulewright_miner.arrays.batch import Program


def run(bench: Bench) -> None:
    n = bench.pick(1000, quick=300)
    paths = sorted(CORPUS.glob("*-hold.rules"))
    corpus = Deriver([rule for path in paths for rule in read_rules(path).rules], backward=False)
    gaining = [rule for rule in load("linalg").ruleset.rules if rule.guard is None and gain(rule).asymptotic]
    faster = 0
    for rule in gaining[:: bench.pick(1, quick=3)]:
        general = all(leaf.rank is not None and 0 not in leaf.shape and 1 not in leaf.shape for leaf in rule.variables)
        constant = any(word in rule.head() for word in ("zeros", "ones"))
        # One round, so that a corpus rule under other names or at narrower shapes counts as the same rule.
        if not general or constant or corpus.derives(rule, iterations=1):
            continue
        rng, sizes = bench.rng(), {size.name: n for size in size_names(*rule.terms)}
        inputs = {leaf.name: rng.normal(size=(1, *[n] * len(leaf.shape))) for leaf in rule.variables}
        sides = {"before": rule.left, "after": rule.right}
        head = replace(rule, name="").head()
        times = bench.compare({k: partial(Program(side), inputs, sizes) for k, side in sides.items()}, rule=head, n=n)
        speedup = times["before"].median / times["after"].median
        bench.record("rules", rule=head, gain=gain(rule).text, n=n, speedup=speedup)
        faster += speedup >= 2
    bench.target("mined rules of a lower order, in no corpus file, at least twice as fast", faster, at_least=10)
