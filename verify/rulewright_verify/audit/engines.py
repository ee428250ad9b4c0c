"""The optimisers that can be audited."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from rulewright.errors import RulewrightError
from rulewright_verify.audit import drivers, jax_source, onnx_source, pytensor_source, torch_source
from rulewright_verify.audit.program import Program


@dataclass(frozen=True)
class Engine:
    """`write` gives the text of `build()`. `compile(build(), optimiser)` turns optimisation on, and None leaves it off.

    `programs` is how many it is given by default. Where `compile` takes a quicker way than users do,
    `usual` takes theirs, and each grave finding is tried with it too.
    """

    name: str
    packages: tuple[str, ...]
    imports: str
    write: Callable[[Program], str]
    compile: Callable[[Any, Any], Any]
    optimiser: Callable[..., Any]
    programs: int
    usual: Callable[[Any, Any], Any] | None = None

    def version(self) -> str:
        """The installed version. If a package is missing, the error has the command that installs it."""
        missing = [package for package in self.packages if find_spec(package) is None]
        if missing:
            problem = f"auditing {self.name} needs what is not installed: {', '.join(missing)}"
            raise RulewrightError(problem, f"run `python -m pip install {' '.join(missing)}`")
        # A build for other hardware has a distribution name of its own, such as onnxruntime-gpu.
        try:
            return metadata.version(self.packages[0])
        except metadata.PackageNotFoundError:
            return next(map(metadata.version, metadata.packages_distributions().get(self.packages[0], ())), "unknown")


def _onnx(name: str, compile: Callable[[Any, Any], Any], optimiser: Callable[..., Any], programs: int) -> Engine:
    packages = tuple(dict.fromkeys((name, "onnx", "onnxruntime")))
    return Engine(name, packages, onnx_source.IMPORTS, onnx_source.onnx_source, compile, optimiser, programs)


ENGINES = {
    engine.name: engine
    for engine in (
        _onnx("onnxscript", drivers.compile_onnx, drivers.optimise_with_onnxscript, 4500),
        _onnx("onnxruntime", drivers.compile_onnxruntime, drivers.all_onnxruntime_optimisations, 5000),
        _onnx("onnxsim", drivers.compile_onnx, drivers.optimise_with_onnxsim, 2500),
        _onnx("onnxslim", drivers.compile_onnx, drivers.optimise_with_onnxslim, 4000),
        Engine(
            "pytensor",
            ("pytensor",),
            pytensor_source.IMPORTS,
            pytensor_source.pytensor_source,
            drivers.compile_pytensor,
            drivers.default_pytensor_rewrites,
            1500,
            drivers.compile_pytensor_with_its_default_linker,
        ),
        Engine(
            "xla", ("jax",), jax_source.IMPORTS, jax_source.jax_source, drivers.compile_jax, drivers.jit_with_xla, 900
        ),
        Engine(
            "inductor",
            ("torch",),
            torch_source.IMPORTS,
            torch_source.torch_source,
            drivers.compile_torch,
            drivers.default_inductor_options,
            500,
            drivers.compile_torch_to_machine_code,
        ),
    )
}
