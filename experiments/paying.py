"""Makes the shipped ruleset `mined`: the rules of the mined rulesets that gain where the hand-written ones do not.

Run it as `python -m experiments.paying` after any of those has changed.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import msgspec

import rulewright as rw
from rulewright.files import write_files
from rulewright.ir.dtypes import FLOAT64
from rulewright.ir.sizes import as_term
from rulewright.ir.term import size_names, variables, walk
from rulewright.ops.build import substitute, var
from rulewright.ops.traits import is_elementwise, may_be_undefined
from rulewright.rewrite.gain import gain
from rulewright.rewrite.library import sketches_path, sketches_text
from rulewright.rules.lock import Entry, Lock
from rulewright.rules.policy import in_type
from rulewright.rules.rule import Rule
from rulewright.rules.ruleset import Ruleset
from rulewright.rules.store import SHIPPED, LockedRuleset, save
from rulewright_miner.engine.names import name_for

SOURCES = ("linalg", "centring", "matrices", "elementwise")
WRITTEN = ("algebra", "inverses", "factors")
NAME, VERSION = "mined", "1.0.0"
_LENGTH = 500
# A rule must leave at most this share of the cost that the others leave.
_SHARE = 0.7


def _cost(rule: Rule, rewriter: rw.Rewriter) -> float:
    """What is left of the rule's left side in float64, with every axis long."""
    typed = in_type(rule, FLOAT64)
    assert typed is not None
    sized = substitute(typed.left, dict.fromkeys(size_names(typed.left), as_term(_LENGTH)))
    ranked = {x: var(x.name, x.dtype, (_LENGTH, _LENGTH)) for x in walk(sized) if x.op == "var" and x.rank is None}
    return rewriter.rewrite([substitute(sized, ranked)]).cost_after


def _is_safe(rule: Rule, entry: Entry) -> bool:
    """Whether it keeps every bit, or only skips work on variables that stand once. Nothing may cancel by default."""
    if rule.both or any(node.op.endswith("_like") or 0 in node.shape for node in walk(rule.left)):
        return False
    floats, uses = entry.directions[0].floats, Counter(arg for node in walk(rule.left) for arg in node.args)
    if is_elementwise(rule.left):
        return bool(floats and "float64" in floats.exact) and not any(map(may_be_undefined, walk(rule.left)))
    return gain(rule).asymptotic and all(uses[leaf] == 1 for leaf in variables(rule.left))


def paying() -> LockedRuleset:
    kept: dict[str, tuple[Rule, Entry]] = {}

    def ruleset(more: list[tuple[Rule, Entry]]) -> LockedRuleset:
        rules, entries = (tuple(pair[at] for pair in (*kept.values(), *more)) for at in (0, 1))
        # Rules under the name `algebra` are held to the care of the defaults.
        return LockedRuleset(Ruleset(rules, "algebra"), Lock(NAME, VERSION, entries))  # type: ignore[arg-type]

    before = rw.Rewriter(WRITTEN)
    for rule, entry in (pair for source in SOURCES for pair in rw.load(source).entries()):
        if entry is None or not _is_safe(rule, entry):
            continue
        named = replace(rule, name=name_for(rule, kept))
        pair = named, msgspec.structs.replace(entry, name=named.name)
        after = rw.Rewriter([*WRITTEN, ruleset([pair])])
        if _cost(rule, after) < _SHARE * _cost(rule, before):
            kept[named.name], before = pair, after
    found = ruleset([])
    return replace(found, ruleset=replace(found.ruleset, name=NAME, version=VERSION))


if __name__ == "__main__":
    result = paying()
    assert result.lock is not None
    preamble = [f"The rules of {', '.join(SOURCES)} that gain where the hand-written ones do not."]
    path = SHIPPED / f"{NAME}.rules"
    save(path, result.ruleset, result.lock, preamble, {})
    write_files({sketches_path(path): sketches_text(path)})
    print(f"{len(result.ruleset.rules)} rules")
