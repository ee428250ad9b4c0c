"""One term at many choices of its sizes and indices."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from rulewright.ir.sizes import as_term
from rulewright.ir.term import Term, size_names, variables, walk
from rulewright_miner.arrays.batch import ILL_FORMED, Batch, Program, all_met, needs_of
from rulewright_miner.arrays.samples import generator
from rulewright_miner.engine.nodes import Ints, Mask

# Choices that are drawn, and the most that are kept of those at which the term exists.
_DRAWN, _KEPT = 12_000, 3000
_MORE = 10
# How many cases of each kind a guard is fitted to.
_EACH_KIND = 80


class Cases:
    """`rows` has a column for each of `names`. Sizes are near their `usual` lengths, and indices mostly within them."""

    def __init__(self, term: Term, usual: Mapping[str, int], drawn: int = _DRAWN, kept: int = _KEPT) -> None:
        self.term, self.names, self._program, self._usual = term, size_names(term), Program(term), usual
        rng, reach = generator("cases"), max(usual.values(), default=5)
        lengths = [usual[x.name] + rng.integers(0, 3, drawn) for x in self.names if x.name in usual]

        def index(name: Term) -> Ints:
            wild = rng.integers(-reach * (name.op == "index"), 2 * reach + 4, drawn)
            first, second = (_one_of(rng, lengths or [wild]) for _ in range(2))
            small = [rng.integers(0, most + 1, drawn) for most in (1, 3, 3, reach, reach, 2 * reach)]
            return _one_of(rng, [wild, first, first + second, first + small[3], *small])

        # Now and then an axis is empty or has one element, where a guard may have to rule that out.
        sized = (np.where(rng.random(drawn) < 0.04, rng.integers(0, 2, drawn), length) for length in lengths)
        rows = np.stack([next(sized) if name.name in usual else index(name) for name in self.names], axis=1)
        self.rows = rows[_exists(term, self.columns(rows))][:kept]
        self.count = len(self.rows)
        self._values: dict[int, tuple[dict[str, Batch], Batch]] = {}

    def beyond(self, guard: Term) -> Cases:
        """Cases that do not meet a guard, with the ordinary ones of a far larger draw, since few of those are left."""
        more = Cases(self.term, self._usual, _MORE * _DRAWN, _MORE * _DRAWN)
        is_kept = more._ordinary | (np.arange(more.count) < _KEPT)
        is_kept &= Program(guard)({}, more.columns(more.rows)) == 0
        more.rows, more._ordinary, more.count = more.rows[is_kept], more._ordinary[is_kept], int(is_kept.sum())
        return more

    def columns(self, rows: Ints) -> dict[str, Ints]:
        return {name.name: column for name, column in zip(self.names, rows.T, strict=True)}

    def _at(self, case: int) -> tuple[dict[str, Batch], Batch]:
        """The inputs of a case, in which no two elements are alike, and the term's value."""
        if case not in self._values:
            given, rng = self._given(case), generator(case)
            shapes = {
                x.name: [d if isinstance(d, int) else given[d.name] for d in x.shape] for x in variables(self.term)
            }
            inputs = {name: rng.integers(-(2**20), 2**20, (1, *shape)) / 1.0 for name, shape in shapes.items()}
            self._values[case] = inputs, self._program(inputs, given)
        return self._values[case]

    def _given(self, case: int) -> dict[str, int]:
        return {name.name: value for name, value in zip(self.names, self.rows[case].tolist(), strict=True)}

    def gives(self, other: Program, case: int, more: Mapping[str, int]) -> bool:
        """Whether another term has this one's value in a case."""
        inputs, value = self._at(case)
        try:
            found = other(inputs, {**self._given(case), **more})
        except ILL_FORMED:
            return False
        return found.shape == value.shape and bool(np.allclose(found, value, rtol=1e-9, equal_nan=True))

    def ordinary(self, count: int) -> Ints:
        return np.flatnonzero(self._ordinary)[:count]

    def telling(self, cases: Sequence[int]) -> Iterator[int]:
        """The cases that are `_ordinary`, and whose value depends on the inputs."""
        return (case for case in cases if self._ordinary[case] and self._at(case)[1].any())

    @cached_property
    def _ordinary(self) -> Mask:
        """Where no index is negative and no axis shorter than 2. Of two operators, none leaves its operand as it is."""
        given, nodes = self.columns(self.rows), [node for node in walk(self.term) if node.shape and node.args]
        found = (self.rows >= [2 * (name in size_names(*variables(self.term))) for name in self.names]).all(axis=1)
        for node in nodes:
            shape = _shape(node, given)
            found &= (shape > 1).all(axis=0)
            if len(nodes) > 1 and _resizes(node) and node.op != "transpose":
                found &= (shape != _shape(node.args[0], given)).any(axis=0)
        return np.asarray(found)

    def alike(self, other: Term, given: Mapping[str, Ints]) -> Mask:
        """Where another term exists and has this one's shape."""
        return np.asarray(_exists(other, given) & (_shape(other, given) == _shape(self.term, given)).all(axis=0))

    def sorted_by(self, other: Term) -> tuple[list[list[int]], list[list[int]]]:
        """Rows at which another term gives this one's telling value, and rows at which it gives another."""
        alike, program = self.alike(other, self.columns(self.rows)), Program(other)
        cases = np.flatnonzero(alike).tolist()
        tried = dict.fromkeys([*islice(self.telling(cases), _EACH_KIND), *cases[:_EACH_KIND]])
        right = {case: self.gives(program, case, {}) for case in tried}
        good = [case for case in self.telling(list(tried)) if right[case]]
        bad = [*np.flatnonzero(~alike).tolist(), *(case for case in tried if not right[case])]
        return self.rows[good].tolist(), self.rows[bad].tolist()


def _one_of(rng: np.random.Generator, columns: Sequence[Ints]) -> Ints:
    count = len(columns[0])
    return np.asarray(np.array(columns)[rng.integers(len(columns), size=count), np.arange(count)])


def _count(given: Mapping[str, Ints]) -> int:
    return len(next(iter(given.values())))


def _exists(term: Term, given: Mapping[str, Ints]) -> Mask:
    return all_met(needs_of(term), given, _count(given))


def _shape(term: Term, given: Mapping[str, Ints]) -> Batch:
    """A row for each axis, and a column for each case."""
    rows = [np.broadcast_to(Program(as_term(dim))({}, given), _count(given)) for dim in term.shape]
    return np.array(rows).reshape(len(rows), _count(given))


def _resizes(node: Term) -> bool:
    """Whether a node has one array operand, and of its shape changes only the lengths."""
    operand = node.args[0]
    return sum(bool(x.shape) for x in node.args) == 1 and node.rank == operand.rank and node.shape != operand.shape
