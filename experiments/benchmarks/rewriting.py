"""The rewriter's speed to a fixed point, beside onnxscript's, and the time to compile a typical function."""

from __future__ import annotations

import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from experiments.harness import Bench, call_in_child, interleave_fresh
from rulewright.ir.dtypes import FLOAT32
from rulewright.ir.term import Term, literal, walk
from rulewright.ops.build import apply, var
from rulewright.rewrite import Facts, Known, Rewriter

Maker = Callable[[], Callable[[], Any]]
SHAPE = (64, 64)
ONNX_NAMES = {"tanh": "Tanh", "mul": "Mul", "add": "Add", "sub": "Sub", "neg": "Neg", "exp": "Exp", "abs": "Abs"}
X, W, ZERO = (var(name, FLOAT32, SHAPE) for name in ("x", "w", "zero"))


def chain(nodes: int) -> Term:
    """A graph as deep as it is large. Half of its nodes go, by four rules, of which two have guards."""
    term, one = X, literal(1, FLOAT32)
    for _ in range(nodes // 10):
        term = apply("add", apply("mul", apply("tanh", term), one), W)
        term = apply("abs", apply("exp", apply("neg", apply("neg", term))))
        term = apply("sub", apply("add", apply("mul", term, W), ZERO), W)
    return term


def operators(term: Term) -> Counter[str]:
    return Counter(ONNX_NAMES[node.op] for node in walk(term) if node.args)


def as_onnx(term: Term, onnx: Any) -> Any:
    helper = onnx.helper
    names = {node: node.name or f"t{at}" for at, node in enumerate(walk(term))}
    nodes = [helper.make_node(ONNX_NAMES[n.op], [names[a] for a in n.args], [names[n]]) for n in names if n.args]
    constants = [
        onnx.numpy_helper.from_array(np.ones((), np.float32), names[literal(1, FLOAT32)]),
        onnx.numpy_helper.from_array(np.zeros(SHAPE, np.float32), names[ZERO]),
    ]
    x, w, out = (helper.make_tensor_value_info(names[t], onnx.TensorProto.FLOAT, SHAPE) for t in (X, W, term))
    graph = helper.make_graph(nodes, "chain", [x, w], [out], constants)
    return onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]))


def onnxscript_rules(pattern: Any) -> Any:
    """Only the four rules that the graph needs, where ours has its whole default ruleset to get through."""

    def is_exp(context: Any, x: Any) -> bool:
        return x.producer() is not None and x.producer().op_type == "Exp"

    def is_zeros(context: Any, x: Any, z: Any) -> bool:
        return z.const_value is not None and z.shape == x.shape and not z.const_value.numpy().any()

    return pattern.RewriteRuleSet(
        [
            pattern.RewriteRule(lambda op, x: x * 1, lambda op, x: x),
            pattern.RewriteRule(lambda op, x: op.Neg(op.Neg(x)), lambda op, x: x),
            pattern.RewriteRule(lambda op, x: op.Abs(x), lambda op, x: x, is_exp),
            pattern.RewriteRule(lambda op, x, z: x + z, lambda op, x, z: x, is_zeros),
        ]
    )


def ours(nodes: int) -> Maker:
    term, rewriter, facts = chain(nodes), Rewriter(), Facts({ZERO: Known(nnz=0)})
    rewriter.rewrite([chain(100)], facts)
    return lambda: partial(rewriter.rewrite, [term], facts)


def theirs(bench: Bench, nodes: int) -> Maker | None:
    onnx, onnx_ir, pattern = (bench.peer(name) for name in ("onnx", "onnx_ir", "onnxscript.rewriter.pattern"))
    if not (onnx and onnx_ir and pattern):
        return None
    proto, rules = as_onnx(chain(nodes), onnx), onnxscript_rules(pattern)
    return lambda: partial(_to_fixed_point, rules, onnx_ir.from_proto(proto))


def _to_fixed_point(rules: Any, model: Any) -> Any:
    while rules.apply_to_model(model):
        continue
    return model


def _rates(bench: Bench, nodes: int, with_peer: bool) -> dict[str, float]:
    """Each rewriter's nodes a second, once it is seen that they reach the same fixed point."""
    peer = theirs(bench, nodes) if with_peer else None
    makers = {"rulewright": ours(nodes), **({"onnxscript": peer} if peer else {})}
    runs = interleave_fresh(makers, clock=bench.clock, repeats=bench.pick(7 if with_peer else 3, quick=1))
    left = operators(runs["rulewright"][0].roots[0])
    assert left.total() == nodes // 2, "the rewriter stopped short of the fixed point"
    assert not peer or left == Counter(node.op_type for node in runs["onnxscript"][0].graph), "the results differ"
    for name, (_, timing) in runs.items():
        bench.record("speed", contender=name, nodes=nodes, **timing.columns(), nodes_per_s=nodes / timing.median)
    return {name: nodes / timing.median for name, (_, timing) in runs.items()}


def _logistic_step(X: Any, y: Any, w: Any) -> Any:
    p = 1 / (1 + np.exp(-(X @ w)))
    return w - 0.1 * (X.T @ (p - y) / len(y) + 0.01 * w)


def _nmf_step(X: Any, W: Any, H: Any) -> Any:
    H = H * (W.T @ X) / (W.T @ (W @ H) + 1e-9)
    return W * (X @ H.T) / (W @ H @ H.T + 1e-9), H


def _attention(Q: Any, K: Any, V: Any) -> Any:
    scores = np.exp(Q) @ np.exp(K).T
    return scores / scores.sum(axis=1, keepdims=True) @ V


def _mlp(X: Any, A: Any, B: Any, Y: Any) -> Any:
    logits = np.maximum(X @ A, 0) @ B
    shifted = logits - logits.max(axis=1, keepdims=True)
    return -np.sum(Y * (shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))) / len(X)


def _trace_term(K: Any, D: Any, a: Any) -> Any:
    return 0.5 * np.trace((np.outer(a, a) - K) @ D)


FUNCTIONS: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]]]] = {
    "logistic step": (_logistic_step, [(500, 40), (500,), (40,)]),
    "NMF step": (_nmf_step, [(300, 200), (300, 10), (10, 200)]),
    "linear attention": (_attention, [(400, 16)] * 3),
    "MLP loss": (_mlp, [(100, 40), (40, 50), (50, 10), (100, 10)]),
    "trace term": (_trace_term, [(200, 200), (200, 200), (200,)]),
}


def compile_times(name: str, clock: str) -> tuple[float, float]:
    """In a fresh process: the first call, which also reads the rules, and a later one at other sizes."""
    from rulewright import optimize

    function, shapes = FUNCTIONS[name]
    now = time.process_time if clock == "cpu" else time.perf_counter
    times = []
    for grown in (0, 1):
        arrays = [np.full([size + grown for size in shape], 0.5) for shape in shapes]
        start = now()
        optimize(function)(*arrays)
        times.append(now() - start)
    return times[0], times[1]


def run(bench: Bench) -> None:
    sizes = bench.pick((20_000, 60_000, 200_000), quick=(6_000, 20_000))
    assert sizes[-1] > 10 * sys.getrecursionlimit(), "the graph must be too deep for recursion"
    rates = [_rates(bench, nodes, with_peer=nodes == sizes[0]) for nodes in sizes]
    own = [rate["rulewright"] for rate in rates]
    bench.target("nodes a second to a fixed point with guards", min(own), at_least=50_000)
    bench.target(f"time a node at {sizes[-1]} nodes over that at {sizes[0]}", own[0] / own[-1], at_most=1.5, unit="x")
    ratio = own[0] / rates[0]["onnxscript"] if "onnxscript" in rates[0] else None
    bench.target("speed over onnxscript's rewriter on the same graph", ratio, at_least=10, unit="x")

    times = []
    for name in bench.pick(list(FUNCTIONS), quick=["NMF step"]):
        (first, later), _ = call_in_child(compile_times, name, bench.clock, timeout=60)
        bench.record("compile", workload=name, first_s=first, later_s=later)
        times.append((first, later))
    first, later = (1e3 * statistics.median(column) for column in zip(*times, strict=True))
    bench.target("median time to compile a typical function", later, at_most=100, unit="ms")
    bench.target("the same for the first function of a process, which reads the rules", first, at_most=100, unit="ms")
