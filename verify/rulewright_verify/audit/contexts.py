"""Larger programs around a small one. Optimisers treat inner nodes differently from outputs, and fuse neighbours."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import BOOL, INT64
from rulewright.ir.term import Term, literal, variables
from rulewright.ops import OPS
from rulewright.ops.build import apply, make, rebuild, substitute
from rulewright.rewrite.graph import arrays
from rulewright_verify.audit.instances import draw
from rulewright_verify.audit.program import Program, array_nodes, replaced, shape_of, with_arrays

# Operators that a matcher could take for one another.
_FAMILIES = [
    ("add", "sub"),
    ("mul", "div"),
    ("minimum", "maximum"),
    ("lt", "le", "gt", "ge"),
    ("eq", "ne"),
    ("and", "or", "xor"),
    ("floor", "ceil", "round"),
    ("abs", "relu"),
    ("floordiv", "tdiv"),
    ("mod", "tmod"),
    ("sum", "mean", "prod"),
    ("min", "max"),
]
_SIBLINGS = {op: (*family[at + 1 :], *family[:at]) for family in _FAMILIES for at, op in enumerate(family)}


def buried(program: Program) -> Program:
    """The program with one more operator after its first output."""
    first, *others = program.outputs
    outer = apply("neg" if first.dtype.kind in ("float", "int") else "not", first)
    return replace(program, outputs=(outer, *others), rewritten=None)


def at_run_time(program: Program) -> Program | None:
    """The program with an input for each position that an operator can take at run time. None if it has none."""
    result, done = replace(program, variation="position", rewritten=None), dict[Term, Term]()
    for node in array_nodes(*program.outputs):
        args = [done.get(arg, arg) for arg in node.args]
        for at, arg in enumerate(arrays(node)):
            if arg.op == "literal" and arg.dtype is INT64 is not node.dtype and OPS[node.op].family == "structure":
                result, args[at] = result.with_leaf("i", np.array(arg.value, "int64"), constant=False)
        done[node] = rebuild(node, args)
    outputs = tuple(done[output] for output in program.outputs)
    return replace(result, outputs=outputs) if outputs != program.outputs else None


def siblings(program: Program) -> Iterator[Program]:
    """The program with one operator's operands swapped, or with a related operator in its place."""
    root = program.outputs[0]
    for node in reversed(array_nodes(root)):
        swapped = [(node.op, node.args[::-1])] * (len(node.args) == 2 and OPS[node.op].family == "elementwise")
        for op, args in [*swapped, *((op, node.args) for op in _SIBLINGS.get(node.op, ()))]:
            try:
                output = replaced(root, node, make(op, args, node.attrs))
            except RulewrightError:
                continue
            if not output.flaw:
                yield replace(program, outputs=(output,), variation="operator", rewritten=None)


def redrawn(program: Program, chance: random.Random) -> Program:
    """The program with a leaf of its own, with new values, for each use of a leaf. So `x - x` becomes `x - x1`."""
    result = replace(program, inputs={}, constants={}, variation="values")

    def use(leaf: Term) -> Term:
        nonlocal result
        value = draw(shape_of(leaf), leaf.dtype, chance)
        if leaf.op == "literal":
            return literal(value.item(), leaf.dtype)
        result, new = result.with_leaf(leaf.name, value, leaf.name not in program.inputs)
        return new

    done: dict[Term, Term] = {}
    for node in array_nodes(program.outputs[0]):
        done[node] = with_arrays(node, [done[arg] if arg.args else use(arg) for arg in arrays(node)])
    return result.with_outputs(done[program.outputs[0]]) if program.outputs[0].args else program


def activated(program: Program) -> Iterator[Program]:
    """The program before an activation, and before itself: the pairs that engines most often fuse."""
    if program.outputs[0].dtype is not BOOL:
        yield replace(program.with_outputs(apply("relu", program.outputs[0])), variation="nested")
    yield from filter(None, [nested(program, program)])


def nested(outer: Program, inner: Program) -> Program | None:
    """`outer` with the first output of `inner` for one of its inputs, if one has the shape and the type."""
    value = inner.outputs[0]
    slot = next((x for x in outer.arguments if (x.shape, x.dtype) == (value.shape, value.dtype)), None)
    if slot is None:
        return None
    both, renamed = replace(outer, variation="nested"), {}
    for leaf in variables(value):
        both, renamed[leaf] = both.with_leaf("u", inner.values[leaf.name], leaf.name not in inner.inputs)
    return both.with_outputs(replaced(outer.outputs[0], slot, substitute(value, renamed)))


def magnified(program: Program) -> Iterator[Program]:
    """Uses of a result near a pole, as in a normalisation or a log-likelihood, where a small error becomes large."""
    result: Term = program.outputs[0]
    if result.dtype.is_float:
        tops = [x for x in program.arguments if (x.shape, x.dtype) == (result.shape, result.dtype)][:1]
        for output in [*(apply("div", x, apply("sqrt", result)) for x in tops), apply("log", result)]:
            yield replace(program, outputs=(output,), variation="magnified", rewritten=None)
