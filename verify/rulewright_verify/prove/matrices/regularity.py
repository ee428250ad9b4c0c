"""Inverses and Cholesky factors as letters, and showing that they exist.

kernels        a square E is regular if `E x = 0` gives `x = 0`, or the same for its transpose
squares        if `x.T E x` is a sum of squares, it is not negative, and `E x = 0` makes each square 0
definiteness   positive definite is symmetric, semidefinite and regular. Inverses and Kronecker products keep it
inverses       that of a triangular matrix is triangular, and `inv(kron(A, B))` is `kron(inv(A), inv(B))`
determinants   regular is `det(E) != 0`, and a semidefinite matrix has `det(E) >= 0`
factors        a definite E is `L L.T` for exactly one lower triangular L with no negative number on its diagonal
"""

from __future__ import annotations

from collections.abc import Iterator

from rulewright.ir import sizes
from rulewright_verify.prove.matrices.algebra import LIGHT, Algebra
from rulewright_verify.prove.matrices.determinants import Determinants
from rulewright_verify.prove.matrices.patterns import Patterns
from rulewright_verify.prove.matrices.ratios import ONE
from rulewright_verify.prove.matrices.scalars import compared
from rulewright_verify.prove.matrices.squares import Square, Squares
from rulewright_verify.prove.matrices.words import USUAL, Matrix, Partition, Poly

# The number of columns of `x`. It is not 1, so that no law of scalars applies to what is made of `x`.
_PROBE = sizes.size("#probe")


class Regularity:
    """`budget` is how many overlaps one question may resolve."""

    def __init__(self, algebra: Algebra, patterns: Patterns, determinants: Determinants) -> None:
        self.algebra, self.patterns, self.determinants = algebra, patterns, determinants
        self.scalars, self.letters, self.inverses = algebra.scalars, algebra.letters, determinants.inverses
        self.squares = Squares(algebra, self._is_middle)
        self.budget = 0
        self.factors: list[Matrix] = []
        self._letters: dict[tuple[str, Matrix], Matrix] = {}
        self._inverted: dict[str, Matrix] = {}
        self._middles: set[str] = set()
        self._tried: set[str] = set()
        self._probes: dict[Partition, Matrix] = {}

    def inverse(self, x: Matrix) -> Matrix:
        """Letters of which nothing is known until `x` is regular."""
        if ("inverse", x) not in self._letters:
            is_light = bool(x.single and x.single.letter) and self.letters.key(next(iter(x)).letter)[0] == LIGHT
            self._letters["inverse", x] = self.algebra.unknown(x.columns, x.rows, LIGHT if is_light else USUAL)
        return self._letters["inverse", x]

    def assume_regular(self, x: Matrix) -> None:
        if x not in self.inverses:
            inverse = self.inverses[x] = self.inverse(x)
            self.algebra.assume_equal(x @ inverse, Matrix.identity(x.rows))
            self.algebra.assume_equal(inverse @ x, Matrix.identity(x.columns))
            self.scalars.assume_nonzero(self.determinants.of(x))
            if inverse.single:
                self._inverted |= {inverse.single.letter: x, inverse.single.T.letter: x.T}

    def factor(self, x: Matrix) -> Matrix:
        """Letters for the blocks of a lower triangle. `x` has square blocks on its diagonal."""
        if ("factor", x) not in self._letters:
            blocks = self.algebra.unknown(x.rows, x.rows, LIGHT).cells
            self._letters["factor", x] = Matrix.built(x.rows, x.rows, lambda i, j: blocks[i][j] if i >= j else None)
        return self._letters["factor", x]

    def assume_factored(self, x: Matrix) -> None:
        """Take `x` to be positive definite, and `factor(x)` to be its Cholesky factor."""
        factor = self.factor(x)
        if factor not in self.factors:
            self.factors.append(factor)
            self.algebra.assume_equal(factor @ factor.T, x)
            for at in range(len(x.rows)):
                block = factor.picked([at], [at])
                self.patterns.lower.add(factor.cells[at][at].letter)
                self.assume_regular(block)
                self.scalars.assume(compared(self.determinants.of(block), "gt"))

    def note_diagonals(self) -> None:
        """The diagonal of a factor is positive. This is stated only if a rule looks at diagonals."""
        for factor in self.factors:
            for diagonal in map(self.patterns.diagonal_part, factor.diagonal_blocks):
                if diagonal.letter:
                    self.assume_definite(Matrix.of(diagonal))

    def assume_semidefinite(self, x: Matrix) -> None:
        self.algebra.assume_equal(x, x.T)
        if x.single and x.single.letter:
            self._middles |= {x.single.letter, x.single.T.letter}
        elif ("root", x) not in self._letters:
            root = self._letters["root", x] = self.algebra.unknown(x.rows, x.rows, LIGHT)
            self.algebra.assume_equal(root @ root.T, x)
        if x.shape == (1, 1):
            self.scalars.assume(compared(self.determinants.of(x), "ge"))

    def assume_definite(self, x: Matrix) -> None:
        if x.single and x.single.letter:
            self.assume_semidefinite(x)
            self.assume_regular(x)
        else:
            self.assume_factored(self.algebra.squared(x))
        self.scalars.assume(compared(self.determinants.of(x), "gt"))

    def _probe(self, rows: Partition) -> Matrix:
        if rows not in self._probes:
            self._probes[rows] = self.algebra.unknown(rows, (_PROBE,), LIGHT)
        return self._probes[rows]

    def _as_squares(self, x: Matrix) -> list[Square] | None:
        """The form of a matrix's symmetric part. It has square blocks on its diagonal."""
        form = self._probe(x.rows).T @ x @ self._probe(x.rows)
        return self.squares.of((form.cells[0][0] + form.cells[0][0].T).scaled(ONE / 2))

    def is_symmetric(self, x: Matrix) -> bool:
        return not any(self.algebra.normal(self.algebra.sub(x, x.T)))

    def is_semidefinite(self, x: Matrix) -> bool:
        if x.shape == (1, 1) and self.scalars.has_sign(self.determinants.of(x), "ge"):
            return True
        ways = [x, self.inverses[x]] if x in self.inverses else [x]
        return self.is_symmetric(x) and any(self._as_squares(self.algebra.squared(y)) is not None for y in ways)

    def is_definite(self, x: Matrix) -> bool:
        if self.is_symmetric(x) and self.is_regular(x):
            self.assume_regular(x)
            return self.is_semidefinite(x)
        return False

    def _is_middle(self, letter: str) -> bool:
        if letter not in self._middles and letter not in self._tried:
            self._tried.add(letter)
            parts = [*map(Matrix.of, self.patterns.operands(letter, "kron"))]
            parts += [self._inverted[letter]] if letter in self._inverted else []
            if parts and all(x.is_square and self.is_semidefinite(x) for x in parts):
                self.assume_semidefinite(Matrix.of(self.letters.poly(letter)))
        return letter in self._middles

    def is_regular(self, x: Matrix) -> bool:
        if not x.is_square:
            return False
        if x in self.inverses or not x.rows:
            return True
        if (x in self.determinants.symbols or x.shape == (1, 1)) and self.scalars.is_nonzero(self.determinants.of(x)):
            return True
        return any(self._has_no_kernel(y, []) for y in (x, x.T)) or any(self._by_squares(x))

    def _by_squares(self, x: Matrix) -> Iterator[bool]:
        x = self.algebra.squared(x)
        multipliers = [Matrix.identity(x.rows)]
        if x.single:
            known = dict.fromkeys([*sorted(self._middles), *self._inverted])
            fitting = [letter for letter in known if self.letters.shapes[letter] == x.shape and self._is_middle(letter)]
            multipliers += [
                Matrix.of(y) for y in dict.fromkeys(map(self.letters.poly, fitting)) if y.letter < y.T.letter
            ]
        for y, multiplier in ((y, each) for each in multipliers for y in dict.fromkeys((x, x.T))):
            squares = self._as_squares(multiplier @ y) or self._as_squares((multiplier @ y).scaled(-ONE))
            yield bool(squares) and self._has_no_kernel(y, squares or [])

    def _has_no_kernel(self, x: Matrix, squares: list[Square]) -> bool:
        """`squares` are all zero where `x` times the probe is."""
        probe = self._probe(x.columns)
        zeros = list(x @ probe)
        for scale, middle, root in squares:
            if self.scalars.has_sign(scale, "gt"):
                zeros.append(root if self._is_regular_middle(middle) else middle @ root)
        basis = self.algebra.basis.fork()
        for zero in zeros:
            basis.assume(zero)
        basis.complete(self.budget, until=lambda: not any(map(basis.normal, probe)))
        return not any(map(basis.normal, probe))

    def _is_regular_middle(self, middle: Poly) -> bool:
        factors = self.patterns.operands(middle.letter, "kron")
        return bool(factors) and all(self.is_regular(Matrix.of(factor)) for factor in factors)

    def apply_laws(self) -> None:
        self._tried = set()
        for letter, x in self._inverted.items():
            if x.single and any(map(self.patterns.is_lower, (x.single, self.algebra.basis.normal(x.single)))):
                self.patterns.lower.add(letter)
            parts = [*map(Matrix.of, self.patterns.operands(x.single.letter, "kron"))] if x.single else []
            if parts and all(part in self.inverses for part in parts):
                inverses = (self.algebra.whole(self.inverses[part]) for part in parts)
                self.algebra.assume(self.letters.poly(letter), self.patterns.kron(*inverses))

    def relate_diagonals(self) -> None:
        """The diagonal of a triangle's inverse is the inverse of its diagonal."""
        for letter, x in list(self._inverted.items()):
            if x.single and letter in self.patterns.lower:
                parts = [self.patterns.diagonal_part(y) for y in (x.single, self.letters.poly(letter))]
                self.algebra.assume(parts[0] @ parts[1], Poly.identity(x.single.rows))

    def is_factor_of(self, candidate: Matrix, x: Matrix) -> bool:
        """Whether it is lower triangular with no negative number on its diagonal. The caller checks its product."""
        candidate = self.algebra.cut(candidate, x.rows, x.rows)
        for way in (candidate, self.algebra.normal(candidate)):
            above = [way.cells[i][j] for j in range(len(x.rows)) for i in range(j)]
            blocks = way.diagonal_blocks
            if not any(above) and all(map(self.patterns.is_lower, blocks)):
                diagonals = [self.patterns.diagonal_part(block) for block in blocks]
                return all(self.is_nonnegative_diagonal(diagonal) for diagonal in diagonals)
        return False

    def is_nonnegative_diagonal(self, x: Poly) -> bool:
        """Diagonal matrices commute, so a product of semidefinite ones is semidefinite."""
        is_plain = all(
            self.scalars.has_sign(scale, "ge")
            and all(self.patterns.is_diagonal(y) and self._is_middle(y) for y in word)
            for word, scale in x.terms.items()
        )
        return is_plain or self.is_semidefinite(Matrix.of(x))
