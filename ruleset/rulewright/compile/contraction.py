"""A sum of products of many arrays, as matrix products in the order that opt_einsum finds."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from rulewright.ir.term import Dim, Term
from rulewright.ops.build import apply
from rulewright.ops.contractions import labels_of
from rulewright.ops.labelled import Builder, Extents, Indexed, Label, contract, indexed, spread, summed

CONTRACTIONS = ("einsum", "tensordot")
# What a size name counts as when two orders of multiplication are compared.
_NOMINAL_SIZE = 100


def elements(dims: Iterable[Dim]) -> int:
    return math.prod(dim if isinstance(dim, int) else _NOMINAL_SIZE for dim in dims)


def as_products(node: Term) -> Term:
    """An `einsum` or a `tensordot` written with matrix products and sums. Any other node stays as it is."""
    return contracted(node.args, *labels_of(node)) if node.op in CONTRACTIONS else node


def contracted(terms: Sequence[Term], labels: Sequence[Sequence[Label]], output: Sequence[Label]) -> Term:
    """A sum of products in Einstein's notation, in which an axis of size 1 stretches."""
    builder = Builder()
    factors = [indexed(builder, *_without_repeats(term, list(own))) for term, own in zip(terms, labels, strict=True)]
    extents: dict[Label, Dim] = {label: 1 for own in labels for label in own}
    extents.update(pair for factor in factors for pair in factor.extents.items())
    over = {label: extent for label, extent in extents.items() if label not in output}
    total = contract_all(builder, factors, over, output)
    return spread(builder, total, output, tuple(extents[label] for label in output))


def _without_repeats(term: Term, labels: list[Label]) -> tuple[Term, list[Label]]:
    """The diagonals that repeated labels stand for."""
    while repeated := [label for label in labels if labels.count(label) > 1]:
        axes = [axis for axis, label in enumerate(labels) if label == repeated[0]]
        rest = [axis for axis in range(len(labels)) if axis not in axes]
        if len(labels) == 2:
            term = apply("diag", term)
        else:
            counter = apply("arange", term.shape[axes[0]])
            turned = Builder().transpose(term, (*axes, *rest))
            term = apply("gather", turned, *[counter] * len(axes), axis=range(len(axes)))
        labels = [repeated[0], *(labels[axis] for axis in rest)]
    return term, labels


def contract_all(builder: Builder, factors: Sequence[Indexed], over: Extents, layout: Sequence[Label]) -> Indexed:
    """The product of the factors, summed over these labels. The result is wanted with its axes as in `layout`."""
    # Each goes with its place among the factors, so that a chain of matrices is not turned round.
    pending = list(enumerate(factors))
    left_over = dict(over)
    for pair in _order(factors, over):
        (place, a), (_, b) = sorted(pending.pop(at) for at in sorted(pair, reverse=True))
        later = {label for _, each in pending for label in each.labels}
        here = {label: left_over.pop(label) for label in [*left_over] if label not in later}
        if _first_axis(b, layout) < _first_axis(a, layout) < len(layout):
            a, b = b, a
        pending.append((place, contract(builder, a, b, here)))
    return summed(builder, pending[0][1], left_over)


def _first_axis(x: Indexed, layout: Sequence[Label]) -> int:
    return next((at for at, label in enumerate(layout) if label in x.labels), len(layout))


def _order(factors: Sequence[Indexed], over: Extents) -> Sequence[tuple[int, ...]]:
    """Pairs of positions. Each pair is taken out of the list, and its product goes at the end."""
    if len(factors) < 3:
        return [(0, 1)] * (len(factors) - 1)
    # Importing it takes as long as compiling a small function, and few functions come this far.
    from opt_einsum.paths import auto

    extents = {label: dim for factor in factors for label, dim in factor.extents.items()}
    # Numbers hash alike in every run, so that ties are broken alike.
    number = {label: at for at, label in enumerate(extents)}
    inputs = [frozenset(number[label] for label in factor.labels) for factor in factors]
    output = frozenset(at for label, at in number.items() if label not in over)
    path: Sequence[tuple[int, ...]] = auto(inputs, output, {at: elements([extents[x]]) for x, at in number.items()})
    return path
