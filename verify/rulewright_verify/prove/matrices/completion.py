"""Turning equations into rewrite rules on words, and resolving their overlaps: Buchberger's method without commuting.

It need not end, so it runs for a given number of overlaps at a time, the lightest first.
"""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Callable
from itertools import count

from rulewright_verify.prove.matrices.certificates import Checker, Equation, Step
from rulewright_verify.prove.matrices.ratios import ONE, ZERO, Ratio, Scalar
from rulewright_verify.prove.matrices.words import Poly

# No overlap of more letters than this is resolved. The identities that were tried need at most 10.
_LONGEST = 14


class Basis:
    """Each rule is an equation whose greatest word has the coefficient 1. `charge` is told of the work that is done.

    An equation whose greatest word has a coefficient that may be zero is `parked`.
    """

    def __init__(self, checker: Checker, charge: Callable[[int], None]) -> None:
        self.checker, self.charge = checker, charge
        self.key, self.scalars = checker.letters.key, checker.scalars
        self.rules: dict[str, Equation] = {}
        self.parked: list[Equation] = []
        self.version = 0
        self._waiting: deque[Equation] = deque()
        self._overlaps: list[tuple[int, int, str, str, int]] = []
        self._numbers = count()
        self._matches: dict[str, tuple[int, str] | None] = {}
        self._normal: dict[Poly, Poly] = {}
        self._longest = 0
        self._solved = len(self.scalars.solved)

    @property
    def is_complete(self) -> bool:
        return not self._overlaps

    def fork(self) -> Basis:
        """A basis for further assumptions, which resolves only the overlaps that they bring."""
        self._settle()
        other = Basis(self.checker, self.charge)
        other.rules, other._longest = dict(self.rules), self._longest
        return other

    def assume(self, zero: Poly) -> None:
        self._waiting.append(Equation(zero))

    def normal(self, poly: Poly) -> Poly:
        """An equal polynomial to which no rule applies. The checker has confirmed that it is equal."""
        self._settle()
        if poly not in self._normal:
            rest, steps = self._reduced(poly)
            self.checker.confirm(poly - rest, steps)
            self._normal[poly] = rest
        return self._normal[poly]

    def blocking(self) -> list[Scalar]:
        """The coefficients that keep equations parked."""
        self._settle()
        return [each.zero.terms[max(each.zero.terms, key=self.key)] for each in self.parked]

    def unpark(self) -> None:
        self._waiting += self.parked
        self.parked = []

    def complete(self, budget: int, until: Callable[[], bool] = lambda: False) -> None:
        self._settle()
        while self._overlaps and budget > 0:
            _, _, first, second, shared = heapq.heappop(self._overlaps)
            word = first + second[shared:]
            # An overlap with a rule's word strictly inside it follows from two smaller ones.
            if first not in self.rules or second not in self.rules or self._match(word[1:-1]):
                continue
            budget, before = budget - 1, self.version
            steps = (
                Step(ONE, "", self.rules[first], second[shared:]),
                Step(-ONE, first[:-shared], self.rules[second], ""),
            )
            self._waiting.append(self.checker.combined(*self.checker.letters.poly(word).shape, steps))
            self._settle()
            if self.version != before and until():
                return

    def _settle(self) -> None:
        while self._waiting or self._solved != len(self.scalars.solved):
            if self._solved != len(self.scalars.solved):
                self._update_coefficients()
            else:
                self._insert(self._waiting.popleft())

    def _update_coefficients(self) -> None:
        self._solved, self._normal = len(self.scalars.solved), {}
        for word, rule in self.rules.items():
            if any(isinstance(scale, Ratio) for scale in rule.zero.terms.values()):
                self.rules[word] = self.checker.combined(*rule.zero.shape, [Step(ONE, "", rule, "")])

    def _insert(self, equation: Equation) -> None:
        rest, steps = self._reduced(equation.zero)
        if not rest:
            return
        word = max(rest.terms, key=self.key)
        scale = self.scalars.reciprocal(rest.terms[word]) if word else None
        factor = ONE if scale is None else scale
        steps = [Step(factor, "", equation, ""), *(step._replace(scale=-step.scale * factor) for step in steps)]
        derived = self.checker.combined(rest.rows, rest.columns, steps)
        if scale is not None:
            self._add_rule(word, derived)
        elif not derived.zero.terms.keys() - {""} and self.scalars.oracle.is_positive(rest.rows):
            self.scalars.equate(derived.zero.terms.get("", ZERO), ZERO)
        elif word:
            self.parked.append(derived)

    def _add_rule(self, word: str, rule: Equation) -> None:
        self._waiting += [self.rules.pop(other) for other in list(self.rules) if word in other]
        self.rules[word] = rule
        self._matches, self._normal, self._longest = {}, {}, max(self._longest, len(word))
        self.version += 1
        self.charge(len(self.rules) // 16)
        for other in self.rules:
            for first, second in dict.fromkeys([(word, other), (other, word)]):
                at = first.find(second[0], 1)
                while at > 0:
                    if second.startswith(first[at:]) and at + len(second) <= _LONGEST:
                        weight = self.key(first[:at] + second)[0]
                        heapq.heappush(self._overlaps, (weight, next(self._numbers), first, second, len(first) - at))
                    at = first.find(second[0], at + 1)

    def _match(self, word: str) -> tuple[int, str] | None:
        if word not in self._matches:
            spans = ((at, word[at : at + n]) for n in range(1, self._longest + 1) for at in range(len(word) - n + 1))
            self._matches[word] = next((span for span in spans if span[1] in self.rules), None)
        return self._matches[word]

    def _reduced(self, poly: Poly) -> tuple[Poly, list[Step]]:
        """What is left of a polynomial, and the steps that add up to the difference."""
        terms: dict[str, Scalar] = poly.map(self.scalars.current).terms
        rest, steps = {}, []
        while terms:
            word = max(terms, key=self.key)
            scale = terms.pop(word)
            if not scale or not (match := self._match(word)):
                rest[word] = scale
                continue
            at, found = match
            step = Step(scale, word[:at], self.rules[found], word[at + len(found) :])
            steps.append(step)
            for other, coefficient in step.equation.zero.terms.items():
                if other != found:
                    product = step.before + other + step.after
                    terms[product] = terms.get(product, ZERO) - scale * coefficient
            self.charge(1 + len(terms) // 16)
        return Poly(poly.rows, poly.columns, rest), steps
