"""What a rule's own operators ask of their operands, as candidates for a guard."""

from __future__ import annotations

from collections.abc import Iterator

from rulewright.ir import shapes, sizes
from rulewright.ir.dtypes import BOOL, INTEGER
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Dim, Term, size_names, tree_size, variables, walk
from rulewright.ops import OPS, windows
from rulewright.ops.build import apply, cast, requirements
from rulewright.ops.expand import expand
from rulewright.ops.sliding import Window
from rulewright.rules.rule import Rule
from rulewright_verify.refute.positions import lengths_indexed, subscripts

# These choose among equal elements by position.
_BREAK_TIES = ("argmax", "argmin", "argsort")
_WRITES = ("scatter", "scatter_add")
# A longer formula is of little use to a reader.
_LONGEST = 16


def on_sizes(rule: Rule) -> list[Term]:
    """That the right side is well-formed and of the left side's shape, and that a stride leaves nothing over."""
    if rule.is_schema or any(node.rank is None for node in walk(rule.left, rule.right)):
        return []
    given = set(requirements(rule.left))
    tests = [test for test in requirements(rule.right) if test not in given]
    if rule.left.rank == rule.right.rank:
        tests += [as_term(sizes.eq(a, b)) for a, b in zip(rule.left.shape, rule.right.shape, strict=True)]
    dims = [dim for node in walk(rule.left, rule.right) for dim in node.shape if isinstance(dim, Term)]
    tests += [apply("eq", apply("mod", *node.args), 0) for node in walk(*dims) if node.op == "floordiv"]
    return [test for test in dict.fromkeys(tests) if size_names(test) and tree_size(test) <= _LONGEST]


def _windows(rule: Rule, names: tuple[str, ...]) -> list[Window]:
    nodes = walk(rule.left)
    return [windows.window_of(node) for node in nodes if node.op in names and node.rank is not None and not node.flaw]


def defaults(rule: Rule) -> list[Term]:
    """That a stride, a padding, a dilation or a number of groups has its default value."""
    found = _windows(rule, (*windows.CONVOLUTIONS, *windows.POOLS))
    pairs = [(size, 0) for window in found for size in window.padding]
    pairs += [(size, 1) for window in found for size in (*window.stride, *window.dilation, window.groups)]
    named = [pair for pair in dict.fromkeys(pairs) if isinstance(pair[0], Term) and pair[0] not in kernels(rule)]
    return [apply("eq", *pair) for pair in named]


def kernels(rule: Rule) -> set[Dim]:
    """The sizes of the pools' windows. At 1 a pool does nothing, which mends most rules and helps nobody."""
    return {dim for window in _windows(rule, windows.POOLS) for dim in window.kernel}


def _positions(rule: Rule) -> list[tuple[Term, Term]]:
    """Each array of positions, computed or not, with the length of an axis that it is on."""
    if rule.is_schema:
        return []
    pairs = [(leaf, length) for leaf, lengths in lengths_indexed(rule).items() for length in lengths]
    for node in walk(*(expand(side, only=["call"]) for side in (rule.left, rule.right))):
        if OPS[node.op].by_arrays:
            pairs += [(index, as_term(shapes.dim_at(array, axis))) for array, axis, index in subscripts(node)]
    plain = ((index, length) for index, length in pairs if variables(index) and tree_size(index) <= _LONGEST // 2)
    return [(cast(index, INTEGER), length) for index, length in dict.fromkeys(plain) if index.dtype.is_integral]


def in_range(rule: Rule) -> Iterator[tuple[Term, ...]]:
    """That positions lie on their axis: at all, and counted from its start."""
    for index, length in _positions(rule):
        for low in (apply("neg", length), 0):
            yield apply("ge", index, low), apply("lt", index, length)


def distinct(rule: Rule) -> Iterator[Term]:
    """That no position is written twice, whether counted from the start or the end, and that no elements tie."""
    nodes = walk(rule.left, rule.right)
    arrays = [node.args[0] for node in nodes if node.op in _BREAK_TIES]
    for index, length in _positions(rule) if any(node.op in _WRITES for node in nodes) else ():
        arrays += [index, apply("mod", index, length)]
    for array in sorted(dict.fromkeys(arrays), key=tree_size):
        if array.rank == 1 and tree_size(array) <= _LONGEST // 2:
            [count] = array.shape
            pairs = apply("eq", apply("reshape", array, count, 1), array)
            yield apply("eq", pairs, apply("eye", count, count, dtype=BOOL))
