"""One directed rule in one element type: whether it may be applied at a match, and what it gives."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term, size_names, variables, walk
from rulewright.ops.build import substitute, var
from rulewright.ops.expand import expand
from rulewright.ops.formulas import walk_inside
from rulewright.ops.traits import is_elementwise, may_be_undefined
from rulewright.rewrite.accuracy import Hazards
from rulewright.rewrite.analysis import Analysis
from rulewright.rewrite.graph import ELEMENTWISE
from rulewright.rewrite.guards import CERTAIN, UNKNOWN, Guard
from rulewright.rewrite.match import Binding, RuleMatcher
from rulewright.rewrite.reads import surplus
from rulewright.rewrite.watch import BITS, LAYOUT, NANS, OPERAND
from rulewright.rules.policy import has_new_intermediate, holds_in, is_test
from rulewright.rules.rule import Rule

if TYPE_CHECKING:
    from rulewright.rules.lock import Direction


class Flow(NamedTuple):
    """The names of the variables that the right side may read more of than the left, and less of."""

    more: frozenset[str]
    less: frozenset[str]


class Use:
    """`rule` is `source` retyped to `dtype`. `reversible` says that the other direction is true as well."""

    def __init__(
        self,
        source: Rule,
        evidence: Direction | None,
        rule: Rule,
        dtype: DType,
        *,
        reversible: bool,
        commuted: frozenset[str],
    ) -> None:
        self.rule, self._source = rule, source
        self.evidence = evidence
        self.reversible = reversible
        self.pattern = RuleMatcher(rule, commuted)
        self.guard = Guard(rule) if rule.guard is not None else None
        self.stands_in = dtype.is_float and source.domain.kind == "real" and rule is not source
        self._bit_exact = holds_in(source, evidence, dtype)
        # A rule that only drops operators is never a loss, so it needs no pricing.
        self.prunes = rule.right.op in ("literal", "zeros_like", "ones_like") or rule.right in walk(rule.left)[:-1]
        self.is_broad = (
            self.guard is not None and len(self.pattern.variables) == len(rule.left.args) == len(walk(rule.left)) - 1
        )
        # One that keeps all of its left side can pay only by making it sparse.
        self.wraps = rule.left in walk(rule.right)

    def obstacle(self, binding: Binding, subject: Term, analysis: Analysis, level: int, as_reals: str) -> str:
        """Why the rule may not be applied to this match, or nothing.

        `as_reals` is the policy's objection, if it has one, to floats standing in for reals in this rule.
        """
        for variable in self._constants:
            if not analysis.of(binding[variable]).const:
                return f"{variable.name} is not a constant"
        proof = self.guard.holds(binding, analysis) if self.guard else CERTAIN
        if proof == UNKNOWN or (proof != CERTAIN and not self.stands_in):
            return "its guard is not known to hold"
        if level >= LAYOUT and not self._keeps_layout(binding, subject, level):
            return "it could change the memory layout, and so the order of a sum"
        exact = proof == CERTAIN and (self._bit_exact or not self.stands_in)
        if not exact and (as_reals or level >= BITS):
            return as_reals or "its result feeds a test for NaN or for equality"
        if not exact and level == NANS and not self._keeps_gaps(binding, analysis):
            return "its result feeds a comparison, and a NaN could vanish"
        # Structure is known even of a matrix with undefined elements, of which the proof takes the guard to be false.
        if self.evidence is not None and self.evidence.allows_undefined and not (self.guard and self.guard.structural):
            return ""
        # In a proof for the float type itself a NaN is one more value.
        gappy = {
            v.name for v in self._variables if not (exact and v.dtype.is_float) and not analysis.of(binding[v]).defined
        }
        if gappy and (gappy & self._flow(binding).more or not self._has_no_empty_axis(binding, analysis)):
            return f"{min(gappy)} is not known to be defined"
        return ""

    def is_equality(self, binding: Binding, subject: Term, analysis: Analysis) -> bool:
        """Whether, at a match with no obstacle, the left side could replace the right side just as well."""
        if self.stands_in:
            return (self._bit_exact and self.guard is None) or self._keeps_gaps(binding, analysis)
        if subject.dtype.is_float or analysis.of(subject).defined:
            return True
        if all(analysis.of(binding[variable]).defined for variable in self._variables):
            return self.reversible or self._total
        return self._keeps_gaps(binding, analysis) and self._has_no_empty_axis(binding, analysis)

    @cached_property
    def shuffles(self) -> bool:
        """Whether the right side is the left with its variables in other places, as in commutativity."""
        found = self.pattern.matches(self.rule.right)
        return any(all(registers[at].op == "var" for at in self.pattern.variables.values()) for registers in found)

    @cached_property
    def hazards(self) -> Hazards:
        """Only for a rule in which floats stand in for reals."""
        floats = self.evidence and self.evidence.floats
        # Whatever flags its proof needs concern zeros, NaNs and infinities alone.
        rounds_alike = bool(floats and self.rule.domain.name in floats.exact)
        return Hazards(*self._sides, moves=has_new_intermediate(self._source), rounds_alike=rounds_alike)

    @cached_property
    def moves_tests(self) -> bool:
        """Whether the left side tests some floats for NaN, and the right side others."""
        left, right = (
            {
                arg
                for node in walk_inside(side)
                if is_test(node)
                for arg in node.args
                if arg.dtype.is_float and variables(arg)
            }
            for side in self._sides
        )
        return bool(left and right - left)

    @cached_property
    def _variables(self) -> list[Term]:
        return variables(self.rule.left)

    @cached_property
    def _constants(self) -> list[Term]:
        return [variable for variable in self._variables if variable.attrs.const]

    @cached_property
    def _sides(self) -> tuple[Term, Term]:
        return expand(self.rule.left, ("call",)), expand(self.rule.right, ("call",))

    @cached_property
    def _elementwise(self) -> bool:
        return all(map(is_elementwise, self._sides))

    @cached_property
    def _total(self) -> bool:
        """Whether the two sides have the same operators that can be undefined, on the same operands."""
        left, right = (
            {node for node in walk_inside(side) if may_be_undefined(node, as_reals=True)} for side in self._sides
        )
        return left == right and not (left and any(node.op == "where" for node in walk_inside(*self._sides)))

    @cached_property
    def _same_tests(self) -> bool:
        left, right = ({node for node in walk_inside(side) if is_test(node)} for side in self._sides)
        return left == right

    def _keeps_gaps(self, binding: Binding, analysis: Analysis) -> bool:
        """Whether both sides are undefined, or NaN, at the same elements."""
        if not (self.reversible or self._total) or (self.stands_in and not self._same_tests):
            return False
        more, less = self._flow(binding)
        for variable in self._variables:
            if variable.name in more or variable.name in less:
                known = analysis.of(binding[variable])
                if not (known.finite if variable.dtype.is_float else known.defined):
                    return False
        return True

    def _flow(self, binding: Binding) -> Flow:
        """Worked out once for the pattern, unless the ranks that it leaves open matter."""
        ranked = self._elementwise or all(variable.rank is not None for variable in self._variables)
        shaped = {} if ranked else {**binding, **{v: var(v.name, v.dtype, binding[v].shape) for v in self._variables}}
        return _flow_of(*self._sides, tuple(shaped.items()))

    def _has_no_empty_axis(self, binding: Binding, analysis: Analysis) -> bool:
        """Whether no variable can be empty and no size 0, as the comparison of what is read supposes."""
        if self._elementwise:
            return True
        dims = [dim for leaf, term in binding.items() for dim in (term.shape if leaf.op == "var" else (term,))]
        names = size_names(*(dim for dim in dims if isinstance(dim, Term)))
        return all(map(analysis.is_positive, [*dims, *names]))

    def _keeps_layout(self, binding: Binding, subject: Term, level: int) -> bool:
        """An elementwise result of one array is laid out as that array is."""
        if not subject.shape:
            return all(not binding[variable].shape for variable in self._variables)
        shaped = [variable for variable in self._variables if binding[variable].shape]
        if len(shaped) != 1 or not self._elementwise or any(n.op.endswith("_like") for n in walk(*self._sides)):
            return False
        right = self._sides[1]
        if right.op == "var":
            return level < OPERAND and binding[right].op in ELEMENTWISE
        return shaped[0] in variables(right)


@lru_cache(maxsize=4096)
def _flow_of(left: Term, right: Term, instance: tuple[tuple[Term, Term], ...]) -> Flow:
    left, right = (substitute(side, dict(instance)) for side in (left, right))
    return Flow(surplus(left, right), surplus(right, left))
