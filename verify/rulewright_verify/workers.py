"""Running functions in other processes, under a hard time limit.

A task that hangs or kills its process costs only its own result. Workers are plain subprocesses that never import
`__main__`, so they also start from unguarded scripts, notebooks and daemonic processes, where `multiprocessing` and
the pools built on it cannot. A task's function must be importable by name, and its item and result must pickle.
"""

from __future__ import annotations

import atexit
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, Literal, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from rulewright_verify.workers import _serve; _serve()"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# A task's limit starts once its modules are imported. This bounds the wait for that.
_START_SECONDS = 120.0


@dataclass(frozen=True)
class Lost:
    """Stands for the result of a task that gave none. `interim` is the last value that it passed to `publish`."""

    cause: Literal["timeout", "crash", "error"]
    detail: str
    interim: Any = None
    error: BaseException | None = None


class _Worker:
    def __init__(self, inbox: queue.SimpleQueue[tuple[_Worker, str, bytes]]) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-c", _BOOT, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**_ONE_THREAD, **os.environ},
            # Ctrl-C is for the parent, which then stops its workers.
            start_new_session=True,
        )
        self.deadline = 0.0
        self.interim: bytes | None = None
        threading.Thread(target=self._listen, args=(inbox, self.process.stdout), daemon=True).start()

    def _listen(self, inbox: queue.SimpleQueue[tuple[_Worker, str, bytes]], pipe: IO[bytes]) -> None:
        with pipe, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                kind, payload = pickle.load(pipe)
                inbox.put((self, kind, payload))
        inbox.put((self, "died", b""))

    def send(self, task: bytes) -> None:
        assert self.process.stdin
        self.deadline, self.interim = time.monotonic() + _START_SECONDS, None
        # The listener reports a worker that has died.
        with suppress(OSError):
            pickle.dump(task, self.process.stdin)
            self.process.stdin.flush()

    def stop(self) -> None:
        assert self.process.stdin
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            self.process.stdin.close()

    def lost(self, cause: Literal["timeout", "crash", "error"], detail: str, error: Any = None) -> Lost:
        return Lost(cause, detail, pickle.loads(self.interim) if self.interim else None, error)


class Pool:
    """Up to `jobs` workers, started on demand and kept until `close`. Use it from one thread, one run at a time."""

    def __init__(self, jobs: int = 1) -> None:
        self.jobs = max(1, jobs)
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, int] = {}
        self._inbox: queue.SimpleQueue[tuple[_Worker, str, bytes]] = queue.SimpleQueue()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._abandon()
        while self._idle:
            self._idle.pop().stop()

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], *, timeout: float | None = None
    ) -> Iterator[Result | Lost]:
        """`function` of each item, in order. `timeout` is in seconds, for each item."""
        waiting: dict[int, Result | Lost] = {}
        due = 0
        for at, result in self.completed(function, items, timeout=timeout):
            waiting[at] = result
            while due in waiting:
                yield waiting.pop(due)
                due += 1

    def completed(
        self, function: Callable[[Item], Result], items: Iterable[Item], *, timeout: float | None = None
    ) -> Iterator[tuple[int, Result | Lost]]:
        """Each item's position and result, as it finishes. Items are drawn only as workers come free."""
        self._abandon()
        pending = enumerate(items)
        try:
            while True:
                while len(self._busy) < self.jobs and (task := next(pending, None)):
                    payload = pickle.dumps((function, task[1]))
                    worker = self._free_worker()
                    self._busy[worker] = task[0]
                    worker.send(payload)
                if not self._busy:
                    return
                worker, result = self._next_result(timeout)
                yield self._busy.pop(worker), result
        except (Exception, KeyboardInterrupt):
            self._abandon()
            raise

    def _abandon(self) -> None:
        while self._busy:
            self._busy.popitem()[0].stop()

    def _free_worker(self) -> _Worker:
        while self._idle:
            worker = self._idle.pop()
            if worker.process.poll() is None:
                return worker
            worker.stop()
        return _Worker(self._inbox)

    def _next_result(self, timeout: float | None) -> tuple[_Worker, Any]:
        while True:
            soonest = min(self._busy, key=lambda worker: worker.deadline)
            wait = soonest.deadline - time.monotonic()
            try:
                worker, kind, payload = self._inbox.get(timeout=min(max(wait, 0), 3600))
            except queue.Empty:
                if soonest.deadline > time.monotonic():
                    continue
                soonest.stop()
                return soonest, soonest.lost("timeout", f"it was stopped after {timeout or _START_SECONDS:g} s")
            if worker not in self._busy:
                continue
            if kind == "started":
                worker.deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
            elif kind == "interim":
                worker.interim = payload
            elif kind == "died":
                worker.stop()
                return worker, worker.lost("crash", f"its process died with exit code {worker.process.returncode}")
            else:
                self._idle.append(worker)
                value = pickle.loads(payload)
                return worker, value if kind == "done" else worker.lost("error", *value)


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


# By process id, since a forked child must not talk to its parent's workers.
_spare: dict[int, list[Pool]] = {}


def call(function: Callable[[Item], Result], item: Item, *, timeout: float | None = None) -> Result | Lost:
    """One task, in a worker that is kept for the next call. Any thread may call this."""
    spare = _spare.setdefault(os.getpid(), [])
    try:
        pool = spare.pop()
    except IndexError:
        pool = Pool()
    try:
        [result] = pool.map(function, [item], timeout=timeout)
    finally:
        spare.append(pool)
    return result


@atexit.register
def _close_spare() -> None:
    for pool in _spare.pop(os.getpid(), []):
        pool.close()


_parent: IO[bytes] | None = None


def is_worker() -> bool:
    """Whether this process runs tasks for another, which will stop it if it overruns."""
    return _parent is not None


def publish(value: object) -> None:
    """From inside a task: leave a result to fall back on if the task is lost. Outside a worker it does nothing."""
    _tell("interim", value)


def _tell(kind: str, value: object = None) -> None:
    if _parent is not None:
        message = kind, pickle.dumps(value)
        try:
            pickle.dump(message, _parent)
            _parent.flush()
        except OSError:
            os._exit(0)


def _serve() -> None:
    global _parent
    source, _parent = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    tasks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(source, tasks), daemon=True).start()
    while True:
        try:
            function, item = pickle.loads(tasks.get())
            _tell("started")
            _tell("done", function(item))
        except Exception as error:
            _tell("failed", (f"{type(error).__name__}: {error}", _portable(error)))


def _receive(source: IO[bytes], tasks: queue.SimpleQueue[bytes]) -> None:
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            tasks.put(pickle.load(source))
    # The parent is gone. This thread runs even while the solver is busy, so no orphan is left.
    os._exit(0)


def _portable(error: Exception) -> Exception:
    """The error as the parent can receive it, with its traceback as a note."""
    trace = "".join(traceback.format_exception(error))
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(str(error))
    copy.add_note(trace)
    return copy
