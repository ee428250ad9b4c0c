"""The last conditions on a call, which are known only once the code for it is written."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from rulewright.compile.capture.guards import Matcher
from rulewright.compile.dims import is_fixed, reduced_count, size_text, usual
from rulewright.compile.forms import is_sparse_class, sparse_kinds
from rulewright.compile.kernels.checks import may_write
from rulewright.compile.kernels.registry import REGISTRY
from rulewright.compile.recording import Recording
from rulewright.compile.trace.worth import compiling_seconds, running_seconds
from rulewright.ir import sizes
from rulewright.ir.term import Dim, Term
from rulewright.ops import OPS
from rulewright.ops.build import requirements
from rulewright.rewrite.accuracy import longest_short

# The least value of a named size.
SHORTEST = 2
# Code for one density of a sparse input serves until that has changed by this factor.
_DENSITY_RANGE = 4
# Code that was chosen for some sizes is taken to be as good for others within this factor.
_SIZE_RANGE = 2


def inputs_read(recording: Recording, nodes: Collection[Term]) -> dict[Term, Any]:
    """The inputs of the code, with their values in this call. Every draw is made, and every size may be in a shape."""
    values, read = recording.trace.inputs, set(nodes)
    drawn = recording.world.inputs.draws
    return {x: values[x] for x in (*drawn, *(x for x in values if x in read or x.op == "size"))}


def matcher(
    recording: Recording, inputs: Sequence[Term], checks: Sequence[str], before: Sequence[Term], after: Sequence[Term]
) -> Matcher:
    """`before` and `after` are the nodes of the program as it was traced, and as it will run."""
    given, guards = recording.world.inputs, recording.world.guards
    conditions = [f"{guards.constant(REGISTRY)}.version == {REGISTRY.version}", *given.distinctness()]
    conditions += [*_on_memory(recording), *checks]
    if named := list(given.sizes.values()):
        nodes = list(dict.fromkeys([*recording.trace.made, *before, *after]))
        conditions += map(size_text, _on_sizes(recording, nodes))
        conditions.append(f"{guards.constant(_Tuning(named, after))}({', '.join(map(size_text, named))})")
    codes = [(given.draws.get(leaf) or given.sources[leaf]).code for leaf in inputs]
    return guards.matcher(codes, conditions, list(_on_writes(recording)))


def _on_memory(recording: Recording) -> Iterator[str]:
    trace = recording.trace
    for leaf, source in recording.world.inputs.sources.items():
        code, value = source.code, trace.inputs[leaf]
        if is_sparse_class(type(value)):
            yield f"{value.nnz // _DENSITY_RANGE} <= {code}.nnz <= {value.nnz * _DENSITY_RANGE + 16}"
        elif leaf.shape and (trace.exact or trace.layouts.consulted(leaf)):
            in_order = value.flags.c_contiguous and not is_fixed(leaf.shape)
            yield f"{code}.flags.c_contiguous" if in_order else f"{code}.strides == {value.strides}"


def _on_writes(recording: Recording) -> Iterator[str]:
    trace, sources = recording.trace, recording.world.inputs.sources
    arrays = {leaf: source.code for leaf, source in sources.items() if type(trace.inputs[leaf]) is np.ndarray}
    arrays |= {leaf: f"{sources[leaf].code}.data" for leaf in sparse_kinds(trace.inputs)}
    for leaf in trace.written:
        others = [code for other, code in arrays.items() if other is not leaf]
        yield f"{recording.world.guards.constant(may_write)}({', '.join([arrays[leaf], *others])})"


def _on_sizes(recording: Recording, nodes: Sequence[Term]) -> list[sizes.Condition]:
    """The sizes must leave the program well-formed, broadcast as they did, and leave each sum long or short."""
    trace = recording.trace
    found: list[sizes.Condition] = [*trace.conditions, *requirements(*nodes)]
    lengths = dict.fromkeys(dim for node in (*trace.inputs, *nodes) for dim in node.shape)
    found += [sizes.le(SHORTEST, dim) for dim in lengths if isinstance(dim, Term)]
    for node in nodes:
        if node.dtype.is_float:
            summed: list[Dim] = [reduced_count(node)] if OPS[node.op].family == "reduction" else []
            for count in (dim for dim in (*node.shape, *summed) if isinstance(dim, Term)):
                is_short = sizes.le(count, longest_short(node.dtype))
                found.append(is_short if usual(is_short) else sizes.negate(is_short))
    return [condition for condition in dict.fromkeys(found) if condition is not True]


class _Tuning:
    """Whether code is to be used at some sizes. Far from its own, it is until its calls took as long as compiling."""

    def __init__(self, names: Sequence[Term], nodes: Sequence[Term]) -> None:
        self._names, self._nodes = names, nodes
        self._ranges = [range(usual(name) // _SIZE_RANGE, usual(name) * _SIZE_RANGE + 1) for name in names]
        self._limit = compiling_seconds(len(nodes))
        # For sizes of each magnitude, the estimated seconds of a call, and of all such calls so far.
        self._each: dict[tuple[int, ...], float] = {}
        self._spent: dict[tuple[int, ...], float] = {}

    def __call__(self, *values: int) -> bool:
        if all(map(range.__contains__, self._ranges, values)):
            return True
        key = tuple(map(int.bit_length, values))
        if key not in self._each:
            self._each[key] = running_seconds(self._nodes, dict(zip(self._names, values, strict=True)))
        self._spent[key] = self._spent.get(key, 0.0) + self._each[key]
        return self._spent[key] < self._limit
