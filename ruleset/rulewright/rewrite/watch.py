"""How freely each node of a program may be rewritten, given what it feeds."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection

from rulewright.ir.term import Term, walk
from rulewright.ops import ACCUMULATING, COMPARISONS
from rulewright.ops.build import inline
from rulewright.rewrite.graph import VIEWS, uniform
from rulewright.rules.policy import is_test

# Each level allows less than the one before:
# FREE      a NaN may vanish with a pruned term;
# NANS      it feeds a comparison, so rounding may change but every NaN stays;
# BITS      it feeds a test for NaN or for equality, or the caller asked for exact results;
# LAYOUT    exact, and it feeds a sum, whose order follows the layout in memory;
# OPERAND   exact, and a sum reads this very buffer, whose strides and identity pick the routine.
FREE, NANS, BITS, LAYOUT, OPERAND = range(5)
# A running sum or product has one order in any layout. Which of two zeros `min` and `max` return does not.
_ORDERED = (ACCUMULATING - {"cumsum", "cumprod"}) | {"min", "max", "opaque", "call"}
_WATCHERS = COMPARISONS | {"isnan", "isfinite", "nnz", "cast", "opaque", "call"}
_OPAQUE_TESTS = re.compile(
    r"nan|inf$|finite|close|equal|nonzero|signbit|unique|isin|invalid|logical|argwhere|fmax|fmin|^not_|^(eq|ne)$"
)


def watch_levels(
    roots: Collection[Term], ops: set[str], exact: bool, is_mask: Callable[[Term], bool]
) -> dict[Term, int]:
    """The level of each node that something watches. `ops` are the operators of the program."""
    levels: dict[Term, int] = {}
    if ops.isdisjoint(_WATCHERS | _ORDERED if exact else _WATCHERS):
        return levels
    for node in reversed(walk(*roots)):
        own = levels.get(node, FREE)
        level = LAYOUT if own == OPERAND and node.op not in VIEWS else own
        if exact and node.op in _ORDERED and any(arg.dtype.is_float for arg in node.args):
            level = OPERAND
        elif node.op in _WATCHERS and not is_mask(node):
            level = max(level, demand(node))
        for arg in node.args if level else ():
            levels[arg] = max(level, levels.get(arg, FREE))
    return levels


def demand(node: Term) -> int:
    """What one node asks of its operands."""
    if node.op == "opaque":
        return BITS if _OPAQUE_TESTS.search(node.name) else FREE
    if node.op == "call":
        return max(map(demand, walk(inline(node), stop=node.args.__contains__)))
    if not is_test(node) or not node.args[0].dtype.is_float:
        return FREE
    if node.op not in ("lt", "le", "gt", "ge") or node.args[0] is node.args[1]:
        return BITS
    bounds = [uniform(arg) for arg in node.args]
    return BITS if any(bound is not None and not math.isfinite(bound.value) for bound in bounds) else NANS
