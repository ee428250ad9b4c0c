"""A rule, and an expression with its clauses."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial, reduce

from rulewright.errors import Place
from rulewright.ir import vectors
from rulewright.ir.dtypes import REAL, DType
from rulewright.ir.formula import Formula
from rulewright.ir.numbers import exact_text
from rulewright.ir.term import NO_ATTRS, Function, Term, size_names, variables, walk
from rulewright.ops.build import apply
from rulewright.syntax.printer import declaration, show, show_clauses, show_dim, show_sides


@dataclass(frozen=True)
class Rule:
    """`left => right`, or with `both`, `left <=> right`. Its variables carry their own declarations.

    `guard` is a rank-0 bool term: `all(comparison)` atoms joined by `and`, `or` and `not` nodes.
    """

    left: Term
    right: Term
    guard: Term | None = None
    domain: DType = REAL
    name: str = ""
    both: bool = False
    # As in `Statement`. The kinds are kept, since a rank of 0 can take every use of a size out of the terms.
    assumed: Mapping[str, str] = field(default_factory=dict, compare=False)
    place: Place | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return " ".join([self.head(), *self.clauses()])

    def head(self) -> str:
        """The name and the two sides."""
        left, right = show_sides(self.left, self.right, self.domain)
        return f"{self.name + ': ' if self.name else ''}{left} {'<=>' if self.both else '=>'} {right}"

    def clauses(self) -> list[str]:
        return show_clauses([self.left, self.right], self.guard, self.domain)

    @property
    def terms(self) -> tuple[Term, ...]:
        """The two sides, and the guard if there is one."""
        return (self.left, self.right, self.guard) if self.guard else (self.left, self.right)

    def with_terms(self, terms: Iterable[Term]) -> Rule:
        """The rule with these in place of its `terms`."""
        left, right, *guard = terms
        return replace(self, left=left, right=right, guard=guard[0] if guard else None)

    @property
    def unnamed(self) -> Rule:
        return replace(self, name="")

    @property
    def variables(self) -> list[Term]:
        return variables(*self.terms)

    @property
    def sizes(self) -> list[Term]:
        """The size and index names."""
        return size_names(*self.terms)

    @property
    def axis_variables(self) -> list[Term]:
        """The variables for an axis, a set of axes, a permutation or a vector."""
        return vectors.axis_variables(*self.terms)

    @cached_property
    def is_schema(self) -> bool:
        """Whether it stands for a family of ordinary rules, which `rules.instances` lists."""
        return vectors.is_generic(*self.terms)

    @property
    def assumptions(self) -> list[str]:
        """The declarations that the parser assumed."""
        arrays = [declaration(v, self.domain, v.rank is not None) for v in self.variables if v.name in self.assumed]
        names = dict.fromkeys([*(size.name for size in self.sizes), *self.assumed])
        return arrays + [f"{name}: {kind}" for name in names if (kind := self.assumed.get(name)) in ("size", "index")]

    def directions(self) -> tuple[Rule, ...]:
        """The directed rules that this one claims, forward first."""
        forward = replace(self, both=False)
        return (forward, replace(forward, left=self.right, right=self.left)) if self.both else (self,)

    def functions(self) -> list[Function]:
        """The definitions that it uses, each after those that it calls."""
        return functions_in(*self.terms)

    @cached_property
    def id(self) -> str:
        """A digest of what the rule claims. Names and layout play no part in it."""
        claim = [self.domain.name, self.both, _table(self.terms)]
        return hashlib.sha256(json.dumps(claim).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Expression:
    """A program in the rule language. Its `guard` states what is known about the inputs."""

    term: Term
    guard: Term | None = None
    domain: DType = REAL

    def __str__(self) -> str:
        return " ".join([show(self.term, self.domain), *show_clauses([self.term], self.guard, self.domain)])


def conjuncts(guard: Term | None) -> list[Term]:
    """The conditions that a guard joins with `and`."""
    return [] if guard is None else _joined_by("and", guard)


def conjunction(conditions: Sequence[Term]) -> Term | None:
    """The guard that joins these conditions with `and`, or None if there are none."""
    return reduce(partial(apply, "and"), conditions) if conditions else None


def disjuncts(condition: Term) -> list[Term]:
    """The alternatives that a condition joins with `or`."""
    return _joined_by("or", condition)


def tested(condition: Term) -> Term:
    """The array that a condition requires to be true at every element."""
    is_whole = condition.op == "all" and condition.attrs.axis is None and not condition.attrs.keepdims
    return condition.args[0] if is_whole else condition


def _joined_by(op: str, term: Term) -> list[Term]:
    return [node for node in walk(term, stop=lambda n: n.op != op) if node.op != op]


def functions_in(*roots: Term) -> list[Function]:
    found: dict[Function, None] = {}

    def visit(*terms: Term) -> None:
        for node in walk(*terms):
            if isinstance(node.attrs.data, Function) and node.function not in found:
                visit(node.function.body)
                found[node.function] = None

    visit(*roots)
    return list(found)


def _table(roots: tuple[Term, ...]) -> list[object]:
    """The terms as rows that mention no name. Locks depend on this layout."""
    rows: dict[Term, int] = {}
    names: dict[Term, int] = {}
    table: list[object] = []
    for node in walk(*roots):
        rows[node] = len(rows)
        row: list[object] = [node.op, node.dtype.name, [rows[arg] for arg in node.args]]
        if node.op == "var":
            dims = [d if isinstance(d, int) else [d.op, names.setdefault(d, len(names))] for d in node.shape]
            row += [dims, node.attrs.const]
        elif node.op in ("size", "index", *vectors.WORDS):
            row.append(names.setdefault(node, len(names)))
        elif node.op == "literal":
            row.append(exact_text(node.value))
        else:
            row += _attributes(node)
        table.append(row)
    return [table, [rows[root] for root in roots]]


def _attributes(node: Term) -> list[object]:
    """All that tells a node from another with the same operator, type and operands."""
    attrs = node.attrs
    if isinstance(attrs.data, Function):
        function = node.function
        return [_digest((*function.params, function.body, *filter(None, [function.condition])))]
    if isinstance(attrs.data, Formula):
        # The bound names come first, so that each is numbered by its level.
        return [len(attrs.data.params), _digest((*attrs.data.bound_names(), *attrs.data.params, attrs.data.body))]
    plain: list[object] = [attrs.axis, attrs.keepdims]
    if attrs._replace(dtype=None, axis=None, keepdims=False) == NO_ATTRS:
        return plain
    return [*plain, attrs.name, [*map(show_dim, attrs.shape)], attrs.const, repr(attrs.data)]


@lru_cache(maxsize=1024)
def _digest(roots: tuple[Term, ...]) -> str:
    return hashlib.sha256(json.dumps(_table(roots)).encode()).hexdigest()


def operator_text(node: Term) -> str:
    """Text that two nodes share exactly when they apply the same operator with the same attributes."""
    return " ".join(map(str, [node.op, *_attributes(node)]))
