"""Arrays with labelled axes, as in einsum: products and sums without bookkeeping of transposes and reshapes."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from rulewright.autodiff.algebra import Algebra, broadcast
from rulewright.ir import sizes
from rulewright.ir.term import Dim, Shape, Term
from rulewright.ops.build import apply

Label: TypeAlias = Hashable
Extents: TypeAlias = Mapping[Label, Dim]


class Indexed(NamedTuple):
    """A term with one label an axis. It is constant along any label that it lacks, and has no axis of size 1."""

    term: Term
    labels: tuple[Label, ...]

    @property
    def extents(self) -> dict[Label, Dim]:
        return dict(zip(self.labels, self.term.shape, strict=True))

    def renamed(self, names: Mapping[Label, Label]) -> Indexed:
        return Indexed(self.term, tuple(names.get(label, label) for label in self.labels))


def indexed(algebra: Algebra, term: Term, labels: Sequence[Label]) -> Indexed:
    """`term` under the last of these labels, as broadcasting aligns them."""
    if algebra.prune and term.op == "broadcast_to":
        term = term.args[0]
    kept = [pair for pair in zip(labels[len(labels) - len(term.shape) :], term.shape, strict=True) if pair[1] != 1]
    return Indexed(algebra.reshape(term, tuple(dim for _, dim in kept)), tuple(label for label, _ in kept))


def spread(algebra: Algebra, x: Indexed, order: Sequence[Label], shape: Shape | None = None) -> Term:
    """`x` with its axes in this order: at `shape`, or else at the least shape that broadcasts rightly."""
    present = [label for label in order if label in x.labels]
    term = algebra.transpose(x.term, map(x.labels.index, present))
    dims = tuple(x.extents.get(label, 1) for label in order)
    if shape is None or [dim == 1 for dim in dims] != [dim == 1 for dim in shape]:
        dims = dims[order.index(present[0]) :] if present else ()
    term = algebra.reshape(term, dims)
    return term if shape is None else broadcast(term, shape)


def combine(algebra: Algebra, op: str, *operands: Indexed) -> Indexed:
    """An elementwise operator. The operand with most axes keeps its layout."""
    widest = max(operands, key=lambda each: len(each.labels))
    order = tuple(dict.fromkeys(label for each in (widest, *operands) for label in each.labels))
    return indexed(algebra, algebra.elementwise(op, *(spread(algebra, each, order) for each in operands)), order)


def reduced(algebra: Algebra, op: str, x: Indexed, labels: Collection[Label]) -> Indexed:
    """`sum` or `any` over those of the labels that `x` has."""
    axes = [axis for axis, label in enumerate(x.labels) if label in labels]
    if not axes:
        return x
    return indexed(algebra, algebra.linear(op, x.term, axis=axes), [each for each in x.labels if each not in labels])


def summed(algebra: Algebra, x: Indexed, over: Extents) -> Indexed:
    """The sum over labels of these sizes."""
    absent = [dim for label, dim in over.items() if label not in x.labels and dim != 1]
    x = reduced(algebra, "sum", x, over)
    return indexed(algebra, algebra.mul(algebra.count(absent, x.term.dtype), x.term), x.labels) if absent else x


def contract(algebra: Algebra, a: Indexed, b: Indexed, over: Extents) -> Indexed:
    """The sum of `a * b` over labels of these sizes, as a matrix product where it is one."""
    inner = [label for label in a.labels if label in over and label in b.labels]
    only_b = {label: dim for label, dim in over.items() if label in b.labels and label not in inner}
    a = summed(algebra, a, {label: dim for label, dim in over.items() if label not in b.labels})
    b = summed(algebra, b, only_b)
    batch = [label for label in a.labels if label in b.labels and label not in inner]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    if not inner and not batch and len(rows) == len(columns) == 1:
        return Indexed(apply("outer", a.term, b.term), (*rows, *columns))
    if not inner or (batch and not rows and not columns) or not set(inner) <= set(a.labels) & set(b.labels):
        return summed(algebra, combine(algebra, "mul", a, b), {label: over[label] for label in inner})
    stacked = [[label] for label in batch]
    left = _grouped(algebra, a, [*stacked, *([rows] if rows or batch else []), inner])
    right = _grouped(algebra, b, [*stacked, inner, *([columns] if columns or batch else [])])
    labels, extents = (*batch, *rows, *columns), a.extents | b.extents
    return indexed(
        algebra, algebra.reshape(algebra.matmul(left, right), tuple(map(extents.__getitem__, labels))), labels
    )


def _grouped(algebra: Algebra, x: Indexed, groups: Sequence[Iterable[Label]]) -> Term:
    """`x` with one axis for each group of labels."""
    term = algebra.transpose(x.term, (x.labels.index(label) for group in groups for label in group))
    return algebra.reshape(term, tuple(sizes.product(x.extents[label] for label in group) for group in groups))


def matmul_labels(node: Term) -> tuple[list[Label], list[Label]]:
    """Labels for the operands of `@`: the result's axes count from 0, and the summed one is "inner"."""
    left, right = (len(arg.shape) for arg in node.args)
    axes: list[Label] = list(range(len(node.shape)))
    columns = [axes.pop()] if right > 1 else []
    rows = [axes.pop()] if left > 1 else []
    return [*axes, *rows, "inner"][-left:], [*axes, "inner", *columns][-right:]
