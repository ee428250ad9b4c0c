"""Terms for an engine's indexing and contractions, where those are the rule language's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from rulewright.engines.terms import ranked, require
from rulewright.ir.shapes import replaced
from rulewright.ir.term import Attrs, Term
from rulewright.ops.build import apply, make, stretched


def _axes(x: Term, indices: Sequence[Term], axis: int) -> range:
    rank = len(ranked(x))
    require(-rank <= axis < rank, "there is no such axis")
    require(all(index.dtype.kind == "int" and index.rank is not None for index in indices), "these are no positions")
    return range(axis % rank, axis % rank + len(indices))


def by_arrays(items: Any) -> tuple[list[Term], int]:
    """The arrays of a subscript and the axis of the first, if they stand together. `None` or `:` takes a whole axis."""
    require(isinstance(items, list | tuple), "the subscript is computed")
    places = [at for at, item in enumerate(items) if item is not None and item != slice(None)]
    are_arrays = all(isinstance(items[at], Term) for at in places)
    require(places and are_arrays and places[-1] - places[0] < len(places), "it mixes arrays with other subscripts")
    return [items[at] for at in places], places[0]


def gathered(x: Term, indices: Sequence[Term], axis: int) -> Term:
    """`x` at the positions in these arrays, one for each axis from `axis` on."""
    return apply("gather", x, *indices, axis=_axes(x, indices, axis))


def scattered(op: str, x: Term, updates: Term, indices: Sequence[Term], axis: int, broadcasts: bool = False) -> Term:
    """A `scatter` or `scatter_add`. If the engine `broadcasts` the updates, that is written out."""
    if broadcasts:
        updates = stretched(updates, ranked(gathered(x, indices, axis)))
    ranked(updates)
    return apply(op, x, updates, *indices, axis=_axes(x, indices, axis))


def along_axis(x: Term, index: Term, axis: int) -> Term:
    """A gather by elements. Unlike NumPy, engines crop where the positions are shorter than `x` on another axis."""
    [at] = _axes(x, [index], axis)
    require(x.shape[:at] + x.shape[at + 1 :] == index.shape[:at] + index.shape[at + 1 :], "it may crop")
    return apply("take_along_axis", x, index, axis=at)


def for_gather_by_elements(node: Term) -> tuple[Term, Term]:
    """The array and the positions of a `take_along_axis`, stretched as NumPy would, since engines do not."""
    x, index = node.args
    return stretched(x, replaced(ranked(node), node.axis, x.shape[node.axis])), stretched(index, node.shape)


def einsum(subscripts: str, operands: Sequence[Term]) -> Term:
    text, part = subscripts.replace(" ", ""), r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
    inputs, _, output = text.partition("->")
    is_plain = re.fullmatch(rf"{part}(,{part})*(->{part})?", text) and inputs.count(",") + 1 == len(operands)
    letters = output.replace("...", "")
    require(is_plain and len(set(letters)) == len(letters) and set(letters) <= set(inputs), "it is ill-formed")
    require("->" in text or text == text.lower(), "engines differ on the order of capital letters")
    require(all(x.rank is not None for x in operands), "a rank is unknown")
    term = make("einsum", tuple(operands), Attrs(data=text))
    require(not term.flaw, term.flaw)
    return term
