"""What the caller knows about a program's inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from numbers import Integral, Rational, Real
from typing import NamedTuple

from rulewright.errors import RulewrightError
from rulewright.ir.term import Term


class Structure(Flag):
    """What a matrix is like. Only one that is square has any of these but `ORTHONORMAL`, which is said of columns."""

    SYMMETRIC = auto()
    # Symmetric, with no negative eigenvalue.
    SEMIDEFINITE = auto()
    DEFINITE = auto()
    LOWER = auto()
    UPPER = auto()
    DIAGONAL = LOWER | UPPER
    INVERTIBLE = auto()
    ORTHONORMAL = auto()


@dataclass(frozen=True, kw_only=True)
class Known:
    """What holds of one input.

    Every element lies from `low` to `high`, so stating a bound also says that none is NaN, and stating both that all
    are finite. `nonzero` says that none is zero or NaN. `nnz` is an upper bound on the number of non-zeros, and 0 means
    all-zero. `const` marks a value fixed at compile time: what is computed from constants alone counts as done once.

    `sparse` says that only the non-zeros are stored, and `expected_nnz` about how many. These two bear on cost alone.
    """

    low: float = -math.inf
    high: float = math.inf
    nonzero: bool = False
    nnz: int | None = None
    sparse: bool = False
    expected_nnz: float | None = None
    const: bool = False
    structure: Structure = Structure(0)  # noqa: RUF009

    def __post_init__(self) -> None:
        for name, bound in (("low", self.low), ("high", self.high)):
            if not isinstance(bound, Real) or bound != bound:
                raise RulewrightError(f"`{name}` is {bound!r}, which is no bound", "give a number, or leave it out")
            # NumPy's scalars would wrap and round in the arithmetic on bounds.
            if isinstance(bound, Integral):
                object.__setattr__(self, name, int(bound))
            elif not isinstance(bound, Rational):
                object.__setattr__(self, name, float(bound))
        if self.nnz is not None and self.nnz < 0:
            raise RulewrightError(f"`nnz` is {self.nnz}, which is no count", "give a whole number from 0 up")


class Foreign(NamedTuple):
    """What is known of an engine's operator that no rule looks inside. It is the data of an `opaque` node.

    A `total` one is defined wherever its operands are. A `continuous` one neither tests nor rounds them. One that
    `rounds` may jump, but does not test for NaN. If it `ranks`, it jumps only where two elements are equal.
    """

    name: str = "opaque"
    total: bool = False
    continuous: bool = False
    rounds: bool = False
    # Tells it from the other nodes of its graph.
    serial: int = 0
    ranks: bool = False


@dataclass(frozen=True)
class Facts:
    """What is known of the variables, and a condition that holds, in the form of a rule's guard."""

    leaves: Mapping[Term, Known] = field(default_factory=dict)
    guard: Term | None = None
