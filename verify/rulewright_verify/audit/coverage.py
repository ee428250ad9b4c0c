"""What the search has already shown the engine, and what it has seen the engine do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from rulewright.ir.term import Term
from rulewright.rewrite.graph import arrays
from rulewright_verify.audit.child import Step
from rulewright_verify.audit.program import Program, array_nodes
from rulewright_verify.audit.trials import Trial


class Coverage:
    def __init__(self) -> None:
        self._patterns: set[object] = set()
        self._rewrites: set[object] = set()

    def is_new_pattern(self, program: Program) -> bool:
        """Whether the program has an operator over operands of a kind not yet tried under this variation."""
        kinds: dict[Term, object] = {}
        patterns = set()
        for node in array_nodes(*program.outputs):
            if program.is_constant(node):
                kinds[node] = (
                    node.value if node.op == "literal" and node.value in (0, 1) else "constant",
                    not node.shape,
                )
            else:
                kinds[node] = node.op, tuple(kinds[arg] if program.is_constant(arg) else None for arg in arrays(node))
                patterns.add((program.variation, node.op, *(kinds[arg] for arg in arrays(node))))
        known = patterns <= self._patterns
        self._patterns |= patterns
        return not known

    def is_new_rewrite(self, trial: Trial) -> bool:
        """Whether the engine removed or replaced an operator as it had not before. Folding does not count."""
        if trial.after is None:
            return False
        before, after = _at_run_time(trial.before), _at_run_time(trial.after)
        rewrites = {(removed, added) for removed in before - after for added in after - before or [None]}
        known = rewrites <= self._rewrites
        self._rewrites |= rewrites
        return not known


def _at_run_time(steps: Sequence[Step]) -> Counter[str]:
    """The steps that depend on an input."""
    live: set[object] = set()
    for at, (_, reads) in enumerate(steps):
        if any(isinstance(value, str) or value in live for value in reads):
            live.add(at)
    return Counter(name for at, (name, _) in enumerate(steps) if at in live)
