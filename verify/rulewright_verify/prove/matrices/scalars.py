"""What is known of the numbers in one case of a rule: symbols, equations that were solved, and facts for the solver."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from functools import partial, reduce
from typing import NamedTuple

from flint import fmpq

from rulewright.ir import shapes
from rulewright.ir.dtypes import REAL
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Dim, Term, literal
from rulewright.ops.build import apply, cast, replace_nodes, var
from rulewright_verify.prove.logic import TooHardError
from rulewright_verify.prove.matrices import ratios
from rulewright_verify.prove.matrices.oracle import Oracle
from rulewright_verify.prove.matrices.ratios import ONE, ZERO, Ratio, Scalar, symbols_in

# Laws that only bring in new symbols stop with this many left, for those that a proof cannot do without.
_RESERVE = 30


class ImpossibleError(Exception):
    """The assumptions contradict each other, so there is nothing to prove."""


def slot(number: int) -> Term:
    """Where a `Fact` has one of its operands."""
    return var(f"#operand{number}", REAL, ())


class Fact(NamedTuple):
    """A rank-0 condition on some scalars. It is defined and true, or with `if_defined`, true where it is defined."""

    claim: Term
    operands: tuple[Scalar, ...]
    if_defined: bool = False


def compared(x: Scalar, relation: str) -> Fact:
    """`x` in that relation to 0."""
    return Fact(apply(relation, slot(0), literal(0, REAL)), (x,))


class Scalars:
    """Each symbol stands for one real number. `version` counts what has been learnt."""

    def __init__(self, oracle: Oracle) -> None:
        self.oracle = oracle
        self.count = self.version = 0
        self.facts: dict[Fact, None] = {}
        # The symbols that stand for sizes, and their terms. No equation is solved for one of them.
        self.whole: dict[int, Term] = {}
        self.solved: dict[int, Scalar] = {}
        self._unsolved: list[Scalar] = []
        self._nonzero: set[Scalar] = set()
        self._sizes: dict[Term, Scalar] = {}
        self._current: dict[Scalar, Scalar] = {}
        self._terms: dict[Scalar, Term] = {}
        self._formulas: dict[Fact, Term] = {}

    @property
    def has_room(self) -> bool:
        return self.count < ratios.MAX_SYMBOLS - _RESERVE

    def fresh(self) -> Scalar:
        if self.count == ratios.MAX_SYMBOLS:
            raise TooHardError
        self.count += 1
        return ratios.symbol(self.count - 1)

    def size(self, dim: Dim) -> Scalar:
        if isinstance(dim, int):
            return fmpq(dim)
        if dim.op in ("add", "sub", "mul"):
            a, b = (self.size(shapes.read_size(arg)) for arg in dim.args)
            return {"add": a + b, "sub": a - b, "mul": a * b}[dim.op]
        if dim not in self._sizes:
            self._sizes[dim] = self.fresh()
            self.whole[self.count - 1] = cast(dim, REAL)
        return self._sizes[dim]

    def current(self, x: Scalar) -> Scalar:
        """The same number, without the symbols that were solved for."""
        if not isinstance(x, Ratio) or not self.solved or x.symbols.isdisjoint(self.solved):
            return x
        if x not in self._current:
            top, bottom = map(self._substituted, ratios.parts(x))
            if not bottom:
                raise ImpossibleError
            self._current[x] = top * ratios.flipped(bottom)
        return self._current[x]

    def _substituted(self, polynomial: Scalar) -> Scalar:
        number = next((at for at in sorted(symbols_in(polynomial)) if at in self.solved), None)
        if number is None:
            return polynomial
        quotient, rest = ratios.divided(polynomial, number)
        return self._substituted(quotient) * self.solved[number] + self._substituted(rest)

    def reciprocal(self, x: Scalar) -> Scalar | None:
        """The only way to divide: None unless `x` is known not to be zero."""
        return ratios.flipped(self.current(x)) if self.is_nonzero(x) else None

    def is_nonzero(self, x: Scalar) -> bool:
        return bool(self.current(x)) and next(self.doubts(x), None) is None

    def doubts(self, x: Scalar) -> Iterator[Scalar]:
        """The factors of `x` that may be zero."""
        for factor, power in ratios.factored(self.current(x))[1]:
            if power > 0 and factor not in self._nonzero:
                if self.follows(compared(factor, "ne"), "a scalar is not zero"):
                    self._nonzero.add(factor)
                else:
                    yield factor

    def has_sign(self, x: Scalar, relation: str) -> bool:
        """Whether `x` is certainly `gt` or `ge` 0."""
        x = self.current(x)
        if not isinstance(x, Ratio):
            return bool(x > 0 or (x == 0 and relation == "ge"))
        return self.follows(compared(x, relation), "a scalar has the sign that is needed")

    def is_zero(self, x: Scalar) -> bool:
        x = self.current(x)
        return self.follows(compared(x, "eq"), "two scalars are equal") if isinstance(x, Ratio) else not x

    def assume(self, fact: Fact) -> None:
        if fact not in self.facts:
            self.facts[fact] = None
            self.version += 1

    def assume_nonzero(self, x: Scalar) -> None:
        self.assume(compared(x, "ne"))
        self._note_nonzero(x)

    def _note_nonzero(self, x: Scalar) -> None:
        if not (x := self.current(x)):
            raise ImpossibleError
        self._nonzero.update(factor for factor, _ in ratios.factored(x)[1])

    def equate(self, a: Scalar, b: Scalar) -> None:
        zero = ratios.parts(self.current(a - b))[0]
        if zero and not self._solve(zero) and zero not in self._unsolved:
            self._unsolved.append(zero)
            self.assume(compared(zero, "eq"))

    def solve_again(self) -> None:
        """An equation may have become linear, or its coefficient known not to be zero."""
        self._unsolved = [x for x in self._unsolved if not self._solve(ratios.parts(self.current(x))[0])]

    def _solve(self, zero: Scalar) -> bool:
        if not zero or self._solve_linear(zero, by_constant=True):
            return True
        doubts = list(self.doubts(zero))
        if not doubts:
            raise ImpossibleError
        return len(doubts) == 1 and any(self._solve_linear(doubts[0], way) for way in (True, False))

    def _solve_linear(self, zero: Scalar, by_constant: bool) -> bool:
        for number in sorted(symbols_in(zero).difference(self.whole), reverse=True):
            slope, rest = ratios.divided(zero, number)
            if number in symbols_in(slope) or (by_constant and isinstance(slope, Ratio)):
                continue
            if (scale := self.reciprocal(slope)) is not None:
                self._substitute(number, -rest * scale)
                return True
        return False

    def _substitute(self, number: int, value: Scalar) -> None:
        self.solved[number], self._current = value, {}
        for other, old in list(self.solved.items()):
            self.solved[other] = self.current(old)
        self.version += 1
        for factor in [factor for factor in self._nonzero if number in factor.symbols]:
            self._note_nonzero(factor)

    def follows(self, query: Fact, title: str) -> bool:
        """Whether the solver shows it from the facts that have to do with it."""
        reached = self._unknowns(query)
        others, related = {fact: self._unknowns(fact) for fact in self.facts}, []
        while near := [fact for fact, found in others.items() if not found or not found.isdisjoint(reached)]:
            related += near
            reached = reached.union(*map(others.pop, near))
        return self.oracle.follows(self.written(query), map(self._formula, related), title)

    def _unknowns(self, fact: Fact) -> frozenset[int]:
        return frozenset().union(*(symbols_in(self.current(x)) for x in fact.operands))

    def _formula(self, fact: Fact) -> Term:
        fact = fact._replace(operands=tuple(map(self.current, fact.operands)))
        if fact not in self._formulas:
            self._formulas[fact] = self.oracle.formula(self.written(fact), fact.if_defined)
        return self._formulas[fact]

    def written(self, fact: Fact) -> Term:
        return replace_nodes([fact.claim], {slot(at): self.term(x) for at, x in enumerate(fact.operands)})[0]

    def term(self, x: Scalar) -> Term:
        """A scalar as a rank-0 term, with a variable for each symbol."""
        if (x := self.current(x)) not in self._terms:
            top, bottom = ratios.parts(x)
            above = self._polynomial(top)
            self._terms[x] = above if bottom == ONE else apply("div", above, self._polynomial(bottom))
        return self._terms[x]

    def _polynomial(self, x: Scalar) -> Term:
        products = []
        for coefficient, numbers in ratios.monomials(x):
            factors = [self.whole.get(at) or var(f"#scalar{at}", REAL, ()) for at in numbers]
            scale = literal(Fraction(int(coefficient.p), int(coefficient.q)), REAL)
            products.append(
                reduce(partial(apply, "mul"), factors if coefficient == 1 and factors else [scale, *factors])
            )
        return reduce(partial(apply, "add"), products) if x != ZERO else literal(0, REAL)

    def is_inconsistent(self) -> bool:
        formulas = map(self._formula, self.facts)
        return self.oracle.follows(as_term(False), formulas, "no scalars satisfy the assumptions")
