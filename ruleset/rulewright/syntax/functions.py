"""The term of a call of a built-in function."""

from __future__ import annotations

import math
from contextlib import suppress
from fractions import Fraction

from rulewright import limits
from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import BOOL, WEAK, DType
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Term, literal
from rulewright.ir.vectors import is_vector
from rulewright.ops import OPS
from rulewright.ops.build import apply, cast
from rulewright.ops.record import Parameter
from rulewright.syntax.conversions import before_conversion, is_float_text
from rulewright.syntax.operands import Operands, ShapeOf
from rulewright.syntax.tensors import CALLS, flag, flat
from rulewright.syntax.tree import Node, arguments
from rulewright.syntax.vectors import on_vectors
from rulewright.syntax.weak import (
    SQUARING,
    as_size,
    holds_two,
    settle,
    unify,
    weak_number,
)


def called(read: Operands, node: Node) -> Term | ShapeOf:
    name, given = node.text, arguments(node)
    record = OPS.get("variance" if name == "var" else name)
    if found := on_vectors(read, node):
        return found
    if name in CALLS:
        return CALLS[name](read, given)
    if name == "shape":
        return ShapeOf(read.typed(given["x"]))
    if record and record.family == "reduction":
        return _reduction(read, record.name, given)
    if record and record.family == "scan":
        return _scan(read, name, given)
    return _elementwise(read, name, given) or _constant(read, name, given) or _structure(read, name, given)


def _reduction(read: Operands, op: str, given: dict[str, Node]) -> Term:
    keeps = flag(given, "keepdims", False)
    second = read.values.get(given["axis"])
    if op in ("min", "max") and isinstance(second, Term) and _is_no_axis(second):
        raise RulewrightError(f"the second argument of `{op}` is an axis", f"for two arrays, write `{op}imum(x, y)`")
    operand = read.truth(given["x"]) if op in ("any", "all") else read.term(given["x"])
    if op == "nnz":
        operand = before_conversion(operand, given["x"], BOOL, read.domain, read.magnitudes)
    dtype = read.domain.counting if op == "nnz" else None
    return read.operation(op, [operand], axis=read.axes(given["axis"]), keepdims=keeps, dtype=dtype)


def _scan(read: Operands, op: str, given: dict[str, Node]) -> Term:
    operand, axis = read.term(given["x"]), given["axis"]
    dtype = read.domain.counting if op == "argsort" else None
    if axis.kind == "none" and (op.startswith("cum") or (not axis.is_left_out and op != "softmax")):
        return read.operation(op, [flat(operand)], axis=0, dtype=dtype)
    return read.operation(op, [operand], axis=read.axis(axis, -1), dtype=dtype)


def _elementwise(read: Operands, name: str, given: dict[str, Node]) -> Term | None:
    if name == "where":
        return read.operation(name, [read.truth(given["condition"]), read.term(given["x"]), read.term(given["y"])])
    if name == "cast":
        return _cast(read, given["x"], read.dtype(given["dtype"], WEAK))
    if name.startswith("logical_"):
        return apply(name.removeprefix("logical_"), *map(read.truth, given.values()))
    if name == "square":
        x, two = unify(OPS["pow"], [read.term(given["x"]), SQUARING], read.domain)
        return apply("pow", x, two) if holds_two(x.dtype) else apply("mul", x, x)
    if name == "reciprocal":
        return read.operation("div", [weak_number(Fraction(1)), read.term(given["x"])])
    if name == "neg" and (written := _under_signs(given["x"])).kind == "number" and read.term(written).value == 0:
        # As in Python, -0 is zero and -0.0 is not.
        if not is_float_text(written):
            return read.term(written)
        if written is given["x"]:
            return weak_number(-0.0)
    if name == "neg" and (operand := read.term(given["x"])).op == "literal" and operand.dtype is WEAK:
        return weak_number(-operand.value) if operand.value and not _is_nan(operand) else apply("neg", operand)
    if name in OPS and OPS[name].family == "elementwise":
        return read.operation(name, [read.term(child) for child in given.values()])
    return None


def _cast(read: Operands, node: Node, dtype: DType) -> Term:
    if dtype is WEAK:
        raise RulewrightError("`cast` lacks its type", "write one such as `float32`")
    operand = read.term(node)
    # `cast(0.1, float32)` is how a literal or a size is given a type of its own.
    is_size = operand.op == "cast" and dtype is not BOOL
    if operand.dtype is WEAK and (is_size or (operand.op == "literal" and not _overflows(read, node, dtype))):
        with suppress(RulewrightError):
            return settle(operand, dtype)
    # A lone number that is not a bool is a count in the domain `bool`.
    domain = read.domain if operand.args else read.domain.counting
    return apply("cast", before_conversion(operand, node, dtype, domain, read.magnitudes), dtype=dtype)


def _fill(read: Operands, node: Node, dtype: DType) -> Term:
    """The value of `full`, converted if a type is given."""
    value = read.term(node)
    if dtype is WEAK:
        return value
    if value.dtype is WEAK and value.op in ("literal", "cast"):
        return settle(value, dtype)
    if value.dtype is WEAK and dtype is BOOL:
        return read.truth(node)
    return cast(before_conversion(value, node, dtype, dtype, read.magnitudes), dtype)


def _overflows(read: Operands, node: Node, dtype: DType) -> bool:
    """Whether a number such as `300.0` is beyond an integer type. Its cast has no value, whereas `300` wraps."""
    if not dtype.is_word or not is_float_text(_under_signs(node)):
        return False
    return not dtype.lowest <= read.term(node).value <= dtype.highest


def _constant(read: Operands, name: str, given: dict[str, Node]) -> Term | None:
    match name:
        case "zeros" | "ones":
            return read.filled(given["shape"], literal(name == "ones", read.dtype(given["dtype"], read.domain)))
        case "full":
            return read.filled(given["shape"], _fill(read, given["value"], read.dtype(given["dtype"], WEAK)))
        case "eye":
            rows = as_size(read.term(given["rows"]))
            columns = rows if given["columns"].kind == "none" else read.size(given["columns"])
            return apply("eye", rows, columns, dtype=read.dtype(given["dtype"], read.domain))
        case "arange":
            count = as_size(read.term(given["size"]))
            return apply("arange", count, dtype=read.dtype(given["dtype"], read.domain.counting))
        case "ndim":
            return cast(apply("ndim", read.typed(given["x"])), WEAK)
        case "len":
            return cast(apply("dim", read.typed(given["x"]), axis=0), WEAK)
        case "fits":
            return apply("fits", read.typed(given["x"]), read.typed(given["y"]))
    return None


def _structure(read: Operands, name: str, given: dict[str, Node]) -> Term:
    if name == "dot":
        return _dot(read, read.term(given["x"]), read.term(given["y"]))
    if name == "ravel":
        return apply("reshape", read.term(given["x"]), -1)
    arrays: list[Term] = []
    sizes: list[Term] = []
    axes = None
    for param in OPS[name].signature:
        node = given[param.name]
        if param.kind in ("array", "arrays"):
            arrays += _arrays(read, name, param, node)
        elif param.kind in ("shape", "offsets"):
            sizes += read.sizes(node)
            if param.kind == "offsets" and any(map(is_vector, sizes)):
                raise RulewrightError(f"`{name}` takes no vector", "write `dynamic_update_slice(x, y, v)`", node.place)
        elif param.kind in ("size", "index"):
            is_default = node.kind == "none" and param.default is not None
            sizes.append(as_term(param.default or 0) if is_default else as_size(read.term(node)))
        elif param.kind == "axes":
            axes = read.axes(node)
        elif node.kind != "none" or param.default is not None:
            axes = (read.axis(node, param.default or 0),)
    return read.operation(name, [*arrays, *sizes], axis=axes)


def _arrays(read: Operands, name: str, param: Parameter, node: Node) -> list[Term]:
    if param.kind == "array":
        is_default = node.kind == "none" and param.default is not None
        return [weak_number(Fraction(param.default or 0)) if is_default else read.term(node)]
    if node.kind != "tuple" or not node.children:
        raise RulewrightError(f"`{name}` takes a list of arrays", f"write `{name}([a, b], axis=0)`", node.place)
    if len(node.children) > limits.SIZE_FORMULA:
        raise RulewrightError(f"`{name}` has over {limits.SIZE_FORMULA} arrays", "split the rule", node.place)
    return [read.term(child) for child in node.children]


def _dot(read: Operands, x: Term, y: Term) -> Term:
    if 0 in (x.rank, y.rank):
        return read.operation("mul", [x, y])
    if not read.draft and (x.rank is None or y.rank not in (1, 2)):
        raise RulewrightError("`dot` differs from `@` at these ranks", "write `@`, or declare the ranks")
    return read.operation("matmul", [x, y])


def _under_signs(node: Node) -> Node:
    while node.kind == "call" and node.text == "neg":
        [node] = node.children
    return node


def _is_no_axis(term: Term) -> bool:
    if term.dtype is not WEAK:
        return not is_vector(term)
    return term.op == "literal" and term.value % 1 != 0


def _is_nan(term: Term) -> bool:
    return isinstance(term.value, float) and math.isnan(term.value)
