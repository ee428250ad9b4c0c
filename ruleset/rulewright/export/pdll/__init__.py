"""A ruleset as PDLL patterns for StableHLO."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files

from rulewright.export.pdll.patterns import NATIVES, Pattern
from rulewright.export.pdll.stablehlo import ENGINE, at_rank, operand_orders, with_tied_shapes
from rulewright.export.result import Claim, Export, InexpressibleError, banner, comment, name_of
from rulewright.export.selection import spec_for
from rulewright.export.terms import check_plain
from rulewright.ir.shapes import UnknownRankError
from rulewright.ir.term import walk
from rulewright.rewrite.match import RuleMatcher
from rulewright.rules.parse import parse_rule
from rulewright.rules.policy import Policy
from rulewright.rules.rule import Rule
from rulewright.rules.store import LockedRuleset

# Where attributes name axes, a rule about any rank gets patterns for these.
_RANKS = (1, 2, 3)
_ABOUT_NATIVES = "These are native. The Python file beside this one defines them, and applies the patterns with them."


def pdll_patterns(locked: LockedRuleset, policy: Policy) -> Export:
    result, blocks, natives = Export(), list[str](), set[str]()
    for claim, patterns in result.each(locked, lambda claim: _patterns(claim, name_of(locked), policy)):
        texts = [each.text(f"{pattern_name(claim)}_{at + 1}") for at, each in enumerate(patterns)]
        blocks.append(comment("//", str(claim.rule), f"id {claim.whole.id}") + "\n".join(texts))
        natives.update(*(pattern.natives for pattern in patterns))
    declared = "".join(f"{text};\n" for name, text in NATIVES.items() if name in natives)
    left_out = comment("//", *(f"left out {entry}" for entry in result.left_out))
    parts = [comment("//", banner(locked)), declared and comment("//", _ABOUT_NATIVES) + declared, *blocks, left_out]
    result.text = "\n".join(filter(None, parts))
    return result


def driver_source() -> str:
    return files(__name__).joinpath("driver.py").read_text(encoding="utf-8")


def pattern_name(claim: Claim) -> str:
    """What the names of a rule's patterns begin with."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", claim.whole.name).strip("_")
    return "_".join(filter(None, ["rule", stem, claim.whole.id[:8], "backward" * claim.backward]))


def _patterns(claim: Claim, ruleset: str, policy: Policy) -> list[Pattern]:
    spec = spec_for(claim, ruleset, ENGINE, policy)
    check_plain(claim.rule)
    if spec.fires == "if cheaper":
        raise InexpressibleError("only a cost model could say when to apply it")
    rule = parse_rule(spec.written or spec.text)
    with suppress(UnknownRankError):
        return _in_each_order(rule, spec.types)
    found, problems = list[Pattern](), list[InexpressibleError]()
    for rank in _RANKS:
        try:
            found += _in_each_order(at_rank(rule, rank), spec.types)
        except InexpressibleError as problem:
            problems.append(problem)
    if not found:
        raise problems[-1]
    return list({pattern.text(""): pattern for pattern in found}.values())


def _in_each_order(rule: Rule, types: Sequence[str]) -> list[Pattern]:
    orders = operand_orders(with_tied_shapes(rule))
    # A greedy driver would apply such a pattern for ever.
    ending = [each for each in orders if not any(map(RuleMatcher(each, frozenset()).matches, walk(each.right)))]
    if not ending:
        raise InexpressibleError("it would match its own result")
    return [Pattern(each, types) for each in ending]
