"""Kernels by operator and array kind."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rulewright.compile.forms import is_sparse_class
from rulewright.compile.kernels import dense, sparse
from rulewright.errors import RulewrightError, nearest
from rulewright.ops import OPS

Kernel = Callable[..., Any]
_OPERATORS = {
    *(op.name for op in OPS.values() if op.family in ("elementwise", "reduction", "scan")),
    *("matmul", "outer", "trace", "diag", "axpy", "sampled"),
} - {"cast", "zeros_like", "ones_like"}
_DENSE: dict[str, Kernel] = {
    **{op.name: op.function for op in OPS.values() if op.own_kernel},
    **{kernel.__name__: kernel for kernel in (dense.axpy, dense.sumsq)},
}
_SPARSE: dict[str, Kernel] = {"sampled": sparse.sampled, "sum": sparse.sparse_sum, "matmul": sparse.sparse_matmul}


class Registry:
    """Users' kernels. `version` grows with each change, which tells compiled functions to compile again."""

    def __init__(self) -> None:
        self.kernels: dict[tuple[str, type], Kernel] = {}
        self.version = 0

    def registered(self, operator: str, kind: type) -> Kernel | None:
        """The user's kernel for this very class, or else for the nearest of its base classes."""
        if not self.kernels:
            return None
        return next((self.kernels[operator, base] for base in kind.__mro__ if (operator, base) in self.kernels), None)


REGISTRY = Registry()


def built_in(operator: str, kind: type) -> Kernel:
    kernel = (_SPARSE if is_sparse_class(kind) else _DENSE).get(operator)
    if kernel is None:
        raise RulewrightError(f"there is no kernel for `{operator}` on {kind.__name__}", "add one with register_kernel")
    return kernel


def register_kernel(operator: str, kind: type, kernel: Kernel | None, *, definition: bool = False) -> None:
    """Have generated code call `kernel` for `operator` on arrays of class `kind`; with None, stop doing so.

    `kind` is `numpy.ndarray`, or a class of scipy.sparse or a base of one, such as `sparray`. The first sparse operand
    decides the kind. The kernel gets the operands, and `axis` and `keepdims` by keyword where the operator has them,
    and must not change them. With `definition`, `operator` is the name of a `def` in a ruleset.
    """
    if not definition and operator not in _OPERATORS:
        remedy = nearest(str(operator), _OPERATORS, "for a `def` of a ruleset, pass definition=True")
        raise RulewrightError(f"`{operator}` is not an operator that takes a kernel", remedy)
    if not isinstance(kind, type) or not (kind is np.ndarray or kind.__module__.startswith("scipy.sparse")):
        remedy = "pass numpy.ndarray or a class of scipy.sparse; other kinds of array run as written"
        raise RulewrightError(f"no kernel for `{operator}` can be registered on {kind!r}", remedy)
    if kernel is None:
        REGISTRY.kernels.pop((operator, kind), None)
    elif callable(kernel):
        REGISTRY.kernels[operator, kind] = kernel
    else:
        raise RulewrightError(f"the kernel for `{operator}` is a {type(kernel).__name__}", "pass a function")
    REGISTRY.version += 1
