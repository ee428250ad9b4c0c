"""An audit: which programs to try, in which order, and what to keep."""

from __future__ import annotations

import heapq
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, count, islice, zip_longest

from rulewright.ir.term import tree_size
from rulewright.rewrite.graph import ELEMENTWISE
from rulewright.rules.lock import Direction
from rulewright.rules.rule import Rule
from rulewright_verify.audit.child import Child
from rulewright_verify.audit.contexts import activated, at_run_time, buried, magnified, nested, redrawn, siblings
from rulewright_verify.audit.coverage import Coverage
from rulewright_verify.audit.engines import Engine
from rulewright_verify.audit.findings import Finding, Report
from rulewright_verify.audit.instances import instances
from rulewright_verify.audit.judge import KINDS, Difference
from rulewright_verify.audit.merge import Sighting, Sightings
from rulewright_verify.audit.missed import missed
from rulewright_verify.audit.near import near_misses, neighbours
from rulewright_verify.audit.program import Program
from rulewright_verify.audit.script import script
from rulewright_verify.audit.shrink import shrink
from rulewright_verify.audit.trials import Trial, Trials

# Seconds for one program, which is ample on a busy machine.
TIMEOUT = 30.0
# This many hangs spend the whole budget.
_MOST_HANGS = 10
# The share of the programs that may go to the rules' own instances before any is varied.
_INSTANCE_SHARE = 0.4
# However small the budget, this many rules are tried.
_FEWEST_RULES = 8
# A turn costs a lead the size of its program. One that shows a rewrite of the engine's pays this share of that.
_DISCOUNT = 0.04
# Making a program that turns out to be nothing new costs this share of running one.
_PASSED_OVER = 0.1
# An error below this may look harmless, so a use of it is sought in which it is not.
_SLIGHT = 1e-3
# A program that shows a new rewrite is nested with this many others that did.
_NESTINGS = 6
# It is also tried with this many other sets of constants.
_REDRAWS = 10


def audit(
    engine: Engine,
    rules: Iterable[tuple[Rule, Direction | None]],
    *,
    programs: int | None = None,
    timeout: float = TIMEOUT,
    seed: int = 0,
) -> Report:
    """Try about `programs` programs made from directed rules. `timeout` is the engine's time for each."""
    ordered = _in_order(rules)
    version, budget = engine.version(), programs or engine.programs
    with Child(engine, timeout) as child:
        search = _Search(Trials(child, budget // _MOST_HANGS), seed)
        covered = search.run(ordered, budget)
    findings = [*_findings(engine, version, search.sightings.all, timeout), *search.missed]
    findings.sort(key=lambda finding: KINDS.index(finding.kind))
    return Report(engine.name, version, covered, len(ordered), search.trials.count, tuple(findings))


def _in_order(rules: Iterable[tuple[Rule, Direction | None]]) -> list[tuple[Rule, Direction | None]]:
    """The smallest first. Those are nearly all elementwise, so every other turn goes round the other operators."""
    by_size = sorted(rules, key=lambda pair: tree_size(pair[0].left))
    groups: dict[str, list[int]] = defaultdict(list)
    for at, (rule, _) in enumerate(by_size):
        if (head := rule.left.operator) not in ELEMENTWISE:
            groups[head].append(at)
    for head, group in groups.items():
        # Every optimiser merges an operator with itself.
        group.sort(key=lambda at: head not in (arg.operator for arg in by_size[at][0].left.args))
    rounds = [at for turn in zip_longest(*groups.values()) for at in turn if at is not None]
    places = dict.fromkeys(chain.from_iterable(zip_longest(range(len(by_size)), rounds)))
    return [by_size[at] for at in places if at is not None]


def _findings(engine: Engine, version: str, sightings: list[Sighting], timeout: float) -> Iterator[Finding]:
    usual = replace(engine, compile=engine.usual or engine.compile)
    with Child(usual, max(timeout, TIMEOUT)) as child:
        for sighting in sightings:
            shown, program, difference = engine, sighting.program, sighting.difference
            if engine.usual and difference.is_grave:
                trial = Trials(child).run(program)
                if trial and trial.difference and trial.difference.kind == difference.kind:
                    shown, difference = usual, trial.difference
                else:
                    difference = replace(difference, detail=f"{difference.detail} (not seen with the default back end)")
            text = script(shown, version, program, difference, timeout)
            origin = sighting.rule, program.variation
            yield Finding(*difference.sort, str(program), difference.detail, *origin, sighting.count, text)


@dataclass(order=True)
class _Lead:
    """A stream of variations, of a rule or of a program that the engine rewrote. `paid` is its place in the queue."""

    paid: float
    number: int
    price: float = field(compare=False)
    rule: Rule = field(compare=False)
    programs: Iterator[Program] = field(compare=False)
    only_new: bool = field(compare=False)


class _Search:
    """Spends a budget of programs where an engine rewrites, since only there can it go wrong.

    The rules serve to discover its rewrites: small rules first, and no pattern twice. Each rewrite that shows up is
    then varied in every way.
    """

    def __init__(self, trials: Trials, seed: int) -> None:
        self.trials = trials
        self.seed = seed
        self.chance = random.Random(seed)
        self.coverage = Coverage()
        self.sightings = Sightings()
        self.missed: list[Finding] = []
        self.rewritten: list[Program] = []
        self.queue: list[_Lead] = []
        self.numbers = count()
        self.passed_over: list[tuple[Rule, Program]] = []

    def run(self, rules: list[tuple[Rule, Direction | None]], budget: int) -> int:
        """Spend the budget, and say how many of the rules the engine ran."""
        waiting = iter(rules)
        covered = self._start(waiting, budget * _INSTANCE_SHARE)
        while self.trials.spent + _PASSED_OVER * len(self.passed_over) < budget and self.queue:
            self._follow(heapq.heappop(self.queue))
            if not self.queue:
                covered += self._start(waiting, (self.trials.spent + budget) / 2)
        for rule, program in self.passed_over if not self.queue else ():
            if self.trials.spent < budget:
                self._try(rule, buried(program))
        return covered

    def _start(self, rules: Iterator[tuple[Rule, Direction | None]], until: float) -> int:
        """Try one instance of each rule, and queue its variations."""
        started = 0
        for rule, evidence in rules:
            first = next(instances(rule, seed=self.seed), None)
            if first and self._visit(rule, first, 0):
                started += 1
                self.missed += filter(None, [missed(rule, evidence, first, self.trials)])
                if moved := at_run_time(first):
                    self._visit(rule, moved, 0)
                near = _interleaved(near_misses(rule, seed=self.seed), siblings(first))
                self._add(rule, first, chain(near, islice(instances(rule, seed=self.seed), 4)), 0, promising=False)
            if started >= _FEWEST_RULES and self.trials.spent >= until:
                break
        return started

    def _add(self, rule: Rule, origin: Program, programs: Iterator[Program], now: float, promising: bool) -> None:
        price = (1 + tree_size(origin.outputs[0])) * (_DISCOUNT if promising else 1)
        heapq.heappush(self.queue, _Lead(now + price, next(self.numbers), price, rule, programs, not promising))

    def _follow(self, lead: _Lead) -> None:
        program = next(lead.programs, None)
        if program is None:
            return
        if buried(program) not in self.trials:
            if lead.only_new and not self.coverage.is_new_pattern(program):
                self.passed_over.append((lead.rule, program))
                lead.paid += lead.price * _PASSED_OVER
            else:
                self._visit(lead.rule, program, lead.paid)
                lead.paid += lead.price
        heapq.heappush(self.queue, lead)

    def _visit(self, rule: Rule, program: Program, now: float) -> Trial | None:
        trial = self._try(rule, buried(program))
        if trial and program.variation != "nested" and self.coverage.is_new_rewrite(trial):
            # The rewrite may treat an output of the graph differently.
            self._try(rule, program)
            self._add(rule, program, self._around(program), now, promising=True)
            self.rewritten.append(program)
        return trial

    def _around(self, program: Program) -> Iterator[Program]:
        other_values = (redrawn(program, self.chance) for _ in range(_REDRAWS))
        inners = self.chance.sample(self.rewritten, len(self.rewritten))
        nestings = islice(filter(None, (nested(program, inner) for inner in inners)), _NESTINGS)
        others = _interleaved(other_values, chain(activated(program), siblings(program), nestings))
        yield from _interleaved(neighbours(program), others)

    def _try(self, rule: Rule, program: Program) -> Trial | None:
        known = program in self.trials
        trial = self.trials.run(program)
        if not known and trial and trial.difference and not self.sightings.absorb(program, trial.difference):
            small, difference = shrink(program, trial.difference, self.trials)
            slight = difference.sort == ("wrong", "value") and difference.gap < _SLIGHT
            if self._record(rule, small, difference) and slight:
                self._magnify(rule, small)
        return trial

    def _magnify(self, rule: Rule, program: Program) -> None:
        """Look for a use of a slightly wrong value in which a finite result is lost altogether."""
        for larger in magnified(program):
            trial = self.trials.run(larger)
            if trial and trial.difference and trial.difference.sort == ("wrong", "not-finite"):
                self._record(rule, larger, trial.difference)
                return

    def _record(self, rule: Rule, program: Program, difference: Difference) -> bool:
        """Whether the difference is new."""
        if self.sightings.absorb(program, difference):
            return False
        self.sightings.add(Sighting(program, difference, rule.name or rule.head()))
        return True


def _interleaved(major: Iterator[Program], minor: Iterator[Program]) -> Iterator[Program]:
    """Two of the first for each one of the second, until both run out."""
    while batch := [*islice(major, 2), *islice(minor, 1)]:
        yield from batch
