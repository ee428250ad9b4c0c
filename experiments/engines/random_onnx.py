"""Random ONNX models that are full of what rules match, and whether a rewritten one gives the same outputs."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

# The shapes of the inputs. A model is built at the first of `_SIZES`, and compared at each at which it runs.
_SHAPES: list[tuple[int | str, ...]] = [
    ("M", "N"),
    ("M", "N"),
    ("N", "M"),
    ("N", "N"),
    ("N",),
    ("M", 1),
    (),
    (2, "M", "N"),
]
_SIZES = [{"M": 24, "N": 40}, {"M": 2, "N": 3}, {"M": 1, "N": 3}, {"M": 3, "N": 1}, {"M": 0, "N": 2}]
_UNARY = ["Neg", "Neg", "Abs", "Relu", "Tanh", "Sigmoid", "Sin", "Identity", "Transpose", "Transpose", "Softmax"]
_BINARY = ["Add", "Add", "Sub", "Mul", "Mul", "Min", "Max", "Sum", "MatMul", "MatMul", "MatMul", "Gemm"]
_REDUCTIONS = ["ReduceSum", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceSumSquare"]


class _Builder:
    """Each node is run as it is added, and one that fails is left out."""

    def __init__(self, chance: random.Random, dtype: str, opset: int) -> None:
        self.chance, self.dtype, self.opset = chance, dtype, opset
        self.values = feed(dtype, _SIZES[0])
        self.pool = list(self.values)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, array: Any, dtype: str = "int64") -> str:
        name = f"k{len(self.values)}"
        self.values[name] = np.asarray(array, dtype)
        self.constants.append(numpy_helper.from_array(self.values[name], name))
        return name

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        node = helper.make_node(op_type, inputs, [f"t{len(self.values)}"], **attributes)
        formal = onnx.defs.get_schema(op_type, self.opset).inputs[0]
        spelled = {"float32": "float", "float64": "double"}.get(kind := self.values[inputs[0]].dtype.name, kind)
        if f"tensor({spelled})" not in formal.types:
            raise TypeError(op_type)
        [value] = ReferenceEvaluator(node, opsets={"": self.opset}).run(None, self.values)
        self.values[node.output[0]] = np.asarray(value)
        self.nodes.append(node)
        return str(node.output[0])

    def with_axes(self, op_type: str, x: str, axes: list[int], **attributes: Any) -> str:
        if "axes" in onnx.defs.get_schema(op_type, self.opset).attributes:
            return self.node(op_type, x, axes=axes, **attributes)
        return self.node(op_type, x, self.constant(axes), **attributes)

    def pick(self) -> str:
        return self.chance.choice(self.pool[-3:] if self.chance.random() < 0.6 else self.pool)

    def number(self, x: str = "") -> str:
        shape = self.chance.choice([(), (), (1,), (1, 1), self.values[x].shape]) if x else ()
        return self.constant(np.full(shape, self.chance.choice([0, 0, 1, 1, 1, 2, -1, 3])), self.dtype)

    def filled(self, x: str) -> str:
        value = numpy_helper.from_array(np.array([self.chance.randrange(2)], self.dtype))
        return self.node("ConstantOfShape", self.node("Shape", x), value=value)

    def sliced(self, x: str, axis: int) -> str:
        bounds = self.chance.choice([(0, 2**63 - 1, 1), (-1, -(2**63), -1), (1, 99, 1), (0, -1, 1), (0, 40, 2)])
        return self.node("Slice", x, *(self.constant([part]) for part in (*bounds[:2], axis, bounds[2])))

    def reshaped(self, x: str) -> str:
        first = self.node("Gather", self.node("Shape", self.pick()), self.constant(0))
        sizes = self.node("Concat", self.with_axes("Unsqueeze", first, [0]), self.constant([-1]), axis=0)
        return self.node("Reshape", x, sizes)

    def step(self) -> str:
        choice, x, y = self.chance.choice, self.pick(), self.pick()
        rank = self.values[x].ndim
        axis = self.chance.randrange(rank or 1)
        code = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        steps: list[Callable[[], str]] = [
            *[lambda: self.node(choice(_UNARY), x)] * 4,
            *[lambda: self.node(choice(_BINARY), x, y)] * 8,
            *[lambda: self.node(choice(_BINARY[:6]), *choice([list, reversed])([x, self.number(x)]))] * 4,
            *[lambda: self.with_axes(choice(_REDUCTIONS), x, [axis], keepdims=choice([0, 1]))] * 2,
            lambda: self.node(choice(_REDUCTIONS), x, keepdims=0),
            lambda: self.node(choice(_BINARY[:6]), x, self.filled(y)),
            lambda: self.node("Div", x, self.constant(choice([1, 2, -2]), self.dtype)),
            lambda: self.node("Pow", x, self.constant(choice([1, 2]), self.dtype)),
            lambda: self.node("Where", self.node(choice(["Less", "Equal"]), x, self.number()), x, y),
            lambda: self.node("Clip", x, self.number(), self.number()),
            lambda: self.node("Cast", x, to=code),
            lambda: self.node("Concat", x, y, axis=axis),
            lambda: self.node("Gather", x, self.constant(choice([0, -1, [0]])), axis=axis),
            lambda: self.node("Expand", x, self.node("Shape", y)),
            lambda: self.node("Reshape", x, choice([self.constant([-1]), self.node("Shape", y)])),
            lambda: self.node("Pad", x, self.constant([choice([0, 0, 1]) for _ in range(2 * rank)])),
            lambda: self.node("CumSum", x, self.constant(axis)),
            lambda: self.node("Einsum", x, equation=choice(["ii->i", "ii->"])),
            lambda: self.with_axes(choice(["Squeeze", "Unsqueeze"]), x, [axis]),
            lambda: self.sliced(x, axis),
            lambda: self.reshaped(x),
        ]
        return choice(steps)()


def feed(dtype: str, sizes: dict[str, int]) -> dict[str, Any]:
    """Small whole numbers, so that rounding seldom tips a comparison."""
    chance = np.random.default_rng(0)
    shapes = ([sizes[dim] if isinstance(dim, str) else dim for dim in shape] for shape in _SHAPES)
    return {f"x{at}": np.asarray(chance.integers(-2, 3, shape), dtype) for at, shape in enumerate(shapes)}


def random_model(seed: int, steps: int = 12) -> Any:
    """Its sizes are numbers, names, anonymous or of unknown rank. onnxruntime may refuse it."""
    chance = random.Random(seed)
    dtype, opset = chance.choice(["float64", "float32", "float32", "int64"]), chance.choice([11, 13, 14, 18, 21])
    builder = _Builder(chance, dtype, opset)
    for _ in range(steps):
        count = len(builder.nodes)
        try:
            with np.errstate(all="ignore"):
                builder.pool.append(builder.step())
        except Exception:  # The reference evaluator has no error class of its own.
            del builder.nodes[count:]
    code, known = helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), chance.choice(["numbers", "names", "some"])
    inputs = []
    for at, shape in enumerate(_SHAPES):
        forms = {"numbers": builder.values[f"x{at}"].shape, "names": shape, "anonymous": [None] * len(shape)}
        form = chance.choice([*forms.values(), None]) if known == "some" else forms[known]
        inputs.append(helper.make_tensor_value_info(f"x{at}", code, form))
    used = {name for node in builder.nodes for name in node.input}
    ends = [name for name in builder.pool[len(_SHAPES) :] if name not in used or chance.random() < 0.1]
    outputs = [helper.make_tensor_value_info(name, code, None) for name in ends]
    graph = helper.make_graph(builder.nodes, "random", inputs, outputs, builder.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def _session(model: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)


def _runs(model: Any) -> Iterator[tuple[dict[str, Any], list[Any]]]:
    dtype = helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type).name
    try:
        session = _session(model)
    except Exception:  # Nor has onnxruntime.
        return
    for sizes in _SIZES:
        try:
            yield (inputs := feed(dtype, sizes)), session.run(None, inputs)
        except Exception:
            continue


def difference(model: Any, rewritten: Any) -> str | None:
    """How the rewritten model differs: empty if it does not, and None if onnxruntime cannot run the first."""
    runs = list(_runs(model))
    if not runs:
        return None
    session = _session(rewritten)
    for inputs, expected in runs:
        for output, a, b in zip(model.graph.output, expected, session.run(None, inputs), strict=True):
            finite = np.isfinite(a)
            tolerance = 1e-3 * np.abs(a[finite]).max(initial=1) if a.dtype.kind == "f" else 0
            if (a.shape, a.dtype) != (b.shape, b.dtype) or not np.allclose(a[finite], b[finite], 0, tolerance):
                return f"{output.name} differs when x0 has the shape {inputs['x0'].shape}"
    return ""
