"""One side of a rule as a list of steps, which any engine can follow."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from rulewright.compile.forms import form_of
from rulewright.compile.generate.program import Output, Writer
from rulewright.compile.trees import flatten
from rulewright.ir.term import Term, variables
from rulewright.ops.build import make, var
from rulewright.rewrite.graph import arrays
from rulewright.syntax.printer import show
from rulewright_verify.audit import program as audited
from rulewright_verify.audit.program import Values, array_nodes, array_source, shape_of


@dataclass(frozen=True)
class Step:
    """One operator of the rule language. It gives the array `name`, of this `shape` and `dtype`."""

    name: str
    op: str
    shape: tuple[int, ...]
    dtype: str
    _node: Term = field(repr=False)

    def __str__(self) -> str:
        return f"{self.name} = {show(self._node)}"

    def arguments(self, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments as a rule spells them, with each array taken from `values`."""
        call = _parsed(self._node)
        match call:
            case ast.Call(args=args, keywords=keywords):
                return [_value(x, values) for x in args], {x.arg or "": _value(x.value, values) for x in keywords}
            case ast.Subscript(value=array, slice=items):
                return [_value(array, values), _value(items, values)], {}
        operands = [values[operand.name] for operand in arrays(self._node)]
        if self.op == "transpose":
            operands.append(self._node.attrs.axis or tuple(reversed(range(len(self.shape)))))
        return operands, {}

    def in_numpy(self, values: Mapping[str, Any]) -> Any:
        """The result of this step, on NumPy arrays."""
        operands = [np.array(values[leaf.name], order="C") for leaf in variables(self._node)]
        with np.errstate(all="ignore"):
            return np.asarray(_compiled(self._node)(*operands))


@dataclass(frozen=True, eq=False)
class Program:
    """`steps` in order, over named NumPy arrays. `result` names a step or one of those arrays."""

    inputs: Values
    constants: Values
    steps: tuple[Step, ...]
    result: str

    def __repr__(self) -> str:
        given = [f"{name} = {array_source(value)}" for name, value in (self.inputs | self.constants).items()]
        return "; ".join([*given, *map(str, self.steps), f"return {self.result}"])

    def in_numpy(self) -> Any:
        values = self.inputs | self.constants
        for step in self.steps:
            values[step.name] = step.in_numpy(values)
        return values[self.result]


def in_steps(root: Term, source: audited.Program) -> Program:
    """Arrays get names of ours, `x0`, `c0` and `t0`, which are safe in any language."""
    inputs: Values = {}
    constants: Values = {}
    steps: list[Step] = []
    named: dict[Term, Term] = {}
    for node in array_nodes(root):
        if node.op == "var" and node.name in source.inputs:
            inputs[name := f"x{len(inputs)}"] = source.inputs[node.name].copy()
        elif node.op in ("var", "literal"):
            value = source.constants[node.name] if node.op == "var" else node.value
            constants[name := f"c{len(constants)}"] = np.array(value, node.dtype.name)
        else:
            operands = [named[operand] for operand in arrays(node)]
            alone = make(node.op, (*operands, *node.args[len(operands) :]), node.attrs)
            steps.append(Step(name := f"t{len(steps)}", _spelled(alone), shape_of(node), node.dtype.name, alone))
        named[node] = var(name, node.dtype, node.shape)
    return Program(inputs, constants, tuple(steps), named[root].name)


def _parsed(node: Term) -> ast.expr:
    return ast.parse(show(node), mode="eval").body


def _spelled(node: Term) -> str:
    match _parsed(node):
        case ast.Call(func=ast.Name(id=name)):
            return name
        case ast.Subscript():
            return "getitem"
    return node.op


def _value(node: ast.expr | None, values: Mapping[str, Any]) -> Any:
    match node:
        case None:
            return None
        case ast.Name(id=name):
            # A name that is no array's is a type's.
            return values.get(name, name)
        case ast.List(elts=items):
            return [_value(item, values) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_value(item, values) for item in items)
        case ast.Slice(lower=start, upper=stop, step=step):
            return slice(*(_value(part, values) for part in (start, stop, step)))
        case ast.Lambda():
            raise NotImplementedError("the rule has an index formula")
    return ast.literal_eval(node)


@lru_cache(1024)
def _compiled(node: Term) -> Any:
    inputs = {leaf: np.zeros(shape_of(leaf), leaf.dtype.name) for leaf in variables(node)}
    result = np.zeros(shape_of(node), node.dtype.name)
    form = form_of(result)
    assert form is not None
    output = Output(node, form, identity=node, memory=node)
    return Writer(inputs, {}, exact=True).write([output], flatten(result)[1]).function
