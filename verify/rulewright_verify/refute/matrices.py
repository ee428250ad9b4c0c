"""Matrices that random elements seldom make: singular, symmetric, definite, triangular and orthogonal ones, all exact.

A condition is met by trial: a variable is made a matrix of some kind, or solved for, and the condition is evaluated.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction
from random import Random
from typing import Any, TypeAlias

import numpy as np
from flint import fmpq, fmpq_mat

from rulewright.errors import IllFormedError
from rulewright.ir.term import Term, literal, variables, walk
from rulewright.ops.build import apply
from rulewright.ops.expand import expand
from rulewright.rules.rule import Rule, conjuncts, tested
from rulewright_verify.claims import FACTORISATIONS, is_about_matrices, succeeds
from rulewright_verify.reference import TooLargeError, evaluate, guard_holds
from rulewright_verify.refute.values import as_element
from rulewright_verify.sample import Sample

# An array of Python objects, whose arithmetic the stubs of NumPy do not describe.
Array: TypeAlias = Any
# Larger variables are left alone. A variable is solved for at one evaluation for each element, so in fewer still.
_MOST_ELEMENTS, _MOST_UNKNOWNS = 400, 25
# How many changes are tried for one condition.
_TRIES = 6
# Evaluations here count for less than a trial's, so that a narrow guard still leaves a search some trials.
_CHEAPER = 4


def _small(rng: Random, rows: int, columns: int) -> Array:
    return np.array([Fraction(rng.randint(-3, 3)) for _ in range(rows * columns)], object).reshape(rows, columns)


def _eye(n: int) -> Array:
    return np.eye(n, dtype=int).astype(object)


def _factor(rng: Random, n: int) -> Array:
    return np.tril(_small(rng, n, n), -1) + _eye(n) * (abs(_small(rng, 1, n)) + 1)


def _gram(x: Array) -> Array:
    return x @ x.T


def _mirrored(x: Array, sign: int) -> Array:
    return x + sign * x.T


def _signed_order(rng: Random, n: int) -> Array:
    return _eye(n)[rng.sample(range(n), n)] * [rng.choice((1, -1)) for _ in range(n)]


def _orthogonal(rng: Random, n: int) -> Array:
    """A reflection in a rational vector is rational."""
    v = _small(rng, n, 1)
    return (_eye(n) - 2 * _gram(v) / ((v * v).sum() or 1)) @ _signed_order(rng, n)


# Square matrices of each kind. A variable that is not square gets the corner of one.
KINDS: dict[str, Callable[[Random, int], Array]] = {
    "singular": lambda rng, n: _small(rng, n, n - 1) @ _small(rng, n - 1, n),
    "symmetric": lambda rng, n: _mirrored(_small(rng, n, n), 1),
    "skew": lambda rng, n: _mirrored(_small(rng, n, n), -1),
    "definite": lambda rng, n: _gram(_factor(rng, n)),
    "semidefinite": lambda rng, n: _gram(_small(rng, n, n - 1)),
    "negative definite": lambda rng, n: -_gram(_factor(rng, n)),
    "definite below": lambda rng, n: _gram(_factor(rng, n)) + np.triu(_small(rng, n, n), 1),
    "factor": _factor,
    "lower": lambda rng, n: np.tril(_small(rng, n, n)),
    "upper": lambda rng, n: np.triu(_small(rng, n, n)),
    "diagonal": lambda rng, n: _eye(n) * _small(rng, 1, n),
    "orthogonal": _orthogonal,
    "signed permutation": _signed_order,
    "projection": lambda rng, n: _gram(_orthogonal(rng, n)[:, : rng.randint(1, n)]),
    "nilpotent": lambda rng, n: _small(rng, n, n) * np.outer(np.arange(n) < n // 2, np.arange(n) >= n // 2),
}
# The other ways to change a variable, for an equation that is affine in it, or in its last row as a determinant is.
_SOLVED = ("solved", "last row solved")
Move = tuple[tuple[Term, ...], str]


class Matrices:
    """Edits the arrays of samples in place, if the rule is about matrices. `work` is what the last one cost."""

    def __init__(self, rule: Rule, rng: Random) -> None:
        self.rng, self.work = rng, 0
        left, right = (walk(expand(side, ["call"])) for side in (rule.left, rule.right))
        is_suited = is_about_matrices(*rule.terms)
        self.leaves = [leaf for leaf in rule.variables if is_suited and leaf.dtype.kind != "bool"]
        self.guard = sorted(conjuncts(rule.guard), key=lambda part: len(variables(part)))
        self.factored = [succeeds(node) for node in left if node.op == "cholesky"]
        operands = dict.fromkeys(node.args[0] for node in (*left, *right) if node.op in FACTORISATIONS)
        self.needles = [apply("all", apply("eq", apply("det", x), literal(0, x.dtype))) for x in operands]
        self._successes: Counter[tuple[Term, Move]] = Counter()

    def shape(self, sample: Sample, varied: bool) -> None:
        """Give some variables a kind, and try to meet the guard and to let the left side's factors exist."""
        rng, self.work = self.rng, 0
        leaves = [leaf for leaf in self.leaves if 0 < sample.inputs[leaf.name].size <= _MOST_ELEMENTS]
        if not leaves:
            return
        if varied and rng.random() < 0.4:
            kind = rng.choice(list(KINDS))
            for leaf in leaves:
                self._give_kind(sample.inputs[leaf.name], leaf, kind if rng.random() < 0.7 else rng.choice(list(KINDS)))
        wanted = [*self.guard, *(self.factored if rng.random() < 0.8 else ())]
        wanted += [rng.choice(self.needles)] if varied and self.needles and rng.random() < 0.3 else []
        met: list[Term] = []
        for condition in wanted:
            free = [leaf for leaf in variables(condition) if leaf in leaves]
            if self._holds(condition, sample) or (free and self._meet(condition, met, free, sample)):
                met.append(condition)

    def _holds(self, condition: Term, sample: Sample) -> bool:
        known: dict[Term, Array] = {}
        try:
            return guard_holds(condition, sample.inputs, sample.sizes, known)
        except (IllFormedError, TooLargeError):
            return False
        finally:
            self.work += sum(value.size for value in known.values()) // _CHEAPER

    def _meet(self, condition: Term, met: Sequence[Term], free: list[Term], sample: Sample) -> bool:
        """Try changes until one makes a condition true and keeps the others. Those that did before are preferred."""
        matrices = [leaf for leaf in free if sample.inputs[leaf.name].ndim >= 2]
        groups = dict.fromkeys([*((leaf,) for leaf in matrices), tuple(matrices)] if matrices else [])
        moves: list[Move] = [(group, kind) for group in groups for kind in KINDS]
        weights = [1 + 20 * self._successes[condition, move] ** 0.5 for move in moves]
        if tested(condition).op == "eq":
            solved: list[Move] = [((leaf,), way) for leaf in free for way in _SOLVED]
            moves, weights = moves + solved, weights + [4 + 40 * self._successes[condition, m] ** 0.5 for m in solved]
        for group, way in self.rng.choices(moves, weights, k=_TRIES) if moves else ():
            before = {leaf.name: sample.inputs[leaf.name].copy() for leaf in group}
            for leaf in group:
                if way in KINDS:
                    self._give_kind(sample.inputs[leaf.name], leaf, way)
                else:
                    self._solve(tested(condition), leaf, sample, way != _SOLVED[0])
            if all(self._holds(each, sample) for each in (condition, *met)):
                self._successes[condition, (group, way)] += 1
                return True
            sample.inputs.update(before)
        return False

    def _give_kind(self, array: Array, leaf: Term, kind: str) -> None:
        for at in np.ndindex(array.shape[:-2]) if array.ndim >= 2 else ():
            rows, columns = array.shape[-2:]
            corner = KINDS[kind](self.rng, max(rows, columns))[:rows, :columns]
            array[at].flat = [as_element(Fraction(item), leaf.dtype) for item in corner.flat]

    def _solve(self, equation: Term, leaf: Term, sample: Sample, last_row: bool) -> None:
        """Change a variable as if an equation were affine in it. Elements that it leaves free keep their values."""
        array: Array = sample.inputs[leaf.name]
        places = range(array.size)[-array.shape[-1] if last_row and array.ndim else 0 :]
        if len(places) > _MOST_UNKNOWNS or leaf.dtype.is_float or (start := self._residue(equation, sample)) is None:
            return
        slopes = []
        for at in places:
            old, array.flat[at] = array.flat[at], as_element(array.flat[at] + 1, leaf.dtype)
            moved, array.flat[at] = self._residue(equation, sample), old
            if moved is None:
                return
            slopes.append([after - before for before, after in zip(start, moved, strict=True)])
        reduced, rank = fmpq_mat([*slopes, start]).transpose().rref()
        for row in reduced.tolist()[:rank]:
            if (pivot := next(at for at, item in enumerate(row) if item)) < len(places):
                step = Fraction(int(row[-1].p), int(row[-1].q))
                array.flat[places[pivot]] = as_element(array.flat[places[pivot]] - step, leaf.dtype)

    def _residue(self, equation: Term, sample: Sample) -> list[Any] | None:
        """The difference of the two sides, if it is made of fractions."""
        known: dict[Term, Array] = {}
        try:
            sides = np.broadcast_arrays(*(evaluate(x, sample.inputs, sample.sizes, known) for x in equation.args))
        except (IllFormedError, TooLargeError, ValueError):
            return None
        self.work += sum(value.size for value in known.values()) // _CHEAPER
        elements = (x for side in sides for x in side.flat)
        if not 0 < sides[0].size <= _MOST_ELEMENTS or not all(isinstance(x, Fraction | int) for x in elements):
            return None
        return [fmpq(*(a - b).as_integer_ratio()) for a, b in zip(sides[0].flat, sides[1].flat, strict=True)]
