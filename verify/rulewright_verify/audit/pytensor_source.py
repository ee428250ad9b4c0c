"""A program as a PyTensor graph, written with `pytensor.tensor` as a user would."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from rulewright.engines.pytensor import ENGINE
from rulewright.engines.pytensor.writer import PyTensorWriter
from rulewright.engines.terms import DeclinedError
from rulewright.ir.term import variables
from rulewright.ops import NAMED
from rulewright_verify.audit.program import Program, UnsupportedError, array_source, load

IMPORTS = "import numpy as np\nimport pytensor\nimport pytensor.tensor as pt\n"
# Operators that PyTensor lacks.
MISSING = (
    frozenset(op.name for op in NAMED) - ENGINE.operators - ENGINE.written_out - {"tdiv", "tmod", "argsort", "nnz"}
)


class _Name(str):
    """A variable of the script. It is written without quotes, wherever it stands in an argument."""

    def __repr__(self) -> str:
        return str(self)


class _TextWriter(PyTensorWriter):
    """Writes down the calls, and so needs no PyTensor in this process."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def assign(self, text: str, name: str = "") -> _Name:
        # Only a name of one letter and perhaps a digit is sure to be no keyword, and none of the script's own.
        name = name if re.fullmatch(r"[A-Za-z][0-9]?", name) else f"step{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return _Name(name)

    def call(self, function: str, *args: Any, **options: Any) -> _Name:
        words = [array_source(arg) if isinstance(arg, np.ndarray) else repr(arg) for arg in args]
        words += [f"{key}={value!r}" for key, value in options.items() if value is not None and value is not False]
        return self.assign(f"pt.{function}({', '.join(words)})")

    def subscript(self, x: Any, items: tuple[Any, ...]) -> _Name:
        return self.assign(f"{x}[{', '.join(map(_subscript_text, items))}]")


def _subscript_text(item: Any) -> str:
    if not isinstance(item, slice):
        return repr(item)
    return ":".join("" if part is None else str(part) for part in (item.start, item.stop, item.step)).removesuffix(":")


def pytensor_source(program: Program) -> str:
    """Python text that defines `build()`, which returns the inputs and the outputs. It needs `IMPORTS`."""
    writer = _TextWriter()
    for leaf in variables(*program.outputs):
        if leaf.name in program.inputs:
            text = f"pt.tensor({leaf.name!r}, dtype={leaf.dtype.name!r}, shape={leaf.shape})"
        else:
            text = f"pt.constant({array_source(program.constants[leaf.name])})"
        writer.values[leaf] = writer.assign(text, leaf.name)
    try:
        outputs = [writer.value(output) for output in program.outputs]
    except DeclinedError as error:
        raise UnsupportedError(str(error)) from None
    inputs = [writer.values[leaf] for leaf in program.arguments]
    return "\n    ".join(["def build():", *writer.lines, f"return {inputs}, {outputs}"]) + "\n"


def to_pytensor(program: Program) -> tuple[list[Any], list[Any]]:
    """The input variables, named and with static shapes, and the output variables."""
    build = load(IMPORTS + pytensor_source(program))["build"]
    try:
        inputs, outputs = build()
    except (TypeError, ValueError, NotImplementedError) as error:
        raise UnsupportedError(str(error)) from None
    if [output.dtype for output in outputs] != [term.dtype.name for term in program.outputs]:
        raise UnsupportedError("PyTensor gives the result another type")
    return inputs, outputs
