"""Users' `def` lines. A definition has no domain of its own: it is typed anew for each use."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rulewright import limits
from rulewright.errors import Place, RulewrightError
from rulewright.ir import vectors
from rulewright.ir.dtypes import FLOAT64, INTEGER, WEAK, DType, find_dtype
from rulewright.ir.formula import is_size
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Function, Term, size_names, variables, walk
from rulewright.ops.build import replace_nodes, transform
from rulewright.ops.record import Parameter
from rulewright.syntax.clauses import (
    Declaration,
    Names,
    check_name,
    classify,
    read_declarations,
    split_clauses,
    used_names,
)
from rulewright.syntax.elaborate import Elaborator
from rulewright.syntax.signatures import may_be_hidden
from rulewright.syntax.tokens import RESERVED, Line, Token, outermost, split, tokenize
from rulewright.syntax.tree import Callee, Node, parse_tree
from rulewright.syntax.weak import settle

_USAGE = "write `def name(a, b) = EXPRESSION`"
# The kind of a parameter, by the operator of its leaf.
_KINDS: dict[str, Any] = {name: name for name in ("size", "index", "axis", "permutation")}
_KINDS |= {"axis_set": "axes", "indices": "vector"}


@dataclass(frozen=True)
class Definition:
    """One `def`. `depth` and `nodes` measure it with the definitions that it calls written out."""

    name: str
    callee: Callee
    body: Node
    condition: Node | None
    declarations: Sequence[Token]
    text: str
    depth: int
    nodes: int

    @property
    def params(self) -> tuple[str, ...]:
        return tuple(param.name for param in self.callee.signature)


class Definitions:
    """The operators defined so far, in order. Each may call only earlier ones."""

    def __init__(self, *texts: str) -> None:
        self._by_name: dict[str, Definition] = {}
        self._callees: dict[str, Callee] = {}
        self._broken: set[str] = set()
        # The operators that rules have used. A printed rule could not tell one from a `def` of the same name.
        self._used: set[str] = set()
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
        if not may_be_hidden(name) or name in self or name in self._used:
            raise RulewrightError(f"`{name}` is already an operator", "choose another name", place)
        self._broken.add(name)
        if "in" in clauses:
            raise RulewrightError("a definition has no `in` clause", "put it on the rules", clauses["in"][0].place)
        body = self.parse(head[equals[0] + 1 :], head[equals[0]].end, inside=name)
        condition = self.parse(clauses["if"], place, inside=name) if "if" in clauses else None
        text = " ".join(" ".join(line.text for line in lines).split())
        declarations = clauses.get("for", ())
        parameters = head[3 : equals[0] - 1]
        try:
            callee = _callee(parameters, read_declarations(declarations, {token.text for token in parameters}))
        except RulewrightError as error:
            raise error.at(place) from None
        definition = Definition(name, callee, body, condition, declarations, text, *self._extent(name, body))
        self._check(definition, place)
        self._by_name[name], self._callees[name] = definition, callee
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
        tree = parse_tree(tokens, self._callees, after)
        for node in tree.walk() if not inside else ():
            if node.kind == "call" and may_be_hidden(node.text):
                if node.text in self:
                    raise RulewrightError(f"a `def` hides the operator `{node.text}`", "rename the `def`", node.place)
                self._used.add(node.text)
        return tree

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

    def in_place(self, domain: DType, name: str, given: Mapping[str, Term]) -> Term:
        """The body with these terms for its parameters. A weak one stays weak, unless its type is declared."""
        definition = self[name]
        names = read_declarations(definition.declarations, definition.params)
        declared = {param: array.dtype for param, array in names.arrays.items() if array.dtype}
        names.has_vectors |= any(map(vectors.is_generic, given.values()))
        elaborator = Elaborator(names, domain, self)
        elaborator.passed = {**given, **{param: settle(given[param], dtype) for param, dtype in declared.items()}}
        return elaborator.body(definition.body)

    def _elaborate(self, definition: Definition, domain: DType, given: tuple[DType, ...]) -> Function:
        name, params = definition.name, definition.params
        trees = [definition.body, *filter(None, [definition.condition])]
        names = read_declarations(definition.declarations, {*params, *used_names(trees)})
        classify(names, trees, domain, params)
        names.has_vectors |= any(vectors.is_generic(names.sizes[param]) for param in params if param in names.sizes)
        arrays = []
        for param, dtype in zip(params, given, strict=True):
            if param not in names.sizes:
                declared = names.arrays.get(param, Declaration())
                names.arrays[param] = replace(declared, dtype=declared.dtype or (domain if dtype is WEAK else dtype))
                arrays.append(names.variable(param, domain))
        leaves = (*arrays, *(names.sizes[param] for param in params if param in names.sizes))
        elaborator = Elaborator(names, domain, self)
        body = settle(elaborator.body(definition.body), domain, domain.counting)
        if vectors.is_vector(body):
            _check_abbreviation(definition, names, body)
        condition = _on_sizes(elaborator, definition.condition) if definition.condition else None
        bound, terms = {*leaves, *size_names(*leaves)}, (body, condition or body)
        for leaf in (*variables(*terms), *size_names(*terms), *vectors.axis_variables(*terms)):
            if leaf not in bound:
                remedy = "add it to the parameters, or to the declared shape of one"
                raise RulewrightError(f"`{name}` uses `{leaf.name}`, which nothing binds", remedy)
        written = () if params == tuple(leaf.name for leaf in leaves) else params
        return Function(name, leaves, body, definition.text, condition, written)


def _check_abbreviation(definition: Definition, names: Names, body: Term) -> None:
    """The body of a `def` of a vector takes the place of each call, so nothing else is left to make one ill-formed."""
    used = {node.name for node in walk(body) if not node.args}
    has_shapes = any(array.shape is not None for array in names.arrays.values())
    has_sizes = any(leaf.op == "size" for leaf in names.sizes.values())
    if definition.condition or has_shapes or has_sizes or not used.issuperset(definition.params):
        remedy = "use each parameter, and leave conditions, shapes and `size` to the rules"
        raise RulewrightError(f"`{definition.name}` is a vector, and so only an abbreviation", remedy)


def _on_sizes(elaborator: Elaborator, clause: Node) -> Term:
    """The `if` clause of a definition, as a plain test of its size names."""
    condition = transform(elaborator.guard(clause), lambda node: node.args[0] if node.op == "all" else node)
    # A comparison of vectors is as good as a test of sizes, and beside vectors a rank or a shape may be asked for.
    tests = {node: as_term(True) for node in walk(condition) if node.op in vectors.TESTS}
    [plain] = replace_nodes([condition], tests)
    if (variables(plain) and not elaborator.has_vectors) or not is_size(plain):
        remedy = "compare the sizes that its `for` clause names, and put conditions on values on the rules"
        raise RulewrightError("the `if` of a definition is about sizes alone", remedy, clause.place)
    return condition


def _types_named(definition: Definition) -> list[DType]:
    """The words of a definition that are types. It may be well typed in one of these alone."""
    words = [*(node.text for node in definition.body.walk()), *(token.text for token in definition.declarations)]
    return [dtype for word in dict.fromkeys(words) if (dtype := find_dtype(word.removeprefix("np.")))]


def _callee(tokens: Sequence[Token], declared: Names) -> Callee:
    signature: dict[str, Parameter] = {}
    defaults: dict[str, Node] = {}
    for first, *rest in filter(None, split(tokens, ",")):
        if (rest and rest[0].text != "=") or first.text in signature:
            raise RulewrightError("parameters are distinct plain names", "declare shapes after `for`", first.place)
        name = check_name(first)
        if rest:
            default = defaults[name] = parse_tree(rest[1:], {}, rest[0].end)
            if used_names([default]) - RESERVED and not (default.kind == "name" and default.text in signature):
                remedy = "write a number, or the name of an earlier parameter"
                raise RulewrightError(f"the default of `{name}` is not a constant", remedy, default.place)
        elif defaults:
            raise RulewrightError(f"`{name}` follows a parameter with a default", "give it one too", first.place)
        signature[name] = Parameter(name, optional=bool(rest))
        if size := declared.sizes.get(name):
            signature[name] = signature[name]._replace(kind=_KINDS[size.op])
    return Callee(tuple(signature.values()), defaults)
