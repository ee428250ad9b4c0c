"""Writing terms with the functions of `pytensor.tensor`, as a user would."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from rulewright.engines.folding import Array
from rulewright.engines.pytensor import ENGINE, FUNCTIONS
from rulewright.engines.terms import DeclinedError, axes_of, moved_ones, ranked, sizes_of
from rulewright.engines.writer import Writer
from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term, literal
from rulewright.ops import OPS
from rulewright.ops.expand import definition

# PyTensor gives these a wider type than their operands' when those are small integers.
_WIDENING = frozenset({"sum", "prod", "trace", "einsum"})


class PyTensorWriter(Writer):
    """Says which calls to make. One subclass makes them, and the audit's writes them down as text."""

    # `pt.pad` computes in floatX, which is this wide unless the user has changed it.
    float_bits = 64

    @abstractmethod
    def call(self, function: str, *args: Any, **options: Any) -> Any:
        """A function of `pytensor.tensor`."""

    @abstractmethod
    def subscript(self, x: Any, items: tuple[Any, ...]) -> Any:
        """`x[items]`."""

    def constant(self, array: Array, dtype: DType) -> Any:
        return self.call("constant", array)

    def length(self, value: Any, axis: int) -> Any:
        return self.subscript(self.call("shape", value), (axis,))

    def arithmetic(self, op: str, a: Any, b: Any) -> Any:
        return self.call(FUNCTIONS[op], a, b)

    def number(self, size: Any, dtype: DType) -> Any:
        return self.call("cast", size, dtype.name)

    def reworded(self, node: Term) -> Term | None:
        # PyTensor's own `slogdet` builds the definition, and its optimiser finds that again.
        return definition(node, floats_too=True) if node.op == "logabsdet" else super().reworded(node)

    def node(self, term: Term, *operands: Any) -> Any:
        if term.dtype not in ENGINE.types:
            raise DeclinedError(f"PyTensor has no {term.dtype}")
        xs = list(operands)
        result = self._structure(term, xs) if OPS[term.op].family == "structure" else self._computed(term, xs)
        widens = term.op in ("cast", "argsort", "argmax", "argmin") or (
            term.op in _WIDENING and not term.dtype.is_float
        )
        return self.call("cast", result, term.dtype.name) if widens else result

    def _computed(self, term: Term, xs: list[Any]) -> Any:
        op, family, is_float = term.op, OPS[term.op].family, term.args[0].dtype.is_float
        if op == "cast" or (op in ("floor", "ceil", "round") and not is_float):
            return xs[0]
        if op == "isfinite":
            return self.call("invert", self.call("or_", self.call("isnan", *xs), self.call("isinf", *xs)))
        if op in ("tdiv", "tmod"):
            quotient = self._truncated(is_float, *xs)
            return quotient if op == "tdiv" else self.call("sub", xs[0], self.call("mul", xs[1], quotient))
        if op == "argsort":
            return self.call("argsort", *xs, axis=term.axis, stable=True)
        if op == "argmin" and not is_float:
            # `pt.argmin` negates its operand, which is wrong at the least integer.
            op, xs = "argmax", [self.call("invert", *xs)]
        if op not in FUNCTIONS:
            raise DeclinedError(f"PyTensor has no `{op}`")
        if family == "reduction":
            return self.call(FUNCTIONS[op], *xs, axis=term.attrs.axis, keepdims=term.attrs.keepdims)
        return self.call(FUNCTIONS[op], *xs, **({"axis": term.axis} if family == "scan" else {}))

    def _truncated(self, is_float: bool, x: Any, y: Any) -> Any:
        call = self.call
        if is_float:
            return call("trunc", call("true_div", x, y))
        is_inexact, is_negative = call("neq", call("mod", x, y), 0), call("xor", call("lt", x, 0), call("lt", y, 0))
        return call("add", call("int_div", x, y), call("and_", is_inexact, is_negative))

    def _structure(self, term: Term, xs: list[Any]) -> Any:
        if term.op not in FUNCTIONS:
            raise DeclinedError(f"PyTensor has no `{term.op}`")
        if term.op == "reshape" and (moved := moved_ones(term)) and moved != ([], []):
            dropped, inserted = moved
            squeezed = self.call("squeeze", xs[0], dropped) if dropped else xs[0]
            return self.call("expand_dims", squeezed, inserted) if inserted else squeezed
        dims = [self.size(dim) for dim in sizes_of(term)]
        match term.op:
            case "transpose" | "flip":
                return self.call(term.op, *xs, axes_of(term))
            case "reshape":
                return self.call("reshape", *xs, tuple(dims), ndim=len(dims))
            case "broadcast_to":
                return self.call("alloc", *xs, *dims)
            case "concat":
                return self.call("concatenate", xs, axis=term.axis)
            case "slice" | "take":
                item = slice(*dims) if term.op == "slice" else dims[0]
                return self.subscript(xs[0], (*[slice(None)] * term.axis, item))
            case "eye" | "arange":
                return self.call(term.op, *dims, dtype=term.dtype.name)
            case "gather":
                return self._picked(term, xs[0], xs[1:])
            case "scatter" | "scatter_add":
                return self.call(FUNCTIONS[term.op], self._picked(term, xs[0], xs[2:]), xs[1])
            case "einsum":
                return self.call("einsum", term.attrs.data, *xs)
            case "tile":
                return self.call("tile", *xs, tuple(dims))
            case "tril" | "triu":
                return self._triangle(term, xs[0], dims[0])
            case "solve":
                return self.call(FUNCTIONS["solve"], *xs, b_ndim=min(len(ranked(term.args[1])), 2))
            case "kron" | "block_diag" if any(arg.rank != 2 for arg in term.args):
                raise DeclinedError("PyTensor's takes matrices")
            case "pad":
                return self._padded(term, xs[0], xs[1], dims)
            case "set_slice":
                starts = [*dims, *[0] * (len(term.shape) - len(dims))]
                extents = map(self.size, term.args[1].shape)
                block = tuple(slice(start, start + extent) for start, extent in zip(starts, extents, strict=True))
                return self.call("set_subtensor", self.subscript(xs[0], block or (...,)), xs[1])
        return self.call(FUNCTIONS[term.op], *xs, *dims, **({"axis": term.axis} if term.attrs.axis else {}))

    def _picked(self, term: Term, x: Any, positions: list[Any]) -> Any:
        return self.subscript(x, (*[slice(None)] * term.axis, *positions))

    def _triangle(self, term: Term, x: Any, offset: Any) -> Any:
        """PyTensor's own multiplies by a mask, which spreads a NaN from the other triangle."""
        rows, columns = (self.call("arange", self.size(dim)) for dim in ranked(term)[-2:])
        diagonal = self.call("add", self.call("expand_dims", rows, 1), offset)
        kept = self.call("le" if term.op == "tril" else "ge", columns, diagonal)
        return self.call("where", kept, x, self.value(literal(0, term.dtype)))

    def _padded(self, term: Term, x: Any, value: Any, counts: list[Any]) -> Any:
        axis = term.axis
        fits = term.dtype.is_float and term.dtype.bits <= self.float_bits
        if fits and all(isinstance(count, int) for count in counts):
            widths = [tuple(counts) if at == axis else (0, 0) for at in range(len(term.shape))]
            return self.call("cast", self.call("pad", x, widths, constant_values=value), term.dtype.name)
        dims = [self.size(dim) for dim in term.args[0].shape]
        before, after = (self.call("alloc", value, *dims[:axis], count, *dims[axis + 1 :]) for count in counts)
        return self.call("concatenate", [before, x, after], axis=axis)
