"""Cutting a program down to what shows its difference."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rulewright.errors import RulewrightError
from rulewright.ir.term import Term, literal, variables
from rulewright.ops import OPS
from rulewright.ops.build import rebuild
from rulewright.rewrite.graph import arrays
from rulewright_verify.audit.instances import draw
from rulewright_verify.audit.judge import Difference
from rulewright_verify.audit.program import Program, array_nodes, reference_inputs, replaced, shape_of
from rulewright_verify.audit.trials import Trials
from rulewright_verify.reference import approximate, evaluate

# What one difference may take from the budget.
_MOST_TRIALS = 40


def shrink(program: Program, difference: Difference, trials: Trials) -> tuple[Program, Difference]:
    """A smaller program with the same kind of difference."""
    limit = trials.spent + _MOST_TRIALS
    while True:
        program = replace(program, inputs=difference.feed)
        for smaller in [*_parts(program), *_simpler(program)]:
            trial = trials.run(smaller) if trials.spent < limit or smaller in trials else None
            if trial and trial.difference and trial.difference.kind == difference.kind:
                program, difference = smaller, trial.difference
                break
        else:
            return program, difference


def _inner(program: Program) -> list[Term]:
    return [node for node in array_nodes(*program.outputs) if node.args and node not in program.outputs]


def _parts(program: Program) -> Iterator[Program]:
    for node in [*_inner(program), *(program.outputs if program.outputs[1:] else ())]:
        yield program.with_outputs(node)


def _with(program: Program, old: Term, new: Term) -> Program:
    return program.with_outputs(*(replaced(output, old, new) for output in program.outputs))


def _simpler(program: Program) -> Iterator[Program]:
    for node in reversed(_inner(program)):
        yield _as_leaf(program, node)
        for arg in arrays(node):
            if (arg.shape, arg.dtype) == (node.shape, node.dtype):
                yield _with(program, node, arg)
    for node in array_nodes(*program.outputs):
        if node.op == "var" and node.name in program.constants:
            value = program.constants[node.name]
            if value.size and (value == value.flat[0]).all():
                scalar = _with(program, node, literal(value.flat[0].item(), node.dtype))
                yield from [scalar] * (not any(output.flaw for output in scalar.outputs))
        elif OPS[node.op].commutative and [program.is_constant(arg) for arg in node.args] == [True, False]:
            yield _with(program, node, rebuild(node, node.args[::-1]))


def _as_leaf(program: Program, node: Term) -> Program:
    """An inner node replaced by an input, or a constant, that holds its value."""
    try:
        exact = evaluate(node, reference_inputs(variables(node), program.values))
        flat = [approximate(x) if node.dtype.is_float else x for x in exact.flat]
        value = np.array(flat, node.dtype.name).reshape(exact.shape)
    except (RulewrightError, TypeError):
        value = draw(shape_of(node), node.dtype, random.Random(0))
    is_constant = program.is_constant(node)
    widened, leaf = program.with_leaf("c" if is_constant else "x", value, is_constant)
    return _with(widened, node, leaf)
