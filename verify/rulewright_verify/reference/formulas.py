"""Evaluating a `fromfunction` as it was written: an element at a time, with Python's own ranges and subscripts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rulewright.ir.formula import bound_name, clauses_of
from rulewright.ir.term import Term
from rulewright_verify.reference import lanes
from rulewright_verify.reference.reals import UNDEFINED, Element, Gap, gap_among
from rulewright_verify.reference.scalars import convert, operations

Values = Mapping[Term, Any]


@dataclass
class Reader:
    """`spend` is called at each point of a range, and raises when there have been too many."""

    spend: Callable[[], None]

    def value(self, part: Term, values: Values) -> Element:
        """`values` holds an object array for each array param, and a number for each size and bound name."""
        if part.op == "literal":
            return part.value
        if not part.args:
            return values[part].item() if part.op == "var" else values[part]
        if part.op == "generator":
            return self._reduced(part, values)
        if part.op == "element":
            return _element(values[part.args[0]], [self.value(i, values) for i in part.args[1:]])
        operands = [self.value(arg, values) for arg in part.args]
        if part.op == "cast":
            return convert(operands[0], part.args[0].dtype, part.dtype)
        return operations(part.args[-1].dtype)[part.op](*operands)

    def _reduced(self, generator: Term, values: Values) -> Element:
        points = self._points(list(clauses_of(generator).items()), values)
        lane = [point if isinstance(point, Gap) else self.value(generator.args[0], point) for point in points]
        if not lane and generator.name in ("min", "max"):
            return UNDEFINED
        return lanes.REDUCTIONS[generator.name](lane, generator.dtype)

    def _points(self, clauses: list[tuple[int, tuple[Term, ...]]], values: Values) -> Iterator[Values | Gap]:
        """The points of a generator, and a gap for each range or test that has no value."""
        if not clauses:
            yield values
            return
        (level, (*written, test)), *others = clauses
        bounds = [self.value(bound, values) for bound in written]
        if gap := gap_among(bounds) or (UNDEFINED if bounds[2] == 0 else None):
            yield gap
            return
        for position in range(*bounds):
            self.spend()
            inner = {**values, bound_name(level): position}
            passes = self.value(test, inner)
            if isinstance(passes, Gap):
                yield passes
            elif passes:
                yield from self._points(others, inner)


def _element(array: Any, index: list[Element]) -> Element:
    try:
        return gap_among(index) or array[tuple(index)]
    except (IndexError, OverflowError):
        return UNDEFINED
