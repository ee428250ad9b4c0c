"""PyTensor. Importing this file does not import it."""

from rulewright.engines.engine import MACHINE_TYPES, Engine
from rulewright.ir.dtypes import BFLOAT16

# The function of `pytensor.tensor` for each operator that it has under one name.
FUNCTIONS = {
    **{op: op for op in ("add", "sub", "mul", "mod", "pow", "neg", "abs", "sign", "floor", "ceil", "sqrt", "exp")},
    **{op: op for op in ("expm1", "log", "log1p", "sin", "cos", "tan", "tanh", "erf", "sigmoid", "softplus")},
    **{op: op for op in ("minimum", "maximum", "lt", "le", "gt", "ge", "eq", "xor", "isnan", "zeros_like")},
    **{op: op for op in ("ones_like", "sum", "prod", "mean", "min", "max", "any", "all", "cumsum", "cumprod")},
    **{op: op for op in ("sort", "matmul", "outer", "trace", "diag")},
    **{"div": "true_div", "floordiv": "int_div", "ne": "neq", "and": "and_", "or": "or_", "not": "invert"},
    **{"round": "round_half_to_even", "where": "switch", "variance": "var", "softmax": "special.softmax"},
}
# The operators that the reader and the writer each have code for.
_OTHERS = frozenset(
    {"cast", "clip", "transpose", "reshape", "broadcast_to", "flip", "eye", "arange"}
    | {"concat", "set_slice", "slice", "take", "pad"}
)

ENGINE = Engine(
    title="PyTensor",
    entry="rulewright.engines.pytensor.rewriting",
    takes="a PyTensor variable or a list of them",
    rules_are="PyTensor NodeRewriters, for `in2out(*RULES)` or a rewrite database",
    operators=_OTHERS | FUNCTIONS.keys(),
    types=tuple(dtype for dtype in MACHINE_TYPES if dtype is not BFLOAT16),
    written_out=frozenset({"relu", "sumsq", "variance"}),
    unspecified=frozenset({"sign", "mod", "floordiv"}),
)
