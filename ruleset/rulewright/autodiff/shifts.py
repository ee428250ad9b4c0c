"""Finding the maxima that only stabilise a computation, as in `exp(x - max(x))`.

The results do not depend on such a shift, so its derivative would cancel. It is pruned instead. To show that a shift
m cancels, every node that uses it is put in one of two forms: `a + degree * m`, or `a * exp(degree * m)`.
identities.rules states each step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rulewright.autodiff.algebra import constant, is_zero
from rulewright.autodiff.arrays import reduced_axes
from rulewright.ir.term import Term, walk
from rulewright.ops import OPS


class _Form(NamedTuple):
    exponential: bool
    degree: Any
    axes: tuple[int, ...]
    """Where the axes of m lie in the node, counted from the end as broadcasting does."""


def idle_shifts(outputs: Sequence[Term]) -> set[Term]:
    """The maxima and minima whose value has no effect on the outputs."""
    order = walk(*outputs)
    return {node for at, node in enumerate(order) if _is_extreme(node) and _cancels(node, order[at + 1 :], outputs)}


def _is_extreme(node: Term) -> bool:
    # A careful log-sum-exp replaces an infinite maximum by zero.
    inner = node.args[1] if node.op == "where" else node
    return inner.op in ("max", "min")


def _cancels(shift: Term, later: Sequence[Term], outputs: Sequence[Term]) -> bool:
    forms = forms_under(shift, later)
    return forms is not None and forms.keys().isdisjoint(outputs)


def forms_under(shift: Term, later: Sequence[Term]) -> dict[Term, _Form] | None:
    """The form of each node that depends on the shift, or None if one of them has neither form."""
    forms = {shift: _Form(False, 1, _long_axes(shift))}
    for node in later:
        if any(arg in forms for arg in node.args):
            form = _form(node, [forms.get(arg) for arg in node.args])
            if form is None:
                return None
            if form.degree:
                forms[node] = form
    return forms


def _long_axes(node: Term) -> tuple[int, ...]:
    return tuple(axis - len(node.shape) for axis, dim in enumerate(node.shape) if dim != 1)


def _form(node: Term, operands: list[_Form | None]) -> _Form | None:
    """The form of a node, from those of the operands that depend on the shift."""
    form, *others = filter(None, operands)
    if any(other._replace(degree=form.degree) != form for other in others) or node.dtype.kind not in ("real", "float"):
        return None
    if node.op in ("broadcast_to", "cast"):
        return form
    if node.op == ("log" if form.exponential else "exp"):
        return form._replace(exponential=not form.exponential)
    if OPS[node.op].family != "elementwise":
        return _moved(node, form)
    degree_of = _exponential_degree if form.exponential else _additive_degree
    degree = degree_of(node, *(operand.degree if operand else 0 for operand in operands))
    return None if degree is None else form._replace(degree=degree)


def _additive_degree(node: Term, *degrees: Any) -> Any:
    number = constant(node.args[-1])
    if node.op == "add":
        return degrees[0] + degrees[1]
    if node.op == "sub":
        return degrees[0] - degrees[1]
    if node.op == "neg":
        return -degrees[0]
    if node.op == "mul" and (factor := number or constant(node.args[0])):
        return factor * sum(degrees)
    return degrees[0] / number if node.op == "div" and number else None


def _exponential_degree(node: Term, *degrees: Any) -> Any:
    if node.op == "mul":
        return degrees[0] + degrees[1]
    if node.op == "div":
        return degrees[0] - degrees[1]
    if node.op == "pow" and (power := constant(node.args[1])) is not None:
        return degrees[0] * power
    if node.op == "where" and any(map(is_zero, node.args[1:])):
        return sum(degrees)
    return degrees[0] if node.op in ("add", "sub", "neg") and len(set(degrees)) == 1 else None


def _moved(node: Term, form: _Form) -> _Form | None:
    """The form after a reduction over other axes, or a change in the axes of size 1."""
    operand = node.args[0]
    axes = _long_axes(operand)
    if node.op in ("mean", "max", "min") or (node.op == "sum" and form.exponential):
        axes = tuple(axis for axis in axes if axis + len(operand.shape) not in reduced_axes(node))
    elif node.op not in ("reshape", "take"):
        return None
    targets = _long_axes(node)
    if [operand.shape[axis] for axis in axes] != [node.shape[axis] for axis in targets] or {*form.axes} - {*axes}:
        return None
    return form._replace(axes=tuple(targets[axes.index(axis)] for axis in form.axes))
