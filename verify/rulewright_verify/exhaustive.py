"""Proof by trying every input, for scalar rules over bools and narrow words. It needs no solver."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rulewright.ir.dtypes import BOOL, DType
from rulewright.ir.term import Term, literal, walk
from rulewright.ops import COMPARISONS, OPS
from rulewright.ops.build import inline
from rulewright.rules.rule import Rule
from rulewright_verify.prove.proof import Proof
from rulewright_verify.reference import array_of
from rulewright_verify.sample import Sample

METHOD = "exhaustive evaluation"
# Beyond this many, the solver is quicker.
MOST_INPUTS = 2**18
Values: TypeAlias = NDArray[Any]


class Lanes(NamedTuple):
    """The values of a term at many inputs. `defined` is None if all are; an undefined lane holds any value."""

    values: Values
    defined: NDArray[np.bool_] | None = None


# The lanes of a literal, or of an operator on defined operands.
Step: TypeAlias = Callable[[Term, Sequence[Values]], Lanes]


@cache
def storage(dtype: DType) -> np.dtype[Any]:
    """The NumPy type that holds a bool or a word."""
    if dtype is BOOL:
        return np.dtype(bool)
    return np.dtype(f"{dtype.kind}{next(bits for bits in (8, 16, 32, 64) if bits >= dtype.bits)}")


def wrapped(values: Values, dtype: DType) -> Values:
    """Whole numbers reduced into the range of a word."""
    values = values.astype(storage(dtype), copy=False)
    spare = 8 * values.itemsize - dtype.bits
    if not spare:
        return values
    return values & dtype.highest if dtype.kind == "uint" else (values << spare) >> spare


def _unsigned(values: Values) -> Values:
    return values.view(f"u{values.itemsize}")


def _count(counts: Values) -> Values:
    """A shift count. A negative one is large when read as unsigned, and NumPy shifts every bit out at the width."""
    if counts.dtype.kind == "u":
        return counts
    return np.asarray(np.minimum(_unsigned(counts), 8 * counts.itemsize).view(counts.dtype))


def _kernels(*names: str) -> dict[str, Callable[..., Values]]:
    return {name: OPS[name].function for name in names}


# These never leave the range of their operands' type, so they serve every type that NumPy holds exactly.
SELECTING = _kernels(*sorted(COMPARISONS), "and", "or", "xor", "minimum", "maximum", "relu", "clip")
_TO_BOOL: dict[str, Callable[..., Values]] = {"cast": lambda x: x != 0, **_kernels("not")}
_WRAPPING: dict[str, Callable[..., Values]] = {
    **_kernels("add", "sub", "mul", "neg", "abs", "floor", "ceil", "round", "not", "sign"),
    "shl": lambda x, y: x << _count(y),
    "shr": lambda x, y: x >> _count(y),
    "pow": lambda x, y: _unsigned(x) ** _unsigned(y),
}
_DIVIDING = _kernels("floordiv", "mod", "tdiv", "tmod")
# A rule with any other operator is left to the solver.
WORD_OPERATORS = frozenset({*SELECTING, *_TO_BOOL, *_WRAPPING, *_DIVIDING, "where", "zeros_like", "ones_like"})


def word_operation(op: str, dtype: DType, operands: Sequence[Values]) -> Lanes:
    """An elementwise operator whose operands are bools or words, and whose result has type `dtype`."""
    if op in SELECTING:
        return Lanes(SELECTING[op](*operands))
    if dtype is BOOL:
        return Lanes(_TO_BOOL[op](*operands))
    if op == "cast":
        return Lanes(wrapped(operands[0], dtype))
    if op in _DIVIDING:
        x, y = operands
        return Lanes(wrapped(_DIVIDING[op](x, y + (y == 0)), dtype), y != 0)
    return Lanes(wrapped(_WRAPPING[op](*operands), dtype), operands[1] >= 0 if op == "pow" else None)


def word_step(node: Term, operands: Sequence[Values]) -> Lanes:
    if node.op == "literal":
        return Lanes(np.array([node.value], storage(node.dtype)))
    return word_operation(node.op, node.dtype, operands)


def evaluate_lanes(term: Term, inputs: Mapping[Term, Lanes], step: Step = word_step) -> Lanes:
    """An elementwise term at many inputs. Lanes broadcast, and a constant has only one."""
    done = dict(inputs)
    with np.errstate(all="ignore"):
        for node in walk(term, stop=inputs.__contains__):
            if node not in done:
                done[node] = _lanes(node, [done[arg] for arg in node.args], step)
    return done[term]


def _lanes(node: Term, args: list[Lanes], step: Step) -> Lanes:
    if node.op == "call":
        return evaluate_lanes(node.function.body, dict(zip(node.function.params, args, strict=True)), step)
    if node.op in ("zeros_like", "ones_like"):
        return step(literal(node.op == "ones_like", node.dtype), [])
    if node.op == "where":
        condition, first, second = args
        taken = None
        if first.defined is not None or second.defined is not None:
            taken = np.where(condition.values, *(True if a.defined is None else a.defined for a in (first, second)))
        return Lanes(np.where(condition.values, first.values, second.values), _all([condition.defined, taken]))
    values, defined = step(node, [arg.values for arg in args])
    return Lanes(values, _all([defined, *(arg.defined for arg in args)]))


def _all(masks: list[NDArray[np.bool_] | None]) -> NDArray[np.bool_] | None:
    present = [mask for mask in masks if mask is not None]
    return reduce(operator.and_, present) if present else None


def value_count(dtype: DType) -> float:
    """How many values a bool or a word has. Other types count as infinite."""
    if dtype is BOOL:
        return 2
    return 2**dtype.bits if dtype.is_word else math.inf


@cache
def every_input(dtypes: tuple[DType, ...]) -> tuple[Values, ...]:
    """One array for each type, which together hold every combination of values."""
    ranges = [
        np.array([False, True]) if dtype is BOOL else np.arange(dtype.lowest, dtype.highest + 1).astype(storage(dtype))
        for dtype in dtypes
    ]
    return tuple(grid.ravel() for grid in np.meshgrid(*ranges, indexing="ij"))


def _covered(term: Term) -> bool:
    return all(
        node.rank == 0
        and (node.dtype is BOOL or node.dtype.is_word)
        and (_covered(inline(node)) if node.op == "call" else _is_plain(node))
        for node in walk(term)
    )


def _is_plain(node: Term) -> bool:
    return node.op in ("var", "literal") or node.op in WORD_OPERATORS


def can_exhaust(rule: Rule) -> bool:
    count = math.prod(value_count(leaf.dtype) for leaf in rule.variables)
    if rule.guard is not None or rule.both or count > MOST_INPUTS or rule.left.dtype is not rule.right.dtype:
        return False
    return _covered(rule.left) and _covered(rule.right)


def prove_exhaustively(rule: Rule) -> Proof | None:
    """Evaluate a directed, unguarded scalar rule at every input. None if it is not of that kind, or has too many.

    A failing input is returned as the suspect of an open proof.
    """
    if not can_exhaust(rule):
        return None
    leaves = rule.variables
    count = math.prod(value_count(leaf.dtype) for leaf in leaves)
    columns = every_input(tuple(leaf.dtype for leaf in leaves))
    inputs = {leaf: Lanes(column) for leaf, column in zip(leaves, columns, strict=True)}
    left, right = evaluate_lanes(rule.left, inputs), evaluate_lanes(rule.right, inputs)
    wrong = left.values != right.values
    if right.defined is not None:
        wrong = wrong | ~right.defined
    if left.defined is not None:
        wrong = wrong & left.defined
    if not wrong.any():
        return Proof("proved", f"all {count} scalar inputs", steps=(METHOD,))
    at = int(wrong.argmax())
    values = {leaf.name: array_of([lanes.values[at].item()], ()) for leaf, lanes in inputs.items()}
    return Proof("open", reason="the sides differ at one input", suspects=(Sample(values, {}),))
