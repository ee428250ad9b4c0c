"""The terms of `fromfunction`, of generators, and of the subscripts inside them."""

from __future__ import annotations

from collections.abc import Sequence

from rulewright import limits
from rulewright.errors import RulewrightError
from rulewright.ir import sizes
from rulewright.ir.dtypes import BOOL, INTEGER
from rulewright.ir.formula import Formula, bound_name, is_counter, level_of
from rulewright.ir.shapes import SIZE_LEAVES, size_nodes
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Attrs, Term, tree_size, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import apply, make, var
from rulewright.syntax.signatures import written_name
from rulewright.syntax.weak import multiplied_out, settle


def bound_levels(*terms: Term) -> set[int]:
    return {level_of(node) for node in walk(*terms) if is_counter(node)}


def as_position(term: Term) -> Term:
    """A subscript, or an end of a range. It may be an element of an array, of any integer type."""
    term = settle(term, INTEGER)
    if term.dtype is not INTEGER and not variables(term):
        problem = f"this position would be computed in {term.dtype}"
        raise RulewrightError(problem, "use whole numbers, and choose with `where`, as in `where(i > 0, i, 0)`")
    if not term.dtype.is_integral:
        raise RulewrightError(f"a position cannot be {term.dtype}", "declare its array, as in `p[n]: integer`")
    return term


def lazily(joint: str, a: Term, b: Term) -> Term:
    """Python's `and` or `or`: where the first condition decides, the second may be undefined."""
    if a.dtype is not BOOL or b.dtype is not BOOL:
        raise RulewrightError(f"`{joint}` combines conditions", "compare the value, as in `j % 2 != 0`")
    return apply("where", a, b, as_term(False)) if joint == "and" else apply("where", a, as_term(True), b)


def scalar_part(part: Term, depth: int) -> Term:
    """An element or a generator inside `depth` bound names. One that uses none of them is a formula of its own."""
    if any(level < depth for level in bound_levels(part)):
        return part
    return tabulated(part, depth, ())


def check_on_elements(call: Term) -> None:
    """Refuse a call on single elements that asks more of its arguments than its body does."""
    function = call.function
    takes_scalars = all(param.op == "var" and all(map(sizes.is_run, param.shape)) for param in function.params)
    uses_all = set(function.params) <= set(walk(function.body))
    if call.flaw or function.condition or not (takes_scalars and uses_all and _is_on_elements(function.body)):
        raise _not_scalar(function.name)


def _is_on_elements(body: Term) -> bool:
    return all(
        _is_on_elements(node.function.body) if node.op == "call" else OPS[node.op].family in ("leaf", "elementwise")
        for node in walk(body)
    )


def _not_scalar(name: str) -> RulewrightError:
    remedy = "use elementwise operators, whole subscripts such as `A[i, j]`, and generators"
    return RulewrightError(f"`{name}` cannot depend on the position inside a formula", remedy)


def tabulated(body: Term, depth: int, shape: Sequence[Term]) -> Term:
    """The `fromfunction` node with this element, which binds the names from level `depth` on.

    One that is made of literals, sizes and bound names alone is weak, as they are.
    """
    body = multiplied_out(body)
    closing = _Closing(body, depth)
    closed = closing.part(body, 0)
    if tree_size(closed) > limits.DEFINITION_NODES:
        raise RulewrightError(f"the formula has over {limits.DEFINITION_NODES} nodes", "make it smaller")
    operands = sorted(closing.params.items(), key=lambda item: item[1].op != "var")
    formula = Formula(tuple(param for _, param in operands), closed)
    return make("fromfunction", (*(operand for (operand, _), _ in operands), *shape), Attrs(data=formula))


class _Closing:
    """Puts a param in place of each array, scalar and size that does not depend on the position."""

    def __init__(self, body: Term, depth: int) -> None:
        self.depth = depth
        self.params: dict[tuple[Term, int | None], Term] = {}
        self._done: dict[Term, Term] = {}
        self._varying: set[Term] = set()
        for node in walk(body):
            is_own = (is_counter(node) and level_of(node) >= depth) or OPS[node.op].family == "inner"
            if is_own or not self._varying.isdisjoint(node.args):
                self._varying.add(node)

    def part(self, node: Term, nesting: int) -> Term:
        if nesting > limits.NESTING:
            raise RulewrightError(f"the formula is over {limits.NESTING} operators deep", "make it smaller")
        if node not in self._done:
            self._done[node] = self._closed(node, nesting + 1)
        return self._done[node]

    def _closed(self, node: Term, nesting: int) -> Term:
        if node not in self._varying:
            if node.op in SIZE_LEAVES:
                return self._param(node, None)
            if not _is_arithmetic_on_sizes(node):
                return self._param(node, 0)
        if not node.args:
            return bound_name(level_of(node) - self.depth) if is_counter(node) else node
        if OPS[node.op].family not in ("elementwise", "inner"):
            op = node.operator
            raise _not_scalar(OPS[op].symbol or written_name(op))
        if node.op == "element":
            if node.args[0] in self._varying:
                raise _not_scalar("an array")
            array = self._param(node.args[0], len(node.args) - 1)
            return make("element", (array, *(self.part(i, nesting) for i in node.args[1:])))
        attrs = node.attrs
        if isinstance(attrs.data, int):
            attrs = attrs._replace(data=attrs.data - self.depth)
        return make(node.op, tuple(self.part(arg, nesting) for arg in node.args), attrs)

    def _param(self, operand: Term, rank: int | None) -> Term:
        """The param for an array that is used at this rank, or with no rank for a size."""
        if rank is not None and operand.rank not in (None, rank):
            problem = f"an array of rank {operand.rank} has {rank} subscripts here"
            raise RulewrightError(problem, "a formula is about single elements: write one for each axis")
        name = f"#{len(self.params)}"
        dims = [f"{name}.{axis}" for axis in range(rank or 0)]
        return self.params.setdefault(
            (operand, rank), sizes.index(name) if rank is None else var(name, operand.dtype, dims)
        )


def _is_arithmetic_on_sizes(term: Term) -> bool:
    nodes = size_nodes(term)
    return all(node.op in ("literal", *SIZE_LEAVES) or OPS[node.op].family == "elementwise" for node in nodes)
