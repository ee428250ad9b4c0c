"""The checker. The search for a proof is not trusted: each equation that it claims is multiplied out again here."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from rulewright.ir.term import Dim
from rulewright_verify.prove.matrices.ratios import ZERO, Scalar
from rulewright_verify.prove.matrices.scalars import Scalars
from rulewright_verify.prove.matrices.words import Letters, Poly


class CertificateError(Exception):
    """The search claimed what its steps do not show. That is a fault in the search."""


@dataclass(frozen=True, eq=False)
class Equation:
    """A polynomial that is zero. The search gets one only from an assumption, a law or `Checker.combined`."""

    zero: Poly


class Step(NamedTuple):
    """An equation, multiplied by a scalar and by a word on each side."""

    scale: Scalar
    before: str
    equation: Equation
    after: str


@dataclass(frozen=True)
class Checker:
    letters: Letters
    scalars: Scalars

    def combined(self, rows: Dim, columns: Dim, steps: Iterable[Step]) -> Equation:
        """The sum of the steps. Their shapes are checked, since identities of all sizes are the one empty word."""
        terms: dict[str, Scalar] = {}
        for scale, before, equation, after in steps:
            if self._end(rows, before) != equation.zero.rows or self._end(equation.zero.columns, after) != columns:
                raise CertificateError
            for word, coefficient in equation.zero.terms.items():
                product = before + word + after
                terms[product] = terms.get(product, ZERO) + scale * coefficient
        return Equation(Poly(rows, columns, terms).map(self.scalars.current))

    def confirm(self, zero: Poly, steps: Iterable[Step]) -> None:
        if self.combined(zero.rows, zero.columns, steps).zero != zero.map(self.scalars.current):
            raise CertificateError

    def _end(self, rows: Dim, word: str) -> Dim:
        """The columns of a word that has so many rows."""
        for letter in word:
            if self.letters.shapes[letter][0] != rows:
                raise CertificateError
            rows = self.letters.shapes[letter][1]
        return rows
