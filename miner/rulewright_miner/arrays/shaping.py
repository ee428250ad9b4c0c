"""From a pair of terms that agree in one world to rules at general shapes.

Each axis of each variable gets a size of its own. Sizes are then tied together only as far as trials show they must be.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from rulewright.ir import sizes
from rulewright.ir.dtypes import DType
from rulewright.ir.shapes import fits
from rulewright.ir.term import Dim, Term, literal, size_names, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import apply, full, substitute, var
from rulewright.rules.rule import Rule, conjunction
from rulewright_miner.arrays.naming import named
from rulewright_miner.arrays.samples import Assumption
from rulewright_miner.arrays.sorts import UNIFORM
from rulewright_miner.arrays.trial import Layout, Outcome, Trial, is_implied
from rulewright_miner.operators import is_elementwise

# Groups of sizes that are equal. A group that holds a number stands for that number.
Blocks: TypeAlias = tuple[tuple[Dim, ...], ...]
# A rule that passes at these is offered to the prover at any rank: they broadcast together in every way.
_ANY_SHAPES = ((), (3,), (2, 3), (2, 1), (1, 3), (2, 2, 3))
# Trials give each block two lengths, so their number doubles with each.
_MOST_BLOCKS = 7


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

    def trial(self) -> Trial:
        return Trial(self.left, self.right, self.assumptions, self.conditions)

    def reversed(self) -> Shaped:
        return replace(self, left=self.right, right=self.left)

    @property
    def guards(self) -> list[Term]:
        return [*(each.term for each in self.assumptions), *self.conditions]

    def tied(self, term: Term) -> Term:
        """`term` with one name, or number, for the sizes of each block."""
        return substitute(term, {d: sizes.as_term(b[0]) for b in self.blocks for d in b[1:] if isinstance(d, Term)})

    def rule(self, change: dict[Term, Term] | None = None, more: Sequence[Term] = ()) -> Rule:
        """The rule, with the variables of `change` replaced and `more` conditions."""
        left, right, *guards = (
            self.tied(substitute(term, change or {})) for term in (self.left, self.right, *self.guards, *more)
        )
        return named(Rule(left, right, conjunction(guards), self.domain))

    def layouts(self, leaves: Sequence[Term], *choices: tuple[int, ...]) -> Iterator[Layout]:
        """Every way to give each block one of two lengths."""
        usual = (3, 5) if self.conditions else (2, 3)
        for lengths in choices or [self.lengths or usual]:
            options = [[block[0]] if isinstance(block[0], int) else lengths for block in self.blocks]
            for chosen in itertools.product(*options):
                length = {dim: n for block, n in zip(self.blocks, chosen, strict=True) for dim in block}
                yield tuple(tuple(d if isinstance(d, int) else length[d] for d in leaf.shape) for leaf in leaves)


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
    # A condition on "the size" may be about any of the axes.
    choices = sum(len(leaf.shape) for leaf in leaves) if {*size_names(*conditions)} & {*size_names(*leaves)} else 1
    found = []
    for keeper in range(choices):
        change, blocks = _own_sizes(leaves, keeper)
        held = tuple(Assumption(substitute(each.term, change), each.pool) for each in assumptions)
        sides = substitute(left, change), substitute(right, change)
        start = Shaped(*sides, domain, blocks, held, tuple(conditions), lengths)
        if _agrees(start, start.trial()):
            weakest = _weakened(start)
            found.append(_split(weakest, partial(_agrees, trial=weakest.trial())))
    return _plain_constant(max(found, key=lambda each: len(each.blocks))) if found else None


def _own_sizes(leaves: Sequence[Term], keeper: int) -> tuple[dict[Term, Term], Blocks]:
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
    alone = replace(shaped, right=shaped.left)
    return _split(alone, partial(_agrees, trial=alone.trial())) is not alone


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


def _split(shaped: Shaped, accepts: Callable[[Shaped], bool]) -> Shaped:
    """Cut blocks in two for as long as the result is accepted."""
    done = 0
    while done < len(shaped.blocks) < _MOST_BLOCKS:
        block = shaped.blocks[done]
        names = [dim for dim in block if isinstance(dim, Term)]
        parts = (part for count in range(1, len(block) // 2 + 1) for part in itertools.combinations(names, count))
        for part in parts:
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


def widenings(shaped: Shaped, both: bool) -> Iterator[Rule]:
    """Forms of the rule that pass their trials, the most general first and `shaped` itself last."""
    trials = [shaped.trial(), shaped.reversed().trial()][: 1 + both]
    leaves = trials[0].leaves

    def holds(layouts: Sequence[Layout]) -> bool:
        places = [[leaves.index(leaf) for leaf in trial.leaves] for trial in trials]
        return all(
            trial.holds(tuple(layout[at] for at in order) for layout in layouts)
            for trial, order in zip(trials, places, strict=True)
        )

    def broadcasts(finer: Shaped) -> bool:
        # The new block must be free to differ, or the name would only hide that two sizes are equal.
        before = replace(finer, blocks=finer.blocks[:-1])
        layouts = list(finer.layouts(leaves, (1, 3), (2, 3), *filter(None, [shaped.lengths])))
        fresh = [layout for layout in layouts if _differs(finer, before, leaves, layout, shaped)]
        return any(trials[0].at(layout) is Outcome.AGREE for layout in fresh) and holds(layouts)

    any_rank = _ignores_rank(shaped.left) and _ignores_rank(shaped.right) and not shaped.conditions
    if any_rank:
        yield from _at_any_shapes(shaped, leaves, holds)
    if (wider := _split(shaped, broadcasts)) is not shaped:
        yield wider.rule()
    arrays = [leaf for leaf in leaves if leaf.shape]
    if any_rank and arrays and holds([tuple(s if leaf.shape else () for leaf in leaves) for s in _ANY_SHAPES]):
        run = [sizes.axes("s")] if len(arrays) > 1 else None
        yield shaped.rule({leaf: var(leaf.name, leaf.dtype, run) for leaf in arrays})
    yield shaped.rule()


def _differs(finer: Shaped, before: Shaped, leaves: Sequence[Term], layout: Layout, plain: Shaped) -> bool:
    """Whether the last block's length is, in `layout`, unlike that of every other that it was once tied to."""
    length = {
        dim: n for leaf, shape in zip(leaves, layout, strict=True) for dim, n in zip(leaf.shape, shape, strict=True)
    }
    new = finer.blocks[-1][0]
    origin = next(block for block in plain.blocks if new in block)
    return all(length.get(block[0], block[0]) != length[new] for block in before.blocks if block[0] in origin)


def _ignores_rank(term: Term) -> bool:
    return all(
        node.op in ("var", "literal")
        or OPS[node.op].family == "elementwise"
        or (node.op == "call" and is_elementwise(node))
        or (node.attrs.axis is None and (OPS[node.op].family == "reduction" or node.op in ("transpose", "flip")))
        for node in walk(term)
    )


def _at_any_shapes(shaped: Shaped, leaves: list[Term], holds: Callable[[Sequence[Layout]], bool]) -> Iterator[Rule]:
    """With nothing declared, or with the guard that the variables which vanish fit one that stays."""
    free = {leaf: var(leaf.name, leaf.dtype) for leaf in leaves}
    layouts = list(itertools.product(_ANY_SHAPES[: 6 if len(leaves) < 3 else 4], repeat=len(leaves)))
    if holds(layouts):
        yield shaped.rule(free)
        return
    staying = variables(shaped.right)
    vanishing = [at for at, leaf in enumerate(leaves) if leaf not in staying]
    for host in staying if vanishing and is_elementwise(shaped.left) else ():
        fitting = [each for each in layouts if all(fits(each[at], each[leaves.index(host)]) for at in vanishing)]
        if holds(fitting):
            yield shaped.rule(free, [apply("all", apply("fits", leaves[at], host)) for at in vanishing])
            return
