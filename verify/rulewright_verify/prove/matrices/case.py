"""One case of a rule: take what the guard and the left side give, and apply laws in rounds until the goal falls."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress

from rulewright.ir.term import Term, walk
from rulewright.ops import OPS
from rulewright.ops.traits import may_be_undefined
from rulewright.rules.rule import conjuncts, tested
from rulewright_verify.prove.matrices.algebra import Algebra
from rulewright_verify.prove.matrices.definedness import Promises
from rulewright_verify.prove.matrices.oracle import Oracle
from rulewright_verify.prove.matrices.ratios import ZERO
from rulewright_verify.prove.matrices.reading import Reading, is_readable, is_single
from rulewright_verify.prove.matrices.scalars import Scalars, compared
from rulewright_verify.prove.matrices.words import Matrix, MismatchError
from rulewright_verify.prove.problem import Problem, is_about_sizes

# How many overlaps each round may resolve. Most rules fall in the first two.
_ROUNDS = (10, 30, 60, 120, 300, 600)
# Signs are looked for only in a rule with one of these.
_SIGNED = frozenset({"abs", "sqrt", "log", "div", "maximum", "minimum", "sign", "relu"})
_MIRRORED = {"lt": "gt", "le": "ge"}


def _is_det(node: Term) -> bool:
    return node.op == "det" and is_readable(node.args[0])


class Case:
    """The terms are plain, and every size name is positive. `is_zero` says of some scalars whether they are 0 here.

    Its methods raise ImpossibleError if no input is in the case.
    """

    def __init__(self, problem: Problem, oracle: Oracle, is_zero: Mapping[Term, bool]) -> None:
        self.problem, self.is_zero = problem, is_zero
        self.nodes = walk(*problem.terms)
        self.scalars = Scalars(oracle)
        self.algebra = Algebra(self.scalars, oracle.search.solver.charge)
        promises = Promises(oracle.is_positive)
        given = promises.of(problem.left).union(*map(promises.of, conjuncts(problem.guard)))
        self.reading = Reading(self.algebra, given, any(node.op in ("tril", "triu") for node in self.nodes))
        self.regularity = self.reading.regularity
        # Square matrices that are worth an inverse if they have one, although the rule does not write it.
        self._invertible = [node.args[0] for node in self.nodes if _is_det(node)]

    def is_proved(self) -> bool:
        # Equations come first, since what is symmetric is read more simply.
        for test in sorted(map(tested, conjuncts(self.problem.guard)), key=lambda test: test.op != "eq"):
            with suppress(MismatchError):
                self._assume(test)
        sides = self.reading.matrix(self.problem.left), self.reading.matrix(self.problem.right)
        difference = self.algebra.sub(*sides)
        for term, is_zero in self.is_zero.items():
            value = self.reading.scalar(term)
            if is_zero:
                self.scalars.equate(value, ZERO)
            else:
                self.scalars.assume_nonzero(value)
        for count, budget in enumerate(_ROUNDS):
            self.regularity.budget, before = budget, self.algebra.version
            self.algebra.basis.complete(budget)
            for _ in self._steps(difference, sides, is_late=count > 0):
                if self._is_right_defined() and (self._is_zero(difference) or self._have_one_logarithm()):
                    return True
            if count and self.algebra.version == before and self.algebra.basis.is_complete and not self.reading.pending:
                break
        return self.scalars.is_inconsistent()

    def doubt(self) -> Term | None:
        """A divisor or a factor that may be 0, so that the two cases are worth telling apart."""
        operands = [node.args[-1] for node in self.reading.pending if node.op in ("div", "inv")]
        operands += [arg for node in self.nodes if node.op == "mul" for arg in node.args]
        scalars = [x for x in operands if x in self.reading.values and is_single(x) and x not in self.is_zero]
        doubts = {x: set(self.scalars.doubts(self.reading.scalar(x))) for x in scalars}
        blocking = {doubt for scale in self.algebra.basis.blocking() for doubt in self.scalars.doubts(scale)}
        chosen = [x for x in scalars if doubts[x] & blocking]
        if not chosen and self.reading.pending:
            chosen = [x for x in scalars if doubts[x]]
        return next(iter(chosen), None)

    def _assume(self, test: Term) -> None:
        """Take a condition that holds at every element. One that says nothing here is dropped."""
        reading, operands = self.reading, test.args
        is_real = bool(operands) and all(map(is_readable, operands))
        if 0 in test.shape or is_about_sizes(test):
            return
        if test.op == "spd" and is_real:
            if 0 not in operands[0].shape:
                self.regularity.assume_definite(reading.square(operands[0]))
        elif test.op == "eq" and is_real and is_single(test):
            self.scalars.equate(*map(reading.scalar, operands))
        elif test.op == "eq" and is_real:
            difference = reading.difference(operands[0], operands[1], test)
            self.algebra.assume_equal(difference, difference.scaled(ZERO))
            factors = (arg for node in walk(test) if node.op == "matmul" for arg in node.args)
            self._invertible += [x for x in factors if x.rank == 2 and is_readable(x)]
        elif is_single(test):
            self.scalars.assume(reading.fact(test))
        elif test.op in ("gt", "ge", "ne", *_MIRRORED) and is_real and test.rank == 1:
            x, y = operands[::-1] if test.op in _MIRRORED else operands
            diagonal = reading.patterns.diag_of_blocks(reading.difference(x, y, test))
            takes = {"gt": self.regularity.assume_definite, "ge": self.regularity.assume_semidefinite}
            takes.get(_MIRRORED.get(test.op, test.op), self.regularity.assume_regular)(diagonal)

    def _steps(self, difference: Matrix, sides: tuple[Matrix, Matrix], is_late: bool) -> Iterator[None]:
        """One round. It pauses wherever the goal may have fallen."""
        reading, basis = self.reading, self.algebra.basis
        yield
        self.algebra.apply_laws()
        if is_late and any(x.kind == "diagonal_part" for x in reading.patterns.meanings.values()):
            self.regularity.note_diagonals()
            self.regularity.relate_diagonals()
        words = [word for x in (difference, self.algebra.normal(difference)) for cell in x for word in cell.terms]
        for word in [*words, *basis.rules]:
            reading.traces.name_within(word)
        reading.patterns.multiply_out(words)
        reading.merge_equal()
        for laws in (self.regularity, reading.patterns, reading.traces):
            laws.apply_laws()
        if is_late or any(node.op in ("det", "prod") for node in self.nodes):
            reading.determinants.apply_laws()
        reading.powers.apply_laws()
        self.scalars.solve_again()
        basis.unpark()
        yield
        for term, condition in list(reading.pending.items()):
            if condition.shown():
                condition.assume()
                del reading.pending[term]
                reading.established.add(term)
                basis.complete(self.regularity.budget)
        yield
        if is_late:
            self._find_inverses()
            self._identify_factors(sides)
            self._find_signs()
            yield

    def _find_inverses(self) -> None:
        for x in map(self.reading.matrix, self._invertible):
            if x.rows and self.regularity.is_regular(x):
                self.regularity.assume_regular(x)

    def _find_signs(self) -> None:
        """The determinant and the trace of a semidefinite matrix are not negative, and nor is a sum of squares."""
        reading = self.reading
        if any(node.op in _SIGNED for node in self.nodes):
            determinants = {x: reading.matrix(x.args[0]) for x in self.nodes if x in reading.values and _is_det(x)}
            for term, x in (determinants | reading.forms).items():
                if x.rows and x.is_square and self.regularity.is_semidefinite(x):
                    self.scalars.assume(compared(reading.scalar(term), "ge"))

    def _identify_factors(self, sides: tuple[Matrix, Matrix]) -> None:
        """A side of the rule is a Cholesky factor if it has a factor's properties."""
        for term, x in self.reading.factored.items():
            for side in sides if term not in self.reading.pending else ():
                if side.shape == x.shape and side != self.reading.values[term]:
                    self.regularity.note_diagonals()
                    rest = self.algebra.sub(self.algebra.mul(side, side.T), x)
                    self.reading.patterns.multiply_out(word for cell in rest for word in cell.terms)
                    if self._is_zero(rest) and self.regularity.is_factor_of(side, x):
                        self.algebra.assume_equal(side, self.reading.values[term])

    def _is_right_defined(self) -> bool:
        """Whether every element is. An operator that may have no value counts as having none until it is shown to."""

        def needs_nothing(node: Term) -> bool:
            is_shape = node.op in ("zeros_like", "ones_like") or OPS[node.op].family == "query"
            return is_shape or node in self.reading.given or 0 in node.shape

        needed = (node for node in walk(self.problem.right, stop=needs_nothing) if not needs_nothing(node))
        return all(node in self.reading.established for node in needed if may_be_undefined(node))

    def _is_zero(self, x: Matrix) -> bool:
        return all(self.scalars.is_zero(scale) for cell in self.algebra.normal(x) for scale in cell.terms.values())

    def _have_one_logarithm(self) -> bool:
        sides = self.problem.left, self.problem.right
        return all(map(is_single, sides)) and self.reading.powers.have_one_logarithm(*map(self.reading.scalar, sides))
