"""Sets of axes and permutations as unknown functions of a position, and questions to the solver about positions.

What is known of every position is stated only at the positions that a question mentions, so no query has a quantifier.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from rulewright.ir import sizes
from rulewright.ir.dtypes import BOOL, INTEGER
from rulewright.ir.sizes import Condition, as_term, both, either, eq, le, lt, negate
from rulewright.ir.term import Dim, Term, walk
from rulewright_verify.prove import logic
from rulewright_verify.prove.axes.moves import Move, between
from rulewright_verify.prove.logic import TooHardError
from rulewright_verify.prove.smtlib import write_script
from rulewright_verify.prove.solver import Answer, Solver

Predicate: TypeAlias = Callable[[Dim], Condition]
# A predicate is a claim about every position.
Claim: TypeAlias = "Condition | Predicate"
# Each outcome takes a query, and then proofs of its own.
_MAX_OUTCOMES = 200
# Seconds. The queries are linear and small, so one that takes longer will not end.
_EFFORT = 2.0


def implies(premise: Condition, conclusion: Condition) -> Condition:
    return either(negate(premise), conclusion)


def iff(a: Condition, b: Condition) -> Condition:
    return a == b or both(implies(a, b), implies(b, a))


class Unknowns:
    """`given` is what is known of ranks and positions."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        self.given: list[Claim] = []
        self._laws: dict[Term, Callable[[], Condition]] = {}

    def _applied(self, name: str, *args: Dim) -> Term:
        return logic.at(name, [*map(as_term, args)], INTEGER)

    def member(self, name: str, i: Dim) -> Condition:
        test = logic.at(f"#in {name}", [as_term(i)], BOOL)
        self._laws[test] = lambda: implies(test, le(0, i))
        return test

    def order(self, name: str, rank: Dim, law: Callable[[Dim, Dim], Condition] = lambda i, j: True) -> Move:
        """Some permutation of `rank` axes, in which `law` holds of each position and of where it goes."""

        def function(own: str, other: str, is_forward: bool) -> Callable[[Dim], Dim]:
            def image(i: Dim) -> Dim:
                if isinstance(i, Term) and i.op == "at" and i.name == other and i.args[0] is as_term(rank):
                    return int(i.args[1].value) if i.args[1].op == "literal" else i.args[1]
                j, inside = self._applied(own, rank, i), between(0, i, rank)
                self._laws[j] = lambda: both(
                    eq(self._applied(other, rank, j), i),
                    implies(inside, both(between(0, j, rank), law(i, j) if is_forward else law(j, i))),
                    either(inside, eq(j, i)),
                )
                return j

            return image

        return Move(function(f"#to {name}", f"#from {name}", True), function(f"#from {name}", f"#to {name}", False))

    def count(self, name: str, rank: Dim) -> Term:
        """How many of `rank` axes are in a set."""
        found = self._applied(f"#count {name}", rank)
        self._laws[found] = lambda: both(le(0, found), le(found, sizes.maximum(rank, 0)))
        return found

    def set_to_end(self, name: str, is_member: Predicate, rank: Dim) -> Move:
        """The axes of a set go to the end. That the others keep their order is not used."""
        kept = sizes.sub(rank, self.count(name, rank))
        return self.order(f"without {name}", rank, lambda i, j: iff(lt(j, kept), negate(is_member(i))))

    def _with_facts(self, question: Sequence[Condition]) -> list[Term]:
        plain = [claim for claim in self.given if not callable(claim)]
        found = [*map(as_term, [*question, *plain])]
        found += self._laws_for(found)
        spots = dict.fromkeys(node.args[-1] for node in walk(*found) if node.op == "at" and node.args)
        found += [as_term(claim(sizes.add(i, 0))) for claim in self.given if callable(claim) for i in spots]
        return [fact for fact in dict.fromkeys([*found, *self._laws_for(found)]) if fact is not logic.TRUE]

    def _laws_for(self, formulas: Sequence[Term]) -> list[Term]:
        return [as_term(self._laws[node]()) for node in walk(*formulas) if node in self._laws]

    def _ask(self, formulas: Sequence[Term], title: str) -> Answer:
        answer = self.solver.check(write_script(formulas), title, _EFFORT, "core")
        if answer.status == "unknown":
            raise TooHardError
        return answer

    def holds(self, claims: Iterable[Claim], title: str) -> bool:
        """Whether the claims follow from what is given."""
        anywhere, known = sizes.index("#any position"), set(self.given)
        goal = both(*(claim(anywhere) if callable(claim) else claim for claim in claims if claim not in known))
        return goal is True or self._ask(self._with_facts([negate(goal)]), title).status == "unsat"

    def outcomes(self, tests: Iterable[Condition], premise: Condition, title: str) -> list[set[Condition]]:
        """For each way in which the tests can come out, those that hold. Some ways may in fact be impossible."""
        open_tests = [test for test in dict.fromkeys(tests) if isinstance(test, Term)]
        flags = {test: logic.at(f"#test {at}", (), BOOL) for at, test in enumerate(open_tests)}
        formulas = self._with_facts([premise, *(logic.eq(flag, test) for test, flag in flags.items())])
        found: list[set[Condition]] = []
        while (answer := self._ask(formulas, title)).status == "sat":
            found.append({True, *(test for test, flag in flags.items() if answer.model[flag])})
            if not flags:
                break
            if len(found) > _MAX_OUTCOMES:
                raise TooHardError
            formulas.append(logic.or_(*(logic.not_(flag) if answer.model[flag] else flag for flag in flags.values())))
        return found
