"""Elementwise operators in SMT-LIB's theories, by those theories' own definitions."""

from __future__ import annotations

import math
from fractions import Fraction
from string import Formatter

from rulewright.export.result import InexpressibleError
from rulewright.ir.dtypes import BOOL, INTEGER, REAL, DType
from rulewright.ir.numbers import Number, coerce

_LARGEST_POWER = 64
# Templates over the operands {0} and {1}. {zero} and {one} are of their type.
_ORDERED = {
    "eq": "(= {0} {1})",
    "ne": "(distinct {0} {1})",
    "gt": "(not {le})",
    "ge": "(not {lt})",
    "minimum": "(ite {le} {0} {1})",
    "maximum": "(ite {le} {1} {0})",
}
_WHOLE = dict.fromkeys(("floor", "ceil", "round"), "{0}")
_ARITHMETIC = {
    **_ORDERED,
    **{"add": "(+ {0} {1})", "sub": "(- {0} {1})", "mul": "(* {0} {1})", "neg": "(- {0})"},
    **{"lt": "(< {0} {1})", "le": "(<= {0} {1})", "abs": "(ite (< {0} {zero}) (- {0}) {0})"},
    "sign": "(ite (< {0} {zero}) (- {one}) (ite (> {0} {zero}) {one} {zero}))",
    "mod": "(- {0} (* {1} {floordiv}))",
    "tmod": "(- {0} (* {1} {tdiv}))",
}
_WORDS = {
    **_ORDERED,
    **_WHOLE,
    **{op: f"(bv{op} {{0}} {{1}})" for op in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{"neg": "(bvneg {0})", "not": "(bvnot {0})"},
}
_TEMPLATES = {
    "bool": {
        **_ORDERED,
        **{op: f"({op} {{0}} {{1}})" for op in ("and", "or", "xor")},
        **{"not": "(not {0})", "lt": "(and (not {0}) {1})", "le": "(=> {0} {1})", "mul": "(and {0} {1})"},
    },
    "real": {
        **_ARITHMETIC,
        "div": "(/ {0} {1})",
        "floor": "(to_real (to_int {0}))",
        "ceil": "(- (to_real (to_int (- {0}))))",
        "round": "(let ((up (to_int (+ {0} 0.5)))) "
        "(to_real (ite (and (= (to_real up) (+ {0} 0.5)) (= (mod up 2) 1)) (- up 1) up)))",
        "floordiv": "(to_real (to_int (/ {0} {1})))",
        "tdiv": "(let ((q (/ {0} {1}))) (to_real (ite (< q 0.0) (- (to_int (- q))) (to_int q))))",
    },
    # SMT-LIB's `div` is Euclidean, so it floors only when the divisor is positive.
    "integer": {
        **_ARITHMETIC,
        **_WHOLE,
        "floordiv": "(ite (< {1} 0) (div (- {0}) (- {1})) (div {0} {1}))",
        "tdiv": "(ite (< {0} 0) (- (div (- {0}) {1})) (div {0} {1}))",
        "not": "(- (- {0}) 1)",
    },
    "uint": {
        **_WORDS,
        **{"lt": "(bvult {0} {1})", "le": "(bvule {0} {1})", "shr": "(bvlshr {0} {1})", "abs": "{0}"},
        **dict.fromkeys(("floordiv", "tdiv"), "(bvudiv {0} {1})"),
        **dict.fromkeys(("mod", "tmod"), "(bvurem {0} {1})"),
        "sign": "(ite (= {0} {zero}) {zero} {one})",
    },
    "int": {
        **_WORDS,
        **{"lt": "(bvslt {0} {1})", "le": "(bvsle {0} {1})", "shr": "(bvashr {0} {1})"},
        **{"tdiv": "(bvsdiv {0} {1})", "tmod": "(bvsrem {0} {1})", "mod": "(bvsmod {0} {1})"},
        "floordiv": "(ite (= (bvsmod {0} {1}) (bvsrem {0} {1})) {tdiv} (bvsub {tdiv} {one}))",
        "abs": "(ite (bvslt {0} {zero}) (bvneg {0}) {0})",
        "sign": "(ite (bvslt {0} {zero}) (bvneg {one}) (ite (= {0} {zero}) {zero} {one}))",
    },
    # `fp.min` and `fp.max` drop a NaN and may give either zero.
    "float": {
        **{op: f"(fp.{op} RNE {{0}} {{1}})" for op in ("add", "sub", "mul", "div")},
        **{"neg": "(fp.neg {0})", "abs": "(fp.abs {0})", "sqrt": "(fp.sqrt RNE {0})", "isnan": "(fp.isNaN {0})"},
        **{"lt": "(fp.lt {0} {1})", "le": "(fp.leq {0} {1})", "gt": "(fp.gt {0} {1})", "ge": "(fp.geq {0} {1})"},
        **{"eq": "(fp.eq {0} {1})", "ne": "(not (fp.eq {0} {1}))"},
        **{op: f"(fp.roundToIntegral {mode} {{0}})" for op, mode in (("floor", "RTN"), ("ceil", "RTP"))},
        "round": "(fp.roundToIntegral RNE {0})",
        "tdiv": "(fp.roundToIntegral RTZ (fp.div RNE {0} {1}))",
        "isfinite": "(not (or (fp.isNaN {0}) (fp.isInfinite {0})))",
        "sign": "(ite (fp.isNaN {0}) {0} (ite (fp.isZero {0}) {zero} (ite (fp.isNegative {0}) (fp.neg {one}) {one})))",
        "minimum": "(ite (or (fp.isNaN {0}) {lt} (and {eq} (fp.isNegative {0}))) {0} {1})",
        "maximum": "(ite (or (fp.isNaN {0}) {gt} (and {eq} (fp.isPositive {0}))) {0} {1})",
    },
}


def sort(dtype: DType) -> str:
    if dtype.is_float:
        return f"(_ FloatingPoint {_format(dtype)})"
    return f"(_ BitVec {dtype.bits})" if dtype.is_word else {REAL: "Real", INTEGER: "Int", BOOL: "Bool"}[dtype]


def _format(dtype: DType) -> str:
    return f"{dtype.bits - dtype.precision} {dtype.precision}"


def constant(value: Number, dtype: DType) -> str:
    value = coerce(value, dtype)
    if dtype is BOOL:
        return str(value).lower()
    if dtype.is_word:
        return f"(_ bv{int(value) % (1 << dtype.bits)} {dtype.bits})"
    if isinstance(value, float):
        if value and math.isfinite(value):
            return f"((_ to_fp {_format(dtype)}) RNE {constant(Fraction(value), REAL)})"
        name = "NaN" if value != value else "+-"[math.copysign(1, value) < 0] + ("oo" if value else "zero")
        return f"(_ {name} {_format(dtype)})"
    top, bottom = abs(Fraction(value)).as_integer_ratio()
    text = str(top) if dtype is INTEGER else f"{top}.0" if bottom == 1 else f"(/ {top}.0 {bottom}.0)"
    return f"(- {text})" if value < 0 else text


class _Parts(dict[str, str]):
    """Fills in the other operators that a template names."""

    def __init__(self, operands: tuple[str, ...], dtype: DType) -> None:
        super().__init__(zero=constant(0, dtype), one=constant(1, dtype))
        self.operands, self.dtype = operands, dtype

    def __missing__(self, op: str) -> str:
        return operation(op, self.dtype, *self.operands)


def operation(op: str, dtype: DType, *operands: str) -> str:
    template = _TEMPLATES[dtype.kind].get(op)
    if template is None:
        raise InexpressibleError(f"SMT-LIB has no `{op}` on {dtype}")
    return Formatter().vformat(template, operands, _Parts(operands, dtype))


def power(base: str, exponent: Number | None, dtype: DType) -> tuple[str, str]:
    """A power with a literal exponent, and when it is defined."""
    whole = exponent is not None and -_LARGEST_POWER <= exponent <= _LARGEST_POWER and exponent == int(exponent)
    if exponent is None or not whole or (dtype.is_float and exponent != 2):
        raise InexpressibleError("SMT-LIB has only the powers that are short products")
    one = product = constant(1, dtype)
    for count in range(abs(int(exponent))):
        product = operation("mul", dtype, product, base) if count else base
    if exponent >= 0:
        return product, "true"
    return (f"(/ {one} {product})", f"(distinct {base} 0.0)") if dtype is REAL else (one, "false")


def cast(x: str, source: DType, target: DType) -> tuple[str, str]:
    """A conversion, and when it is defined."""
    if source is target:
        return x, "true"
    if source is BOOL:
        return f"(ite {x} {constant(1, target)} {constant(0, target)})", "true"
    if target is BOOL:
        return operation("ne", source, x, constant(0, source)), "true"
    if source.is_word and target.is_word:
        more, how = target.bits - source.bits, "sign" if source.kind == "int" else "zero"
        return f"((_ {how}_extend {more}) {x})" if more > 0 else f"((_ extract {target.bits - 1} 0) {x})", "true"
    if target.is_float and source.bits:
        return f"((_ to_fp{'_unsigned' * (source.kind == 'uint')} {_format(target)}) RNE {x})", "true"
    if source.is_float and target.is_word:
        whole = f"(fp.roundToIntegral RTZ {x})"
        low, high = (constant(bound, source) for bound in (target.lowest, target.highest + 1))
        defined = f"(and (not (fp.isInfinite {x})) (fp.leq {low} {whole}) (fp.lt {whole} {high}))"
        return f"((_ fp.to_{'s' if target.kind == 'int' else 'u'}bv {target.bits}) RTZ {x})", defined
    if source is INTEGER and (target is REAL or target.is_word):
        return f"(to_real {x})" if target is REAL else f"((_ int_to_bv {target.bits}) {x})", "true"
    if source.is_word and target in (INTEGER, REAL):
        return cast(f"({'s' if source.kind == 'int' else 'u'}bv_to_int {x})", INTEGER, target)
    if source is REAL and target is INTEGER:
        return f"(ite (< {x} 0.0) (- (to_int (- {x}))) (to_int {x}))", "true"
    raise InexpressibleError(f"solvers share no conversion from {source} to {target}")
