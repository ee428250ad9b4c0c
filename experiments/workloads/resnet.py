"""ResNet-18 with the names that timm's weights have, so that torch and the file of weights are enough."""

from __future__ import annotations

import json
import warnings
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

_WIDTHS = (64, 128, 256, 512)
_SIDE = 224


class _Block(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*(shortcut if stride > 1 else ()))

    def forward(self, x: Any) -> Any:
        return torch.relu(self.bn2(self.conv2(torch.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


def resnet18(weights: str | Path) -> Any:
    layers = OrderedDict(conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False), bn1=nn.BatchNorm2d(64))
    layers.update(act1=nn.ReLU(), maxpool=nn.MaxPool2d(3, 2, 1))
    for at, width in enumerate(_WIDTHS):
        layers[f"layer{at + 1}"] = nn.Sequential(_Block(_WIDTHS[max(at - 1, 0)], width), _Block(width, width))
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000))
    model = nn.Sequential(layers)
    model.load_state_dict(_tensors(Path(weights).read_bytes()))
    return model.eval()


def _tensors(data: bytes) -> dict[str, Any]:
    """A safetensors file is the length of its header, the header in JSON, and then the elements."""
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            first, last = entry["data_offsets"]
            flat = np.frombuffer(data[start + first : start + last], {"F32": "<f4", "I64": "<i8"}[entry["dtype"]])
            tensors[name] = torch.tensor(flat.reshape(entry["shape"]))
    return tensors


def export_unfolded(model: Any, path: Path) -> None:
    """Write the model for any batch size, with each of its batch norms as a node."""
    example, axes = torch.zeros(1, 3, _SIDE, _SIDE), {"images": {0: "batch"}}
    with warnings.catch_warnings(action="ignore"):
        options = {"input_names": ["images"], "dynamic_axes": axes, "do_constant_folding": False, "dynamo": False}
        torch.onnx.export(model, (example,), path, **options)


def telling_images(count: int, chance: np.random.Generator) -> Any:
    """Coloured gratings and plaids. The network puts all noise in one class or two, and these in many."""
    rows, columns = np.mgrid[:_SIDE, :_SIDE]
    images = np.zeros((count, 3, _SIDE, _SIDE), np.float32)
    for image in images:
        image += chance.normal(0, 0.7, (3, 1, 1))
        for _ in range(chance.integers(1, 4)):
            down, across = chance.normal(0, 10 ** chance.uniform(-1.5, -0.2), 2)
            wave = np.sin(down * rows + across * columns + chance.uniform(0, 2 * np.pi))
            image += chance.normal(0, 1, (3, 1, 1)) * np.tanh(chance.uniform(1, 8) * wave)
    return images
