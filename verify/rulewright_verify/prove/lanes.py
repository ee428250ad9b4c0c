"""Float sums under one assumption: that each result is a function of its own lane, wherever that lane stands.

The reference evaluator is like that. NumPy is not, since it adds a row pairwise and a column from top to bottom.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rulewright.ir.term import Term, walk
from rulewright.ir.vectors import is_generic
from rulewright.ops import OPS
from rulewright.ops.expand import expand
from rulewright.ops.formulas import index_formula
from rulewright_verify.prove import logic
from rulewright_verify.prove.batches import runs_of
from rulewright_verify.prove.elements import Element, combine
from rulewright_verify.prove.lowering import Index, Lowering
from rulewright_verify.prove.problem import Problem

ASSUMPTION = "a float sum or product is the same function of the same lane wherever it stands"


def _has_lanes(term: Term) -> bool:
    record = OPS[term.op]
    is_along_axes = record.family in ("reduction", "scan") or term.op == "matmul"
    return is_along_axes and record.accumulates and term.dtype.is_float


def may_help(problem: Problem) -> bool:
    """Whether to try the assumption. The argument about ranks reorders leading axes, so no lane may run along them."""
    if is_generic(*problem.terms):
        return False
    totals = [node for node in walk(*(expand(term, only=["call"]) for term in problem.terms)) if _has_lanes(node)]
    is_whole = any(node.op != "matmul" and node.attrs.axis is None for node in totals)
    return bool(totals) and not (is_whole and runs_of(problem.variables))


class LaneLowering(Lowering):
    def _opaque(self, term: Term, index: Index) -> Element:
        if not _has_lanes(term):
            return super()._opaque(term, index)
        if term.op == "matmul":
            return self._product(term, index)
        x, axes = term.args[0], sorted(self._axes(term))
        is_scan = OPS[term.op].family == "scan"
        others = [i for axis, i in enumerate(index) if axis not in axes] if is_scan or term.attrs.keepdims else index
        extents = [self.size(x.shape[axis]) for axis in axes]
        along = [index[axis] for axis in axes] if is_scan else []
        return self._of_lanes(term, [self._lanes(x, axes, others)], extents, along)

    def _product(self, term: Term, index: Index) -> Element:
        """A function of the pairs of factors, not of their rounded products, since it may fuse them with the sum."""
        product, extent = index_formula(term).args

        def factor(which: str) -> Callable[[Index], Element]:
            return lambda k: combine(which, term.dtype, [self._part(part, index + k) for part in product.args])

        return self._of_lanes(term, [factor("minimum"), factor("maximum")], [self._part(extent, index).value], [])

    def _of_lanes(
        self, term: Term, lanes: Sequence[Callable[[Index], Element]], extents: Sequence[Term], along: Sequence[Term]
    ) -> Element:
        spot = self.fresh.positions(len(extents))
        box = logic.and_(*map(logic.within, spot, extents))
        functions = [[logic.fold("lane", spot, box, part) for part in lane(spot)] for lane in lanes]
        return self._unknown(term, f"{term.op} of a lane of {len(extents)} axes", functions, [*along, *extents])
