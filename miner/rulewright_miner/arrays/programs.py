"""Mining from a workload: cheaper forms of a user's own expressions.

The leaves of the enumeration are the expression's subterms, so a few operators reach terms of any size. Each cheaper
form that is found is put in, and the search starts again from the result.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np

from rulewright.errors import RulewrightError
from rulewright.ir.term import Term, tree_size, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import apply, full, make, substitute, var
from rulewright.rewrite.graph import arrays
from rulewright.rules.parse import unbound
from rulewright.rules.rule import Expression, Rule
from rulewright.rules.store import LockedRuleset
from rulewright.syntax.definitions import Definitions
from rulewright_miner.arrays.batch import is_polynomial
from rulewright_miner.arrays.derivation import Known
from rulewright_miner.arrays.expressions import Sized, read_workload
from rulewright_miner.arrays.proving import settle, usable_rules
from rulewright_miner.arrays.shaping import Shaped, shape
from rulewright_miner.arrays.space import LEAF, ONES, Form, Space, plan_size
from rulewright_miner.arrays.widening import widest
from rulewright_miner.arrays.worlds import World, work
from rulewright_miner.engine.ledger import Ledger
from rulewright_miner.jobs import Job
from rulewright_miner.operators import Operator, read_operator
from rulewright_miner.spec import PRESETS, load_spec

# The most rules for one expression.
_MOST_STEPS = 30
# The most array elements that one layer may compute, which bounds its time.
_LAYER_ELEMENTS = 2e7
# The most subterms that one search starts from. A larger expression is searched in parts.
_MOST_LEAVES = 24
# A new form must cost at most this share of the old.
_WORTHWHILE = 0.8


def workload(path: Path, size: int, prior: Sequence[LockedRuleset], job: Job, ledger: Ledger) -> None:
    """Enter in `ledger` rules that make the expressions in a file cheaper, each with up to `size` new operators."""
    known = Known(usable_rules(prior)) if prior else None
    for sized in read_workload(path):
        steps, terms = job.stage(f"select line {sized.line}", partial(_improve, sized, size, job))
        ledger.terms += terms
        steps = [(rule, note) for rule, note in steps if not (known and known.gives(rule))]
        if not steps:
            job.note(f"line {sized.line}: no new rule makes it cheaper")
        settle(job, ledger, f"line {sized.line}", [rule for rule, _ in steps], [note for _, note in steps])


def _improve(sized: Sized, size: int, job: Job) -> tuple[list[tuple[Rule, str]], int]:
    """The rules that lead from an expression to its cheapest form, each with a note, and the count of terms tried."""
    term, steps, terms = sized.term, list[tuple[Rule, str]](), 0
    cost = partial(work, scale=sized.scales[-1])
    searched: set[Term] = set()
    while len(steps) < _MOST_STEPS and (part := next((p for p in _parts(term) if p not in searched), None)):
        searched.add(part)
        space = _enumerate(part, sized, size, job)
        terms += len(space.nodes)
        for left, right in _cheaper_forms(space, part):
            # A subterm that is used elsewhere is computed anyway, so only the whole tells whether there is a gain.
            after = substitute(term, {left: right})
            if cost(after) < 0.99 * cost(term) and (shaped := _generalised(left, right, sized)):
                note = f"line {sized.line}: estimated work {cost(term):.3g} -> {cost(after):.3g}"
                steps.append((widest(shaped, both=False)[0], note))
                term = after
                break
    return steps, terms


def _subterms(term: Term) -> list[Term]:
    """The arrays that `term` computes or reads, operands first."""
    operands = {operand for node in walk(term) for operand in arrays(node)}
    return [node for node in walk(term) if node in operands or node is term]


def _parts(term: Term) -> list[Term]:
    """`term`, or if it is too large for one search, its largest subterms that are not."""
    found = walk(term, stop=lambda node: len(_subterms(node)) <= _MOST_LEAVES)
    return [node for node in found if node.args and variables(node) and len(_subterms(node)) <= _MOST_LEAVES]


@cache
def _linear_algebra() -> tuple[str, ...]:
    return tuple(operator.text for operator in load_spec(PRESETS / "linalg.toml").operators)


def _operators(term: Term, sized: Sized) -> list[Operator]:
    """Those of linear algebra, and every other that the expression uses. A reduction may be taken an axis at a time."""
    reductions = sorted({node.op for node in walk(term) if OPS[node.op].family == "reduction"} - {"sum"})
    found = []
    for text in (*_linear_algebra(), *(f"{op}(x, axis={axis})" for op in reductions for axis in (0, 1))):
        with suppress(RulewrightError):
            found.append(read_operator(text, sized.domain, Definitions()))
    for node in _subterms(term):
        operands = arrays(node)[: 1 if node.op == "pow" and node.args[1].op == "literal" else None]
        if 0 < len(operands) <= 3 and node.op not in ("add", "sub", "mul", "neg", "matmul", "outer", "trace", "diag"):
            params = [
                var(name, operand.dtype, [f"{name}{axis}" for axis in range(len(operand.shape))])
                for name, operand in zip("xyz", operands, strict=False)
            ]
            template = make(node.op, (*params, *node.args[len(params) :]), node.attrs)
            found.append(Operator(str(Expression(template, None, sized.domain)), template, sized.domain))
    return [each for each in found if not each.template.op.endswith("_like")]


def _enumerate(term: Term, sized: Sized, size: int, job: Job) -> Space:
    leaves, operators = _subterms(term), _operators(term, sized)
    exact = all(map(is_polynomial, (term, *(operator.template for operator in operators))))
    rank = max(2, *(len(leaf.shape) for leaf in leaves))
    space = Space(World("", tuple(leaves), sized.scales, size, exact, rank, shortest=2), operators, job.check)
    cost = work(term, sized.scales[-1])
    most_leaves = int(space.nodes["leaves"].max()) + 2
    each = max(np.prod(space.world.shapes(leaf)[0]) for leaf in leaves) * space.world.samples
    for _ in range(size):
        firsts = space.nodes[space.first]
        # Past the budget, only the operands that mention fewest variables.
        for bound in range(most_leaves, 0, -1):
            plan = space.plan((firsts["cost"] < cost) & ((firsts["leaves"] <= bound) | (firsts["size"] == 0)))
            if plan_size(plan) * each <= _LAYER_ELEMENTS:
                break
        space.grow(plan, lambda nodes: (nodes["cost"] < cost) & (nodes["leaves"] <= most_leaves))
    return space


def _cheaper_forms(space: Space, term: Term) -> Iterator[tuple[Term, Term]]:
    """Subterms with a cheaper form: the greatest saving first, and for much the same saving the smallest subterm."""
    large = space.world.scales[-1]
    # Each operator and leaf counts for a little, so that of two forms that cost alike the shorter wins.
    _, choice = space.cheapest(space.nodes["work"].astype(float) + 1 + (space.nodes["op"] >= 0))
    found: list[tuple[int, int, int, Term, Term]] = []
    for left in _subterms(term):
        right = _term(space, space.form(int(choice[space.class_of(left)]), choice), left)
        if left.args and right and work(right, large) < _WORTHWHILE * work(left, large):
            saving = work(left, large) - work(right, large)
            found.append((-round(4 * np.log2(saving)), tree_size(left), len(found), left, right))
    return ((left, right) for *_, left, right in sorted(found))


def _term(space: Space, form: Form, whole: Term | None = None) -> Term | None:
    """The term of a form. A constant takes the shape of `whole` at the top, and below it that of a variable."""
    if form.op >= 0:
        args = [found for arg in form.args if (found := _term(space, arg))]
        return space.operators[form.op].apply(*args) if len(args) == len(form.args) else None
    if form.op == LEAF:
        return form.leaf
    if whole:
        return apply("ones_like" if form.op == ONES else "zeros_like", whole)
    return form.leaf and full(form.leaf.shape, int(form.op == ONES), form.leaf.dtype)


def _generalised(left: Term, right: Term, sized: Sized) -> Shaped | None:
    """The pair with a variable for each subterm whose insides do not matter, the largest first."""

    def attempt(left: Term, right: Term) -> Shaped | None:
        shaped = shape(left, right, sized.domain) if {*variables(right)} <= {*variables(left)} else None
        return shaped if shaped and not unbound(shaped.rule()) else None

    best = attempt(left, right)
    for count, part in enumerate(sorted(_subterms(left)[:-1], key=tree_size, reverse=True)):
        if part.op != "var" and part in walk(left):
            change = {part: var(f"subterm {count}", part.dtype, part.shape)}
            if wider := attempt(substitute(left, change), substitute(right, change)):
                best, left, right = wider, substitute(left, change), substitute(right, change)
    return best
