"""A program as the text of a function written with `jax.numpy` and `jax.lax`."""

from __future__ import annotations

from typing import Any

import numpy as np

from rulewright.engines.jax.calls import Call, Value, call
from rulewright.engines.jax.writer import JaxWriter
from rulewright.engines.terms import DeclinedError
from rulewright.ir.term import variables
from rulewright.rewrite.graph import count_uses
from rulewright_verify.audit.program import Program, UnsupportedError, array_source

IMPORTS = "from math import inf\n\nimport jax\nimport numpy as np\n"


def jax_source(program: Program) -> str:
    """Python text that defines `build()`, which returns a function and the names of its inputs. It needs `IMPORTS`."""
    writer = JaxWriter()
    names: dict[Any, str] = {Value(at): f"x{at}" for at in range(len(program.arguments))}
    writer.values = dict(zip(program.arguments, names, strict=True))
    lines = [f"def program({', '.join(names.values())}):"]
    for leaf in variables(*program.outputs):
        if leaf.name in program.constants:
            writer.values[leaf] = call("numpy.asarray", program.constants[leaf.name])
    try:
        outputs = [writer.value(output) for output in program.outputs]
    except DeclinedError as error:
        raise UnsupportedError(str(error)) from None
    for step in count_uses(outputs, lambda value: getattr(value, "operands", ())):
        if isinstance(step, Call):
            names[step] = f"step{len(lines)}"
            words = [*(_text(arg, names) for arg in step.args), *(f"{k}={v!r}" for k, v in step.options.items())]
            lines.append(f"    {names[step]} = jax.{step.function}" + f"({', '.join(words)})" * bool(words))
    lines += [f"    return {_text(outputs, names)}", f"return program, {[leaf.name for leaf in program.arguments]}"]
    return "\n    ".join(["def build():", *lines]) + "\n"


def _text(arg: Any, names: dict[Any, str]) -> str:
    if isinstance(arg, list):
        return f"[{', '.join(_text(part, names) for part in arg)}]"
    if isinstance(arg, Value | Call):
        return names[arg]
    return array_source(arg) if isinstance(arg, np.ndarray) else repr(arg)
