"""What each elementwise operator means for one element: its value, and when it has one."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from rulewright.ir.dtypes import BFLOAT16, BOOL, INTEGER, REAL, DType
from rulewright.ir.numbers import round_float
from rulewright.ir.term import Term, literal
from rulewright.ops import OPS
from rulewright.ops.record import Interval
from rulewright_verify.prove import logic
from rulewright_verify.prove.logic import TRUE, add, and_, call, eq, le, lt, mul, ne, neg, not_, number, or_, sub, where

# A literal power up to this is multiplied out.
_POWER = 64


class Element(NamedTuple):
    value: Term
    defined: Term = TRUE


def _zero(like: Term) -> Term:
    return number(0, like)


def nonzero(x: Term) -> Term:
    return x if x.dtype is BOOL else ne(x, _zero(x))


def is_nan(x: Term) -> Term:
    return logic.node("isnan", (x,), BOOL)


def is_finite(x: Term) -> Term:
    return not_(or_(is_nan(x), logic.node("isinf", (x,), BOOL)))


def whole(x: Term) -> Term:
    """The floor of a real, as an integer."""
    if x.op == "literal":
        return literal(math.floor(x.value), INTEGER)
    return x.args[0] if x.op == "cast" and x.args[0].dtype is INTEGER else logic.node("whole", (x,), INTEGER)


def _floor(x: Term) -> Term:
    return logic.cast(whole(x), REAL)


def is_whole(x: Term) -> Term:
    return eq(_floor(x), x)


def _truncated(x: Term) -> Term:
    return where(le(_zero(x), x), whole(x), neg(whole(neg(x))))


def _round(x: Term) -> Term:
    raised = add(x, number(Fraction(1, 2), x))
    up = _floor(raised)
    odd_tie = and_(eq(up, raised), not_(is_whole(mul(up, number(Fraction(1, 2), x)))))
    return where(odd_tie, sub(up, number(1, x)), up)


def _sign(x: Term) -> Term:
    # NumPy has no bfloat16, and the libraries that do differ on whether the sign of -0.0 is 0.0 or -0.0.
    at_zero = where(logic.node("keeps_sign?", (x,), BOOL), x, _zero(x)) if x.dtype is BFLOAT16 else _zero(x)
    signed = where(lt(_zero(x), x), number(1, x), where(lt(x, _zero(x)), number(-1, x), at_zero))
    return where(is_nan(x), x, signed) if x.dtype.is_float else signed


def inverse(x: Term) -> Term:
    if x.op != "literal":
        return call("inv", x)
    return number(1 / Fraction(x.value) if x.value else 0, x)


def _repeated(x: Term, times: int) -> Term:
    return mul(number(1, x), *[x] * times)


def _small_power(y: Term) -> int | None:
    is_small = y.op == "literal" and y.value == int(y.value) and -_POWER <= y.value <= _POWER
    return int(y.value) if is_small else None


def _real_power(x: Term, y: Term) -> Element:
    defined = or_(lt(_zero(x), x), where(eq(x, _zero(x)), le(_zero(y), y), is_whole(y)))
    for base, times in ((x, _small_power(y)), (call("sqrt", x), _small_power(mul(y, number(2, y))))):
        if times is not None:
            value = _repeated(base if times >= 0 else inverse(base), abs(times))
            return Element(value, TRUE if base is x and times >= 0 else defined)
    return Element(call("pow", x, y), defined)


def _integer_power(x: Term, y: Term) -> Element:
    times = _small_power(y)
    return Element(_repeated(x, times) if times is not None and times >= 0 else call("pow", x, y), le(_zero(y), y))


def truncating(x: Term, y: Term) -> Term:
    """`tdiv` of unbounded integers."""
    size = logic.floordiv(absolute(x), absolute(y))
    return where(eq(lt(x, _zero(x)), lt(y, _zero(y))), size, neg(size))


def absolute(x: Term) -> Term:
    if x.op != "literal":
        return call("abs", x)
    return neg(x) if x.value < 0 else x


def _dividing(quotient: Callable[[Term, Term], Term], remainder: bool = False) -> Callable[[Term, Term], Element]:
    return lambda x, y: Element(sub(x, mul(y, quotient(x, y))) if remainder else quotient(x, y), nonzero(y))


def _divisions(floor: Callable[[Term, Term], Term], cut: Callable[[Term, Term], Term]) -> dict[str, _Meaning]:
    return {
        "floordiv": _dividing(floor),
        "mod": _dividing(floor, remainder=True),
        "tdiv": _dividing(cut),
        "tmod": _dividing(cut, remainder=True),
    }


def _shift(move: Callable[[Term, Term], Term]) -> _Meaning:
    return lambda x, y: Element(move(x, _integer_power(number(2, y), y).value), le(_zero(y), y))


def _unsigned(x: Term) -> tuple[Term, bool]:
    if x.op == "neg" or (x.op == "literal" and math.copysign(1, x.value) < 0):
        return neg(x), True
    return x, False


def _float_product(op: str, x: Term, y: Term) -> Term:
    """Rounding is symmetric, so signs move out; and a power of two has an exact reciprocal, if it is in range."""
    (x, minus), (y, other_minus) = _unsigned(x), _unsigned(y)
    if op == "div" and y.op == "literal" and math.frexp(y.value)[0] == 0.5:
        reciprocal = 1 / Fraction(y.value)
        if round_float(reciprocal, y.dtype) == reciprocal:
            op, y = "mul", number(reciprocal, y)
    if op == "mul" and x.op == "literal":
        x, y = y, x
    if op == "mul" and x.op == y.op == "abs":
        inner = _float_product(op, x.args[0], y.args[0])
        value = inner if x is y else _float_abs(inner)
    elif op == "mul" and y.op == "literal" and y.value in (1, 2):
        value = x if y.value == 1 else add(x, x)
    else:
        value = call(op, x, y)
    return neg(value) if minus != other_minus else value


def _float_power(x: Term, y: Term, *way: Term) -> Term:
    """`way` is the operand that `keep_apart` adds, so that each way of computing a power is a function of its own."""
    return _float_product("mul", x, x) if logic.is_number(y, 2) and not way else call("pow", x, y, *way)


def _float_abs(x: Term) -> Term:
    x = _unsigned(x)[0]
    return x if x.op in ("abs", "literal") else call("abs", x)


def inside(x: Term, interval: Interval) -> Term:
    below = le if interval.closed else lt
    low = below(number(int(interval.low), x), x) if math.isfinite(interval.low) else TRUE
    high = below(x, number(int(interval.high), x)) if math.isfinite(interval.high) else TRUE
    return and_(low, high)


def is_defined(op: str, *xs: Term) -> Term:
    """Where an operator has a value, as far as its record tells. If that gives no domain, it is an unknown test."""
    record = OPS[op]
    if not record.partial or xs[0].dtype.is_float:
        return TRUE
    return inside(xs[0], record.domain) if record.domain else logic.node(f"{op}?", xs, BOOL)


def _identity(x: Term) -> Term:
    return x


_Meaning = Callable[..., Term | Element]
_EVERYWHERE: dict[str, _Meaning] = {
    **{"add": add, "sub": sub, "mul": mul, "neg": neg, "abs": absolute, "sign": _sign},
    **{"lt": lt, "le": le, "gt": lambda x, y: lt(y, x), "ge": lambda x, y: le(y, x), "eq": eq, "ne": ne},
    "minimum": lambda x, y: logic.extreme("minimum", x, y),
    "maximum": lambda x, y: logic.extreme("maximum", x, y),
}
_INTEGRAL: dict[str, _Meaning] = {
    **_EVERYWHERE,
    **dict.fromkeys(("floor", "ceil", "round"), _identity),
    "pow": _integer_power,
}
_WORDS: dict[str, _Meaning] = {
    **_INTEGRAL,
    **{op: _dividing(partial(call, op)) for op in ("floordiv", "mod", "tdiv", "tmod")},
    # Every count is allowed.
    "shl": partial(call, "shl"),
    "shr": partial(call, "shr"),
}
# An operator that is not here stays a node of its own, for the solver's theories or the laws to say what it means.
MEANINGS: dict[str, dict[str, _Meaning]] = {
    "bool": {**_EVERYWHERE, "and": and_, "or": or_, "xor": ne, "not": not_, "mul": and_},
    "int": _WORDS,
    "uint": _WORDS,
    "integer": {
        **_INTEGRAL,
        **_divisions(logic.floordiv, truncating),
        "shl": _shift(mul),
        "shr": _shift(logic.floordiv),
    },
    "real": {
        **_EVERYWHERE,
        # Where a logarithm is undefined, so is its exponential, and the value is free.
        "exp": lambda x: x.args[0] if x.op == "log" else call("exp", x),
        **_divisions(
            lambda x, y: _floor(mul(x, inverse(y))), lambda x, y: logic.cast(_truncated(mul(x, inverse(y))), REAL)
        ),
        "div": _dividing(lambda x, y: mul(x, inverse(y))),
        "pow": _real_power,
        "floor": _floor,
        "ceil": lambda x: neg(_floor(neg(x))),
        "round": _round,
        "log": lambda x: Element(x.args[0] if x.op == "exp" else call("log", x), lt(_zero(x), x)),
    },
    "float": {
        **_EVERYWHERE,
        "mul": lambda x, y: _float_product("mul", x, y),
        "div": lambda x, y: _float_product("div", x, y),
        "tdiv": lambda x, y: call("trunc", _float_product("div", x, y)),
        "pow": _float_power,
        "abs": _float_abs,
        "isnan": is_nan,
        "isfinite": is_finite,
    },
}


def rounds_twice_harmlessly(wide: DType, narrow: DType) -> bool:
    """Whether one `+ - * /` or `sqrt` of narrow floats, done in the wide type and rounded again, is correctly rounded.

    Twice the digits and two more suffice (Figueroa, 1995). A range as large gives subnormal results that margin too.
    """
    return wide.precision >= 2 * narrow.precision + 2 and wide.max_exponent >= narrow.max_exponent


def _held(x: Term, narrow: DType) -> Term | None:
    """A float as a term of a narrower type, if that type plainly holds its value."""
    if x.op == "literal":
        is_exact = not math.isfinite(x.value) or round_float(x.value, narrow) == x.value
        return literal(x.value, narrow) if is_exact else None
    if x.op == "cast" and x.args[0].dtype is narrow:
        return x.args[0]
    if x.op in ("neg", "abs", "minimum", "maximum", "where"):
        args = [arg if arg.dtype is BOOL else _held(arg, narrow) for arg in x.args]
        return None if None in args else combine(x.op, narrow, [Element(arg) for arg in args if arg]).value
    return None


def _narrowed(x: Term, narrow: DType) -> Term:
    """A float rounded to a type for which rounding twice is harmless."""
    if (held := _held(x, narrow)) is not None:
        return held
    if x.op in ("neg", "abs"):
        return combine(x.op, narrow, [Element(_narrowed(x.args[0], narrow))]).value
    args = [_held(arg, narrow) for arg in x.args] if x.op in ("add", "mul", "div", "sqrt") else [None]
    if None in args:
        return logic.cast(x, narrow)
    return combine(x.op, narrow, [Element(arg) for arg in args if arg]).value


def convert(x: Term, target: DType) -> Element:
    """`cast`."""
    source = x.dtype
    if source is target:
        return Element(x)
    if target is BOOL:
        return Element(nonzero(x))
    if source is BOOL:
        return Element(where(x, literal(1, target), literal(0, target)))
    if source.is_integral:
        return Element(logic.cast(logic.cast(x, INTEGER) if target is REAL else x, target))
    if target.is_float:
        is_harmless = source.is_float and rounds_twice_harmlessly(source, target)
        return Element(_narrowed(x, target) if is_harmless else logic.cast(x, target))
    if source is REAL:
        cut = _truncated(x)
        fits = (
            and_(le(literal(target.lowest, INTEGER), cut), le(cut, literal(target.highest, INTEGER)))
            if target.is_word
            else TRUE
        )
        return Element(logic.cast(cut, target), fits)
    if not target.is_word:
        return Element(convert(logic.cast(x, REAL), target).value, is_finite(x))
    # Both ends are powers of two, so as floats they are exact or infinite.
    cut = call("trunc", x)
    fits = and_(le(number(target.lowest, x), cut), lt(cut, number(target.highest + 1, x)))
    return Element(logic.cast(x, target), and_(is_finite(x), fits))


def combine(op: str, dtype: DType, operands: list[Element]) -> Element:
    """One element of an elementwise operator's result, which has the type `dtype`."""
    values = [operand.value for operand in operands]
    if op == "where":
        taken = where(values[0], operands[1].defined, operands[2].defined)
        return Element(where(*values), and_(operands[0].defined, taken))
    if op == "cast":
        result: Term | Element = convert(values[0], dtype)
    elif meaning := MEANINGS[values[0].dtype.kind].get(op):
        result = meaning(*values)
    else:
        result = Element(logic.node(op, values, dtype), is_defined(op, *values))
    value, defined = result if isinstance(result, Element) else (result, TRUE)
    return Element(value, and_(defined, *(operand.defined for operand in operands)))
