"""Arrays with labelled axes, as in einsum: products and sums without bookkeeping of transposes and reshapes."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import reduce
from string import ascii_letters
from typing import Any, NamedTuple, TypeAlias

from rulewright.ir import sizes
from rulewright.ir.dtypes import DType
from rulewright.ir.term import Dim, Shape, Term, literal
from rulewright.ops.build import apply, cast

Label: TypeAlias = Hashable
Extents: TypeAlias = Mapping[Label, Dim]


def unspread(term: Term) -> Term:
    return term.args[0] if term.op == "broadcast_to" else term


def broadcast(term: Term, shape: Shape) -> Term:
    if [dim == 1 for dim in term.shape] == [dim == 1 for dim in shape]:
        return term
    return apply("broadcast_to", unspread(term), *shape)


class Builder:
    """Writes down just what it is asked for. Derivatives use a subclass that can `prune` as it builds."""

    prune = False

    def elementwise(self, op: str, *args: Term) -> Term:
        return apply(op, *args)

    def mul(self, a: Term, b: Term) -> Term:
        return apply("mul", a, b)

    def matmul(self, a: Term, b: Term) -> Term:
        return apply("matmul", a, b)

    def linear(self, op: str, term: Term, *others: Term | int, **attrs: Any) -> Term:
        """An operator that is linear in its first operand."""
        return apply(op, term, *others, **attrs)

    def reshape(self, term: Term, shape: Shape) -> Term:
        if term.op == "reshape":
            term = term.args[0]
        return term if term.shape == shape else self.linear("reshape", term, *shape)

    def transpose(self, term: Term, axes: Iterable[int]) -> Term:
        order = tuple(axes)
        return term if order == tuple(range(len(order))) else self.linear("transpose", term, axis=order)

    def count(self, dims: Iterable[Dim], dtype: DType) -> Term:
        """The product of sizes, as a value."""
        dims = list(dims)
        names = [cast(dim, dtype) for dim in dims if isinstance(dim, Term)]
        return reduce(self.mul, names, literal(math.prod(dim for dim in dims if isinstance(dim, int)), dtype))


class Indexed(NamedTuple):
    """A term with one label an axis. It is constant along any label that it lacks, and has no axis of size 1."""

    term: Term
    labels: tuple[Label, ...]

    @property
    def extents(self) -> dict[Label, Dim]:
        return dict(zip(self.labels, self.term.shape, strict=True))

    def renamed(self, names: Mapping[Label, Label]) -> Indexed:
        return Indexed(self.term, tuple(names.get(label, label) for label in self.labels))


def indexed(builder: Builder, term: Term, labels: Sequence[Label]) -> Indexed:
    """`term` under the last of these labels, as broadcasting aligns them."""
    if builder.prune and term.op == "broadcast_to":
        term = term.args[0]
    kept = [pair for pair in zip(labels[len(labels) - len(term.shape) :], term.shape, strict=True) if pair[1] != 1]
    return Indexed(builder.reshape(term, tuple(dim for _, dim in kept)), tuple(label for label, _ in kept))


def spread(builder: Builder, x: Indexed, order: Sequence[Label], shape: Shape | None = None) -> Term:
    """`x` with its axes in this order: at `shape`, or else at the least shape that broadcasts rightly."""
    present = [label for label in order if label in x.labels]
    term = builder.transpose(x.term, map(x.labels.index, present))
    dims = tuple(x.extents.get(label, 1) for label in order)
    if shape is None or [dim == 1 for dim in dims] != [dim == 1 for dim in shape]:
        dims = dims[order.index(present[0]) :] if present else ()
    term = builder.reshape(term, dims)
    return term if shape is None else broadcast(term, shape)


def combine(builder: Builder, op: str, *operands: Indexed) -> Indexed:
    """An elementwise operator. The operand with most axes keeps its layout."""
    widest = max(operands, key=lambda each: len(each.labels))
    order = tuple(dict.fromkeys(label for each in (widest, *operands) for label in each.labels))
    return indexed(builder, builder.elementwise(op, *(spread(builder, each, order) for each in operands)), order)


def reduced(builder: Builder, op: str, x: Indexed, labels: Collection[Label]) -> Indexed:
    """`sum` or `any` over those of the labels that `x` has."""
    axes = [axis for axis, label in enumerate(x.labels) if label in labels]
    if not axes:
        return x
    return indexed(builder, builder.linear(op, x.term, axis=axes), [each for each in x.labels if each not in labels])


def summed(builder: Builder, x: Indexed, over: Extents) -> Indexed:
    """The sum over labels of these sizes."""
    absent = [dim for label, dim in over.items() if label not in x.labels and dim != 1]
    x = reduced(builder, "sum", x, over)
    return indexed(builder, builder.mul(builder.count(absent, x.term.dtype), x.term), x.labels) if absent else x


def contract(builder: Builder, a: Indexed, b: Indexed, over: Extents) -> Indexed:
    """The sum of `a * b` over labels of these sizes, as a matrix product where it is one."""
    inner = [label for label in a.labels if label in over and label in b.labels]
    only_b = {label: dim for label, dim in over.items() if label in b.labels and label not in inner}
    a = summed(builder, a, {label: dim for label, dim in over.items() if label not in b.labels})
    b = summed(builder, b, only_b)
    batch = [label for label in a.labels if label in b.labels and label not in inner]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    if not inner and not batch and len(rows) == len(columns) == 1:
        return Indexed(apply("outer", a.term, b.term), (*rows, *columns))
    in_step = not rows and not columns and len(a.labels) > 1
    # Pruning may have found an operand to be constant along a label that is summed over.
    if not inner or in_step or not set(inner) <= set(a.labels) & set(b.labels):
        return summed(builder, combine(builder, "mul", a, b), {label: over[label] for label in inner})
    # Without a stack, an operand that has no axes of its own is a vector.
    stacked = [[label] for label in batch]
    left = _grouped(builder, a, [*stacked, rows, inner] if rows or batch else [inner])
    right = _grouped(builder, b, [*stacked, inner, columns] if columns or batch else [inner])
    labels, extents = (*batch, *rows, *columns), a.extents | b.extents
    product = builder.reshape(builder.matmul(left, right), tuple(extents[label] for label in labels))
    return indexed(builder, product, labels)


def _grouped(builder: Builder, x: Indexed, groups: Sequence[Iterable[Label]]) -> Term:
    """`x` with one axis for each group of labels."""
    term = builder.transpose(x.term, (x.labels.index(label) for group in groups for label in group))
    return builder.reshape(term, tuple(sizes.product(x.extents[label] for label in group) for group in groups))


def matmul_labels(node: Term) -> tuple[list[Label], list[Label]]:
    """Labels for the operands of `@`: the result's axes count from 0, and the summed one is "inner"."""
    left, right = (len(arg.shape) for arg in node.args)
    axes: list[Label] = list(range(len(node.shape)))
    columns = [axes.pop()] if right > 1 else []
    rows = [axes.pop()] if left > 1 else []
    return [*axes, *rows, "inner"][-left:], [*axes, "inner", *columns][-right:]


def einsum_subscripts(inputs: Sequence[Sequence[int]], output: Sequence[int]) -> str:
    """The text that `numpy.einsum` takes, for labels that count from 0."""
    *operands, result = ("".join(ascii_letters[label] for label in own) for own in (*inputs, output))
    return f"{','.join(operands)}->{result}"
