"""Terms as egglog patterns. Sizes, and conditions on them, are computed in the query as i64 values."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from rulewright.export.result import InexpressibleError
from rulewright.export.terms import array_operands
from rulewright.ir.dtypes import INTEGER
from rulewright.ir.numbers import literal_text
from rulewright.ir.shapes import read_size
from rulewright.ir.sizes import as_term, is_run
from rulewright.ir.term import Attrs, Dim, Term
from rulewright.ops import OPS, Op

# A constructor has a fixed number of operands, so `concat` has one for each number up to this.
MOST_PARTS = 8
# A condition is 1 or 0. i64's `/` and `%` truncate.
_REMAINDER = "(% (+ (% {0} {1}) {1}) {1})"
_DIFFER = "(min 1 (max (- {0} {1}) (- {1} {0})))"
_SIZE_TEMPLATES = {
    **{"add": "(+ {0} {1})", "sub": "(- {0} {1})", "mul": "(* {0} {1})", "neg": "(- 0 {0})"},
    **{"minimum": "(min {0} {1})", "maximum": "(max {0} {1})", "abs": "(max {0} (- 0 {0}))"},
    **{"mod": _REMAINDER, "floordiv": f"(/ (- {{0}} {_REMAINDER}) {{1}})"},
    **{"lt": "(max 0 (min 1 (- {1} {0})))", "gt": "(max 0 (min 1 (- {0} {1})))"},
    **{"le": "(max 0 (min 1 (+ 1 (- {1} {0}))))", "ge": "(max 0 (min 1 (+ 1 (- {0} {1}))))"},
    **{"eq": f"(- 1 {_DIFFER})", "ne": _DIFFER, "and": "(min {0} {1})", "or": "(max {0} {1})", "not": "(- 1 {0})"},
    **{"where": "(+ (* {0} {1}) (* (- 1 {0}) {2}))", "all": "{0}"},
}
# The sort of each kind of parameter that is a size. Those that may be any in number make a Shape.
_SORTS = {"size": "i64", "index": "i64", "shape": "Shape", "offsets": "Shape"}
# Subscripts have a syntax of their own, and so no signature.
_SUBSCRIPTS = {"take": ["i64"], "slice": ["Bound"] * 3}
# What else these need to be told apart is the text of `attrs.data`.
_WITH_DATA = ("einsum", "tensordot", "avg_pool")


def _size_sorts(record: Op) -> list[str]:
    if any(each.kind in ("spatial", "vector") for each in record.signature):
        return ["Shape"]
    return _SUBSCRIPTS.get(record.name) or [_SORTS[each.kind] for each in record.signature if each.kind in _SORTS]


def takes_any_number(record: Op) -> bool:
    """Whether the operator has a constructor for each number of arrays."""
    return record.by_arrays or any(each.kind == "arrays" or each.at_run_time for each in record.signature)


def constructor(op: str, count: int = 0) -> str:
    return op.title().replace("_", "") + (str(count) if takes_any_number(OPS[op]) else "")


def has_axes(record: Op) -> bool:
    is_subscript = record.name in _SUBSCRIPTS or record.by_arrays
    return is_subscript or any(each.kind in ("axis", "axes") for each in record.signature)


def signature(record: Op, count: int) -> str:
    """Operands, then sizes, then the axes as text, `keepdims`, the type of the result, and any other option."""
    sorts = [*["Expr"] * count, *_size_sorts(record), *["String"] * has_axes(record)]
    sorts += ["bool"] * (record.family == "reduction") + ["String"] * (record.result == "attrs")
    sorts += ["String"] * (record.name in _WITH_DATA)
    return f"({constructor(record.name, count)} {' '.join(sorts)})"


class Query:
    """The facts of one egglog rule. `bound` holds the names that its patterns give values to."""

    def __init__(self) -> None:
        self.facts: list[str] = []
        self.bound: set[Term] = set()
        self.names: dict[Term, str] = {}

    def name(self, leaf: Term) -> str:
        kind = {"var": "x", "axes": "s"}.get(leaf.op, "n")
        is_plain = leaf.name.isascii() and leaf.name.replace("_", "").isalnum()
        return self.names.setdefault(leaf, f"{kind}-{leaf.name}" if is_plain else f"{kind}{len(self.names)}")

    def size(self, dim: Dim | bool, binding: bool = False) -> str:
        term = as_term(dim)
        if term.op == "literal":
            if abs(int(term.value)) >= 2**62:
                raise InexpressibleError("a size does not fit in an i64")
            return str(int(term.value))
        if term.op in ("size", "index"):
            self.bound.update([term] if binding else [])
            return self.name(term)
        if term.op in ("and", "or", "not") and term.dtype is INTEGER:
            # Their templates are for conditions, which are 0 or 1.
            raise InexpressibleError("a size is computed with a bitwise operator")
        if term.op not in _SIZE_TEMPLATES:
            if (plain := as_term(read_size(term))) is term:
                raise InexpressibleError(f"egglog cannot compute a size with `{term.op}`")
            return self.size(plain)
        if term not in self.names:
            computed = _SIZE_TEMPLATES[term.op].format(*map(self.size, term.args))
            self.facts.append(f"(= {self.names.setdefault(term, f'n{len(self.names)}')} {computed})")
        return self.names[term]

    def require(self, condition: Term) -> None:
        if condition.op != "literal" or not condition.value:
            self.facts.append(f"(= 1 {self.size(condition)})")

    def shape(self, dims: Iterable[Dim], binding: bool = False) -> str:
        dims = list(dims)
        start = self.name(as_term(dims.pop(0))) if dims and is_run(dims[0]) else "(Scalar)"
        if any(map(is_run, dims)):
            raise InexpressibleError("a run of axes can be matched only at the start of a shape")
        return reduce(lambda rest, dim: f"(Axis {rest} {self.size(dim, binding)})", dims, start)

    def expr(self, term: Term, binding: bool = False, written: Attrs | None = None) -> str:
        """`written` spells the axes of the top operator in another way than its normal form does."""
        if term.op == "var":
            return self.name(term)
        if term.op == "literal":
            return f'(Number "{literal_text(term.value, term.dtype).replace(" ", "")}" "{term.dtype}")'
        arrays = array_operands(term)
        if term.op in ("size", "index", "dim", "ndim") or (term.op == "cast" and not arrays):
            return f'(Size {self.size(term.args[0] if term.op == "cast" else term, binding)} "{term.dtype}")'
        record = OPS[term.op]
        has_data = term.op in _WITH_DATA
        if record.family in ("query", "call") or len(arrays) > MOST_PARTS or (term.attrs.data and not has_data):
            raise InexpressibleError(f"egglog's datatype has no such `{term.op}`")
        if record.normal and record.family == "structure" and any(arg.rank is None for arg in arrays):
            raise InexpressibleError(f"the form of `{term.op}` depends on a rank that is open")
        parts = [self.expr(arg, binding) for arg in arrays] + self._sizes(term, term.args[len(arrays) :], binding)
        axis = (written or term.attrs).axis
        axes = "all" if axis is None else ",".join(map(str, axis))
        parts += [f'"{axes}"'] * has_axes(record) + [str(term.attrs.keepdims).lower()] * (record.family == "reduction")
        parts += [f'"{term.dtype}"'] * (record.result == "attrs")
        parts += [f'"{str(term.attrs.data or "").replace(" ", "")}"'] * has_data
        return f"({constructor(term.op, len(arrays))} {' '.join(parts)})"

    def _sizes(self, term: Term, given: tuple[Term, ...], binding: bool) -> list[str]:
        if _size_sorts(OPS[term.op]) == ["Shape"]:
            return [self.shape(given, binding)]
        if term.op == "slice":
            return ["(Open)" if arg.op == "none" else f"(At {self.size(arg, binding)})" for arg in given]
        return [self.size(arg, binding) for arg in given]
