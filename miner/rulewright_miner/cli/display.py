"""Showing a job's progress: a bar with an estimate on a terminal, plain lines in a log."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rulewright_miner.jobs.job import Progress, Step

# A log gets a line about a running stage this often.
_LOG_SECONDS = 10.0


class _Log:
    def __init__(self) -> None:
        self._began = self._printed = self._stage_began = time.monotonic()
        self._first = Step("")

    def __call__(self, step: Step) -> None:
        now = time.monotonic()
        if step.total and step.stage != self._first.stage:
            self._first, self._stage_began = step, now
        elif step.total and now - self._printed < _LOG_SECONDS:
            return
        line = f"{step.stage}: {step.done} of {step.total}" if step.total else step.stage
        if step.done > self._first.done:
            left = (now - self._stage_began) * (step.total - step.done) / (step.done - self._first.done)
            line += f", about {left:.0f} s left"
        print(f"[{now - self._began:7.1f} s] {line}", file=sys.stderr, flush=True)
        self._printed = now


@contextmanager
def display() -> Iterator[Progress]:
    """A listener that shows steps on standard error."""
    if not sys.stderr.isatty():
        yield _Log()
        return
    from rich import progress as rich
    from rich.console import Console

    columns = rich.TextColumn("{task.description}"), rich.BarColumn(), rich.MofNCompleteColumn()
    with rich.Progress(*columns, rich.TimeRemainingColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=None)

        def show(step: Step) -> None:
            if not step.total:
                bar.console.print(step.stage, markup=False, highlight=False)
            elif step.stage != bar.tasks[0].description:
                bar.reset(task, description=step.stage, total=step.total, completed=step.done)
            else:
                bar.update(task, total=step.total, completed=step.done)

        yield show
