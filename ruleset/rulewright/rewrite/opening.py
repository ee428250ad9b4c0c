"""Bringing a program to the form that the search among products works on, and back from it.

In that form every solve is a product with an inverse. Transposes stand on single factors, and scalars outside.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from rulewright.ir.dtypes import FLOAT64
from rulewright.ir.term import Term
from rulewright.ops.build import make
from rulewright.rewrite.accuracy import is_product
from rulewright.rewrite.factoring import FACTORED, FACTORING
from rulewright.rewrite.graph import VIEWS, with_args
from rulewright.rewrite.products import LONGEST
from rulewright.rewrite.steps import Steps
from rulewright.rewrite.structure import DEFINITE, SYMMETRIC, is_turned, unturned

# The rules that are applied wherever they can be, by the operator on top.
_ALWAYS = {
    "solve": ("solve-as-matvec", "solve-as-matmul"),
    "inv": (
        *("inverse-twice", "inverse-eye", "inverse-scaled-eye", "inverse-diag", "inverse-orthogonal"),
        *("inverse-transpose", "inverse-scale", "inverse-div", "inverse-kron", "inverse-blocks"),
    ),
    "div": ("eye-div",),
    "diag": ("diag-ones", "diag-uniform"),
    "det": ("det-transpose",),
    "logabsdet": ("logdet-transpose", "logdet-inverse", "logdet-kron", "logdet-blocks"),
    "transpose": ("transpose-twice", "transpose-vector", "transpose-diag", "transpose-eye", "transpose-outer"),
    "matmul": ("eye-matmul", "matmul-eye", "eye-matvec", "vecmat-eye"),
}
# These take a transpose into a factor of a product.
_TURNING = (
    "transpose-matmul",
    "transpose-scale",
    "transpose-neg",
    "transpose-div",
    "transpose-kron",
    "transpose-blocks",
)
_UNTURNING = ("transpose-twice", "transpose-symmetric-inverse", "transpose-symmetric")
_SCALARS_OUT = (
    *(
        f"{scalar}-{product}-{side}"
        for scalar in ("scale", "div", "neg")
        for product in ("matmul", "matvec", "vecmat")
        for side in ("left", "right")
    ),
    *("div-matmul-out", "scale-dot", "neg-dot", "dot-scale", "dot-neg"),
)
# These show the product that an elementwise form hides.
_UNHIDING = {
    "sum": ("row-dots-as-diag", "column-dots-as-diag", "dots-as-trace"),
    "mul": ("columns-times-as-matmul", "rows-times-as-matmul"),
}
_MIRRORING = ("matmul-mirror", "matvec-mirror", "vecmat-mirror")
_SOLVING = ("inverse-matvec", "inverse-matmul", "vecmat-inverse", "matmul-inverse")
_DIAGONALS = ("diag-of-matmul", "trace-matmul")
_BY_CHOLESKY = ("inverse-by-cholesky", "logdet-by-cholesky", "det-definite")
# The search need not try any of these as a move of its own.
ROUTINE = frozenset((*_TURNING, *_UNTURNING, *_SCALARS_OUT, *_MIRRORING, *_SOLVING, *_DIAGONALS, *_BY_CHOLESKY)).union(
    *_ALWAYS.values(), *_UNHIDING.values()
)
_SCALING = ("mul", "div", "neg")


class Opening:
    """Each method takes the roots of a program, and gives them in another form."""

    def __init__(self, steps: Steps, nodes: Collection[Term]) -> None:
        self._steps, self._cost = steps, steps.run.cost
        self._structures = steps.run.analysis.structures
        self._open: set[Term] = set()
        # Small inverses that the program itself multiplies by. A solve with one may well be slower.
        solved = {unturned(node.args[0]) for node in nodes if node.op == "solve"}
        inverses = [node for node in nodes if node.op == "inv"]
        self.explicit = {x for x in inverses if self._cost.factoring.is_plain(x) and unturned(x.args[0]) not in solved}
        # A product with an inverse is less accurate than a solve, so a program that formed none is given none.
        self.may_invert = bool(inverses) or steps.run.risky
        # Whether the last `by_cholesky` factored a matrix that is not known to be definite.
        self.has_hoped = False

    def is_applied(self, term: Term) -> bool:
        """Whether a product with this factor will be a solve."""
        return term.op == "inv" and term.rank == 2 and term not in self.explicit and term not in self._steps.sealed

    def keeping_explicit(self, old: Term, new: Term) -> Term:
        if old in self.explicit and unturned(new).op == "inv":
            self.explicit.add(unturned(new))
        return new

    def _upwards(self, roots: Sequence[Term], change: Callable[[Term], Term]) -> list[Term]:
        done = self._steps.upwards(roots, lambda old, new: self.keeping_explicit(old, change(new)))
        return [done[root] for root in roots]

    def opened(self, roots: Sequence[Term]) -> list[Term]:
        return self._upwards(roots, self._opened)

    def _opened(self, node: Term) -> Term:
        """A node whose operands are open. It recurses only into what a rule has just made."""
        if node in self._open or not self._steps.operands(node):
            return node
        if node.op == "matmul" or node.op in FACTORING:
            node = with_args(node, tuple(map(self._as_factor, node.args)))
        if node.op == "cholesky" and node.args[0].op == "kron":
            new = self._on_trial(node, node.args[0].args, "cholesky-kron")
        else:
            new = self._steps.by(node, *names) if (names := self._rules_for(node)) else node
        if new is not node:
            return self._all_opened(new)
        self._open.add(node)
        return node

    def _all_opened(self, term: Term) -> Term:
        if term in self._open or not (operands := self._steps.operands(term)):
            return term
        return self._opened(self._cost.rebuild(term, [self._all_opened(arg) for arg in operands]))

    def _rules_for(self, node: Term) -> tuple[str, ...]:
        if node.op == "solve" and _is_exact_solve(node):
            return ()
        if node.op == "matmul" and any(arg.op in _SCALING for arg in node.args):
            return _ALWAYS["matmul"] + _SCALARS_OUT
        if node.op == "sum" and node.args[0].op == "mul" and any(map(is_product, node.args[0].args)):
            return _UNHIDING["sum"]
        return _ALWAYS.get(node.op, ())

    def _as_factor(self, term: Term) -> Term:
        if term.op == "mul" and term.rank == 2 and any(is_product(x) and x.rank == 2 for x in term.args):
            return self._all_opened(self._steps.by(term, *_UNHIDING["mul"]))
        if not is_turned(term) or term in self._steps.sealed:
            return term
        inner = term.args[0]
        if inner.op == "matmul" and _length(inner) > LONGEST:
            return term
        if inner.op == "matmul" or inner.op in ("kron", "block_diag") or inner.op in _SCALING:
            new = self._steps.by(term, *_TURNING)
            return new if new is term else self._as_scaled_factor(self._all_opened(new))
        return self._steps.by(term, *_UNTURNING) if SYMMETRIC in self._structures.of(inner) else term

    def _as_scaled_factor(self, term: Term) -> Term:
        return with_args(term, tuple(map(self._as_factor, term.args))) if term.op in _SCALING else term

    def _on_trial(self, node: Term, matrices: Sequence[Term], *names: str) -> Term:
        """A step that factors these matrices. In a hopeful run they need only be symmetric: that will test them."""
        symmetric = {matrix for matrix in matrices if SYMMETRIC in self._structures.of(matrix)}
        self._structures.on_trial = symmetric if self._steps.run.hopeful else set()
        node = self._steps.by(node, *names)
        self._structures.on_trial = set()
        return node

    def by_cholesky(self, roots: Sequence[Term]) -> list[Term]:
        """With each definite matrix factored."""
        self.has_hoped = False
        return self._upwards(roots, self._factored)

    def _factored(self, node: Term) -> Term:
        matrix, factoring = node.args[0], self._cost.factoring
        if node.op not in FACTORED or factoring.is_plain(matrix) or factoring.is_triangular(matrix):
            return self._opened(node)
        structure = self._structures.of(matrix)
        if SYMMETRIC not in structure:
            return self._opened(node)
        is_known = DEFINITE in structure
        new = self._on_trial(node, [matrix], *_BY_CHOLESKY)
        if new.op == "exp":
            logarithm = self._on_trial(new.args[0], [matrix], *_BY_CHOLESKY)
            if logarithm is new.args[0] and not is_known:
                # The determinant would lose its sign, with no factor to show that it had one.
                self._steps.run.steps.pop()
                return self._all_opened(node)
            new = with_args(new, (logarithm,))
        self.has_hoped |= new is not node and not is_known
        return self._all_opened(new)

    def mirrored(self, roots: Sequence[Term]) -> list[Term]:
        """With each product whose transpose is computed anyway taken from that."""
        seen: set[Term] = set()

        def mirror(node: Term) -> Term:
            if node.op in ("diag", "trace") and node.args[0].op == "matmul":
                is_wanted = self.may_invert and any(map(self._is_inverse, node.args[0].args))
                return self._steps.by(node, *_DIAGONALS) if is_wanted else node
            if node.op != "matmul" or not node.shape or node in seen or any(x.rank not in (1, 2) for x in node.args):
                return node
            if make("matmul", tuple(map(self._turned, node.args[::-1]))) in seen:
                return self._from_mirror(node)
            seen.add(node)
            return node

        return self._upwards(roots, mirror)

    def _turned(self, factor: Term) -> Term:
        if is_turned(factor):
            return factor.args[0]
        return factor if factor.rank == 1 or SYMMETRIC in self._structures.of(factor) else make("transpose", (factor,))

    def _from_mirror(self, product: Term) -> Term:
        new = self._steps.by(product, *_MIRRORING)
        inner = unturned(new)
        inner = with_args(inner, tuple(self._steps.by(x, *_UNTURNING) if is_turned(x) else x for x in inner.args))
        return make("transpose", (inner,)) if is_turned(new) else inner

    def _is_inverse(self, factor: Term) -> bool:
        return self.is_applied(unturned(factor))

    def closed(self, roots: Sequence[Term]) -> list[Term]:
        """With solves for the products with inverses."""

        def close(node: Term) -> Term:
            if node.op != "matmul" or not any(map(self._is_inverse, node.args)):
                return node
            a, b = node.args
            if is_turned(a) and a.args[0] is b and self._cost.factoring.is_triangular(b):
                # This is the inverse of a definite matrix, for which there is a kernel.
                return node
            at = 0 if self._is_inverse(a) else 1
            inverse = self._steps.by(node.args[at], "inverse-transpose") if is_turned(node.args[at]) else node.args[at]
            return self._steps.by(
                with_args(node, (a, inverse) if at else (inverse, b)), *(_SOLVING[2:] if at else _SOLVING[:2])
            )

        return self._upwards(roots, close)


def _length(product: Term) -> int:
    """How many factors a product has, counted no further than matters."""
    parts = [product]
    for part in parts:
        parts += part.args if part.op == "matmul" and len(parts) <= 2 * LONGEST else ()
    return (len(parts) + 1) // 2


def _is_exact_solve(node: Term) -> bool:
    """NumPy solves in float64. With a narrower matrix that was never rounded, no other grouping is as accurate."""
    matrix = node.args[0]
    while matrix.op in VIEWS or matrix.op in ("tril", "triu"):
        matrix = matrix.args[0]
    return node.dtype.is_float and node.dtype is not FLOAT64 and matrix.op == "var"
