"""Reading a model's file, telling whether it is damaged, and writing one."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper, numpy_helper

from rulewright.engines.onnx.graphs import in_order, messages_in
from rulewright.engines.onnx.models import external
from rulewright.engines.onnx.models.running import loads
from rulewright.engines.onnx.standard import STANDARD_DOMAINS, type_with
from rulewright.errors import Place, RulewrightError
from rulewright.files import write_files
from rulewright.ir.dtypes import FOREIGN

_REMEDY = "download or export it again"
# An external tensor with more elements than this is a weight, whose values no rule is likely to need.
_LARGEST_READ = 2**16


@dataclass(frozen=True)
class ModelFile:
    path: Path
    model: Any

    def damaged(self, how: str) -> RulewrightError:
        return RulewrightError(f"this is not a sound ONNX model: {how}", _REMEDY, Place(str(self.path)))

    def small_external(self, tensor: Any) -> Any:
        """The value of an external tensor, unless it is too large to be worth reading."""
        if math.prod(tensor.dims) > _LARGEST_READ:
            return None
        return external.read_external(tensor, self.path.parent)

    def refuse_for(self, problem: str) -> None:
        """Refuse a model that breaks the standard, unless onnxruntime loads it, as it does many such models."""
        if problem and not loads(self.model, self.path.parent):
            raise self.damaged(problem)


def read_model(path: Path) -> ModelFile:
    try:
        found, data = ModelFile(path, onnx.ModelProto()), path.read_bytes()
    except OSError as error:
        raise RulewrightError(f"cannot read the file: {error.strerror}", "check the path", Place(str(path))) from None
    try:
        found.model.ParseFromString(data)
    except Exception:  # Each implementation of protobuf has errors of its own.
        if data.startswith(b"version https://git-lfs"):
            raise found.damaged("it is a Git LFS pointer") from None
        raise found.damaged("it is cut short, or in another format") from None
    if problem := _graph_problem(found.model):
        raise found.damaged(problem)
    found.refuse_for(_data_problem(found.model, path.parent) or _node_problem(found.model))
    return found


def _graph_problem(model: Any) -> str:
    """What keeps a graph from being read at all; empty if nothing."""
    graph = model.graph
    if not graph.output or not model.opset_import:
        return "it has no graph with outputs, or no opset"
    given = {value.name for value in (*graph.input, *graph.initializer, *(s.values for s in graph.sparse_initializer))}
    made = [name for node in graph.node for name in node.output if name]
    used = {name for node in graph.node for name in node.input if name} | {value.name for value in graph.output}
    for node in graph.node:
        texts = (node.op_type, node.domain, *(given.name for given in node.attribute))
        if any(isinstance(text, bytes) for text in texts):
            return "the name of an operator or an attribute is not UTF-8"
    if missing := sorted(used - given - set(made), key=repr):
        return f"nothing gives the value {missing[0]!r}"
    if len(set(made) - given) < len(made):
        return "a value is given twice"
    if len(in_order(graph.node)) < len(graph.node):
        return "its graph has a cycle"
    return ""


def _node_problem(model: Any) -> str:
    """What the standard says against a node, if it knows the operator."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version = model.ir_version
    context.opset_imports = {
        "" if entry.domain in STANDARD_DOMAINS else entry.domain: entry.version for entry in model.opset_import
    }
    for node in model.graph.node:
        holds_more = any(given.HasField("t") or given.HasField("g") for given in node.attribute)
        if not node.domain and onnx.defs.has(node.op_type) and not holds_more:
            try:
                onnx.checker.check_node(node, context)
            except (onnx.checker.ValidationError, ValueError) as error:
                return str(error).strip().splitlines()[0]
    return ""


def _data_problem(model: Any, folder: Path) -> str:
    for tensor in messages_in(model, TensorProto):
        if problem := _tensor_problem(tensor, folder):
            return f"the tensor {tensor.name!r} {problem}"
    return ""


def _tensor_problem(tensor: Any, folder: Path) -> str:
    if any(dim < 0 for dim in tensor.dims):
        return "has a negative size"
    if tensor.data_location != TensorProto.EXTERNAL:
        try:
            numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError):
            return "does not have the data that its type and shape call for"
        return ""
    entries = external.entries_of(tensor)
    location = entries.get("location", "")
    if not external.is_inside(location):
        return "has its data outside the model's folder"
    try:
        is_plain = type_with(tensor.data_type) is not FOREIGN
        needed = math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize * is_plain
        offset, length = int(entries.get("offset", 0)), max(int(entries.get("length", 0)), needed)
        is_whole = 0 <= offset <= (folder / location).stat().st_size - length
    except (OSError, ValueError, KeyError):
        return f"has its data in {location!r}, which cannot be read"
    return "" if is_whole else f"has its data in {location!r}, which is cut short"


def type_problem(model: Any) -> str:
    """What the standard says against the types and shapes of a model; empty if nothing."""
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        return "" if "external" in str(error).lower() else " ".join(str(error).split())[:300]
    return ""


def check_destination(source: ModelFile, out: Path) -> None:
    """Refuse to write over the input, its data, or another model's data."""
    files = external.data_files(source.model, source.path.parent)
    if out.exists() and any(map(out.samefile, (source.path, *files.values()))):
        raise RulewrightError("the output is the input, which is never changed", "give another path", Place(str(out)))
    external.places_beside(out, files)


def write_model(source: ModelFile, model: Any, out: Path) -> None:
    """Write the model last, so that it never stands without its data. In the input's folder the data is shared."""
    files = {} if out.is_char_device() else external.data_files(model, source.path.parent)
    places = external.places_beside(out, files)
    wanted = {out.parent / places[location]: file for location, file in files.items()}
    copies: dict[Path, bytes | Path] = {new: file for new, file in wanted.items() if not new.exists()}
    write_files({**copies, out: external.relocated(model, places).SerializeToString()})
