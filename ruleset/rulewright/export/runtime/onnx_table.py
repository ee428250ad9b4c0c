"""The ONNX operators that mean what ours do."""

ONNX_ELEMENTWISE = {
    **{op: op.capitalize() for op in ("add", "sub", "mul", "div", "pow", "neg", "abs", "sign", "floor", "ceil")},
    **{op: op.capitalize() for op in ("round", "relu", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "erf")},
    **{op: op.capitalize() for op in ("sigmoid", "softplus", "and", "or", "xor", "not", "where")},
    **{"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual", "eq": "Equal"},
    **{"minimum": "Min", "maximum": "Max", "isnan": "IsNaN"},
}
# On integers these take the place of the operators above. Div truncates there.
ONNX_INTEGER = {"tdiv": "Div", "and": "BitwiseAnd", "or": "BitwiseOr", "xor": "BitwiseXor", "not": "BitwiseNot"}
ONNX_REDUCTIONS = {
    # First, since ReduceMax and ReduceMin are read back as `max` and `min`.
    **{"any": "ReduceMax", "all": "ReduceMin"},
    **{op: f"Reduce{op.capitalize()}" for op in ("sum", "prod", "mean", "min", "max")},
    "sumsq": "ReduceSumSquare",
}
# These need attributes, extra operands or a second node.
ONNX_OTHERS = {
    **{"ne": "Equal", "mod": "Mod", "tmod": "Mod", "shl": "BitShift", "shr": "BitShift", "clip": "Clip"},
    **{"cast": "Cast", "zeros_like": "ConstantOfShape", "ones_like": "ConstantOfShape", "cumsum": "CumSum"},
    **{"softmax": "Softmax", "matmul": "MatMul", "transpose": "Transpose", "reshape": "Reshape"},
    **{"broadcast_to": "Expand", "concat": "Concat", "slice": "Slice", "flip": "Slice", "take": "Gather"},
    **{"pad": "Pad", "eye": "EyeLike", "arange": "Range", "diag": "Einsum", "trace": "Einsum"},
}
# Types that the standard allows and onnxruntime has no kernel for. A rewrite never brings these into a model.
RUNTIME_GAPS = {
    **dict.fromkeys(("CumSum", *ONNX_REDUCTIONS.values()), "uint32 uint64"),
    **dict.fromkeys(("Erf", "Softplus", "Tan"), "float64"),
    **dict.fromkeys(("Max", "Min", "Pad"), "int16 uint16"),
    **{"Einsum": "int8 int16 uint8 uint16 uint32 uint64", "Where": "int16 uint16 uint64 bool"},
}


def onnx_spelling(dtype: str) -> str:
    """The standard's name for an element type."""
    return {"float32": "float", "float64": "double"}.get(dtype, dtype)
