"""Giving one name to sizes that must be equal, so that a rule which repeats a size name can match."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from rulewright.errors import IllFormedError
from rulewright.ir import shapes
from rulewright.ir.sizes import Condition, as_term, eq, is_run
from rulewright.ir.term import Term, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import replace_nodes, requirements, substitute, var
from rulewright.rewrite.facts import Facts
from rulewright.rules.rule import conjuncts, tested


class Unified(NamedTuple):
    """A program with its equal sizes merged. `originals` maps each variable that changed back to what it was."""

    roots: list[Term]
    facts: Facts
    originals: dict[Term, Term]


class EqualSizes:
    """Names of sizes, and of runs of axes, that stand for others."""

    def __init__(self) -> None:
        self.merged: dict[Term, Term] = {}

    def settled(self, size: Term) -> Term:
        """The one way to write a size, given those that are known to be equal."""
        while not self.merged.keys().isdisjoint(names := _names(size)):
            size = substitute(size, {name: self.merged.get(name, name) for name in names})
        return as_term(shapes.read_size(size))

    def merge(self, kept: Term, dropped: Term) -> bool:
        """Let one settled size stand for another. False unless that is a name, of which `kept` is free."""
        if dropped.args or dropped.op not in ("size", "axes") or dropped in _names(kept):
            return False
        self.merged[dropped] = kept
        return True


def _names(size: Term) -> list[Term]:
    """The leaves of a size. The length of an axis of some array counts as one."""
    nodes = walk(size, stop=lambda node: node.op in (*shapes.SIZE_LEAVES, "axes"))
    return [node for node in nodes if node.op in (*shapes.SIZE_LEAVES, "axes")]


def unify(roots: Sequence[Term], facts: Facts, others: Sequence[Term] = ()) -> Unified:
    """Merge the sizes that the facts state to be equal, or that the program needs to be equal to be well-formed.

    `others` are changed along with the roots and follow them in the result, but are not supposed well-formed.
    """
    guard = [facts.guard] if facts.guard else []
    equal = EqualSizes()
    for pair in _equal_sizes(roots, facts):
        equal.merge(*sorted(map(equal.settled, pair), key=lambda size: size.op != "literal"))
    roots, merged = [*roots, *others], equal.merged
    leaves = {size: equal.settled(size) for size in merged}
    for leaf in variables(*roots, *guard):
        dims = [shapes.read_size(leaves[dim]) if isinstance(dim, Term) and dim in merged else dim for dim in leaf.shape]
        if tuple(dims) != leaf.shape:
            leaves[leaf] = var(leaf.name, leaf.dtype, dims, leaf.attrs.const)
    changed = replace_nodes([*roots, *guard], leaves)
    if any(term.flaw for term in changed):
        return Unified(list(roots), facts, {})
    known = {leaves.get(leaf, leaf): about for leaf, about in facts.leaves.items()}
    originals = {new: old for old, new in leaves.items() if old.op == "var"}
    return Unified(changed[: len(roots)], Facts(known, changed[-1] if guard else None), originals)


def _equal_sizes(roots: Sequence[Term], facts: Facts) -> list[tuple[Term, ...]]:
    conditions = [tested(condition) for condition in conjuncts(facts.guard)]
    runs = []
    for stated in [condition for condition in conditions if condition.op == "same_shape"]:
        a, b = (arg.shape for arg in stated.args)
        conditions += conjuncts(as_term(shapes.same(a, b)))
        if len(a) == len(b) == 1 and all(isinstance(dim, Term) and is_run(dim) and dim.name for dim in a + b):
            runs.append(tuple(dim for dim in a + b if isinstance(dim, Term)))
    pairs = [condition.args for condition in conditions if condition.op == "eq"]
    pairs += [pair for node in walk(*roots) for pair in equal_sizes_of(node)]
    plain = [pair for pair in pairs if all(arg.op in ("size", "literal") for arg in pair)]
    return [*runs, *(pair for pair in plain if any(arg.op == "size" for arg in pair))]


def equal_sizes_of(node: Term) -> list[tuple[Term, ...]]:
    """The pairs of sizes that must be equal for one node to be well-formed."""
    if node.op not in ("matmul", "concat"):
        return []
    needed: list[Condition] = []
    with suppress(shapes.UnknownRankError, IllFormedError):
        OPS[node.op].shape(node.args, node.attrs, lambda condition, problem: needed.append(condition))
    return [part.args for condition in needed for part in conjuncts(as_term(condition)) if part.op == "eq"]


def with_equal_sizes(term: Term, declared: Collection[Term]) -> Term:
    """`term` as a person would mean it: sizes that meet are equal, even if they could broadcast."""
    while binding := next(_equalities(term, declared), None):
        term = substitute(term, binding)
    return term


def _equalities(term: Term, declared: Collection[Term]) -> Iterator[dict[Term, Term]]:
    """Size names, each with what it must equal. Of the ways in which two sizes can broadcast, that is the first."""
    traces = [node.args[0].shape[:2] for node in walk(term) if node.op == "trace"]
    squares = [as_term(eq(*dims)) for dims in traces if any(dim not in declared for dim in dims)]
    pending = [*squares, *reversed(requirements(term))]
    while pending:
        condition = pending.pop()
        if condition.op in ("and", "or"):
            pending += condition.args[::-1] if condition.op == "and" else condition.args[:1]
        elif condition.op == "eq":
            for name, value in sorted((condition.args[::-1], condition.args), key=lambda pair: pair[0] in declared):
                if name.op == "size" and name not in walk(value):
                    yield {name: value}
