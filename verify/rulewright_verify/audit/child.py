"""Running an engine in a child process, so that its crash or hang is an outcome like any other."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rulewright.errors import RulewrightError
from rulewright_verify.audit.engines import Engine
from rulewright_verify.audit.program import Values, load
from rulewright_verify.workers import Lost, Pool

Outputs: TypeAlias = list[NDArray[Any]]
Step: TypeAlias = tuple[str, tuple[object, ...]]
_Task: TypeAlias = tuple[Engine, str, Sequence[Values], bool]
# The first import of an engine may compile some of it.
_IMPORT_SECONDS = 600
# Some engines put a whole graph in the first line of an error.
_MESSAGE_CHARACTERS = 300
# Steps that compute nothing.
_FREE = frozenset({"Identity", "Constant", "DeepCopyOp", "ViewOp", "SpecifyShape"})


@dataclass(frozen=True)
class Failure:
    """The engine raised an exception, its process died, or it ran out of time."""

    how: Literal["raised", "died", "hung"]
    message: str


@dataclass(frozen=True)
class Run:
    """The outputs for each set of inputs, and the graph that ran: each step's name, and what it reads."""

    results: list[Outputs | Failure]
    steps: tuple[Step, ...]


class Child:
    """One engine in one process, which is replaced when it dies."""

    def __init__(self, engine: Engine, timeout: float) -> None:
        self.engine = engine
        self.timeout = timeout
        self._pool = Pool()
        self._ready = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.close()

    def run(self, source: str, feeds: Sequence[Values], optimise: bool) -> Run | Failure:
        """Build the program in `source`, compile it and call it on each feed."""
        result = self._attempt((self.engine, source, feeds, optimise))
        # A busy machine can look like a hang, but seldom twice.
        hung = isinstance(result, Failure) and result.how == "hung"
        return self._attempt((self.engine, source, feeds, optimise)) if hung else result

    def _attempt(self, task: _Task) -> Run | Failure:
        if not self._ready:
            self._start()
        [result] = self._pool.map(_run, [task], timeout=self.timeout)
        if not isinstance(result, Lost):
            return result
        self._ready = False
        return Failure("hung" if result.cause == "timeout" else "died", result.detail)

    def _start(self) -> None:
        """Importing an engine is slow, and must not count against a program's time."""
        [lost] = self._pool.map(_import, [self.engine], timeout=_IMPORT_SECONDS)
        if lost:
            remedy = f"run `python -m pip install --upgrade {' '.join(self.engine.packages)}`"
            raise RulewrightError(f"{self.engine.name} is installed but cannot be loaded: {lost.detail}", remedy)
        self._ready = True


def _silence() -> None:
    """Engines print warnings, some of them from C++."""
    warnings.simplefilter("ignore")
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(nowhere, stream)


def _raised(error: BaseException) -> Failure:
    while error.__cause__:
        error = error.__cause__
    first_line = next(iter(str(error).strip().splitlines()), "")
    return Failure("raised", f"{type(error).__name__}: {first_line}"[:_MESSAGE_CHARACTERS])


def _import(engine: Engine) -> None:
    _silence()
    for package in engine.packages:
        import_module(package)
    load(engine.imports)


def _run(task: _Task) -> Run | Failure:
    engine, source, feeds, optimise = task
    try:
        built = load(engine.imports + source)["build"]()
        call, steps = engine.compile(built, engine.optimiser if optimise else None)
    except (Exception, SystemExit) as error:
        return _raised(error)
    results: list[Outputs | Failure] = []
    for feed in feeds:
        try:
            results.append([np.array(output) for output in call({name: x.copy() for name, x in feed.items()})])
        except Exception as error:
            results.append(_raised(error))
    return Run(results, _numbered(steps, feeds[0]))


def _numbered(steps: Sequence[tuple[str, list[object], list[object]]], inputs: Values) -> tuple[Step, ...]:
    """The steps with the engine's own names left out, so that two graphs can be compared."""
    known: dict[object, object] = {name: name for name in inputs}
    numbered: list[Step] = []
    for name, reads, writes in steps:
        operands = tuple(known.get(value) for value in reads)
        if name in _FREE:
            known.update(dict.fromkeys(writes, operands[0] if operands else None))
        else:
            known.update(dict.fromkeys(writes, len(numbered)))
            numbered.append((name, operands))
    return tuple(numbered)
