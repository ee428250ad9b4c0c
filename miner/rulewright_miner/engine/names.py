"""Names for mined rules, which say what they do."""

from __future__ import annotations

from collections.abc import Collection

from rulewright.ir.term import Term
from rulewright.rewrite.graph import arrays, uniform
from rulewright.rules.rule import Rule

# The most operators of a side that a name lists.
_WORDS = 3
_NUMBERS: dict[object, str] = {0: "zero", 1: "one"}


def name_for(rule: Rule, taken: Collection[str]) -> str:
    """Such as `sum-matmul-to-matmul-sum-3fa2`. The end comes from the id, so it stays when other rules come and go."""
    left, right = _words(rule.left), _words(rule.right)
    stem = "-".join([*left, "regrouped"] if left == right else [*left, "to", *right])
    return next(name for digits in (4, 8, 24) if (name := f"{stem}-{rule.id[:digits]}") not in taken)


def _words(term: Term) -> list[str]:
    """The operators of a side, from the top down, each once for a run of it."""
    if (value := uniform(term)) is not None:
        if value.dtype.kind == "bool":
            return [str(value.value).lower()]
        return [_NUMBERS.get(value.value, "constant")]
    found: list[str] = []
    level = [term]
    while level := [node for node in level if node.args and uniform(node) is None]:
        found += dict.fromkeys(map(_word, level))
        level = [operand for node in level for operand in (node.args if node.op == "schema" else arrays(node))]
        level = [node for node in level if node.dtype.kind != "vector"]
    return found[:_WORDS] or ["operand"]


def _word(node: Term) -> str:
    op = node.operator
    return node.function.name if op == "call" else op
