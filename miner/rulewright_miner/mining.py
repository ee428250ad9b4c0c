"""One mining run, from a spec to the files."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from rulewright import __version__
from rulewright.errors import Place, RulewrightError
from rulewright.files import read_text, write_text
from rulewright.rules.lock import Lock, lock_path, read_lock
from rulewright.rules.ruleset import Ruleset
from rulewright.rules.store import LockedRuleset, load, row_of, save
from rulewright.tabular import Tabular
from rulewright_miner.engine.ledger import Ledger, Undecided
from rulewright_miner.engine.names import name_for
from rulewright_miner.jobs import Job, StoppedError
from rulewright_miner.jobs.executors import Executor, LocalWorkers
from rulewright_miner.jobs.job import Progress
from rulewright_miner.jobs.store import Store
from rulewright_miner.spec import Spec, load_spec

# For a spec that names no size. It takes seconds with most sets of operators.
DEFAULT_SIZE = 2
# The cheap form of `sum(A @ B)` has three new operators.
WORKLOAD_SIZE = 3
# Only a search with very few operators gets this far.
MOST_SIZE = 12
# Raised whenever the stages of a search change, since a job cannot resume from the results of other stages.
_SEARCH = 2


@dataclass(frozen=True)
class Mined(Tabular):
    """The proved rules with their lock, and the candidates left undecided.

    `partial` says why the job stopped early, if it did. `stages` gives the CPU seconds of each kind of work, and
    `shared` the part of those that workers can take. `notes` has the comment above a rule, by its id.
    """

    ruleset: Ruleset
    lock: Lock
    undecided: tuple[Undecided, ...]
    terms: int
    seconds: float
    stages: Mapping[str, float]
    shared: Mapping[str, float]
    notes: Mapping[str, str]

    _COLUMNS = (*LockedRuleset._COLUMNS, "note")
    _BRIEF = (*LockedRuleset._BRIEF, "note")

    @property
    def partial(self) -> str:
        return self.lock.partial

    def _rows(self) -> list[dict[str, Any]]:
        proved = LockedRuleset(self.ruleset, self.lock)._rows()
        undecided = [row_of(each.rule) | {"status": "undecided", "note": each.reason} for each in self.undecided]
        return [row | {"note": self.notes.get(row["id"], "")} for row in proved] + undecided

    def _caption(self) -> str:
        stopped = f" (stopped early: {self.partial})" if self.partial else ""
        return f"{self.ruleset.name}, from {self.terms:,} terms in {self.seconds:.1f} s{stopped}"


def mine(
    spec: str | Path | Spec | None = None,
    size: int | None = None,
    *,
    out: str | Path | None = None,
    workload: str | Path | None = None,
    prior: str | Path | Sequence[str | Path] = (),
    jobs: int = 1,
    scheduler: str | None = None,
    max_time: float | None = None,
    max_memory: int | None = None,
    progress: Progress | None = None,
) -> Mined:
    """Find and prove the rules of a preset or a TOML spec, with at most `size` operators on a side.

    With `workload`, a file of expressions, in place of `spec`: the rules that would make those cheaper.
    With `out` the ruleset and its lock are written, and the same call resumes a job that was broken off.
    What the `prior` rulesets derive is left out. `max_time` is in seconds and `max_memory` in bytes.
    """
    began = time.monotonic()
    priors = [load(each) for each in ([prior] if isinstance(prior, str | Path) else prior)]
    plan = _plan(spec, workload, size, priors)
    path = None if out is None else _output_path(out)
    with ExitStack() as stack:
        store = None if path is None else Store(beside(path, ".job"), plan.digest)
        finished = False
        if store:
            stack.callback(lambda: store.close(finished))
        executor = _executor(jobs, scheduler, max_time)
        stack.callback(executor.close)
        job = Job(store, executor, progress, max_time, max_memory)
        if store and store.resumed:
            job.note(f"resuming from {store.path}")
        elif store and store.holds_another:
            job.note(f"the spec, size, prior or release has changed since {store.path} was written: starting afresh")
        ledger = Ledger()
        stopped = _run(plan, job, ledger)
        ruleset, lock, notes = _assemble(plan, ledger, stopped)
        if path:
            _write(path, plan, ruleset, lock, notes, ledger.undecided)
        finished = not stopped
    seconds = time.monotonic() - began
    stages, shared = dict(job.seconds), dict(job.shared_seconds)
    return Mined(ruleset, lock, tuple(ledger.undecided), ledger.terms, seconds, stages, shared, notes)


@dataclass(frozen=True)
class _Plan:
    name: str
    version: str
    origin: str
    digest: str
    search: Callable[[Job, Ledger], None]


def _plan(
    spec: str | Path | Spec | None, workload: str | Path | None, size: int | None, priors: list[LockedRuleset]
) -> _Plan:
    from rulewright_verify.prove import SOLVER

    if (spec is None) == (workload is None):
        raise RulewrightError("mining needs a spec or a workload, and not both", "give a preset such as `elementwise`")
    if size is not None and not 1 <= size <= MOST_SIZE:
        raise RulewrightError(f"cannot mine at size {size}", f"give a size from 1 to {MOST_SIZE}")
    known = [[rule.id, entry and entry.status] for prior in priors for rule, entry in prior.entries()]
    beyond = f", beyond {', '.join(prior.ruleset.name or 'a prior ruleset' for prior in priors)}" if priors else ""

    def digest(*claim: object) -> str:
        return hashlib.sha256(json.dumps([__version__, _SEARCH, SOLVER, known, claim]).encode()).hexdigest()

    if workload is not None:
        from rulewright_miner import arrays

        path, steps = Path(workload), size or WORKLOAD_SIZE
        origin = f"Mined from a workload at size {steps}{beyond}."
        identity = digest(read_text(path), steps)
        return _Plan("workload", "0.1.0", origin, identity, partial(arrays.workload, path, steps, priors))
    assert spec is not None
    space = spec if isinstance(spec, Spec) else load_spec(spec)
    most = min(size or space.size or DEFAULT_SIZE, MOST_SIZE)
    if space.conditions:
        from rulewright_miner.scalar.guarded import search
    elif space.is_elementwise:
        from rulewright_miner.scalar.rounds import search
    else:
        from rulewright_miner.arrays import search
    origin = f"Mined from the spec `{space.name}` at size {most}{beyond}."
    identity = digest(space.claim(), most)
    return _Plan(space.name, space.version, origin, identity, partial(search, space, most, priors))


def _output_path(out: str | Path) -> Path:
    """The path of the ruleset, checked now so that no work is done for an output that cannot be written."""
    path = Path(out)
    if path.is_dir() or path.suffix in (".toml", ".lock", ".job", ".undecided"):
        raise RulewrightError("this cannot be the output", "name a file such as mined.rules", Place(str(out)))
    read_lock(lock_path(path))
    return path


def beside(path: Path, suffix: str) -> Path:
    """The file that goes with a ruleset, named as its lock is."""
    return lock_path(path).with_suffix(suffix)


def _executor(jobs: int, scheduler: str | None, max_time: float | None) -> Executor:
    if jobs < 1:
        raise RulewrightError(f"cannot run {jobs} jobs", "give 1 or more")
    if scheduler:
        from rulewright_miner.jobs.cluster import Cluster

        return Cluster(scheduler)
    # A solver that runs in this process could not be stopped when the time is up.
    return LocalWorkers(jobs) if jobs > 1 or max_time else Executor()


def _run(plan: _Plan, job: Job, ledger: Ledger) -> str:
    """Why the search stopped early, if it did."""
    try:
        plan.search(job, ledger)
    except StoppedError as stop:
        return str(stop)
    except MemoryError:
        return "stopped when memory ran out"
    return ""


def _assemble(plan: _Plan, ledger: Ledger, stopped: str) -> tuple[Ruleset, Lock, dict[str, str]]:
    rules, entries, taken = [], [], set[str]()
    for proved in ledger.proved:
        assert proved.entry.status == "proved" and proved.entry.id == proved.rule.id, "a rule lacks its proof"
        rule = replace(proved.rule, name=proved.rule.name or name_for(proved.rule, taken))
        taken.add(rule.name)
        rules.append(rule)
        entries.append(msgspec.structs.replace(proved.entry, name=rule.name, rule=str(replace(rule, name=""))))
    notes = {proved.rule.id: proved.note for proved in ledger.proved if proved.note}
    return Ruleset(tuple(rules), plan.name, plan.version), Lock(plan.name, plan.version, tuple(entries), stopped), notes


def _write(
    path: Path, plan: _Plan, ruleset: Ruleset, lock: Lock, notes: dict[str, str], undecided: Sequence[Undecided]
) -> None:
    warning = [f"This ruleset is partial: the job {lock.partial}. The same command resumes it."] if lock.partial else []
    save(path, ruleset, lock, [plan.origin, *warning], notes)
    report = beside(path, ".undecided")
    if undecided:
        preamble = ["Candidates that passed every sample and were neither proved nor refuted. Any may be false."]
        reasons = {each.rule.id: each.reason for each in undecided}
        write_text(report, Ruleset(tuple(each.rule for each in undecided)).text(preamble, reasons))
    else:
        report.unlink(missing_ok=True)
