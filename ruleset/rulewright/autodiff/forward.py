"""Forward mode: the tangents of outputs from those of inputs. Every other derivative is made from this one."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from rulewright.autodiff import arrays, calls, definitions, scalars
from rulewright.autodiff.algebra import Algebra, constant, is_zero, zeros_like
from rulewright.autodiff.determinants import log_determinant, with_shared_factors
from rulewright.autodiff.formulas import written_with_arrays
from rulewright.autodiff.shifts import idle_shifts
from rulewright.autodiff.sites import has_several_results
from rulewright.autodiff.transposes import ELEMENTWISE, STRUCTURAL
from rulewright.compile.contraction import CONTRACTIONS, as_products
from rulewright.errors import RulewrightError
from rulewright.ir.term import Term, walk
from rulewright.ops import OPS
from rulewright.ops.build import rebuild
from rulewright.ops.expand import definition
from rulewright.ops.formulas import has_formula, sketched
from rulewright.ops.labelled import broadcast


def is_continuous(term: Term) -> bool:
    return term.dtype.kind in ("real", "float")


def push_forward(algebra: Algebra, outputs: Sequence[Term], seeds: Mapping[Term, Term]) -> list[Term]:
    """The tangent of each output, when each variable in `seeds` has the tangent given there."""
    outputs = written_out(algebra, outputs, seeds)
    idle = idle_shifts(outputs) if algebra.prune else set()

    def is_fixed(node: Term) -> bool:
        return not node.args or not is_continuous(node) or node in idle or OPS[node.op].flat or calls.is_flat(node)

    tangents, moving = dict(seeds), set(seeds)

    def tangent(node: Term) -> Term:
        return tangents.get(node) or zeros_like(node)

    for node in walk(*outputs, stop=is_fixed):
        if is_fixed(node) or has_several_results(node):
            continue
        operands = calls.operands(node) if node.op == "opaque" else node.args[OPS[node.op].operands]
        if moving.intersection(operands):
            moving.add(node)
        elif algebra.prune or not _has_tangent(node) or not any(map(is_continuous, operands)):
            continue
        changes = [tangent(operand) for operand in operands]
        if not (algebra.prune and all(map(is_zero, changes))):
            tangents[node] = _tangent(algebra, node, changes)
    return [tangent(output) for output in outputs]


def written_out(algebra: Algebra, outputs: Sequence[Term], inputs: Collection[Term]) -> list[Term]:
    """The outputs, with definitions in place of what depends on an input and has no derivative of its own."""
    done: dict[Term, Term] = {x: x for x in inputs}
    for node in walk(*outputs):
        if any(arg in done for arg in node.args):
            done[node] = _defined(algebra, rebuild(node, [done.get(arg, arg) for arg in node.args]))
    written = [done.get(output, output) for output in outputs]
    # A definition may itself use others.
    return with_shared_factors(algebra, written) if written == list(outputs) else written_out(algebra, written, inputs)


def _defined(algebra: Algebra, node: Term) -> Term:
    # A squared norm is smooth at zero, though the norm is not.
    squared = (node.op == "pow" and constant(node.args[1]) == 2) or (node.op == "mul" and node.args[0] is node.args[1])
    if squared and node.args[0].op == "sqrt":
        return broadcast(node.args[0].args[0], node.shape)
    if node.op == "log" and (logarithm := log_determinant(algebra, node.args[0])):
        return logarithm
    if node.op in CONTRACTIONS:
        return as_products(node)
    if node.op == "opaque":
        return definitions.definition(node) or node
    if _has_tangent(node) or OPS[node.op].flat or not is_continuous(node):
        return node
    if has_formula(node):
        return written_with_arrays(algebra, node)
    return definition(node, floats_too=True) or node


def _has_tangent(node: Term) -> bool:
    record = OPS[node.op]
    return (
        bool(record.derivative or record.tangent or record.multilinear)
        or node.op in arrays.DERIVATIVES
        or _is_linear(node)
    )


def _is_linear(node: Term) -> bool:
    """Whether the operator is its own derivative, and reverse mode can transpose it."""
    return node.op == "cast" or (OPS[node.op].linear and node.op in (*ELEMENTWISE, *STRUCTURAL))


def _tangent(algebra: Algebra, node: Term, changes: list[Term]) -> Term:
    record = OPS[node.op]
    if node.op == "opaque":
        return calls.call_tangent(algebra, node, changes)
    if record.derivative:
        return scalars.scalar_tangent(algebra, node.op, node, node.args, changes)
    if record.tangent:
        return algebra.realise(record.tangent(node, *map(sketched, changes)))
    if record.multilinear:
        moving = [at for at, change in enumerate(changes) if not (algebra.prune and is_zero(change))]
        return algebra.total(rebuild(node, (*node.args[:at], changes[at], *node.args[at + 1 :])) for at in moving)
    if node.op in arrays.DERIVATIVES:
        return arrays.DERIVATIVES[node.op](algebra, node, *changes)
    if not _is_linear(node):
        raise RulewrightError(f"`{node.op}` has no derivative", "write it with operators that have one")
    if len(changes) == 1:
        return algebra.like(node, changes[0])
    return rebuild(node, [*changes, *node.args[len(changes) :]])
