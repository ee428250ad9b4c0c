"""What the provers are given, and what they return."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from rulewright.ops.instantiate import Choice
from rulewright_verify.sample import Sample

# How the title of an obligation ends if its script is false on sight, and so gives a solver nothing to check.
BY_NORMAL_FORM = ", by the normal form alone"
# The step of a proof that no SMT-LIB script stands for.
BY_ALGEBRA = "the right side is defined and the values agree: by the algebra of matrices and its trusted laws"


@dataclass(frozen=True)
class Budget:
    """How much work a proof may take.

    With `by_clock` off, `seconds` is converted to the solver's own count of work, and the clock ends only a
    query that has stalled, so the result is the same on every machine. The solver can overrun either limit: a hard
    stop needs another process.
    """

    seconds: float = 10.0
    by_clock: bool = True


@dataclass(frozen=True)
class Obligation:
    """An SMT-LIB script that the proof relies on being unsatisfiable."""

    title: str
    script: str


@dataclass(frozen=True)
class Layout:
    """Shapes and sizes at which a proof failed, so values are worth trying there."""

    shapes: dict[str, tuple[int, ...]]
    sizes: dict[str, int]
    # The instance that they belong to, if the rule is about any axes.
    choice: Choice | None = None


@dataclass(frozen=True)
class Bound:
    """The most `axes` in a run, and the largest `size` of an index or of an axis that is not a number, if any."""

    axes: int | None = None
    size: int | None = None


@dataclass(frozen=True)
class Proof:
    """The provers' answer for one directed rule. `proved` does not say that any input passes the guard.

    `scope` says what `proved` or `bounded` covers, as `bound` does in numbers, and `reason` why it is not `proved`.
    `suspects` and `layouts` come from the solver's models, which may be spurious: they prove nothing until the
    evaluator has replayed them.
    """

    status: Literal["proved", "bounded", "open"]
    scope: str = ""
    reason: str = ""
    steps: tuple[str, ...] = ()
    obligations: tuple[Obligation, ...] = ()
    suspects: tuple[Sample, ...] = ()
    layouts: tuple[Layout, ...] = ()
    bound: Bound | None = None


@dataclass(frozen=True)
class Admission:
    """Whether some input passes the guard and leaves an element of the left side defined.

    `none` is proved, and means that the rule is vacuous; `reason` then says how. `some` rests on an exact model, and
    `unknown` on nothing. `suspects` are inputs that may pass, to be replayed.
    """

    status: Literal["some", "none", "unknown"]
    reason: str = ""
    suspects: tuple[Sample, ...] = ()
    layouts: tuple[Layout, ...] = ()
