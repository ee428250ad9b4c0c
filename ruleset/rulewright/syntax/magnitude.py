"""Refusing constants and shapes that are too large to work with, before anything computes them."""

from __future__ import annotations

import math
from fractions import Fraction

from rulewright import limits
from rulewright.errors import RulewrightError
from rulewright.ir.shapes import SIZE_LEAVES, read_size, size_nodes
from rulewright.ir.term import Term, walk


class Magnitudes:
    """Follows the value of each constant subterm while it is small."""

    def __init__(self) -> None:
        self._values: dict[Term, Fraction] = {}
        self._formulas: set[Term] = set()
        self._followed: set[Term] = set()

    def check(self, term: Term) -> None:
        """Check one node, whose operands were checked before it."""
        if len(term.shape) > limits.RANK:
            raise RulewrightError(f"the rank is over {limits.RANK}", "use fewer axes")
        if any(isinstance(dim, int) and dim > limits.LITERAL_SIZE for dim in term.shape):
            raise RulewrightError(f"a size is over {limits.LITERAL_SIZE:.0e}", "use a size name")
        for dim in term.shape:
            if isinstance(dim, Term) and dim.args and dim not in self._formulas:
                _check_formula(dim)
                self._formulas.add(dim)
        if term.op in ("pow", "shl") and term.args[1].args:
            # In `x ** 9 ** 9` the exponent was built again when it took the type of `x`, so its nodes are new.
            for node in walk(term.args[1], stop=self._followed.__contains__):
                self._follow(node)
        self._follow(term)

    def _follow(self, term: Term) -> None:
        self._followed.add(term)
        value = self._constant(term)
        if value is not None:
            _check_bits(_bits(value))
            self._values[term] = value

    def known(self, term: Term) -> Fraction | None:
        """The exact value of a constant that was checked, if it could be followed."""
        if term.op == "literal":
            return Fraction(term.value) if not isinstance(term.value, float) or math.isfinite(term.value) else None
        return self._values.get(term)

    def _constant(self, term: Term) -> Fraction | None:
        if not term.args or term.op in SIZE_LEAVES or term.dtype.is_word or term.dtype.is_float:
            return None
        a, b = self.known(term.args[0]), self.known(term.args[-1])
        if term.op in ("pow", "shl") and b is not None and abs(b) > limits.POWER:
            what = "exponent" if term.op == "pow" else "shift count"
            raise RulewrightError(f"the {what} is beyond {limits.POWER}", "use a smaller one, or a variable")
        if a is None or b is None:
            return None
        if term.op == "pow" and b.denominator == 1 and (a or b >= 0):
            _check_bits(_bits(a) * abs(int(b)))
            return a ** int(b)
        if term.op == "shl":
            return a * Fraction(2) ** int(b)
        if term.op == "div" and b:
            return a / b
        return {"add": a + b, "sub": a - b, "mul": a * b, "neg": -a, "cast": a}.get(term.op)


def check_size(size: Term) -> None:
    """Refuse a size expression that would take long to bring into normal form. Its parts are read smallest first."""
    _check_formula(size)
    for node in size_nodes(size):
        exponent = read_size(node.args[1]) if node.op == "pow" else 0
        if isinstance(exponent, int) and exponent > limits.SIZE_BITS:
            raise RulewrightError(f"the exponent in a size is beyond {limits.SIZE_BITS}", "use a smaller one")
        if exponent and isinstance(exponent, int) and isinstance(base := read_size(node.args[0]), Term):
            _check_formula(base, times=exponent**2)
        value = read_size(node)
        if isinstance(value, Term):
            _check_formula(value)
        elif abs(value) > 2**limits.SIZE_BITS:
            raise RulewrightError(f"a size, index or axis is beyond 2 ** {limits.SIZE_BITS}", "use a name for it")


def _check_formula(dim: Term, times: int = 1) -> None:
    nodes = walk(dim, stop=lambda node: node.op in SIZE_LEAVES or node.op == "axes")
    operations = len(dim.args) if dim.op == "axes" else sum(bool(node.args) for node in nodes)
    if max(operations, 1) * times > limits.SIZE_FORMULA:
        problem = f"the formula for a size has over {limits.SIZE_FORMULA} operations"
        raise RulewrightError(problem, "declare shapes with fewer names, or split the rule")


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length()) - 1


def _check_bits(bits: int) -> None:
    if bits > limits.CONSTANT_BITS:
        raise RulewrightError(f"the constant has over {limits.CONSTANT_BITS} bits", "use a smaller one")
