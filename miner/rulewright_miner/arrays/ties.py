"""Which sizes must be equal for some terms to exist with no broadcasting."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from rulewright.ir import sizes
from rulewright.ir.shapes import read_size
from rulewright.ir.term import Dim, Term
from rulewright.ops.build import requirements, substitute

# Groups of sizes that are equal. A group that holds a number has it first, and stands for it.
Blocks: TypeAlias = tuple[tuple[Dim, ...], ...]


def with_blocks(term: Term, blocks: Blocks) -> Term:
    """`term` with one name, or number, for the sizes of each block."""
    return substitute(term, {d: sizes.as_term(b[0]) for b in blocks for d in b[1:] if isinstance(d, Term)})


def needed_ties(terms: Sequence[Term], within: Blocks, alike: Sequence[Sequence[Term]] = ()) -> Blocks:
    """The finest blocks, each part of one of `within`, at which the terms exist and each group `alike` has one shape.

    Only equations between plain sizes are followed, so the terms may yet be ill-formed.
    """
    origin = {dim: at for at, block in enumerate(within) for dim in block}
    groups = {dim: [dim] for dim in origin}
    blocks: Blocks = ()
    while True:
        count = len({id(group) for group in groups.values()})
        for a, b in _pairs([with_blocks(term, blocks) for term in terms], blocks, alike):
            if a in origin and b in origin and origin[a] != origin[b]:
                # They differ, so one is a 1 that is broadcast.
                a, b = next((dim for dim in (a, b) if within[origin[dim]][0] == 1), a), 1
            if a in origin and origin.get(b) == origin[a] and groups[a] is not groups[b]:
                groups.update(dict.fromkeys(merged := groups[a] + groups[b], merged))
        ordered = (tuple(dim for dim in block if dim in groups[first]) for block in within for first in block)
        blocks = tuple(block for block in dict.fromkeys(ordered) if isinstance(block[-1], Term) or len(block) > 1)
        if len({id(group) for group in groups.values()}) == count:
            return blocks


def _pairs(terms: Sequence[Term], blocks: Blocks, alike: Sequence[Sequence[Term]]) -> Iterator[tuple[Dim, Dim]]:
    for group in alike:
        first, *others = (with_blocks(term, blocks).shape for term in group)
        yield from (pair for other in others for pair in zip(first, other, strict=False))
    pending = [condition for term in terms for condition in requirements(term)]
    for condition in pending:
        if condition.op in ("and", "or"):
            # Of the ways in which two sizes can broadcast, being equal is the first.
            pending += condition.args if condition.op == "and" else condition.args[:1]
        elif condition.op == "eq":
            yield read_size(condition.args[0]), read_size(condition.args[1])
