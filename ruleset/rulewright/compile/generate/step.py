"""One value of a generated function, and its text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from rulewright.compile.generate.plan import Plan
from rulewright.ir.term import Term


@dataclass(eq=False)
class Step:
    """One value of the generated function. An input has no plan; a step with no name is written where it is used."""

    term: Term
    plan: Plan | None
    operands: list[Step] = field(default_factory=list)
    name: str = ""
    uses: int = 0
    depth: int = 0
    # The steps whose memory this one may be in: itself, unless it is a view.
    memory: frozenset[Step] = frozenset()
    read_only: bool = False
    unsure: bool = False

    def text(self, bracketed: bool = True) -> str:
        if self.name or self.plan is None:
            return self.name
        text = fill(self.plan.text, self.operands)
        return f"({text})" if bracketed and self.plan.compound else text

    def reads(self) -> Iterable[Step]:
        """The named steps that this one's text mentions."""
        for operand in self.operands:
            yield from [operand] if operand.name else operand.reads()


def fill(template: str, operands: Sequence[Step]) -> str:
    return template.format(*(operand.text() for operand in operands))
