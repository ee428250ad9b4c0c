"""The equations of one case of a rule, and arithmetic on block matrices whose partitions need not agree."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from rulewright.ir.term import Dim
from rulewright_verify.prove.matrices.certificates import Checker
from rulewright_verify.prove.matrices.completion import Basis
from rulewright_verify.prove.matrices.powers import Powers
from rulewright_verify.prove.matrices.ratios import ONE
from rulewright_verify.prove.matrices.scalars import Scalars
from rulewright_verify.prove.matrices.words import Letters, Matrix, MismatchError, Partition, Poly, length, partition

# The weight of letters that other words are best rewritten into.
LIGHT = 1


class Algebra:
    def __init__(self, scalars: Scalars, charge: Callable[[int], None]) -> None:
        self.scalars, self.powers, self.letters = scalars, Powers(scalars), Letters()
        self.basis = Basis(Checker(self.letters, scalars), charge)
        # For a partition, the identity of its whole length, with its rows cut up: each block is a letter.
        self.selectors: dict[Partition, Matrix] = {}
        self._ones: dict[Dim, Poly] = {1: Poly.identity(1)}
        self._assumed: set[Poly] = set()

    @property
    def version(self) -> int:
        """It grows whenever something is learnt."""
        return self.basis.version + self.scalars.version + len(self._assumed)

    def assume(self, a: Poly, b: Poly) -> None:
        """Take two polynomials to be equal, and their transposes."""
        for zero in (a - b, (a - b).T):
            if zero and zero not in self._assumed:
                self._assumed.add(zero)
                self.basis.assume(zero)

    def assume_equal(self, a: Matrix, b: Matrix) -> None:
        for cell in self.sub(a, b):
            self.assume(cell, Poly(*cell.shape))

    def normal(self, x: Matrix) -> Matrix:
        return x.map(self.basis.normal)

    def unknown(self, rows: Partition, columns: Partition, weight: int) -> Matrix:
        return Matrix.built(rows, columns, lambda i, j: self.letters.fresh(rows[i], columns[j], weight))

    def ones(self, dim: Dim) -> Poly:
        """A column of ones."""
        if dim not in self._ones:
            column = self._ones[dim] = self.letters.fresh(dim, 1, LIGHT)
            self.assume(column.T @ column, Poly.number(self.scalars.size(dim)))
        return self._ones[dim]

    def column_of_ones(self, rows: Partition) -> Matrix:
        return Matrix.built(rows, (1,), lambda i, j: self.ones(rows[i]))

    def apply_laws(self) -> None:
        for parts, selector in list(self.selectors.items()):
            if length(parts) in self._ones:
                self.assume_equal(selector @ self.column_of_ones(selector.columns), self.column_of_ones(parts))

    def add(self, a: Matrix, b: Matrix) -> Matrix:
        rows, columns = max(a.rows, b.rows, key=len), max(a.columns, b.columns, key=len)
        return self.cut(a, rows, columns) + self.cut(b, rows, columns)

    def sub(self, a: Matrix, b: Matrix) -> Matrix:
        return self.add(a, b.scaled(-ONE))

    def mul(self, *factors: Matrix) -> Matrix:
        return reduce(lambda a, b: a @ self.cut(b, a.columns, b.columns), factors)

    def whole(self, x: Matrix) -> Poly:
        """The matrix as one block."""
        rows, columns = x.shape
        return self.cut(x, partition(rows), partition(columns)).single or Poly(rows, columns)

    def squared(self, x: Matrix) -> Matrix:
        """A square matrix, with square blocks on its diagonal."""
        finer = max(x.rows, x.columns, key=len)
        return self.cut(x, finer, finer)

    def cut(self, x: Matrix, rows: Partition, columns: Partition) -> Matrix:
        """The same matrix in other blocks."""
        if x.shape != (length(rows), length(columns)):
            raise MismatchError
        if not any(x):
            return Matrix.built(rows, columns, lambda i, j: None)
        if rows == columns != x.rows and x.single is not None and x.single.is_multiple_of_identity:
            return Matrix.identity(rows).scaled(x.single.terms[""])
        x = x if x.rows == rows else self._identity(rows, x.rows) @ x
        return x if x.columns == columns else x @ self._identity(x.columns, columns)

    def _identity(self, rows: Partition, columns: Partition) -> Matrix:
        if groups := _grouped(rows, columns):
            return Matrix.diagonal([self._selector(group) for group in groups])
        if _grouped(columns, rows):
            return self._identity(columns, rows).T
        return self._selector(rows) @ self._selector(columns).T

    def _selector(self, parts: Partition) -> Matrix:
        if len(parts) == 1:
            return Matrix.identity(parts)
        if parts not in self.selectors:
            x = self.selectors[parts] = self.unknown(parts, (length(parts),), LIGHT)
            self.assume_equal(x @ x.T, Matrix.identity(parts))
            self.assume_equal(x.T @ x, Matrix.identity(x.columns))
        return self.selectors[parts]


def _grouped(fine: Partition, coarse: Partition) -> list[Partition] | None:
    """`fine` in runs whose lengths are those of `coarse`, if there are such."""
    groups = []
    for dim in coarse:
        end = next((at for at in range(1, len(fine) + 1) if length(fine[:at]) == dim), None)
        if end is None:
            return None
        groups.append(fine[:end])
        fine = fine[end:]
    return None if fine else groups
