"""Reading a torch.fx graph as terms."""

from __future__ import annotations

from functools import reduce
from typing import Any

import torch

from rulewright.engines.reader import Reader
from rulewright.engines.terms import DeclinedError, is_safe_shift
from rulewright.engines.torch.calls import LAYERS, QUERIES, RECORDS, call_of, example_of, is_call, is_pair, name_of
from rulewright.engines.torch.memory import Memory, changed_by, closure, is_reshape, is_view, reads_bits, views_under
from rulewright.engines.torch.modes import regions_of
from rulewright.engines.torch.operators import term_of
from rulewright.engines.torch.promotion import is_float, makes_floats, our_type, promoted, unknown_type
from rulewright.ir import sizes
from rulewright.ir.dtypes import BOOL, FOREIGN, INT64, DType
from rulewright.ir.term import Dim, Shape, Term
from rulewright.ops.build import var
from rulewright.rewrite.facts import Foreign

# These only move elements, or are defined everywhere.
_TOTAL = LAYERS | {"clone", "detach", "stack", "split", "chunk", "unbind", "repeat", "dropout", "Dropout", "Identity"}
# These neither test nor round floats, so that what feeds them need not keep its last bits.
_CONTINUOUS = {
    *("getitem", "setitem", "copy", "index", "index_select", "gather", "masked_fill", "tril", "triu", "einsum"),
    *("norm", "vector_norm", "std", "logsumexp", "baddbmm", "_log_softmax", "mse_loss", "l1_loss", "cross_entropy"),
    *("nll_loss", "native_layer_norm", "max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "_assert_tensor_metadata"),
    *("MaxPool2d", "AvgPool2d", "AdaptiveAvgPool2d", "Flatten", "iadd", "isub", "imul", "itruediv", "min", "max"),
}
# Of torch's own calls that give floats, only these tell a NaN, an infinity or a zero from its neighbours.
_TESTING = {"nan_to_num", "nansum", "nanmean", "nanmedian", "nanquantile", "fmax", "fmin", "copysign", "heaviside"}
_TESTING |= {"unique", "unique_consecutive", "view"}
_RANKING = {"argmax", "argmin", "argsort", "topk", "sort"}
# The sizes that these give depend on their operands' values, as do those of indexing with a mask.
_COUNTING = {"nonzero", "argwhere", "masked_select", "bincount", "repeat_interleave", "item", "tolist"}


class TorchReader(Reader):
    def __init__(self, graph: Any) -> None:
        super().__init__()
        self.graph, self.regions = graph, regions_of(graph)
        self.nodes = [node for node in graph.nodes if node.op != "output"]
        leaving = [node for node in self.nodes if any(self._leaves(node, user) for user in node.users)]
        self.memory = Memory(graph, leaving)
        acting = [node for node in self.nodes if is_call(node) and (not node.users or changed_by(node))]
        self._outputs = list(dict.fromkeys([*leaving, *acting]))
        # A change in place may change a shape, and shape propagation records sizes that held for one input only.
        counted = closure(filter(_counts_elements, self.nodes), lambda node: node.users)
        self._unshaped = self.memory.changed | {node for node in counted if "example_value" not in node.meta}

    def _leaves(self, operand: Any, user: Any) -> bool:
        """Whether a value is returned, or is read under other modes than it was made in."""
        return user.op == "output" or (is_call(operand) and self.regions[operand] != self.regions[user])

    def is_read(self, node: Any) -> bool:
        return is_call(node) and (is_pair(node) or self.terms[node].op != "opaque")

    def values(self) -> list[Any]:
        return self.nodes

    def outputs(self) -> list[Any]:
        return self._outputs

    def operands(self, value: Any) -> list[Any]:
        is_part = name_of(value).endswith(".values") and not self._leaves(value.args[0], value)
        return list((value.args[0] if is_part else value).all_input_nodes)

    def declared(self, value: Any) -> tuple[DType, Shape]:
        example = example_of(value)
        if not hasattr(example, "dtype") or not hasattr(example, "shape"):
            return self._unrecorded_type(value) if example is None else FOREIGN, self.unknown_rank(value)
        if getattr(example, "layout", torch.strided) != torch.strided or getattr(example, "is_nested", False):
            return FOREIGN, self.unknown_rank(value)
        if value in self._unshaped:
            return our_type(example.dtype), self.unknown_rank(value)
        dims = (dim if isinstance(dim, int) else self._formula(dim.node.expr) for dim in example.shape)
        return our_type(example.dtype), tuple(dims)

    def _formula(self, size: Any) -> Dim:
        """A symbolic size, which torch holds as a SymPy expression."""
        if size.is_Integer:
            return int(size)
        # A part that may be negative, or a fraction, is no size of its own.
        are_sizes = all(part.is_Integer or (part.is_integer and part.is_nonnegative) for part in size.args)
        if (size.is_Add or size.is_Mul) and are_sizes:
            return reduce(sizes.add if size.is_Add else sizes.mul, map(self._formula, size.args))
        return self.size(size)

    def _unrecorded_type(self, node: Any) -> DType:
        if node.op == "placeholder":
            is_tensor = not node.args and node.target.isidentifier() and node.type in (None, torch.Tensor)
            return unknown_type("any", node.name) if is_tensor and "type" not in node.meta else FOREIGN
        name, types = name_of(node), {self.terms[operand].dtype for operand in self.operands(node)} - {FOREIGN}
        if name in LAYERS - {"addmm"}:
            return unknown_type("float", node.name)
        record = RECORDS.get("reshape" if name in ("clone", "view") else name)
        may_be_other = any(isinstance(arg, torch.dtype | complex) for arg in (*node.args, *node.kwargs.values()))
        if not types or record is None or is_pair(node) or name == "to" or may_be_other or reads_bits(node):
            return FOREIGN
        if name in _RANKING and record.result == "attrs":
            return INT64
        if record.result == "bool" or name in ("any", "all"):
            return BOOL
        floats = any(map(is_float, types)) or makes_floats(record.name)
        return unknown_type("float" if floats and "dtype" not in node.kwargs else "any", node.name)

    def describe(self, value: Any) -> Foreign:
        name = name_of(value).removesuffix("_")
        gives_floats = our_type(getattr(example_of(value), "dtype", None)).is_float
        is_total = name in _TOTAL or (is_view(value) or is_reshape(value))
        is_plain = name in RECORDS and RECORDS[name].continuous and not value.kwargs.get("rounding_mode")
        is_plain |= name in _CONTINUOUS or name in QUERIES or (name == "to" and gives_floats)
        continuous = (is_total or is_plain) and not reads_bits(value)
        rounds = name in _RANKING or (bool(name) and gives_floats and name not in _TESTING)
        is_total &= value not in self.memory.changed
        return Foreign(name or "opaque", total=is_total, continuous=continuous, rounds=rounds and not continuous)

    def opaque(self, value: Any, dtype: DType, shape: Shape) -> Term:
        record, operands = RECORDS.get(name_of(value)), [self.terms[operand] for operand in self.operands(value)]
        # An elementwise call on one tensor, or on several of one shape, has that shape.
        if record and record.family == "elementwise" and example_of(value) is None:
            shape = operands[0].shape if len({x.shape for x in operands}) == 1 and dtype is not FOREIGN else shape
        return super().opaque(value, dtype, shape)

    def read(self, value: Any, operands: list[Any]) -> Term:
        if not is_call(value):
            return self._constant(value)
        self._check_modes_and_memory(value)
        if reads_bits(value):
            raise DeclinedError("it reads the bits as another type")
        given = {x: self.sealed(x) if self._leaves(x, value) else self.terms[x] for x in self.operands(value)}
        call = call_of(value)
        if call.name == "to" and isinstance(call.args[-1], torch.fx.Node) and name_of(call.args[-1]) == "result_type":
            return self._promotion(given, call.args[0], *call.args[-1].args)
        args, kwargs = torch.fx.node.map_arg((call.args, call.kwargs), given.__getitem__)
        term = term_of(call._replace(args=args, kwargs=dict(kwargs)), var("result", *self.declared(value)))
        if self.exact and call.name.startswith("conv") and term.op == "add":
            raise DeclinedError("torch may round it otherwise than its parts")
        if term.op in ("shl", "shr") and not is_safe_shift(term.args[1], self.range_of(term.args[1])):
            raise DeclinedError("the shift count may be out of range")
        if term.op == "pow" and term.dtype.may_wrap and self.range_of(term.args[1]).low < 0:
            raise DeclinedError("the exponent may be negative")
        return term

    def _check_modes_and_memory(self, node: Any) -> None:
        region, operands = self.regions[node], self.operands(node)
        if region.autocast:
            raise DeclinedError("autocast picks types operator by operator")
        if changed_by(node) or self.memory.changed.intersection(operands):
            raise DeclinedError("what is read from memory that changes depends on when it is read")
        if is_pair(node) or any(map(is_pair, operands)):
            raise DeclinedError("it has two results")
        bases = (views_under(x)[-1] for x in operands if self.regions[x].number)
        if not region.inference and any(self.regions[base].inference for base in bases):
            raise DeclinedError("autograd cannot save what was made in inference mode, so its copy has to stay")

    def _promotion(self, given: dict[Any, Term], x: Any, *asked: Any) -> Term:
        """`x.to(torch.result_type(x, 1))`, which is how the writer keeps a promotion of an unknown type."""
        if len(asked) != 2 or asked[0] is not x or not isinstance(asked[1], int | float):
            raise DeclinedError("the type is computed")
        return promoted("mul", [given[x], asked[1]])[0]

    def _constant(self, node: Any) -> Term:
        # Tracing stores the tensors that it meets under this name. Parameters and buffers may change.
        if node.op != "get_attr" or not node.target.startswith("_tensor_constant") or node in self.memory.changed:
            raise DeclinedError("it is an input")
        value, (dtype, _) = example_of(node), self.declared(node)
        if dtype is FOREIGN or value.requires_grad or value.is_meta or type(value) is not torch.Tensor:
            raise DeclinedError("its elements are not known for good")
        with torch.utils._python_dispatch._disable_current_modes():
            array = (value.float() if value.dtype is torch.bfloat16 else value).numpy(force=True)
        return self.constants.of_array(array, dtype)


def _counts_elements(node: Any) -> bool:
    name = name_of(node)
    if name in ("getitem", "index") and not is_view(node):
        return any(getattr(example_of(x), "dtype", None) in (torch.bool, torch.uint8) for x in node.all_input_nodes[1:])
    return name in _COUNTING or "unique" in name or (name == "where" and len(node.args) + len(node.kwargs) == 1)
