"""From a rule about given axes to one about any axis or permutation."""

from __future__ import annotations

from dataclasses import replace

from rulewright.errors import RulewrightError
from rulewright.ir import sizes, vectors
from rulewright.ir.term import Shape, Term, walk
from rulewright.ops import OPS
from rulewright.ops.build import apply, make, rebuild, schema, var
from rulewright.rewrite.graph import arrays
from rulewright.rules.parse import parse_rule
from rulewright.rules.rule import Rule
from rulewright.syntax.definitions import Definitions
from rulewright_miner.arrays.widening import is_proved_at_once
from rulewright_verify.refute.refuter import QUICK
from rulewright_verify.refute.schemas import refuter_for

_ORDER = vectors.variable("permutation", "order")
_AXES = vectors.variable("axis", "d"), vectors.variable("axis", "e")
# These have no form that takes an axis variable.
_SUBSCRIPTS = ("slice", "take", "gather")


def for_any_axes(rule: Rule) -> Rule:
    """The rule with variables for its axes and transpositions if that is proved, and otherwise as it is."""
    guess = _guess(rule)
    if guess is None or any(refuter_for(each, grade=False).run(QUICK // 2) for each in guess.directions()):
        return rule
    return guess if is_proved_at_once(guess) else rule


def _guess(rule: Rule) -> Rule | None:
    nodes = [node for node in walk(rule.left, rule.right) if arrays(node) and OPS[node.op].family != "elementwise"]
    has_order = any(node.op == "transpose" for node in nodes)
    written = list(dict.fromkeys(node.attrs.axis for node in nodes if node.op != "transpose" and node.attrs.axis))
    is_along = all(node.op == "transpose" or node.attrs.axis or OPS[node.op].family == "reduction" for node in nodes)
    if rule.guard or not is_along or any(node.op in _SUBSCRIPTS for node in nodes) or not (written or has_order):
        return None
    if len(written) > len(_AXES) or len({leaf.rank for leaf in rule.variables} - {0}) != 1:
        return None
    runs: dict[Shape, Term] = {}

    def general(node: Term, is_turned: bool) -> Term:
        if node.op == "var" and node.rank:
            return var(node.name, node.dtype, [runs.setdefault(node.shape, sizes.axes(f"s{len(runs) or ''}"))])
        operands = [general(arg, is_turned != (node.op == "transpose")) for arg in arrays(node)]
        args = (*operands, *node.args[len(operands) :])
        if node.op == "transpose":
            return schema(node.op, args, node.attrs._replace(axis=(_ORDER,)))  # type: ignore[arg-type]
        if not node.attrs.axis:
            return rebuild(node, args) if operands else node
        # An axis below a transposition is the one that comes out as the axis above it.
        axis = _AXES[0 if has_order else written.index(node.attrs.axis)]
        axis = make("entry", (_ORDER, axis)) if is_turned else axis
        return schema(node.op, args, node.attrs._replace(axis=(axis,)))  # type: ignore[arg-type]

    try:
        guard = apply("all", apply("ne", *_AXES)) if len(written) > 1 and not has_order else None
        guess = replace(rule, left=general(rule.left, False), right=general(rule.right, False), guard=guard)
        # As the file will be read, which also rejects a size that no variable binds any more.
        return parse_rule(str(guess), rule.domain, Definitions(*(each.text for each in rule.functions())))
    except RulewrightError:
        return None
