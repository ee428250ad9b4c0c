"""From a pair of terms that agree in one world to rules at general shapes.

Each axis of each variable gets a size of its own. Sizes are then tied together only as far as trials show they must be.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from rulewright.ir import sizes
from rulewright.ir.dtypes import DType
from rulewright.ir.shapes import read_size
from rulewright.ir.term import Dim, Term, literal, size_names, variables, walk
from rulewright.ops.build import apply, full, substitute, transform, var
from rulewright.rules.rule import Rule, conjunction
from rulewright_miner.arrays.naming import named
from rulewright_miner.arrays.samples import Assumption
from rulewright_miner.arrays.sorts import UNIFORM
from rulewright_miner.arrays.ties import Blocks, needed_ties, with_blocks
from rulewright_miner.arrays.trial import Layout, Trial, is_implied
from rulewright_miner.operators import is_elementwise

# Blocks are cut by trial only up to this many. Up to the second number, all choices of two lengths for each are tried.
_MOST_BLOCKS, _FEW_BLOCKS = 7, 4


# A trial remembers its outcomes, and the steps from a pair to its rule ask for many of the same.
_trial = lru_cache(maxsize=16)(Trial)


@dataclass(frozen=True)
class Shaped:
    """`left => right` under its conditions, with a name for every axis, and the `blocks` of those that are equal."""

    left: Term
    right: Term
    domain: DType
    blocks: Blocks
    assumptions: tuple[Assumption, ...] = ()
    conditions: tuple[Term, ...] = ()
    # The two lengths to try it at, if its operators may not exist at the usual ones.
    lengths: tuple[int, ...] = ()
    # The sizes that were numbers above 1 in the world. They are tried near those, so that a kernel still fits.
    short: tuple[tuple[Dim, int], ...] = ()

    def trial(self) -> Trial:
        return _trial(self.left, self.right, self.assumptions, self.conditions)

    def reversed(self) -> Shaped:
        return replace(self, left=self.right, right=self.left)

    @property
    def guards(self) -> list[Term]:
        return [*(each.term for each in self.assumptions), *self.conditions]

    def tied(self, term: Term) -> Term:
        return with_blocks(term, self.blocks)

    def rule(self, change: dict[Term, Term] | None = None, more: Sequence[Term] = ()) -> Rule:
        """The rule, with the variables of `change` replaced and `more` conditions."""
        left, right, *guards = (
            transform(self.tied(substitute(term, change or {})), _as_size)
            for term in (self.left, self.right, *self.guards, *more)
        )
        return named(Rule(left, right, conjunction(guards), self.domain))

    def layouts(self, leaves: Sequence[Term], *choices: tuple[int, ...]) -> Iterator[Layout]:
        """Ways to give each block one of two lengths, among which any two blocks differ both ways round."""
        usual, short = (3, 5) if self.conditions else (2, 3), dict(self.short if self.lengths and not choices else ())
        for lengths in choices or [self.lengths or usual]:
            firsts = [block[0] for block in self.blocks]
            options = [
                [d] if isinstance(d, int) else (short[d], short[d] + 1) if d in short else lengths for d in firsts
            ]
            for chosen in _covering(options):
                length = {dim: n for block, n in zip(self.blocks, chosen, strict=True) for dim in block}
                yield tuple(tuple(d if isinstance(d, int) else length[d] for d in leaf.shape) for leaf in leaves)


def _as_size(node: Term) -> Term:
    """A program has the length of an axis as a number or a name, and seldom as `shape(x)[1]`."""
    return sizes.as_term(read_size(node)) if node.op == "dim" and node.args[0].rank is not None else node


def _covering(options: Sequence[Sequence[int]]) -> Iterator[tuple[int, ...]]:
    if sum(len(each) > 1 for each in options) <= _FEW_BLOCKS:
        return itertools.product(*options)
    rows = itertools.product(range(len(options).bit_length() + 1), (0, 1))
    return (tuple(each[-((at >> bit ^ flip) & 1)] for at, each in enumerate(options)) for bit, flip in rows)


def shape(
    left: Term,
    right: Term,
    domain: DType,
    assumptions: Sequence[Assumption] = (),
    conditions: Sequence[Term] = (),
    lengths: tuple[int, ...] = (),
) -> Shaped | None:
    """The pair at the most general shapes that need no broadcasting, under as few of the conditions as will do.

    None if it fails even at the shapes that it came with. A `right` of `zeros_like(left)` is written more plainly.
    """
    leaves, names = variables(left), size_names(left)
    assumptions = [each for each in assumptions if {*variables(each.term)} <= {*leaves}]
    conditions = [condition for condition in conditions if {*size_names(condition)} <= {*names}]
    # "The size" in a condition or in `eye(n)` may be that of any of the axes.
    written = [*conditions, *(node for node in walk(left) if node.op == "eye")]
    choices = sum(len(leaf.shape) for leaf in leaves) if {*size_names(*written)} & {*size_names(*leaves)} else 1
    found = []
    for keeper in range(choices):
        change, blocks = own_sizes(leaves, keeper)
        held = tuple(Assumption(substitute(each.term, change), each.pool) for each in assumptions)
        sides = substitute(left, change), substitute(right, change)
        start = Shaped(*sides, domain, blocks, held, tuple(conditions), lengths, _short(blocks))
        if _agrees(start, start.trial()):
            found.append(_finest(_weakened(start)))
    return _plain_constant(max(found, key=lambda each: len(each.blocks))) if found else None


def _short(blocks: Blocks) -> tuple[tuple[Dim, int], ...]:
    return tuple((dim, n) for n, *dims in blocks if isinstance(n, int) and n > 1 for dim in dims)


def _finest(shaped: Shaped) -> Shaped:
    """Most pairs agree wherever both sides exist. For the others, trials find which further sizes must be equal."""
    alike = [(shaped.left, shaped.right), *(variables(each.term) for each in shaped.assumptions)]
    tied = replace(shaped, blocks=needed_ties([shaped.left, shaped.right], shaped.blocks, alike))
    accepts = partial(_agrees, trial=shaped.trial())
    return tied if accepts(tied) else split_blocks(shaped, accepts, tied.blocks)


def own_sizes(leaves: Sequence[Term], keeper: int) -> tuple[dict[Term, Term], Blocks]:
    """A new name for each axis. Of those that shared a name one keeps it: the first from the `keeper`th on."""
    blocks: dict[Dim, list[Dim]] = {}
    change, count = {}, itertools.count()
    for leaf in leaves:
        dims: list[Dim] = []
        for dim in leaf.shape:
            at, block = next(count), blocks.setdefault(dim, [dim] if isinstance(dim, int) else [])
            keeps = isinstance(dim, Term) and dim.op == "size" and dim not in block and at >= keeper
            dims.append(dim if keeps else sizes.size(f"axis {at}"))
            block.append(dims[-1])
        change[leaf] = var(leaf.name, leaf.dtype, dims)
    return change, tuple(map(tuple, blocks.values()))


def is_narrow(shaped: Shaped) -> bool:
    """Whether the left side exists at more general shapes than those for which the pair agrees."""
    named = sum(isinstance(block[0], Term) for block in shaped.blocks)
    return sum(isinstance(block[0], Term) for block in needed_ties([shaped.left], shaped.blocks)) > named


def _agrees(shaped: Shaped, trial: Trial) -> bool:
    return trial.agrees(shaped.layouts(trial.leaves))


def _weakened(shaped: Shaped) -> Shaped:
    # To drop what the others imply gains nothing, and may keep a stronger condition from being dropped.
    conditions = sorted(shaped.conditions, key=lambda each: is_implied(each, shaped.conditions))
    for dropped in (*shaped.assumptions, *conditions):
        weaker = replace(
            shaped,
            assumptions=tuple(each for each in shaped.assumptions if each is not dropped),
            conditions=tuple(each for each in shaped.conditions if each is not dropped),
        )
        shaped = weaker if _agrees(weaker, weaker.trial()) else shaped
    return shaped


def split_blocks(shaped: Shaped, accepts: Callable[[Shaped], bool], whole: Blocks = ()) -> Shaped:
    """Cut blocks in two for as long as the result is accepted. Those in `whole`, if given, are not cut through."""
    done, most = 0, len(whole) or _MOST_BLOCKS
    while done < len(shaped.blocks) < most:
        block = shaped.blocks[done]
        pieces = [piece for piece in whole or zip(block) if piece[0] in block and isinstance(piece[0], Term)]
        counts = range(1, min(len(pieces) + isinstance(block[0], int), _MOST_BLOCKS) // 2 + 1)
        for part in (sum(chosen, ()) for count in counts for chosen in itertools.combinations(pieces, count)):
            rest = tuple(dim for dim in block if dim not in part)
            finer = replace(shaped, blocks=(*shaped.blocks[:done], rest, *shaped.blocks[done + 1 :], part))
            if accepts(finer):
                shaped = finer
                break
        else:
            done += 1
    return shaped


def _plain_constant(shaped: Shaped) -> Shaped:
    if shaped.right.op not in UNIFORM or shaped.right.args[0] is not shaped.left:
        return shaped
    left, value = shaped.tied(shaped.left), UNIFORM[shaped.right.op]
    unread = {node.args[0] for node in walk(shaped.left) if node.op in UNIFORM}
    leaves = sorted(variables(shaped.left), key=unread.__contains__)
    alike = [leaf for leaf in leaves if (leaf.dtype, shaped.tied(leaf).shape) == (left.dtype, left.shape)]
    if alike and (left.shape or is_elementwise(left)):
        return replace(shaped, right=apply(shaped.right.op, alike[0]))
    return replace(shaped, right=full(left.shape, value, left.dtype) if left.shape else literal(value, left.dtype))
