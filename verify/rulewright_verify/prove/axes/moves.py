"""How operators renumber axes, as formulas in the position of an axis.

Each move is a bijection of all the integers. An axis that is removed goes out of range, as a new one was before.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rulewright.ir.sizes import Condition, add, both, eq, le, lt, select, sub
from rulewright.ir.term import Dim


class Move(NamedTuple):
    forward: Callable[[Dim], Dim]
    back: Callable[[Dim], Dim]

    def inverse(self) -> Move:
        return Move(self.back, self.forward)

    def then(self, other: Move) -> Move:
        if self == STAY or other == STAY:
            return other if self == STAY else self
        return Move(lambda i: other.forward(self.forward(i)), lambda i: self.back(other.back(i)))


def _same(i: Dim) -> Dim:
    return i


STAY = Move(_same, _same)


def between(low: Dim, i: Dim, high: Dim) -> Condition:
    return both(le(low, i), lt(i, high))


def shift(by: Dim) -> Move:
    return STAY if by == 0 else Move(lambda i: add(i, by), lambda i: sub(i, by))


def exchange(start: Dim, middle: Dim, stop: Dim) -> Move:
    """The axes from `start` up to `middle` change places with those from there up to `stop`."""

    def rotated(cut: Dim) -> Callable[[Dim], Dim]:
        return lambda i: select(
            between(start, i, stop), select(lt(i, cut), add(i, sub(stop, cut)), sub(i, sub(cut, start))), i
        )

    return STAY if middle in (start, stop) else Move(rotated(middle), rotated(add(start, sub(stop, middle))))


def to_end(axes: Sequence[Dim], rank: Dim) -> Move:
    """These distinct axes go to the end, the first of them last. The others keep their order."""
    move = STAY
    for count, axis in enumerate(axes):
        now = move.forward(axis)
        move = move.then(exchange(now, add(now, 1), sub(rank, count)))
    return move


def reversal(rank: Dim) -> Move:
    def mirrored(i: Dim) -> Dim:
        return select(between(0, i, rank), sub(sub(rank, 1), i), i)

    return Move(mirrored, mirrored)


def swap(a: Dim, b: Dim) -> Move:
    def swapped(i: Dim) -> Dim:
        return select(eq(i, a), b, select(eq(i, b), a, i))

    return Move(swapped, swapped)
