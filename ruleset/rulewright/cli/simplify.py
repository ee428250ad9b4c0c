"""`rulewright simplify`: apply rulesets to an expression. The result is the last line."""

from __future__ import annotations

import argparse

from rulewright.cli.run import OK
from rulewright.errors import RulewrightError, nearest
from rulewright.ir.term import Term, tree_size, variables
from rulewright.rewrite import Facts, Known, Phase, Rewriter
from rulewright.rewrite.driver import STRATEGIES
from rulewright.rules.parse import parse_expression
from rulewright.rules.rule import Expression
from rulewright.syntax.printer import show
from rulewright.syntax.tokens import plain

# Text cannot share subterms, so a small graph can be too long to print.
_LARGEST_PRINTED = 100_000


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("expression", metavar="EXPRESSION", help="as in 'sum(A @ B) for A[m, k], B[k, n]'; an `if` clause states facts")
    add(
        "--rules", action="append", metavar="FILE_OR_NAME", help="a ruleset to use in place of the defaults; repeatable"
    )
    add("--explain", action="store_true", help="list each step, each rule declined, and the cost")
    add("--exact", action="store_true", help="on floats, keep the result bit for bit")
    add("--risky", action="store_true", help="on floats, allow rules that may overflow or lose accuracy")
    add("--unproved", action="store_true", help="allow rules that have no proof in their lock")
    add("--sparse", type=plain, action="append", default=[], metavar="VARIABLE", help="price this matrix as sparse")
    add("--prefer", type=plain, action="append", default=[], metavar="RULE", help="try it first; `*` is a wildcard")
    add("--disable", type=plain, action="append", default=[], metavar="RULE", help="switch it off; `*` is a wildcard")
    add("--phase", action="append", choices=STRATEGIES, help="run these phases, in order, in place of the usual ones")
    add("--ignore-cost", action="store_true", help="apply every rule that matches, whether or not it pays")


def run(args: argparse.Namespace) -> int:
    rewriter = Rewriter(
        args.rules,
        exact=args.exact,
        risky=args.risky,
        unproved=args.unproved,
        phases=args.phase and [Phase(strategy) for strategy in args.phase],
        prefer=args.prefer,
        disable=args.disable,
        cost=not args.ignore_cost,
    )
    given = parse_expression(args.expression)
    leaves = {_variable(given, name): Known(sparse=True) for name in args.sparse}
    result = rewriter.rewrite([given.term], Facts(leaves, given.guard))
    if tree_size(result.roots[0]) > _LARGEST_PRINTED:
        problem = f"written out, the result has over {_LARGEST_PRINTED} operators"
        raise RulewrightError(problem, "disable the rule that makes it grow, or let cost decide")
    for line in result.report() if args.explain else ():
        print(line)
    print(show(result.roots[0], given.domain))
    return OK


def _variable(expression: Expression, name: str) -> Term:
    known = {leaf.name: leaf for leaf in variables(expression.term) if leaf.rank == 2}
    if name not in known:
        remedy = nearest(name, known, "declare it, as in `for W[m, n]`")
        raise RulewrightError(f"the expression has no matrix `{name}`", remedy)
    return known[name]
