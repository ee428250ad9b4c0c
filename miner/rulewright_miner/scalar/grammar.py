"""The guards that a spec's conditions make: each condition on each choice of variables, and any two together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from rulewright.ir.dtypes import BOOL
from rulewright.ir.term import Term, tree_size, variables
from rulewright_miner.engine.nodes import Mask
from rulewright_miner.engine.trees import Condition, Guard
from rulewright_miner.scalar.samples import Samples, drawn, pool, where_true
from rulewright_miner.scalar.values import hash_inputs

# A guard that fewer inputs of the pool meet is too narrow to learn anything under, unless the pool is every input.
_FEWEST = 40


class Region(NamedTuple):
    """A guard, and as the bits of a number the inputs that meet it."""

    guard: Guard
    bits: int


def weight(guard: Guard) -> int:
    """How much a guard says: its comparisons and their arithmetic."""
    return sum(tree_size(condition.test) for condition in guard)


@lru_cache(maxsize=1024)
def _meeting(condition: Condition, leaves: tuple[Term, ...]) -> Mask:
    return where_true(condition.on([leaves[hole] for hole in condition.holes]), leaves)


def meeting(guard: Guard, leaves: tuple[Term, ...]) -> Mask:
    """The inputs of the pool at which a guard holds."""
    met = np.ones(len(pool(leaves)[0]), bool)
    for condition in guard:
        met &= _meeting(condition, leaves)
    return met


@lru_cache(maxsize=4096)
def samples_under(guard: Guard, leaves: tuple[Term, ...], count: int) -> Samples:
    return drawn(leaves, meeting(guard, leaves), count)


def pins_a_variable(guard: Guard, leaves: tuple[Term, ...]) -> bool:
    """Whether one variable all but follows from the others, as under `x == 0` or `x <= y and y <= x + 1`."""
    met = meeting(guard, leaves)
    columns = [values[met] for values in pool(leaves)]

    def count(some: Sequence[int]) -> int:
        return len(np.unique(hash_inputs([columns[at] for at in some], [leaves[at] for at in some]))) if some else 1

    tested = sorted({hole for condition in guard for hole in condition.holes if leaves[hole].dtype is not BOOL})
    return bool(tested) and count(tested) <= 2 * max(map(count, combinations(tested, len(tested) - 1)))


class Grammar:
    """Guards that the same inputs meet are one guard, which is written in the shortest way."""

    def __init__(self, tests: Sequence[Term], leaves: tuple[Term, ...]) -> None:
        self._leaves = leaves
        self._bits = {each: self._packed((each,)) for test in tests for each in _conditions(test, leaves)}
        self._every = {self._packed(()): Region((), self._packed(()))}
        atoms = self._add([(each,) for each in self._bits])
        self._add([first + second for first, second in combinations(atoms, 2)])

    def _packed(self, guard: Guard) -> int:
        return int.from_bytes(np.packbits(meeting(guard, self._leaves)).tobytes())

    def _met(self, guard: Guard) -> int:
        bits = next(iter(self._every))
        for condition in guard:
            bits &= self._bits[condition]
        return bits

    def _add(self, guards: list[Guard]) -> list[Guard]:
        added = []
        for guard in sorted(guards, key=weight):
            bits = self._met(guard)
            if bits not in self._every and bits.bit_count() >= min(_FEWEST, len(pool(self._leaves)[0]) // 1000 + 1):
                self._every[bits] = Region(guard, bits)
                added.append(guard)
        return added

    @cached_property
    def regions(self) -> list[Region]:
        """One guard for all its renamings, the weakest first. The first says nothing."""
        sorts = [leaf.dtype for leaf in self._leaves]
        tested = sorted({hole for condition in self._bits for hole in condition.holes})
        orders = [dict(zip(tested, order, strict=True)) for order in permutations(tested)]
        orders = [order for order in orders if all(sorts[old] is sorts[new] for old, new in order.items())]
        found, seen = [], set()
        for guard, bits in self._every.values():
            if bits not in seen:
                found.append(Region(guard, bits))
                seen |= {self._met(_renamed(guard, order)) for order in orders}
        return sorted(found, key=lambda region: -region.bits.bit_count())

    def next_weaker(self, region: Region) -> list[Guard]:
        """The guards that this one implies, with none in between."""
        weaker = [each for each in self._every.values() if each.bits & region.bits == region.bits != each.bits]
        nearest: list[Region] = []
        for each in sorted(weaker, key=lambda each: each.bits.bit_count()):
            if not any(near.bits & each.bits == near.bits for near in nearest):
                nearest.append(each)
        return [each.guard for each in nearest]


def _conditions(test: Term, leaves: Sequence[Term]) -> Iterator[Condition]:
    names = variables(test)
    for holes in permutations(range(len(leaves)), len(names)):
        if all(leaves[hole].dtype is name.dtype for hole, name in zip(holes, names, strict=True)):
            yield Condition.of(test, dict(zip(names, holes, strict=True)))


def _renamed(guard: Guard, names: dict[int, int]) -> Guard:
    return tuple(Condition(test, tuple(names[hole] for hole in holes)) for test, holes in guard)
