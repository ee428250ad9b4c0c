"""Which nodes may be written at an opset: those that its schemas allow, and that onnxruntime has a kernel for."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache

from onnx import defs

from rulewright.export.runtime.onnx_table import onnx_spelling

# The types that the standard allows an operator, and that onnxruntime has no kernel for.
_NO_KERNEL = {
    "float64": "Acos Acosh Asin Asinh Atan Atanh Cosh Erf Sinh Softplus Tan",
    "int8": "Einsum",
    "int16": "Clip Einsum Max Min Pad Where",
    "uint8": "Einsum",
    "uint16": "Clip Einsum Max Min Pad Where",
    "uint32": "CumSum Einsum Reduce",
    "uint64": "CumSum Einsum Reduce Where",
    "bool": "Where",
}
# Kernels that came later than the standard's type, with their first opset.
_FIRST_KERNEL = {("Clip", "float64"): 12, ("Max", "float64"): 8, ("Min", "float64"): 8}
# onnxruntime does no arithmetic in bfloat16 on a CPU. These are the operators that it has.
MOVING_BFLOAT16 = frozenset(
    {"Cast", "CastLike", "Concat", "Constant", "ConstantOfShape", "Flatten", "Gather", "Identity", "Reshape", "Shape"}
    | {"Slice", "Squeeze", "Transpose", "Unsqueeze"}
)
# The operators whose first operand is not of the type that they work in.
_TYPED_BY_RESULT = ("Constant", "ConstantOfShape", "Where")


@cache
def _schema(op_type: str, opset: int) -> defs.OpSchema | None:
    return defs.get_schema(op_type, opset) if defs.has(op_type, opset) else None


def has_attribute(op_type: str, opset: int, name: str) -> bool:
    schema = _schema(op_type, opset)
    return schema is not None and name in schema.attributes


def standard_problem(op_type: str, opset: int, dtype: str, inputs: int = 0, attributes: Collection[str] = ()) -> str:
    """Why the standard has no such node on elements of this type; empty if it has."""
    schema = _schema(op_type, opset)
    if schema is None or schema.deprecated:
        return f"opset {opset} has no {op_type}"
    typed = schema.outputs[0] if op_type in _TYPED_BY_RESULT else schema.inputs[0]
    if f"tensor({onnx_spelling(dtype)})" not in typed.types:
        return f"{op_type} does not take {dtype} in opset {opset}"
    if inputs > schema.max_input or not set(attributes) <= set(schema.attributes):
        return f"{op_type} has another form in opset {opset}"
    return ""


def has_kernel(op_type: str, opset: int, dtype: str) -> bool:
    """Whether onnxruntime runs a valid node on a CPU."""
    if dtype == "bfloat16":
        return op_type in MOVING_BFLOAT16
    family = "Reduce" if op_type.startswith("Reduce") else op_type
    return family not in _NO_KERNEL.get(dtype, "").split() and opset >= _FIRST_KERNEL.get((op_type, dtype), 0)
