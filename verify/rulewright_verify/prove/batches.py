"""Following runs of axes through a rule, to see whether it treats all the axes of a run alike.

A term is *batched* if its shape is a run of leading axes and then a known number of others. Elementwise operators and
`stacked` ones keep terms batched. So do operators whose records say `lanewise`, on the trailing axes, or
`ignores_order`, over everything. Any other operator has the cases told apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from rulewright.ir.formula import formula_in
from rulewright.ir.sizes import is_run, size
from rulewright.ir.term import Term, walk
from rulewright.ops import OPS
from rulewright.ops.build import inline, rebuild, var


class Batch(NamedTuple):
    """The runs that broadcast to a term's leading axes, and those that set their number, if the axes are all 1."""

    sizes: frozenset[Term] = frozenset()
    rank: frozenset[Term] = frozenset()

    def joined(self, other: Batch) -> Batch:
        return Batch(self.sizes | other.sizes, self.rank | other.rank)


class NeedsAxisError(Exception):
    """An operator looks at an axis that lies inside this run, so the cases have to be told apart."""

    def __init__(self, run: Term) -> None:
        self.run = run


class RankTooHighError(Exception):
    """The term is ill-formed at every length of its runs."""


def runs_of(variables: Sequence[Term]) -> list[Term]:
    return list(dict.fromkeys(d for v in variables for d in v.shape if isinstance(d, Term) and is_run(d)))


class Batches:
    """`flat` is each term with all runs empty, so its rank is the number of its trailing axes."""

    def __init__(self, runs: Sequence[Term], sums_floats: bool) -> None:
        self.runs, self.sums_floats = runs, sums_floats
        self.of: dict[Term, Batch] = {}
        self.flat: dict[Term, Term] = {}

    def add(self, root: Term) -> list[Batch]:
        """Follow one term. The result is the batch of every node that was not seen before."""
        before = len(self.of)
        for node in walk(root, stop=self.of.__contains__):
            if node not in self.of:
                self.of[node] = self._leaf(node) if node.op == "var" else self._node(node)
                self.flat.setdefault(node, self._flattened(node))
                if self.flat[node].flaw:
                    raise RankTooHighError
        return list(self.of.values())[before:]

    def _flattened(self, node: Term) -> Term:
        if node.op == "call" and any(self.of[arg].rank for arg in node.args):
            # The body may hold one of the operators below.
            return self.flat[inline(node)]
        if node.op in ("reshape", "ndim") and self.of[node.args[0]].rank:
            # These depend on the leading axes, so what they are when the runs are empty says nothing.
            dims = [size(f"#{len(self.flat)}.{axis}") for axis in range(max(len(node.args) - 1, 1))]
            return var("#reshaped", node.dtype, dims[: len(node.args) - 1]) if node.op == "reshape" else dims[0]
        return rebuild(node, [self.flat[arg] for arg in node.args])

    def trailing(self, term: Term) -> int:
        return len(self.flat[term].shape)

    def _leaf(self, node: Term) -> Batch:
        runs = runs_of([node])
        if runs and node.shape[0] is not runs[0]:
            raise NeedsAxisError(runs[0])
        self.flat[node] = var(node.name, node.dtype, node.shape[len(runs) :], node.attrs.const)
        return Batch(frozenset(runs), frozenset(runs))

    def deepen(self, term: Term) -> NoReturn:
        raise NeedsAxisError(next(run for run in self.runs if run in self.of[term].rank))

    def align(self, terms: Sequence[Term], least: int = 0) -> Batch:
        """The batch that these terms broadcast to. Their runs must end at the same axis."""
        depth, batch = max([least, *map(self.trailing, terms)]), Batch()
        for term in terms:
            if self.of[term].rank and self.trailing(term) < depth:
                self.deepen(term)
            batch = batch.joined(self.of[term])
        return batch

    def _limit(self, term: Term, rank: int) -> None:
        """An operand that may not have more than `rank` axes cannot stay batched."""
        if self.of[term].rank:
            if self.trailing(term) > rank:
                raise RankTooHighError
            self.deepen(term)

    def _identical(self, terms: Sequence[Term]) -> Batch:
        """For operands whose leading axes must be equal, which is plain only if they come from the same runs."""
        fixed = [self.trailing(term) for term in terms if not self.of[term].rank]
        for term in terms:
            if fixed:
                self._limit(term, fixed[0])
            elif self.of[term] != self.of[terms[0]]:
                self.deepen(term)
        return self.align(terms)

    def _node(self, node: Term) -> Batch:
        batched = [arg for arg in node.args if self.of[arg].rank]
        if not batched:
            return Batch()
        record, x, axes = OPS[node.op], node.args[0], node.attrs.axis
        if record.family == "elementwise" or record.stacked:
            return self.align(node.args, 2 * record.stacked)
        if node.op in ("same_shape", "fits", "ndim"):
            self.align(node.args)
            return Batch()
        if node.op == "call":
            return self._call(node)
        alike = self._limit_ranks(node)
        if axes is None and record.ignores_order:
            return Batch(rank=self.of[x].rank) if node.attrs.keepdims else Batch()
        # With one run, merging its axes keeps the elements in order. The order of a float sum may depend on the shape.
        if node.op == "reshape" and len(self.runs) == 1 and not self.sums_floats:
            return Batch()
        if axes is None and node.op == "flip":
            return self.of[x]
        if axes is not None and all(-self.trailing(x) <= axis < 0 for axis in axes):
            if node.op == "dim":
                return Batch()
            if record.lanewise and set(batched) <= set(alike):
                return self.of[x]
        self.deepen(batched[0])

    def _limit_ranks(self, node: Term) -> Sequence[Term]:
        """Follow what an operator demands of its operands' ranks. The result is those that share its leading axes."""
        x, axes, record = node.args[0], node.attrs.axis, OPS[node.op]
        if node.op in ("concat", "set_slice"):
            self._identical(node.args[record.operands])
            return node.args[record.operands]
        arrays = [parameter for parameter in record.signature if parameter.kind == "array"]
        for parameter, arg in zip(arrays, node.args, strict=False):
            if parameter.scalar:
                self._limit(arg, 0)
        if node.op == "fromfunction":
            for param, arg in zip(formula_in(node).params, node.args, strict=False):
                self._limit(arg, len(param.shape))
        elif node.op == "broadcast_to":
            self._limit(x, len(node.args) - 1)
        elif node.op == "diag":
            self._limit(x, 2)
        elif node.op == "transpose" and axes is not None:
            self._limit(x, len(axes))
        return [x]

    def _call(self, node: Term) -> Batch:
        sharing: dict[Term, list[tuple[Term, int]]] = {}
        for param, arg in zip(node.function.params, node.args, strict=True):
            runs = runs_of([param])
            if not runs:
                self._limit(arg, len(param.shape))
            elif self.of[arg].rank and (param.shape[0] is not runs[0] or self.trailing(arg) < len(param.shape) - 1):
                self.deepen(arg)
            else:
                sharing.setdefault(runs[0], []).append((arg, self.trailing(arg) - len(param.shape)))
        for group in sharing.values():
            if len({(self.of[arg], extra) for arg, extra in group}) > 1:
                for arg, _ in group:
                    if self.of[arg].rank:
                        self.deepen(arg)
        body = inline(node)
        self.add(body)
        return self.of[body]
