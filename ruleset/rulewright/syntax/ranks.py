"""The usual rank of an undeclared variable that an operator such as `@` or `.T` is applied to."""

from __future__ import annotations

from collections.abc import Sequence

from rulewright.ir.formula import formula_in
from rulewright.ir.sizes import axes
from rulewright.ir.term import Term, walk
from rulewright.ops import OPS, blocks, inverses, windows
from rulewright.ops.build import inline
from rulewright.ops.contractions import paired_axes
from rulewright.ops.traits import demanded_ranks

# A batch of images has two spatial axes.
_MATRIX, _IMAGES = 2, 4
_SLIDING = (*windows.CONVOLUTIONS, *windows.POOLS)
_ON_MATRICES = ("matmul", "transpose", "trace", "diag", *(op.name for op in (*inverses.RECORDS, *blocks.RECORDS)))


def usual_ranks(left: Term, others: Sequence[Term] = ()) -> dict[Term, int]:
    """The rank to assume for each variable with no declared shape that needs one."""
    exact: dict[Term, int] = {}
    usual: dict[Term, int] = {}
    on_left = set(_nodes(left))
    for node in _nodes(left, *others):
        for operand, rank in _exact_ranks(node, node in on_left):
            if _is_open(operand):
                exact.setdefault(operand, rank)
            for leaf in _sources(operand):
                usual[leaf] = max(usual.get(leaf, 0), rank)
        for operand, rank in _least_ranks(node):
            for leaf in _sources(operand):
                usual[leaf] = max(usual.get(leaf, 0), rank)
    return {leaf: exact.get(leaf, rank) for leaf, rank in usual.items()}


def _nodes(*roots: Term) -> list[Term]:
    found = dict.fromkeys(walk(*roots))
    calls = [node for node in found if node.op == "call"]
    while calls:
        fresh = [node for node in walk(inline(calls.pop()), stop=found.__contains__) if node not in found]
        found.update(dict.fromkeys(fresh))
        calls += [node for node in fresh if node.op == "call"]
    return list(found)


def _is_open(term: Term) -> bool:
    return term.op == "var" and term.shape == (axes(term.name),)


def _sources(operand: Term) -> list[Term]:
    """The open variables that give an operand its rank."""

    def hides(node: Term) -> bool:
        keeps_rank = OPS[node.op].family in ("elementwise", "scan", "call") or node.op in ("flip", *_SLIDING)
        return node.rank is not None or not keeps_rank

    return [] if operand.rank is not None else [node for node in walk(operand, stop=hides) if _is_open(node)]


def _exact_ranks(node: Term, on_left: bool) -> list[tuple[Term, int]]:
    """Operands that would be ill-formed at any other rank."""
    if node.op == "transpose" and node.attrs.axis is not None:
        return [(node.args[0], len(node.attrs.axis))]
    if node.op == "call" and on_left:
        pairs = zip(node.args, node.function.params, strict=True)
        return [(arg, param.rank) for arg, param in pairs if param.rank is not None]
    if node.op == "fromfunction":
        return [(arg, len(param.shape)) for arg, param in zip(node.args, formula_in(node).params, strict=False)]
    if ranks := demanded_ranks(node):
        return ranks
    if node.op in ("concat", "set_slice"):
        arrays = node.args[OPS[node.op].operands]
        known = [array.rank for array in arrays if array.rank is not None]
        known += [len(node.args) - 2] if node.op == "set_slice" else []
        return [(array, known[0]) for array in arrays] if known else []
    return []


def _least_ranks(node: Term) -> list[tuple[Term, int]]:
    arrays = node.args[OPS[node.op].operands]
    if node.op in _SLIDING:
        return [] if demanded_ranks(node) else [(array, _IMAGES) for array in arrays]
    if node.op == "tensordot":
        return [(x, _least_for(axes)) for x, axes in zip(arrays, paired_axes(node.attrs), strict=True)]
    if node.op == "take_along_axis":
        arrays = node.args
    if node.op == "outer":
        return [(array, 1) for array in arrays]
    if node.op in _ON_MATRICES or node.attrs.axis is not None:
        return [(array, _least_for(node.attrs.axis or ())) for array in arrays]
    return []


def _least_for(axes: Sequence[int]) -> int:
    return max([_MATRIX, *(axis + 1 if axis >= 0 else -axis for axis in axes)])
