"""The counters of index formulas, and a user's formula as a `fromfunction` node keeps it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from rulewright.ir import sizes
from rulewright.ir.dtypes import BOOL, INTEGER
from rulewright.ir.shapes import SIZE_LEAVES, SIZE_OPS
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

    The params are arrays, and then sizes. They stand for all that does not depend on the position, so nothing outside
    meets a bound name. Besides elementwise operators, `body` has two kinds of node:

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


def formula_in(node: Term) -> Formula:
    assert isinstance(node.attrs.data, Formula), "not a fromfunction"
    return node.attrs.data


def first_level(binder: Term) -> int:
    """The level of the first name that a generator or a loop binds."""
    assert isinstance(binder.attrs.data, int), "not a generator or a loop"
    return binder.attrs.data


def clauses_of(generator: Term) -> dict[int, tuple[Term, ...]]:
    """The start, stop, step and test of each `for` of a generator, by the level of its name."""
    starts = range(1, len(generator.args), 4)
    return {level: generator.args[at : at + 4] for level, at in enumerate(starts, first_level(generator))}


@lru_cache(maxsize=1 << 14)
def is_size(part: Term) -> bool:
    """Whether a part of a formula is a number, or a size or a test of sizes, and so the same for every element."""
    if part.op == "literal" or part.op in SIZE_LEAVES:
        return not is_counter(part)
    return part.op in SIZE_OPS and all(arg.dtype in (INTEGER, BOOL) and is_size(arg) for arg in part.args)
