"""Rewriting several results together, as the three projections of attention become one product.

A rule whose left side is `concat([P, Q], axis)`, where P and Q share a variable, says how to compute both at once. It
applies to two nodes that the program never joins as well, since each is a slice of their concatenation.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rulewright.ir import sizes
from rulewright.ir.term import Dim, Term, variables
from rulewright.ops.build import NONE, apply, replace_nodes
from rulewright.rewrite.graph import arrays, count_uses
from rulewright.rewrite.index import COMMUTATIVE, Index
from rulewright.rewrite.match import RuleMatcher
from rulewright.rewrite.offers import Offer
from rulewright.rewrite.result import Step
from rulewright.rewrite.run import Run
from rulewright.rewrite.watch import FREE
from rulewright.rules.policy import in_type
from rulewright.rules.rule import Rule

# A merger must save this share of the program's cost, which is more than the rounding of a sum of prices.
_LEAST_GAIN = 1e-9


def merge_siblings(run: Run, index: Index, offers: Sequence[Offer], roots: list[Term]) -> list[Term]:
    """The roots with each family of nodes computed together, where a rule allows that and it saves work."""
    rules = [offer.directed.rule for offer in offers if offer.sketch.head == "concat"]
    # A larger pattern goes first, or else a product would be merged before its bias.
    for rule in sorted(filter(_shared, rules), key=lambda rule: -len(count_uses([rule.left], arrays))):
        # A merger changes every term above it, so the families are taken from the results down.
        for family in reversed(_families(run, rule, roots)):
            roots = _merged(run, index, family, rule.left.axis, roots)
    return roots


def _shared(rule: Rule) -> list[Term]:
    """The variables that both halves of a left side read."""
    left = rule.left
    if left.op != "concat" or len(left.args) != 2 or not all(half.args for half in left.args):
        return []
    return [leaf for leaf in variables(left.args[0]) if leaf in variables(left.args[1])]


def _families(run: Run, rule: Rule, roots: list[Term]) -> list[list[Term]]:
    """The nodes that look like the first half of a left side, by what the shared variables stand for there."""
    nodes = [node for node in count_uses(roots, run.cost.operands) if node.op == rule.left.args[0].op]
    found: dict[tuple[Term, ...], dict[Term, None]] = defaultdict(dict)
    for dtype in dict.fromkeys(node.dtype for node in nodes):
        if typed := in_type(rule, dtype):
            half = typed.left.args[0]
            matcher, shared = (
                RuleMatcher(replace(typed, left=half, right=half, guard=None), COMMUTATIVE),
                _shared(typed),
            )
            for node in nodes:
                for registers in matcher.matches(node):
                    found[tuple(registers[matcher.variables[leaf]] for leaf in shared)][node] = None
    return [list(family) for family in found.values() if len(family) > 1]


def _merged(run: Run, index: Index, family: list[Term], axis: int, roots: list[Term]) -> list[Term]:
    while len(family) > 1:
        nodes = count_uses(roots, run.cost.operands)
        levels, family = run.watch.levels(roots, nodes), [node for node in family if node in nodes]
        members, steps = family[:1], list[Step]()
        for node in family[1:]:
            level = max(levels.get(member, FREE) for member in (*members, node))
            whole = steps[-1].after if steps else members[0]
            if step := next(_joinings(run, index, apply("concat", whole, node, axis=axis), level), None):
                members.append(node)
                steps.append(step)
        if steps:
            roots = _if_cheaper(run, roots, members, steps, axis)
        family = [node for node in family if node not in members]
    return roots


def _joinings(run: Run, index: Index, joined: Term, level: int) -> Iterator[Step]:
    """The rewritings of a concatenation whose halves differ only in inputs and constants."""
    for candidate in () if joined.flaw or joined.rank is None else index.candidates(joined, run.analysis):
        shared = _shared(candidate.use.rule)
        for registers in candidate.use.pattern.matches(joined) if shared else ():
            if found := run.justify(candidate, registers, level):
                own = [term for leaf, term in found[0].items() if leaf.op == "var" and leaf not in shared]
                # Otherwise one half might be computed from the other.
                if all(run.analysis.of(term).const or not term.args for term in own):
                    yield Step(candidate.name, joined, found[1], candidate.proved)


def _if_cheaper(run: Run, roots: list[Term], members: list[Term], steps: list[Step], axis: int) -> list[Term]:
    whole, parts = steps[-1].after, {}
    start: Dim = 0
    for member in members:
        stop = sizes.add(start, member.shape[axis])
        parts[member] = apply("slice", whole, sizes.as_term(start), sizes.as_term(stop), NONE, axis=axis)
        start = stop
    if any(part.shape != member.shape for member, part in parts.items()):
        return roots
    result = replace_nodes(roots, parts)
    if run.cost.total(result) >= run.cost.total(roots) * (1 - _LEAST_GAIN):
        return roots
    names = [steps[0], *steps]
    run.steps += [step._replace(before=old, after=new) for step, (old, new) in zip(names, parts.items(), strict=True)]
    return result
