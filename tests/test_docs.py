"""Every example in the README and the manual is run.

The `python` blocks of a page run in order, as one program. In a `console` block each `$` line is run, and each line
below it must appear in its output, with `...` for any text. `[exit N]` states an exit code other than 0.
"""

import os
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from experiments.report.data import NOT_MEASURED
from experiments.report.documents import pages, write_paper
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC = [
    "rulewright",
    "rulewright.compile",
    "rulewright.rewrite",
    "rulewright.rules.importers",
    "rulewright_verify",
    "rulewright_miner",
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": folder, "env": {**os.environ, "PATH": path}, "text": True, "timeout": 600}
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False, **options)


def check_session(text, folder):
    for entry in re.split(r"^\$ ", text.replace("\\\n", " "), flags=re.MULTILINE)[1:]:
        command, *shown = entry.splitlines()
        result = run(["bash", "-c", command], folder)
        codes = [int(line[6:-1]) for line in shown if re.fullmatch(r"\[exit \d+\]", line)]
        assert result.returncode == (codes[0] if codes else 0), f"{command}\n{result.stdout}"
        for line in shown:
            if line.strip() and not line.startswith("[exit "):
                pattern = ".*".join(re.escape(" ".join(part.split())) for part in line.split("..."))
                assert re.search(pattern, " ".join(result.stdout.split())), f"{command}\n{line}\n{result.stdout}"


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "(?:console|python)")], ids=lambda page: page.name)
def test_examples(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for text in blocks(page, "console"):
        check_session(text, tmp_path)
    if program := "\n".join(blocks(page, "python")):
        (tmp_path / "page.py").write_text(program, encoding="utf-8")
        result = run([sys.executable, "page.py"], tmp_path)
        assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = [target.partition("#")[0] for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose)]
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual_imports_only_public_names(page):
    for module, names in re.findall(r"^from (rulewright\S*) import (.*)", "".join(blocks(page, "python")), re.M):
        assert module in PUBLIC
        assert {*names.split(", ")} <= {*import_module(module).__all__}


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_name_exists_and_is_listed_in_the_manual(module):
    page, loaded = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"), import_module(module)
    for name in loaded.__all__:
        assert f"`{name}`" in page
        assert getattr(loaded, name).__doc__


def test_the_published_figures_agree_with_the_data():
    for path, text in pages().items():
        assert path.read_text(encoding="utf-8") == text, "run `python -m experiments.report`"
        assert NOT_MEASURED not in text


def test_the_paper_builds(tmp_path):
    pdf = write_paper(tmp_path / "paper.pdf").read_bytes()
    assert 6 <= len(re.findall(rb"/Type\s*/Page\b", pdf)) <= 10
