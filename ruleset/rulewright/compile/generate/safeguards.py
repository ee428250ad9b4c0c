"""The checks that generated code makes on the steps that rewriting has put at risk.

Usually the code runs with every floating-point flag raising an error, which costs nothing, and checks only the
values of steps that hide their flags. A `thorough` check reads the value of every such step, and heeds no flag.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rulewright.compile.dims import is_fixed
from rulewright.compile.forms import count_of, sizes_of
from rulewright.compile.generate.plan import Namespace, Plan, slots
from rulewright.compile.kernels import ranges
from rulewright.compile.marks import Mark
from rulewright.ir.dtypes import REAL
from rulewright.ir.term import Term
from rulewright.rewrite.factoring import FACTORED
from rulewright.rewrite.facts import Facts

# From this many multiplications up, BLAS may share a product among threads, whose flags NumPy cannot see.
_THREADED = 1 << 18
# The same for a product of two vectors.
_THREADED_DOT = 10_000


@dataclass(frozen=True)
class Safeguards:
    """`as_written` holds the sums that must be made by NumPy's own call, and `unfused` those that may not be fused.

    `facts` are what the inputs are known to be. Without them, every solve and inverse is left to numpy.linalg.
    """

    marks: Mapping[Term, Mark] = field(default_factory=dict)
    thorough: bool = False
    as_written: frozenset[Term] = frozenset()
    unfused: frozenset[Term] = frozenset()
    facts: Facts | None = None

    @property
    def uses_flags(self) -> bool:
        return bool(self.marks) and not self.thorough

    def is_moved(self, node: Term) -> bool:
        return Mark.MOVED in self.marks.get(node, Mark(0))

    def checked(self, node: Term, plan: Plan, names: Namespace, *, sparse: bool) -> Plan:
        """`plan`, with the checks that `node` needs. `sparse` says that SciPy has a part in it."""
        mark = self.marks.get(node)
        if not mark or plan.overwrites is not None or not plan.operands:
            return plan
        if node.op == "cholesky":
            # A factor's elements are about the roots of its matrix's, and so further inside their range.
            return plan
        if any(x.dtype is REAL for x in plan.operands):
            # These may be anything that a library gives, and not arrays at all.
            return plan
        every = len(plan.operands)
        silent = sparse or plan.silent or _hides_flags(node)
        if self.thorough:
            plan = replace(plan, text=f"{names.helper(ranges.quietly)}(lambda: {plan.text})")
        if (self.thorough and mark & (Mark.MOVED | Mark.REJOINS)) or (silent and Mark.MOVED in mark):
            is_product = node.op == "matmul" and plan.operands == node.args
            plan = _through(ranges.product_in_range if is_product else ranges.in_range, plan, every, names)
        if (self.thorough or silent) and Mark.BRINK in mark and not plan.finite:
            plan = _through(ranges.in_domain, plan, every, names)
        if Mark.PARTED in mark:
            plan = _through(ranges.uncancelled, plan, 1, names)
        return plan


def _hides_flags(node: Term) -> bool:
    if node.op != "matmul":
        return node.op in ("fromfunction", *FACTORED) or (node.op == "opaque" and node.name.startswith("special."))
    if not is_fixed([*node.shape, *node.args[0].shape]):
        return True
    work = count_of(node) * sizes_of(node.args[0])[-1]
    return work >= (_THREADED if node.shape else _THREADED_DOT) or not ranges.products_raise_flags()


def _through(check: Any, plan: Plan, operands: int, names: Namespace) -> Plan:
    """The plan inside a check, which is also given so many of its operands."""
    return replace(plan, text=names.call(check, plan.text, *slots(operands)), in_place={}, compound=False)
