"""Mining `halide`, and how many guarded goals its rules derive, beside Chompy's rules under the same measure."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from experiments.harness import Bench
from rulewright.rules.importers import import_rules
from rulewright.rules.parse import parse_rule
from rulewright.rules.rule import Rule
from rulewright.rules.store import LockedRuleset, load
from rulewright.syntax.definitions import Definitions
from rulewright_miner import mine
from rulewright_miner.derivation import derives
from rulewright_miner.spec import load_spec
from rulewright_verify.workers import Pool, cores

HEAVY = True
_GOALS = {"chompy/caviar-goals": 40, "chompy/halide-goals": 76}
# Each lacks a part of its guard.
_CONTROLS = (
    "minimum(a, b) * c => minimum(a * c, b * c) for a[], b[], c[]",
    "ediv(a * b, b) => a for a[], b[]",
    "ediv(a + b, c) => ediv(a, c) + ediv(b, c) for a[], b[], c[] if c > 0",
    "a * c < b * c => a < b for a[], b[], c[] if c >= 0",
    "emod(a, b) => a for a[], b[] if a < b",
)


def _derived(known: LockedRuleset, goals: Sequence[Rule]) -> list[bool]:
    jobs = cores()
    with Pool(jobs) as pool:
        parts = list(pool.map(partial(derives, known), [goals[at::jobs] for at in range(jobs)]))
    assert all(isinstance(part, list) for part in parts), parts
    return [parts[at % jobs][at // jobs] for at in range(len(goals))]  # type: ignore[index]


def run(bench: Bench) -> None:
    mined = mine("halide", bench.pick(3, quick=1), jobs=2)
    rules = mined.ruleset.rules
    counts = {"rules": len(rules), "guarded": sum(rule.guard is not None for rule in rules)}
    bench.record("runs", terms=mined.terms, **counts, undecided=len(mined.undecided), seconds=mined.seconds)
    bench.target("halide mined and proved on two cores", mined.seconds, at_most=600, unit="s")
    bench.target("rules of halide", len(rules), at_most=800)
    differing = {rule.id for rule in rules} ^ {rule.id for rule in load("halide").ruleset.rules}
    bench.target("rules by which the shipped halide differs from what its spec makes", len(differing), equals=0)
    contenders = {"rulewright": LockedRuleset(mined.ruleset, mined.lock)}
    definitions = Definitions(*load_spec("halide").definitions)
    controls = [parse_rule(text, "integer", definitions) for text in _CONTROLS]
    wrong = sum(_derived(contenders["rulewright"], controls[: bench.pick(None, quick=2)]))
    bench.target(f"false controls that halide derives, of {len(controls)}", wrong, equals=0)
    if path := bench.yardstick("chompy/mined.txt"):
        contenders |= bench.pick({"Chompy": LockedRuleset(import_rules(path).ruleset)}, quick={})
    for name, wanted in _GOALS.items():
        if path := bench.yardstick(f"{name}.txt"):
            goals = import_rules(path).ruleset.rules[:: bench.pick(1, quick=20)]
            for contender, known in contenders.items():
                derived = sum(_derived(known, goals))
                row = {"rules": len(known.ruleset.rules), "goals": len(goals), "derived": derived}
                bench.record("derived", file=name, contender=contender, **row)
                if contender == "rulewright":
                    bench.target(f"goals derived, of the {len(goals)} in {name}", derived, at_least=wanted)
