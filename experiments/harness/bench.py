"""What a benchmark is given: its settings, and the means to measure and record."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from experiments.harness import environment, tables
from experiments.harness.agreement import check_agreement
from experiments.harness.memory import peak_bytes
from experiments.harness.timing import CLOCKS, Clock, Timing, finished, interleave

T = TypeVar("T")
_RELATIONS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq}


@dataclass
class Bench:
    """One run of one benchmark. Nothing is written until `save`, so a run that fails leaves the old results."""

    name: str
    quick: bool = False
    yardsticks: Path | None = None
    clock: Clock = "wall"
    rows: defaultdict[str, list[dict[str, object]]] = field(default_factory=lambda: defaultdict(list))

    def pick(self, full: T, *, quick: T) -> T:
        """A size, a count or a list of cases, by the kind of run."""
        return quick if self.quick else full

    def rng(self, stream: int = 0) -> np.random.Generator:
        """A generator that gives the same numbers on every call and every run."""
        return np.random.default_rng([environment.SEED, stream])

    def peer(self, module: str) -> Any:
        """The imported module, or None after recording that it is skipped."""
        try:
            return import_module(module)
        except ImportError:
            self.skip(module, "not installed")
            return None

    def yardstick(self, relative: str = "") -> Path | None:
        """A path under the `--yardsticks` folder, or None after recording that it is skipped."""
        if self.yardsticks and (self.yardsticks / relative).exists():
            return self.yardsticks / relative
        self.skip(f"yardsticks/{relative}", "not found" if self.yardsticks else "no --yardsticks folder was given")
        return None

    def skip(self, what: str, why: str) -> None:
        if {"what": what, "why": why} not in self.rows["skipped"]:
            self.rows["skipped"].append({"what": what, "why": why})
            print(f"  skipped {what}: {why}", flush=True)

    def record(self, table: str, /, **row: object) -> None:
        """Add one observation to `NAME.TABLE.csv`."""
        if table in tables.SHARED:
            raise ValueError(f"`{table}` is the harness's own table; choose another name")
        self.rows[table].append(row)

    def once(self, call: Callable[[], T], *, clock: Clock | None = None) -> tuple[T, float]:
        """The result and the seconds of a call that cannot be repeated, such as a first compilation."""
        now = CLOCKS[clock or self.clock]
        start = now()
        return finished(call()), now() - start

    def compare(
        self,
        contenders: Mapping[str, Callable[[], Any]],
        /,
        *,
        table: str = "times",
        agree: bool | Callable[[Any], Any] = True,
        tolerance: float | None = None,
        clock: Clock | None = None,
        seconds: float | None = None,
        repeats: int | None = None,
        memory: bool = False,
        **labels: object,
    ) -> dict[str, Timing]:
        """Call each contender to warm it up, check that all agree with the first, time them, and record a row each.

        `agree` may be a function that makes a result comparable, or False where results are not meant to agree.
        Timing goes on for `repeats` rounds, and then until `seconds` are spent. `labels` become columns.
        """
        results = {name: finished(call()) for name, call in contenders.items()}
        if agree:
            comparable = {name: agree(each) for name, each in results.items()} if callable(agree) else results
            check_agreement(comparable, tolerance)
            del comparable
        del results
        clock = clock or self.clock
        seconds = self.pick(0.25, quick=0.02) * len(contenders) if seconds is None else seconds
        timings = interleave(contenders, clock=clock, seconds=seconds, repeats=repeats or self.pick(7, quick=3))
        for name, timing in timings.items():
            peak = {"peak_bytes": peak_bytes(contenders[name])} if memory else {}
            self.record(table, **labels, contender=name, **timing.columns(), clock=clock, **peak)
        medians = ", ".join(f"{name} {timing.median * 1e3:.4g} ms" for name, timing in timings.items())
        print(f"  {' '.join(map(str, labels.values())) or table}: {medians}", flush=True)
        return timings

    def target(
        self,
        figure: str,
        measured: float | None,
        *,
        at_most: float | None = None,
        at_least: float | None = None,
        equals: float | None = None,
        unit: str = "",
    ) -> bool:
        """Record and print a figure beside its one bound, and say if it is met. None stands for not measured."""
        bounds = {"<=": at_most, ">=": at_least, "==": equals}
        ((relation, bound),) = ((relation, bound) for relation, bound in bounds.items() if bound is not None)
        met = None if measured is None else bool(_RELATIONS[relation](measured, bound))
        row = {"figure": figure, "measured": measured, "relation": relation, "target": bound, "unit": unit, "met": met}
        self.rows["targets"].append(dict(row))
        status = {True: "met", False: "MISSED", None: "not measured"}[met]
        shown = f"{tables.cell(measured)} {unit}".strip()
        print(f"  [{status}] {figure}: {shown} (target {relation} {tables.cell(bound)})", flush=True)
        return bool(met)

    def save(self, folder: Path) -> None:
        facts = {"mode": self.pick("full", quick="quick"), **environment.describe()}
        self.rows["environment"] = [{"key": key, "value": value} for key, value in facts.items()]
        tables.save(self.name, self.rows, folder, [self.yardsticks] if self.yardsticks else [])
