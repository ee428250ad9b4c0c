"""The ordinary rules that a rule about any axes stands for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, count, permutations
from random import Random
from typing import NamedTuple

from rulewright.ir import sizes
from rulewright.ir.sizes import as_term, is_run
from rulewright.ir.term import Dim, Term
from rulewright.ops.build import apply
from rulewright.ops.instantiate import Choice, instance_with_conditions, instantiate
from rulewright.rules.anchors import Anchor, anchors, extent
from rulewright.rules.rule import Rule, conjunction, conjuncts, tested


class Instance(NamedTuple):
    """An ordinary rule at fixed ranks, and the choice that gives it."""

    rule: Rule
    choice: Choice


def instance_of(rule: Rule, choice: Choice) -> Rule | None:
    """A directed rule under one choice. None if it plainly never applies there."""
    left, conditions = instance_with_conditions(rule.left, choice)
    if left.flaw:
        return None
    guard = None
    if rule.guard:
        guard, more = instance_with_conditions(rule.guard, choice)
        if guard.flaw or _truth(guard) is False:
            return None
        conditions += more
    parts = [part for part in conjuncts(guard) if not _is_plainly_true(part)]
    guard = conjunction([*parts, *(apply("all", condition) for condition in conditions)])
    return replace(rule, left=left, right=instantiate(rule.right, choice), guard=guard)


def _is_plainly_true(condition: Term) -> bool:
    return tested(condition) is as_term(True)


def _truth(guard: Term) -> bool | None:
    """What a guard comes to where it is defined, if its conditions on numbers decide that."""
    if guard.op not in ("and", "or", "not"):
        return bool(tested(guard).value) if tested(guard).op == "literal" else None
    parts = [*map(_truth, guard.args)]
    if guard.op == "not":
        return None if parts[0] is None else not parts[0]
    deciding = guard.op == "or"
    if deciding in parts:
        return deciding
    return None if None in parts else not deciding


def unanchored(rule: Rule) -> list[Term]:
    """The variables whose values `instances` cannot list in full, even when the lengths of the runs are given."""
    return [leaf for leaf, anchor in anchors(rule.left) if anchor is None and not is_run(leaf)]


def instances(
    rule: Rule, rank: int, lengths: Mapping[Term, int] | None = None, rng: Random | None = None
) -> Iterator[Instance]:
    """Every instance of a directed rule that may apply, with up to `rank` axes in each run that `lengths` leaves open.

    A variable that is `unanchored` has up to `rank` entries, or is an axis up to `rank`, or up to the highest rank of
    an array variable if that is more. With `rng` the order is random.
    """
    listing = _Listing(rule, rank, lengths or {}, rng)
    for choice in listing.choices(anchors(rule.left), Choice({}, {})):
        if instance := instance_of(rule, choice):
            yield Instance(instance, choice)


class _Listing:
    def __init__(self, rule: Rule, rank: int, lengths: Mapping[Term, int], rng: Random | None) -> None:
        self.rank, self.lengths, self.rng = rank, lengths, rng
        self.arrays = rule.variables
        leaves = [*self.arrays, *rule.sizes, *rule.axis_variables]
        self.taken = {leaf.name for leaf in leaves}
        self.stems: dict[Term, str] = {}

    def choices(self, pending: Sequence[tuple[Term, Anchor | None]], choice: Choice) -> Iterator[Choice]:
        if not pending:
            yield choice
            return
        (leaf, anchor), *rest = pending
        options = list(self._runs(leaf) if is_run(leaf) else self._values(leaf, anchor, choice))
        if self.rng:
            self.rng.shuffle(options)
        for option in options:
            if isinstance(option, tuple) and is_run(leaf):
                yield from self.choices(rest, choice._replace(runs={**choice.runs, leaf: option}))
            else:
                yield from self.choices(rest, choice._replace(values={**choice.values, leaf: option}))

    def _names(self, leaf: Term, length: int) -> list[str]:
        if leaf not in self.stems:
            stems = (leaf.name + "_" * times for times in count(1))
            stem = next(stem for stem in stems if not any(_is_numbered(name, stem) for name in self.taken))
            self.stems[leaf] = stem
            self.taken.add(f"{stem}0")
        return [f"{self.stems[leaf]}{at}" for at in range(length)]

    def _runs(self, run: Term) -> Iterable[int | tuple[Dim, ...]]:
        lengths = [self.lengths[run]] if run in self.lengths else range(self.rank + 1)
        return (tuple(map(sizes.size, self._names(run, length))) for length in lengths)

    def _values(self, leaf: Term, anchor: Anchor | None, choice: Choice) -> Iterable[int | tuple[Dim, ...]]:
        reach = extent(leaf, anchor, choice) if anchor else self._free(choice)
        if reach is None:
            return ()
        lengths = [reach] if anchor else range(reach + 1)
        if leaf.op == "axis":
            return range(reach + (anchor is None))
        if leaf.op == "permutation":
            return (order for length in lengths for order in permutations(range(length)))
        if leaf.op == "indices":
            return (tuple(map(sizes.index, self._names(leaf, length))) for length in lengths)
        # New axes may stand between the old ones.
        every = range(reach if anchor else reach + self.rank)
        return (members for size in range(reach + 1) for members in combinations(every, size))

    def _free(self, choice: Choice) -> int:
        ranks = [
            sum(len(choice.runs.get(dim, "")) if isinstance(dim, Term) and is_run(dim) else 1 for dim in array.shape)
            for array in self.arrays
        ]
        return max([self.rank, *ranks])


def _is_numbered(name: str, stem: str) -> bool:
    return name.startswith(stem) and name[len(stem) :].isdigit()
