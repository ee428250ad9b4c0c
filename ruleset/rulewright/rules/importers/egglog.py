"""The `rewrite` and `birewrite` commands of an egglog program."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import INTEGER, REAL, DType
from rulewright.rules.importers.forms import Form, read_forms
from rulewright.rules.importers.tree import Node, Pending, Source, Statement, all_of, failing, node

SIGN = re.compile(r"^\s*\(\s*(?:datatype\*?|birewrite|constructor|sort|ruleset)\s|\s:when\s", re.MULTILINE)
_OPENING = re.compile(r"^[ \t]*\(\s*(?:bi)?rewrite\s|^\((?:rule|datatype\*?|constructor|let|run|check)\s", re.MULTILINE)
_SORTS: dict[str, DType | None] = {"i64": INTEGER, "BigInt": INTEGER, "bool": None}
_SORTS |= dict.fromkeys(("f64", "BigRat", "Rational"), REAL)
# A constructor of one number is a literal only if its name says so: `(Var i64)` is not.
_LITERAL = re.compile(r"(?i)\w?(num(ber)?|lit(eral)?|const(ant)?|int(eger)?|float|real|val(ue)?|bool|imm|scalar)\w?")
# The primitives that do not mean what a constructor of that name would.
_ON_WHOLE_NUMBERS = {"/": "tdiv", "%": "tmod"}
_VALUE = re.compile(r'[-+]?[\d.].*|true|false|".*|NaN|-?inf')
_USAGE = "write `(rewrite LEFT RIGHT :when (FACTS))`"


class _Rule:
    """Variables come out marked with `?`. Those that stand for a primitive are `constants`."""

    def __init__(self, literals: Mapping[str, str], values: Mapping[str, Node]) -> None:
        self.literals, self.values = literals, values
        self.constants: set[str] = set()
        self.whole = any(_SORTS[sort] is INTEGER for sort in literals.values())

    def term(self, form: Form, primitive: bool = False) -> Node:
        if form.word in self.values:
            return self.values[form.word]
        if form.word:
            return self._leaf(form, primitive)
        if not form.head:
            raise RulewrightError("expected an operator", "put it first inside the brackets", form.place)
        head, items = form.head, form.items[1:]
        if (head in self.literals or head == "bigint") and len(items) == 1:
            return self.term(items[0], primitive=True)
        if head in ("bigrat", "rational"):
            head, primitive = "/", True
        elif self.whole:
            head = _ON_WHOLE_NUMBERS.get(head, head)
        return node(head, tuple(self.term(item, primitive) for item in items), form.place)

    def _leaf(self, form: Form, primitive: bool) -> Node:
        if _VALUE.fullmatch(form.word) or form.word.startswith("$"):
            return Node(form.word, (), form.place)
        name = f"?any{form.place.line}_{form.place.column}" if form.word == "_" else f"?{form.word.lstrip('?')}"
        if primitive:
            self.constants.add(name)
        return Node(name, (), form.place)

    def facts(self, forms: Sequence[Form]) -> Node | None:
        """Between terms, `!=` says only that they are not yet known to be equal, and nothing of their values."""
        return all_of([self.term(form) for form in forms if form.head != "!=" or self._is_primitive(form)])

    def _is_primitive(self, fact: Form) -> bool:
        sides = (self.term(item) for item in fact.items[1:])
        return all(n.head in self.constants for side in sides for n in side.walk() if n.head.startswith("?"))


def _statement(form: Form, rule: _Rule) -> Statement:
    if form.head == "rule":
        return Statement(str(form), form.place, obstacle="it is a general `rule`, and not a `rewrite`")
    sides, rest = form.items[1:3], [item for item in form.items[3:] if item.word != ":subsume"]
    options = {key.word: value for key, value in zip(rest[::2], rest[1::2], strict=False)}
    if len(sides) < 2 or 2 * len(options) != len(rest) or not options.keys() <= {":when", ":ruleset", ":name"}:
        raise RulewrightError(f"cannot read this `{form.head}`", _USAGE, form.place)
    when = options.get(":when")
    if when and (when.word or any(fact.word for fact in when.items)):
        raise RulewrightError("`:when` takes a list of facts", _USAGE, when.place)
    left, right = map(rule.term, sides)
    guard, name = when and rule.facts(when.items), str(options.get(":name", "")).strip('"')
    found = Statement(str(form), form.place, left, right, guard, form.head == "birewrite", name)
    return replace(found, marks_variables=True, constants=frozenset(rule.constants))


def _literals(forms: Sequence[Form]) -> Iterator[tuple[str, str]]:
    """Each constructor that makes a term of a number, with the number's sort."""
    for form in forms:
        if form.head == "constructor" and len(form.items) > 2:
            variants = [(form.items[1], *form.items[2].items)]
        else:
            variants = [inner.items for inner in form.walk() if form.head.startswith("datatype")]
        for variant in variants:
            name, *sorts = " ".join(map(str, variant)).partition(" :")[0].split() or [""]
            if _LITERAL.fullmatch(name) and len(sorts) == 1 and sorts[0] in _SORTS:
                yield name, sorts[0]


def literal_domain(source: Source) -> DType | None:
    """The domain that the program's literals imply."""
    forms = [form for form in read_forms(source, _OPENING) if isinstance(form, Form)]
    kinds = {_SORTS[sort] for _, sort in _literals(forms)}
    return next((domain for domain in (REAL, INTEGER) if domain in kinds), None)


def egglog(source: Source) -> Iterator[Pending]:
    read = list(read_forms(source, _OPENING))
    literals = dict(_literals([form for form in read if isinstance(form, Form)]))
    values: dict[str, Node] = {}
    for form in read:
        if isinstance(form, RulewrightError):
            yield partial(failing, form)
        elif form.head in ("rewrite", "birewrite") or (form.head == "rule" and "(union " in str(form)):
            yield partial(_statement, form, _Rule(literals, dict(values)))
        elif form.head == "let" and len(form.items) == 3:
            name, value = form.items[1].word, form.items[2]
            # A large global is an input of the program. Writing it out in rules could take for ever.
            is_small = all(part.word or part.head for part in value.walk()) and len(str(value)) < 200
            term = _Rule(literals, values).term(value) if is_small else None
            values[name] = term if term and term.depth < 4 else Node(f"${name.lstrip('$')}")
