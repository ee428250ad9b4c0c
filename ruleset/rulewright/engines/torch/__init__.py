"""torch.fx. Importing this file does not import torch."""

from rulewright.engines.engine import MACHINE_TYPES, Engine
from rulewright.ops import NAMED

ENGINE = Engine(
    title="torch",
    entry="rulewright.engines.torch.rewriting",
    takes="a torch.fx.GraphModule",
    rules_are="fx passes, for `PassManager(RULES)`",
    operators=frozenset(op.name for op in NAMED if op.torch),
    # torch has few operators for the wider unsigned types.
    types=tuple(dtype for dtype in MACHINE_TYPES if dtype.kind != "uint" or dtype.bits == 8),
    written_out=frozenset({"sumsq"}),
    unspecified=frozenset({"sign", "mod", "floordiv", "softplus"}),
)
