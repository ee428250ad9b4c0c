"""An opaque node as the call that it stands for, with terms in place of its arrays."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rulewright.autodiff.algebra import is_zero, uniform
from rulewright.compile.replay import Replay
from rulewright.compile.seam import flatten, term_of, wrap
from rulewright.compile.trace.state import current
from rulewright.errors import RulewrightError
from rulewright.ir.term import Term, literal
from rulewright.ops.build import cast

# Other names, in `math`, `operator` and NumPy, of functions in the tables.
_ALIASES = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"truediv": "div", "power": "pow", "float_power": "pow", "fmod": "tmod", "fabs": "abs"},
    **{"erfc": "special.erfc", "lgamma": "special.gammaln", "gamma": "special.gamma"},
}


class Site:
    """One call, with terms in place of its arrays."""

    def __init__(self, node: Term, tangents: Sequence[Term] = ()) -> None:
        self.node, self.position = node, None
        call = node
        if node.name == "item" and has_several_results(node.args[0]):
            call, self.position = node.args[0], _replay(node).arguments(node.args)[0][1]
        self.call, self.replay = call, _replay(call)
        self.args, self.kwargs = self.replay.arguments(call.args)
        self.tangents = dict(zip(call.args, tangents, strict=False))
        # The operands that change, and whose tangents nothing has asked for yet.
        self.unread = {operand for operand, tangent in self.tangents.items() if not is_zero(tangent)}
        name = call.name.removeprefix("math.").removeprefix("autodiff.")
        self.name = _ALIASES.get(name, name)

    def term(self, value: Any) -> Term:
        """An argument, in the type of the result."""
        return (
            literal(value, self.node.dtype)
            if isinstance(value, int | float)
            else cast(term_for(value), self.node.dtype)
        )

    def d(self, value: Any) -> Term:
        """The tangent of an argument, in the type of the result."""
        if isinstance(value, Term) and not is_zero(tangent := self.tangents[value]):
            self.unread.discard(value)
            return cast(tangent, self.node.dtype)
        if not isinstance(value, Term) and any(isinstance(leaf, Term) for leaf in flatten(value)[0]):
            raise self.refusal("of a list ")
        return uniform(0, self.node.dtype, term_for(value).shape)

    def arguments(self) -> dict[str, Any]:
        """Every argument by its name, with the defaults."""
        bound = inspect.signature(self.replay.function).bind(*self.args, **self.kwargs)
        bound.apply_defaults()
        return bound.arguments

    def results(self) -> list[Term]:
        """All results of a call that has several."""
        results = current().apply(self.replay.function, *mapped(traced, (self.args, self.kwargs)))
        return [term_of(x) for x in results if x is not None]

    def refusal(self, how: str = "") -> RulewrightError:
        remedy = "write it with operators that have one, or compute it outside the function"
        return RulewrightError(f"`{self.call.name}` {how}has no derivative", remedy)


def term_for(value: Any) -> Term:
    if isinstance(value, Term):
        return value
    return term_of(value if np.isscalar(value) else np.asarray(value))


def _replay(node: Term) -> Replay:
    if not isinstance(node.attrs.data, Replay):
        raise RulewrightError(f"`{node.name}` has no derivative", "write it with operators that have one")
    return node.attrs.data


def has_several_results(node: Term) -> bool:
    return isinstance(node.attrs.data, Replay) and node.attrs.data.result is None


def mapped(change: Callable[[Any], Any], nest: Any) -> Any:
    leaves, tree = flatten(nest)
    return tree.build([change(leaf) for leaf in leaves])


def traced(leaf: Any) -> Any:
    return wrap(leaf) if isinstance(leaf, Term) else leaf
