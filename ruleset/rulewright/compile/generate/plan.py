"""How one node is written, and the names that the written code may use."""

from __future__ import annotations

import math
import operator
import re
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rulewright.compile.forms import numpy_type
from rulewright.ir.dtypes import BOOL, DType
from rulewright.ir.term import Term
from rulewright.ops import NAMED

# The names that generated code gives a meaning of its own, beside t1, t2... and k1, k2...
RESERVED = frozenset(
    {
        *("np", "operator", "optimized", "commit", "bool", "int", "float", "complex", "slice", "dict", "min", "max"),
        *("abs", "item", "expect", "unshared", "from_kernel", "stay", "stay_finite", "require_finite", "tabulate"),
        *("inner", "sumsq", "long_sum", "row_sums", "column_sums", "axpy", "add_to_diagonal", "stacked_product"),
        *("in_range", "product_in_range", "moved_product", "in_domain", "uncancelled", "moderate", "quietly"),
        *("factorise", "definite_factor", "Triangle", "solve_triangular", "invert_triangular", "triangular_product"),
        *("triangular_gram", "check_swap", "gather", "summed_at", "require_positions", "clamped"),
        *("correlate", "correlated", "conv", "conv_transpose", "max_pool", "avg_pool"),
        *("sampled", "sampled_sum", "sparse_sum", "sparse_matmul", "as_sparse", "of_kind", "compressed", "Product"),
        *(op.name for op in NAMED if op.own_kernel),
    }
)


@dataclass
class Plan:
    """Python text for a node, with `{0}`, `{1}`... for its `operands`.

    `memory` says whether the result is a new array, a view of the operands, or perhaps either. `in_place` maps the
    position of an operand to a statement that leaves the result in that operand's memory. With `overwrites`, `text`
    itself is such a statement, and the operand at that position is first copied if anything else needs it.
    """

    text: str
    operands: tuple[Term, ...] = ()
    memory: Literal["new", "view", "either"] = "new"
    in_place: dict[int, str] = field(default_factory=dict)
    overwrites: int | None = None
    # Whether the text needs brackets to be an operand.
    compound: bool = False
    # Whether a result of rank 0 is known to be a NumPy scalar, not an array.
    scalar: bool = False
    read_only: bool = False
    # Whether an overflow or an underflow in it may raise no floating-point flag.
    silent: bool = False
    # Whether it checks for itself that its result is finite.
    finite: bool = False


class Namespace:
    """The globals of generated code. Whatever came from the user is an object here, never text in the code."""

    def __init__(self, exact: bool) -> None:
        self.exact = exact
        self.values: dict[str, Any] = {"np": np, "operator": operator}
        self.functions: list[str] = []
        self._names: dict[int, str] = {}

    def helper(self, function: Any) -> str:
        """The name of one of our own functions."""
        name: str = function.__name__
        assert name in RESERVED
        self.values[name] = function
        return name

    def call(self, function: Any, *words: object) -> str:
        """A call of one of our own functions."""
        return f"{self.helper(function)}({', '.join(map(str, words))})"

    def constant(self, value: Any, hint: str = "") -> str:
        if id(value) not in self._names:
            # Variables have no leading underscore, so these names cannot clash with theirs.
            label = "_".join(re.findall(r"[A-Za-z0-9]+", hint))
            name = f"_{label}_{len(self._names) + 1}" if label else f"k{len(self._names) + 1}"
            self._names[id(value)], self.values[name] = name, value
        return self._names[id(value)]


def slots(count: int, first: int = 0) -> list[str]:
    """The places of so many operands in the text of a plan."""
    return [f"{{{at}}}" for at in range(first, first + count)]


def type_text(dtype: DType) -> str:
    return f"np.{numpy_type(dtype).name}"


def number_text(term: Term) -> str:
    """A literal as a Python number, which takes the type of the array that it meets."""
    value = term.value
    if not term.dtype.is_float:
        return str(bool(value) if term.dtype is BOOL else int(value))
    if not math.isfinite(value):
        return str(value).replace("inf", "np.inf").replace("nan", "np.nan")
    kind = numpy_type(term.dtype).type
    short = float(str(kind(value)))
    return repr(short if kind(short) == kind(value) else value)


def scalar_text(term: Term) -> str:
    """A literal as a NumPy scalar."""
    return f"{type_text(term.dtype)}({number_text(term)})"
