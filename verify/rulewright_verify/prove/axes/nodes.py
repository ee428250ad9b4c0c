"""One view of an operator, whether or not its axes are variables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rulewright.ir import vectors
from rulewright.ir.formula import is_size
from rulewright.ir.sizes import as_term, is_run
from rulewright.ir.term import Attrs, Term, walk
from rulewright.ir.vectors import is_generic, is_vector
from rulewright.ops.build import NONE, make, substitute
from rulewright.ops.expand import expand
from rulewright_verify.prove.axes.positions import items_of
from rulewright_verify.prove.logic import TooHardError


def is_made_of_sizes(operand: Term) -> bool:
    """Whether a number or a vector is. A start that is computed as an array is not, and may be undefined."""
    if operand.op == "vector":
        return all(map(is_made_of_sizes, operand.args))
    return operand is NONE or is_vector(operand) or is_size(operand)


def is_closed(term: Term) -> bool:
    """Whether a term has no run and no variable for axes, and so is the same at every rank."""
    return not is_generic(term) and all(node.rank is not None for node in walk(term))


class Node(NamedTuple):
    """`axis` is None or a tuple of numbers and sets."""

    term: Term
    op: str
    args: tuple[Term, ...]
    attrs: Attrs
    axis: tuple[Term, ...] | None

    @staticmethod
    def of(term: Term) -> Node:
        if term.op == "schema":
            op, args, attrs, axis = vectors.base_parts(term)
            return Node(term, op, args, attrs, None if axis is NONE else (axis,))
        axes = term.attrs.axis
        return Node(term, term.op, term.args, term.attrs, None if axes is None else tuple(map(as_term, axes)))

    @property
    def numbers(self) -> list[Term]:
        """The axes, each of which must be given by a number."""
        items = [item for each in self.axis or () for item in items_of(each)]
        if not items or any(map(is_vector, items)):
            raise TooHardError
        return items

    @property
    def one_axis(self) -> Term:
        if len(self.numbers) != 1:
            raise TooHardError
        return self.numbers[0]

    @property
    def passed(self) -> dict[Term, Term]:
        return dict(zip(self.term.function.params, self.args, strict=True))

    def body(self) -> Term | None:
        """The body of a call, if the `def` asks no more of its arguments than that they are well-formed."""
        function = self.term.function
        shapes = [param.shape for param in function.params if param.op == "var"]
        is_open = all(len(shape) == 1 and is_run(shape[0]) for shape in shapes) and len(set(shapes)) == len(shapes)
        if not is_open or function.condition or any(param.op == "size" for param in function.params):
            return None
        inside = walk(expand(function.body, only=["call"]))
        if self.term.op == "schema" and any(node.op == "pow" and node.dtype.is_float for node in inside):
            # `keep_apart` has not told the ways of computing this power apart.
            return None
        return substitute(function.body, self.passed)

    def made(self, operands: Sequence[Term], axis: Sequence[int] | None = None) -> Term:
        return make(self.op, tuple(operands), self.attrs._replace(axis=None if axis is None else tuple(axis)))
