"""The operators: one record for each, in a file for each family. Everything else reads them from `OPS`."""

from __future__ import annotations

from rulewright.ops import (
    blocks,
    contractions,
    each,
    elementwise,
    functions,
    gathers,
    inverses,
    matrices,
    moves,
    reductions,
    special,
    structure,
    vectors,
    windows,
)
from rulewright.ops.record import FRACTIONAL, Op

__all__ = ["ACCUMULATING", "COMPARISONS", "FRACTIONAL", "FUNCTIONS", "KEEPING_ZERO", "NAMED", "OPS", "Op"]

# The operators on arrays, which rules and programs are made of.
NAMED = (*elementwise.RECORDS, *functions.RECORDS, *reductions.RECORDS, *matrices.RECORDS, *structure.RECORDS)
NAMED += (*inverses.RECORDS, *blocks.RECORDS)
NAMED += (*windows.RECORDS, *gathers.RECORDS, *contractions.RECORDS, *moves.RECORDS, *each.RECORDS)
OPS = {op.name: op for op in (*NAMED, *special.RECORDS, *vectors.RECORDS)}
COMPARISONS = frozenset(op.name for op in NAMED if op.result == "bool" and op.symbol)
# The transcendental functions of one number.
FUNCTIONS = tuple(op.name for op in functions.RECORDS if op.transcendental and op.arity == 1)
KEEPING_ZERO = frozenset(op.name for op in NAMED if op.keeps_zero)
ACCUMULATING = frozenset(op.name for op in OPS.values() if op.accumulates)
