"""Filling the results page, the README and the paper with the tables, numbers and charts."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from experiments.harness import ROOT
from experiments.report.data import NOT_MEASURED, SKIPPED, Table
from experiments.report.figures import FIGURES, draw
from experiments.report.numbers import numbers
from experiments.report.tables import TABLES
from rulewright.files import write_files, write_text

TEMPLATES = Path(__file__).parent
PAGE, README, CHART = ROOT / "docs" / "results.md", ROOT / "README.md", ROOT / "docs" / "img" / "speedups.svg"
PAPER = ROOT / "paper" / "paper.pdf"
_HEADLINES = re.compile(r"(?<=<!-- figures -->\n).*?(?=<!-- end of figures -->)", re.DOTALL)


def markdown(table: Table) -> str:
    if table == [[NOT_MEASURED]]:
        return NOT_MEASURED
    head, *body = ([cell.replace("|", "\\|").replace("\n", " ") for cell in row] for row in table)
    rows = [f"| {' | '.join(row)} |" for row in (head, *body)]
    return "\n".join([rows[0], "|---" * len(head) + "|", *rows[1:]]) if body else "None."


def tables() -> dict[str, Table]:
    found = {name: [[NOT_MEASURED]] for name in TABLES}
    for name, make in TABLES.items():
        with suppress(*SKIPPED):
            found[name] = make()
    return found


def filled(template: str) -> str:
    """A template with each `{{name}}` replaced by the table or number of that name."""
    known = numbers() | {name: markdown(table) for name, table in tables().items()}
    text = (TEMPLATES / template).read_text(encoding="utf-8")
    return re.sub(r"\{\{(\w+)\}\}", lambda match: known.get(match[1], NOT_MEASURED), text)


def pages() -> dict[Path, str]:
    """What the results page and the README should hold."""
    readme = _HEADLINES.sub(lambda _: filled("headlines.md"), README.read_text(encoding="utf-8"))
    return {PAGE: filled("results.md"), README: readme}


def write_docs() -> list[Path]:
    write_files({path: text.encode() for path, text in pages().items()})
    draw("speedups", CHART)
    return [PAGE, README, CHART]


def write_paper(path: Path = PAPER) -> Path:
    import typst

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for source in PAPER.parent.iterdir():
            if source.suffix in (".typ", ".yml"):
                shutil.copy(source, folder)
        data = {"numbers": numbers(), "tables": tables(), "otherwise": NOT_MEASURED}
        write_text(folder / "results.json", json.dumps(data))
        for name in FIGURES:
            draw(name, folder / f"{name}.svg")
        write_files({path: typst.compile(str(folder / "paper.typ"), ignore_system_fonts=True)})
    return path
