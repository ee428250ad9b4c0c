"""A subscript as a chain of `slice`, `take` and `reshape` nodes, one axis at a time."""

from __future__ import annotations

from collections.abc import Callable

from rulewright import limits
from rulewright.errors import RulewrightError
from rulewright.ir import shapes
from rulewright.ir.term import Term
from rulewright.ops.build import NONE, apply
from rulewright.syntax.magnitude import Magnitudes
from rulewright.syntax.tree import Node


def subscripted(
    array: Term, items: list[Node], size: Callable[[Node], Term], magnitudes: Magnitudes, draft: bool
) -> Term:
    """`array[items]`. `size` reads a bound, and a `draft` lets through what only a known rank can decide."""
    rank, axis = array.rank, 0
    consuming = [item for item in items if item.kind not in ("none", "ellipsis")]
    if len(consuming) > limits.RANK:
        raise RulewrightError(f"the rank is over {limits.RANK}", "use fewer axes")
    if rank is not None and len(consuming) > rank:
        return apply("slice", array, NONE, NONE, NONE, axis=len(consuming) - 1)
    is_two_sided = any(item.kind == "ellipsis" for item in items[1:-1])
    if rank is None and is_two_sided and not draft and len(consuming) >= len(array.shape):
        remedy = "declare enough axes, as in `x[m, *s, n]`"
        raise RulewrightError("the indices before and after `...` may be more than the axes", remedy)
    kept = _kept_ranges(items, rank)
    for at, item in enumerate(items):
        if item.kind == "ellipsis":
            later = sum(other.kind != "none" for other in items[at + 1 :])
            axis = -later if rank is None else axis + rank - len(consuming)
        elif item.kind == "none":
            array = _new_axis(array, axis, draft)
            magnitudes.check(array)
            axis += rank is not None
        elif item.kind == "range":
            array = apply("slice", array, *map(size, item.children), axis=axis) if item in kept else array
            axis += 1
        else:
            array = apply("take", array, size(item), axis=axis)
            axis += axis < 0
    return array


def _new_axis(array: Term, axis: int, draft: bool) -> Term:
    if array.rank is None:
        if draft:
            return array
        raise RulewrightError("`None` in a subscript needs a fixed rank", "declare the variable, as in `v[n]`")
    dims = [shapes.dim_at(array, at) for at in range(array.rank)]
    return apply("reshape", array, *dims[:axis], 1, *dims[axis:])


def _kept_ranges(items: list[Node], rank: int | None) -> list[Node]:
    """A whole axis, `:`, is skipped, unless the subscript has nothing else or it alone says how many axes there are."""
    ranges = [item for item in items if item.kind == "range"]
    bounded = [item for item in ranges if any(part.kind != "none" for part in item.children)]
    if rank is not None:
        return bounded or ([] if any(item.kind not in ("range", "ellipsis") for item in items) else ranges[-1:])
    gap = next((at for at, item in enumerate(items) if item.kind == "ellipsis"), len(items))
    return [*bounded, *items[:gap][-1:], *items[gap + 1 :][:1]]
