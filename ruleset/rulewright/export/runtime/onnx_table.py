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


def onnx_spelling(dtype: str) -> str:
    """The standard's name for an element type."""
    return {"float32": "float", "float64": "double"}.get(dtype, dtype)
