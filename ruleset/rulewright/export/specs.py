"""Which rules an engine gets, in which types, and why it does not get the others."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from rulewright.engines.writer import counted
from rulewright.export.encode import Encoder
from rulewright.export.engines import Engine
from rulewright.export.probe import trials
from rulewright.export.result import Claim, Export, InexpressibleError, LeftOut, check_evidence, claims_of
from rulewright.export.runtime.patterns import RuleSpec
from rulewright.export.terms import array_nodes, check_extent, inlined
from rulewright.ir.dtypes import BOOL, REAL, DType, dtype_named
from rulewright.ir.term import Term, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import transform
from rulewright.ops.expand import expand
from rulewright.rules.policy import Policy, in_type, mentions_domain
from rulewright.rules.rule import Rule, functions_in
from rulewright.rules.store import LockedRuleset

_EXTREMES = {"minimum", "maximum", "relu", "clip", "min", "max", "cummin", "cummax", "sort"}


def specs_for(locked: LockedRuleset, engine: Engine, policy: Policy) -> tuple[list[dict[str, Any]], Export]:
    """The arguments of each RuleSpec, and the account of what was exported."""
    specs, account = [], Export()
    for claim in claims_of(locked):
        try:
            specs += _claim_specs(claim, engine, policy)
            account.exported.append(claim)
        except InexpressibleError as reason:
            account.left_out.append(LeftOut(claim, str(reason)))
    return specs, account


def _claim_specs(claim: Claim, engine: Engine, policy: Policy) -> list[dict[str, Any]]:
    """One spec for each group of types in which the rule reads the same."""
    check_evidence(claim, policy)
    groups: dict[str, dict[str, Any]] = {}
    refusals = []
    for (rule, reals), names in _forms(claim, engine, policy).items():
        try:
            spec = _spec(claim, rule, reals, engine)
        except InexpressibleError as reason:
            refusals.append(reason)
            continue
        groups.setdefault(repr(spec), spec)["types"] += tuple(names)
    if not groups:
        raise refusals[0]
    found = list(groups.values())
    _check_progress(claim, RuleSpec(**found[0]), engine)
    return found


def _forms(claim: Claim, engine: Engine, policy: Policy) -> dict[tuple[Rule, bool], list[str]]:
    """The engine's types in which the rule may be used, under the form that it takes in them."""
    domain = claim.rule.domain
    if not mentions_domain(claim.rule):
        return {(claim.rule, False): ["bool"]}
    forms: dict[tuple[Rule, bool], list[str]] = {}
    refusals: dict[str, InexpressibleError] = {}
    for name in engine.types:
        try:
            forms.setdefault(_in_machine_type(claim, dtype_named(name), policy), []).append(name)
        except InexpressibleError as reason:
            refusals[name] = reason
    if forms:
        return forms
    if domain.bits and domain.name not in engine.types:
        raise InexpressibleError(f"{engine.title} has no {domain}")
    raise refusals.get(domain.name) or refusals["float32" if domain is REAL else "int64"]


def _in_machine_type(claim: Claim, dtype: DType, policy: Policy) -> tuple[Rule, bool]:
    """The rule that is matched in this type, and whether floats stand in for reals in it."""
    rule, evidence = claim.rule, claim.evidence
    if refusal := policy.refusal(rule, evidence, dtype):
        raise InexpressibleError(refusal)
    if rule.domain is REAL and dtype is not BOOL:
        like = dtype if dtype.is_float else dtype_named("float64")
        return rule, not policy.stand_in_refusal(rule, evidence, like)
    typed = in_type(rule, dtype)
    if typed is None:
        raise InexpressibleError(f"it has no meaning in {dtype}")
    return typed, False


def _spec(claim: Claim, rule: Rule, reals: bool, engine: Engine) -> dict[str, Any]:
    rule = _in_engine_words(rule, reals, engine)
    _check_operators(rule, reals, engine)
    encoder = Encoder(None if rule.domain is BOOL else rule.domain)
    spec = {
        "id": claim.whole.id,
        "name": claim.whole.name,
        "text": str(replace(claim.rule, name="")),
        "types": (),
        "variables": encoder.declarations(variables(rule.left)),
        "left": encoder.pattern(rule.left),
        "right": encoder.pattern(rule.right),
        "guard": encoder.guard(rule),
        "fires": "if cheaper" if claim.backward else "if no dearer" if claim.whole.both else "always",
        "reals": reals,
        "allows_undefined": bool(claim.evidence and claim.evidence.allows_undefined),
    }
    return {
        key: value for key, value in spec.items() if value not in (None, False) and (key, value) != ("fires", "always")
    }


def _in_engine_words(rule: Rule, reals: bool, engine: Engine) -> Rule:
    written = inlined(rule)
    # log1p and expm1 are there for their accuracy, so a result never has them written out.
    matched = engine.written_out | {"nnz"}
    produced = (matched | engine.produced_out) - {"log1p", "expm1"}
    left = expand(transform(written.left, counted), matched, reals)
    right = expand(transform(written.right, counted), produced, reals)
    check_extent(left, right, *written.terms[2:])
    if left is right:
        hidden = [node for node in walk(rule.right, rule.left) if node.op in matched | produced | {"call"}]
        if not hidden:
            raise InexpressibleError("its two sides are the same")
        name = hidden[0].function.name if hidden[0].op == "call" else hidden[0].op
        raise InexpressibleError(
            f"{engine.title} has no `{name}`, and with that written out the two sides are the same"
        )
    return replace(written, left=left, right=right)


def _check_operators(rule: Rule, reals: bool, engine: Engine) -> None:
    if not rule.left.args:
        raise InexpressibleError("its left side has no operator, so it would match everywhere")
    if rule.left.flaw or rule.right.flaw or rule.left.dtype is not rule.right.dtype:
        raise InexpressibleError("its sides differ in type, or one is ill-formed")
    for node in array_nodes(rule.left, rule.right):
        dtype = node.args[-1].dtype if node.args and OPS[node.op].family == "elementwise" else node.dtype
        if node.args and node.op not in engine.operators:
            raise InexpressibleError(f"{engine.title} has no `{node.op}`")
        if engine.lacks(node.op, dtype):
            raise InexpressibleError(f"{engine.title} has no `{node.op}` on {dtype}")
        if node.dtype.name not in (*engine.types, rule.domain.name):
            raise InexpressibleError(f"{engine.title} has no {node.dtype}")
        if not reals and node.args and (dtype.is_float or dtype is REAL):
            _check_float_bits(node, engine)
    if reals and any(node.dtype.is_float for node in walk(*rule.terms)):
        raise InexpressibleError("it mixes reals with floats, which one machine type cannot keep apart")


def _check_float_bits(node: Term, engine: Engine) -> None:
    if node.op in engine.unspecified:
        raise InexpressibleError(f"{engine.title}'s `{node.op}` is not ours at NaN, infinity or zero")
    bounds = [arg for arg in node.args if arg.op == "literal" and arg.value != 0 and arg.value == arg.value]
    if node.op in _EXTREMES and (node.op == "relu" or len(bounds) < max(len(node.args) - 1, 1)):
        raise InexpressibleError(f"{engine.title} does not say which zero, or whether a NaN, comes out of `{node.op}`")


def _check_progress(claim: Claim, spec: RuleSpec, engine: Engine) -> None:
    tried = list(trials(spec, [leaf.name for leaf in claim.rule.sizes]))
    if not tried:
        return
    best = max(trial.saving for trial in tried)
    if tried[0].only_swaps and not any(declared.get("const") for declared in spec.variables.values()):
        raise InexpressibleError("it only swaps two operands, and matching tries both orders")
    fused = [function.name for function in claim.rule.functions() if function not in functions_in(claim.rule.left)]
    if best < 0 and fused:
        raise InexpressibleError(f"{engine.title} has no `{fused[-1]}`, and written out it does more work")
    if best < 0 and tried[0].matches_again(spec):
        raise InexpressibleError("it matches its own result, which it has made dearer, so it would never end")
    if claim.whole.both and (best < 0 or (best == 0 and claim.backward)):
        raise InexpressibleError("an equation runs towards its cheaper side, and this direction never saves work")
