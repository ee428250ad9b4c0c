"""Building terms: type checking, shape inference, normal forms and substitution."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import Any

from rulewright.errors import IllFormedError, RulewrightError
from rulewright.ir import shapes, sizes, vectors
from rulewright.ir.dtypes import BOOL, INDICES, INTEGER, REAL, WEAK, DType
from rulewright.ir.formula import Formula
from rulewright.ir.numbers import Number, decimal_places
from rulewright.ir.sizes import Condition, as_term, is_run
from rulewright.ir.term import NO_ATTRS, Attrs, Dim, Function, Shape, Term, find, intern, literal, walk
from rulewright.ops import OPS
from rulewright.ops.record import AXES, Op

# A slice bound that was left out.
NONE = intern("none", (), NO_ATTRS, INTEGER)
# `np.pi` before it has a type. It is marked, since in floats it is a literal and no function's result.
PI = intern("arccos", (intern("literal", (), Attrs("pi", WEAK, data=Fraction(-1)), WEAK),), NO_ATTRS, WEAK)


def var(name: str, dtype: DType = REAL, shape: Sequence[Dim | str] | None = None, const: bool = False) -> Term:
    """An array variable. A string in `shape` names a size; with no shape it has any rank."""
    given = [sizes.axes(name)] if shape is None else shape
    dims = tuple(sizes.size(dim) if isinstance(dim, str) else dim for dim in given)
    return intern("var", (), Attrs(name, dtype, shape=dims, const=const), dtype, dims)


def apply(
    op: str,
    *operands: Term | int,
    axis: Dim | Iterable[Dim] | None = None,
    keepdims: bool = False,
    dtype: DType | None = None,
) -> Term:
    """The term that applies an operator, named as in `Term.op`, to operands. A plain int operand is a size."""
    listed = [axis] if isinstance(axis, int | Term) else axis
    axes: Any = None if listed is None else tuple(listed)
    return make(op, tuple(map(as_term, operands)), Attrs(dtype=dtype, axis=axes, keepdims=keepdims))


def schema(op: str, args: Sequence[Term], attrs: Attrs) -> Term:
    """The generic node for an operator with a vector among its operands, or with a term among its axes."""
    listed = [*map(as_term, attrs.axis or ())]
    if attrs.axis is None:
        axis = NONE
    elif len(listed) == 1 and vectors.is_vector(listed[0]):
        [axis] = listed
    else:
        axis = make("vector", tuple(listed), Attrs(dtype=INDICES))
    return make("schema", (*args, axis), attrs._replace(name=op, axis=None))


def cast(term: Term, dtype: DType) -> Term:
    """`term` as `dtype`; itself if it has that type already."""
    return term if term.dtype is dtype else apply("cast", term, dtype=dtype)


def stretched(term: Term, shape: Sequence[Dim]) -> Term:
    """`term` broadcast to `shape`. Like the three below, it adds no node that would change nothing."""
    return term if term.shape == tuple(shape) else apply("broadcast_to", term, *shape)


def reshaped(term: Term, shape: Sequence[Dim]) -> Term:
    return term if term.shape == tuple(shape) else apply("reshape", term, *shape)


def permuted(term: Term, order: Sequence[int]) -> Term:
    return term if list(order) == sorted(order) else apply("transpose", term, axis=order)


def joined(parts: Sequence[Term], axis: int = 0) -> Term:
    return parts[0] if len(parts) == 1 else apply("concat", *parts, axis=axis)


def full(shape: Shape, value: Number, dtype: DType) -> Term:
    """A uniform array of fixed rank."""
    return apply("broadcast_to", literal(value, dtype), *shape)


def call(function: Function, args: Sequence[Term]) -> Term:
    return make("call", tuple(args), Attrs(data=function))


def opaque(what: Hashable, args: Sequence[Term], dtype: DType, shape: Shape, name: str = "opaque") -> Term:
    """A node that no rule looks inside. Two are the same term when `what` and the operands are equal."""
    return make("opaque", tuple(args), Attrs(name, dtype, shape=shape, data=what))


def make(op: str, args: tuple[Term, ...], attrs: Attrs = NO_ATTRS) -> Term:
    """The term `op(*args)` in normal form.

    Operands of the wrong type are an error. Shapes that clash are not: they give a term with a `flaw`, since a
    rule whose right side is ill-formed has to be built before it can be refuted.
    """
    known = find((op, args, attrs))
    if known is not None:
        return known
    record = OPS[op]
    if _is_schema(record, args, attrs):
        return schema(op, args, attrs)
    if record.normal:
        if (form := record.normal(args, attrs)) and form != (op, args, attrs):
            return make(*form)
    elif attrs.axis is not None:
        attrs = _normal_axes(record, args[0].rank if args else None, attrs)
    elif args and args[0].op == "literal" and (folded := _folded(op, args)):
        return folded
    dtype = attrs.data.body.dtype if isinstance(attrs.data, Function | Formula) else _result_type(record, args, attrs)
    flaw = next((arg.flaw for arg in args if arg.flaw), "")
    try:
        if not flaw:
            return intern(op, args, attrs, dtype, _shape(op, args, attrs, shapes.insist))
    except IllFormedError as error:
        flaw = error.problem
    except shapes.UnknownRankError:
        pass
    return intern(op, args, attrs, dtype, (intern("axes", args, Attrs(data=(op, attrs)), INTEGER),), flaw)


def _is_schema(record: Op, args: tuple[Term, ...], attrs: Attrs) -> bool:
    if attrs.axis and any(isinstance(axis, Term) for axis in attrs.axis):
        return True
    return record.family == "structure" and bool(args) and args[-1].dtype.kind == "vector"


def _folded(op: str, args: tuple[Term, ...]) -> Term | None:
    """Negative numbers and fractions such as 1/3 are written with operators, but are literals."""
    first = args[0]
    if op == "neg" and first.dtype not in (WEAK, BOOL):
        return literal(-first.value, first.dtype)
    if op == "div" and args[1].op == "literal" and first.dtype is args[1].dtype is REAL and args[1].value:
        ratio = Fraction(first.value) / Fraction(args[1].value)
        if ratio.denominator == args[1].value and decimal_places(ratio) is None:
            return literal(ratio, REAL)
    return None


def _normal_axes(record: Op, rank: int | None, attrs: Attrs) -> Attrs:
    """At a known rank axes count from 0, and "all of them" has one spelling."""
    if rank is None or attrs.axis is None or not all(-rank <= axis < rank for axis in attrs.axis):
        return attrs
    axes = tuple(axis % rank for axis in attrs.axis)
    if record.name == "transpose":
        return attrs._replace(axis=None if axes == tuple(reversed(range(rank))) else axes)
    if AXES not in record.signature:
        # Only where the axes are declared a set may their order be forgotten.
        return attrs._replace(axis=axes)
    axes = tuple(sorted(axes))
    return attrs._replace(axis=None if axes == tuple(range(rank)) else axes)


def _result_type(record: Op, args: tuple[Term, ...], attrs: Attrs) -> DType:
    if record.name == "schema":
        return _result_type(OPS[attrs.name], args[:-1], attrs)
    group = args[record.operands]
    record = OPS[attrs.name] if record.name == "generator" else record
    name = record.symbol or record.name
    for arg in group:
        if arg.dtype is not group[0].dtype:
            raise RulewrightError(f"`{name}` mixes {group[0].dtype} and {arg.dtype}", "convert one with cast(x, TYPE)")
    if group and group[0].dtype.kind not in record.accepts:
        raise RulewrightError(f"`{name}` does not take {group[0].dtype} operands", _remedy(record))
    if record.name == "where" and args[0].dtype is not BOOL:
        raise RulewrightError(f"the condition of `where` is {args[0].dtype}", "compare it, as in `p != 0`")
    if record.result == "attrs":
        return attrs.dtype or INTEGER
    return BOOL if record.result == "bool" else group[0].dtype


def _remedy(record: Op) -> str:
    if record.name == "xor":
        return "`^` is exclusive or: write a power as `x ** 2`"
    if record.name == "div":
        return "use `//` or `tdiv` for integers, or cast to real"
    if "bool" in record.accepts:
        return "declare the operands, as in `for p: bool`, or choose a domain such as `in int32`"
    return f"cast the operand, or choose a domain such as `in {'float32' if 'float' in record.accepts else 'int32'}`"


def _shape(op: str, args: tuple[Term, ...], attrs: Attrs, need: shapes.Need) -> Shape:
    if op != "call" or not isinstance(attrs.data, Function):
        return OPS[op].shape(args, attrs, need)
    function, binding = attrs.data, _bind(attrs.data, args, need)
    if function.condition:
        need_condition(function.name, substitute(function.condition, binding), need)
    body = _inlined(attrs.data, args)
    need(not body.flaw, body.flaw)
    return body.shape


def need_condition(name: str, condition: Term, need: shapes.Need) -> None:
    """Ask for the `if` of a definition, on the sizes of one call."""
    holds = shapes.read_size(condition, need)
    need(holds if isinstance(holds, Term) else bool(holds), f"the arguments of `{name}` break its `if`")


def requirements(*terms: Term) -> list[Term]:
    """The conditions on sizes under which the terms are well-formed, if their variables have fixed ranks."""
    found: dict[Term, None] = {}

    def need(condition: Condition, problem: str) -> None:
        if condition is not True:
            found[as_term(condition)] = None

    if any(term.flaw for term in terms):
        return [as_term(False)]
    pending, seen = [terms], set()
    while pending:
        for node in walk(*pending.pop()):
            if node.args and node not in seen:
                seen.add(node)
                _shape(node.op, node.args, node.attrs, need)
                if node.op == "call":
                    pending.append((inline(node),))
    return list(found)


def _bind(function: Function, args: tuple[Term, ...], need: shapes.Need) -> dict[Term, Term]:
    return bind_call(function.name, dict(zip(function.params, args, strict=True)), need)


def bind_call(name: str, passed: Mapping[Term, Term], need: shapes.Need) -> dict[Term, Term]:
    """What each parameter and size name of a definition stands for in one call."""
    binding = dict(passed)
    runs: dict[Dim, Shape] = {}
    problem = f"the arguments of `{name}` break its declarations"
    for param, arg in passed.items():
        if param.op != "var":
            size = shapes.read_size(arg, need)
            need(param.op == "index" or sizes.le(0, size), f"the size `{param.name}` of `{name}` is negative")
        run = next((at for at, dim in enumerate(param.shape) if is_run(dim)), None)
        if arg.rank is not None:
            need(arg.rank == param.rank if run is None else arg.rank >= len(param.shape) - 1, problem)
        for at, dim in enumerate(param.shape):
            if at != run:
                actual = shapes.dim_at(arg, at if run is None or at < run else at - len(param.shape))
                wanted = shapes.read_size(binding.setdefault(dim, as_term(actual))) if isinstance(dim, Term) else dim
                need(sizes.eq(wanted, actual), problem)
            elif arg.rank is not None:
                covered = arg.shape[at : at + arg.rank - len(param.shape) + 1]
                need(shapes.same(runs.setdefault(dim, covered), covered), problem)
    return binding


@lru_cache(maxsize=4096)
def _inlined(function: Function, args: tuple[Term, ...]) -> Term:
    return substitute(function.body, _bind(function, args, shapes.ignore))


def inline(term: Term) -> Term:
    """The body of a `call`, on its arguments. The call's own conditions are left behind; `requirements` has them."""
    return _inlined(term.function, term.args)


def array_count(term: Term) -> int:
    """How many operands are arrays. The rest are sizes."""
    if isinstance(term.attrs.data, Function | Formula):
        return sum(param.op == "var" for param in term.attrs.data.params)
    record = OPS[term.op]
    if any(param.at_run_time for param in record.signature):
        return record.arity + (len(term.args) - record.arity) // (len(record.signature) - record.arity)
    return len(term.args[record.operands]) if record.family == "structure" and not record.by_arrays else len(term.args)


def rebuild(term: Term, args: Sequence[Term]) -> Term:
    """`term` with other operands."""
    new = tuple(args)
    return term if new == term.args else make(term.op, new, term.attrs)


def transform(term: Term, change: Callable[[Term], Term]) -> Term:
    return rebuilt([term], change)[0]


def rebuilt(roots: Sequence[Term], change: Callable[[Term], Term], given: dict[Term, Term] | None = None) -> list[Term]:
    """The roots, built again from the leaves up through `change`, with the replacements in `given`."""
    done = dict(given or {})
    for node in walk(*roots, stop=done.__contains__):
        if node not in done:
            done[node] = change(rebuild(node, [done[arg] for arg in node.args]))
    return [done[root] for root in roots]


def replace_nodes(roots: Sequence[Term], given: dict[Term, Term]) -> list[Term]:
    """The roots with these replacements. Unlike `substitute`, it leaves the shapes of variables alone."""
    return rebuilt(roots, lambda node: node, given) if given else list(roots)


def substitute(term: Term, binding: Mapping[Term, Term]) -> Term:
    """Replace subterms, all at once. A size is also replaced in the shapes of the variables that remain."""
    done: dict[Term, Term] = {}
    for node in walk(term, stop=binding.__contains__):
        if node in binding:
            done[node] = binding[node]
        elif node.op == "var":
            done[node] = var(node.name, node.dtype, [_dim_under(dim, binding) for dim in node.shape], node.attrs.const)
        else:
            done[node] = rebuild(node, [operand_under(node, arg, done[arg]) for arg in node.args])
    return done[term]


def operand_under(node: Term, old: Term, new: Term) -> Term:
    """What takes the place of an operand of `node` when `old` is replaced by `new`."""
    is_new_size = node.op == "reshape" and new is not old and old in node.args[1:]
    return not_wild(new) if is_new_size else new


def not_wild(size: Term) -> Term:
    """Only a written -1 is the wildcard of `reshape`, so a size that turns out to be -1 must stay a formula."""
    return sizes.node("sub", 0, 1) if size is as_term(-1) else size


def _dim_under(dim: Dim, binding: Mapping[Term, Term]) -> Dim:
    if isinstance(dim, int) or is_run(dim) or not (dim.args or dim in binding):
        return dim
    return shapes.read_size(substitute(dim, binding))


def retype(term: Term, old: DType, new: DType) -> Term:
    """`term` with `new` wherever it has the type `old`. Sizes stay integers, so `old` may not be `integer`."""
    done: dict[Term, Term] = {}
    for node in walk(term):
        attrs = node.attrs._replace(dtype=new) if node.attrs.dtype is old else node.attrs
        if isinstance(data := attrs.data, Function | Formula):
            params = tuple(retype(param, old, new) for param in data.params)
            attrs = attrs._replace(data=replace(data, params=params, body=retype(data.body, old, new)))
        args = tuple(done[arg] for arg in node.args)
        if node.op == "literal" and node.dtype is old:
            done[node] = literal(node.value, new)
        elif node is PI and old is WEAK and new.is_float:
            done[node] = literal(math.pi, new)
        elif node.op == "cast" and node.dtype is old and args[0].dtype is new is INTEGER:
            done[node] = args[0]
        else:
            done[node] = make(node.op, args, attrs)
    return done[term]
