"""Merging the programs that show one and the same difference."""

from __future__ import annotations

import re
from dataclasses import dataclass

from rulewright.ir.term import Term, tree_size
from rulewright.ops import OPS
from rulewright.rewrite.graph import arrays
from rulewright_verify.audit.judge import Difference
from rulewright_verify.audit.program import Program, array_nodes


@dataclass(eq=False)
class Sighting:
    """A small program with a difference, the rule that it came from, and how many programs showed the same."""

    program: Program
    difference: Difference
    rule: str
    count: int = 1

    def explains(self, program: Program, difference: Difference) -> bool:
        """A grave difference in a larger program may have a cause of its own, so there the whole must match."""
        if difference.sort != self.difference.sort or len(program.outputs) < len(self.program.outputs):
            return False
        if difference.symptom == "raised" and _wording(difference) == _wording(self.difference):
            return True
        places = _places(self.program, program)
        return program.outputs[0] in places if difference.is_grave else bool(places)


def _wording(difference: Difference) -> str:
    return re.sub(r"-?\d+", "", difference.detail)


def _places(pattern: Program, program: Program) -> set[Term]:
    """The nodes of `program` that have the operators of `pattern`, whatever their sizes, types and values."""
    nodes = array_nodes(*program.outputs)
    constants = {node for node in nodes if program.is_constant(node)}
    matches: dict[Term, set[Term]] = {}
    for part in array_nodes(pattern.outputs[0]):
        if pattern.is_constant(part) and part is not pattern.outputs[0]:
            matches[part] = constants
        elif not part.args:
            matches[part] = set(nodes)
        else:
            wanted = [matches[arg] for arg in arrays(part)]
            matches[part] = {node for node in nodes if node.op == part.op and _operands_fit(node, wanted)}
    return matches[pattern.outputs[0]]


def _operands_fit(node: Term, wanted: list[set[Term]]) -> bool:
    given = arrays(node)
    orders = [given, given[::-1]] if OPS[node.op].commutative else [given]
    return len(given) == len(wanted) and any(all(map(set.__contains__, wanted, order)) for order in orders)


class Sightings:
    def __init__(self) -> None:
        self.all: list[Sighting] = []

    def absorb(self, program: Program, difference: Difference) -> bool:
        """Count the program with an earlier sighting that explains it, if there is one."""
        known = next((sighting for sighting in self.all if sighting.explains(program, difference)), None)
        if known:
            known.count += 1
        return known is not None

    def add(self, new: Sighting) -> None:
        """Keep a new sighting in place of the earlier ones that it explains."""
        for old in [old for old in self.all if new.explains(old.program, old.difference)]:
            new.count += old.count
            self.all.remove(old)
        self.all.append(new)
        self.all.sort(key=lambda sighting: tree_size(sighting.program.outputs[0]))
