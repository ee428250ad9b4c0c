"""The derivatives of opaque nodes: calls of NumPy and SciPy that the language has no operator for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from rulewright.autodiff import factors, linalg, scalars
from rulewright.autodiff.algebra import Algebra, uniform
from rulewright.autodiff.gathering import flattened, gather, numbered, position_type, scatter
from rulewright.autodiff.sites import Site, has_several_results, mapped, term_for, traced
from rulewright.compile.forms import Form, sizes_of
from rulewright.compile.replay import Method
from rulewright.compile.seam import term_of, wrap
from rulewright.compile.trace.call import Call
from rulewright.ir.dtypes import BOOL
from rulewright.ir.sizes import product
from rulewright.ir.term import Term, literal
from rulewright.ops.build import apply, cast, joined
from rulewright.ops.labelled import broadcast

_FLAT = frozenset({"trunc", "fix", "round", "around", "rint", "floor", "ceil", "floordiv", "heaviside"})
# Calls that only move the elements of these arguments, and fill any other place with zero.
MOVES: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("getitem", "take", "take_along_axis", "delete", "repeat", "tile", "roll"), (0,)),
    **dict.fromkeys(("rot90", "diag", "diagonal", "diagflat", "triu", "tril", "reshape", "ravel", "flatten"), (0,)),
    **dict.fromkeys(("block", "concatenate", "dstack", "resize", "fliplr", "flipud", "lib.sliding_window_view"), (0,)),
    **dict.fromkeys(("setitem", "insert", "put", "put_along_axis", "putmask", "place"), (0, 2)),
    **dict.fromkeys(("append", "fill_diagonal", "copyto"), (0, 1)),
    **dict.fromkeys(("extract", "compress"), (1,)),
    "pad": (0,),
}
_COPYING_PADS = ("constant", "edge", "reflect", "symmetric", "wrap")
_IDENTITIES = frozenset({"copy", "ascontiguousarray", "asfortranarray", "asarray", "array", "toarray", "todense"})


def is_flat(node: Term) -> bool:
    return node.op == "opaque" and node.name.removeprefix("math.") in _FLAT


def operands(node: Term) -> tuple[Term, ...]:
    """The operands of a call, or of the call that this is one result of."""
    return node.args[0].args if has_several_results(node.args[0]) else node.args


def call_tangent(algebra: Algebra, node: Term, tangents: Sequence[Term]) -> Term:
    site = Site(node, tangents)
    tangent = _by_name(algebra, site)
    if site.unread:
        raise site.refusal("in one of these arguments ")
    return tangent


def _by_name(algebra: Algebra, site: Site) -> Term:
    if not site.node.dtype.is_float:
        raise site.refusal("with a complex result " if site.replay.result and site.position is None else "")
    if site.name in _RULES:
        return _RULES[site.name](algebra, site)
    if site.name in MOVES:
        return _moved(algebra, site)
    if site.name in scalars.OPERATORS or site.name in scalars.CALLS:
        return _elementwise(algebra, site)
    if (site.name, site.position) in linalg.DERIVATIVES:
        return _linalg(algebra, site)
    raise site.refusal()


def _elementwise(algebra: Algebra, site: Site) -> Term:
    texts = scalars.OPERATORS.get(site.name) or scalars.CALLS[site.name]
    if len(site.args) != len(texts) or (site.kwargs and site.name != "nan_to_num"):
        raise site.refusal("with these arguments ")
    values, changes = [*map(site.term, site.args)], [*map(site.d, site.args)]
    return scalars.scalar_tangent(algebra, site.name, site.node, values, changes)


def _linalg(algebra: Algebra, site: Site) -> Term:
    # SciPy's functions of the same names read the other triangle.
    if site.replay.function.__module__ != "numpy.linalg" and site.name != "linalg.expm":
        raise site.refusal("of SciPy ")
    if site.kwargs.keys() - {"compute_uv", "full_matrices"} or len(site.args) != 1 or len(site.call.args[0].shape) < 2:
        raise site.refusal("with these arguments ")
    rule = linalg.DERIVATIVES[site.name, site.position]
    return rule(algebra, site.node, site.term(site.args[0]), *map(site.d, site.args))


def _moved(algebra: Algebra, site: Site) -> Term:
    """The call is made again on the elements' numbers, which tells where each element of the result came from."""
    moved = _moved_arguments(site)
    sources = [uniform(0, site.node.dtype, (1,))] * (site.name not in ("getitem", "take", "take_along_axis"))

    def numbers(leaf: Any) -> Any:
        if not isinstance(leaf, Term):
            return 0
        places = numbered(algebra, leaf.shape)
        places = algebra.add(places, literal(sum(sizes_of(source)[0] for source in sources), places.dtype))
        sources.append(flattened(algebra, site.d(leaf)))
        return wrap(places)

    args = [mapped(numbers if at in moved else traced, arg) for at, arg in enumerate(site.args)]
    places = flattened(algebra, _made_again(site, args))
    source = joined(sources)
    if any(operand.dtype is BOOL for operand in site.call.args):
        source = _chosen(algebra, source, places)
    return algebra.reshape(gather(algebra, source, places), site.node.shape)


def _moved_arguments(site: Site) -> tuple[int, ...]:
    # The array comes after the condition in `np.compress`, but before it in the method.
    moved = (0,) if site.replay.function == Method("compress") else MOVES[site.name]
    mode = site.args[2] if len(site.args) > 2 else site.kwargs.get("mode", "constant")
    padding = site.name == "pad" and (mode not in _COPYING_PADS or site.kwargs.keys() - {"mode", "pad_width"})
    if padding or site.kwargs.keys() & {"out", "dtype"} or len(site.args) <= moved[-1]:
        raise site.refusal("with these arguments ")
    if any(form.is_sparse for form in site.replay.operands):
        raise site.refusal("of a sparse array ")
    return moved


def _chosen(algebra: Algebra, source: Term, places: Term) -> Term:
    """A mask is a branch: an element that it leaves out contributes nothing, even if it is NaN."""
    algebra.branched = True
    if not algebra.careful:
        return source
    counts = scatter(algebra, uniform(1, source.dtype, places.shape), places, source.shape[0])
    return algebra.select(apply("gt", counts, literal(0, source.dtype)), source)


def _made_again(site: Site, args: Sequence[Any]) -> Term:
    replay, shape = site.replay, sizes_of(site.node)
    form = Form(np.ndarray if shape else np.int64, np.dtype(np.int64), shape)
    call = Call(replay.function, args, mapped(traced, site.kwargs))
    return call.node(form, fresh=replay.fresh, writes=replay.writes)


def _bincount(algebra: Algebra, site: Site) -> Term:
    weights = site.args[1] if len(site.args) > 1 else site.kwargs["weights"]
    bins = cast(term_for(site.args[0]), position_type(algebra))
    return scatter(algebra, site.d(weights), bins, site.node.shape[0])


def _add_at(algebra: Algebra, site: Site) -> Term:
    target, index, values = site.args
    places = term_of(wrap(numbered(algebra, target.shape))[mapped(traced, index)])
    added = flattened(algebra, broadcast(site.d(values), places.shape))
    total = scatter(algebra, added, flattened(algebra, places), product(target.shape))
    return algebra.add(site.d(target), algebra.reshape(total, target.shape))


def _gamma(algebra: Algebra, site: Site) -> Term:
    """The logarithm of the gamma function has the derivative psi, and psi has zeta(2, x)."""
    assert algebra.kernel, "only traced code calls SciPy"
    special, x = import_module("scipy.special"), site.term(site.args[-1])
    if site.name in ("special.gamma", "special.gammaln"):
        slope = algebra.kernel(special.psi, (x,), x.shape)
        slope = algebra.mul(slope, site.node) if site.name == "special.gamma" else slope
    else:
        order = site.args[0] if site.name == "special.zeta" else 1
        if not isinstance(order, int | float):
            raise site.refusal("in its first argument ")
        slope = algebra.kernel(special.zeta, (order + 1, x), x.shape)
        slope = algebra.mul(literal(-order, x.dtype), slope) if site.name == "special.zeta" else slope
    return algebra.mul(site.d(site.args[-1]), slope)


def _identity(algebra: Algebra, site: Site) -> Term:
    return algebra.reshape(site.d(site.args[0]), site.node.shape)


_RULES: dict[str, Callable[[Algebra, Site], Term]] = {
    "frechet": lambda algebra, site: linalg.frechet_tangent(algebra, site.node, *map(site.d, site.args)),
    "linalg.pinv": factors.pseudo_inverse,
    "linalg.pinvh": factors.pseudo_inverse,
    "linalg.lstsq": factors.least_squares,
    "linalg.qr": factors.qr,
    "resolvent": lambda algebra, site: linalg.resolvent_tangent(algebra, site.node, *map(site.d, site.args)),
    "bincount": _bincount,
    "add.at": _add_at,
    **dict.fromkeys(("special.gamma", "special.gammaln", "special.psi", "special.zeta"), _gamma),
    **dict.fromkeys((*_IDENTITIES, "regular"), _identity),
}
