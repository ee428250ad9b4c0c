"""What inverses, solves and determinants cost, in nanoseconds, and which of them share a factorisation.

The generated code makes the same choices: a triangular matrix needs no factorisation, and any other is factored once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from rulewright.ir.term import Dim, Term, walk
from rulewright.rewrite.structure import DIAGONAL, LOWER, Structures, is_square, is_turned, unturned

# These need a factorisation of their first operand.
FACTORED = frozenset({"inv", "solve", "det", "logabsdet"})
FACTORING = FACTORED | {"cholesky"}
# On fewer rows, the calls of a kernel take longer than NumPy's own solve does.
FEWEST_ROWS = 32
# A multiplication and an addition in LAPACK, which is a little slower than a matrix product.
_MULTIPLY_ADD = 0.058
# The same on a small matrix.
_SMALL_MULTIPLY_ADD = 0.4
# A call of numpy.linalg, or of one of our kernels with its checks.
_CALL = 7000.0
# Each matrix of a batch.
_EACH_MATRIX = 150.0
# Copying and pivoting, for each element of a matrix that is factored.
_EACH_ELEMENT = 2.0
# Reading an element of a factor.
_READ = 0.25
# Each element of a right-hand side, in our kernels and in `np.linalg.solve`, which copies it a column at a time.
_RIGHT_ELEMENT, _SMALL_RIGHT_ELEMENT = 3.0, 18.0


class Factoring:
    """`size` gives the number that a size is taken for."""

    def __init__(self, structures: Structures, size: Callable[[Dim], float]) -> None:
        self.structures, self._size = structures, size

    def is_plain(self, matrix: Term) -> bool:
        """Whether each use of this matrix is left to numpy.linalg."""
        return matrix.rank != 2 or self._size(matrix.shape[-1]) < FEWEST_ROWS

    def is_triangular(self, matrix: Term) -> bool:
        return is_square(matrix) and not self.is_plain(matrix) and bool(self.structures.of(matrix) & DIAGONAL)

    def price(self, node: Term) -> float:
        """One node alone, factorisation and all."""
        matrix = node.args[0]
        rows = self._size(matrix.shape[-1])
        if node.op == "cholesky":
            return _CALL + self._batches(node) * self._factorisation(matrix) / 2
        if node.op == "solve":
            columns = self._size(node.shape[-1]) if len(node.args[1].shape) > 1 else 1
        else:
            # A large inverse has zeros on the right to start from, which save a third of the work or more.
            columns = rows * (1.0 if self.is_plain(matrix) else 0.6) * (node.op == "inv")
        if self.is_plain(matrix) or len(node.shape) > 2:
            return _CALL + self._batches(node) * self._plainly(matrix, columns)
        return self._factorisation(matrix) * (not self.is_triangular(matrix)) + self.applying(matrix, columns)

    def applying(self, matrix: Term, columns: float) -> float:
        """A solve with so many columns, less any factorisation that others could share."""
        rows = self._size(matrix.shape[-1])
        if self.is_plain(matrix):
            return _CALL + self._plainly(matrix, columns)
        reading = _READ * rows * rows * bool(columns)
        each_triangle = reading / 2 + rows * columns * (rows * _MULTIPLY_ADD / 2 + _RIGHT_ELEMENT)
        return _CALL + each_triangle * (1 if self.is_triangular(matrix) else 2)

    def shared(self, nodes: Iterable[Term]) -> float:
        """What the prices of these nodes count more than once."""
        matrices = [unturned(node.args[0]) for node in nodes if node.op in FACTORED and len(node.shape) <= 2]
        costly = [matrix for matrix in matrices if not self.is_plain(matrix) and not self.is_triangular(matrix)]
        return math.fsum(map(self._factorisation, costly)) - math.fsum(map(self._factorisation, set(costly)))

    def _plainly(self, matrix: Term, columns: float) -> float:
        rows = self._size(matrix.shape[-1])
        return self._factorisation(matrix) + rows * columns * (rows * self._rate(rows) + _SMALL_RIGHT_ELEMENT)

    def _factorisation(self, matrix: Term) -> float:
        rows = self._size(matrix.shape[-1])
        return _EACH_MATRIX + rows * rows * (rows * self._rate(rows) / 3 + _EACH_ELEMENT)

    def _rate(self, rows: float) -> float:
        return _SMALL_MULTIPLY_ADD if rows < FEWEST_ROWS else _MULTIPLY_ADD

    def _batches(self, node: Term) -> float:
        return math.prod(map(self._size, node.shape[: batch_rank(node)]))


def batch_rank(node: Term) -> int:
    """How many leading axes of an inverse, a solve, a determinant or a factor run over a stack of matrices."""
    if node.op in ("det", "logabsdet"):
        return len(node.shape)
    is_vector = node.op == "solve" and len(node.args[1].shape) == 1
    return len(node.shape) - (1 if is_vector else 2)


def count_choleskys(roots: Iterable[Term]) -> int:
    return sum(node.op == "cholesky" for node in walk(*roots))


def triangular_factor(product: Term, factoring: Factoring) -> int | None:
    """The place of an operand whose zeros are worth skipping in a product of two matrices."""
    if any(arg.rank != 2 for arg in product.args):
        return None
    # A plain product is already halved if it is symmetric.
    a, b = product.args
    if unturned(a) is unturned(b) and a is not b and not is_gram_of_lower(product, factoring.structures):
        return None
    return next((at for at in (0, 1) if factoring.is_triangular(product.args[at])), None)


def is_gram_of_lower(product: Term, structures: Structures) -> bool:
    a, b = product.args
    return is_turned(a) and a.args[0] is b and LOWER in structures.of(b)
