"""What the compiler does about matrices beyond the rules: which calls stay as written, and what arguments are like."""

from __future__ import annotations

from rulewright.compile.trace.state import Trace
from rulewright.ir.term import Term, walk
from rulewright.ops.build import rebuild
from rulewright.rewrite.graph import count_uses
from rulewright.rewrite.watch import Watch


def with_written_calls(trace: Trace, roots: list[Term], everywhere: bool) -> list[Term]:
    """The roots, with the library's own call for each solve or factor whose last bits matter, or for all.

    Another factorisation rounds in other places: even `6 / 3` need not come out as 2.
    """
    calls = trace.as_written
    if not calls:
        return roots
    watched = roots if everywhere else [node for node in Watch().levels(roots, walk(*roots)) if node in calls]
    kept = count_uses(watched, lambda node: calls.get(node, node).args)

    def written(node: Term) -> Term:
        return calls.get(node, node) if node in kept else node

    done: dict[Term, Term] = {}
    for node in count_uses(roots, lambda node: written(node).args) if watched else ():
        done[node] = rebuild(written(node), [done[arg] for arg in written(node).args])
    return [done.get(root, root) for root in roots]
