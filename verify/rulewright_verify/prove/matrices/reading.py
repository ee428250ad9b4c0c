"""Real terms of rank up to 2 as block matrices of polynomials. A vector is a column, and a scalar is 1 by 1.

Values are total: where the language has none, they are junk that depends only on the operands. Whatever has no law here
is a letter of its own, which is equal to another if their operands are.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import NamedTuple

from flint import fmpq

from rulewright.ir import shapes, sizes
from rulewright.ir.dtypes import REAL
from rulewright.ir.term import Dim, Term
from rulewright.ops import OPS
from rulewright.ops.build import apply, rebuild, var
from rulewright.ops.traits import may_be_undefined
from rulewright.rules.rule import operator_text
from rulewright_verify.prove.matrices.algebra import Algebra
from rulewright_verify.prove.matrices.determinants import Determinants
from rulewright_verify.prove.matrices.patterns import Patterns
from rulewright_verify.prove.matrices.powers import EXP, LOG, POWER, SIZE
from rulewright_verify.prove.matrices.ratios import ONE, ZERO, Scalar
from rulewright_verify.prove.matrices.regularity import Regularity
from rulewright_verify.prove.matrices.scalars import Fact, slot
from rulewright_verify.prove.matrices.traces import Traces
from rulewright_verify.prove.matrices.words import USUAL, Matrix, MismatchError, Poly, partition
from rulewright_verify.prove.problem import is_about_sizes

# How many overlaps are resolved to see whether the operand of `cholesky` is symmetric.
_BEFORE_READING = 60


class Condition(NamedTuple):
    """What makes a partial operator defined throughout: how to show it, and how to take it with all that follows."""

    shown: Callable[[], bool]
    assume: Callable[[], None]


def is_readable(term: Term) -> bool:
    return term.dtype is REAL and term.rank is not None and term.rank <= 2


def is_single(term: Term) -> bool:
    return all(dim == 1 for dim in term.shape)


def number(x: Scalar) -> Matrix:
    return Matrix.of(Poly.number(x))


class Reading:
    """`given` are the terms that are defined throughout. The conditions of other partial operators are `pending`."""

    def __init__(self, algebra: Algebra, given: frozenset[Term], split_triangles: bool) -> None:
        self.algebra, self.given, self.scalars, self.powers = algebra, given, algebra.scalars, algebra.powers
        self.traces = Traces(algebra)
        self.patterns = Patterns(algebra, self.traces, split_triangles)
        self.determinants = Determinants(algebra, self.patterns)
        self.regularity = Regularity(algebra, self.patterns, self.determinants)
        self.values: dict[Term, Matrix] = {}
        self.pending: dict[Term, Condition] = {}
        self.established: set[Term] = set()
        # The matrices whose Cholesky factors are taken.
        self.factored: dict[Term, Matrix] = {}
        # For a scalar, the square matrix whose trace it is.
        self.forms: dict[Term, Matrix] = {}
        self._unknown: list[Term] = []
        self._names: dict[Term, Term] = {}

    def shape(self, term: Term) -> tuple[Dim, Dim]:
        rows, columns = (*map(self.scalars.oracle.plain, term.shape), 1, 1)[:2]
        return rows, columns

    def scalar(self, term: Term) -> Scalar:
        return self.traces.of(self.algebra.whole(self.matrix(term)))

    def matrix(self, term: Term) -> Matrix:
        if term not in self.values:
            shape, value = self.shape(term), None
            if 0 in shape:
                value = Matrix.zeros(*shape)
                self.established.add(term)
            elif all(map(is_readable, _arrays(term))):
                with suppress(MismatchError):
                    value = self._meaning(term)
            if value is None or value.shape != shape:
                value = self._single(term) if is_single(term) and _is_function(term) else self._letter(term)
            if not term.shape and value.single and not value.single.is_multiple_of_identity:
                self.forms[term] = value
                value = number(self.traces.of(value.single))
            self.values[term] = value
            if OPS[term.op].family == "elementwise" and term in self._unknown and 1 in shape:
                self._note_function(term)
        return self.values[term]

    def _meaning(self, term: Term) -> Matrix | None:
        """The value by the method `_read_<operator>`, which gives None where its laws do not reach."""
        method = getattr(self, f"_read_{term.op}", None)
        return method(term, *_arrays(term)) if method else None

    def _letter(self, term: Term) -> Matrix:
        if term.args:
            self._key(term)
            self._unknown.append(term)
        if is_single(term):
            return number(self.scalars.fresh())
        rows, columns = map(partition, self.shape(term))
        return self.algebra.unknown(rows, columns, USUAL)

    def _key(self, term: Term) -> Hashable:
        """What an operator's value depends on."""
        operands = [
            (arg.shape, self.algebra.normal(self.matrix(arg))) if is_readable(arg) else self._key(arg)
            for arg in term.args
        ]
        if not operands or term.rank is None:
            return term
        return operator_text(term), term.dtype, frozenset(operands) if OPS[term.op].commutative else tuple(operands)

    def merge_equal(self) -> None:
        """An operator gives equal values for equal operands."""
        first: dict[Hashable, Term] = {}
        for term in list(self._unknown):
            other = first.setdefault((self._key(term), term.shape), term)
            self.algebra.assume_equal(self.values[term], self.values[other])

    def _condition(self, term: Term, shown: Callable[[], bool], assume: Callable[[], None]) -> None:
        if term in self.given:
            assume()
        else:
            self.pending[term] = Condition(shown, assume)

    def fact(self, term: Term) -> Fact:
        """A term with one element, in which each real operand is a slot."""
        operands: list[Scalar] = []

        def visit(node: Term, is_top: bool = False) -> Term:
            if node.op == "literal" or (node.dtype is not REAL and not node.shape and is_about_sizes(node)):
                return node
            if is_readable(node) and not is_top:
                operands.append(self.scalar(node))
                return slot(len(operands) - 1)
            if node.op in ("all", "any") and is_single(node.args[0]):
                return visit(node.args[0])
            if _is_function(node):
                return rebuild(node, [*map(visit, node.args)])
            return self._names.setdefault(node, var(f"#other{len(self._names)}", node.dtype, ()))

        return Fact(visit(term, is_top=True), tuple(operands))

    def _single(self, term: Term) -> Matrix:
        """An elementwise operator on one element."""
        if term.op == "pow" and all(map(is_readable, term.args)):
            expression, operands = POWER, tuple(map(self.scalar, term.args))
            value = self.powers.power(*operands)
        else:
            expression, operands, _ = self.fact(term)
            value = self.powers.function(expression, *operands)
        if may_be_undefined(term):
            defined, scalars = Fact(apply("eq", expression, expression), operands), self.scalars
            self._condition(
                term, lambda: scalars.follows(defined, "a scalar is defined"), lambda: scalars.assume(defined)
            )
        return number(value)

    def _note_function(self, term: Term) -> None:
        """What is known of a function of a vector, as laws of its diagonal matrix."""
        regularity, record = self.regularity, OPS[term.op]
        is_positive = record.image and record.image.low >= 0 and not record.partial
        if not is_positive and term.op not in ("div", "sqrt", "log", "abs"):
            return
        x, y = (self.diagonal_of(each) for each in (term.args[-1], term))
        if term.op == "div":
            self._condition(term, lambda: regularity.is_regular(x), lambda: self._invert(x, y))
        elif term.op == "sqrt":
            self._condition(term, lambda: regularity.is_semidefinite(x), lambda: self._take_root(x, y))
        elif term.op == "log":
            self._condition(term, lambda: regularity.is_definite(x), lambda: self._take_log(x, term))
        elif term.op == "abs":
            regularity.assume_semidefinite(y)
            self.algebra.assume_equal(self.algebra.mul(y, y), self.algebra.mul(x, x))
            self.scalars.equate(self.determinants.of(y), self.powers.function(SIZE, self.determinants.of(x)))
        elif term.op == "exp":
            regularity.assume_definite(y)
            determinant, trace = self.determinants.of(y), self.traces.of(self.algebra.whole(x))
            self.scalars.equate(determinant, self.powers.function(EXP, trace))
        elif record.image:
            (regularity.assume_semidefinite if record.image.closed else regularity.assume_definite)(y)

    def _column(self, vector: Term) -> Matrix:
        """A vector, or a matrix of one row or one column."""
        value = self.matrix(vector)
        return value if value.columns == (1,) else value.T

    def diagonal_of(self, vector: Term) -> Matrix:
        return self.patterns.diag_of_blocks(self._column(vector))

    def _invert(self, x: Matrix, y: Matrix) -> None:
        self.regularity.assume_regular(x)
        self.algebra.assume_equal(self.regularity.inverse(x), y)

    def _take_root(self, x: Matrix, y: Matrix) -> None:
        self.regularity.assume_semidefinite(y)
        self.algebra.assume_equal(self.algebra.mul(y, y), x)
        self.determinants.products.append((y, y))

    def _take_log(self, x: Matrix, term: Term) -> None:
        """The sum of logarithms is the logarithm of the product."""
        self.regularity.assume_definite(x)
        column = self._column(term)
        summed = self.algebra.whole(self.algebra.column_of_ones(column.rows).T @ column)
        self.scalars.equate(self.traces.of(summed), self.powers.function(LOG, self.determinants.of(x)))

    def _oriented(self, x: Term, node: Term) -> Matrix:
        """An operand as broadcasting sees it: beside a matrix, a vector is a row."""
        return self.matrix(x).T if x.rank == 1 and node.rank == 2 else self.matrix(x)

    def _stretched(self, x: Term, node: Term, like: Matrix | None = None) -> Matrix:
        value, (rows, columns) = self._oriented(x, node), self.shape(node)
        if value.shape[0] == 1 != rows:
            value = self.algebra.mul(self.algebra.column_of_ones(like.rows if like else (rows,)), value)
        if value.shape[1] == 1 != columns:
            value = self.algebra.mul(value, self.algebra.column_of_ones(like.columns if like else (columns,)).T)
        if value.shape != (rows, columns):
            raise MismatchError
        return value

    def _read_literal(self, term: Term) -> Matrix:
        return number(fmpq(*term.value.as_integer_ratio()))

    def _read_zeros_like(self, term: Term, x: Term) -> Matrix:
        return Matrix.zeros(*self.shape(term))

    def _read_ones_like(self, term: Term, x: Term) -> Matrix:
        rows, columns = map(self.algebra.ones, self.shape(term))
        return Matrix.of(rows @ columns.T)

    def _read_broadcast_to(self, term: Term, x: Term) -> Matrix:
        return self._stretched(x, term) if any(self.matrix(x)) else self._read_zeros_like(term, x)

    def _read_eye(self, term: Term) -> Matrix | None:
        rows, columns = self.shape(term)
        return Matrix.identity((rows,)) if rows == columns else None

    def _read_cast(self, term: Term) -> Matrix | None:
        x, oracle = term.args[0], self.scalars.oracle
        if x.dtype.kind != "integer" or x.shape or not is_about_sizes(x):
            return None
        needed: list[sizes.Condition] = []
        size = shapes.read_size(x, lambda condition, problem: needed.append(condition))
        # Each fact about the symbol of a size also says that it is defined, as it need not be under a `where`.
        return number(self.scalars.size(oracle.plain(size))) if all(map(oracle.holds, needed)) else None

    def _read_neg(self, term: Term, x: Term) -> Matrix:
        return self.matrix(x).scaled(-ONE)

    def difference(self, x: Term, y: Term, node: Term) -> Matrix:
        """`x - y`, at the shape of `node`."""
        a, b = (self._stretched(each, node) if any(self.matrix(each)) else None for each in (x, y))
        zero = Matrix.zeros(*self.shape(node))
        return self.algebra.sub(a or zero, b or zero)

    def _read_sub(self, term: Term, x: Term, y: Term) -> Matrix:
        return self.difference(x, y, term)

    def _read_add(self, term: Term, x: Term, y: Term) -> Matrix:
        return self.algebra.add(self._stretched(x, term), self._stretched(y, term))

    def _read_mul(self, term: Term, x: Term, y: Term) -> Matrix | None:
        rows, columns = self.shape(term)
        for a, b in ((x, y), (y, x)):
            if is_single(a):
                return self._stretched(b, term).scaled(self.scalar(a))
        for a, b in ((x, y), (y, x)):
            shape, other = self._oriented(a, term).shape, self._oriented(b, term)
            if shape == (rows, 1) and other.shape == (1, columns):
                return self.algebra.mul(self._oriented(a, term), other)
            if shape == (rows, 1) and other.shape == (rows, columns):
                return self.algebra.mul(self.diagonal_of(a), other)
            if shape == (1, columns) and other.shape == (rows, columns):
                return self.algebra.mul(other, self.diagonal_of(a))
        return None

    def _read_div(self, term: Term, x: Term, y: Term) -> Matrix | None:
        """The dividend is 1."""
        if not is_single(term):
            return None
        divisor = self.scalar(y)
        value = self.powers.reciprocal(divisor)

        def assume() -> None:
            self.scalars.assume_nonzero(divisor)
            self.scalars.equate(value, self.scalars.reciprocal(divisor))

        self._condition(term, lambda: self.scalars.is_nonzero(divisor), assume)
        return number(value)

    def _read_matmul(self, term: Term, x: Term, y: Term) -> Matrix:
        a, b = self.matrix(x).T if x.rank == 1 else self.matrix(x), self.matrix(y)
        self.determinants.products.append((a, b))
        product = self.algebra.mul(a, b)
        return product.T if x.rank == 1 and y.rank == 2 else product

    def _read_transpose(self, term: Term, x: Term) -> Matrix:
        return self.matrix(x).T if x.rank == 2 and term.attrs.axis is None else self.matrix(x)

    def _read_reshape(self, term: Term, x: Term) -> Matrix:
        value, shape = self.matrix(x), self.shape(term)
        if value.shape == shape or (1 in shape and value.T.shape == shape):
            return value if value.shape == shape else value.T
        if sizes.mul(*value.shape) != sizes.mul(*shape):
            raise MismatchError
        return Matrix.of(self.patterns.unravel(self.patterns.ravel(self.algebra.whole(value)), shape))

    def _read_kron(self, term: Term, x: Term, y: Term) -> Matrix:
        return Matrix.of(self.patterns.kron(*(self.algebra.whole(self._oriented(each, term)) for each in (x, y))))

    def _read_concat(self, term: Term, *parts: Term) -> Matrix:
        blocks = [self.matrix(part).T if term.axis else self.matrix(part) for part in parts]
        columns = max((block.columns for block in blocks), key=len)
        blocks = [self.algebra.cut(block, block.rows, columns) for block in blocks]
        rows = tuple(dim for block in blocks for dim in block.rows)
        joined = Matrix(rows, columns, tuple(row for block in blocks for row in block.cells))
        return joined.T if term.axis else joined

    def _read_block_diag(self, term: Term, *parts: Term) -> Matrix:
        return Matrix.diagonal([self._oriented(part, term) for part in parts])

    def _part(self, term: Term, first: Dim, count: Dim) -> Matrix:
        """A stretch of the operand along the term's axis, as rows."""
        value = self.matrix(term.args[0]).T if term.axis else self.matrix(term.args[0])
        first, count = map(self.scalars.oracle.plain, (first, count))
        rows = partition(first, count, sizes.sub(value.shape[0], sizes.add(first, count)))
        return self.algebra.cut(value, rows, value.columns).picked([int(first != 0)], range(len(value.columns)))

    def _read_slice(self, term: Term, x: Term) -> Matrix | None:
        first, step, count = shapes.slice_parts(term.args, x.shape[term.axis])
        if step != 1:
            return None
        part = self._part(term, first, count)
        return part.T if term.axis else part

    def _read_take(self, term: Term, x: Term) -> Matrix:
        at = shapes.read_size(term.args[1])
        return self._part(term, sizes.select(sizes.lt(at, 0), sizes.add(at, x.shape[term.axis]), at), 1).T

    def _trace(self, x: Matrix) -> Matrix:
        return number(sum(map(self.traces.of, self.algebra.squared(x).diagonal_blocks), ZERO))

    def _diagonal(self, x: Matrix) -> Matrix:
        """The diagonal of a square matrix, as a column."""
        x = self.algebra.squared(x)
        parts = [Matrix.of(self.patterns.diagonal_part(block)) for block in x.diagonal_blocks]
        return Matrix.diagonal(parts) @ self.algebra.column_of_ones(x.rows)

    def _read_trace(self, term: Term, x: Term) -> Matrix:
        self.forms[term] = self.square(x)
        return self._trace(self.matrix(x))

    def _read_diag(self, term: Term, x: Term) -> Matrix:
        return self.diagonal_of(x) if x.rank == 1 else self._diagonal(self.matrix(x))

    def _read_sum(self, term: Term, x: Term) -> Matrix:
        axes = range(len(x.shape)) if term.attrs.axis is None else term.attrs.axis
        if x.op == "mul" and x.args[0].shape == x.args[1].shape and x.shape:
            a, b = map(self.matrix, x.args)
            products = self.algebra.mul(a.T, b) if 0 in axes else self.algebra.mul(a, b.T)
            column = self._trace(products) if len(axes) == x.rank else self._diagonal(products)
        else:
            column = self.matrix(x)
            if 0 in axes:
                column = (self.algebra.column_of_ones(column.rows).T @ column).T
            if 1 in axes:
                column = column.T if 0 in axes else column
                column = column @ self.algebra.column_of_ones(column.columns)
        return column if column.shape == self.shape(term) else column.T

    def _read_prod(self, term: Term, x: Term) -> Matrix | None:
        return number(self.determinants.of(self.diagonal_of(x))) if x.rank == 1 else None

    def lower(self, x: Matrix) -> Matrix:
        if not x.is_square:
            return Matrix.of(self.patterns.tril(self.algebra.whole(x)))
        cells = (x := self.algebra.squared(x)).cells

        def cell(i: int, j: int) -> Poly | None:
            if i == j:
                return self.patterns.tril(cells[i][j])
            return cells[i][j] if i > j else None

        return Matrix.built(x.rows, x.rows, cell)

    def _triangle(self, x: Matrix, k: Dim) -> Matrix | None:
        if k == -1 and x.single and x.single.rows == x.single.columns:
            return Matrix.of(self.patterns.tril(x.single) - self.patterns.diagonal_part(x.single))
        if k == -1:
            return self.algebra.sub(x, self.lower(x.T).T)
        return self.lower(x) if k == 0 else None

    def _read_tril(self, term: Term, x: Term) -> Matrix | None:
        return self._triangle(self.matrix(x), shapes.read_size(term.args[1])) if x.rank == 2 else None

    def _read_triu(self, term: Term, x: Term) -> Matrix | None:
        k = sizes.sub(0, shapes.read_size(term.args[1]))
        mirrored = self._triangle(self.matrix(x).T, k) if x.rank == 2 else None
        return mirrored and mirrored.T

    def square(self, x: Term) -> Matrix:
        if not (value := self.matrix(x)).is_square:
            raise MismatchError
        return value

    def _read_det(self, term: Term, x: Term) -> Matrix:
        return number(self.determinants.of(self.square(x)))

    def _read_inv(self, term: Term, x: Term) -> Matrix:
        value, regularity = self.square(x), self.regularity
        self._condition(term, lambda: regularity.is_regular(value), lambda: regularity.assume_regular(value))
        return regularity.inverse(value)

    def _read_cholesky(self, term: Term, x: Term) -> Matrix:
        value, regularity = self.algebra.squared(self.square(x)), self.regularity
        self.algebra.basis.complete(_BEFORE_READING)
        if not regularity.is_symmetric(value):
            # The symmetric matrix with this lower triangle.
            value = self.algebra.sub(self.lower(value) + value.T, self.lower(value.T))
            self.algebra.assume_equal(value, value.T)
        self.factored[term] = value
        self._condition(term, lambda: regularity.is_definite(value), lambda: regularity.assume_factored(value))
        return regularity.factor(value)


def _is_function(term: Term) -> bool:
    return OPS[term.op].family == "elementwise" and term.op not in ("zeros_like", "ones_like")


def _arrays(term: Term) -> tuple[Term, ...]:
    if term.op == "cast" or OPS[term.op].family == "call":
        return ()
    return term.args[OPS[term.op].operands] if OPS[term.op].family == "structure" else term.args
