"""The counters of index formulas, and a user's formula as a `fromfunction` node keeps it."""

from __future__ import annotations

from dataclasses import dataclass

from rulewright.ir import sizes
from rulewright.ir.term import Term, size_names

# No name in rule text can begin with this.
_MARK = "@"


def counter(level: int) -> Term:
    """The position along an axis of the result, or in a loop. They are numbered from the outside in, and start at 0."""
    return sizes.size(f"{_MARK}{level}")


def bound_name(level: int) -> Term:
    """A name that a `lambda` or a generator binds. It is numbered as a counter is, but may be negative."""
    return sizes.index(f"{_MARK}{level}")


def is_counter(term: Term) -> bool:
    """Whether this is a counter or a bound name."""
    return term.op in ("size", "index") and term.name.startswith(_MARK)


def level_of(term: Term) -> int:
    return int(term.name.removeprefix(_MARK))


@dataclass(frozen=True)
class Formula:
    """The element of a `fromfunction`, as it was written. The node's operands are one for each param, then the shape.

    All that does not depend on the position is an operand, so nothing outside meets a bound name. Besides elementwise
    operators, `body` has two kinds of node:

        element(x, *index)     a subscript: a negative one counts from the end, and one out of range is undefined
        generator(body, start, stop, step, test, ...)
                               the reduction `attrs.name`, with four operands for each `for`. The first of those binds
                               the name of level `attrs.data`
    """

    params: tuple[Term, ...]
    body: Term

    def bound_names(self) -> list[Term]:
        """Every bound name up to the last that the body uses."""
        levels = [level_of(leaf) for leaf in size_names(self.body) if is_counter(leaf)]
        return [bound_name(level) for level in range(max(levels, default=-1) + 1)]


def clauses_of(generator: Term) -> list[tuple[Term, Term, Term, Term, Term]]:
    """The bound name, start, stop, step and test of each `for` of a generator."""
    first, given = generator.attrs.data, generator.args
    assert isinstance(first, int)
    starts = enumerate(range(1, len(given), 4))
    return [(bound_name(first + n), given[at], given[at + 1], given[at + 2], given[at + 3]) for n, at in starts]
