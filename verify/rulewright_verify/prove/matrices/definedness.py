"""What is defined throughout, if one element of a term is.

An inverse that an empty product drops, that `where` does not take or that `concat` puts elsewhere promises nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from rulewright.ir.sizes import as_term
from rulewright.ir.term import Dim, Term
from rulewright.ops import OPS

# Axes along which a whole slice is defined, at some position on the others. With none, one element is.
Axes = frozenset[int]
_ONE_ELEMENT: Axes = frozenset()


def every_axis(term: Term) -> Axes:
    return frozenset(range(len(term.shape)))


def _aligned(operand: Term, node: Term, axes: Axes) -> Axes:
    shift = len(node.shape) - len(operand.shape)
    return frozenset(axis - shift for axis in axes if axis >= shift)


class Promises:
    """Ranks are fixed. `is_positive` says whether a size is certainly above 0."""

    def __init__(self, is_positive: Callable[[Dim], bool]) -> None:
        self.is_positive = is_positive
        self._found: dict[tuple[Term, Axes], frozenset[Term]] = {}

    def of(self, node: Term, axes: Axes = _ONE_ELEMENT) -> frozenset[Term]:
        """The subterms that are defined at every element, given a defined slice of `node`, if that has elements."""
        if node.rank is None or not all(map(self.is_positive, node.shape)):
            return frozenset()
        axes = axes.union(at for at, dim in enumerate(node.shape) if dim == 1)
        if node.op in ("inv", "cholesky") and node.rank == 2:
            axes = every_axis(node)
        if (node, axes) not in self._found:
            own = frozenset([node] if axes == every_axis(node) else [])
            self._found[node, axes] = own.union(self._of_choice(node, axes), *(self.of(*x) for x in _reads(node, axes)))
        return self._found[node, axes]

    def _of_choice(self, node: Term, axes: Axes) -> frozenset[Term]:
        """What all of the operands promise, where it is not known which of them is read."""
        if node.op == "where":
            return self.of(node.args[1]) & self.of(node.args[2])
        if node.op == "concat" and node.axis not in axes:
            return frozenset.intersection(*(self.of(part, axes) for part in node.args if 0 not in part.shape))
        if node.op == "block_diag" and node.rank == 2 and len(axes) == 1 and all(x.rank == 2 for x in node.args):
            return frozenset.intersection(*(self.of(part, axes) for part in node.args))
        return frozenset()


def _reads(node: Term, axes: Axes) -> Iterator[tuple[Term, Axes]]:
    """The slices of operands that a slice of a node needs."""
    record, is_whole = OPS[node.op], axes == every_axis(node)
    if node.op in ("zeros_like", "ones_like") or not node.args:
        return
    x = node.args[0]
    if record.family == "elementwise" or node.op in ("broadcast_to", "kron"):
        read = node.args[:1] if node.op in ("where", "broadcast_to") else node.args
        yield from ((arg, _aligned(arg, node, axes)) for arg in read)
    elif node.op == "matmul" and all(arg.rank in (1, 2) for arg in node.args):
        y, rows = node.args[1], axes & {0} if x.rank == 2 else _ONE_ELEMENT
        yield x, rows | {len(x.shape) - 1}
        yield y, frozenset([0, 1] if y.rank == 2 and len(node.shape) - 1 in axes else [0])
    elif node.op in ("sum", "prod", "min", "max", "any", "all"):
        gone = every_axis(x) if node.attrs.axis is None else frozenset(node.attrs.axis)
        kept = range(len(x.shape)) if node.attrs.keepdims else sorted(every_axis(x) - gone)
        yield x, gone.union(kept[axis] for axis in axes)
    elif node.op in ("inv", "det", "spd") and x.rank == 2:
        yield x, every_axis(x)
    elif node.op == "transpose":
        order = node.attrs.axis or range(len(x.shape))[::-1]
        yield x, frozenset(order[axis] for axis in axes)
    elif node.op == "concat" and node.axis in axes:
        yield from ((part, axes) for part in node.args)
    elif node.op == "block_diag" and is_whole:
        yield from ((part, every_axis(part)) for part in node.args)
    elif node.op == "reshape" or (node.op == "diag" and x.rank == 1 and axes):
        yield x, every_axis(x) if is_whole else _ONE_ELEMENT
    elif _reads_some_element(node, is_whole):
        yield x, _ONE_ELEMENT


def _reads_some_element(node: Term, is_whole: bool) -> bool:
    if node.op in ("tril", "triu"):
        return is_whole and node.args[1] is as_term(0)
    if node.op in ("trace", "cholesky", "diag"):
        return node.args[0].rank == 2
    return node.op in ("slice", "take", "flip")
