"""Branches on values. The trace follows the path of this call, and the code checks that each call stays on it."""

from __future__ import annotations

from typing import Any

import numpy as np

from rulewright.compile.forms import Form, form_of_term
from rulewright.compile.kernels.checks import stay, stay_finite
from rulewright.compile.replay import Replay
from rulewright.compile.trace.call import Call
from rulewright.compile.trace.state import Trace, current, refuse, sites
from rulewright.compile.trace.tracer import Tracer, known, traced, wrap
from rulewright.compile.trees import positional
from rulewright.ir.dtypes import BOOL
from rulewright.ir.term import Term, literal, walk
from rulewright.ops.build import opaque, replace_nodes, stretched

# Each branch has the trace compute all that leads up to it.
MOST_BRANCHES = 24
# What these say of a finite number.
_OF_FINITE = {"isfinite": True, "isnan": False, "isinf": False}
_REASON = "it branches on a value"


def decide(test: Tracer) -> bool:
    trace, here = current(), sites()
    if trace.transformed or not trace.varies(test.term) or _steers(trace, test):
        return bool(known(test, _REASON))
    if len(trace.branches) >= MOST_BRANCHES or (here in trace.branched_at and trace.manner.can_be_cut()):
        refuse(f"{_REASON} again and again", needs=test.term)
    trace.branched_at.add(here)
    tests = [] if trace.exact else [node for node in walk(test.term) if _tests_a_result(node)]
    operands = [node.args[0] for node in tests]
    value, *values = trace.values([test.term, *operands], [test.form, *map(form_of_term, operands)])
    outcome = bool(value)
    # A test for NaN would fix every bit of its operand. While all is finite, it is enough that no NaN vanishes.
    settled = [node for node, each in zip(tests, values, strict=True) if np.isfinite(each).all()]
    for node in settled:
        _insist(trace, True, stay_finite, wrap(node.args[0]))
    answers = {node: stretched(literal(_OF_FINITE[node.op], BOOL), node.shape) for node in settled}
    [rest] = replace_nodes([test.term], answers)
    _insist(trace, outcome, stay, traced(rest, test.form), outcome)
    return outcome


def _steers(trace: Trace, test: Tracer) -> bool:
    """Whether the test is of Python's integers alone, which as a rule count steps or pick a mode."""
    leaves = [node for node in walk(test.term) if node in trace.inputs]
    return all(leaf in trace.numbers and not leaf.dtype.is_float for leaf in leaves)


def _tests_a_result(node: Term) -> bool:
    return node.op in _OF_FINITE and bool(node.args[0].args)


def _insist(trace: Trace, outcome: bool, check: Any, *args: Any) -> None:
    call = Call(check, (*args, len(trace.branches)), {})
    trace.branches[call.node(Form(np.int64, np.dtype(np.int64), ()), fresh=True)] = outcome


def compared(term: Term) -> Term:
    """A node that asks of `term` what a comparison would. It is there for the rewriter, and is never run."""
    result = Form(np.bool_, np.dtype(bool), ())
    return opaque(Replay(compared, positional(1), (form_of_term(term),), result), [term], BOOL, (), "compared")
