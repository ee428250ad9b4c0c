"""The worlds that a spec needs: one with no assumption, and one for each guard."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rulewright.errors import Place, RulewrightError
from rulewright.ir import sizes
from rulewright.ir.term import Term, size_names, variables, walk
from rulewright.ops import OPS
from rulewright.ops.build import substitute, var
from rulewright.rules.parse import parse_expression
from rulewright.rules.rule import conjuncts
from rulewright.syntax.definitions import Definitions
from rulewright.syntax.tokens import Line, tokenize
from rulewright_miner.arrays.batch import ILL_FORMED, Program, is_polynomial
from rulewright_miner.arrays.samples import Assumption, assumption
from rulewright_miner.arrays.scales import SIZE, Scales
from rulewright_miner.arrays.worlds import World
from rulewright_miner.operators import indices_of
from rulewright_miner.spec import Spec

# The most operators on a side under a guard. Each guard is a search of its own.
_GUARDED_SIZE = 2


def worlds_of(spec: Spec, size: int) -> list[World]:
    """The worlds of a spec, those that assume least first."""
    indices = indices_of(spec.operators)
    _check_names(indices)
    demanding = any(operator.has_own_conditions for operator in spec.operators)
    leaves, scales = _best_leaves(spec, demanding)
    fixed = {dim for leaf in leaves for dim in leaf.shape if isinstance(dim, int)}
    terms = [*spec.constants, *leaves, *(operator.template for operator in spec.operators)]
    plain = World(
        name="",
        leaves=(*leaves, *spec.constants),
        scales=scales.under(),
        size=size,
        exact=all(map(is_polynomial, terms)),
        rank=max(2, *(len(leaf.shape) for leaf in leaves)),
        trial_lengths=tuple(scales.lengths) if demanding else (),
        any_axis=spec.any_axis,
        inverts=_inverts(terms),
        has_eye=spec.has_eye,
    )
    guarded = [_guarded(plain, text, spec, indices, scales) for text in dict.fromkeys(spec.guards)]
    if any(world.shortest == 1 and world.special and not world.assumptions for world in guarded) and 1 not in fixed:
        # Axes of length 1 have a world of their own. Single operators are few enough to meet them in every other too.
        guarded = [
            replace(world, shortest=2) if (world.assumptions or world.conditions) and world.size > 1 else world
            for world in guarded
        ]
        plain = replace(plain, shortest=2)
    return [plain, *sorted(guarded, key=_strength)]


def _check_names(indices: Sequence[Term]) -> None:
    if any(index.name == SIZE.name for index in indices):
        remedy = "give the index another name, or write `shape(x)[0]` for an operand's size"
        raise RulewrightError(f"an operator names `{SIZE.name}`, which is reserved for the length of an axis", remedy)
    if len({index.name for index in indices}) < len(indices):
        remedy = "write the calls out with different names, as in `shift(x, k)`"
        raise RulewrightError("one name is a size in one operator and an index in another", remedy)


def _best_leaves(spec: Spec, demanding: bool) -> tuple[list[Term], Scales]:
    """The leaves to which the operators apply best. All sizes are equal unless some operator is `demanding`."""
    leaves = _leaves(spec, {})
    scales = Scales(spec.operators, leaves)
    if not demanding:
        return leaves, scales
    # A window that is as long as its signal leaves one element, or is not allowed.
    others = [name for name in size_names(*spec.variables) if name not in spec.variables[0].shape]
    # Channels have to stay as they are for one convolution to feed another, so the last names are tried alone too.
    for start in reversed(range(len(others))):
        unequal = _leaves(spec, dict(zip(others[start:], itertools.cycle((2, 3)))))
        if (rival := Scales(spec.operators, unequal)).score > scales.score:
            leaves, scales = unequal, rival
    return leaves, scales


def _inverts(terms: Sequence[Term]) -> bool:
    heads = {term.op for term in terms if not is_polynomial(term)}
    return heads <= {"inv", "solve", "det", "div"} and not heads.isdisjoint(("inv", "solve"))


def _strength(world: World) -> float:
    """A key that puts weaker assumptions first: those that more values of each variable meet."""
    return min((-(len(each.pool) ** (1 / len(each.pool[0]))) for each in world.assumptions), default=-np.inf)


def _leaves(spec: Spec, short: Mapping[Term, int]) -> list[Term]:
    """The variables with one size for all names but the `short` ones. Any rank is tried as ranks 2, 1 and 0."""
    leaves = []
    for leaf in spec.variables:
        dims = [dim if isinstance(dim, int) else short.get(dim, SIZE) for dim in leaf.shape if not sizes.is_run(dim)]
        if leaf.rank is not None or dims:
            leaves.append(var(leaf.name, leaf.dtype, dims))
        else:
            leaves += [var(f"{leaf.name}'{rank}", leaf.dtype, [SIZE] * rank) for rank in (2, 1, 0)]
    return leaves


def _guarded(plain: World, text: str, spec: Spec, indices: list[Term], scales: Scales) -> World:
    guard = _read_guard(text, spec, indices)
    names = {leaf.name for leaf in size_names(guard)}
    base = replace(plain, name=f" if {text}", size=min(plain.size, _GUARDED_SIZE))
    if variables(guard) and not names:
        return _with_values(base, guard, text)
    if names & {index.name for index in indices} and not variables(guard):
        guard = substitute(guard, {leaf: SIZE for leaf in size_names(guard) if leaf not in indices})
        conditions = tuple(conjuncts(guard))
        return replace(base, scales=scales.under(conditions, text), conditions=conditions)
    if len(names) == 1 and not variables(guard):
        met = np.flatnonzero(Program(guard)({}, dict.fromkeys(names, np.arange(8))) == 1).tolist()
        if met in ([0], [1]):
            return _with_length(base, met[0])
    remedy = "write a condition on elements (`x >= 0`), on one size (`n == 0`, `n == 1`) or on indices (`0 <= i <= n`)"
    raise RulewrightError(f"cannot mine under the guard `{text}`", remedy)


def _read_guard(text: str, spec: Spec, indices: list[Term]) -> Term:
    kinds = {leaf.name: leaf.op for leaf in (*size_names(*spec.variables), *indices)}
    kinds |= {leaf.name: leaf.dtype.name for leaf in spec.variables}
    words = {token.text for token in tokenize([Line(text, Place("<guard>"))])}
    declared = ", ".join(f"{name}: {kind}" for name, kind in {SIZE.name: "size", **kinds}.items() if name in words)
    try:
        source = f"0 {'for ' + declared if declared else ''} if {text}"
        guard = parse_expression(source, spec.domain, Definitions(*spec.definitions)).guard
    except RulewrightError as error:
        raise RulewrightError(f"in the guard `{text}`: {error.problem}", error.remedy) from None
    assert guard is not None
    return guard


def _with_values(base: World, guard: Term, text: str) -> World:
    """Further leaves of each shape that meet `guard`."""
    named = variables(guard)
    on_elements = len(named) <= 3 and all(OPS[node.op].family != "query" for node in walk(guard))
    try:
        pool = assumption(guard).pool if on_elements else ()
    except ILL_FORMED:
        pool = ()
    if not pool:
        remedy = "write a condition that the elements of up to three variables can meet, such as `x >= 0` or `x <= y`"
        raise RulewrightError(f"cannot mine under the guard `{text}`", remedy)
    assumptions = []
    for count, shape in enumerate(dict.fromkeys(leaf.shape for leaf in base.leaves if leaf.op == "var")):
        leaves = {leaf: var(f"{leaf.name}?{count}", leaf.dtype, shape) for leaf in named}
        assumptions.append(Assumption(substitute(guard, leaves), pool))
    special = variables(*(each.term for each in assumptions))
    # A variable that can take one value only is a constant, about which the rules with no guard say the rest.
    size = 1 if len(pool) == 1 else base.size
    leaves_ = (*_few(base.leaves), *special)
    return replace(
        base, leaves=leaves_, size=size, exact=False, assumptions=tuple(assumptions), special=frozenset(special)
    )


def _with_length(base: World, length: int) -> World:
    """Further leaves, with each choice of axes at `length`."""
    kinds = dict.fromkeys((leaf.dtype, leaf.shape) for leaf in base.leaves)
    shaped = [
        (dtype, dims)
        for dtype, shape in kinds
        for dims in itertools.islice(itertools.product(*(dict.fromkeys((dim, length)) for dim in shape)), 1, None)
        for _ in range(2 if length == 0 or SIZE in dims else 1)
    ]
    special = [var(f"?{count}", dtype, dims) for count, (dtype, dims) in enumerate(shaped)]
    size = base.size if length else 1
    return replace(
        base, leaves=(*_few(base.leaves), *special), size=size, shortest=2 - length, special=frozenset(special)
    )


def _few(leaves: Sequence[Term]) -> Iterator[Term]:
    """Two variables of each kind, which with a special one is enough for two operators."""
    for at, leaf in enumerate(leaves):
        alike = sum(
            other.op == "var" and (other.dtype, other.shape) == (leaf.dtype, leaf.shape) for other in leaves[:at]
        )
        if leaf.op == "var" and alike < 2:
            yield leaf
