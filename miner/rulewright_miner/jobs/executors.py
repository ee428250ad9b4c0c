"""Where a job's tasks run: in this process, or in workers on this machine."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

from rulewright_verify.workers import Lost, Pool, call

Task: TypeAlias = Callable[[Any], Any]
# A task's position, its result or `Lost`, and the CPU seconds that it took. None is a chance to check the limits.
Outcome: TypeAlias = "tuple[int, Any, float] | None"


def timed(task: Task, item: Any) -> tuple[Any, float]:
    began = time.process_time()
    return task(item), time.process_time() - began


def _outcome(at: int, result: tuple[Any, float] | Lost) -> Outcome:
    if isinstance(result, Lost) and result.error:
        raise result.error
    return (at, result, 0.0) if isinstance(result, Lost) else (at, *result)


class Executor:
    """Runs tasks one after another: here, or in a worker if they may hang."""

    def run(self, task: Task, items: Sequence[Any], timeout: float, may_hang: bool) -> Iterator[Outcome]:
        """The outcome of `task` on each item, in any order."""
        for at, item in enumerate(items):
            yield _outcome(at, call(partial(timed, task), item, timeout=timeout) if may_hang else timed(task, item))

    def close(self) -> None:
        """Stop the workers."""


class LocalWorkers(Executor):
    def __init__(self, workers: int) -> None:
        self._pool = Pool(workers)

    def run(self, task: Task, items: Sequence[Any], timeout: float, may_hang: bool) -> Iterator[Outcome]:
        for at, result in self._pool.completed(partial(timed, task), items, timeout=timeout):
            yield _outcome(at, result)

    def close(self) -> None:
        self._pool.close()
