"""What autograd makes of a rewrite. A rule speaks of values alone, so its two sides may differ in their gradients."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from rulewright.export.runtime.fx_calls import call_of, example_of, is_call

# No gradient flows back through these.
_CUTS = {
    *("lt", "le", "gt", "ge", "eq", "ne", "isnan", "isfinite", "any", "all"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "long", "int", "short", "char", "byte", "bool"),
    *("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "sym_size", "device", "result_type"),
}
# These are smooth wherever they are defined, so equal values mean equal gradients. At a tie or a corner of any other
# operator, autograd makes a choice that depends on the spelling: at 0, `relu` gives 0, `maximum` 1/2 and `clamp` 1.
_SMOOTH = {
    *("add", "sub", "rsub", "mul", "div", "neg", "pow", "square", "reciprocal", "sqrt", "exp", "expm1", "log", "log1p"),
    *("sin", "cos", "tan", "tanh", "erf", "sigmoid", "softplus", "softmax", "sum", "prod", "mean", "var", "cumsum"),
    *("cumprod", "matmul", "outer", "trace", "diag", "diagonal", "diag_embed", "t", "T", "mT", "transpose", "permute"),
    *("reshape", "view", "flatten", "squeeze", "unsqueeze", "expand", "expand_as", "flip", "cat", "pad", "getitem"),
    *("constant_pad_nd", "slice", "select", "values", "to", "float", "double", "half", "bfloat16", "clone"),
}
# The backward pass of these never reads their result, which may therefore be changed in place.
_FORGETS_RESULT = _CUTS | {
    *("add", "sub", "mul", "div", "neg", "abs", "log", "sin", "cos", "sum", "mean", "matmul", "outer", "where"),
    *("cat", "diag", "to", "clone", "linear", "full", "eye", "arange"),
}


def requires_grad(node: Any) -> bool:
    """Whether a gradient was needed when the graph was recorded."""
    return any(getattr(node.meta.get(key), "requires_grad", False) for key in ("example_value", "val", "tensor_meta"))


def saves_result(node: Any) -> bool:
    return _is_differentiable(node) and call_of(node).name not in _FORGETS_RESULT


def flow(root: Any, is_inner: Callable[[Any], bool]) -> tuple[set[Any], Counter[tuple[str, Any]], list[Any]]:
    """Where the gradient of `root` goes: the outer nodes that it reaches, the corners on its way, and all that way."""
    reached, corners, way = set(), Counter[tuple[str, Any]](), []
    pending, seen = [root], {root}
    while pending:
        node = pending.pop()
        if not _is_differentiable(node):
            continue
        if not is_inner(node):
            reached.add(node)
            continue
        way.append(node)
        if has_corner(node):
            corners[call_of(node).name, node.kwargs.get("rounding_mode")] += 1
        operands = node.all_input_nodes
        if call_of(node).name in ("to", "expand_as"):
            operands = operands[:1]
        pending += [operand for operand in operands if operand not in seen]
        seen.update(operands)
    return reached, corners, way


def has_corner(node: Any) -> bool:
    return call_of(node).name not in _SMOOTH or bool(node.kwargs.get("rounding_mode"))


def _is_differentiable(node: Any) -> bool:
    example = example_of(node)
    if isinstance(example, int | torch.SymInt) or (is_call(node) and call_of(node).name in _CUTS):
        return False
    if node.op == "get_attr" and node.target.startswith("_tensor_constant"):
        return bool(example.requires_grad)
    given = (getattr(example, "dtype", None), *node.args, *node.kwargs.values())
    return all(dtype.is_floating_point or dtype.is_complex for dtype in given if isinstance(dtype, torch.dtype))


def gradient_test(graph: Any) -> str | None:
    """Python code that says whether a call needs gradients; None if that cannot be told from outside."""
    inputs = []
    for node in graph.nodes:
        if node.op == "placeholder" and _is_differentiable(node) and node.meta.get("type") not in (int, float, bool):
            inputs.append(node.target.lstrip("*"))
        elif node.op == "get_attr" and node.target.isidentifier() and isinstance(example_of(node), torch.Tensor):
            inputs.append(f"self.{node.target}")
        elif is_call(node) and (call_of(node).name in ("", "requires_grad_") or node.kwargs.get("requires_grad")):
            return None
    tensors = f"[{', '.join(inputs)}] + list(self.parameters()) + list(self.buffers())"
    # What is no tensor may hold one, and a tracer's stand-in does not know.
    return f"torch.is_grad_enabled() and any([getattr(t, 'requires_grad', None) is not False for t in {tensors}])"
