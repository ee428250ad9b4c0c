"""The parts of a statement that are typed already, read as whatever their place needs: an array, a size, an axis."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from rulewright.errors import RulewrightError
from rulewright.ir import shapes
from rulewright.ir.dtypes import BOOL, INTEGER, REAL, DType, dtype_named
from rulewright.ir.sizes import Condition, as_term, both
from rulewright.ir.term import Term, literal, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import NONE, apply, requirements
from rulewright.syntax.conversions import before_conversion
from rulewright.syntax.magnitude import Magnitudes
from rulewright.syntax.tree import Node
from rulewright.syntax.weak import (
    as_size,
    is_complemented,
    mentions_size,
    settle,
    unify,
)


class ShapeOf(NamedTuple):
    array: Term


@dataclass
class Operands:
    """A `draft` is made before ranks are assumed, so it lets through what only a known rank can decide."""

    domain: DType
    draft: bool = False
    values: dict[Node, Term | ShapeOf] = field(default_factory=dict)
    magnitudes: Magnitudes = field(default_factory=Magnitudes)

    def term(self, node: Node) -> Term:
        value = self.values.get(node)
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
        value = self.values.get(node)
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
        term = before_conversion(term, node, BOOL, self.domain.counting, self.magnitudes)
        if term.dtype is not BOOL:
            term = apply("ne", term, literal(0, term.dtype))
            check_unbounded(term, node)
        return term

    def filled(self, shape: Node, value: Term) -> Term:
        return apply("broadcast_to", value, *self.sizes(shape))


def check_unbounded(test: Term, *written: Node) -> None:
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
