"""Which values of a torch.fx graph share memory, which are changed in place, and whose memory others can see."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch

from rulewright.engines.torch.calls import FILLS, LAYERS, QUERIES, RECORDS, call_of, example_of, is_call, name_of

# These never return their operands' memory. Any other call may.
_FRESH = {
    *(name for name, op in RECORDS.items() if not (op.moves and op.family == "structure") and name != "to"),
    *("tile", "repeat", "repeat_interleave", "index_select", "index_copy", "take_along_dim"),
    *(
        "conv_transpose1d",
        "conv_transpose2d",
        "conv_transpose3d",
        "max_pool1d",
        "max_pool3d",
        "avg_pool1d",
        "avg_pool3d",
    ),
    *("max_pool2d_with_indices", "max_pool3d_with_indices"),
    *(LAYERS | QUERIES | FILLS),
    *("min", "max", "flip", "stack", "clone", "square", "reciprocal", "rsqrt", "rsub", "clamp_min", "clamp_max"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "diag_embed", "lift_fresh_copy"),
    *("cat", "constant_pad_nd", "diagonal_copy"),
}
# These return their first operand's memory, whatever its strides.
_VIEWS = {"t", "mT", "transpose", "permute", "slice", "select", "diagonal", "expand", "expand_as", "alias"}
_VIEWS |= {"squeeze", "unsqueeze", "view", "view_as"}
# These do if it is contiguous, and may copy it if not.
_RESHAPES = {"reshape", "reshape_as", "flatten", "ravel", "contiguous"}
_SEES_STRIDES = {"as_strided", "stride", "view_as_complex", "is_contiguous", "data_ptr", "storage_offset"}
# Python's augmented assignments, such as `iadd`.
_AUGMENTED = [name for name in operator.__all__ if name[0] == "i" and hasattr(operator, f"__{name[1:]}__")]
_IN_PLACE = {"setitem", "delitem", "setattr", "__setitem__", *_AUGMENTED, *map("__{}__".format, _AUGMENTED)}
# These act on a tensor's place in autograd's graph, so it matters as much which tensor they get.
_IN_PLACE |= {"register_hook", "retain_grad", "backward", "grad", "grad_fn", "requires_grad", "is_leaf"}


def changed_by(node: Any) -> list[Any]:
    """The operands that a node may change in place."""
    if not is_call(node):
        return []
    (name, args, kwargs), operands = call_of(node), list(node.all_input_nodes)
    if not name or kwargs.get("out") is not None or kwargs.get("max_norm"):
        return operands
    if "batch_norm" in name or "instance_norm" in name:
        # In training, these update their running statistics.
        return operands[1:] if any(x is True for x in (*args, *kwargs.values())) else []
    is_functional = getattr(node.target, "__module__", "") == "torch.nn.functional"
    in_place = kwargs.get("inplace") or (is_functional and args[-1:] == (True,))
    if in_place or name in _IN_PLACE or (name.endswith("_") and not name.endswith("__")):
        return [args[0]] if args and isinstance(args[0], torch.fx.Node) else operands
    return operands if isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable else []


def _copies(cast: Any) -> bool | None:
    """Whether `to` copies its operand, which it otherwise returns; None if that is not known."""
    _, args, kwargs = call_of(cast)
    if kwargs.get("copy") or (len(args) == 4 and args[3] is True and isinstance(args[1], torch.dtype)):
        return True
    source, target = getattr(example_of(cast.all_input_nodes[0]), "dtype", None), kwargs.get("dtype", args[-1])
    if source is None or not isinstance(target, torch.dtype) or len(args) + len(kwargs) > 2:
        return None
    return bool(source != target)


def is_fresh(node: Any) -> bool:
    """Whether a node certainly gives new memory."""
    name = name_of(node)
    if name == "getitem":
        # An array of positions makes a copy, where a scalar makes a view.
        return any(len(getattr(example_of(index), "shape", ())) for index in node.all_input_nodes[1:])
    if name == "einsum":
        # Of one operand it may give a view.
        return "," in str(node.args[0])
    return bool(_copies(node)) if name == "to" else name in _FRESH and not changed_by(node)


def is_view(node: Any) -> bool:
    """Whether a node certainly gives the memory of its first operand, whatever the strides."""
    name = name_of(node)
    if name == "getitem":
        parts = node.args[1] if isinstance(node.args[1], tuple) else node.args[1:]
        return all(part is None or part is Ellipsis or type(part) in (int, slice) for part in parts)
    return _copies(node) is False if name == "to" else name in _VIEWS or name.endswith(".values")


def is_reshape(node: Any) -> bool:
    return name_of(node) in _RESHAPES


def reads_bits(node: Any) -> bool:
    """`view` with a type in place of sizes reads the same bits as something else."""
    given = (*node.args[1:], *node.kwargs.values()) if name_of(node) == "view" else ()
    return any(isinstance(x, torch.dtype) or (isinstance(x, torch.fx.Node) and name_of(x) == "dtype") for x in given)


def views_under(node: Any) -> list[Any]:
    """`node`, what it may be a view of, and so on. The last is fresh, or comes from outside or from unknown code."""
    chain = [node]
    while is_view(node) or is_reshape(node) or (name_of(node) == "to" and not is_fresh(node)):
        chain.append(node := node.all_input_nodes[0])
    return chain


def is_private(chain: list[Any]) -> bool:
    """Whether the memory of these views can be reached only through the first."""
    return is_fresh(chain[-1]) and all(len(node.users) == 1 for node in chain[1:])


def was_contiguous(node: Any) -> bool:
    """What the graph records. Symbolic strides are compared as they are written, which adds no guard."""
    example = example_of(node)
    if not hasattr(example, "stride") or getattr(example, "layout", torch.strided) != torch.strided:
        return False
    strides, expected = example.stride() if callable(example.stride) else example.stride, 1
    for size, stride in zip(reversed(example.shape), reversed(strides), strict=True):
        if str(size) != "1" and str(stride) != str(expected):
            return False
        expected *= size
    return True


def keeps_contiguous(node: Any) -> bool:
    """Whether the result is contiguous if the operands are."""
    if name_of(node) in ("inv", "solve", "cholesky", "einsum"):
        return False
    return is_fresh(node) or name_of(node) in (*_RESHAPES, "to", "view", "squeeze", "unsqueeze")


def closure(nodes: Iterable[Any], neighbours: Callable[[Any], Iterable[Any]]) -> set[Any]:
    found = set(nodes)
    pending = list(found)
    while pending:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending += new
    return found


class Memory:
    """`changed` are the values whose memory may be written to. `exposed` are those whose memory is seen other than by
    reading it: they are changed, or are among `leaving`, or such a value may be a view of them. `fixed_layout` are
    those on whose strides a later result may depend.
    """

    def __init__(self, graph: Any, leaving: Iterable[Any]) -> None:
        written = {node: changed_by(node) for node in graph.nodes}
        shares = {node: written[node] or _may_return(node) for node in graph.nodes}

        def aliases(node: Any) -> list[Any]:
            # A caller may pass one tensor twice, and a module may hold one under two names.
            twins = [] if is_call(node) else graph.find_nodes(op=node.op, sort=False)
            return [*shares[node], *(user for user in node.users if node in shares[user]), *twins]

        targets = [operand for operands in written.values() for operand in operands]
        self.changed = closure([*targets, *_changed_by_modules(graph)], aliases)
        self.exposed = closure([*leaving, *self.changed], shares.__getitem__)
        strided = [operand for node in graph.nodes if self._sees_strides(node) for operand in node.all_input_nodes]
        self.fixed_layout = closure(strided, lambda node: node.all_input_nodes)

    def _sees_strides(self, node: Any) -> bool:
        name = name_of(node)
        if name in ("view", "view_as", *_RESHAPES) and node in self.exposed:
            # The strides decide whether it shares memory. A contiguous value is kept so.
            return not is_private(views_under(node)) and not was_contiguous(node.all_input_nodes[0])
        return name in _SEES_STRIDES or reads_bits(node)


def _may_return(node: Any) -> list[Any]:
    """The operands whose memory a node may return."""
    if not is_call(node) or is_fresh(node):
        return []
    return list(node.all_input_nodes[:1] if is_view(node) or is_reshape(node) else node.all_input_nodes)


def _changed_by_modules(graph: Any) -> list[Any]:
    """Attributes that a submodule may update when it is called, as BatchNorm does its statistics."""
    called = tuple(f"{node.target}." for node in graph.find_nodes(op="call_module"))
    owned = [node for node in graph.find_nodes(op="get_attr") if node.target.startswith(called)]
    return [node for node in owned if not isinstance(example_of(node), torch.nn.Parameter)]
