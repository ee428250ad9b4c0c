"""Operators as small numbers, and terms as trees over them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial, reduce

from rulewright.ir.dtypes import BOOL
from rulewright.ir.term import Function, Term, literal, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import apply, inline, rebuild, substitute, var
from rulewright.ops.traits import may_be_undefined
from rulewright.rules.rule import Rule
from rulewright_miner.engine.matcher import Matcher
from rulewright_miner.engine.solving import is_proved
from rulewright_miner.engine.trees import Directed, Tree
from rulewright_verify.prove import Budget

_BUDGET = Budget(1.0, by_clock=False)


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

    def matcher(self, directions: Sequence[Directed]) -> Matcher:
        return Matcher(directions, [template.dtype for template in self.templates], self.width)

    def term(self, tree: Tree, leaves: Mapping[int, Term]) -> Term:
        if isinstance(tree, int):
            return leaves[tree]
        operands = [self.term(operand, leaves) for operand in tree[1:]]
        template, params = self.templates[tree[0]], self.params[tree[0]]
        if list(template.args) == params:
            return rebuild(template, operands)
        return substitute(template, dict(zip(params, operands, strict=True)))

    def tree(self, term: Term, numbers: dict[Term, int] | None) -> Tree:
        """`term` as a tree. Its variables are numbered in `numbers`, or without that are constants."""
        if term.op == "var" and numbers is not None:
            return numbers.setdefault(term, len(numbers))
        if not term.args:
            return (self.number(term),)
        # The operators that the language began with come first, the largest of them before the rest.
        for op in sorted(range(self._given), key=lambda op: -len(walk(self.templates[op]))):
            found: dict[Term, Term] = {}
            if _fits(self.templates[op], term, found):
                return op, *(self.tree(found[param], numbers) for param in self.params[op])
        holes = [var(f"x{at}", arg.dtype, ()) for at, arg in enumerate(term.args)]
        return self.number(rebuild(term, holes)), *(self.tree(arg, numbers) for arg in term.args)


def _fits(template: Term, term: Term, found: dict[Term, Term]) -> bool:
    if template.op == "var":
        return template.dtype is term.dtype and found.setdefault(template, term) is term
    same = (template.op, template.attrs, len(template.args)) == (term.op, term.attrs, len(term.args))
    return same and all(_fits(*pair, found) for pair in zip(template.args, term.args, strict=True))


@lru_cache(maxsize=4096)
def price(term: Term) -> int:
    """A rough cost, which decides between terms of one size: `relu(x)` before `maximum(x, 0)` before `x / y`."""
    op = OPS[term.op]
    if op.transcendental:
        own = 8
    elif op.name in ("mul", "call"):
        own = 4
    else:
        own = 5 if op.partial else 1
    return own + sum(map(price, term.args))


def is_total(term: Term) -> bool:
    """Whether `term` is defined wherever its variables are."""
    return all(_has_no_gap(node.function) if node.op == "call" else not may_be_undefined(node) for node in walk(term))


@lru_cache(maxsize=1024)
def _has_no_gap(function: Function) -> bool:
    """A definition may keep clear of what is undefined, as `where(b == 0, 0, a // b)` does."""
    if is_total(function.body):
        return True
    return any(node.op == "where" for node in walk(function.body)) and is_shown(has_value(function.body))


def has_value(term: Term) -> Term:
    """What is true wherever `term` is defined, and undefined elsewhere."""
    return apply("or", apply("eq", term, term), literal(True, BOOL))


@lru_cache(maxsize=1 << 16)
def is_shown(claim: Term, guard: Term | None = None) -> bool:
    """Whether an elementwise claim is proved to be defined and true wherever `guard` holds."""
    everywhere = reduce(partial(apply, "and"), map(has_value, variables(claim)), literal(True, BOOL))
    return is_proved(Rule(everywhere, claim, guard), _BUDGET)


def is_strict(term: Term) -> bool:
    """Whether an undefined element of any variable spoils `term`."""
    return all(
        is_strict(inline(node)) and len(variables(node.function.body)) == len(node.args)
        if node.op == "call"
        else node.op not in ("where", "zeros_like", "ones_like")
        for node in walk(term)
    )
