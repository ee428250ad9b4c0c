"""A user's expressions, read and put in a form that can be tried at small sizes."""

from __future__ import annotations

import itertools
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from rulewright.errors import Place, RulewrightError
from rulewright.files import read_text
from rulewright.ir import sizes
from rulewright.ir.dtypes import FLOATS, REAL, DType
from rulewright.ir.shapes import read_size
from rulewright.ir.term import Dim, Term, size_names, variables, walk
from rulewright.ops.build import rebuild, retype, substitute, var
from rulewright.rewrite.cost import NOMINAL_SIZE
from rulewright.rewrite.sizing import with_equal_sizes
from rulewright.rules.parse import is_definition, read_expression
from rulewright.rules.rule import Expression
from rulewright.rules.ruleset import joined
from rulewright.syntax.definitions import Definitions
from rulewright.syntax.tokens import statements
from rulewright_miner.arrays.batch import can_run
from rulewright_miner.arrays.worlds import at_scale

_TAKE_SHAPES = ("reshape", "broadcast_to", "eye", "arange")


class Sized(NamedTuple):
    """An expression with a name for every size. `scales` gives those small values, and then their real ones."""

    line: int
    term: Term
    domain: DType
    scales: tuple[dict[str, int], dict[str, int]]


def read_workload(path: Path) -> list[Sized]:
    """The expressions of a file, one to a line, with `def` lines. The error, if there is one, names every bad line."""
    definitions, found, errors = Definitions(), [], []
    for lines in statements(read_text(path), str(path)):
        try:
            if is_definition(lines):
                definitions.add(lines)
            else:
                found.append(_sized(read_expression(lines, definitions), lines[0].place.line))
        except RulewrightError as error:
            errors.append(error.at(lines[0].place))
    if errors:
        raise joined(errors)
    if not found:
        remedy = "add one, such as `sum(A @ B) for A[m, k], B[k, n]`"
        raise RulewrightError("the file has no expressions", remedy, Place(str(path), 1, 1))
    return found


def _sized(expression: Expression, line: int) -> Sized:
    term = expression.term
    # Rules over the reals serve floats, and nearly none that saves work holds bit for bit.
    for dtype in FLOATS:
        term = retype(term, dtype, REAL)
    term = with_equal_sizes(_ranked(term), size_names(term))
    if term.flaw:
        raise RulewrightError(f"the expression is ill-formed: {term.flaw}", "declare the shapes of its variables")
    term, bounds = _with_indices(term)
    numbers = sorted({dim for node in walk(term) for dim in node.shape if isinstance(dim, int) and dim > 1})
    named = {number: sizes.size(f"{number} long") for number in numbers}
    large = {name.name: NOMINAL_SIZE for name in size_names(term) if name.op == "size"}
    large |= {name.name: number for number, name in named.items()}
    small = dict(zip(large, itertools.cycle(range(3, 9))))
    indices = {name.name: 1 + at % 2 for at, name in enumerate(size_names(term)) if name.op == "index"}
    large |= {name: value * NOMINAL_SIZE // 3 for name, value in indices.items()} | bounds
    scales = small | indices | {name: -indices[name] for name, value in bounds.items() if value < 0}, large
    domain = REAL if expression.domain.is_float else expression.domain
    return Sized(line, _with_names(term, named, scales), domain, scales)


def _ranked(term: Term) -> Term:
    """A variable of any rank is tried as a vector, and one with leading axes as if it had none."""
    change = {}
    for leaf in variables(term):
        dims = [dim for dim in leaf.shape if not sizes.is_run(dim)]
        change[leaf] = var(leaf.name, leaf.dtype, dims if dims or leaf.rank == 0 else [f"{leaf.name} long"])
    return substitute(term, change)


def _with_indices(term: Term) -> tuple[Term, dict[str, int]]:
    """`term` with a name for each slice bound that is too large for the trials, and the number behind each name."""
    taken = {leaf.name for leaf in size_names(term)}
    free = (name for name in itertools.chain("ijpq", map("i{}".format, itertools.count(2))) if name not in taken)
    names: defaultdict[int, str] = defaultdict(lambda: next(free))
    done: dict[Term, Term] = {}
    for node in walk(term):
        args = [done[arg] for arg in node.args]
        for at in (1, 2) if node.op == "slice" else ():
            if args[at].op == "literal" and abs(int(args[at].value)) > 2:
                args[at] = sizes.index(names[int(args[at].value)])
        done[node] = rebuild(node, args)
    return done[term], {name: number for number, name in names.items()}


def _is_plain(dim: Dim) -> bool:
    return isinstance(dim, int) or not dim.args


def _with_names(term: Term, named: dict[int, Term], scales: tuple[dict[str, int], ...]) -> Term:
    """`term` with names for its literal sizes. A part that makes sense only at those very sizes becomes an input."""

    def name_of(dim: Dim) -> Dim:
        if isinstance(dim, int):
            return named.get(dim, dim)
        return read_size(substitute(dim, {sizes.as_term(number): name for number, name in named.items()}))

    def fits(new: Term, node: Term) -> bool:
        sized = [at_scale(new, scale) for scale in scales]
        return not any(each.flaw for each in sized) and sized[-1].shape == at_scale(node, scales[-1]).shape

    done: dict[Term, Term] = {}
    for node in walk(term):
        shape = tuple(map(name_of, node.shape))
        args = [done[arg] for arg in node.args]
        if node.op in _TAKE_SHAPES:
            first = node.op in ("reshape", "broadcast_to")
            args[first:] = [named.get(int(a.value), a) if a.op == "literal" else a for a in args[first:]]
        new = var(node.name, node.dtype, shape) if node.op == "var" else rebuild(node, args)
        works = can_run(node) and (new.shape == shape or not all(map(_is_plain, shape))) and fits(new, node)
        done[node] = new if works or not node.args else var(f"part {len(done)}", node.dtype, shape)
    return done[term]
