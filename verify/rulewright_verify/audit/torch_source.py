"""A program as a torch.fx GraphModule, and as the text of a function. Only calling these imports torch."""

from __future__ import annotations

from typing import Any

from rulewright.engines.terms import DeclinedError
from rulewright_verify.audit.program import Program, UnsupportedError, array_nodes, array_source

IMPORTS = "from math import inf, nan\n\nimport numpy as np\nimport torch\n"


def to_fx(program: Program) -> Any:
    """A module that takes the program's arguments in order, and returns a tuple. It has no shapes yet."""
    import torch

    from rulewright.engines.torch.writer import TorchWriter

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


def torch_source(program: Program) -> str:
    """Python text that defines `build()`, which returns a module and the names of its inputs. It needs `IMPORTS`."""
    module = to_fx(program)
    code = module.graph.python_code("self").src.strip().replace("\n", "\n    ")
    buffers = [
        f"module.register_buffer({name!r}, torch.from_numpy({array_source(value.numpy())}))"
        for name, value in module.named_buffers()
    ]
    made = "module = type('Program', (torch.nn.Module,), {'forward': forward})()"
    names = [leaf.name for leaf in program.arguments]
    return "\n    ".join(["def build():", code, made, *buffers, f"return module, {names}"]) + "\n"
