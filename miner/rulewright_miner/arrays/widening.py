"""From a rule at fixed ranks to the most general one that is proved: with broadcasting, or at any rank."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from rulewright.ir import sizes
from rulewright.ir.shapes import fits
from rulewright.ir.term import Term, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import apply, var
from rulewright.rules.rule import Rule
from rulewright_miner.arrays.shaping import Shaped, split_blocks
from rulewright_miner.arrays.trial import Layout, Outcome
from rulewright_miner.engine.solving import is_proved
from rulewright_miner.operators import is_elementwise
from rulewright_verify.prove import Budget

# A rule that passes at these is offered to the prover at any rank: they broadcast together in every way.
_ANY_SHAPES = ((), (3,), (2, 3), (2, 1), (1, 3), (2, 2, 3))
# Short, since the general forms that are tried first are often false.
_FIRST_TRY = Budget(1.0, by_clock=False)


def is_proved_at_once(rule: Rule) -> bool:
    return all(is_proved(each, _FIRST_TRY) for each in rule.directions())


def widest(shaped: Shaped, both: bool) -> tuple[Rule, bool]:
    """The most general form that is proved at a first try, and True; failing that the plain form, and False.

    With `both`, a form that holds in both directions comes first.
    """
    for is_equation in (True, False) if both else (False,):
        for rule in _widenings(shaped, is_equation):
            rule = replace(rule, both=is_equation)
            if is_proved_at_once(rule):
                return rule, True
    return rule, False


def _widenings(shaped: Shaped, both: bool) -> Iterator[Rule]:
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
    if (wider := split_blocks(shaped, broadcasts)) is not shaped:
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
