"""Rules that one axis of each kind decides, because each side is a product of one map for each axis.

Take a side as a polynomial in the variables, in which each product of variables arises in only one way. Its coefficient
is then a product: a factor from the named axes, and one from each other axis. If the sides agree with no other axis,
and with any one, the factors can be exchanged one at a time, so the sides agree with any number.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import TypeAlias

from rulewright.ir.term import Term, walk
from rulewright.ops import OPS
from rulewright.ops.build import array_count
from rulewright_verify.prove.axes.nodes import is_made_of_sizes

# The products of variables that a term is a sum of. None if one may arise in two ways, or if it is no such sum.
_Products: TypeAlias = "list[frozenset[str]] | None"
_CONSTANT: _Products = [frozenset()]
_BILINEAR = ("mul", "matmul", "correlate")
# Products of sums multiply their number.
_MAX_PRODUCTS = 64


def is_multilinear(*sides: Term) -> bool:
    """Whether the argument applies to these sides of a scene."""
    found: dict[Term, _Products] = {}
    for node in walk(*sides):
        products = _products(node, [found[arg] for arg in node.args[: array_count(node)]])
        is_plain = products is not None and len(set(products)) == len(products) <= _MAX_PRODUCTS
        found[node] = products if is_plain and not node.dtype.is_float else None
    return all(found[side] is not None for side in sides)


def _products(node: Term, arrays: Sequence[_Products]) -> _Products:
    record = OPS[node.op]
    if node.op == "var":
        return [frozenset([node.name])]
    if node.op == "zeros_like" or (node.op == "literal" and node.value == 0):
        return []
    if node.op in ("ones_like", "iota") or (node.rank == 0 and _is_number(node)):
        return _CONSTANT
    operands = [products for products in arrays[record.operands] if products is not None]
    if len(operands) < len(arrays[record.operands]) or record.partial or node.dtype.kind == "bool":
        return None
    if node.op in _BILINEAR:
        pairs = list(product(*operands))
        return None if any(a & b for a, b in pairs) else [a | b for a, b in pairs]
    if record.fills is not None and operands[record.fills]:
        # The places that are filled are not a box, but what a box leaves out.
        return None
    is_linear = (record.linear or record.axiswise) and all(map(is_made_of_sizes, node.args[len(operands) :]))
    if is_linear or node.op in ("add", "sub", "neg"):
        return [each for products in operands for each in products]
    return None


def _is_number(node: Term) -> bool:
    return all(part.op != "var" and not part.shape and not OPS[part.op].partial for part in walk(node))
