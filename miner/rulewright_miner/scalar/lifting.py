"""From a rule between single elements to one between arrays of any rank."""

from __future__ import annotations

from dataclasses import replace

from rulewright.ir.dtypes import BOOL
from rulewright.ir.term import Term, variables
from rulewright.ops.build import apply, cast, rebuild, var
from rulewright.rules.rule import Rule, conjunction, conjuncts
from rulewright_miner.scalar.language import price


def lifted(rule: Rule) -> Rule:
    """The rule with what it needs to keep its shape, which a variable that the right side drops may have widened."""
    if len({each.id for each in rule.directions()}) == 1 or price(rule.left) != price(rule.right):
        # The other direction is the same rule with other names, or makes an expression dearer.
        rule = min(rule.directions(), key=lambda each: price(each.right))
    left, right = variables(rule.left), variables(rule.right)
    if not right and left:
        same_type = [leaf for leaf in left if leaf.dtype is rule.right.dtype]
        right = (same_type or left)[:1]
        rule = replace(rule, right=_filled(rule.right, right[0]))
    holder = right[0] if len(right) == 1 else rule.right
    conditions = [apply("all", apply("fits", leaf, holder)) for leaf in left if leaf not in right]
    return replace(rule, guard=conjunction([*conjuncts(rule.guard), *conditions]))


def _filled(value: Term, like: Term) -> Term:
    if value.op == "literal" and str(value.value) in ("0", "1", "0.0", "1.0", "False", "True"):
        return cast(apply("ones_like" if value.value else "zeros_like", like), value.dtype)
    return apply("and" if value.dtype is BOOL else "mul", value, cast(apply("ones_like", like), value.dtype))


def uniform_variants(rule: Rule) -> list[Rule]:
    """For a rule about one operator with a 0 or a 1 in it: the same with `zeros_like` or `ones_like`.

    Those are what other rules leave where the scalar rule has a literal, so without these the chain would stop.
    """
    operands = rule.left.args
    literals = [arg for arg in operands if arg.op == "literal"]
    if any(arg.args for arg in operands) or len(literals) != 1 or not rule.variables:
        return []
    taken = {leaf.name for leaf in rule.variables}
    uniform = _filled(literals[0], var(next(name for name in "xyzwuvst" if name not in taken), literals[0].dtype))
    if uniform.op not in ("zeros_like", "ones_like"):
        return []
    left = rebuild(rule.left, [uniform if arg is literals[0] else arg for arg in operands])
    return [lifted(Rule(left, rule.right, None, rule.domain))]
