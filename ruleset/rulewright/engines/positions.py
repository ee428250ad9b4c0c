"""Arrays of positions. A rule has unbounded integers for them, and an engine has words."""

from __future__ import annotations

from rulewright.ir.dtypes import INT64, INTEGER, DType, dtype_named
from rulewright.ir.term import Term, literal, walk
from rulewright.ops import COMPARISONS, OPS
from rulewright.ops.build import cast, make, var
from rulewright.rewrite.graph import arrays
from rulewright.rules.rule import Rule

POSITION_TYPES = (INT64, dtype_named("int32"))
# Each element of these is one of an operand, or a truth, so that no position can wrap round.
_CHOOSING = COMPARISONS | {"minimum", "maximum", "clip", "where", "cast", "min", "max", "gather", "take_along_axis"}


def has_positions(rule: Rule) -> bool:
    return rule.domain is not INTEGER and any(map(_is_source, walk(*rule.terms)))


def _is_source(node: Term) -> bool:
    return node.dtype is INTEGER and node.op in ("var", "argmax", "argmin", "arange")


def in_words(rule: Rule, word: DType) -> Rule | None:
    """The instance of a rule whose positions are of this type, or None if it computes with them and so might wrap."""
    done: dict[Term, Term] = {}
    for node in walk(*rule.terms):
        args = [done[arg] for arg in node.args]
        retyped = any(old.dtype is not new.dtype for old, new in zip(node.args, args, strict=True))
        if _is_source(node) and node.op == "var":
            done[node] = var(node.name, word, node.shape, node.attrs.const)
        elif _is_source(node):
            if word is not INT64:
                return None
            done[node] = make(node.op, tuple(args), node.attrs._replace(dtype=word))
        elif not retyped:
            done[node] = make(node.op, tuple(args), node.attrs) if tuple(args) != node.args else node
        elif (narrowed := _on_words(node, args, word)) is not None:
            done[node] = narrowed
        else:
            return None
    return rule.with_terms(done[term] for term in rule.terms)


def _on_words(node: Term, args: list[Term], word: DType) -> Term | None:
    record = OPS[node.op]
    if record.family == "query" or (record.by_arrays and node.dtype is not INTEGER):
        return make(node.op, tuple(args), node.attrs)
    if not (record.moves or node.op in _CHOOSING) or (node.op == "cast" and node.dtype is INTEGER):
        return None
    for at, arg in enumerate(args[: len(arrays(node))]):
        if arg.op == "literal" and arg.dtype is INTEGER and word.lowest <= arg.value <= word.highest:
            args[at] = literal(arg.value, word)
        elif arg.dtype is INTEGER and arg.op != "literal" and word is INT64:
            # It is made of sizes, which that type holds.
            args[at] = cast(arg, word)
        elif arg.dtype is INTEGER:
            return None
    return make(node.op, tuple(args), node.attrs)
