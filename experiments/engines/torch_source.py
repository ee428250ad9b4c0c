"""A program as a torch.fx GraphModule."""

from __future__ import annotations

from typing import Any

import torch

from rulewright.engines.terms import DeclinedError
from rulewright.engines.torch.writer import TorchWriter
from rulewright_verify.audit.program import Program, UnsupportedError, array_nodes


def to_fx(program: Program) -> Any:
    """A module that takes the program's arguments in order, and returns a tuple. It has no shapes yet."""
    root, graph = torch.nn.Module(), torch.fx.Graph()
    writer = TorchWriter(root, graph)
    writer.values = {leaf: graph.placeholder(f"x{at}") for at, leaf in enumerate(program.arguments)}
    try:
        for leaf in array_nodes(*program.outputs):
            if leaf.op == "var" and leaf.name in program.constants:
                writer.values[leaf] = writer.constant(program.constants[leaf.name], leaf.dtype)
        graph.output(tuple(writer.tensor(writer.value(output)) for output in program.outputs))
    except DeclinedError as error:
        raise UnsupportedError(str(error)) from None
    return torch.fx.GraphModule(root, graph)
