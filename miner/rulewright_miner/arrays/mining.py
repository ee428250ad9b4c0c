"""Mining a spec: the world with no assumption, then one for each guard, then the largest terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from rulewright.rules.rule import Rule
from rulewright.rules.store import LockedRuleset
from rulewright_miner.arrays.arithmetic import nests, rules_for
from rulewright_miner.arrays.axes import for_any_axes
from rulewright_miner.arrays.derivation import Known
from rulewright_miner.arrays.explain import Identity
from rulewright_miner.arrays.planning import worlds_of
from rulewright_miner.arrays.proving import settle, usable_rules
from rulewright_miner.arrays.selection import Choice, Selection
from rulewright_miner.arrays.space import CONSTANT, LITERAL, NOUGHT, Space, plan_size
from rulewright_miner.arrays.worlds import World
from rulewright_miner.engine.ledger import Ledger
from rulewright_miner.engine.nodes import Ints, Mask
from rulewright_miner.jobs import Job
from rulewright_miner.spec import COMPLETE_SIZE, Spec

# Terms with more operators than this are built without zeros.
_LITERAL_SIZE = 2
# For the estimate: a node with its share of the tables that classify and explain it.
_BYTES_PER_NODE = 130
# What the interpreter and the solver take before any node is made.
_PROCESS_BYTES = 2e8
# A layer with more terms than this is not built before the estimate has been checked.
_LARGE_LAYER = 100_000
# A layer past the complete ones leaves out constants and renamings, and keeps about one term in this many.
_SPARING = 3


def search(spec: Spec, size: int, prior: Sequence[LockedRuleset], job: Job, ledger: Ledger) -> None:
    """Enter in `ledger` the rules of `spec` with up to `size` operators on a side."""
    plain, *guarded = worlds_of(spec, size)
    run = _Search(spec, usable_rules(prior), job, ledger)
    space = run.enumerate(plain)
    applied = set(np.unique(space.nodes["op"][1:]).tolist())
    for number, operator in enumerate(spec.operators):
        if operator.has_own_conditions and number not in applied:
            job.note(f"`{operator.text}` applies to none of the variables: declare some of the shapes that it takes")
    run.equations(space)
    for world in guarded:
        run.equations(run.enumerate(world))
    for larger in range(spec.complete + 1, size + 1):
        if larger > space.size:
            run.grow(space)
        run.choose(f"size {larger}", space, partial(Selection.gains, size=larger))


@dataclass
class _Search:
    spec: Spec
    prior: Sequence[Rule]
    job: Job
    ledger: Ledger
    identities: list[Identity] = field(default_factory=list)

    def _known(self) -> list[Rule]:
        return [*self.prior, *(each.rule for each in self.ledger.proved)]

    def enumerate(self, world: World) -> Space:
        space = Space(world, self.spec.operators, self.job.check)
        last, announced = len(space.nodes), bool(world.name)
        complete = min(world.size, COMPLETE_SIZE)
        for size in range(1, complete + 1):
            planned = plan_size(space.plan(self._operands(space)))
            if not announced and (size == complete or planned > _LARGE_LAYER):
                growth = planned / max(last, 1)
                terms = planned * growth ** (world.size - size) / (_SPARING if world.size > complete else 1)
                self.job.require(terms, terms * _BYTES_PER_NODE + _PROCESS_BYTES)
                announced = True
            self.grow(space)
            last = planned
        return space

    def _operands(self, space: Space) -> Mask:
        """The classes that the next layer is built on."""
        banned = 0
        if space.size >= _LITERAL_SIZE:
            # Zeros only vanish. In a polynomial, a scalar variable says all that a literal would.
            banned = NOUGHT | LITERAL if space.world.exact else NOUGHT
        if space.size >= COMPLETE_SIZE:
            banned |= LITERAL | CONSTANT
        firsts = space.nodes[space.first]
        # An array of one element is a scalar in all but shape, and combines with everything in too many ways.
        single = np.array([bool(space.size and space.world.special) and {*s.large} == {1} for s in space.sorts.all])
        return np.asarray((firsts["marks"] & banned == 0) & ~single[firsts["sort"]])

    def grow(self, space: Space) -> None:
        with self.job.working("enumerate"):
            before, plan = len(space.nodes), space.plan(self._operands(space))
            sparing = space.size >= COMPLETE_SIZE and space.size + 1 == space.world.size
            self.job.check(plan_size(plan) * _BYTES_PER_NODE // (_SPARING if sparing else 1))
            space.grow(plan, partial(_uses_first_names, space) if sparing else None)
        self.ledger.terms += len(space.nodes) - before

    def equations(self, space: Space) -> None:
        for size in range(1, min(space.size, self.spec.complete) + 1):
            self.choose(f"size {size}{space.world.name}", space, partial(Selection.equations, size=size))
            if size == 1 and not space.world.name:
                self.choose("shortcuts", space, partial(Selection.shortcuts, earlier=self.identities, prior=self.prior))
                self.arithmetic(space.world)

    def arithmetic(self, world: World) -> None:
        """The rules that compute indices. Each left side is a task, and those that are new are kept in turn."""
        with self.job.working("enumerate"):
            lefts = [nest for nest in nests(self.spec.operators, world) if world.size > 1 or not nest.inner]
        task = partial(rules_for, world, self.spec.domain)
        found = [rule for rules in self.job.map("fit indices", task, lefts, lost=lambda *_: []) for rule in rules]

        def select() -> list[Rule]:
            known, kept = Known(self._known()), []
            for rule in found:
                if not known.gives_at_once(rule):
                    kept.append(for_any_axes(rule) if world.any_axis else rule)
                    known.add(kept[-1])
            return kept

        settle(self.job, self.ledger, "indices", self.job.stage("select indices", select))

    def choose(self, stage: str, space: Space, how: Callable[[Selection], Choice]) -> None:
        def progress(done: int, total: int) -> None:
            self.job.advance(f"select {stage}", done, total)
            self.job.check()

        def select() -> Choice:
            return how(Selection(space, self.spec.domain, self._known(), self.identities, progress))

        choice = self.job.stage(f"select {stage}", select)
        self.identities += choice.identities
        settle(self.job, self.ledger, stage, [*choice.rules, *choice.doubtful])


def _uses_first_names(space: Space, nodes: Ints) -> Mask:
    """Whether each node's variables of each sort are the first ones. Any other node is such a one, renamed."""
    sorts = [space.sorts.of(leaf) for leaf in space.variables]
    keep = np.ones(len(nodes), bool)
    for bit, sort in enumerate(sorts[:32]):
        if sort in sorts[:bit]:
            previous = max(at for at in range(bit) if sorts[at] == sort)
            keep &= (nodes["uses"] >> bit & 1) <= (nodes["uses"] >> previous & 1)
    return keep
