"""PyTensor. Importing this file does not import it."""

from rulewright.engines.engine import MACHINE_TYPES, Engine
from rulewright.engines.rewording import REWORDED
from rulewright.ir.dtypes import BFLOAT16
from rulewright.ops import NAMED

# Written by their definitions: PyTensor has no operator for the first, and its `clip` is not ours if the bounds cross.
_DEFINED = ("relu", "clip")
# The function of `pytensor.tensor` for each of the others that it has.
FUNCTIONS = {op.name: op.pytensor for op in NAMED if op.pytensor and op.name not in _DEFINED}

ENGINE = Engine(
    title="PyTensor",
    entry="rulewright.engines.pytensor.rewriting",
    takes="a PyTensor variable or a list of them",
    rules_are="PyTensor NodeRewriters, for `in2out(*RULES)` or a rewrite database",
    operators=frozenset({*FUNCTIONS, *_DEFINED, *REWORDED}),
    types=tuple(dtype for dtype in MACHINE_TYPES if dtype is not BFLOAT16),
    written_out=frozenset({"relu", "sumsq", "variance", "rsqrt", "logsumexp", "logabsdet"}),
    unread=frozenset({"tensordot", "take_along_axis", "tile", "repeat", "tril", "triu"}),
    unspecified=frozenset({"sign", "mod", "floordiv"}),
)
