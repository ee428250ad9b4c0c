"""Forward mode: the tangents of outputs from those of inputs. Every other derivative is made from this one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rulewright.autodiff import arrays, calls, scalars
from rulewright.autodiff.algebra import Algebra, constant, is_zero, zeros_like
from rulewright.autodiff.definitions import definition
from rulewright.autodiff.shifts import idle_shifts
from rulewright.autodiff.transposes import LINEAR
from rulewright.errors import RulewrightError
from rulewright.ir.term import Term, walk
from rulewright.ops import OPS
from rulewright.ops.build import rebuild
from rulewright.ops.expand import EXACT, expand
from rulewright.ops.labelled import broadcast

# Operators whose derivative is zero wherever they have one.
FLAT = frozenset({"floor", "ceil", "round", "sign", "floordiv", "tdiv", "zeros_like", "ones_like", "nnz", "argsort"})
# Operators that are differentiated as their definitions.
DEFINED = frozenset({"call", "clip"})


def is_continuous(term: Term) -> bool:
    return term.dtype.kind in ("real", "float")


def push_forward(algebra: Algebra, outputs: Sequence[Term], seeds: Mapping[Term, Term]) -> list[Term]:
    """The tangent of each output, when each variable in `seeds` has the tangent given there."""
    outputs = _written_out(outputs, seeds)
    idle = idle_shifts(outputs) if algebra.prune else set()

    def is_fixed(node: Term) -> bool:
        return not node.args or not is_continuous(node) or node.op in FLAT or node in idle or calls.is_flat(node)

    tangents, moving = dict(seeds), set(seeds)

    def tangent(node: Term) -> Term:
        return tangents.get(node) or zeros_like(node)

    for node in walk(*outputs, stop=is_fixed):
        if is_fixed(node) or calls.has_several_results(node):
            continue
        operands = calls.operands(node) if node.op == "opaque" else node.args[OPS[node.op].operands]
        if moving.intersection(operands):
            moving.add(node)
        elif algebra.prune or node.op in (*DEFINED, "opaque") or not any(map(is_continuous, operands)):
            continue
        changes = [tangent(operand) for operand in operands]
        if not (algebra.prune and all(map(is_zero, changes))):
            tangents[node] = _tangent(algebra, node, changes)
    return [tangent(output) for output in outputs]


def _written_out(outputs: Sequence[Term], seeds: Mapping[Term, Term]) -> list[Term]:
    """The outputs, with definitions in place of the operators and calls that depend on a seed."""
    done: dict[Term, Term] = {seed: seed for seed in seeds}
    for node in walk(*outputs):
        if any(arg in done for arg in node.args):
            new = rebuild(node, [done.get(arg, arg) for arg in node.args])
            done[node] = _defined(definition(new) or new)
    return [done.get(output, output) for output in outputs]


def _defined(node: Term) -> Term:
    # A squared norm is smooth at zero, though the norm is not.
    squared = (node.op == "pow" and constant(node.args[1]) == 2) or (node.op == "mul" and node.args[0] is node.args[1])
    if squared and node.args[0].op == "sqrt":
        return broadcast(node.args[0].args[0], node.shape)
    if node.op == "call":
        return expand(node, DEFINED)
    return EXACT[node.op](node, *node.args) if node.op in DEFINED else node


def _tangent(algebra: Algebra, node: Term, changes: list[Term]) -> Term:
    if node.op == "opaque":
        return calls.call_tangent(algebra, node, changes)
    if node.op in scalars.OPERATORS:
        return scalars.scalar_tangent(algebra, node.op, node, node.args, changes)
    if node.op in arrays.DERIVATIVES:
        return arrays.DERIVATIVES[node.op](algebra, node, *changes)
    if node.op in LINEAR:
        return algebra.like(node, changes[0])
    raise RulewrightError(f"`{node.op}` has no derivative", "write it with operators that have one")
