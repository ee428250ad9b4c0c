"""Whether an exported rule fires on an instance, keeps its result, and leaves near misses alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import islice
from typing import Any

import numpy as np

from experiments.engines.hosts import Host, load_module
from rulewright.engines.spellings import spellings
from rulewright.export.result import Claim, Export
from rulewright.export.targets import export
from rulewright.export.terms import array_nodes
from rulewright.ir.dtypes import DType, dtype_named
from rulewright.ir.term import Term, variables, walk
from rulewright.ops import OPS
from rulewright.rewrite.analysis import Analysis
from rulewright.rewrite.cost import CostModel
from rulewright.rewrite.facts import Facts, Known
from rulewright.rewrite.graph import VIEWS, uniform
from rulewright.rewrite.offers import SEARCH_STEPS
from rulewright.rules.policy import Policy, mentions_domain
from rulewright.rules.rule import Rule
from rulewright.rules.store import LockedRuleset
from rulewright_verify.audit.instances import instances
from rulewright_verify.audit.near import near_misses
from rulewright_verify.audit.program import Program, UnsupportedError

NEAR_MISSES = ("literal", "broadcast", "type", "guard", "shared")
# A rule does not fire where it would add much work, so some instances do not suit it.
_INSTANCES = 40


@dataclass(frozen=True)
class Exported:
    """A shipped ruleset, exported to an engine and imported."""

    target: str
    account: Export
    module: Any

    def positions(self, claim: Claim) -> list[int]:
        wanted = claim.whole.id, claim.whole.name, str(replace(claim.rule, name=""))
        return [at for at, spec in enumerate(self.module.SPECS) if (spec["id"], spec["name"], spec["text"]) == wanted]

    def types(self, claim: Claim) -> list[str]:
        return [name for at in self.positions(claim) for name in self.module.SPECS[at]["types"]]

    def rewrite(self, claim: Claim, graph: Any) -> Any:
        """What the module's `rewrite` would give if this were its only rule."""
        return self.module._engine.rewrite(graph, _alone(self.module, *self.positions(claim)), False)


@lru_cache(maxsize=1)
def _alone(module: Any, *positions: int) -> Any:
    """An equation runs only where it saves work, so each direction is tried as if it had been written alone."""
    specs = [replace(module._RULES.specs[at], fires="always") for at in positions]
    specs = [replace(spec, shipped=False) if spec.ruleset == SEARCH_STEPS else spec for spec in specs]
    return module.Rules(specs, module._RULES.policy)


def exported(locked: LockedRuleset, target: str, risky: bool = True) -> Exported:
    account = export(locked, target, Policy(risky=risky))
    return Exported(target, account, load_module(account.text, f"exported_{locked.ruleset.name}_{target}"))


@cache
def _first_instance(rule: Rule, dtype: DType | None) -> Program | None:
    return next(instances(rule, dtype), None)


def instances_of(rule: Rule, dtype: DType | None) -> Iterator[Program]:
    if first := _first_instance(rule, dtype):
        yield first
        yield from islice(instances(rule, dtype), 1, _INSTANCES)
        yield from (near for near in near_misses(rule, dtype) if near.variation == "constant" and near.rewritten)


@cache
def near_misses_of(rule: Rule, dtype: DType | None, each: int) -> list[Program]:
    """Up to `each` programs of each kind that are not instances, and as many that only look different."""
    found: dict[tuple[str, bool], list[Program]] = {}
    for near in islice(near_misses(rule, dtype), 12 * each):
        is_miss = near.variation in NEAR_MISSES and (near.rewritten is None or near.variation == "shared")
        found.setdefault((near.variation, is_miss), []).append(near)
    return [near for (_, is_miss), group in found.items() for near in group[: each if is_miss else each - 1]]


def agree(host: Any, program: Program, before: Any, after: Any) -> bool:
    try:
        expected = host.run(before, program)
    except Exception:
        # The engine has no kernel for the program as it was written, or refuses its values.
        return True
    for a, b in zip(expected, host.run(after, program), strict=True):
        if a.shape != b.shape or a.dtype != b.dtype:
            return False
        finite, tolerance = np.isfinite(a), {"float16": 3e-2, "float32": 1e-3, "float64": 1e-9}.get(a.dtype.name, 0)
        if not np.allclose(a[finite], b[finite], tolerance, tolerance * np.abs(a[finite] * 1).max(initial=1)):
            return False
    return True


def _rewrites(
    host: Host, found: Exported, claim: Claim, programs: Iterable[Program]
) -> Iterator[tuple[Program, Any, Any | None]]:
    """Each program that the engine can hold, with its graph, and what the rule makes of that if it fires."""
    for program in programs:
        try:
            graph = host.build(program)
        except UnsupportedError:
            continue
        result = found.rewrite(claim, graph)
        yield program, graph, None if host.describe(result) == host.describe(graph) else result


def _fires_on_an_instance(host: Host, found: Exported, claim: Claim, dtype: DType | None, native: bool) -> str:
    problem = "no instance can be written"
    for program, graph, result in _rewrites(host, found, claim, instances_of(claim.rule, dtype)):
        if result is None:
            problem = problem if "fire" in problem else f"it does not fire on {program}"
            continue
        if not agree(host, program, graph, result):
            return f"it changes the result of {program}"
        if native and all(found.module.SPECS[at]["fires"] == "always" for at in found.positions(claim)):
            result = host.apply_native([found.module.RULES[at] for at in found.positions(claim)], host.build(program))
            if str(host.describe(result)) == str(host.describe(graph)) or not agree(host, program, graph, result):
                return f"in the engine's own driver it fails on {program}"
        return ""
    return problem


def _has_inner_match(claim: Claim, program: Program) -> bool:
    """A rule may rightly fire below the top of a near miss, or in another order of its operands."""
    left: Term = claim.rule.left
    return sum(node.op == left.op for node in array_nodes(program.outputs[0])) > 1


def check_rule(host: Host, found: Exported, claim: Claim, *, each: int = 1, native: bool = True) -> str:
    """What is wrong with one exported rule in its engine; empty if nothing is."""
    types = found.types(claim)
    # An engine's own driver runs no search, so it takes none of the search's steps.
    native = native and found.module.RULESET != SEARCH_STEPS
    usual = next(name for name in (claim.rule.domain.name, "float32", "int64", *types) if name in types)
    dtype = dtype_named(usual) if mentions_domain(claim.rule) else None
    if problem := _fires_on_an_instance(host, found, claim, dtype, native):
        return problem
    for near, graph, result in _rewrites(host, found, claim, near_misses_of(claim.rule, dtype, each) if each else ()):
        if result is None:
            continue
        if not agree(host, near, graph, result):
            return f"it changes the result of the near miss ({near.variation}) {near}"
        if _must_not_fire(claim, near, types):
            return f"it fires on the near miss ({near.variation}) {near}"
    return ""


def _must_not_fire(claim: Claim, near: Program, types: list[str]) -> bool:
    if near.variation == "type":
        return not {node.dtype.name for node in array_nodes(*near.outputs)} & set(types)
    if _has_inner_match(claim, near):
        return False
    if near.variation == "shared":
        # What the other output needs stays, so the rule may fire only if it costs no more all the same.
        facts = Facts({leaf: Known(const=True) for leaf in variables(*near.outputs) if leaf.name in near.constants})
        cost = CostModel(facts, Analysis(facts)).total
        inner = near.outputs[1]
        is_kept = near.rewritten is not None and inner in walk(near.rewritten)
        if is_kept or uniform(inner) or near.is_constant(inner) or inner.op in VIEWS:
            return False
        dearest = max(cost([left, inner]) for left in spellings(near.outputs[0]))
        return near.rewritten is None or cost([near.rewritten, inner]) > 1.001 * dearest
    may_swap = near.variation == "guard" and OPS[claim.rule.left.op].commutative
    return near.variation in ("literal", "guard") and near.rewritten is None and not may_swap


def is_idle(problem: str) -> bool:
    """Whether all that `check_rule` found is that the rule was never seen to fire."""
    return problem.startswith(("it does not fire", "no instance"))


def changes_a_result(problem: str) -> bool:
    return problem.startswith("it changes the result")
