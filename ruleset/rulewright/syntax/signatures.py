"""The functions that rule text may call: their parameters, and NumPy's spellings of them."""

from __future__ import annotations

from rulewright.ops import OPS

_REDUCTIONS = [name for name, op in OPS.items() if op.family == "reduction" and name != "variance"]

# `?` marks an optional parameter, and `*` one that takes the remaining arguments.
_WRITTEN = {
    **{name: "x y"[: 2 * op.arity - 1] for name, op in OPS.items() if op.family == "elementwise"},
    **dict.fromkeys([*_REDUCTIONS, "var"], "x axis? keepdims?"),
    **{name: "x axis?" for name, op in OPS.items() if op.family == "scan"},
    **dict.fromkeys(("matmul", "dot", "outer", "fits"), "x y"),
    **dict.fromkeys(("diag", "trace", "square", "reciprocal", "ravel", "shape", "ndim", "len"), "x"),
    **dict.fromkeys(("zeros", "ones"), "shape dtype?"),
    **dict.fromkeys(("reshape", "broadcast_to"), "x shape"),
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor"), "x y"),
    "logical_not": "x",
    "where": "condition x y",
    "clip": "x lo hi",
    "cast": "x dtype",
    "transpose": "x axes?",
    "flip": "x axis?",
    "concat": "arrays axis?",
    "pad": "x before after value? axis?",
    "set_slice": "x y *offsets",
    "full": "shape value dtype?",
    "eye": "rows columns? dtype?",
    "arange": "size dtype?",
}
SIGNATURES = {name: tuple(written.split()) for name, written in _WRITTEN.items()}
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
}
KEYWORD_SPELLINGS = {"fill_value": "value", "newshape": "shape", "a_min": "lo", "a_max": "hi"}
# An undeclared name inside one of these parameters is a size, or an index.
SIZE_PARAMETERS = frozenset({"shape", "rows", "columns", "size"})
INDEX_PARAMETERS = frozenset({"before", "after", "offsets"})
