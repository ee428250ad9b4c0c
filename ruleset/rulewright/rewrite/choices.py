"""Guessing the ranks and axes at which a rule about any axes could match a node.

A guess is never trusted. The rule's instance is an ordinary rule, which is then matched like any other.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, islice, permutations, product
from typing import NamedTuple, TypeAlias

from rulewright.ir import sizes, vectors
from rulewright.ir.dtypes import INTEGER
from rulewright.ir.formula import is_size
from rulewright.ir.term import Dim, Function, Shape, Term, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import NONE, array_count, replace_nodes, transform, var
from rulewright.ops.instantiate import Choice
from rulewright.rewrite.graph import arrays, uniform
from rulewright.rewrite.match import Forms, aligned
from rulewright.rules.rule import Rule

Value: TypeAlias = "int | tuple[Dim, ...]"
# The parts of a left side, each with the part of the program that it lies on.
Overlay: TypeAlias = tuple[tuple[Term, Term], ...]
# What `swapaxes`, `squeeze` and their like turn into once the rank is known.
_PLAIN_MOVES = ("transpose", "reshape")
# Bounds the work at one node, where values that the program does not show are tried in turn. It allows all 5! orders.
_MOST_GUESSES = 128
# No name in rule text can hold this, so the names made here are fresh.
_MARK = "'"


class Guess(NamedTuple):
    """A choice in a form that can be a key."""

    runs: tuple[tuple[Term, Shape], ...]
    values: tuple[tuple[Term, Value], ...]

    @property
    def choice(self) -> Choice:
        return Choice(dict(self.runs), dict(self.values))


def depends_on_rank(rule: Rule) -> bool:
    """Whether a program of known rank spells the left side in another way than the rule does."""
    return rule.is_schema or any(_is_respelt(node) for node in walk(rule.left))


def _is_respelt(node: Term) -> bool:
    return OPS[node.operator].normal is not None and any(arg.rank is None for arg in (node, *node.args))


def operators_for(part: Term) -> tuple[str, ...]:
    """The operators that a program may have where a left side has this part."""
    name = part.operator
    return (name, *_PLAIN_MOVES) if OPS[name].moves and _is_respelt(part) else (name,)


def opened(left: Term) -> Term:
    """A left side with the body of each generic `def` in place of its call, as its instances have it."""

    def inlined(node: Term) -> Term:
        if node.op != "schema" or not isinstance(function := node.attrs.data, Function):
            return node
        return replace_nodes([opened(function.body)], dict(zip(function.params, node.args, strict=False)))[0]

    return transform(left, inlined)


def _operands(part: Term) -> Sequence[Term]:
    """The leading operands of a part, which pair off with those of the program's node."""
    if part.op != "schema":
        return arrays(part)
    return part.args[: next(at for at, arg in enumerate(part.args) if arg is NONE or vectors.is_vector(arg))]


class Guesser:
    """The guesses for one directed rule."""

    def __init__(self, rule: Rule, commuted: frozenset[str]) -> None:
        self._left, self._commuted = opened(rule.left), commuted
        self._leaves = rule.axis_variables
        self._runs = {dim for leaf in rule.variables for dim in leaf.shape if sizes.is_run(dim)}
        # `squeeze` is a `reshape` only where the sizes that it drops are plainly 1.
        self._sees_ones = any(node.operator == "squeeze" for node in walk(self._left))

    def guesses(self, subject: Term, forms: Forms, root: Forms) -> list[Guess]:
        overlays = islice(self._overlays(self._left, subject, forms, root), _MOST_GUESSES)
        found = (guess for overlay in overlays for guess in self._guesses(overlay))
        return list(dict.fromkeys(islice(found, _MOST_GUESSES)))

    def _overlays(self, part: Term, term: Term, forms: Forms, top: Forms) -> Iterator[Overlay]:
        """Every way to lay `part` on `term`, with regard to the operators alone."""
        if part.op.endswith("_like") and part is not self._left:
            if uniform(term) is not None:
                yield from self._overlays(part.args[0], term, forms, top) if part.args[0].op == "var" else [()]
        elif part.op == "var" or (part.rank == 0 and not variables(part)) or _is_filled(part):
            yield ((part, term),)
        else:
            for node, operands in (form for op in operators_for(part) for form in top(term, op)):
                for order in dict.fromkeys([operands, operands[::-1] if node.op in self._commuted else operands]):
                    pairs = zip(_operands(part), order, strict=False)
                    below = [list(islice(self._overlays(*pair, forms, forms), _MOST_GUESSES)) for pair in pairs]
                    yield from (((part, node), *sum(rest, ())) for rest in product(*below))

    def _guesses(self, overlay: Overlay) -> Iterator[Guess]:
        covered: dict[Dim, Shape] = {}
        for part, term in overlay:
            if term.rank is None or (part.op == "var" and aligned(part.shape, term.shape, covered) is None):
                return
        if covered.keys() >= self._runs:
            runs = tuple((run, self._named(run, dims)) for run, dims in covered.items() if isinstance(run, Term))
            for values in product(*(_options(leaf, overlay) for leaf in self._leaves)):
                yield Guess(runs, tuple(zip(self._leaves, values, strict=True)))

    def _named(self, run: Term, dims: Shape) -> Shape:
        names = (sizes.size(f"*{run.name}{_MARK}{at}") for at in range(len(dims)))
        return tuple(1 if dim == 1 and self._sees_ones else name for dim, name in zip(dims, names, strict=True))


def _is_filled(part: Term) -> bool:
    """Whether this is an array of one number, which a program may spell in several ways."""
    return part.operator == "broadcast_to" and part.args[0].op == "literal"


def _options(leaf: Term, overlay: Overlay) -> Iterable[Value]:
    """The values to try for one variable: the one that the program shows, if it does, or else all."""
    schemas = [(part, node) for part, node in overlay if part.op == "schema"]
    if leaf.op == "indices":
        return _entries(leaf, schemas)
    for part, node in schemas:
        if part.name == node.op and (shown := _shown(leaf, part.args[-1], node)) is not None:
            return [shown]
    axes = range(max(len(term.shape) for _, term in overlay))
    if leaf.op == "axis":
        return axes
    if leaf.op == "permutation":
        lengths = {len(node.shape) for part, node in schemas if leaf in walk(part.args[-1])} or {len(axes)}
        return islice((order for length in lengths for order in permutations(range(length))), _MOST_GUESSES)
    return islice((members for size in range(len(axes) + 1) for members in combinations(axes, size)), _MOST_GUESSES)


def _shown(leaf: Term, written: Term, node: Term) -> Value | None:
    """The value of a variable that is the whole `axis` of an operator."""
    every = tuple(range(len(node.args[0].shape))) if node.args else ()
    axes = node.attrs.axis
    if axes is None:
        axes = every[::-1] if node.op == "transpose" else every
    if written is leaf:
        return axes
    return axes[0] if written.op == "vector" and written.args == (leaf,) and len(axes) == 1 else None


def _entries(leaf: Term, schemas: Sequence[tuple[Term, Term]]) -> list[Value]:
    """A name for each entry of a vector. An offset that is known only at run time is matched as an array."""
    for part, node in schemas:
        if leaf in part.args:
            offsets = node.args[part.args.index(leaf) : array_count(node)] if leaf is _first_vector(part) else ()
            names = [f"{leaf.name}{_MARK}{at}" for at in range(len(node.shape))]
            late = {name for name, offset in zip(names, offsets, strict=False) if not is_size(offset)}
            return [tuple(var(name, INTEGER, ()) if name in late else sizes.index(name) for name in names)]
    users = (node for part, node in schemas if leaf in walk(*part.args, stop=lambda arg: arg.op == "schema"))
    lengths = sorted({len(node.shape) for node in users})
    return [tuple(sizes.index(f"{leaf.name}{_MARK}{at}") for at in range(length)) for length in lengths]


def _first_vector(part: Term) -> Term:
    return next(filter(vectors.is_vector, part.args))


def needs_offsets_early(instance: Rule) -> bool:
    """Whether an instance uses as a size an offset that is known only at run time."""
    given = (arg for node in walk(*instance.terms) for arg in node.args[array_count(node) :])
    parts = walk(*given, stop=lambda part: part.op in ("dim", "ndim"))
    return any(part.op == "var" for part in parts)
