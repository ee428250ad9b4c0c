"""The verdicts on the rules of Ruler, Herbie and TASO, each direction on its own."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from experiments.harness import Bench
from rulewright.rules.importers import import_rules
from rulewright.rules.rule import Rule
from rulewright.rules.ruleset import Ruleset
from rulewright_verify.workers import cores

RULER = ("bool", "bv4", "bv32", "rational", "herbie-rational", "herbie-exp", "herbie-trig")
FILES = [*(f"ruler/{name}" for name in RULER), "taso/equations"]
STATUSES = ("proved", "bounded", "tested", "refuted", "vacuous", "unknown")


def run(bench: Bench) -> None:
    for name in bench.pick(FILES, quick=["ruler/rational"]):
        path = bench.yardstick(f"{name}.txt")
        if path is None:
            continue
        imported = import_rules(path)
        directed = {each.id: each for rule in imported.ruleset.rules for each in rule.directions()}
        rules = [replace(rule, name=f"r{at}") for at, rule in enumerate(directed.values())]
        lines = {each.id: e.place.line for e in imported.equations for rule in e.rules for each in rule.directions()}
        verdicts = _verify(rules)
        counts = Counter(verdict["status"] for verdict in verdicts)
        unread = sum(not equation.rules for equation in imported.equations)
        bench.record("files", file=name, directions=len(rules), not_imported=unread, **{s: counts[s] for s in STATUSES})
        print(f"  {name}: {len(rules)} directions, {dict(counts)}; {unread} lines could not be imported")
        if name.startswith("taso"):
            decided = 100 * (counts["proved"] + counts["refuted"]) / len(rules)
            bench.target("lines of TASO that are not imported", unread, equals=0)
            bench.target(f"directed rules of TASO decided, of {len(rules)}", decided, at_least=98, unit="%")
        for rule, verdict in zip(rules, verdicts, strict=True):
            if verdict["status"] == "refuted":
                kind = verdict["counterexample"]["kind"]
                # The rules are other people's, so the results point at them and do not repeat them.
                bench.record("false", file=name, line=lines[rule.id], kind=kind)
                print(f"    false: {replace(rule, name='').head()}")


def _verify(rules: list[Rule]) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "imported.rules")
        path.write_text(Ruleset(tuple(rules)).text(), encoding="utf-8")
        command = [str(Path(sys.executable).with_name("verify-rule")), str(path), "--json", "--timeout", "5"]
        done = subprocess.run([*command, "--jobs", str(cores())], capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1, 3):
        raise RuntimeError(done.stderr)
    return [json.loads(line) for line in done.stdout.splitlines()]
