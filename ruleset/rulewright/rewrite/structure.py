"""The structure of matrices: what is stated of some, and what follows for those that are made from them.

Like bounds, structure is reasoned about over the reals, and holds wherever a matrix is defined.
tests/rewrite/test_structure.py checks every law here in exact arithmetic.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import reduce
from operator import and_
from typing import NamedTuple

from rulewright.ir.sizes import as_term
from rulewright.ir.term import Term
from rulewright.rewrite.facts import Structure
from rulewright.rewrite.graph import ELEMENTWISE, arrays, count_uses, uniform
from rulewright.rewrite.ranges import Range
from rulewright.rules.rule import tested

NOTHING = Structure(0)
SYMMETRIC, SEMIDEFINITE, DEFINITE = Structure.SYMMETRIC, Structure.SEMIDEFINITE, Structure.DEFINITE
LOWER, UPPER, DIAGONAL = Structure.LOWER, Structure.UPPER, Structure.DIAGONAL
INVERTIBLE, ORTHONORMAL = Structure.INVERTIBLE, Structure.ORTHONORMAL
# What a multiple of a matrix keeps, and a sum of two that have it.
_LINEAR = SYMMETRIC | DIAGONAL
# A product of more factors counts as one, so that a long loop takes linear time.
_LONGEST_WORD = 32
_READ = ELEMENTWISE | {"matmul", "transpose", "inv", "solve", "tril", "triu", "kron", "block_diag"}


class Letter(NamedTuple):
    """A factor of a product: a matrix, or the diagonal one of a vector. A symmetric one is never `turned`."""

    term: Term
    structure: Structure
    turned: bool = False
    inverted: bool = False


class Word(NamedTuple):
    """A matrix as a product, however that is grouped. Each scalar comes with whether it divides."""

    letters: tuple[Letter, ...]
    scalars: tuple[tuple[Term, bool], ...] = ()

    def mirrored(self) -> Word:
        return self._replace(letters=tuple(map(_turned, reversed(self.letters))))

    def equals(self, other: Word) -> bool:
        return self.letters == other.letters and Counter(self.scalars) == Counter(other.scalars)


def claim(condition: Term) -> tuple[Term, Structure] | None:
    """The matrix and the structure that a condition of a guard speaks of, if it is one of the usual spellings."""
    test = tested(condition)
    if test.op == "spd":
        return test.args[0], DEFINITE
    for a, b in (test.args, test.args[::-1]) if test.op in ("eq", "ne") else ():
        if test.op == "ne" and a.op == "det" and b.op == "literal" and b.value == 0:
            return a.args[0], INVERTIBLE
        if test.op == "eq" and a.rank == 2 and a.shape == b.shape and (found := _equation(a, b)):
            return found
    return None


def _equation(a: Term, b: Term) -> tuple[Term, Structure] | None:
    if b.op == "transpose" and b.args[0] is a and b.attrs.axis is None:
        return a, SYMMETRIC
    if b.op in ("tril", "triu") and b.args == (a, as_term(0)):
        return a, LOWER if b.op == "tril" else UPPER
    if b.op == "diag" and b.args[0].op == "diag" and b.args[0].args[0] is a:
        return a, DIAGONAL
    if b.op == "eye" and a.op == "matmul":
        left, right = a.args
        if is_turned(left) and left.args[0] is right:
            return right, ORTHONORMAL
        if is_turned(right) and right.args[0] is left:
            return right, ORTHONORMAL
    return None


def equates_matrices(condition: Term) -> bool:
    test = tested(condition)
    return test.op == "eq" and all(side.rank == 2 for side in test.args)


def is_square(term: Term) -> bool:
    return term.rank == 2 and term.shape[0] == term.shape[1]


def is_turned(term: Term) -> bool:
    return term.op == "transpose" and term.rank == 2 and term.attrs.axis is None


def unturned(term: Term) -> Term:
    while is_turned(term):
        term = term.args[0]
    return term


class Structures:
    """The structure of the matrices of one program. `bounds` gives the range of a term's elements."""

    def __init__(self, bounds: Callable[[Term], Range]) -> None:
        self._bounds = bounds
        self.stated: dict[Term, Structure] = {}
        # Symmetric matrices that may count as definite for the moment, since their Cholesky factor will show it.
        self.on_trial: set[Term] = set()
        self._found: dict[Term, Structure] = {}
        self._words: dict[Term, Word] = {}

    def state(self, term: Term, structure: Structure) -> None:
        if is_turned(term) and is_square(term):
            term, structure = term.args[0], _mirrored(structure)
        if term.rank == 2 and structure:
            self.stated[term] = self.stated.get(term, NOTHING) | structure

    def holds(self, condition: Term) -> bool:
        """Whether a condition follows from the structure of the matrices in it."""
        if claimed := claim(condition):
            matrix, structure = claimed
            if structure in self.of(matrix) or (structure is DEFINITE and matrix in self.on_trial):
                return True
        if not equates_matrices(condition):
            return False
        a, b = tested(condition).args
        return a.shape == b.shape and self.word(a).equals(self.word(b))

    def of(self, term: Term) -> Structure:
        if term.rank != 2:
            return NOTHING
        if term not in self._found:
            for node in count_uses([term], self._unseen):
                if node not in self._found:
                    self._learn(node)
        return self._found[term]

    def word(self, term: Term) -> Word:
        self.of(term)
        return self._words[term]

    def _unseen(self, node: Term) -> tuple[Term, ...]:
        if node in self._found or node.op not in _READ:
            return ()
        return tuple(arg for arg in arrays(node) if arg.rank == 2)

    def _learn(self, node: Term) -> None:
        word = self._as_product(node)
        given = self.stated.get(node, NOTHING) | getattr(node.attrs.data, "structure", NOTHING)
        found = given | (self._of_word(word) if word else self._of_operator(node))
        self._found[node] = found = _closed(found) if is_square(node) else found & ORTHONORMAL
        # What is stated of a product would be lost among its factors.
        if word is None or given or max(len(word.letters), len(word.scalars)) > _LONGEST_WORD:
            word = Word((Letter(node, found),))
        self._words[node] = word

    def _as_product(self, node: Term) -> Word | None:
        words = self._words
        if node.op in ("mul", "div"):
            orders = (node.args, node.args[::-1]) if node.op == "mul" else (node.args,)
            scaled = (self._scaled(x, by, node.op == "div") for x, by in orders if x.shape == node.shape)
            return next(filter(None, scaled), None)
        if node.op == "diag":
            return Word((self._diagonal(node.args[0], False),))
        if any(arg.rank != 2 for arg in node.args):
            return None
        if is_turned(node):
            return words[node.args[0]].mirrored()
        if node.op == "matmul":
            return _joined(words[node.args[0]], words[node.args[1]])
        if node.op in ("inv", "solve"):
            inverse = Word((self._inverse(node.args[0]),))
            return inverse if node.op == "inv" else _joined(inverse, words[node.args[1]])
        return None

    def _scaled(self, matrix: Term, by: Term, divides: bool) -> Word | None:
        """A matrix times a scalar, or with its rows or its columns scaled."""
        word, (rows, columns) = self._words[matrix], matrix.shape
        if by.rank == 0:
            return word._replace(scalars=(*word.scalars, (by, divides)))
        vector = by.args[0] if by.op == "reshape" and by.args[0].rank == 1 else by
        if vector.rank == 1 and by.shape in ((columns,), (1, columns)):
            return _joined(word, Word((self._diagonal(vector, divides),)))
        if vector.rank == 1 and by.shape == (rows, 1):
            return _joined(Word((self._diagonal(vector, divides),)), word)
        return None

    def _diagonal(self, vector: Term, inverted: bool) -> Letter:
        structure = DIAGONAL | _of_numbers(self._bounds(vector)) | (INVERTIBLE if inverted else NOTHING)
        return Letter(vector, _closed(structure), inverted=inverted)

    def _inverse(self, matrix: Term) -> Letter:
        base, depth = matrix, 0
        while is_turned(base):
            base, depth = base.args[0], depth + 1
        letter = Letter(base, _closed(self._found[base] | INVERTIBLE), inverted=True)
        return _turned(letter) if depth % 2 else letter

    def _of_word(self, word: Word) -> Structure:
        letters = word.letters
        # The rows of a tall matrix are not orthonormal, though its columns may be.
        each = (NOTHING if x.turned and not is_square(x.term) else x.structure for x in letters)
        found = reduce(and_, each) & (DIAGONAL | INVERTIBLE | ORTHONORMAL)
        if letters == word.mirrored().letters:
            # It is `B.T @ M @ B`, or `B.T @ B`.
            middle = letters[len(letters) // 2].structure if len(letters) % 2 else SEMIDEFINITE
            found |= SYMMETRIC | (middle & SEMIDEFINITE)
        for (scalar, divides), count in Counter(word.scalars).items():
            kept = _of_numbers(self._bounds(scalar)) | (INVERTIBLE if divides else NOTHING)
            found &= _LINEAR | kept | (NOTHING if count % 2 else SEMIDEFINITE)
        return found

    def _of_operator(self, node: Term) -> Structure:
        op = node.op
        if op == "eye":
            return DIAGONAL | DEFINITE | ORTHONORMAL if is_square(node) else NOTHING
        if op == "cholesky":
            return LOWER | INVERTIBLE
        if (value := uniform(node)) is not None:
            return DIAGONAL | SEMIDEFINITE if value.value == 0 else SYMMETRIC
        if op == "outer":
            return SEMIDEFINITE if node.args[0] is node.args[1] else NOTHING
        if op in ("tril", "triu"):
            side, offset = LOWER if op == "tril" else UPPER, self._bounds(node.args[1])
            is_triangle = offset.high <= 0 if op == "tril" else offset.low >= 0
            return (side if is_triangle else NOTHING) | (self.of(node.args[0]) & DIAGONAL)
        if op in ("kron", "block_diag") and all(map(is_square, node.args)):
            return reduce(and_, map(self.of, node.args))
        return self._of_elementwise(node) if op in ELEMENTWISE else NOTHING

    def _of_elementwise(self, node: Term) -> Structure:
        operands = [arg for arg in node.args if arg.shape]
        if any(arg.shape != node.shape for arg in operands):
            return NOTHING
        parts = [self._found[arg] for arg in operands]
        shared = reduce(and_, parts)
        if node.op == "add" and len(parts) == 2:
            mirrors = self._words[operands[0]].equals(self._words[operands[1]].mirrored())
            definite = DEFINITE if SEMIDEFINITE in shared and DEFINITE in parts[0] | parts[1] else NOTHING
            return (shared & (_LINEAR | SEMIDEFINITE)) | definite | (SYMMETRIC if mirrors else NOTHING)
        is_linear = node.op == "neg" or (node.op == "sub" and len(parts) == 2)
        return shared & (_LINEAR if is_linear else SYMMETRIC)


def _of_numbers(known: Range) -> Structure:
    """What a diagonal matrix of such numbers has, besides its zeros."""
    return (SEMIDEFINITE if known.low >= 0 else NOTHING) | (INVERTIBLE if known.nonzero else NOTHING)


def _closed(found: Structure) -> Structure:
    """With all that it implies for a square matrix."""
    if DEFINITE in found:
        found |= SEMIDEFINITE | INVERTIBLE
    if SEMIDEFINITE in found or DIAGONAL in found:
        found |= SYMMETRIC
    if ORTHONORMAL in found:
        found |= INVERTIBLE
    return found | DEFINITE if SEMIDEFINITE | INVERTIBLE in found else found


def _mirrored(found: Structure) -> Structure:
    """The structure of the transpose of a square matrix."""
    return (found & ~DIAGONAL) | (UPPER if LOWER in found else NOTHING) | (LOWER if UPPER in found else NOTHING)


def _turned(letter: Letter) -> Letter:
    if SYMMETRIC in letter.structure:
        return letter
    if is_square(letter.term):
        return letter._replace(structure=_mirrored(letter.structure), turned=not letter.turned)
    return letter._replace(turned=not letter.turned)


def _joined(a: Word, b: Word) -> Word:
    return Word(a.letters + b.letters, a.scalars + b.scalars)
