"""What an exported fx module reads, what it finds by search, and what it does not take from the examples."""

import itertools

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.shape_prop import ShapeProp

from experiments.engines.checks import exported
from rulewright.engines.spellings import as_read
from rulewright.engines.torch.reader import TorchReader
from rulewright.engines.torch.writer import TorchWriter
from rulewright.ir.dtypes import FLOAT64
from rulewright.ir.term import walk
from rulewright.ops import NAMED
from rulewright.ops.build import apply, var
from rulewright.rules.store import load
from rulewright_verify.audit.program import elements
from rulewright_verify.reference import evaluate
from tests.export.torch_checking import TRACERS, N, assert_alike, calls, compiled, inputs, observed, propagated


@pytest.fixture(scope="module")
def algebra():
    return exported(load("algebra"), "fx", risky=False).module


def chain(a, b, c, v):
    return torch.tanh(a @ b @ c @ v)


def factors(*sizes):
    generator = torch.Generator().manual_seed(0)
    shapes = [*itertools.pairwise(sizes), sizes[-1:]]
    return [(torch.randn(shape, generator=generator) / 10).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("tracer", ["propagated", "make_fx", "symbolic", "compile", "dynamic"])
def test_a_chain_of_products_is_reordered_by_search(algebra, tracer):
    module, examples, graphs = algebra, factors(60, 70, 80, 90), []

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
def test_what_is_tested_for_nan_keeps_its_bits(algebra, after, is_reordered):
    graph = propagated(lambda a, b, v: after(a @ b @ v), factors(60, 70, 80))
    result = algebra.rewrite(graph)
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
