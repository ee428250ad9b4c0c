"""What is known about a rule, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from rulewright.rules.lock import FloatReport, Status
from rulewright.rules.rule import Rule
from rulewright.syntax.printer import show_guard

DIRECTIONS: tuple[Literal["forward"], Literal["backward"]] = ("forward", "backward")


class InternalError(Exception):
    """A prover and the reference evaluator contradict each other. That is a fault in rulewright, not in the rule."""


@dataclass(frozen=True)
class Value:
    """An array as text, in row-major order. Inputs are exact; an irrational result ends in `...`."""

    dtype: str
    shape: tuple[int, ...]
    values: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {"shape": list(self.shape), "values": list(self.values), "dtype": self.dtype}


@dataclass(frozen=True)
class Counterexample:
    """Inputs on which the reference evaluator confirms that a rule fails.

    `left` is the side that is rewritten: for the `backward` direction of `<=>`, that is the side written on the right.
    `right` is None if that side is ill-formed, and `problem` then says why. `position` is the first element at fault.
    `numpy` is a script that shows the difference.
    """

    kind: Literal["value", "shape", "dtype", "undefined"]
    direction: Literal["forward", "backward"]
    sizes: dict[str, int]
    inputs: dict[str, Value]
    left: Value
    right: Value | None
    problem: str
    position: tuple[int, ...] | None
    numpy: str

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "sizes": self.sizes,
            "inputs": {name: value.to_json() for name, value in self.inputs.items()},
            "direction": self.direction,
            "left": self.left.to_json(),
            "right": self.right and self.right.to_json(),
            "problem": self.problem,
            "position": None if self.position is None else list(self.position),
            "numpy": self.numpy,
        }


@dataclass(frozen=True)
class Verdict:
    """The status of a rule, and the evidence for it.

    `scope` is what a `proved`, `bounded` or `tested` rule was checked for, and `reason` is why it is not `proved`.
    `steps` tell how a proof went, and `obligations` are the titles and SMT-LIB scripts that it rests on.
    On request, `floats` has a report for each direction, and `suggestion` is the rule under a guard that makes it true.
    """

    rule: Rule
    status: Status
    scope: str = ""
    reason: str = ""
    trials: int = 0
    seconds: float = 0.0
    counterexample: Counterexample | None = None
    steps: tuple[str, ...] = ()
    obligations: tuple[tuple[str, str], ...] = ()
    floats: tuple[FloatReport, ...] = ()
    suggestion: Rule | None = None

    def __bool__(self) -> bool:
        raise TypeError('a verdict is not true or false; test `verdict.status == "proved"`')

    def __str__(self) -> str:
        from rulewright_verify.render import render

        return render(self)

    def __repr__(self) -> str:
        return f"<Verdict {self.status}: {self.rule}>"

    def to_json(self) -> dict[str, Any]:
        """The object that `verify-rule --json` prints."""
        data: dict[str, Any] = {
            "name": self.rule.name or str(self.rule),
            "status": self.status,
            "domain": self.rule.domain.name,
            "seconds": round(self.seconds, 4),
            "counterexample": self.counterexample and self.counterexample.to_json(),
            "rule": str(self.rule),
            "id": self.rule.id,
            "scope": self.scope,
            "reason": self.reason,
            "trials": self.trials,
            "assumed": self.rule.assumptions,
        }
        if self.floats:
            data["floats"] = [
                {"direction": direction, "exact": report.exact, "risky": report.risky, "why": report.why}
                for direction, report in zip(DIRECTIONS, self.floats, strict=False)
            ]
        if self.suggestion and self.suggestion.guard:
            guard = show_guard(self.suggestion.guard, self.rule.domain)
            data["suggestion"] = {"guard": guard, "rule": str(self.suggestion)}
        return data
