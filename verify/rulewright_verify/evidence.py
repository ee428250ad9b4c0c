"""What a lock records about a rule: the verdict, and where else a proved rule may be used."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from rulewright.ir.dtypes import BOOL, INTEGER, REAL, dtype_named
from rulewright.ir.term import size_names, walk
from rulewright.rewrite.gain import gain
from rulewright.rules.instances import typical
from rulewright.rules.lock import Direction, Entry
from rulewright.rules.policy import in_type, mentions_domain
from rulewright.rules.powers import could_confuse
from rulewright.rules.rule import Rule
from rulewright_verify import workers
from rulewright_verify.decide import decide, guarded_prove
from rulewright_verify.floats import UNMEASURED, float_report
from rulewright_verify.prove import SOLVER, Budget
from rulewright_verify.refute.refuter import QUICK
from rulewright_verify.refute.schemas import refuter_for
from rulewright_verify.rings import is_ring_identity
from rulewright_verify.verdict import InternalError

LOCK_BUDGET = Budget(10.0, by_clock=False)
WORDS = tuple(dtype_named(f"{kind}{bits}") for bits in (8, 16, 32, 64) for kind in ("int", "uint"))
# The share of the budget for each proof that only widens where a rule may be used.
_SIDE_SHARE = 0.05
# A budget that is not by the clock may take longer than it says. The hard stop is this many times later.
_PATIENCE = 30


def lock_entry(
    rule: Rule,
    budget: Budget = LOCK_BUDGET,
    *,
    undefined: bool = True,
    exact: bool = True,
    risk: bool = True,
    also_in: bool = True,
) -> Entry:
    """The lock's entry for a rule, worked out in this process. With `by_clock` off it is the same on every run.

    Each switch saves the work behind one finding, which is then recorded at its most cautious: without `risk`, a rule
    that is not proved exact is marked risky.
    """
    verdict = decide(rule, budget, recheck=QUICK)
    text = str(replace(rule, name=""))
    entry = Entry(rule.id, rule.name, text, verdict.status, verdict.scope or verdict.reason, SOLVER)
    entry = msgspec.structs.replace(entry, powers_apart=could_confuse(rule))
    if verdict.status != "proved":
        return entry
    cautious = Direction(floats=UNMEASURED if rule.domain is REAL else None)
    workers.publish(msgspec.structs.replace(entry, directions=(cautious,) * len(rule.directions())))
    side = Budget(budget.seconds * _SIDE_SHARE, budget.by_clock)

    def findings(direction: Rule) -> Direction:
        allows_undefined = undefined and _holds(direction, side, undefined=True) is True
        return Direction(
            allows_undefined=allows_undefined,
            floats=float_report(direction, budget, exact=exact, risk=risk) if rule.domain is REAL else None,
            also_in=other_types(direction, side, allows_undefined) if also_in else (),
            gain=gain(typical(direction)).text,
        )

    return msgspec.structs.replace(entry, directions=tuple(map(findings, rule.directions())))


def lock_entries(
    rules: Sequence[Rule], budget: Budget = LOCK_BUDGET, *, jobs: int = 1, **switches: Any
) -> Iterator[Entry]:
    """`lock_entry` for each rule, in order and in other processes. One that hangs or crashes is `unknown`."""
    with workers.Pool(jobs) as pool:
        task: Callable[[Rule], Entry] = partial(lock_entry, budget=budget, **switches)
        results = pool.map(task, rules, timeout=budget.seconds * _PATIENCE)
        for rule, result in zip(rules, results, strict=True):
            if isinstance(result, Entry):
                yield result
            elif isinstance(result.error, InternalError):
                raise result.error
            else:
                text, why = str(replace(rule, name="")), f"the check did not finish: {result.detail}"
                yield result.interim or Entry(rule.id, rule.name, text, "unknown", why, SOLVER)


def _holds(rule: Rule, budget: Budget, undefined: bool = False) -> bool | None:
    """True if a directed rule is proved, False if it is refuted, and None if neither."""
    search = refuter_for(rule, undefined=undefined, grade=False)
    if search.run(QUICK // 2):
        return False
    proof = guarded_prove(rule, budget, undefined=undefined, bounded=False)
    search.replay(proof.suspects, vary=False)
    if search.found and proof.status == "proved":
        raise InternalError(f"`{rule}` was proved{' for undefined elements' * undefined}, yet evaluation refutes it")
    if search.found:
        return False
    return True if proof.status == "proved" else None


def other_types(rule: Rule, budget: Budget, undefined: bool) -> tuple[str, ...]:
    """The machine integer types, and bool, in which a directed rule that is proved in its domain is proved too.

    With `undefined`, it holds in its domain when variables have undefined elements, and must do so in these as well.
    """
    if rule.domain not in (REAL, INTEGER) or not mentions_domain(rule):
        return ()
    ring = rule.domain is REAL and is_ring_identity(rule)
    found = []
    # A count wraps to 0 at some size in every width, so a guard on one says too little to prove anything from.
    counts = any(node.op == "nnz" and size_names(node) for node in walk(*rule.terms[2:]))
    stuck = {"int", "uint"} if counts else set()
    for dtype in (BOOL, *WORDS):
        typed = None if dtype.kind in stuck else in_type(rule, dtype)
        if typed is None:
            continue
        holds = (ring and dtype is not BOOL) or _holds(typed, budget, undefined)
        if holds:
            found.append(dtype.name)
        elif holds is None:
            # What the solver cannot do at one width, it will not do at a greater.
            stuck.add(dtype.kind)
    return tuple(found)
