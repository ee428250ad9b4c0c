"""A world: the leaves, sizes and assumptions at which terms are enumerated.

In a world all named sizes are equal. Whatever holds at general shapes holds there too, and there are far fewer terms,
since no two differ only in their sizes. The shapes of a rule are worked out afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from rulewright.ir import sizes
from rulewright.ir.shapes import read_size
from rulewright.ir.term import Dim, Term, size_names, variables, walk
from rulewright.ops.build import substitute
from rulewright.rewrite import gain
from rulewright_miner.arrays.batch import Batch, Program
from rulewright_miner.arrays.samples import Assumption, draw, generic

# Inputs for each fingerprint, unless all terms are polynomials, for which one is enough.
_SAMPLES = 40
# Ratios that differ do so nearly everywhere.
_RATIO_SAMPLES = 2
# Large arrays have so many elements that fewer inputs tell terms apart.
_FEWEST_SAMPLES, _SAMPLED_ELEMENTS = 8, 1500


@dataclass(frozen=True)
class World:
    """`scales` gives every size and index a value for each set of samples, and last a large one, for costs.

    `assumptions` hold of the leaves that they name, and `conditions` of the indices. Results have at most `rank` axes,
    of lengths from `shortest` up. Terms that use nothing `special` were covered by an earlier world.
    `trial_lengths` are those at which the spec's definitions apply, if it has any with conditions.
    """

    name: str
    leaves: tuple[Term, ...]
    scales: tuple[Mapping[str, int], ...]
    size: int
    exact: bool
    rank: int
    shortest: int = 1
    assumptions: tuple[Assumption, ...] = ()
    conditions: tuple[Term, ...] = ()
    special: frozenset[Term] | None = None
    trial_lengths: tuple[int, ...] = ()
    any_axis: bool = False
    # Whether the operators are ratios of polynomials, with an inverse among them.
    inverts: bool = False
    has_eye: bool = False

    @cached_property
    def samples(self) -> int:
        if self.inverts and not self.assumptions:
            return _RATIO_SAMPLES
        elements = max(math.prod(self.shapes(leaf)[0]) for leaf in self.leaves)
        return 1 if self.exact else min(_SAMPLES, max(_FEWEST_SAMPLES, _SAMPLED_ELEMENTS // max(elements, 1)))

    def shapes(self, term: Term) -> tuple[tuple[int, ...], ...]:
        """The shape of `term` at each scale."""
        return tuple(tuple(size_at(dim, scale) for dim in term.shape) for scale in self.scales)

    def values(self, term: Term) -> list[Batch]:
        """The samples of `term` at each scale but the last."""
        inputs: list[dict[str, Batch]] = [{} for _ in self.scales[:-1]]
        for leaf in variables(term):
            held = next((each for each in self.assumptions if leaf in variables(each.term)), None)
            for seed, (given, shape) in enumerate(zip(inputs, self.shapes(leaf), strict=False)):
                how = shape, self.samples, seed
                if self.inverts and not self.assumptions:
                    given[leaf.name] = generic(leaf.name, *how)
                else:
                    given[leaf.name] = held.draw(leaf, *how) if held else draw(leaf.name, leaf.dtype, *how)
        return list(map(Program(term, self.exact), inputs, self.scales))


def at_scale(term: Term, scale: Mapping[str, int]) -> Term:
    """`term` with numbers for its sizes and indices."""
    return substitute(term, {name: sizes.as_term(scale[name.name]) for name in size_names(term)})


def work(term: Term, scale: Mapping[str, int]) -> float:
    """The cost of `term` at given sizes. An operator that is free still counts for a little."""
    return float(gain.work(at_scale(term, scale)) + sum(bool(node.args) for node in walk(term)))


def size_at(dim: Dim, scale: Mapping[str, int]) -> int:
    found = dim if isinstance(dim, int) else read_size(at_scale(dim, scale))
    assert isinstance(found, int)
    return found
