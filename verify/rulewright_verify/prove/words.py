"""Wrapping integers posed as unbounded ones, where division is far easier for the solver than in bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rulewright.ir.dtypes import INTEGER, DType
from rulewright.ir.term import Term, literal
from rulewright_verify.prove import logic
from rulewright_verify.prove.elements import absolute, truncating
from rulewright_verify.prove.logic import (
    Fresh,
    TooHardError,
    add,
    and_,
    eq,
    floordiv,
    ground_terms,
    le,
    mul,
    neg,
    not_,
    sub,
    where,
)

_QUOTIENTS = {"floordiv": floordiv, "mod": floordiv, "tdiv": truncating, "tmod": truncating}
_ARITHMETIC = frozenset({"add", "mul", "neg", "abs", "shl", "shr", "cast", "fold", *_QUOTIENTS})


def _number(value: int) -> Term:
    return literal(value, INTEGER)


def _in_range(x: Term, dtype: DType) -> Term:
    return and_(le(_number(dtype.lowest), x), le(x, _number(dtype.highest)))


class Unbounded:
    """Sums and products are left unwrapped until something looks at their value, and then too if they cannot overflow.

    `impossible` says whether some formulas over unbounded integers are proved to have no model.
    """

    def __init__(self, fresh: Fresh, impossible: Callable[[list[Term]], bool]) -> None:
        self.fresh, self.impossible = fresh, impossible
        self._known: list[Term] = []
        self._loose: dict[Term, Term] = {}
        self._exact: dict[Term, Term] = {}

    def translate(self, formulas: Sequence[Term]) -> list[Term]:
        # The formulas with no arithmetic come first: they hold the bounds that rule overflow out.
        ordered = sorted(formulas, key=lambda f: any(t.op in _ARITHMETIC for t in ground_terms([f])))
        for formula in ordered:
            translated = self.exact(formula)
            self._known.append(translated)
        return self._known

    def exact(self, term: Term) -> Term:
        if term not in self._exact:
            self._exact[term] = self._word(term) if term.dtype.is_word else self._other(term)
        return self._exact[term]

    def _other(self, term: Term) -> Term:
        if term.op in ("fold", "order", "opaque_at") or not term.args:
            return term
        if term.op == "cast" and term.args[0].dtype.is_word:
            if term.dtype is not INTEGER:
                raise TooHardError
            return self.exact(term.args[0])
        if term.op == "eq" and term.args[0].dtype.is_word and not all(arg in self._exact for arg in term.args):
            a, b = term.args
            if "literal" not in (a.op, b.op) and not any(self._fits(self.loose(x), x.dtype) for x in term.args):
                return eq(self._wrapped(sub(self.loose(a), self.loose(b)), a.dtype), logic.ZERO)
        return logic.remake(term, [self.exact(arg) for arg in term.args])

    def loose(self, term: Term) -> Term:
        """An integer that wraps to the word."""
        if term not in self._loose:
            self._loose[term] = self._ring(term) or self.exact(term)
        return self._loose[term]

    def _ring(self, term: Term) -> Term | None:
        if term.op in ("add", "mul", "neg"):
            return logic.remake(term, [self.loose(arg) for arg in term.args])
        if term.op == "not":
            return sub(_number(-1), self.loose(term.args[0]))
        if term.op == "shl" and term.args[1].op == "literal" and 0 <= term.args[1].value < term.dtype.bits:
            return mul(self.loose(term.args[0]), _number(1 << int(term.args[1].value)))
        if term.op == "cast" and term.args[0].dtype.is_integral:
            return self.exact(term.args[0])
        return absolute(self.exact(term.args[0])) if term.op == "abs" else None

    def _fits(self, x: Term, dtype: DType) -> bool:
        return self.impossible([*self._known, not_(_in_range(x, dtype))])

    def _wrapped(self, x: Term, dtype: DType) -> Term:
        modulus = _number(1 << dtype.bits)
        return sub(x, mul(modulus, floordiv(sub(x, _number(dtype.lowest)), modulus)))

    def _word(self, term: Term) -> Term:
        dtype = term.dtype
        if term.op == "literal":
            return _number(int(term.value))
        if term.op in ("at", "fold", "unknown", "opaque_at"):
            index = [self.exact(arg) for arg in term.args] if term.op == "at" else []
            value = logic.at(term.name, index, INTEGER) if term.op == "at" else self.fresh.unknown(INTEGER)
            self._known.append(_in_range(value, dtype))
            return value
        if (ring := self._ring(term)) is not None:
            return ring if self._fits(ring, dtype) else self._wrapped(ring, dtype)
        args = [self.exact(arg) for arg in term.args]
        if term.op in ("where", "minimum", "maximum"):
            return logic.remake(term, args)
        if term.op == "shr" and args[1].op == "literal" and 0 <= args[1].value < dtype.bits:
            return floordiv(args[0], _number(1 << int(args[1].value)))
        if term.op == "and":
            for mask, x in (args, args[::-1]):
                if mask.op == "literal" and mask.value >= 0 and not int(mask.value) & int(mask.value + 1):
                    return sub(x, mul(add(mask, logic.ONE), floordiv(x, add(mask, logic.ONE))))
        if term.op not in _QUOTIENTS:
            raise TooHardError
        quotient = _QUOTIENTS[term.op](*args)
        if term.op in ("mod", "tmod"):
            return sub(args[0], mul(args[1], quotient))
        # Only the least value divided by -1 overflows.
        overflows = and_(eq(args[0], _number(dtype.lowest)), eq(args[1], neg(logic.ONE)))
        return quotient if self.impossible([*self._known, overflows]) else where(overflows, args[0], quotient)
