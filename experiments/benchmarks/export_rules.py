"""How many shipped rules reach each engine, fire there, keep their results and leave near misses alone."""

from __future__ import annotations

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from experiments.engines.checks import changes_a_result, check_rule, exported, is_idle
from experiments.engines.hosts import HOSTS
from experiments.harness import Bench, call_in_child
from rulewright.export.targets import export
from rulewright.rules.policy import Policy
from rulewright.rules.store import load, shipped_names

_PACKAGES = {"onnxscript": "onnxscript", "pytensor": "pytensor", "fx": "torch"}


def _lacks_operator(reason: str) -> bool:
    return " has no " in reason and not reason.startswith("it ")


def _check(target: str, name: str) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """The counts for one ruleset in one engine, and each rule that does not pass with its problem."""
    found = exported(load(name), target)
    claims, left_out = found.account.exported, found.account.left_out
    results = [(claim.label, check_rule(HOSTS[target], found, claim, native=False)) for claim in claims]
    failures = [(label, problem) for label, problem in results if problem]
    others, running = [entry for entry in left_out if not _lacks_operator(entry.reason)], {x.whole for x in claims}
    return {
        "directed": len(claims) + len(left_out),
        "lacking_operator": len(left_out) - len(others),
        # A direction that is left out counts against the target, even if the other one is exported.
        "other_direction_exported": sum(entry.claim.whole in running for entry in others),
        "exported": len(claims),
        "idle": sum(is_idle(problem) for _, problem in failures),
        "passed": len(claims) - len(failures),
    }, failures


def _check_all(target: str, names: list[str]) -> dict[str, tuple[dict[str, int], list[tuple[str, str]]]]:
    return {name: _check(target, name) for name in names}


def run(bench: Bench) -> None:
    names = bench.pick(shipped_names(), quick=["aegir"])
    targets = [target for target in HOSTS if bench.peer(_PACKAGES[target]) is not None]
    # Nothing here is timed, so the engines may share the cores.
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda target: call_in_child(_check_all, target, names)[0], targets))
    for target, result in zip(targets, results, strict=True):
        totals: Counter[str] = Counter()
        for name, (counts, failures) in result.items():
            bench.record("counts", target=target, ruleset=name, **counts)
            for label, problem in failures:
                bench.record("failures", target=target, ruleset=name, rule=label, problem=problem)
            totals.update(counts)
        share = 100 * totals["passed"] / (totals["directed"] - totals["lacking_operator"])
        bench.target(f"shipped rules exported to {target} and passing", share, at_least=90, unit="%")
        wrong = sum(changes_a_result(problem) for _, failures in result.values() for _, problem in failures)
        bench.target(f"exported rules that change a result in {target}", wrong, equals=0)
    for target in ("egglog", "smtlib"):
        for name in names:
            account = export(load(name), target, Policy(risky=True))
            total = len(account.exported) + len(account.left_out)
            bench.record("written", target=target, ruleset=name, directed=total, exported=len(account.exported))
