"""Reductions and scans, as functions of one lane of elements. Sums run left to right."""

from __future__ import annotations

from collections.abc import Callable
from functools import cmp_to_key, reduce
from itertools import accumulate

from rulewright.errors import IllFormedError
from rulewright.ir.dtypes import BOOL, INTEGER, DType
from rulewright.ir.numbers import coerce
from rulewright_verify.reference.reals import UNSURE, Element, Gap, gap_among
from rulewright_verify.reference.scalars import convert, operations

Lane = list[Element]


def total(lane: Lane, dtype: DType) -> Element:
    return reduce(operations(dtype)["add"], lane, coerce(0, dtype))


def _mean(lane: Lane, dtype: DType) -> Element:
    return operations(dtype)["div"](total(lane, dtype), coerce(len(lane), dtype))


def _sumsq(lane: Lane, dtype: DType) -> Element:
    return total([operations(dtype)["mul"](x, x) for x in lane], dtype)


def _variance(lane: Lane, dtype: DType) -> Element:
    table, centre = operations(dtype), _mean(lane, dtype)
    return table["div"](_sumsq([table["sub"](x, centre) for x in lane], dtype), coerce(len(lane), dtype))


def _extreme(name: str) -> Callable[[Lane, DType], Element]:
    def apply(lane: Lane, dtype: DType) -> Element:
        if not lane:
            raise IllFormedError("there is no min or max of nothing")
        return reduce(operations(dtype)[name], lane)

    return apply


def _count(lane: Lane, dtype: DType) -> Element:
    return total([convert(convert(x, dtype, BOOL), BOOL, INTEGER) for x in lane], INTEGER)


def _running(name: str) -> Callable[[Lane, DType], Lane]:
    return lambda lane, dtype: list(accumulate(lane, operations(dtype)[name]))


def _argsort(lane: Lane, dtype: DType) -> Lane:
    gaps = [x for x in lane if isinstance(x, Gap)]
    less = operations(dtype)["lt"]

    def compare(i: int, j: int) -> int:
        x, y = lane[i], lane[j]
        if dtype.is_float and (x != x or y != y):
            return int(x != x) - int(y != y)
        below, above = less(x, y), less(y, x)
        if below is UNSURE or above is UNSURE:
            gaps.append(UNSURE)
            return 0
        return int(above) - int(below)

    positions = [] if gaps else sorted(range(len(lane)), key=cmp_to_key(compare))
    return [gap_among(gaps)] * len(lane) if gaps else list(positions)


def _softmax(lane: Lane, dtype: DType) -> Lane:
    table = operations(dtype)
    if lane and dtype.is_float:
        top = reduce(table["maximum"], lane)
        lane = [table["sub"](x, top) for x in lane]
    grown = [table["exp"](x) for x in lane]
    whole = total(grown, dtype)
    return [table["div"](x, whole) for x in grown]


def _position_of(beats: str) -> Callable[[Lane, DType], Element]:
    """The first element that no other beats, or the first NaN."""

    def apply(lane: Lane, dtype: DType) -> Element:
        if gap := gap_among(lane):
            return gap
        if dtype.is_float and any(x != x for x in lane):
            return next(at for at, x in enumerate(lane) if x != x)
        best, test = 0, operations(dtype)[beats]
        for at, x in enumerate(lane):
            if test(x, lane[best]) is True:
                best = at
        is_sure = all(test(x, lane[best]) is False for x in lane[best + 1 :])
        return best if is_sure and all(test(lane[best], x) is True for x in lane[:best]) else UNSURE

    return apply


def _logsumexp(lane: Lane, dtype: DType) -> Element:
    table = operations(dtype)
    top = reduce(table["maximum"], lane) if lane and dtype.is_float else None
    if top is None or table["isfinite"](top) is not True:
        return table["log"](total([*map(table["exp"], lane)], dtype))
    return table["add"](table["log"](total([table["exp"](table["sub"](x, top)) for x in lane], dtype)), top)


# `nnz`, `argmax`, `argmin` and `argsort` give unbounded integers, which the caller converts.
REDUCTIONS: dict[str, Callable[[Lane, DType], Element]] = {
    "sum": total,
    "prod": lambda lane, dtype: reduce(operations(dtype)["mul"], lane, coerce(1, dtype)),
    "mean": _mean,
    "variance": _variance,
    "min": _extreme("minimum"),
    "max": _extreme("maximum"),
    "sumsq": _sumsq,
    "nnz": _count,
    "argmax": _position_of("gt"),
    "argmin": _position_of("lt"),
    "logsumexp": _logsumexp,
    "any": lambda lane, dtype: reduce(operations(dtype)["or"], lane, False),
    "all": lambda lane, dtype: reduce(operations(dtype)["and"], lane, True),
}
SCANS: dict[str, Callable[[Lane, DType], Lane]] = {
    "cumsum": _running("add"),
    "cumprod": _running("mul"),
    "cummin": _running("minimum"),
    "cummax": _running("maximum"),
    "sort": lambda lane, dtype: [at if isinstance(at, Gap) else lane[at] for at in _argsort(lane, dtype)],
    "argsort": _argsort,
    "softmax": _softmax,
}
