"""Applying exported rules to an engine's graph: to all of it, or at one node for the engine's own driver."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from itertools import takewhile
from typing import Any

from rulewright.engines.cost import GraphCost
from rulewright.engines.edits import Applied, Edits
from rulewright.engines.reader import Reader
from rulewright.engines.rules import Rules
from rulewright.engines.terms import DIVISIONS, DeclinedError, is_safe_shift
from rulewright.engines.writer import Writer
from rulewright.ir.dtypes import INTEGER
from rulewright.ir.shapes import dim_at
from rulewright.ir.term import Dim, Term, walk
from rulewright.ops import NAMED, OPS
from rulewright.ops.gathers import positions_of
from rulewright.rewrite.carrying import carry
from rulewright.rewrite.driver import Driver, collector_paused
from rulewright.rewrite.facts import Facts
from rulewright.rewrite.graph import arrays, count_uses
from rulewright.rewrite.greedy import Sweep
from rulewright.rewrite.index import Candidate
from rulewright.rewrite.offers import Offer
from rulewright.rewrite.run import Run
from rulewright.rewrite.siblings import merge_siblings
from rulewright.rewrite.weights import is_noisy

# Each attempt pins the values that the writer declined in the one before. After this many, the graph stays as it is.
_ATTEMPTS = 8
# A rule that fires `always` is still declined where it more than doubles the cost and adds this many nanoseconds.
_SERIOUS_LOSS = 100_000
# Under an engine's own driver, how many steps may lead to a node.
_HISTORY = 24
# How many may come before one that saves nothing.
_HISTORY_WITHOUT_GAIN = 4


def rewrite_graph(
    reader: Reader, make_writer: Callable[[], Writer], driver: Driver, cheaper_only: bool
) -> list[Applied]:
    """Rewrite the reader's graph in place, and give the steps. With `cheaper_only`, the cost model alone decides."""
    reader.exact = driver.policy.exact
    with collector_paused():
        for _ in range(_ATTEMPTS):
            reader.read_all()
            writer = make_writer()
            program = _Program(reader, writer, driver)
            roots = program.rewritten(cheaper_only)
            if roots == program.roots:
                break
            edits = Edits(reader, writer, roots, program.run.steps)
            if not edits.declined:
                writer.commit(edits.replacements)
                return edits.placed(program.run.steps) if edits.replacements else []
            writer.discard()
            reader.pinned |= edits.declined
    return []


def step_at(
    reader: Reader, writer: Writer, rules: Rules, value: Any, history: Sequence[str]
) -> tuple[Any, tuple[str, ...]] | None:
    """Write a replacement for one value, around which the reader has read. None if no rule applies there.

    `history` names the rules that made the value, and the result has that of the new nodes. The engine must keep it
    with them, since that is why rules that undo each other come to an end.
    """
    term = reader.terms[value]
    if len(history) >= _HISTORY or not any(offer.sketch.head == term.op for offer in rules.offers):
        return None
    program = _Program(reader, writer, rules.driver)
    is_fresh = len(history) < _HISTORY_WITHOUT_GAIN and not any(spec.id in history for spec in rules.specs)
    result = program.stepped(term, as_written=is_fresh)
    if result is term:
        return None
    for earlier in takewhile(lambda other: other != value, reader.terms):
        writer.provide(reader.terms[earlier], earlier)
    try:
        return writer.replacement(value, result), (*history, *(spec.id for spec in rules.specs))
    except DeclinedError:
        writer.discard()
        return None


class Surroundings:
    """An engine tries its rules on a node one after another, so the graph around the node is read once for them all."""

    def __init__(self) -> None:
        self._last: tuple[Any, Reader, set[Rules]] | None = None

    def of(self, value: Any, asking: Rules, make_reader: Callable[[], Reader]) -> Reader:
        last = self._last
        # A rule that comes round again belongs to another pass, before which the graph may have changed.
        if last is None or last[0] is not value or asking in last[2]:
            last = self._last = value, make_reader(), set()
            last[1].exact = asking.policy.exact
            last[1].read_around(value)
        last[2].add(asking)
        return last[1]

    def forget(self) -> None:
        """The graph is about to change."""
        self._last = None


class _Program:
    """What a reader has read, on its way through the rewriter."""

    def __init__(self, reader: Reader, writer: Writer, driver: Driver) -> None:
        self.reader, self.writer, self.driver = reader, writer, driver
        self.roots = [reader.terms[value] for value in reader.needed]
        self.nodes = count_uses(self.roots, arrays)
        self.index = driver.index(frozenset(node.dtype for node in self.nodes))
        facts = Facts(reader.constants.facts)
        self.run = driver.start(facts)
        analysis = self.run.analysis
        self.run.veto, self.run.cost = self._veto, GraphCost(facts, analysis, reader.is_fused)
        analysis.truth, analysis.elements = reader.constants.truth, reader.constants.weights
        analysis.normalising = set(reader.constants.recipes)
        # Every engine stops at a position that is out of range.
        analysis.raising |= {op.name for op in NAMED if op.by_arrays}
        self.run.watch.is_noisy = cache(partial(is_noisy, analysis=analysis))
        self._places = {_places(node) for node in self.nodes if OPS[node.op].by_arrays}
        self._overwritten = {_places(node) for node in self.nodes if node.op == "scatter"}
        self._divisors = {node.args[1] for node in self.nodes if node.op in DIVISIONS}

    def rewritten(self, cheaper_only: bool) -> list[Term]:
        roots = self.driver.drive(self.run, self.roots, self.nodes)
        roots = self._settled(roots, carry(self.run, self.index, roots, len(self.nodes)))
        if not cheaper_only:
            roots = self._settled(roots, _AsWritten(self.run, self, roots).bottom_up("bottom-up"))
        # This comes last, since no rule sees a product through the slices that take its place.
        return merge_siblings(self.run, self.index, [x for x in self.driver.rules if isinstance(x, Offer)], roots)

    def _settled(self, before: list[Term], after: list[Term]) -> list[Term]:
        return before if after == before else self.driver.drive(self.run, after, self.nodes)

    def stepped(self, term: Term, as_written: bool) -> Term:
        result = Sweep(self.run, self.index, self.roots, 1).at(term)
        return _AsWritten(self.run, self, self.roots).at(term) if result is term and as_written else result

    def _veto(self, right: Term, bound: Collection[Term]) -> str:
        """What is wrong, on a machine, with a right side that is true in the rule language."""
        for node in walk(right, stop=lambda node: node in bound or node.dtype is INTEGER):
            if node in bound or node.dtype is INTEGER or not node.args or node in self.nodes:
                continue
            if node.op in DIVISIONS and not self._is_safe_divisor(node.args[1]):
                return "the divisor may be 0 or -1"
            if node.op in ("shl", "shr") and not is_safe_shift(node.args[1], self.run.analysis.of(node.args[1])):
                return "the shift count may be out of range"
            if OPS[node.op].by_arrays and _places(node) not in self._places and not self._are_in_range(node):
                return "a position may be out of range"
            if node.op == "scatter" and _places(node) not in self._overwritten:
                return "a position may occur twice, and engines do not say which write wins"
            if not self.writer.can_write(node):
                return f"the engine cannot write this `{node.op}`"
        return ""

    def _are_in_range(self, node: Term) -> bool:
        """Engines raise on a position that is not, even in a branch that is not taken."""
        found = ((self.run.analysis.of(index), length) for index, length in _places(node))
        return all(isinstance(length, int) and -length <= known.low <= known.high < length for known, length in found)

    def _is_safe_divisor(self, divisor: Term) -> bool:
        """Engines trap on an integer zero, and on the least integer over -1, even in a branch that is not taken."""
        if divisor in self._divisors or not divisor.dtype.may_wrap:
            return True
        known = self.run.analysis.of(divisor)
        return known.positive or known.high < -1


def _places(node: Term) -> tuple[tuple[Term, Dim], ...]:
    """Each array of positions of a node, with the length of the axis that it indexes."""
    pairs = zip(positions_of(node), node.attrs.axis or (), strict=True)
    return tuple((index, dim_at(node.args[0], axis)) for index, axis in pairs)


class _AsWritten(Sweep):
    """A sweep in which a rule fires because it was written with that direction, and need not save work."""

    def __init__(self, run: Run, program: _Program, roots: Sequence[Term]) -> None:
        self._offers: Sequence[Any] = program.driver.rules
        super().__init__(run, program.index, roots, len(program.nodes) * _HISTORY_WITHOUT_GAIN)

    def _pays(self, candidate: Candidate, old: Term, new: Term) -> bool:
        added, needed = self._added(old, new)
        saved = self._saved(old, needed, float("inf"), sharing=True)
        if new in self._replaced or saved < self._saved(old, needed, float("inf"), sharing=False):
            return False
        limits = {"always": 2 * saved + _SERIOUS_LOSS, "if no dearer": saved, "if cheaper": -1.0}
        return added <= limits[self._offers[candidate.rank].spec.fires]
