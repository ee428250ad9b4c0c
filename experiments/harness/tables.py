"""The CSV files of results.

A benchmark's own tables are `NAME.TABLE.csv`. All benchmarks share `targets.csv`, `skipped.csv` and `environment.csv`,
whose first column names the benchmark.
"""

from __future__ import annotations

import csv
import io
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from rulewright.files import write_files

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "experiments" / "results"
CORPUS = ROOT / "tests" / "corpus"
QUICK_RESULTS = ROOT / "build" / "quick-results"
SHARED = {
    "targets": ("benchmark", "figure", "measured", "relation", "target", "unit", "met"),
    "skipped": ("benchmark", "what", "why"),
    "environment": ("benchmark", "key", "value"),
}

Row = Mapping[str, object]


def read_table(name: str, folder: Path = RESULTS) -> list[dict[str, str]]:
    """The rows of `targets`, or of a table such as `gradients.times`; none if it has not been written."""
    path = folder / f"{name}.csv"
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def save(benchmark: str, tables: Mapping[str, Sequence[Row]], folder: Path, private: Sequence[Path] = ()) -> None:
    """Replace all that `folder` holds of this benchmark, and keep what it holds of the others."""
    machine = _machine_paths(private)
    contents = {
        folder / f"{benchmark}.{name}.csv": _csv(rows, (), machine)
        for name, rows in tables.items()
        if name not in SHARED
    }
    stale = set(folder.glob(f"{benchmark}.*.csv")) - set(contents)
    for name, columns in SHARED.items():
        rows: list[Row] = [row for row in read_table(name, folder) if row["benchmark"] != benchmark]
        rows += [{"benchmark": benchmark, **row} for row in tables.get(name, ())]
        contents[folder / f"{name}.csv"] = _csv(sorted(rows, key=lambda row: str(row["benchmark"])), columns, machine)
    write_files(contents)
    for path in stale:
        path.unlink()


def _machine_paths(private: Sequence[Path]) -> re.Pattern[str]:
    """Matches the folders of this machine at the start of a path."""
    folders = {*private, ROOT, Path.home(), *map(Path, (sys.prefix, sys.base_prefix, tempfile.gettempdir()))}
    texts = {str(form) for each in folders for form in (each.absolute(), each.resolve())} - {"/"}
    return re.compile(rf"(?<![\w)])(?:{'|'.join(map(re.escape, sorted(texts, key=len, reverse=True)))})(?:/|\b)")


def _csv(rows: Sequence[Row], columns: Sequence[str], machine: re.Pattern[str]) -> bytes:
    text = io.StringIO()
    header = list(dict.fromkeys([*columns, *(key for row in rows for key in row)]))
    writer = csv.DictWriter(text, header, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: machine.sub("", cell(value)) for key, value in row.items()} for row in rows)
    return text.getvalue().encode()


def cell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    return "" if value is None else str(value)
