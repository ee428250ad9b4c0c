"""From every rank to a few fixed ones.

When a rule treats all the leading axes alike, two things decide it. The shapes agree if they agree on one symbolic
axis. The values do not change when axes are reordered, or merged where the same variables vary along them; so one
instance, with an axis for each set of variables that can vary together, stands for all ranks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations

from rulewright.ir import shapes, sizes
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Shape, Term, walk
from rulewright.ops import OPS
from rulewright.ops.build import apply, inline, substitute, transform, var
from rulewright.ops.expand import expand
from rulewright.ops.traits import is_elementwise, values_read
from rulewright.rules.rule import tested
from rulewright_verify.prove import logic
from rulewright_verify.prove.batches import Batch, Batches, NeedsAxisError, RankTooHighError, runs_of
from rulewright_verify.prove.contradiction import ContradictionSearch
from rulewright_verify.prove.logic import FALSE, ONE, TRUE, ZERO, TooHardError, and_, eq, le, lt, ne, not_, or_, where
from rulewright_verify.prove.lowering import Lowering
from rulewright_verify.prove.problem import Problem, is_about_sizes

_MAX_RUNS, _MAX_CASES = 5, 1_000
_LEADING = "the shapes agree on any leading axis"


def with_runs(problem: Problem, axes: Mapping[Term, Shape]) -> Problem:
    """The problem with these axes in place of these runs."""

    def changed(v: Term) -> Term:
        dims = [new for dim in v.shape for new in (axes[dim] if isinstance(dim, Term) and dim in axes else (dim,))]
        return var(v.name, v.dtype, dims, v.attrs.const)

    return problem.substituted({v: changed(v) for v in problem.variables})


def weakened(guard: Term, atom: Callable[[Term, bool], Term | None], sign: bool = True) -> Term:
    """A guard that this one implies. `atom` rewrites a condition, told if it is not negated; None drops it."""
    if guard.op == "not":
        return apply("not", weakened(guard.args[0], atom, not sign))
    if guard.op in ("and", "or"):
        return apply(guard.op, *(weakened(part, atom, sign) for part in guard.args))
    return atom(guard, sign) or as_term(sign)


def simplified(problem: Problem) -> Problem:
    """Identities that hold at every rank, for operators that the argument above does not cover."""

    def change(node: Term) -> Term:
        x = node.args[0] if node.args else node
        is_reversed = x.op == "transpose" and x.attrs.axis is None and node.attrs.axis is None
        if is_reversed and node.op == "transpose":
            return x.args[0]
        if is_reversed and OPS[node.op].ignores_order and not x.dtype.is_float:
            return apply(node.op, x.args[0], keepdims=node.attrs.keepdims, dtype=node.attrs.dtype)
        if node.op == "call" and is_elementwise(body := transform(inline(node), change)):
            is_open = all(param.shape == (sizes.axes(param.name),) for param in node.function.params)
            runs = [param.shape for param in node.function.params]
            if is_open and len(set(runs)) == len(runs) and set(node.args) <= set(walk(body)):
                return body
        return node

    left, right, guard = (transform(term, change) for term in problem.terms)
    return replace(problem, left=left, right=right, guard=guard)


def one_element(problem: Problem) -> tuple[Problem, bool]:
    """An elementwise rule at a single element, and whether all of its guard about values survived."""
    lost = []

    def atom(condition: Term, sign: bool) -> Term | None:
        inner = tested(condition)
        if is_elementwise(inner) and (sign or inner.rank == 0):
            return condition
        lost.append(values_read(inner))
        return None

    scalars = {v: var(v.name, v.dtype, ()) for v in problem.variables}
    single = replace(problem, guard=weakened(problem.guard, atom)).substituted(scalars)
    without_runs = with_runs(problem, dict.fromkeys(runs_of(problem.variables), ()))
    # A condition on a size may leave no element at all, which the single element does not show.
    may_be_empty = any(node.op in ("size", "dim") for node in walk(problem.guard))
    return replace(single, variables=without_runs.variables), not any(lost) and not may_be_empty


@dataclass
class RankCase:
    """A problem in which every term is batched or has a fixed rank."""

    problem: Problem
    batches: Batches
    given: list[Batch]
    wanted: list[Batch]

    @property
    def runs(self) -> Sequence[Term]:
        return self.batches.runs

    def _dim(self, batch: Batch) -> Term:
        dims = [_dim(run) for run in self.runs if run in batch.sizes]
        return reduce(lambda a, b: where(eq(a, ONE), b, a), dims, ONE)

    def _length(self, batch: Batch) -> Term:
        return reduce(
            lambda a, b: logic.extreme("maximum", a, b), (_length(r) for r in self.runs if r in batch.rank), ZERO
        )

    def _compatible(self, batches: Sequence[Batch]) -> Term:
        groups = dict.fromkeys(batch.sizes for batch in batches)
        pairs = (pair for group in groups for pair in combinations([_dim(r) for r in self.runs if r in group], 2))
        return and_(*(or_(eq(a, b), eq(a, ONE), eq(b, ONE)) for a, b in pairs))

    def _same(self, a: Term, b: Term) -> Term:
        x, y = self.batches.of[a], self.batches.of[b]
        same_rank = as_term(self.batches.trailing(a) == self.batches.trailing(b))
        return and_(same_rank, eq(self._length(x), self._length(y)), eq(self._dim(x), self._dim(y)))

    def _on_axis(self, guard: Term, sign: bool = True) -> Term:
        """What the guard says of one leading axis, and of the lengths of the runs."""
        if guard.op in ("and", "or", "not"):
            return logic.remake(guard, [self._on_axis(part, sign != (guard.op == "not")) for part in guard.args])
        test = tested(guard)
        if sign and test.op == "same_shape":
            return self._same(*test.args)
        if sign and test.op == "fits":
            y, x = (self.batches.of[arg] for arg in test.args)
            return and_(
                le(self._length(y), self._length(x)), or_(eq(self._dim(y), ONE), eq(self._dim(y), self._dim(x)))
            )
        return rank_condition(test) or as_term(sign)

    def hypotheses(self) -> list[Term]:
        position = sizes.size("#position")
        absent = [or_(lt(position, _length(run)), eq(_dim(run), ONE)) for run in self.runs]
        return [*absent, self._compatible(self.given), self._on_axis(self.problem.guard)]

    def leading_axes_agree(self, search: ContradictionSearch) -> bool:
        known = [batch.sizes for batch in self.given]
        new = [batch for batch in self.wanted if not any(batch.sizes <= group for group in known)]
        goal = and_(self._compatible(new), self._same(self.problem.left, self.problem.right)) if self.runs else TRUE
        return goal is TRUE or search.is_impossible([*self.hypotheses(), not_(goal)], _LEADING)

    def patterns(self, search: ContradictionSearch) -> list[tuple[Term, ...]]:
        """The sets of runs that can share a size other than 1 along some axis, while the other runs do not."""
        if len(self.runs) > _MAX_RUNS:
            raise TooHardError
        every = [group for count in range(len(self.runs)) for group in combinations(self.runs, count + 1)]
        if self._on_axis(self.problem.guard) is TRUE:
            return every
        found = []
        for group in every:
            size = _dim(group[0])
            shared = [ne(size, ONE), *((eq if run in group else ne)(_dim(run), size) for run in self.runs)]
            if not search.is_impossible([*self.hypotheses(), *shared], "the guard rules a broadcast out"):
                found.append(group)
        return found

    def instance(self, patterns: Sequence[tuple[Term, ...]], values: bool = True) -> Problem:
        """The problem with one axis for each pattern. Without `values`, only the guard's size conditions remain."""
        named = [(group, sizes.size(f"#axis{at}")) for at, group in enumerate(patterns)]
        axes: dict[Term, Shape] = {run: tuple(n if run in group else 1 for group, n in named) for run in self.runs}
        fixed = with_runs(self.problem, axes)
        binding = dict(zip(self.problem.variables, fixed.variables, strict=True))

        def atom(condition: Term, sign: bool) -> Term | None:
            test = tested(condition)
            if not values and not _is_about_trailing_axes(test):
                return None
            if not self._asks_of_runs(test):
                return substitute(condition, binding)
            if test.op not in shapes.TESTS or not sign or any(map(self._asks_of_runs, test.args)):
                return None
            ends = [substitute(arg, binding).shape[len(named) * bool(self.batches.of[arg].rank) :] for arg in test.args]
            return apply("all", as_term(shapes.TESTS[test.op](*ends)))

        left, right = (self._padded(side, len(named), binding) for side in (self.problem.left, self.problem.right))
        return replace(fixed, left=left, right=right, guard=weakened(self.problem.guard, atom))

    def _padded(self, side: Term, count: int, binding: Mapping[Term, Term]) -> Term:
        fixed = substitute(side, binding)
        return fixed if self.batches.of[side].rank or not count or fixed.flaw else _with_ones(fixed, count)

    def _asks_of_runs(self, term: Term) -> bool:
        return any(_is_rank_query(node, self.batches) for node in walk(term))


def _with_ones(term: Term, count: int) -> Term:
    return apply("reshape", term, *[1] * count, *term.shape)


def _is_about_trailing_axes(test: Term) -> bool:
    """Whether a condition needs no value, and takes its sizes only from elementwise terms."""
    is_plain = all(OPS[node.op].family in ("leaf", "elementwise", "query") for node in walk(test))
    return is_plain and (test.op in shapes.TESTS or is_about_sizes(test))


def _is_rank_query(node: Term, batches: Batches) -> bool:
    return node.op in (*shapes.TESTS, "ndim") and any(batches.of[arg].rank for arg in node.args)


def _dim(run: Term) -> Term:
    return sizes.size(f"#size of {run.name}")


def _length(run: Term) -> Term:
    return sizes.size(f"#length of {run.name}")


def rank_condition(test: Term) -> Term | None:
    """A condition on the ranks of variables as a formula over the lengths of their runs; None for any other."""
    queries = [node for node in walk(test, stop=lambda n: n.op in shapes.SIZE_LEAVES) if node.op in ("ndim", "dim")]
    if not queries or not is_about_sizes(test) or any(q.op == "dim" or q.args[0].op != "var" for q in queries):
        return None
    ranks = {}
    for query in queries:
        runs = runs_of(query.args)
        ranks[query] = as_term(sizes.add(len(query.args[0].shape) - len(runs), _length(runs[0]) if runs else 0))
    return Lowering(logic.Fresh()).element(substitute(test, ranks), ()).value


def _rank_conditions(guard: Term, sign: bool = True) -> Term:
    if guard.op in ("and", "or", "not"):
        return logic.remake(guard, [_rank_conditions(part, sign != (guard.op == "not")) for part in guard.args])
    return rank_condition(tested(guard)) or as_term(sign)


def rank_cases(
    problem: Problem, search: ContradictionSearch, depth: int, left_only: bool = False
) -> Iterator[RankCase | None]:
    """Cases that together cover every rank. None stands for those in which a run is longer than `depth`."""
    pending: list[tuple[Problem, dict[Term, int]]] = [(problem, {})]
    for _ in range(_MAX_CASES):
        if not pending:
            return
        case, peeled = pending.pop()
        ranks = _rank_conditions(case.guard)
        if ranks is FALSE or (ranks is not TRUE and search.is_impossible([ranks], "the guard rules a rank out")):
            continue
        try:
            found = _followed(replace(case, right=case.left) if left_only else case)
        except NeedsAxisError as error:
            run, taken = error.run, peeled.get(error.run, 0)
            if taken > depth:
                yield None
                continue
            longer = with_runs(case, {run: (run, sizes.size(f"#{run.name}.{taken}"))})
            pending += [(longer, {**peeled, run: taken + 1}), (with_runs(case, {run: ()}), peeled)]
        else:
            yield from found
    raise TooHardError


def _sums_floats(problem: Problem) -> bool:
    nodes = walk(*(expand(term, only=["call"]) for term in problem.terms))
    return any(OPS[node.op].accumulates and node.dtype.is_float for node in nodes)


def _followed(problem: Problem) -> list[RankCase]:
    batches = Batches(runs_of(problem.variables), _sums_floats(problem))
    if not batches.runs:
        return [RankCase(problem, batches, [], [])]
    try:
        given = batches.add(problem.left) + batches.add(problem.guard)
    except RankTooHighError:
        return []
    try:
        wanted = batches.add(problem.right)
    except RankTooHighError:
        raise NeedsAxisError(batches.runs[0]) from None
    batches.align([problem.left, problem.right])
    for node in walk(problem.left, problem.right, *(inline(n) for n in batches.of if n.op == "call")):
        if node in batches.of and _is_rank_query(node, batches):
            batches.deepen(next(arg for arg in node.args if batches.of[arg].rank))
    return [RankCase(problem, batches, given, wanted)]
