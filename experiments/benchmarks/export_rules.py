"""How many shipped rules reach each engine, fire there, keep their results and leave near misses alone."""

from __future__ import annotations

from experiments.engines.checks import check_rule, exported
from experiments.engines.hosts import HOSTS
from experiments.harness import Bench
from rulewright.export.targets import export
from rulewright.rules.policy import Policy
from rulewright.rules.store import load, shipped_names

_PACKAGES = {"onnxscript": "onnxscript", "pytensor": "pytensor", "fx": "torch"}


def _lacks_operator(reason: str) -> bool:
    return " has no " in reason and not reason.startswith("it ")


def run(bench: Bench) -> None:
    names = bench.pick(shipped_names(), quick=["aegir"])
    for target, host in HOSTS.items():
        if bench.peer(_PACKAGES[target]) is None:
            continue
        passed = eligible = 0
        for name in names:
            found = exported(name, target)
            problems = [check_rule(host, found, claim, native=False) for claim in found.account.exported]
            for claim, problem in zip(found.account.exported, problems, strict=True):
                if problem:
                    bench.record("failures", target=target, ruleset=name, rule=claim.label, problem=problem)
            others = [entry for entry in found.account.left_out if not _lacks_operator(entry.reason)]
            lacking = len(found.account.left_out) - len(others)
            # A direction that is left out counts against the target, even if the other one is exported.
            running = {claim.whole for claim in found.account.exported}
            reverse = sum(entry.claim.whole in running for entry in others)
            total, good = len(problems) + len(found.account.left_out), sum(not text for text in problems)
            counts = {"directed": total, "lacking_operator": lacking, "other_direction_exported": reverse}
            bench.record("counts", target=target, ruleset=name, **counts, exported=len(problems), passed=good)
            passed, eligible = passed + good, eligible + total - lacking
        bench.target(f"shipped rules exported to {target} and passing", 100 * passed / eligible, at_least=90, unit="%")
    for target in ("egglog", "smtlib"):
        for name in names:
            account = export(load(name), target, Policy(risky=True))
            total = len(account.exported) + len(account.left_out)
            bench.record("written", target=target, ruleset=name, directed=total, exported=len(account.exported))
