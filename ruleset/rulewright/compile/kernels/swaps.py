"""The run-time check that the smaller of two equivalent systems is about as accurate as the larger."""

from __future__ import annotations

from typing import Any

import numpy as np

from rulewright.compile.kernels.factors import cholesky_or_none
from rulewright.compile.kernels.ranges import SpoiltError

# The bound on the smaller system's error may be this many times that of the larger.
_UNEVEN = 16
# Up to this condition number, a solution is good to a few roundings.
_WELL_CONDITIONED = 40
# Enough to have the largest eigenvalue within a small factor.
_POWER_STEPS = 3


def check_swap(tall: Any, gram: Any, scale: Any, shift: Any, damped: bool) -> Any:
    """The operands are those of `rewrite.swaps.Swap`.

    The larger system is `damped` if its solution is multiplied by `tall.T`. That removes most of its error, however
    badly it is conditioned, so the smaller must then be well conditioned.
    """
    with np.errstate(all="ignore"):
        small = np.multiply(gram, scale, dtype=float)
        small.flat[:: len(small) + 1] += shift
        is_finite = np.isfinite(small.trace())
        if not (is_finite and (_is_well_conditioned(small) if damped else _is_no_worse(small, tall, scale, shift))):
            raise SpoiltError
    return np.float64(0)


def _is_well_conditioned(matrix: Any) -> bool:
    """Overwrites the matrix."""
    vector = matrix[matrix.diagonal().argmax()]
    for _ in range(_POWER_STEPS):
        vector = matrix @ (vector / np.linalg.norm(vector))
    matrix.flat[:: len(matrix) + 1] -= np.linalg.norm(vector) / _WELL_CONDITIONED
    return cholesky_or_none(matrix) is not None


def _is_no_worse(small: Any, tall: Any, scale: Any, shift: Any) -> bool:
    """The larger matrix counts with its diagonal scaled to 1, which is what decides the accuracy of its factors."""
    diagonal = np.sort(np.einsum("ij,ij->i", tall, tall)) * scale + shift
    # One row more than there are columns are dependent, so scaling leaves an eigenvalue of at most `shift / typical`.
    largest, typical = diagonal[-1], diagonal[max(len(tall) - len(small) - 1, 0)]
    if largest <= _UNEVEN * typical:
        return True
    least, most = np.linalg.eigvalsh(small)[[0, -1]]
    return bool(most <= _UNEVEN * least * max(most / largest, 1) * typical / shift)
