"""Giving an expression the fixed ranks and matching sizes that its derivative depends on.

An undeclared name is read as on a blackboard: a capital is a matrix and any other a vector, unless another reading
makes the expression well-formed or a scalar. In a formula without axes every name is a number.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator, Sequence

from rulewright.errors import RulewrightError
from rulewright.ir import sizes
from rulewright.ir.term import Dim, Term, size_names, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import substitute, var
from rulewright.rewrite.sizing import with_equal_sizes
from rulewright.rules.parse import parse_expression
from rulewright.syntax.clauses import split_clauses
from rulewright.syntax.tokens import statements, tokenize

# Each reading is parsed anew, and their number is exponential in that of the variables.
_MOST_READINGS = 200
# An invented size has this prefix until it is given a free one of these letters.
_INVENTED = "size_of_"
_LETTERS = "nmkpqrstuv"
# How unlikely each departure from the usual reading is.
_OTHER_RANK = 1  # A small letter is often a number or a matrix,
_OTHER_RANK_OF_THE_VARIABLE = 2  # but less often the one that is differentiated by.
_NOT_A_SCALAR = 3  # Most people want a gradient, so one other rank is worth that.
_NOT_A_MATRIX = 10  # A capital is nearly always a matrix.
_SUM_OF_A_NUMBER = 20  # Nobody writes `sum(x)` for a number.


def with_fixed_shapes(text: str, wrt: Collection[str]) -> Term:
    """The expression with a rank for each variable, and one name for any two sizes that meet."""
    parsed = parse_expression(text).term
    undeclared = [leaf for leaf in variables(parsed) if _is_undeclared(leaf)]
    term = _best_reading(text, parsed, undeclared, wrt)
    declared = {size for size in size_names(term) if not size.name.startswith(_INVENTED)}
    term = with_equal_sizes(term, declared)
    if term.flaw:
        raise RulewrightError(f"the sizes do not match: {term.flaw}", "declare the shapes, with 1 for a broadcast axis")
    taken = {leaf.name for leaf in (*variables(term), *declared)}
    invented = [size for size in size_names(term) if size not in declared]
    letters = (sizes.size(letter) for letter in _LETTERS if letter not in taken)
    return substitute(term, dict(zip(invented, letters, strict=False)))


def _is_undeclared(leaf: Term) -> bool:
    """Whether the shape is of any rank, or is the one that the parser assumes."""
    assumed = re.compile(rf"{re.escape(leaf.name)}_+\d+")
    named = [isinstance(dim, Term) and assumed.fullmatch(dim.name) for dim in leaf.shape]
    return leaf.shape == (sizes.axes(leaf.name),) or (bool(named) and all(named))


def _read(text: str, ranks: dict[Term, int]) -> tuple[Term, int] | None:
    """The expression at these ranks, with one axis for each `*s`, and how unlikely it looks.

    It is parsed again, since the meaning of `axis=-1` depends on the rank.
    """
    shapes = {x.name: [f"{_INVENTED}{x.name}_{axis}" for axis in range(rank)] for x, rank in ranks.items()}
    try:
        term = parse_expression(_declaring(text, shapes)).term
    except RulewrightError:
        return None
    term = substitute(
        term, {x: var(x.name, x.dtype, shapes.get(x.name, _without_runs(x)), x.attrs.const) for x in variables(term)}
    )
    if term.flaw or term.rank is None:
        return None
    pointless = any(OPS[node.op].family == "reduction" and not node.args[0].shape for node in walk(term))
    return term, _SUM_OF_A_NUMBER * pointless + _NOT_A_SCALAR * bool(term.rank)


def _declaring(text: str, shapes: dict[str, list[str]]) -> str:
    """The text, with a declaration for each of these variables that has none."""
    *definitions, last = statements(text, "")
    body, found = split_clauses(tokenize(last))
    clauses = {word: [token.text for token in tokens] for word, tokens in found.items()}
    given = clauses.pop("for", [])
    added = [f"{name}[{', '.join(dims)}]" for name, dims in shapes.items() if name not in given]
    declarations = ", ".join(filter(None, [*added, " ".join(given)]))
    words = [token.text for token in body] + [each for word, rest in clauses.items() for each in (word, *rest)]
    if declarations:
        words += ["for", declarations]
    return "\n".join([*(" ".join(line.text for line in lines) for lines in definitions), " ".join(words)])


def _without_runs(leaf: Term) -> Sequence[Dim | str]:
    return [dim.name if isinstance(dim, Term) and sizes.is_run(dim) else dim for dim in leaf.shape]


def _best_reading(text: str, parsed: Term, undeclared: list[Term], wrt: Collection[str]) -> Term:
    best: tuple[float, Term | None] = (float("inf"), None)
    for cost, ranks in _readings(parsed, undeclared, wrt):
        if cost < best[0] and (read := _read(text, ranks)) and cost + read[1] < best[0]:
            best = cost + read[1], read[0]
    if best[1] is None:
        raise RulewrightError("the ranks of the variables are unclear", "declare them, as in `for A[m, n], x[n]`")
    return best[1]


def _usual_rank(x: Term) -> int:
    if x.rank is not None and x.rank > 2:
        return x.rank
    return 2 if x.name[0].isupper() else 1


def _readings(term: Term, undeclared: list[Term], wrt: Collection[str]) -> Iterator[tuple[int, dict[Term, int]]]:
    """Ranks for the undeclared variables, from the fewest departures up, each with its cost."""
    flat = all(OPS[n.op].family in ("leaf", "elementwise") and (n in undeclared or not n.rank) for n in walk(term))
    usual = {x: 0 if flat else _usual_rank(x) for x in undeclared}

    def cost(x: Term) -> int:
        if usual[x] == 2:
            return _NOT_A_MATRIX
        return _OTHER_RANK_OF_THE_VARIABLE if x.name in wrt else _OTHER_RANK

    departures = (
        dict(zip(changed, ranks, strict=True))
        for count in range(len(undeclared) + 1)
        for changed in itertools.combinations(undeclared, count)
        for ranks in itertools.product(*([rank for rank in (0, 1, 2) if rank != usual[x]] for x in changed))
    )
    parsed = {x: x.rank for x in undeclared if x.rank is not None}
    for changes in (*itertools.islice(departures, _MOST_READINGS), parsed):
        yield sum(map(cost, changes)), {x: changes.get(x, usual[x]) or 0 for x in undeclared}
