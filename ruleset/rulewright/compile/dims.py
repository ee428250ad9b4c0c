"""The lengths of axes. Each is a number, or a formula over named sizes if one piece of code serves many shapes."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from rulewright.ir.shapes import read_size
from rulewright.ir.sizes import Condition, as_term, product
from rulewright.ir.term import Dim, Shape, Term, walk
from rulewright.ops import OPS
from rulewright.ops.build import rebuilt, replace_nodes, reshaped

_IN_PYTHON = {
    **{op: f"({{}} {op} {{}})" for op in ("and", "or")},
    **{"minimum": "min({}, {})", "maximum": "max({}, {})", "abs": "abs({})", "neg": "(-{})", "not": "(not {})"},
    "where": "({1} if {0} else {2})",
}


def is_fixed(shape: Iterable[Dim]) -> bool:
    return not any(isinstance(dim, Term) for dim in shape)


def usual(dim: Dim | Condition) -> int:
    """The value of a size, or of a condition on sizes, in the call that was traced."""
    return _usual(dim) if isinstance(dim, Term) else dim


@lru_cache(maxsize=1024)
def _usual(dim: Term) -> int:
    names: Any = [node for node in walk(dim) if node.op == "size"]
    value = read_size(replace_nodes([dim], {name: as_term(name.attrs.data) for name in names})[0])
    assert isinstance(value, int)
    return value


def count_along(shape: Shape, axes: Iterable[int] | None) -> Dim:
    """The number of elements along these axes, or along all."""
    return product(shape if axes is None else [shape[at] for at in axes])


def reduced_count(node: Term) -> Dim:
    """The number of elements that each result of a reduction is made from."""
    return count_along(node.args[0].shape, node.attrs.axis)


def flattened(x: Term) -> Term:
    return reshaped(x, [product(x.shape)])


def unclamped(dim: Dim) -> Dim:
    """A size with each choice in it made as in the traced call, so that `x[1:]` and `x[:-1]` get one length."""

    def chosen(node: Term) -> Term:
        if node.op == "where":
            return node.args[1 if usual(node.args[0]) else 2]
        pick = {"minimum": min, "maximum": max}.get(node.op)
        return pick(node.args, key=usual) if pick else node

    return dim if isinstance(dim, int) else read_size(rebuilt([dim], chosen)[0])


def size_text(size: Dim | Condition) -> str:
    """A size, or a condition on sizes, as Python that can stand as an operand."""
    size = read_size(size) if isinstance(size, Term) else size
    if not isinstance(size, Term):
        return str(size)
    if size.op == "size":
        return size.name
    return (_IN_PYTHON.get(size.op) or f"({{}} {OPS[size.op].symbol} {{}})").format(*map(size_text, size.args))


def shape_text(shape: Iterable[Dim]) -> str:
    texts = [*map(size_text, shape)]
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"
