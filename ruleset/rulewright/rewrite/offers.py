"""Rules as the rewriter takes them, wherever they came from."""

from __future__ import annotations

from collections.abc import Callable, Collection
from copy import copy
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from rulewright.errors import RulewrightError, nearest
from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term
from rulewright.ops import OPS
from rulewright.rewrite.choices import Guess, Guesser, needs_offsets_early
from rulewright.rewrite.match import Forms
from rulewright.rewrite.sketch import Sketch
from rulewright.rewrite.use import Use
from rulewright.rules.instances import instance_of
from rulewright.rules.policy import in_type
from rulewright.rules.rule import Rule

if TYPE_CHECKING:
    from rulewright.rules.lock import Direction

# The rules that models get besides the defaults. All are more careful of accuracy than those that the caller picks.
FOR_MODELS = ("nn",)
DEFAULTS = ("algebra", "inverses", "factors", "mined")
# The ruleset whose rules only the search among products applies.
SEARCH_STEPS = "factors"


def own_name(ruleset: str, is_shipped: bool) -> str:
    """The name by which a ruleset gets the treatment above. Of a user's, only an edited `algebra` does."""
    return ruleset if is_shipped or ruleset == "algebra" else ""


@dataclass(frozen=True)
class PythonRule:
    """A rule written in Python. Nothing proves it, so it runs only with `unproved=True`.

    It is tried on nodes whose operator is in `ops` (on all, if that is empty) and that pass `condition`. `body`
    returns a replacement of the same shape and type, or None. Each step that it makes reports `effect`.
    """

    name: str
    ops: Collection[str]
    body: Callable[[Term], Term | None]
    _: KW_ONLY
    condition: Callable[[Term], bool] | None = None
    effect: str = "updated"

    def __post_init__(self) -> None:
        object.__setattr__(self, "ops", (self.ops,) if isinstance(self.ops, str) else tuple(self.ops))
        for op in self.ops:
            if op not in OPS:
                problem = f"the rule `{self.name}` targets `{op}`, which is not an operator"
                raise RulewrightError(problem, nearest(op, OPS, "use a name such as `add` or `matmul`"))


class Directed(NamedTuple):
    rule: Rule
    evidence: Direction | None
    reversible: bool


class Offer:
    """One direction of a rule, parsed and typed only when a node calls for it.

    A `keen` rule is applied even where it neither gains nor loses: the caller picked it, and it has a direction.
    """

    def __init__(self, name: str, ruleset: str, sketch: Sketch, read: Callable[[], Directed], keen: bool) -> None:
        self.name, self.ruleset, self.sketch, self.keen = name, ruleset, sketch, keen
        self._read = read
        self._uses: dict[tuple[DType, frozenset[str]], Use | None] = {}
        self._guessers: dict[frozenset[str], Guesser] = {}
        self._instances: dict[Guess, Offer | None] = {}

    @cached_property
    def directed(self) -> Directed:
        return self._read()

    def instances(self, subject: Term, commuted: frozenset[str], forms: Forms, root: Forms) -> list[Offer]:
        """The ordinary rules of a family that could match `subject`."""
        if commuted not in self._guessers:
            self._guessers[commuted] = Guesser(self.directed.rule, commuted)
        guesses = self._guessers[commuted].guesses(subject, forms, root)
        self._instances.update({guess: self._instance(guess) for guess in guesses if guess not in self._instances})
        return [instance for guess in guesses if (instance := self._instances[guess])]

    def _instance(self, guess: Guess) -> Offer | None:
        rule = instance_of(self.directed.rule, guess.choice)
        if rule is None or rule.right.flaw or needs_offsets_early(rule):
            return None
        # A copy keeps all that a subclass says of where the rule may be used.
        instance = copy(self)
        instance.directed, instance._uses = self.directed._replace(rule=rule), {}
        return instance

    def use(self, dtype: DType, commuted: frozenset[str]) -> Use | None:
        if (dtype, commuted) not in self._uses:
            rule, evidence, reversible = self.directed
            typed = None if rule.is_schema else in_type(rule, dtype)
            usable = typed is not None and not typed.left.flaw and typed.left.dtype is typed.right.dtype
            self._uses[dtype, commuted] = (
                Use(rule, evidence, typed, dtype, reversible=reversible, commuted=commuted)
                if typed and usable
                else None
            )
        return self._uses[dtype, commuted]
