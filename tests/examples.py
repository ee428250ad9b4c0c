"""Runs the examples of a page of the manual: `python examples.py PAGE`. It needs nothing but the product.

The `python` blocks of a page run in order, as one program. In a `console` block each `$` line is run, and each line
below it must appear in its output, with `...` for any text. `[exit N]` states an exit code other than 0.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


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


def check_page(page, folder):
    shutil.copytree(Path(__file__).parent.parent / "examples", folder / "examples")
    for text in blocks(page, "console"):
        check_session(text, folder)
    if program := "\n".join(blocks(page, "python")):
        (folder / "page.py").write_text(program, encoding="utf-8")
        result = run([sys.executable, "page.py"], folder)
        assert result.returncode == 0, result.stdout


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check_page(Path(sys.argv[1]), Path(scratch))
