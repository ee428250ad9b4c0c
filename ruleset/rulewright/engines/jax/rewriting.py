"""Rewriting a jaxpr, and the bodies of its `jit`s, loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
from jax.extend.core import ClosedJaxpr

from rulewright.engines.driver import rewrite_graph
from rulewright.engines.jax.calls import Call, Value
from rulewright.engines.jax.graphs import Graph
from rulewright.engines.jax.reader import JaxReader
from rulewright.engines.jax.writer import JaxWriter
from rulewright.ir.term import Term
from rulewright.ops import OPS
from rulewright.rewrite.analysis import Analysis
from rulewright.rewrite.cost import CostModel
from rulewright.rewrite.driver import Driver
from rulewright.rewrite.facts import Facts
from rulewright.rewrite.result import Step

# The parameters that hold bodies. Custom derivatives and all other primitives stay whole.
_BODIES = {"jit": ("jaxpr",), "scan": ("jaxpr",), "cond": ("branches",), "while": ("cond_jaxpr", "body_jaxpr")}
_BODIES |= {"remat2": ("jaxpr",)}
# Of the plans for one function, so many are kept.
_MOST_PLANS = 64


class Rewritten(NamedTuple):
    """A function from the inputs of a jaxpr to its results, and the steps that made it."""

    run: Callable[..., list[Any]]
    steps: list[Step]


class _Plan(NamedTuple):
    replaced: dict[Value, Value | Call]
    steps: list[Step]


class _Planner(JaxWriter):
    def __init__(self, precision: Any, replaced: dict[Value, Value | Call]) -> None:
        super().__init__(precision)
        self._replaced = replaced

    def can_write(self, node: Term) -> bool:
        """A corner would bring its own choice of derivative, and 64 bits may be switched off."""
        record, name = OPS[node.op], node.dtype.name
        has_corners = record.family != "structure" and not (record.ring or record.transcendental or record.accumulates)
        if has_corners and node.dtype.is_float and node.op not in ("div", "sqrt", "cast", "zeros_like", "ones_like"):
            return False
        # A factor reads one triangle, and so has no derivative in the other.
        return node.op != "cholesky" and (not node.dtype.bits or jax.dtypes.canonicalize_dtype(name).name == name)

    def commit(self, replacements: Sequence[tuple[Any, Any]]) -> None:
        self._replaced.update(replacements)


class JaxRewriter:
    """Remembers its work, since a function that is called outside `jit` is traced in every call."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._plans: dict[object, _Plan] = {}
        # JAX compiles a body once for each object, so the same one must come back.
        self._bodies: WeakKeyDictionary[Any, tuple[Any, list[Step]]] = WeakKeyDictionary()

    def rewrite(self, closed: Any) -> Rewritten:
        graph = Graph(closed)
        reader = JaxReader(graph)
        replaced, steps = self._plan(reader)
        equations = {}
        for value, term in reader.terms.items():
            if term.op == "opaque" or not graph.nodes[value].operands:
                equations[value], inner = self._with_new_bodies(graph.nodes[value].equation)
                steps = steps + inner
        return Rewritten(lambda *inputs: graph.run(inputs, replaced, equations), steps)

    def _plan(self, reader: JaxReader) -> _Plan:
        reader.read_all()
        wiring = (*(node.operands for node in reader.graph.nodes), *reader.graph.roots)
        key = (*reader.terms.values(), wiring, reader.precision, jax.config.jax_enable_x64)
        if (plan := self._plans.get(key)) is None:
            replaced: dict[Value, Value | Call] = {}
            applied = rewrite_graph(reader, lambda: _Planner(reader.precision, replaced), self._driver, True)
            plan = _Plan(replaced, [each.step for each in applied])
            self._plans = dict([*list(self._plans.items())[1 - _MOST_PLANS :], (key, plan)])
        return plan

    def _with_new_bodies(self, equation: Any) -> tuple[Any, list[Step]]:
        changed, steps = {}, list[Step]()
        for key in _BODIES.get(equation.primitive.name, ()) if equation else ():
            given = equation.params[key]
            found = [self._body(each) for each in _listed(given)]
            changed[key] = tuple(body for body, _ in found) if isinstance(given, tuple) else found[0][0]
            steps += [step for _, own in found for step in own]
        return equation.replace(params=equation.params | changed) if steps else equation, steps

    def _body(self, body: Any) -> tuple[Any, list[Step]]:
        if body not in self._bodies:
            self._bodies[body] = self._new_body(body)
        new, steps = self._bodies[body]
        return new or body, steps

    def _new_body(self, body: Any) -> tuple[Any, list[Step]]:
        old = _closed(body)
        run, steps = self.rewrite(old)
        # A body that writes to a reference names it in its effects by its place.
        if not steps or not all(type(aval) is jax.core.ShapedArray for aval in old.in_avals):
            return None, []
        new = jax.make_jaxpr(run)(*old.in_avals)
        if (new.out_avals, new.effects) != (old.out_avals, old.effects) or (new.consts and not old.consts):
            return None, []
        return new if old is body else new.jaxpr, steps


def estimated_cost(closed: Any) -> float:
    """In nanoseconds, as for NumPy. The body of a loop counts once, and each branch counts."""
    reader = JaxReader(Graph(closed))
    reader.read_all()
    facts = Facts()
    total = CostModel(facts, Analysis(facts)).total([reader.terms[value] for value in reader.needed])
    for value, term in reader.terms.items():
        equation = reader.graph.nodes[value].equation
        if equation and equation.primitive.name in _BODIES and term.op in ("opaque", "var"):
            bodies = [body for key in _BODIES[equation.primitive.name] for body in _listed(equation.params[key])]
            total += sum(estimated_cost(_closed(body)) for body in bodies)
    return total


def _listed(bodies: Any) -> tuple[Any, ...]:
    return bodies if isinstance(bodies, tuple) else (bodies,)


def _closed(body: Any) -> Any:
    return body if isinstance(body, ClosedJaxpr) else ClosedJaxpr(body, ())
