"""Rules that see arrays of any rank only as their elements in row-major order.

Then each such array can be a vector, with one length for each shape that the rule writes. The sides must be written
with the same shape. Whatever else the left side computes is taken for a variable.
"""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from itertools import count

from rulewright.ir import shapes, sizes
from rulewright.ir.term import Term, variables, walk
from rulewright.ir.vectors import INDICES, base_parts, has_length
from rulewright.ops import OPS
from rulewright.ops.build import NONE, apply, make, operand_under, rebuild, requirements, var
from rulewright.rules.rule import conjunction, conjuncts, tested
from rulewright_verify.prove.axes.nodes import Node, is_closed
from rulewright_verify.prove.goals import Goals
from rulewright_verify.prove.logic import TRUE, TooHardError
from rulewright_verify.prove.problem import Problem

# They keep each element once, and the first two keep the shape too.
_REORDERING = ("flip", "roll", "reshape", "transpose", "swapaxes", "moveaxis")


class _Flattening:
    """`length` has, for each term of unknown rank, the name that stands for its shape as well as for its length.

    `wanted` makes well-formed those arrays of the right side of which only the shape is used.
    """

    def __init__(self, problem: Problem) -> None:
        self.given = set(walk(problem.left, problem.guard))
        self.has_stand_ins = False
        self.wanted: list[Term] = []
        self._numbers = count()
        self.length: dict[Term, Term] = {}
        self._flat: dict[Term, Term] = {}
        self._names: dict[Hashable, Term] = {}
        self._shapes = {node.args[-2] for node in self.given if _has_vector_shape(node)}
        for test in map(tested, conjuncts(problem.guard)):
            keys = [*map(_written_shape, test.args)] if test.op in ("same_shape", "same_vector") else [None]
            if None not in keys:
                old, new = map(self._name, keys)
                self._names = {key: new if name is old else name for key, name in self._names.items()}

    def _name(self, key: Hashable) -> Term:
        return self._names.setdefault(key, sizes.size(f"#elements {len(self._names)}"))

    def flat(self, term: Term) -> Term:
        if term not in self._flat:
            try:
                self._flat[term] = self._followed(term)
            except TooHardError:
                self._flat[term] = self._stand_in(term)
        return self._flat[term]

    def _stand_in(self, term: Term) -> Term:
        if term not in self.given or term.rank or term.flaw:
            raise TooHardError
        name = f"#term {next(self._numbers)}"
        if term.op in shapes.SIZE_LEAVES:
            return sizes.index(name)
        self.has_stand_ins = True
        if Node.of(term).op in _REORDERING[:2] and self.flat(term.args[0]) and term.args[0] in self.length:
            return self._vector(term, name, self.length[term.args[0]])
        return var(name, term.dtype, ()) if term.rank == 0 else self._vector(term, name, self._name(term))

    def _vector(self, term: Term, name: str, length: Term) -> Term:
        self.length[term] = length
        return var(name, term.dtype, [length])

    def _length_of(self, shape: Term) -> Term:
        if shape.op == "shape_of" and self.flat(shape.args[0]) and shape.args[0] in self.length:
            self.wanted += [] if shape.args[0] in self.given else requirements(self.flat(shape.args[0]))
            return self.length[shape.args[0]]
        # Only the left side vouches that a vector has no negative entry.
        if shape not in self._shapes or shape.op == "shape_of" or not has_length(shape):
            raise TooHardError
        return self._name(shape)

    def _in_any_order(self, array: Term) -> Term:
        while array in self.given and Node.of(array).op in _REORDERING and array.args[0].rank is None:
            array = array.args[0]
        return array

    def _followed(self, term: Term) -> Term:
        if is_closed(term):
            return term
        if term.op == "var":
            return self._vector(term, term.name, self._name(term.shape))
        if term.op == "folded" and term.name == "mul":
            return self._length_of(term.args[0])
        if _has_vector_shape(term):
            op, (x, shape), attrs, _ = base_parts(term)
            if op == "broadcast_to" and x.rank != 0:
                raise TooHardError
            operand, self.length[term] = self.flat(x), self._length_of(shape)
            return make(op, (operand, self.length[term]), attrs)
        if term in self.given and (source := _without_unit_axes(term)):
            self.given.add(source)
            operand, self.length[term] = self.flat(source), self._name(term)
            return apply("reshape", operand, self.length[term])
        if OPS[term.op].family == "generic":
            raise TooHardError
        if _forgets_shape(term) and OPS[term.op].ignores_order and not term.args[0].dtype.is_float:
            term = rebuild(term, [self._in_any_order(term.args[0]), *term.args[1:]])
        operands = [operand_under(term, arg, self.flat(arg)) for arg in term.args]
        lengths = {self.length[arg] for arg in term.args if arg in self.length}
        if lengths and _keeps_shape(term):
            if len(lengths) > 1 or any(arg.rank != 0 and arg not in self.length for arg in term.args):
                raise TooHardError
            self.length[term] = lengths.pop()
        elif lengths and not _forgets_shape(term):
            raise TooHardError
        return rebuild(term, operands)


def _written_shape(term: Term) -> Hashable:
    inner = term.args[0] if term.op == "shape_of" else term
    if inner.op == "var" and inner.rank is None:
        return inner.shape
    return term if term.op == "indices" else None


def _has_vector_shape(node: Term) -> bool:
    is_shaped = node.op == "schema" and node.name in ("reshape", "broadcast_to") and len(node.args) == 3
    return is_shaped and node.args[1].dtype is INDICES and node.args[2] is NONE


def _without_unit_axes(term: Term) -> Term | None:
    """An array that differs from this one only in axes of size 1, and is well-formed if this one is."""
    node = Node.of(term)
    if term.rank is None and node.op in ("squeeze", "expand_dims"):
        return node.args[0]
    if term.rank is None and OPS[node.op].family == "reduction" and node.attrs.keepdims and not term.dtype.is_float:
        return make(term.op, term.args, term.attrs._replace(keepdims=False))
    return None


def _keeps_shape(node: Term) -> bool:
    return OPS[node.op].family == "elementwise" or (node.op in ("flip", "roll") and node.attrs.axis is None)


def _forgets_shape(node: Term) -> bool:
    record = OPS[node.op]
    is_whole = record.family == "reduction" and node.attrs.axis is None and not node.attrs.keepdims
    # The order of a float sum may depend on the shape.
    is_flat = record.ignores_order or node.op in ("argmax", "argmin")
    return node.op == "reshape" or (is_whole and is_flat and not (record.accumulates and node.dtype.is_float))


def holds_when_flat(problem: Problem, goals: Goals) -> bool:
    flattening, kept = _Flattening(problem), []
    with suppress(TooHardError):
        left, right = flattening.flat(problem.left), flattening.flat(problem.right)
        if flattening.length.get(problem.left) is not flattening.length.get(problem.right):
            return False
        goals = goals.afresh(flattening.has_stand_ins)
        for test in map(tested, conjuncts(problem.guard)):
            with suppress(TooHardError):
                kept.append(apply("all", flattening.flat(test)))
        guard = conjunction(kept) or TRUE
        flat = Problem(left, right, guard, tuple(variables(left, right, guard)), ())
        if not (goals.shapes(flat, also=flattening.wanted) or goals.values(flat)):
            goals.search.steps.append("only the order of the elements matters, so each array is taken as a vector")
            return True
    return False
