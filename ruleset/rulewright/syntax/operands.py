"""The parts of a statement that are typed already, read as whatever their place needs: an array, a size, an axis."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from rulewright.errors import RulewrightError
from rulewright.ir import shapes, vectors
from rulewright.ir.dtypes import AXIS_SET, BOOL, FLAGS, INDICES, INTEGER, PERMUTATION, REAL, DType, dtype_named
from rulewright.ir.sizes import Condition, as_term, both
from rulewright.ir.term import Attrs, Dim, Term, literal, variables
from rulewright.ops import OPS
from rulewright.ops.build import NONE, apply, make, requirements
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

# What each type of vector is called, and what can be done with it.
_VECTORS = {
    INDICES: ("a vector", "take one entry, as in `v[a]`, or use it as a shape, or in `slice_each` or `pad_each`"),
    PERMUTATION: ("a permutation", "take one of its axes, as in `p[a]`, or write `transpose(x, p)`"),
    AXIS_SET: ("a set of axes", "pass it as `axis=` to a reduction or to `flip`; for one axis declare `a: axis`"),
    FLAGS: ("a comparison of vectors", "put it in the guard, or in `all`, `any`, or a `where` between vectors"),
}


class ShapeOf(NamedTuple):
    array: Term


@dataclass
class Operands:
    """A `draft` is made before ranks are assumed, so it lets through what only a known rank can decide."""

    domain: DType
    draft: bool = False
    # Whether the statement has a variable for axes, or an operator that takes a vector.
    has_vectors: bool = False
    values: dict[Node, Term | ShapeOf] = field(default_factory=dict)
    magnitudes: Magnitudes = field(default_factory=Magnitudes)

    def term(self, node: Node) -> Term:
        value = self.values.get(node)
        if isinstance(value, Term) and vectors.is_vector(value):
            raise refusal(value, "an array or a number", node)
        if not isinstance(value, Term):
            remedy = (
                "compare it with another shape, or take one size as in `shape(x)[0]`" if value else "write an array"
            )
            raise RulewrightError(f"a {'shape' if value else node.kind} is not a value here", remedy, node.place)
        return value

    def is_vector(self, node: Node) -> bool:
        """Whether this has an entry for each axis, or is a set of axes. A written tuple does not count."""
        value = self.values.get(node)
        return isinstance(value, ShapeOf) or (value is not None and vectors.is_vector(value))

    def vector(self, node: Node) -> Term:
        """A vector, a shape or a written tuple, as a term."""
        if node.kind == "tuple":
            return make("vector", tuple(as_size(self.term(item)) for item in node.children), Attrs(dtype=INDICES))
        value = self.values[node]
        return make("shape_of", (value.array,), Attrs(dtype=INDICES)) if isinstance(value, ShapeOf) else value

    def typed(self, node: Node) -> Term:
        return settle(self.term(node), self.domain, self.domain.counting)

    def size(self, node: Node) -> Term:
        try:
            return NONE if node.kind == "none" else as_size(self.term(node))
        except RulewrightError as error:
            raise error.at(node.place) from None

    def sizes(self, node: Node) -> list[Term]:
        """The sizes of a shape, or else one vector that has them all."""
        value = self.values.get(node)
        if not self.is_vector(node):
            return [as_size(self.term(item)) for item in (node.children if node.kind == "tuple" else [node])]
        if not isinstance(value, ShapeOf) or not self._can_list(value.array):
            vector = self.vector(node)
            if vector.dtype not in (INDICES, PERMUTATION) or not vectors.has_length(vector):
                raise refusal(vector, "a shape", node)
            return [vector]
        array = value.array
        # The sizes of a computed array are asked of it, so that it still has to be well-formed.
        return [
            apply("dim", array, axis=at) if array.args else as_term(array.shape[at]) for at in range(array.rank or 0)
        ]

    def _can_list(self, array: Term) -> bool:
        """Whether the sizes of an array say all that its shape does. A scalar that may be ill-formed has none."""
        if self.draft and not self.has_vectors:
            return True
        return array.rank is not None and (array.rank > 0 or _is_always_formed(array))

    def axes(self, node: Node) -> tuple[Dim, ...] | None:
        """Each item is a number, a term for one axis, a set of axes or a permutation."""
        if node.kind == "none":
            return None
        value = self.values.get(node)
        if isinstance(value, ShapeOf):
            return tuple(_axis(size, node) for size in self.sizes(node))
        items = node.children if node.kind == "tuple" else [node]
        return tuple(_axis(self.vector(item) if self.is_vector(item) else self._number(item), node) for item in items)

    def _number(self, node: Node) -> Term:
        term = self.term(node)
        if term.op == "var":
            remedy = f"declare `{term.name}: axis`, or `{term.name}: axes` for a set, or `{term.name}: permutation`"
            raise RulewrightError(f"the array `{term.name}` is used as an axis", remedy, node.place)
        return as_size(term)

    def axis(self, node: Node, default: int) -> Dim:
        given = (default,) if node.is_left_out else self.axes(node)
        if given is None or len(given) != 1:
            raise RulewrightError("this takes exactly one axis", "write it as in `axis=0`", node.place)
        if isinstance(given[0], Term) and vectors.is_vector(given[0]):
            raise refusal(given[0], "one axis", node)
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


def refusal(vector: Term, wanted: str, node: Node) -> RulewrightError:
    """The error for a vector that stands where something else is wanted."""
    what, remedy = _VECTORS[vector.dtype]
    return RulewrightError(f"{what} stands where {wanted} is expected", remedy, node.place)


def is_axis(size: Term) -> bool:
    """Whether a size is a number once the ranks, axes and permutations are known."""
    leaves = [node for node in shapes.size_nodes(size) if node.op in shapes.SIZE_LEAVES]
    return all(
        leaf.op in ("axis", "ndim", "length") or (leaf.op == "entry" and leaf.args[0].dtype is PERMUTATION)
        for leaf in leaves
    )


def _axis(given: Term, node: Node) -> Dim:
    if vectors.is_vector(given):
        if given.dtype not in (AXIS_SET, PERMUTATION):
            raise refusal(given, "an axis", node)
        return given
    conditions: list[Condition] = []
    number = shapes.read_size(given, lambda condition, _: conditions.append(condition))
    # Only the number is kept, so its formula may not fail at any size, as `n // n` and `ndim(x[0])` do.
    if isinstance(number, int) and both(*conditions) is True and _is_always_formed(given):
        return number
    if not is_axis(given) or both(*conditions) is False:
        raise RulewrightError(
            "an axis must be a whole number", "write it as in `axis=0`, or declare `a: axis`", node.place
        )
    return given


def check_unbounded(test: Term, *written: Node) -> None:
    """Arithmetic on a bool has the domain's type, and a condition on sizes alone must not wrap or round."""
    dtype = test.args[0].dtype if test.args else BOOL
    if not (dtype.is_word or dtype.is_float):
        return
    nodes = shapes.size_nodes(test)
    leaves = {node.op for node in nodes if node.op in shapes.SIZE_LEAVES or node.op == "var" or node.shape}
    is_asked_for = any(node.kind == "call" and node.text == "cast" for root in written for node in root.walk())
    counts = any(node.op == "cast" and node.args[0].dtype is BOOL for node in nodes)
    if counts and leaves - {"literal"} and leaves <= {*shapes.SIZE_LEAVES} and not is_asked_for:
        problem = f"arithmetic on a comparison would make this condition on sizes use {dtype}"
        raise RulewrightError(problem, "choose with `where`, as in `where(n > 0, n, 0)`", written[0].place)


def _is_always_formed(term: Term) -> bool:
    """Whether a term is plainly well-formed at every size, so that leaving it out drops no condition."""
    if vectors.is_generic(term):
        return False
    return not term.args or (all(leaf.rank is not None for leaf in variables(term)) and not requirements(term))
