"""Determinants and inverses of small real matrices, element by element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import cast

from rulewright.ir.dtypes import BOOL, INTEGER, REAL
from rulewright.ir.term import Term, literal
from rulewright_verify.prove.elements import Element, combine
from rulewright_verify.prove.logic import TRUE, eq, where

# A determinant has a term for each permutation of so many rows.
_MOST_ROWS = 4
Rows = Sequence[Sequence[Element]]
_ZERO, _ONE = Element(literal(0, REAL)), Element(literal(1, REAL))


def is_small(term: Term) -> bool:
    if term.op not in ("det", "inv", "spd") or term.args[0].dtype is not REAL or term.flaw:
        return False
    rows, columns = term.args[0].shape[-2:]
    return isinstance(rows, int) and rows == columns and rows <= _MOST_ROWS


def by_cofactors(term: Term, index: tuple[Term, ...], read: Callable[[Term, tuple[Term, ...]], Element]) -> Element:
    """One element of an operator that `is_small`. It needs every element of its matrix."""
    [x] = term.args
    batch, spots = index[: len(x.shape) - 2], [literal(at, INTEGER) for at in range(cast(int, x.shape[-1]))]
    rows = [[read(x, (*batch, i, j)) for j in spots] for i in spots]
    if term.op == "det":
        return _determinant(rows)
    if term.op == "spd":
        # Sylvester's criterion.
        tests = [combine("eq", BOOL, [rows[i][j], rows[j][i]]) for i in range(len(rows)) for j in range(i)]
        minors = (_determinant([row[: n + 1] for row in rows[: n + 1]]) for n in range(len(rows)))
        tests += [combine("gt", BOOL, [minor, _ZERO]) for minor in minors]
        return reduce(lambda a, b: combine("and", BOOL, [a, b]), tests, Element(TRUE))
    chosen = _ZERO.value
    for i, row in enumerate(spots):
        for j, column in enumerate(spots):
            chosen = where(
                eq(index[-2], row), where(eq(index[-1], column), _cofactor(rows, j, i).value, chosen), chosen
            )
    return combine("div", REAL, [Element(chosen), _determinant(rows)])


def _cofactor(rows: Rows, i: int, j: int) -> Element:
    minor = _determinant([[*row[:j], *row[j + 1 :]] for row in (*rows[:i], *rows[i + 1 :])])
    return combine("neg", REAL, [minor]) if (i + j) % 2 else minor


def _determinant(rows: Rows) -> Element:
    terms = [combine("mul", REAL, [rows[0][j], _cofactor(rows, 0, j)]) for j in range(len(rows))]
    return reduce(lambda a, b: combine("add", REAL, [a, b]), terms) if rows else _ONE
