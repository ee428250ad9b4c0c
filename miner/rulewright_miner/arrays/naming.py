"""The names that a mined rule is written with."""

from __future__ import annotations

import itertools
from dataclasses import replace

from rulewright.ir import sizes
from rulewright.ir.term import Term, size_names
from rulewright.ops.build import substitute, var
from rulewright.rules.rule import Rule

# Letters for variables, by rank. Higher ranks get capitals.
_BY_RANK = {None: "xyzw", 0: "abc", 1: "uvt"}
# Letters for the sizes of a rule, by how many it has.
_SIZES = ("", "n", "mn", "mkn", "mkpn", "mkpqn", "mkpqrn")


def named(rule: Rule) -> Rule:
    """The rule with capitals for matrices, `u` for a vector, `a` for a scalar and `x` for any rank, in order of use."""
    lengths = size_names(*rule.variables)
    taken = {leaf.name for leaf in rule.sizes if leaf not in lengths} | {each.name for each in rule.functions()}

    def fresh(letters: str) -> str:
        numbered = (f"{letters[0]}{number}" for number in itertools.count(2))
        name = next(name for name in itertools.chain(letters, numbered) if name not in taken)
        taken.add(name)
        return name

    letters = _SIZES[min(len(lengths), len(_SIZES) - 1)]
    change: dict[Term, Term] = {length: sizes.size(fresh(letters + "pqr")) for length in lengths}
    for leaf in rule.variables:
        dims = [change.get(dim, dim) if isinstance(dim, Term) else dim for dim in leaf.shape]
        undeclared = leaf.shape == (sizes.axes(leaf.name),)
        change[leaf] = var(fresh(_BY_RANK.get(leaf.rank, "ABCDEFG")), leaf.dtype, None if undeclared else dims)
    left, right, *guard = (substitute(term, change) for term in rule.terms)
    return replace(rule, left=left, right=right, guard=guard[0] if guard else None)
