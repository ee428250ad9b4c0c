"""Elementwise operators in SMT-LIB's theories, by those theories' own definitions."""

from __future__ import annotations

import math
import re
from fractions import Fraction
from functools import cache

from rulewright.export.result import InexpressibleError
from rulewright.ir.dtypes import BOOL, INTEGER, REAL, DType
from rulewright.ir.numbers import Number, coerce

# A power is written as that many factors.
_LARGEST_POWER = 64
# Templates over the operands {0} and {1}, or {all} of them. {zero} and {one} are of their type, and the name of
# another operator stands for its template.
_ORDERED = {
    "where": "(ite {all})",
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
    **{"add": "(+ {all})", "sub": "(- {0} {1})", "mul": "(* {all})", "neg": "(- {0})"},
    **{"lt": "(< {0} {1})", "le": "(<= {0} {1})", "abs": "(ite (<= (- {0}) {0}) {0} (- {0}))"},
    "sign": "(ite (< {0} {zero}) (- {one}) (ite (> {0} {zero}) {one} {zero}))",
    "mod": "(- {0} (* {1} {floordiv}))",
    "tmod": "(- {0} (* {1} {tdiv}))",
}
_WORDS = {
    **_ORDERED,
    **_WHOLE,
    **{op: f"(bv{op} {{all}})" for op in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{"neg": "(bvneg {0})", "not": "(bvnot {0})"},
}
_TEMPLATES = {
    "bool": {
        **_ORDERED,
        **{op: f"({op} {{all}})" for op in ("and", "or", "xor")},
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
        "floordiv": "(bvsub {tdiv} (ite (= {tmod} {mod}) {zero} {one}))",
        "abs": "(ite (bvslt {0} {zero}) (bvneg {0}) {0})",
        "sign": "(ite (bvslt {0} {zero}) (bvneg {one}) (ite (= {0} {zero}) {zero} {one}))",
    },
    # `fp.min` and `fp.max` drop a NaN and may give either zero.
    "float": {
        **{op: f"(fp.{op} RNE {{0}} {{1}})" for op in ("add", "sub", "mul", "div")},
        **{"neg": "(fp.neg {0})", "abs": "(fp.abs {0})", "sqrt": "(fp.sqrt RNE {0})", "isnan": "(fp.isNaN {0})"},
        **{"lt": "(fp.lt {0} {1})", "le": "(fp.leq {0} {1})", "gt": "(fp.lt {1} {0})", "ge": "(fp.leq {1} {0})"},
        **{"eq": "(fp.eq {0} {1})", "ne": "(not (fp.eq {0} {1}))", "where": "(ite {all})"},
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
    if isinstance(value, float):
        return _float(value, dtype)
    if dtype is BOOL:
        return str(value).lower()
    if dtype.is_word:
        return f"(_ bv{int(value) % (1 << dtype.bits)} {dtype.bits})"
    top, bottom = abs(Fraction(value)).as_integer_ratio()
    text = str(top) if dtype is INTEGER else f"{top}.0"
    if bottom > 1:
        text = f"(/ {text} {bottom}.0)"
    return f"(- {text})" if value < 0 else text


def _float(value: float, dtype: DType) -> str:
    """A float by its sign, exponent and fraction bits."""
    if math.isnan(value):
        return f"(_ NaN {_format(dtype)})"
    if math.isinf(value):
        return f"(_ {'+' if value > 0 else '-'}oo {_format(dtype)})"
    exponent_bits = dtype.bits - dtype.precision
    exponent = max(math.frexp(value)[1] - 1 if value else -dtype.max_exponent, 1 - dtype.max_exponent)
    significand = int(abs(Fraction(value)) / Fraction(2) ** (exponent - dtype.precision + 1))
    hidden, fraction = divmod(significand, 1 << dtype.precision - 1)
    biased = (exponent + dtype.max_exponent) * hidden
    return f"(fp #b{math.copysign(1, value) < 0:d} #b{biased:0{exponent_bits}b} #b{fraction:0{dtype.precision - 1}b})"


@cache
def template(op: str, dtype: DType) -> str:
    """An operator's text over its operands alone. It is empty if SMT-LIB lacks the operator in this type."""
    if op in ("zero", "one"):
        return constant(op == "one", dtype)
    text = _TEMPLATES[dtype.kind].get(op, "")
    return re.sub(r"\{(?!all)([a-z]+)\}", lambda other: template(other[1], dtype), text)


def operation(op: str, dtype: DType, *operands: str) -> str:
    if not (text := template(op, dtype)):
        raise InexpressibleError(f"SMT-LIB has no `{op}` on {dtype}")
    if op == "floordiv" and dtype is INTEGER and operands[1].isdigit():
        text = "(div {0} {1})"
    return text.format(*operands, all=" ".join(operands))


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


def conversion(x: str, source: DType, target: DType) -> str | None:
    """A conversion between two types of numbers, or None if solvers share no way to write it."""
    extend = "sign_extend" if source.kind == "int" else "zero_extend"
    if source is INTEGER and target is REAL:
        return f"(to_real {x})"
    if source is INTEGER and target.is_word:
        return f"((_ int_to_bv {target.bits}) {x})"
    if source.is_word and target is INTEGER:
        return f"({'sbv' if source.kind == 'int' else 'ubv'}_to_int {x})"
    if source.is_word and target.is_word:
        more = target.bits - source.bits
        return f"((_ {extend} {more}) {x})" if more > 0 else f"((_ extract {target.bits - 1} 0) {x})"
    if source.is_word and target.is_float:
        # Widened first, so that one signed conversion serves every width.
        return f"((_ to_fp {_format(target)}) RNE ((_ {extend} 2) {x}))"
    if source.is_float and target.is_float:
        return f"((_ to_fp {_format(target)}) RNE {x})"
    if source.is_float and target.is_word:
        return f"((_ extract {target.bits - 1} 0) ((_ fp.to_sbv {target.bits + 2}) RTZ {x}))"
    return None


def cast(x: str, source: DType, target: DType) -> tuple[str, str]:
    """A conversion, and when it is defined."""
    if source is target:
        return x, "true"
    if source is BOOL:
        return f"(ite {x} {constant(1, target)} {constant(0, target)})", "true"
    if target is BOOL:
        return operation("ne", source, x, constant(0, source)), "true"
    if source is REAL and target is INTEGER:
        return f"(ite (< {x} 0.0) (- (to_int (- {x}))) (to_int {x}))", "true"
    if source.is_word and target is REAL:
        return cast(cast(x, source, INTEGER)[0], INTEGER, REAL)
    if (value := conversion(x, source, target)) is None:
        raise InexpressibleError(f"solvers share no conversion from {source} to {target}")
    if not (source.is_float and target.is_word):
        return value, "true"
    whole = f"(fp.roundToIntegral RTZ {x})"
    low, high = (constant(bound, source) for bound in (target.lowest, target.highest + 1))
    return value, f"(and (not (fp.isInfinite {x})) (fp.leq {low} {whole}) (fp.lt {whole} {high}))"
