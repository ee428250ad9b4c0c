"""Reading and writing a model, with the files that hold its external data."""

from __future__ import annotations

import filecmp
import math
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from rulewright.errors import Place, RulewrightError
from rulewright.export.runtime.onnx_proto import STANDARD_DOMAINS, in_order, subgraphs
from rulewright.export.runtime.onnx_read import onnx_type_name
from rulewright.export.runtime.values import FOLD_LIMIT, MACHINE_TYPES
from rulewright.files import write_files

_REMEDY = "download or export it again"


@dataclass(frozen=True)
class ModelFile:
    path: Path
    model: Any

    def damaged(self, how: str) -> RulewrightError:
        return RulewrightError(f"this is not a sound ONNX model: {how}", _REMEDY, Place(str(self.path)))

    def small_external(self, tensor: Any) -> Any:
        """The value of an external tensor, unless it is too large to be worth reading."""
        count = math.prod(tensor.dims)
        if count > FOLD_LIMIT or onnx_type_name(tensor.data_type) not in MACHINE_TYPES:
            return None
        entries, dtype = _entries(tensor), helper.tensor_dtype_to_np_dtype(tensor.data_type)
        flat = np.fromfile(self.path.parent / entries["location"], dtype, count, offset=int(entries.get("offset", 0)))
        return flat.reshape(tensor.dims)


def _entries(tensor: Any) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _tensors(model: Any) -> Iterator[Any]:
    top = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    inner = [graph for node in top for graph in subgraphs(node)]
    for graph in (model.graph, *inner):
        yield from graph.initializer
        yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))
    for node in (*top, *(node for graph in inner for node in graph.node)):
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors


def _locations(model: Any) -> set[str]:
    return {_entries(tensor)["location"] for tensor in _tensors(model) if tensor.data_location == TensorProto.EXTERNAL}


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
    for tensor in _tensors(found.model):
        if problem := _tensor_problem(tensor, path.parent):
            raise found.damaged(f"the tensor {tensor.name!r} {problem}")
    return found


def _graph_problem(model: Any) -> str:
    graph = model.graph
    if not graph.output or not model.opset_import:
        return "it has no graph with outputs, or no opset"
    given = {value.name for value in (*graph.input, *graph.initializer, *(s.values for s in graph.sparse_initializer))}
    made = [name for node in graph.node for name in node.output if name]
    used = {name for node in graph.node for name in node.input if name} | {value.name for value in graph.output}
    texts = [*given, *made, *used, *(text for node in graph.node for text in (node.name, node.op_type, node.domain))]
    texts += [attribute.name for node in graph.node for attribute in node.attribute]
    if any(isinstance(text, bytes) for text in texts):
        return "a name is not UTF-8"
    if missing := sorted(used - given - set(made)):
        return f"nothing gives the value {missing[0]!r}"
    if len(set(made) - given) < len(made):
        return "a value is given twice"
    if len(in_order(graph.node)) < len(graph.node):
        return "its graph has a cycle"
    return _node_problem(model)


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


def _tensor_problem(tensor: Any, folder: Path) -> str:
    if any(dim < 0 for dim in tensor.dims):
        return "has a negative size"
    if tensor.data_location != TensorProto.EXTERNAL:
        try:
            numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError):
            return "does not have the data that its type and shape call for"
        return ""
    entries = _entries(tensor)
    location = Path(entries.get("location", ""))
    if not location.parts or location.is_absolute() or ".." in location.parts:
        return "has its data outside the model's folder"
    try:
        is_plain = onnx_type_name(tensor.data_type) in MACHINE_TYPES
        needed = math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize * is_plain
        offset, length = int(entries.get("offset", 0)), max(int(entries.get("length", 0)), needed)
        is_whole = 0 <= offset <= (folder / location).stat().st_size - length
    except (OSError, ValueError, KeyError):
        return f"has its data in {str(location)!r}, which cannot be read"
    return "" if is_whole else f"has its data in {str(location)!r}, which is cut short"


def check_destination(source: ModelFile, out: Path) -> None:
    """Refuse to write over the input, its data, or another model's data."""
    for location in (source.path.name, *sorted(_locations(source.model))):
        if out.exists() and out.samefile(source.path.parent / location):
            raise RulewrightError(
                "the output is the input, which is never changed", "give another path", Place(str(out))
            )
    for location in sorted(_locations(source.model)):
        old, new = source.path.parent / location, out.parent / location
        if new == out or (new.exists() and not new.samefile(old) and not filecmp.cmp(old, new, shallow=False)):
            problem = "the model's external data belongs here, and would replace another file"
            raise RulewrightError(problem, "write the model to another folder", Place(str(new)))


def write_model(source: ModelFile, model: Any, out: Path) -> None:
    """Write the model last, so that it never stands without its data. In the input's folder the data is shared."""
    for location in sorted(_locations(model)):
        new = out.parent / location
        draft = new.with_name(f".{new.name}.{os.getpid()}.tmp")
        try:
            if not new.exists():
                new.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source.path.parent / location, draft)
                draft.replace(new)
        except OSError as error:
            remedy = "check the path, its permissions and the free space"
            raise RulewrightError(f"cannot write the file: {error.strerror}", remedy, Place(str(new))) from None
        finally:
            if draft.exists():
                draft.unlink()
    write_files({out: model.SerializeToString()})


def type_problem(model: Any) -> str:
    """What the standard says against the types and shapes of a model; empty if nothing."""
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        return "" if "external" in str(error).lower() else " ".join(str(error).split())[:300]
    return ""
