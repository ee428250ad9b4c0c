"""From a generic term to an ordinary one, at given ranks and axes. This is what gives generic terms their meaning."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cache, partial, reduce
from types import MappingProxyType
from typing import NamedTuple, cast

from rulewright.errors import IllFormedError
from rulewright.ir import shapes, sizes, vectors
from rulewright.ir.dtypes import DType
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Attrs, Dim, Function, Shape, Term, walk
from rulewright.ops import OPS
from rulewright.ops.build import (
    apply,
    bind_call,
    call,
    make,
    need_condition,
    not_wild,
    operand_under,
    rebuild,
    requirements,
    var,
)
from rulewright.ops.entries import Entries, Value, Vectors, as_number, numbers

_NOTHING: Mapping[Term, Term] = MappingProxyType({})


class Choice(NamedTuple):
    """The axes of each run, and the value of each variable for axes.

    An axis is a number, a set or a permutation is a tuple of them, and `indices` are a tuple of numbers or terms.
    """

    runs: Mapping[Term, Shape]
    values: Mapping[Term, int | tuple[Dim, ...]]

    @property
    def key(self) -> Hashable:
        return frozenset(self.runs.items()), frozenset(self.values.items())


def instantiate(term: Term, choice: Choice, given: Mapping[Term, Term] = _NOTHING) -> Term:
    """The ordinary term that `term` is under a choice, with the terms in `given` for its variables and sizes.

    It is well-formed at exactly the sizes at which `term` is.
    """
    result, conditions = instance_with_conditions(term, choice, given)
    if not conditions:
        return result
    return call(_only_if(result.dtype), [result, apply("where", reduce(partial(apply, "and"), conditions), 1, 0)])


def instance_with_conditions(
    term: Term, choice: Choice, given: Mapping[Term, Term] = _NOTHING
) -> tuple[Term, list[Term]]:
    """The instance, and the conditions on sizes under which the parts of `term` that it has lost are well-formed."""
    reader = _Reader(choice, given)
    try:
        result = reader.term(term)
        return result, reader.lost_conditions(result)
    except IllFormedError as error:
        return make("ill_formed", (), Attrs(error.problem, term.dtype)), []


def entries_of(vector: Term, choice: Choice, given: Mapping[Term, Term] = _NOTHING) -> Entries | None:
    """The entries of a vector under a choice. None if it is ill-formed, or has no length of its own."""
    reader = _Reader(choice, given)
    try:
        return reader.listed(reader.value(vector, reader.done))
    except IllFormedError:
        return None


@cache
def _only_if(dtype: DType) -> Function:
    x, holds = var("x", dtype), sizes.index("holds")
    text = "def only_if(x, holds) = x for holds: index if holds > 0"
    return Function("only_if", (x, holds), x, text, apply("gt", holds, 0))


class _Reader(Vectors):
    def __init__(self, choice: Choice, given: Mapping[Term, Term]) -> None:
        super().__init__()
        self.runs, self.given = choice.runs, given
        self.done: dict[Term, Value] = dict(given)
        for leaf, value in choice.values.items():
            self.done[leaf] = as_term(value) if isinstance(value, int) else tuple(map(as_term, value))
        # Arrays that must be well-formed, although the result may not hold them.
        self.asked: dict[Term, None] = {}

    def term(self, root: Term) -> Term:
        return _term(self.value(root, self.done))

    def value(self, root: Term, done: dict[Term, Value]) -> Value:
        for node in walk(root, stop=done.__contains__):
            if node not in done:
                done[node] = self._node(node, [done[arg] for arg in node.args])
        return done[root]

    def lost_conditions(self, result: Term) -> list[Term]:
        if result.flaw or not (self.conditions or self.asked):
            return []
        kept = {*walk(result), *self.given.values()}
        for array in self.asked:
            self.need(not array.flaw, array.flaw)
            if array not in kept:
                self.conditions.update(dict.fromkeys(requirements(array)))
        known = set(requirements(result)) if self.conditions else set()
        return [condition for condition in self.conditions if condition not in known]

    def _node(self, node: Term, operands: list[Value]) -> Value:
        if node.op == "var":
            return self._variable(node)
        if node.op == "schema":
            return self._schema(node, operands)
        if node.op in vectors.GENERIC:
            assert node.args or node.op == "vector", f"`{node.name}` was given no value"
            return self.of(node, operands)
        args = [operand_under(node, old, _term(new)) for old, new in zip(node.args, operands, strict=True)]
        if node.op in ("dim", "ndim"):
            self._ask(args[0])
        if node.op == "ndim" and args[0].rank is not None:
            return as_term(args[0].rank)
        if node.op == "all" and node.args[0].op in vectors.TESTS and node.attrs.axis is None:
            return _atoms(args[0])
        built = rebuild(node, args)
        return built if built is node else as_number(built)

    def _variable(self, leaf: Term) -> Term:
        dims: list[Dim] = []
        for dim in leaf.shape:
            dims += self.runs.get(dim, (dim,)) if isinstance(dim, Term) else (dim,)
        return var(leaf.name, leaf.dtype, dims, leaf.attrs.const)

    def _ask(self, array: Term) -> None:
        if array.args:
            self.asked[array] = None

    def _rank(self, array: Term) -> int:
        self.need(not array.flaw, array.flaw)
        if array.rank is None:
            raise shapes.UnknownRankError
        return array.rank

    def _shape_of(self, node: Term, array: Term) -> Value:
        self._ask(array)
        every = range(self._rank(array))
        return tuple(apply("dim", array, axis=at) if array.args else as_term(array.shape[at]) for at in every)

    def _schema(self, node: Term, operands: list[Value]) -> Term:
        name, written, attrs, _ = vectors.base_parts(node)
        *values, axis = operands
        if isinstance(attrs.data, Function):
            return self._call(attrs.data, values)
        attrs = attrs._replace(axis=self.axes(axis))
        record = OPS[name]
        if count := sum(param.kind == "vector" for param in record.signature):
            arrays = [*map(_term, values[:-count])]
            columns = [self.spread(value, self._rank(arrays[0])) for value in values[-count:]]
            return make(name, (*arrays, *(entry for column in columns for entry in column)), attrs)
        args: list[Term] = []
        for old, value in zip(written, values, strict=True):
            # An entry of -1 is a negative size, and no wildcard.
            args += map(not_wild, self.listed(value)) if vectors.is_vector(old) else [_term(value)]
        return make(name, tuple(args), attrs)

    def _call(self, function: Function, values: Sequence[Value]) -> Term:
        """The body of a generic `def` on its arguments."""
        passed = dict(zip(function.params, values, strict=True))
        plain = {param: _term(value) for param, value in passed.items() if param.op not in vectors.WORDS}
        for param, value in passed.items():
            self._check_argument(param, value, function.name)
        done: dict[Term, Value] = {**passed, **bind_call(function.name, plain, self.need)}
        if function.condition:
            need_condition(function.name, _term(self.value(function.condition, done)), self.need)
        return _term(self.value(function.body, done))

    def _check_argument(self, param: Term, value: Value, name: str) -> None:
        if param.op == "var":
            self._rank(_term(value))
            self._ask(_term(value))
        elif param.op == "permutation":
            order = self.axes(self.listed(value)) or ()
            self.need(numbers(sorted(order)) == numbers(range(len(order))), f"`{name}` is given no permutation")
        elif isinstance(value, Term):
            self.drop([value])
        elif type(value) is tuple:
            self.drop(cast("tuple[Term, ...]", value))


def _term(value: Value) -> Term:
    assert isinstance(value, Term), "a vector stands where the parser allows none"
    return value


def _atoms(condition: Term) -> Term:
    """A comparison of vectors as a guard has it: one condition for each axis."""
    parts = [node for node in walk(condition, stop=lambda node: node.op != "and") if node.op != "and"]
    return reduce(partial(apply, "and"), (apply("all", part) for part in parts))
