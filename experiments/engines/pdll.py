"""Whether exported PDLL patterns fire on what JAX lowers, and keep its results and those of near misses."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from experiments.engines.checks import agree, instances_of, near_misses_of
from rulewright.export.pdll import pattern_name
from rulewright.export.pdll.stablehlo import ENGINE
from rulewright.export.result import Claim
from rulewright.export.selection import spec_for
from rulewright.ir.dtypes import dtype_named
from rulewright.rules.policy import Policy, mentions_domain
from rulewright_verify.audit import jax_source
from rulewright_verify.audit.program import Program, UnsupportedError, load

# Debian's has the version in its name.
COMPILER = shutil.which("mlir-pdll") or shutil.which("mlir-pdll-22")
MISSING = [name for name, found in (("mlir-pdll", COMPILER), ("iree-base-compiler", find_spec("iree"))) if not found]
_INSTANCES = 6


def compiled(pdll: str) -> str:
    """The patterns in MLIR's dialect `pdl`."""
    assert COMPILER
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rules.pdll").write_text(pdll, encoding="utf-8")
        return subprocess.check_output([COMPILER, "-x", "mlir", "rules.pdll"], cwd=folder, text=True)


def patterns_of(claim: Claim, patterns: str) -> str:
    """Those of one rule, from the compiled patterns of all."""
    found = re.findall(rf"^  pdl.pattern @{pattern_name(claim)}_\d+ .*?^  }}", patterns, re.M | re.S)
    return re.sub(r" loc\(#loc\d*\)", "", "\n".join(found))


def lowered(function: Callable[..., Any], *args: Any) -> str:
    import jax

    with jax.enable_x64():
        return str(jax.jit(function, keep_unused=True).lower(*args).as_text())


def run_module(module: str, *args: Any) -> list[Any]:
    """The results of a StableHLO module under XLA."""
    import jax
    import numpy as np

    with jax.enable_x64():
        device = jax.devices("cpu")[0]
        executable = device.client.compile_and_load(module, [device])
        return [np.asarray(result) for result in executable.execute([jax.device_put(arg) for arg in args])]


def applied(patterns: str, module: str) -> str | None:
    """The module after the patterns, or None if none fires."""
    from rulewright.export.pdll import driver

    result = driver.rewritten(patterns, module)
    return None if result == driver.rewritten("", module) else result


class _Host:
    def run(self, module: str, program: Program) -> list[Any]:
        return run_module(module, *(program.inputs[leaf.name] for leaf in program.arguments))


def _rewritten(patterns: str, program: Program) -> tuple[str, str] | None:
    try:
        function, names = load(jax_source.IMPORTS + jax_source.jax_source(program))["build"]()
        module = lowered(function, *(program.inputs[name] for name in names))
    except (UnsupportedError, TypeError):
        return None
    result = applied(patterns, module)
    return (module, result) if result else None


def check_patterns(claim: Claim, patterns: str, policy: Policy) -> str:
    """What is wrong with the patterns of one rule; empty if nothing is."""
    types, host = spec_for(claim, "", ENGINE, policy).types, _Host()
    usual = next(name for name in (claim.rule.domain.name, "float32", "int64", *types) if name in types)
    dtype = dtype_named(usual) if mentions_domain(claim.rule) else None
    tries = ((each, _rewritten(patterns, each)) for each in islice(instances_of(claim.rule, dtype), _INSTANCES))
    program, modules = next((pair for pair in tries if pair[1]), (None, None))
    if program is None or modules is None:
        return "it fires on no instance"
    if not agree(host, program, *modules):
        return f"it changes the result of {program}"
    for near in near_misses_of(claim.rule, dtype, 1):
        if (modules := _rewritten(patterns, near)) and not agree(host, near, *modules):
            return f"it changes the result of the near miss ({near.variation}) {near}"
    return ""
