"""Where an engine's graph costs other than the same program in NumPy."""

from __future__ import annotations

from collections.abc import Callable

from rulewright.engines.folding import is_worth_storing
from rulewright.ir.term import Term
from rulewright.rewrite.analysis import Analysis
from rulewright.rewrite.cost import CostModel
from rulewright.rewrite.facts import Facts
from rulewright.rewrite.graph import uniform

# The price of what is not done when the graph runs. It is not 0, so that fewer such nodes are still better.
_NEXT_TO_NOTHING = 2.0


class GraphCost(CostModel):
    """Work on constants is done once, however large. A node that `is_fused` is done by its operand's kernel."""

    def __init__(self, facts: Facts, analysis: Analysis, is_fused: Callable[[Term], bool]) -> None:
        super().__init__(facts, analysis)
        self._is_fused = is_fused

    def _price(self, term: Term) -> float:
        is_folded = self.analysis.of(term).const and uniform(term) is None and is_worth_storing(term)
        return _NEXT_TO_NOTHING if is_folded or self._is_fused(term) else super()._price(term)
