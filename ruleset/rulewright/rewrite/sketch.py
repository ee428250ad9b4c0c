"""The top of a left side: enough to tell that a rule cannot match a node, without parsing the rule."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeVar

from rulewright.ir.term import Term, variables
from rulewright.ops import OPS
from rulewright.rewrite.choices import depends_on_rank, opened, operators_for
from rulewright.rewrite.graph import arrays, uniform
from rulewright.rewrite.guards import Guard
from rulewright.rewrite.ranges import Bound
from rulewright.rules.rule import Rule

# The pin of a uniform array that is neither 0 nor 1.
OTHER_VALUE = 2
T = TypeVar("T")


class Slot(NamedTuple):
    """An operand's operator, its rank, and the value of all its elements. None stands for any, or for not known."""

    op: str | None = None
    rank: int | None = None
    pin: int | None = None

    def admits(self, found: Slot) -> bool:
        return (
            (self.op is None or found.op in (None, self.op))
            and self.rank in (None, found.rank)
            and self.pin in (None, found.pin)
        )


class Sketch(NamedTuple):
    """`head` is None for a left side that is a bare variable. `slots` may stop short of the operands.

    `rank` is that of the result, if it is fixed, and `twins` says that the two operands are one term. A `family` is
    matched through its instances, and only its head is known.
    """

    head: str | None
    slots: tuple[Slot, ...] = ()
    rank: int | None = None
    twins: bool = False
    family: bool = False

    def admits(self, found: tuple[Slot, ...]) -> bool:
        return any(all(map(Slot.admits, self.slots, order)) for order in self._orders(found))

    def admits_forms(self, found: tuple[Slot, ...], forms: Sequence[Collection[str]]) -> bool:
        """The same, where each operand may be written with any of several operators on top."""
        return any(
            all(
                slot.admits(own) and (slot.op is None or slot.op in ops)
                for slot, (own, ops) in zip(self.slots, order, strict=False)
            )
            for order in self._orders(list(zip(found, forms, strict=False)))
        )

    def _orders(self, operands: Sequence[T]) -> list[Sequence[T]]:
        return [operands, operands[::-1]] if self.head and OPS[self.head].commutative else [operands]


def has_twins(operands: Sequence[Term]) -> bool:
    return len(operands) == 2 and operands[0] is operands[1]


def pin_of(value: Bound) -> int:
    return int(value) if value in (0, 1) else OTHER_VALUE


def sketch_rule(rule: Rule) -> Sketch:
    if depends_on_rank(rule):
        [head, *others] = operators_for(opened(rule.left))
        return Sketch(None if others or head == "var" else head, family=True)
    pins = Guard(rule).pins

    def slot(operand: Term) -> Slot:
        value = uniform(operand)
        if value is not None:
            # A NaN or a negative infinity has no range to compare.
            is_pinned = math.isfinite(min(value.value, OTHER_VALUE))
            return Slot(None, operand.rank, pin_of(value.value) if is_pinned else None)
        if operand.op == "var":
            return Slot(None, operand.rank, pin_of(pins[operand]) if operand in pins else None)
        return Slot(operand.op if operand.shape or variables(operand) else None, operand.rank)

    left = rule.left
    return Sketch(
        None if left.op == "var" else left.op, tuple(map(slot, arrays(left))), left.rank, has_twins(arrays(left))
    )
