"""Which equations under a guard are worth a rule.

Nearly all are accidents of a narrow guard, such as `a < b * b => b < b * b if b <= a and a <= b + 1`. They are true,
and legion, and no program has a use for them.
"""

from __future__ import annotations

import numpy as np

from rulewright.ir.dtypes import BOOL
from rulewright.ops import OPS
from rulewright_miner.engine.nodes import ID, Ints, Mask
from rulewright_miner.engine.trees import Equation, Guard, Tree, holes, size
from rulewright_miner.scalar.bank import Bank, Terms
from rulewright_miner.scalar.grammar import weight
from rulewright_miner.scalar.samples import Samples
from rulewright_verify.exhaustive import value_count

# Up to this size a rule may rearrange a term. A larger term must become smaller.
REARRANGING_SIZE = 2
# A number that takes no more values than this is a sign in disguise, as `1 // a` is.
_FEW_VALUES = 3
# A guard must cover this share of the inputs at which the two sides agree.
_TIGHT = 0.55


def larger_side(equation: Equation) -> int:
    return max(size(equation.left), size(equation.right))


def _leaves(tree: Tree) -> int:
    return 1 if isinstance(tree, int) or len(tree) == 1 else sum(map(_leaves, tree[1:]))


def _repeats(tree: Tree) -> int:
    """How many leaves are literals, or variables that stood before. A leaf alone has none."""
    return _leaves(tree) - max(1 - size(tree), len({*holes(tree)}))


def _peculiarity(equation: Equation) -> int:
    """How seldom a program will be an instance. Each repeated variable counts, and each part of the guard."""
    left, right = _repeats(equation.left), _repeats(equation.right)
    # A rule that shrinks a term is used in that direction alone, so its left side counts twice.
    shrinks = size(equation.left) > size(equation.right)
    return (2 * left if shrinks else left) + right + min(left, right) + weight(equation.guard)


def _allowance(layer: int) -> int:
    return max(4, 2 * layer - 2)


def generality(equation: Equation) -> tuple[int, ...]:
    """A key that puts the most general first."""
    return _peculiarity(equation), size(equation.left) + size(equation.right), _repeats(equation.right)


def distributes(equation: Equation) -> bool:
    """Whether it takes an operator out of both operands of another, unguarded, as `a * c + b * c => (a + b) * c`."""
    left, right = equation.left, equation.right
    if equation.guard or isinstance(left, int) or isinstance(right, int) or (size(left), size(right)) != (3, 2):
        return False
    heads = [None if isinstance(operand, int) else operand[0] for operand in left[1:]]
    return heads == [right[0]] * 2 and not _repeats(right)


def is_worth_keeping(equation: Equation, is_pinned: bool) -> bool:
    """Under a guard that `is_pinned`, as `a == b` is, a term can be respelt in many ways, so it has to vanish."""
    if not size(equation.left):
        return False
    return not size(equation.right) if is_pinned else _peculiarity(equation) <= _allowance(larger_side(equation))


def is_tight(agree: Mask, met: Mask, values: Ints, is_test: Mask) -> Mask:
    """For pairs of terms, a row each, whether a guard that is `met` at some samples covers most where they `agree`.

    Numbers that often take one value, as quotients take 0, agree on it by chance. Such samples are not counted.
    """
    order = np.argsort(values, axis=1, kind="stable")
    ranked, often = np.take_along_axis(values, order, axis=1), len(met) // 8
    # A value is common if a sorted row has it at both ends of some stretch of that length.
    starts = np.pad(ranked[:, often:] == ranked[:, :-often], ((0, 0), (0, often))).cumsum(axis=1)
    common = np.zeros_like(agree)
    np.put_along_axis(common, order, starts > np.pad(starts, ((0, 0), (often + 1, 0)))[:, : len(met)], axis=1)
    counted = agree & (is_test[:, None] | ~common)
    return np.asarray((counted & met).sum(axis=1) > _TIGHT * counted.sum(axis=1))


def are_worth_trying(bank: Bank, terms: Terms, layer: int, samples: Samples, guard: Guard, is_last: bool) -> Mask:
    """Past size 1, operands that commute stand in one order. A large term in the last layer must be general enough."""
    templates = [operator.template for operator in bank.spec.operators]
    commutes = np.array([OPS[t.op].commutative and all(x.op == "var" for x in t.args) for t in templates])
    wanted = (layer == 1) | ~commutes[terms.op] | (terms.kids[:, 0] == terms.kids.max(axis=1))
    wanted &= _are_lively(bank, samples)[terms.kids].all(axis=1)
    if is_last and layer > REARRANGING_SIZE:
        repeats = _leaves_of_classes(bank)[terms.kids].sum(axis=1) - np.bitwise_count(terms.variables)
        tested = sum({1 << hole for condition in guard for hole in condition.holes})
        wanted &= (2 * repeats + weight(guard) <= _allowance(layer)) & (terms.variables & tested == tested)
        wanted &= not guard or (terms.literals == 0) & _is_plain(guard)
    return np.asarray(wanted)


def _is_plain(guard: Guard) -> bool:
    """Whether it is one comparison, or one equation such as a divisibility."""
    return len(guard) == 1 and (weight(guard) == 1 or guard[0].test.op == "eq")


def _are_lively(bank: Bank, samples: Samples) -> Mask:
    """The classes that are a spec's own leaves, or truth values, or numbers that take many values."""
    values, _ = bank.evaluator(samples).rows(bank.classes.op, bank.classes.kids)
    distinct = 1 + np.count_nonzero(np.diff(np.sort(values, axis=1), axis=1), axis=1)
    sorts = [template.dtype for template in bank.language.templates]
    few = np.array([0 if sort is BOOL else min(_FEW_VALUES, value_count(sort) / 4) for sort in sorts])
    return np.asarray((bank.size <= 0) | (distinct > few[bank.classes.op]))


def _leaves_of_classes(bank: Bank) -> Ints:
    leaves = (bank.size >= 0).astype(ID)
    for layer in range(1, bank.size.max() + 1):
        rows = np.flatnonzero(bank.size == layer)
        leaves[rows] = leaves[bank.classes.kids[rows]].sum(axis=1).clip(1)
    return leaves
