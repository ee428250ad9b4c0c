"""The search for the weakest guard.

Trials sort inputs into those on which the rule holds and those on which it fails. The best guard shuts out every
failure and lets in the most successes. It then goes to the prover, and each new counterexample joins the failures.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import islice
from typing import Literal

from rulewright.ops.build import apply
from rulewright.rules.rule import Rule, conjunction
from rulewright_verify.clock import Clock
from rulewright_verify.decide import follow_up, guarded_prove
from rulewright_verify.prove import Budget
from rulewright_verify.refute.refuter import QUICK
from rulewright_verify.refute.schemas import Search, refuter_for
from rulewright_verify.refute.trial import Trial, flat, holds_at, is_witness, run_trial
from rulewright_verify.repair import demands
from rulewright_verify.repair.conditions import KINDS, Condition, conditions
from rulewright_verify.sample import flexible
from rulewright_verify.verdict import InternalError

# How many passing trials, and how many failing ones, the search starts from.
_KEPT = 80
# How many guards are put to the test, and how many of those may be neither proved nor refuted.
_ROUNDS = 60
_FAILED_PROOFS = 6
# A guard of more conditions than this is of little use to a reader.
_LONGEST = 4
# How many partial guards are extended in looking for the best one.
_EXPANSIONS = 1_500
# The share of the whole budget for one proof.
_PROOF_SHARE = 0.15
# Enough steps to quadruple and then bisect a bound in 32 bits.
_STRETCHES = 36


def suggest(rule: Rule, budget: Budget, *, kinds: Collection[str] = KINDS) -> Rule | None:
    """The rule under the weakest further guard that was found, or None."""
    return next(repairs(rule, budget, kinds=kinds), None)


def repairs(rule: Rule, budget: Budget, *, kinds: Collection[str] = KINDS) -> Iterator[Rule]:
    """The rule under each of several further guards, the weakest first, and each admitting inputs that no earlier does.

    Every one is proved, is not vacuous, and does not pin every input to one value unless the rule's own guard did.
    `kinds` limits the conditions.
    """
    if rule.left.dtype is rule.right.dtype:
        yield from _Repair(rule, Clock(budget), conditions(rule, kinds)).run()


def _guarded(rule: Rule, chosen: Sequence[Condition]) -> Rule:
    atoms = [*rule.terms[2:], *(atom for condition in chosen for atom in condition.atoms)]
    return replace(rule, guard=conjunction(list(dict.fromkeys(atoms))))


def _is_idle(trial: Trial) -> bool:
    """Nearly any rule about axes holds with no axes or no elements, so a guard earns nothing by admitting that."""
    if not trial.sample.choice or trial.left is None:
        return False
    return not trial.left.size or not any(array.ndim for array in trial.known.values())


class _Repair:
    """`passes[i]` has a bit for each recorded trial that condition `i` lets in. `good` and `bad` sort the trials."""

    def __init__(self, rule: Rule, clock: Clock, candidates: list[Condition]) -> None:
        self.rule, self.clock, self.candidates = rule, clock, candidates
        self.directions, self.leaves = rule.directions(), rule.variables
        self.passes = [0] * len(candidates)
        self.good = self.bad = self.count = self.failed_proofs = 0
        # False if the rule's own guard already pins every input.
        self.may_vary = False
        self.tried: set[frozenset[int]] = set()

    def run(self) -> Iterator[Rule]:
        self._gather()
        for _ in range(_ROUNDS):
            chosen = self._best() if self.clock.left and self.failed_proofs < _FAILED_PROOFS else None
            if chosen is None:
                return
            self.tried.add(frozenset(chosen))
            parts = [self.candidates[at] for at in sorted(chosen)]
            outcome = self._judge(parts)
            if outcome == "proved":
                yield _guarded(self.rule, self._trimmed(self._stretched(parts)))
            if outcome in ("proved", "too narrow"):
                # A guard that admits only these inputs again is of no use.
                self.good &= ~reduce(int.__and__, (self.passes[at] for at in chosen))

    def _gather(self) -> None:
        deadline = self.clock.deadline(0.3)
        for direction in self.directions:
            trials = list(refuter_for(direction, largest=4, grade=False).trials(8 * QUICK, deadline))
            self.may_vary = self.may_vary or self._varies(trials) or (bool(self.leaves) and not self.rule.guard)
            for trial in trials:
                if (self.bad if trial.failed else self.good).bit_count() < _KEPT:
                    self._record(trial, direction)
        # A window fits most often when it is padded, so its plainest options are rare unless they are asked for.
        for test in demands.defaults(self.rule):
            plain = _guarded(self.directions[0], [Condition("size", (apply("all", test),))])
            search = refuter_for(plain, largest=4, grade=False)
            for trial in islice((t for t in search.trials(2 * QUICK, deadline) if t.result != "outside"), _KEPT // 3):
                self._record(trial, self.directions[0])
        # Random inputs seldom meet an equality, so each is tried on purpose, alone and with the next few.
        narrow = [c for c in self.candidates if c.kind in ("zero", "value") or c.weight < 0.5]
        groups = [[c] for c in narrow] + [[a, b] for at, a in enumerate(narrow) for b in narrow[at + 1 : at + 8]]
        for seed, group in enumerate(groups[:100]):
            search = refuter_for(_guarded(self.directions[0], group), seed=seed, largest=4, grade=False)
            admitted = (trial for trial in search.trials(QUICK // 8, deadline) if trial.result != "outside")
            for trial in islice(admitted, 3 - len(group)):
                if not trial.failed:
                    self._record(trial, self.directions[0])

    def _record(self, trial: Trial, direction: Rule) -> None:
        others = (run_trial(other, trial.sample) for other in self.directions if other != direction)
        failed = trial.failed or any(other.failed for other in others)
        if not failed and (_is_idle(trial) or not is_witness(flexible(self.leaves), trial)):
            return
        bit, self.count = 1 << self.count, self.count + 1
        self.bad, self.good = self.bad | bit * failed, self.good | bit * (not failed)
        for at, condition in enumerate(self.candidates):
            if all(holds_at(atom, trial) for atom in condition.atoms):
                self.passes[at] |= bit

    def _best(self) -> tuple[int, ...] | None:
        """Best-first: adding a condition only lowers the score, so the first guard that shuts out all failures wins."""
        heap: list[tuple[float, tuple[int, ...], float, int]] = [(0.0, (), 1.0, self.good | self.bad)]
        seen: set[frozenset[int]] = set()
        singles = set(self.passes)
        for _ in range(_EXPANSIONS):
            if not heap:
                break
            _, chosen, weight, admitted = heapq.heappop(heap)
            if not (wrong := admitted & self.bad):
                if chosen and frozenset(chosen) not in self.tried:
                    return chosen
                continue
            newest = 1 << wrong.bit_length() - 1
            for at, passes in enumerate(self.passes if len(chosen) < _LONGEST else ()):
                left = admitted & passes
                last = len(chosen) == _LONGEST - 1
                if passes & newest or not left & self.good or (last and left & self.bad):
                    continue
                # `y >= 0 and y <= 0` is `y == 0` in disguise.
                if any(passes & self.passes[other] in singles for other in chosen):
                    continue
                if (key := frozenset((*chosen, at))) not in seen:
                    seen.add(key)
                    worth = weight * self.candidates[at].weight
                    heapq.heappush(heap, (-worth * (left & self.good).bit_count(), (*chosen, at), worth, left))
        return None

    def _judge(self, parts: Sequence[Condition]) -> Literal["proved", "too narrow", "not proved"]:
        directions = _guarded(self.rule, parts).directions()
        searches = [refuter_for(direction, seed=self.count, grade=False) for direction in directions]
        seen: list[Trial] = []
        for search, plain in zip(searches, self.directions, strict=True):
            for trial in search.trials(2 * QUICK, self.clock.deadline(0.3)):
                if trial.failed:
                    self._record(trial, plain)
                    return "not proved"
                seen.append(trial)
        if (self.may_vary and not self._varies(seen)) or not all(search.witnessed for search in searches):
            return "too narrow"
        pairs = zip(searches, self.directions, strict=True)
        return "proved" if all(self._prove(search, plain) for search, plain in pairs) else "not proved"

    def _varies(self, trials: list[Trial]) -> bool:
        """Whether some input took two values."""
        inputs = [trial.sample.inputs for trial in trials if is_witness(flexible(self.leaves), trial)]
        return any(
            len({x if x == x else "nan" for each in inputs for x in flat(each[leaf.name])}) > 1 for leaf in self.leaves
        )

    def _prove(self, search: Search, plain: Rule) -> bool:
        share = self.clock.budget(0.9, self.clock.whole.seconds * _PROOF_SHARE)
        proof = guarded_prove(search.rule, share, bounded=False)
        follow_up(search, proof)
        if proof.status == "proved" and search.found:
            raise InternalError(f"`{search.rule}` was proved, yet evaluation refutes it")
        if proof.status != "proved" and (found := search.run(8 * QUICK, self.clock.deadline(0.2))):
            self._record(found, plain)
        elif proof.status != "proved":
            self.failed_proofs += 1
        return proof.status == "proved"

    def _trimmed(self, parts: list[Condition]) -> list[Condition]:
        """The same guard without the ends of ranges that it does not need."""
        singles = [Condition(part.kind, (atom,)) for part in parts for atom in part.atoms]
        for atom in [atom for part in parts if len(part.atoms) > 1 for atom in part.atoms]:
            rest = [single for single in singles if single.atoms != (atom,)]
            if rest and self.clock.left > self.clock.whole.seconds * 0.25 and self._judge(rest) == "proved":
                singles = rest
        return singles

    def _stretched(self, parts: list[Condition]) -> list[Condition]:
        """The same guard with each range widened by bisection, while proofs come easily."""
        for at, part in enumerate(parts):
            if part.stretch is None:
                continue
            low, high = part.bound, part.atoms[0].args[0].args[0].dtype.highest + 1
            for _ in range(_STRETCHES):
                if high - low < 2 or self.clock.left < self.clock.whole.seconds * 0.4:
                    break
                middle = min(4 * low, (low + high) // 2)
                wider, before = [*parts[:at], part.stretch(middle), *parts[at + 1 :]], self.failed_proofs
                if self._judge(wider) == "proved":
                    parts, low = wider, middle
                elif self.failed_proofs > before:
                    break
                else:
                    high = middle
        return parts
