"""How many shipped rules become PDLL patterns that fire on JAX's modules and keep their results."""

from __future__ import annotations

from collections import Counter

from experiments.engines.pdll import MISSING, check_patterns, compiled, patterns_of
from experiments.harness import Bench
from rulewright.export.pdll.stablehlo import ENGINE
from rulewright.export.targets import export
from rulewright.export.terms import array_nodes
from rulewright.ops.expand import expand
from rulewright.rules.instances import typical
from rulewright.rules.policy import Policy
from rulewright.rules.rule import Rule
from rulewright.rules.store import load, shipped_names
from rulewright_verify.workers import Pool, cores

HEAVY = True
_POLICY = Policy(risky=True)


def _has_operators(rule: Rule) -> bool:
    sides = (expand(side, {"call"}) for side in typical(rule).terms[:2])
    return all(node.op in ENGINE.operators | ENGINE.written_out for node in array_nodes(*sides) if node.args)


def _measure(name: str) -> tuple[dict[str, int], dict[str, str], Counter[str]]:
    """A rule with two directions counts once, and has passed if one of them has."""
    locked = load(name)
    account, eligible = export(locked, "pdll", _POLICY), set(filter(_has_operators, locked.ruleset.rules))
    patterns = compiled(account.text)
    problems = [(claim, check_patterns(claim, patterns_of(claim, patterns), _POLICY)) for claim in account.exported]
    exported, passed = {claim.whole for claim, _ in problems}, {claim.whole for claim, text in problems if not text}
    counts = {"rules": len(locked.ruleset.rules), "with_its_operators": len(eligible), "exported": len(exported)}
    left_out = {entry.claim.whole: entry.reason for entry in reversed(account.left_out)}
    reasons = Counter(reason for rule, reason in left_out.items() if rule in eligible - exported)
    return counts | {"passed": len(passed)}, {claim.label: text for claim, text in problems if text}, reasons


def run(bench: Bench) -> None:
    if MISSING or not bench.peer("jax"):
        bench.skip(" and ".join(MISSING) or "all", "not installed")
        return
    names, totals, reasons, changed = bench.pick(shipped_names(), quick=["aegir"]), Counter[str](), Counter[str](), 0
    with Pool(cores()) as pool:
        for name, found in zip(names, pool.map(_measure, names), strict=True):
            assert isinstance(found, tuple), (name, found)
            bench.record("counts", ruleset=name, **found[0])
            for rule, problem in found[1].items():
                bench.record("failures", ruleset=name, rule=rule, problem=problem)
                changed += "changes" in problem
            totals.update(found[0])
            reasons += found[2]
    for reason, count in reasons.most_common():
        bench.record("left_out", reason=reason, rules=count)
    share = 100 * totals["passed"] / totals["with_its_operators"]
    bench.target("shipped rules whose operators StableHLO has, that pass as PDLL", share, at_least=50, unit="%")
    bench.target("patterns that change a result", changed, equals=0)
