"""`rulewright list`: the shipped rulesets, or rules sorted and filtered by gain, operator and float behaviour."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from rulewright.cli.run import OK
from rulewright.errors import RulewrightError, nearest
from rulewright.files import readable
from rulewright.ir.dtypes import REAL
from rulewright.ir.term import walk
from rulewright.ops import OPS
from rulewright.rewrite.gain import Gain, gain
from rulewright.rules.behaviour import BEHAVIOURS, behaviour
from rulewright.rules.lock import Direction, evidence_for
from rulewright.rules.rule import Rule
from rulewright.rules.store import load, shipped_names
from rulewright.syntax.tokens import SIGNS, plain

GAINS = ("asymptotic", "wins", "depends", "ties", "loses")
_FLOATS = (*BEHAVIOURS, "unknown")
# Gains of one class are ranked by the saving when every size is this.
_TYPICAL_SIZE = 1000
_SPELLINGS = {
    **{op.numpy: name for name, op in OPS.items() if op.numpy},
    **{op.symbol: name for name, op in OPS.items() if op.symbol and name != "neg"},
    **dict.fromkeys(("T", ".T"), "transpose"),
    **dict.fromkeys(("zeros", "ones", "full"), "broadcast_to"),
    "dot": "matmul",
    **{name: name for name in OPS},
}


@dataclass(frozen=True)
class _Row:
    """One direction of one rule."""

    ruleset: str
    id: str
    rule: Rule
    status: str
    evidence: Direction | None
    gain: Gain

    @property
    def worth(self) -> str:
        return "asymptotic" if self.gain.asymptotic else self.gain.verdict

    @property
    def floats(self) -> str:
        if self.evidence and self.evidence.floats:
            return behaviour(self.evidence.floats)
        return "exact" if self.evidence and self.rule.domain is not REAL else "unknown"

    @property
    def operators(self) -> set[str]:
        """Those of both sides, with the definitions that they call and the operators inside those."""
        functions = self.rule.functions()
        nodes = walk(self.rule.left, self.rule.right, *(function.body for function in functions))
        return {node.op for node in nodes if node.args} | {function.name for function in functions}

    @property
    def ratio(self) -> float:
        before, after = (
            sum(scale * _TYPICAL_SIZE ** min(len(term), 30) for term, scale in cost.items())
            for cost in (self.gain.before, self.gain.after)
        )
        return float((before + 1) / (after + 1))


_ORDERS: dict[str, Callable[[_Row], Any]] = {
    "gain": lambda row: (GAINS.index(row.worth), -row.ratio),
    "operator": lambda row: row.rule.left.function.name if row.rule.left.op == "call" else row.rule.left.op,
    "floats": lambda row: _FLOATS.index(row.floats),
    "name": lambda row: row.rule.name or str(row.rule),
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("rulesets", nargs="*", metavar="FILE_OR_NAME", help="with none: every shipped ruleset")
    add("--sort", choices=_ORDERS, help="the order of the rules (default: as in the file)")
    add("--gain", choices=GAINS, action="append", help="only rules with this gain; `wins` includes `asymptotic`")
    add("--operator", "--op", action="append", metavar="OP", help="only rules that use it, such as sum or @")
    add("--floats", choices=_FLOATS, action="append", help="only rules that behave so in floats")
    add("--json", action="store_true", help="print one JSON object a line")


def run(args: argparse.Namespace) -> int:
    if not (args.rulesets or args.sort or args.gain or args.operator or args.floats):
        _print_rulesets(args.json)
        return OK
    rows = [row for name in args.rulesets or shipped_names() for row in _rows(name)]
    wanted = {_operator(word, rows) for word in args.operator or ()}
    chosen = [
        row
        for row in rows
        if (not args.gain or {row.worth, row.gain.verdict} & set(args.gain))
        and (not args.floats or row.floats in args.floats)
        and (not wanted or wanted <= row.operators)
    ]
    for row in sorted(chosen, key=_ORDERS[args.sort]) if args.sort else chosen:
        if args.json:
            print(json.dumps(_as_json(row)))
        else:
            print(f"{row.rule}\n    {row.status}; gain: {row.gain.text}; floats: {row.floats}")
    if not args.json:
        print(f"{len(chosen)} of {len(rows)} directed rules")
    return OK


def _print_rulesets(as_json: bool) -> None:
    for name in shipped_names():
        loaded = load(name)
        version, count = loaded.ruleset.version, len(loaded.ruleset.rules)
        proved = sum(entry is not None and entry.status == "proved" for _, entry in loaded.entries())
        if as_json:
            print(json.dumps({"name": name, "version": version, "rules": count, "proved": proved}))
        else:
            print(f"{name:14}{version:10}{count:5} rules, {proved} proved")


def _rows(name: str) -> Iterator[_Row]:
    loaded = load(name)
    for rule, entry in loaded.entries():
        status = entry.status if entry else "not locked"
        for at, directed in enumerate(rule.directions()):
            yield _Row(
                loaded.ruleset.name or readable(name),
                rule.id,
                directed,
                status,
                evidence_for(entry, at),
                gain(directed),
            )


def _operator(word: str, rows: list[_Row]) -> str:
    word = plain(word)
    word = SIGNS.get(word, word)
    defined = {function.name for row in rows for function in row.rule.functions()}
    if word in defined or word in _SPELLINGS:
        return word if word in defined else _SPELLINGS[word]
    raise RulewrightError(f"unknown operator `{word}`", nearest(word, {*_SPELLINGS, *defined}, "try sum, exp or @"))


def _as_json(row: _Row) -> dict[str, Any]:
    evidence = row.evidence or Direction()
    return {
        "ruleset": row.ruleset,
        "name": row.rule.name,
        "id": row.id,
        "rule": str(row.rule),
        "status": row.status,
        "gain": row.gain.text,
        "worth": row.worth,
        "operators": sorted(row.operators),
        "floats": row.floats,
        "exact": evidence.floats.exact if evidence.floats else {},
        "allows_undefined": evidence.allows_undefined,
        "also_in": evidence.also_in,
    }
