"""Sums of products over labelled axes.

`attrs.data` of an `einsum` is its subscripts, with an output, and with the letters from `a` on in order of first use.
It keeps a `...` only while a rank is unknown. That of a `tensordot` is the summed axes of each operand, in pairs.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial, reduce
from string import ascii_letters
from typing import TypeAlias

from rulewright.ir import shapes, sizes
from rulewright.ir.shapes import Args, Need
from rulewright.ir.term import Attrs, Dim, Term
from rulewright.ops.notation import Expr, Indexed, loop, op, read_stretched
from rulewright.ops.record import NUMERIC, Form, Parameter, X, Y
from rulewright.ops.structure import structure

Label: TypeAlias = Hashable
Labels: TypeAlias = tuple[list[list[Label]], list[Label]]


def einsum_labels(subscripts: str, ranks: Sequence[int]) -> Labels:
    """The labels of the operands and of the result. Those of an ellipsis count back from -1."""
    inputs, _, output = with_output(subscripts).partition("->")

    def labelled(text: str, rank: int) -> list[Label]:
        before, dots, after = text.partition("...")
        return [*before, *range(len(before) + len(after) - rank if dots else 0, 0), *after]

    labels = [labelled(text, rank) for text, rank in zip(inputs.split(","), ranks, strict=True)]
    run = {label for own in labels for label in own if isinstance(label, int)}
    return labels, labelled(output, len(output.replace("...", "")) + len(run))


def with_output(subscripts: str) -> str:
    """Subscripts without spaces, and with the output that NumPy implies if they have none."""
    text = subscripts.replace(" ", "")
    once = sorted(letter for letter in text if letter.isalpha() and text.count(letter) == 1)
    return text if "->" in text else f"{text}->{'...' * ('...' in text)}{''.join(once)}"


def labels_of(node: Term) -> Labels:
    """The labels of a well-formed `einsum` or `tensordot` of fixed ranks."""
    labelling = _einsum_labels if node.op == "einsum" else _tensordot_labels
    return labelling(node.args, node.attrs, shapes.ignore)


def subscripts_of(labels: Labels) -> str:
    """The text of an `einsum` with these labels, which get the letters from `a` on in order of first use."""
    inputs, output = labels
    letters = dict(zip(dict.fromkeys(label for own in inputs for label in own), ascii_letters, strict=False))
    *operands, result = ("".join(letters[label] for label in own) for own in (*inputs, output))
    return f"{','.join(operands)}->{result}"


def _flaw(args: Args, labels: Labels) -> str:
    inputs, output = labels
    if any(len(own) != arg.rank for own, arg in zip(inputs, args, strict=True)):
        return "the subscripts of `einsum` do not match an operand's rank"
    is_lost = any(isinstance(label, int) and label not in output for own in inputs for label in own)
    return "the output of `einsum` lacks the `...` of an operand" if is_lost else ""


def _einsum_labels(args: Args, attrs: Attrs, need: Need) -> Labels:
    labels = einsum_labels(str(attrs.data), [len(shapes.fixed(arg)) for arg in args])
    need(not (flaw := _flaw(args, labels)), flaw)
    return labels


def _normal_einsum(args: Args, attrs: Attrs) -> Form:
    text = with_output(str(attrs.data))
    if all(arg.rank is not None for arg in args):
        inputs, output = labels = _einsum_labels(args, attrs, shapes.ignore)
        used = {label for own in inputs for label in own}
        if not _flaw(args, labels) and len(used) <= len(ascii_letters):
            if len(args) == 1 and 0 < len(output) == len(inputs[0]):
                return "transpose", args, Attrs(axis=tuple(map(inputs[0].index, output)))
            text = subscripts_of(labels)
    renamed = dict(zip(dict.fromkeys(filter(str.isalpha, text)), ascii_letters, strict=False))
    return "einsum", args, attrs._replace(data="".join(renamed.get(char, char) for char in text))


def _contraction(args: Args, labels: Labels, need: Need) -> Indexed:
    """As in NumPy, an axis of size 1 stretches to the size that its label has in another operand."""
    inputs, output = labels
    extents: dict[Label, Dim] = {}
    for arg, own in zip(args, inputs, strict=True):
        for label, dim in zip(own, arg.shape, strict=True):
            need(sizes.eq(dim, arg.shape[own.index(label)]), "a repeated label has two sizes")
            [extents[label]] = shapes.broadcast((extents.get(label, dim),), (dim,), need)
    summed = [label for label in extents if label not in output]

    def product(i: tuple[Expr, ...], k: tuple[Expr, ...]) -> Expr:
        at = dict(zip([*output, *summed], i + k, strict=True))
        factors = (
            read_stretched(arg, [at[label] for label in own], [extents[label] for label in own])
            for arg, own in zip(args, inputs, strict=True)
        )
        return reduce(partial(op, "mul"), factors)

    def element(i: tuple[Expr, ...]) -> Expr:
        return loop("add", [extents[label] for label in summed], partial(product, i)) if summed else product(i, ())

    return Indexed(tuple(extents[label] for label in output), element)


def _einsum(args: Args, attrs: Attrs, need: Need) -> Indexed:
    return _contraction(args, _einsum_labels(args, attrs, need), need)


def paired_axes(attrs: Attrs) -> tuple[tuple[int, ...], ...]:
    """The summed axes of each operand of a `tensordot`."""
    assert isinstance(attrs.data, tuple)
    return attrs.data


def _tensordot_labels(args: Args, attrs: Attrs, need: Need) -> Labels:
    x, y = map(shapes.fixed, args)
    left, right = (shapes.positions(shape, axes, need) for shape, axes in zip((x, y), paired_axes(attrs), strict=True))
    for a, b in zip(left, right, strict=True):
        need(sizes.eq(x[a], y[b]), "the summed sizes of `tensordot` differ")
    shared = dict(zip(right, left, strict=True))
    inputs: list[list[Label]] = [[*range(len(x))], [shared.get(axis, len(x) + axis) for axis in range(len(y))]]
    return inputs, [label for own in inputs for label in own if label not in left]


def _normal_tensordot(args: Args, attrs: Attrs) -> Form:
    def counted(arg: Term, axes: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(axis + arg.rank if arg.rank and -arg.rank <= axis < 0 else axis for axis in axes)

    return "tensordot", args, attrs._replace(data=tuple(map(counted, args, paired_axes(attrs))))


def _tensordot(args: Args, attrs: Attrs, need: Need) -> Indexed:
    return _contraction(args, _tensordot_labels(args, attrs, need), need)


_CONTRACTING = {"accepts": NUMERIC, "hideable": True, "accumulates": True, "continuous": True, "ring": True}
# fmt: off
RECORDS = [
    structure(
        "einsum", _einsum, Parameter("subscripts", "other"), Parameter("operands", "arrays", spread=True),
        normal=_normal_einsum, numpy="", onnx="Einsum", **_CONTRACTING,
    ),
    structure(
        "tensordot", _tensordot, X, Y, Parameter("axes", "other", optional=True), normal=_normal_tensordot,
        numpy="", pytensor="", **_CONTRACTING,
    ),
]
# fmt: on
