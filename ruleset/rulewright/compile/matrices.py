"""What the compiler does about matrices beyond the rules: which calls stay as written, and what arguments are like."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rulewright.compile.dims import is_fixed, usual
from rulewright.compile.forms import Form, form_of_term
from rulewright.compile.generate.simplify import recognise
from rulewright.compile.kernels.patterns import has_blocks, is_diagonal, is_lower, is_positive, is_symmetric, is_upper
from rulewright.compile.kernels.swaps import check_swap
from rulewright.compile.replay import Fixed, Replay
from rulewright.compile.trace.state import Trace
from rulewright.compile.trees import positional
from rulewright.ir.dtypes import FLOAT64
from rulewright.ir.term import Term, walk
from rulewright.ops.build import NONE, apply, opaque, rebuild
from rulewright.rewrite.factoring import FACTORING, FEWEST_ROWS
from rulewright.rewrite.facts import Known, Structure
from rulewright.rewrite.graph import count_uses
from rulewright.rewrite.result import Step
from rulewright.rewrite.structure import unturned
from rulewright.rewrite.swaps import swap_in
from rulewright.rewrite.watch import Watch

_POSITIVE = Known(low=0, nonzero=True)
# A block-diagonal argument is cut into no more blocks than this. Each is a few more calls.
_MOST_BLOCKS = 8


class Hopes(NamedTuple):
    """What code may count on: that symmetric matrices are `definite`, and that `arguments` keep their structure."""

    definite: bool = True
    arguments: bool = True


class Finding(NamedTuple):
    """What an input is like. While it passes `test`, which `reads` so many elements, `term` may stand for it."""

    leaf: Term
    what: str
    test: Callable[[Any], bool]
    reads: int
    term: Term
    known: dict[Term, Known]


def findings(trace: Trace, roots: list[Term]) -> list[Finding]:
    """The structure of the inputs that could make this program cheaper."""
    nodes = walk(*roots)
    factored = set(walk(*(node.args[0] for node in nodes if node.op in FACTORING and _is_large(node.args[0]))))
    # The parts of a Kronecker product may be small where the whole is not.
    parts = {part for node in factored if node.op == "kron" for part in node.args if part.rank == 2}
    products = (node for node in nodes if node.op == "matmul" and node.rank == 2)
    multiplied = set(walk(*products))
    found = []
    for leaf in (node for node in nodes if node.op == "var" and (node in factored or node in multiplied)):
        value = trace.inputs.get(leaf)
        if isinstance(value, np.ndarray | np.generic) and (leaf.dtype.is_float or not leaf.shape) and value.size:
            found += [*_findings(leaf, value, leaf in factored, leaf in parts)][:1]
    return found


def _is_large(matrix: Term) -> bool:
    return matrix.rank == 2 and usual(matrix.shape[0]) >= FEWEST_ROWS


def _findings(leaf: Term, value: Any, is_factored: bool, is_part: bool) -> Iterator[Finding]:
    """The most telling comes first."""
    if value.ndim < 2 and is_factored and is_positive(value):
        yield Finding(leaf, "positive", is_positive, value.size, leaf, {leaf: _POSITIVE})
    if not (_is_large(leaf) or is_part) or leaf.shape[0] != leaf.shape[1] or len(value) < 2:
        return
    if is_diagonal(value):
        if recognise(value) is None:
            yield _diagonal(leaf, is_factored and is_positive(value.diagonal()), value.size)
        return
    if edges := is_fixed(leaf.shape) and _block_edges(value):
        yield Finding(leaf, "block-diagonal", partial(has_blocks, edges), value.size, _blocks(leaf, edges), {})
    tests = [("lower triangular", is_lower, Structure.LOWER), ("upper triangular", is_upper, Structure.UPPER)]
    for what, test, structure in tests + [("symmetric", is_symmetric, Structure.SYMMETRIC)] * is_factored:
        if test(value):
            yield Finding(leaf, what, test, value.size, leaf, {leaf: Known(structure=structure)})


def _diagonal(leaf: Term, positive: bool, reads: int) -> Finding:
    vector = apply("diag", leaf)
    if not positive:
        return Finding(leaf, "diagonal", is_diagonal, reads, apply("diag", vector), {})

    def test(value: Any) -> bool:
        return is_diagonal(value) and is_positive(value.diagonal())

    return Finding(leaf, "diagonal and positive", test, reads, apply("diag", vector), {vector: _POSITIVE})


def _block_edges(matrix: Any) -> list[int]:
    """The rows at which blocks on the diagonal start, and the end; nothing if there is only one block."""
    rows = len(matrix)
    if matrix[0, -1] or matrix[-1, 0]:
        return []
    filled = matrix != 0
    filled |= filled.T | np.eye(rows, dtype=bool)
    reach = np.maximum.accumulate(rows - filled[:, ::-1].argmax(axis=1))
    least, edges = max(FEWEST_ROWS, rows // _MOST_BLOCKS), [0]
    for end in np.flatnonzero(reach == np.arange(1, rows + 1)).tolist():
        edges += [end + 1] if edges[-1] + least <= end + 1 <= rows - least else []
    return [*edges, rows] if len(edges) > 1 else []


def _blocks(leaf: Term, edges: list[int]) -> Term:
    if len(edges) == 2:
        return apply("slice", apply("slice", leaf, *edges, NONE, axis=1), *edges, NONE, axis=0)
    half = len(edges) // 2
    return apply("block_diag", _blocks(leaf, edges[: half + 1]), _blocks(leaf, edges[half:]))


def with_written_calls(trace: Trace, roots: list[Term], everywhere: bool) -> list[Term]:
    """The roots, with the library's own call for each solve or factor whose last bits matter, or for all.

    Another factorisation rounds in other places: even `6 / 3` need not come out as 2.
    """
    calls = trace.as_written
    if not calls:
        return roots
    watched = roots if everywhere else [node for node in Watch().levels(roots, walk(*roots)) if node in calls]
    kept = count_uses(watched, lambda node: calls.get(node, node).args)

    def written(node: Term) -> Term:
        return calls.get(node, node) if node in kept else node

    done: dict[Term, Term] = {}
    for node in count_uses(roots, lambda node: written(node).args) if watched else ():
        done[node] = rebuild(written(node), [done[arg] for arg in written(node).args])
    return [done.get(root, root) for root in roots]


def swap_checks(written: Sequence[Term], steps: Sequence[Step]) -> list[Term]:
    """The calls that stop a program if a smaller system that it solves would lose digits."""
    swaps = dict.fromkeys(filter(None, (swap_in(step.before, step.after) for step in steps)))
    tree, result = positional(5), Form(np.float64, np.dtype(float), ())
    checks = []
    for swap in swaps:
        forms = tuple(map(form_of_term, swap))
        replay = Replay(check_swap, tree, (*forms, Fixed.of(_is_damped(written, swap.tall))), result, fresh=True)
        checks.append(opaque(replay, swap, FLOAT64, (), "check_swap"))
    return checks


def _is_damped(written: Sequence[Term], tall: Term) -> bool:
    """Whether the program multiplies the solution of a system with as many rows as `tall` by that matrix."""
    products = (node.args for node in walk(*written) if node.op == "matmul")
    others = [b for args in products for a, b in (args, args[::-1]) if unturned(a) is unturned(tall)]
    return any(node.op == "solve" and node.args[0].shape[-1] == tall.shape[0] for node in walk(*others))


def raising_parts(call: Term) -> list[Term]:
    """What must run of a call that is kept for its errors. Putting the factors of a matrix together raises none."""
    return [part for arg in call.args for part in raising_parts(arg)] if call.op == "kron" else [call]
