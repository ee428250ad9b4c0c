"""The work that a term takes, as a polynomial in its sizes, and what a rule gains."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from rulewright.ir.sizes import is_run
from rulewright.ir.term import Dim, Term, size_names, walk
from rulewright.ops import OPS
from rulewright.ops.expand import expand
from rulewright.rewrite.graph import VIEWS, arrays, count_uses, uniform
from rulewright.rules.rule import Rule

# The coefficient of each product of size names. `N` is the number of elements of a run of axes.
Polynomial: TypeAlias = Counter[tuple[str, ...]]
Verdict: TypeAlias = Literal["wins", "loses", "ties", "depends"]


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
            total.update(_product(_extent(node)))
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
    return node.args[0].shape if OPS[node.op].family == "reduction" else node.shape


def _product(dims: Iterable[Dim]) -> Polynomial:
    total: Polynomial = Counter({(): 1})
    for dim in dims:
        total = _times(total, _bound(dim))
    return total


def _times(a: Polynomial, b: Polynomial) -> Polynomial:
    product: Polynomial = Counter()
    for left, scale in a.items():
        for right, other in b.items():
            product[tuple(sorted(left + right))] += scale * other
    return +product


def _bound(dim: Dim) -> Polynomial:
    """A polynomial that grows as the size does."""
    if isinstance(dim, int):
        return Counter({(): dim} if dim else {})
    found: dict[Term, Polynomial] = {}
    indices = {name.name for name in size_names(dim) if name.op == "index"}
    for node in walk(dim, stop=lambda n: is_run(n) or n.op in ("dim", "ndim")):
        parts = [found.get(arg, Counter()) for arg in node.args]
        if node.op == "literal":
            found[node] = Counter({(): abs(int(node.value))})
        elif is_run(node) or node.op in ("size", "index", "dim", "ndim"):
            found[node] = Counter({("N" if is_run(node) else node.name or "N",): 1})
        elif node.op in ("add", "mul"):
            found[node] = parts[0] + parts[1] if node.op == "add" else _times(*parts)
        else:
            choices = parts[1:] if node.op == "where" else parts
            # A slice's bounds are clamped, so it is no longer than its axis, whatever the indices are.
            axes = [Counter({term: n for term, n in part.items() if indices.isdisjoint(term)}) for part in choices]
            found[node] = next((part for part in (*axes, *choices) if any(part)), choices[0])
    return found[dim]


def _divides(small: tuple[str, ...], large: tuple[str, ...]) -> bool:
    return small != large and not Counter(small) - Counter(large)


def _outgrows(large: Polynomial, small: Polynomial) -> bool:
    return bool(large) and all(any(_divides(term, other) for other in large) for term in small)


def _leading(cost: Polynomial, order: Sequence[str]) -> str:
    def place(name: str) -> tuple[int, str]:
        return order.index(name) if name in order else len(order), name

    terms = [sorted(term, key=place) for term in cost if not any(_divides(term, other) for other in cost)]
    terms.sort(key=lambda names: (-len(names), [*map(place, names)]))
    scaled = [(cost[tuple(sorted(names))], names) for names in terms]
    return " + ".join("*".join([str(scale)] * (scale != 1 or not names) + names) for scale, names in scaled) or "0"
