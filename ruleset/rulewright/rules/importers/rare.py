"""cvc5's rules in the language RARE."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import BOOL, INTEGER, REAL, DType, find_dtype
from rulewright.rules.importers.forms import Form, read_forms
from rulewright.rules.importers.tree import InexpressibleError, Node, Pending, Source, Statement, failing, node

SIGN = re.compile(r"^[ \t]*\(\s*define-(?:cond-)?rule\*?\s", re.MULTILINE)
# How many expressions may follow the parameters.
_PARTS = {"define-rule": (2,), "define-cond-rule": (3,), "define-rule*": (2, 3)}
# Under one of these, a list of any length acts as one value: its total, or the neutral one.
_ASSOCIATIVE = frozenset({"+", "*", "and", "or", "xor", "bvadd", "bvmul", "bvand", "bvor", "bvxor"})
_WORDS = tuple(filter(None, (find_dtype(f"uint{bits}") for bits in (8, 4, 16, 32, 64))))
_SORTS: dict[str, tuple[DType, ...]] = {"Int": (INTEGER,), "Real": (REAL,), "?": (REAL, INTEGER), "?BitVec": _WORDS}
_SORTS |= {f"(_ BitVec {word.bits})": (word,) for word in _WORDS}
_USAGE = "write `(define-rule NAME ((x Int) ...) LEFT RIGHT)`, with a condition before LEFT in `define-cond-rule`"


class _Rule:
    def __init__(self, parameters: Sequence[Form]) -> None:
        if any(len(each.items) < 2 or not each.head for each in parameters):
            raise RulewrightError("cannot read the parameters", _USAGE, parameters[0].place)
        self.sorts = {each.head: str(each.items[1]) for each in parameters}
        # For each list, the operator that it stands under.
        self.lists = {each.head: "" for each in parameters if each.items[-1].word == ":list"}
        self.named: dict[str, Node] = {}
        self.used: set[str] = set()

    def term(self, form: Form, parent: str = "") -> Node:
        if form.word:
            return self._leaf(form, parent)
        head, items = form.head or str(form.items[0] if form.items else form), form.items[1:]
        if head == "@bv" and len(items) == 2 and items[0].word.isdigit() and not items[1].word.isdigit():
            # A number as wide as its neighbours.
            return Node(items[0].word, (), form.place)
        args = tuple(self.term(item, head) for item in items)
        return args[0] if head in _ASSOCIATIVE and len(args) == 1 else node(head, args, form.place)

    def _leaf(self, form: Form, parent: str) -> Node:
        name = form.word
        if name in self.lists:
            if parent not in _ASSOCIATIVE or self.lists[name] not in ("", parent):
                raise InexpressibleError(f"the list `{name}` is not used as one sum, product or the like")
            self.lists[name] = parent
        if name not in self.sorts:
            return self.named.get(name) or Node(name, (), form.place)
        self.used.add(name)
        return Node(f"?{name}", (), form.place)

    def domains(self, form: Form) -> tuple[DType, ...]:
        sorts = sorted({self.sorts[name] for name in self.used} - {"Bool"})
        if unknown := [sort for sort in sorts if sort not in _SORTS]:
            raise InexpressibleError(f"the sort `{unknown[0][:40]}` has no counterpart")
        if not sorts:
            return (INTEGER,) if any(part.word.isdigit() for part in form.walk()) else (BOOL,)
        if common := tuple(domain for domain in _SORTS[sorts[0]] if all(domain in _SORTS[sort] for sort in sorts)):
            return common
        raise InexpressibleError(f"it mixes the sorts {' and '.join(sorts)}")


def _statement(form: Form) -> Statement:
    parts = list(form.items[3:])
    definitions = parts.pop(0).items[1:] if parts and parts[0].head == "def" else ()
    if len(parts) not in _PARTS.get(form.head, ()) or any(len(each.items) != 2 for each in definitions):
        raise RulewrightError("cannot read this rule", _USAGE, form.place)
    rule = _Rule(form.items[2].items)
    try:
        for each in definitions:
            rule.named[each.head] = rule.term(each.items[1])
        guard = rule.term(parts.pop(0)) if form.head == "define-cond-rule" else None
        left, right = rule.term(parts[0]), rule.term(parts[1])
        if len(parts) == 3:
            # The context of a rule that is applied to a fixed point has `_` where the right side goes.
            rule.named["_"] = right
            right = rule.term(parts[2])
        domains = rule.domains(form)
    except InexpressibleError as error:
        return Statement(str(form), form.place, obstacle=error.problem)
    truths = frozenset(f"?{name}" for name in rule.used if rule.sorts[name] == "Bool")
    name = form.items[1].word
    return Statement(
        str(form), form.place, left, right, guard, name=name, marks_variables=True, truths=truths, domains=domains
    )


def rare(source: Source) -> Iterator[Pending]:
    for form in read_forms(source, SIGN):
        yield partial(failing, form) if isinstance(form, RulewrightError) else partial(_statement, form)
