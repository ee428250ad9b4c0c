"""The stand-alone script that shows a difference. It needs the engine, and nothing of rulewright."""

from __future__ import annotations

import inspect
import re

from rulewright.export.result import comment
from rulewright_verify.audit.engines import Engine
from rulewright_verify.audit.judge import Difference
from rulewright_verify.audit.program import Program, array_source

_WHOLE = "differs = [(x.shape, x.dtype) for x in off] != [(x.shape, x.dtype) for x in on]"


def script(engine: Engine, version: str, program: Program, difference: Difference, timeout: float) -> str:
    """Python text that exits with 0 only if the difference is gone."""
    summary = [f"{engine.name} {version}, {difference.kind}: {difference.detail}", f"    {program}"]
    # Python would take `coding: ...` in either of the first two lines for an encoding, so those are ours.
    head = comment("#", "Exits with 1, or dies, while the engine still does this:", "", *summary)
    inputs = "".join(f"    {name!r}: {array_source(value)},\n" for name, value in difference.feed.items())
    main = [
        f"inputs = {{\n{inputs}}}" if inputs else "inputs = {}",
        *([f"faulthandler.dump_traceback_later({timeout!r}, exit=True)"] if difference.symptom == "hung" else []),
        f"off = {engine.compile.__name__}(build(), None)[0](inputs)",
        "print('optimisation off:', *off)",
        f"on = {engine.compile.__name__}(build(), {engine.optimiser.__name__})[0](inputs)",
        "print('optimisation on: ', *on)",
        *_test(difference),
    ]
    blocks = [
        head + "\n" + "import faulthandler\n" * (difference.symptom == "hung") + engine.imports,
        engine.write(program),
        *(_without_annotations(inspect.getsource(function)) for function in (engine.optimiser, engine.compile)),
        "\n".join(main),
    ]
    return "\n\n\n".join(block.rstrip() for block in blocks) + "\n"


def _without_annotations(source: str) -> str:
    return re.sub(r": Any\b| -> \w+(?=:\n)", "", source)


def _test(difference: Difference) -> list[str]:
    if difference.kind == "crash":
        return []
    lines = [_WHOLE]
    if difference.at is not None:
        output, index = difference.at
        lines = [f"a, b = (np.asarray(run[{output}])[{index}] for run in (off, on))", "differs = str(a) != str(b)"]
        if difference.tolerance:
            lines[-1] = f"differs = not abs(a - b) <= {difference.tolerance!r}  # more than rounding explains"
    return [*lines, "print('DIFFERENT' if differs else 'the same')", "raise SystemExit(int(differs))"]
