"""What bounds each variable for axes: the place on a rule's left side that is ill-formed unless it fits a rank."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from rulewright.ir import shapes, sizes, vectors
from rulewright.ir.dtypes import AXIS_SET, INDICES, PERMUTATION
from rulewright.ir.sizes import as_term, is_run
from rulewright.ir.term import Attrs, Function, Term, walk
from rulewright.ops import OPS
from rulewright.ops.build import NONE, make, replace_nodes
from rulewright.ops.instantiate import Choice, entries_of, instance_with_conditions

# The axes of these operators count in the result, which has one more for each.
_GROWING = ("expand_dims",)


class Anchor(NamedTuple):
    """`measure` is an array or a vector. A variable has its length, or holds axes of it and of `extra` more.

    For an `axis`, `written` is the axis that must lie there: the variable, or its negative, plus a number.
    """

    measure: Term
    written: Term = NONE
    extra: int = 0


@lru_cache(maxsize=1024)
def anchors(left: Term) -> list[tuple[Term, Anchor | None]]:
    """The runs and the variables for axes, each after those on which its anchor depends."""
    found = [pair for node in _nodes(left) for pair in _anchors_at(node)]
    pending = [*dict.fromkeys(leaf for node in walk(left) for leaf in _own_leaves(node))]
    ordered: dict[Term, Anchor | None] = {}
    while pending:
        ready = (
            (leaf, anchor)
            for leaf, anchor in found
            if leaf in pending and _leaves(anchor.measure) | (_leaves(anchor.written) - {leaf}) <= ordered.keys()
        )
        # A free choice is made only when nothing is bound, and first of a variable that nothing could bind.
        bound = {leaf for leaf, _ in found}
        leaf, anchor = next(ready, (min(pending, key=lambda leaf: (not is_run(leaf), leaf in bound)), None))
        ordered[leaf] = anchor
        pending.remove(leaf)
    return list(ordered.items())


def extent(leaf: Term, anchor: Anchor, choice: Choice) -> int | None:
    """The length of a vector, or a number that an axis or a set's members stay below. None if nothing fits."""
    if vectors.is_vector(anchor.measure):
        entries = entries_of(anchor.measure, choice)
        rank = None if entries is None else len(entries)
    else:
        rank = instance_with_conditions(anchor.measure, choice)[0].rank
    if rank is None or leaf.op != "axis":
        return rank
    at_zero = instance_with_conditions(anchor.written, choice._replace(values={**choice.values, leaf: 0}))[0]
    offset = shapes.read_size(at_zero) if not at_zero.flaw else None
    if not isinstance(offset, int):
        return None
    rank += anchor.extra
    return rank - offset if _slope(anchor.written, leaf) > 0 else rank + offset + 1


def _own_leaves(node: Term) -> list[Term]:
    if node.op == "var":
        return [dim for dim in node.shape if isinstance(dim, Term) and is_run(dim)]
    return [node] * (node.op in vectors.WORDS)


def _leaves(term: Term) -> set[Term]:
    return {leaf for node in walk(term) for leaf in _own_leaves(node)}


def _nodes(root: Term) -> Iterator[Term]:
    """The nodes of a term, and of the bodies of its generic calls."""
    for node in walk(root):
        yield node
        if node.op == "schema" and isinstance(function := node.attrs.data, Function):
            # The sizes that the `def` names stay free in the body. They have no bearing on a rank.
            yield from _nodes(*replace_nodes([function.body], dict(zip(function.params, node.args, strict=False))))


def _anchors_at(node: Term) -> Iterator[tuple[Term, Anchor]]:
    if node.op == "schema" and node.name != "call":
        yield from _of_operator(node)
    elif node.op == "entry" or (node.op == "picked" and node.args[1].dtype is AXIS_SET):
        yield from _of_axes(node.args[1], node.args[0])
    elif node.op in ("each", "picked"):
        members = _alike(node)
        for measure in filter(vectors.has_length, members):
            yield from ((leaf, Anchor(measure)) for leaf in members if leaf.op in vectors.WORDS)
            if node.op == "each" and vectors.by_axis(node) != node.args and vectors.is_vector(node.args[0]):
                yield from _of_axes(node.args[0], measure)


def _of_operator(node: Term) -> Iterator[tuple[Term, Anchor]]:
    name, operands, _, axis = vectors.base_parts(node)
    kinds = [param.kind for param in OPS[name].signature]
    measure = operands[0] if operands else NONE
    if kinds[:1] == ["shape"] and not vectors.is_vector(measure):
        measure = _tuple_of(len(operands))
    alike = [*operands[len(operands) - kinds.count("vector") :], *[axis] * (axis.dtype is PERMUTATION)]
    for vector in filter(vectors.is_vector, alike):
        for member in _alike(vector):
            if member.op in vectors.WORDS:
                yield member, Anchor(measure)
            elif member.op == "each" and vectors.by_axis(member) != member.args and vectors.is_vector(member.args[0]):
                yield from _of_axes(member.args[0], measure)
    if name not in _GROWING:
        yield from _of_axes(axis, measure)
    elif axis.op == "vector" and not any(map(vectors.is_vector, axis.args)):
        yield from _of_axes(axis, measure, len(axis.args))


def _tuple_of(length: int) -> Term:
    return make("vector", (as_term(0),) * length, Attrs(dtype=INDICES))


def _alike(vector: Term) -> list[Term]:
    """A vector, and the parts of it that must have its length."""
    found = [vector]
    for part in found:
        if part.op == "each":
            found += filter(vectors.is_vector, vectors.by_axis(part))
        elif part.op == "inverse" or (part.op == "picked" and part.args[1].dtype is PERMUTATION):
            found += filter(vectors.is_vector, part.args)
    return list(dict.fromkeys(found))


def _of_axes(axes: Term, measure: Term, extra: int = 0) -> Iterator[tuple[Term, Anchor]]:
    """The variables that are bounded because these axes must exist."""
    if axes.op == "axis_set":
        yield axes, Anchor(measure)
    elif axes.op == "vector" or (axes.op == "combined" and axes.name == "or"):
        for item in axes.args:
            yield from _of_axes(item, measure, extra)
    elif not vectors.is_vector(axes) and axes is not NONE:
        for leaf in vectors.axis_variables(axes):
            if leaf.op == "axis" and _slope(axes, leaf):
                yield leaf, Anchor(measure, axes, extra)


def _slope(axis: Term, leaf: Term) -> int:
    """1 or -1 if an axis is that multiple of a variable plus something else, and otherwise 0."""
    form = shapes.read_size(axis)
    for slope in (1, -1):
        if leaf not in walk(as_term(sizes.sub(form, sizes.mul(slope, leaf)))):
            return slope
    return 0
