"""SMT-LIB for the operators that the export refuses: unknown functions, with a few laws."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from zlib import crc32

from rulewright.export import smt_scalars
from rulewright.export.result import InexpressibleError
from rulewright.export.smt_arrays import Element, Script, all_of, applied, positions
from rulewright.ir.dtypes import BOOL, INTEGER, REAL, DType
from rulewright.ir.term import Term, literal
from rulewright.ops import OPS
from rulewright.ops.build import apply
from rulewright.ops.expand import domain_tests
from rulewright.ops.traits import may_be_undefined
from rulewright.rules.rule import operator_text


class WithUnknowns(Script):
    """An operator that SMT-LIB lacks is an unknown function of its operands. That adds models, so `unsat` carries over.

    `unknowns` has the operator that each such function stands for.
    """

    def __init__(self) -> None:
        super().__init__()
        self.unknowns: dict[str, str] = {}

    def element(self, node: Term, index: list[str]) -> Element:
        if node.op in ("sort", "argsort") and not node.args[0].dtype.is_float:
            return self._sorted(node, index)
        try:
            return super().element(node, index)
        except InexpressibleError:
            return self._unknown_of_arrays(node, index)

    def elementwise(self, node: Term, xs: list[Element]) -> Element:
        try:
            return super().elementwise(node, xs)
        except InexpressibleError:
            return self._unknown_function(node, xs)

    def _unknown(self, node: Term, variant: str, operands: Sequence[tuple[str, DType]], dtype: DType) -> str:
        """A call of the function that stands for one variant of an operator. Each operand comes with its type."""
        name = f"{node.op}.{variant}"
        if name not in self.unknowns:
            self.unknowns[name] = node.op
            sorts = " ".join(smt_scalars.sort(own) for _, own in operands)
            self.lines.append(f"(declare-fun {name} ({sorts}) {smt_scalars.sort(dtype)})")
        return applied(name, [value for value, _ in operands])

    def _unknown_function(self, node: Term, xs: list[Element]) -> Element:
        operands = [(x.value, arg.dtype) for x, arg in zip(xs, node.args, strict=True)]
        variant = f"{node.args[0].dtype}.{node.dtype}.{len(xs)}"
        value, defined = self._unknown(node, variant, operands, node.dtype), "true"
        if node.dtype is REAL and (domain := OPS[node.op].domain):
            tests = domain_tests(node.args[0], domain)
            defined = all_of(self.elementwise(test, [xs[0], self.at(test.args[1], [])]).value for test in tests)
        elif may_be_undefined(node):
            defined = self._unknown(node, f"{variant}.defined", operands, BOOL)
        return Element(value, all_of([defined, *(x.defined for x in xs)]))

    def _unknown_of_arrays(self, node: Term, index: list[str]) -> Element:
        """A function of all the elements of the operands, as a sum of floats is, whose order is not specified."""
        values, masks = [(i, INTEGER) for i in index], [(i, INTEGER) for i in index]
        for arg in (arg for arg in node.args if arg.op != "none"):
            spots = positions(node, arg.shape)
            values += [(self.at(arg, spot).value, arg.dtype) for spot in spots]
            masks += [(self.at(arg, spot).defined, BOOL) for spot in spots]
        shapes = [(arg.dtype.name, arg.shape) for arg in node.args]
        variant = f"{crc32(repr((operator_text(node), shapes)).encode()):x}"
        value = self._unknown(node, variant, values, node.dtype)
        if all(mask == "true" for mask, _ in masks[len(index) :]) and not may_be_undefined(node):
            return Element(value)
        return Element(value, self._unknown(node, f"{variant}.defined", masks, BOOL))

    def _sorted(self, node: Term, index: list[str]) -> Element:
        """A stable sort puts each element after as many others as come before it."""
        x, axis = node.args[0], node.axis
        lane = [self.at(x, [*index[:axis], k, *index[axis + 1 :]]) for (k,) in positions(node, [x.shape[axis]])]
        value = smt_scalars.constant(0, node.dtype)
        for k, own in enumerate(lane):
            tests = [("le" if j < k else "lt", other.value) for j, other in enumerate(lane)]
            before = [f"(ite {smt_scalars.operation(op, x.dtype, other, own.value)} 1 0)" for op, other in tests]
            chosen = own.value if node.op == "sort" else smt_scalars.constant(k, node.dtype)
            value = f"(ite (= {index[axis]} (+ 0 {' '.join(before)})) {chosen} {value})"
        return Element(value, all_of(part.defined for part in lane))

    def define(self, node: Term) -> Element:
        self.names[node] = super().define(node)
        for law in _laws(node) if node.dtype is REAL else ():
            self._assume(law)
        return self.names[node]

    def _assume(self, law: Term) -> None:
        def holds(index: Sequence[str]) -> str:
            value, defined = self.at(law, index)
            return f"(=> {defined} {value})"

        self.lines.append(f"(assert {self.everywhere(law, holds)})")


def _laws(node: Term) -> Iterator[Term]:
    """The few facts about a real `exp` or `log` that are stated. Each holds wherever it is defined."""
    if node.op not in ("exp", "log"):
        return
    x = node.args[0]
    if node.op == "exp":
        yield apply("gt", node, literal(0, REAL))
    if {node.op, x.op} == {"exp", "log"}:
        yield apply("eq", node, x.args[0])
    if node.op == "exp" and x.op in ("add", "sub"):
        yield apply("eq", node, apply("mul" if x.op == "add" else "div", *(apply("exp", arg) for arg in x.args)))
