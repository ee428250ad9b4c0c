"""Bounds on the elements of an array, and what each operator does to them."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import NamedTuple, TypeAlias

from rulewright.ir.dtypes import BOOL, DType
from rulewright.ir.numbers import Number
from rulewright.ir.shapes import dim_at
from rulewright.ir.term import Term
from rulewright.ops import COMPARISONS, NAMED, OPS
from rulewright.ops.record import Interval, Op

# Exact numbers. The only floats are the two infinities.
Bound: TypeAlias = int | Fraction | float
Span: TypeAlias = tuple[Bound, Bound, bool]
INF = math.inf
# A bound beyond this says nothing useful, and its digits would slow a long program's analysis.
_HUGE = 2**128
# Below the first of these a bound is loosened to a power of two, which is no less than the second.
_SMALL, _TINY = Fraction(1, 2**16), Fraction(1, 2 * _HUGE)


class Range(NamedTuple):
    """What is known of every defined element of a term.

    Floats are reasoned about as reals. `certain` says that the bounds hold of the floats themselves, with no NaN.
    """

    low: Bound = -INF
    high: Bound = INF
    nonzero: bool = False
    defined: bool = True
    certain: bool = False
    const: bool = False

    @property
    def finite(self) -> bool:
        return self.certain and self.defined and self.low > -INF and self.high < INF

    @property
    def positive(self) -> bool:
        return self.low >= 0 and self.nonzero

    @property
    def is_empty(self) -> bool:
        return self.low > self.high or (self.nonzero and self.low == self.high == 0)

    @property
    def span(self) -> Span:
        return self.low, self.high, self.nonzero


@cache
def widest(dtype: DType) -> Range:
    """The range of a defined value of which nothing else is known."""
    if dtype is BOOL:
        return Range(0, 1, certain=True)
    return Range(dtype.lowest, dtype.highest, certain=True) if dtype.is_word else Range(certain=not dtype.is_float)


def _exactly(value: Number) -> Bound:
    return int(value) if value == int(value) else Fraction(value)


def stated_bound(value: Number, outward: int) -> Bound:
    """A caller's lower (-1) or upper (1) bound, in a form that can be added to either infinity."""
    is_in_range = -sys.float_info.max <= value <= sys.float_info.max
    return _exactly(value) if is_in_range else _loosened(value, outward)


def of_number(value: Number) -> Range:
    """An infinity or a NaN is no real number, so it counts as undefined."""
    if isinstance(value, float) and not math.isfinite(value):
        return Range(defined=False, const=True)
    bound = _exactly(value)
    return Range(_tidy(bound, -1), _tidy(bound, 1), bound != 0, True, True, True)


def _tidy(bound: Bound, outward: int) -> Bound:
    """Loosen a bound whose digits have grown, so that long programs stay cheap to analyse."""
    if isinstance(bound, float):
        return bound
    if not -_HUGE <= bound <= _HUGE:
        return _loosened(bound, outward)
    if bound.denominator <= _HUGE:
        return bound
    if 0 < outward * bound < _SMALL:
        # Rounded up to 1, a tiny factor would pass for a moderate one.
        halvings = (bound.denominator // abs(bound.numerator)).bit_length() - 1
        return outward * max(Fraction(1, 2**halvings), _TINY)
    return math.ceil(bound) if outward > 0 else math.floor(bound)


def _loosened(huge: Bound, outward: int) -> Bound:
    return outward * INF if (huge > 0) == (outward > 0) else -outward * _HUGE


def _times(a: Bound, b: Bound) -> Bound:
    if not a or not b:
        return 0
    if isinstance(a, float) or isinstance(b, float):
        # Python would first make a float of the exact one, which may overflow or underflow.
        return INF if (a > 0) == (b > 0) else -INF
    return a * b


def _mul(a: Range, b: Range) -> Span:
    if a.low == a.high == 0 or b.low == b.high == 0:
        return 0, 0, False
    corners = [_times(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    return min(corners), max(corners), a.nonzero and b.nonzero


def _add(a: Range, b: Range) -> Span:
    one_sign = (a.low >= 0 and b.low >= 0) or (a.high <= 0 and b.high <= 0)
    return a.low + b.low, a.high + b.high, one_sign and (a.nonzero or b.nonzero)


def _neg(a: Range) -> Span:
    return -a.high, -a.low, a.nonzero


def _abs(a: Range) -> Span:
    return max(a.low, -a.high, 0), max(a.high, -a.low), a.nonzero


def _inverse(a: Range) -> Range:
    if a.low < 0 < a.high or a.low == a.high == 0:
        return Range(nonzero=True)
    return Range(_reciprocal(a.high) if a.high else -INF, _reciprocal(a.low) if a.low else INF, True)


def _reciprocal(bound: Bound) -> Bound:
    return 0 if isinstance(bound, float) else 1 / Fraction(bound)


def _square(a: Range) -> Span:
    size = Range(*_abs(a))
    return _mul(size, size)


def _pow(a: Range, b: Range) -> Span:
    even = b.low == b.high and b.low % 2 == 0
    if b.low == b.high == 2:
        return _square(a)
    zero = a.low == a.high == 0 and b.positive
    return 0 if a.low >= 0 or even else -INF, 0 if zero else INF, a.nonzero


def _maximum(a: Range, b: Range) -> Span:
    return max(a.low, b.low), max(a.high, b.high), (a.nonzero and b.nonzero) or a.positive or b.positive


def _minimum(a: Range, b: Range) -> Span:
    return _neg(Range(*_maximum(Range(*_neg(a)), Range(*_neg(b)))))


def _chosen(condition: Range, a: Range, b: Range) -> Span:
    if condition.low:
        return a.span
    return _either(a, b) if condition.high else b.span


def _either(*parts: Range) -> Span:
    return min(p.low for p in parts), max(p.high for p in parts), all(p.nonzero for p in parts)


def _signed(a: Range, nonzero: bool = False) -> Span:
    """Any numbers that have the signs of `a`."""
    return 0 if a.low >= 0 else -INF, 0 if a.high <= 0 else INF, nonzero


def _of_function(record: Op) -> Callable[[Range], Span]:
    image = record.image or Interval()

    def span(a: Range) -> Span:
        if record.keeps_sign or (record.keeps_zero and a.low == a.high == 0):
            low, high, nonzero = _signed(a, a.nonzero)
            return max(low, image.low), min(high, image.high), nonzero
        return image.low, image.high, not image.covers(0, 0)

    return span


def _whole(bound: Bound, step: Callable[[Bound], int]) -> Bound:
    return bound if isinstance(bound, float) else step(bound)


def _rounded(a: Range) -> Span:
    return _whole(a.low, math.floor), _whole(a.high, math.ceil), False


_ZERO = of_number(0)
_MOVES = [op.name for op in NAMED if op.moves]
# Each element of the result is one of the first operand.
_PICKS = ("gather", "take_along_axis", "max_pool")
# Bounds that follow from the records, then sharper ones. Any other operator gives the widest range of its type.
_SPANS: dict[str, Callable[..., Span]] = {
    **{op.name: _of_function(op) for op in NAMED if op.image or op.keeps_sign},
    **dict.fromkeys(_MOVES, _either),
    **dict.fromkeys(("sum", "cumsum", "trace", "avg_pool"), _signed),
    **dict.fromkeys(("floor", "ceil", "round"), _rounded),
    **dict.fromkeys(("mul", "outer"), _mul),
    **dict.fromkeys(("sumsq", "variance", "nnz"), lambda a: (0, 0 if a.low == a.high == 0 else INF, False)),
    "softmax": lambda a: (0, 1, True),
    "add": _add,
    "sub": lambda a, b: _add(a, Range(*_neg(b))),
    "div": lambda a, b: _mul(a, _inverse(b)),
    "pow": _pow,
    "neg": _neg,
    "abs": _abs,
    "sqrt": lambda a: (0, max(a.high, 1) if a.high else 0, a.nonzero),
    "exp": lambda a: (1 if a.low >= 0 else 0, 1 if a.high <= 0 else INF, True),
    "log": lambda a: (0 if a.low >= 1 else -INF, 0 if a.high <= 1 else INF, False),
    "maximum": _maximum,
    "minimum": _minimum,
    "relu": lambda a: _maximum(a, _ZERO),
    "clip": lambda a, low, high: _minimum(Range(*_maximum(a, low)), high),
    "where": _chosen,
    "mean": lambda a: (a.low, a.high, a.nonzero and (a.low >= 0 or a.high <= 0)),
    "prod": lambda a: (0 if a.low >= 0 else -INF, INF, a.nonzero),
    **dict.fromkeys(("matmul", "conv", "conv_transpose", "tensordot"), lambda a, b: _signed(Range(*_mul(a, b)))),
    **dict.fromkeys(_PICKS, lambda a, *positions: a.span),
    "scatter": lambda a, updates, *positions: _either(a, updates),
    "scatter_add": lambda a, updates, *positions: _signed(Range(*_either(a, updates))),
    "diag": lambda a: _either(a, _ZERO),
    "eye": lambda: (0, 1, False),
    "arange": lambda: (0, INF, False),
    **dict.fromkeys(("argsort", "argmax", "argmin"), lambda a: (0, INF, False)),
}
# These round nothing, so what is certain of their operands is certain of them.
_UNROUNDED = frozenset(
    {*_MOVES, *_PICKS, "scatter", "neg", "abs", "maximum", "minimum", "relu", "clip", "where", "diag", "eye"}
)
_LOGIC: dict[str, Callable[..., Span]] = {
    "and": _minimum,
    "or": _maximum,
    "not": lambda a: (1 - a.high, 1 - a.low, False),
    "all": lambda a: (a.low, 1, False),
    "any": lambda a: (0, a.high, False),
}
# These are defined if their operand has elements.
AVERAGES = ("mean", "variance", "logsumexp")
# A partial operator with no domain here or in its record is never known to be defined.
_IN_DOMAIN: dict[str, Callable[..., bool]] = {
    **dict.fromkeys(("div", "floordiv", "mod", "tdiv", "tmod"), lambda *parts: parts[1].nonzero),
    **dict.fromkeys(("shl", "shr"), lambda *parts: parts[1].low >= 0),
    "tan": lambda a: a.low >= -1 and a.high <= 1,
}


def compare(op: str, a: Range, b: Range) -> bool | None:
    """Whether a comparison is true of all defined elements, false of all, or not known."""
    if op in ("gt", "ge"):
        return compare("lt" if op == "gt" else "le", b, a)
    touch_at_zero = a.nonzero or b.nonzero
    below = a.high < b.low or (a.high == b.low == 0 and touch_at_zero)
    above = b.high < a.low or (b.high == a.low == 0 and touch_at_zero)
    if op == "lt":
        return _decided(below, a.low >= b.high)
    if op == "le":
        return _decided(a.high <= b.low, above)
    differ = below or above or any(x.nonzero and y.low == y.high == 0 for x, y in ((a, b), (b, a)))
    unequal = _decided(differ, a.low == a.high == b.low == b.high)
    return unequal if op == "ne" or unequal is None else not unequal


def _decided(is_true: bool, is_false: bool) -> bool | None:
    return is_true if is_true or is_false else None


def of_truth(truth: bool | None) -> Span:
    return int(truth is True), int(truth is not False), truth is True


def transfer(node: Term, parts: Sequence[Range], filled: bool, as_reals: bool = False) -> Range:
    """The range of a node from those of its array operands. `filled`: the first is known to have elements.

    A comparison of floats may be a test for NaN, so it is decided only on certain bounds, unless `as_reals`.
    """
    op, top = node.op, widest(node.dtype)
    certain = all(part.certain for part in parts)
    defined = all(part.defined for part in parts) and (not OPS[op].partial or _in_domain(node, parts, filled))
    low, high, nonzero = _span(node, parts, filled, trusted=certain or as_reals)
    if low < top.low or high > top.high:
        # The value may have wrapped round.
        low, high, nonzero = top.span
    if node.dtype.is_float:
        # Where the reals have no value, as for `0 / 0`, the floats have a NaN.
        is_plain = low == high == 0 or (op == "cast" and node.args[0].dtype is BOOL)
        certain = certain and (op in _UNROUNDED or (is_plain and defined and all(part.finite for part in parts)))
    const = bool(parts) and all(part.const for part in parts)
    nonzero = nonzero or low > 0 or high < 0
    return Range(
        _tidy(low, -1), _tidy(high, 1), nonzero, defined, certain or not (as_reals or node.dtype.is_float), const
    )


def _span(node: Term, parts: Sequence[Range], filled: bool, trusted: bool) -> Span:
    """The bounds before any wrapping. Only `trusted` bounds on the operands may decide a test of them."""
    op = node.op
    if op in COMPARISONS:
        return of_truth(compare(op, *parts) if trusted else None)
    if op in _LOGIC and node.dtype is BOOL:
        return parts[0].span if filled and op in ("all", "any") else _LOGIC[op](*parts)
    if op == "cast":
        return _cast(node, parts[0])
    if op == "mul" and node.args[0] is node.args[1]:
        return _square(parts[0])
    if op not in _SPANS or (op in ("nnz", "sign") and not trusted):
        return widest(node.dtype).span
    if op == "sum" and filled:
        return _signed(parts[0], parts[0].positive)
    return _SPANS[op](*parts)


def _cast(node: Term, a: Range) -> Span:
    source, target = node.args[0].dtype, node.dtype
    if target is BOOL:
        return of_truth(compare("ne", a, _ZERO) if a.certain else None)
    if target.is_integral and source.kind in ("real", "float"):
        return _rounded(a) if a.certain else widest(target).span
    if target.is_float and source is not BOOL and not (source.is_float and source.precision <= target.precision):
        return _signed(a, source.is_integral and a.nonzero)
    return a.span


def _in_domain(node: Term, parts: Sequence[Range], filled: bool) -> bool:
    """Whether a partial operator is known to be defined on these operands."""
    if node.op in AVERAGES:
        return filled
    if OPS[node.op].by_arrays:
        lengths = [dim_at(node.args[0], axis) for axis in node.attrs.axis or ()]
        pairs = zip(lengths, parts[OPS[node.op].arity :], strict=True)
        return all(isinstance(n, int) and at.certain and -n <= at.low and at.high < n for n, at in pairs)
    if node.op == "cast":
        top, source = widest(node.dtype), node.args[0].dtype
        if node.dtype.is_float or node.dtype is BOOL or source.kind not in ("real", "float"):
            return True
        return (parts[0].finite or not source.is_float) and top.low <= parts[0].low and parts[0].high <= top.high
    if node.op == "pow":
        base, power = parts
        if node.dtype.is_integral:
            return power.low >= 0
        whole = power.low == power.high and power.low % 1 == 0
        return (whole or base.low >= 0) and (power.low >= 0 or base.nonzero)
    if node.dtype.is_word and node.op in ("shl", "shr"):
        return True
    if domain := OPS[node.op].domain:
        # An operand that is never 0 may reach an open end there.
        wider = domain._replace(closed=True) if parts[0].positive and domain == Interval(0) else domain
        return bool(wider.covers(parts[0].low, parts[0].high))
    return node.op in _IN_DOMAIN and _IN_DOMAIN[node.op](*parts)


def intersect(found: Range, stated: Range) -> Range:
    """What was worked out about a term, with what the caller states of it."""
    nonzero, const = found.nonzero or stated.nonzero, found.const or stated.const
    if found.certain == stated.certain:
        low, high = max(found.low, stated.low), min(found.high, stated.high)
        return Range(low, high, nonzero or low > 0 or high < 0, True, found.certain, const)
    # What rests on real arithmetic must not pass for certain.
    sure = found if found.certain else stated
    return sure._replace(nonzero=sure.nonzero or stated.nonzero, defined=True, const=const)
