"""The engines that get a Python module: which operators and types each has, and which code its module carries."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from rulewright.export.runtime import onnx_table
from rulewright.export.runtime.values import MACHINE_TYPES
from rulewright.ir.dtypes import BOOL, REAL, DType

_CORE = ("dims", "values", "spans", "expr", "readings", "patterns", "guards", "matching", "costs", "driver")


@dataclass(frozen=True)
class Engine:
    """`written_out` are operators that it has only as their definitions; `produced_out` only on the right side.

    `unspecified` are operators whose float results it may give other bits than the rule language does. `lacks` says
    whether it is without one of its `operators` in a type.
    """

    title: str
    operators: frozenset[str]
    types: tuple[str, ...]
    written_out: frozenset[str]
    unspecified: frozenset[str]
    modules: tuple[str, ...]
    rules_function: str
    rewrite_function: str
    takes: str
    rules_are: str
    produced_out: frozenset[str] = frozenset()
    lacks: Callable[[str, DType], bool] = lambda op, dtype: False


def _onnx_lacks(op: str, dtype: DType) -> bool:
    """ONNX divides integers by truncating, floors only their remainders, and does not order bools."""
    is_fractional = dtype.is_float or dtype is REAL
    lacking = {"floordiv": dtype.kind != "uint", "tdiv": is_fractional, "mod": is_fractional}
    lacking |= dict.fromkeys(("lt", "le", "gt", "ge"), dtype is BOOL)
    return lacking.get(op, False)


ONNX = Engine(
    "ONNX",
    frozenset(
        {*onnx_table.ONNX_ELEMENTWISE, *onnx_table.ONNX_INTEGER, *onnx_table.ONNX_REDUCTIONS, *onnx_table.ONNX_OTHERS}
        | {"floordiv"}
    ),
    MACHINE_TYPES,
    frozenset({"outer", "variance", "log1p", "expm1"}),
    frozenset({"sign", "mod", "tmod"}),
    (*_CORE, "onnx_table", "onnx_support", "onnx_read", "onnx_write", "onnx_proto", "onnxscript_rules"),
    "onnxscript_rules",
    "rewrite_onnx",
    "an onnx.ModelProto or an ir.Model",
    "onnxscript RewriteRules, for `onnxscript.rewriter.rewrite(model, RULES)`",
    lacks=_onnx_lacks,
)
ENGINES = {"onnxscript": ONNX}
