"""ONNX. Importing this file does not import it."""

from rulewright.engines.engine import MACHINE_TYPES, Engine
from rulewright.engines.rewording import REWORDED
from rulewright.ir.dtypes import BOOL, REAL, DType
from rulewright.ops import NAMED


def _lacks(op: str, dtype: DType) -> bool:
    """ONNX divides integers by truncating, floors only their remainders, and does not order bools."""
    if op == "floordiv":
        return dtype.kind != "uint"
    if op in ("tdiv", "mod"):
        return dtype.is_float or dtype is REAL
    return op in ("lt", "le", "gt", "ge") and dtype is BOOL


ENGINE = Engine(
    title="ONNX",
    entry="rulewright.engines.onnx.rewriting",
    takes="an onnx.ModelProto or an ir.Model",
    rules_are="onnxscript RewriteRules, for `onnxscript.rewriter.rewrite(model, RULES)`",
    operators=frozenset(op.name for op in NAMED if op.onnx) | {"floordiv", "ne"} | REWORDED,
    types=MACHINE_TYPES,
    written_out=frozenset({"outer", "variance", "log1p", "expm1", "rsqrt", "log2", "exp2"}),
    unread=frozenset({"tensordot", "kron", "repeat"}),
    unspecified=frozenset({"sign", "mod", "tmod"}),
    lacks=_lacks,
)
