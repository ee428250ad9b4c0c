"""Run-time tests of a matrix's structure. Each gives up early on most matrices that lack it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

# Rows that are read together, so that their columns stay in the cache.
STRIP = 128


def _strips(rows: int) -> Iterator[tuple[int, int]]:
    """The first strip is thin, since most matrices that lack a structure show it at once."""
    return pairwise([0, *range(2, rows, STRIP), rows])


def is_positive(array: Any) -> bool:
    return bool((array > 0).all())


def is_lower(matrix: Any) -> bool:
    return not matrix[0, -1] and not any(
        (matrix[start:stop, stop:] != 0).any() or np.triu(matrix[start:stop, start:stop] != 0, 1).any()
        for start, stop in _strips(len(matrix))
    )


def is_upper(matrix: Any) -> bool:
    return is_lower(matrix.T)


def is_diagonal(matrix: Any) -> bool:
    if matrix[0, 1] or matrix[1, 0]:
        return False
    return bool(np.count_nonzero(matrix != 0) == np.count_nonzero(matrix.diagonal()))


def has_blocks(edges: Sequence[int], matrix: Any) -> bool:
    """Whether all is zero outside the blocks on the diagonal that lie between these rows."""
    return not any(
        (matrix[start:stop, :start] != 0).any() or (matrix[start:stop, stop:] != 0).any()
        for start, stop in pairwise(edges)
    )


def is_symmetric(matrix: Any, slack: float = 0.0) -> bool:
    """`slack` is how far two elements may differ, as a share of the diagonal elements in their row and column."""
    roots = np.sqrt(matrix.diagonal() * slack) if slack else matrix.diagonal()
    for start, stop in _strips(len(matrix)):
        below, above = matrix[start:stop, :stop], matrix[:stop, start:stop].T
        if (below == above).all():
            continue
        if not slack or not (abs(below - above) <= roots[start:stop, None] * roots[:stop]).all():
            return False
    return True
