"""Running one directed rule on one input."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field
from typing import Literal

from rulewright.errors import IllFormedError
from rulewright.ir.sizes import is_run
from rulewright.ir.term import Dim, Term
from rulewright.ops.instantiate import instance_with_conditions
from rulewright.rules.instances import instance_of
from rulewright.rules.rule import Rule
from rulewright_verify.reference import UNDEFINED, UNSURE, Array, Element, TooLargeError, agree, evaluate, guard_holds
from rulewright_verify.sample import Sample

Result = Literal["outside", "blank", "pass", "value", "shape", "dtype", "undefined"]
# What evaluating a node costs besides its elements, in elements.
_NODE_WORK = 4


@dataclass(eq=False)
class Trial:
    """What a rule did on a sample.

    `outside`: the rule claims nothing here, or the evaluator cannot tell. `blank`: the shapes agree, and there is no
    element to compare. `pass`: the sides agree. The other results are kinds of counterexample; `positions` has the
    flat positions of the elements at fault, and `problem` says why the right side is ill-formed, if it is.
    """

    sample: Sample
    result: Result = "outside"
    left: Array | None = None
    right: Array | None = None
    positions: list[int] = field(default_factory=list)
    problem: str = ""
    known: dict[Term, Array] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        return self.result not in ("outside", "blank", "pass")

    @property
    def work(self) -> int:
        """What the trial cost, in units that are the same on every machine."""
        return sum(_NODE_WORK + value.size + 2 * self._products(node) for node, value in self.known.items())

    def _products(self, node: Term) -> int:
        """About how many products a node sums, in all."""
        if node.op not in ("matmul", "conv", "conv_transpose", "einsum", "tensordot"):
            return 0
        result, x = self.known[node], self.known[node.args[0]]
        if node.op == "matmul":
            return int(result.size * x.shape[-1])
        if node.op in ("einsum", "tensordot"):
            return math.isqrt(x.size * self.known[node.args[-1]].size * result.size)
        return (result if node.op == "conv" else x).size * math.prod(self.known[node.args[1]].shape[1:])


def flat(array: Array) -> list[Element]:
    """The elements in row-major order."""
    return list(array.flat)


def is_past(deadline: float | None) -> bool:
    """A deadline is a value of `time.monotonic()`, or None for a search that is limited by its work alone."""
    return deadline is not None and time.monotonic() >= deadline


def run_trial(rule: Rule, sample: Sample) -> Trial:
    """Evaluate both sides on a sample that fits the declarations."""
    trial = Trial(sample)
    if rule.is_schema:
        instance = sample.choice and instance_of(rule, sample.choice)
        return run_trial(instance, sample) if instance else trial
    given = sample.inputs, sample.sizes, trial.known
    try:
        if not guard_holds(rule.guard, *given):
            return trial
        trial.left = evaluate(rule.left, *given)
    except (IllFormedError, TooLargeError):
        return trial
    try:
        trial.right = evaluate(rule.right, *given)
    except IllFormedError as error:
        trial.result, trial.problem = "shape", error.problem
    except TooLargeError:
        pass
    else:
        _compare(rule, trial, trial.left, trial.right)
    return trial


def rule_at(rule: Rule, trial: Trial) -> Rule:
    """The ordinary rule that a trial ran: for a rule about any axes, its instance."""
    return (trial.sample.choice and instance_of(rule, trial.sample.choice)) or rule


def holds_at(condition: Term, trial: Trial) -> bool:
    """Whether a guard is certainly true on the sample of a trial."""
    sample, conditions = trial.sample, [condition]
    if sample.choice:
        instance, lost = instance_with_conditions(condition, sample.choice)
        conditions = [instance, *lost]
    return all(guard_holds(part, sample.inputs, sample.sizes, trial.known) for part in conditions)


def _compare(rule: Rule, trial: Trial, left: Array, right: Array) -> None:
    if rule.left.dtype is not rule.right.dtype:
        trial.result = "dtype"
    elif left.shape != right.shape:
        trial.result = "shape"
    else:
        pairs = enumerate(zip(flat(left), flat(right), strict=True))
        claimed = [(at, x, y) for at, (x, y) in pairs if x is not UNDEFINED and x is not UNSURE and y is not UNSURE]
        wrong = [(at, y) for at, x, y in claimed if not agree(x, y)]
        unequal = [at for at, y in wrong if y is not UNDEFINED]
        trial.positions = unequal or [at for at, _ in wrong]
        if wrong:
            trial.result = "value" if unequal else "undefined"
        else:
            trial.result = "pass" if claimed else "blank"


def bind_shapes(leaves: list[Term], shapes: dict[str, tuple[int, ...]]) -> dict[Term, tuple[int, ...]] | None:
    """The axes that each size name and run stands for, or None if the shapes break the declarations."""
    bound: dict[Term, tuple[int, ...]] = {}
    for leaf in leaves:
        shape = shapes.get(leaf.name)
        if shape is None or (parts := split_shape(leaf, shape)) is None:
            return None
        for dim, part in parts:
            if part != ((dim,) if isinstance(dim, int) else bound.setdefault(dim, part)):
                return None
    return bound


def split_shape(leaf: Term, shape: tuple[int, ...]) -> list[tuple[Dim, tuple[int, ...]]] | None:
    """Each declared size or run of a variable, with the axes of `shape` that it covers."""
    extra = len(shape) - len(leaf.shape)
    if extra < -1 or (extra and leaf.rank is not None):
        return None
    parts, at = [], 0
    for dim in leaf.shape:
        end = at + 1 + (extra if is_run(dim) else 0)
        parts.append((dim, shape[at:end]))
        at = end
    return parts


def is_witness(fillable: list[Term], trial: Trial) -> bool:
    """Whether a trial shows that the rule is not vacuous: it applies, and not only because these arrays are empty."""
    if trial.left is None:
        return False
    filled = [trial.sample.inputs[leaf.name].size > 0 for leaf in fillable]
    if not trial.left.size:
        return all(filled)
    return (any(filled) or not filled) and any(x is not UNDEFINED and x is not UNSURE for x in flat(trial.left))
