"""An exported fx module against eager torch: values, types, gradients, strides and who shares memory with whom."""

import contextlib
import copy
import io
import itertools
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.infra.pass_manager import PassManager
from torch.fx.passes.shape_prop import ShapeProp

from experiments.engines.checks import exported as shipped
from experiments.engines.hosts import load_module
from rulewright.engines.spellings import as_read
from rulewright.engines.torch.reader import TorchReader
from rulewright.engines.torch.writer import TorchWriter
from rulewright.export.targets import export
from rulewright.ir.dtypes import FLOAT64
from rulewright.ir.term import walk
from rulewright.ops import NAMED
from rulewright.ops.build import apply, var
from rulewright.rules.lock import Direction, Entry, Lock
from rulewright.rules.policy import Policy
from rulewright.rules.ruleset import parse_rules
from rulewright.rules.store import LockedRuleset
from rulewright_verify.audit.program import elements
from rulewright_verify.reference import evaluate

RULES = """
x * 1 => x
x * 0 => zeros_like(x)
x - x => zeros_like(x)
-(-x) => x
x + y - y => x if fits(y, x)
x + zeros_like(y) => x if fits(y, x)
abs(x) => x if x >= 0
x ** 0 => ones_like(x)
exp(x) * exp(y) => exp(x + y)
maximum(x, 0) => relu(x)
relu(x) - relu(-x) => x
where(x > y, x, y) => where(y > x, y, x) if fits(y, x)
where(x >= 0, x, 0) => relu(x)
A.T.T => A for A[m, n]
A.T @ B.T => (B @ A).T for A[k, m], B[n, k]
flip(flip(A, axis=0), axis=0) => A for A[m, n]
diag(diag(v)) => v for v[n]
diag(A.T) => diag(A) for A[n, n]
reshape(reshape(A, (m * n,)), (m, n)) => A for A[m, n]
sum(A * v, axis=1) => A @ v for A[m, n], v[n]
trace(A @ B) => sum(A * B.T) for A[m, n], B[n, m]
(A @ B) @ v => A @ (B @ v) for A[m, j], B[j, k], v[k]
cast(cast(x, float64), float32) => x in float32
cast(x, float32) => x in float32
"""
N = 4


@cache
def rules():
    ruleset, evidence = parse_rules(RULES), Direction(True, None, ())
    entries = tuple(Entry(rule.id, rule.name, "", "proved", "", "", (evidence,) * 2) for rule in ruleset.rules)
    return load_module(export(LockedRuleset(ruleset, Lock("", "", entries)), "fx", Policy(risky=True)).text, "fx_rules")


def inputs(grad=False, transposed=False):
    """Two matrices and a vector, with exact zeros, at which `relu` and its like have corners."""
    generator = torch.Generator().manual_seed(0)
    a, b, v = (torch.randint(-4, 5, shape, generator=generator) / 4 for shape in ((N, N), (N, N), (N,)))
    a[0, 0] = v[0] = 0
    return [x.requires_grad_(grad) for x in (a.T if transposed else a, b, v)]


def autocast(enabled=True):
    return torch.autocast("cpu", torch.bfloat16, enabled=enabled)


def observed(function, arguments, mode=contextlib.nullcontext):
    """All that a caller can see of one call."""
    with mode():
        results = function(*arguments)
    results = list(results) if isinstance(results, tuple | list) else [results]
    everything = [*arguments, *results]
    pairs = list(itertools.combinations(everything, 2))
    seen = {
        "kinds": [(x.dtype, x.shape, x.requires_grad, x.is_inference()) for x in results],
        "shared": [x.untyped_storage().data_ptr() == y.untyped_storage().data_ptr() for x, y in pairs],
        "same": [x is y for x, y in pairs],
        "contiguous": [x.is_contiguous() for x in results],
        "values": [x.detach().clone() for x in everything],
    }
    weighted = [(x * torch.arange(1, x.numel() + 1).reshape(x.shape)).sum() for x in results if x.grad_fn]
    if weighted:
        sum(weighted).backward()
    return seen | {"gradients": [x.grad for x in arguments]}


def assert_alike(actual, expected, tolerance=1e-4):
    for key in ("kinds", "shared"):
        assert actual[key] == expected[key], key
    assert all(map(bool.__le__, actual["same"], expected["same"])), "a result is another's very tensor"
    assert all(map(bool.__ge__, actual["contiguous"], expected["contiguous"])), "a result is not contiguous"
    for key in ("values", "gradients"):
        for x, y in zip(actual[key], expected[key], strict=True):
            assert (x is None) == (y is None), key
            if y is not None:
                torch.testing.assert_close(x, y, rtol=tolerance, atol=tolerance * max(1, y.abs().max().item()))


def propagated(function, arguments):
    module = torch.fx.symbolic_trace(function)
    ShapeProp(module).propagate(*arguments)
    return module


def exported(function, arguments):
    class Wrapper(torch.nn.Module):
        def forward(self, a, b, v):
            return function(a, b, v)

    return torch.export.export(Wrapper(), tuple(arguments)).module()


TRACERS = {
    "bare": lambda function, arguments: torch.fx.symbolic_trace(function),
    "propagated": propagated,
    "make_fx": lambda function, arguments: make_fx(function)(*arguments),
    "pre_dispatch": lambda function, arguments: make_fx(function, pre_dispatch=True)(*arguments),
    "export": exported,
}


def compiled(function, module=None, **options):
    """The nodes alone are run, as by a compiler that comes after the rules."""
    torch.compiler.reset()

    def backend(graph, examples):
        return torch.fx.Interpreter((module or rules()).rewrite(graph)).run

    return torch.compile(function, backend=backend, **options)


def calls(module):
    names = (getattr(node.target, "__name__", node.target) for node in module.graph.nodes if node.op.startswith("call"))
    return [name.partition(".")[0] for name in names]


def under(mode, inner, outer=lambda y, a: (a * y).sum()):
    def function(a, b, v):
        with mode():
            y = inner(a, b, v)
        return outer(y, a)

    return function


def switched_by_a_call(a, b, v):
    torch.set_grad_enabled(False)
    y = -a
    torch.set_grad_enabled(True)
    return -y * a


def enabled_inside(a, b, v):
    with torch.no_grad():
        with torch.enable_grad():
            y = -a
        return -y, y


def made_outside(a, b, v):
    product = a @ b
    with autocast():
        return product @ v.bfloat16()[:, None], product @ v


def both_returned(a, b, v):
    y = a.T @ b.T
    return y, y.reshape(-1)


def written_through_a_view(a, b, v):
    y = a.T @ b.T
    y.view(-1).add_(1)
    return y


MODES = {
    "no_grad": under(torch.no_grad, lambda a, b, v: a * 1),
    "no_grad, half of a match": under(torch.no_grad, lambda a, b, v: -a, lambda y, a: -y * a),
    "no_grad, a view": under(torch.no_grad, lambda a, b, v: a.T.T),
    "no_grad, a view of a copy": under(torch.no_grad, lambda a, b, v: (a * 1).T),
    "set_grad_enabled": switched_by_a_call,
    "enable_grad": enabled_inside,
    "inference_mode": under(torch.inference_mode, lambda a, b, v: a * 1, lambda y, a: y),
    "inference_mode, copied after": under(torch.inference_mode, lambda a, b, v: a + 1, lambda y, a: y * 1 * a),
    "autocast": under(autocast, lambda a, b, v: (a * v).sum(1), lambda y, a: y),
    "autocast, half of a match": made_outside,
}
PLAIN = {
    "detach": lambda a, b, v: (a.detach() * 1, a - a.detach()),
    "two casts": lambda a, b, v: a.double().float(),
    "one cast": lambda a, b, v: a.float(),
    "a copying cast": lambda a, b, v: a.to(torch.float32, copy=True),
    "a diagonal of a new matrix": lambda a, b, v: torch.diagonal(torch.diag_embed(v)),
    "a diagonal that is a view": lambda a, b, v: torch.diagonal(a.T),
    "a view of a view": lambda a, b, v: a.T.T,
    "a reshape that may copy": lambda a, b, v: a.reshape(N * N).reshape(N, N),
    "two flips": lambda a, b, v: a.flip(0).flip(0),
    "two results": lambda a, b, v: ((y := a.sin()), y * 1, a.sin(), y.neg().neg().T),
    "results that share": both_returned,
    "strides": lambda a, b, v: (a.T @ b.T).sin(),
    "a write through a view": written_through_a_view,
    "a write to a cast": lambda a, b, v: a.double().float().add_(1),
    "a write to what autograd saves": lambda a, b, v: (a.exp() * b.exp()).add_(1),
    "times zero": lambda a, b, v: (a * 0).sum(),
    "an input that cancels": lambda a, b, v: (a + v - v).sum(),
    "a power of zero": lambda a, b, v: a**0 + b,
    "a clamp at zero": lambda a, b, v: a.clamp(min=0),
    "corners that cancel": lambda a, b, v: a.relu() - (-a).relu(),
    "a tie that goes the other way": lambda a, b, v: torch.where(a > v, a, v),
    "a new corner": lambda a, b, v: torch.where(a >= 0, a, 0.0),
}


@pytest.mark.parametrize("name", [*MODES, *PLAIN])
def test_as_a_backend_of_torch_compile(name):
    function = (MODES | PLAIN)[name]
    fast = compiled(function)
    for options in ({"grad": True}, {"transposed": True}):
        assert_alike(observed(fast, inputs(**options)), observed(function, inputs(**options)))


@pytest.mark.parametrize("tracer", ["bare", "propagated", "make_fx"])
@pytest.mark.parametrize("name", PLAIN)
def test_a_traced_graph_may_be_called_otherwise_than_it_was_traced(name, tracer):
    graph = TRACERS[tracer](PLAIN[name], inputs())
    result = rules().rewrite(graph)
    for options in ({}, {"grad": True}, *([{"transposed": True}] if tracer != "make_fx" else [])):
        assert_alike(observed(result, inputs(**options)), observed(graph, inputs(**options)))


@pytest.mark.parametrize("tracer", ["pre_dispatch", "export"])
@pytest.mark.parametrize("name", ["no_grad", "no_grad, half of a match", "autocast"])
def test_modes_in_graphs_of_aten_operators(name, tracer):
    graph = TRACERS[tracer](MODES[name], inputs(grad=True))
    assert_alike(observed(rules().rewrite(graph), inputs(grad=True)), observed(graph, inputs(grad=True)))


def products(a, b, v):
    return (a * v).sum(1), torch.trace(b @ a), a @ b + torch.zeros_like(a)


@pytest.mark.parametrize("tracer", ["compile", "propagated", "make_fx", "export"])
def test_autocast_that_the_caller_switches_on(tracer):
    graph = products if tracer == "compile" else TRACERS[tracer](products, inputs())
    result = compiled(products) if tracer == "compile" else rules().rewrite(graph)
    assert tracer == "compile" or "trace" not in calls(result)
    for mode in (contextlib.nullcontext, autocast):
        assert_alike(observed(result, inputs(), mode), observed(graph, inputs(), mode))


def test_rules_still_fire_in_each_region_and_in_training():
    def function(a, b, v):
        with torch.no_grad():
            y = (a * 0 + b).sin()
        with autocast():
            z = a @ b
        return (a * v).sum(1), y, z

    graphs = []
    torch.compiler.reset()
    torch.compile(function, backend=lambda graph, _: graphs.append(rules().rewrite(graph)) or graph)(*inputs(grad=True))
    assert not {"mul", "sum", "add"} & set(calls(graphs[0]))


class Layers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.relu, self.weight = torch.nn.ReLU(), torch.nn.Parameter(torch.ones(N))

    def forward(self, a, b, v):
        return self.relu(a) - self.relu(-a) + self.weight * 0, (a * v).sum(1), abs(b.exp())


def saved_and_loaded(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "after", [copy.deepcopy, saved_and_loaded, lambda module: rules().rewrite(module), lambda module: module]
)
@pytest.mark.parametrize("in_passes", [False, True])
def test_a_rewritten_module_is_an_ordinary_one(after, in_passes):
    with torch.no_grad():
        graph = propagated(Layers(), inputs())
    result = PassManager(rules().RULES)(graph).graph_module if in_passes else rules().rewrite(graph)
    assert not {"relu", "abs", "sum"} & set(calls(result))
    result = after(result)
    assert list(result.state_dict()) == ["weight"]
    assert_alike(observed(result, inputs(grad=True)), observed(Layers(), inputs(grad=True)))
    assert result.weight.grad.tolist() == [0] * N


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_rewritten_module_can_be_scripted():
    result = rules().rewrite(propagated(lambda a, b, v: (a * 0 + b).sin(), inputs()))
    assert torch.equal(torch.jit.script(result)(*inputs()), inputs()[1].sin())


def test_a_later_edit_of_the_graph_counts_in_every_mode():
    result = rules().rewrite(propagated(lambda a, b, v: (a * 1).sin(), inputs()))
    [sine] = result.graph.find_nodes(op="call_method", target="sin")
    sine.target = "cos"
    result.recompile()
    with autocast():
        assert result(*inputs())[0, 0] == 1


def test_statistics_are_read_before_a_layer_updates_them():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.BatchNorm1d(N)

        def forward(self, a, b, v):
            before = self.norm.running_mean * 1
            return self.norm(a) + before

    tracer = torch.fx.Tracer()
    tracer.proxy_buffer_attributes = True
    result = rules().rewrite(torch.fx.GraphModule(net := Net(), tracer.trace(net)))
    torch.testing.assert_close(result(*inputs()), Net()(*inputs()))


def chain(a, b, c, v):
    return torch.tanh(a @ b @ c @ v)


def factors(*sizes):
    generator = torch.Generator().manual_seed(0)
    shapes = [*itertools.pairwise(sizes), sizes[-1:]]
    return [(torch.randn(shape, generator=generator) / 10).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("tracer", ["propagated", "make_fx", "symbolic", "compile", "dynamic"])
def test_a_chain_of_products_is_reordered_by_search(tracer):
    module, examples, graphs = shipped("algebra", "fx", risky=False).module, factors(60, 70, 80, 90), []

    def backend(graph, _):
        graphs.append(module.rewrite(graph, cheaper_only=True))
        return graphs[-1]

    torch.compiler.reset()
    tracers = TRACERS | {"symbolic": lambda function, given: make_fx(function, tracing_mode="symbolic")(*given)}
    if tracer in tracers:
        result = backend(tracers[tracer](chain, examples), examples)
    else:
        result = torch.compile(chain, backend=backend, dynamic=tracer == "dynamic")
    for sizes in [(60, 70, 80, 90), *([(5, 4, 3, 2)] if tracer in ("symbolic", "dynamic") else [])]:
        assert_alike(observed(result, factors(*sizes)), observed(chain, factors(*sizes)))
    [graph] = graphs
    products = [node for node in graph.graph.nodes if "matmul" in str(node.target) or "mm" in str(node.target)]
    a, b, c, v = (node for node in graph.graph.find_nodes(op="placeholder") if node.users)
    assert [node.args for node in products] == [(c, v), (b, products[0]), (a, products[1])]


@pytest.mark.parametrize(
    ("after", "is_reordered"),
    [(torch.argmax, True), (torch.special.erfc, True), (torch.nan_to_num, False), (torch.isinf, False)],
)
def test_what_is_tested_for_nan_keeps_its_bits(after, is_reordered):
    graph = propagated(lambda a, b, v: after(a @ b @ v), factors(60, 70, 80))
    result = shipped("algebra", "fx", risky=False).module.rewrite(graph)
    assert (result.code != graph.code) == is_reordered


def test_a_view_of_the_bits_is_no_reshape(module_of):
    def function(a, b, v):
        return a.view(torch.uint32).view(torch.uint32).view(torch.int32) + 0

    result = module_of("reshape(A, (m, n)) => A for A[m, n]", "fx").rewrite(propagated(function, inputs()))
    assert torch.equal(result(*inputs()), function(*inputs()))


def test_sizes_that_are_equal_by_chance_are_not_relied_on(module_of):
    module = module_of("sum(A * 0 + 1) => m * n for A[m, n]\nsum(v) / 4 => mean(v) for v[4]", "fx")

    def function(a, b, v):
        return (a * 0 + 1).sum(), v.sum() / 4

    fast = compiled(function, module, dynamic=True)
    for rows, columns, count in ((4, 4, 4), (4, 5, 6), (1, 3, 0)):
        arguments = torch.ones(rows, columns), None, torch.ones(count)
        assert list(map(float, fast(*arguments))) == [rows * columns, count / 4]


@pytest.mark.parametrize("tracer", ["propagated", "make_fx"])
def test_a_size_that_depends_on_values_is_not_taken_from_the_examples(module_of, tracer):
    module = module_of("sum(ones_like(v)) => n for v[n]", "fx")
    graph = TRACERS[tracer](lambda a, b, v: (torch.ones_like(v).sum(), torch.ones_like(v[v > 0]).sum()), inputs())
    result = module.rewrite(graph)
    assert calls(result).count("sum") == 1
    assert list(map(float, result(*inputs()[:2], torch.ones(N)))) == [N, N]


SPELLINGS = """
    2 - a; 2 / b.exp(); 2 ** a; a // 0.5; a % 0.5; torch.rsub(a, 1); a.add(b, alpha=1); torch.sub(input=a, other=b);
    a.div(0.75, rounding_mode="trunc"); a.div(0.75, rounding_mode="floor"); a.exp().reciprocal(); a.square();
    a.negative(); a.clip(-0.5, 0.5); a.clamp(max=0.5); a.clamp_min(0); a.clamp_max(0); torch.max(a, b); a.min();
    a.max(1).values; a.min(dim=0, keepdim=True)[0]; a.amax((0, 1)); a.sort().values; a.cummax(0)[0]; a.cumsum(axis=1);
    a.softmax(-1); a.sum(axis=0, keepdims=True); (a > 0).sum(); a.long().prod(1); a.mean([1]); a.var(unbiased=False);
    (a > 0).any(1); a.var(1, correction=0); a.where(a > b, b); torch.where(a > 0, 1.0, 2.0); a.logical_and(b);
    ~(a > 0); a.long() << 2; a.long() * 0.5; a.int() + b.double(); a.half() * 2; a.t(); a.mT; a.transpose(1, 0);
    a.permute(1, 0); a.flip(dims=[1]); a.view(2, -1); a.reshape((16,)); a.flatten(); v.unsqueeze(0); v[None].squeeze();
    v.expand(3, -1); v.expand_as(a); a[1]; a[..., 1:3]; a[::2, None, -1]; a.select(1, 2); torch.cat((a, b), 1);
    torch.nn.functional.pad(a, (1, 2, 0, 1)); a.mm(b); a.mv(v); v.dot(v); a @ v; torch.outer(v, v); a.trace();
    v.diag(); a.diag(); a.diagonal(); v.diag_embed(); a + a.new_ones(4); a + torch.full_like(a, 2);
    torch.nn.functional.softplus(a); torch.special.expit(a)
"""


@pytest.mark.parametrize("tracer", ["propagated", "make_fx"])
def test_each_spelling_is_read_and_can_be_written_again(tracer):
    for text in SPELLINGS.split(";"):
        function = eval(f"lambda a, b, v: {text.strip()}", {"torch": torch})
        graph = TRACERS[tracer](function, inputs())
        reader = TorchReader(graph.graph)
        reader.read_all()
        [term] = (reader.terms[node] for node in graph.graph.output_node().all_input_nodes)
        root, written = torch.nn.Module(), torch.fx.Graph()
        writer = TorchWriter(root, written)
        writer.aten = tracer == "make_fx"
        writer.values = {reader.terms[x]: written.placeholder(x.name) for x in graph.graph.find_nodes(op="placeholder")}
        assert "opaque" not in {node.op for node in walk(term)}, text
        written.output(writer.tensor(writer.value(term)))
        torch.testing.assert_close(torch.fx.GraphModule(root, written)(*inputs()), function(*inputs()), msg=text)


@pytest.mark.parametrize("aten", [False, True])
def test_each_record_names_a_function_that_means_the_same(aten):
    """An operator with no code of its own is read and written by its record, which only this can check."""
    values = {"array": var("x", FLOAT64, (N, N)), "size": 1, "index": 1}
    x, checked = torch.linspace(0.1, 0.9, N * N, dtype=torch.float64).reshape(N, N).flip(0), 0
    for op in (op for op in NAMED if op.torch and "float" in op.accepts and op.name not in ("where", "cast")):
        kinds = [parameter.kind for parameter in op.signature if not parameter.optional]
        if not kinds or not set(kinds) <= set(values) or not op.arity or op.name == "pad":
            continue
        if op.hideable and op.family != "elementwise" and op.name != "roll":
            # These need operands of their own, and have them in test_tensor_operators.py.
            continue
        has_axis = any(parameter.name == "axis" for parameter in op.signature)
        term = apply(op.name, *(values[kind] for kind in kinds), axis=1 if has_axis else None)
        root, graph = torch.nn.Module(), torch.fx.Graph()
        writer = TorchWriter(root, graph)
        writer.aten, writer.values = aten, {values["array"]: graph.placeholder("x")}
        graph.output(result := writer.value(term))
        found = ShapeProp(module := torch.fx.GraphModule(root, graph)).propagate(x)
        expected = evaluate(term, {"x": elements(x.numpy(), FLOAT64)}).astype(float)
        np.testing.assert_allclose(found, expected, 1e-12, err_msg=op.name)
        reader = TorchReader(module.graph)
        reader.read_all()
        assert reader.terms[result].op == as_read(term).op or op.name == "trace"
        checked += 1
    assert checked > 50


# Each makes a matrix of the matrices {x} and {y}. Most are a rule's left side or half of one.
STEPS = [
    *("{x} * 1", "{x} * 0", "-{x}", "-(-{x})", "{x} - {x}", "{x} + {y}", "{x} - {y}", "{x} + {y} - {y}", "{x} * {y}"),
    *("{x} ** 0", "{x}.sin()", "{x}.sin().exp() * {y}.sin().exp()", "{x}.sin().exp()", "{x} + torch.zeros_like({y})"),
    *("{x}.relu()", "{x}.clamp(min=0)", "{x}.relu() - (-{x}).relu()", "torch.where({x} >= 0, {x}, 0.0)"),
    *("{x}.T", "{x}.T.T", "{x}.flip(0)", "{x}.flip(0).flip(0)", "{x}.reshape(16).reshape(4, 4)", "{x}.contiguous()"),
    *("{x}.double().float()", "{x}.float()", "{x}.to(torch.float32, copy=True)", "{x}.detach()", "{x}.clone()"),
    *("{x} @ {y}", "{x}.T @ {y}.T", "({x} @ {y} @ v).expand(4, 4)", "({x} * v).sum(1) + {y}", "{x}[:, :]"),
    *("torch.trace({x} @ {y}) * {x}", "torch.diag_embed(torch.diagonal({x}.T))", "torch.diagonal({x}.T).expand(4, 4)"),
    *("{x}.add_(1)", "{x}.mul_({y})", "torch.nn.functional.relu({x}, inplace=True)", "{x}[0].zero_() + {y}"),
]
BLOCKS = ["torch.no_grad()", "torch.enable_grad()", "torch.inference_mode()", "autocast()", "autocast(False)"]


@st.composite
def programs(draw, steps=STEPS, blocks=BLOCKS):
    names, lines = ["a", "b"], ["def function(a, b, v):"]
    for at in range(draw(st.integers(1, 6))):
        recent = st.sampled_from(names[::-1])
        step = draw(st.sampled_from(steps)).format(x=draw(recent), y=draw(recent))
        block = draw(st.sampled_from([None] * (2 * len(blocks) + 1) + blocks))
        lines.append(f"    with {block}: t{at} = {step}" if block else f"    t{at} = {step}")
        names.append(f"t{at}")
    results = [names[-1], *draw(st.lists(st.sampled_from(names[2:]), max_size=2, unique=True))]
    return "\n".join([*lines, f"    return {', '.join(dict.fromkeys(results))},"])


def check_program(text, tracer, traced_with, called_with, mode, module=None):
    exec(text, scope := {"torch": torch, "autocast": autocast})
    function = scope["function"]
    try:
        graph = function if tracer == "compile" else TRACERS[tracer](function, inputs(**traced_with))
        expected = observed(graph, inputs(**called_with), mode)
        if tracer == "compile":
            torch.compiler.reset()
            expected = observed(torch.compile(function, backend="eager"), inputs(**called_with), mode)
    except RuntimeError:
        # torch refuses the program itself: it writes to a leaf, say, or mixes types in a product.
        assume(False)
    result = compiled(function, module) if tracer == "compile" else (module or rules()).rewrite(graph)
    is_narrow = mode is autocast or "autocast" in text
    assert_alike(observed(result, inputs(**called_with), mode), expected, 5e-2 if is_narrow else 1e-4)


OPTIONS = st.fixed_dictionaries({"grad": st.booleans()})
CALLERS = st.sampled_from([contextlib.nullcontext] * 4 + [autocast, torch.no_grad])
QUICK = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@settings(QUICK, max_examples=25)
@given(programs(), OPTIONS, CALLERS)
def test_random_programs_under_torch_compile(text, options, mode):
    check_program(text, "compile", options, options, mode)


@settings(QUICK, max_examples=80)
@given(programs(blocks=[]), st.sampled_from(["bare", "propagated", "make_fx"]), OPTIONS, OPTIONS, CALLERS)
def test_random_programs_that_are_traced(text, tracer, traced_with, called_with, mode):
    check_program(text, tracer, traced_with, called_with, mode)
