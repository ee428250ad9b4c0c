"""The rewriter: rules, a numerics policy and phases, applied to a program."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial

from rulewright.errors import RulewrightError, nearest
from rulewright.ir.term import Term
from rulewright.ops.build import replace_nodes
from rulewright.rewrite.accuracy import Safeguard
from rulewright.rewrite.driver import Driver, Phase, as_names, collector_paused
from rulewright.rewrite.factoring import count_choleskys
from rulewright.rewrite.facts import Facts
from rulewright.rewrite.graph import arrays, count_uses
from rulewright.rewrite.library import Source, offers
from rulewright.rewrite.offers import DEFAULTS, Offer, PythonRule
from rulewright.rewrite.result import Result
from rulewright.rewrite.run import FOLDING
from rulewright.rewrite.sizing import unify
from rulewright.rules.parse import parse_expression
from rulewright.rules.policy import Policy
from rulewright.rules.rule import Expression


class Rewriter:
    """Applies rules to programs. One may be used many times, and from several threads.

    `rules` is one source or several: names of shipped rulesets, paths, loaded rulesets and PythonRules. Earlier rules
    take precedence, except that those named in `prefer` come first; those in `disable` are switched off. With
    `cost=False` a rule is applied wherever it may be, whether or not it pays.
    """

    def __init__(
        self,
        rules: Source | Iterable[Source] | None = None,
        *,
        exact: bool = False,
        risky: bool = False,
        unproved: bool = False,
        phases: Sequence[Phase] | None = None,
        prefer: Sequence[str] = (),
        disable: Sequence[str] = (),
        cost: bool = True,
    ) -> None:
        rules = DEFAULTS if rules is None else rules
        sources = rules if isinstance(rules, Iterable) and not isinstance(rules, str) else [rules]
        loaded = [rule for source in sources for rule in offers(source, unproved)]
        off = _select(loaded, [name for name in as_names(disable) if name != FOLDING])
        ordered = [rule for rule in dict.fromkeys([*_select(loaded, as_names(prefer)), *loaded]) if rule not in off]
        phases = None if phases is None else list(phases)
        narrowed = {}
        for phase in phases or ():
            if not isinstance(phase, Phase):
                raise RulewrightError(f"{phase!r} is not a phase", 'write it as in `Phase("saturate")`')
            if phase.rules is not None:
                chosen = _select(loaded, phase.rules)
                narrowed[phase.rules] = [rule for rule in ordered if rule in chosen]
        policy = Policy(exact=exact, risky=risky, unproved=unproved)
        folding = FOLDING not in as_names(disable)
        self._driver = Driver(ordered, policy, phases=phases, narrowed=narrowed, priced=cost, folding=folding)
        self._ends_stable = phases is None or (bool(phases) and phases[-1].strategy == "fixed-point")

    def rewrite(
        self,
        roots: Sequence[Term],
        facts: Facts | None = None,
        *,
        _safeguard: Safeguard = Safeguard.NONE,
        _hopeful: bool = False,
    ) -> Result:
        """The roots rewritten together, so that what they share is computed once."""
        if not isinstance(roots, Sequence) or not all(isinstance(root, Term) for root in roots):
            raise RulewrightError("`rewrite` takes a list of terms", "write `rewrite([parse_expression(text).term])`")
        with collector_paused():
            return self._rewrite(roots, facts, _safeguard, _hopeful)

    def _rewrite(self, roots: Sequence[Term], facts: Facts | None, safeguard: Safeguard, hopeful: bool) -> Result:
        nodes = count_uses(roots, arrays)
        for root in roots:
            if root.flaw:
                raise RulewrightError(f"the program is ill-formed: {root.flaw}", "check the shapes")
        start, known = list(roots), facts or Facts()
        originals: dict[Term, Term] = {}
        if any(isinstance(dim, Term) for node in nodes if not node.args for dim in node.shape):
            start, known, originals = unify(start, known)
        run = self._driver.start(known, safeguard)
        run.hopeful = hopeful
        run.counted = None if run.cost.storage.any else (list(roots), nodes)
        current = self._driver.drive(run, start, list(nodes))
        if run.witnesses and count_choleskys(current) < run.witnesses:
            # A factor was pruned, perhaps by what it alone would have shown, as in `minimum(trace(inv(S)), 0)`.
            return self._rewrite(roots, facts, safeguard, hopeful=False)
        applied = {(step.rule, step.before) for step in run.steps} if run.declined else set()
        declined = [item for key, item in run.declined.items() if key not in applied]
        natural_end = "fixed point" if self._ends_stable else "every phase has run"
        stopped = "; ".join(dict.fromkeys(run.limits_met)) or natural_end
        costs = partial(run.cost.total, start), partial(run.cost.total, current)
        return Result(replace_nodes(current, originals), run.steps, declined, stopped, costs)


def driver_of(rewriter: Rewriter) -> Driver:
    """For the front ends that work on another engine's graph."""
    return rewriter._driver


def simplify(
    expression: str | Expression,
    rules: Source | Iterable[Source] | None = None,
    *,
    exact: bool = False,
    risky: bool = False,
    unproved: bool = False,
) -> Expression:
    """An expression of the rule language, rewritten. Its `if` clause states facts. `Rewriter` gives the steps too."""
    given = expression if isinstance(expression, Expression) else parse_expression(expression)
    rewriter = Rewriter(rules, exact=exact, risky=risky, unproved=unproved)
    return Expression(rewriter.rewrite([given.term], Facts(guard=given.guard)).roots[0], given.guard, given.domain)


def _select(rules: Sequence[Offer | PythonRule], names: Sequence[str]) -> dict[Offer | PythonRule, None]:
    """The rules that these names pick, in the order of the names."""
    chosen: dict[Offer | PythonRule, None] = {}
    for name in names:
        found = [r for r in rules if name in (r.name, getattr(r, "ruleset", None)) or fnmatchcase(r.name, name)]
        if not found:
            remedy = nearest(name, {rule.name for rule in rules}, "`rulewright list NAME` shows the rules of a ruleset")
            raise RulewrightError(f"there is no rule or ruleset named `{name}`", remedy)
        chosen.update(dict.fromkeys(found))
    return chosen
