"""Arrays that a rule uses as indices. Ordinary random elements are mostly out of range, and so would test nothing."""

from __future__ import annotations

from collections.abc import Iterator
from random import Random

from rulewright.errors import RulewrightError
from rulewright.ir.formula import formula_in
from rulewright.ir.shapes import dim_at
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Term, walk
from rulewright.ops import OPS
from rulewright.ops.build import substitute
from rulewright.ops.expand import expand
from rulewright.rules.rule import Rule
from rulewright_verify.reference import array_of, evaluate
from rulewright_verify.refute.values import as_element
from rulewright_verify.sample import Sample

# How an array of positions is filled, each as often as it is listed. `any` keeps the elements that it has.
_STYLES = (*["natural"] * 4, *["signed"] * 4, "distinct", "distinct", "sorted", "alike", "stray", "stray", "any")


def subscripts(root: Term) -> Iterator[tuple[Term, int, Term]]:
    """Each array that is indexed by another, with the axis and the index."""
    for node in walk(root):
        record = OPS[node.op]
        if record.by_arrays and node.attrs.axis:
            pairs = zip(node.attrs.axis, node.args[record.arity :], strict=False)
            yield from ((node.args[0], axis, index) for axis, index in pairs)
        elif node.op == "element":
            yield from ((node.args[0], axis, index) for axis, index in enumerate(node.args[1:]))
        elif node.op == "fromfunction":
            formula = formula_in(node)
            yield from subscripts(substitute(formula.body, dict(zip(formula.params, node.args, strict=False))))


def _sources(index: Term) -> list[Term]:
    """The variables whose elements become positions. In `i[j]` those are the elements of `i` alone."""
    found = [index]
    for node in found:
        record = OPS[node.op]
        if record.result == "same" or node.op == "cast":
            found += [arg for arg in node.args[record.operands] if arg not in found]
    return [node for node in found if node.op == "var"]


def lengths_indexed(rule: Rule) -> dict[Term, list[Term]]:
    """For each variable that holds positions, the lengths of the axes that they are on."""
    found: dict[Term, dict[Term, None]] = {}
    for term in rule.terms:
        for array, axis, index in subscripts(expand(term, only=["call"])):
            for leaf in _sources(index):
                found.setdefault(leaf, {})[as_term(dim_at(array, axis))] = None
    return {leaf: list(lengths) for leaf, lengths in found.items()}


def _drawn(rng: Random, style: str, length: int, count: int) -> list[int]:
    if style == "last":
        return [length - 1] * count
    if style == "distinct":
        order = rng.sample(range(length), min(length, count))
        return [order[at % len(order)] for at in range(count)]
    positions = [rng.randrange(0 if style in ("natural", "sorted") else -length, length) for _ in range(count)]
    if style == "stray":
        positions[rng.randrange(count)] = rng.choice((length, length, length + 1, -length - 1))
    if style == "alike":
        return positions[:1] * count
    return sorted(positions) if style == "sorted" else positions


def fill_positions(lengths: dict[Term, list[Term]], sample: Sample, rng: Random, wanted: str = "") -> None:
    """Give these variables new elements: mostly in range, with repeats and negative ones, and at times one beyond."""
    for leaf, options in lengths.items():
        style, old = wanted or rng.choice(_STYLES), sample.inputs[leaf.name]
        try:
            known = [evaluate(option, sample.inputs, sample.sizes).item() for option in options]
        except RulewrightError:
            continue
        usable = [length for length in known if isinstance(length, int) and length > 0]
        if usable and old.size and style != "any":
            positions = _drawn(rng, style, rng.choice((min(usable), rng.choice(usable))), old.size)
            sample.inputs[leaf.name] = array_of((as_element(at, leaf.dtype) for at in positions), old.shape)
