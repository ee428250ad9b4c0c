"""Which values of a torch.fx graph share memory, which are changed in place, and whose memory others can see."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch

from rulewright.export.runtime.fx_calls import CAST_METHODS, FRESH_CALLS, call_of, example_of, is_call

# These return their first operand's memory, whatever its strides.
_VIEWS = {"t", "T", "mT", "transpose", "permute", "slice", "select", "diagonal", "expand", "expand_as", "alias"}
_VIEWS |= {"squeeze", "unsqueeze", "view", "view_as"}
# These do if it is contiguous, and may copy it if not.
_RESHAPES = {"reshape", "reshape_as", "flatten", "ravel", "contiguous"}
_SEES_STRIDES = {"as_strided", "stride", "view_as_complex", "is_contiguous", "data_ptr", "storage_offset"}
# Python's augmented assignments, such as `iadd`.
_AUGMENTED = [name for name in operator.__all__ if name[0] == "i" and hasattr(operator, f"__{name[1:]}__")]
_ASSIGNMENTS = {"setitem", "delitem", "setattr", "__setitem__", *_AUGMENTED, *map("__{}__".format, _AUGMENTED)}
# These act on a tensor's place in autograd's graph, so it matters which tensor they get.
_SEES_AUTOGRAD = {"register_hook", "retain_grad", "backward", "grad", "grad_fn", "requires_grad", "is_leaf"}


def changed_by(node: Any) -> list[Any]:
    """The operands that a node may change in place."""
    if not is_call(node):
        return []
    name, args, kwargs, _ = call_of(node)
    if not name or kwargs.get("out") is not None:
        return list(node.all_input_nodes)
    if any(part in name for part in ("batch_norm", "instance_norm")):
        # The running statistics.
        return list(node.all_input_nodes[1:]) if any(x is True for x in (*args, *kwargs.values())) else []
    is_functional = getattr(node.target, "__module__", "") == "torch.nn.functional"
    in_place = kwargs.get("inplace") or (is_functional and args[-1:] == (True,))
    if in_place or name in _ASSIGNMENTS | _SEES_AUTOGRAD or (name.endswith("_") and not name.endswith("__")):
        is_first = args and isinstance(args[0], torch.fx.Node)
        return [args[0]] if is_first else list(node.all_input_nodes)
    is_mutable = isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
    return list(node.all_input_nodes) if is_mutable or kwargs.get("max_norm") else []


def _converts(node: Any) -> bool | None:
    """Whether a cast copies its operand, which it otherwise returns; None if that is not known."""
    name, args, kwargs, _ = call_of(node)
    if node.target is torch.ops.aten._to_copy.default or kwargs.get("copy") or args[3:4] == (True,):
        return True
    source = getattr(example_of(args[0]), "dtype", None)
    target = getattr(torch, CAST_METHODS[name]) if name in CAST_METHODS else kwargs.get("dtype", args[-1])
    if source is None or not isinstance(target, torch.dtype):
        return None
    return None if source == target and len(args) + len(kwargs) > 2 else source != target


def is_cast(node: Any) -> bool:
    return is_call(node) and call_of(node).name in ("to", *CAST_METHODS)


def is_fresh(node: Any) -> bool:
    """Whether a node certainly gives new memory."""
    if is_cast(node):
        return bool(_converts(node))
    return is_call(node) and call_of(node).name in FRESH_CALLS and not changed_by(node)


def is_view(node: Any) -> bool:
    """Whether a node certainly gives the memory of its first operand, whatever the strides."""
    if is_cast(node):
        return _converts(node) is False
    name, args, _, _ = call_of(node)
    if name == "getitem":
        parts = args[1] if isinstance(args[1], tuple) else (args[1],)
        return all(part is None or part is Ellipsis or type(part) in (int, slice) for part in parts)
    return name in _VIEWS


def is_reshape(node: Any) -> bool:
    return call_of(node).name in _RESHAPES


def views_under(node: Any) -> list[Any]:
    """`node`, what it may be a view of, and so on. The last is fresh, or comes from outside or from unknown code."""
    chain = [node]
    while is_call(node) and node.all_input_nodes and not is_fresh(node) and not changed_by(node):
        name = call_of(node).name
        if not (is_view(node) or is_cast(node) or name in _RESHAPES or name == "values"):
            break
        node = node.all_input_nodes[0]
        chain.append(node)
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
    return is_fresh(node) or is_cast(node) or call_of(node).name in (*_RESHAPES, "view", "squeeze", "unsqueeze")


def is_view_of_sizes(node: Any) -> bool:
    """`view` with a type in place of sizes reads the same bits as something else."""
    given = (*node.args[1:], *node.kwargs.values())
    return not any(
        isinstance(x, torch.dtype) or (isinstance(x, torch.fx.Node) and call_of(x).name == "dtype") for x in given
    )


def _closure(nodes: Iterable[Any], neighbours: Callable[[Any], Iterable[Any]]) -> set[Any]:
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
        nodes = list(graph.nodes)
        written = {node: changed_by(node) for node in nodes}
        shares = {node: written[node] or _may_return(node) for node in nodes}

        def aliases(node: Any) -> list[Any]:
            # A caller may pass one tensor twice, and a module may hold one under two names.
            twins = [] if is_call(node) else graph.find_nodes(op=node.op)
            return [*shares[node], *(user for user in node.users if node in shares[user]), *twins]

        targets = [operand for operands in written.values() for operand in operands]
        self.changed = _closure([*targets, *_changed_by_modules(graph)], aliases)
        self.exposed = _closure([*leaving, *self.changed], shares.__getitem__)
        strided = [operand for node in nodes if self._sees_strides(node) for operand in node.all_input_nodes]
        self.fixed_layout = _closure(strided, lambda node: node.all_input_nodes)

    def _sees_strides(self, node: Any) -> bool:
        name = call_of(node).name
        if name in ("view", "view_as") and not is_view_of_sizes(node):
            return True
        if name in ("view", "view_as", *_RESHAPES) and node in self.exposed:
            # They decide whether it shares memory. A contiguous value is kept so.
            return not is_private(views_under(node)) and not was_contiguous(node.all_input_nodes[0])
        return name in _SEES_STRIDES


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
