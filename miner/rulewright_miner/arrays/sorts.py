"""Which operators apply to which types and shapes in one world, with what result and at what cost."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term, size_names, walk
from rulewright.ops import OPS
from rulewright.ops.build import var
from rulewright_miner.arrays.batch import Program
from rulewright_miner.arrays.worlds import World, at_scale, work
from rulewright_miner.operators import Operator

# These give the constants of each shape, and are not applied to anything.
UNIFORM = {"zeros_like": 0, "ones_like": 1}


class Sort(NamedTuple):
    """An element type, and a shape at each of a world's scales."""

    dtype: DType
    shapes: tuple[tuple[int, ...], ...]

    @property
    def large(self) -> tuple[int, ...]:
        return self.shapes[-1]


class Signature(NamedTuple):
    """One operator on operands of given sorts. `programs`, one for each scale, name them by position."""

    op: int
    operands: tuple[int, ...]
    result: int
    programs: tuple[Program, ...]
    work: float


class Sorts:
    """The sorts met so far, numbered in that order."""

    def __init__(self, world: World, operators: Sequence[Operator]) -> None:
        self.world, self.operators = world, operators
        self.all: list[Sort] = []
        self._numbers: dict[Sort, int] = {}
        self._signatures: dict[tuple[int, tuple[int, ...]], Signature | None] = {}
        self._applied: set[tuple[Term, tuple[int, ...]]] = set()
        # Long enough for one `concat` of the most parts that an operator takes.
        parts = max(2, *(operator.arity for operator in operators))
        self._longest = parts * max(max(world.shapes(leaf)[-1], default=1) for leaf in world.leaves)
        self._lengths = {length for leaf in world.leaves for length in world.shapes(leaf)[-1]} - {0}

    def of(self, term: Term) -> int:
        return self._number(Sort(term.dtype, self.world.shapes(term)))

    def _number(self, sort: Sort) -> int:
        if sort not in self._numbers:
            self._numbers[sort] = len(self.all)
            self.all.append(sort)
        return self._numbers[sort]

    def elements(self, sort: int) -> int:
        return math.prod(self.all[sort].large)

    def signatures(self, least: Mapping[int, int], size: int) -> Iterator[Signature]:
        """Every way to apply an operator to operands of `size` operators in all. `least` has each sort's smallest."""
        for op, operator in enumerate(self.operators):
            every = () if operator.template.op in UNIFORM else itertools.product(sorted(least), repeat=operator.arity)
            for operands in (each for each in every if sum(least[sort] for sort in each) <= size):
                if (op, operands) not in self._signatures:
                    self._signatures[op, operands] = self._signature(op, operands)
                if found := self._signatures[op, operands]:
                    yield found

    def _signature(self, op: int, operands: tuple[int, ...]) -> Signature | None:
        given = [self.all[sort] for sort in operands]
        if not all(map(self.operators[op].admits, zip(*(sort.shapes for sort in given), strict=True))):
            return None
        terms, generals = [], []
        for at, scale in enumerate(self.world.scales):
            leaves = [var(str(place), sort.dtype, sort.shapes[at]) for place, sort in enumerate(given)]
            try:
                general = self.operators[op].apply(*leaves)
            except RulewrightError:
                return None
            if any(name.name not in scale for name in size_names(general)):
                # It asks for the length of an axis that these operands lack.
                return None
            generals.append(general)
            terms.append(at_scale(general, scale))
            if terms[-1].flaw or not all(isinstance(dim, int) for dim in terms[-1].shape):
                return None
        result = Sort(general.dtype, tuple(tuple(int(str(dim)) for dim in term.shape) for term in terms))
        # Two operators may be one at this rank, as `sum(x)` and `sum(x, axis=0)` are on a vector.
        if (general, operands) in self._applied or not self._is_wanted(general, result):
            return None
        self._applied.add((general, operands))
        programs = tuple(Program(each, self.world.exact) for each in generals[:-1])
        return Signature(op, operands, self._number(result), programs, work(general, scale))

    def _is_wanted(self, term: Term, result: Sort) -> bool:
        lengths = [length for length in result.large if length not in self._lengths]
        in_range = all(self.world.shortest <= length <= self._longest for length in lengths)
        return in_range and len(result.large) <= self.world.rank and not any(map(_is_odd, walk(term)))


def _is_odd(node: Term) -> bool:
    """Uses that nobody means: `outer` of matrices, the diagonal of a row or column, and reals as positions."""
    if OPS[node.op].by_arrays:
        return not all(index.dtype.is_integral for index in node.args[OPS[node.op].arity :])
    if node.op == "outer":
        return any(arg.rank != 1 for arg in node.args)
    return node.op in ("trace", "diag") and len({*node.args[0].shape[:2]}) > 1
