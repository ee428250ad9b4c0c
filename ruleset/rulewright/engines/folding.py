"""Computing with a graph's weights once, while it is rewritten, where they are too large for `Constants.array`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from rulewright.engines.terms import DeclinedError, sizes_of
from rulewright.ir.term import Term
from rulewright.ops import OPS
from rulewright.rewrite.graph import arrays, count_uses

Array: TypeAlias = "np.ndarray[Any, Any]"
# A constant of up to this many elements may be stored, however small the constants that it is computed from.
_SMALL = 10_000
# A larger one may take this many times their room, so that a model does not grow by much.
_GROWTH = 2
# Every engine computes these to the same bits as NumPy.
ARITHMETIC = frozenset({"add", "sub", "mul", "div", "neg", "abs", "sqrt"})


def _along(node: Term, item: Any) -> tuple[Any, ...]:
    return *[slice(None)] * node.axis, *item


_MOVES: dict[str, Any] = {
    "reshape": lambda node, x: x.reshape(node.shape),
    "broadcast_to": lambda node, x: np.broadcast_to(x, node.shape),
    "transpose": lambda node, x: x.transpose(node.attrs.axis),
    "concat": lambda node, *xs: np.concatenate(xs, node.axis),
    "repeat": lambda node, x: x.repeat(*sizes_of(node), node.axis),
    "slice": lambda node, x: x[_along(node, [slice(*sizes_of(node))])],
    "take": lambda node, x: x[_along(node, sizes_of(node))],
    "gather": lambda node, x, *indices: x[_along(node, indices)],
}


def _count(term: Term) -> float:
    return math.prod(dim if isinstance(dim, int) else math.inf for dim in term.shape)


def is_worth_storing(node: Term) -> bool:
    """Whether a node on constants is computed ahead of time, which a product of two thin factors is not."""
    return _count(node) < max(_SMALL, _GROWTH * sum(map(_count, arrays(node))))


def computed(node: Term, operands: list[Array]) -> Array:
    """A move, arithmetic or a product, under the caller's handling of floating-point errors."""
    if node.op in _MOVES:
        return np.asarray(_MOVES[node.op](node, *operands))
    if node.op == "matmul":
        return np.asarray(np.matmul(*(x.astype(np.float64) for x in operands))).astype(operands[0].dtype)
    return np.asarray(OPS[node.op].function(*operands))


def weights_of(term: Term, known: Mapping[Term, Array | None], products: bool) -> Array | None:
    """The elements of a term that is made of `known` arrays, or None. `products` allows one of matrices.

    A weight may underflow if others are so much larger that it could add nothing to them, as a dead channel's does.
    """
    found: dict[Term, Array] = {}
    for node in count_uses([term], lambda node: arrays(node) if _may_fold(node, products) else ()):
        array = np.asarray(node.value, node.dtype.name) if node.op == "literal" else known.get(node)
        if array is None and not _may_fold(node, products):
            return None
        found[node] = _checked(node, [found[x] for x in arrays(node)]) if array is None else array
    return found[term]


def _may_fold(node: Term, products: bool) -> bool:
    is_product = node.op == "matmul" and products and node.dtype.is_float
    is_static = _count(node) < math.inf and not any(isinstance(size, Term) for size in sizes_of(node))
    return (node.op in _MOVES or node.op in ARITHMETIC or is_product) and is_static and is_worth_storing(node)


def _checked(node: Term, operands: list[Array]) -> Array:
    underflows = []
    try:
        with np.errstate(all="raise", under="call", call=lambda *_: underflows.append(True)):
            array = computed(node, operands)
    except (FloatingPointError, IndexError):
        raise DeclinedError("a constant would overflow, or be undefined") from None
    if underflows and np.abs(array).max() < np.finfo(array.dtype).tiny / np.finfo(array.dtype).eps:
        raise DeclinedError("a constant would underflow")
    return array
