"""Axes that can be merged into one, whose size is the product of theirs.

That is so if every array has, on each of them, either its own size or 1, in the same pattern, and no operator slices
or pads them. Then broadcasting, flipping and reducing them all is the same as doing so to the one.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator, Mapping
from itertools import product

from rulewright.ir import shapes, sizes
from rulewright.ir.dtypes import INTEGER
from rulewright.ir.term import Dim, Term, walk
from rulewright.ops.build import substitute
from rulewright.rules.rule import conjuncts, disjuncts
from rulewright_verify.prove.axes.frames import Case, Kind, Selection
from rulewright_verify.prove.axes.guards import survives_merging
from rulewright_verify.prove.axes.scenes import Axis, Scene
from rulewright_verify.prove.axes.schemas import Instance, Schema
from rulewright_verify.prove.logic import TooHardError
from rulewright_verify.prove.problem import size_condition

_PROBE = -1
# Five runs that broadcast together have 31 patterns, and the search meets each a few times.
_MAX_PROBES = 200


def merged_axes(schema: Schema, case: Case, kind: Kind) -> dict[Hashable, Axis] | None:
    """One axis for each pattern of sizes that an axis of this kind can have, by what tells it from any other.

    None if they cannot be merged. The right side must be known to be well-formed.
    """
    found: dict[Hashable, Axis] = {}
    probes, without = [Axis(kind)], schema.instance(Scene(case, {}))
    common = {part for need in (without.needs if without else ()) for part in conjuncts(need)}
    for axis in probes:
        if len(probes) > _MAX_PROBES:
            raise TooHardError
        instance = schema.instance(Scene(case, {_PROBE: axis}))
        if instance is None or not instance.is_well_formed:
            continue
        if (ways := _split(instance)) is not None:
            finer = (axis._replace(shares=_sharing(dict(axis.shares), *way)) for way in ways)
            probes += [each for each in dict.fromkeys(finer) if each not in probes]
            continue
        dims = [instance.scene.of(plan).dims.get(_PROBE, 1) for plan in schema.arrays]
        names = list(dict.fromkeys(dim for dim in dims if dim != 1))
        if (
            _PROBE in instance.scene.varied
            or not _can_merge(instance, names, common)
            or (schema.sums_floats and len(names) > 1)
        ):
            return None
        if names:
            sets = frozenset(part for part in kind if isinstance(part, Selection))
            pattern = tuple(None if dim == 1 else names.index(dim) for dim in dims)
            found[sets, pattern, _assumed(instance, names)] = axis._replace(merged=True)
    return found


def _assumed(instance: Instance, dims: list[Dim]) -> Hashable:
    """What is taken to hold of a merged axis. It may stand for another only if the same is known of both."""
    renamed = {sizes.as_term(dim): sizes.size(f"#merged {at}") for at, dim in enumerate(dims)}
    facts = [*instance.scene.surviving, *((None, part) for need in instance.needs for part in conjuncts(need))]
    plain = ((test, size_condition(substitute(fact, renamed))) for test, fact in facts)
    return frozenset((test, fact) for test, fact in plain if fact is not True)


def _can_merge(instance: Instance, dims: list[Dim], common: Container[Term]) -> bool:
    """`common` are the conditions of well-formedness that hold without such an axis."""
    own = instance.scene.names_on(_PROBE)
    left_over = (part for need in instance.needs for part in conjuncts(need) if part not in common)
    return all(dim in own for dim in dims) and all(survives_merging(part, own) for part in left_over)


def _split(instance: Instance) -> list[tuple[Term, Dim]] | None:
    """The ways of meeting some condition that only makes sizes equal, or 1, or an index 0. None if there is none."""
    own = instance.scene.names_on(_PROBE)
    conditions = [*instance.needs, *conjuncts(sizes.as_term(size_condition(instance.problem.guard)))]
    choices = [[next(_equated(part, own), None) for part in disjuncts(condition)] for condition in conditions]
    usable = [[way for way in ways if way] for ways in choices if all(ways)]
    return min(usable, key=len, default=None)


def _equated(test: Term, own: Mapping[Term, Term]) -> Iterator[tuple[Term, Dim]]:
    if test.op != "eq" or test.args[0].dtype is not INTEGER:
        return
    sides = [*map(shapes.read_size, test.args)]
    for name, gap in product(filter(own.__contains__, walk(test)), (sizes.sub(*sides), sizes.sub(*sides[::-1]))):
        value = sizes.sub(name, gap)
        if value == 1 or (value == 0 and name.op == "index"):
            yield own[name], value
        elif (
            isinstance(value, Term) and value in own and value is not name and (name.op, value.op) != ("size", "index")
        ):
            yield own[name], own[value]


def _sharing(shares: dict[Term, Dim], source: Term, value: Dim) -> frozenset[tuple[Term, Dim]]:
    return frozenset({(source, value), *((old, value if new is source else new) for old, new in shares.items())})
