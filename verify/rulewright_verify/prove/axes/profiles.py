"""Values at every rank, where each axis has numbers of its own but nothing is reduced along those axes.

An element is then a formula in reads `x[v]`, at vectors `v` that are computed axis by axis, and in conditions that hold
if they hold on every axis. Each vector becomes an unknown number and each condition an unknown truth. What ties them
together is learnt from one axis: if some conditions and equations imply another on any one axis, they do so on all.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product

from rulewright.ir import sizes
from rulewright.ir.dtypes import BOOL
from rulewright.ir.formula import is_counter, level_of
from rulewright.ir.term import Term, walk
from rulewright.ops import OPS
from rulewright.ops.formulas import index_formula
from rulewright.rules.rule import conjuncts
from rulewright_verify.prove import logic
from rulewright_verify.prove.axes.scenes import Label
from rulewright_verify.prove.axes.schemas import Instance
from rulewright_verify.prove.contradiction import ContradictionSearch
from rulewright_verify.prove.elements import Element, combine
from rulewright_verify.prove.goals import Goals
from rulewright_verify.prove.logic import TRUE, ZERO, TooHardError, and_, eq, implies, not_, within
from rulewright_verify.prove.lowering import Index, Lowering
from rulewright_verify.prove.problem import Model

# Each round learns at least one implication, and a rule has a handful of conditions.
_ROUNDS = 24


@dataclass
class _Axes:
    """The axes of one kind. `known` holds on each, and is about `names`, which differ from axis to axis."""

    search: ContradictionSearch
    label: Label
    names: set[Term]
    known: list[Term]
    conditions: dict[Term, Term] = field(default_factory=dict)
    vectors: dict[Term, Term] = field(default_factory=dict)
    readers: dict[str, dict[Term, None]] = field(default_factory=dict)

    def _checked(self, formula: Term) -> Term:
        if not logic.is_on_indices(formula) or not logic.free(formula) <= self.names:
            raise TooHardError
        return formula

    def everywhere(self, condition: Term) -> Term:
        fresh = logic.at(f"#everywhere {self.label} {len(self.conditions)}", (), BOOL)
        return TRUE if condition is TRUE else self.conditions.setdefault(self._checked(condition), fresh)

    def vector(self, array: str, entry: Term, unify: bool) -> Term:
        """With `unify`, vectors that are always equal are one number, as the normal form of a sum needs them to be."""
        readers = self.readers.setdefault(array, {})
        if entry not in self.vectors:
            equal = (other for other in readers if unify and self._follows([], eq(entry, other)))
            other = next(equal, None)
            fresh = sizes.index(f"#vector {self.label} {len(self.vectors)}")
            self.vectors[self._checked(entry)] = fresh if other is None else self.vectors[other]
        readers[entry] = None
        return self.vectors[entry]

    def _follows(self, premises: Sequence[Term], conclusion: Term) -> bool:
        formulas = [*self.known, *premises, not_(conclusion)]
        return self.search.is_impossible(formulas, "on any one axis, an index or a condition follows")

    def _atoms(self, model: Model) -> Iterator[tuple[Term, Term, bool]]:
        """Each claim about all the axes that the model decides, the same claim about one, and whether it is true."""
        for condition, atom in self.conditions.items():
            if atom in model:
                yield atom, condition, bool(model[atom])
        for a, b in dict.fromkeys(pair for readers in self.readers.values() for pair in combinations(readers, 2)):
            u, v = self.vectors[a], self.vectors[b]
            if u is not v and u in model and v in model:
                yield eq(u, v), eq(a, b), model[u] == model[v]

    def lemmas(self, model: Model) -> Iterator[Term]:
        """Implications that the model breaks."""
        atoms = list(self._atoms(model))
        premises = {atom: on_one for atom, on_one, is_true in atoms if is_true}
        for atom, on_one, is_true in atoms:
            if not is_true and self._follows([*premises.values()], on_one):
                yield implies(and_(*premises), atom)


class _Lowering(Lowering):
    """Index notation with an unknown for each vector that is read at, and for each condition on all axes of a kind."""

    def __init__(self, goals: Goals, instance: Instance, kinds: Mapping[Label, _Axes]) -> None:
        super().__init__(goals.search.fresh, partial=goals.partial)
        self.layouts, self.kinds = instance.scene.layouts, kinds
        nodes = walk(instance.problem.left, instance.problem.right)
        self.unify = any(OPS[node.op].family in ("reduction", "scan") or OPS[node.op].accumulates for node in nodes)

    def _lower(self, term: Term, index: Index) -> Element:
        labels = self.layouts.get(term, ())
        if term.op == "var" and labels:
            spots = zip(labels, index, strict=True)
            index = tuple(self.kinds[at].vector(term.name, i, self.unify) if at in self.kinds else i for at, i in spots)
        elif labels and OPS[term.op].fills is not None and (formula := index_formula(term)).op == "where":
            test = and_(*self._tests(formula.args[0], labels, index))
            return combine("where", term.dtype, [Element(test), *(self._part(arg, index) for arg in formula.args[1:])])
        return super()._lower(term, index)

    def _tests(self, test: Term, labels: Sequence[Label], index: Index) -> Iterator[Term]:
        by_axis: dict[Label, list[Term]] = {}
        for part in conjuncts(test):
            levels = {level_of(leaf) for leaf in walk(part) if is_counter(leaf)}
            value, defined = self._part(part, index)
            if value is TRUE and defined is TRUE:
                continue
            if len(levels) != 1:
                raise TooHardError
            by_axis.setdefault(labels[levels.pop()], []).append(value)
        for label, parts in by_axis.items():
            yield self.kinds[label].everywhere(and_(*parts)) if label in self.kinds else and_(*parts)

    def _opaque(self, term: Term, index: Index) -> Element:
        raise TooHardError


def values_agree(goals: Goals, whole: Instance, without: Instance, with_one: Mapping[Label, Instance]) -> bool:
    """`whole` has one axis of each kind that is not merged, `without` has none of them, and `with_one` each alone.

    The shapes must be known to agree at every rank.
    """
    search, plain = goals.search, Lowering(goals.search.fresh, partial=goals.partial)
    extents = dict(zip(whole.labels, plain.extents(whole.problem.left), strict=True))
    index = {label: ZERO if extent is logic.ONE else search.fresh.position() for label, extent in extents.items()}

    def known(instance: Instance) -> list[Term]:
        sides = zip(plain.extents(instance.problem.left), plain.extents(instance.problem.right), strict=True)
        facts = [*plain.element(instance.problem.guard, ()), *map(plain.size, instance.needs)]
        return [*facts, *(eq(*pair) for pair in sides), *(within(index[at], extents[at]) for at in instance.labels)]

    kinds = {}
    for label, instance in with_one.items():
        names = whole.scene.names_on(label)
        about_sizes = [fact for fact in logic.conjuncts(and_(*known(instance))) if logic.is_on_indices(fact)]
        kinds[label] = _Axes(search, label, {*names, *logic.free(index.get(label, ZERO))}, about_sizes)
    lowering = _Lowering(goals, whole, kinds)
    left_defined, right_defined, equal = goals.agreement(whole.problem, lowering, tuple(index.values()))
    formulas = [*known(without), left_defined, not_(and_(right_defined, equal))]
    formulas += _instances(lowering, whole, plain)
    _check_apart(formulas, kinds)
    for _ in range(_ROUNDS):
        answer = search.contradict(formulas, "the values agree, with unknowns for what is computed axis by axis")
        lemmas = [lemma for axes in kinds.values() for lemma in axes.lemmas(answer.model)]
        if answer.status == "unsat" or not lemmas:
            return answer.status == "unsat"
        formulas += lemmas
    return False


def _instances(lowering: _Lowering, whole: Instance, plain: Lowering) -> Iterator[Term]:
    """What the guard says of all the elements of an array, at the vectors where the sides read."""
    read = {label: [*dict.fromkeys(axes.vectors)] for label, axes in lowering.kinds.items()}
    for test, labels in whole.tests:
        extents = dict(zip(labels, plain.extents(test), strict=True))
        own = [label for label in labels if label in read]
        for entries in product(*(read[label] for label in own)):
            fixed = dict(zip(own, entries, strict=True))
            inside = and_(*(lowering.kinds[at].everywhere(within(i, extents[at])) for at, i in fixed.items()))

            def holds(spot: Index, fixed: Mapping[Label, Term] = fixed, test: Term = test) -> Element:
                others = iter(spot)
                index = tuple(fixed[at] if at in fixed else next(others) for at in labels)  # noqa: B023
                return Element(and_(*lowering.element(test, index)))

            rest = [extent for at, extent in extents.items() if at not in fixed]
            yield implies(inside, lowering.fold("minimum", rest, holds).value)


def _check_apart(formulas: Sequence[Term], kinds: Mapping[Label, _Axes]) -> None:
    """The argument needs all that differs from axis to axis to be inside that kind's own unknowns."""
    for axes in kinds.values():
        others = (part for other in kinds.values() if other is not axes for part in (*other.conditions, *other.vectors))
        if not axes.names.isdisjoint(walk(*formulas, *others)):
            raise TooHardError
