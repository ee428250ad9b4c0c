"""Questions about sizes and single numbers, which the matrix prover leaves to the solver."""

from __future__ import annotations

from collections.abc import Iterable

from rulewright.ir import shapes, sizes
from rulewright.ir.sizes import Condition, as_term
from rulewright.ir.term import Dim, Term, walk
from rulewright.ops.build import transform
from rulewright_verify.prove.contradiction import ContradictionSearch
from rulewright_verify.prove.logic import and_, implies, not_
from rulewright_verify.prove.lowering import Lowering

_CHOICES = ("minimum", "maximum", "where")


class Oracle:
    """`known` are conditions on sizes. Every size name is taken to be positive: zero is a case of its own."""

    def __init__(self, search: ContradictionSearch, known: Iterable[Condition], names: Iterable[Term]) -> None:
        self.search, self._lowering = search, Lowering(search.fresh)
        positive = [sizes.lt(0, name) for name in names if name.op == "size"]
        self.known = [as_term(condition) for condition in (*known, *positive) if condition is not True]
        self._formulas = [*map(self._lowering.size, self.known)]
        self._answers: dict[Term, bool] = {}

    def formula(self, claim: Term, if_defined: bool = False) -> Term:
        """That a rank-0 condition is defined and true, or else that it is true `if_defined`."""
        value, defined = self._lowering.element(claim, ())
        return implies(defined, value) if if_defined else and_(defined, value)

    def follows(self, claim: Term, facts: Iterable[Term] = (), title: str = "a condition on sizes holds") -> bool:
        formulas = [*self._formulas, *facts, not_(self.formula(claim))]
        if (key := and_(*formulas)) not in self._answers:
            self._answers[key] = self.search.is_impossible(formulas, title)
        return self._answers[key]

    def holds(self, condition: Condition) -> bool:
        return condition if isinstance(condition, bool) else self.follows(condition)

    def is_positive(self, dim: Dim) -> bool:
        if isinstance(dim, int):
            return dim > 0
        is_plain = all(n.op in ("size", "add", "mul") or (n.op == "literal" and n.value > 0) for n in walk(dim))
        return is_plain or self.holds(sizes.lt(0, dim))

    def plain(self, dim: Dim) -> Dim:
        """The same size, without the choices in it that are settled, such as those of a slice."""
        if isinstance(dim, int) or not any(node.op in _CHOICES for node in walk(dim)):
            return dim
        return shapes.read_size(transform(dim, self._chosen))

    def _chosen(self, node: Term) -> Term:
        if node.op not in _CHOICES:
            return node
        a, b = map(shapes.read_size, node.args[-2:])
        if node.op == "where":
            tests = node.args[0], sizes.negate(node.args[0])
            return next((as_term(x) for x, test in zip((a, b), tests, strict=True) if self.holds(test)), node)
        for low, high in ((a, b), (b, a)):
            if self.holds(sizes.le(low, high)):
                return as_term(low if node.op == "minimum" else high)
        return node
