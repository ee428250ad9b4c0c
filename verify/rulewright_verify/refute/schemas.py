"""The search for a counterexample to a rule about any axes, which goes from instance to instance."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count, islice
from random import Random
from typing import Any, TypeAlias

from rulewright import limits
from rulewright.ir.term import Term, size_names, walk
from rulewright.ops.build import apply
from rulewright.ops.instantiate import Choice, instantiate
from rulewright.rules.instances import drawn, instance_of, instances
from rulewright.rules.rule import Rule, conjunction
from rulewright_verify.refute.clarity import CLEAR
from rulewright_verify.refute.layouts import Shape
from rulewright_verify.refute.mentions import mentioned_sizes
from rulewright_verify.refute.refuter import QUICK, Refuter
from rulewright_verify.refute.shrink import shrink
from rulewright_verify.refute.trial import Trial, is_past
from rulewright_verify.sample import Sample, flexible

# The rank of each visit, in turn. Two axes tell most operators apart, and three show that an order is not its inverse.
_RANKS = (1, 2, 2, 3, 1, 2, 3, 0, 3, 2, 4, 3, 1, 2, 3, 4, 2, 3, 5)
# The work of one visit, which is a few trials, and what drawing an instance costs.
_VISIT_WORK, _DRAW_WORK = 300, 40
# How many draws in a row may give no instance before a visit is given up.
_DRAWS = 8
# How many instances are searched for a counterexample with fewer axes, and how many choices may be passed over.
_LOWER_INSTANCES, _LOWER_CHOICES = 60, 2_000


class SchemaRefuter:
    """A `Refuter` for a rule that stands for many. The sample of each trial has the choice of its instance."""

    def __init__(self, rule: Rule, *, seed: int = 0, **options: Any) -> None:
        self.rule, self.options = rule, options
        self.rng = Random(seed)
        self.filled = flexible(rule.variables)
        self._searches: dict[object, tuple[Choice, Refuter] | None] = {}
        self._ranks = [*_RANKS, *_mentioned_ranks(rule)]
        self._visits = count()

    def _all(self) -> list[tuple[Choice, Refuter]]:
        return [pair for pair in self._searches.values() if pair]

    @property
    def clarity(self) -> int:
        return max((search.clarity for _, search in self._all()), default=-1)

    @property
    def found(self) -> Trial | None:
        """The clearest counterexample, and among those one with the fewest axes."""
        failed = [(choice, search.clarity, search.found) for choice, search in self._all() if search.found]
        if not failed:
            return None
        choice, _, trial = min(failed, key=lambda item: (-item[1], _extent(item[0])))
        return _marked(trial, choice)

    @property
    def passed(self) -> int:
        return sum(search.passed for _, search in self._all())

    @property
    def witnessed(self) -> bool:
        return any(search.witnessed for _, search in self._all())

    def _search(self, choice: Choice | None) -> Refuter | None:
        if choice is None:
            return None
        if choice.key not in self._searches:
            instance = whole_instance(self.rule, choice)
            search = Refuter(instance, seed=self.rng.getrandbits(32), **self.options) if instance else None
            self._searches[choice.key] = (choice, search) if search else None
        if not (pair := self._searches[choice.key]):
            return None
        names = {leaf.name for leaf in self.filled}
        pair[1].filled = [leaf for leaf in flexible(pair[1].leaves) if leaf.name in names]
        return pair[1]

    def run(self, work: int, deadline: float | None = None) -> Trial | None:
        if self.clarity < CLEAR:
            for trial in self.trials(work, deadline):
                if trial.failed and self.clarity == CLEAR:
                    break
        return self.found

    def trials(self, work: int, deadline: float | None = None) -> Iterator[Trial]:
        spent = 0
        while spent < work and not is_past(deadline):
            rank = self._ranks[next(self._visits) % len(self._ranks)]
            for _ in range(_DRAWS):
                spent += _DRAW_WORK
                if (choice := drawn(self.rule, rank, self.rng)) and (search := self._search(choice)):
                    # A layout is passed over if its arrays would take a large part of the work.
                    share = max(_VISIT_WORK, work // 50) * max(rank - 1, 1)
                    yield from (_marked(trial, choice) for trial in search.trials(share, deadline))
                    spent += share
                    break

    def try_edges(self, work: int, deadline: float | None = None) -> None:
        """One axis is enough to make a count wrap."""
        for choice, search in self._all():
            if not self.found and search.admitted and max(map(len, choice.runs.values()), default=1) == 1:
                search.try_edges(work // 2, deadline)

    def replay(self, samples: Iterable[Sample], vary: bool = True) -> list[Trial]:
        trials = []
        for sample in samples:
            if sample.choice and (search := self._search(sample.choice)):
                trials += [_marked(trial, sample.choice) for trial in search.replay([sample], vary)]
                if vary and not {leaf.name for leaf in search.leaves} <= sample.inputs.keys():
                    self.explore({}, sample.sizes, choice=sample.choice)
        return trials

    def explore(
        self, shapes: dict[str, Shape], sizes: dict[str, int], work: int = QUICK, choice: Choice | None = None
    ) -> None:
        if search := self._search(choice):
            # The instance that a prover saw may lack a variable of which only the shape is used.
            declared = {
                leaf.name: tuple(dim if isinstance(dim, int) else max(sizes.get(dim.name, 1), 0) for dim in leaf.shape)
                for leaf in search.leaves
            }
            search.explore(declared | shapes, sizes, work)

    def shrunk(self, deadline: float | None = None) -> Trial | None:
        """The counterexample, or one as clear that has fewer axes, made small and plain."""
        if not (found := self.found):
            return None
        assert found.sample.choice
        extent, grade = _extent(found.sample.choice), self.clarity
        lower = (each.choice for each in instances(self.rule, extent[0], limit=_LOWER_CHOICES))
        for choice in islice(sorted((c for c in lower if _extent(c) < extent), key=_extent), _LOWER_INSTANCES):
            if (search := self._search(choice)) and search.run(QUICK // 2, deadline) and search.clarity >= grade:
                break
        best = self.found
        assert best and best.sample.choice
        search = self._search(best.sample.choice)
        assert search
        return _marked(
            shrink(search.rule, best, deadline and max(deadline, time.monotonic() + 0.1)), best.sample.choice
        )


Search: TypeAlias = Refuter | SchemaRefuter


def refuter_for(rule: Rule, **options: Any) -> Search:
    return SchemaRefuter(rule, **options) if rule.is_schema else Refuter(rule, **options)


def whole_instance(rule: Rule, choice: Choice) -> Rule | None:
    """An instance whose guard mentions each variable and entry that it would otherwise lack, so that all get values."""
    if not (instance := instance_of(rule, choice)):
        return None
    arrays = [instantiate(leaf, choice) for leaf in rule.variables]
    entries = [entry for value in choice.values.values() if isinstance(value, tuple) for entry in value]
    mentions = [apply("ge", apply("ndim", array), 0) for array in arrays if array not in instance.variables]
    known = {*instance.sizes, *size_names(*arrays)}
    mentions += [apply("eq", n, n) for n in (*rule.sizes, *entries) if isinstance(n, Term) and n not in known]
    return replace(instance, guard=conjunction([*instance.terms[2:], *(apply("all", test) for test in mentions)]))


def _mentioned_ranks(rule: Rule) -> list[int]:
    """The ranks around the numbers that a rule compares ranks or axes with, or uses as axes."""
    nodes = walk(*rule.terms)
    numbers = {abs(axis) + 1 for node in nodes for axis in node.attrs.axis or ()}
    if any(node.op in ("ndim", "length", "axis", "vector") for node in nodes):
        numbers.update(mentioned_sizes(rule))
    numbers.update(len(node.args) for node in nodes if node.op == "vector")
    return [rank for number in sorted(numbers) for rank in (number, number + 1, number + 2) if 3 < rank < limits.RANK]


def _extent(choice: Choice) -> tuple[int, int]:
    """The most axes in a run or a vector, and how many there are in all, counting an axis by its number."""
    lengths = [*map(len, choice.runs.values()), *(v if isinstance(v, int) else len(v) for v in choice.values.values())]
    return max(lengths, default=0), sum(lengths)


def _marked(trial: Trial, choice: Choice) -> Trial:
    trial.sample = replace(trial.sample, choice=choice)
    return trial
