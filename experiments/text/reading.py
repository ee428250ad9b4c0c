"""A rule's text as Python code and declarations, read as the manual says and with nothing of rulewright."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from types import CodeType
from typing import Any

import numpy as np

from experiments.text.axes import KINDS
from experiments.text.functions import function_named, passed
from experiments.text.values import BOOL, REAL, AbstainError, Type, Value, number, type_named, typed

_CLAUSE = re.compile(r" (for|if|in) ")
_DECLARATION = re.compile(r"(?:const )?(\w+)(?:\[([^\]]*)\])?(?:: (\w+))?")
_CONSTANTS = {"inf": np.inf, "nan": np.nan}
# The position of the argument that is a shape or a size, by function.
_SHAPE_ARGUMENTS = {"zeros": 0, "ones": 0, "full": 0, "reshape": 1, "broadcast_to": 1, "fromfunction": 1}
_SHAPE_ARGUMENTS |= {"tile": 1, "repeat": 1}
_INDEX_ARGUMENTS = {"pad": slice(1, 3), "roll": slice(1, 2), "set_slice": slice(2, None), "range": slice(None)}
_INDEX_ARGUMENTS |= dict.fromkeys(("conv", "conv_transpose"), slice(2, 5))
_INDEX_ARGUMENTS |= dict.fromkeys(("max_pool", "avg_pool"), slice(1, 4))
_INDEX_KEYWORDS = ("stride", "padding", "dilation")
# The names in the arguments of these are arrays, even inside a subscript.
_OF_ARRAYS = ("shape", "len", "ndim", "argmax", "argmin", "argsort", "take")
_SIZE_FUNCTIONS = ("eye", "identity", "arange")
_MODULES = ("np", "numpy")


@dataclass(frozen=True)
class Array:
    """`dims` holds numbers, names and `*run`s, or is None for any shape."""

    dims: tuple[str, ...] | None
    type: Type | None


@dataclass
class Names:
    """`numbers` maps a name to `size`, `index`, one of `KINDS`, or `shape` for one that may be a whole shape."""

    arrays: dict[str, Array] = field(default_factory=dict)
    numbers: dict[str, str] = field(default_factory=dict)
    # The names in the shapes of arrays that are declared and not used.
    idle: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Claim:
    left: CodeType
    right: CodeType
    guard: CodeType | None
    names: Names
    domain: Type
    scope: dict[str, Any]


def read_claim(text: str, assumed: Sequence[str] = ()) -> Claim:
    """`def` lines and then one rule. `assumed` are the declarations that its verdict says it added."""
    *definitions, line = text.splitlines()
    body, clauses = _split(line)
    domain = type_named(clauses.get("in", "real"))
    assert domain is not None
    scope = _Scope()
    for definition in definitions:
        _define(definition, scope, domain)
    texts = [*body.split(" => "), *([clauses["if"]] if "if" in clauses else [])]
    trees = [ast.parse(part.strip(), mode="eval") for part in texts]
    names = _declared([clauses.get("for", ""), *assumed], _used(trees))
    _add_undeclared(names, trees)
    left, right, *guard = (_compiled(part, domain) for part in texts)
    return Claim(left, right, guard[0] if guard else None, names, domain, scope)


def _split(line: str) -> tuple[str, dict[str, str]]:
    cuts = [word for word in _CLAUSE.finditer(line) if _depth(line[: word.start()]) == 0]
    ends = [*(word.start() for word in cuts), len(line)]
    return line[: ends[0]], {word[1]: line[word.end() : end] for word, end in zip(cuts, ends[1:], strict=True)}


def _depth(text: str) -> int:
    return text.count("(") + text.count("[") - text.count(")") - text.count("]")


def _used(trees: Sequence[ast.AST]) -> list[str]:
    """The names of arrays and numbers: not those of functions, types and constants, nor those that a formula binds."""
    names = dict.fromkeys(name for tree in trees for name in _free(tree))
    return [name for name in names if name not in (*_CONSTANTS, *_MODULES) and not type_named(name)]


def _free(tree: ast.AST, bound: frozenset[str] = frozenset()) -> Iterator[str]:
    if isinstance(tree, ast.Name) and tree.id not in bound:
        yield tree.id
    elif isinstance(tree, ast.Lambda):
        yield from _free(tree.body, bound | {argument.arg for argument in tree.args.args})
    elif isinstance(tree, ast.GeneratorExp):
        for loop in tree.generators:
            yield from _free(loop.iter, bound)
            bound |= {ast.unparse(loop.target)}
            yield from (name for condition in loop.ifs for name in _free(condition, bound))
        yield from _free(tree.elt, bound)
    else:
        for child in ast.iter_child_nodes(tree):
            if not (isinstance(child, ast.Name) and child is getattr(tree, "func", None)):
                yield from _free(child, bound)


def _declared(clauses: Sequence[str], used: Sequence[str]) -> Names:
    names = Names()
    for name, dims, kind in (found.groups() for clause in clauses for found in _DECLARATION.finditer(clause)):
        if kind in ("size", "index", *KINDS):
            names.numbers[name] = kind
        elif name not in used:
            names.idle.update(re.findall(r"\w+", dims or ""))
        else:
            earlier = names.arrays.get(name, Array(None, None))
            shape = earlier.dims if dims is None else tuple(re.findall(r"\*?\w+", dims))
            names.arrays[name] = Array(shape, type_named(kind) if kind else earlier.type)
    dims = (dim for array in names.arrays.values() for dim in array.dims or ())
    names.numbers.update((dim, "size") for dim in dims if dim.isidentifier())
    return names


def _add_undeclared(names: Names, trees: Sequence[ast.AST]) -> None:
    """A name in a subscript is an index, one only in shapes or declarations is a size, and any other is an array."""
    uses: dict[str, set[str]] = {}
    for tree in trees:
        for kind, part in _number_places(tree):
            for name in _names_outside_queries(part):
                uses.setdefault(name, set()).add(kind)
    for name in _used(trees):
        if name not in names.arrays and name not in names.numbers:
            kind = next((kind for kind in ("index", "size", "shape") if kind in uses.get(name, ())), "")
            if kind or name in names.idle:
                names.numbers[name] = kind or "size"
            else:
                names.arrays[name] = Array(None, None)


def _number_places(tree: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript):
            yield "index", node.slice
        if not isinstance(node, ast.Call):
            continue
        name, arguments = getattr(node.func, "id", ""), list(node.args)
        if isinstance(node.func, ast.Attribute):
            name = node.func.attr
            arguments[:0] = [] if getattr(node.func.value, "id", "") in _MODULES else [node.func.value]
        yield from (("index", keyword.value) for keyword in node.keywords if keyword.arg in _INDEX_KEYWORDS)
        if name in _SHAPE_ARGUMENTS:
            shape = arguments[_SHAPE_ARGUMENTS[name]]
            yield "shape" if isinstance(shape, ast.Name) else "size", shape
        elif name in _SIZE_FUNCTIONS:
            yield from (("size", argument) for argument in arguments)
        elif name in _INDEX_ARGUMENTS:
            yield from (("index", argument) for argument in arguments[_INDEX_ARGUMENTS[name]])


def _names_outside_queries(tree: ast.AST) -> Iterator[str]:
    head = tree.func if isinstance(tree, ast.Call) else tree
    if (getattr(head, "id", "") if head is not tree else "") in _OF_ARRAYS:
        return
    if getattr(head, "attr", "") in _OF_ARRAYS:
        return
    if isinstance(tree, ast.Name):
        yield tree.id
    for child in ast.iter_child_nodes(tree):
        yield from _names_outside_queries(child)


class _Scope(dict[str, Any]):
    """The globals of a rule's code. It is also its `np`."""

    def __init__(self) -> None:
        super().__init__(np=self, numpy=self, __builtins__={}, _number=_literal, _whole=_whole)

    def __missing__(self, name: str) -> Any:
        self[name] = number(_CONSTANTS[name]) if name in _CONSTANTS else type_named(name) or function_named(name)
        return self[name]

    def __getattr__(self, name: str) -> Any:
        return Value(np.asarray(np.pi, object), None, rough=True) if name == "pi" else self[name]


def _literal(value: Any) -> Value:
    if isinstance(value, bool):
        return Value(np.asarray(value), BOOL)
    return number(Fraction(value) if isinstance(value, str) else value)


def _whole(joint: str, *conditions: Any) -> bool:
    """In a guard, `and` and `or` do not stop early: any part that is ill-formed makes it false."""
    return {"And": all, "Or": any}[joint](map(bool, conditions))


class _Literals(ast.NodeTransformer):
    """Makes a literal a `Value`. Among the reals, `0.1` is one tenth."""

    def __init__(self, text: str, domain: Type) -> None:
        self.text, self.domain = text, domain
        self.in_formula = False

    def visit_Lambda(self, node: ast.AST) -> ast.AST:
        before, self.in_formula = self.in_formula, True
        self.generic_visit(node)
        self.in_formula = before
        return node

    visit_GeneratorExp = visit_Lambda

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if not isinstance(node.value, int | float):
            return node
        is_decimal = isinstance(node.value, float) and self.domain is REAL and node.value != 0
        value = self.text[node.col_offset : node.end_col_offset] if is_decimal else node.value
        return ast.Call(ast.Name("_number", ast.Load()), [ast.Constant(value)], [])

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if self.in_formula:
            return self.generic_visit(node)
        parts = [self.visit(part) for part in node.values]
        return ast.Call(ast.Name("_whole", ast.Load()), [ast.Constant(type(node.op).__name__), *parts], [])


def _compiled(text: str, domain: Type) -> CodeType:
    tree = _Literals(text.strip(), domain).visit(ast.parse(text.strip(), mode="eval"))
    return compile(ast.fix_missing_locations(tree), "<rule>", "eval")


def run(code: CodeType, scope: dict[str, Any], bindings: dict[str, Any]) -> Any:
    inner = _Scope()
    inner.update(scope)
    inner.update(bindings)
    return eval(code, inner)


def _define(line: str, scope: dict[str, Any], domain: Type) -> None:
    head, clauses = _split(line)
    found = re.fullmatch(r"def (\w+)\((.*?)\) = (.*)", head)
    assert found is not None
    parameters = [part.partition("=")[0].strip() for part in found[2].split(",")]
    names = _declared([clauses.get("for", "")], parameters)
    defaults = {name: _compiled(text, domain) for name, text in re.findall(r"(\w+) ?= ?([^,]+)", found[2])}
    body = _compiled(found[3], domain)
    condition = _compiled(clauses["if"], domain) if "if" in clauses else None

    def call(*arguments: Value, **keywords: Value) -> Value:
        given = {**dict(zip(parameters, arguments, strict=False)), **keywords}
        for name, default in defaults.items():
            given[name] = given[name] if name in given else run(default, scope, given)
        bindings = _bound(given, names)
        if condition and not run(condition, scope, bindings):
            raise ValueError("the call breaks its condition")
        return passed(run(body, scope, bindings))

    scope[found[1]] = call


def _bound(arguments: dict[str, Value], names: Names) -> dict[str, Value]:
    """The parameters of a `def` and the sizes of their shapes."""
    bindings: dict[str, Value] = {}
    for name, argument in arguments.items():
        declared = names.arrays.get(name, Array(None, None))
        if names.numbers.get(name) in KINDS:
            bindings[name] = argument
        elif name in names.numbers:
            if names.numbers[name] == "size" and argument.__index__() < 0:
                raise ValueError("a size is negative")
            bindings[name] = number(argument.__index__(), sized=True)
        else:
            bindings[name] = typed(argument, declared.type) if declared.type else passed(argument)
    for name, declared in names.arrays.items():
        if declared.dims is None:
            continue
        if any(dim.startswith("*") for dim in declared.dims):
            raise AbstainError
        for dim, size in zip(declared.dims, bindings[name].array.shape, strict=True):
            wanted = int(dim) if dim.isdigit() else bindings.setdefault(dim, number(size, sized=True)).__index__()
            if wanted != size:
                raise ValueError("the call breaks its declarations")
    return bindings
