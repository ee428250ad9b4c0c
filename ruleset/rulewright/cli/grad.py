"""`rulewright grad`: print the simplified derivative of an expression."""

from __future__ import annotations

import argparse

from rulewright.autodiff.algebra import Algebra
from rulewright.autodiff.assuming import with_fixed_shapes
from rulewright.autodiff.forward import is_continuous
from rulewright.autodiff.stable import with_stable_names
from rulewright.autodiff.terms import jacobian
from rulewright.cli.run import OK, positive
from rulewright.errors import RulewrightError, nearest
from rulewright.ir.term import Term, tree_size, variables, walk
from rulewright.limits import RANK
from rulewright.ops.build import substitute
from rulewright.rewrite import Rewriter
from rulewright.rewrite.facts import Facts
from rulewright.rules.parse import parse_expression
from rulewright.syntax.printer import declaration, show
from rulewright.syntax.tokens import plain

# A derivative may grow exponentially with its order.
_MOST_ORDER = 16
_MOST_OPERATORS = 100_000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("expression", metavar="EXPRESSION", help="such as 'sum((A @ x - b) ** 2) for A[m, n], x[n]'")
    parser.add_argument(
        "--wrt",
        type=plain,
        action="append",
        metavar="NAME",
        help="the variable; repeat it for a mixed derivative (default: the only one)",
    )
    parser.add_argument("--order", type=positive(int), default=1, metavar="N", help="2 gives the Hessian (default: 1)")
    parser.add_argument("--rules", action="append", metavar="FILE_OR_NAME", help="simplify with these rulesets instead")
    parser.add_argument("--no-prune", action="store_true", help="keep the zeros and ones of the chain rule")
    parser.add_argument("--no-rewrite", action="store_true", help="apply no rules to the derivative")


def run(args: argparse.Namespace) -> int:
    expression = parse_expression(args.expression)
    names = _names(expression.term, args.wrt, args.order)
    term = with_fixed_shapes(args.expression, names)
    leaves = {leaf.name: leaf for leaf in variables(term)}
    if assumed := [declaration(x, expression.domain) for x in leaves.values() if x not in variables(expression.term)]:
        print(f"assuming {', '.join(assumed)}")
    guard = expression.guard and substitute(expression.guard, {x: leaves[x.name] for x in variables(expression.term)})
    rewriter = None if args.no_rewrite else Rewriter(args.rules)
    if rewriter:
        [term] = with_stable_names([term])
    for done, name in enumerate(names):
        if rewriter and done:
            # Without the facts: what holds at a point says nothing of the derivative there.
            [term] = rewriter.rewrite([term]).roots
        if len(term.shape) + len(leaves[name].shape) > RANK:
            raise RulewrightError(f"the derivative would have over {RANK} axes", "ask for a lower order")
        term = jacobian(Algebra(prune=not args.no_prune), term, leaves[name])
        if len(walk(term)) > _MOST_OPERATORS // 10 or tree_size(term) > _MOST_OPERATORS:
            raise RulewrightError("the derivative is too long to write out", "ask for a lower order")
    if rewriter:
        [term] = rewriter.rewrite([term], Facts(guard=guard)).roots
    print(show(term, expression.domain))
    return OK


def _names(term: Term, given: list[str] | None, order: int) -> list[str]:
    """The variable of each derivative in turn."""
    leaves = {leaf.name: leaf for leaf in variables(term)}
    if not given and len(leaves) != 1:
        remedy = f"name one of {', '.join(leaves)} with --wrt" if leaves else "write an expression that has one"
        raise RulewrightError("it is unclear which variable to differentiate by", remedy)
    names = given or list(leaves)
    for name in names:
        if name not in leaves:
            remedy = nearest(name, leaves, f"its variables are {', '.join(leaves) or 'none'}")
            raise RulewrightError(f"`{name}` is not a variable of the expression", remedy)
        if not is_continuous(leaves[name]):
            raise RulewrightError(f"`{name}` is {leaves[name].dtype}", "only a real or float variable has a derivative")
    if not is_continuous(term):
        raise RulewrightError(f"the expression is {term.dtype}", "only a real or float expression has a derivative")
    if len(names) * order > _MOST_ORDER:
        raise RulewrightError(f"the order is over {_MOST_ORDER}", "ask for a lower one")
    return names * order
