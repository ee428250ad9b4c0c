"""The text of one PDLL pattern."""

from __future__ import annotations

import re
import struct
from collections.abc import Mapping, Sequence
from itertools import count
from operator import attrgetter
from typing import Any

from rulewright.export.pdll.stablehlo import ENGINE, Operation, Type, lowered, stretched
from rulewright.export.result import InexpressibleError
from rulewright.export.terms import array_nodes
from rulewright.ir.dtypes import BOOL, DType, dtype_named
from rulewright.ir.shapes import UnknownRankError
from rulewright.ir.sizes import is_run
from rulewright.ir.term import Dim, Term
from rulewright.rewrite.graph import count_uses
from rulewright.rules.rule import Rule

# What PDLL cannot say. `driver.py` defines each.
NATIVES = {
    "HasElements": "Constraint HasElements(tensor: Type, allowed: Attr)",
    "SameElements": "Constraint SameElements(a: Type, b: Type)",
    "HasRank": "Constraint HasRank(tensor: Type, rank: Attr)",
    "SameShape": "Constraint SameShape(a: Type, b: Type)",
    "SameSize": "Constraint SameSize(a: Type, i: Attr, b: Type, j: Attr)",
    "IsConstant": "Constraint IsConstant(x: Value)",
    "IsSplat": "Constraint IsSplat(x: Value, number: Attr)",
    "HasAttribute": "Constraint HasAttribute(operation: Op, name: Attr, text: Attr)",
    "IsOrdinary": "Constraint IsOrdinary(operation: Op)",
    "IsReduction": "Constraint IsReduction(operation: Op, body: Attr, axes: Attr)",
    "Parsed": "Rewrite Parsed(text: Attr) -> Attr",
    "Retyped": "Rewrite Retyped(shape: Type, elements: Type) -> Type",
    "WithAxis": "Rewrite WithAxis(tensor: Type, source: Type, axis: Attr) -> Type",
    "Splat": "Rewrite Splat(tensor: Type, number: Attr) -> Value",
    "Reduce": "Rewrite Reduce(tensor: Type, x: Value, body: Attr, axes: Attr) -> Value",
}
# An identity of the reals in these alone holds of complex numbers too. StableHLO refuses bools in `sub` and `neg`.
_ANALYTIC = {"add", "mul", "sub", "neg", "var"}
_NUMBERS = {dtype.name for dtype in ENGINE.types if dtype is not BOOL}


class Pattern:
    """`types` names the element types in which the rule may be used. `natives` are those that the text calls."""

    def __init__(self, rule: Rule, types: Sequence[str]) -> None:
        self.natives: set[str] = set()
        self._rule, self._allowed = rule, types
        self._lines: list[str] = []
        self._numbers = count()
        self._values: dict[Operation, str] = {}
        self._types: dict[Type, str] = {}
        self._sizes: dict[Dim, tuple[str, int]] = {}
        self._elements: dict[DType, str] = {}
        left = lowered(rule.left)
        if not left.operands:
            raise InexpressibleError("its left side is a constant, which StableHLO holds as one")
        right = stretched(lowered(rule.right), rule.left.shape)
        if left in count_uses([right], attrgetter("operands")):
            raise InexpressibleError("in StableHLO its right side contains its left")
        root = self._match(left).removesuffix(".0")
        self._matching, self._lines = self._lines, []
        self._lines.append(f"replace {root} with {self._build(right)};")
        self._root = root

    def text(self, name: str) -> str:
        body = [*self._matching, f"rewrite {self._root} with {{", *(f"  {line}" for line in self._lines), "};"]
        return "".join([f"Pattern {name} {{\n", *(f"  {line}\n" for line in body), "}\n"])

    def _native(self, name: str, *args: object) -> str:
        self.natives.add(name)
        return f"{name}({', '.join(_attribute(arg) if isinstance(arg, int) else str(arg) for arg in args)})"

    def _require(self, name: str, *args: object) -> None:
        self._lines.append(f"{self._native(name, *args)};")

    def _name(self, node: Operation, text: str) -> str:
        """No name of a user's is a keyword or one of ours, once it ends in its number."""
        stem = node.term.name if node.term and node.name == "variable" else node.name
        name = f"{stem if re.fullmatch('[A-Za-z][A-Za-z0-9_]*', stem) else 'x'}_{next(self._numbers)}"
        self._lines.append(f"let {name}{text};")
        # PDLL does not know that StableHLO's operations have one result.
        self._values[node] = f"{name}.0" if text.startswith(" = op<") else name
        return name

    def _match(self, node: Operation) -> str:
        # One number may be written in several ways.
        if node in self._values and node.name != "splat":
            return self._values[node]
        operands, type = [self._match(operand) for operand in node.operands], self._matched_type(node.type)
        if node.term is not None:
            name = self._name(node, f": Value<{type}>")
            if node.name == "splat":
                self._require("IsSplat", name, _number(node.term))
            elif node.term.attrs.const:
                self._require("IsConstant", name)
        elif node.name == "reduce":
            name = self._name(node, f" = op<stablehlo.reduce>({operands[0]}, _: Value) -> ({type})")
            self._require("IsReduction", name, *(_attribute(text) for _, text in node.attributes))
        else:
            plain = {key: _attribute(text) for key, text in node.attributes if not _is_stablehlos(text)}
            name = self._name(node, f" = {_operation(node, operands, plain, type)}")
            for key, text in node.attributes:
                if key not in plain:
                    self._require("HasAttribute", name, _string(key), _string(text))
                    self._require("IsOrdinary", name)
        return self._values[node]

    def _matched_type(self, type: Type) -> str:
        if type not in self._types:
            name = f"T{len(self._types)}"
            self._lines.append(f"let {name}: Type;")
            self._require_elements(name, type.dtype)
            self._require_shape(name, type)
            self._types[type] = name
        return self._types[type]

    def _require_elements(self, name: str, dtype: DType) -> None:
        if dtype in self._elements:
            self._require("SameElements", name, self._elements[dtype])
            return
        self._elements[dtype] = name
        allowed = self._allowed if dtype is self._rule.domain else [dtype.name]
        used = {node.op for node in array_nodes(self._rule.left, self._rule.right)}
        refuses_bools = any(node.op in ("sub", "neg") for node in array_nodes(self._rule.left))
        if not (used <= _ANALYTIC and refuses_bools and _NUMBERS.issubset(allowed)):
            listed = ", ".join(_element(dtype_named(each)) for each in allowed)
            self._require("HasElements", name, _attribute(f"[{listed}]"))

    def _require_shape(self, name: str, type: Type) -> None:
        if alike := [other for known, other in self._types.items() if known.shape == type.shape]:
            self._require("SameShape", name, alike[0])
        elif not any(map(is_run, type.shape)):
            self._require("HasRank", name, len(type.shape))
            for axis, dim in enumerate(type.shape):
                if isinstance(dim, int) or dim in self._sizes:
                    self._require("SameSize", name, axis, *self._size(dim))
                elif dim.args and type.shape not in self._joined:
                    raise InexpressibleError("a pattern cannot compute a size")
                self._sizes.setdefault(dim, (name, axis))
        elif len(type.shape) > 1 or not _is_own_run(type.shape[0]):
            raise UnknownRankError

    @property
    def _joined(self) -> set[tuple[Dim, ...]]:
        """The shapes that StableHLO works out itself, and so need no check."""
        return {node.shape for node in array_nodes(self._rule.left) if node.op == "concat"}

    def _size(self, dim: Dim) -> tuple[str, int]:
        if isinstance(dim, int):
            return f'type<"tensor<{dim}xi1>">', 0
        if dim not in self._sizes:
            raise InexpressibleError("a pattern cannot compute a size")
        return self._sizes[dim]

    def _build(self, node: Operation) -> str:
        if node in self._values:
            return self._values[node]
        if node.name == "variable":
            raise InexpressibleError("its left side has a variable only for its shape")
        operands, type = [self._build(operand) for operand in node.operands], self._built_type(node.type)
        if node.term is not None:
            text = self._native("Splat", type, _number(node.term))
        elif node.name == "reduce":
            text = self._native("Reduce", type, *operands, *(_attribute(text) for _, text in node.attributes))
        else:
            text = _operation(node, operands, {key: self._made(text) for key, text in node.attributes}, type)
        self._name(node, f" = {text}")
        return self._values[node]

    def _made(self, attribute: str) -> str:
        return self._native("Parsed", _string(attribute)) if _is_stablehlos(attribute) else _attribute(attribute)

    def _built_type(self, type: Type) -> str:
        if type in self._types:
            return self._types[type]
        if type.dtype is self._rule.domain and type.dtype not in self._elements:
            raise InexpressibleError("its left side does not fix the type of its right")
        elements = self._elements.get(type.dtype) or f'type<"tensor<{_element(type.dtype)}>">'
        alike = [name for known, name in self._types.items() if known.shape == type.shape]
        text = self._native("Retyped", alike[0] if alike else 'type<"tensor<i1>">', elements)
        for dim in () if alike else type.shape:
            text = self._native("WithAxis", text, *self._size(dim))
        self._types[type] = f"T{len(self._types)}"
        self._lines.append(f"let {self._types[type]} = {text};")
        return self._types[type]


def _is_own_run(dim: Dim) -> bool:
    return isinstance(dim, Term) and not dim.args


def _operation(node: Operation, operands: Sequence[str], given: Mapping[str, str], type: str) -> str:
    attributes = ", ".join(f"{name} = {text}" for name, text in given.items())
    return f"op<stablehlo.{node.name}>({', '.join(operands)}){f' {{{attributes}}}' * bool(attributes)} -> ({type})"


def _is_stablehlos(attribute: str) -> bool:
    """`mlir-pdll` cannot read the attributes of a dialect that it lacks, so those go to the natives as text."""
    return attribute.startswith("#")


def _string(text: str) -> str:
    return _attribute(f'\\"{text}\\"')


def _attribute(text: object) -> str:
    return f'attr<"{text}">'


def _element(dtype: DType) -> str:
    if dtype not in ENGINE.types:
        raise InexpressibleError(f"StableHLO has no {dtype}")
    prefix = {"bool": "i", "int": "i", "uint": "ui"}.get(dtype.kind, "bf" if dtype.name == "bfloat16" else "f")
    return f"{prefix}{1 if dtype is BOOL else dtype.bits}"


def _number(literal: Term) -> str:
    value: Any = literal.value
    if not isinstance(value, float) and value % 1 == 0 and abs(value) < 2**63:
        return _attribute(int(value))
    if literal.dtype.is_integral or (abs(value) > 1e300 and not isinstance(value, float)):
        raise InexpressibleError("a literal is too large for an attribute")
    text = repr(float(value))
    is_plain = re.fullmatch(r"-?\d+\.\d+", text)
    return _attribute(f"{text if is_plain else '0x' + struct.pack('>d', value).hex().upper()} : f64")
