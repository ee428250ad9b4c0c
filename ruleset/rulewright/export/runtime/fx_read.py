"""Reading a call of a torch.fx graph as an expression, with torch's promotions spelled out as casts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from rulewright.export.runtime.dims import DeclinedError, Dim, Shape, broadcast, ranked, same_shape
from rulewright.export.runtime.driver import check_shift
from rulewright.export.runtime.expr import COMPARISONS, Expr, converted, make, number, unknown, with_ones
from rulewright.export.runtime.fx_calls import CAST_METHODS, FLOAT_LAYERS, FRESH_CALLS, Call, call_of
from rulewright.export.runtime.fx_types import TO_FLOAT, in_family, new_type, promoted, torch_type_name
from rulewright.export.runtime.readings import Subscript, padded, subscripted
from rulewright.export.runtime.torch_table import TORCH_ELEMENTWISE, TORCH_REDUCTIONS
from rulewright.export.runtime.values import MACHINE_TYPES, is_float

_TORCH_OPS = {name: op for op, name in (TORCH_ELEMENTWISE | TORCH_REDUCTIONS).items()}
_BINARY = {*COMPARISONS, "add", "sub", "mul", "div", "pow", "minimum", "maximum", "floordiv", "mod", "tmod"}
_BINARY |= {"and", "or", "xor", "shl", "shr"}
_FACTORY_OPTIONS: dict[str, Any] = dict.fromkeys(("dtype", "layout", "device", "pin_memory", "memory_format"))


class FxReader:
    """Reads one call. `dtype` and `shape` are what the graph records of its result."""

    def __init__(self, call: Call, exprs: Callable[[Any], Expr], dtype: str, shape: Shape) -> None:
        self.call, self.exprs, self.dtype, self.shape = call, exprs, dtype, shape

    def read(self) -> Expr:
        name = self.call.name
        special = getattr(self, f"_read_{name}", None)
        if special is not None:
            return special()  # type: ignore[no-any-return]
        if name in CAST_METHODS:
            return self._cast(self.call.take("input")[0], CAST_METHODS[name])
        op = _TORCH_OPS[name]
        if op in TORCH_REDUCTIONS:
            return self._reduction(op, *self.call.take("input", dim=None, keepdim=False, dtype=None))
        second = "exponent" if op == "pow" else "other"
        return self._elementwise(op, *self.call.take(f"input {second}" if op in _BINARY else "input"))

    def opaque(self) -> Expr:
        """What is known of a call that no rule looks inside."""
        name, dtype, shape = self.call.name, self.dtype, self.shape
        given = [self.exprs(x) for x in (*self.call.args, *self.call.kwargs.values()) if isinstance(x, torch.fx.Node)]
        op = _TORCH_OPS.get(name, "")
        if not dtype and name in FLOAT_LAYERS:
            dtype = new_type("float")
        elif not dtype and any(x.dtype for x in given) and (op or name in ("matmul", "clone", "view", "reshape")):
            floats = op in TO_FLOAT or any(is_float(x.dtype) for x in given)
            dtype = "bool" if op in (*COMPARISONS, "isnan", "isfinite", "any", "all") else ""
            dtype = dtype or new_type("float" if floats else "any")
        if op in TORCH_ELEMENTWISE and op != "where" and not isinstance(shape, tuple) and all(x.dtype for x in given):
            shape = broadcast(x.shape for x in given) if given and name in FRESH_CALLS else shape
        total = name in FLOAT_LAYERS - {"rsqrt"} or name in ("addmm", "clone", "contiguous", "flatten")
        return unknown(dtype, shape, total and all(x.defined for x in given))

    def tensor(self, given: Any) -> Expr:
        found = self.exprs(given) if isinstance(given, torch.fx.Node) else None
        if found is None or not ("#" in found.dtype or found.dtype in MACHINE_TYPES):
            raise DeclinedError("it is not known to be a tensor of a type that rules have")
        return found

    def _promoted(self, op: str, given: Sequence[Any]) -> list[Expr]:
        return promoted(op, [x if isinstance(x, int | float) else self.tensor(x) for x in given])

    def _elementwise(self, op: str, *given: Any) -> Expr:
        xs = self._promoted(op, given)
        if op in ("shl", "shr"):
            check_shift(xs[1])
        if op == "pow" and not is_float(xs[0].dtype) and (xs[1].value is None or (xs[1].value < 0).any()):
            raise DeclinedError("the exponent may be negative")
        return make(op, *xs)

    def _read_add(self) -> Expr:
        x, y, alpha = self.call.take("input other", alpha=1)
        if alpha != 1:
            raise DeclinedError("it scales as well")
        return self._elementwise("sub", y, x) if self.call.name == "rsub" else self._elementwise(self.call.name, x, y)

    def _read_div(self) -> Expr:
        x, y, mode = self.call.take("input other", rounding_mode=None)
        return self._elementwise({None: "div", "trunc": "tdiv", "floor": "floordiv"}[mode], x, y)

    def _read_relu(self) -> Expr:
        return self._elementwise("relu", self.call.take("input", inplace=False)[0])

    def _read_softplus(self) -> Expr:
        x, *options = self.call.take("input", beta=1, threshold=20)
        if options != [1, 20]:
            raise DeclinedError("it is another curve")
        return self._elementwise("softplus", x)

    def _read_reciprocal(self) -> Expr:
        return self._elementwise("div", 1, *self.call.take("input"))

    def _read_square(self) -> Expr:
        found = self._elementwise("pow", *self.call.take("input"), 2)
        found.readings.append(make("mul", found.args[0], found.args[0]))
        return found

    def _read_where(self) -> Expr:
        condition, *branches = self.call.take("condition input other")
        if self.call.is_method:
            condition, branches[0] = branches[0], condition
        if all(isinstance(x, int | float) for x in branches):
            return make("where", self._condition(condition), *(number(x, self._result_type()) for x in branches))
        return make("where", self._condition(condition), *self._promoted("where", branches))

    def _condition(self, given: Any) -> Expr:
        found = self.tensor(given)
        return replace(found, dtype="bool") if "#" in found.dtype else converted(found, "bool")

    def _read_logical_and(self) -> Expr:
        op = self.call.name.removeprefix("logical_")
        given = self.call.take("input" if op == "not" else "input other")
        return make(op, *(converted(self.tensor(x), "bool") for x in given))

    def _read_clamp(self) -> Expr:
        defaults = {"max": None} if self.call.name == "clamp_max" else {"min": None, "max": None}
        x, *bounds = self.call.take("input", **defaults)
        op = "minimum" if bounds[0] is None or len(bounds) == 1 else "maximum" if bounds[1] is None else "clip"
        return self._elementwise(op, x, *(bound for bound in bounds if bound is not None))

    def _read_min(self) -> Expr:
        x, other = self.call.take("input", other=None)
        if other is None:
            return make(self.call.name, self.tensor(x))
        self.tensor(other)
        return self._elementwise(f"{self.call.name}imum", x, other)

    def _reduction(self, op: str, given: Any, dims: Any, keepdims: bool, dtype: Any = None) -> Expr:
        x = self._accumulated(op, self.tensor(given), dtype)
        axes = [dims] if isinstance(dims, int) else dims
        if not all(isinstance(axis, int) for axis in axes or ()) or (
            op in ("any", "all") and axes is not None and not axes
        ):
            raise DeclinedError("the axes are computed")
        return make(op, x, axis=axes or None, keepdims=keepdims)

    def _accumulated(self, op: str, x: Expr, dtype: Any) -> Expr:
        """Sums and products of integers are taken in 64 bits."""
        if dtype is not None:
            return converted(x, self._type(dtype))
        if op in ("min", "max") or (is_float(x.dtype) and op not in ("any", "all")):
            return x
        if op in ("mean", "variance", "softmax") and "#" in x.dtype:
            return replace(x, dtype=in_family(x.dtype, "float"))
        if "#" in x.dtype or x.dtype == "uint8":
            raise DeclinedError("the type of the result is not known")
        return converted(x, "bool" if op in ("any", "all") else "int64")

    def _read_var(self) -> Expr:
        x, dims, unbiased, keepdims, correction = self.call.take(
            "input", dim=None, unbiased=True, keepdim=False, correction=None
        )
        if isinstance(dims, bool):
            dims, unbiased = None, dims
        if (unbiased if correction is None else correction) != 0:
            raise DeclinedError("torch corrects for bias unless it is told not to")
        return self._reduction("variance", x, dims, keepdims)

    def _read_cumsum(self) -> Expr:
        options: dict[str, Any] = {"half_to_float": None} if self.call.args[2:] == (False,) else {}
        x, dim, *_, dtype = self.call.take("input dim", **options, _stacklevel=None, dtype=None)
        if len(self.call.args) > 2 + len(options):
            raise DeclinedError("a type is given")
        return make(self.call.name, self._accumulated(self.call.name, self.tensor(x), dtype), axis=_whole([dim]))

    def _read_matmul(self) -> Expr:
        given = self.call.take(f"input {next(iter(self.call.kwargs), 'other')}")
        return make(self.call.name, *self._promoted("matmul", given))

    def _read_trace(self) -> Expr:
        return make("trace", self._accumulated("sum", self.tensor(*self.call.take("input")), None))

    def _read_diag(self) -> Expr:
        x, *options = self.call.take(
            "input", **({"diagonal": 0} if self.call.name == "diag" else _DIAGONAL[self.call.name])
        )
        rank = {"diagonal": 2, "diag_embed": 1}.get(self.call.name, self.tensor(x).rank)
        if options[0] != 0 or self.tensor(x).rank != rank:
            raise DeclinedError("it is off the diagonal, or batched")
        return make("diag", self.tensor(x))

    def _read_t(self) -> Expr:
        return make("transpose", self.tensor(*self.call.take("input")))

    def _read_transpose(self) -> Expr:
        x, *pair = (*self.call.take("input"), -2, -1) if self.call.name == "mT" else self.call.take("input dim0 dim1")
        order = list(range(self.tensor(x).rank))
        first, second = _whole(pair)
        order[first], order[second] = order[second], order[first]
        return make("transpose", self.tensor(x), axis=order)

    def _read_permute(self) -> Expr:
        x, axes = self.call.take_sizes("dims")
        return make("flip" if self.call.name == "flip" else "transpose", self.tensor(x), axis=_whole(axes))

    def _read_reshape(self) -> Expr:
        x, sizes = self.call.take_sizes("shape")
        if any(isinstance(size, torch.dtype) for size in sizes) or self.dtype not in ("", self.tensor(x).dtype):
            raise DeclinedError("it reads the bits as another type")
        return self._reshaped(x, sizes if _are_whole(sizes) else ranked(self.shape))

    def _read_flatten(self) -> Expr:
        return self._reshaped(self.call.args[0], ranked(self.shape))

    def _reshaped(self, x: Any, sizes: Sequence[Dim]) -> Expr:
        inner = self.tensor(x)
        found = make("reshape", inner, sizes=sizes)
        if inner.op == "matmul" and len(x.users) == 1:
            found.readings += [form for form in _unfolded(*inner.args) if same_shape(form.shape, found.shape)]
        return found

    def _read_unsqueeze(self) -> Expr:
        x, dim = self.call.take("input dim")
        return with_ones(self.tensor(x), _whole([dim]))

    def _read_expand(self) -> Expr:
        return make("broadcast_to", self.tensor(self.call.args[0]), sizes=ranked(self.shape))

    def _read_cat(self) -> Expr:
        parts, dim = self.call.take("tensors", dim=0)
        xs = [self.tensor(part) for part in (parts if isinstance(parts, list | tuple) else [None])]
        # torch skips an empty vector, whatever the rank of the others.
        if len({x.dtype for x in xs}) > 1 or len({x.rank for x in xs}) > 1:
            raise DeclinedError("the types or the ranks differ")
        return make("concat", *xs, axis=_whole([dim]))

    def _read_getitem(self) -> Expr:
        x, index = self.call.take("input index")
        if index == 0 and isinstance(x, torch.fx.Node) and not self.exprs(x).dtype:
            return self._first_result(x)
        x, parts = self.tensor(x), list(index) if isinstance(index, tuple) else [index]
        if any(part is Ellipsis for part in parts):
            at = next(at for at, part in enumerate(parts) if part is Ellipsis)
            parts[at : at + 1] = [slice(None)] * (x.rank + 1 - sum(part is not None for part in parts))
        items: dict[int, Subscript] = {}
        for axis, part in enumerate(part for part in parts if part is not None):
            if isinstance(part, slice) and part != slice(None):
                items[axis] = _bounds(part.start, part.stop, part.step)
            elif not isinstance(part, slice):
                items[axis] = _whole([part])[0]
        kept = [part for part in parts if not isinstance(part, int)]
        added = [at for at, part in enumerate(kept) if part is None]
        found = subscripted(x, items or ({} if added else {0: (None, None, None)}))
        return with_ones(found, added) if added else found

    def _read_values(self) -> Expr:
        return self._first_result(*self.call.take("input"))

    def _first_result(self, pair: Any) -> Expr:
        """These operators give values and indices."""
        call = call_of(pair)
        if call.name in ("min", "max"):
            return self._reduction(call.name, *call.take("input dim", keepdim=False))
        if call.name not in ("sort", "cummin", "cummax"):
            raise DeclinedError("the rule language has no such operator")
        x, dim = call.take("input", dim=-1)
        return make(call.name, self.tensor(x), axis=_whole([dim]))

    def _read_slice(self) -> Expr:
        x, dim, start, stop, step = self.call.take("input", dim=0, start=None, end=None, step=1)
        return make("slice", self.tensor(x), axis=_whole([dim]), sizes=_bounds(start, stop, step))

    def _read_select(self) -> Expr:
        x, dim, index = self.call.take("input dim index")
        return make("take", self.tensor(x), axis=_whole([dim]), sizes=_whole([index]))

    def _read_pad(self) -> Expr:
        modes = {"mode": "constant"} if self.call.name == "pad" else {}
        given, counts, *mode, value = self.call.take("input pad", **modes, value=None)
        x, counts = self.tensor(given), _whole(counts)
        if mode not in ([], ["constant"]) or not isinstance(value or 0, int | float) or "#" in x.dtype:
            raise DeclinedError("the rule language pads with a constant")
        widths = [(x.rank - 1 - at // 2, counts[at], counts[at + 1]) for at in range(0, len(counts), 2)]
        return padded(x, number(0 if value is None else value, x.dtype), widths[::-1])

    def _type(self, dtype: Any) -> str:
        if torch_type_name(dtype) not in MACHINE_TYPES:
            raise DeclinedError("no rule has this type")
        return torch_type_name(dtype)

    def _result_type(self) -> str:
        return self._type(self.dtype)

    def _cast(self, x: Any, dtype: str) -> Expr:
        return make("cast", self.tensor(x), dtype=dtype)

    def _read_to(self) -> Expr:
        x, dtype = self.call.take("input dtype")
        if isinstance(dtype, torch.fx.Node) and (asked := call_of(dtype)).name == "result_type":
            model, scalar = asked.take("tensor other")
            if model is x and isinstance(scalar, int | float):
                return self._promoted("mul", [x, scalar])[0]
        return self._cast(x, self._type(dtype))

    def _read_zeros_like(self) -> Expr:
        x, *options = self.call.take("input", **_FACTORY_OPTIONS)
        if options[2] is not None:
            raise DeclinedError("it is on another device")
        like = make(self.call.name, self.tensor(x))
        return like if options[0] is None else converted(like, self._type(options[0]))

    def _read_full(self) -> Expr:
        name, args = self.call.name, self.call.args
        fill = 0 if "zeros" in name else 1 if "ones" in name else self.call.kwargs.get("fill_value", args[-1])
        if not isinstance(fill, int | float) or self.call.kwargs.get("requires_grad"):
            raise DeclinedError("the value is computed")
        scalar = number(fill, self._result_type())
        return scalar if self.shape == () else make("broadcast_to", scalar, sizes=ranked(self.shape))

    def _read_eye(self) -> Expr:
        if self.call.name == "arange" and not (
            len(self.call.args) == 1 and set(self.call.kwargs) <= {*_FACTORY_OPTIONS}
        ):
            raise DeclinedError("it does not count from 0")
        return make(self.call.name, sizes=ranked(self.shape), dtype=self._result_type())

    def _read_lift_fresh_copy(self) -> Expr:
        x = self.tensor(*self.call.take("input"))
        if x.value is None:
            raise DeclinedError("it is no constant")
        return number(x.value, x.dtype)

    _read_sub = _read_rsub = _read_add
    _read_logical_or = _read_logical_xor = _read_logical_not = _read_logical_and
    _read_clamp_min = _read_clamp_max = _read_clamp
    _read_max, _read_outer, _read_T, _read_mT = _read_min, _read_matmul, _read_t, _read_transpose
    _read_cumprod = _read_softmax = _read_cumsum
    _read_diagonal = _read_diag_embed = _read_diag
    _read_flip, _read_view, _read_squeeze, _read_expand_as = _read_permute, _read_reshape, _read_flatten, _read_expand
    _read_constant_pad_nd, _read_ones_like, _read_arange = _read_pad, _read_zeros_like, _read_eye
    _read_zeros = _read_ones = _read_full_like = _read_scalar_tensor = _read_full
    _read_new_zeros = _read_new_ones = _read_new_full = _read_full


_DIAGONAL = {"diagonal": {"offset": 0, "dim1": 0, "dim2": 1}, "diag_embed": {"offset": 0, "dim1": -2, "dim2": -1}}


def _unfolded(a: Expr, b: Expr) -> Iterator[Expr]:
    """Products with the elements of `a @ b` in the same order. ATen folds batches, and makes a row of a vector."""
    x, y = (operand.args[0] if operand.op == "reshape" else operand for operand in (a, b))
    if not all(isinstance(operand.shape, tuple) and operand.shape for operand in (a, b, x, y)):
        return
    first, second, left, right = (ranked(operand.shape) for operand in (a, b, x, y))
    if x is not a and a.rank == 2 and b.rank <= 2 and same_shape(left[-1:], first[-1:]):
        yield make("matmul", x, b)
    one_batch = a.rank == b.rank == 3 and same_shape(first[:1], second[:1]) and same_shape(left[:-2], right[:-2])
    if one_batch and same_shape(left[-2:], first[-2:]) and same_shape(right[-2:], second[-2:]):
        yield make("matmul", _unexpanded(x), _unexpanded(y))


def _unexpanded(x: Expr) -> Expr:
    inner = x.args[0] if x.op == "broadcast_to" else x
    return inner if isinstance(inner.shape, tuple) and same_shape(inner.shape[-2:], ranked(x.shape)[-2:]) else x


def _are_whole(given: Sequence[Any]) -> bool:
    return all(type(x) is int for x in given)


def _whole(given: Any) -> list[int]:
    if not isinstance(given, list | tuple) or not _are_whole(given):
        raise DeclinedError("a size or an axis is computed")
    return list(given)


def _bounds(start: Any, stop: Any, step: Any) -> tuple[Dim | None, Dim | None, Dim | None]:
    _whole([part for part in (start, stop, step) if part is not None])
    return start, None if stop is not None and stop >= 2**62 else stop, step
