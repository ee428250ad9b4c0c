"""torch.fx. Importing this file does not import torch."""

from rulewright.engines.engine import MACHINE_TYPES, Engine
from rulewright.engines.rewording import REWORDED
from rulewright.ir.dtypes import DType
from rulewright.ops import NAMED


def _lacks(op: str, dtype: DType) -> bool:
    """LAPACK has no short floats. On integers, torch has windows only in part, and widens some contractions."""
    if op in ("inv", "solve", "det", "cholesky"):
        return dtype.name not in ("float32", "float64")
    return op in ("conv", "conv_transpose", "max_pool", "einsum", "tensordot") and not dtype.is_float


ENGINE = Engine(
    title="torch",
    entry="rulewright.engines.torch.rewriting",
    takes="a torch.fx.GraphModule",
    rules_are="fx passes, for `PassManager(RULES)`",
    operators=frozenset(op.name for op in NAMED if op.torch) | REWORDED,
    # torch has few operators for the wider unsigned types.
    types=tuple(dtype for dtype in MACHINE_TYPES if dtype.kind != "uint" or dtype.bits == 8),
    written_out=frozenset({"sumsq"}),
    unspecified=frozenset({"sign", "mod", "floordiv", "softplus"}),
    lacks=_lacks,
)
