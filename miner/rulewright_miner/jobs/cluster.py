"""Workers of a dask.distributed scheduler."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

from rulewright import __version__
from rulewright.errors import Place, RulewrightError
from rulewright_miner.jobs.executors import Executor, Outcome, Task, timed
from rulewright_verify.workers import Lost

# A scheduler that is still starting gets this long to answer.
_CONNECT_SECONDS = 10
# How often the job's limits are checked while it waits for workers.
_POLL_SECONDS = 0.2
_ONE_AT_A_TIME = threading.Lock()


def release() -> str:
    """What must be the same on every machine for the output to be."""
    import z3

    return f"rulewright {__version__} with z3 {z3.get_version_string()}"


def _work(expected: str, task: Task, item: Any) -> tuple[Any, float]:
    if release() != expected:
        raise RulewrightError(f"a worker has {release()}, not {expected}", "install the same on every machine")
    # z3 and the CPU clock belong to the process, so a worker's threads take turns.
    with _ONE_AT_A_TIME:
        return timed(task, item)


class Cluster(Executor):
    def __init__(self, address: str) -> None:
        self._place = Place(address)
        try:
            from distributed import Client
        except ImportError:
            remedy = 'run `pip install "dask[distributed]"`, or `pip install ".[cluster]"` in a checkout'
            raise RulewrightError("--scheduler needs dask", remedy) from None
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError):
            remedy = "check the address, which `dask scheduler` prints as tcp://HOST:PORT"
            raise RulewrightError("cannot reach the scheduler", remedy, self._place) from None
        self._stuck: set[str] = set()

    def run(self, task: Task, items: Sequence[Any], timeout: float, may_hang: bool) -> Iterator[Outcome]:
        waiting = list(enumerate(items))[::-1]
        running: dict[str, tuple[int, Any, float]] = {}
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        workers: list[str] = []
        counted = 0.0
        while waiting or running:
            if time.monotonic() - counted > 1:
                workers, counted = self._workers(), time.monotonic()
                yield from self._overdue(running, timeout, bool(workers))
            # Little is queued at once, so the time since a task was sent is near the time that it has run.
            while waiting and len(running) < 2 * len(workers):
                at, item = waiting.pop()
                among = {"workers": workers, "allow_other_workers": True} if self._stuck else {}
                future = self._client.submit(_work, release(), task, item, pure=False, **among)
                running[future.key] = at, future, time.monotonic()
                future.add_done_callback(finished.put)
            try:
                future = finished.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                yield None
                continue
            if future.key in running:
                yield running.pop(future.key)[0], *self._result(future)

    def _workers(self) -> list[str]:
        try:
            return sorted(self._client.nthreads().keys() - self._stuck)
        except Exception:
            remedy = "start it again and run the same command to resume"
            raise RulewrightError("the scheduler has gone", remedy, self._place) from None

    def _overdue(self, running: dict[str, tuple[int, Any, float]], timeout: float, staffed: bool) -> Iterator[Outcome]:
        late = [key for key, (_, _, sent) in running.items() if time.monotonic() - sent > 2 * timeout]
        if late and staffed:
            self._stuck |= {worker for worker, keys in self._client.processing().items() if {*keys} & {*late}}
            for key in late:
                at, future, _ = running.pop(key)
                future.cancel()
                yield at, Lost("timeout", f"it was stopped after {timeout:g} s"), 0.0
            if not self._workers():
                self._stuck.clear()

    def _result(self, future: Any) -> tuple[Any, float]:
        from distributed import KilledWorker

        try:
            result, seconds = future.result()
        except (KilledWorker, CancelledError, OSError):
            return Lost("crash", "its worker died"), 0.0
        return result, seconds

    def close(self) -> None:
        self._client.close()
