"""Deciding the guards of rules at their matches in small e-graphs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from rulewright.ir.term import Term
from rulewright_miner.engine.matcher import ANCHOR, Matcher, Matches
from rulewright_miner.engine.nodes import ID, Ints, Mask, Nodes, keys
from rulewright_miner.engine.trees import Condition, Equation, Tree
from rulewright_miner.scalar.evaluator import Evaluator
from rulewright_miner.scalar.language import Language
from rulewright_verify.exhaustive import Values

# A condition on some terms, and whether that follows from the guard of the goal.
Claim: TypeAlias = tuple[Condition, tuple[Tree, ...]]
Confirm: TypeAlias = Callable[[Claim], bool]
_UNKNOWN = 1 << 20


class Rules:
    """Directed equations, compiled. Of each condition in each guard, `tests` has a number and `registers` operands."""

    def __init__(self, directed: Sequence[Equation], language: Language) -> None:
        self.language = language
        self.matcher: Matcher = language.matcher([(each.left, each.right) for each in directed])
        conditions = [condition for each in directed for condition in each.guard]
        self.distinct = list({each.test: each for each in conditions}.values())
        numbers = {each.test: number for number, each in enumerate(self.distinct)}
        shape = len(directed), max((len(each.guard) for each in directed), default=0)
        self.tests = np.full(shape, -1, np.intp)
        self.registers = np.full((*shape, max([1, *(len(each.holes) for each in conditions)])), ANCHOR, np.intp)
        for row, (equation, registers) in enumerate(zip(directed, self.matcher.registers, strict=True)):
            for column, (test, holes) in enumerate(equation.guard):
                self.tests[row, column] = numbers[test]
                self.registers[row, column, : len(holes)] = [registers[hole] for hole in holes]


class Oracle(NamedTuple):
    """What is known of the goals. `inputs` has for each variable a row of samples for each goal, which meet its guard.

    A condition is tried on terms of at most `reach` operators in all. It counts if it is true at every sample, and if
    `confirm`, where there is one, agrees.
    """

    inputs: Mapping[Term, Values]
    reach: int
    confirm: Confirm | None = None


class Facts:
    """The conditions that hold of the classes of a table, whose first `goals` classes are anchors."""

    def __init__(self, rules: Rules, oracle: Oracle, nodes: Nodes, classes: int, goals: int) -> None:
        self._rules, self._oracle = rules, oracle
        self._trees: dict[int, Tree] = {}
        self._size, best = _smallest(rules.language, nodes, classes, goals, oracle.reach)
        # The evaluator has rows for the anchors and the small classes alone.
        small = np.flatnonzero(self._size < _UNKNOWN)
        self._row = np.zeros(classes, ID)
        self._row[small] = np.arange(len(small))
        self._op, self._kids = nodes.op[best[small]], self._row[nodes.kids[best[small]]]
        sizes = np.where(small < goals, -1, self._size[small])
        self._evaluator = Evaluator(rules.language, self._op, self._kids, sizes, oracle.inputs, total=True)

    def allowed(self, matches: Matches) -> Matches:
        rules = self._rules
        for column in range(rules.tests.shape[1]):
            tests = rules.tests[matches.direction, column]
            kept, rows = tests < 0, np.flatnonzero(tests >= 0)
            classes = matches.registers[rows[:, None], rules.registers[matches.direction[rows], column]]
            near = self._size[classes].sum(axis=1) <= self._oracle.reach
            rows, classes = rows[near], self._row[classes[near]]
            _, first, which = np.unique(keys(tests[rows], classes), return_index=True, return_inverse=True)
            kept[rows] = self._hold(tests[rows[first]], classes[first])[which]
            matches = matches.take(kept)
        return matches

    def _hold(self, tests: Ints, classes: Ints) -> Mask:
        found = np.zeros(len(tests), bool)
        for number in np.unique(tests).tolist():
            rows, condition = np.flatnonzero(tests == number), self._rules.distinct[number]
            rows = rows[self._evaluator.always(condition.test, classes[rows])]
            if confirm := self._oracle.confirm:
                operands = classes[rows, : len(condition.holes)].tolist()
                rows = rows[[confirm((condition, tuple(map(self._tree, each)))) for each in operands]]
            found[rows] = True
        return found

    def _tree(self, row: int) -> Tree:
        if row not in self._trees:
            op = int(self._op[row])
            self._trees[row] = op, *map(self._tree, self._kids[row, : len(self._rules.language.params[op])].tolist())
        return self._trees[row]


def _smallest(language: Language, nodes: Nodes, classes: int, goals: int, reach: int) -> tuple[Ints, Ints]:
    """How many operators the smallest term of each class has, if within `reach`, and the top node of that term."""
    size, best = np.full(classes, _UNKNOWN), np.zeros(classes, np.intp)
    size[:goals] = 0
    own = np.array([bool(params) for params in language.params])[nodes.op]
    for level in range(reach + 1):
        rows = np.flatnonzero((size[nodes.owner] == _UNKNOWN) & (own + size[nodes.kids].sum(axis=1) == level))
        owners, first = np.unique(nodes.owner[rows], return_index=True)
        size[owners], best[owners] = level, rows[first]
    return size, best
