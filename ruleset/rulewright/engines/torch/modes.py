"""torch's global modes, such as `no_grad` and autocast: where a graph switches them, and what its caller has set."""

from __future__ import annotations

import textwrap
from typing import Any, NamedTuple

import torch

from rulewright.engines.torch.calls import name_of

_AUTOCAST_IS_ON = "torch._C._is_any_autocast_enabled()"


class Region(NamedTuple):
    """A run of nodes with no switch of modes among them."""

    number: int
    autocast: bool
    inference: bool


def regions_of(graph: Any) -> dict[Any, Region]:
    """The region of each node. A block that turns a mode off is still taken to be inside the one that turned it on."""
    regions, number, entered = {}, 0, dict[Any, str]()
    caller_autocasts = torch._C._is_any_autocast_enabled()
    for node in graph.nodes:
        if _is_switch(node, entered):
            number += 1
            name = getattr(node.target, "__name__", node.target)
            if name.startswith("_exit_"):
                entered.pop(node.args[0], None)
            elif name != "_enter_autocast" or node.args[2:3] != (False,):
                entered[node] = name
        autocast = caller_autocasts or any("autocast" in name for name in entered.values())
        regions[node] = Region(number, autocast, "_enter_inference_mode" in entered.values())
    return regions


def _is_switch(node: Any, entered: dict[Any, str]) -> bool:
    """Whether a call may be there for its effect on torch's state: it takes no tensor, or nothing reads its result."""
    if node.op not in ("call_function", "call_method"):
        return False
    name = name_of(node)
    if not name:
        return not node.users or all(operand in entered for operand in node.all_input_nodes)
    return name in ("__enter__", "__exit__") or (not node.users and not node.all_input_nodes)


class Fallback:
    """Makes a module run its code as it was written, in a call that breaks what the rewriting assumed.

    A graph has no branches, so the test goes into the Python code that fx generates. If other code edits the graph,
    the old code no longer stands for it, and the test is left out.
    """

    def __init__(self, graph: Any) -> None:
        self.earlier = graph._codegen._body_transformer
        self.as_written, self.names = _code_of(graph)
        self.conditions = [_AUTOCAST_IS_ON]
        self.rewritten = ""
        if hasattr(self.earlier, "as_written"):
            # An earlier rewriting, maybe by another exported module, which has a class of its own.
            if self.earlier.rewritten == self.as_written:
                vars(self).update(vars(self.earlier))
            else:
                self.earlier = self.earlier.earlier

    def install(self, graph: Any, conditions: list[str]) -> None:
        self.conditions = [*self.conditions, *conditions]
        self.rewritten, _ = _code_of(graph)
        # The old code may call an operator, such as `abs`, that the new code does not.
        names = [(name, value) for name, value in self.names.items() if getattr(value, "__module__", "") == "_operator"]
        graph._codegen.additional_globals = lambda: names
        graph.on_generate_code(lambda _: self)

    def __deepcopy__(self, memo: Any) -> Fallback:
        return self

    def __call__(self, body: list[str]) -> list[str]:
        if _text_of(body) == self.rewritten:
            # TorchScript skips a block with this head, and could not compile the test.
            test = f"if not torch.jit.is_scripting():\n    if {' or '.join(dict.fromkeys(self.conditions))}:\n"
            body = [test, textwrap.indent(self.as_written, " " * 8) + "\n", *body]
        return self.earlier(body) if self.earlier else body


def _code_of(graph: Any) -> tuple[str, dict[str, Any]]:
    """The body of the function that a graph stands for, and the globals that it needs."""
    body: list[str] = []

    def keep(lines: list[str]) -> list[str]:
        body.extend(lines)
        return lines

    with graph.on_generate_code(lambda _: keep):
        names = graph.python_code("self").globals
    return _text_of(body), names


def _text_of(body: list[str]) -> str:
    return "\n".join(line for line in "".join(body).splitlines() if line and not line.startswith("#"))
