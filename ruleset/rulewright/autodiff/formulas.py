"""An operator that is defined by an index formula, written with whole-array operators that have derivatives.

Each counter becomes an `arange` along a labelled axis of its own, each read a gather, and each loop a reduction.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

from rulewright.autodiff.algebra import Algebra
from rulewright.autodiff.gathering import flattened, gather, numbered, position_type
from rulewright.errors import RulewrightError
from rulewright.ir import sizes
from rulewright.ir.dtypes import BOOL, INTEGER
from rulewright.ir.formula import counter, is_size
from rulewright.ir.shapes import read_size
from rulewright.ir.term import Dim, Term, literal
from rulewright.ops.build import cast
from rulewright.ops.formulas import index_formula, loop_counters
from rulewright.ops.labelled import Builder, Indexed, Label, combine, contract, indexed, reduced, spread, summed

# What is built here is the function itself, so nothing is pruned but the arithmetic of positions.
_PLAIN = Builder()
_REDUCTIONS = {"mul": "prod", "minimum": "min", "maximum": "max"}
_ON_BOOLS = {"minimum": "all", "maximum": "any"}
# Each is monotone in one operand while the other is fixed, so it is greatest and least at corners.
_BOUNDED = {"add": sizes.add, "sub": sizes.sub, "mul": sizes.mul, "minimum": sizes.minimum, "maximum": sizes.maximum}


def written_with_arrays(algebra: Algebra, node: Term) -> Term:
    box: dict[Label, Dim] = {counter(level): extent for level, extent in enumerate(node.shape)}
    return spread(algebra, _Grid(algebra, {}, {}).inside(box).value(index_formula(node)), [*box], node.shape)


@dataclass(frozen=True)
class _Grid:
    """The counters that are in scope: the length of each one's axis, and its values along that."""

    algebra: Algebra
    box: dict[Label, Dim]
    counters: dict[Label, Indexed]
    # The step of the nearest loop around that takes a minimum or a maximum.
    extreme: str = ""

    def inside(self, box: dict[Label, Dim]) -> _Grid:
        ranges = {name: indexed(self.algebra, numbered(self.algebra, (dim,)), [name]) for name, dim in box.items()}
        return replace(self, box=self.box | box, counters=self.counters | ranges)

    def value(self, part: Term) -> Indexed:
        """A part of the formula at every point of the box."""
        if part in self.counters:
            return self.counters[part]
        if is_size(part):
            return self._size(read_size(part)) if part.dtype is INTEGER else Indexed(part, ())
        if part.op == "read":
            return self._read(part.args[0], part.args[1:])
        if part.op == "loop":
            return self._loop(part)
        if part.op == "provided":
            # As for `log`, the derivative claims nothing where the function is undefined.
            return self.value(part.args[1])
        values = [self.value(arg) for arg in part.args]
        if part.op == "regardless":
            # This stands for the points that an extreme skips. It must neither tie nor have a derivative.
            rounded, step = ("floor", "sub") if self.extreme == "maximum" else ("ceil", "add")
            return self._each(step, self._each(rounded, *values), Indexed(literal(1, values[0].term.dtype), ()))
        if part.op == "cast":
            dtype = position_type(self.algebra) if part.dtype is INTEGER else part.dtype
            return values[0]._replace(term=cast(values[0].term, dtype))
        return self._each(part.op, *values)

    def _each(self, op: str, *operands: Indexed) -> Indexed:
        is_position = op in ("add", "mul") and operands[0].term.dtype.is_integral
        return combine(self.algebra if is_position else _PLAIN, op, *operands)

    def _size(self, dim: Dim) -> Indexed:
        return Indexed(self.algebra.count([dim], position_type(self.algebra)), ())

    def _read(self, array: Term, index: Sequence[Term]) -> Indexed:
        algebra = self.algebra
        array = cast(array, position_type(algebra)) if array.dtype is INTEGER else array
        if 0 in array.shape:
            return Indexed(literal(0, array.dtype), ())
        if len(set(index)) == len(index) and all(map(self._runs_along, index, array.shape)):
            return indexed(algebra, array, index)
        position = self._size(0)
        for at, dim in zip(index, array.shape, strict=True):
            # An index may be out of range in an element that is not used.
            safe = self._each("clip", self.value(at), self._size(0), self._size(sizes.sub(dim, 1)))
            position = self._each("add", self._each("mul", position, self._size(dim)), safe)
        source, places = flattened(algebra, array), flattened(algebra, position.term)
        return position._replace(term=algebra.reshape(gather(algebra, source, places), position.term.shape))

    def _runs_along(self, at: Term, dim: Dim) -> bool:
        return self.box.get(at) == dim and self.counters[at].term is numbered(self.algebra, (dim,))

    def _loop(self, loop: Term) -> Indexed:
        algebra, (body, *extents) = self.algebra, loop.args
        lengths = dict(zip(loop_counters(loop), extents, strict=True))
        box: dict[Label, Dim] = {name: sizes.maximum(self._bounds(extent)[1], 0) for name, extent in lengths.items()}
        if 0 in box.values():
            return Indexed(literal(loop.name in ("mul", "minimum"), loop.dtype), ())
        grid = self.inside(box)
        ragged = {name: self.value(extent) for name, extent in lengths.items() if not is_size(extent)}
        if loop.name == "add" and body.op == "mul" and not ragged:
            return contract(algebra, grid.value(body.args[0]), grid.value(body.args[1]), box)
        terms = grid._terms(loop, ragged)
        if loop.name == "add":
            return summed(algebra, terms, box)
        order = [*(label for label in terms.labels if label not in box), *box]
        whole = indexed(_PLAIN, spread(algebra, terms, order, tuple(grid.box[label] for label in order)), order)
        return reduced(_PLAIN, (_ON_BOOLS if loop.dtype is BOOL else _REDUCTIONS)[loop.name], whole, box)

    def _terms(self, loop: Term, ragged: dict[Term, Indexed]) -> Indexed:
        """The body of a loop, made harmless at the points that lie past the end of a shorter lane."""
        if loop.name in ("minimum", "maximum") and loop.dtype is not BOOL:
            # There is no neutral element, but the last one may be met again.
            held = dict(self.counters)
            for name, extent in ragged.items():
                held[name] = self._each("minimum", held[name], self._each("sub", extent, self._size(1)))
            return replace(self, counters=held, extreme=loop.name).value(loop.args[0])
        terms = self.value(loop.args[0])
        neutral = Indexed(literal(loop.name in ("mul", "minimum"), terms.term.dtype), ())
        for name, extent in ragged.items():
            terms = self._each("where", self._each("lt", self.counters[name], extent), terms, neutral)
        return terms

    def _bounds(self, extent: Term) -> tuple[Dim, Dim]:
        """The least and the greatest that an expression of counters can be."""
        if is_size(extent):
            return read_size(extent), read_size(extent)
        if extent in self.box:
            return 0, sizes.sub(self.box[extent], 1)
        if extent.op == "where":
            corners = [*self._bounds(extent.args[1]), *self._bounds(extent.args[2])]
        elif extent.op == "neg":
            corners = [sizes.sub(0, bound) for bound in self._bounds(extent.args[0])]
        elif extent.op in _BOUNDED or (extent.op == "floordiv" and is_size(extent.args[1])):
            step = _BOUNDED.get(extent.op, sizes.floordiv)
            corners = [step(a, b) for a, b in product(*map(self._bounds, extent.args))]
        else:
            problem = "an index formula has no derivative if the length of one of its loops cannot be bounded"
            raise RulewrightError(problem, "loop over a range of sizes, and put the rest in an `if`")
        return reduce(sizes.minimum, corners), reduce(sizes.maximum, corners)
