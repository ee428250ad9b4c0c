"""Running models under onnxruntime: to compare two of them, and to see what it fuses."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from rulewright.engines.onnx.graphs import messages_in, nodes_run_by, set_nodes
from rulewright.engines.onnx.models.external import without_links
from rulewright.engines.onnx.standard import STANDARD_DOMAINS, TYPE_CODES

Feed: TypeAlias = dict[str, Any]
_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}
# How far rounding may move an output, as a share of its largest value.
_TOLERANCES = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-9}
# On how many inputs two models are compared.
_FEEDS = 3
# The made-up inputs, from the most telling to those that nearly any model accepts: the sizes that the unknown ones
# get in turn, and whether the values are mild.
_TRIES = [((2, 3, 5, 7), False), ((3, 4, 2), True), ((1,), False), ((4,), True), ((1, 16), True), ((1, 64), True)]


class RuntimeRefusalError(Exception):
    """onnxruntime cannot load or run a model."""


class Comparison(NamedTuple):
    """`error` is the largest difference, as a share of its output's largest value. `problem` is empty if they agree."""

    runs: int
    error: float = 0.0
    problem: str = ""
    # The operators that onnxruntime does not know, for which made-up values stood in.
    replaced: tuple[str, ...] = ()


def session(model: Any, folder: Path, optimise: bool = False, save_to: Path | None = None) -> Any:
    model, folder = without_links(model, folder)
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.log_severity_level = 4
    options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if optimise else levels.ORT_DISABLE_ALL
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    if save_to is not None:
        options.optimized_model_filepath = str(save_to)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    with _refusing():
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=False
        )


def loads(model: Any, folder: Path) -> bool:
    """Whether onnxruntime loads a model, but for the operators of other people's domains."""
    try:
        session(with_stand_ins(model, {})[0], folder)
    except RuntimeRefusalError:
        return False
    return True


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors have no base class of their own.
        raise RuntimeRefusalError(" ".join(str(error).split())[:300]) from None


def _outputs(loaded: Any, inputs: Feed) -> Any:
    with _refusing():
        return loaded.run(None, inputs)


def fused_graph(model: Any, folder: Path) -> Any:
    """The graph that onnxruntime makes of a model."""
    with tempfile.TemporaryDirectory() as scratch:
        session(model, folder, optimise=True, save_to=Path(scratch, "fused.onnx"))
        return onnx.load(Path(scratch, "fused.onnx"), load_external_data=False).graph


def operator_counts(graph: Any) -> Counter[str]:
    return Counter(node.op_type for node in graph.node)


def seeded(model: Any) -> Any:
    """A copy in which each random operator has a seed, so that two runs can agree."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for node in messages_in(copy, onnx.NodeProto):
        is_random = node.op_type in _RANDOM or (node.op_type == "Dropout" and len(node.input) > 2)
        if is_random and not any(given.name == "seed" for given in node.attribute):
            node.attribute.append(helper.make_attribute("seed", 1 if node.op_type == "Dropout" else 1.0))
    return copy


def _is_unknown(node: Any, known: set[tuple[str, str]]) -> bool:
    nodes = nodes_run_by(node, {})
    return any(("" if n.domain in STANDARD_DOMAINS else n.domain, n.op_type) not in known for n in nodes)


def with_stand_ins(model: Any, types: Mapping[str, int]) -> tuple[Any, set[str]]:
    """A copy that onnxruntime can run. What an unknown operator reads is an output, and what it gives is made up."""
    known = {(kernel.domain, kernel.name) for kernel in onnxruntime.capi._pybind_state.get_all_operator_schema()}
    known |= {(function.domain, function.name) for function in model.functions}
    copy, replaced, nodes = seeded(model), set[str](), []
    graph = copy.graph
    declared = {value.name: value for value in (*graph.value_info, *graph.output)}
    for node in graph.node:
        if _is_unknown(node, known):
            replaced.add(node.op_type)
            nodes += _stand_ins(node, graph, declared, types)
        else:
            nodes.append(node)
    set_nodes(graph, nodes)
    return copy, replaced


def _stand_ins(node: Any, graph: Any, declared: Mapping[str, Any], types: Mapping[str, int]) -> list[Any]:
    """The nodes that take the place of an unknown one. The inputs and outputs that they need are added to `graph`."""
    nodes, operands = [], [name for name in node.input if name]
    for position, name in enumerate(operands):
        shown = f"operand {position} of {node.op_type} {len(graph.output)}"
        nodes.append(helper.make_node("Identity", [name], [shown]))
        graph.output.add(name=shown)
    for name in filter(None, node.output):
        given = declared[name].type.tensor_type if name in declared else onnx.TypeProto().tensor_type
        code = given.elem_type or types.get(name, TensorProto.FLOAT)
        if given.HasField("shape") or not operands:
            graph.input.add(name=name).type.tensor_type.MergeFrom(given)
            graph.input[-1].type.tensor_type.elem_type = code
        else:
            nodes.append(helper.make_node("Cast", operands[:1], [name], to=code))
    return nodes


def made_up_feeds(model: Any) -> Iterator[Feed]:
    chance, defaults = np.random.default_rng(0), {tensor.name for tensor in model.graph.initializer}
    types = {value.name: value.type.tensor_type for value in model.graph.input if value.name not in defaults}
    if any(given.elem_type not in TYPE_CODES.values() for given in types.values()):
        return
    for sizes, mild in _TRIES:
        named: dict[str, int] = {}
        feed = {}
        for name, given in types.items():
            dtype = helper.tensor_dtype_to_np_dtype(given.elem_type)
            feed[name] = _made_up(_made_up_shape(given, sizes, named), dtype, mild, chance)
        yield feed


def _made_up_shape(given: Any, sizes: tuple[int, ...], named: dict[str, int]) -> list[int]:
    """Each new name takes the next of the sizes, or else the last, and is kept in `named`."""
    if not given.HasField("shape"):
        return list(sizes[:2])
    shape = []
    for at, dim in enumerate(given.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
        else:
            shape.append(named.setdefault(dim.dim_param or f"axis {at}", sizes[min(len(named), len(sizes) - 1)]))
    return shape


def _made_up(shape: list[int], dtype: Any, mild: bool, chance: np.random.Generator) -> Any:
    if dtype.kind in "iub":
        # 0 and 1 are valid as masks, token numbers and indices alike.
        values = chance.integers(0, 2, shape) if mild or dtype.kind == "b" else chance.integers(1, 9, shape)
        return np.asarray(values if np.size(values) > 8 else np.maximum(values, 1), dtype)
    return np.asarray(chance.uniform(0.5, 1.5, shape) if mild else chance.normal(size=shape), dtype)


def compare(
    before: Any, after: Any, folder: Path, *, exact: bool, types: Mapping[str, int], feed: Feed | None = None
) -> Comparison:
    """Run both models as they are written. RuntimeRefusalError says that the first cannot be run."""
    (old, replaced), (new, _) = with_stand_ins(before, types), with_stand_ins(after, types)
    old_session, runs, worst = session(old, folder), 0, 0.0
    refusal = RuntimeRefusalError("no input can be made up for it")
    try:
        new_session = session(new, folder)
    except RuntimeRefusalError as error:
        return Comparison(0, problem=f"onnxruntime cannot load the rewritten model: {error}")
    for inputs in made_up_feeds(old) if feed is None else [next(made_up_feeds(old), {}) | feed]:
        try:
            expected = _outputs(old_session, inputs)
        except RuntimeRefusalError as error:
            refusal = error
            # A run that failed may have drawn random numbers.
            old_session, new_session = session(old, folder), session(new, folder)
            continue
        try:
            found = _outputs(new_session, inputs)
        except RuntimeRefusalError as error:
            return Comparison(runs, problem=f"onnxruntime cannot run the rewritten model: {error}")
        for output, a, b in zip(old.graph.output, expected, found, strict=True):
            error_seen, agrees = _difference(a, b, exact)
            worst = max(worst, error_seen)
            if not agrees:
                return Comparison(runs, worst, f"the output {output.name!r} differs by {error_seen:.3g}")
        if (runs := runs + 1) == _FEEDS:
            break
    if not runs:
        raise refusal
    return Comparison(runs, worst, replaced=tuple(sorted(replaced)))


def _difference(a: Any, b: Any, exact: bool) -> tuple[float, bool]:
    """How far apart two outputs are, and whether that is within rounding. A NaN or infinity may vanish."""
    if isinstance(a, dict) and a.keys() == b.keys():
        a, b = (np.array([given[key] for key in a], np.float32) for given in (a, b))
    if isinstance(a, list) and len(a) == len(b):
        parts = [_difference(x, y, exact) for x, y in zip(a, b, strict=True)]
        return max((part[0] for part in parts), default=0.0), all(part[1] for part in parts)
    a, b = np.asarray(a), np.asarray(b)
    if a.shape != b.shape or a.dtype != b.dtype:
        return np.inf, False
    if a.dtype.name not in _TOLERANCES:
        return (0.0, True) if np.array_equal(a, b) else (np.inf, False)
    finite = np.isfinite(a)
    x, y = a[finite].astype(np.float64), b[finite].astype(np.float64)
    error = float(np.nan_to_num(np.abs(x - y), nan=np.inf, posinf=np.inf).max(initial=0) / np.abs(x).max(initial=1))
    if exact:
        return error, np.array_equal(a, b, equal_nan=True) and np.array_equal(np.signbit(x), np.signbit(y))
    return error, error <= _TOLERANCES[a.dtype.name]
