"""Bitwise operators as integer combinations of conjunctions: `x | y` is `x + y - (x & y)`.

The identities hold bit by bit, so they hold for two's complement numbers of any width, bounded or not.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from rulewright.ir.term import Term, literal
from rulewright_verify.prove.logic import call, sort_key
from rulewright_verify.prove.polynomial import Polynomial, total

# A coefficient for each set of operands. The empty set is the number with every bit set.
_Combination = dict[frozenset[Term], int]
# The weights of x, of y and of x & y.
_WEIGHTS = {"and": (0, 0, 1), "or": (1, 1, -1), "xor": (1, 1, -2)}
# n operands can give 2 ** n conjunctions. Past this many, the operator is left to the solver.
_MAX_SETS = 64
_Tidy = Callable[[Term], Term]


def as_conjunctions(term: Term, tidy: _Tidy, polynomial: Callable[[Term], Polynomial]) -> Polynomial | None:
    """`tidy` and `polynomial` give the normal form of an operand. None if the combination would be too long."""
    combination = _combination(tidy, term, {})
    if combination is None:
        return None
    parts = []
    for operands, scale in combination.items():
        if len(operands) > 1:
            part = Polynomial.atom(reduce(lambda a, b: call("and", a, b), sorted(operands, key=sort_key)))
        else:
            part = polynomial(next(iter(operands), literal(-1, term.dtype)))
        parts.append(part.scaled(scale))
    return total(parts, term.dtype)


def in_shift_order(term: Term) -> Term:
    """A chain of right shifts of a word with its counts sorted, since their order makes no difference."""
    counts = []
    while term.op == "shr":
        term, count = term.args
        counts.append(count)
    return reduce(lambda x, count: call("shr", x, count), sorted(counts, key=sort_key), term)


def _combination(tidy: _Tidy, term: Term, done: dict[Term, _Combination | None]) -> _Combination | None:
    if term.op != "not" and term.op not in _WEIGHTS:
        operand = tidy(term)
        return {} if operand is literal(0, term.dtype) else {frozenset({operand} - {literal(-1, term.dtype)}): 1}
    if term not in done:
        x = _combination(tidy, term.args[0], done)
        y = {frozenset[Term](): 1} if term.op == "not" else _combination(tidy, term.args[1], done)
        done[term] = None if x is None or y is None else _weighted(_WEIGHTS.get(term.op, _WEIGHTS["xor"]), x, y)
    return done[term]


def _weighted(weights: tuple[int, int, int], x: _Combination, y: _Combination) -> _Combination | None:
    both = [(a | b, p * q) for a, p in x.items() for b, q in y.items()]
    result: _Combination = {}
    for weight, items in zip(weights, (x.items(), y.items(), both), strict=True):
        for operands, scale in items:
            result[operands] = result.get(operands, 0) + weight * scale
    kept = {operands: scale for operands, scale in result.items() if scale}
    return kept if len(kept) <= _MAX_SETS else None
