"""Evaluating a term on many inputs at once. Every array has one extra, leading axis, which runs over the inputs.

Elements are 64-bit integers, which wrap and so are exact for sums and products, or floats, in which NaN stands for
undefined. This only proposes rules: the prover and the reference evaluator judge them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial, reduce
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import NDArray

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import BOOL, INTEGER
from rulewright.ir.shapes import fits
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Term, walk
from rulewright.ops import NAMED, OPS, Op
from rulewright.ops.build import NONE, rebuild, requirements, var
from rulewright.ops.expand import definition, expand
from rulewright.ops.record import AXIS
from rulewright.ops.tabulate import tabulate
from rulewright.rewrite.graph import arrays
from rulewright_miner.arrays import inverses
from rulewright_miner.arrays.kernels import kernel_for
from rulewright_miner.engine.nodes import Mask

Batch: TypeAlias = NDArray[Any]
Step: TypeAlias = Callable[..., Batch]
# What a program raises for operands whose shapes do not suit an operator.
ILL_FORMED = (ValueError, IndexError)


def _aligned(*arrays: Batch) -> list[Batch]:
    rank = max(array.ndim for array in arrays)
    return [a if a.ndim == rank else a.reshape(len(a), *[1] * (rank - a.ndim), *a.shape[1:]) for a in arrays]


def _axes(node: Term, x: Batch) -> tuple[int, ...]:
    given = range(x.ndim - 1) if node.attrs.axis is None else normalize_axis_tuple(node.attrs.axis, x.ndim - 1)
    return tuple(axis + 1 for axis in given)


def _axis(node: Term, x: Batch) -> int:
    return normalize_axis_index(node.axis, x.ndim - 1) + 1


def _flat(x: Batch) -> Batch:
    return x.reshape(len(x), math.prod(x.shape[1:]))


def _bits(function: Step) -> Step:
    return lambda x, y: function(x.astype(np.int64), y.astype(np.int64)) + 0 * (x + y)


def _quotient(function: Step) -> Step:
    return lambda x, y: function(x, np.where(y == 0, np.nan, y))


def _power(x: Batch, y: Batch) -> Batch:
    if x.dtype.kind == "i":
        return np.power(x, y)
    return np.where((x != x) | (y != y) | ((x == 0) & (y < 0)), np.nan, np.power(x, y))


def _function(record: Op) -> Step:
    """The record's kernel, which is made to give NaN outside its domain, and a truth value as a number."""
    run, domain = record.function, record.domain
    if domain:
        return lambda x: run(np.where(domain.covers(x, x), x, np.nan))
    if record.result == "bool":
        return lambda *xs: np.where(reduce(np.logical_or, map(np.isnan, xs)), np.nan, run(*xs))
    return run


def _finds(record: Op) -> bool:
    """Whether it is like `argmax`, of which NumPy's takes one axis, and gives the place of a NaN for a result."""
    return record.family == "reduction" and AXIS in record.signature


_ELEMENTWISE: dict[str, Step] = {
    **{op.name: _function(op) for op in NAMED if op.family == "elementwise" and (op.numpy or op.own_kernel)},
    **{name: _bits(OPS[name].function) for name in ("and", "or", "xor", "shl", "shr")},
    **{name: _quotient(OPS[name].function) for name in ("div", "floordiv", "mod", "tdiv", "tmod")},
    "pow": _power,
    "where": lambda p, x, y: np.where(p != p, np.nan, np.where(p != 0, x, y)),
    "isnan": lambda x: np.isnan(x) * 1.0,
    "isfinite": lambda x: np.isfinite(x) * 1.0,
}
_ALONG_AXES: dict[str, Step] = {
    **{op.name: op.function for op in NAMED if op.family in ("reduction", "scan") and op.numpy and not _finds(op)},
    # A truth value is a number here, so that it can be undefined.
    "any": partial(np.max, initial=0),
    "all": partial(np.min, initial=1),
    "argsort": lambda x, axis: np.argsort(x, axis=axis, kind="stable").astype(x.dtype),
}


def _cast(node: Term, x: Batch) -> Batch:
    if node.dtype is BOOL:
        return np.asarray(np.abs(np.sign(x)))
    return np.trunc(x) if node.dtype.is_integral and x.dtype.kind == "f" else x


def _matmul(node: Term, a: Batch, b: Batch) -> Batch:
    if a.ndim == 1 or b.ndim == 1:
        raise ValueError("`@` does not take a scalar")
    product = np.matmul(*_aligned(a[:, None] if a.ndim == 2 else a, b[..., None] if b.ndim == 2 else b))
    product = product[..., 0, :] if a.ndim == 2 else product
    return np.asarray(product[..., 0] if b.ndim == 2 else product)


def _diag(node: Term, x: Batch) -> Batch:
    if x.ndim == 3:
        return np.diagonal(x, 0, 1, 2)
    _, side = x.shape
    return np.where(np.eye(side, dtype=bool), x[:, None], 0)


def _transpose(node: Term, x: Batch) -> Batch:
    return x.transpose(0, *_axes(node, x)[:: -1 if node.attrs.axis is None else 1])


# What needs its node, and the operators of linear algebra, which are too common to run by their formulas.
_WITH_NODE: dict[str, Step] = {
    "not": lambda node, x: (1 if node.dtype is BOOL else -1) - x,
    "cast": _cast,
    "matmul": _matmul,
    "inv": lambda node, a: inverses.inv(a),
    "solve": lambda node, a, b: _matmul(node, inverses.inv(a), b),
    "det": lambda node, a: inverses.det(a),
    "cholesky": lambda node, a: inverses.cholesky(a),
    "spd": lambda node, a: inverses.spd(a),
    "outer": lambda node, x, y: _flat(x)[:, :, None] * _flat(y)[:, None, :],
    "trace": lambda node, x: np.trace(x, 0, 1, 2),
    "diag": _diag,
    "transpose": _transpose,
    "ndim": lambda node, x: np.array([x.ndim - 1], x.dtype),
    "dim": lambda node, x: np.array([x.shape[_axis(node, x)]], x.dtype),
    "same_shape": lambda node, x, y: np.array([x.shape[1:] == y.shape[1:]], x.dtype),
    "fits": lambda node, y, x: np.array([fits(y.shape[1:], x.shape[1:])], x.dtype),
}
# NumPy's own `mean` and the like would warn of empty arrays, and not keep NaN for undefined.
_DEFINED = frozenset(op.name for op in NAMED if op.definition and not (op.numpy and op.family == "elementwise"))
_WRITTEN_OUT = _DEFINED - set(_WITH_NODE)


def can_run(node: Term) -> bool:
    """Whether a node's own operator has a meaning here."""
    tables = (_WITH_NODE, _WRITTEN_OUT, _ELEMENTWISE, _ALONG_AXES)
    return (
        node.op in ("call", "fromfunction") or bool(OPS[node.op].formula) or any(node.op in table for table in tables)
    )


def _step(node: Term, exact: bool) -> Step:
    op, family = node.op, OPS[node.op].family
    if op in _WITH_NODE:
        return partial(_WITH_NODE[op], node)
    if op in _ELEMENTWISE:
        function = _ELEMENTWISE[op]
        return function if len(node.args) == 1 else lambda *args: function(*_aligned(*args))
    if op in _ALONG_AXES and family == "reduction":
        return lambda x: _ALONG_AXES[op](x, axis=_axes(node, x), keepdims=node.attrs.keepdims)
    if op in _ALONG_AXES:
        return lambda x: _ALONG_AXES[op](x, axis=_axis(node, x))
    if not can_run(node):
        raise RulewrightError(f"cannot mine with `{op}`", "leave it out")
    count = len(arrays(node))

    def at_their_shapes(*operands: Batch) -> Batch:
        shapes = tuple(x.shape[1:] for x in operands[:count])
        sizes = tuple(None if size is None else int(size[0]) for size in operands[count:])
        return _sized_step(node, shapes, sizes, exact)(*operands[:count])

    return at_their_shapes


@lru_cache(maxsize=1 << 14)
def _sized_step(general: Term, shapes: tuple[tuple[int, ...], ...], sizes: tuple[int | None, ...], exact: bool) -> Step:
    """A call or an index formula, on arrays of these shapes and with these numbers for its other operands."""
    leaves = [var(str(at), general.args[at].dtype, shape) for at, shape in enumerate(shapes)]
    node = rebuild(general, [*leaves, *(NONE if size is None else as_term(size) for size in sizes)])
    if node.flaw:
        return partial(_refuse, node.flaw)
    if kernel := kernel_for(node):
        return kernel
    if body := definition(node, floats_too=True):
        program = Program(body, exact)
        return lambda *operands: program({leaf.name: x for leaf, x in zip(leaves, operands, strict=True)}, {})
    if OPS[node.op].moves and OPS[node.op].linear:
        return partial(_gathered, _sources(node, shapes))
    return partial(_tabulated, node, np.int64 if exact else np.float64)


def _refuse(flaw: str, *operands: Batch) -> Batch:
    raise ValueError(flaw)


def _sources(node: Term, shapes: Sequence[tuple[int, ...]]) -> Batch:
    """Where each element of a node that only moves them comes from, with its operands laid end to end."""
    starts = accumulate(map(math.prod, shapes), initial=0)
    places = [at + np.arange(math.prod(shape)).reshape(1, *shape) for shape, at in zip(shapes, starts, strict=False)]
    return np.asarray(_tabulated(node, np.int64, *places)[0])


def _gathered(sources: Batch, *operands: Batch) -> Batch:
    count = max(map(len, operands))
    rows = [_flat(x) if len(x) == count else _flat(x).repeat(count, axis=0) for x in operands]
    return (np.concatenate(rows, axis=1) if len(rows) > 1 else rows[0]).take(sources, axis=1)


def _tabulated(node: Term, kind: type, *operands: Batch) -> Batch:
    def step(part: Term, values: Sequence[Batch]) -> Batch:
        if part.op == "literal":
            return np.asarray(part.value, {BOOL: bool, INTEGER: np.int64}.get(part.dtype, kind))
        if part.op == "cast":
            return _cast(part, values[0].astype(kind))
        # Positions, and the elements of an exact program, must not pass through floats.
        if all(x.dtype.kind != "f" for x in values):
            return np.asarray(OPS[part.op].function(*values))
        return _WITH_NODE[part.op](part, *values) if part.op in _WITH_NODE else _ELEMENTWISE[part.op](*values)

    return np.asarray(tabulate(node, operands, step, batch=max(map(len, operands), default=1)), kind)


def is_polynomial(term: Term) -> bool:
    """Whether `term` only adds, multiplies and moves elements, with whole numbers for constants."""

    def allowed(node: Term) -> bool:
        if node.op == "literal":
            return not isinstance(node.value, float) and node.value % 1 == 0 and abs(int(node.value)) < 2**62
        if node.op == "pow":
            return node.args[1].op == "literal" and node.args[1].value >= 0
        return OPS[node.op].ring or OPS[node.op].family in ("leaf", "query")

    return all(node.dtype is not BOOL and allowed(node) for node in walk(expand(term, ["call"])))


def _number(node: Term, exact: bool) -> float:
    try:
        return int(node.value) if exact else float(node.value)
    except OverflowError:
        return math.inf if int(node.value) > 0 else -math.inf


class Program:
    """A term, ready to run at any shapes. With `exact` it runs on integers, and must be polynomial."""

    def __init__(self, term: Term, exact: bool = False) -> None:
        self._type = np.int64 if exact else np.float64
        nodes = walk(expand(term, _WRITTEN_OUT, floats_too=True))
        rows = {node: row for row, node in enumerate(nodes)}
        self._start: list[Any] = [
            np.array([_number(node, exact)], self._type) if node.op == "literal" else None for node in nodes
        ]
        self._inputs = [(rows[node], node.name) for node in nodes if node.op == "var"]
        self._sizes = [(rows[node], node.name) for node in nodes if node.op in ("size", "index")]
        self._steps = [
            (rows[node], _step(node, exact), [rows[arg] for arg in node.args]) for node in nodes if node.args
        ]

    def __call__(self, inputs: Mapping[str, Batch], sizes: Mapping[str, Any]) -> Batch:
        """The values, or one of ILL_FORMED. A size is a number, or outside shapes a number for each input."""
        values = self._start.copy()
        for row, name in self._inputs:
            values[row] = inputs[name]
        for row, name in self._sizes:
            values[row] = np.array(sizes[name], self._type, ndmin=1)
        with np.errstate(all="ignore"):
            for row, step, operands in self._steps:
                values[row] = step(*[values[operand] for operand in operands])
        result: Batch = values[-1]
        return result


@lru_cache(maxsize=256)
def needs_of(term: Term) -> list[Program]:
    """The conditions on sizes and indices under which a term exists."""
    return list(map(Program, requirements(term)))


def all_met(conditions: Iterable[Program], sizes: Mapping[str, Any], count: int) -> Mask:
    """Which of `count` choices of sizes and indices meet all the conditions."""
    met = np.ones(count, bool)
    for condition in conditions:
        met &= condition({}, sizes) == 1
    return met
