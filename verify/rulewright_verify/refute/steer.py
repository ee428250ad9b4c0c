"""Changing a sample's elements until a condition holds, by working back from the condition to the variables.

This is a heuristic, and may fail or overshoot. Whoever uses the sample evaluates the condition again.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from random import Random
from typing import Any

import numpy as np

from rulewright.errors import IllFormedError
from rulewright.ir.dtypes import BOOL, DType
from rulewright.ir.numbers import Number
from rulewright.ir.term import Term, variables
from rulewright.ops import OPS
from rulewright.ops.build import array_count
from rulewright.ops.traits import is_elementwise
from rulewright_verify.reference import Array, Element, TooLargeError, approximate, array_of, evaluate
from rulewright_verify.refute.values import Draw, as_element, spacing
from rulewright_verify.sample import Sample

Index = tuple[int, ...]
_OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
_MIRROR = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
# Setting one element may undo another, so a condition is gone over several times.
_PASSES = 6
# How many operators deep a target is followed, which bounds the recursion.
_DEPTH = 40
# Larger arrays are left alone, since steering works one element at a time.
_ELEMENTS = 20_000


class Steering:
    """Edits the arrays of one sample in place. `source` gives fresh elements where no inverse is known."""

    def __init__(self, sample: Sample, rng: Random, source: Callable[[DType], Draw]) -> None:
        self.sample, self.rng, self.source = sample, rng, source
        self.known: dict[Term, Array] = {}
        self.changed = False

    def satisfy(self, condition: Term, passes: int = _PASSES) -> None:
        """Try to make a rank-0 condition true."""
        for _ in range(passes):
            self.known, self.changed = {}, False
            try:
                evaluate(condition, self.sample.inputs, self.sample.sizes, self.known)
            except (IllFormedError, TooLargeError):
                return
            if all(value.size <= _ELEMENTS for value in self.known.values()):
                self._want(condition, (), True, 0)
            if not self.changed:
                return

    def _at(self, node: Term, index: Index) -> Index:
        """The element of `node` that broadcasting puts at `index`."""
        shape = self.known[node].shape
        return tuple(at if size > 1 else 0 for at, size in zip(index[len(index) - len(shape) :], shape, strict=True))

    def _get(self, node: Term, index: Index) -> Element:
        return self.known[node][self._at(node, index)]

    def _everywhere(self, node: Term) -> list[Index]:
        return list(np.ndindex(self.known[node].shape))

    def _want(self, node: Term, index: Index, truth: bool, depth: int) -> None:
        if self._get(node, index) is truth or depth > _DEPTH:
            return
        index = self._at(node, index)
        if node.op == "not":
            self._want(node.args[0], index, not truth, depth + 1)
        elif node.op in ("and", "or"):
            open_parts = [arg for arg in node.args if variables(arg)] or list(node.args)
            for arg in node.args if (node.op == "and") == truth else [self.rng.choice(open_parts)]:
                self._want(arg, index, truth, depth + (arg.op != node.op))
        elif node.op in ("all", "any"):
            places = self._everywhere(node.args[0])
            for place in places if (node.op == "all") == truth else self.rng.sample(places, len(places))[:1]:
                self._want(node.args[0], place, truth, depth + 1)
        elif node.op in _OPPOSITE:
            self._compare(node, index, node.op if truth else _OPPOSITE[node.op])
        elif node.op == "var":
            self._assign(node, index, truth, depth)
        elif OPS[node.op].family != "query":
            self._shake(node, index)

    def _compare(self, node: Term, index: Index, relation: str) -> None:
        moved, other = node.args
        rank = [(arg.op == "var", bool(variables(arg)), self.known[arg].size, self.rng.random()) for arg in node.args]
        if rank[1] > rank[0]:
            moved, other, relation = other, moved, _MIRROR[relation]
        bound = _number(self._get(other, index))
        if bound is None:
            self._shake(other, index)
        elif moved.op in ("min", "max") and self.known[moved.args[0]].size:
            places = self._everywhere(moved.args[0])
            every = (relation in ("gt", "ge")) == (moved.op == "min") or relation == "eq"
            for place in places if every else [self.rng.choice(places)]:
                now = _number(self._get(moved.args[0], place))
                if now is None or not getattr(operator, relation)(now, bound):
                    self._assign(moved.args[0], place, self._target(bound, relation, moved.dtype), 0)
        else:
            self._assign(moved, index, self._target(bound, relation, moved.dtype), 0)

    def _target(self, bound: Number, relation: str, dtype: DType) -> Number:
        """A value in that relation to the bound; often the closest one, since rules break at the edges of guards."""
        if dtype is BOOL:
            return {"eq": bound, "ne": not bound}.get(relation, relation in ("gt", "ge"))
        if relation == "eq":
            return bound
        gap: Any = abs(self.source(dtype)())
        if self.rng.random() < 0.25 or not 0 < gap < math.inf:
            gap = 0 if relation in ("le", "ge") else spacing(bound, dtype)
        elif bound and not dtype.is_integral and self.rng.random() < 0.5:
            gap = max(bound, -bound) * self.rng.randint(1, 7) / 8
        downward = relation in ("lt", "le") or (relation == "ne" and self.rng.random() < 0.5)
        target: Number = bound - gap if downward else bound + gap
        return min(max(target, dtype.lowest), dtype.highest) if dtype.is_word else target

    def _assign(self, node: Term, index: Index, target: Number, depth: int) -> None:
        index = self._at(node, index)
        if node.op == "var":
            if node.dtype.is_float and target == 0 and self.rng.random() < 0.4:
                target = -0.0
            self.sample.inputs[node.name][index] = as_element(target, node.dtype)
            self.changed = True
        elif node.op == "nnz" and not index:
            self._set_count(node.args[0], target, depth)
        elif depth < _DEPTH and (step := self._invert(node, index, as_element(target, node.dtype))):
            self._assign(*step, depth + 1)
        else:
            self._shake(node, index)

    def _set_count(self, operand: Term, count: Number, depth: int) -> None:
        places = self._everywhere(operand)
        for at, place in enumerate(self.rng.sample(places, len(places))):
            if at >= count:
                self._assign(operand, place, 0, depth + 1)
            elif self._get(operand, place) == 0:
                self._assign(operand, place, self.rng.choice((1, 2, -1, 3)), depth + 1)

    def _invert(self, node: Term, index: Index, target: Number) -> tuple[Term, Index, Number] | None:
        """An operand, an element of it, and the value there that gives `node` the target."""
        free = [at for at, arg in enumerate(node.args) if variables(arg)]
        if not free:
            return None
        side = self.rng.choice([at for at in free if node.args[at].op == "var"] or free)
        operand = node.args[side]
        if node.op in ("neg", "abs", "cast", "relu", "floor", "ceil", "round", "sqrt"):
            sign = -1 if node.op == "neg" or (node.op == "abs" and self.rng.random() < 0.5) else 1
            return operand, index, target * target if node.op == "sqrt" else sign * target
        if OPS[node.op].moves and OPS[node.op].family == "structure" and array_count(node) == 1 and side == 0:
            return operand, self._origin(node, index), target
        if node.op in ("sum", "mean") and not index and self.known[operand].size:
            place = self.rng.choice(self._everywhere(operand))
            now, part = _number(self._get(node, ())), _number(self._get(operand, place))
            scale = self.known[operand].size if node.op == "mean" else 1
            return None if now is None or part is None else (operand, place, part + (target - now) * scale)
        if OPS[node.op].family != "elementwise" or len(node.args) != 2 or node.dtype is BOOL:
            return None
        other = _number(self._get(node.args[1 - side], index))
        value = None if other is None else _solve(node.op, side, other, target, node.dtype, self.rng)
        return None if value is None else (operand, index, value)

    def _origin(self, node: Term, index: Index) -> Index:
        """Where an operator that only moves elements took this one from."""
        labels = array_of(self._everywhere(node.args[0]), self.known[node.args[0]].shape)
        moved = evaluate(node, {}, known={**{arg: self.known[arg] for arg in node.args}, node.args[0]: labels})
        return tuple(moved[index])

    def _shake(self, node: Term, index: Index) -> None:
        """Draw again what feeds one element of `node`."""
        leaves = variables(node)
        if not leaves:
            return
        leaf = self.rng.choice(leaves)
        draw = self.source(leaf.dtype)
        local = is_elementwise(node)
        for place in [self._at(leaf, self._at(node, index))] if local else self._everywhere(leaf):
            self.sample.inputs[leaf.name][place] = draw()
        self.changed = True


def _number(element: Element) -> Number | None:
    """A finite number close to an element."""
    if isinstance(element, int | Fraction):
        return element
    value = approximate(element)
    if not math.isfinite(value):
        return None
    return value if isinstance(element, float) else Fraction(value).limit_denominator(1000)


def _solve(op: str, side: int, other: Number, target: Number, dtype: DType, rng: Random) -> Number | None:
    """The operand on `side` for which a binary operator gives the target."""
    if op == "add":
        return target - other
    if op == "sub":
        return other - target if side else target + other
    if op in ("minimum", "maximum", "and", "or"):
        return target
    if op == "xor":
        return int(target) ^ int(other)
    if op == "mul" and dtype.is_word and other % 2:
        return target * pow(int(other), -1, 1 << dtype.bits)
    if op == "mul" and other:
        return target // other if dtype.is_integral else target / other
    if op in ("div", "floordiv", "tdiv") and not side:
        return target * other
    if op == "div" and target:
        return other / target
    if op in ("mod", "tmod") and not side:
        return target + other * rng.randint(-3, 3)
    return None
