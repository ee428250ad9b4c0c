"""Writing convolutions, pools, indexing by arrays, contractions and matrix functions as torch's calls."""

from __future__ import annotations

from typing import Any

from rulewright.engines.indexing import for_gather_by_elements
from rulewright.engines.terms import DeclinedError, at_most, ranked, require, static
from rulewright.engines.torch.nodes import NodeWriter
from rulewright.engines.torch.promotion import torch_type
from rulewright.engines.torch.tensors import is_ambiguous
from rulewright.ir.dtypes import INT64
from rulewright.ir.term import Term
from rulewright.ops import NAMED, OPS
from rulewright.ops.build import apply, cast, stretched
from rulewright.ops.gathers import positions_of
from rulewright.ops.windows import UNCOUNTED, window_of

OPERATORS = frozenset(op.name for op in NAMED if op.hideable and op.family == "structure") - {"roll", "kron"}


def convolution(writer: NodeWriter, term: Term, x: Any, w: Any, bias: Any = None) -> Any:
    window, transposed = window_of(term), term.op == "conv_transpose"
    stride, padding, dilation = (list(map(static, option)) for option in window[1:4])
    return writer.call("convolution", x, w, bias, stride, padding, dilation, transposed, [0], static(window.groups))


def _pool(writer: NodeWriter, term: Term, x: Any) -> Any:
    lengths = ranked(term.args[0])[2:]
    kernel, stride, padding = (list(map(static, option)) for option in window_of(term)[:3])
    if term.op == "max_pool":
        return writer.call(f"max_pool{len(kernel)}d", x, kernel, stride, padding)
    fits = len(kernel) < 3 or not any(padding) or all(map(at_most, kernel, lengths))
    require(fits, "in three dimensions, torch wants the kernel to fit without the padding")
    return writer.call(f"avg_pool{len(kernel)}d", x, kernel, stride, padding, False, term.attrs.data != UNCOUNTED)


def _along_axis(writer: NodeWriter, term: Term) -> Any:
    x, index = map(writer.value, for_gather_by_elements(term))
    wide = writer.call("to", writer.tensor(index), torch_type(INT64))
    # torch's `gather` does not count from the end.
    from_start = writer.call("remainder", wide, writer.size(term.args[0].shape[term.axis]))
    return writer.call("gather", writer.tensor(x), term.axis, from_start)


def _positions(writer: NodeWriter, term: Term) -> list[Any]:
    """torch takes a narrower type for a mask, or not at all."""
    return [writer.tensor(writer.value(i if i.dtype.name == "int32" else cast(i, INT64))) for i in positions_of(term)]


def written(writer: NodeWriter, term: Term, xs: list[Any], sizes: list[Any]) -> Any:
    name = OPS[term.op].torch
    match term.op:
        case "conv" | "conv_transpose":
            ranked(term)
            return convolution(writer, term, *xs)
        case "max_pool" | "avg_pool":
            return _pool(writer, term, *xs)
        case "gather":
            return writer.indexed(xs[0], term.axis, _positions(writer, term))
        case "take_along_axis":
            return _along_axis(writer, term)
        case "scatter" | "scatter_add":
            require(term.axis == 0, "`index_put` indexes the first axes")
            return writer.call("index_put", xs[0], _positions(writer, term), xs[1], term.op == "scatter_add")
        case "einsum":
            return writer.call(name, term.attrs.data, xs)
        case "tile":
            return writer.call(name, *xs, sizes)
        case "repeat":
            return writer.call(name, *xs, *sizes, term.axis)
        case "tril" | "triu":
            return writer.call(name, writer.tensor(writer.value(stretched(term.args[0], ranked(term)))), *sizes)
        case "block_diag":
            require(len(ranked(term)) == 2, "torch takes no stack of blocks")
            return writer.call(name, *([xs] if writer.aten else xs))
        case "solve" if is_ambiguous(*term.args):
            return writer.value(apply("solve", term.args[0], apply("reshape", term.args[1], 1, *term.args[1].shape)))
        case "inv" | "solve" | "det" | "cholesky":
            return writer.call(f"linalg_{name}", *xs)
    raise DeclinedError(f"`{term.op}` is written in other operators")
