"""The values of many nodes at many samples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term, variables
from rulewright_miner.engine.nodes import Ints, Mask
from rulewright_miner.scalar.language import Language
from rulewright_miner.scalar.values import canonical, fingerprints, hash_rows, is_true, numpy_type, step
from rulewright_verify.exhaustive import Lanes, Values, evaluate_lanes

# Rows are evaluated in blocks that stay in the processor's cache.
_BLOCK_BYTES = 1 << 18
ALL = slice(None)


class Evaluator:
    """Computes nodes over classes, each of which is given by one node and its `size`. Anchors have the size -1.

    `inputs` has a row of samples for each anchor. It is sent to workers without the classes' values, which they
    compute again.
    """

    def __init__(
        self, language: Language, op: Ints, kids: Ints, size: Ints, inputs: Mapping[Term, Values], total: bool
    ) -> None:
        self._language, self._op, self._kids, self._size = language, op, kids, size
        self._inputs, self._total = inputs, total
        self.lanes = max((values.shape[1] for values in inputs.values()), default=8)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_classes"}

    @cached_property
    def _classes(self) -> tuple[dict[DType, Values], Values | None]:
        sorts = {template.dtype for template in self._language.templates}
        values = {sort: np.zeros((len(self._op), self.lanes), numpy_type(sort)) for sort in sorts}
        defined = None if self._total else np.ones((len(self._op), self.lanes), bool)
        for size in range(self._size.max() + 1):
            members = np.flatnonzero(self._size == size)
            for rows, sort, lanes in self._blocks(self._op[members], self._kids[members], ALL, values, defined):
                values[sort][members[rows]] = lanes.values
                if defined is not None and lanes.defined is not None:
                    defined[members[rows]] = lanes.defined
        return values, defined

    def blocks(self, op: Ints, kids: Ints, columns: slice = ALL) -> Iterator[tuple[Ints, DType, Lanes]]:
        """Some rows of the nodes at a time, with their type and their values at these samples."""
        return self._blocks(op, kids, columns, *self._classes)

    def _blocks(
        self, op: Ints, kids: Ints, columns: slice, values: dict[DType, Values], defined: Values | None
    ) -> Iterator[tuple[Ints, DType, Lanes]]:
        lanes = len(range(self.lanes)[columns])
        for number in np.bincount(op).nonzero()[0].tolist():
            template, params = self._language.templates[number], self._language.params[number]
            members = np.flatnonzero(op == number)
            widest = max(numpy_type(term.dtype).itemsize for term in (template, *params))
            height = max(1, _BLOCK_BYTES // (lanes * widest))
            for start in range(0, len(members), height):
                rows = members[start : start + height]
                inputs = {
                    param: Lanes(values[param.dtype][kid, columns], None if defined is None else defined[kid, columns])
                    for param, kid in zip(params, kids[rows].T, strict=False)
                }
                if template.op == "var":
                    inputs[template] = Lanes(self._inputs[template][kids[rows, 0], columns])
                result = evaluate_lanes(template, inputs, step)
                yield rows, template.dtype, Lanes(*(_filled(part, (len(rows), lanes)) for part in result))

    def rows(self, op: Ints, kids: Ints, columns: slice = ALL) -> tuple[Values, Mask]:
        """Comparable values, which differ between types, and where they are defined."""
        shape = len(op), len(range(self.lanes)[columns])
        values, defined = np.zeros(shape, np.int64), np.ones(shape, bool)
        for rows, sort, lanes in self.blocks(op, kids, columns):
            salt = hash_rows(np.frombuffer(sort.name.encode().ljust(8), np.uint8)[None]).view(np.int64)
            values[rows] = canonical(lanes.values, sort).astype(np.int64) ^ salt
            if lanes.defined is not None:
                defined[rows] = lanes.defined
        return values, defined

    def always(self, test: Term, classes: Ints) -> Mask:
        """For each row of `classes`, which the variables of `test` stand for, whether it is true at every sample."""
        values, _ = self._classes
        rows = np.arange(len(classes))
        # Most tests fail within a few samples.
        for columns in (slice(8), ALL):
            inputs = {x: Lanes(values[x.dtype][classes[rows, at], columns]) for at, x in enumerate(variables(test))}
            rows = rows[np.broadcast_to(is_true(test, inputs).all(axis=-1), rows.shape)]
        return np.asarray(np.bincount(rows, minlength=len(classes)) > 0)

    def fingerprints(self, nodes: tuple[Ints, Ints]) -> Values:
        hashes = np.zeros(len(nodes[0]), np.uint64)
        for rows, sort, lanes in self.blocks(*nodes):
            hashes[rows] = fingerprints(lanes, sort)
        return hashes


def _filled(part: Any, shape: tuple[int, int]) -> Any:
    return part if part is None or part.shape == shape else np.broadcast_to(part, shape)
