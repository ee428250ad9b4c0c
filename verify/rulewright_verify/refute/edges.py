"""The sizes and values at which a count or a conversion wraps or rounds. Random trials never get that far."""

from __future__ import annotations

from collections.abc import Collection
from fractions import Fraction

from rulewright.ir.dtypes import DType
from rulewright.ir.numbers import Number
from rulewright.ir.shapes import SIZE_LEAVES
from rulewright.ir.term import Term, walk
from rulewright.ops import OPS


def _first_missing(dtype: DType) -> list[int]:
    """The counts that are the first to turn negative, return to zero, be rounded or overflow in a type."""
    if dtype.is_word:
        return sorted({dtype.highest + 1, 1 << dtype.bits})
    if not dtype.is_float:
        return []
    half_step = 1 << dtype.max_exponent - dtype.precision
    return [(1 << dtype.precision) + 1, (2 << dtype.max_exponent) - half_step]


def count_edges(nodes: list[Term], positions: Collection[Term] = ()) -> list[int]:
    """The sizes at which something that these nodes count stops fitting its type, the smallest first.

    The variables among `positions` hold indices, which grow with the sizes.
    """
    counting = (node for node in nodes if _may_count(node) or any(part in positions for part in node.args))
    return sorted({edge for node in counting for edge in _first_missing(node.dtype)})


def _may_count(node: Term) -> bool:
    record = OPS[node.op]
    if node.op == "cast":
        return any(part.op in SIZE_LEAVES or OPS[part.op].family not in ("elementwise", "leaf") for part in walk(node))
    return record.accumulates or (record.result == "attrs" and bool(node.args))


def conversion_edges(cast: Term) -> list[Number]:
    """The operands around which a `cast` stops being exact."""
    target = cast.dtype
    edges: list[Number] = [*_first_missing(target)]
    if target.is_word:
        edges.append(target.lowest - 1)
    if target.is_float and not cast.args[0].dtype.is_integral:
        tie_after_one = 1 + Fraction(1, 1 << target.precision)
        tie_after_zero = Fraction(1, 1 << target.max_exponent + target.precision - 1)
        edges += [tie_after_one, tie_after_zero]
    return edges
