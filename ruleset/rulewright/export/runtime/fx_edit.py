"""Putting one node of a torch.fx graph in the place of another, so that callers and autograd see no difference."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch

from rulewright.export.runtime.fx_calls import FRESH_CALLS, call_of, example_of, is_call
from rulewright.export.runtime.fx_gradients import flow, gradient_test, has_corner, requires_grad, saves_result
from rulewright.export.runtime.fx_memory import (
    Memory,
    changed_by,
    is_cast,
    is_fresh,
    is_private,
    is_reshape,
    is_view,
    is_view_of_sizes,
    keeps_contiguous,
    views_under,
    was_contiguous,
)
from rulewright.export.runtime.fx_modes import Fallback, regions_of


class UnfaithfulError(Exception):
    """A rewrite gives the right values, but changes something else. `culprits` are old nodes that have to stay."""

    def __init__(self, culprits: Iterable[Any]) -> None:
        self.culprits = set(culprits)


class Editor:
    """`is_read` says which nodes the reader has understood, so that they do nothing but give a value."""

    def __init__(self, module: Any, is_read: Callable[[Any], bool]) -> None:
        self.module, self.graph, self.is_read = module, module.graph, is_read
        self.aten = any(isinstance(node.target, torch._ops.OpOverload) for node in self.graph.nodes)
        # torch.compile uses a graph only in calls with the recorded modes, strides and need for gradients.
        self.guarded = any("grapharg" in node.meta for node in self.graph.find_nodes(op="placeholder"))
        self.fallback, self.gradient_test = Fallback(self.graph), gradient_test(self.graph)
        self.replaced: set[Any] = set()
        self.survey()

    def survey(self) -> None:
        self.regions = regions_of(self.graph)
        self.leaving = {x for x in self.graph.nodes if any(self.crosses(x, user) for user in x.users)}
        self.memory = Memory(self.graph, self.leaving)

    def crosses(self, operand: Any, user: Any) -> bool:
        """Whether a value is returned, or is read under other modes than it was made in."""
        return user.op == "output" or self.regions[operand] != self.regions[user]

    def may_rewrite(self, node: Any) -> bool:
        region, operands = self.regions[node], node.all_input_nodes
        if call_of(node).name in ("getitem", "values") and operands and self._is_tuple(operands[0]):
            if self.crosses(operands[0], node):
                return False
            operands = [*operands, *operands[0].all_input_nodes]
        # Autocast picks types operator by operator. What is read from memory that changes depends on when it is read.
        if region.autocast or changed_by(node) or self.memory.changed.intersection(operands):
            return False
        # Autograd cannot save what was made in inference mode, so the step that copies it has to stay.
        return region.inference or not any(self.regions[base].inference for x in operands for base in views_under(x))

    @staticmethod
    def _is_tuple(node: Any) -> bool:
        return call_of(node).name in ("min", "max", "sort", "cummin", "cummax")

    def replace(self, old: Any, new: Any, added: list[Any]) -> None:
        """Use `new` for `old`, or raise UnfaithfulError and remove the `added` nodes, which `new` is made of."""
        chain = views_under(old)
        is_exposed, was_private = old in self.memory.exposed, is_private(chain)
        try:
            if old in self.memory.fixed_layout:
                raise UnfaithfulError([old])
            assumed = self._same_gradients(old, new, set(added))
            if is_exposed and not was_private:
                assumed += self._same_memory(chain, views_under(new))
        except UnfaithfulError:
            self.discard(added)
            raise
        self.fallback.conditions += assumed
        # A placeholder for the result, so that what `new` shares can be seen once the old nodes have gone.
        with self.graph.inserting_before(old):
            result = self.method("clone" if was_private else "alias", new)
        result.meta, region = dict(old.meta), self.regions[old]
        old_base, overlapped = call_of(chain[-1]).name, _overlaps(chain)
        is_same_tensor = all(map(is_cast, chain[:-1]))
        old.replace_all_uses_with(result)
        self._erase(old)
        if not is_exposed:
            is_needed = False
        elif was_private:
            is_needed = self._needs_copy(result, old_base, overlapped, region, added)
        else:
            is_needed = new not in added and not is_same_tensor
        if is_needed:
            added.append(result)
        else:
            result.replace_all_uses_with(new)
            self.graph.erase_node(result)
            new.meta = old.meta | new.meta if new in added else new.meta
            result = new
        self._inherit(old, result, added, region)

    def discard(self, added: list[Any]) -> None:
        for node in reversed(added):
            self.graph.erase_node(node)

    def method(self, name: str, x: Any) -> Any:
        if self.aten or name == "alias":
            return self.graph.call_function(getattr(torch.ops.aten, name).default, (x,))
        return self.graph.call_method(name, (x,))

    def _inherit(self, old: Any, result: Any, added: list[Any], region: Any) -> None:
        self.replaced.add(result)
        self.regions.update(dict.fromkeys(added, region))
        for group in (self.memory.exposed, self.memory.changed):
            if old in group:
                group.update(views_under(result))
        if old in self.leaving:
            self.leaving.add(result)

    def _same_gradients(self, old: Any, new: Any, added: set[Any]) -> list[str]:
        """The conditions under which a call would get other gradients from `new`."""
        kept = {new, *(operand for node in added for operand in node.all_input_nodes)} - added

        def is_old(node: Any) -> bool:
            is_own = node is old or (node not in kept and node not in self.leaving)
            return is_own and (self.is_read(node) or self._is_tuple(node))

        reached, corners, way = flow(old, is_old)
        new_reached, new_corners, _ = flow(new, added.__contains__)
        if (reached, corners) == (new_reached, new_corners):
            return []
        needless = self._without_gradients([old, *(new_reached - reached)])
        if needless is None:
            lost = reached - new_reached
            culprits = [x for x in way if lost.intersection(x.all_input_nodes) or (has_corner(x) and not lost)]
            raise UnfaithfulError(culprits or [old])
        return needless

    def _without_gradients(self, nodes: list[Any]) -> list[str] | None:
        """The conditions under which a call may need these nodes' gradients; None if any call may."""
        if any(map(requires_grad, nodes)):
            return None
        if self.guarded:
            return []
        return [self.gradient_test] if self.gradient_test else None

    def _same_memory(self, old: list[Any], new: list[Any]) -> list[str]:
        """The conditions under which two chains of views would not both share the memory of one base."""
        base, assumed = old[-1], []
        if new[-1] is not base:
            raise UnfaithfulError(old[:1])
        for chain in (old, new):
            for at, node in enumerate(chain[:-1]):
                if is_view(node) or (node in old and node in new):
                    continue
                is_known = base.op == "placeholder" and was_contiguous(base)
                if not (is_known and is_reshape(node) and all(map(keeps_contiguous, chain[at:-1]))):
                    raise UnfaithfulError(old[:1])
                assumed += [] if self.guarded else [f"{base.target}.is_contiguous() is not True"]
        return assumed

    def _needs_copy(self, copy: Any, old_base: str, overlapped: bool, region: Any, added: list[Any]) -> bool:
        """Whether the operand of `copy` cannot stand for memory that was the old value's alone."""
        chain = views_under(copy.args[0])
        base = chain[-1]
        if not is_private(chain) or len(chain[0].users) > 1 or (_overlaps(chain) and not overlapped):
            return True
        if base not in added and self.regions[base] != region:
            return True
        if call_of(base).name == old_base or not saves_result(base):
            return False
        # A change in place would spoil the backward pass.
        assumed = self._without_gradients([copy])
        self.fallback.conditions += assumed or []
        return assumed is None

    def _erase(self, first: Any) -> None:
        """Drop a node, and those that only it needed and that do nothing but give a value."""
        pending = [first]
        while pending:
            node = pending.pop()
            operands = node.all_input_nodes
            if node.op == "call_module":
                # The fallback calls it, and a copy of a GraphModule has only the attributes that its graph names.
                with self.graph.inserting_before(node):
                    self.graph.get_attr(node.target)
            self.graph.erase_node(node)
            pending += [x for x in operands if not x.users and is_call(x) and self._is_pure(x)]

    def _is_pure(self, node: Any) -> bool:
        name = call_of(node).name
        has_state = "batch" in name.lower() or "embedding" in name.lower()
        return (self.is_read(node) or name in FRESH_CALLS or name == "getitem") and not (has_state or changed_by(node))

    def finish(self) -> None:
        """A rewrite may change strides, and that may carry on through any later operator."""
        self.survey()
        affected, doubtful = set[Any](), set[Any]()
        for node in list(self.graph.nodes):
            operands = node.all_input_nodes
            is_affected = node in self.replaced or affected.intersection(operands)
            if is_call(node) and (is_affected or example_of(node) is None):
                is_plain = keeps_contiguous(node) and not doubtful.intersection(operands)
            else:
                is_plain = was_contiguous(node)
            is_plain = is_plain or _is_plain_anyway(node)
            if is_affected and is_call(node):
                affected.add(node)
                _reshape_for_view(node)
                if not is_plain and node in self.memory.exposed and was_contiguous(node):
                    is_plain = self._make_contiguous(node, affected)
            elif is_affected:
                affected.add(node)
            if not is_plain:
                doubtful.add(node)
        self.fallback.install(self.graph)
        self.module.recompile()

    def _make_contiguous(self, node: Any, affected: set[Any]) -> bool:
        if not is_private(views_under(node)):
            return False
        with self.graph.inserting_after(node):
            result = self.method("contiguous", node)
        result.meta = dict(node.meta)
        node.replace_all_uses_with(result, lambda user: user is not result)
        affected.add(result)
        return True


def _overlaps(chain: list[Any]) -> bool:
    """Whether several elements may have one address, so that they cannot be written to."""
    return any(call_of(node).name in ("expand", "expand_as") for node in chain)


def _is_plain_anyway(node: Any) -> bool:
    """New vectors and products of matrices are contiguous, whatever their operands are."""
    shape = getattr(example_of(node), "shape", None)
    return shape is not None and is_fresh(node) and len(shape) <= (2 if call_of(node).name == "matmul" else 1)


def _reshape_for_view(node: Any) -> None:
    """`view` fails on some strides. `reshape` takes any."""
    name = call_of(node).name
    if name in ("view", "view_as") and is_view_of_sizes(node):
        name = name.replace("view", "reshape")
        node.kwargs = {"shape" if key == "size" else key: given for key, given in node.kwargs.items()}
        node.target = name if node.op == "call_method" else getattr(torch.ops.aten, name).default
