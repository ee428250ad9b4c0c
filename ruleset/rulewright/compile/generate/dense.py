"""The NumPy text of each operator on dense arrays."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rulewright.compile.dims import is_fixed, reduced_count, shape_text, size_text, usual
from rulewright.compile.forms import count_of, numpy_type
from rulewright.compile.generate import each
from rulewright.compile.generate.plan import Namespace, Plan, number_text, scalar_text, slots, type_text
from rulewright.compile.generate.simplify import inserts_axes
from rulewright.compile.kernels import dense
from rulewright.compile.kernels.registry import built_in
from rulewright.ir.dtypes import BOOL, FLOAT32, INTEGER
from rulewright.ir.formula import is_size
from rulewright.ir.shapes import read_size, slice_parts
from rulewright.ir.sizes import add
from rulewright.ir.term import Dim, Term, literal
from rulewright.ops import COMPARISONS, OPS
from rulewright.ops.build import NONE, apply, array_count
from rulewright.ops.tabulate import tabulate
from rulewright.rewrite.factoring import FACTORING

# The binary operators that Python has an augmented assignment for.
_AUGMENTED = {
    op.name for op in OPS.values() if op.family == "elementwise" and op.symbol and op.arity == 2
} - COMPARISONS
_PROMOTING = {"add", "sub", "mul", "div", *COMPARISONS}
# Written as ufuncs with a second operand of 0, these can work in place, which their kernels cannot.
_WITH_ZERO = {"relu": "maximum", "softplus": "logaddexp"}


def _without_cast(node: Term) -> list[Term]:
    """The operands, less a cast that NumPy's promotion makes anyway, without an array for it."""
    args = list(node.args)
    if node.op in _PROMOTING:
        for at in (1, 0):
            if args[at].op == "cast" and args[1 - at].op != "literal" and args[1 - at].dtype is args[at].dtype:
                inner, wanted = args[at].args[0], numpy_type(args[at].dtype)
                if inner.op != "literal" and np.result_type(numpy_type(inner.dtype), wanted) == wanted:
                    args[at] = inner
    return args


def elementwise(node: Term, names: Namespace) -> Plan:
    op, record, args = node.op, OPS[node.op], _without_cast(node)
    if op == "pow" and not node.shape and args[1].op == "literal" and args[1].value == 2:
        return Plan("{0} * {1}", (args[0], args[0]), compound=True, scalar=True)
    if op == "round" and not node.dtype.is_float:
        return Plan("{0}", node.args, "view")
    operands, texts = _arguments(node, args)
    if op in _WITH_ZERO:
        function, texts = _WITH_ZERO[op], [*texts, "0"]
    elif record.numpy:
        function = "rint" if op == "round" else record.numpy
    else:
        return Plan(names.call(built_in(op, np.ndarray), *texts), operands)
    call = f"np.{function}({', '.join(texts)}"
    is_ufunc = op == "clip" or isinstance(getattr(np, function), np.ufunc)
    plan = Plan(f"{call})", operands, scalar=is_ufunc)
    if record.symbol:
        plan.text = f" {record.symbol} ".join(texts) if len(texts) == 2 else record.symbol + texts[0]
        plan.compound = True
    for at, slot in enumerate(slots(len(operands)) if is_ufunc else ()):
        if op in _AUGMENTED and (texts[0] == slot or record.commutative):
            other = texts[1] if texts[0] == slot else texts[0]
            plan.in_place[at] = f"{slot} {record.symbol}= {other}"
        else:
            plan.in_place[at] = f"{call}, out={slot})"
    return plan


def _arguments(node: Term, args: list[Term]) -> tuple[tuple[Term, ...], list[str]]:
    """The operands of a plan, and the text of each argument. A literal is a Python number if another sets the type."""
    if all(arg.op == "literal" for arg in args[OPS[node.op].operands]):
        return tuple(args), slots(len(args))
    operands = tuple(arg for arg in args if arg.op != "literal")
    places = iter(slots(len(operands)))
    texts = [number_text(arg) if arg.op == "literal" else next(places) for arg in args]
    if node.op == "pow":
        # NumPy has quicker loops for the exponents 2 and -1 when they are written as integers.
        texts[1] = {"2.0": "2", "-1.0": "-1"}.get(texts[1], texts[1])
        texts[0] = f"({texts[0]})" if texts[0].startswith("-") else texts[0]
    return operands, texts


def cast(node: Term, names: Namespace) -> Plan:
    if node.args[0].dtype is INTEGER and is_size(node.args[0]):
        return Plan(f"{type_text(node.dtype)}({size_text(node.args[0])})", scalar=True)
    return Plan(f"{{0}}.astype({type_text(node.dtype)})", node.args)


def axis_options(node: Term) -> list[str]:
    axes = node.attrs.axis
    kept = ["keepdims=True"] * node.attrs.keepdims
    if axes is None:
        return kept
    return [f"axis={axes[0] if len(axes) == 1 else axes}", *kept]


def _widens(node: Term) -> list[str]:
    """NumPy sums and multiplies narrow integers as 64-bit ones unless it is told not to."""
    narrow = node.dtype is BOOL or (node.dtype.is_word and node.dtype.bits < 64)
    return [f"dtype={type_text(node.dtype)}"] * narrow


def reduction(node: Term, names: Namespace) -> Plan:
    op, x, options = node.op, node.args[0], axis_options(node)
    if op == "nnz":
        return Plan(f"({{0}} != 0).sum({', '.join(options)}).astype({type_text(node.dtype)})", (x,), scalar=True)
    if op in ("sum", "mean") and x.op == "cast" and np.can_cast(numpy_type(x.args[0].dtype), numpy_type(x.dtype)):
        x, options = x.args[0], [*options, f"dtype={type_text(node.dtype)}"]
        if x.dtype is BOOL and not node.shape and node.dtype.bits == 64 and op == "sum":
            return Plan(f"{type_text(node.dtype)}(np.count_nonzero({{0}}))", (x,), scalar=True)
    elif op in ("sum", "prod", "sumsq"):
        options += _widens(node)
    if op == "sumsq":
        return Plan(f"np.square({{0}}).sum({', '.join(options)})", (x,), scalar=True)
    if op == "mean" and node.dtype.bits == 64:
        # The same bits as `mean`, without its checks in Python.
        count = size_text(reduced_count(node))
        return Plan(f"{{0}}.sum({', '.join(options)}) / {count}", (x,), compound=True, scalar=True)
    if not hasattr(np.ndarray, OPS[op].numpy):
        return by_record(node, names)
    return Plan(f"{{0}}.{OPS[op].numpy}({', '.join(options)})", (x,), scalar=True)


def scan(node: Term, names: Namespace) -> Plan:
    op, options = node.op, axis_options(node)
    if op == "argsort":
        return Plan(
            f"{{0}}.argsort({options[0]}, kind='stable').astype({type_text(node.dtype)}, copy=False)", node.args
        )
    if op in ("cumsum", "cumprod"):
        return Plan(f"{{0}}.{op}({', '.join(options + _widens(node))})", node.args)
    return by_record(node, names)


def _slice_text(node: Term) -> str:
    length = node.args[0].shape[node.axis]
    if not is_fixed([length, *slice_parts(node.args, length)]):
        return ":".join("" if end is NONE else size_text(end) for end in node.args[1:]).removesuffix(":")
    first, step, count = map(usual, slice_parts(node.args, length))
    stop = first + (count - 1) * step + (1 if step > 0 else -1)
    if not count:
        return ":0"
    edge = 0 if step > 0 else usual(length) - 1
    start = "" if first == edge else str(first)
    return f"{start}:{'' if stop in (length, -1) else stop}{'' if step == 1 else f':{step}'}"


def subscript(node: Term, names: Namespace) -> Plan:
    """A run of slices and takes on later and later axes, as one subscript."""
    parts: list[str] = []
    x = node
    while x.op in ("slice", "take") and x.axis >= len(parts):
        parts += [":"] * (x.axis - len(parts))
        parts.append(_slice_text(x) if x.op == "slice" else size_text(x.args[1]))
        x = x.args[0]
    return Plan(f"{{0}}[{', '.join(parts)}]", (x,), "view" if node.shape else "new", scalar=True)


def reshape(node: Term, names: Namespace) -> Plan:
    if inserts_axes(node) and not names.exact:
        return Plan(f"{{0}}[{', '.join('None' if d == 1 else ':' for d in node.shape)}]", node.args[:1], "view")
    return Plan(f"{{0}}.reshape({', '.join(map(size_text, node.shape)) or '()'})", node.args[:1], "view")


def transpose(node: Term, names: Namespace) -> Plan:
    return Plan("{0}.T" if node.attrs.axis is None else f"{{0}}.transpose{node.attrs.axis}", node.args, "view")


def flip(node: Term, names: Namespace) -> Plan:
    steps = ["::-1" if node.attrs.axis is None or at in node.attrs.axis else ":" for at in range(len(node.shape))]
    return Plan(f"{{0}}[{', '.join(steps) or '()'}]", node.args, "view")


def broadcast_to(node: Term, names: Namespace) -> Plan:
    x = node.args[0]
    if x.shape:
        return Plan(f"np.broadcast_to({{0}}, {shape_text(node.shape)})", (x,), "view", read_only=True)
    if x.op != "literal":
        return Plan(f"np.full({shape_text(node.shape)}, {{0}})", (x,))
    if number_text(x) in ("0", "0.0", "False"):
        return Plan(f"np.zeros({shape_text(node.shape)}, {type_text(node.dtype)})")
    return Plan(f"np.full({shape_text(node.shape)}, {number_text(x)}, {type_text(node.dtype)})")


def like(node: Term, names: Namespace) -> Plan:
    return Plan(f"np.{node.op.removesuffix('_like')}({shape_text(node.shape)}, {type_text(node.dtype)})")


def diag(node: Term, names: Namespace) -> Plan:
    if len(node.shape) == 2:
        return Plan("np.diag({0})", node.args)
    return Plan("{0}.diagonal()", node.args, "view", read_only=True)


def matmul(node: Term, names: Namespace) -> Plan:
    a, b = node.args
    if not node.shape and node.dtype is FLOAT32 and (count_of(a) > dense.BLOCK or not is_fixed(a.shape)):
        return Plan(f"{names.helper(dense.inner)}({{0}}, {{1}})", node.args, scalar=True)
    if (
        len(a.shape) > 2
        and len(b.shape) == 2
        and not names.exact
        and min(count_of(node), count_of(a)) >= dense.SMALLEST_STACK
    ):
        return Plan(f"{names.helper(dense.stacked_product)}({{0}}, {{1}})", node.args)
    # With one term in each sum, a broadcast product is several times quicker.
    outer = len(a.shape) == len(b.shape) == 2 and a.shape[1] == 1
    return Plan("{0} * {1}" if outer else "{0} @ {1}", node.args, compound=True, scalar=True)


def concat(node: Term, names: Namespace) -> Plan:
    return Plan(f"np.concatenate([{', '.join(slots(len(node.args)))}], {node.axis})", node.args)


def block_diag(node: Term, names: Namespace) -> Plan:
    return Plan(names.call(OPS[node.op].function, *slots(len(node.args))), node.args)


def _padded(node: Term) -> tuple[Term, str]:
    """The array inside a run of pads with one value, and the subscript at which it lies."""
    x, starts = node, list[Dim]([0] * len(node.shape))
    while x.op == "pad" and x.args[1] is node.args[1]:
        starts[x.axis] = add(starts[x.axis], read_size(x.args[2]))
        x = x.args[0]
    return x, _place(starts, x, node)


def _place(starts: list[Dim], block: Term, whole: Term) -> str:
    spans = zip(starts, block.shape, whole.shape, strict=True)
    parts = (":" if size == room else f"{size_text(at)}:{size_text(add(at, size))}" for at, size, room in spans)
    return ", ".join(parts) or "..."


def assigned(block: Term) -> Term:
    """What assigning `block` needs, since assignment broadcasts."""
    while block.op == "broadcast_to" or (block.op == "reshape" and not block.args[0].shape):
        block = block.args[0]
    return block


def pad(node: Term, names: Namespace) -> Plan:
    x, place = _padded(node)
    return Plan(
        f"{{0}}[{place}] = {{1}}", (apply("broadcast_to", node.args[1], *node.shape), assigned(x)), overwrites=0
    )


def added_block(node: Term) -> Plan | None:
    """`a + pad(b, 0)` as an update of part of `a`: the rules `plus-block` and its like, at any rank."""
    for a, other in (node.args, node.args[::-1]) if node.op == "add" else (node.args,):
        if other.op == "pad" and other.args[1] is literal(0, node.dtype) and a.shape == other.shape:
            block, place = _padded(other)
            return Plan(f"{{0}}[{place}] {OPS[node.op].symbol}= {{1}}", (a, assigned(block)), overwrites=0)
    return None


def _starts(node: Term) -> list[Dim]:
    """Where the block of a `set_slice` begins on each axis."""
    whole, _, *offsets = node.args
    return [*map(read_size, offsets), *[0] * (len(whole.shape) - len(offsets))]


def updated_block(node: Term) -> Plan | None:
    """A `set_slice` that stores `x[place] + y` at that same place, as `x[place] += y`; and so for `-`, `*` and `/`."""
    (whole, block), starts = node.args[:2], _starts(node)
    if block.op not in ("add", "sub", "mul", "div") or not block.dtype.is_float or count_of(block) < 2:
        return None
    part, other = block.args
    if part.shape != block.shape or _slice_starts(part, whole) != starts:
        return None
    text = f"{{0}}[{_place(starts, block, whole)}] {OPS[block.op].symbol}= {{1}}"
    return Plan(text, (whole, other), overwrites=0)


def _slice_starts(part: Term, whole: Term) -> list[Dim] | None:
    """Where `part` begins on each axis, if it is a block of `whole`."""
    starts = list[Dim]([0] * len(whole.shape))
    while part is not whole and part.op == "slice" and part.args[0].rank == whole.rank:
        first, step, _ = slice_parts(part.args, part.args[0].shape[part.axis])
        if step != 1:
            return None
        starts[part.axis], part = add(starts[part.axis], first), part.args[0]
    return starts if part is whole else None


def set_slice(node: Term, names: Namespace) -> Plan:
    (whole, block), starts = node.args[:2], _starts(node)
    place, value = _place(starts, block, whole), assigned(block)
    if set(block.shape) == {1} and not value.shape and all(isinstance(at, int) for at in starts):
        # One element is stored several times quicker by its index than through a slice.
        place = ", ".join(map(str, starts))
    return Plan(f"{{0}}[{place}] = {{1}}", (whole, value), overwrites=0)


def by_record(node: Term, names: Namespace) -> Plan:
    """An operator with no plan of its own: NumPy's function or its kernel, or else its index formula."""
    record = OPS[node.op]
    if not record.numpy and not record.own_kernel:
        operands = node.args[: array_count(node)]
        listed = f"[{', '.join(slots(len(operands)))}]"
        return Plan(names.call(tabulate, names.constant(node, node.op), listed), operands)
    words = [*slots(record.arity), *map(size_text, node.args[record.arity :])]
    function = f"np.{record.numpy}" if record.numpy else names.helper(record.function)
    plan = Plan(f"{function}({', '.join(words + axis_options(node))})", node.args[: record.arity])
    if node.op in FACTORING:
        plan.scalar = True
    elif record.family == "structure" and node.op not in ("tril", "triu", "kron"):
        plan.memory = "view" if record.view else "either"
    return plan


_FAMILIES = {"elementwise": elementwise, "reduction": reduction, "scan": scan, "structure": by_record}
PLANS: dict[str, Callable[[Term, Namespace], Plan]] = {
    **{op.name: _FAMILIES[op.family] for op in OPS.values() if op.family in _FAMILIES},
    **{writer.__name__: writer for writer in (cast, reshape, transpose, flip, broadcast_to, diag, matmul, concat, pad)},
    **dict.fromkeys(("slice", "take"), subscript),
    **dict.fromkeys(("zeros_like", "ones_like"), like),
    **dict.fromkeys(("ndim", "dim"), lambda node, names: Plan(f"np.int64({size_text(node)})", scalar=True)),
    **each.PLANS,
    "set_slice": set_slice,
    "block_diag": block_diag,
    "fromfunction": by_record,
    "literal": lambda node, names: Plan(scalar_text(node), scalar=True),
    "outer": lambda node, names: Plan("{0}.reshape(-1, 1) * {1}.ravel()", node.args, compound=True),
    "trace": lambda node, names: Plan(f"{{0}}.trace({', '.join(_widens(node))})", node.args, scalar=True),
    "eye": lambda node, names: Plan(f"np.eye({shape_text(node.shape)[1:-1]}, dtype={type_text(node.dtype)})"),
    "arange": lambda node, names: Plan(f"np.arange({size_text(node.shape[0])}).astype({type_text(node.dtype)})"),
}
