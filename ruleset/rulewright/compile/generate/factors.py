"""Choosing the kernels for solves, inverses, determinants and products, by the structure of their matrices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from rulewright.compile.dims import usual
from rulewright.compile.generate.plan import Namespace, Plan, slots
from rulewright.compile.kernels import factors, triangles
from rulewright.compile.replay import Fixed, Replay, item
from rulewright.ir.dtypes import FLOAT32, FLOAT64
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Term
from rulewright.ops import build
from rulewright.rewrite.analysis import Analysis
from rulewright.rewrite.factoring import FACTORED, FACTORING, Factoring, is_gram_of_lower, triangular_factor
from rulewright.rewrite.facts import Facts
from rulewright.rewrite.structure import LOWER, SYMMETRIC, is_turned, unturned


@dataclass(frozen=True)
class _Factors:
    """The data of an opaque node that stands for the factorisation of its operand."""

    uses: int


class FactorPlans:
    """Plans for the nodes of one program, whose inputs meet `facts`."""

    def __init__(self, nodes: Collection[Term], facts: Facts, names: Namespace) -> None:
        self._names, self._structures = names, Analysis(facts).structures
        self._factoring = Factoring(self._structures, usual)
        matrices = [matrix for node in nodes if (matrix := _matrix_of(node))]
        self._roots = {unturned(node.args[0]): node for node in nodes if node.op == "cholesky"}
        self._uses = Counter(map(unturned, matrices))
        # A matrix that is only ever used transposed is factored that way round, as it was when written.
        self._factored = {unturned(matrix): matrix for matrix in sorted(matrices, key=is_turned, reverse=True)}

    def plan(self, node: Term) -> Plan | None:
        """None for a node that NumPy's own function serves as well."""
        if isinstance(node.attrs.data, _Factors):
            # The factors keep their matrix, which must not be overwritten before their last use.
            return Plan(f"{self._names.helper(factors.factorise)}({{0}}, {node.attrs.data.uses})", node.args, "either")
        if node.dtype not in (FLOAT32, FLOAT64):
            return None
        if node.op == "matmul":
            return self._product(node)
        if node.op == "cholesky" and not self._factoring.is_plain(node):
            return Plan(f"{self._names.helper(factors.definite_factor)}({{0}})", node.args)
        matrix = _matrix_of(node)
        if matrix is None or self._factoring.is_plain(matrix):
            return None
        if self._factoring.is_triangular(matrix):
            return self._triangular(node, matrix)
        if node.op == "opaque" and unturned(matrix) in self._roots and SYMMETRIC in self._structures.of(matrix):
            # The sign of a determinant is that of its Cholesky factor's.
            return self._triangular(node, self._roots[unturned(matrix)])
        base = self._factored.get(unturned(matrix), matrix)
        shared = build.opaque(_Factors(self._uses[unturned(matrix)]), [base], base.dtype, base.shape, "factors")
        turned = _turns(matrix) != _turns(base)
        if node.op == "solve":
            return Plan(
                f"{{0}}.solve({{1}}{', transposed=True' * turned})", (shared, node.args[1]), silent=True, finite=True
            )
        if node.op == "inv":
            return Plan(f"{{0}}.inverse(){'.T' * turned}", (shared,), silent=True, finite=True)
        return Plan(f"{{0}}.{_method(node)}()", (shared,), scalar=True, finite=True)

    def _triangular(self, node: Term, matrix: Term) -> Plan:
        lower = LOWER in self._structures.of(matrix)
        stored = _unmasked(matrix, lower)
        if node.op == "solve":
            return self._call(triangles.solve_triangular, (stored, node.args[1]), f"lower={lower}")
        if node.op == "inv":
            return self._call(triangles.invert_triangular, (stored,), f"lower={lower}")
        return Plan(
            f"{self._names.helper(factors.Triangle)}({{0}}, {lower}).{_method(node)}()",
            (stored,),
            scalar=True,
            finite=True,
        )

    def _product(self, node: Term) -> Plan | None:
        at = triangular_factor(node, self._factoring) if node.dtype is FLOAT64 and all(node.shape) else None
        if at is None:
            return None
        if is_gram_of_lower(node, self._structures):
            return self._call(triangles.triangular_gram, node.args[1:])
        lower = LOWER in self._structures.of(node.args[at])
        name = self._names.helper(triangles.triangular_product)
        text = f"{name}({{1}}.T, {{0}}.T, lower={not lower}).T" if at else f"{name}({{0}}, {{1}}, lower={lower})"
        return Plan(text, node.args, silent=True)

    def _call(self, kernel: object, operands: tuple[Term, ...], *options: object) -> Plan:
        return Plan(self._names.call(kernel, *slots(len(operands)), *options), operands, silent=True, finite=True)


def wants_plans(nodes: Iterable[Term], facts: Facts) -> bool:
    """Whether a program could have a node with such a plan. Most have none, and need no analysis."""
    has_structure = any(known.structure for known in facts.leaves.values())
    return has_structure or any(node.op in FACTORING or node.op in ("tril", "triu") for node in nodes)


def _matrix_of(node: Term) -> Term | None:
    """The matrix whose factorisation gives this node."""
    if node.op in FACTORED:
        return node.args[0] if len(node.shape) <= 2 else None
    replay = node.attrs.data
    if not isinstance(replay, Replay) or replay.function is not item or node.args[0].name != "linalg.slogdet":
        return None
    matrix = node.args[0].args[0]
    return matrix if replay.leaves[1] == Fixed.of(0) and matrix.dtype is node.dtype else None


def _method(node: Term) -> str:
    return "sign" if node.op == "opaque" else node.op


def _turns(matrix: Term) -> bool:
    turned = False
    while is_turned(matrix):
        matrix, turned = matrix.args[0], not turned
    return turned


def _unmasked(matrix: Term, lower: bool) -> Term:
    """A matrix with the same triangle, for a kernel that reads no more."""
    base, turned = unturned(matrix), _turns(matrix)
    is_mask = base.op == ("tril" if lower != turned else "triu") and base.args[1] is as_term(0)
    if not is_mask or base.args[0].rank != 2:
        return matrix
    return build.apply("transpose", base.args[0]) if turned else base.args[0]
