"""Mining `linalg` and the example specs, and how much of the corpus and of TASO the mined rules derive."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from experiments.harness import CORPUS, ROOT, Bench
from rulewright.ir.dtypes import REAL
from rulewright.ir.term import Term, tree_size, walk
from rulewright.rewrite.gain import symbolic_cost
from rulewright.rewrite.graph import arrays, uniform
from rulewright.rules.importers import import_rules
from rulewright.rules.parse import parse_rule
from rulewright.rules.rule import Rule
from rulewright.rules.ruleset import read_rules
from rulewright.rules.store import load
from rulewright_miner import mine
from rulewright_miner.arrays import derives
from rulewright_miner.mining import Mined
from rulewright_miner.spec import Spec, load_spec

EXAMPLES = ("activations", "extremes", "slices", "batches", "blocks", "broadcasts", "exponentials")
TASO_CORE = frozenset({"var", "matmul", "add", "mul", "transpose", "relu"})
CHEAP_FORMS = (
    "sum(A @ B) => sum(A, axis=0) @ sum(B, axis=1) for A[m, k], B[k, n]",
    "trace(A @ B) => sum(A * B.T) for A[m, n], B[n, m]",
    "diag(A @ B) => sum(A * B.T, axis=1) for A[m, n], B[n, m]",
    "diag(v) @ X => (X.T * v).T for v[m], X[m, n]",
    "sum(v ** 2) => v @ v for v[n]",
)


def run(bench: Bench) -> None:
    size = bench.pick(3, quick=1)
    with tempfile.TemporaryDirectory() as folder:
        base = Path(folder, "linalg.rules")
        linalg, seconds = bench.once(lambda: mine("linalg", size, out=base))
        record_run(bench, "linalg", size, linalg, seconds)
        bench.target(f"linalg at size {size}, mined and proved", seconds, at_most=120, unit="s")
        bench.target(f"linalg at size {size}, candidates decided", decided(linalg), at_least=98, unit="%")
        specs, rules = [load_spec("linalg")], list(linalg.ruleset.rules)
        for name in bench.pick(EXAMPLES, quick=EXAMPLES[:1]):
            specs.append(load_spec(ROOT / "examples" / f"{name}.toml"))
            most = min(size, specs[-1].size or size)
            mined, seconds = bench.once(partial(mine, specs[-1], most, prior=base))
            record_run(bench, name, most, mined, seconds)
            rules += mined.ruleset.rules
    # The shipped rules keep their names from one release to the next, so they are not mined again.
    released = [rule for rule in load("linalg").ruleset.rules if max(map(tree_size, rule.terms[:2])) <= size]
    lost = derives(linalg.ruleset.rules, released).count(False)
    bench.target(f"rules of the shipped linalg that its spec no longer gives, of {len(released)}", lost, equals=0)
    _cheap_forms(bench, linalg.ruleset.rules)
    score(bench, specs, rules)


def decided(mined: Mined) -> float:
    return 100 * len(mined.ruleset.rules) / (len(mined.ruleset.rules) + len(mined.undecided))


def record_run(bench: Bench, spec: str, size: int, mined: Mined, seconds: float) -> None:
    rules = mined.ruleset.rules
    counts = {"rules": len(rules), "guarded": sum(rule.guard is not None for rule in rules)}
    stages = {f"{stage}_s": mined.stages.get(stage, 0.0) for stage in ("enumerate", "select", "prove")}
    row = {"terms": mined.terms, **counts, "undecided": len(mined.undecided), "seconds": seconds, **stages}
    bench.record("runs", spec=spec, size=size, **row)
    print(f"  {spec} {size}: {', '.join(f'{key} {value:.6g}' for key, value in row.items())}", flush=True)


def _cheap_forms(bench: Bench, rules: Sequence[Rule]) -> None:
    """For each, one mined rule must have that very left side, and a right side that costs no more."""
    by_left = {Rule(rule.left, rule.left).id: rule for rule in rules if rule.guard is None}
    found = 0
    for goal in map(parse_rule, CHEAP_FORMS):
        rule = by_left.get(Rule(goal.left, goal.left).id)
        bench.record("cheap_forms", wanted=goal.head(), mined=str(replace(rule, name="")) if rule else "")
        found += rule is not None and _work(rule.right) <= _work(goal.right)
    bench.target("cheap forms found from nothing", found, equals=len(CHEAP_FORMS))


def _work(term: Term) -> int:
    return sum(count * 1000 ** len(names) for names, count in symbolic_cost(term).items())


def _operators(*terms: Term) -> set[str]:
    """The operators on arrays. A uniform array counts as a constant, and a power is named with its exponent."""
    found, pending = set(), list(terms)
    while pending:
        node = pending.pop()
        if uniform(node) is None or node.op.endswith("_like"):
            is_power = node.op == "pow" and node.args[1].op == "literal"
            found.add(f"pow {node.args[1].value}" if is_power else node.op)
            pending += arrays(node)
    return found


def score(bench: Bench, specs: Sequence[Spec], rules: Sequence[Rule]) -> None:
    offered = _operators(*(operator.template for spec in specs for operator in spec.operators))

    def within(*files: str) -> list[Rule]:
        every = [rule for name in files for rule in read_rules(CORPUS / f"{name}.rules").rules]
        real = [rule for rule in every if rule.domain is REAL and all(leaf.dtype is REAL for leaf in rule.variables)]
        return [rule for rule in real if _operators(rule.left, rule.right) <= offered]

    goals = within("engines-hold", "xla-hold")[:: bench.pick(1, quick=20)]
    share = 100 * count_derived(bench, "corpus", rules, goals) / len(goals)
    bench.target(f"corpus rules derived, of {len(goals)} within the specs' operators", share, at_least=95, unit="%")
    false = within("engines-fail", "reports-fail", "traps-fail")[:: bench.pick(1, quick=10)]
    bench.target(f"false controls derived, of {len(false)}", sum(derives(rules, false)), equals=0)
    if path := bench.yardstick("taso/equations.txt"):
        # The equations are other people's, so the results point at them and do not repeat them.
        claims = [replace(e.claim, name=f"column-{e.place.column}") for e in import_rules(path).equations if e.claim]
        core = [rule for rule in claims if {node.op for node in walk(rule.left, rule.right)} <= TASO_CORE]
        core = core[:: bench.pick(1, quick=20)]
        bench.target(
            f"TASO's core equations derived, of {len(core)}", count_derived(bench, "taso", rules, core), at_least=150
        )


def count_derived(bench: Bench, source: str, rules: Sequence[Rule], goals: Sequence[Rule]) -> int:
    missed = [goal for goal, follows in zip(goals, derives(rules, goals), strict=True) if not follows]
    for goal in missed:
        bench.record("missed", source=source, rule=goal.name)
        print(f"    not derived: {goal}", flush=True)
    bench.record("derived", source=source, goals=len(goals), derived=len(goals) - len(missed))
    return len(goals) - len(missed)
