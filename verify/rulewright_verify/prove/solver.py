"""Running z3 within a budget."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal

import z3

from rulewright.ir.dtypes import BOOL, DType
from rulewright.ir.numbers import Number, wrap
from rulewright.ir.term import Term
from rulewright_verify.prove.proof import Budget, Obligation
from rulewright_verify.prove.smtlib import Script

SOLVER = f"z3 {z3.get_version_string()}"
# About how much of z3's resource count passes in a second.
_WORK_PER_SECOND = 2_000_000
# Work that z3 does not count, in the same units: starting a query, and making a monomial of the normal form.
_WORK_PER_QUERY = 10_000
_WORK_PER_MONOMIAL = 60
# Writing and reading a script is charged for each character past the usual length.
_WORK_PER_CHARACTER = 8
_USUAL_CHARACTERS = 10_000
Engine = Literal["core", "tactics"]
# A query that takes this many times as long as its work should has stopped counting, and ends the proof.
_STALLED = 12


class OutOfTimeError(Exception):
    """The budget is spent."""


@dataclass(frozen=True)
class Answer:
    """`model` has the value of each term that the script left open. `exact` says that it is a true model."""

    status: Literal["unsat", "sat", "unknown"]
    model: dict[Term, Number] = field(default_factory=dict)
    exact: bool = False


class Solver:
    """Each query gets a context of its own, so no answer depends on an earlier query."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.obligations: list[Obligation] = []
        self.gave_up = False
        self._deadline = time.monotonic() + budget.seconds
        self._work = budget.seconds * _WORK_PER_SECOND
        self._reserve = 0.0
        self._settled: dict[str, tuple[str, dict[str, Number]]] = {}
        self._tried: dict[tuple[str, Engine], float] = {}

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic() if self.budget.by_clock else self._work / _WORK_PER_SECOND

    def check_time(self) -> None:
        if self.seconds_left <= self._reserve:
            raise OutOfTimeError

    def charge(self, monomials: int) -> None:
        """Count work that is done outside the solver."""
        self._work -= monomials * _WORK_PER_MONOMIAL
        self.check_time()

    @contextmanager
    def until(self, seconds_left: float) -> Iterator[None]:
        """Run out of time early, with this much kept for later."""
        self._reserve = seconds_left
        try:
            yield
        finally:
            self._reserve = 0.0

    def check(self, script: Script, title: str, seconds: float, engine: Engine) -> Answer:
        """Spend up to about `seconds` of work on one script. If it is unsatisfiable, it is kept as evidence."""
        self._work -= _WORK_PER_CHARACTER * max(len(script.text) - _USUAL_CHARACTERS, 0)
        self.check_time()
        if script.text not in self._settled and self._tried.get((script.text, engine), 0) < seconds:
            self._tried[script.text, engine] = seconds
            self._run(script, min(seconds, self.seconds_left), engine)
        status, values = self._settled.get(script.text, ("unknown", {}))
        if status == "unsat":
            self.record(script, title)
            return Answer("unsat")
        if status == "sat":
            return Answer("sat", _model(script, values), script.is_exact)
        self.gave_up = True
        return Answer("unknown")

    def record(self, script: Script, title: str) -> None:
        self.obligations.append(Obligation(title, f"(set-logic ALL)\n{script.text}(check-sat)\n"))

    def _run(self, script: Script, seconds: float, engine: Engine) -> None:
        context = z3.Context()
        solver = z3.SimpleSolver(ctx=context) if engine == "core" else z3.Solver(ctx=context)
        solver.set("rlimit", min(max(int(seconds * _WORK_PER_SECOND), 1), 2**32 - 1))
        solver.set("ctrl_c", False)
        # Some of z3's procedures hardly count their work, so the clock backs the count up.
        patience = min(4 * seconds + 0.3, self.seconds_left) if self.budget.by_clock else _STALLED * (seconds + 0.25)
        solver.set("timeout", min(max(int(1000 * patience), 1), 2**32 - 1))
        solver.from_string(script.text)
        began = time.monotonic()
        try:
            status = str(solver.check())
        except z3.Z3Exception:
            status = "unknown"
        if not self.budget.by_clock:
            statistics = solver.statistics()
            counted = "rlimit count" in list(statistics.keys())
            self._work -= _WORK_PER_QUERY + (statistics.get_key_value("rlimit count") if counted else 0)
            if time.monotonic() - began >= patience:
                self._work = 0
        if status != "unknown":
            self._settled[script.text] = status, _values(solver.model(), script) if status == "sat" else {}


def _values(model: Any, script: Script) -> dict[str, Number]:
    found = {declared.name(): declared for declared in model.decls()}
    return {
        name: _number(model[found[name]], term.dtype) if name in found else 0
        for name, term in script.constants.items()
        if term.op in ("at", "size", "index", "position")
    }


def _model(script: Script, values: dict[str, Number]) -> dict[Term, Number]:
    return {script.constants[name]: value for name, value in values.items()}


def _number(value: Any, dtype: DType) -> Number:
    if dtype is BOOL:
        return bool(z3.is_true(value))
    if dtype.is_float:
        return _float(value, dtype)
    if z3.is_algebraic_value(value):
        value = value.approx(20)
    if not (z3.is_bv_value(value) or z3.is_int_value(value) or z3.is_rational_value(value)):
        return 0
    text = value.as_string()
    exact = Fraction(text) if len(text) < 4_000 else Fraction(0)
    return wrap(int(exact), dtype) if dtype.is_integral else exact


def _float(value: Any, dtype: DType) -> float:
    if not z3.is_fp_value(value) or value.isNaN():
        return math.nan
    bits = int(z3.simplify(z3.fpToIEEEBV(value, value.ctx)).as_long())
    top, fraction = divmod(bits, 1 << dtype.precision - 1)
    negative, biased = divmod(top, 1 << dtype.bits - dtype.precision)
    scale = max(biased, 1) - dtype.max_exponent - dtype.precision + 1
    size = math.inf if value.isInf() else math.ldexp(fraction + (bool(biased) << dtype.precision - 1), scale)
    return -size if negative else size
