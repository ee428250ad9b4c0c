"""A jaxpr as a graph of numbered values, and running it with some of them replaced.

Two traces of one function give the same numbers, so what was worked out for one serves for the other.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import jax
from jax.extend.core import Literal

from rulewright.engines.jax.calls import Call, Value
from rulewright.rewrite.graph import count_uses


class Node(NamedTuple):
    """How a value is made: by an equation, or as the `part` of one with several results. An input has neither."""

    aval: Any
    operands: tuple[Value, ...] = ()
    equation: Any = None
    part: int | None = None


class Graph:
    """`roots` are the equations with effects, in their order, and then the `results`."""

    def __init__(self, closed: Any) -> None:
        self.jaxpr = closed.jaxpr
        self.nodes: list[Node] = []
        self.constants: dict[Value, Any] = {}
        self._numbers: dict[Any, Value] = {}
        self.inputs = [self._named(variable, Node(variable.aval)) for variable in self.jaxpr.invars]
        for variable, constant in zip(self.jaxpr.constvars, closed.consts, strict=True):
            self.constants[self._named(variable, Node(variable.aval))] = constant
        made = [(self._add_equation(equation), equation) for equation in self.jaxpr.eqns]
        self.results = [self._value(atom) for atom in self.jaxpr.outvars]
        self.roots = [*(value for value, equation in made if equation.effects), *self.results]

    def _add(self, node: Node) -> Value:
        self.nodes.append(node)
        return Value(len(self.nodes) - 1)

    def _named(self, variable: Any, node: Node) -> Value:
        self._numbers[variable] = self._add(node)
        return self._numbers[variable]

    def _value(self, atom: Any) -> Value:
        if not isinstance(atom, Literal):
            return self._numbers[atom]
        value = self._add(Node(atom.aval))
        self.constants[value] = atom.val
        return value

    def _add_equation(self, equation: Any) -> Value:
        operands = tuple(map(self._value, equation.invars))
        if len(equation.outvars) == 1:
            return self._named(equation.outvars[0], Node(equation.outvars[0].aval, operands, equation))
        whole = self._add(Node(None, operands, equation))
        for part, variable in enumerate(equation.outvars):
            self._named(variable, Node(variable.aval, (whole,), part=part))
        return whole

    def run(
        self, inputs: Sequence[Any], replaced: Mapping[Value, Value | Call], equations: Mapping[Value, Any]
    ) -> list[Any]:
        """The results, with some values `replaced`, and with other `equations` for some."""
        known: dict[Any, Any] = {**self.constants, **dict(zip(self.inputs, inputs, strict=True))}

        roots: list[Value | Call] = [*self.roots]

        def needs(value: Value | Call) -> tuple[Value | Call, ...]:
            if isinstance(value, Call):
                return value.operands
            return (replaced[value],) if value in replaced else self.nodes[value].operands

        for value in count_uses(roots, needs):
            if isinstance(value, Call):
                known[value] = _called(value, known.__getitem__)
            elif value in replaced:
                known[value] = _typed_as(self.nodes[value].aval, known[replaced[value]])
            elif value not in known:
                node = self.nodes[value]
                given = [known[operand] for operand in node.operands]
                equation = equations.get(value, node.equation)
                known[value] = self._bound(equation, given) if equation else given[0][node.part]
        return [known[value] for value in self.results]

    def _bound(self, equation: Any, operands: list[Any]) -> Any:
        """JAX runs the equation itself, and so keeps its names, source lines and context."""
        given = {atom: x for atom, x in zip(equation.invars, operands, strict=True) if not isinstance(atom, Literal)}
        alone = self.jaxpr.replace(constvars=[], invars=list(given), outvars=equation.outvars, eqns=[equation])
        results = jax.core.eval_jaxpr(alone, [], *given.values())
        return results[0] if len(results) == 1 else results


def _called(call: Call, known: Callable[[Any], Any]) -> Any:
    function = attrgetter(call.function)(jax)
    return function(*call.arguments(known), **call.options) if call.args else function


def _typed_as(aval: Any, x: Any) -> Any:
    """A weak type gives way to that of any array it meets, so a new value must be as weak as the old."""
    if isinstance(x, jax.Array) and jax.typeof(x).weak_type == aval.weak_type:
        return x
    return jax.lax.convert_element_type_p.bind(x, new_dtype=aval.dtype, weak_type=aval.weak_type, sharding=None)
