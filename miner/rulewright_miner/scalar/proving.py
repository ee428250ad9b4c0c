"""Settling one candidate: a proof with its lock entry, counterexamples, or neither."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from rulewright.ir.dtypes import REAL
from rulewright.ir.numbers import Number
from rulewright.rules.lock import Direction, Entry
from rulewright.rules.rule import Rule
from rulewright_miner.engine.ledger import Proved
from rulewright_miner.scalar.language import is_strict, is_total
from rulewright_miner.scalar.recheck import recheck
from rulewright_verify.evidence import lock_entry
from rulewright_verify.exhaustive import METHOD, prove_exhaustively
from rulewright_verify.floats import UNMEASURED
from rulewright_verify.prove import SOLVER, Budget, prove
from rulewright_verify.prove.proof import Proof
from rulewright_verify.refute.refuter import QUICK, Refuter

# Counted in the solver's own steps, so that the output does not depend on the machine or its load.
BUDGET = Budget(3.0, by_clock=False)
# For each of a rule's other types. Bit-exact float proofs that need more are seldom found with ten times as much.
_EVIDENCE_BUDGET = Budget(0.3, by_clock=False)
# Each element of a counterexample joins the samples, so only the first of a large one are taken.
_MOST_ELEMENTS = 16


@dataclass(frozen=True)
class Outcome:
    status: Literal["proved", "refuted", "undecided"]
    proved: Proved | None = None
    counterexamples: tuple[dict[str, Number], ...] = ()
    reason: str = ""


def lost(rule: Rule, reason: str) -> Outcome:
    return Outcome("undecided", reason=f"the proof did not finish: {reason}")


def settle(rule: Rule) -> Outcome:
    """Prove a candidate whose left side is defined at some sample. If only its reverse is in doubt, that is dropped."""
    forward, *backward = rule.directions()
    proof = _prove(forward)
    # The sides are equal wherever the left is defined, so if that is everywhere there is nothing more to prove.
    reverse = _prove(backward[0]) if backward and proof.status == "proved" and not is_total(rule.left) else proof
    for direction, failed in zip(rule.directions(), (proof, reverse), strict=False):
        if failed.status != "proved" and (examples := _counterexamples(direction, failed)):
            return Outcome("refuted", counterexamples=examples)
    if proof.status != "proved":
        return Outcome("undecided", reason=proof.reason or "no proof was found")
    rule = rule if reverse.status == "proved" else forward
    entry = _scalar_entry(rule, proof) if all(leaf.rank == 0 for leaf in rule.variables) else _array_entry(rule)
    if entry.status != "proved":
        return Outcome("undecided", reason=f"{entry.status}: {entry.scope}")
    return Outcome("proved", Proved(rule, entry))


def _prove(rule: Rule) -> Proof:
    return prove_exhaustively(rule) or prove(rule, BUDGET, bounded=False)


def _array_entry(rule: Rule) -> Entry:
    entry = lock_entry(rule, _EVIDENCE_BUDGET)
    return entry if entry.status == "proved" else lock_entry(rule, BUDGET, exact=False)


def _scalar_entry(rule: Rule, proof: Proof) -> Entry:
    """The proof alone, once evaluation has borne it out. `rulewright lock` adds other types and float behaviour."""
    recheck(rule)
    floats = UNMEASURED if rule.domain is REAL else None
    # Where a strict left side is defined, so are its variables.
    directions = tuple(Direction(is_strict(each.left), floats) for each in rule.directions())
    solver = METHOD if proof.steps == (METHOD,) else SOLVER
    return Entry(rule.id, rule.name, "", "proved", proof.scope, solver, directions)


def _counterexamples(rule: Rule, proof: Proof) -> tuple[dict[str, Number], ...]:
    """The elements of an input at which the reference evaluator finds the rule false, from a model or by trial."""
    search = Refuter(rule, grade=False)
    search.replay(proof.suspects)
    found = search.found or search.run(QUICK)
    if found is None:
        return ()
    try:
        arrays = np.broadcast_arrays(*found.sample.inputs.values())
    except ValueError:
        return ()
    elements = list(zip(*(array.flat for array in arrays), strict=True))[:_MOST_ELEMENTS]
    return tuple(dict(zip(found.sample.inputs, each, strict=True)) for each in elements or [()])
