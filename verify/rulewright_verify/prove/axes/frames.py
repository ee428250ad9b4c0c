"""Giving each axis a label that it keeps through the whole rule, at any rank.

A *frame* is the axes of some terms, and a *link* says where an operator takes the axes of one frame in another. Labels
spread along a spanning tree of the links. The axes that an operator singles out are *named*. The solver shows that
every link keeps the labels of all other axes, so those differ only in which frames have them and which sets hold them:
their *kind*. It then lists the kinds, and the *cases* of how the named axes lie.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations, product
from typing import NamedTuple, TypeAlias

from rulewright.ir import sizes
from rulewright.ir.sizes import Condition, both, either, eq, negate
from rulewright.ir.term import Dim
from rulewright_verify.prove.axes.moves import STAY, Move, between
from rulewright_verify.prove.axes.unknowns import Predicate, Unknowns, implies

_LABEL = sizes.index("#label")


@dataclass(frozen=True, eq=False)
class Frame:
    rank: Dim


@dataclass(frozen=True, eq=False)
class Link:
    source: Frame
    target: Frame
    move: Move

    @property
    def looseness(self) -> tuple[bool, bool]:
        """Labels are best carried by links that have the most axes in common."""
        ranks = self.source.rank, self.target.rank
        return any(isinstance(rank, int) for rank in ranks), self.move != STAY and ranks[0] != ranks[1]


@dataclass(frozen=True, eq=False)
class Selection:
    """Some axes of a frame."""

    frame: Frame
    holds: Predicate


# The frames that have an axis, and the selections that hold it.
Kind: TypeAlias = frozenset[Frame | Selection]


class Case(NamedTuple):
    """The named axes by number, where the links take them, and which of the conditions that were asked about hold."""

    named: dict[int, Kind]
    images: dict[tuple[Link, int], int]
    true: frozenset[Condition]


class Frames:
    def __init__(self, unknowns: Unknowns) -> None:
        self.unknowns = unknowns
        self.links: list[Link] = []
        self.selections: list[Selection] = []
        self.conditions: list[Condition] = []
        self._frames: list[Frame] = []
        self._spots: dict[tuple[Frame, Dim], Selection] = {}
        self._root: dict[Frame, Frame] = {}
        self._place: dict[Frame, Move] = {}
        self._names: list[tuple[Frame, Dim]] = []
        self._tree: set[Link] = set()

    def frame(self, rank: Dim) -> Frame:
        self._frames.append(Frame(rank))
        if isinstance(rank, int):
            self.every_axis(self._frames[-1])
        return self._frames[-1]

    def link(self, source: Frame, target: Frame, move: Move) -> Link:
        self.links.append(Link(source, target, move))
        # An axis of a frame of fixed rank is named, and so must be what it becomes.
        for position in range(source.rank) if isinstance(source.rank, int) else ():
            self.named(target, move.forward(position))
        return self.links[-1]

    def selection(self, frame: Frame, holds: Predicate) -> Selection:
        self.selections.append(Selection(frame, holds))
        return self.selections[-1]

    def named(self, frame: Frame, position: Dim) -> Selection:
        if (frame, position) not in self._spots:
            self._spots[frame, position] = self.selection(frame, lambda i: eq(i, position))
        return self._spots[frame, position]

    def every_axis(self, frame: Frame) -> list[Selection]:
        assert isinstance(frame.rank, int), "the rank is not fixed"
        return [self.named(frame, position) for position in range(frame.rank)]

    def label(self) -> bool:
        """Label the axes. False unless every link keeps the labels of those that are not named."""
        for frame in self._frames:
            if frame not in self._root:
                self._spread(frame)
        self._names = [*dict.fromkeys((self._root[frame], self._place[frame].back(i)) for frame, i in self._spots)]
        claims = (implies(self._is_unnamed(link.source), self._keeps_label(link)) for link in self.links)
        return self.unknowns.holds(claims, "the axes that are not named keep their labels")

    def _spread(self, root: Frame) -> None:
        self._root[root], self._place[root] = root, STAY
        while ways := [link for link in self.links if (link.source in self._root) != (link.target in self._root)]:
            link = min(ways, key=lambda way: way.looseness)
            if link.source in self._root:
                new, move = link.target, self._place[link.source].then(link.move)
            else:
                new, move = link.source, self._place[link.target].then(link.move.inverse())
            self._root[new], self._place[new] = root, move if move == STAY else Move(*map(cache, move))
            self._tree.add(link)

    def _position(self, frame: Frame, label: Dim) -> Dim:
        return self._place[frame].forward(label)

    def _is_unnamed(self, frame: Frame) -> Condition:
        return both(*(negate(eq(_LABEL, label)) for root, label in self._names if root is self._root[frame]))

    def _is_plain(self, link: Link) -> bool:
        """Whether a link plainly keeps every label."""
        image = link.move.forward(self._position(link.source, _LABEL))
        return link in self._tree or image == self._position(link.target, _LABEL)

    def _keeps_label(self, link: Link) -> Condition:
        if self._is_plain(link):
            return True
        i, j = self._position(link.source, _LABEL), self._position(link.target, _LABEL)
        leaves = either(_has(link.target, j), _has(link.target, link.move.forward(i)))
        matters = either(
            both(_has(link.source, i), leaves), both(_has(link.target, j), _has(link.source, link.move.back(j)))
        )
        return implies(matters, eq(link.move.forward(i), j))

    def lie_alike(self, a: Frame, b: Frame) -> Condition:
        """That two frames have the same axes in the same order."""
        if self._root[a] is not self._root[b]:
            return a.rank == b.rank == 0
        i, j = self._position(a, _LABEL), self._position(b, _LABEL)
        return both(eq(a.rank, b.rank), implies(_has(a, i), eq(i, j)))

    def _tests(self, root: Frame, label: Dim) -> dict[Frame | Selection, Condition]:
        frames = [frame for frame in self._frames if self._root[frame] is root]
        tests: dict[Frame | Selection, Condition] = {f: _has(f, self._position(f, label)) for f in frames}
        for each in self.selections:
            if each.frame in tests:
                tests[each] = both(tests[each.frame], each.holds(self._position(each.frame, label)))
        return tests

    def kinds(self) -> list[Kind]:
        """The kinds of the axes that are not named."""
        found: list[Kind] = []
        for root in dict.fromkeys(self._root[frame] for frame in self._frames if not isinstance(frame.rank, int)):
            named = set(self._spots.values())
            tests = {key: test for key, test in self._tests(root, _LABEL).items() if key not in named}
            exists = both(self._is_unnamed(root), either(*tests.values()))
            outcomes = self.unknowns.outcomes(tests.values(), exists, "there is no other kind of axis")
            found += [frozenset(key for key, test in tests.items() if test in true) for true in outcomes]
        return found

    def _images(self, link: Link) -> Iterator[tuple[int, int, Condition]]:
        names = [(at, label) for at, (root, label) in enumerate(self._names) if root is self._root[link.source]]
        if self._is_plain(link):
            yield from ((at, at, True) for at, _ in names)
            return
        for (old, a), (new, b) in product(names, names):
            i, j = self._position(link.source, a), self._position(link.target, b)
            yield old, new, both(_has(link.source, i), _has(link.target, j), eq(link.move.forward(i), j))

    def cases(self) -> list[Case]:
        tests = [self._tests(*name) for name in self._names]
        pairs = combinations(enumerate(self._names), 2)
        same = {(i, j): a[0] is b[0] and eq(a[1], b[1]) for (i, a), (j, b) in pairs}
        images = {(link, old, new): test for link in self.links for old, new, test in self._images(link)}
        asked = [*(test for each in tests for test in each.values()), *same.values(), *images.values()]
        found: list[Case] = []
        for true in self.unknowns.outcomes([*asked, *self.conditions], True, "the named axes lie in no other way"):
            distinct = [j for j in range(len(tests)) if not any(same[i, j] in true for i in range(j))]
            kinds = {j: frozenset(key for key, test in tests[j].items() if test in true) for j in distinct}
            named = {j: kind for j, kind in kinds.items() if kind}
            taken = {
                (link, old): new
                for (link, old, new), test in images.items()
                if test in true and link.source in named.get(old, ()) and link.target in named.get(new, ())
            }
            found.append(Case(named, taken, frozenset(true.intersection([True, *self.conditions]))))
        return [case for at, case in enumerate(found) if case not in found[:at]]


def _has(frame: Frame, position: Dim) -> Condition:
    return between(0, position, frame.rank)
