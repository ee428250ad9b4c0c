"""Choosing sizes, indices and shapes at which a rule is likely to apply."""

from __future__ import annotations

import math
from collections.abc import Iterator
from random import Random
from typing import Any

from rulewright.errors import RulewrightError
from rulewright.ir import shapes
from rulewright.ir.dtypes import BOOL, INTEGER
from rulewright.ir.sizes import as_term, is_run
from rulewright.ir.term import Term, size_names, variables, walk
from rulewright.ops import NAMED, OPS, windows
from rulewright.ops.build import apply, requirements
from rulewright.rules.rule import Rule, conjuncts, tested
from rulewright_verify.refute.mentions import LARGEST_MENTIONED, mentioned_rank, mentioned_sizes, nodes_of

Shape = tuple[int, ...]
# A power is left out, since it could take long.
_STEPS = {"all": bool, **{op.name: op.on_numbers for op in NAMED if op.on_numbers and op.name != "pow"}}
# How many values are tried, over all names, to meet the conditions on sizes.
_SEARCH_STEPS = 200
# With more indices than this, as where each axis has its own, the names that conditions link are searched by groups.
_FEW_INDICES = 3
# How each round favours sizes. Empty arrays come late, since a counterexample with elements is easier to read.
_MOODS = ("distinct", "small", "equal", "small", "ones", "distinct", "edge", "empty", "small", "edge", "large", "empty")
# The work of a convolution is the product of a dozen sizes, so only about this many are drawn, and the rest are least.
_VARIED = 6


class _Condition:
    """A condition on size names alone. It only steers the search: the evaluator has the last word."""

    def __init__(self, term: Term) -> None:
        self.nodes = walk(term)
        self.names = {node.name for node in self.nodes if node.op in ("size", "index")}
        self.usable = bool(self.names) and all(
            (node.op in _STEPS or node.op in ("size", "index", "literal")) and node.dtype in (INTEGER, BOOL)
            for node in self.nodes
        )

    def holds(self, sizes: dict[str, int]) -> bool:
        values: dict[Term, Any] = {}
        for node in self.nodes:
            if node.args:
                # A size that is undefined counts as 0 here.
                found = _STEPS[node.op](*(values[arg] for arg in node.args))
                values[node] = 0 if found is None else found
            else:
                values[node] = node.value if node.op == "literal" else sizes[node.name]
        return bool(values[self.nodes[-1]])


def _size_conditions(rule: Rule) -> list[_Condition]:
    found = []
    for part in conjuncts(rule.guard):
        atom = tested(part)
        if atom.op in shapes.TESTS and all(arg.rank is not None for arg in atom.args):
            part = as_term(shapes.read_query(atom))
        found.append(part)
    fixed: dict[Term, bool] = {}
    for node in walk(rule.left):
        fixed[node] = node.rank is not None and all(fixed[arg] for arg in node.args)
    for node in walk(rule.left, stop=fixed.__getitem__):
        if fixed[node] and node.args:
            try:
                found += requirements(node)
            except (RulewrightError, shapes.UnknownRankError):
                continue
    if _has_many_indices(size_names(*rule.terms)):
        found = [part for condition in found for part in _parts(condition)]
    return [condition for condition in map(_Condition, found) if condition.usable]


def _paddings(rule: Rule) -> list[Term] | None:
    """The names in the paddings of a rule's convolutions and pools, or None if it has no such operator."""
    sliding = [node for node in nodes_of(rule) if node.op in (*windows.CONVOLUTIONS, *windows.POOLS)]
    paddings = [windows.options_of(node.args, OPS[node.op].arity)[1 + (node.op in windows.POOLS)] for node in sliding]
    return size_names(*(size for padding in paddings for size in padding)) if sliding else None


def _has_many_indices(names: list[Term]) -> bool:
    return sum(name.op == "index" for name in names) > _FEW_INDICES


def _parts(condition: Term) -> list[Term]:
    return conjuncts(tested(condition)) if tested(condition).rank == 0 else [condition]


def _linked(names: list[Term], conditions: list[_Condition]) -> list[list[Term]]:
    """The names in groups that no condition joins."""
    groups = [{name.name} for name in names]
    for condition in conditions:
        joined = set().union(*(group for group in groups if group & condition.names))
        groups = [*(group for group in groups if not group & joined), joined]
    return [[name for name in names if name.name in group] for group in groups]


def element_count(shapes: dict[str, Shape]) -> int:
    return sum(map(math.prod, shapes.values()))


class Layouts:
    """Draws a number for each size name, and a shape for each variable. `largest` bounds the unprompted sizes."""

    def __init__(self, rule: Rule, rng: Random, largest: int = 6) -> None:
        self.rng, self.largest = rng, largest
        self.leaves = variables(*rule.terms)
        self.names = sorted(size_names(*rule.terms), key=lambda leaf: leaf.op == "index")
        named = (dim for leaf in self.leaves for dim in leaf.shape if isinstance(dim, Term))
        self.runs = list(dict.fromkeys(filter(is_run, named)))
        self.conditions = _size_conditions(rule) if self.names else []
        # Slices are mostly empty at random bounds, and an empty result tests only its shape.
        derived = [dim for dim in rule.left.shape if isinstance(dim, Term) and dim.args and not is_run(dim)]
        self.wishes = [wish for dim in derived if (wish := _Condition(apply("lt", 0, dim))).usable]
        is_crowded = _has_many_indices(self.names)
        self.groups = _linked(self.names, self.conditions + self.wishes) if is_crowded else [self.names]
        self.mentioned = mentioned_sizes(rule)
        self.rank = mentioned_rank(rule) if self.runs else 0
        fixed = [node for node in walk(*rule.terms) if node.rank and self.runs]
        self.neighbours = list(dict.fromkeys(node.shape for node in fixed))
        self.paddings = _paddings(rule)
        self.rounds = 0
        self._shapes = {node.shape for node in walk(*rule.terms)}
        self._pinned: dict[Term, int] = {}

    def pins(self, edge: int, longest: int) -> list[tuple[Term, int]]:
        """Each name and run, with each value that would bring a count to the edge. No axis is over `longest`."""
        found = []
        for name in (*self.names, *self.runs):
            uses = max(shape.count(name) for shape in self._shapes)
            sizes = [edge, edge + 1]
            if uses > 1:
                sizes.append(math.isqrt(edge - 1) + 1)
            if name.op == "index":
                sizes.append(-edge - 1)
            found += [(name, size) for size in sizes if size <= longest or not uses]
        return found

    def draw_pinned(self, name: Term, size: int) -> tuple[dict[str, Shape], dict[str, int]]:
        """A layout in which one name has this value, or one run is a single axis of it, and the rest is small."""
        self._pinned = {name: size}
        try:
            return self.draw("least")
        finally:
            self._pinned = {}

    def draw(self, mood: str = "") -> tuple[dict[str, Shape], dict[str, int]]:
        mood = mood or _MOODS[self.rounds % len(_MOODS)]
        self.rounds += 1
        sizes = self._sizes(mood)
        runs = self._runs(mood, sizes) if self.runs else {}

        def axes(dim: int | Term) -> Shape:
            if isinstance(dim, int):
                return (dim,)
            return runs[dim] if is_run(dim) else (sizes[dim.name],)

        return {leaf.name: tuple(size for dim in leaf.shape for size in axes(dim)) for leaf in self.leaves}, sizes

    def _favourite(self, mood: str, taken: list[int]) -> int:
        rng = self.rng
        if mood == "distinct":
            return next((size for size in (*rng.sample((2, 3), 2), 4) if size not in taken), rng.randint(2, 3))
        if mood == "least":
            return rng.choice((1, 1, 1, 2))
        if mood == "equal":
            return taken[0] if taken else rng.randint(2, 4)
        if mood == "edge" and self.mentioned and rng.random() < 0.6:
            return rng.choice(self.mentioned) * rng.choice((1, 1, 1, 2)) + rng.randint(-1, 1)
        if mood == "large":
            # At most two sizes are large at once, which keeps products affordable.
            return rng.randint(1, self.largest if sum(size > 3 for size in taken) < 2 else 3)
        return rng.choice({"ones": (1, 1, 2, 3), "empty": (0, 0, 1, 2), "edge": (1, 2, 4, 5)}.get(mood, (1, 2, 2, 3)))

    def _choices(self, leaf: Term, mood: str, chosen: dict[str, int]) -> Iterator[int]:
        """Values for one name, best first. Only a condition makes the search go past the first."""
        rng, taken = self.rng, [abs(value) for value in chosen.values()]
        if leaf in self._pinned:
            yield self._pinned[leaf]
            return
        reach = max([2, *taken]) + 1
        if self.paddings is not None and mood != "equal" and rng.random() > _VARIED / (len(self.names) + 1):
            yield int(leaf not in self.paddings)
        elif leaf.op == "size":
            yield self._favourite(mood, taken)
        elif mood == "least":
            yield rng.randint(-2, 2)
        else:
            far = mood == "edge" and self.mentioned and rng.random() < 0.5
            yield self._favourite(mood, taken) * rng.choice((1, -1)) if far else rng.randint(-reach - 1, reach + 1)
        near = [*range(1, reach + 2)] if reach < 12 else [1, 2, 3, *taken]
        if leaf.op == "index":
            near += [0, *(-size for size in near)]
        yield from rng.sample(near, len(near))
        known = [*taken, *self.mentioned[:8]]
        derived = [size + step for size in known for step in (0, 1, -1)]
        derived += [result for a in known for b in known for result in (a + b, a * b, a - b)]
        derived = sorted({size for size in derived if 0 < size <= LARGEST_MENTIONED} - set(near))
        yield from rng.sample(derived, len(derived))
        yield 0

    def _sizes(self, mood: str) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for names in self.groups:
            is_wished = self.wishes and self.rng.random() < 0.6
            found = self._solve(names, mood, self.conditions + self.wishes) if is_wished else None
            found = found or self._solve(names, mood, self.conditions)
            sizes |= found or {leaf.name: next(self._choices(leaf, mood, {})) for leaf in names}
        return sizes

    def _solve(self, names: list[Term], mood: str, conditions: list[_Condition]) -> dict[str, int] | None:
        """Backtracking over the names, for a limited number of steps."""
        order = list(names)
        if self.rng.random() < 0.3:
            self.rng.shuffle(order)
        order.sort(key=lambda name: name not in self._pinned)
        chosen: dict[str, int] = {}
        stack = [self._choices(order[0], mood, chosen)] if order else []
        for _ in range(_SEARCH_STEPS + len(order)):
            if not stack:
                break
            name = order[len(stack) - 1].name
            chosen.pop(name, None)
            if (value := next(stack[-1], None)) is None:
                stack.pop()
                continue
            chosen[name] = value
            if all(c.holds(chosen) for c in conditions if name in c.names and c.names <= chosen.keys()):
                if len(stack) == len(order):
                    return chosen
                stack.append(self._choices(order[len(stack)], mood, chosen))
        return None

    def _runs(self, mood: str, sizes: dict[str, int]) -> dict[int | Term, Shape]:
        """Most runs are one shape with some axes dropped or set to 1, so that they broadcast together."""
        rng = self.rng
        if self._pinned:
            [(name, size)] = self._pinned.items()
            others: Shape = rng.choice(((), (size,))) if is_run(name) else ()
            return {run: (size,) if run is name else others for run in self.runs}
        base = self._base(mood, sizes)
        runs: dict[int | Term, Shape] = {}
        for run in self.runs:
            if mood in ("equal", "large") or rng.random() < 0.3:
                runs[run] = base
            elif rng.random() < 0.1:
                runs[run] = self._base(mood, sizes)
            else:
                kept = base[rng.choice((0, rng.randint(0, len(base)))) :]
                runs[run] = tuple(size if rng.random() < 0.6 else 1 for size in kept)
        return runs

    def _base(self, mood: str, sizes: dict[str, int]) -> Shape:
        rng = self.rng
        tall = mood in ("edge", "ones") and rng.random() < 0.7
        rank = rng.randint(max(0, self.rank - 2), self.rank + 3) if tall else rng.choice((0, 1, 1, 1, 2, 2, 3))
        base: list[int] = []
        if self.neighbours and rng.random() < 0.6:
            dims = rng.choice(self.neighbours)
            base = [dim if isinstance(dim, int) else abs(sizes.get(dim.name, 2)) for dim in dims]
        while len(base) < rank:
            crowded = sum(size > 1 for size in base) >= 3
            base.insert(0 if rng.random() < 0.7 else len(base), 1 if crowded else self._favourite(mood, base))
        return tuple(base)
