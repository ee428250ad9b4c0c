"""The text of a random near miss: one tree from grammar.txt, written twice, with a difference at one node."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from random import Random

import numpy as np

from experiments.text.values import Type, stored, type_named

_SLOT = re.compile(r"\$(\w)")
_SORTS = {
    **dict.fromkeys("abc", "number"),
    **dict.fromkeys("pq", "condition"),
    **dict.fromkeys("ef", "constant"),
    **dict.fromkeys("lm", "literal"),
    **dict.fromkeys("ij", "bound"),
    **dict.fromkeys("uv", "element"),
    **{"o": "other", "s": "size", "w": "axis", "h": "position", "z": "indices", "d": "option", "g": "margin"},
    **dict.fromkeys("xy", "matrix"),
    **{"X": "array", "Y": "array", "A": "one", "S": "set", "P": "order", "V": "vector", "W": "vector"},
}
# A type that is listed twice is drawn twice as often.
_TYPES = (
    *("real", "real", "real", "integer", "integer", "bool"),
    *("int1", "uint1", "int2", "uint2", "int4", "uint4", "int8", "int8", "uint8", "uint8", "int16", "int32", "uint64"),
    *("float16", "float16", "bfloat16", "float32", "float32", "float64"),
)
_WHOLE_LITERALS = (0, 1, 1, 2, 2, 3, -1, -2, 4, 7, 8, 16, 100, 127, 128, 200, 255, 256, 257, -129, 2049, 65536)
_FRACTIONAL_LITERALS = (0.5, 0.5, 2.0, -0.5, 1.5, 0.1, 0.99999, 2049.5, 1e-10, 300.0, 1e5)
# The shapes of x and y, and the conditions of the grammar that they meet.
_SHAPES = (
    (("", ""), ()),
    (("", ""), ("axes", "matrix")),
    (("[]", "[]"), ("shaped",)),
    (("[n]", "[n]"), ("shaped", "axes", "vectors")),
    (("[n]", "[n]"), ("shaped", "axes", "vectors")),
    (("[n]", "[n]"), ("shaped", "axes", "vectors")),
    (("[n]", "[]"), ("shaped", "axes")),
    (("[n]", "[1]"), ("shaped", "axes")),
    (("[3]", "[k]"), ("shaped", "axes")),
    (("[m, n]", "[m, n]"), ("shaped", "axes", "matrix")),
    (("[n, n]", "[n, n]"), ("shaped", "axes", "matrix", "square")),
    (("[*t]", "[*t]"), ()),
)
# One rule in so many is about any axes. It has these shapes, and these variables.
_FAMILY_EVERY = 7
_FAMILY_SHAPES = (
    *(("[*t]", "[*t]"),) * 4,
    *(("", ""),) * 3,
    *(("[*t]", "[]"), ("[n, *t]", "[n, *t]"), ("[*t, n]", "[n]"), ("[n, *t]", "[1, *t]"), ("[m, n]", "[m, n]")),
)
_FOR_AXES = {"ab": "axis", "AB": "axes", "PQ": "permutation", "VW": "indices"}
_INDEX_SHAPES = ("[r]", "[r]", "[r]", "[n]", "[2]", "[]", "[r, 2]")
_INDEX_TYPES = ("integer", "integer", "integer", "int2", "int8", "uint8")
_UNUSED = ("w[k]", "w[k]", "w[n, k]", "w[*t]", "w: int8", "const w[k]: bool", "half[k]")
_SPELLINGS = (
    ("abs", "absolute", "fabs"),
    ("nnz", "count_nonzero"),
    ("max", "amax"),
    ("min", "amin"),
    ("round", "rint", "around"),
    ("sigmoid", "expit"),
    ("concat", "concatenate"),
    ("transpose", "permute_dims"),
    ("ravel", "flatten"),
    ("tmod", "fmod"),
    ("cast", "astype"),
    ("eye", "identity"),
    ("arcsin", "asin"),
    ("arccos", "acos"),
    ("arctan", "atan"),
    ("arctan2", "atan2"),
    ("float16", "half"),
    ("float32", "f32"),
    ("float64", "double"),
    ("int8", "i8"),
)
_OPERATOR_NAMES: dict[type[ast.AST], tuple[str, ...]] = {
    **{ast.Add: ("add",), ast.Sub: ("sub", "subtract"), ast.Mult: ("mul", "multiply"), ast.Pow: ("pow", "power")},
    **{ast.Div: ("div", "divide", "true_divide"), ast.FloorDiv: ("floordiv", "floor_divide")},
    **{ast.Mod: ("mod", "remainder"), ast.MatMult: ("matmul",), ast.LShift: ("shl", "left_shift")},
    **{ast.RShift: ("shr", "right_shift"), ast.BitAnd: ("bitwise_and",), ast.BitOr: ("bitwise_or",)},
    **{ast.BitXor: ("xor", "bitwise_xor"), ast.USub: ("neg", "negative"), ast.Invert: ("invert", "bitwise_not")},
    **{ast.Lt: ("lt", "less"), ast.LtE: ("le", "less_equal"), ast.Gt: ("gt", "greater")},
    **{ast.GtE: ("ge", "greater_equal"), ast.Eq: ("eq", "equal"), ast.NotEq: ("ne", "not_equal")},
}
_METHODS = {"sum", "prod", "mean", "var", "min", "max", "any", "all", "cumsum", "reshape", "ravel", "flatten", "astype"}
_METHODS |= {"argmax", "argmin", "std", "take", "repeat", "squeeze", "swapaxes"}
# How often a name, an operator or a literal is spelt in another way.
_RESPELT = 0.2
# One rule in so many is about inverses, factors and determinants.
_ALGEBRA_EVERY = 11


@cache
def _grammar() -> list[tuple[str, frozenset[str], str]]:
    """Each line with its sort and its conditions."""
    lines, heading = [], [""]
    for line in Path(__file__).with_name("grammar.txt").read_text(encoding="utf-8").splitlines():
        if re.fullmatch(r"\[[a-z ]+\]", line):
            heading = line[1:-1].split()
        elif line and not line.startswith("#"):
            lines.append((heading[0], frozenset(heading[1:]), line))
    return lines


@cache
def lines_of(sort: str, met: frozenset[str] | None = None) -> list[str]:
    """The lines of a sort whose conditions are met; by default all of them."""
    return [line for found, needs, line in _grammar() if found == sort and (met is None or needs <= met)]


@dataclass(eq=False)
class _Node:
    line: str
    forms: list[str]
    children: dict[str, _Node] = field(default_factory=dict)


@dataclass(frozen=True)
class Draft:
    """A rule in parts. `line` is the line of the grammar at which its sides differ."""

    definitions: tuple[str, ...]
    left: str
    right: str
    clauses: str
    line: str

    def __str__(self) -> str:
        return "\n".join([*self.definitions, f"{self.left} => {self.right}{self.clauses}"])


def _type(name: str) -> Type:
    found = type_named(name)
    assert found is not None
    return found


def is_family(seed: int) -> bool:
    return seed % _FAMILY_EVERY == 1


class _Writer:
    def __init__(self, seed: int) -> None:
        self.rng = rng = Random(seed)
        self.types = {slot: _type(rng.choice(_TYPES)) for slot in "DTU"}
        self.domain = _type(rng.choice(_TYPES)) if rng.random() < 0.1 else self.types["D"]
        self.shapes, conditions = rng.choice(_SHAPES)
        self.is_family = is_family(seed)
        if self.is_family:
            self.shapes, conditions = rng.choice(_FAMILY_SHAPES), ()
        self.top = "family" if self.is_family else "whole"
        if not self.is_family and seed % _ALGEBRA_EVERY == 3:
            self.top, self.shapes, conditions = "algebra", ("[n, n]", "[n, n]"), ("algebra",)
            self.domain = self.types["D"] = _type(rng.choice(("real",) * 8 + ("float32", "float64")))
        kinds = {"real": ("fractional",), "float": ("fractional", "float")}.get(self.types["D"].kind, ("integral",))
        self.met = frozenset({*conditions, *kinds})

    def tree(self, sort: str, depth: int) -> _Node:
        if sort == "literal":
            return self._literal()
        lines = lines_of(sort, self.met)
        is_leaf = depth <= 0 or (sort == "constant" and self.rng.random() < 0.6)
        line = self.rng.choice([each for each in lines if each.startswith(".") == is_leaf] or lines)
        forms = line.removeprefix(". ").split(" ~ ")
        self.rng.shuffle(forms)
        node = _Node(line, forms)
        # A line that is only a slot adds no operator.
        below = depth if _SLOT.fullmatch(line) else depth - 1
        for slot in dict.fromkeys(_SLOT.findall(line)):
            if slot in _SORTS:
                node.children[slot] = self.tree(_SORTS[slot], below - self.rng.choice((0, 0, 1)) * (below < depth))
        return node

    def _literal(self) -> _Node:
        """A number, and what it might turn into on its way through one of the rule's types."""
        rng = self.rng
        may_be_fractional = "fractional" in self.met or rng.random() < 0.1
        value = rng.choice(_FRACTIONAL_LITERALS if may_be_fractional and rng.random() < 0.4 else _WHOLE_LITERALS)
        through = rng.choice([self.domain, self.types["T"]])
        near = [value + 1, -value]
        if through.kind in ("word", "float"):
            with np.errstate(all="ignore"):
                changed = stored(np.array(value, dtype=object), through).item()
            near = [changed] if changed != value and np.isfinite(changed) else near
        return _Node("literal", [repr(value), repr(rng.choice(near))])

    def written(self, node: _Node, changed: _Node | None = None) -> str:
        def fill(slot: re.Match[str]) -> str:
            if slot[1] in self.types:
                return self.types[slot[1]].name
            return f"({self.written(node.children[slot[1]], changed)})"

        return _SLOT.sub(fill, node.forms[node is changed])

    def shown(self, node: _Node) -> list[_Node]:
        """The nodes that the left side shows."""
        slots = dict.fromkeys(slot for slot in _SLOT.findall(node.forms[0]) if slot in node.children)
        return [node, *(inner for slot in slots for inner in self.shown(node.children[slot]))]

    def spelt(self, text: str) -> str:
        return ast.unparse(_Respelling(self.rng).visit(ast.parse(text, mode="eval")))

    def clauses(self, sides: str) -> str:
        rng = self.rng
        used = set(re.findall(r"\w+", sides))
        own = "" if self.types["D"] is self.domain else f": {self.types['D'].name}"
        declared = [f"{name}{shape}{own}" for name, shape in zip("xy", self.shapes, strict=True) if shape or own]
        if "p" in used and (rng.random() < 0.8 or self.shapes[0]):
            declared.append(f"p{self.shapes[0]}: bool")
        if "z" in used:
            declared.append(f"z{rng.choice(_INDEX_SHAPES)}: {rng.choice(_INDEX_TYPES)}")
        if "k" in used and rng.random() < 0.8:
            declared.append("k: index")
        if "n" in used and rng.random() < 0.9:
            declared.append("n: size")
        if self.is_family:
            declared += [f"{name}: {kind}" for names, kind in _FOR_AXES.items() for name in names if name in used]
        if rng.random() < 0.3:
            declared.append(rng.choice(_UNUSED))
        rng.shuffle(declared)
        clauses = [f" for {', '.join(declared)}"] if declared else []
        if self.is_family:
            guards = [self.written(self.tree("restriction", 0)) for _ in range(rng.choice((0, 2, 6)))]
        else:
            guards = [self.written(self.tree("guard", 0))] * (rng.random() < (0.6 if self.top == "algebra" else 0.25))
        if guards := [f"({guard})" for guard in guards if set(re.findall(r"\b[A-Za-z]\b", guard)) <= used]:
            clauses.append(f" if {ast.unparse(ast.parse(' and '.join(guards)))}")
        clauses += [] if self.domain.name == "real" else [f" in {self.domain.name}"]
        rng.shuffle(clauses)
        return "".join(clauses)


class _Respelling(ast.NodeTransformer):
    def __init__(self, rng: Random) -> None:
        self.rng = rng

    def _now(self) -> bool:
        return self.rng.random() < _RESPELT

    def visit_Name(self, node: ast.Name) -> ast.AST:
        names = next((names for names in _SPELLINGS if node.id in names), (node.id,))
        return ast.Name(self.rng.choice(names)) if self._now() else node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if type(node.value) is int and node.value > 2 and self._now():
            return ast.Name(self.rng.choice((hex(node.value), bin(node.value), f"{node.value:_}")))
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return self._by_name(node, node.op, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        # The sign of a literal is part of it.
        return node if isinstance(node.operand, ast.Constant) else self._by_name(node, node.op, node.operand)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        return self._by_name(node, node.ops[0], node.left, *node.comparators) if len(node.ops) == 1 else node

    def _by_name(self, node: ast.expr, symbol: ast.AST, *operands: ast.expr) -> ast.expr:
        names = _OPERATOR_NAMES.get(type(symbol))
        return ast.Call(ast.Name(self.rng.choice(names)), list(operands), []) if names and self._now() else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = getattr(node.func, "id", "")
        if node.args and isinstance(node.args[0], ast.GeneratorExp):
            return node
        if (
            name in ("", "range")
            or any(line.startswith(f"def {name}(") for line in lines_of("definition"))
            or not self._now()
        ):
            return node
        if name in _METHODS and isinstance(node.args[0], ast.Name | ast.Call | ast.Subscript):
            return ast.Call(ast.Attribute(node.args[0], name), node.args[1:], node.keywords)
        return ast.Call(ast.Attribute(ast.Name(self.rng.choice(("np", "numpy"))), name), node.args, node.keywords)


def draft(seed: int) -> Draft:
    """The same seed gives the same rule. It may be true, or no rule of the language at all."""
    writer = _Writer(seed)
    choices: list[_Node] = []
    while not choices:
        root = writer.tree(writer.top, writer.rng.choice((1, 1, 1, 2, 2)))
        choices = [node for node in writer.shown(root) if len(node.forms) > 1]
    # A node with operands has more to get wrong than a leaf.
    [changed] = writer.rng.choices(choices, [3 if node.children else 1 for node in choices])
    left, right = writer.spelt(writer.written(root)), writer.spelt(writer.written(root, changed))
    names = set(re.findall(r"\w+", f"{left} {right}"))
    definitions = tuple(line for line in lines_of("definition") if line[len("def ") : line.index("(")] in names)
    return Draft(definitions, left, right, writer.clauses(left), changed.line)
