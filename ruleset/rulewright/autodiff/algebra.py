"""The arithmetic that derivatives are built with, and in which zeros and ones are pruned.

A term is read as `broadcast(scale * where(masks, core, 0))`. Products and sums move the three outer parts outward, so
a zero removes its branch, a one or a broadcast is never multiplied in, constants meet and fold, and what `where` has
set to zero stays zero whatever it is multiplied by. identities.rules states each of these steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, reduce
from typing import Any, NamedTuple

from rulewright.ir.dtypes import BOOL, DType
from rulewright.ir.term import Attrs, Shape, Term, literal, walk
from rulewright.ops import OPS, build
from rulewright.ops.build import apply
from rulewright.ops.formulas import realised
from rulewright.ops.labelled import Builder, broadcast
from rulewright.ops.notation import Operand
from rulewright.rewrite import graph
from rulewright.rules.parse import parse_expression

_FOLDED = frozenset({"add", "sub", "mul", "eq", "ne"})
_EXACT_VALUES = {("exp", 0): 1, ("log", 1): 0}


class _Parts(NamedTuple):
    scale: Any
    masks: tuple[Term, ...]
    core: Term | None
    """None stands for 1."""


def constant(term: Term) -> Any:
    """The finite number that fills `term`, or None."""
    fill = graph.uniform(term)
    if fill is None or (isinstance(fill.value, float) and not math.isfinite(fill.value)):
        return None
    return fill.value


@cache
def _parsed(text: str) -> Term:
    return parse_expression(text).term


def is_zero(term: Term) -> bool:
    return bool(constant(term) == 0)


def is_pattern(mask: Term) -> bool:
    """Whether a mask is `W != 0`, under which a sparse W is computed at its non-zeros alone."""
    return mask.op == "ne" and is_zero(mask.args[1])


def opposite(mask: Term) -> Term:
    return mask.args[0] if mask.op == "not" else apply("not", mask)


def every(masks: Iterable[Term]) -> Term:
    return reduce(lambda a, b: apply("and", a, b), masks)


def joint_shape(*shapes: Shape) -> Shape:
    """The shape that these broadcast to. Sizes that are not the number 1 are taken to be equal."""
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(next((dim for dim in column if dim != 1), 1) for column in columns)


def uniform(value: Any, dtype: DType, shape: Shape = ()) -> Term:
    return broadcast(literal(value, dtype), shape)


def zeros_like(term: Term) -> Term:
    return uniform(0, term.dtype, term.shape)


def _in_range(scale: Any, dtype: DType) -> bool:
    """Whether a folded constant keeps its precision in this type."""
    return not dtype.is_float or 2.0 ** (1 - dtype.max_exponent) <= abs(scale) <= 2.0**dtype.max_exponent


def _inverse(number: Any) -> Any:
    return 1 / number if isinstance(number, float) else 1 / Fraction(number)


def _outermost(term: Term, masks_too: bool) -> _Parts | None:
    """The constant factor or the mask that is applied last, with what it is applied to."""
    if (value := constant(term)) is not None:
        return _Parts(value, (), None)
    if term.op in ("broadcast_to", "neg"):
        return _Parts(-1 if term.op == "neg" else 1, (), term.args[0])
    if term.op == "where" and masks_too:
        mask, taken, other = term.args
        if is_zero(other):
            return _Parts(1, (mask,), taken)
        return _Parts(1, (opposite(mask),), other) if is_zero(taken) else None
    if term.op not in ("mul", "div"):
        return None
    left, right = term.args
    first, second = constant(left), constant(right)
    if term.op == "mul" and first is not None:
        return _Parts(first, (), right)
    if term.op == "mul":
        return None if second is None else _Parts(second, (), left)
    if second:
        return _Parts(_inverse(second), (), left)
    return None if first in (None, 1) else _Parts(first, (), apply("div", literal(1, term.dtype), right))


def _split(term: Term, masks_too: bool = True) -> _Parts:
    parts = _Parts(1, (), term)
    while parts.core is not None and (layer := _outermost(parts.core, masks_too)):
        if layer.scale == 0:
            return _Parts(0, (), None)
        if not _in_range(parts.scale * layer.scale, term.dtype):
            break
        parts = _Parts(parts.scale * layer.scale, parts.masks + layer.masks, layer.core)
    return parts


def is_reciprocal(core: Term | None) -> bool:
    return core is not None and core.op == "div" and core.args[0].op == "literal" and core.args[0].value == 1


def _masked(mask: Term, term: Term) -> Term:
    zero = literal(0, term.dtype)
    return apply("where", mask.args[0], zero, term) if mask.op == "not" else apply("where", mask, term, zero)


def _join(parts: _Parts, dtype: DType, shape: Shape | None = None) -> Term:
    scale, masks, core = parts
    if scale == 0 or any(mask.op == "not" and mask.args[0] in masks for mask in masks):
        return uniform(0, dtype, shape or ())
    if core is None:
        scale, core = 1, literal(scale, dtype)
    elif is_reciprocal(core) and not masks:
        scale, core = 1, apply("div", literal(scale, dtype), core.args[1])
    # A sparse pattern goes outermost, so that the other masks are computed only at its non-zeros.
    innermost_first = [*dict.fromkeys(masks)][::-1]
    for mask in sorted(innermost_first, key=is_pattern):
        core = _masked(mask, core)
    if scale != 1:
        core = apply("neg", core) if scale == -1 else apply("mul", literal(scale, dtype), core)
    return core if shape is None else broadcast(core, shape)


def _product(a: Term | None, b: Term | None) -> Term | None:
    if a is None or b is None:
        return a or b
    if is_reciprocal(a) == is_reciprocal(b):
        return apply("mul", a, b)
    return apply("div", b, a.args[1]) if is_reciprocal(a) else apply("div", a, b.args[1])


def _sum(a: _Parts, b: _Parts, dtype: DType) -> _Parts:
    """The sum of two parts that share no mask."""
    if (a.masks, a.core) == (b.masks, b.core) and (a.scale == -b.scale or _in_range(a.scale + b.scale, dtype)):
        return a._replace(scale=a.scale + b.scale)
    if a.scale < 0 < b.scale:
        a, b = b, a
    # A factor that both have comes out, and otherwise just the sign of the first.
    sign = -1 if a.scale < 0 else 1
    common = a.scale if abs(a.scale) == abs(b.scale) else sign
    a, b = (each._replace(scale=each.scale * _inverse(common)) for each in (a, b))
    if a.masks and b.masks and opposite(a.masks[0]) is b.masks[0]:
        a, b = (b, a) if a.masks[0].op == "not" else (a, b)
        branches = (_join(each._replace(masks=each.masks[1:]), dtype) for each in (a, b))
        return _Parts(common, (), apply("where", a.masks[0], *branches))
    second = _join(b._replace(scale=abs(b.scale)), dtype)
    return _Parts(common, (), apply("sub" if b.scale < 0 else "add", _join(a, dtype), second))


@dataclass
class Algebra(Builder):
    """Builds terms. Without `prune` it writes down exactly what it is asked for.

    A derivative that is not `careful` is quicker, and is right wherever it is not NaN: it may multiply a NaN from a
    branch that was not taken by zero. `branched` records whether there was any such branch.

    Within a trace, `kernel(function, operands, shape)` makes the node for a call of a NumPy function. `is_number` picks
    the terms that count as constant numbers at a tie, though their values are given with each call.
    """

    prune: bool = True
    careful: bool = True
    kernel: Callable[[Callable[..., Any], tuple[Any, ...], Shape], Term] | None = None
    is_stored_sparse: Callable[[Term], bool] = lambda term: False
    is_number: Callable[[Term], bool] = lambda term: False
    branched: bool = False

    def is_sparse(self, mask: Term) -> bool:
        """Whether a mask is the pattern of a sparse array."""
        return is_pattern(mask) and self.is_stored_sparse(mask.args[0])

    def make(self, op: str, args: tuple[Term, ...], attrs: Attrs) -> Term:
        """Any operator, pruned as far as its record allows."""
        if OPS[op].family == "elementwise" and op != "cast":
            return self.elementwise(op, *args)
        node = build.make(op, args, attrs)
        if op == "matmul":
            return self.matmul(*args)
        if op == "reshape":
            return self.reshape(args[0], node.shape)
        if op == "broadcast_to":
            return broadcast(args[0], node.shape)
        if OPS[op].linear and all(is_zero(other) for other in args[OPS[op].operands][1:]):
            return self.like(node, args[0])
        return node

    def realise(self, sketch: Operand) -> Term:
        """A term that is written in the notation of the records."""
        return realised(sketch, make=self.make)

    def elementwise(self, op: str, *args: Term) -> Term:
        numbers = [constant(arg) if arg.op == "literal" else None for arg in args]
        if op in _FOLDED and None not in numbers and (on_numbers := OPS[op].on_numbers):
            return literal(on_numbers(*numbers), BOOL if OPS[op].result == "bool" else args[0].dtype)
        if op == "zeros_like":
            return zeros_like(args[0])
        if numbers[0] is not None and (op, numbers[0]) in _EXACT_VALUES:
            return literal(_EXACT_VALUES[op, numbers[0]], args[0].dtype)
        if op in ("add", "sub", "mul", "div", "neg", "pow", "where"):
            result: Term = getattr(self, op)(*args)
            return result
        return apply(op, *args)

    def instantiate(self, pattern: Term, values: Mapping[str, Term], dtype: DType) -> Term:
        """An elementwise expression of the rule language, in `dtype`, with these values for its variables."""
        done: dict[Term, Term] = {}
        for node in walk(pattern):
            args = [done[arg] for arg in node.args]
            if node.op == "var":
                done[node] = values[node.name]
            elif node.op == "literal":
                done[node] = literal(node.value, dtype)
            elif node.op == "where" and is_zero(node.args[2]):
                done[node] = self.kink(*args[:2])
            else:
                done[node] = self.elementwise(node.op, *args)
        return done[pattern]

    def formula(self, text: str, values: Mapping[str, Term], dtype: DType) -> Term:
        return self.instantiate(_parsed(text), values, dtype)

    def add(self, a: Term, b: Term) -> Term:
        if not self.prune:
            return apply("add", a, b)
        shape, left, right = joint_shape(a.shape, b.shape), _split(a), _split(b)
        if not left.scale or not right.scale:
            return broadcast(a if left.scale else b, shape)
        shared = tuple(mask for mask in left.masks if mask in right.masks)
        left, right = (p._replace(masks=tuple(m for m in p.masks if m not in shared)) for p in (left, right))
        total = _sum(left, right, a.dtype)
        return _join(total._replace(masks=shared + total.masks), a.dtype, shape)

    def total(self, terms: Iterable[Term]) -> Term:
        return reduce(self.add, terms)

    def sub(self, a: Term, b: Term) -> Term:
        return self.add(a, self.neg(b)) if self.prune else apply("sub", a, b)

    def neg(self, a: Term) -> Term:
        return self.mul(literal(-1, a.dtype), a) if self.prune else apply("neg", a)

    def mul(self, a: Term, b: Term) -> Term:
        if not self.prune:
            return apply("mul", a, b)
        left, right = _split(a), _split(b)
        scale = left.scale * right.scale
        if left.scale and right.scale and not _in_range(scale, a.dtype):
            return apply("mul", a, b)
        parts = _Parts(scale, left.masks + right.masks, _product(left.core, right.core))
        return _join(parts, a.dtype, joint_shape(a.shape, b.shape))

    def div(self, a: Term, b: Term) -> Term:
        if not self.prune:
            return apply("div", a, b)
        top, (scale, _, core) = _split(a), _split(b, masks_too=False)
        if not scale or (top.scale and not _in_range(top.scale * _inverse(scale), a.dtype)):
            scale, core = 1, b
        quotient = top.core if core is None else apply("div", top.core or literal(1, a.dtype), core)
        return _join(_Parts(top.scale * _inverse(scale), top.masks, quotient), a.dtype, joint_shape(a.shape, b.shape))

    def pow(self, a: Term, b: Term) -> Term:
        if self.prune and constant(b) in (0, 1):
            return broadcast(a if constant(b) else literal(1, a.dtype), joint_shape(a.shape, b.shape))
        return apply("pow", a, b)

    def where(self, mask: Term, a: Term, b: Term) -> Term:
        shape = joint_shape(mask.shape, a.shape, b.shape)
        if constant(mask) is not None:
            return broadcast(a if constant(mask) else b, shape)
        if not self.prune:
            return apply("where", mask, a, b)
        return self.add(self.select(mask, a), self.select(opposite(mask), b))

    def select(self, mask: Term, term: Term) -> Term:
        """`term` where `mask` holds, and zero elsewhere."""
        if not self.prune:
            return _masked(mask, term)
        parts = _split(term)
        return _join(parts._replace(masks=(mask, *parts.masks)), term.dtype, joint_shape(mask.shape, term.shape))

    def kink(self, mask: Term, term: Term) -> Term:
        """`select`, for the two sides of a kink. NumPy multiplies by a mask several times faster than it selects."""
        self.branched = True
        return self.select(mask, term) if self.careful else self.mul(term, build.cast(mask, term.dtype))

    def matmul(self, a: Term, b: Term) -> Term:
        whole = apply("matmul", a, b)
        if not self.prune:
            return whole
        (left_scale, left), (right_scale, right) = self._peel(a), self._peel(b)
        if _is_identity(left):
            kept = right
        elif _is_identity(right):
            kept = left
        else:
            kept = apply("matmul", left, right)
        return self.mul(left_scale, self.mul(right_scale, kept))

    def linear(self, op: str, term: Term, *others: Term | int, **attrs: Any) -> Term:
        """An operator that is linear in its first operand."""
        return self.like(apply(op, term, *others, **attrs), term)

    def like(self, node: Term, term: Term) -> Term:
        """The linear operator of `node`, on another first operand."""
        whole = build.rebuild(node, (term, *node.args[1:]))
        if not self.prune:
            return whole
        if OPS[node.op].moves and OPS[node.op].arity == 1 and term.op == "broadcast_to" and not term.args[0].shape:
            return broadcast(term.args[0], whole.shape)
        if term.dtype.kind not in ("real", "float"):
            return whole
        scale, rest = self._peel(term)
        if node.op == "cast" and scale.value:
            return whole
        return self.mul(literal(scale.value, whole.dtype), _collapsed(build.rebuild(node, (rest, *node.args[1:]))))

    def _peel(self, term: Term) -> tuple[Term, Term]:
        """A literal, and what it multiplies."""
        parts = _split(term, masks_too=False)
        if parts.scale == 1:
            return literal(1, term.dtype), term
        return literal(parts.scale, term.dtype), _join(parts._replace(scale=1), term.dtype, term.shape)


def permutation(transposed: Term) -> tuple[int, ...]:
    return transposed.attrs.axis or tuple(reversed(range(len(transposed.shape))))


def _is_identity(term: Term) -> bool:
    return term.op == "eye" and term.shape[0] == term.shape[1]


def _collapsed(node: Term) -> Term:
    """Two transposes or two reshapes in a row as one, or as none."""
    inner = node.args[0]
    if node.op == inner.op == "transpose":
        order = tuple(permutation(inner)[axis] for axis in permutation(node))
        return build.permuted(inner.args[0], order)
    if node.op == inner.op == "reshape":
        return build.reshaped(inner.args[0], node.shape)
    return inner if node.op == "transpose" and _is_identity(inner) else node
