"""Formulas as SMT-LIB text.

Whatever SMT-LIB has no operator for, array elements and folds among them, becomes a constant, and constants of one
function are made equal when their arguments are. That can only add models, so `unsat` carries over.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from rulewright.export.smt_scalars import constant, conversion, operation, sort, template
from rulewright.ir.dtypes import INTEGER, REAL, DType
from rulewright.ir.term import Term
from rulewright_verify.prove.logic import TooHardError, ground_terms

# The pairs of calls that are made equal grow as the square of the calls. Leaving some out only adds models.
_MAX_PAIRS = 20_000
# Python refuses to write a number of over 4,300 digits.
_MAX_LITERAL_BITS = 12_000
# The operators of formulas that the rule language lacks.
_OWN = {
    "same": "(= {})",
    "whole": "(to_int {})",
    "isinf": "(fp.isInfinite {})",
    "isnegative": "(fp.isNegative {})",
    "trunc": "(fp.roundToIntegral RTZ {})",
}
COSTLY_FLOAT = frozenset({"mul", "div", "sqrt"})
# z3 writes out every factor of a power with a known exponent, and no limit stops it while it does.
# So the factors may have only this many bits in all.
_POWER_BITS = 2048
_SMALL = range(-2, 3)


def _word_power(base: str, exponent: str, dtype: DType) -> str:
    """By squaring, one bit of the exponent at a time."""
    text = one = constant(1, dtype)
    for bit in reversed(range(dtype.bits)):
        text = f"(let ((p {text})) (bvmul p p (ite (= ((_ extract {bit} {bit}) {exponent}) #b1) {base} {one})))"
    return text


def _scales(c: str, q: str, product: str) -> str:
    """What follows from `product = c * q` if `c` is not negative, by the order of `q` and each small number."""
    numbers = [constant(k, INTEGER) for k in _SMALL]
    facts = (f"(=> ({order} {q} {k}) ({order} {product} (* {k} {c})))" for k in numbers for order in ("<=", ">="))
    return f"(=> (>= {c} 0) (and {' '.join(facts)}))"


def _literal(term: Term, dtype: DType) -> str:
    if not dtype.is_float and max(map(int.bit_length, term.value.as_integer_ratio())) > _MAX_LITERAL_BITS:
        raise TooHardError
    return constant(term.value, dtype)


@dataclass(frozen=True)
class Script:
    """`constants` are the terms that were left to the solver, by their names in the text."""

    text: str
    constants: dict[str, Term]

    @property
    def is_exact(self) -> bool:
        """Whether a model of the script is a model of the formulas."""
        # The laws of `inv` and of the real `sqrt` leave them no freedom where they are defined.
        pinned = ("at", "size", "index", "position", "inv")
        return all(t.op in pinned or (t.op == "sqrt" and t.dtype is REAL) for t in self.constants.values())


class _Writer:
    def __init__(self, coarse: bool) -> None:
        self.coarse = coarse
        self.names: dict[Term, str] = {}
        self.lines: list[str] = []
        self.constants: dict[str, Term] = {}

    def dtype(self, term: Term) -> DType:
        return REAL if self.coarse and term.dtype is INTEGER else term.dtype

    def expression(self, term: Term) -> str | None:
        """A term over the names of its operands. None if it is left to the solver as a constant."""
        if not term.args or term.op in ("at", "fold", "order", "opaque_at"):
            return None
        operands, source = [self.names[arg] for arg in term.args], term.args[-1].dtype
        if self.coarse and self._is_too_fine(term, source):
            return operands[0] if term.op == "cast" and term.dtype is REAL else None
        if term.op == "cast":
            return conversion(operands[0], source, term.dtype)
        if term.op == "scales":
            return _scales(*operands)
        if term.op in _OWN:
            return _OWN[term.op].format(" ".join(operands))
        if term.op == "pow" and source.is_word:
            exponent = term.args[1]
            is_long = exponent.op == "literal" and not 0 <= exponent.value * source.bits <= _POWER_BITS
            return None if is_long else _word_power(operands[0], operands[1], source)
        dtype = self.dtype(term.args[-1])
        return operation(term.op, dtype, *operands) if template(term.op, dtype) else None

    def _is_too_fine(self, term: Term, source: DType) -> bool:
        if term.op in ("cast", "whole", "floordiv"):
            return INTEGER in (source, term.dtype)
        return source.is_float and term.op in COSTLY_FLOAT

    def write(self, term: Term) -> None:
        dtype = self.dtype(term)
        if term.op == "literal":
            self.names[term] = _literal(term, dtype)
            return
        name, text = f"t{len(self.names)}", self.expression(term)
        self.names[term] = name
        if text is not None:
            self.lines.append(f"(define-fun {name} () {sort(dtype)} {text})")
            return
        self.constants[name] = term
        about = " ".join([term.op, ascii(term.name).strip("'"), *(self.names.get(arg, "_") for arg in term.args)])
        self.lines.append(f"(declare-const {name} {sort(dtype)}) ; {about if term.op != 'fold' else term.name}")
        if term.op == "size":
            self.lines.append(f"(assert (>= {name} {'0.0' if self.coarse else '0'}))")

    def congruence(self) -> None:
        functions: dict[object, list[Term]] = {}
        for term in self.constants.values():
            if term.args and term.op != "fold":
                kinds = tuple(arg if arg.op == "fold" and arg.name == "lane" else arg.dtype for arg in term.args)
                functions.setdefault((term.op, term.attrs, term.dtype, kinds), []).append(term)
        pairs = 0
        for calls in functions.values():
            varying = [call for call in calls if any(arg.op != "literal" for arg in call.args)]
            fixed = [call for call in calls if call not in varying] if varying else []
            for a, b in (*combinations(varying, 2), *((a, b) for a in varying for b in fixed)):
                different = [(x, y) for x, y in zip(a.args, b.args, strict=True) if x is not y]
                if not any(x.op == y.op == "literal" for x, y in different) and (pairs := pairs + 1) < _MAX_PAIRS:
                    equal = " ".join(f"(= {self.names[x]} {self.names[y]})" for x, y in different)
                    self.lines.append(f"(assert (=> {equal} (= {self.names[a]} {self.names[b]})))")


def write_script(formulas: Sequence[Term], coarse: bool = False) -> Script:
    """A script that asserts the formulas. A `coarse` one takes integers for reals and float products for unknowns."""
    writer = _Writer(coarse)
    for term in ground_terms(formulas):
        writer.write(term)
    writer.congruence()
    lines = [*writer.lines, *(f"(assert {writer.names[formula]})" for formula in formulas)]
    return Script("\n".join(lines) + "\n", writer.constants)
