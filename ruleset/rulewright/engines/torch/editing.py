"""Putting new nodes in the place of old ones, so that neither the caller nor autograd sees a difference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from rulewright.engines.terms import DeclinedError
from rulewright.engines.torch.calls import LAYERS, example_of, is_call, name_of
from rulewright.engines.torch.gradients import differences, gradient_test, requires_grad, saves_result
from rulewright.engines.torch.memory import (
    is_fresh,
    is_private,
    is_reshape,
    is_view,
    keeps_contiguous,
    reads_bits,
    views_under,
    was_contiguous,
)
from rulewright.engines.torch.modes import Fallback
from rulewright.engines.torch.reader import TorchReader
from rulewright.engines.torch.writer import TorchWriter
from rulewright.ir.dtypes import FOREIGN
from rulewright.ir.term import Term

# How many of the nodes that a value is computed from are searched for one that says which device to use.
_NEAR = 100


class Editor(TorchWriter):
    """Writes the replacements for a graph that `reader` has read."""

    def __init__(self, module: Any, reader: TorchReader) -> None:
        super().__init__(module, module.graph, reader.constants)
        self.reader, self.memory = reader, reader.memory
        self.regions, self.region = dict(reader.regions), None
        # torch.compile uses a graph only in calls with the recorded modes, strides and need for gradients.
        self.guarded = any("grapharg" in node.meta for node in self.graph.find_nodes(op="placeholder"))
        self.fallback: Fallback | None = None
        # The conditions under which a call must not run the new nodes.
        self.assumed: list[str] = []
        # The copies that may prove needless, each with the views that the old value was.
        self.copies: dict[Any, list[Any]] = {}
        # The old value that each added node was written for.
        self.olds: dict[Any, Any] = {}

    def provide(self, term: Term, value: Any) -> None:
        if self.olds.get(value, value) not in self.memory.changed:
            super().provide(term, value)

    def replacement(self, old: Any, term: Term) -> Any:
        if old in self.memory.fixed_layout:
            raise DeclinedError("a later operator depends on the strides")
        self.fallback = self.fallback or Fallback(self.graph)
        self._move_to(old)
        with self.graph.inserting_before(old):
            new = self.tensor(self.value(term))
            self._check_gradients(old, new)
            result = self._like(old, new) if old in self.memory.exposed else new
        if result in self.added:
            self.olds.setdefault(result, old)
        return result

    def _move_to(self, old: Any) -> None:
        """Get ready to write beside `old`."""
        self.regions.update({node: self.region for node in self.added if node not in self.regions})
        if self.regions[old] != self.region:
            self.region = self.regions[old]
            # Equal values that were computed under other modes are not the same to autograd.
            for term, value in list(self.values.items()):
                if term.op not in ("var", "opaque") and self.regions.get(value) != self.region:
                    del self.values[term]
        near = [old]
        for node in near:
            if self.reader.is_read(node) and len(near) < _NEAR:
                near += [operand for operand in node.all_input_nodes if operand not in near]
        terms = {node: self.reader.terms[node] for node in near if not self.reader.is_read(node)}
        # A scalar may be on the CPU when all else is not.
        ordered = sorted(terms, key=lambda node: not terms[node].shape)
        self.neighbours = {node: terms[node].dtype for node in ordered if terms[node].dtype is not FOREIGN}
        self.device = getattr(example_of(old), "device", None)

    def _check_gradients(self, old: Any, new: Any) -> None:
        def is_inner(node: Any) -> bool:
            is_known = node in self.added or self.reader.is_read(node)
            return is_call(node) and is_known and self.regions.get(node, self.region) == self.region

        lost, gained = differences(old, new, is_inner)
        if lost and not self._assume_no_gradient([old, *gained]):
            raise DeclinedError("a gradient would change", lost)

    def _assume_no_gradient(self, nodes: list[Any]) -> bool:
        """Whether the new nodes can be kept from every call that needs the gradients of these."""
        if any(map(requires_grad, nodes)):
            return False
        if self.guarded or any("is_grad_enabled" in condition for condition in self.assumed):
            return True
        test = gradient_test(self.graph)
        self.assumed += [test] if test else []
        return test is not None

    def _like(self, old: Any, new: Any) -> Any:
        """`new`, sharing memory with just what `old` does."""
        was, now = views_under(old), views_under(new)
        if is_private(was):
            self.copies[copy := self.call("clone", new)] = was
            return copy
        base = was[-1]
        if now[-1] is not base:
            raise DeclinedError("it would not be a view of the same tensor")
        for chain in (was, now):
            for at, node in enumerate(chain[:-1]):
                if not is_view(node) and not (node in was and node in now):
                    self._assume_view(chain[at:])
        is_same_tensor = all(name_of(node) == "to" for node in was[:-1])
        return new if is_same_tensor else self.alias(new)

    def _assume_view(self, chain: list[Any]) -> None:
        """A reshape is a view if its operand is contiguous, which is known only of an input."""
        base = chain[-1]
        is_plain = is_reshape(chain[0]) and all(map(keeps_contiguous, chain[:-1]))
        if not (is_plain and base.op == "placeholder" and was_contiguous(base)):
            raise DeclinedError("it may or may not share memory")
        self.assumed += [] if self.guarded else [f"{base.target}.is_contiguous() is not True"]

    def discard(self) -> None:
        for node in reversed(self.added):
            if node.op == "get_attr":
                delattr(self.module, node.target)
            self.graph.erase_node(node)

    def commit(self, replacements: Sequence[tuple[Any, Any]]) -> None:
        if self.fallback is None:
            return
        self._move_to(replacements[0][0])
        exposed = [node for node in self.reader.nodes if node in self.memory.exposed and was_contiguous(node)]
        contiguous = {node for node in exposed if is_private(views_under(node))}
        for old, new in replacements:
            old.replace_all_uses_with(new)
            if new in self.added:
                new.meta = old.meta | new.meta
        self._erase_dead({*self.added, *dict(replacements)})
        results = dict(replacements)
        for copy, was in self.copies.items():
            if copy.users and not self._is_needed(copy, was):
                results[was[0]] = self._bypass(copy)
        self._keep_strides(set(results.values()), {results.get(node, node) for node in contiguous})
        self.fallback.install(self.graph, self.assumed)

    def _is_needed(self, copy: Any, was: list[Any]) -> bool:
        """Whether the operand of `copy` cannot stand for memory that was the old value's alone."""
        now = views_under(copy.args[0])
        if not is_private(now) or len(now[0].users) > 1 or self.regions[now[-1]] != self.regions[copy]:
            return True
        if _overlaps(now) and not _overlaps(was):
            return True
        # A change in place would spoil the backward pass.
        is_saved = saves_result(now[-1]) and now[-1].target != was[-1].target
        return is_saved and not self._assume_no_gradient([copy])

    def _bypass(self, copy: Any) -> Any:
        [new] = copy.args
        new.meta = copy.meta | new.meta
        copy.replace_all_uses_with(new)
        self.graph.erase_node(copy)
        return new

    def _erase_dead(self, doomed: set[Any]) -> None:
        """Drop those of these nodes that have no users, and those that only they needed and that only give a value."""
        for node in reversed(self.graph.nodes):
            if node.users or node not in doomed:
                continue
            doomed.update(filter(self._may_go, node.all_input_nodes))
            if node.op == "call_module":
                # The fallback calls it, and a copy of a GraphModule has only the attributes that its graph names.
                with self.graph.inserting_before(node):
                    self.graph.get_attr(node.target)
            self.graph.erase_node(node)

    def _may_go(self, node: Any) -> bool:
        term = self.reader.terms.get(node)
        return _only_gives_a_value(node) or (term is not None and term.op == "gather")

    def _keep_strides(self, affected: set[Any], contiguous: set[Any]) -> None:
        """A rewrite may change strides, and that may carry on through any later operator."""
        doubtful: set[Any] = set()
        for node in list(self.graph.nodes):
            operands = node.all_input_nodes
            if affected.intersection(operands):
                affected.add(node)
                _reshape_for_view(node)
            if is_call(node) and (node in affected or node in self.added):
                is_plain = _is_always_contiguous(node) or (keeps_contiguous(node) and doubtful.isdisjoint(operands))
            else:
                is_plain = was_contiguous(node)
            if not is_plain and node in contiguous:
                users = list(node.users)
                with self.graph.inserting_after(node):
                    result = self.call("contiguous", node)
                result.meta = node.meta | result.meta
                node.replace_all_uses_with(result, users.__contains__)
                affected.add(result)
            elif not is_plain:
                doubtful.add(node)


def _only_gives_a_value(node: Any) -> bool:
    name = name_of(node)
    has_state = name in LAYERS and ("batch" in name.lower() or "embedding" in name.lower())
    return (is_fresh(node) and not has_state) or is_view(node) or is_reshape(node) or name == "to"


def _overlaps(chain: list[Any]) -> bool:
    """Whether several elements may have one address, so that they cannot be written to."""
    return any(name_of(node) in ("expand", "expand_as") for node in chain)


def _is_always_contiguous(node: Any) -> bool:
    """New vectors and products of matrices are, whatever their operands."""
    shape = getattr(example_of(node), "shape", None)
    return shape is not None and is_fresh(node) and len(shape) <= (2 if name_of(node) == "matmul" else 1)


def _reshape_for_view(node: Any) -> None:
    """`view` fails on some strides. `reshape` takes any."""
    if name_of(node) in ("view", "view_as") and not reads_bits(node):
        name = name_of(node).replace("view", "reshape")
        node.kwargs = {"shape" if key == "size" else key: given for key, given in node.kwargs.items()}
        node.target = name if node.op == "call_method" else getattr(torch.ops.aten, name).default
