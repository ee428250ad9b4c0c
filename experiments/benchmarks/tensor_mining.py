"""Mining `convnet` and `matrices`: how much of TASO the one derives, and which cheap forms the other gives."""

from __future__ import annotations

from dataclasses import replace

import rulewright as rw
from experiments.benchmarks.array_mining import count_derived, record_run
from experiments.harness import Bench
from rulewright.ir.term import walk
from rulewright.rules.importers import import_rules
from rulewright.rules.store import LockedRuleset, load
from rulewright_miner import mine

HEAVY = True
_MINUTES = {"convnet": 15, "matrices": 10}
# Each expression, with its cheap form.
_FORMS = {
    "v @ inv(A)": "solve(A.T, v)",
    "solve(inv(A), v)": "A @ v",
    "inv(diag(v)) @ B": "(B.T / v).T",
    "solve(A, B) @ v": "solve(A, B @ v)",
}


def run(bench: Bench) -> None:
    size, found = bench.pick(3, quick=1), {}
    for name, minutes in _MINUTES.items():
        mined = mine(name, size, jobs=2)
        record_run(bench, name, size, mined, mined.seconds)
        bench.target(f"{name} mined and proved on two cores", mined.seconds, at_most=60 * minutes, unit="s")
        differing = {rule.id for rule in mined.ruleset.rules} ^ {rule.id for rule in load(name).ruleset.rules}
        bench.target(f"rules by which the shipped {name} differs from what its spec makes", len(differing), equals=0)
        found[name] = LockedRuleset(mined.ruleset, mined.lock)
    _cheap_forms(bench, found["matrices"])
    if path := bench.yardstick("taso/equations.txt"):
        claims = [replace(e.claim, name=f"column-{e.place.column}") for e in import_rules(path).equations if e.claim]
        claims = claims[:: bench.pick(1, quick=100)]
        share = 100 * count_derived(bench, "taso", found["convnet"].ruleset.rules, claims) / len(claims)
        bench.target(f"TASO's equations derived, of {len(claims)}", share, at_least=95, unit="%")


def _cheap_forms(bench: Bench, rules: LockedRuleset) -> None:
    """The rewriter, with the mined rules alone, must reach a form that costs about what the cheap one does."""
    rewriter, reached = rw.Rewriter([rules]), 0
    for text, cheap in _FORMS.items():
        written, wanted = (
            rw.parse_expression(f"{each} for A[900, 900], B[900, 900], v[900]").term for each in (text, cheap)
        )
        result = rewriter.rewrite([written])
        bench.record("cheap_forms", written=text, reached=str(result).partition(" for ")[0])
        factorings = [sum(node.op in ("inv", "solve") for node in walk(term)) for term in (*result.roots, wanted)]
        reached += result.cost_after <= 1.1 * rw.Rewriter([]).rewrite([wanted]).cost_before and len({*factorings}) == 1
    bench.target("cheap forms of inverses reached", reached, equals=len(_FORMS))
