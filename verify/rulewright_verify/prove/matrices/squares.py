"""Writing a quadratic form as a sum of squares, by completing the longest square again and again."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from rulewright_verify.prove.matrices.algebra import Algebra
from rulewright_verify.prove.matrices.ratios import ONE, Scalar
from rulewright_verify.prove.matrices.words import Poly, total, transposed

_MAX_SQUARES = 16


class Square(NamedTuple):
    """`scale * root.T @ middle @ root`, with a scale of at least 0 and a middle that is positive semidefinite."""

    scale: Scalar
    middle: Poly
    root: Poly

    @property
    def value(self) -> Poly:
        return (self.root.T @ self.middle @ self.root).scaled(self.scale)


class Squares:
    """`is_middle` says whether a letter is symmetric and positive semidefinite."""

    def __init__(self, algebra: Algebra, is_middle: Callable[[str], bool]) -> None:
        self.algebra, self.is_middle = algebra, is_middle
        self.letters, self.scalars, self.normal = algebra.letters, algebra.scalars, algebra.basis.normal

    def of(self, form: Poly) -> list[Square] | None:
        """Squares whose sum is a symmetric form. It is tried as it is written, and then in its normal form."""
        for way in dict.fromkeys((self._plain(form), self.normal(form))):
            found = self._completed(way)
            if found is not None and not self.normal(form - total(*form.shape, (each.value for each in found))):
                return found
        return None

    def _spelled(self, word: str) -> str:
        """A word in which letters that are equal, such as a symmetric one and its transpose, are one."""
        return "".join(self.normal(self.letters.poly(letter)).letter or letter for letter in word)

    def _plain(self, x: Poly) -> Poly:
        parts = (Poly(*x.shape, {self._spelled(word): self.scalars.current(k)}) for word, k in x.terms.items())
        return total(*x.shape, parts)

    def _is_mirrored(self, word: str) -> bool:
        return self._spelled(transposed(word)) == word

    def _is_square(self, word: str, scale: Scalar) -> bool:
        has_middle = len(word) % 2 == 0 or self.is_middle(word[len(word) // 2])
        return has_middle and self._is_mirrored(word) and self.scalars.has_sign(scale, "ge")

    def _completed(self, form: Poly) -> list[Square] | None:
        found: list[Square] = []
        while form and len(found) < _MAX_SQUARES:
            mirrored = [word for word in form.terms if self._is_mirrored(word)]
            word = max(mirrored, key=lambda word: (len(word), word), default="")
            if not word or not self._is_square(word, form.terms[word]):
                return None
            found.append(self._square_of(form, word))
            form = self._plain(form - found[-1].value)
        return None if form else found

    def _square_of(self, form: Poly, word: str) -> Square:
        """The square that takes up a word, and the other words that begin as it does and are no squares themselves."""
        start, scale = word[: (len(word) + 1) // 2], form.terms[word]
        root = self.letters.poly(word[len(start) :])
        if (share := self.scalars.reciprocal(scale)) is not None:
            for other, k in form.terms.items():
                is_cross = other != word and other.startswith(start) and other != start
                if is_cross and not (self._is_mirrored(other) and self._is_square(other, k)):
                    part = k * share * (ONE / 2 if self._is_mirrored(other) else ONE)
                    root = Poly(*root.shape, root.terms | {other[len(start) :]: part})
        return Square(scale, self.letters.poly(word[len(word) // 2 : len(start)], root.rows), root)
