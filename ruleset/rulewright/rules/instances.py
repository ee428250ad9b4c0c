"""The ordinary rules that a rule about any axes stands for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import combinations, count, islice, permutations
from random import Random
from typing import NamedTuple

from rulewright.ir import sizes
from rulewright.ir.sizes import as_term, is_run
from rulewright.ir.term import Dim, Term, size_names, variables
from rulewright.ir.vectors import axis_variables
from rulewright.ops.build import apply
from rulewright.ops.instantiate import Choice, instance_with_conditions, instantiate
from rulewright.rules.anchors import Anchor, anchors, extent
from rulewright.rules.rule import Rule, conjunction, conjuncts, tested

# A typical instance has the first of these ranks at which there is any, among this many choices.
_TYPICAL_RANKS, _TYPICAL_CHOICES = (2, 3, 4, 5), 300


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
    rule: Rule, rank: int, lengths: Mapping[Term, int] | None = None, limit: int | None = None
) -> Iterator[Instance]:
    """Every instance of a directed rule that may apply, with up to `rank` axes in each run that `lengths` leaves open.

    A variable that is `unanchored` has up to `rank` entries, or is an axis up to `rank`, or up to the highest rank of
    an array variable if that is more. With a `limit`, the listing stops once it has looked at that many choices.
    """
    for choice in islice(_Listing(rule, rank, lengths or {}).choices(anchors(rule.left), Choice({}, {})), limit):
        if instance := instance_of(rule, choice):
            yield Instance(instance, choice)


def drawn(rule: Rule, rank: int, rng: Random) -> Choice | None:
    """A random choice with about `rank` axes in each run. It may well leave the left side ill-formed."""
    return _Listing(rule, rank, {}).draw(anchors(rule.left), rng)


@lru_cache(maxsize=1024)
def typical(rule: Rule) -> Rule:
    """An instance on which to measure what a directed rule costs and risks. An ordinary rule is its own."""
    if not rule.is_schema:
        return rule
    for rank in _TYPICAL_RANKS:
        if found := list(instances(rule, rank, limit=_TYPICAL_CHOICES)):
            return max(found, key=lambda instance: _richness(instance.choice)).rule
    return rule


def _richness(choice: Choice) -> tuple[int, int, list[int]]:
    """Greater for a choice with more axes, in which no set is empty and no permutation leaves all in place."""
    listed = [(leaf.op, value) for leaf, value in choice.values.items() if isinstance(value, tuple)]
    idle = [value == (tuple(range(len(value))) if op == "permutation" else ()) for op, value in listed]
    return (
        sum(map(len, choice.runs.values())),
        -sum(idle),
        [-len(v) if op == "axis_set" else len(v) for op, v in listed],
    )


class _Listing:
    def __init__(self, rule: Rule, rank: int, lengths: Mapping[Term, int]) -> None:
        self.rank, self.lengths = rank, lengths
        self.arrays, self.stems = _leaves_and_stems(rule.terms)

    def choices(self, pending: Sequence[tuple[Term, Anchor | None]], choice: Choice) -> Iterator[Choice]:
        if not pending:
            yield choice
            return
        (leaf, anchor), *rest = pending
        for option in self._runs(leaf) if is_run(leaf) else self._values(leaf, anchor, choice):
            yield from self.choices(rest, _with(choice, leaf, option))

    def draw(self, pending: Sequence[tuple[Term, Anchor | None]], rng: Random) -> Choice | None:
        choice = Choice({}, {})
        # Most rules need runs of one length, or arrays of one rank. The others broadcast.
        style = rng.choice(("lengths", "lengths", "ranks", "ranks", "any"))
        for leaf, anchor in pending:
            if is_run(leaf):
                length = rng.randint(0, self.rank) if style == "any" and rng.random() < 0.6 else self.rank
                choice = _with(choice, leaf, self._entries(leaf, length + (style == "ranks") * self._lack(leaf)))
                continue
            reach = extent(leaf, anchor, choice) if anchor else self._free(choice)
            if reach is None or (anchor and leaf.op == "axis" and reach < 1):
                return None
            if not anchor and leaf.op != "axis_set" and rng.random() < 0.5:
                reach = rng.randint(0, reach + 1)
            choice = _with(choice, leaf, self._one(leaf, reach, bool(anchor), rng))
        return choice

    def _one(self, leaf: Term, reach: int, is_anchored: bool, rng: Random) -> int | tuple[Dim, ...]:
        if leaf.op == "axis":
            return rng.randrange(reach + (not is_anchored))
        if leaf.op == "permutation":
            order = rng.sample(range(reach), reach)
            # Guards often ask for an order that moves little.
            return tuple(order if rng.random() < 0.7 else _swapped(reach, *order[:2]))
        if leaf.op == "indices":
            return self._entries(leaf, reach)
        share = rng.choice((0.25, 0.5, 0.75))
        return tuple(axis for axis in range(reach + (not is_anchored) * 2) if rng.random() < share)

    def _lack(self, run: Term) -> int:
        """How many fewer axes are written beside this run than beside any other."""
        written = [len(array.shape) for array in self.arrays if array.rank is None]
        return max(written) - max(len(array.shape) for array in self.arrays if run in array.shape)

    def _entries(self, leaf: Term, length: int) -> tuple[Dim, ...]:
        named = sizes.size if is_run(leaf) else sizes.index
        return tuple(named(f"{self.stems[leaf]}{at}") for at in range(length))

    def _runs(self, run: Term) -> Iterable[int | tuple[Dim, ...]]:
        lengths = [self.lengths[run]] if run in self.lengths else range(self.rank + 1)
        return (self._entries(run, length) for length in lengths)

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
            return (self._entries(leaf, length) for length in lengths)
        # New axes may stand between the old ones.
        every = range(reach if anchor else reach + self.rank)
        return (members for size in range(reach + 1) for members in combinations(every, size))

    def _free(self, choice: Choice) -> int:
        ranks = [
            sum(len(choice.runs.get(dim, "")) if isinstance(dim, Term) and is_run(dim) else 1 for dim in array.shape)
            for array in self.arrays
        ]
        return max([self.rank, *ranks])


def _with(choice: Choice, leaf: Term, value: int | tuple[Dim, ...]) -> Choice:
    if is_run(leaf) and isinstance(value, tuple):
        return choice._replace(runs={**choice.runs, leaf: value})
    return choice._replace(values={**choice.values, leaf: value})


def _swapped(length: int, a: int = 0, b: int = 0) -> list[int]:
    return [{a: b, b: a}.get(axis, axis) for axis in range(length)]


@lru_cache(maxsize=256)
def _leaves_and_stems(terms: tuple[Term, ...]) -> tuple[list[Term], dict[Term, str]]:
    """The array variables, and how the names for the axes of each run and the entries of each vector begin."""
    arrays, others = variables(*terms), axis_variables(*terms)
    runs = [dim for array in arrays for dim in array.shape if isinstance(dim, Term) and is_run(dim)]
    taken = {leaf.name for leaf in (*arrays, *size_names(*terms), *others)}
    stems: dict[Term, str] = {}
    for leaf in sorted({*runs, *others}, key=lambda leaf: (leaf.name, leaf.op)):
        tried = (leaf.name + "_" * times for times in count(1))
        stems[leaf] = next(stem for stem in tried if not any(_is_numbered(name, stem) for name in taken))
        taken.add(f"{stems[leaf]}0")
    return arrays, stems


def _is_numbered(name: str, stem: str) -> bool:
    return name.startswith(stem) and name[len(stem) :].isdigit()
