"""The functions that rule text may call: their parameters, and NumPy's spellings of them."""

from __future__ import annotations

from rulewright.ops import OPS
from rulewright.ops.gathers import INDICES
from rulewright.ops.record import AXES, AXIS, DTYPE, KEEPDIMS, Parameter, X, Y

_SHAPE = Parameter("shape", "shape")
# Functions that are not operators: the parser writes them with others.
_SHORTHANDS: dict[str, tuple[Parameter, ...]] = {
    **dict.fromkeys(("square", "reciprocal", "ravel", "shape", "len", "logical_not"), (X,)),
    **dict.fromkeys(("dot", "logical_and", "logical_or", "logical_xor"), (X, Y)),
    **dict.fromkeys(("zeros", "ones"), (_SHAPE, DTYPE)),
    "full": (_SHAPE, Parameter("value"), DTYPE),
}
# Those that release 0.1.0 lacked, whose names a user's `def` may take.
_HIDEABLE: dict[str, tuple[Parameter, ...]] = {
    "take": (X, INDICES, AXIS),
    "stack": (Parameter("arrays", "arrays"), AXIS._replace(default=0)),
    "matrix_transpose": (X,),
    "std": (X, AXES, KEEPDIMS),
    "norm": (X, Parameter("ord", "other", optional=True), AXES, KEEPDIMS),
}


def written_name(op: str) -> str:
    """What rule text calls an operator. In a term, `var` is a variable."""
    return "var" if op == "variance" else op


SIGNATURES = {written_name(name): op.signature for name, op in OPS.items() if op.signature}
SIGNATURES |= _SHORTHANDS | _HIDEABLE
SPELLINGS = {
    **{op.numpy: name for name, op in OPS.items() if op.numpy not in ("", name, "var") and "." not in op.numpy},
    "absolute": "abs",
    "fabs": "abs",
    "true_divide": "div",
    "rint": "round",
    "amin": "min",
    "amax": "max",
    "astype": "cast",
    "expit": "sigmoid",
    "flatten": "ravel",
    "identity": "eye",
    "bitwise_not": "not",
    "around": "round",
    "permute_dims": "transpose",
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2")},
}
KEYWORD_SPELLINGS = {"fill_value": "value", "newshape": "shape", "a_min": "lo", "a_max": "hi", "kernel_size": "kernel"}


def may_be_hidden(name: str) -> bool:
    """Whether a user's `def` may have this name."""
    return name not in SIGNATURES or name in _HIDEABLE or (name in OPS and OPS[name].hideable)
