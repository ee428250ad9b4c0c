"""Which rules an engine gets, in which types, and why it does not get the others."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from rulewright.engines.engine import Engine
from rulewright.engines.positions import has_positions, in_words
from rulewright.engines.rewording import counted
from rulewright.engines.rules import Spec
from rulewright.errors import RulewrightError
from rulewright.export.result import Claim, Export, InexpressibleError, check_evidence, fields_of
from rulewright.export.terms import array_nodes, check_extent, inlined
from rulewright.ir.dtypes import BOOL, FLOAT32, INT64, REAL, DType
from rulewright.ir.term import Term, tree_size, walk
from rulewright.ops import OPS
from rulewright.ops.build import transform
from rulewright.ops.expand import expand
from rulewright.rewrite.graph import ELEMENTWISE
from rulewright.rewrite.index import COMMUTATIVE
from rulewright.rewrite.match import RuleMatcher
from rulewright.rules.instances import typical
from rulewright.rules.lock import Direction, over_reals_only
from rulewright.rules.parse import parse_rule
from rulewright.rules.policy import Policy, in_type, mentions_domain
from rulewright.rules.rule import Rule
from rulewright.rules.store import LockedRuleset, is_shipped

# These choose among their operands, and engines do not say which of two zeros they choose.
_EXTREMES = {"minimum", "maximum", "relu", "clip", "min", "max", "cummin", "cummax", "sort"}
_EXTREMES |= {"max_pool", "argmax", "argmin"}
# These are there for their accuracy, so a right side never has them written out.
_ACCURATE = {"log1p", "expm1"}


def select(locked: LockedRuleset, engine: Engine, policy: Policy) -> tuple[list[Spec], Export]:
    """The rules that the engine gets, and the account of what was exported."""
    account, name = Export(), locked.ruleset.name
    specs = [spec for _, spec in account.each(locked, lambda claim: spec_for(claim, name, engine, policy))]
    return [replace(spec, shipped=is_shipped(locked.ruleset)) for spec in specs], account


def spec_for(claim: Claim, ruleset: str, engine: Engine, policy: Policy) -> Spec:
    check_evidence(claim, policy)
    given = claim.rule.unnamed
    rule = _in_engine_words(given, engine)
    sample = _sample(rule, engine)
    doubt = _doubt_about_bits(sample, engine)
    if doubt and (rule.domain is not REAL or not mentions_domain(rule)):
        raise InexpressibleError(doubt)
    evidence = claim.evidence
    if doubt or (rule.domain is REAL and rule != _in_engine_words(given, engine, floats_too=False)):
        evidence = evidence and over_reals_only(evidence)
    typed = in_words(sample, INT64) if has_positions(sample) else sample
    if typed is None:
        raise InexpressibleError(f"it computes with unbounded integers, which would wrap in {engine.title}")
    types = _types(typed, evidence, engine, policy)
    fires = _fires(claim, sample)
    written = "" if rule == given else _text(rule)
    return Spec(claim.whole.id, claim.whole.name, str(given), ruleset, types, _fields(evidence, types), fires, written)


def _sample(rule: Rule, engine: Engine) -> Rule:
    """An instance that a graph can hold. All instances of a rule about any axes have the same operators."""
    sample = typical(rule)
    if sample.is_schema:
        raise InexpressibleError("it has no instance of a low rank")
    if rule.functions():
        raise InexpressibleError(f"`{rule.functions()[0].name}` takes axes, so it cannot be written out at every rank")
    if unread := [node.op for node in array_nodes(sample.left) if node.op in engine.unread]:
        raise InexpressibleError(f"{engine.title} builds `{unread[0]}` from other operators, so no graph holds it")
    return sample


def _fires(claim: Claim, rule: Rule) -> str:
    """When a rule fires, as `Spec` has it. One that would only feed itself is left to the search."""
    if claim.whole.both:
        return "if cheaper" if claim.backward else "if no dearer"
    left, right = rule.left, rule.right
    only_swaps = left.op in COMMUTATIVE and (right.op, right.args) == (left.op, left.args[::-1])
    if only_swaps and not any(leaf.attrs.const for leaf in rule.variables):
        return "if cheaper"
    matcher = RuleMatcher(rule, COMMUTATIVE)
    matches_again = any(matcher.matches(node) for node in walk(right))
    return "if cheaper" if matches_again and tree_size(right) > tree_size(left) else "always"


def _in_engine_words(rule: Rule, engine: Engine, floats_too: bool = True) -> Rule:
    """The rule with its definitions, and the operators that the engine has only as theirs, written out."""
    written = inlined(rule)

    def without(operators: frozenset[str], side: Term) -> Term:
        # Outside the floats, `expand` also uses the definitions that would change a float's rounding.
        only = operators if floats_too else {op for op in operators if OPS[op].exact_definition}
        return expand(transform(side, counted), only)

    left, right = without(engine.written_out, written.left), without(engine.written_out - _ACCURATE, written.right)
    check_extent(left, right, *written.terms[2:])
    if left is right:
        hidden = [node for node in walk(rule.right, rule.left) if node.op in engine.written_out | {"call", "nnz"}]
        if not hidden:
            raise InexpressibleError("its two sides are the same")
        name = hidden[0].function.name if hidden[0].op == "call" else hidden[0].op
        problem = f"{engine.title} has no `{name}`, and with that written out the two sides are the same"
        raise InexpressibleError(problem)
    if not left.args:
        raise InexpressibleError("its left side has no operator, so it would match everywhere")
    if left in walk(right):
        raise InexpressibleError("its right side contains its left, so it can never save work")
    if left.flaw or right.flaw or left.dtype is not right.dtype:
        raise InexpressibleError("its sides differ in type, or one is ill-formed")
    if rule.domain is REAL and mentions_domain(rule) and any(node.dtype.is_float for node in walk(*rule.terms)):
        raise InexpressibleError("it mixes reals with floats, which one machine type cannot keep apart")
    return replace(written, left=left, right=right)


def _text(rule: Rule) -> str:
    try:
        if parse_rule(str(rule)).id == rule.id:
            return str(rule)
    except RulewrightError:
        pass
    raise InexpressibleError("with its definitions written out, the rule language cannot say it")


def _doubt_about_bits(rule: Rule, engine: Engine) -> str:
    """Why the engine may give a float of this rule other bits than the rule language does; empty if it cannot."""
    for node in array_nodes(rule.left, rule.right):
        if not node.args or _working_type(node).kind not in ("real", "float"):
            continue
        if node.op in engine.unspecified:
            return f"{engine.title}'s `{node.op}` is not ours at NaN, infinity or zero"
        bounds = [arg for arg in node.args if arg.op == "literal" and arg.value != 0 and arg.value == arg.value]
        if node.op in _EXTREMES and len(bounds) < max(len(node.args) - 1, 1):
            return f"{engine.title} does not say which zero, or whether a NaN, comes out of `{node.op}`"
    return ""


def _working_type(node: Term) -> DType:
    return node.args[-1].dtype if node.op in ELEMENTWISE else node.dtype


def _types(rule: Rule, evidence: Direction | None, engine: Engine, policy: Policy) -> tuple[str, ...]:
    """The names of the engine's types in which the rule may be used."""
    if not mentions_domain(rule):
        refusals = {BOOL: _lack(rule, engine)}
    else:
        refusals = {dtype: _refusal(rule, evidence, dtype, engine, policy) for dtype in engine.types}
    if allowed := tuple(dtype.name for dtype, refusal in refusals.items() if not refusal):
        return allowed
    if rule.domain.bits and rule.domain not in engine.types:
        raise InexpressibleError(f"{engine.title} has no {rule.domain}")
    usual = FLOAT32 if rule.domain is REAL else INT64
    raise InexpressibleError(refusals.get(rule.domain) or refusals.get(usual) or refusals[BOOL])


def _refusal(rule: Rule, evidence: Direction | None, dtype: DType, engine: Engine, policy: Policy) -> str:
    if refusal := policy.refusal(rule, evidence, dtype):
        return refusal
    typed = in_type(rule, dtype)
    return f"it has no meaning in {dtype}" if typed is None else _lack(typed, engine)


def _lack(rule: Rule, engine: Engine) -> str:
    """The operator or type of a typed rule that the engine is without, in words; empty if it has them all."""
    for node in array_nodes(rule.left, rule.right):
        if node.args and node.op not in engine.operators:
            return f"{engine.title} has no `{node.op}`"
        if node.args and engine.lacks(node.op, _working_type(node)):
            return f"{engine.title} has no `{node.op}` on {_working_type(node)}"
        if node.dtype not in engine.types:
            return f"{engine.title} has no {node.dtype}"
    return ""


def _fields(evidence: Direction | None, types: tuple[str, ...]) -> dict[str, Any] | None:
    if evidence is None:
        return None
    return fields_of(evidence) | {"also_in": tuple(name for name in evidence.also_in if name in types)}
