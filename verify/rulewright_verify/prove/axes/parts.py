"""A more general rule, in which arrays that both sides rearrange in the same way are variables.

The other arguments then need not follow the axes through a reshape, or reduce along a slice with bounds of its own.
"""

from __future__ import annotations

from collections.abc import Hashable

from rulewright.ir import sizes
from rulewright.ir.dtypes import INDICES
from rulewright.ir.term import Term, variables, walk
from rulewright.ir.vectors import has_length
from rulewright.ops import OPS
from rulewright.ops.build import apply, rebuild, replace_nodes, transform, var
from rulewright.rules.rule import conjunction
from rulewright_verify.prove.axes.nodes import Node, is_made_of_sizes
from rulewright_verify.prove.logic import TooHardError
from rulewright_verify.prove.problem import Problem

# Each element of the result is one of the first operand's, at a place that depends on the shape and the other operands.
_GATHERING = ("reshape", "tile", "slice_each", "dynamic_slice")


def _is_gathering(term: Term) -> bool:
    return term.rank is None and not term.flaw and Node.of(term).op in _GATHERING


def _shape_key(term: Term) -> Hashable:
    """Well-formed terms with one key have one shape. It is () for a number."""
    if term.op == "var" or term.rank == 0:
        return term.shape
    if _is_gathering(term):
        return term.op, term.attrs, _shape_key(term.args[0]), term.args[1:]
    keys = {*map(_shape_key, term.args)} - {()} if OPS[term.op].family == "elementwise" else set()
    return keys.pop() if len(keys) == 1 else term


def _sunk(term: Term) -> Term:
    """The same array, with elements gathered before an elementwise operator that broadcasts nothing but numbers."""
    if not _is_gathering(term):
        return term
    inner, *others = term.args
    if OPS[inner.op].family != "elementwise" or _shape_key(inner) in (inner, ()):
        return term
    # How a float function is computed may depend on the layout. A start that is no size may be undefined.
    if any(node.dtype.is_float for node in (inner, *inner.args)) or not all(map(is_made_of_sizes, others)):
        return term
    return rebuild(inner, [arg if arg.rank == 0 else _sunk(rebuild(term, [arg, *others])) for arg in inner.args])


def _is_part(term: Term) -> bool:
    return _is_gathering(term) or (term.rank is None and not term.flaw and OPS[Node.of(term).op].axiswise)


def _may_be_undefined(term: Term) -> bool:
    record = OPS[Node.of(term).op]
    return record.name == "call" or (record.partial and record.family != "generic")


def generalised(problem: Problem) -> tuple[Problem, bool]:
    """The rule, and whether its variables may hold undefined elements."""
    left, right, guard = (transform(term, _sunk) for term in problem.terms)
    # Only the left side vouches that a part is well-formed.
    shared = {node for node in walk(right) if _is_part(node)}.intersection(walk(left))
    parts = [node for node in walk(left, right, stop=shared.__contains__) if node in shared]
    if not parts:
        raise TooHardError
    # The names are new in a rule that has been generalised before.
    taken = len(problem.variables)
    runs: dict[Hashable, Term] = {}
    stand_ins, facts = {}, []
    for at, part in enumerate(parts, taken):
        run = runs.setdefault(_shape_key(part), sizes.axes(f"#shape {at}"))
        stand_ins[part] = var(f"#part {at}", part.dtype, [run])
        node = Node.of(part)
        if node.op == "reshape" and node.args[-1].dtype is INDICES and has_length(node.args[-1]):
            facts.append(apply("same_vector", apply("shape_of", stand_ins[part], dtype=INDICES), node.args[-1]))
    left, right, guard = replace_nodes([left, right, conjunction([guard, *facts]) or guard], stand_ins)
    known = tuple(dict.fromkeys([*problem.variables, *variables(left, right, guard)]))
    return Problem(left, right, guard, known, ()), any(map(_may_be_undefined, walk(*parts)))
