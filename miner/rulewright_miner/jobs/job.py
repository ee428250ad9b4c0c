"""The context in which a search runs: checkpointed stages, work spread over workers, and limits."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import psutil

from rulewright.errors import RulewrightError
from rulewright_miner.jobs.executors import Executor
from rulewright_miner.jobs.store import Store
from rulewright_verify.workers import Lost

T = TypeVar("T")
Item = TypeVar("Item")
# A task may run this far past the time limit, so that the job stops for the limit and not for a lost task.
_GRACE_SECONDS = 0.5


class Step(NamedTuple):
    """`done` of a stage's `total` pieces of work are finished. With no total, `stage` is a remark."""

    stage: str
    done: int = 0
    total: int = 0


Progress: TypeAlias = Callable[[Step], None]


class StoppedError(Exception):
    """The job has reached its limit of time or memory. A search lets it pass."""


class Job:
    """`Job()` runs everything here, with no checkpoints and no limits.

    A search must be deterministic, since resuming runs it again and hands back the recorded results in place of
    computing them. A stage's name is its key, so it is used once; its first word says what kind of work it is, as
    in `prove size 2`. Results are plain data: builtins, fractions, arrays, terms, and our own dataclasses and
    named tuples.
    """

    def __init__(
        self,
        store: Store | None = None,
        executor: Executor | None = None,
        progress: Progress | None = None,
        max_time: float | None = None,
        max_memory: int | None = None,
    ) -> None:
        self._store, self._executor, self._progress = store, executor or Executor(), progress
        self._max_time, self._max_memory = max_time, max_memory
        self._began = time.monotonic()
        self._names: set[str] = set()
        # CPU seconds by kind of work, and how many of them were in tasks that workers can share.
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.shared_seconds: defaultdict[str, float] = defaultdict(float)

    def stage(self, name: str, compute: Callable[[], T]) -> T:
        """The result of `compute()`, run here unless an earlier run recorded it. Do not change the result."""
        self._claim(name)
        if self._store and name in self._store:
            recorded: T = self._store.get(name)
            return recorded
        self.check()
        with self.working(name):
            result = compute()
        if self._store:
            self._store.put(name, result)
        return result

    def map(
        self,
        name: str,
        task: Callable[[Item], T],
        items: Sequence[Item],
        *,
        timeout: float = 600.0,
        lost: Callable[[Item, str], T] | None = None,
        each: Callable[[int, T], None] | None = None,
        may_hang: bool = False,
    ) -> list[T]:
        """`task` on each item, in order, computed by the workers and recorded one by one.

        `task` is a module's function or a `partial` of one. If its worker dies or overruns `timeout` it is tried
        once more; after that `lost(item, reason)` is its result, or without `lost` the job fails. `each(position,
        result)` hears of results as they come, in any order, so that a job that is stopped can keep them. A task that
        `may_hang`, as the solver may, never runs in this process.
        """
        self._claim(name)
        results: dict[int, T] = {}

        def take(at: int, result: T) -> None:
            results[at] = result
            if each:
                each(at, result)
            self.advance(name, len(results), len(items))

        for at in range(len(items)):
            if self._store and f"{name}#{at}" in self._store:
                take(at, self._store.get(f"{name}#{at}"))
        for last_try in (False, True):
            missing = [at for at in range(len(items)) if at not in results]
            for at, result in self._outcomes(name, task, items, missing, timeout, may_hang):
                if isinstance(result, Lost) and not last_try:
                    self.note(f"{name}: task {at + 1} will be tried again, since {result.detail}")
                    continue
                if isinstance(result, Lost):
                    if lost is None:
                        remedy = "give the workers more memory, then run the same command to resume"
                        raise RulewrightError(f"{name}: a task failed twice, since {result.detail}", remedy)
                    result = lost(items[at], result.detail)
                # A loss is recorded too, since the stages after it build on it.
                if self._store:
                    self._store.put(f"{name}#{at}", result)
                take(at, result)
        return [results[at] for at in range(len(items))]

    def _outcomes(
        self,
        name: str,
        task: Callable[[Any], Any],
        items: Sequence[Any],
        missing: list[int],
        timeout: float,
        may_hang: bool,
    ) -> Iterator[tuple[int, Any]]:
        if not missing:
            return
        self.check()
        self.advance(name, len(items) - len(missing), len(items))
        if self._max_time is not None:
            timeout = min(timeout, max(0, self._began + self._max_time - time.monotonic()) + _GRACE_SECONDS)
        for outcome in self._executor.run(task, [items[at] for at in missing], timeout, may_hang):
            if outcome is not None:
                at, result, seconds = outcome
                if isinstance(result, Lost):
                    self.check()
                self.seconds[name.split()[0]] += seconds
                self.shared_seconds[name.split()[0]] += seconds
                yield missing[at], result
            self.check()

    @contextmanager
    def working(self, name: str) -> Iterator[None]:
        """Count the CPU time of a block that is not checkpointed under the first word of `name`."""
        began, counted = time.process_time(), sum(self.seconds.values())
        yield
        self.seconds[name.split()[0]] += max(0, time.process_time() - began - (sum(self.seconds.values()) - counted))

    def _claim(self, name: str) -> None:
        assert name not in self._names, f"two stages are named {name!r}"
        self._names.add(name)

    def advance(self, name: str, done: int, total: int) -> None:
        """Report progress within a stage."""
        if self._progress and total:
            self._progress(Step(name, done, total))

    def note(self, remark: str) -> None:
        if self._progress:
            self._progress(Step(remark))

    def check(self, more_bytes: int = 0) -> None:
        """Raise StoppedError if time is up, or if memory would be with `more_bytes`. Call it in long loops."""
        if self._store:
            self._store.commit_if_due()
        if self._max_time is not None and time.monotonic() - self._began > self._max_time:
            raise StoppedError(f"stopped at the time limit of {self._max_time:g} s")
        if self._max_memory is not None and psutil.Process().memory_info().rss + more_bytes > self._max_memory:
            raise StoppedError(f"stopped at the memory limit of {show_bytes(self._max_memory)}")

    def require(self, terms: float, needed_bytes: float) -> None:
        """Announce the estimate, or refuse the job if this machine cannot hold it and no limit will stop it."""
        estimate = f"about {terms:,.0f} terms" if terms < 1e12 else f"about {terms:.0e} terms"
        estimate += f" and {show_bytes(needed_bytes)} of memory"
        room = min(self._max_memory or _machine_bytes(), _machine_bytes())
        # Under a limit, a job that is not far over it can still finish its smaller sizes.
        if needed_bytes > (min(4 * room, _machine_bytes()) if self._max_memory else room):
            remedy = "lower --size, or use fewer operators, variables or constants"
            raise RulewrightError(f"the search needs {estimate}, and there is {show_bytes(room)}", remedy)
        self.note(f"estimate: {estimate}")


def _machine_bytes() -> int:
    """The memory of this machine, or of the container that we run in."""
    total: int = psutil.virtual_memory().total
    try:
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return total


def show_bytes(count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}" if count < 1e18 else f"{count / scale:.0e} {unit}"
    return f"{count / 1e6:.0f} MB"
