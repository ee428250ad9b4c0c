"""One concrete input of a rule."""

from __future__ import annotations

from dataclasses import dataclass

from rulewright.ir.term import Term
from rulewright.ops.instantiate import Choice
from rulewright_verify.reference import Array


@dataclass(frozen=True, eq=False)
class Sample:
    """An object array for each variable, and a number for each size and index name.

    For a rule about any axes, these are the variables and names of the instance that `choice` gives.
    """

    inputs: dict[str, Array]
    sizes: dict[str, int]
    choice: Choice | None = None


def flexible(leaves: list[Term]) -> list[Term]:
    """The variables that the declarations allow both to be empty and to have elements."""
    return [leaf for leaf in leaves if 0 not in leaf.shape and not all(isinstance(dim, int) for dim in leaf.shape)]
