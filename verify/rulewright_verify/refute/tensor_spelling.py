"""The tensor operators in a counterexample's script: NumPy's own function, or else a few plain loops."""

from __future__ import annotations

from collections.abc import Callable

from rulewright.ir.term import Term
from rulewright.ops import OPS
from rulewright.ops.each import grouped
from rulewright.syntax.tensor_text import ARGUMENTS
from rulewright.syntax.vector_text import as_tuple
from rulewright_verify.refute import helpers

_BY_AXIS = [name for name in helpers.BY_AXIS if name in OPS]


def is_spelt(node: Term) -> bool:
    """Whether `spelt` knows a node. NumPy would add the floats of a contraction in an order of its own."""
    is_float_sum = node.op in ("einsum", "tensordot") and node.dtype.is_float
    return (node.op in ARGUMENTS and not is_float_sum) or node.op in ("pad", "gather", "tile", *_BY_AXIS)


def spelt(node: Term, args: list[str], helper: Callable[[str], str]) -> str:
    """The text of a node, from that of its operands. `helper` is told the name of each helper that is used."""
    if node.op == "gather":
        axis, indices = node.axis, args[1:]
        items = [*":" * axis, *indices] if axis >= 0 else ["...", *indices, *":" * (-axis - len(indices))]
        return f"{args[0] if args[0].isidentifier() else f'({args[0]})'}[{', '.join(items)}]"
    if node.op in _BY_AXIS:
        return f"{helper(node.op)}({', '.join(_by_axis(node, args))})"
    if node.op == "tile":
        return f"np.tile({args[0]}, [{', '.join(args[1:])}])"
    if node.op == "pad":
        return f"{helper('pad')}({args[0]}, {args[2]}, {args[3]}, {args[1]}, axis={node.axis})"
    words = ARGUMENTS[node.op](node, args)
    return f"{helper(node.op) if node.op in helpers.TENSORS else f'np.{node.op}'}({', '.join(words)})"


def _by_axis(node: Term, args: list[str]) -> list[str]:
    """What a helper takes: the arrays, then a tuple for each vector, and then any axes."""
    record = OPS[node.op]
    kinds = [param.kind for param in record.signature]
    columns = map(as_tuple, grouped(args[record.arity :], kinds.count("vector")))
    return [*args[: record.arity], *columns, *[f"axis={node.attrs.axis}"] * ("axes" in kinds)]
