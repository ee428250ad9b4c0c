"""The work that a term takes, as a polynomial in its sizes, and what a rule gains."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from rulewright.ir.sizes import Monomial, is_run, size, times
from rulewright.ir.term import Dim, Term, size_names, walk
from rulewright.ops import OPS
from rulewright.ops.expand import expand
from rulewright.ops.formulas import has_formula, workload
from rulewright.rewrite.graph import VIEWS, arrays, count_uses, uniform
from rulewright.rules.rule import Rule

# The coefficient of each product of size names.
Polynomial: TypeAlias = Counter[Monomial]
Verdict: TypeAlias = Literal["wins", "loses", "ties", "depends"]
# Stands for the number of elements of a run of axes.
_ELEMENTS = size("N")


class Gain(NamedTuple):
    """`verdict` holds once the sizes are large. `asymptotic` says that the gain is more than a constant factor."""

    before: Polynomial
    after: Polynomial
    verdict: Verdict
    text: str
    asymptotic: bool


def symbolic_cost(term: Term) -> Polynomial:
    """Elements touched and multiplications made. A shared node counts once; views and uniform arrays are free."""
    nodes = count_uses([expand(term, ("call",))], lambda node: () if uniform(node) is not None else arrays(node))
    total: Polynomial = Counter()
    for node in nodes:
        if node.args and node.op not in VIEWS and uniform(node) is None and OPS[node.op].family != "query":
            total.update(_product(map(_bound, _extent(node))))
    return total


def work(term: Term) -> int:
    """`symbolic_cost` as a number, for a term whose sizes are all numbers."""
    return sum(symbolic_cost(term).values())


def gain(rule: Rule) -> Gain:
    """The cost of a directed rule's two sides, with text such as `m*k*n -> m*k + k*n`."""
    before, after = symbolic_cost(rule.left), symbolic_cost(rule.right)
    saved, spent = before - after, after - before
    verdict: Verdict = "depends"
    if not saved and not spent:
        verdict = "ties"
    elif _outgrows(saved, spent):
        verdict = "wins"
    elif _outgrows(spent, saved):
        verdict = "loses"
    order = [name.name for name in size_names(rule.left)]
    text = f"{_leading(before, order)} -> {_leading(after, order)}"
    asymptotic = verdict == "wins" and any(before) and _outgrows(before, after)
    return Gain(before, after, verdict, text + " (depends on sizes)" * (verdict == "depends"), asymptotic)


def _extent(node: Term) -> Sequence[Dim]:
    """The sizes whose product is the work of one node."""
    if node.op == "matmul":
        return (*node.shape, node.args[0].shape[-1])
    if node.op == "trace":
        return (node.args[0].shape[0], *node.shape)
    if OPS[node.op].accumulates and OPS[node.op].family in ("structure", "call") and has_formula(node):
        return max((box for _, box in workload(node)), key=len)
    return node.args[0].shape if OPS[node.op].family == "reduction" else node.shape


def _product(factors: Iterable[Polynomial]) -> Polynomial:
    total: Polynomial = Counter({(): 1})
    for factor in factors:
        total = +Counter(times(total, factor))
    return total


def _bound(dim: Dim) -> Polynomial:
    """A polynomial that grows as the size does."""
    if isinstance(dim, int):
        return Counter({(): dim} if dim else {})
    found: dict[Term, Polynomial] = {}
    for node in walk(dim, stop=_is_unnamed):
        parts = [found.get(arg, Counter()) for arg in node.args]
        if node.op == "literal":
            found[node] = Counter({(): abs(int(node.value))})
        elif node.op in ("size", "index") or _is_unnamed(node):
            found[node] = Counter({(_ELEMENTS if _is_unnamed(node) else node,): 1})
        elif node.op in ("add", "mul"):
            found[node] = parts[0] + parts[1] if node.op == "add" else _product(parts)
        else:
            found[node] = _longest(parts[1:] if node.op == "where" else parts)
    return found[dim]


def _is_unnamed(node: Term) -> bool:
    return is_run(node) or node.op in ("dim", "ndim")


def _longest(choices: list[Polynomial]) -> Polynomial:
    """A slice's bounds are clamped, so it is no longer than its axis, whatever the indices are."""
    axes = [
        Counter({term: scale for term, scale in choice.items() if all(name.op != "index" for name in term)})
        for choice in choices
    ]
    return next((choice for choice in (*axes, *choices) if any(choice)), choices[0])


def _divides(small: Monomial, large: Monomial) -> bool:
    return small != large and not Counter(small) - Counter(large)


def _outgrows(large: Polynomial, small: Polynomial) -> bool:
    return bool(large) and all(any(_divides(term, other) for other in large) for term in small)


def _leading(cost: Polynomial, order: Sequence[str]) -> str:
    def place(name: str) -> tuple[int, str]:
        return order.index(name) if name in order else len(order), name

    leading = [term for term in cost if not any(_divides(term, other) for other in cost)]
    named = [(sorted((factor.name for factor in term), key=place), cost[term]) for term in leading]
    named.sort(key=lambda item: (-len(item[0]), [*map(place, item[0])]))
    products = (names if scale == 1 and names else [str(scale), *names] for names, scale in named)
    return " + ".join(map("*".join, products)) or "0"
