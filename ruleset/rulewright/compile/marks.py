"""Which nodes of a rewritten program could fail where the program as written does not."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Flag, auto

from rulewright.ir.term import Term, walk
from rulewright.ops import ACCUMULATING, OPS
from rulewright.ops.build import inline
from rulewright.rewrite import Result, Step
from rulewright.rewrite.accuracy import KEEPING_MAGNITUDE, can_cancel
from rulewright.rewrite.egraph import EGraph
from rulewright.rewrite.factoring import FACTORED
from rulewright.rewrite.graph import arrays

# A rule may give one of these, which has intermediate results of its own.
_COMPOSITE = ("call", "fromfunction")


class Mark(Flag):
    # It is an intermediate result that the program as written never held, and could overflow or underflow.
    MOVED = auto()
    # It reads such a result, and has a value that the program did hold.
    REJOINS = auto()
    # It adds the parts of a sum that was taken apart, which could cancel.
    PARTED = auto()
    # Its operand is rounded differently, and could leave its domain.
    BRINK = auto()


def marks_of(before: Sequence[Term], result: Result, unwritten: Sequence[Term], *, flags: bool) -> dict[Term, Mark]:
    """The marks on what rewriting made of `before`, whose `unwritten` nodes are the tracer's own choice.

    With `flags`, the code will stop at a floating-point flag from any step, marked or not.
    """
    nodes, written = walk(*result.roots), set(walk(*before)).difference(unwritten)
    changed = [node for node in nodes if node not in written and node.dtype.is_float and arrays(node)]
    values = _equalities(result.steps, [*before, *changed]) if changed else EGraph()
    held = {values.find(node) for node in written if node in values}
    # A value with another sign is as much in range, wherever a step has put that sign.
    negated = [step.before for step in result.steps if step.before.op == "neg" and step.before in values]
    held |= {values.find(node) for node in negated if values.find(node.args[0]) in held}
    marks = _intermediates(changed, values, held, flags)
    calls = [node for node in marks if node.op == "call"]
    for call in calls:
        inside = [x for x in walk(inline(call), stop=call.args.__contains__) if x not in call.args and x.dtype.is_float]
        marks.update((x, Mark.MOVED) for x in inside if x.args and x.op not in KEEPING_MAGNITUDE)
        calls += [x for x in inside if x.op == "call"]
    if any(map(_parts_a_sum, result.steps)):
        # Later steps may have carried the parts to any sum that reads or gives a new result.
        marks.update((node, mark | Mark.PARTED) for node, mark in list(marks.items()) if can_cancel(node))
    # The generator may add the terms of a sum in another order.
    drifting = set(changed) | {node for node in nodes if node.op in ("sum", "sumsq") and node.dtype.is_float}
    # A quotient that has taken the place of an inverse must not pass over a singular matrix.
    inverted = set(changed) if any(step.before.op in FACTORED for step in result.steps) else set()
    for node in nodes:
        if node in inverted or not drifting.isdisjoint(node.args):
            drifting.add(node)
            # A position out of range raises, and needs no check.
            has_brink = node.op == "opaque" or (OPS[node.op].partial and not OPS[node.op].by_arrays)
            if node.dtype.is_float and has_brink:
                marks[node] = marks.get(node, Mark.BRINK) | Mark.BRINK
    return marks


def _intermediates(changed: list[Term], values: EGraph, held: set[Term], flags: bool) -> dict[Term, Mark]:
    """`held` are the classes of `values` that the program as written had."""
    for node in reversed(changed):
        if node.op in ("neg", "transpose", "reshape", "broadcast_to") and values.find(node) in held:
            held.add(values.find(node.args[0]))
    # The terms of an inner product are checked with their sum. If they are stored after all, they raise a flag.
    summed = {node.args[0] for node in changed if flags and node.op == "sum" and node.args[0].op == "mul"}
    marks: dict[Term, Mark] = {}
    unheld: set[Term] = set()
    for node in changed:
        reads_unheld = not unheld.isdisjoint(node.args)
        if node.op in KEEPING_MAGNITUDE or node in summed:
            unheld.update([node] if reads_unheld else [])
        elif values.find(node) not in held or node.op in _COMPOSITE:
            unheld.add(node)
            marks[node] = Mark.MOVED
        elif reads_unheld:
            marks[node] = Mark.REJOINS
    return marks


def _equalities(steps: Sequence[Step], terms: Sequence[Term]) -> EGraph:
    """A graph in which two nodes share a class if the steps show that they have one value."""
    graph = EGraph()
    for step in steps:
        graph.merge(graph.add(step.before), graph.add(step.after), None)
    graph.rebuild()
    for term in terms:
        graph.add(term)
    return graph


def _parts_a_sum(step: Step) -> bool:
    if step.before.op not in ACCUMULATING or step.after.op not in ("add", "sub"):
        return False
    return any(can_cancel(arg.args[0] if arg.op == "transpose" else arg) for arg in step.before.args)
