"""The sets of inputs on which one compiled program is called."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from rulewright.engines.terms import DIVISIONS
from rulewright.errors import RulewrightError
from rulewright.ir.term import Term, variables
from rulewright_verify.audit.instances import draw, filled, special_values
from rulewright_verify.audit.program import Program, Values, array_nodes, reference_inputs, shape_of
from rulewright_verify.reference import UNDEFINED, Array, evaluate

# The first this many of a type's special values are ordinary numbers, which no fast math may get wrong.
_ORDINARY_SPECIALS = 3
# How many feeds mix the ordinary values, and as many again mix all of them.
_MIXTURES = 3


def feeds(program: Program) -> list[Values]:
    """Its own inputs first, then ordinary values, then special ones. The same program always gets the same feeds."""
    leaves, chance = program.arguments, random.Random(0)
    found = [program.inputs]
    found += [{x.name: draw(shape_of(x), x.dtype, chance, sign) for x in leaves} for sign in (1, -1, 0)]
    specials = {x: special_values(x.dtype) for x in leaves}
    # Comparisons and clamps go wrong where an input equals a constant.
    marks: list[Any] = [n.value for n in array_nodes(*program.outputs) if n.op == "literal"]
    marks += [value.flat[0].item() for value in program.constants.values() if value.size]
    plain = {x: [*values[:_ORDINARY_SPECIALS], *marks] for x, values in specials.items()}
    found += [_uniform(specials, at) for at in range(_ORDINARY_SPECIALS)]
    found += [_mixture(plain, chance) for _ in range(_MIXTURES)]
    found += [_uniform(specials, at) for at in range(_ORDINARY_SPECIALS, max(map(len, specials.values()), default=0))]
    found += [_mixture(specials, chance) for _ in range(_MIXTURES)]
    distinct = {tuple(feed[x.name].tobytes() for x in leaves): feed for feed in found}
    return [feed for feed in distinct.values() if _divides_safely(program, feed)]


def _uniform(choices: dict[Term, list[float]], at: int) -> Values:
    return {x.name: filled(shape_of(x), values[at % len(values)], x.dtype) for x, values in choices.items()}


def _mixture(choices: dict[Term, list[float]], chance: random.Random) -> Values:
    feed = {}
    for x, values in choices.items():
        pool = np.stack([filled((), value, x.dtype) for value in values])
        picks = chance.choices(range(len(pool)), k=int(np.prod(shape_of(x))))
        feed[x.name] = pool[picks].reshape(shape_of(x))
    return feed


def _divides_safely(program: Program, feed: Values) -> bool:
    """Dividing an integer by zero, or the least one by -1, traps in hardware. That is the caller's fault."""
    divisions = [n for n in array_nodes(*program.outputs) if n.op in DIVISIONS and n.dtype.is_word]
    inputs = reference_inputs(variables(*divisions), {**feed, **program.constants})
    known: dict[Term, Array] = {}
    try:
        for node in divisions:
            result, top, bottom = (evaluate(x, inputs, known=known).ravel().tolist() for x in (node, *node.args))
            if UNDEFINED in result or (node.dtype.lowest in top and -1 in bottom):
                return False
    except RulewrightError:
        return False
    return True
