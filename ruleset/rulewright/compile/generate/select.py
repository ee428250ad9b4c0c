"""Choosing how each node is computed: by a user's kernel, a sparse one, a fused one or plain NumPy."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rulewright.compile.dims import shape_text
from rulewright.compile.forms import count_of
from rulewright.compile.generate import calls, dense, fused, tensors
from rulewright.compile.generate.factors import FactorPlans, wants_plans
from rulewright.compile.generate.plan import Namespace, Plan, slots, type_text
from rulewright.compile.generate.safeguards import Safeguards
from rulewright.compile.generate.simplify import uses_of
from rulewright.compile.generate.sparsity import Sparsity
from rulewright.compile.kernels import sparse
from rulewright.compile.kernels.checks import from_kernel
from rulewright.compile.kernels.ranges import moderate
from rulewright.compile.kernels.registry import REGISTRY, Kernel, built_in
from rulewright.compile.replay import Replay
from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import FLOAT32, FLOAT64
from rulewright.ir.term import Term, walk
from rulewright.ops import OPS, build
from rulewright.rewrite.graph import VIEWS

_DENSIFY = "toarray"


class Selector:
    """Plans for the nodes under `roots`. `define(body, parameters)` writes a function and gives its name."""

    def __init__(
        self,
        roots: Sequence[Term],
        inputs: Mapping[Term, str],
        kinds: Mapping[Term, type],
        names: Namespace,
        define: Callable[[Term, list[Term]], str],
        safeguards: Safeguards,
    ) -> None:
        self.inputs, self.names, self.define, self.safeguards = inputs, names, define, safeguards
        self.uses = uses_of(roots)
        self.sparsity = Sparsity(walk(*roots, stop=inputs.__contains__), kinds, self.uses)
        self.kinds = self.sparsity.kinds
        facts = safeguards.facts
        self.factors = FactorPlans(self.uses, facts, names) if facts and wants_plans(self.uses, facts) else None

    def dense(self, term: Term) -> Term:
        """A term for the value of `term` as a NumPy array."""
        return build.opaque(_DENSIFY, [term], term.dtype, term.shape) if term in self.kinds else term

    def plan(self, node: Term) -> Plan:
        plan = self._plan(node)
        return self.safeguards.checked(node, plan, self.names, sparse=any(x in self.kinds for x in plan.operands))

    def _plan(self, node: Term) -> Plan:
        data = node.attrs.data
        if node.op == "opaque" and data == _DENSIFY:
            return Plan("{0}.toarray()", node.args)
        if plan := self._by_structure(node):
            return replace(plan, operands=tuple(map(self.dense, plan.operands)))
        if isinstance(data, Replay):
            operands = (
                x if form.is_sparse else self.dense(x) for x, form in zip(node.args, data.operands, strict=True)
            )
            return calls.replayed(data, tuple(operands), self.names)
        name = node.function.name if node.op == "call" else node.op
        if kernel := self._registered(name, node.args):
            return self._by_user(name, kernel, node, node.args, _options(node))
        if name not in tensors.PLANS or node.op == "call":
            raise RulewrightError(f"there is no kernel for `{name}` on ndarray", "add one with register_kernel")
        plan = self._sparse(node) if any(arg in self.kinds for arg in node.args) else None
        if plan is None:
            plan = (not self.names.exact and self._fused(node)) or tensors.PLANS[name](node, self.names)
            plan = replace(plan, operands=tuple(map(self.dense, plan.operands)))
        return plan

    def _by_structure(self, node: Term) -> Plan | None:
        is_sparse_product = node.op == "matmul" and any(arg in self.kinds for arg in node.args)
        if self.factors is None or is_sparse_product or self._registered(node.op, node.args):
            return None
        return self.factors.plan(node)

    def _registered(self, name: str, operands: Sequence[Term]) -> Kernel | None:
        kind = next((self.kinds[x] for x in operands if x in self.kinds), np.ndarray)
        return REGISTRY.registered(name, kind)

    def _by_user(self, name: str, kernel: Kernel, node: Term, operands: Sequence[Term], arguments: str) -> Plan:
        """`arguments` follows the operands in the call, or is the whole list if it names them itself."""
        given = "" if "{0}" in arguments else ", ".join(slots(len(operands)))
        kind = self.names.constant(self.kinds[node]) if node in self.kinds else None
        wanted = f"{self.names.constant(name)}, {type_text(node.dtype)}, {shape_text(node.shape)}, {kind}"
        call = f"{self.names.constant(kernel, name)}({given}{arguments})"
        return Plan(f"{self.names.helper(from_kernel)}({call}, {wanted})", tuple(operands), "either")

    def _fused(self, node: Term) -> Plan | None:
        if OPS[node.op].family == "reduction":
            return self._reduction(node)
        if node.op == "set_slice":
            return dense.updated_block(node) if self._can_vanish(node.args[1]) else None
        if node.op not in ("add", "sub"):
            return None
        if plan := fused.shifted_diagonal(node, self.names) or dense.added_block(node):
            return plan
        is_large = count_of(node) >= fused.SMALLEST_AXPY
        operands = fused.axpy_operands(node, self.uses) if is_large or self._registered("axpy", ()) else None
        if operands is None or any(x in self.kinds for x in operands) or self._registered("mul", operands):
            return None
        if kernel := self._registered("axpy", operands):
            return self._by_user("axpy", kernel, node, operands, "")
        # If `y` is a temporary, scaling it in place needs no new array, which is better still.
        temporary = operands[2].args and self.uses.get(operands[2]) == 1
        if temporary or any(x.op in VIEWS for x in operands[::2]):
            return None
        return Plan(f"{self.names.helper(built_in('axpy', np.ndarray))}({{0}}, {{1}}, {{2}})", operands)

    def _can_vanish(self, node: Term) -> bool:
        """Whether the one step that reads a node may do its work too, since it needs no check and no kernel."""
        is_own = self.uses.get(node) == 1 and node not in self.inputs and node not in self.safeguards.marks
        return is_own and self.kinds.keys().isdisjoint(node.args) and not self._registered(node.op, node.args)

    def _reduction(self, node: Term) -> Plan | None:
        x, plan = node.args[0], None
        if node.op in ("sum", "sumsq") and node not in self.safeguards.unfused:
            apart = node.op == "sum" and (x in self.inputs or self._registered(x.op, x.args))
            plan = None if apart else fused.sum_of_products(node, self.uses, self.names)
            plan = plan or fused.matrix_sums(node, self.names)
        if plan is None and node not in self.safeguards.as_written:
            return fused.long_reduction(node, self.names)
        return plan

    def _sparse(self, node: Term) -> Plan | None:
        """A plan that keeps a sparse operand sparse, if there is one."""
        op, x, names = node.op, node.args[0], self.names
        if self.sparsity.zero_with(node) is not None:
            return self._sampled(node, summed=False)
        if op == "transpose":
            return Plan("{0}.T", node.args, "view")
        if op in ("matmul", "add", "sub") and node in self.kinds:
            return Plan(f"{names.constant(self.kinds[node], 'csr')}({{0}} {OPS[op].symbol} {{1}})", node.args)
        if op == "matmul" and max(len(arg.shape) for arg in node.args) <= 2:
            if 1 in node.shape:
                return Plan(f"{names.helper(built_in(op, self._kind(node)))}({{0}}, {{1}})", node.args)
            return Plan("{0} @ {1}", node.args, compound=True)
        if op in ("sumsq", "mean"):
            plan = fused.as_sum(node)
            self.sparsity.note(plan.operands[0].args[0])
            return plan
        fusable = op == "sum" and self.uses.get(x, 1) == 1 and self.sparsity.zero_with(x) is not None
        if fusable and not (node.shape or self._registered("sampled", [x]) or self._registered(x.op, x.args)):
            return self._sampled(x, summed=True)
        if op == "sum" and node.attrs.axis != ():
            axis = None if node.attrs.axis is None else node.axis
            if node.dtype is FLOAT32 and axis is not None and node not in self.safeguards.as_written:
                # SciPy adds along an axis one element after another.
                total = build.make("sum", (build.cast(x, FLOAT64),), node.attrs)
                self.sparsity.note(total.args[0])
                return Plan("{0}.astype(np.float32)", (total,))
            return Plan(f"{names.helper(built_in(op, self.kinds[x]))}({{0}}, {axis}, {node.attrs.keepdims})", (x,))
        if op == "diag":
            return Plan("{0}.diagonal()", node.args)
        return Plan(f"{{0}}.diagonal().sum(dtype={type_text(node.dtype)})", node.args) if op == "trace" else None

    def _kind(self, node: Term) -> type:
        return next(self.kinds[x] for x in node.args if x in self.kinds)

    def _sampled(self, node: Term, summed: bool) -> Plan:
        sampling = self.sparsity.sampling(node, self.inputs)
        operands, texts = [sampling.source], ["{0}", self.define(sampling.body, sampling.parameters)]
        for factors in sampling.operands:
            if factors == (sampling.source,):
                texts.append("{0}")
                continue
            places = slots(len(factors), len(operands))
            texts.append(places[0] if len(factors) == 1 else self.names.call(sparse.Product, *places))
            operands += factors
        if any(map(self.safeguards.is_moved, sampling.covered)):
            # What is computed a chunk at a time cannot be checked afterwards, so its operands are checked first.
            texts[0] = self.names.call(moderate, *slots(len(operands)))
        arguments = f"{', '.join(texts)}, dtype={type_text(node.dtype)}"
        if kernel := self._registered("sampled", operands):
            return self._by_user("sampled", kernel, node, operands, arguments)
        kernel = sparse.sampled_sum if summed else built_in("sampled", self.kinds[sampling.source])
        return Plan(f"{self.names.helper(kernel)}({arguments})", tuple(operands), scalar=summed)


def _options(node: Term) -> str:
    family, axes = OPS[node.op].family, node.attrs.axis
    if family == "reduction":
        return f", axis={axes}, keepdims={node.attrs.keepdims}"
    return f", axis={node.axis}" if family == "scan" else ""
