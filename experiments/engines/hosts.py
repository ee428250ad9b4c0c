"""Building, describing and running a program in each engine."""

from __future__ import annotations

import sys
import types
import warnings
from typing import Any, Protocol

import numpy as np

from rulewright_verify.audit.program import Program, UnsupportedError


def load_module(text: str, name: str = "exported_rules") -> Any:
    """Import the text of a generated module."""
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(text, name, "exec"), vars(module))
    return module


class Host(Protocol):
    def build(self, program: Program) -> Any:
        """The engine's graph, or UnsupportedError."""

    def describe(self, graph: Any) -> object:
        """Equal for two graphs only if no rule has fired between them."""

    def run(self, graph: Any, program: Program) -> list[Any]: ...

    def apply_native(self, rules: list[Any], graph: Any) -> Any:
        """The graph after the engine's own driver has applied these rules."""


class OnnxHost:
    def build(self, program: Program) -> Any:
        from rulewright_verify.audit.onnx_source import to_onnx

        return to_onnx(program)

    def describe(self, graph: Any) -> object:
        return [(node.op_type, *node.input, *node.output) for node in graph.graph.node]

    def run(self, graph: Any, program: Program) -> list[Any]:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
        return list(session.run(None, {given.name: program.inputs[given.name] for given in session.get_inputs()}))

    def apply_native(self, rules: list[Any], graph: Any) -> Any:
        import onnx
        from onnxscript import rewriter

        return rewriter.rewrite(onnx.shape_inference.infer_shapes(graph), rules)


class PyTensorHost:
    def build(self, program: Program) -> Any:
        from rulewright_verify.audit.pytensor_source import to_pytensor

        return to_pytensor(program)[1]

    def describe(self, graph: Any) -> object:
        from pytensor.graph import ancestors

        return [(str(value.owner.op) if value.owner else value) for value in ancestors(graph)]

    def run(self, graph: Any, program: Program) -> list[Any]:
        import pytensor
        from pytensor.compile import Mode
        from pytensor.graph import Constant, graph_inputs

        inputs = [value for value in graph_inputs(graph) if not isinstance(value, Constant)]
        with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""), warnings.catch_warnings(action="ignore"):
            function = pytensor.function(inputs, graph, mode=Mode("py", None))
            return list(function(*(program.inputs[value.name] for value in inputs)))

    def apply_native(self, rules: list[Any], graph: Any) -> Any:
        from pytensor.graph import FunctionGraph
        from pytensor.graph.rewriting.basic import in2out

        whole = FunctionGraph(outputs=graph, clone=True, copy_inputs=False, copy_orphans=False)
        in2out(*rules).rewrite(whole)
        return list(whole.outputs)


class FxHost:
    """Graphs of torch's functions after shape propagation, or with `aten`, of ATen operators."""

    def __init__(self, aten: bool = False) -> None:
        self.aten = aten

    def _arguments(self, program: Program) -> list[Any]:
        import torch

        return [torch.tensor(program.inputs[leaf.name]) for leaf in program.arguments]

    def build(self, program: Program) -> Any:
        from torch.fx.experimental.proxy_tensor import make_fx
        from torch.fx.passes.shape_prop import ShapeProp

        from rulewright_verify.audit.torch_source import to_fx

        module, arguments = to_fx(program), self._arguments(program)
        try:
            module.forward(*arguments)
        except (RuntimeError, ValueError, IndexError, TypeError) as error:
            raise UnsupportedError(str(error)) from None
        if self.aten:
            return make_fx(module)(*arguments)
        ShapeProp(module).propagate(*arguments)
        return module

    def describe(self, graph: Any) -> object:
        return [(node.name, node.target, str(node.args)) for node in graph.graph.nodes]

    def run(self, graph: Any, program: Program) -> list[Any]:
        return [np.asarray(output) for output in graph(*self._arguments(program))]

    def apply_native(self, rules: list[Any], graph: Any) -> Any:
        from torch.fx.passes.infra.pass_manager import PassManager

        return PassManager(rules)(graph).graph_module


HOSTS: dict[str, Host] = {"onnxscript": OnnxHost(), "pytensor": PyTensorHost(), "fx": FxHost()}
