"""False mutants of true rules, put to the provers with the refuter switched off."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial

from experiments.harness import Bench
from experiments.mutants import examine, mutants, rule_text, true_rules, true_rules_about_axes
from rulewright.rules.rule import Rule
from rulewright_verify.prove import Budget
from rulewright_verify.workers import Lost, Pool, cores

HEAVY = True
WANTED = 10_000
# Counted in work and not by the clock, so that a busy machine does not make the provers try less hard.
_BUDGET = Budget(0.4, by_clock=False)
_HARD_STOP = 5.0


def run(bench: Bench) -> None:
    wanted = bench.pick(WANTED, quick=60)
    drawn: list[tuple[str, Rule]] = []
    counts: Counter[tuple[str, str, str]] = Counter()
    false = Counter[str]()
    false_proofs = bounded = bounded_and_false = false_bounds = about_axes = 0

    def source() -> Iterator[Rule]:
        for mutant in mutants([*true_rules(), *true_rules_about_axes()]):
            if false.total() >= wanted:
                return
            drawn.append(mutant)
            yield mutant[1]

    with Pool(cores()) as pool:
        for at, outcome in pool.completed(partial(examine, budget=_BUDGET), source(), timeout=_HARD_STOP):
            mutation, rule = drawn[at]
            if isinstance(outcome, Lost):
                counts[mutation.partition("+")[0], "not examined", outcome.cause] += 1
                bench.record("lost", rule=rule_text(rule), why=outcome.detail)
                continue
            counts[mutation.partition("+")[0], outcome.truth, outcome.proof] += 1
            if outcome.truth != "unrefuted":
                false[outcome.truth] += 1
                about_axes += rule.is_schema
                if false.total() % 500 == 0:
                    print(f"  {false.total()} false mutants, {false_proofs} false proofs", flush=True)
            if outcome.false_proof:
                false_proofs += 1
                bench.record("false_proofs", mutation=mutation, truth=outcome.truth, rule=rule_text(rule))
                print(f"  FALSE PROOF: {rule_text(rule)}", flush=True)
            bounded += outcome.proof == "bounded"
            bounded_and_false += outcome.proof == "bounded" and outcome.truth != "unrefuted"
            if outcome.false_bound:
                false_bounds += 1
                bench.record("false_bounds", mutation=mutation, truth=outcome.truth, rule=rule_text(rule))
                print(f"  FALSE WITHIN ITS BOUND: {rule_text(rule)}", flush=True)
    bench.record("bounded", mutants=bounded, false=bounded_and_false, false_within_bound=false_bounds)
    for (mutation, truth, proof), count in sorted(counts.items()):
        bench.record("counts", mutation=mutation, evaluator=truth, prover=proof, mutants=count)
    bench.target("false mutants", false.total(), at_least=wanted)
    bench.target(
        "false mutants that differ in value alone", 100 * false["value"] / false.total(), at_least=50, unit="%"
    )
    bench.target("false mutants about any axes", about_axes, at_least=wanted // 20)
    bench.target("false proofs", false_proofs, equals=0)
    bench.target("bounded verdicts with a counterexample within their bound", false_bounds, equals=0)
