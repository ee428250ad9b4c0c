"""The files beside a model that hold its external data: reading them, and giving a copy of the model its own."""

from __future__ import annotations

import filecmp
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from rulewright.engines.onnx.graphs import messages_in
from rulewright.errors import Place, RulewrightError


def entries_of(tensor: Any) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _location_entries(model: Any) -> list[Any]:
    external = (tensor for tensor in messages_in(model, TensorProto) if tensor.data_location == TensorProto.EXTERNAL)
    return [entry for tensor in external for entry in tensor.external_data if entry.key == "location"]


def is_inside(location: str | bytes) -> bool:
    """Whether a location, as it is written, names a file in the model's folder or below."""
    if isinstance(location, bytes):
        return False
    path = Path(os.path.normpath(location))
    return bool(path.parts) and not path.anchor and path.parts[0] != ".."


def data_files(model: Any, folder: Path) -> dict[str, Path]:
    """The file at each location of a model, with links followed. A location with no file is left out."""
    locations = {entry.value for entry in _location_entries(model) if is_inside(entry.value)}
    return {name: (folder / name).resolve() for name in sorted(locations) if os.path.isfile(folder / name)}


def read_external(tensor: Any, folder: Path) -> Any:
    """The value of an external tensor whose elements are whole bytes, or None if it cannot be read."""
    entries, dtype = entries_of(tensor), helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if not is_inside(entries.get("location", "")):
        return None
    try:
        offset = int(entries.get("offset", 0))
        flat = np.fromfile(folder / entries["location"], dtype, math.prod(tensor.dims), offset=offset)
        return flat.reshape(tensor.dims)
    except (OSError, ValueError):
        return None


def relocated(model: Any, locations: Mapping[str, str]) -> Any:
    """The model with some of its locations changed."""
    if all(old == new for old, new in locations.items()):
        return model
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for entry in _location_entries(copy):
        entry.value = locations.get(entry.value, entry.value)
    return copy


def without_links(model: Any, folder: Path) -> tuple[Any, Path]:
    """The model and a folder from which it reaches its data through no link, since onnxruntime follows none."""
    files = data_files(model, folder)
    root = Path(os.path.commonpath([folder.resolve(), *files.values()]))
    return relocated(model, {name: file.relative_to(root).as_posix() for name, file in files.items()}), root


def _is_behind_link(folder: Path, location: str) -> bool:
    return os.path.realpath(folder / location) != os.path.normpath(folder.resolve() / location)


def places_beside(out: Path, files: Mapping[str, Path]) -> dict[str, str]:
    """The location that each data file gets beside `out`. Nothing that stands there is ever replaced.

    A file keeps its location unless that is a link, through which neither onnx nor onnxruntime would load it.
    """
    places = {}
    for location, file in files.items():
        place = os.path.normpath(location).replace(os.sep, "/")
        if _is_behind_link(out.parent, place):
            place = f"{out.name}.{place.replace('/', '.')}"
        new = out.parent / place
        is_taken = new.exists() and not new.samefile(file) and not filecmp.cmp(file, new, shallow=False)
        if is_taken or new.is_symlink() or new.resolve() == out.resolve():
            problem = "the model's external data belongs here, and would replace another file"
            raise RulewrightError(problem, "write the model to another folder", Place(str(new)))
        places[location] = place
    return places
