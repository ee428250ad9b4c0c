"""How each engine is called.

The source of these functions is copied into every finding's script, so each imports what it needs and uses nothing
else of ours. A `compile` function returns a callable on named inputs, and the steps of the graph that it runs.
"""

from __future__ import annotations

from typing import Any


def optimise_with_onnxscript(model: Any) -> Any:
    import onnxscript.optimizer

    return onnxscript.optimizer.optimize(model)


def optimise_with_onnxsim(model: Any) -> Any:
    import onnxsim

    return onnxsim.simplify(model)[0]


def optimise_with_onnxslim(model: Any) -> Any:
    import onnxslim

    return onnxslim.slim(model)


def compile_onnx(model: Any, optimise: Any) -> Any:
    import onnxruntime

    model = optimise(model) if optimise else model
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    used = [value.name for value in session.get_inputs()]
    steps = [(node.op_type, list(node.input), list(node.output)) for node in model.graph.node]
    return lambda inputs: session.run(None, {name: inputs[name] for name in used}), steps


def all_onnxruntime_optimisations() -> Any:
    import onnxruntime

    return onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL


def compile_onnxruntime(model: Any, level: Any) -> Any:
    import tempfile

    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level() if level else onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = f"{folder}/optimised.onnx"
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        nodes = onnx.load(options.optimized_model_filepath).graph.node
    steps = [(node.op_type, list(node.input), list(node.output)) for node in nodes]
    return lambda inputs: session.run(None, inputs), steps


def default_pytensor_rewrites() -> str:
    return "fast_run"


def compile_pytensor(graph: Any, rewrites: Any) -> Any:
    import pytensor

    # The Python linker runs the rewritten graph without waiting for a compiler.
    mode = pytensor.compile.Mode(linker="py", optimizer=rewrites() if rewrites else None)
    in_python = pytensor.config.change_flags(cxx="", mode="FAST_COMPILE")
    function = in_python(pytensor.function)(*graph, mode=mode, on_unused_input="ignore", accept_inplace=True)
    steps = []
    for node in function.maker.fgraph.toposort():
        scalar = getattr(node.op, "scalar_op", None) if type(node.op).__name__ == "Elemwise" else None
        for part in scalar.fgraph.toposort() if scalar and hasattr(scalar, "fgraph") else [node]:
            name = type(scalar if scalar and part is node else part.op).__name__
            steps.append((name, [v.name or id(v) for v in part.inputs], [id(v) for v in part.outputs]))
    return in_python(lambda inputs: function(*(inputs[variable.name] for variable in graph[0]))), steps


def compile_pytensor_with_its_default_linker(graph: Any, rewrites: Any) -> Any:
    import pytensor

    mode = pytensor.compile.Mode(optimizer=rewrites() if rewrites else None)
    function = pytensor.function(*graph, mode=mode, on_unused_input="ignore", accept_inplace=True)
    return lambda inputs: function(*(inputs[variable.name] for variable in graph[0])), []


def jit_with_xla(function: Any) -> Any:
    import jax

    return jax.jit(function)


def compile_jax(built: Any, jit: Any) -> Any:
    import re

    import jax

    jax.config.update("jax_enable_x64", True)
    function, names = built
    steps: Any = []
    called: Any = []

    def run(inputs: Any) -> Any:
        arrays = [jax.numpy.asarray(inputs[name]) for name in names]
        if not steps:
            lowered = (jit or jax.jit)(function).lower(*arrays)
            called.append(lowered.compile() if jit else function)
            text = called[0].as_text() if jit else lowered.as_text("hlo")
            plumbing = {"parameter", "constant", "fusion", "call", "tuple", "bitcast", "copy", "broadcast"}
            found = re.findall(r" = .*? ([a-z-]+)\(", text)
            steps.extend((name, names, []) for name in ["start", *sorted(found)] if name not in plumbing)
        # With no jit, XLA is given one operator at a time, and so has nothing to rewrite.
        with jax.disable_jit(not jit):
            return called[0](*arrays)

    return run, steps


def default_inductor_options() -> Any:
    return {}


def compile_torch(built: Any, options: Any) -> Any:
    import torch
    from torch._inductor import compile_fx

    module, names = built
    steps: Any = []

    def inner(graph: Any, inputs: Any, **settings: Any) -> Any:
        # Inductor's passes on the graph, without waiting for a C++ compiler.
        with compile_fx.V.set_fake_mode(compile_fx.fake_tensor_prop(graph, inputs)):
            compile_fx._recursive_post_grad_passes(graph, is_inference=True)
        steps.extend((str(node.target), names, []) for node in graph.graph.nodes if node.op == "call_function")
        graph.recompile()
        return torch._functorch.aot_autograd.make_boxed_func(graph)

    def backend(graph: Any, inputs: Any) -> Any:
        patches = {"force_disable_caches": True, **options()}
        return compile_fx.compile_fx(graph, inputs, inner_compile=inner, config_patches=patches)

    torch.compiler.reset()
    function: Any = torch.compile(module, backend=backend, fullgraph=True, dynamic=False) if options else module

    def run(inputs: Any) -> Any:
        tensors = [torch.from_numpy(inputs[name]) for name in names]
        if not options and not steps:
            nodes = torch.fx.experimental.proxy_tensor.make_fx(module)(*tensors).graph.nodes
            steps.extend((str(node.target), names, []) for node in nodes if node.op == "call_function")
        return [result.numpy() for result in function(*tensors)]

    return run, steps


def compile_torch_to_machine_code(built: Any, options: Any) -> Any:
    import torch

    module, names = built
    torch.compiler.reset()
    function = torch.compile(module, fullgraph=True, dynamic=False, options=options()) if options else module
    return lambda inputs: [x.numpy() for x in function(*(torch.from_numpy(inputs[name]) for name in names))], []
