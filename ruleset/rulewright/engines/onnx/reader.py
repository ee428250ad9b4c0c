"""Reading an ONNX graph, whether it is a proto or one of onnxscript's."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rulewright.engines.layers import layer_of
from rulewright.engines.onnx.meanings import meaning
from rulewright.engines.onnx.node import Node
from rulewright.engines.onnx.standard import FIRST_OPSET, Tensor, has_form, has_kernel, shares_one_type
from rulewright.engines.reader import Reader
from rulewright.engines.terms import DeclinedError, ranked
from rulewright.ir.dtypes import FLOAT32, FOREIGN, INT64, DType
from rulewright.ir.term import Dim, Shape, Term
from rulewright.ops.windows import CONVOLUTIONS
from rulewright.rewrite.facts import Foreign

# Names that people give to sizes that they do not know, which two axes may share without being equal.
NO_NAMES = ("", "?", "None", "-1", "*")
# These may test for a NaN or for an exact value.
_TESTING = {
    *("IsInf", "IsNaN", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Cast", "CastLike"),
    *("NonZero", "Unique"),
}
# The results of these jump. Any other operator is like the caller, of whose use of an output nothing is known either.
_ROUNDING = {
    *("ArgMax", "ArgMin", "TopK", "Hardmax", "NonMaxSuppression", "Ceil", "Floor", "Round", "Sign", "Mod", "OneHot"),
    *("QuantizeLinear", "DynamicQuantizeLinear", "Range", "Shrink", "ThresholdedRelu"),
}
# These are defined wherever their operands are, also where no rule looks inside them.
_TOTAL = {
    *("Conv", "ConvTranspose", "Gemm", "MaxPool", "AveragePool", "GlobalAveragePool", "Gather", "Split", "Tile"),
    *("LayerNormalization", "BatchNormalization", "Gelu", "LeakyRelu", "Elu", "HardSigmoid", "Einsum", "Reshape"),
    *("Squeeze", "Unsqueeze", "Slice", "Pad", "Flatten", "Expand", "Resize", "Shape", "Concat", "Transpose"),
    *("Add", "Sub", "Mul", "MatMul", "GatherElements", "GatherND", "HardSwish", "PRelu", "Trilu"),
}
_ACTIVATIONS = ("relu", "sigmoid", "tanh", "clip")
_TYPES_OF_NUMBERS = {"value_float": FLOAT32, "value_floats": FLOAT32, "value_int": INT64, "value_ints": INT64}


class OnnxReader(Reader):
    """A subclass gives access to the nodes. To it, an initializer is the result of a Constant."""

    def __init__(self, opset: int) -> None:
        super().__init__()
        self.opset = opset
        # The operators and types in the graph that onnxruntime may have no kernel for.
        self.rare: set[tuple[str, DType]] = set()

    @abstractmethod
    def op_type(self, value: Any) -> str:
        """The standard operator of which `value` is a result; empty if there is none."""

    @abstractmethod
    def place(self, value: Any) -> tuple[int, int]:
        """Which of its node's results a value is, and how many there are up to the last that has a name."""

    @abstractmethod
    def attributes(self, value: Any) -> dict[str, Any]:
        """Those of the value's node. Text is `str`, a tensor is a `Tensor`, and one with no value here is None."""

    @abstractmethod
    def stated(self, value: Any) -> tuple[DType, Sequence[int | str | None] | None]:
        """The type that the graph gives to a value, and the number or name of each size, if its rank is known."""

    def inner_op_types(self, value: Any) -> Iterable[str]:
        """The operators of the value's node and of the subgraphs and functions that it runs, where they are known."""
        return ()

    def declared(self, value: Any) -> tuple[DType, Shape]:
        dtype, dims = self.stated(value)
        if dtype is FOREIGN:
            dtype = self._type_from_use(value)
        if dims is None:
            return dtype, self.unknown_rank(value)
        return dtype, tuple(self._size(dim, (value, axis)) for axis, dim in enumerate(dims))

    def _size(self, dim: int | str | None, place: tuple[Any, int]) -> Dim:
        if isinstance(dim, int):
            # A negative number is one more way to say that a size is unknown.
            return dim if dim >= 0 else self.size(place)
        return self.size(place if dim is None or dim in NO_NAMES else dim)

    def _type_from_use(self, value: Any) -> DType:
        """Nothing tells the type that an unknown operator gives, but it is that of whatever it is added to."""
        for user in self.users(value):
            if user is not None and shares_one_type(self.op_type(user), self.opset):
                for peer in self.given(user):
                    dtype = self.terms[peer].dtype if peer in self.terms else self.stated(peer)[0]
                    if dtype is not FOREIGN:
                        return dtype
        return FOREIGN

    def is_fused(self, node: Term) -> bool:
        """A convolution adds its bias itself, and runtimes fuse an activation into it."""
        x = node.args[0] if node.op in _ACTIVATIONS else node
        layer = layer_of(x, lambda part: True, uneven=False)
        return node.op not in CONVOLUTIONS and layer is not None and layer.product.op in CONVOLUTIONS

    def describe(self, value: Any) -> Foreign:
        op_type = self.op_type(value)
        name = "part of a Shape" if op_type == "Shape" and self.attributes(value) else op_type
        run = {op_type, *self.inner_op_types(value)}
        tests, rounds = not run.isdisjoint(_TESTING), not run.isdisjoint(_ROUNDING)
        about = Foreign(name or "opaque", op_type in _TOTAL, not (tests or rounds), rounds=rounds and not tests)
        return about._replace(ranks=op_type in ("ArgMax", "ArgMin", "TopK", "Hardmax"))

    def read(self, value: Any, operands: list[Any]) -> Term:
        op_type = self.op_type(value)
        if not op_type or self.opset < FIRST_OPSET:
            raise DeclinedError("it is an input, or comes from an unknown operator")
        attributes = self.attributes(value)
        if not has_form(op_type, self.opset, tuple(x is not None for x in operands), tuple(attributes)):
            raise DeclinedError("the standard has no such node")
        if any(given is None for given in attributes.values()):
            raise DeclinedError("an attribute has no value")
        if op_type == "Constant":
            return self._constant(value, attributes)
        if op_type == "Shape":
            dims = ranked(operands[0])[attributes.get("start") : attributes.get("end")]
            return self.measured(self.given(value)[0], dims, INT64)
        term = meaning(Node(op_type, attributes, operands, self.opset, self, value, self.place(value)))
        dtype = term.dtype if op_type == "Where" else operands[0].dtype
        if not has_kernel(op_type, self.opset, dtype):
            self.rare.add((op_type, dtype))
        return term

    def _constant(self, value: Any, attributes: dict[str, Any]) -> Term:
        for name, given in attributes.items():
            if name in _TYPES_OF_NUMBERS:
                given = Tensor(_TYPES_OF_NUMBERS[name], np.shape(given), given)
            if isinstance(given, Tensor) and given.array is None:
                return self.leaf(value, given.dtype, given.shape, const=True)
            if isinstance(given, Tensor):
                try:
                    return self.constants.of_array(given.array, given.dtype)
                except DeclinedError:
                    # It holds an infinity or a NaN, so it must not pass for an input, whose elements are defined.
                    return self.opaque(value, given.dtype, given.shape)
        raise DeclinedError("it is sparse, or text")
