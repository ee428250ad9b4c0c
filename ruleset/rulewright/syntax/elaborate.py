"""Syntax trees to typed terms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

from rulewright import limits
from rulewright.errors import RulewrightError
from rulewright.ir import shapes
from rulewright.ir.dtypes import BOOL, INTEGER, REAL, WEAK, DType, dtype_named
from rulewright.ir.formula import bound_name
from rulewright.ir.sizes import Condition, as_term, both
from rulewright.ir.term import Attrs, Function, Term, literal, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import NONE, apply, call, cast, make, requirements
from rulewright.ops.record import Parameter
from rulewright.syntax.clauses import Names
from rulewright.syntax.conversions import before_conversion, is_float_text
from rulewright.syntax.formulas import as_position, bound_levels, lazily, scalar_part, tabulated, written_out
from rulewright.syntax.magnitude import Magnitudes
from rulewright.syntax.subscripts import subscripted
from rulewright.syntax.tokens import RESERVED, number_value
from rulewright.syntax.tree import Node, arguments
from rulewright.syntax.weak import (
    SQUARING,
    as_size,
    holds_two,
    is_complemented,
    mentions_size,
    settle,
    unify,
    weak_number,
)


class ShapeOf(NamedTuple):
    array: Term


@dataclass
class Elaborator:
    """Types the expressions of one statement.

    A `draft` is made before ranks are assumed, so it lets through what only a known rank can decide.
    """

    names: Names
    domain: DType
    function: Callable[[str, tuple[DType, ...]], Function]
    draft: bool = False
    _values: dict[Node, Term | ShapeOf] = field(default_factory=dict)
    _magnitudes: Magnitudes = field(default_factory=Magnitudes)

    def expression(self, root: Node) -> Term:
        """The term of an expression. It is still weak if it is made of literals and sizes alone."""
        types = {arguments(n).get("dtype") for n in root.walk() if n.kind == "call"}
        # `A[i][j]` is read at once, since `A[i]` is no single element.
        skipped = types | {n.children[0] for n in root.walk() if _is_element(n) and _is_element(n.children[0])}
        for node in root.walk():
            if node not in skipped and node.kind not in ("none", "ellipsis", "tuple", "range", "lambda", "loops"):
                try:
                    value = self._values[node] = self._value(node)
                    if isinstance(value, Term):
                        self._magnitudes.check(value)
                except RulewrightError as error:
                    raise error.at(node.place) from None
        return self.term(root)

    def guard(self, root: Node) -> Term:
        """A rank-0 bool term in which every comparison is wrapped in `all`."""
        done: dict[Node, Term] = {}
        order = [root]
        for node in order:
            order += node.children if node.kind == "logic" else ()
        for node in reversed(order):
            try:
                parts = [done[child] for child in node.children] if node.kind == "logic" else self._conditions(node)
            except RulewrightError as error:
                raise error.at(node.place) from None
            joint = node.text if node.kind == "logic" else "and"
            done[node] = apply("not", parts[0]) if joint == "not" else _joined(joint, parts)
        return done[root]

    def _conditions(self, node: Node) -> list[Term]:
        try:
            whole = self.expression(node)
        except RulewrightError:
            _check_precedence(node)
            raise
        parts = self._comparisons(node) if node.kind == "chain" else [whole]
        if whole.dtype is not BOOL:
            raise RulewrightError("a guard must be a condition", "compare the value, as in `x != 0`")
        return [part if part.op == "all" and part.rank == 0 else apply("all", part) for part in parts]

    def term(self, node: Node) -> Term:
        value = self._values.get(node)
        if not isinstance(value, Term):
            remedy = (
                "compare it with another shape, or take one size as in `shape(x)[0]`" if value else "write an array"
            )
            raise RulewrightError(f"a {'shape' if value else node.kind} is not a value here", remedy, node.place)
        return value

    def typed(self, node: Node) -> Term:
        return settle(self.term(node), self.domain, self.domain.counting)

    def size(self, node: Node) -> Term:
        try:
            return NONE if node.kind == "none" else as_size(self.term(node))
        except RulewrightError as error:
            raise error.at(node.place) from None

    def sizes(self, node: Node) -> list[Term]:
        value = self._values.get(node)
        if not isinstance(value, ShapeOf):
            return [as_size(self.term(item)) for item in (node.children if node.kind == "tuple" else [node])]
        if value.array.rank is None and not self.draft:
            raise RulewrightError("this shape has no fixed rank", "declare the variable, as in `x[m, n]`", node.place)
        array = value.array
        if array.rank == 0 and not self.draft and not _is_always_formed(array):
            raise RulewrightError("this is the shape of a scalar that may be ill-formed", "write `()`", node.place)
        # The sizes of a computed array are asked of it, so that it still has to be well-formed.
        return [
            apply("dim", array, axis=at) if array.args else as_term(array.shape[at]) for at in range(array.rank or 0)
        ]

    def axes(self, node: Node) -> tuple[int, ...] | None:
        if node.kind == "none":
            return None
        # Only the number is kept, so its formula may not fail at any size, as `n // n` and `ndim(x[0])` do.
        given = self.sizes(node)
        conditions: list[Condition] = []
        numbers = tuple(shapes.read_size(size, lambda condition, _: conditions.append(condition)) for size in given)
        whole = tuple(number for number in numbers if isinstance(number, int))
        if whole != numbers or both(*conditions) is not True or not all(map(_is_always_formed, given)):
            raise RulewrightError("an axis must be a whole number", "write it as in `axis=0`", node.place)
        return whole

    def axis(self, node: Node, default: int) -> int:
        given = (default,) if node.text == "default" and node.kind == "none" else self.axes(node)
        if given is None or len(given) != 1:
            raise RulewrightError("this takes exactly one axis", "write it as in `axis=0`", node.place)
        return given[0]

    def dtype(self, node: Node, default: DType) -> DType:
        if node.kind not in ("none", "name"):
            raise RulewrightError("a type is expected", "write one such as `float32`", node.place)
        return default if node.kind == "none" else dtype_named(node.text.removeprefix("np."))

    def operation(self, op: str, operands: Sequence[Term], **attrs: object) -> Term:
        record, args = OPS[op], list(operands)
        args[record.operands] = unify(record, args[record.operands], self.domain)
        return apply(op, *args, **attrs)  # type: ignore[arg-type]

    def truth(self, node: Node) -> Term:
        term = self.term(node)
        if mentions_size(term):
            # A condition on sizes alone is about unbounded numbers, whatever the domain.
            term = settle(term, INTEGER, REAL)
        # `~1` is -2, which is true. Only in the domain `bool` does it mean `~True`.
        is_number = self.domain is not BOOL and is_complemented(term)
        if not is_number:
            with suppress(RulewrightError):
                term = settle(term, BOOL)
        term = before_conversion(term, node, BOOL, self.domain.counting, self._magnitudes)
        if term.dtype is not BOOL:
            term = apply("ne", term, literal(0, term.dtype))
            _check_unbounded(term, node)
        return term

    def _value(self, node: Node) -> Term | ShapeOf:
        match node.kind:
            case "number":
                return weak_number(number_value(node.text, node.place))
            case "name":
                return self._name(node.text)
            case "bound":
                return cast(bound_name(int(node.text)), WEAK)
            case "size" | "index":
                return as_size(self.term(node.children[0]))
            case "chain" | "logic" if node.depth is not None:
                return self._lazy(node)
            case "chain":
                return _joined("and", self._comparisons(node))
            case "subscript":
                return self._element(node) if _is_element(node) else self._subscript(node)
            case "tests":
                return reduce(partial(lazily, "and"), [*map(self.truth, node.children)] or [as_term(True)])
            case "generator":
                return self._generator(node)
            case "defined":
                return self._defined(node)
            case "logic":
                symbol = {"and": "&", "or": "|", "not": "~"}[node.text]
                raise RulewrightError(f"`{node.text}` combines whole conditions of a guard", f"use `{symbol}` here")
        return self._call(node)

    def _defined(self, node: Node) -> Term:
        written = [self.term(child) for child in node.children]
        function = self.function(node.text, tuple(arg.dtype for arg in written))
        given = dict(zip(function.written or [param.name for param in function.params], written, strict=True))
        term = call(function, [_passed(given[param.name], param) for param in function.params])
        return written_out(term) if node.depth and bound_levels(term) else term

    def _lazy(self, node: Node) -> Term:
        if node.kind == "chain":
            return reduce(partial(lazily, "and"), self._comparisons(node))
        if node.text == "not":
            return apply("not", self.truth(node.children[0]))
        return reduce(partial(lazily, node.text), map(self.term, node.children))

    def _element(self, node: Node) -> Term:
        base, *items = node.children
        while _is_element(base):
            base, *items = *base.children, *items
        array, index = self.typed(base), [as_position(self.term(item)) for item in items]
        if array.rank is not None and array.rank > len(index) and not bound_levels(*index):
            return subscripted(array, items, self.size, self._magnitudes, self.draft)
        return scalar_part(make("element", (array, *index)), node.depth or 0)

    def _generator(self, node: Node) -> Term:
        first, *clauses = node.children
        body = self.truth(first) if node.text in ("any", "all") else self.term(first)
        operands = [self.term(part) if part.kind == "tests" else as_position(self.term(part)) for part in clauses]
        args, depth = (*unify(OPS[node.text], [body], self.domain), *operands), node.depth or 0
        return scalar_part(make("generator", args, Attrs(node.text, data=depth)), depth)

    def _fromfunction(self, function: Node, shape: Node, depth: int) -> Term:
        if function.kind != "lambda":
            remedy = "write `fromfunction(lambda i: x[i], (n,))`"
            raise RulewrightError("`fromfunction` takes a `lambda`", remedy, function.place)
        extents, rank = self.sizes(shape), int(function.text)
        if self.draft and not extents:
            # The shape may be that of a variable whose rank is yet to be assumed.
            extents = [as_term(1)] * rank
        if rank != len(extents):
            problem = f"the `lambda` has {rank} names, and the shape has {len(extents)} sizes"
            raise RulewrightError(problem, "write one name for each axis", function.place)
        return tabulated(self.term(function.children[0]), depth, extents)

    def _name(self, name: str) -> Term:
        if name in ("True", "False"):
            return literal(name == "True", BOOL)
        if name in ("nan", "inf"):
            return weak_number(float(name))
        if name in RESERVED or "." in name:
            raise RulewrightError(f"`{name}` is not a value", "write a number, or a variable with another name")
        if name in self.names.sizes:
            return cast(self.names.sizes[name], WEAK)
        return self.names.variable(name, self.domain)

    def _comparisons(self, node: Node) -> list[Term]:
        pairs = zip(node.text.split(), pairwise(node.children), strict=True)
        return [self._comparison(op, left, right) for op, (left, right) in pairs]

    def _comparison(self, op: str, left: Node, right: Node) -> Term:
        values = [self._values.get(left), self._values.get(right)]
        if op not in ("eq", "ne") or not any(isinstance(value, ShapeOf) for value in values):
            test = self.operation(op, [self.term(left), self.term(right)])
            _check_unbounded(test, left, right)
            return test
        arrays = [
            value.array if isinstance(value, ShapeOf) else self._filled(side, literal(0, self.domain))
            for value, side in zip(values, (left, right), strict=True)
        ]
        equal = apply("same_shape", *arrays)
        return equal if op == "eq" else apply("not", equal)

    def _filled(self, shape: Node, value: Term) -> Term:
        return apply("broadcast_to", value, *self.sizes(shape))

    def _subscript(self, node: Node) -> Term:
        base, *items = node.children
        value = self._values.get(base)
        if isinstance(value, ShapeOf) and len(items) == 1:
            return cast(apply("dim", value.array, axis=self.axis(items[0], 0)), WEAK)
        if sum(item.kind == "ellipsis" for item in items) > 1:
            raise RulewrightError("a subscript has two `...`", "keep one")
        return subscripted(self.term(base), items, self.size, self._magnitudes, self.draft)

    def _call(self, node: Node) -> Term | ShapeOf:
        name, given = node.text, arguments(node)
        record = OPS.get("variance" if name == "var" else name)
        if name == "shape":
            return ShapeOf(self.typed(given["x"]))
        if name == "fromfunction":
            return self._fromfunction(given["function"], given["shape"], node.depth or 0)
        if record and record.family == "reduction":
            return self._reduction(record.name, given)
        if record and record.family == "scan":
            return self._scan(name, given)
        return self._elementwise(name, given) or self._constant(name, given) or self._structure(name, given)

    def _reduction(self, op: str, given: dict[str, Node]) -> Term:
        keep = given["keepdims"]
        if keep.kind != "none" and keep.text not in ("True", "False"):
            raise RulewrightError("`keepdims` must be True or False", "write `keepdims=True`", keep.place)
        second = self._values.get(given["axis"])
        if op in ("min", "max") and isinstance(second, Term) and (second.dtype is not WEAK or _is_no_axis(second)):
            raise RulewrightError(
                f"the second argument of `{op}` is an axis", f"for two arrays, write `{op}imum(x, y)`"
            )
        operand = self.truth(given["x"]) if op in ("any", "all") else self.term(given["x"])
        if op == "nnz":
            operand = before_conversion(operand, given["x"], BOOL, self.domain, self._magnitudes)
        dtype = self.domain.counting if op == "nnz" else None
        return self.operation(op, [operand], axis=self.axes(given["axis"]), keepdims=keep.text == "True", dtype=dtype)

    def _scan(self, op: str, given: dict[str, Node]) -> Term:
        operand, axis = self.term(given["x"]), given["axis"]
        dtype = self.domain.counting if op == "argsort" else None
        if axis.kind == "none" and (op.startswith("cum") or (axis.text != "default" and op != "softmax")):
            flat = operand if operand.rank == 1 else apply("reshape", operand, -1)
            return self.operation(op, [flat], axis=0, dtype=dtype)
        return self.operation(op, [operand], axis=self.axis(axis, -1), dtype=dtype)

    def _elementwise(self, name: str, given: dict[str, Node]) -> Term | None:
        if name == "where":
            return self.operation(name, [self.truth(given["condition"]), self.term(given["x"]), self.term(given["y"])])
        if name == "cast":
            return self._cast(given["x"], self.dtype(given["dtype"], WEAK))
        if name.startswith("logical_"):
            return apply(name.removeprefix("logical_"), *map(self.truth, given.values()))
        if name == "square":
            x, two = unify(OPS["pow"], [self.term(given["x"]), SQUARING], self.domain)
            return apply("pow", x, two) if holds_two(x.dtype) else apply("mul", x, x)
        if name == "reciprocal":
            return self.operation("div", [weak_number(Fraction(1)), self.term(given["x"])])
        if name == "neg" and (written := _under_signs(given["x"])).kind == "number" and self.term(written).value == 0:
            # As in Python, -0 is zero and -0.0 is not.
            if not is_float_text(written):
                return self.term(written)
            if written is given["x"]:
                return weak_number(-0.0)
        if name == "neg" and (operand := self.term(given["x"])).op == "literal" and operand.dtype is WEAK:
            return weak_number(-operand.value) if operand.value and not _is_nan(operand) else apply("neg", operand)
        if name in OPS and OPS[name].family == "elementwise":
            return self.operation(name, [self.term(child) for child in given.values()])
        return None

    def _cast(self, node: Node, dtype: DType) -> Term:
        if dtype is WEAK:
            raise RulewrightError("`cast` lacks its type", "write one such as `float32`")
        operand = self.term(node)
        # `cast(0.1, float32)` is how a literal or a size is given a type of its own.
        is_size = operand.op == "cast" and dtype is not BOOL
        if operand.dtype is WEAK and (is_size or (operand.op == "literal" and not self._overflows(node, dtype))):
            with suppress(RulewrightError):
                return settle(operand, dtype)
        # A lone number that is not a bool is a count in the domain `bool`.
        domain = self.domain if operand.args else self.domain.counting
        return apply("cast", before_conversion(operand, node, dtype, domain, self._magnitudes), dtype=dtype)

    def _fill(self, node: Node, dtype: DType) -> Term:
        """The value of `full`, converted if a type is given."""
        value = self.term(node)
        if dtype is WEAK:
            return value
        if value.dtype is WEAK and value.op in ("literal", "cast"):
            return settle(value, dtype)
        if value.dtype is WEAK and dtype is BOOL:
            return self.truth(node)
        return cast(before_conversion(value, node, dtype, dtype, self._magnitudes), dtype)

    def _overflows(self, node: Node, dtype: DType) -> bool:
        """Whether a number such as `300.0` is beyond an integer type. Its cast has no value, whereas `300` wraps."""
        if not dtype.is_word or not is_float_text(_under_signs(node)):
            return False
        return not dtype.lowest <= self.term(node).value <= dtype.highest

    def _constant(self, name: str, given: dict[str, Node]) -> Term | None:
        match name:
            case "zeros" | "ones":
                return self._filled(given["shape"], literal(name == "ones", self.dtype(given["dtype"], self.domain)))
            case "full":
                return self._filled(given["shape"], self._fill(given["value"], self.dtype(given["dtype"], WEAK)))
            case "eye":
                rows = as_size(self.term(given["rows"]))
                columns = rows if given["columns"].kind == "none" else self.size(given["columns"])
                return apply("eye", rows, columns, dtype=self.dtype(given["dtype"], self.domain))
            case "arange":
                count = as_size(self.term(given["size"]))
                return apply("arange", count, dtype=self.dtype(given["dtype"], self.domain.counting))
            case "ndim":
                return cast(apply("ndim", self.typed(given["x"])), WEAK)
            case "len":
                return cast(apply("dim", self.typed(given["x"]), axis=0), WEAK)
            case "fits":
                return apply("fits", self.typed(given["x"]), self.typed(given["y"]))
        return None

    def _structure(self, name: str, given: dict[str, Node]) -> Term:
        if name == "dot":
            return self._dot(self.term(given["x"]), self.term(given["y"]))
        if name == "ravel":
            return apply("reshape", self.term(given["x"]), -1)
        arrays: list[Term] = []
        sizes: list[Term] = []
        axes = None
        for param in OPS[name].signature:
            node = given[param.name]
            if param.kind in ("array", "arrays"):
                arrays += self._arrays(name, param, node)
            elif param.kind in ("shape", "offsets"):
                sizes += self.sizes(node)
            elif param.kind in ("size", "index"):
                is_default = node.kind == "none" and param.default is not None
                sizes.append(as_term(param.default or 0) if is_default else as_size(self.term(node)))
            elif param.kind == "axes":
                axes = self.axes(node)
            elif node.kind != "none" or param.default is not None:
                axes = (self.axis(node, param.default or 0),)
        return self.operation(name, [*arrays, *sizes], axis=axes)

    def _arrays(self, name: str, param: Parameter, node: Node) -> list[Term]:
        if param.kind == "array":
            is_default = node.kind == "none" and param.default is not None
            return [weak_number(Fraction(param.default or 0)) if is_default else self.term(node)]
        if node.kind != "tuple" or not node.children:
            raise RulewrightError(f"`{name}` takes a list of arrays", f"write `{name}([a, b], axis=0)`", node.place)
        if len(node.children) > limits.SIZE_FORMULA:
            raise RulewrightError(f"`{name}` has over {limits.SIZE_FORMULA} arrays", "split the rule", node.place)
        return [self.term(child) for child in node.children]

    def _dot(self, x: Term, y: Term) -> Term:
        if 0 in (x.rank, y.rank):
            return self.operation("mul", [x, y])
        if not self.draft and (x.rank is None or y.rank not in (1, 2)):
            raise RulewrightError("`dot` differs from `@` at these ranks", "write `@`, or declare the ranks")
        return self.operation("matmul", [x, y])


def _is_element(node: Node) -> bool:
    """Whether this is a subscript inside a formula that has only positions. `shape(x)[0]` is not."""
    if node.kind != "subscript" or node.depth is None:
        return False
    base, *items = node.children
    is_shape = base.kind == "call" and base.text == "shape"
    return not is_shape and not any(item.kind in ("none", "ellipsis", "range") for item in items)


def _check_precedence(node: Node) -> None:
    """In `x > 0 & x < 1` the `&` binds first. That is the likely cause when such a chain cannot be typed."""
    for middle in node.children[1:-1] if node.kind == "chain" else ():
        if middle.kind == "call" and middle.text in ("and", "or") and any(x.kind == "number" for x in middle.children):
            problem = f"`{OPS[middle.text].symbol}` binds more tightly than a comparison"
            raise RulewrightError(problem, f"write `{middle.text}`, or bracket each comparison", middle.place)


def _check_unbounded(test: Term, *written: Node) -> None:
    """Arithmetic on a bool has the domain's type, and a condition on sizes alone must not wrap or round."""
    dtype = test.args[0].dtype if test.args else BOOL
    if not (dtype.is_word or dtype.is_float):
        return
    nodes = walk(test, stop=lambda node: node.op in shapes.SIZE_LEAVES)
    leaves = {node.op for node in nodes if node.op in shapes.SIZE_LEAVES or node.op == "var" or node.shape}
    is_asked_for = any(node.kind == "call" and node.text == "cast" for root in written for node in root.walk())
    counts = any(node.op == "cast" and node.args[0].dtype is BOOL for node in nodes)
    if counts and leaves - {"literal"} and leaves <= {*shapes.SIZE_LEAVES} and not is_asked_for:
        problem = f"arithmetic on a comparison would make this condition on sizes use {dtype}"
        raise RulewrightError(problem, "choose with `where`, as in `where(n > 0, n, 0)`", written[0].place)


def _is_always_formed(term: Term) -> bool:
    """Whether a term is plainly well-formed at every size, so that leaving it out drops no condition."""
    return not term.args or (all(leaf.rank is not None for leaf in variables(term)) and not requirements(term))


def _under_signs(node: Node) -> Node:
    while node.kind == "call" and node.text == "neg":
        [node] = node.children
    return node


def _is_no_axis(term: Term) -> bool:
    return term.op == "literal" and term.value % 1 != 0


def _is_nan(term: Term) -> bool:
    return isinstance(term.value, float) and math.isnan(term.value)


def _joined(op: str, parts: Sequence[Term]) -> Term:
    return reduce(lambda a, b: apply(op, a, b), parts)


def _passed(arg: Term, param: Term) -> Term:
    arg = cast(arg, param.dtype) if arg.dtype is BOOL else settle(arg, param.dtype)
    if arg.dtype is not param.dtype:
        raise RulewrightError(f"`{param.name}` is declared {param.dtype} but is given {arg.dtype}", "cast the argument")
    return arg
