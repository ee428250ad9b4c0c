"""Linear operators that make a matrix from others: triangles, diagonals, Kronecker products, `ravel` and its inverse.

Each is applied word by word. Where no law writes the result with other letters, it is a letter of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import reduce
from itertools import product
from typing import NamedTuple

from rulewright.ir import sizes
from rulewright.ir.term import Dim
from rulewright_verify.prove.matrices.algebra import Algebra
from rulewright_verify.prove.matrices.traces import Traces
from rulewright_verify.prove.matrices.words import USUAL, Matrix, Poly, total, transposed

# Lighter than an inverse, so that one that is a Kronecker product is rewritten as that and its laws apply.
_STRUCTURED = USUAL - 1
# The products of all pairs of Kronecker letters are tried, for so many of them.
_FEW_PRODUCTS = 12


class Applied(NamedTuple):
    """The method that made a letter, its operands, which are words, and the letter's shape."""

    kind: str
    operands: tuple[Poly, ...]
    shape: tuple[Dim, Dim]


def _word(poly: Poly) -> str:
    return next(iter(poly.terms))


class Patterns:
    """`lower` holds the lower triangular letters. With `split`, a matrix is known as the sum of its triangles."""

    def __init__(self, algebra: Algebra, traces: Traces, split: bool) -> None:
        self.algebra, self.traces, self.split = algebra, traces, split
        self.letters = algebra.letters
        self.meanings: dict[str, Applied] = {}
        self.lower: set[str] = set()
        self.diagonals: list[Poly] = []
        self._made: dict[Applied, Poly] = {}

    def operands(self, word: str, kind: str) -> tuple[Poly, ...]:
        """What `kind` was applied to, if that made this word."""
        meaning = self.meanings.get(word)
        return meaning.operands if meaning and meaning.kind == kind else ()

    def is_lower(self, x: Poly) -> bool:
        return all(self._is_lower(letter) for word in x.terms for letter in word)

    def _is_lower(self, letter: str) -> bool:
        factors = self.operands(letter, "kron")
        if factors and factors[1].rows == factors[1].columns and all(map(self.is_lower, factors)):
            return True
        return letter in self.lower

    def is_diagonal(self, letter: str) -> bool:
        rows, columns = self.letters.shapes[letter]
        return rows == columns and self._is_lower(letter) and self._is_lower(transposed(letter))

    def _each(self, x: Poly, shape: tuple[Dim, Dim], function: Callable[[Poly], Poly]) -> Poly:
        return total(*shape, (function(self.letters.poly(word, x.rows)).scaled(k) for word, k in x.terms.items()))

    def _letter(self, applied: Applied, weight: int, laws: Callable[[Poly], None] = lambda letter: None) -> Poly:
        if applied not in self._made:
            letter = self._made[applied] = self.letters.fresh(*applied.shape, weight)
            self.meanings[letter.letter] = applied
            laws(letter)
        return self._made[applied]

    def _weight(self, word: Poly) -> int:
        return max(self.letters.key(_word(word))[0], USUAL)

    def _around_diagonal(self, x: Poly, function: Callable[[Poly], Poly]) -> Poly | None:
        """A diagonal factor at either end comes out of a triangle, and out of the diagonal."""
        word, poly = _word(x), self.letters.poly
        if self.is_diagonal(word[0]):
            return poly(word[0]) @ function(poly(word[1:], x.rows))
        return function(poly(word[:-1], x.rows)) @ poly(word[-1]) if self.is_diagonal(word[-1]) else None

    def tril(self, x: Poly) -> Poly:
        return self._each(x, x.shape, self._tril)

    def _tril(self, x: Poly) -> Poly:
        is_square = x.rows == x.columns
        if self.is_lower(x) or x.columns == 1:
            return x
        if is_square and self.is_lower(x.T):
            return self.diagonal_part(x)

        def laws(letter: Poly) -> None:
            self.lower.add(letter.letter)
            if is_square and self.split:
                self.algebra.assume(letter + self.tril(x.T).T, x + self.diagonal_part(x))

        simpler = self._around_diagonal(x, self.tril)
        return self._letter(Applied("tril", (x,), x.shape), self._weight(x), laws) if simpler is None else simpler

    def diagonal_part(self, x: Poly) -> Poly:
        """A square matrix with zeros off its diagonal."""
        return self._each(x, x.shape, self._diagonal_part)

    def _diagonal_part(self, x: Poly) -> Poly:
        word, poly = _word(x), self.letters.poly
        if not word or x.rows == 1:
            return x
        if (simpler := self._around_diagonal(x, self.diagonal_part)) is not None:
            return simpler
        if inner := self.operands(word, "tril") or self.operands(transposed(word), "tril"):
            return self.diagonal_part(inner[0])
        if (factors := self.operands(word, "kron")) and factors[0].rows == factors[0].columns:
            return self.kron(*map(self.diagonal_part, factors))
        if len(pieces := self.letters.pieces(word, 1)) > 1:
            return self.diag(poly(pieces[0])) @ self.diag(poly("".join(pieces[1:])).T)
        if len(self.letters.pieces(word, x.rows)) == len(word) > 1 and (self.is_lower(x) or self.is_lower(x.T)):
            return reduce(Poly.__matmul__, (self.diagonal_part(poly(letter)) for letter in word))
        applied = Applied("diagonal_part", (poly(min(word, transposed(word))),), x.shape)
        return self._letter(applied, _STRUCTURED, self._note_diagonal)

    def diag(self, column: Poly) -> Poly:
        """The diagonal matrix of a vector."""
        return self._each(column, (column.rows, column.rows), self._diag)

    def _diag(self, x: Poly) -> Poly:
        word, poly, ones = _word(x), self.letters.poly, self.algebra.ones(x.rows)
        if x.rows == 1 or x == ones:
            return x if x.rows == 1 else Poly.identity(x.rows)
        if self.is_diagonal(word[0]):
            return poly(word[0]) @ self.diag(poly(word[1:]))
        if len(pieces := self.letters.pieces(word, 1)) > 1:
            return self.diag(poly(pieces[0])).scaled(self.traces.of(poly("".join(pieces[1:]))))
        if factors := self.operands(word, "kron"):
            return self.kron(*map(self.diag, factors))

        def laws(letter: Poly) -> None:
            self._note_diagonal(letter)
            self.algebra.assume(letter @ ones, x)

        return self._letter(Applied("diag", (x,), (x.rows, x.rows)), self._weight(x), laws)

    def _note_diagonal(self, letter: Poly) -> None:
        self.lower |= {letter.letter, letter.T.letter}
        self.algebra.assume(letter, letter.T)
        for other in self.diagonals:
            if other.shape == letter.shape:
                self.algebra.assume(letter @ other, other @ letter)
        self.diagonals.append(letter)

    def diag_of_blocks(self, column: Matrix) -> Matrix:
        return Matrix.diagonal([Matrix.of(self.diag(cell)) for cell in column])

    def kron(self, x: Poly, y: Poly) -> Poly:
        shape = sizes.mul(x.rows, y.rows), sizes.mul(x.columns, y.columns)
        return self._each(x, shape, lambda a: self._each(y, shape, lambda b: self._kron(a, b, shape)))

    def _kron(self, x: Poly, y: Poly, shape: tuple[Dim, Dim]) -> Poly:
        if not _word(x) and not _word(y):
            return Poly.identity(shape[0])
        for a, b in ((x, y), (y, x)):
            if a.shape == (1, 1):
                return b.scaled(self.traces.of(a))
            if a.columns == b.rows == 1:
                return a @ b
        if inner := self.operands(_word(x), "kron"):
            return self.kron(inner[0], self.kron(inner[1], y))

        def laws(letter: Poly) -> None:
            twin = Applied("kron", (x.T, y.T), letter.T.shape)
            self._made[twin], self.meanings[letter.T.letter] = letter.T, twin

        return self._letter(Applied("kron", (x, y), shape), _STRUCTURED, laws)

    def ravel(self, x: Poly) -> Poly:
        """The rows, one after another, as a column."""
        shape = sizes.mul(*x.shape), 1
        return self._each(x, shape, lambda word: self._ravel(word, shape))

    def _ravel(self, x: Poly, shape: tuple[Dim, Dim]) -> Poly:
        word, poly = _word(x), self.letters.poly
        if 1 in x.shape:
            return x if x.columns == 1 else x.T
        if inner := self.operands(word, "unravel"):
            return inner[0]
        if len(pieces := self.letters.pieces(word, 1)) > 1:
            return self.kron(poly(pieces[0]), poly("".join(pieces[1:])).T)
        return self._letter(Applied("ravel", (x,), shape), _STRUCTURED)

    def unravel(self, column: Poly, shape: tuple[Dim, Dim]) -> Poly:
        return self._each(column, shape, lambda word: self._unravel(word, shape))

    def _unravel(self, x: Poly, shape: tuple[Dim, Dim]) -> Poly:
        if 1 in shape:
            return x if shape[1] == 1 else x.T
        if (inner := self.operands(_word(x), "ravel")) and inner[0].shape == shape:
            return inner[0]
        if (factors := self.operands(_word(x), "kron")) and factors[0].rows == shape[0]:
            return factors[0] @ factors[1].T
        return self._letter(Applied("unravel", (x,), shape), USUAL)

    def multiply_out(self, words: Iterable[str]) -> None:
        """State what each Kronecker product and each transposed `ravel` in these words makes of what follows it."""
        has_vectors = any(meaning.kind in ("ravel", "unravel") for meaning in self.meanings.values())
        for word in [way for each in words for way in (each, transposed(each))]:
            for at in range(len(word) - 1):
                first, rest = self.letters.poly(word[at]), word[at + 1 :]
                column = self.letters.poly(self.letters.pieces(rest, 1)[0])
                if not self._mixed_product(word[at], rest[0]) and has_vectors and column.columns == 1:
                    self._product_with_column(first, column)

    def _mixed_product(self, first: str, second: str, longest: float = math.inf) -> bool:
        """State the product of two Kronecker letters, unless one of its factors has a word longer than `longest`."""
        left, right = self.operands(first, "kron"), self.operands(second, "kron")
        if not (left and right):
            return False
        left, right = self._regrouped(left, right[0].rows), self._regrouped(right, left[0].columns)
        if [x.columns for x in left] != [x.rows for x in right]:
            return False
        factors = [self.algebra.basis.normal(a @ b) for a, b in zip(left, right, strict=True)]
        if all(len(word) <= longest for factor in factors for word in factor.terms):
            self.algebra.assume(self.letters.poly(first + second), self.kron(*factors))
        return True

    def _regrouped(self, factors: tuple[Poly, ...], dim: Dim) -> tuple[Poly, ...]:
        """The same Kronecker product, with an identity in front cut down to `dim` rows if it can be."""
        rest = sizes.floordiv(factors[0].rows, dim)
        if _word(factors[0]) or rest == 1 or sizes.mul(rest, dim) != factors[0].rows or not sizes.is_nonnegative(rest):
            return factors
        return Poly.identity(dim), self.kron(Poly.identity(rest), factors[1])

    def _product_with_column(self, first: Poly, column: Poly) -> None:
        if factors := self.operands(first.letter, "kron"):
            a, b = factors
            value = self.ravel(self.algebra.basis.normal(a @ self.unravel(column, (a.columns, b.columns)) @ b.T))
            self.algebra.assume(first @ column, value)
        elif inner := self.operands(first.T.letter, "ravel"):
            number = self.traces.of(inner[0].T @ self.unravel(column, inner[0].shape))
            self.algebra.assume(first @ column, Poly.number(number))

    def apply_laws(self) -> None:
        """Apply each operator again, to the normal forms of its operands and with what is known of them by now."""
        normal = self.algebra.basis.normal
        self.lower |= {normal(self.letters.poly(letter)).letter for letter in sorted(self.lower)} - {""}
        for letter, (kind, operands, shape) in list(self.meanings.items()):
            extra = [shape] if kind == "unravel" else []
            ways = [operands, (operands[0].T,)] if kind == "diagonal_part" else [operands]
            for way in ways:
                self.algebra.assume(self.letters.poly(letter), getattr(self, kind)(*map(normal, way), *extra))
        self.multiply_out([word for meaning in self.meanings.values() for x in meaning.operands for word in x.terms])
        products = [letter for letter, meaning in self.meanings.items() if meaning.kind == "kron"]
        for first, second in product(products[:_FEW_PRODUCTS], repeat=2):
            self._mixed_product(first, second, longest=1)
        self._relate_traces()

    def _relate_traces(self) -> None:
        self.multiply_out(
            [*self.traces.named, *(w for word in self.traces.symbols for w in self.traces.rotations(word))]
        )
        for word, symbol in list(self.traces.symbols.items()):
            factors, dim = self.operands(word, "kron"), self.letters.shapes[word[0]][0]
            if factors and factors[0].rows == factors[0].columns:
                self.algebra.scalars.equate(symbol, self.traces.of(factors[0]) * self.traces.of(factors[1]))
            if inner := self.operands(word, "tril") or self.operands(transposed(word), "tril"):
                self.algebra.scalars.equate(symbol, self.traces.of(inner[0]))
            if any(x.rows == dim for x in self.diagonals) and self.algebra.scalars.has_room:
                ones = self.algebra.ones(dim)
                for turned in map(self.letters.poly, self.traces.rotations(word)):
                    if turned.rows == dim:
                        self.algebra.assume(ones.T @ self.diagonal_part(turned) @ ones, Poly.number(symbol))
