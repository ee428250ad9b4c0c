"""A rule at fixed ranks, or one case of it, and the way back from a model to the rule's own inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from math import prod

from rulewright.ir import shapes, sizes
from rulewright.ir.dtypes import BOOL, INTEGER
from rulewright.ir.numbers import Number, coerce
from rulewright.ir.sizes import Condition, as_term
from rulewright.ir.term import Dim, Term, literal, size_names, walk
from rulewright.ops.build import requirements, substitute
from rulewright.ops.instantiate import Choice
from rulewright.rules.rule import Rule, conjuncts, disjuncts, tested
from rulewright_verify.prove.logic import TRUE, TooHardError
from rulewright_verify.prove.proof import Layout
from rulewright_verify.reference import array_of
from rulewright_verify.sample import Sample

Model = Mapping[Term, Number]
# Each pair of sizes that broadcast makes three cases, and each case is a proof of its own.
_MAX_CASES = 300
# A model with a larger array than this is not replayed.
_MAX_ELEMENTS = 100_000


@dataclass(frozen=True)
class Problem:
    """`variables` are the rule's own, as they are in this case, and `sizes` says what its size names have become."""

    left: Term
    right: Term
    guard: Term
    variables: tuple[Term, ...]
    sizes: tuple[tuple[str, Term], ...]
    # What makes it an instance of a rule about any axes.
    choice: Choice | None = field(default=None, compare=False)

    @staticmethod
    def of(rule: Rule, choice: Choice | None = None) -> Problem:
        names = tuple((leaf.name, leaf) for leaf in rule.sizes)
        return Problem(rule.left, rule.right, rule.guard or TRUE, tuple(rule.variables), names, choice)

    @property
    def terms(self) -> tuple[Term, Term, Term]:
        return self.left, self.right, self.guard

    @property
    def size_names(self) -> list[Term]:
        return size_names(*self.terms, *self.variables)

    def substituted(self, binding: Mapping[Term, Term]) -> Problem:
        left, right, guard = (substitute(term, binding) for term in self.terms)
        variables = tuple(substitute(variable, binding) for variable in self.variables)
        names = tuple((name, substitute(term, binding)) for name, term in self.sizes)
        return Problem(left, right, guard, variables, names, self.choice)

    def at(self, model: Model) -> Problem:
        """The case with the model's sizes. One that the model leaves open is 1."""
        return self.substituted({leaf: as_term(int(model.get(leaf, 1))) for leaf in self.size_names})

    def layout(self, model: Model) -> Layout:
        case = self.at(model)
        dims = {variable.name: tuple(map(_whole, variable.shape)) for variable in case.variables}
        return Layout(dims, {name: _whole(shapes.read_size(term)) for name, term in case.sizes}, self.choice)

    def sample(self, model: Model) -> Sample | None:
        """The model's inputs. An element that it does not mention repeats one that it does."""
        layout = self.layout(model)
        if any(prod(max(dim, 1) for dim in shape) > _MAX_ELEMENTS for shape in layout.shapes.values()):
            return None
        inputs = {}
        for variable in self.variables:
            known = {
                tuple(_index(arg, model) for arg in term.args): coerce(value, variable.dtype)
                for term, value in model.items()
                if term.op == "at" and term.name == variable.name
            }
            shape = layout.shapes[variable.name]
            spots = list(product(*map(range, shape)))
            usual = next((known[spot] for spot in spots if spot in known), next(iter(known.values()), None))
            usual = coerce(1, variable.dtype) if usual is None else usual
            inputs[variable.name] = array_of((known.get(spot, usual) for spot in spots), shape)
        return Sample(inputs, layout.sizes, self.choice)

    def uniform(self) -> dict[str, Term]:
        """The variables that the guard fixes to one value, by `x == c` or `nnz(x) == 0`."""
        found = {}
        for part in conjuncts(self.guard):
            if part.op == "all" and part.args[0].op == "eq":
                for x, value in (part.args[0].args, part.args[0].args[::-1]):
                    # Among floats equality leaves the sign of zero open, and among words a count can wrap.
                    if x.op == "nnz" and value.op == "literal" and value.value == 0 and not x.dtype.is_word:
                        x, value = x.args[0], literal(0, x.args[0].dtype)
                    if x.op == "var" and value.op == "literal" and not x.dtype.is_float:
                        found[x.name] = value
        return found

    def cases(self, split: bool) -> Iterator[Problem]:
        """Cases that cover this one, in which sizes known to be equal have one name.

        With `split`, each way in which two sizes can broadcast is a case too. The right side must be known to be
        well-formed, since its conditions are used.
        """
        pending, count = [self], 0
        while pending:
            case = pending.pop()
            conditions = [part for term in case.terms for part in requirements(term)]
            conditions += [as_term(size_condition(case.guard))]
            parts = [part for condition in conditions for part in conjuncts(condition)]
            if any(part.op == "literal" and not part.value for part in parts):
                continue
            choices = [ways for part in parts if (ways := _ways(part)) and (split or len(ways) == 1)]
            if choices:
                single = next((ways for ways in choices if len(ways) == 1), choices[0])
                pending += [case.substituted(way) for way in reversed(single)]
            elif (count := count + 1) > _MAX_CASES:
                raise TooHardError
            else:
                yield case


def _whole(dim: Dim) -> int:
    return dim if isinstance(dim, int) else 0


def _index(term: Term, model: Model) -> int | None:
    value = term.value if term.op == "literal" else model.get(term)
    return None if value is None else int(value)


def is_about_sizes(term: Term) -> bool:
    """Whether a term is plain arithmetic and logic on sizes, with no value of an array and no bitwise operator."""
    return all(
        node.op in shapes.SIZE_OPS
        and (node.dtype is BOOL or (node.dtype is INTEGER and node.op not in ("and", "or", "not")))
        for node in walk(term, stop=lambda node: node.op in shapes.SIZE_LEAVES)
    )


def size_condition(guard: Term) -> Condition:
    """A condition on sizes that a guard at fixed ranks implies."""
    if guard.op in ("and", "or"):
        return (sizes.both if guard.op == "and" else sizes.either)(*map(size_condition, guard.args))
    atom = tested(guard)
    if guard.flaw or atom.op in shapes.TESTS:
        return not guard.flaw and shapes.TESTS[atom.op](atom.args[0].shape, atom.args[1].shape)
    if not is_about_sizes(atom):
        return True
    known = shapes.read_size(atom)
    return known if isinstance(known, Term) else bool(known)


def _ways(condition: Term) -> list[dict[Term, Term]]:
    """One substitution for each way in which an equation, or a choice of equations, can hold."""
    choices = disjuncts(condition)
    ways = [_solved(*part.args) or _solved(*part.args[::-1]) if part.op == "eq" else {} for part in choices]
    if condition.op == "eq" and not ways[0]:
        ways = [_as_multiple(sizes.sub(*map(shapes.read_size, condition.args)))]
    return ways if all(ways) else []


def _solved(name: Term, value: Term) -> dict[Term, Term]:
    is_polynomial = all(node.op in ("size", "literal", "add", "mul") for node in walk(value))
    fits = name.op == "index" or (name.op == "size" and is_polynomial and sizes.is_nonnegative(value))
    return {name: value} if fits and name not in walk(value) else {}


def _as_multiple(zero: Dim) -> dict[Term, Term]:
    """If `zero == 0` says that `n % d` is a number r, then n is `d * q + r` for a new size q, which is `n // d`."""
    for quotient in walk(as_term(zero)):
        if quotient.op == "floordiv" and quotient.args[0].op == "size":
            n, d = quotient.args[0], shapes.read_size(quotient.args[1])
            if d is n or not (d > 0 if isinstance(d, int) else d.op == "size"):
                continue
            for rest in (sizes.sub(sizes.mod(n, d), zero), sizes.add(sizes.mod(n, d), zero)):
                if isinstance(rest, int) and rest >= 0:
                    q = sizes.size(f"#{n.name} divided")
                    multiple = {n: as_term(sizes.add(sizes.mul(d, q), rest))}
                    # A quotient by a size stays, since it is what says that the size is not 0.
                    return multiple | {quotient: q} if isinstance(d, int) else multiple
    return {}
