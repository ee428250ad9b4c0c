"""A job's checkpoints, in one SQLite file that one run holds at a time."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rulewright.errors import Place, RulewrightError
from rulewright_miner.jobs.codec import decode, encode

# Stored in each job file, so that an earlier release refuses a later one's.
FORMAT = 1
_APPLICATION = int.from_bytes(b"rwjb")
# Results wait this long for others to share a commit, which bounds what a kill can lose.
_COMMIT_SECONDS = 0.25
_DAMAGED = "restore it, or delete it to start the job again"


class Store:
    """Results by key, for the job with one `digest`. Those of other jobs are left alone until this one finishes."""

    def __init__(self, path: Path, digest: str) -> None:
        self.path, self._digest = path, digest
        self._waiting: dict[str, object] = {}
        self._committed = time.monotonic()
        with self._errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = self._locked()
        try:
            with self._errors():
                self._prepare()
                rows = self._database.execute("SELECT job, key FROM results").fetchall()
        except RulewrightError:
            self._database.close()
            raise
        self._keys = {key for job, key in rows if job == digest}
        self.resumed = len(self._keys)
        self.holds_another = len(rows) > self.resumed

    def _locked(self) -> sqlite3.Connection:
        while True:
            database = sqlite3.connect(self.path, timeout=0.5, isolation_level=None)
            try:
                opened = self._identity()
                database.execute("PRAGMA locking_mode = EXCLUSIVE")
                database.execute("BEGIN EXCLUSIVE")
            except sqlite3.Error:
                database.close()
                raise
            # A run that finished meanwhile has removed the file that we hold.
            if opened and opened == self._identity():
                return database
            database.close()

    def _identity(self) -> int | None:
        try:
            return os.stat(self.path).st_ino or 1
        except FileNotFoundError:
            return None

    def _prepare(self) -> None:
        application, version, check, tables = (
            self._database.execute(query).fetchone()[0]
            for query in (
                "PRAGMA application_id",
                "PRAGMA user_version",
                "PRAGMA quick_check",
                "SELECT count(*) FROM sqlite_master",
            )
        )
        if not application and not tables:
            self._database.execute(f"PRAGMA application_id = {_APPLICATION}")
            self._database.execute(f"PRAGMA user_version = {FORMAT}")
            self._database.execute("CREATE TABLE results (job TEXT, key TEXT, value BLOB, PRIMARY KEY (job, key))")
        elif application != _APPLICATION or check != "ok":
            raise RulewrightError("this is not a sound job file", _DAMAGED, Place(str(self.path)))
        elif version > FORMAT:
            problem = f"the job file has format {version}, and this release reads up to {FORMAT}"
            raise RulewrightError(problem, "upgrade rulewright", Place(str(self.path)))
        self._database.execute("COMMIT")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        place = Place(str(self.path))
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            name = getattr(error, "sqlite_errorname", "")
            if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
                remedy = "wait for it, or choose another --out"
                raise RulewrightError("another run is writing this output", remedy, place) from None
            if isinstance(error, OSError) or any(word in name for word in ("FULL", "IOERR", "CANTOPEN", "READONLY")):
                remedy = "check the path, its permissions and the free space, then run the same command to resume"
                raise RulewrightError(f"cannot write the job file: {error}", remedy, place) from None
            raise RulewrightError(f"the job file is damaged ({error})", _DAMAGED, place) from None

    def __contains__(self, key: str) -> bool:
        return key in self._keys or key in self._waiting

    def get(self, key: str) -> Any:
        if key in self._waiting:
            return self._waiting[key]
        with self._errors():
            query = "SELECT value FROM results WHERE job = ? AND key = ?"
            (data,) = self._database.execute(query, (self._digest, key)).fetchone()
        try:
            return decode(data)
        except ValueError as error:
            raise RulewrightError(f"the job file is damaged ({error})", _DAMAGED, Place(str(self.path))) from None

    def put(self, key: str, value: object) -> None:
        """Record a result, which the caller must not change afterwards."""
        self._waiting[key] = value
        self.commit_if_due()

    def commit_if_due(self) -> None:
        if time.monotonic() - self._committed > _COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        waiting, self._waiting = self._waiting, {}
        if waiting:
            rows = [(self._digest, key, encode(value)) for key, value in waiting.items()]
            with self._errors(), self._database:
                self._database.execute("BEGIN")
                self._database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", rows)
            self._keys.update(waiting)
            self._committed = time.monotonic()

    def close(self, finished: bool) -> None:
        """Release the file. It is removed if the job is finished, or if there is nothing in it to resume from."""
        try:
            if not finished:
                self.commit()
        finally:
            useless = finished or not (self._keys or self.holds_another)
            # Elsewhere the file goes while it is still locked, so that no other run can have taken it up.
            if os.name == "nt":
                self._database.close()
            if useless:
                self.path.unlink(missing_ok=True)
            self._database.close()
