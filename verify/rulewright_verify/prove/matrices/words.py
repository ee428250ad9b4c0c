"""Polynomials in matrices that do not commute, and block matrices of them.

A letter is one character and stands for a matrix. A word is a product, and the empty word an identity. Letters come in
pairs, of which each is the other's transpose.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from rulewright.ir import sizes
from rulewright.ir.term import Dim
from rulewright_verify.prove.logic import TooHardError
from rulewright_verify.prove.matrices.ratios import ONE, ZERO, Scalar

_FIRST, _MAX_LETTERS = 0x100, 2_000
_TWINS = {code: code ^ 1 for code in range(_FIRST, _FIRST + _MAX_LETTERS)}
# A product with more terms than this is beyond what completion can use.
_MAX_TERMS = 5_000
# What a letter usually counts for in the order of words. Heavy words are rewritten to light ones.
USUAL = 3


class MismatchError(TooHardError):
    """Two sizes that must be equal are not plainly so."""


def transposed(word: str) -> str:
    return word[::-1].translate(_TWINS)


class Poly:
    """A sum of words with coefficients, all of one shape."""

    __slots__ = ("columns", "rows", "terms")

    def __init__(self, rows: Dim, columns: Dim, terms: Mapping[str, Scalar] | None = None) -> None:
        self.rows, self.columns = rows, columns
        self.terms = {word: scale for word, scale in (terms or {}).items() if scale}

    @staticmethod
    def identity(dim: Dim) -> Poly:
        return Poly(dim, dim, {"": ONE})

    @staticmethod
    def number(scale: Scalar) -> Poly:
        """A scalar as a 1 by 1 matrix."""
        return Poly(1, 1, {"": scale})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and (self.shape, self.terms) == (other.shape, other.terms)

    def __hash__(self) -> int:
        return hash((self.shape, frozenset(self.terms)))

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __add__(self, other: Poly) -> Poly:
        if self.shape != other.shape:
            raise MismatchError
        added = {word: self.terms.get(word, ZERO) + scale for word, scale in other.terms.items()}
        return Poly(self.rows, self.columns, self.terms | added)

    def __sub__(self, other: Poly) -> Poly:
        return self + other.scaled(-ONE)

    def __matmul__(self, other: Poly) -> Poly:
        if self.columns != other.rows:
            raise MismatchError
        if len(self.terms) * len(other.terms) > _MAX_TERMS:
            raise TooHardError
        terms: dict[str, Scalar] = {}
        for first, a in self.terms.items():
            for second, b in other.terms.items():
                terms[first + second] = terms.get(first + second, ZERO) + a * b
        return Poly(self.rows, other.columns, terms)

    @property
    def shape(self) -> tuple[Dim, Dim]:
        return self.rows, self.columns

    @property
    def T(self) -> Poly:
        return Poly(self.columns, self.rows, {transposed(word): scale for word, scale in self.terms.items()})

    @property
    def letter(self) -> str:
        """The letter that this is, or else nothing."""
        word = next(iter(self.terms), "")
        return word if len(word) == 1 and self.terms == {word: ONE} else ""

    @property
    def is_multiple_of_identity(self) -> bool:
        """Whether the empty word is its only one."""
        return self.terms.keys() == {""}

    def scaled(self, factor: Scalar) -> Poly:
        return self.map(lambda scale: scale * factor)

    def map(self, change: Callable[[Scalar], Scalar]) -> Poly:
        return Poly(self.rows, self.columns, {word: change(scale) for word, scale in self.terms.items()})


def total(rows: Dim, columns: Dim, parts: Iterable[Poly]) -> Poly:
    return sum(parts, Poly(rows, columns))


class Letters:
    """The shape and the weight of each letter."""

    def __init__(self) -> None:
        self.shapes: dict[str, tuple[Dim, Dim]] = {}
        self._weights: dict[str, int] = {}
        self._keys: dict[str, tuple[int, int, str]] = {}

    def fresh(self, rows: Dim, columns: Dim, weight: int = USUAL) -> Poly:
        if len(self.shapes) == _MAX_LETTERS:
            raise TooHardError
        letter = chr(_FIRST + len(self.shapes))
        self.shapes |= {letter: (rows, columns), transposed(letter): (columns, rows)}
        self._weights |= dict.fromkeys((letter, transposed(letter)), weight)
        return self.poly(letter)

    def key(self, word: str) -> tuple[int, int, str]:
        """The order of words: by weight, then by length, and then newer letters are greater."""
        if word not in self._keys:
            self._keys[word] = sum(map(self._weights.__getitem__, word)), len(word), word
        return self._keys[word]

    def poly(self, word: str, dim: Dim = 1) -> Poly:
        """A word as a polynomial. `dim` is the size of the empty one."""
        if not word:
            return Poly.identity(dim)
        return Poly(self.shapes[word[0]][0], self.shapes[word[-1]][1], {word: ONE})

    def pieces(self, word: str, dim: Dim) -> list[str]:
        """A word, cut after each letter that has `dim` columns."""
        ends = [at + 1 for at, letter in enumerate(word) if self.shapes[letter][1] == dim or at + 1 == len(word)]
        return [word[start:stop] for start, stop in zip([0, *ends], ends, strict=False)]


Partition = tuple[Dim, ...]


def partition(*dims: Dim) -> Partition:
    """Blocks of these sizes. One that is plainly 0 has none."""
    return tuple(dim for dim in dims if dim != 0)


def length(parts: Sequence[Dim]) -> Dim:
    start: Dim = 0
    return reduce(sizes.add, parts, start)


@dataclass(frozen=True)
class Matrix:
    """Blocks of the sizes in `rows` and `columns`. A size that is plainly 0 has no block."""

    rows: Partition
    columns: Partition
    cells: tuple[tuple[Poly, ...], ...]

    @staticmethod
    def of(poly: Poly) -> Matrix:
        return Matrix.built(partition(poly.rows), partition(poly.columns), lambda i, j: poly)

    @staticmethod
    def built(rows: Partition, columns: Partition, cell: Callable[[int, int], Poly | None]) -> Matrix:
        """A cell that is None is zero."""
        cells = (tuple(cell(i, j) or Poly(m, n) for j, n in enumerate(columns)) for i, m in enumerate(rows))
        return Matrix(rows, columns, tuple(cells))

    @staticmethod
    def identity(parts: Partition) -> Matrix:
        return Matrix.built(parts, parts, lambda i, j: Poly.identity(parts[i]) if i == j else None)

    @staticmethod
    def zeros(rows: Dim, columns: Dim) -> Matrix:
        return Matrix.of(Poly(rows, columns))

    @staticmethod
    def diagonal(blocks: Sequence[Matrix]) -> Matrix:
        down = [(at, i) for at, block in enumerate(blocks) for i in range(len(block.rows))]
        across = [(at, j) for at, block in enumerate(blocks) for j in range(len(block.columns))]

        def cell(row: int, column: int) -> Poly | None:
            (at, i), (other, j) = down[row], across[column]
            return blocks[at].cells[i][j] if at == other else None

        rows, columns = tuple(blocks[at].rows[i] for at, i in down), tuple(blocks[at].columns[j] for at, j in across)
        return Matrix.built(rows, columns, cell)

    def __iter__(self) -> Iterator[Poly]:
        return (cell for row in self.cells for cell in row)

    def __add__(self, other: Matrix) -> Matrix:
        if (self.rows, self.columns) != (other.rows, other.columns):
            raise MismatchError
        return Matrix.built(self.rows, self.columns, lambda i, j: self.cells[i][j] + other.cells[i][j])

    def __matmul__(self, other: Matrix) -> Matrix:
        if self.columns != other.rows:
            raise MismatchError

        def cell(i: int, j: int) -> Poly:
            products = (a @ row[j] for a, row in zip(self.cells[i], other.cells, strict=True))
            return total(self.rows[i], other.columns[j], products)

        return Matrix.built(self.rows, other.columns, cell)

    @property
    def shape(self) -> tuple[Dim, Dim]:
        return length(self.rows), length(self.columns)

    @property
    def is_square(self) -> bool:
        """Whether it is plainly so. Its blocks need not be."""
        return length(self.rows) == length(self.columns)

    @property
    def T(self) -> Matrix:
        return Matrix.built(self.columns, self.rows, lambda i, j: self.cells[j][i].T)

    @property
    def single(self) -> Poly | None:
        return self.cells[0][0] if len(self.rows) == len(self.columns) == 1 else None

    @property
    def diagonal_blocks(self) -> list[Poly]:
        """Of a matrix whose rows and columns are cut alike."""
        return [self.cells[at][at] for at in range(len(self.rows))]

    def map(self, change: Callable[[Poly], Poly]) -> Matrix:
        return Matrix.built(self.rows, self.columns, lambda i, j: change(self.cells[i][j]))

    def scaled(self, factor: Scalar) -> Matrix:
        return self.map(lambda cell: cell.scaled(factor))

    def picked(self, rows: Sequence[int], columns: Sequence[int]) -> Matrix:
        partitions = tuple(self.rows[i] for i in rows), tuple(self.columns[j] for j in columns)
        return Matrix.built(*partitions, lambda i, j: self.cells[rows[i]][columns[j]])
