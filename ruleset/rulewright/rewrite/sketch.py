"""The top of a left side: enough to tell that a rule cannot match a node, without parsing the rule."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeVar

from rulewright.ir.term import Term, variables
from rulewright.ops import OPS
from rulewright.rewrite.graph import ELEMENTWISE, arrays, uniform
from rulewright.rewrite.guards import Guard
from rulewright.rewrite.ranges import Bound
from rulewright.rules.rule import Rule
from rulewright.syntax.tree import OPERATORS

# The pin of a uniform array that is neither 0 nor 1.
OTHER_VALUE = 2
T = TypeVar("T")


class Slot(NamedTuple):
    """An operand's operator, its rank, and the value of all its elements. None stands for any, or for not known."""

    op: str | None = None
    rank: int | None = None
    pin: int | None = None

    def admits(self, found: Slot) -> bool:
        return (
            (self.op is None or found.op in (None, self.op))
            and self.rank in (None, found.rank)
            and self.pin in (None, found.pin)
        )


class Sketch(NamedTuple):
    """`head` is None for a left side that is a bare variable. `slots` may stop short of the operands.

    `rank` is that of the result, if it is fixed, and `twins` says that the two operands are one term.
    """

    head: str | None
    slots: tuple[Slot, ...] = ()
    rank: int | None = None
    twins: bool = False

    def admits(self, found: tuple[Slot, ...]) -> bool:
        return any(all(map(Slot.admits, self.slots, order)) for order in self._orders(found))

    def admits_forms(self, found: tuple[Slot, ...], forms: Sequence[Collection[str]]) -> bool:
        """The same, where each operand may be written with any of several operators on top."""
        return any(
            all(
                slot.admits(own) and (slot.op is None or slot.op in ops)
                for slot, (own, ops) in zip(self.slots, order, strict=False)
            )
            for order in self._orders(list(zip(found, forms, strict=False)))
        )

    def _orders(self, operands: Sequence[T]) -> list[Sequence[T]]:
        return [operands, operands[::-1]] if self.head and OPS[self.head].commutative else [operands]


def has_twins(operands: Sequence[Term]) -> bool:
    return len(operands) == 2 and operands[0] is operands[1]


def pin_of(value: Bound) -> int:
    return int(value) if value in (0, 1) else OTHER_VALUE


def sketch_rule(rule: Rule) -> Sketch:
    pins = Guard(rule).pins

    def slot(operand: Term) -> Slot:
        value = uniform(operand)
        if value is not None:
            return Slot(None, operand.rank, pin_of(value.value) if math.isfinite(min(value.value, 2)) else None)
        if operand.op == "var":
            return Slot(None, operand.rank, pin_of(pins[operand]) if operand in pins else None)
        return Slot(operand.op if operand.shape or variables(operand) else None, operand.rank)

    left = rule.left
    return Sketch(
        None if left.op == "var" else left.op, tuple(map(slot, arrays(left))), left.rank, has_twins(arrays(left))
    )


_STATEMENT = re.compile(r"\s*([\w\-/.]+):(.+?)(<=>|=>)(.+?)(\s(?:for|if|in)\s.*)?", re.DOTALL)
_DECLARED = re.compile(r"(\w+)\[([^\]*]*)\]")
_INDEX = re.compile(r"(\w+): index")
_PINNED = re.compile(r"(?:if|and) (?:nnz\((\w+)\) == 0|(\w+) == ([01]))(?= and | in | for |\s*$)")
_PINS = {"zeros": 0, "zeros_like": 0, "ones": 1, "ones_like": 1}


def sketch_text(statement: str) -> tuple[str, list[Sketch]] | None:
    """The name of a plainly written rule and a sketch of each direction, or None if only the parser can say.

    This is some forty times quicker than parsing. It serves the shipped rulesets, and a test holds it to the parser.
    """
    parts = _STATEMENT.fullmatch(statement)
    if not parts:
        return None
    name, left, arrow, right, clauses = parts.groups("")
    declarations = re.split(r"\sif\s", clauses)[0]
    ranks = {leaf: dims.count(",") + bool(dims) for leaf, dims in _DECLARED.findall(declarations)}
    names = set(re.findall(r"\w+", " ".join(re.findall(r"\[(.*?)\]", declarations)))) | set(
        _INDEX.findall(declarations)
    )
    pinned = [] if re.search(r"\b(or|not)\b", clauses) else _PINNED.findall(clauses)
    pins = {counted or leaf: int(value or 0) for counted, leaf, value in pinned}
    sketches = []
    for side in (left, right) if arrow == "<=>" else (left,):
        try:
            tree = ast.parse(side.strip(), mode="eval").body
        except SyntaxError:
            return None
        head, operands = _top(tree)
        if head is None or not any(_has_array(operand, names) for operand in operands):
            return None
        slots = tuple(_slot(operand, ranks, pins, names) for operand in operands)
        leaves = [operand.id for operand in operands if isinstance(operand, ast.Name)]
        twins = len(leaves) == len(operands) == 2 and leaves[0] == leaves[1]
        sketches.append(Sketch(head, slots, _rank(tree, ranks), twins))
    return name, sketches


def _top(node: ast.expr) -> tuple[str | None, list[ast.expr]]:
    match node:
        case ast.BinOp(left=left, op=op, right=right):
            return OPERATORS.get(type(op)), [left, right]
        case ast.Compare(left=left, ops=[test], comparators=[right]):
            return OPERATORS.get(type(test)), [left, right]
        case ast.UnaryOp(op=op, operand=operand):
            return OPERATORS.get(type(op)), [operand]
        case ast.Attribute(value=operand, attr="T"):
            return "transpose", [operand]
        case ast.Subscript(value=operand, slice=index):
            items = index.elts if isinstance(index, ast.Tuple) else [index]
            *skipped, last = map(ast.unparse, items)
            if set(skipped) <= {":"} and last not in (":", "None", "..."):
                return "slice" if isinstance(items[-1], ast.Slice) else "take", [operand]
        case ast.Call(func=ast.Name(id="concat"), args=[ast.List(elts=parts)]):
            return "concat", parts
        case ast.Call(func=ast.Name(id=name), args=args) if name in OPS and OPS[name].family not in ("leaf", "scan"):
            return name, args[: 1 if name == "pad" else OPS[name].arity]
    return None, []


def _has_array(node: ast.expr, sizes: set[str]) -> bool:
    if isinstance(node, ast.Name):
        return node.id not in sizes and node.id not in ("inf", "nan")
    op, operands = _top(node)
    return op == "eye" or any(_has_array(operand, sizes) for operand in operands)


def _slot(node: ast.expr, ranks: dict[str, int], pins: dict[str, int], sizes: set[str]) -> Slot:
    match node:
        case ast.Name(id=name):
            return Slot(None, ranks.get(name), pins.get(name))
        case ast.Constant(value=int() | float() as value):
            return Slot(None, 0, pin_of(value))
        case ast.Call(func=ast.Name(id=name)) if name in _PINS:
            return Slot(pin=_PINS[name])
    op, _ = _top(node)
    # A condition may sit under a cast that the text does not show.
    is_condition = op is not None and (OPS[op].result == "bool" or op in ("and", "or", "xor", "not", "any", "all"))
    return Slot(op if not is_condition and _has_array(node, sizes) else None, _rank(node, ranks))


def _rank(node: ast.expr, declared: dict[str, int]) -> int | None:
    if isinstance(node, ast.Name | ast.Constant):
        return declared.get(node.id) if isinstance(node, ast.Name) else 0
    op, operands = _top(node)
    if op in ("reshape", "broadcast_to") and isinstance(node, ast.Call) and isinstance(node.args[-1], ast.Tuple):
        return len(node.args[-1].elts)
    found = [_rank(operand, declared) for operand in operands]
    ranks = [rank for rank in found if rank is not None]
    if op in ("eye", "outer") or not ranks or ranks != found:
        return 2 if op in ("eye", "outer") else None
    if op in ("sum", "mean") and isinstance(node, ast.Call) and len(node.args) == 1:
        given = {word.arg: word.value for word in node.keywords}
        if "keepdims" in given:
            return ranks[0] if ast.unparse(given["keepdims"]) == "True" else None
        return 0 if not given else ranks[0] - 1 if ast.unparse(given["axis"]).isdigit() else None
    if op == "matmul":
        return max(ranks) - (min(ranks) == 1)
    return 3 - ranks[0] if op == "diag" else max(ranks) if op in ELEMENTWISE or op == "transpose" else None
