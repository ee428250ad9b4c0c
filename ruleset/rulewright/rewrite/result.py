"""What a run of the rewriter did."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from rulewright.ir.term import Term, walk
from rulewright.ops.build import substitute, var
from rulewright.rewrite.graph import arrays
from rulewright.syntax.printer import show

# About as much of a term as fits on a line.
_SHOWN_NODES = 24


class Step(NamedTuple):
    """One application of a rule. `effect` is "removed" if it only dropped operators, and otherwise "updated"."""

    rule: str
    before: Term
    after: Term
    proved: bool = True
    effect: str = "updated"

    def __str__(self) -> str:
        return f"{self.rule}{'' if self.proved else ' (unproved)'}: {brief(self.before)} => {brief(self.after)}"


class Declined(NamedTuple):
    """A rule that matched `term` and was not applied."""

    rule: str
    term: Term
    why: str

    def __str__(self) -> str:
        return f"{self.rule} at {brief(self.term)}: {self.why}"


class Result:
    """The rewritten roots, how they came about, and why the run `stopped`. Costs are estimates in nanoseconds."""

    def __init__(
        self,
        roots: Sequence[Term],
        steps: Sequence[Step],
        declined: Sequence[Declined],
        stopped: str,
        costs: tuple[Callable[[], float], Callable[[], float]],
    ) -> None:
        self.roots, self.steps, self.declined, self.stopped = tuple(roots), tuple(steps), tuple(declined), stopped
        self._costs = costs

    @cached_property
    def cost_before(self) -> float:
        return self._costs[0]()

    @cached_property
    def cost_after(self) -> float:
        return self._costs[1]()

    def report(self) -> list[str]:
        """Lines of text: each step, each rule declined, the cost, and why it stopped."""
        return [
            *(f"applied  {step}" for step in self.steps),
            *(f"declined {declined}" for declined in self.declined),
            f"cost     {duration(self.cost_before)} -> {duration(self.cost_after)} (estimated)",
            f"stopped  {self.stopped}",
        ]


def duration(nanoseconds: float) -> str:
    units = (("s", 1e9), ("ms", 1e6), ("us", 1e3))
    unit, scale = next(((unit, scale) for unit, scale in units if nanoseconds >= scale), ("ns", 1.0))
    return f"{float(f'{nanoseconds / scale:.3g}'):g} {unit}"


def brief(term: Term) -> str:
    """The text of the top of a term, with `...` for what lies deeper, and opaque nodes by name."""
    shown, level = 0, [term]
    while level and shown + len(level) <= _SHOWN_NODES:
        shown += len(level)
        level = [arg for node in level if node.op != "opaque" for arg in arrays(node)]
    cut = {node for node in level if node.args}

    def hidden(node: Term) -> bool:
        return node in cut or node.op == "opaque"

    ends = [node for node in walk(term, stop=hidden) if hidden(node)]
    names = {node: f"{node.name}(...)" if node.op == "opaque" else "(...)" for node in ends}
    return show(substitute(term, {node: var(name, node.dtype, node.shape) for node, name in names.items()}))
