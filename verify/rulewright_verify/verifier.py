"""Verifying rules in other processes, so that the time limit is hard. This side imports neither NumPy nor z3."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import dtype_named
from rulewright.rules.parse import parse_rule
from rulewright.rules.rule import Rule
from rulewright.rules.ruleset import Ruleset, read_rules
from rulewright.rules.store import LockedRuleset, locate
from rulewright_verify import workers
from rulewright_verify.request import TIMEOUT, Request
from rulewright_verify.verdict import InternalError, Verdict, Verdicts


class _Answer:
    """Unpickles as `answer.answer`, so a worker loads the solver before its clock starts, and the caller never does."""

    def __call__(self, rule: Rule, request: Request) -> Verdict:
        return _load_answer()(rule, request)  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_answer, ()


def _load_answer() -> Any:
    return import_module("rulewright_verify.answer").answer


def verify(
    rule: str | Rule, *, domain: str = "real", timeout: float = TIMEOUT, floats: bool = False, suggest: bool = False
) -> Verdict:
    """Prove or refute one rule. `def` lines may precede its text, and `domain` applies if it has no `in` clause.

    `timeout` is a hard limit in seconds. `floats` reports what a proved rule over the reals does to floats, and
    `suggest` looks for a guard that mends a refuted one. Bad input raises RulewrightError.
    """
    task = partial(_Answer(), request=_request(timeout, floats, suggest))
    parsed = _parsed(rule, domain)
    started = time.monotonic()
    try:
        result = workers.call(task, parsed, timeout=timeout)
    except OSError:
        # No process can be started here, so the limit is only as hard as the solver makes it.
        return task(parsed)
    if isinstance(result, workers.Lost) and isinstance(result.error, InternalError):
        raise result.error
    return _settled(parsed, result, min(timeout, time.monotonic() - started))


def verify_rules(
    rules: str | Path | LockedRuleset | Ruleset | Iterable[str | Rule],
    *,
    domain: str = "real",
    timeout: float = TIMEOUT,
    floats: bool = False,
    suggest: bool = False,
) -> Verdicts:
    """`verify` for each rule of a file, a shipped ruleset, a loaded one or a list, on all cores."""
    request = _request(timeout, floats, suggest)
    if isinstance(rules, str | Path):
        rules = read_rules(locate(rules), dtype_named(str(domain)))
    if isinstance(rules, LockedRuleset):
        rules = rules.ruleset
    parsed = [_parsed(rule, domain) for rule in (rules.rules if isinstance(rules, Ruleset) else rules)]
    verdicts = Verdicts()
    for result in verify_all(parsed, request, workers.cores()):
        if isinstance(result, InternalError):
            raise result
        verdicts.append(result)
    return verdicts


def _request(timeout: float, floats: bool, suggest: bool) -> Request:
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise RulewrightError(f"the timeout is {timeout!r}", "give a number of seconds above 0")
    return Request(timeout, floats, suggest)


def _parsed(rule: str | Rule, domain: str) -> Rule:
    if not isinstance(rule, str | Rule):
        raise RulewrightError(f"a {type(rule).__name__} is not a rule", "give the rule's text, or a parsed rule")
    return parse_rule(rule, dtype_named(str(domain))) if isinstance(rule, str) else rule


def verify_all(rules: Sequence[Rule], request: Request, jobs: int = 1) -> Iterator[Verdict | InternalError]:
    """A verdict for each rule, in order. One that hangs or crashes costs only its own."""
    with workers.Pool(jobs) as pool:
        results = pool.map(partial(_Answer(), request=request), rules, timeout=request.timeout)
        for rule, result in zip(rules, results, strict=True):
            if isinstance(result, workers.Lost) and isinstance(result.error, InternalError):
                yield result.error
            else:
                yield _settled(rule, result, request.timeout)


def _settled(rule: Rule, result: Verdict | workers.Lost, seconds: float) -> Verdict:
    """The verdict, or the last one that a lost task had reached."""
    if isinstance(result, Verdict):
        return replace(result, rule=rule)
    reached: Verdict = Verdict(rule, "unknown") if result.interim is None else result.interim
    final = reached.status in ("proved", "refuted", "vacuous")
    what = "the rest of the report is missing" if final else "the check did not finish"
    seconds = seconds if result.cause == "timeout" else reached.seconds
    return replace(reached, rule=rule, reason=f"{what}: {result.detail}", seconds=seconds)
