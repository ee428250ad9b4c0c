"""Rules of fixed rank, built from the named axes of one case and a choice of other axes.

A term's axes stand in any order, and carry their labels. An axis of its frame that it lacks has size 1.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from rulewright.ir import shapes, sizes
from rulewright.ir.sizes import Condition, as_term
from rulewright.ir.term import Dim, Term
from rulewright.ops.build import apply, permuted, substitute
from rulewright_verify.prove.axes.frames import Case, Frame, Kind, Link, Selection
from rulewright_verify.prove.logic import TooHardError

# Named axes count up from 0, and the others down from -1.
Label: TypeAlias = int
# A vector's number, or condition, for each axis.
Entries: TypeAlias = dict[Label, Term]
Tested: TypeAlias = Literal["none", "fixed rank", "all"]
Built = TypeVar("Built")


class Placed(NamedTuple):
    term: Term
    labels: tuple[Label, ...] = ()

    @property
    def dims(self) -> dict[Label, Dim]:
        return dict(zip(self.labels, self.term.shape, strict=True))


class FlawError(Exception):
    """A term of the scene is ill-formed at every size."""


@dataclass(frozen=True, eq=False)
class Plan(Generic[Built]):
    """How to build an array or a vector in any scene."""

    frame: Frame
    build: Callable[[Scene], Built]


class Axis(NamedTuple):
    """An axis that is not named. `shares` gives some runs and vectors the size of another on it, or the size 1.

    One that is `merged` stands for any number of such axes, and its sizes are the products of theirs.
    """

    kind: Kind
    shares: frozenset[tuple[Term, Dim]] = frozenset()
    merged: bool = False


def placed(term: Term, labels: Sequence[Label] = ()) -> Placed:
    if term.flaw:
        raise FlawError
    if term.rank != len(labels):
        raise TooHardError
    return Placed(term, tuple(labels))


def arranged(array: Placed, labels: Sequence[Label]) -> Term:
    """The array with these axes in this order."""
    missing = [label for label in labels if label not in array.labels]
    if len(missing) + len(array.labels) != len(labels):
        raise TooHardError
    term = apply("broadcast_to", array.term, *[1] * len(missing), *array.term.shape) if missing else array.term
    return permuted(term, [[*missing, *array.labels].index(label) for label in labels])


def broadcasting(arrays: Sequence[Placed]) -> tuple[list[Term], list[Label]]:
    """The arrays, arranged so that broadcasting joins the axes of one label, and the labels of the result."""
    labels = sorted({label for array in arrays for label in array.labels})
    starts = [min(map(labels.index, array.labels), default=len(labels)) for array in arrays]
    return [arranged(array, labels[start:]) for array, start in zip(arrays, starts, strict=True)], labels


@dataclass
class Scene:
    """`binding` replaces sizes. The other fields are filled as plans are built."""

    case: Case
    axes: Mapping[Label, Axis]
    binding: Mapping[Term, Term] = field(default_factory=dict)
    # Of which arrays the guard's conditions on values are kept. For all, the axes must stand for all that there are.
    tested: Tested = "fixed rank"
    # The run or vector, and the axis, that each size name comes from.
    sources: dict[Term, tuple[Term, Label]] = field(default_factory=dict)
    # Conditions of well-formedness that no term shows.
    needs: list[Term] = field(default_factory=list)
    # What each test of the guard says of an axis that is not named, and would say if that were merged.
    surviving: set[tuple[Plan[Entries], Term]] = field(default_factory=set)
    # The axes that are reduced, and those on which a vector moves elements.
    reduced: set[Label] = field(default_factory=set)
    varied: set[Label] = field(default_factory=set)
    # The labels of each variable, and of each node that has numbers for each axis.
    layouts: dict[Term, tuple[Label, ...]] = field(default_factory=dict)
    _built: dict[Plan[Any], Any] = field(default_factory=dict)

    def of(self, plan: Plan[Built]) -> Built:
        if plan not in self._built:
            self._built[plan] = plan.build(self)
        built: Built = self._built[plan]
        return built

    def labels(self, part: Frame | Selection) -> list[Label]:
        others = [label for label, axis in self.axes.items() if part in axis.kind]
        return sorted([*others, *(label for label, kind in self.case.named.items() if part in kind)])

    def label(self, selection: Selection) -> Label:
        found = self.labels(selection)
        if len(found) != 1:
            raise TooHardError
        return found[0]

    def whole(self, plan: Plan[Placed]) -> Term:
        """An array with every axis of its frame, in the order of the labels."""
        return arranged(self.of(plan), self.labels(plan.frame))

    def image(self, link: Link, label: Label) -> Label:
        image = label if label < 0 else self.case.images.get((link, label))
        if image is None or image not in self.labels(link.target):
            raise TooHardError
        return image

    def size(self, source: Term, label: Label) -> Dim:
        """The size of a run on an axis, or the entry of a vector."""
        shared = dict(self.axes[label].shares).get(source, source) if label < 0 else source
        if isinstance(shared, int):
            return shared
        is_run = sizes.is_run(shared)
        leaf = (sizes.size if is_run else sizes.index)(f"#{'*' * is_run}{shared.name}.{label}")
        self.sources[leaf] = shared, label
        return self.bound(leaf)

    def names_on(self, label: Label) -> dict[Term, Term]:
        """The size names that belong to an axis, with their sources."""
        return {name: source for name, (source, at) in self.sources.items() if at == label}

    def bound(self, size: Dim) -> Dim:
        return shapes.read_size(substitute(as_term(size), self.binding)) if self.binding else size

    def need(self, condition: Condition, problem: str = "") -> None:
        if condition is False:
            raise FlawError
        if condition is not True:
            self.needs.append(condition)

    def laid_out(self, term: Term, labels: Sequence[Label]) -> Placed:
        if self.layouts.setdefault(term, tuple(labels)) != tuple(labels):
            raise TooHardError
        return placed(term, labels)
