"""Matrices of derivatives in factored form, in which the identity is never multiplied out.

The derivative of a node by the input is a sum of pieces. A piece is a product of factors that is left unmultiplied
until a sum needs it. The identity is no factor at all, but a tie: "this axis of the input is at that position".
So `X @ I` only renames an axis of X, `X.T @ (w * (X @ I))` is one matrix product, and a band stays a band.

The labels of a piece are the node's axes 0, 1, ...; `("input", j)` for an axis of the input that is not tied; and
`("hidden", k)` for an axis that is summed over at the very end, because a tie depends on it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from rulewright.autodiff.algebra import Algebra, uniform
from rulewright.autodiff.gathering import numbered, one_hot, scatter
from rulewright.compile.contraction import contract_all, elements
from rulewright.ir import sizes
from rulewright.ir.dtypes import DType
from rulewright.ir.term import Dim, Shape, Term, literal
from rulewright.ops.build import joined
from rulewright.ops.labelled import Extents, Indexed, Label, combine, indexed, spread

# Past this many pieces, one dense array is quicker.
_MOST_PIECES = 12


class Piece(NamedTuple):
    factors: tuple[Indexed, ...]
    ties: tuple[tuple[int, Indexed], ...]
    """Each axis of the input that is tied, with its position."""

    def changed(self, change: Callable[[Indexed], Indexed]) -> Piece:
        return Piece(tuple(map(change, self.factors)), tuple((axis, change(tie)) for axis, tie in self.ties))

    def renamed(self, names: Mapping[Label, Label]) -> Piece:
        return self.changed(lambda x: x.renamed(names))

    @property
    def hidden(self) -> dict[Label, Dim]:
        extents = (pair for _, tie in self.ties for pair in tie.extents.items())
        return {label: dim for label, dim in extents if isinstance(label, tuple)}


class Pieces:
    """Arithmetic on the derivatives by one input, of shape `shape`."""

    def __init__(self, algebra: Algebra, shape: Shape) -> None:
        self.algebra = algebra
        self.shape = shape
        self.inputs: list[Label] = [("input", axis) for axis in range(len(shape))]

    def identity(self, dtype: DType) -> Piece:
        ties = [(j, Indexed(numbered(self.algebra, (n,)), (j,))) for j, n in enumerate(self.shape) if n != 1]
        if self.algebra.prune:
            return Piece((), tuple(ties))
        count = sizes.product(self.shape)
        eye = one_hot(self.algebra, numbered(self.algebra, (count,)), count, dtype)
        return self.whole(self.algebra.reshape(eye, self.shape * 2))

    def whole(self, term: Term) -> Piece:
        """The piece for a term that has a node's axes and then the input's."""
        return Piece((indexed(self.algebra, term, [*range(len(term.shape) - len(self.shape)), *self.inputs]),), ())

    def times(self, piece: Piece, factor: Indexed) -> Piece:
        """Factors with the same axes are multiplied at once. A textbook multiplies all of them."""
        alike = [each for each in piece.factors if {*each.labels} == {*factor.labels} or not self.algebra.prune]
        others = tuple(each for each in piece.factors if each not in alike)
        return piece._replace(factors=(*others, self.product([*alike, factor], factor.term.dtype)))

    def product(self, factors: Iterable[Indexed], dtype: DType) -> Indexed:
        ordered = sorted(factors, key=lambda each: elements(each.term.shape)) or [Indexed(literal(1, dtype), ())]
        return reduce(lambda a, b: combine(self.algebra, "mul", a, b), ordered)

    def added(self, pieces: Iterable[Piece], node: Term) -> list[Piece]:
        """Pieces with the same ties become one, and keep the factors that they share."""
        merged: dict[object, Piece] = {}
        for piece in pieces:
            if (known := merged.get(piece.ties)) is not None:
                shared = tuple(each for each in known.factors if each in piece.factors and self.algebra.prune)
                rests = (self.product(_without(p.factors, shared), node.dtype) for p in (known, piece))
                piece = self.times(piece._replace(factors=shared), combine(self.algebra, "add", *rests))
            merged[piece.ties] = piece
        result = list(merged.values())
        return result if len(result) <= _MOST_PIECES else [self.whole(self.dense(result, node))]

    def summed(self, piece: Piece, over: Extents, dtype: DType) -> Piece:
        """A sum over a label that a tie depends on is not done: the label is renamed."""
        rest = {}
        for label, dim in over.items():
            tied = [(axis, tie) for axis, tie in piece.ties if label in tie.labels]
            if len(tied) == 1 and self._is_identity(*tied[0]):
                untied = piece._replace(ties=tuple(each for each in piece.ties if each != tied[0]))
                piece = untied.renamed({label: self.inputs[tied[0][0]]})
            elif tied:
                piece = piece.renamed({label: ("hidden", len(piece.hidden))})
            elif dim != 1:
                rest[label] = dim
        return self._contracted(piece, rest, dtype) if rest else piece

    def _is_identity(self, axis: int, tie: Indexed) -> bool:
        return tie.term is numbered(self.algebra, (self.shape[axis],))

    def _contracted(self, piece: Piece, over: Extents, dtype: DType) -> Piece:
        inside = [factor for factor in piece.factors if any(label in over for label in factor.labels)]
        axes = sorted({label for factor in inside for label in factor.labels if isinstance(label, int)} - over.keys())
        layout = [*axes, *self.inputs, *piece.hidden]
        total = contract_all(self.algebra, inside or [self.product([], dtype)], over, layout)
        return self.times(piece._replace(factors=_without(piece.factors, inside)), total)

    def dense(self, pieces: Sequence[Piece], node: Term) -> Term:
        """The derivative as one array, with the node's axes and then the input's."""
        shape, labels = node.shape + self.shape, [*range(len(node.shape)), *self.inputs]
        terms, scattered = [], []
        for piece in pieces:
            if (diagonal := self._diagonal(piece, node)) is not None:
                terms.append(diagonal)
            elif piece.ties and self.algebra.kernel:
                scattered.append(self._entries(piece, labels, shape, node.dtype))
            else:
                value = self.product(self._untied(piece, node.dtype).factors, node.dtype)
                terms.append(spread(self.algebra, value, labels, shape))
        if scattered:
            values, places = (joined(parts) for parts in zip(*scattered, strict=True))
            terms.append(self.algebra.reshape(scatter(self.algebra, values, places, sizes.product(shape)), shape))
        return self.algebra.total(terms or [uniform(0, node.dtype, shape)])

    def _diagonal(self, piece: Piece, node: Term) -> Term | None:
        if not (len(node.shape) == len(self.shape) == len(piece.ties) == 1 and piece.ties[0][1].labels == (0,)):
            return None
        if not self._is_identity(*piece.ties[0]):
            return None
        value = self.product(piece.factors, node.dtype)
        if value.labels:
            return self.algebra.linear("diag", value.term)
        return self.algebra.mul(value.term, one_hot(self.algebra, piece.ties[0][1].term, self.shape[0], node.dtype))

    def _untied(self, piece: Piece, dtype: DType) -> Piece:
        """Each tie as a factor of ones and zeros."""
        result = piece._replace(ties=())
        for axis, tie in piece.ties:
            matrix = one_hot(self.algebra, tie.term, self.shape[axis], dtype)
            result = self.times(result, indexed(self.algebra, matrix, (*tie.labels, self.inputs[axis])))
        return self.summed(result, piece.hidden, dtype)

    def _entries(self, piece: Piece, labels: list[Label], shape: Shape, dtype: DType) -> tuple[Term, Term]:
        """The values of a piece that need not be zero, and their positions in the flattened array."""
        algebra, ties = self.algebra, {self.inputs[axis]: tie for axis, tie in piece.ties}
        offsets = []
        for at, label in enumerate(labels):
            position = ties.get(label) or indexed(algebra, numbered(algebra, (shape[at],)), [label])
            stride = Indexed(algebra.count(shape[at + 1 :], position.term.dtype), ())
            offsets.append(combine(algebra, "mul", position, stride))
        places = reduce(lambda a, b: combine(algebra, "add", a, b), offsets)
        extents = {label: dim for label, dim in zip(labels, shape, strict=True) if label not in ties} | piece.hidden
        full = tuple(extents.values())
        value, place = (spread(algebra, x, [*extents], full) for x in (self.product(piece.factors, dtype), places))
        return algebra.reshape(value, (sizes.product(full),)), algebra.reshape(place, (sizes.product(full),))


def _without(factors: Iterable[Indexed], removed: Iterable[Indexed]) -> tuple[Indexed, ...]:
    rest = list(factors)
    for each in removed:
        rest.remove(each)
    return tuple(rest)
