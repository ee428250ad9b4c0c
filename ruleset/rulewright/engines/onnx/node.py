"""One ONNX node, as the functions that read it see it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rulewright.engines.reader import Reader
from rulewright.engines.terms import DeclinedError, ranked, require, static
from rulewright.ir.term import Dim, Shape, Term, rank_of


@dataclass
class Node:
    """A node of the standard domain that fits its schema, and its result `value`."""

    op_type: str
    attributes: dict[str, Any]
    inputs: list[Any]
    opset: int
    reader: Reader
    value: Any
    # Which of the node's results `value` is, and how many it has.
    place: tuple[int, int] = (0, 1)

    def operand(self, position: int) -> Term | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def held(self, position: int) -> Shape | None:
        """The sizes that an operand is made of, if they are known."""
        term, operand = self.inputs[position], self.reader.operands(self.value)[position]
        if term.args:
            # The node's term will have the sizes in place of the operand, which is computed all the same.
            self.reader.needed.append(operand)
        # Exporters put a Where before each Expand, to replace any size that is -1.
        if term.op == "where" and term.args[2].shape == term.shape and self.reader.range_of(term.args[0]).high == 0:
            term = term.args[2]
        return self.reader.constants.held(term)

    def dims(self, position: int, attribute: str = "") -> list[Dim]:
        """Sizes that are an operand in new opsets and an attribute in old ones. Empty if they are left out."""
        if self.operand(position) is None:
            return list(self.attributes.get(attribute, ()))
        if (held := self.held(position)) is None:
            raise DeclinedError("the sizes are computed")
        return list(held)

    def ints(self, position: int, attribute: str = "") -> list[int]:
        return [static(dim) for dim in self.dims(position, attribute)]

    def axes(self, position: int) -> list[int]:
        """Axes of the first operand, counted from 0."""
        rank, given = len(ranked(self.inputs[0])), self.ints(position, "axes")
        require(all(-rank <= axis < rank for axis in given), "there is no such axis")
        return [axis % rank for axis in given]

    def inferred(self) -> Shape:
        """The shape of the result, for when the operand that gives it is computed."""
        _, shape = self.reader.declared(self.value)
        require(rank_of(shape) is not None, "the rank is unknown")
        return shape
