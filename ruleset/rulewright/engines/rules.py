"""The rules of an exported module, from plain data to what the rewriter takes."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from rulewright.engines.positions import POSITION_TYPES, has_positions, in_words
from rulewright.engines.spellings import SYNONYMS, UNSIGNED_SYNONYMS, side_as_read, spellings
from rulewright.ir.dtypes import INT64, DType
from rulewright.ir.term import Term, variables, walk
from rulewright.ops.build import apply, rebuild, var
from rulewright.rewrite.choices import Guess
from rulewright.rewrite.driver import Driver
from rulewright.rewrite.graph import ELEMENTWISE
from rulewright.rewrite.offers import Directed, Offer, own_name
from rulewright.rewrite.sketch import sketch_rule
from rulewright.rewrite.use import Use
from rulewright.rules.parse import parse_rule, unbound
from rulewright.rules.policy import Policy, mentions_domain
from rulewright.rules.rule import Rule, conjunction


class _Evidence:
    """A record of a lock, made again from its fields, since the library that reads locks is not at hand."""

    def __init__(self, fields: Mapping[str, Any], exact: bool) -> None:
        vars(self).update(fields)
        if floats := fields.get("floats"):
            self.floats = _Evidence(floats if exact else {**floats, "exact": {}}, exact)


@dataclass(frozen=True, eq=False)
class Spec:
    """One direction of a rule, as an entry of a module's `SPECS`."""

    id: str
    name: str
    text: str
    ruleset: str
    # The names of the types in which it may be used.
    types: tuple[str, ...]
    # The fields of its lock's `Direction`, or None if it has no proof.
    evidence: Mapping[str, Any] | None
    # `always`, as most rules written with `=>` do, or else `if no dearer` or `if cheaper`.
    fires: str = "always"
    # The rule with what the engine lacks written out, if that is not `text`.
    written: str = ""
    shipped: bool = False

    @property
    def label(self) -> str:
        return self.name or self.text

    @cached_property
    def offers(self) -> list[SpecOffer]:
        """One for each way in which a graph may hold the left side."""
        rule = parse_rule(self.written or self.text)
        if rule.is_schema:
            # Only its instances have positions that can be given a type.
            return self._offers_of(rule)
        typed = filter(None, (in_words(rule, word) for word in POSITION_TYPES)) if has_positions(rule) else [rule]
        return [offer for each in typed for offer in self._offers_of(each)]

    def _offers_of(self, rule: Rule) -> list[SpecOffer]:
        forms = _forms(rule, SYNONYMS)
        found = [SpecOffer(self, form, self.types) for form in forms]
        # No comparison tells the two zeros apart, so these forms say nothing about bits.
        found += [SpecOffer(self, wide, self.types, False) for form in forms for wide in _with_uniform_arrays(form)]
        if unsigned := [name for name in self.types if name.startswith("uint")]:
            found += [SpecOffer(self, form, unsigned) for form in _forms(rule, UNSIGNED_SYNONYMS) if form not in forms]
        return found


class SpecOffer(Offer):
    """One form of an exported rule. Without `exact`, its evidence that floats keep their bits is set aside."""

    def __init__(self, spec: Spec, rule: Rule, types: Collection[str], exact: bool = True) -> None:
        evidence: Any = None if spec.evidence is None else _Evidence(spec.evidence, exact)
        directed = Directed(rule, evidence, spec.fires != "always")
        super().__init__(
            spec.label, own_name(spec.ruleset, spec.shipped), sketch_rule(rule), lambda: directed, keen=False
        )
        self.spec, self._types = spec, types

    def _instance(self, guess: Guess) -> Offer | None:
        instance = super()._instance(guess)
        if instance is None or not has_positions(instance.directed.rule):
            return instance
        if (typed := in_words(instance.directed.rule, INT64)) is None:
            return None
        instance.directed = instance.directed._replace(rule=typed)
        return instance

    def use(self, dtype: DType, commuted: frozenset[str]) -> Use | None:
        """Where a type is not known, the rule must be good for each that it may be."""
        licensed = all(member.name in self._types for member in dtype.members or (dtype,))
        return super().use(dtype, commuted) if licensed or not mentions_domain(self.directed.rule) else None


def _forms(rule: Rule, synonyms: tuple[str, ...]) -> list[Rule]:
    """The rule with each spelling of its left side, less those that only spell its right side."""
    results = (rule.right, side_as_read(rule.right))
    lefts = [
        left
        for left in spellings(rule.left, synonyms)
        if left is rule.left or not any(_has_same_parts(left, result) for result in results)
    ]
    forms = (replace(rule, left=left) for left in lefts if left.args)
    return [form for form in forms if not unbound(form)]


def _has_same_parts(a: Term, b: Term) -> bool:
    """Whether two terms differ at most in the order of their top operands."""
    return (a.op, a.attrs, set(a.args)) == (b.op, b.attrs, set(b.args))


def _with_uniform_arrays(rule: Rule) -> Iterator[Rule]:
    """The rule with an array of one number in place of each literal, on condition that it widens nothing."""
    taken = {leaf.name for leaf in (*rule.variables, *rule.sizes)}
    names = (name for at in range(len(taken) + len(walk(rule.left)) * 3) if (name := f"uniform{at}") not in taken)
    conditions: list[Term] = []
    done: dict[Term, Term] = {}
    for node in walk(rule.left):
        args = [done[arg] for arg in node.args]
        widest = next((arg for arg in args if arg.shape and variables(arg)), None)
        for at, arg in enumerate(args):
            if widest and node.op in ELEMENTWISE and _is_told_by_comparing(arg):
                args[at] = var(next(names), arg.dtype)
                conditions += [apply("all", apply("eq", args[at], arg)), apply("all", apply("fits", args[at], widest))]
        done[node] = rebuild(node, args)
    if conditions:
        guard = conjunction([*conditions, *rule.terms[2:]])
        yield replace(rule, left=done[rule.left], guard=guard)


def _is_told_by_comparing(term: Term) -> bool:
    """Whether this is a literal, and all that compares equal to it is the same value."""
    if term.op != "literal":
        return False
    return not term.dtype.is_float or (math.isfinite(term.value) and term.value != 0)


class Rules:
    """Exported rules under one policy. They are parsed when they are first used."""

    def __init__(self, specs: Sequence[Spec], policy: Policy) -> None:
        self.specs, self.policy = specs, policy

    @cached_property
    def offers(self) -> list[SpecOffer]:
        return [offer for spec in self.specs for offer in spec.offers]

    @cached_property
    def driver(self) -> Driver:
        # A graph changes only where a rule applies. Its engine folds constants itself.
        return Driver(self.offers, self.policy, folding=False)

    def each(self) -> Iterator[tuple[str, Rules]]:
        """Each rule alone, with a name for it, for the engine's own driver."""
        for spec in self.specs:
            yield spec.name or spec.id, Rules([spec], self.policy)
