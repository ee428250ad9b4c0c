"""Showing that some formulas have no model: normal forms, rounds of lemmas, and several ways to ask the solver."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from rulewright.ir.dtypes import BOOL, INTEGER, REAL
from rulewright.ir.term import Term, walk
from rulewright_verify.prove import logic
from rulewright_verify.prove.laws import BASIC_FUNCTIONS, Laws, cleared_denominators
from rulewright_verify.prove.lemmas import PAIRING, PLANS, Lemmas
from rulewright_verify.prove.logic import FALSE, Fresh, TooHardError, and_, conjuncts, ground_terms, operators
from rulewright_verify.prove.matching import is_rearranged
from rulewright_verify.prove.normal import JointNormalizer, Normalizer
from rulewright_verify.prove.products import Linearised, is_nonlinear
from rulewright_verify.prove.proof import BY_NORMAL_FORM
from rulewright_verify.prove.signs import signed_divisor, with_sign
from rulewright_verify.prove.smtlib import COSTLY_FLOAT, write_script
from rulewright_verify.prove.solver import Answer, Engine, Solver
from rulewright_verify.prove.words import Unbounded

# Lemmas call for further lemmas without end, and each round makes the query larger.
_ROUNDS = 4
# The least time, in seconds, for asking whether an operation on words can overflow.
_SIDE_QUERY = 0.05
# Seconds for a first try at products of integers.
_GLANCE = 0.01
# The solver knows nothing of these, so it is not asked before the normal form has been tried.
_NEEDS_NORMAL_FORM = frozenset({"fold", "pow", *BASIC_FUNCTIONS})
_DIVISIONS = frozenset({"floordiv", "mod", "tdiv", "tmod"})


def _is_false_on_sight(formula: Term) -> bool:
    """Whether a formula is false once each comparison of a term with itself is decided."""

    def decided(part: Term) -> Term:
        if part.dtype is BOOL and part.op in ("and", "or", "not"):
            return logic.remake(part, [decided(arg) for arg in part.args])
        return logic.remake(part, part.args) if part.op in ("eq", "same") else part

    return decided(formula) is FALSE


def _spelled_out(normal: Normalizer, formulas: Sequence[Term]) -> list[Term]:
    """The formulas with both sides of each outer comparison in normal form, but not yet compared."""

    def spelled(part: Term) -> Term:
        if part.dtype is BOOL and part.op in ("and", "or", "not"):
            return logic.node(part.op, [spelled(arg) for arg in part.args], BOOL)
        if part.op in ("eq", "same") and len({normal.term(arg) for arg in part.args}) == 1:
            return logic.node(part.op, [normal.term(arg) for arg in part.args], BOOL)
        return normal.term(part)

    return [spelled(formula) for formula in formulas]


class ContradictionSearch:
    """`effort` is the most solver time, in seconds, for one query. `steps` tells how each goal fell."""

    def __init__(self, solver: Solver, effort: float) -> None:
        self.solver, self.effort = solver, effort
        self.fresh = Fresh()
        self.normal = Normalizer(self.fresh, solver.charge)
        self._joint = JointNormalizer(self.fresh, solver.charge)
        self.steps: list[str] = []

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """Around an argument that may raise TooHardError: the steps and obligations of one that does are dropped."""
        steps, obligations = len(self.steps), len(self.solver.obligations)
        try:
            yield
        except TooHardError:
            del self.steps[steps:], self.solver.obligations[obligations:]
            raise

    def is_trivial(self, formulas: Sequence[Term], title: str) -> bool:
        """Whether the normal form alone is a contradiction."""
        for normal in (self.normal, self._joint):
            with suppress(TooHardError):
                if (normal is self.normal or self.normal.folds.parted) and normal.term(and_(*formulas)) is FALSE:
                    self.solver.record(write_script(_spelled_out(normal, formulas)), title + BY_NORMAL_FORM)
                    self.steps.append(f"{title}: by the normal form")
                    return True
        return False

    def is_impossible(self, formulas: Sequence[Term], title: str) -> bool:
        """Whether the formulas are proved to have no model."""
        return self.contradict(formulas, title).status == "unsat"

    def contradict(self, formulas: Sequence[Term], title: str, signed: tuple[Term, ...] = ()) -> Answer:
        """`unsat` is a proof. Any other answer carries the latest model, if there was one.

        `signed` are the divisors whose signs the formulas have fixed.
        """
        self.solver.check_time()
        divisor = None if "fold" in operators(and_(*formulas)) else signed_divisor(formulas, signed)
        if divisor is None:
            return self._contradict(formulas, title)
        for sign, word in ((1, "positive"), (-1, "negative"), (0, "zero")):
            case = f"{title}, where divisor {len(signed) + 1} is {word}"
            answer = self.contradict(with_sign(formulas, divisor, sign), case, (*signed, divisor))
            if answer.status != "unsat":
                break
        return self._contradict(formulas, title) if answer.status == "unknown" and not signed else answer

    def _contradict(self, formulas: Sequence[Term], title: str) -> Answer:
        whole = and_(*formulas)
        is_plain = operators(whole).isdisjoint(_NEEDS_NORMAL_FORM)
        has_words = any(term.dtype.is_word for term in ground_terms([whole]))
        normal_form_first = _is_false_on_sight(whole) or has_words or not is_plain or "mul" in operators(whole)
        if normal_form_first and self.is_trivial(formulas, title):
            return Answer("unsat")
        latest = Answer("unknown")
        for method, facts in self._attempts(conjuncts(whole), is_plain):
            with suppress(TooHardError):
                answer = self._decide(facts, title)
                if answer.status == "unsat":
                    self.steps.append(f"{title}: by {method}")
                if answer.status == "unsat" or answer.exact:
                    return answer
                latest = answer if answer.status == "sat" else latest
        return latest

    def _attempts(self, formulas: list[Term], is_plain: bool) -> Iterator[tuple[str, list[Term]]]:
        if is_plain:
            yield "the solver", formulas
        with suppress(TooHardError):
            tidy = conjuncts(self.normal.term(and_(*formulas)))
            if cleared := list(cleared_denominators(self.normal, tidy)):
                yield "the solver, with denominators cleared", [*tidy, *cleared]
            if "fold" not in operators(and_(*tidy)):
                yield "the solver, on the normal form", tidy
            else:
                yield "the solver, with each sum or extreme as an unknown", tidy
                yield from self._with_lemmas(formulas)
        if not is_plain:
            yield "the solver, with what both sides share as unknowns", formulas

    def _with_lemmas(self, formulas: list[Term]) -> Iterator[tuple[str, list[Term]]]:
        has_totals = any(t.op == "fold" and t.name in ("sum", "prod") for t in walk(*formulas))
        plans = list(PLANS if has_totals else PLANS[:1])
        if any(t.op == "fold" and is_rearranged(t) for t in ground_terms([self.normal.term(and_(*formulas))])):
            plans.insert(0, PAIRING)
        growing = [Lemmas(self.normal, formulas, plan) for plan in plans]
        for count in range(1, _ROUNDS + 1):
            for lemmas in list(growing):
                self.solver.check_time()
                try:
                    grew = lemmas.grow()
                except TooHardError:
                    grew = False
                if not grew:
                    growing.remove(lemmas)
                    continue
                how = f", {lemmas.plan.name}" if has_totals else ""
                yield f"the solver, after round {count} of lemmas on witnesses and instances{how}", lemmas.facts

    def _decide(self, formulas: list[Term], title: str) -> Answer:
        facts = [*formulas]
        title += BY_NORMAL_FORM if and_(*facts) is FALSE else ""
        with suppress(TooHardError):
            facts += Laws(self.normal).instances(formulas)
        for script_of, coarse, engine in self._encodings(facts, title):
            if engine == "core" and any(map(is_nonlinear, ground_terms(script_of))):
                with suppress(TooHardError):
                    if (answer := self._with_products(script_of, title)).status != "unknown":
                        return answer
            answer = self.solver.check(write_script(script_of, coarse), title, self.effort, engine)
            if answer.status == "unsat" or (answer.status == "sat" and not coarse):
                return answer
        return Answer("unknown")

    def _with_products(self, facts: list[Term], title: str) -> Answer:
        """The solver settles products of integers at once or hardly ever, so after a glance they are made linear."""
        glance = self.solver.check(write_script(facts), title, _GLANCE, "core")
        if glance.status != "unknown":
            return glance
        script = write_script(Linearised(self.fresh, self.solver.charge).translate(facts))
        linear = self.solver.check(script, f"{title}, with unknowns for products", 4 * self.effort, "core")
        # A model of the linear script need not be one of the facts.
        return linear if linear.status == "unsat" else glance

    def _encodings(self, facts: list[Term], title: str) -> Iterator[tuple[list[Term], bool, Engine]]:
        terms = ground_terms(facts)
        words = {term.op for term in terms if term.dtype.is_word}
        if any(term.dtype.is_float for term in terms):
            if any(term.dtype.is_float and term.op in COSTLY_FLOAT for term in terms):
                yield facts, True, "tactics"
            yield facts, False, "tactics"
        elif words:
            is_wide = any(term.dtype.bits > 8 for term in terms)
            integers_first = is_wide and not words.isdisjoint(_DIVISIONS)
            yield from self._over_integers(facts, title) if integers_first else ()
            yield facts, False, "tactics"
            yield from () if integers_first else self._over_integers(facts, title)
        else:
            yield facts, False, "core"
            if {REAL, INTEGER} <= {term.dtype for term in terms}:
                yield facts, True, "tactics"
            yield facts, False, "tactics"

    def _over_integers(self, facts: list[Term], title: str) -> Iterator[tuple[list[Term], bool, Engine]]:
        def impossible(formulas: list[Term]) -> bool:
            seconds = max(_SIDE_QUERY, self.effort / 8)
            return self.solver.check(write_script(formulas), f"{title}: no overflow", seconds, "core").status == "unsat"

        try:
            unbounded = Unbounded(self.fresh, impossible).translate(conjuncts(and_(*facts)))
        except TooHardError:
            return
        yield unbounded, False, "core"
        yield unbounded, False, "tactics"
