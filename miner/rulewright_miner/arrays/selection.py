"""Choosing the rules of one layer: the most general candidate first, and none that the chosen ones derive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rulewright.ir.dtypes import DType
from rulewright.ir.term import tree_size
from rulewright.rules.rule import Rule
from rulewright_miner.arrays.axes import for_any_axes
from rulewright_miner.arrays.derivation import Known
from rulewright_miner.arrays.explain import Identity, ShapedExplanation
from rulewright_miner.arrays.judge import has_idle_variable, orient
from rulewright_miner.arrays.shaping import is_narrow
from rulewright_miner.arrays.space import CONSTANT, LEAF, LITERAL, SPECIAL, Space
from rulewright_miner.arrays.widening import widest
from rulewright_miner.engine.nodes import Ints, Mask
from rulewright_miner.operators import is_elementwise
from rulewright_miner.spec import COMPLETE_SIZE

# At the sizes where costs are compared, a ratio above this is a lower order and not a smaller constant.
ORDER = 40
# Terms of up to this many operators get a rule of their own that leads to their cheap form.
_SHORTCUT_SIZE = 2
# How many other terms of its class are tried for a rule that holds at more shapes.
_MOST_PARTNERS = 8
# Each batch of identities can use the unions that those before it made.
_IDENTITIES_AT_ONCE = 2000


class Choice(NamedTuple):
    """`doubtful` rules passed their trials but not a first try at a proof. `identities` are all the true ones."""

    rules: tuple[Rule, ...] = ()
    doubtful: tuple[Rule, ...] = ()
    identities: tuple[Identity, ...] = ()


class Selection:
    """The choices made in one pass over a space. `progress(done, total)` is called between candidates."""

    def __init__(
        self,
        space: Space,
        domain: DType,
        rules: Sequence[Rule],
        identities: Sequence[Identity],
        progress: Callable[[int, int], None],
    ) -> None:
        self._space, self._domain, self._progress = space, domain, progress
        self._known, self._earlier = Known(rules), list(identities)
        self._rules: list[Rule] = []
        self._doubtful: list[Rule] = []
        self._identities: list[Identity] = []
        self._seen: set[str] = set()
        self._strays: dict[int, list[int]] = {}

    def equations(self, size: int) -> Choice:
        """Rules that derive every equality between terms of up to `size` operators."""
        nodes, first = self._space.nodes, self._space.first
        explanation = self._explanation(size)
        layer = np.flatnonzero((nodes["size"] == size) & self._relevant())
        queue, heads = layer, nodes[first[nodes["owner"][layer]]]
        if size > _SHORTCUT_SIZE:
            # Ones can spell a broadcast in endless ways. Only rules that get rid of them are of use.
            with_ones = (nodes["marks"][layer] | heads["marks"]) & CONSTANT != 0
            queue = layer[~with_ones | ((heads["marks"] == 0) & (heads["size"] < size))]
            # `x + ones_like(y) * z => x + z` is a step in so many derivations that it must not take several itself.
            for node in self._spelt_broadcasts(layer):
                self._consider(node, first[nodes["owner"][node]], self._known.gives_at_once)

        roots = partial(explanation.in_classes_of, among=layer)
        self._run(explanation, queue, first, explanation.is_open, roots, self._known.gives)
        return self._choice()

    def gains(self, size: int) -> Choice:
        """Rules that lower the order of a term's cost, where either side may have `size` operators."""
        nodes = self._space.nodes
        least, _ = self._space.cheapest(nodes["work"])
        goal = self._cheapest_terms()
        costly = (least > ORDER * nodes["cost"][goal][nodes["owner"]]) & (nodes["op"] >= 0)
        explanation = self._explanation(size)
        concerned = np.zeros(len(goal), bool)
        concerned[nodes["owner"][costly]] = True
        cheap = np.flatnonzero(concerned[nodes["owner"]] & ~costly)

        def is_open(queue: Ints) -> Mask:
            return ~np.isin(explanation.parent[queue], explanation.parent[cheap], kind="table")

        def roots(queue: Ints) -> Ints:
            return np.union1d(queue, goal[nodes["owner"][queue]])

        def is_needless(rule: Rule) -> bool:
            # Without ones, a broadcast is spelt `x + (y - x)`. Nobody writes that, and floats do not bear it.
            if has_idle_variable(rule):
                return True
            return self._known.gives(rule) if size > COMPLETE_SIZE else self._known.gives_at_once(rule)

        self._run(explanation, np.flatnonzero(costly), goal, is_open, roots, is_needless)
        return self._choice()

    def shortcuts(self, earlier: Sequence[Identity], prior: Sequence[Rule]) -> Choice:
        """For each small term that has a form of a lower order in time or memory, a rule that goes there in one step.

        They are kept unless the `prior` rules derive them, so that a rewriter need not search. Instances of the
        `earlier` identities are left out.
        """
        space, nodes = self._space, self._space.nodes
        goal, first = self._cheapest_terms(), np.zeros(len(nodes), bool)
        linear = (nodes["op"] >= 0) & (nodes["marks"] == 0) & (nodes["leaves"] == np.bitwise_count(nodes["uses"]))
        small = np.flatnonzero(linear & (nodes["size"] <= _SHORTCUT_SIZE))
        least, _ = space.cheapest(nodes["work"])
        elements = np.array([space.sorts.elements(sort) for sort in range(len(space.sorts.all))])
        firsts = nodes[space.first]
        # Views and inputs take no memory of their own.
        made = np.where(firsts["work"] * (firsts["op"] >= 0) >= elements[firsts["sort"]], elements[firsts["sort"]], 1)

        def memory(rows: Ints) -> Ints:
            return np.asarray(np.maximum(made[space.kids[rows]].max(axis=1), elements[nodes["sort"][rows]]))

        target = goal[nodes["owner"][small]]
        leaner = (memory(small) > ORDER * memory(target)) & (nodes["cost"][small] > 1.2 * nodes["cost"][target])
        queue = self._in_order(small[(least[small] > ORDER * nodes["cost"][target]) | leaner], goal)
        first[space.first], given = True, Known(prior)
        explanation = ShapedExplanation(space, _SHORTCUT_SIZE, first & (nodes["size"] < _SHORTCUT_SIZE))
        queue, total = explanation.unmatched(earlier, queue), len(queue)
        while len(queue):
            self._progress(total - len(queue), total)
            identity = self._consider(queue[0], goal[nodes["owner"][queue[0]]], given.gives)
            queue = explanation.unmatched([identity], queue[1:])
        return self._choice()

    def _explanation(self, size: int) -> ShapedExplanation:
        """Rules look inside the smaller nodes that are as small as their class, unless that is a leaf's."""
        nodes = self._space.nodes
        head = self._space.first[nodes["owner"]]
        smallest = (nodes["size"] == nodes["size"][head]) & (nodes["op"][head] >= 0)
        return ShapedExplanation(self._space, size, smallest & (nodes["size"] < size))

    def _spelt_broadcasts(self, layer: Ints) -> Ints:
        """The nodes that are one operator on variables, but for an array of ones in one operand."""
        nodes = self._space.nodes
        layer = layer[nodes["marks"][layer] == CONSTANT]
        kids = self._space.kids[layer]
        layer = layer[((kids > 0) & (nodes["op"][self._space.first[kids]] == LEAF)).any(axis=1)]
        mine, heads = nodes[layer], nodes[self._space.first[nodes["owner"][layer]]]
        same = (mine["op"] == heads["op"]) & (mine["uses"] == heads["uses"]) & (mine["leaves"] == heads["leaves"] + 1)
        plain = (heads["size"] == 1) & (heads["marks"] == 0) & (np.bitwise_count(heads["uses"]) == 2)
        elementwise = np.array([is_elementwise(operator.template) for operator in self._space.operators])
        return self._in_order(layer[same & plain & elementwise[mine["op"]]], self._space.first)

    def _cheapest_terms(self) -> Ints:
        """For each class, its cheapest node as that would be written."""
        nodes = self._space.nodes
        # One number that orders by rough cost, then size, constants and leaves. Its low half is the node itself.
        rank = (4 * np.log2(nodes["cost"] + 1)).astype(np.int64) << 4 | nodes["size"]
        rank = (rank << 2 | nodes["marks"] & (LITERAL | CONSTANT)) << 8 | nodes["leaves"]
        best = np.full(len(self._space.first), np.iinfo(np.int64).max)
        np.minimum.at(best, nodes["owner"], rank << 32 | np.arange(len(nodes)))
        return np.asarray(best & 0xFFFFFFFF)

    def _relevant(self) -> Mask:
        """The nodes about which this world can say something that earlier ones did not."""
        nodes, world = self._space.nodes, self._space.world
        special = nodes["marks"] & SPECIAL != 0
        if world.assumptions:
            # Beyond single operators, conditions on several operands multiply without saying anything new.
            bits = sum(1 << at % 32 for at, leaf in enumerate(self._space.variables) if leaf in (world.special or ()))
            one_condition = np.bitwise_count(nodes["uses"] & bits) <= len(world.assumptions[0].pool[0])
            return np.asarray(special & (nodes["op"] >= 0) & (one_condition | (nodes["size"] == 1)))
        everything = world.special is None and not world.conditions
        return np.asarray((nodes["op"] >= 0) & (everything | special | special[self._space.first[nodes["owner"]]]))

    def _in_order(self, queue: Ints, goal: Ints) -> Ints:
        """The most general first: few repeated variables and constants, then a small other side."""
        nodes = self._space.nodes
        mine, other = nodes[queue], nodes[goal[nodes["owner"][queue]]]
        repeats = mine["leaves"] - np.bitwise_count(mine["uses"]).astype(int)
        constants = mine["marks"] & (LITERAL | CONSTANT)
        order = np.lexsort((mine["sort"], mine["leaves"], constants, other["size"], repeats, mine["size"]))
        return np.asarray(queue[order])

    def _run(
        self,
        explanation: ShapedExplanation,
        queue: Ints,
        goal: Ints,
        is_open: Callable[[Ints], Mask],
        roots: Callable[[Ints], Ints],
        is_needless: Callable[[Rule], bool],
    ) -> None:
        """Pair each node of `queue` that is still open with the `goal` of its class. Identities match at `roots`."""
        owner = self._space.nodes["owner"]
        queue = self._in_order(queue[is_open(queue)], goal)
        identities, due, total = self._earlier.copy(), 0, 0
        while len(queue):
            if len(identities) >= due:
                # Now and then all identities again: a union can let another match count.
                explanation.focus(roots(queue))
                for start in range(0, len(identities), _IDENTITIES_AT_ONCE):
                    explanation.apply(identities[start : start + _IDENTITIES_AT_ONCE])
                due = len(identities) * 5 // 4 + 20
            else:
                identities.append(self._consider(queue[0], self._partner(queue[0], goal[owner[queue[0]]]), is_needless))
                explanation.unite(queue[:1], goal[owner[queue[:1]]])
                explanation.apply(identities[-1:])
            queue = queue[is_open(queue)]
            total = total or len(queue)
            self._progress(total - len(queue), total)
        self._drop_redundant()

    def _partner(self, node: int, goal: int) -> int:
        """The goal, unless it equals the node only by an accident of the indices. Then an earlier stray instead."""
        space = self._space
        if len(space.world.scales[0]) == 1:
            return goal
        strays = self._strays.setdefault(int(space.nodes["owner"][node]), [])
        for other in (goal, *strays[:_MOST_PARTNERS]):
            if orient(space, space.form(node), space.form(other), self._domain):
                return other
        strays.append(node)
        return goal

    def _consider(self, node: int, other: int, is_needless: Callable[[Rule], bool]) -> Identity:
        """Keep one candidate, unless its rule is needless.

        The identity that is returned matches the candidates that are thereby decided too.
        """
        space = self._space
        left, right = space.form(node), space.form(other)
        if space.nodes["cost"][other] > space.nodes["cost"][node]:
            left, right = right, left
        local = Identity(left, right, assumed=True)
        oriented = orient(space, left, right, self._domain)
        if oriented is None:
            return local
        plain = oriented.shaped.rule()
        identity = Identity(left, right, assumed=bool(oriented.shaped.guards))
        if plain.id in self._seen:
            return identity
        self._seen.add(plain.id)
        if not is_needless(plain):
            rule, proved = widest(oriented.shaped, oriented.both)
            if not proved:
                self._doubtful.append(rule)
                return local._replace(any_rank=is_elementwise(rule.left) and is_elementwise(rule.right))
            self._keep(rule)
            if is_narrow(oriented.shaped):
                self._seek_wider(node, len(oriented.shaped.blocks))
            identity = identity._replace(any_rank=all(leaf.rank is None for leaf in rule.variables))
        if not identity.assumed:
            self._identities.append(identity)
        return identity

    def _keep(self, rule: Rule) -> None:
        rule = for_any_axes(rule) if self._space.world.any_axis else rule
        self._rules.append(rule)
        self._known.add(rule)

    def _seek_wider(self, node: int, sizes: int) -> None:
        """Keep the pair of `node` with another term of its class, if one leaves more than `sizes` sizes free.

        With all sizes equal `sum(A + B)` stands for `sum(A) + sum(B)`, which exists for more shapes.
        """
        space, nodes = self._space, self._space.nodes
        alike = (nodes["owner"] == nodes["owner"][node]) & (nodes["op"] != nodes["op"][node])
        alike &= (nodes["leaves"] <= nodes["leaves"][node]) & (nodes["marks"] == nodes["marks"][node])
        alike &= nodes["cost"] <= nodes["cost"][node]
        for partner in np.flatnonzero(alike)[:_MOST_PARTNERS]:
            oriented = orient(space, space.form(node), space.form(int(partner)), self._domain)
            if oriented and len(oriented.shaped.blocks) > sizes and not self._known.gives(oriented.shaped.rule()):
                rule, proved = widest(oriented.shaped, oriented.both)
                if proved:
                    self._keep(rule)
                    return

    def _drop_redundant(self) -> None:
        """Forget the rules that later ones derive, the largest first."""
        for rule in sorted(self._rules, key=lambda rule: -tree_size(rule.left) - tree_size(rule.right)):
            self._progress(0, 0)
            self._known.remove(rule)
            if self._known.gives_at_once(rule):
                self._rules = [each for each in self._rules if each is not rule]
            else:
                self._known.add(rule)

    def _choice(self) -> Choice:
        return Choice(tuple(self._rules), tuple(self._doubtful), tuple(self._identities))
