"""Reading a PyTensor graph as terms. Its values are variables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.graph import Constant

from rulewright.engines.pytensor.meanings import TYPES, meaning
from rulewright.engines.reader import Reader
from rulewright.engines.terms import DeclinedError
from rulewright.ir.dtypes import FOREIGN, DType
from rulewright.ir.term import Shape, Term
from rulewright.rewrite.facts import Foreign

# These neither test nor round their operands.
_CONTINUOUS = frozenset(
    {"AdvancedSubtensor", "AdvancedSubtensor1", "AdvancedIncSubtensor", "AdvancedIncSubtensor1", "IncSubtensor"}
    | {"Subtensor", "Reshape", "SpecifyShape", "Split", "Join", "Einsum", "LogSoftmax", "Softmax", "Convolve1d"}
    | {"Solve", "SolveTriangular", "Cholesky", "MatrixInverse", "Det", "SLogDet", "GammaLn", "Psi", "Erfc", "Erfcx"}
    | {"Sinh", "Cosh", "ArcSin", "ArcCos", "ArcTan", "ArcSinh", "Log2", "Log10", "Exp2", "Log1mexp", "Gamma"}
    | {"Clip", "Pad", "ExtractDiag", "AllocDiag"}
)


class PyTensorReader(Reader):
    lifts_shapes = True

    def __init__(self, fgraph: Any) -> None:
        super().__init__()
        self.fgraph = fgraph

    def outputs(self) -> Sequence[Any]:
        return list(self.fgraph.outputs)

    def operands(self, value: Any) -> Sequence[Any]:
        return value.owner.inputs if value.owner else ()

    def users(self, value: Any) -> list[Any]:
        return [output for node, _ in self.fgraph.clients.get(value, ()) for output in node.outputs or [None]]

    def declared(self, value: Any) -> tuple[DType, Shape]:
        # Sparse and labelled tensors have types of their own, which derive from TensorType or resemble it.
        if type(value.type).__name__ not in ("TensorType", "ScalarType"):
            return FOREIGN, self.unknown_rank(value)
        dims = getattr(value.type, "shape", ())
        shape = tuple(self.size((value, axis)) if dim is None else dim for axis, dim in enumerate(dims))
        return TYPES.get(value.type.dtype, FOREIGN), shape

    def describe(self, value: Any) -> Foreign:
        op = getattr(value.owner.op, "core_op", value.owner.op)
        name = type(op.scalar_op if isinstance(op, pt.elemwise.Elemwise) else op).__name__
        return Foreign(name.lower(), continuous=name in _CONTINUOUS)

    def read(self, value: Any, operands: list[Term]) -> Term:
        dtype, node = self.declared(value)[0], value.owner
        if any(known is FOREIGN for known in (dtype, *(x.dtype for x in operands))):
            raise DeclinedError("no rule has this type")
        if isinstance(value, Constant):
            return self.constants.of_array(value.data, dtype)
        if node is None or len(node.outputs) != 1 or node.op.destroy_map:
            raise DeclinedError("it is an input, one of several results, or computed in place")
        return meaning(self, node, dtype, operands)
