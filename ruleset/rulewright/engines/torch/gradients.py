"""What autograd makes of a rewrite. A rule speaks of values alone, so its two sides may differ in their gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from rulewright.engines.torch.calls import FILLS, QUERIES, RECORDS, call_of, example_of, is_call, name_of
from rulewright.engines.torch.memory import closure, is_reshape, is_view

# No gradient flows back through these.
_CUTS = {
    *QUERIES,
    *FILLS,
    "zeros_like",
    "ones_like",
    "lift_fresh_copy",
    "any",
    "all",
    "logical_and",
    "logical_or",
    "logical_not",
    "argmax",
    "argmin",
}
_CUTS |= {name for name, op in RECORDS.items() if op.result == "bool"}
# These are smooth wherever they are defined, so equal values mean equal gradients. At a tie or a corner of any other
# operator, autograd makes a choice that depends on the spelling: at 0, `relu` gives 0, `maximum` 1/2 and `clamp` 1.
_SMOOTH = {name for name, op in RECORDS.items() if op.ring or op.transcendental or op.accumulates}
_SMOOTH |= {"div", "sqrt", "rsub", "square", "reciprocal", "diag_embed", "diagonal_copy", "to", "clone"}
_SMOOTH |= {f"{name}{count}d" for name in ("conv", "conv_transpose", "avg_pool") for count in (1, 2, 3)}
_SMOOTH |= {"index", "getitem", "index_select", "gather", "take_along_dim", "embedding", "stack", "repeat"}
# torch takes the operand for symmetric, and shares the gradient between its triangles.
_SMOOTH -= {"cholesky"}
# The backward pass of these never reads their result, which may therefore be changed in place.
_FORGETS_RESULT = {name for name, op in RECORDS.items() if op.linear}
_FORGETS_RESULT |= {"mul", "div", "abs", "log", "sin", "cos", "matmul", "outer", "where", "to", "clone", "linear"}
# Which of two values lead back to a node, as bits.
_OLD, _NEW, _BOTH = 0b01, 0b10, 0b11


def requires_grad(node: Any) -> bool:
    """Whether a gradient was needed when the graph was recorded."""
    return any(getattr(node.meta.get(key), "requires_grad", False) for key in ("example_value", "val", "tensor_meta"))


def saves_result(node: Any) -> bool:
    return _is_differentiable(node) and name_of(node) not in _FORGETS_RESULT


def differences(old: Any, new: Any, is_inner: Callable[[Any], bool]) -> tuple[set[Any], list[Any]]:
    """The old nodes whose loss may change a gradient, and the values that only `new` sends one to.

    Both are followed back through the nodes that `is_inner`, the latest first, until their ways meet.
    """
    sides = {old: _OLD, new: _NEW}
    way, doubts, gained = set(), [], []
    while sides:
        side = sides.pop(node := max(sides))
        if side == _BOTH or not _is_differentiable(node):
            continue
        if not is_inner(node):
            doubts.append(node)
            gained += [node] if side == _NEW else []
            continue
        if not _is_smooth(node):
            doubts.append(node)
        if side == _OLD:
            way.add(node)
        for operand in node.all_input_nodes[: 1 if is_view(node) or name_of(node) == "to" else None]:
            sides[operand] = sides.get(operand, 0) | side
    lost = closure(doubts, lambda node: way.intersection(node.users)) & way
    return lost | {old} if doubts else set(), gained


def _is_smooth(node: Any) -> bool:
    # The values of a pair pass here, and the call that made the pair does not.
    return (name_of(node) in _SMOOTH and not node.kwargs.get("rounding_mode")) or is_view(node) or is_reshape(node)


def _is_differentiable(node: Any) -> bool:
    example = example_of(node)
    if isinstance(example, int | torch.SymInt) or name_of(node) in _CUTS:
        return False
    if node.op == "get_attr" and node.target.startswith("_tensor_constant"):
        return bool(example.requires_grad)
    given = [getattr(example, "dtype", None)]
    if is_call(node):
        given += [*call_of(node).args, *node.kwargs.values()]
    return all(dtype.is_floating_point or dtype.is_complex for dtype in given if isinstance(dtype, torch.dtype))


def gradient_test(graph: Any) -> str | None:
    """Python code that says whether a call needs gradients; None if that cannot be told from outside."""
    inputs = []
    for node in graph.nodes:
        if node.op == "placeholder" and _is_differentiable(node) and node.meta.get("type") not in (int, float, bool):
            inputs.append(node.target.lstrip("*"))
        elif node.op == "get_attr" and node.target.isidentifier() and isinstance(example_of(node), torch.Tensor):
            inputs.append(f"self.{node.target}")
        elif is_call(node) and (name_of(node) in ("", "requires_grad_") or node.kwargs.get("requires_grad")):
            return None
    tensors = f"[{', '.join(inputs)}] + list(self.parameters()) + list(self.buffers())"
    # What is no tensor may hold one, and a tracer's stand-in does not know.
    return f"torch.is_grad_enabled() and any([getattr(t, 'requires_grad', None) is not False for t in {tensors}])"
