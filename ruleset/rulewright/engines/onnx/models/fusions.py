"""Rewriting a model without losing what onnxruntime would have fused in it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rulewright.engines.driver import rewrite_graph
from rulewright.engines.edits import Applied
from rulewright.engines.onnx.models.files import ModelFile
from rulewright.engines.onnx.models.running import RuntimeRefusalError, fused_graph, operator_counts
from rulewright.engines.onnx.proto import ProtoReader, ProtoWriter
from rulewright.engines.onnx.standard import TYPE_CODES
from rulewright.engines.rules import Rules


class Rewritten(NamedTuple):
    """`types` has ONNX's code for the type of each value. `spared` are the fusions that some steps gave way to."""

    model: Any
    steps: list[Applied]
    types: dict[str, int]
    spared: tuple[str, ...] = ()


def rewrite_model(source: ModelFile, rules: Rules) -> Rewritten:
    """Make each step that saves work. If onnxruntime then fuses less, start again and leave alone what it fused."""
    free = _rewritten(source, rules, set())
    if not free.steps:
        return free
    try:
        before, after = (fused_graph(model, source.path.parent) for model in (source.model, free.model))
    except RuntimeRefusalError:
        return free
    fusions = operator_counts(before) - operator_counts(source.model.graph)
    lost = sorted(kind for kind in operator_counts(before) - operator_counts(after) if kind in fusions)
    if not lost or len(after.node) <= len(before.node):
        return free
    return _rewritten(source, rules, _fused_values(source.model.graph, before, lost))._replace(spared=tuple(lost))


def _rewritten(source: ModelFile, rules: Rules, protected: set[str]) -> Rewritten:
    reader = ProtoReader(source.model, source.small_external)
    # A product is not protected, since what a rule saves on it outweighs a fusion.
    reader.pinned = {name for name in protected if reader.op_type(name) not in ("MatMul", "Gemm")}
    steps = rewrite_graph(reader, lambda: ProtoWriter(reader), rules.driver, cheaper_only=True)
    types = {name: TYPE_CODES[term.dtype] for name, term in reader.terms.items() if term.dtype in TYPE_CODES}
    return Rewritten(reader.model, steps, types)


def _fused_values(graph: Any, fused: Any, kinds: Sequence[str]) -> set[str]:
    """The values of the nodes that went into fused operators of these kinds."""
    makers = {name: node for node in graph.node for name in node.output}
    kept = {name for node in fused.node for name in node.output}
    pending = [name for node in fused.node if node.op_type in kinds for name in node.output]
    if not all(name in makers for name in pending):
        # The fusion renamed its result, so all that vanished is suspect.
        pending = [name for node in graph.node if not kept.issuperset(node.input) for name in node.output]
    found: set[str] = set()
    while pending:
        if (name := pending.pop()) in makers and name not in found:
            found.add(name)
            pending += [operand for operand in makers[name].input if operand not in kept]
    return found
