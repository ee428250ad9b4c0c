"""A directed rule's terms as the plain data that `runtime.patterns` reads."""

from __future__ import annotations

from functools import reduce
from typing import Any

from rulewright.export.result import InexpressibleError
from rulewright.export.runtime.values import MACHINE_TYPES
from rulewright.export.terms import array_nodes, array_operands, is_about_sizes
from rulewright.ir.dtypes import INTEGER, DType
from rulewright.ir.numbers import literal_text
from rulewright.ir.sizes import is_run
from rulewright.ir.term import Term, walk
from rulewright.ops import COMPARISONS, OPS
from rulewright.rules.rule import Rule

_IN_GUARDS = {"min", "max", "matmul", "broadcast_to", "transpose", "sum", "sumsq", "nnz", "any", "all", "mean"}


class Encoder:
    """`generic` is the type that is written as `T`."""

    def __init__(self, generic: DType | None) -> None:
        self.generic = generic

    def type_name(self, dtype: DType) -> str:
        if dtype is not self.generic and dtype.name not in MACHINE_TYPES:
            raise InexpressibleError(f"no engine has the type {dtype}")
        return "T" if dtype is self.generic else dtype.name

    def declarations(self, leaves: list[Term]) -> dict[str, dict[str, Any]]:
        runs = [dim for leaf in leaves for dim in leaf.shape if is_run(dim)]
        found: dict[str, dict[str, Any]] = {}
        for leaf in leaves:
            parts = found.setdefault(leaf.name, {})
            if len(leaf.shape) != 1 or runs.count(leaf.shape[0]) != 1:
                parts["shape"] = tuple(d if isinstance(d, int) else "*" * is_run(d) + d.name for d in leaf.shape)
            parts |= {"type": name} if (name := self.type_name(leaf.dtype)) != "T" else {}
            parts |= {"const": True} if leaf.attrs.const else {}
        return found

    def pattern(self, term: Term) -> Any:
        if term.op == "var":
            return term.name
        if term.op == "literal":
            return self._number(term)
        if OPS[term.op].family in ("leaf", "query", "call"):
            raise InexpressibleError("it computes with shapes or unbounded integers as if they were arrays")
        arrays = array_operands(term)
        parts: dict[str, Any] = {} if term.attrs.axis is None else {"axis": term.attrs.axis}
        parts |= {"keepdims": True} if term.attrs.keepdims else {}
        if sizes := term.args[len(arrays) :]:
            parts["sizes"] = tuple(map(self.size, sizes))
        if OPS[term.op].result == "attrs":
            parts["type"] = self.type_name(term.dtype)
        op = "size" if term.op == "cast" and not arrays else term.op
        return (op, *map(self.pattern, arrays), *([parts] if parts else []))

    def _number(self, term: Term) -> Any:
        value, dtype = term.value, term.dtype
        # As a negative number, so that the text is the same at every width.
        value = value - (1 << dtype.bits) if dtype.kind == "uint" and value > dtype.highest // 2 else value
        text = literal_text(value, dtype).replace(" ", "")
        return text if dtype is self.generic else ("number", text, {"type": self.type_name(dtype)})

    def size(self, term: Term) -> Any:
        if term.op in ("none", "literal", "size", "index"):
            return None if term.op == "none" else int(term.value) if term.op == "literal" else term.name
        if term.op in ("dim", "ndim") and term.args[0].op == "var":
            return (term.op, term.args[0].name, *(term.attrs.axis or ()))
        if term.op == "pow" and term.args[1].op == "literal" and 1 <= term.args[1].value <= 8:
            return reduce(lambda a, b: ("mul", a, b), [self.size(term.args[0])] * int(term.args[1].value))
        if term.op not in ("add", "sub", "mul", "neg", "abs", "floordiv", "mod", "minimum", "maximum"):
            raise InexpressibleError(f"a size is computed with `{term.op}`")
        return (term.op, *map(self.size, term.args))

    def guard(self, rule: Rule) -> Any:
        """All that must hold, or None. Matching solves `zeros((n + 1,))` for `n`, but no size was proved below 0."""
        lengths = {dim for node in walk(rule.left) for dim in node.shape}
        parts = [("ge", leaf.name, 0) for leaf in rule.sizes if leaf.op == "size" and leaf not in lengths]
        parts += [self.condition(rule.guard)] if rule.guard else []
        return ("and", *parts) if len(parts) > 1 else next(iter(parts), None)

    def condition(self, guard: Term) -> Any:
        """`holds` asks that every element of an array be true. The comparisons are between sizes."""
        is_whole = guard.op == "all" and guard.attrs.axis is None and not guard.attrs.keepdims
        inner = guard.args[0] if is_whole else guard
        if inner.op in ("and", "or", "not") and inner.shape == ():
            return (inner.op, *map(self.condition, inner.args))
        if inner.op in COMPARISONS and inner.args[0].dtype is INTEGER and is_about_sizes(inner):
            return (inner.op, *map(self.size, inner.args))
        is_query = inner.op in ("fits", "same_shape")
        for node in array_nodes(*(inner.args if is_query else [inner])):
            if OPS[node.op].family not in ("leaf", "elementwise") and node.op not in _IN_GUARDS:
                raise InexpressibleError(f"its guard uses `{node.op}`, which cannot be established from a graph")
        return (inner.op, *map(self.pattern, inner.args)) if is_query else ("holds", self.pattern(inner))
