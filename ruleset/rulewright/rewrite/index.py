"""Finding the few rules that could match a node, in order of precedence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from rulewright.ir.dtypes import FLOAT16, DType
from rulewright.ir.term import Term
from rulewright.ops import OPS
from rulewright.rewrite.analysis import Analysis
from rulewright.rewrite.graph import arrays
from rulewright.rewrite.match import Forms, only_form
from rulewright.rewrite.offers import DEFAULTS, FOR_MODELS, Offer, PythonRule
from rulewright.rewrite.sketch import OTHER_VALUE, Slot, has_twins, pin_of
from rulewright.rewrite.use import Use
from rulewright.rules.policy import Policy, mentions_domain

COMMUTATIVE = frozenset(name for name, op in OPS.items() if op.commutative)


class Candidate:
    """A rule for one element type, with the policy's view of it. `rank` is its place in the order of precedence."""

    def __init__(self, offer: Offer, rank: int, use: Use, dtype: DType, policy: Policy) -> None:
        self.name, self.keen, self.rank, self.use = offer.name, offer.keen, rank, use
        # The default rules are more careful of accuracy than those that the caller picks.
        self.careful = offer.ruleset in (*DEFAULTS, *FOR_MODELS) and not policy.risky
        self.proved = use.evidence is not None
        if self.careful and use.stands_in and use.hazards.swaps:
            # What is risky about it is ruled out at each match, or else as the program runs.
            policy = replace(policy, risky=dtype is not FLOAT16)
        self._source, self._dtype, self._policy = offer.directed.rule, dtype, policy

    @cached_property
    def refusal(self) -> str:
        return self._policy.refusal(self._source, self.use.evidence, self._dtype)

    @cached_property
    def stand_in_refusal(self) -> str:
        return self._policy.stand_in_refusal(self._source, self.use.evidence, self._dtype) if self.use.stands_in else ""


class Index:
    """Rules by the operator of a node and by what its operands look like, for programs that use `dtypes`.

    Without `wrapping`, rules whose right side contains their left are left out.
    """

    def __init__(
        self,
        rules: Sequence[Offer | PythonRule],
        dtypes: Sequence[DType],
        policy: Policy,
        commuted: frozenset[str],
        *,
        wrapping: bool = True,
    ) -> None:
        self._wrapping = wrapping
        self._dtypes, self._policy, self._commuted = dtypes, policy, commuted
        self._by_head: dict[str | None, list[tuple[int, Offer]]] = {}
        self._found: dict[tuple[object, ...], list[Candidate]] = {}
        self._nearby: dict[tuple[object, ...], list[tuple[int, Offer]]] = {}
        self._families: dict[str | None, list[tuple[int, Offer]]] = {}
        self._candidates: dict[tuple[Offer, DType, tuple[DType, ...]], list[Candidate]] = {}
        self._made: dict[tuple[Offer, DType], Candidate] = {}
        self.python = [(rank, rule) for rank, rule in enumerate(rules) if isinstance(rule, PythonRule)]
        for rank, rule in enumerate(rules):
            if isinstance(rule, Offer):
                self._by_head.setdefault(rule.sketch.head, []).append((rank, rule))
                if rule.sketch.family:
                    self._families.setdefault(rule.sketch.head, []).append((rank, rule))

    def looks_deep(self, op: str) -> bool:
        """Whether the candidates for such a node depend on more than what its operands look like."""
        return op in self._families or None in self._families

    def candidates(self, node: Term, analysis: Analysis) -> list[Candidate]:
        """The rules that could match this very node."""
        if node.op not in self._by_head and None not in self._by_head:
            return []
        operands = arrays(node)
        slots = tuple([Slot(arg.op, len(arg.shape), _pin(arg, analysis)) for arg in operands[:3]])
        key = (*_outline(node, operands), slots)
        found = self._found.get(key)
        if found is None:
            rules = [rule for rule in self._headed(node, operands) if rule[1].sketch.admits(slots)]
            found = self._found[key] = [candidate for rule in rules for candidate in self._typed(*rule, node)]
        return self.with_instances(found, node) if self._families else found

    def with_instances(
        self, found: list[Candidate], node: Term, forms: Forms = only_form, root: Forms = only_form
    ) -> list[Candidate]:
        """Some candidates, together with the instances of families that could match the node."""
        families = [*self._families.get(node.op, ()), *self._families.get(None, ())]
        more = [
            candidate
            for rank, family in families
            for instance in family.instances(node, self._commuted, forms, root)
            for candidate in self._typed(rank, instance, node)
        ]
        return sorted([*found, *more], key=lambda candidate: candidate.rank) if more else found

    def among(
        self, node: Term, operands: Sequence[Term], forms: Sequence[frozenset[str]], analysis: Analysis
    ) -> list[Candidate]:
        """The ordinary rules that could match if each operand may be written with any of its `forms` on top."""
        loose = tuple([Slot(None, len(arg.shape), _pin(arg, analysis)) for arg in operands[:3]])
        key = (*_outline(node, operands), loose)
        found = self._found.get((key, *forms[:3]))
        if found is None:
            if key not in self._nearby:
                self._nearby[key] = [rule for rule in self._headed(node, operands) if rule[1].sketch.admits(loose)]
            rules = [rule for rule in self._nearby[key] if rule[1].sketch.admits_forms(loose, forms)]
            found = self._found[key, *forms[:3]] = [c for rule in rules for c in self._typed(*rule, node)]
        return found

    def _headed(self, node: Term, operands: Sequence[Term]) -> list[tuple[int, Offer]]:
        rules = sorted([*self._by_head.get(node.op, ()), *self._by_head.get(None, ())], key=lambda rule: rule[0])
        twins, ranks = has_twins(operands), (None, len(node.shape))
        return [rule for rule in rules if rule[1].sketch.rank in ranks and (twins or not rule[1].sketch.twins)]

    def _typed(self, rank: int, offer: Offer, node: Term) -> list[Candidate]:
        """The rule in each type of the program under which the top of its left side has the node's types."""
        types = tuple(arg.dtype for arg in arrays(node)[:3])
        key = (offer, node.dtype, types)
        if key not in self._candidates:
            rule = offer.directed.rule
            left = rule.left
            pairs = list(zip((left, *arrays(left)), (node.dtype, *types), strict=False))
            named = {dtype for part, dtype in pairs if part.dtype is rule.domain}
            choices = named or (self._dtypes if mentions_domain(rule) else [rule.domain])
            fits = all(part.dtype in (rule.domain, dtype) for part, dtype in pairs)
            found = (self._candidate(rank, offer, dtype) for dtype in sorted(choices, key=str) if fits)
            self._candidates[key] = [
                candidate for candidate in found if candidate and (self._wrapping or not candidate.use.wraps)
            ]
        return self._candidates[key]

    def _candidate(self, rank: int, offer: Offer, dtype: DType) -> Candidate | None:
        if (offer, dtype) not in self._made and (use := offer.use(dtype, self._commuted)):
            self._made[offer, dtype] = Candidate(offer, rank, use, dtype, self._policy)
        return self._made.get((offer, dtype))


def _outline(node: Term, operands: Sequence[Term]) -> tuple[object, ...]:
    return node.op, node.dtype, len(node.shape), has_twins(operands), *[arg.dtype for arg in operands[:3]]


def _pin(term: Term, analysis: Analysis) -> int | None:
    known = analysis.of(term)
    if known.low == known.high:
        return pin_of(known.low)
    return OTHER_VALUE if term.op == "literal" else None
