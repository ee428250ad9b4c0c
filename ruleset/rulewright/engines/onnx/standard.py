"""What ONNX has at each opset, by its own schemas, and what onnxruntime runs of that."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

from onnx import TensorProto, defs, helper, numpy_helper

from rulewright.engines.engine import MACHINE_TYPES
from rulewright.ir.dtypes import BFLOAT16, FOREIGN, DType

STANDARD_DOMAINS = ("", "ai.onnx")
# Before this opset, broadcasting had other rules.
FIRST_OPSET = 7
# A slice to this bound goes to the end.
END = 2**63 - 1

# The types that the standard allows an operator, and that some supported release of onnxruntime has no kernel for.
_NO_KERNEL = {
    "float64": "Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cos Cosh Det Erf Sinh Softplus Tan",
    "int8": "Einsum Max Min Where",
    "int16": "Clip Einsum Max Min Pad Relu Where",
    "int64": "Relu",
    "uint8": "Einsum Max Min",
    "uint16": "BitShift Clip Einsum Max Min Pad Where",
    "uint32": "CumSum Einsum Reduce Where",
    "uint64": "CumSum Einsum Reduce Where",
    "bool": "Where",
}
# Kernels that came later than the standard's type, with their first opset.
_FIRST_KERNEL = {("Clip", "float64"): 12, ("Max", "float64"): 8, ("Min", "float64"): 8}
# On a CPU, onnxruntime does no arithmetic in bfloat16. These are the kernels that it has.
_BFLOAT16_KERNELS = frozenset(
    {"Cast", "CastLike", "Concat", "Constant", "ConstantOfShape", "Gather", "GatherND", "Identity", "Reshape"}
    | {"Sign", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
)
# The operators whose first operand is not of the type that they work in.
_TYPED_BY_RESULT = ("Constant", "ConstantOfShape", "Where")


def spelling(dtype: DType) -> str:
    """The standard's name for an element type."""
    return {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name)


TYPE_CODES: dict[DType, int] = {dtype: getattr(TensorProto, spelling(dtype).upper()) for dtype in MACHINE_TYPES}
_TYPES = {code: dtype for dtype, code in TYPE_CODES.items()}


def type_with(code: int) -> DType:
    """The type that has this number in ONNX; FOREIGN if no rule can have it, or it is not known."""
    return _TYPES.get(code, FOREIGN)


class Tensor(NamedTuple):
    """A constant. Its `array` is None if the data is not at hand."""

    dtype: DType
    shape: tuple[int, ...]
    array: Any

    def proto(self) -> Any:
        return numpy_helper.from_array(self.array.astype(helper.tensor_dtype_to_np_dtype(TYPE_CODES[self.dtype])))


@cache
def _schema(op_type: str, opset: int) -> Any:
    return defs.get_schema(op_type, opset) if defs.has(op_type, opset) else None


def has_attribute(op_type: str, opset: int, name: str) -> bool:
    schema = _schema(op_type, opset)
    return schema is not None and name in schema.attributes


@cache
def has_form(op_type: str, opset: int, operands: tuple[bool, ...], attributes: Collection[str]) -> bool:
    """Whether the standard has a node with these attributes, and with an operand wherever `operands` is true."""
    schema = _schema(op_type, opset)
    if schema is None or not schema.min_input <= len(operands) <= schema.max_input:
        return False
    optional = [at for at, formal in enumerate(schema.inputs) if formal.option == formal.option.Optional]
    required = {name for name, attribute in schema.attributes.items() if attribute.required}
    has_operands = all(given or at in optional for at, given in enumerate(operands))
    return has_operands and required <= set(attributes) <= set(schema.attributes)


@cache
def takes_type(op_type: str, opset: int, dtype: DType) -> bool:
    """Whether the standard has the operator on elements of this type."""
    schema = _schema(op_type, opset)
    if schema is None:
        return False
    typed = schema.outputs[0] if op_type in _TYPED_BY_RESULT else schema.inputs[0]
    return f"tensor({spelling(dtype)})" in typed.types


@cache
def shares_one_type(op_type: str, opset: int) -> bool:
    """Whether an operator has several operands, which must all have the same type."""
    schema = _schema(op_type, opset)
    if schema is None or schema.max_input < 2:
        return False
    return len({formal.type_str for formal in schema.inputs}) == 1 and schema.inputs[0].is_homogeneous


def has_kernel(op_type: str, opset: int, dtype: DType) -> bool:
    """Whether onnxruntime runs a valid node on a CPU."""
    if dtype is BFLOAT16:
        return op_type in _BFLOAT16_KERNELS
    family = "Reduce" if op_type.startswith("Reduce") else op_type
    is_missing = family in _NO_KERNEL.get(dtype.name, "").split()
    return not is_missing and opset >= _FIRST_KERNEL.get((op_type, dtype.name), 0)
