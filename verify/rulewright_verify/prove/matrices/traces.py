"""Traces as scalars. The value of a 1 by 1 matrix, such as a product of two vectors, is its trace."""

from __future__ import annotations

import math

from rulewright.ir.term import Dim
from rulewright_verify.prove.matrices.algebra import Algebra
from rulewright_verify.prove.matrices.ratios import ONE, ZERO, Scalar
from rulewright_verify.prove.matrices.words import Poly, transposed


class Traces:
    """A trace is linear, and the same for each rotation of a word and of its transpose.

    `named` has the symbols of 1 by 1 words, which are rewritten to them, and `symbols` those of the other words.
    """

    def __init__(self, algebra: Algebra) -> None:
        self.algebra, self.letters, self.scalars = algebra, algebra.letters, algebra.scalars
        self.named: dict[str, Scalar] = {}
        self.symbols: dict[str, Scalar] = {}

    def of(self, x: Poly) -> Scalar:
        return sum((scale * self._of_word(word, x.rows) for word, scale in x.terms.items()), ZERO)

    def rotations(self, word: str) -> list[str]:
        return [each[at:] + each[:at] for each in (word, transposed(word)) for at in range(len(word))]

    def _of_word(self, word: str, dim: Dim) -> Scalar:
        if not word:
            return self.scalars.size(dim)
        turns = self.rotations(word)
        if number := next((turn for turn in turns if self.letters.shapes[turn[0]][0] == 1), None):
            return math.prod(map(self._name, self.letters.pieces(number, 1)), start=ONE)
        if (least := min(turns)) not in self.symbols:
            self.symbols[least] = self.scalars.fresh()
        return self.symbols[least]

    def _name(self, word: str) -> Scalar:
        if (least := min(word, transposed(word))) not in self.named:
            self.named[least] = self.scalars.fresh()
            self.algebra.assume(self.letters.poly(least), Poly.number(self.named[least]))
        return self.named[least]

    def name_within(self, word: str) -> None:
        """Make scalars of the 1 by 1 factors of a word, so that they commute."""
        for piece in self.letters.pieces(word, 1):
            if self.letters.poly(piece).shape == (1, 1) and self.scalars.has_room:
                self._name(piece)

    def apply_laws(self) -> None:
        """Equate each trace with those of the normal forms of its rotations."""
        done: set[str] = set()
        while (word := next((word for word in self.symbols if word not in done), None)) and self.scalars.has_room:
            done.add(word)
            for turned in map(self.letters.poly, self.rotations(word)):
                if (normal := self.algebra.basis.normal(turned)) != turned and self.scalars.has_room:
                    self.scalars.equate(self.symbols[word], self.of(normal))
