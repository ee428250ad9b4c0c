"""Sweeps that apply, at each node, the first rule that pays."""

from __future__ import annotations

from collections.abc import Sequence

from rulewright.errors import RulewrightError
from rulewright.ir.term import Term
from rulewright.rewrite.accuracy import has_complement
from rulewright.rewrite.fold import UNIFORM_OPS, fold
from rulewright.rewrite.graph import ELEMENTWISE, with_args
from rulewright.rewrite.index import Candidate, Index
from rulewright.rewrite.offers import PythonRule
from rulewright.rewrite.ranges import Range
from rulewright.rewrite.result import Step, duration
from rulewright.rewrite.run import FOLDING, Run
from rulewright.rewrite.watch import FREE, LAYOUT, OPERAND, ROUNDING

# How far below a node to look for work that a rewrite makes needless.
_LOOKAHEAD = 64
# Costs that differ by less than this share are equal, but for the rounding of their sums.
_TIE = 1e-6
# A rewrite that would cut a cost this many times, were nothing shared, is worth a hopeful sweep.
_LARGE_GAIN = 3
_PLAIN = ELEMENTWISE - {"where", "clip", "cast"}


class Sweep:
    """One pass over a program, of at most `budget` steps.

    `uses` counts the consumers of each live node, so that a rewrite is credited only with the work that it really
    removes. A `hopeful` sweep ignores sharing, and so finds gains that need every consumer to change.
    """

    def __init__(self, run: Run, index: Index, roots: Sequence[Term], budget: int, hopeful: bool = False) -> None:
        self.run, self.index, self.roots, self.budget, self.hopeful = run, index, roots, budget, hopeful
        self.uses = run.uses(roots)
        self.levels = run.watch.levels(roots, self.uses)
        # Whether a large gain was declined only because other nodes need what it would remove.
        self.contested = False
        self._shared: dict[Term, int] = {}
        self._stable: set[Term] = set()
        self._normal: list[dict[Term, Term]] = [{} for _ in range(OPERAND + 1)]
        self._replaced: set[Term] = set()
        self._last_rank = -1
        self._shallow = {op for op in _PLAIN if not index.looks_deep(op)}
        self._seen: dict[tuple[object, ...], tuple[list[Candidate], Range]] = {}

    def bottom_up(self, strategy: str) -> list[Term]:
        """Operands first. At each node: rules to a fixed point, each rule in turn, or only the first that applies."""
        operands, rebuild, uses, levels = self.run.cost.operands, self.run.cost.rebuild, self.uses, self.levels
        at_node = {"fixed-point": self._settle, "bottom-up": self._in_turn, "first-match": self._once}[strategy]
        changed: dict[Term, Term] = {}
        for node in list(uses):
            term, level = node, levels.get(node, FREE) if levels else FREE
            if changed:
                old = node.args if node.op in _PLAIN else operands(node)
                new = tuple(map(changed.get, old, old))
                if new != old:
                    term = with_args(node, new) if node.op in _PLAIN else rebuild(node, new)
                    uses[term] = uses.get(term, 0) + uses.pop(node, 1)
            term = at_node(term, level)
            if term is not node:
                changed[node] = term
                if level > levels.get(term, FREE):
                    levels[term] = level
        return [changed.get(root, root) for root in self.roots]

    def top_down(self) -> list[Term]:
        """Consumers first, so a rule sees what the one above it has just made."""
        cost = self.run.cost
        turned: dict[tuple[Term, int], Term] = {}
        done: dict[tuple[Term, int], Term] = {}
        starts = [self._watched(root, FREE) for root in self.roots]
        stack = starts[::-1]
        while stack:
            node, level = top = stack[-1]
            if top not in turned:
                turned[top] = self._in_turn(node, level)
            below = [
                self._watched(arg, max(level, self.run.watch.demand(turned[top]))) for arg in cost.operands(turned[top])
            ]
            if waiting := [item for item in below if item not in turned]:
                stack += waiting[:1]
            elif stack.pop() not in done:
                new = [done.get(item, item[0]) for item in below]
                done[top] = cost.rebuild(turned[top], new) if new else turned[top]
        return [done[start] for start in starts]

    def at(self, node: Term) -> Term:
        """What the first rule that pays makes of one node of the program, or else the node itself."""
        return self._once(*self._watched(node, FREE))

    def freed(self) -> bool:
        """Whether a node that stood in the way of a rewrite has since lost a consumer."""
        return any(0 < self.uses.get(node, 0) < count for node, count in self._shared.items())

    def _watched(self, term: Term, level: int) -> tuple[Term, int]:
        return term, max(level, self.levels.get(term, FREE))

    def _once(self, term: Term, level: int) -> Term:
        return self._step(term, level) or term

    def _in_turn(self, term: Term, level: int) -> Term:
        after = -1
        while result := self._step(term, level, after):
            term, after = result, max(after, self._last_rank)
        return term

    def _settle(self, term: Term, level: int) -> Term:
        """The fixed point of a node whose operands have reached theirs."""
        stable, normal = self._stable, self._normal[level]
        if term in stable or term in normal:
            return normal.get(term, term)
        first = self._step(term, level)
        if first is None:
            stable.add(term)
            return term
        if first in stable:
            normal[term] = first
            return first
        return self._settle_deeply(term, first, level)

    def _settle_deeply(self, term: Term, first: Term, level: int) -> Term:
        """A node that is met again while it is being rewritten stays as it is, which breaks every cycle."""
        cost, stable, normal = self.run.cost, self._stable, self._normal[level]
        becomes, active = {term: first}, {term}
        stack = [term, first]
        while stack:
            node = stack[-1]
            if node in becomes:
                normal[node] = normal.get(becomes[node], becomes[node])
            elif node not in stable and node not in normal:
                active.add(node)
                # What a new test for NaN reads is left to a later sweep, which will know that it is watched.
                old = cost.operands(node) if self.run.watch.demand(node) <= level else ()
                waiting = next((a for a in old if a not in stable and a not in normal and a not in active), None)
                if waiting is not None:
                    stack.append(waiting)
                    continue
                new = tuple(normal.get(arg, arg) for arg in old)
                result = self._step(node, level) if new == old else self._moved(node, cost.rebuild(node, new))
                if result is None:
                    stable.add(node)
                else:
                    becomes[node] = result
                    if result not in active:
                        stack.append(result)
                    continue
            active.discard(stack.pop())
        stable.add(normal[term])
        return normal[term]

    def _moved(self, old: Term, new: Term) -> Term:
        self.uses[new] = self.uses.get(new, 0) + self.uses.pop(old, 1)
        return new

    def _step(self, term: Term, level: int, after: int = -1) -> Term | None:
        """Apply the first rule that pays, of those that come after a place in the order."""
        run = self.run
        if self.budget <= 0:
            return None
        if term.args and (term.args[0].op in UNIFORM_OPS or term.op in UNIFORM_OPS) and run.folding:
            folded = term if level >= LAYOUT and term.shape else fold(term, run.exact or level >= ROUNDING)
            if folded is not term:
                return self._commit(Step(FOLDING, term, folded, True, "removed"), -1)
        candidates = self._candidates(term)
        if not candidates and not self.index.python:
            return None
        python = self.index.python and [item for item in self.index.python if item[0] > after]
        for candidate in candidates:
            while python and python[0][0] < candidate.rank:
                if result := self._call(*python.pop(0), term, level):
                    return result
            if candidate.rank > after and (result := self._try(candidate, term, level)):
                return result
        return next(filter(None, (self._call(*item, term, level) for item in python)), None) if python else None

    def _candidates(self, term: Term) -> list[Candidate]:
        """The index's answer. For an elementwise node, that and its range follow from one look at its operands."""
        analysis = self.run.analysis
        if term.op not in self._shallow or term in analysis.stated:
            return self.index.candidates(term, analysis)
        a, b, ranges = term.args[0], term.args[-1], analysis.ranges
        first, last = ranges.get(a) or analysis.of(a), ranges.get(b) or analysis.of(b)
        key = (term.op, a.dtype, a is b, a.op, len(a.shape), id(first), b.op, len(b.shape), id(last))
        known = self._seen.get(key)
        if known is None:
            known = self._seen[key] = self.index.candidates(term, analysis), analysis.of(term)
        # The key holds ranges by identity, so none may ever be dropped.
        ranges.setdefault(term, known[1])
        return known[0]

    def _try(self, candidate: Candidate, term: Term, level: int) -> Term | None:
        use = candidate.use
        for registers in use.pattern.matches(term):
            found = self.run.justify(candidate, registers, level)
            if found and found[1] is not term and (use.prunes or self._pays(candidate, term, found[1])):
                effect = "removed" if use.prunes else "updated"
                return self._commit(Step(candidate.name, term, found[1], candidate.proved, effect), candidate.rank)
        return None

    def _call(self, rank: int, rule: PythonRule, term: Term, level: int) -> Term | None:
        if (rule.ops and term.op not in rule.ops) or (rule.condition and not rule.condition(term)):
            return None
        if level > ROUNDING or (self.run.exact and any(node.dtype.is_float for node in (term, *term.args))):
            self.run.decline(rule.name, term, "it has no proof, and here the very bits matter")
            return None
        result = rule.body(term)
        if result is None or result is term:
            return None
        if not isinstance(result, Term) or result.flaw or (result.dtype, result.shape) != (term.dtype, term.shape):
            problem = f"the rule `{rule.name}` did not return a term of the same shape and type"
            raise RulewrightError(problem, "return one that is, or None")
        return self._commit(Step(rule.name, term, result, False, rule.effect), rank)

    def _commit(self, step: Step, rank: int) -> Term:
        self.run.steps.append(step)
        self.budget -= 1
        self._last_rank = rank
        self._replaced.add(step.before)
        uses, operands = self.uses, self.run.cost.operands
        consumers = uses.pop(step.before, 1)
        for arg in operands(step.before):
            if arg in uses:
                uses[arg] -= 1
        born = [] if step.after in uses else [step.after]
        uses[step.after] = uses.get(step.after, 0) + consumers
        for node in born:
            for arg in operands(node):
                if arg not in uses:
                    born.append(arg)
                uses[arg] = uses.get(arg, 0) + 1
        self._release(step.before)
        return step.after

    def _release(self, replaced: Term) -> None:
        """Forget the nodes that nothing uses any more, each once."""
        uses, operands = self.uses, self.run.cost.operands
        dead = list(operands(replaced))
        while dead:
            node = dead.pop()
            if uses.get(node) == 0:
                del uses[node]
                for arg in operands(node):
                    if arg in uses:
                        uses[arg] -= 1
                        dead.append(arg)

    def _pays(self, candidate: Candidate, old: Term, new: Term) -> bool:
        run = self.run
        if not run.priced:
            return new not in self._replaced
        if self.hopeful and has_complement(old):
            # Multiplying it out reads the other factor twice, so in a loop the program would double at each turn.
            return False
        added, needed = self._added(old, new)
        saved = self._saved(old, needed, added, not self.hopeful)
        if saved > added * (1 + _TIE):
            return True
        if saved >= added * (1 - _TIE):
            return candidate.keen and not candidate.use.shuffles and new not in self._replaced
        unshared = saved if self.hopeful else self._saved(old, needed, _LARGE_GAIN * added, False)
        shared = unshared > added * (1 + _TIE)
        if shared:
            self.contested |= unshared > _LARGE_GAIN * added
            self._shared.update((arg, self.uses[arg]) for arg in run.cost.operands(old) if arg in self.uses)
        if run.listening:
            why = f"it would cost {duration(added)} in place of {duration(saved)}"
            run.decline(candidate.name, old, why + ", since other nodes need what it removes" * shared)
        return False

    def _added(self, old: Term, new: Term) -> tuple[float, set[Term]]:
        """The cost of the nodes that `new` brings in, and every node that it touches."""
        cost, added = self.run.cost, 0.0
        needed, pending = {new}, [new]
        for node in pending:
            if not self.uses.get(node):
                added += cost.price(node)
                fresh = [arg for arg in dict.fromkeys(cost.operands(node)) if arg not in needed]
                needed.update(fresh)
                pending += fresh
        return added, needed

    def _saved(self, old: Term, needed: set[Term], enough: float, sharing: bool) -> float:
        """The cost of the nodes that would die with `old`, counted until it is plainly more than `enough`."""
        cost, saved = self.run.cost, 0.0
        lost: dict[Term, int] = {}
        dying = [] if old in needed else [old]
        for node in dying:
            saved += cost.price(node)
            if saved > 2 * enough or len(dying) > _LOOKAHEAD:
                break
            for arg in cost.operands(node):
                lost[arg] = lost.get(arg, 0) + 1
                if arg not in needed and lost[arg] == (self.uses.get(arg, 1) if sharing else 1):
                    dying.append(arg)
        return saved
