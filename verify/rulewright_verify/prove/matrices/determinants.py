"""Determinants as scalars, and their laws.

    products     det(X Y) = det(X) det(Y), for square X and Y
    transposes   det(X.T) = det(X)
    scalars      det(c X) = c^n det(X)
    Sylvester    c^k det(c I + U V) = c^n det(c I + V U), for U of n rows and k columns
    Schur        a square block P that is regular, or alone in its row or column, gives ± det(P) det(D - C inv(P) B)
    rank         det(U V) = 0, if U has fewer columns than rows
    triangles    a triangular matrix has the determinant of its diagonal
    Kronecker    det(kron(X, Y)) = det(X)^n det(Y)^m, for square X and Y of m and n rows

Sums have no law of their own. They are related by a search, which multiplies by other matrices and swaps factors.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator
from functools import reduce
from itertools import count, product
from typing import NamedTuple

from rulewright.ir import sizes
from rulewright_verify.prove.matrices import ratios
from rulewright_verify.prove.matrices.algebra import Algebra
from rulewright_verify.prove.matrices.patterns import Patterns
from rulewright_verify.prove.matrices.ratios import ONE, ZERO, Scalar
from rulewright_verify.prove.matrices.words import Matrix, Poly, length

# The search from one determinant visits this many matrices, which have at most so many letters more than its own.
_VISITS, _GROWTH = 30, 2


class Link(NamedTuple):
    """`origin` is `scale` times the determinant of `matrix`."""

    origin: Scalar
    scale: Scalar
    matrix: Poly


def _letters_in(x: Poly) -> int:
    return sum(map(len, x.terms))


class Determinants:
    """`inverses` has each regular matrix with its inverse, and `products` the factors in the rule."""

    def __init__(self, algebra: Algebra, patterns: Patterns) -> None:
        self.algebra, self.patterns, self.scalars = algebra, patterns, algebra.scalars
        self.normal = algebra.basis.normal
        self.symbols: dict[Matrix, Scalar] = {}
        self.inverses: dict[Matrix, Matrix] = {}
        self.products: list[tuple[Matrix, Matrix]] = []

    def of(self, x: Matrix) -> Scalar:
        if not x.rows:
            return ONE
        if x.shape == (1, 1):
            return self.patterns.traces.of(self.algebra.whole(x))
        if x.single is not None and x.single.is_multiple_of_identity:
            return self._power(x.single.terms[""], x.single)
        if x not in self.symbols:
            self.symbols[x] = self.symbols[x.T] if x.T in self.symbols else self.scalars.fresh()
        return self.symbols[x]

    def _of(self, x: Poly) -> Scalar:
        return self.of(Matrix.of(x))

    def _power(self, base: Scalar, like: Poly) -> Scalar:
        return self.algebra.powers.power(base, self.scalars.size(like.rows))

    def apply_laws(self) -> None:
        for x, inverse in list(self.inverses.items()):
            self.scalars.equate(self.of(x) * self.of(inverse), ONE)
        self._relate_products()
        seen: dict[Matrix, Scalar] = {}
        reached: dict[Poly, Link] = {}
        multipliers = list(dict.fromkeys(x.single for x in self.symbols if x.single))
        done = 0
        while done < len(self.symbols) and self.scalars.has_room:
            (written, symbol), done = list(self.symbols.items())[done], done + 1
            x = self.algebra.normal(written)
            for value in [seen.setdefault(x, symbol), seen.setdefault(self.algebra.normal(x.T), symbol)]:
                self.scalars.equate(symbol, value)
            for value in [*self._triangular(written), *self._values(x)]:
                self.scalars.equate(symbol, value)
            if x.single:
                self._search(Link(symbol, ONE, x.single), multipliers, reached)

    def _relate_products(self) -> None:
        known = {self.algebra.normal(x) for x in self.symbols}
        for a, b in self.products:
            if a.is_square and a.shape == b.shape and self.scalars.has_room:
                whole = self.algebra.mul(a, b)
                if self.algebra.normal(whole) in known or {*map(self.algebra.normal, (a, b))} <= known:
                    self.scalars.equate(self.of(whole), self.of(a) * self.of(b))

    def _triangular(self, x: Matrix) -> Iterator[Scalar]:
        if x.single and (self.patterns.is_lower(x.single) or self.patterns.is_lower(x.single.T)):
            yield self._of(self.patterns.diagonal_part(x.single))

    def _values(self, x: Matrix) -> Iterator[Scalar]:
        """The determinant in terms of simpler ones."""
        if x.single is None:
            yield from self._by_blocks(x)
            return
        yield from self._triangular(x)
        yield from self._of_term(x.single)
        for parts in [parts for parts in self.algebra.selectors if length(parts) == x.single.rows]:
            yield from self._by_blocks(self.algebra.normal(self.algebra.cut(x, parts, parts)))

    def _of_term(self, x: Poly) -> Iterator[Scalar]:
        if x.rows == 1 or not x:
            yield self.patterns.traces.of(x) if x.rows == 1 else self._power(ZERO, x)
        elif len(x.terms) == 1:
            [(word, scale)] = x.terms.items()
            factors = map(self.algebra.letters.poly, self.algebra.letters.pieces(word, x.rows))
            yield math.prod(map(self._of_factor, factors), start=self._power(scale, x))
            inner = {self.algebra.letters.shapes[letter][1]: None for letter in word}
            if any(self.scalars.oracle.holds(sizes.lt(dim, x.rows)) for dim in inner):
                yield ZERO

    def _of_factor(self, x: Poly) -> Scalar:
        factors = self.patterns.operands(x.letter, "kron")
        if not factors or any(factor.rows != factor.columns for factor in factors):
            return self._of(x)
        a, b = factors
        return self._power(self._of(a), b) * self._power(self._of(b), a)

    def _by_blocks(self, x: Matrix) -> Iterator[Scalar]:
        places = product(range(len(x.rows)), range(len(x.columns)))
        pivots = [(i, j) for i, j in places if x.rows[i] == x.columns[j]]
        alone = [(i, j) for i, j in pivots if not all(map(any, _around(x, i, j)[:2]))]
        for i, j in alone[:1] or pivots:
            row, column, rest = _around(x, i, j)
            if not alone:
                if (inverse := self._inverse(x.cells[i][j])) is None:
                    continue
                rest = self.algebra.sub(rest, column @ Matrix.of(inverse) @ row)
            # Moving the pivot to the front swaps its rows and columns with those before it.
            passed = self.scalars.size(length(x.rows[:i])) - self.scalars.size(length(x.columns[:j]))
            sign = self.algebra.powers.power(-ONE, self.scalars.size(x.rows[i]) * passed)
            yield sign * self._of(x.cells[i][j]) * self.of(rest)
        if not alone and len(x.rows) == len(x.columns) == 2 and len({*x.rows, *x.columns}) == 1:
            # Adding one row of blocks to the other, and taking one column from the other, may leave a block of zeros.
            (a, b), (c, d) = x.cells
            if not b + d - a - c:
                yield self._of(a + c) * self._of(d - c)

    def _inverse(self, x: Poly) -> Poly | None:
        if x.is_multiple_of_identity:
            scale = self.scalars.reciprocal(x.terms[""])
            return None if scale is None else Poly.identity(x.rows).scaled(scale)
        for one, other in self.inverses.items():
            for a, b in ((one, other), (other, one), (one.T, other.T), (other.T, one.T)):
                for sign in (ONE, -ONE):
                    if a.single and b.single and self.normal(a.single.scaled(sign)) == x:
                        return b.single.scaled(sign)
        return None

    def _search(self, start: Link, multipliers: list[Poly], reached: dict[Poly, Link]) -> None:
        """Two determinants are related if the searches from them meet."""
        numbers, limit = count(1), _letters_in(start.matrix) + _GROWTH
        pending = [(0, 0, start)]
        for _ in range(_VISITS):
            if not pending or not self.scalars.has_room:
                return
            link = self._unscaled(heapq.heappop(pending)[2])
            if (earlier := reached.setdefault(link.matrix, link)) is not link:
                self.scalars.equate(link.origin * earlier.scale, earlier.origin * link.scale)
                continue
            for value in self._of_term(link.matrix):
                self.scalars.equate(link.origin, link.scale * value)
            if len(link.matrix.terms) > 1 and link.matrix.rows != 1:
                for moved in self._moves(link, multipliers, limit, reached):
                    heapq.heappush(pending, (_letters_in(moved.matrix), next(numbers), moved))

    def _unscaled(self, link: Link) -> Link:
        """The same link to a matrix whose coefficients have no common factor."""
        x = link.matrix.map(self.scalars.current)
        if not x:
            return link._replace(matrix=x)
        shared = reduce(ratios.common_factor, x.terms.values(), ratios.parts(next(iter(x.terms.values())))[0])
        # This divides polynomials exactly, so it is right where the factor is zero too.
        x = x.scaled(ratios.flipped(shared))
        first = x.terms[min(x.terms, key=self.algebra.letters.key)]
        if (scale := self.scalars.reciprocal(first)) is not None:
            x, shared = x.scaled(scale), shared * first
        return Link(link.origin, link.scale * self._power(shared, x), x)

    def _moves(self, link: Link, multipliers: list[Poly], limit: int, reached: dict[Poly, Link]) -> Iterator[Link]:
        origin, scale, x = link
        yield Link(origin, scale, self.normal(x.T))
        constant = x.terms.get("", ZERO)
        for u, v in self._factorisations(x - Poly.identity(x.rows).scaled(constant)):
            if constant:
                swapped = self.normal(v @ u + Poly.identity(v.rows).scaled(constant))
                before, after = (ONE, ONE) if u.rows == v.rows else (self._power(constant, y) for y in (v, u))
                yield Link(origin * before, scale * after, swapped)
            elif u.rows == u.columns:
                yield Link(origin, scale * self._of(u), self.normal(v))
        for factor in [y for each in multipliers if each.rows == x.rows for y in (each, each.T)]:
            for y in map(self.normal, (factor @ x, x @ factor)):
                if (_letters_in(y) <= limit and len(y.terms) <= len(x.terms)) or y in reached:
                    yield Link(origin * self._of(factor), scale, y)

    def _factorisations(self, x: Poly) -> Iterator[tuple[Poly, Poly]]:
        """Pairs whose product is `x`: by a first letter that all words share, or as the rule writes it."""
        if len({word[0] for word in x.terms}) == 1:
            first = self.algebra.letters.poly(next(iter(x.terms))[0])
            yield first, Poly(first.columns, x.columns, {word[1:]: scale for word, scale in x.terms.items()})
        for a, b in self.products:
            if a.single and b.single and min(len(a.single.terms), len(b.single.terms)) > 1:
                whole = self.normal(a.single @ b.single)
                word = next(iter(x.terms))
                scale = self.scalars.reciprocal(whole.terms.get(word, ZERO))
                if scale is not None and whole.scaled(scale * x.terms[word]) == x:
                    yield a.single, b.single.scaled(scale * x.terms[word])


def _around(x: Matrix, i: int, j: int) -> tuple[Matrix, Matrix, Matrix]:
    """The rest of a block's row, the rest of its column, and all that is in neither."""
    rows, columns = [at for at in range(len(x.rows)) if at != i], [at for at in range(len(x.columns)) if at != j]
    return x.picked([i], columns), x.picked(rows, [j]), x.picked(rows, columns)
