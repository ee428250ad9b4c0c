"""The first release, unpacked beside this checkout so that both can be timed."""

from __future__ import annotations

import os
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

from experiments.harness.tables import ROOT

RELEASE = "9f3b760"
PACKAGES = ("ruleset", "verify", "miner")


@contextmanager
def first_release() -> Iterator[Path | None]:
    """Its folder, or None if its commit is not in this clone."""
    archive = subprocess.run(["git", "archive", RELEASE, *PACKAGES], cwd=ROOT, capture_output=True, check=False)
    with tempfile.TemporaryDirectory() as folder:
        if not archive.returncode:
            with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
                files.extractall(folder, filter="data")
        yield None if archive.returncode else Path(folder)


def environment_of(tree: Path) -> dict[str, str]:
    """The variables under which Python imports the packages of a tree."""
    return os.environ | {"PYTHONPATH": os.pathsep.join([*(str(tree / package) for package in PACKAGES), str(ROOT)])}
