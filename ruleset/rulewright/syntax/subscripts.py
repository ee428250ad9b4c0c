"""A subscript as a chain of `slice`, `take` and `reshape` nodes, one axis at a time, and then one `gather`."""

from __future__ import annotations

from rulewright import limits
from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import BOOL, INTEGER, WEAK
from rulewright.ir.shapes import SIZE_OPS, size_nodes
from rulewright.ir.term import Term
from rulewright.ops.build import NONE, apply, joined, make
from rulewright.syntax.operands import Operands
from rulewright.syntax.tree import Node
from rulewright.syntax.weak import as_size, settle

_NO_MASKS = ("an array of bools cannot be an index", "choose with `where(p, x, 0)`")


def is_one_position(index: Term) -> bool:
    """Whether an index is a size, and so no array."""
    return index.dtype is INTEGER and all(node.op in SIZE_OPS for node in size_nodes(index))


def positions_in(read: Operands, node: Node) -> Term:
    """An index as a term of an integer type: a size, an array, or a list of sizes."""
    if node.kind == "tuple" and 0 < len(node.children) <= limits.SIZE_FORMULA:
        return joined([apply("broadcast_to", as_size(read.term(item)), 1) for item in node.children])
    try:
        index = settle(read.term(node), INTEGER)
    except RulewrightError as error:
        raise error.at(node.place) from None
    if is_one_position(index):
        return read.size(node)
    if index.op in ("arange", "argsort") and index.dtype is read.domain.counting and not index.dtype.is_integral:
        # They count in the domain's type, which as an index could only be refused.
        return make(index.op, index.args, index.attrs._replace(dtype=INTEGER))
    if index.dtype is BOOL:
        raise RulewrightError(*_NO_MASKS, node.place)
    if not index.dtype.is_integral:
        remedy = "declare it as in `i[m]: integer` or `k: index`, or cast it to `integer`"
        raise RulewrightError(f"an array of {index.dtype} is used as an index", remedy, node.place)
    return index


def subscripted(read: Operands, array: Term, items: list[Node]) -> Term:
    """`array[items]`."""
    # In `x[x > 0]` with nothing declared, the subscript has made `x` an index.
    if array.dtype is WEAK and (mask := next((item for item in items if item.kind == "chain"), None)):
        raise RulewrightError(*_NO_MASKS, mask.place)
    rank, axis, is_behind = array.rank, 0, False
    consuming = [item for item in items if item.kind not in ("none", "ellipsis")]
    if len(consuming) > limits.RANK:
        raise RulewrightError(f"the rank is over {limits.RANK}", "use fewer axes")
    if rank is not None and len(consuming) > rank:
        return apply("slice", array, NONE, NONE, NONE, axis=len(consuming) - 1)
    is_two_sided = any(item.kind == "ellipsis" for item in items[1:-1])
    if rank is None and is_two_sided and not read.draft and len(consuming) >= len(array.shape):
        remedy = "declare enough axes, as in `x[m, *s, n]`"
        raise RulewrightError("the indices before and after `...` may be more than the axes", remedy)
    kept = _kept_ranges(items, rank)
    indices = {item: positions_in(read, item) for item in consuming if item.kind != "range"}
    for at, item in enumerate(items):
        if item.kind == "ellipsis":
            later = sum(other.kind != "none" for other in items[at + 1 :])
            axis, is_behind = (-later, True) if rank is None else (axis + rank - len(consuming), False)
        elif item.kind == "none":
            # A draft leaves the new axis out, so that it gives no reason to assume a rank.
            if rank is not None or not read.draft:
                array = apply("expand_dims", array, axis=axis - is_behind)
                read.magnitudes.check(array)
                axis += not is_behind
        elif item.kind == "range":
            array = apply("slice", array, *map(read.size, item.children), axis=axis) if item in kept else array
            axis += 1
        elif is_one_position(indices[item]):
            array = apply("take", array, indices[item], axis=axis)
            axis += axis < 0
        else:
            axis += 1
    return _gathered(array, items, indices)


def _gathered(array: Term, items: list[Node], indices: dict[Node, Term]) -> Term:
    """Indexing by the arrays among `indices`, when all other items have been applied."""
    arrays = {item: index for item, index in indices.items() if not is_one_position(index)}
    if not arrays:
        return array
    # These items now stand for an axis each, but for `...`. Those after that count from the end.
    left = [item for item in items if item in arrays or item not in indices]
    gap = next((at for at, item in enumerate(left) if item.kind == "ellipsis"), len(left))
    axes = [at if at < gap else at - len(left) for at in map(left.index, arrays)]
    # As in NumPy, the new axes come first if anything stands between two indices, whole numbers included.
    places = [*map(items.index, indices)]
    if places[-1] - places[0] >= len(places) and axes != [*range(len(axes))]:
        array = apply("moveaxis", array, axis=(*axes, *range(len(axes))))
        axes = [*range(len(axes))]
    return apply("gather", array, *arrays.values(), axis=axes)


def _kept_ranges(items: list[Node], rank: int | None) -> list[Node]:
    """A whole axis, `:`, is skipped, unless the subscript has nothing else or it alone says how many axes there are."""
    ranges = [item for item in items if item.kind == "range"]
    bounded = [item for item in ranges if any(part.kind != "none" for part in item.children)]
    if rank is not None:
        return bounded or ([] if any(item.kind not in ("range", "ellipsis") for item in items) else ranges[-1:])
    gap = next((at for at, item in enumerate(items) if item.kind == "ellipsis"), len(items))
    return [*bounded, *items[:gap][-1:], *items[gap + 1 :][:1]]
