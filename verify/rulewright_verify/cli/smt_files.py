"""The files that `verify-rule --emit-smt` writes for one verdict."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rulewright.errors import how_many
from rulewright.export.result import InexpressibleError, comment
from rulewright.files import write_files
from rulewright_verify import workers
from rulewright_verify.prove.proof import BY_ALGEBRA, BY_NORMAL_FORM
from rulewright_verify.unrolled import unrolled
from rulewright_verify.verdict import Verdict

_RELIED_ON = "The proof relies on this being unsat."
_NOTHING_TO_CHECK = "The normal form did all the work here, so a solver that answers unsat has checked nothing."
_UNROLLED = "The rule at the sizes below, with no normal form. If this is sat, the rule is false."
# File systems allow 255 bytes in a name.
_LONGEST_NAME = 80


@dataclass
class Written:
    """`obligations` must all be unsat if the verdict is right. They include the `unrolled` files of a proved rule."""

    folder: Path
    obligations: list[Path] = field(default_factory=list)
    by_normal_form: list[Path] = field(default_factory=list)
    unrolled: list[Path] = field(default_factory=list)
    not_unrolled: str = ""
    by_algebra: bool = False

    def to_json(self) -> dict[str, Any]:
        lists = {"obligations": self.obligations, "by_normal_form": self.by_normal_form, "unrolled": self.unrolled}
        notes = {"not_unrolled": self.not_unrolled, "by_algebra": self.by_algebra}
        return {**{key: list(map(str, paths)) for key, paths in lists.items()}, **notes}

    def describe(self) -> list[str]:
        lines = [f"wrote {_files(len({*self.obligations, *self.unrolled}))} to {self.folder}"]
        if self.by_algebra:
            lines.append("  the proof is by matrix algebra, which no file holds: its queries are only side conditions")
        if self.by_normal_form:
            lines.append(f"  {_files(len(self.by_normal_form))} cannot fail: the normal form did all the work there")
        if self.unrolled:
            lines.append(f"  the rule is unrolled at small sizes, with no normal form, in {_files(len(self.unrolled))}")
        if self.not_unrolled:
            lines.append(f"  not unrolled: {self.not_unrolled}")
        return lines


def _files(count: int) -> str:
    return how_many(count, "SMT-LIB file")


def write_scripts(verdict: Verdict, folder: Path, timeout: float) -> Written:
    """Write a proof's obligations, and each direction of the rule unrolled, whatever the verdict."""
    rule, written, texts = verdict.rule, Written(folder), {}
    name = re.sub(r"[^A-Za-z0-9_]+", "-", rule.name).strip("-")[:_LONGEST_NAME] or "rule"
    stem = f"{name}-{rule.id[:8]}"
    obligations = verdict.obligations if verdict.status in ("proved", "bounded") else ()
    written.by_algebra = any(step.endswith(BY_ALGEBRA) for step in verdict.steps)
    for number, (title, script) in enumerate(obligations, 1):
        path, is_trivial = folder / f"{stem}-{number}.smt2", title.endswith(BY_NORMAL_FORM)
        texts[path] = comment(";", str(rule), title, _NOTHING_TO_CHECK if is_trivial else _RELIED_ON) + script
        written.obligations.append(path)
        written.by_normal_form += [path] if is_trivial else []
    for claim in rule.directions():
        # In a worker, since only that makes the time limit hard.
        scripts = workers.call(unrolled, claim, timeout=timeout)
        if isinstance(scripts, workers.Lost):
            is_refusal = isinstance(scripts.error, InexpressibleError)
            written.not_unrolled = str(scripts.error) if is_refusal else scripts.detail
            continue
        for script in scripts:
            path = folder / f"{stem}-unrolled-{len(written.unrolled) + 1}.smt2"
            texts[path] = comment(";", str(claim), _UNROLLED) + script
            written.unrolled.append(path)
    if verdict.status == "proved":
        written.obligations += written.unrolled
    write_files({path: text.encode() for path, text in texts.items()})
    return written
