"""Setting the reference evaluator against the proof of a scalar rule."""

from __future__ import annotations

from functools import lru_cache
from random import Random

import numpy as np

from rulewright.ir.numbers import Number
from rulewright.ir.term import Term
from rulewright.rules.rule import Rule
from rulewright_verify.reference import UNDEFINED, UNSURE, Array, TooLargeError, agree, array_of, evaluate
from rulewright_verify.refute.mentions import literals
from rulewright_verify.refute.refuter import QUICK, Refuter
from rulewright_verify.refute.values import STYLES, Values, as_element
from rulewright_verify.verdict import InternalError

# Inputs of each of the refuter's styles. A proof by trying every input takes less time than a few more would.
_DRAWS = 3


def recheck(rule: Rule) -> None:
    """Raise InternalError if evaluation refutes a proved elementwise rule.

    The refuter tries one input at a time, which costs more than most of these proofs. Here each variable is a vector
    of inputs, so each side is evaluated once. The refuter is called only if that leaves nothing to compare,
    or there is a guard to meet.
    """
    try:
        verdicts = [] if rule.guard else _agreement(rule)
    except TooLargeError:
        verdicts = []
    if not verdicts:
        verdicts = [Refuter(each, grade=False).run(QUICK) is None for each in rule.directions()]
    if not all(verdicts):
        remedy = "this is a fault in rulewright: please report it with the rule"
        raise InternalError(f"`{rule}` was proved, yet evaluation refutes it; {remedy}")


def _agreement(rule: Rule) -> list[bool]:
    """Whether the sides agree, at each input where the rule claims that they do and the evaluator can tell."""
    inputs, subterms = _inputs(tuple(rule.variables), tuple(literals(rule)))
    pairs = np.broadcast(evaluate(rule.left, inputs, known=subterms), evaluate(rule.right, inputs, known=subterms))
    verdicts = []
    for left, right in pairs:
        if left is UNSURE or right is UNSURE:
            continue
        if left is not UNDEFINED:
            verdicts.append(agree(left, right))
        elif rule.both and right is not UNDEFINED:
            verdicts.append(False)
    return verdicts


@lru_cache(maxsize=256)
def _inputs(leaves: tuple[Term, ...], mentioned: tuple[Number, ...]) -> tuple[dict[str, Array], dict[Term, Array]]:
    """A vector for each variable: seeded draws in every style, the ends of a word's range, and the rule's numbers.

    With them comes a place for the values of subterms, which many rules share.
    """
    values = Values(Random(0), mentioned)
    rows = [tuple(values.source(style, leaf.dtype)() for leaf in leaves) for style in STYLES * _DRAWS]
    ends = [end for leaf in leaves if leaf.dtype.is_word for end in (leaf.dtype.lowest, leaf.dtype.highest)]
    rows += [tuple(as_element(number, leaf.dtype) for leaf in leaves) for number in (*ends, *mentioned)]
    # By their text, since 0.0 == -0.0.
    distinct = {repr(row): row for row in rows}.values()
    columns = zip(*distinct, strict=True)
    return {leaf.name: array_of(column, [len(column)]) for leaf, column in zip(leaves, columns, strict=True)}, {}
