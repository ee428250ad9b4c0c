"""Tokens to a small syntax tree, by way of Python's own parser.

Python sees only placeholders for names and numbers, so a name may be one of its keywords and a number is not rounded.
In the tree, operators, methods and NumPy's spellings have all become calls by our own names.
"""

from __future__ import annotations

import ast
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from rulewright.errors import Place, RulewrightError
from rulewright.ops.record import KEEPDIMS, Parameter
from rulewright.syntax.hints import for_unknown_attribute, for_unknown_function
from rulewright.syntax.scopes import GENERATORS, Scopes
from rulewright.syntax.signatures import KEYWORD_SPELLINGS, SIGNATURES, SPELLINGS
from rulewright.syntax.tokens import KEYWORDS, Token, outermost


@dataclass(frozen=True, eq=False)
class Node:
    """Kinds: name, number, string, none, ellipsis, tuple, range, subscript, chain, logic, call and defined.

    A call has one child for each parameter, a `none` node where it was left out. `defined` calls a user's `def`, and
    its argument for a size parameter stands inside a node of the kind size or index.

    Index formulas add the kinds bound (a name, by its level), lambda (with how many names it binds), loops (a body, and
    then the start, stop, step and `tests` of each `for`) and generator (the reduction around that). `depth` counts the
    bound names in force, and is None outside every formula.
    """

    kind: str
    text: str
    place: Place
    children: tuple[Node, ...] = ()
    depth: int | None = None

    @property
    def is_left_out(self) -> bool:
        """Whether this stands for an argument that a call does not give. A written `None` is given."""
        return self.kind == "none" and self.text == "default"

    def walk(self) -> list[Node]:
        """Every node, children first and left to right."""
        order, stack = [], [self]
        while stack:
            order.append(stack.pop())
            stack += order[-1].children
        return order[::-1]


OPERATORS: dict[type[ast.AST], str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "shl", ast.RShift: "shr"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.Invert: "not", ast.USub: "neg"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
}
_MODULES = ("np", "numpy")
# What may be called through `np.linalg` and `scipy.linalg`. Their other functions differ from ours of the same names.
_NUMPY_LINALG = ("inv", "solve", "det", "cholesky", "matmul", "norm")
_LINALG = {"np": _NUMPY_LINALG, "numpy": _NUMPY_LINALG, "scipy": ("inv", "det", "block_diag")}
_OTHER_MODULES = ("jnp", "jax", "torch", "tf", "math", "scipy")
_OVER_GENERATORS = ("sum", "prod", "min", "max", "any", "all")
_PROPERTIES = {"T": "transpose", "mT": "matrix_transpose", "shape": "shape", "ndim": "ndim"}


class Callee(NamedTuple):
    """What a call must know of a user's `def`. A default may be the name of an earlier parameter."""

    signature: tuple[Parameter, ...]
    defaults: Mapping[str, Node]


def parse_tree(tokens: Sequence[Token], defined: Mapping[str, Callee], after: Place) -> Node:
    """The tree of one expression. `defined` names the user's operators; `after` is where an empty one would be."""
    if not tokens:
        raise RulewrightError("an expression is missing", "write one here", after)
    tokens = [token._replace(kind="symbol") if _is_keyword(tokens, at) else token for at, token in enumerate(tokens)]
    _check_neighbours(tokens)
    words = [token.text if token.kind == "symbol" else f"_{at}" for at, token in enumerate(tokens)]
    reader = _Reader(tokens, [0, *accumulate(len(word) + 1 for word in words[:-1])], defined)
    try:
        root = ast.parse(" ".join(words), mode="eval").body
    except SyntaxError as error:
        token = reader.token_at((error.offset or 10**9) - 1)
        remedy = "write the expression in Python syntax, with an operand on each side of an operator"
        raise RulewrightError(f"cannot read the expression at `{token.text}`", remedy, token.place) from None
    except (RecursionError, MemoryError):
        raise RulewrightError("the expression is too deep", "name its parts with `def`", tokens[0].place) from None
    return reader.read(root)


def _is_keyword(tokens: Sequence[Token], at: int) -> bool:
    """`lambda` is a common name for a variable, so it is a keyword only where `fromfunction` takes one."""
    if tokens[at].text == "lambda":
        opens = [token.text for token in tokens[max(at - 2, 0) : at]] in (["fromfunction", "("], ["function", "="])
        return opens and any(token.kind == "name" or token.text == ":" for token in tokens[at + 1 : at + 2])
    return tokens[at].text in KEYWORDS


def _check_neighbours(tokens: Sequence[Token]) -> None:
    for before, token in pairwise(tokens):
        ends_operand = before.text in (")", "]") or before.kind != "symbol"
        starts_operand = token.kind != "symbol"
        if ends_operand and (starts_operand or (before.kind == "number" and token.text == "(")):
            raise RulewrightError(
                f"no operator between `{before.text}` and `{token.text}`", _joiner(before, token), token.place
            )
        if before.text == token.text and token.text in ("&", "|"):
            remedy = f"write `{'and' if token.text == '&' else 'or'}` between conditions, or `{token.text}` by element"
            raise RulewrightError(f"`{token.text * 2}` is not an operator", remedy, before.place)
    for at in outermost(tokens, "=", ","):
        remedy = (
            "compare with `==`" if tokens[at].text == "=" else "join conditions with `and`, and write 1.5 with a point"
        )
        raise RulewrightError(f"unexpected `{tokens[at].text}`", remedy, tokens[at].place)


def _joiner(before: Token, token: Token) -> str:
    if token.text.lower() in ("for", "if", "in", "where", "when", "with"):
        return "a clause begins with `for`, `if` or `in`, in lower case"
    if before.kind == "number":
        return f"write `{before.text} * {'(...)' if token.text == '(' else token.text}`"
    return "put one between them; the name of a rule has no spaces"


@dataclass
class _Reader:
    tokens: Sequence[Token]
    offsets: list[int]
    defined: Mapping[str, Callee]

    def __post_init__(self) -> None:
        self.scopes = Scopes(lambda expr: self.token_at(expr.col_offset))

    def token_at(self, offset: int) -> Token:
        return self.tokens[max(bisect_right(self.offsets, offset) - 1, 0)]

    def token(self, placeholder: str) -> Token:
        return self.tokens[int(placeholder[1:])]

    def read(self, root: ast.expr) -> Node:
        order, stack = [], [root]
        while stack:
            order.append(stack.pop())
            stack += (operands := self.operands(order[-1]))
            self.scopes.enter(order[-1], operands)
        nodes: dict[ast.expr, Node] = {}
        for expr in reversed(order):
            node = self.convert(expr, [nodes[operand] for operand in self.operands(expr)])
            scope = self.scopes.around.get(expr)
            nodes[expr] = node if scope is None else replace(node, depth=len(scope))
        return nodes[root]

    def receiver(self, expr: ast.expr) -> list[ast.expr]:
        """The `x` of `x.name`, unless it is NumPy itself."""
        if not isinstance(expr, ast.Attribute) or self.linalg_of(expr):
            return []
        return [] if isinstance(expr.value, ast.Name) and self.token(expr.value.id).text in _MODULES else [expr.value]

    def linalg_of(self, expr: ast.expr) -> str:
        """The `np` of `np.linalg.name`, or else nothing."""
        match expr:
            case ast.Attribute(value=ast.Attribute(value=ast.Name(id=module), attr=part)):
                is_known = self.token(part).text == "linalg" and self.token(module).text in _LINALG
                return self.token(module).text if is_known else ""
        return ""

    def operands(self, expr: ast.expr) -> list[ast.expr]:
        if isinstance(expr, ast.Call):
            return [*self.receiver(expr.func), *expr.args, *(keyword.value for keyword in expr.keywords)]
        if isinstance(expr, ast.Attribute):
            return self.receiver(expr)
        if isinstance(expr, GENERATORS):
            return [expr.elt, *(part for each in expr.generators for part in (*self.scopes.range_of(each), *each.ifs))]
        return [child for child in ast.iter_child_nodes(expr) if isinstance(child, ast.expr)]

    def operator_place(self, right: ast.expr) -> Place:
        at = bisect_right(self.offsets, right.col_offset) - 2
        while self.tokens[at].text == "(":
            at -= 1
        return self.tokens[at].place

    def convert(self, expr: ast.expr, children: list[Node]) -> Node:
        place = self.token_at(expr.col_offset).place
        match expr:
            case ast.Name() if (level := self.scopes.level(expr)) is not None:
                return Node("bound", str(level), place)
            case ast.Lambda():
                return Node("lambda", str(len(expr.args.args)), place, tuple(children))
            case ast.GeneratorExp() | ast.ListComp():
                return self.loops(expr.generators, children, place)
            case ast.Compare(ops=ops) if any(type(op) not in OPERATORS for op in ops):
                raise RulewrightError("`in` is not a comparison", "write `0 <= j < n`", place)
            case ast.Attribute() if module := self.linalg_of(expr):
                raise RulewrightError(f"`{module}.linalg` holds no values", "call one of its functions", place)
            case ast.Name(id=word) | ast.Attribute(attr=word) if not children:
                token = self.token(word)
                absent = token.text == "None" or (token.text == "newaxis" and isinstance(expr, ast.Attribute))
                return self.constant(token, expr) if not absent else Node("none", "", place)
            case ast.Attribute(attr=word):
                token = self.token(word)
                if token.text not in _PROPERTIES:
                    is_module = bool(children) and children[0].kind == "name" and children[0].text in _OTHER_MODULES
                    remedy = for_unknown_attribute(token.text, is_module)
                    raise RulewrightError(f"unknown attribute `.{token.text}`", remedy, token.place)
                return _bound(_PROPERTIES[token.text], token.place, children, [])
            case ast.Constant():
                return Node("ellipsis", "", place)
            case ast.UnaryOp(op=ast.UAdd()):
                return children[0]
            case ast.UnaryOp(op=ast.Not()):
                return Node("logic", "not", place, tuple(children))
            case ast.BoolOp(op=op):
                return Node("logic", "and" if isinstance(op, ast.And) else "or", place, tuple(children))
            case ast.UnaryOp(op=op):
                return Node("call", OPERATORS[type(op)], place, tuple(children))
            case ast.BinOp(op=op, right=right):
                return Node("call", OPERATORS[type(op)], self.operator_place(right), tuple(children))
            case ast.Compare(ops=ops):
                return Node("chain", " ".join(OPERATORS[type(op)] for op in ops), place, tuple(children))
            case ast.Tuple() | ast.List():
                return Node("tuple", "list" if isinstance(expr, ast.List) else "", place, tuple(children))
            case ast.Slice(lower=lower, upper=upper, step=step):
                given = iter(children)
                parts = (next(given) if part else Node("none", "", place) for part in (lower, upper, step))
                return Node("range", "", place, tuple(parts))
            case ast.Subscript():
                items = children[1].children if isinstance(expr.slice, ast.Tuple) else children[1:]
                return Node("subscript", "", place, (children[0], *items))
            case ast.Call():
                return self.call(expr, children, place)
        raise RulewrightError("`*` cannot unpack here", "write each size out", place)

    def loops(self, clauses: list[ast.comprehension], children: list[Node], place: Place) -> Node:
        given = iter(children)
        parts = [next(given)]
        for clause in clauses:
            bounds = [next(given) for _ in self.scopes.range_of(clause)]
            start = [Node("number", "0", place)] if len(bounds) == 1 else []
            step = [Node("number", "1", place)] if len(bounds) < 3 else []
            parts += [*start, *bounds, *step, Node("tests", "", place, tuple(next(given) for _ in clause.ifs))]
        return Node("loops", "", place, tuple(parts))

    def constant(self, token: Token, expr: ast.expr) -> Node:
        if isinstance(expr, ast.Attribute) and token.text not in ("inf", "nan"):
            return Node("name", f"np.{token.text}", token.place)
        return Node(token.kind, token.text, token.place)

    def call(self, expr: ast.Call, children: list[Node], place: Place) -> Node:
        if not isinstance(expr.func, ast.Name | ast.Attribute):
            raise RulewrightError("only a name can be called", "is a `*` missing?", place)
        token = self.token(expr.func.id if isinstance(expr.func, ast.Name) else expr.func.attr)
        count = len(children) - len(expr.keywords)
        positional = children[:count]
        words = [self.token(k.arg) if k.arg else self.token_at(k.col_offset) for k in expr.keywords]
        keywords = list(zip(words, children[count:], strict=True))
        if isinstance(expr.func, ast.Name) and token.text in self.defined:
            return _defined(token, self.defined[token.text], positional, keywords)
        name = token.text if token.text in SIGNATURES else SPELLINGS.get(token.text)
        if name is None:
            known = {*SIGNATURES, *SPELLINGS, *self.defined} - {*KEYWORDS}
            remedy = for_unknown_function(token.text, known)
            raise RulewrightError(f"unknown function `{token.text}`", remedy, token.place)
        if expr.args and self.receiver(expr.func) and children[0].kind == "name" and children[0].text in _OTHER_MODULES:
            remedy = f"write `{token.text}(...)`, which has NumPy's meaning"
            raise RulewrightError(f"the prefix `{children[0].text}.` is not supported", remedy, place)
        if (module := self.linalg_of(expr.func)) and token.text not in _LINALG[module]:
            problem = f"`{module}.linalg.{token.text}` is not the language's `{token.text}`"
            raise RulewrightError(problem, f"write `{token.text}(...)` if you mean that", token.place)
        if name in ("reshape", "transpose") and self.receiver(expr.func) and count > 2:
            positional = [children[0], Node("tuple", "", children[1].place, tuple(positional[1:]))]
        if any(child.kind == "loops" for child in children):
            if name not in _OVER_GENERATORS or len(children) > 1:
                remedy = f"pass it alone to one of {', '.join(_OVER_GENERATORS)}"
                raise RulewrightError(f"`{token.text}` cannot take this generator", remedy, token.place)
            return Node("generator", name, token.place, children[0].children)
        return _bound(name, token.place, positional, keywords)


def _defined(name: Token, callee: Callee, positional: list[Node], keywords: list[tuple[Token, Node]]) -> Node:
    given = _by_parameter(name.text, callee.signature, name.place, positional, keywords)
    children = []
    for param in callee.signature:
        if param.name not in given:
            default = callee.defaults[param.name]
            given[param.name] = given.get(default.text, default) if default.kind == "name" else default
        child = given[param.name]
        children.append(child if param.kind == "array" else Node(param.kind, "", child.place, (child,)))
    return Node("defined", name.text, name.place, tuple(children))


def _bound(name: str, place: Place, positional: list[Node], keywords: list[tuple[Token, Node]]) -> Node:
    """A call with its arguments in the order of the signature."""
    signature = SIGNATURES[name]
    if signature[-1].kind == "offsets":
        rest = positional[len(signature) - 1 :]
        packed = rest[0] if len(rest) == 1 and rest[0].kind == "tuple" else Node("tuple", "", place, tuple(rest))
        positional = [*positional[: len(signature) - 1], *([packed] if rest else [])]
    if signature[-1].spread and (rest := positional[len(signature) - 1 :]):
        if any(child.kind == "tuple" for child in rest):
            raise RulewrightError(f"`{name}` takes no list", "pass each array as an argument of its own", place)
        positional = [*positional[: len(signature) - 1], Node("tuple", "", place, tuple(rest))]
    keywords = [(word._replace(text=KEYWORD_SPELLINGS.get(word.text, word.text)), value) for word, value in keywords]
    given = _by_parameter(name, signature, place, positional, keywords)
    return Node(
        "call", name, place, tuple(given.get(param.name, Node("none", "default", place)) for param in signature)
    )


def _by_parameter(
    name: str, signature: Sequence[Parameter], place: Place, positional: list[Node], keywords: list[tuple[Token, Node]]
) -> dict[str, Node]:
    params = [param.name for param in signature]
    written = (
        "*" * (param.kind == "offsets" or param.spread) + param.name + "=..." * param.optional for param in signature
    )
    usage = f"call it as {name}({', '.join(written)})"
    # NumPy's third positional parameter is not keepdims.
    if len(positional) > len(params) - (KEEPDIMS in signature):
        raise RulewrightError(f"too many arguments for `{name}`", usage, place)
    given = dict(zip(params, positional, strict=False))
    for word, value in keywords:
        if word.text not in params or word.text in given:
            raise RulewrightError(f"unexpected argument `{word.text}` for `{name}`", usage, word.place)
        given[word.text] = value
    for param in signature:
        if param.name not in given and not param.optional:
            raise RulewrightError(f"`{name}` lacks its argument `{param.name}`", usage, place)
    return given


def arguments(call: Node) -> dict[str, Node]:
    """A call's children by parameter name."""
    return {param.name: child for param, child in zip(SIGNATURES[call.text], call.children, strict=True)}
