"""Users' `def` lines. A definition has no domain of its own: it is typed anew for each use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from rulewright import limits
from rulewright.errors import Place, RulewrightError
from rulewright.ir.dtypes import FLOAT64, INTEGER, WEAK, DType, find_dtype
from rulewright.ir.term import Function, size_names, variables
from rulewright.syntax.clauses import (
    Declaration,
    check_name,
    classify,
    read_declarations,
    split_clauses,
    used_names,
)
from rulewright.syntax.elaborate import Elaborator
from rulewright.syntax.signatures import may_be_hidden
from rulewright.syntax.tokens import Line, Token, outermost, split, tokenize
from rulewright.syntax.tree import Node, parse_tree
from rulewright.syntax.weak import settle

_USAGE = "write `def name(a, b) = EXPRESSION`"


@dataclass(frozen=True)
class Definition:
    """One `def`. `depth` and `nodes` measure it with the definitions that it calls written out."""

    name: str
    params: tuple[str, ...]
    body: Node
    declarations: Sequence[Token]
    text: str
    depth: int
    nodes: int


class Definitions:
    """The operators defined so far, in order. Each may call only earlier ones."""

    def __init__(self, *texts: str) -> None:
        self._by_name: dict[str, Definition] = {}
        self._broken: set[str] = set()
        self._typed: dict[tuple[DType, str, tuple[DType, ...]], Function] = {}
        for text in texts:
            self.add([Line(text, Place("<definition>", 1, 1))])

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def __getitem__(self, name: str) -> Definition:
        return self._by_name[name]

    def texts(self) -> tuple[str, ...]:
        return tuple(definition.text for definition in self._by_name.values())

    def add(self, lines: Sequence[Line]) -> Definition:
        tokens = tokenize(lines)
        head, clauses = split_clauses(tokens)
        equals = outermost(head, "=")
        if not equals or equals[0] < 4 or [head[0].text, head[2].text, head[equals[0] - 1].text] != ["def", "(", ")"]:
            raise RulewrightError("cannot read the definition", _USAGE, tokens[0].place if tokens else lines[0].place)
        name, place = check_name(head[1]), head[1].place
        if not may_be_hidden(name) or name in self:
            raise RulewrightError(f"`{name}` is already an operator", "choose another name", place)
        self._broken.add(name)
        for word in clauses.keys() - {"for"}:
            raise RulewrightError(f"a definition has no `{word}` clause", "put it on the rules", clauses[word][0].place)
        body = self.parse(head[equals[0] + 1 :], head[equals[0]].end, inside=name)
        text = " ".join(" ".join(line.text for line in lines).split())
        params = _parameters(head[3 : equals[0] - 1])
        definition = Definition(name, params, body, clauses.get("for", ()), text, *self._extent(name, body))
        self._check(definition, place)
        self._by_name[name] = definition
        self._broken.remove(name)
        return definition

    def parse(self, tokens: Sequence[Token], after: Place, inside: str = "") -> Node:
        """The tree of an expression that may call these definitions. `inside` names the one whose body it is."""
        for before, token, following in zip([*tokens[:1], *tokens], tokens, tokens[1:], strict=False):
            # `def power(a, b) = np.power(a, b)` is no recursion.
            if token.text in self._broken and following.text == "(" and before.text != ".":
                if token.text == inside:
                    raise RulewrightError(f"`{inside}` calls itself", "write it without recursion", token.place)
                raise RulewrightError(f"the definition of `{token.text}` has an error", "mend that first", token.place)
        return parse_tree(tokens, self, after)

    def _extent(self, name: str, body: Node) -> tuple[int, int]:
        depth, nodes = 1, 0
        for node in body.walk():
            called = self[node.text] if node.kind == "defined" else None
            depth, nodes = max(depth, called.depth + 1 if called else 0), nodes + (called.nodes if called else 1)
            if depth > limits.DEFINITION_DEPTH or nodes > limits.DEFINITION_NODES:
                bounds = f"{limits.DEFINITION_DEPTH} levels or {limits.DEFINITION_NODES} nodes"
                raise RulewrightError(f"written out, `{name}` has over {bounds}", "make it smaller", node.place)
        return depth, nodes

    def _check(self, definition: Definition, place: Place) -> None:
        """Report now a body that no domain can type."""
        loose = (WEAK,) * len(definition.params)
        errors = []
        for domain in (FLOAT64, INTEGER, *_types_named(definition)):
            try:
                self._elaborate(definition, domain, loose)
            except RulewrightError as error:
                errors.append(error)
            else:
                return
        raise errors[0].at(place)

    def function(self, domain: DType, name: str, given: tuple[DType, ...]) -> Function:
        """The definition typed for arguments of these types. A parameter with no declared type takes its argument's."""
        key = (domain, name, given)
        if key not in self._typed:
            self._typed[key] = self._elaborate(self[name], domain, given)
        return self._typed[key]

    def _elaborate(self, definition: Definition, domain: DType, given: tuple[DType, ...]) -> Function:
        name, params = definition.name, definition.params
        if len(given) != len(params):
            usage = f"call it as {name}({', '.join(params)})"
            raise RulewrightError(
                f"`{name}` takes {len(params)} argument{'s' * (len(params) != 1)}, not {len(given)}", usage
            )
        names = read_declarations(definition.declarations, {*params, *used_names([definition.body])})
        classify(names, [definition.body], domain, params)
        for param, dtype in zip(params, given, strict=True):
            if param in names.sizes:
                raise RulewrightError(f"the parameter `{param}` is declared as a size", "parameters are arrays")
            declared = names.arrays.get(param, Declaration())
            names.arrays[param] = replace(declared, dtype=declared.dtype or (domain if dtype is WEAK else dtype))
        leaves = tuple(names.variable(param, domain) for param in params)
        body = Elaborator(names, domain, partial(self.function, domain)).expression(definition.body)
        body = settle(body, domain, domain.counting)
        bound = {*leaves, *size_names(*leaves)}
        for leaf in (*variables(body), *size_names(body)):
            if leaf not in bound:
                remedy = "add it to the parameters, or to the declared shape of one"
                raise RulewrightError(f"`{name}` uses `{leaf.name}`, which nothing binds", remedy)
        return Function(name, leaves, body, definition.text)


def _types_named(definition: Definition) -> list[DType]:
    """The words of a definition that are types. It may be well typed in one of these alone."""
    words = [*(node.text for node in definition.body.walk()), *(token.text for token in definition.declarations)]
    return [dtype for word in dict.fromkeys(words) if (dtype := find_dtype(word.removeprefix("np.")))]


def _parameters(tokens: Sequence[Token]) -> tuple[str, ...]:
    params: list[str] = []
    for part in filter(None, split(tokens, ",")):
        if len(part) > 1 or part[0].text in params:
            raise RulewrightError("parameters are distinct plain names", "declare shapes after `for`", part[0].place)
        params.append(check_name(part[0]))
    return tuple(params)
