"""Operators as small numbers, and terms as patterns over them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import inline, rebuild, substitute, var

# A variable's number, or an operator's number followed by its operands.
Pattern: TypeAlias = "int | tuple[Any, ...]"


class Equation(NamedTuple):
    """`left => right`, and with `both` the reverse as well."""

    left: Pattern
    right: Pattern
    both: bool = False

    def directions(self) -> list[tuple[Pattern, Pattern]]:
        return [(self.left, self.right), (self.right, self.left)][: 1 + self.both]


class Language:
    """A growing table of operators. Each is a template whose `params` are its operands; a leaf has none."""

    def __init__(self, templates: Iterable[Term] = ()) -> None:
        self.templates: list[Term] = []
        self.params: list[list[Term]] = []
        self._numbers: dict[Term, int] = {}
        for template in templates:
            self.number(template)
        self._given = len(self.templates)

    def __len__(self) -> int:
        return len(self.templates)

    @property
    def width(self) -> int:
        """The most operands that an operator has."""
        return max([1, *map(len, self.params)])

    def number(self, template: Term) -> int:
        """The number of an operator, a literal, or a variable taken as a constant."""
        if template not in self._numbers:
            self._numbers[template] = len(self.templates)
            self.templates.append(template)
            self.params.append(variables(template) if template.args else [])
        return self._numbers[template]

    def sort(self, op: int) -> DType:
        return self.templates[op].dtype

    def term(self, pattern: Pattern, leaves: Mapping[int, Term]) -> Term:
        if isinstance(pattern, int):
            return leaves[pattern]
        operands = [self.term(operand, leaves) for operand in pattern[1:]]
        template, params = self.templates[pattern[0]], self.params[pattern[0]]
        if list(template.args) == params:
            return rebuild(template, operands)
        return substitute(template, dict(zip(params, operands, strict=True)))

    def pattern(self, term: Term, numbers: dict[Term, int] | None) -> Pattern:
        """`term` as a pattern. Its variables are numbered in `numbers`, or without that are constants."""
        if term.op == "var" and numbers is not None:
            return numbers.setdefault(term, len(numbers))
        if not term.args:
            return (self.number(term),)
        # The operators that the language began with come first, the largest of them before the rest.
        for op in sorted(range(self._given), key=lambda op: -len(walk(self.templates[op]))):
            found: dict[Term, Term] = {}
            if _fits(self.templates[op], term, found):
                return op, *(self.pattern(found[param], numbers) for param in self.params[op])
        holes = [var(f"x{at}", arg.dtype, ()) for at, arg in enumerate(term.args)]
        return self.number(rebuild(term, holes)), *(self.pattern(arg, numbers) for arg in term.args)


def _fits(template: Term, term: Term, found: dict[Term, Term]) -> bool:
    if template.op == "var":
        return template.dtype is term.dtype and found.setdefault(template, term) is term
    same = (template.op, template.attrs, len(template.args)) == (term.op, term.attrs, len(term.args))
    return same and all(_fits(*pair, found) for pair in zip(template.args, term.args, strict=True))


def parts(pattern: Pattern) -> Iterator[Pattern]:
    """A pattern and all that is in it, outermost first."""
    stack = [pattern]
    while stack:
        part = stack.pop()
        yield part
        if not isinstance(part, int):
            stack += part[:0:-1]


def holes(pattern: Pattern) -> set[int]:
    return {part for part in parts(pattern) if isinstance(part, int)}


def size(pattern: Pattern) -> int:
    """How many operators a pattern has."""
    return sum(not isinstance(part, int) and len(part) > 1 for part in parts(pattern))


def renamed(pattern: Pattern, names: Mapping[int, Pattern]) -> Pattern:
    if isinstance(pattern, int):
        return names[pattern]
    return pattern[0], *(renamed(operand, names) for operand in pattern[1:])


def price(term: Term) -> int:
    """A rough cost, which decides between terms of one size: `relu(x)` before `maximum(x, 0)` before `x / y`."""
    prices: dict[Term, int] = {}
    for node in walk(term):
        op = OPS[node.op]
        own = 8 if op.transcendental else 4 if op.name in ("mul", "call") else 1 + 4 * op.partial
        prices[node] = own + sum(prices[arg] for arg in node.args)
    return prices[term]


def is_total(term: Term) -> bool:
    """Whether `term` is defined wherever its variables are."""
    return all(is_total(inline(node)) if node.op == "call" else not _may_fail(node) for node in walk(term))


def _may_fail(node: Term) -> bool:
    if node.op == "cast":
        source = node.args[0].dtype
        return (source.is_float or source.kind == "real") and node.dtype.kind not in ("float", "bool")
    if node.dtype.is_float or (node.op in ("shl", "shr") and node.dtype.is_word):
        return False
    return OPS[node.op].partial


def is_strict(term: Term) -> bool:
    """Whether an undefined element of any variable spoils `term`."""
    return all(
        is_strict(inline(node)) and len(variables(node.function.body)) == len(node.args)
        if node.op == "call"
        else node.op not in ("where", "zeros_like", "ones_like")
        for node in walk(term)
    )
