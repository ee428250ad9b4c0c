"""Running an index formula with NumPy: the kernel of every operator that has no better one.

Each counter is an `arange` along an axis of its own, so broadcasting computes all elements at once. The axes of the
result come last, and each loop adds one in front. An undefined element is NaN in floats, and junk in other types.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from rulewright.ir.formula import first_level, is_counter, is_size, level_of
from rulewright.ir.shapes import read_size
from rulewright.ir.term import Term
from rulewright.ops import OPS
from rulewright.ops.formulas import index_formula

# How many points of a loop, for all elements together, are in memory at once.
_POINTS = 1 << 20
Step: TypeAlias = Callable[[Term, Sequence[Any]], Any]


def in_numpy(node: Term, operands: Sequence[Any]) -> Any:
    """An elementwise operator or a literal, in NumPy's type of the same name."""
    dtype = np.dtype("int64" if node.dtype.kind == "integer" else node.dtype.name)
    if node.op in ("literal", "cast"):
        return np.asarray(operands[0] if operands else node.value).astype(dtype)
    if node.op == "pow" and node.dtype.is_integral:
        # NumPy raises for a negative exponent, even in an element that `where` leaves out.
        operands = operands[0], np.maximum(operands[1], 0)
    return np.asarray(OPS[node.op].function(*operands)).astype(dtype, copy=False)


def tabulate(node: Term, values: Sequence[Any], step: Step = in_numpy, batch: int | None = None) -> Any:
    """The array of a node whose sizes are all numbers, from a value for each array operand.

    With `batch`, the result has a leading axis of that length. So has each operand, or one of length 1.
    """
    shape = [int(size) for size in node.shape if isinstance(size, int)]
    whole = shape if batch is None else [batch, *shape]
    axes = np.ix_(*map(np.arange, whole))
    rows = axes[: batch is not None]
    grid = _Grid(dict(zip(node.args, map(np.asarray, values), strict=False)), step, rows)
    with np.errstate(all="ignore"):
        result = grid.value(index_formula(node), axes[len(rows) :], tuple(whole))
    return np.array(np.broadcast_to(result, whole), order="C")


@dataclass
class _Grid:
    operands: Mapping[Term, Any]
    step: Step
    # The positions along the batch's axis, if there is one.
    rows: tuple[Any, ...]

    def value(self, part: Term, counters: tuple[Any, ...], box: tuple[int, ...]) -> Any:
        """`part` at every point of `box`, to which `counters` broadcast."""
        if is_counter(part):
            return counters[level_of(part)]
        if part.dtype.kind == "integer" and is_size(part):
            return np.asarray(read_size(part))
        if part.op == "loop":
            return self._loop(part, part.args[1:], counters[: first_level(part)], box)
        values = [self.value(arg, counters, box) for arg in part.args[part.op == "read" :]]
        if part.op == "read":
            return self._read(self.operands[part.args[0]], values)
        if part.op == "regardless":
            return np.nan_to_num(values[0])
        if part.op == "provided":
            test, value = values
            return value if value.dtype.kind != "f" else np.where(test == 1, value, np.nan)
        return self.step(part, values)

    def _read(self, array: Any, index: list[Any]) -> Any:
        if not array.size:
            return np.zeros((), array.dtype)
        # An index may be out of range in an element that is not used.
        spots = zip((*self.rows, *index), array.shape, strict=True)
        return np.asarray(array[tuple(np.clip(np.asarray(i).astype(np.intp), 0, size - 1) for i, size in spots)])

    def _loop(self, loop: Term, extents: Sequence[Term], counters: tuple[Any, ...], box: tuple[int, ...]) -> Any:
        if not extents:
            return self.value(loop.args[0], counters, box)
        extent = np.nan_to_num(self.value(extents[0], counters, box))
        longest, combine = int(extent.max(initial=0)), getattr(np, OPS[loop.name].numpy)
        stride = max(_POINTS // max(math.prod(box), 1), 1)
        totals = []
        for start in range(0, max(longest, 1), stride):
            positions = np.arange(start, min(start + stride, longest)).reshape(-1, *[1] * len(box))
            inner = (len(positions), *box)
            terms = self._loop(loop, extents[1:], (*counters, positions), inner)
            neutral = _neutral(loop.name, terms.dtype)
            # Along a leading axis NumPy keeps a plain running total, which drifts in a narrow float.
            wide = np.float64 if terms.dtype.kind == "f" else terms.dtype
            totals.append(combine.reduce(np.where(positions < extent, terms, neutral), 0, wide, initial=neutral))
            totals = [combine(*totals)] if len(totals) > 1 else totals
        return np.asarray(totals[0]).astype(terms.dtype)


def _neutral(step: str, dtype: np.dtype[Any]) -> Any:
    if step in ("add", "mul") or dtype.kind == "b":
        return dtype.type(step in ("mul", "minimum"))
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(high if step == "minimum" else low)
