"""What `rulewright onnx` does to three published models: what fires, the outputs, the fusions and the run time."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from experiments.harness import Bench

_MODELS = {
    "MiniLM": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "ResNet-18": ("timm/resnet18.a1_in1k", "model.safetensors"),
}


def run(bench: Bench) -> None:
    hub = bench.peer("huggingface_hub")
    if hub is None or bench.peer("onnxruntime") is None:
        return
    for name in bench.pick(list(_MODELS), quick=["MiniLM", "ResNet-18"]):
        try:
            source = Path(hub.hf_hub_download(*_MODELS[name]))
        except OSError:
            bench.skip(_MODELS[name][0], "it could not be downloaded")
            bench.target(f"{name} gives the same outputs", None, equals=1)
            continue
        with tempfile.TemporaryDirectory() as folder:
            if source.suffix != ".onnx":
                if bench.peer("torch") is None:
                    continue
                from experiments.workloads.resnet import export_unfolded, resnet18

                model, source = resnet18(source), Path(folder, "exported.onnx")
                export_unfolded(model, source)
            _measure(bench, name, source, Path(folder, "rewritten.onnx"))


def _feed(bench: Bench, name: str) -> dict[str, Any]:
    if name == "ResNet-18":
        from experiments.workloads.resnet import telling_images

        return {"images": telling_images(bench.pick(32, quick=8), bench.rng())}
    tokens = bench.rng().integers(1, 100, (1, 48))
    if name == "MiniLM":
        return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    # The voice's two noise scales are 0, so that it gives the same sound each time.
    return {"input": tokens, "input_lengths": np.array([48]), "scales": np.array([0, 1, 0], np.float32)}


def _epsilons(model: Any) -> int:
    """How many additions have a tiny constant as an operand."""
    from onnx import numpy_helper

    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"}
    tiny = {name for name, tensor in tensors.items() if not tensor.dims and 0 < numpy_helper.to_array(tensor) < 1e-4}
    return sum(node.op_type == "Add" and bool(tiny.intersection(node.input)) for node in model.graph.node)


def _measure(bench: Bench, name: str, source: Path, out: Path) -> None:
    import onnx
    import onnxruntime

    from rulewright.engines.onnx.models.running import fused_graph, operator_counts

    command = [str(Path(sys.executable).with_name("rulewright")), "onnx", str(source), str(out)]
    done, seconds = bench.once(lambda: subprocess.run(command, capture_output=True, text=True, check=True))
    for line in (line.split(maxsplit=2) for line in done.stdout.splitlines()):
        if line[1:2] == ["x"]:
            bench.record("fired", model=name, rule=line[2], times=int(line[0]))
    options, feed = onnxruntime.SessionOptions(), _feed(bench, name)
    options.intra_op_num_threads = 1
    runs: dict[str, Callable[[], Any]] = {}
    fusions = {}
    for version, path in (("original", source), ("rewritten", out)):
        model = onnx.load(path)
        fused = operator_counts(fused_graph(model, path.parent))
        fusions[version], epsilons = fused - operator_counts(model.graph), _epsilons(model)
        counts = {"nodes": len(model.graph.node), "nodes_after_fusion": fused.total(), "epsilons": epsilons}
        counts["batch_norms"] = operator_counts(model.graph)["BatchNormalization"]
        bench.record("graphs", model=name, version=version, **counts, command_seconds=seconds)
        runs[version] = partial(onnxruntime.InferenceSession(path, options).run, None, feed)
    before, after = (function()[0] for function in runs.values())
    is_same = before.shape == after.shape and np.allclose(before, after, rtol=1e-4, atol=1e-4)
    bench.target(f"{name} gives the same outputs", int(is_same), equals=1)
    bench.compare(runs, agree=False, model=name)
    if name == "ResNet-18":
        classes = before.argmax(axis=1)
        bench.target("ResNet-18's batch norms left", counts["batch_norms"], equals=0)
        bench.target("ResNet-18's images whose class changes", int((classes != after.argmax(axis=1)).sum()), equals=0)
        bench.target("ResNet-18's classes among those images", len(set(classes)), at_least=4)
    if name == "MiniLM":
        lost = fusions["original"] - fusions["rewritten"]
        bench.target("MiniLM's layer-norm epsilons", epsilons, equals=13)
        bench.target("MiniLM's fusions lost", lost.total(), equals=0)
