"""What pruning, sharing and rewriting each do for a derivative: its time, its memory, and its size by order."""

from __future__ import annotations

from typing import Any

from experiments.benchmarks.derivatives import hand_call, our_call
from experiments.harness import Bench, geometric_mean
from experiments.workloads.derivatives import FORMULAS, PROBLEMS
from rulewright import Rewriter, parse_expression
from rulewright.autodiff.algebra import Algebra
from rulewright.autodiff.terms import gradient
from rulewright.ir.term import Term, tree_size, variables, walk

_SWITCHES = ("prune", "share", "rewrite")
SETTINGS: dict[str, dict[str, Any]] = {
    name: {switch: switch in on for switch in _SWITCHES}
    for name, on in {
        "textbook": (),
        "pruning alone": ("prune",),
        "sharing alone": ("share",),
        "rewriting alone": ("rewrite",),
        "all but pruning": ("share", "rewrite"),
        "all but sharing": ("prune", "rewrite"),
        "all but rewriting": ("prune", "share"),
        "all": _SWITCHES,
    }.items()
}
ORDERS = 8


def run(bench: Bench) -> None:
    _times(bench)
    _growth(bench)


def _times(bench: Bench) -> None:
    """The sizes are small enough for the textbook derivative, which makes a sparse problem dense."""
    speedups: dict[str, list[float]] = {name: [] for name in SETTINGS}
    for make in bench.pick(PROBLEMS, quick=PROBLEMS[:3]):
        problem = make(bench.rng(), bench.pick(0.15, quick=0.05))
        for kind in problem.kinds:
            contenders = {"hand-written": hand_call(problem, kind)}
            for name, switches in SETTINGS.items():
                contenders[name] = our_call(problem, kind, **switches)
                seconds = bench.once(contenders[name])[1]
                bench.record("first_call", workload=problem.name, derivative=kind, contender=name, seconds=seconds)
            seconds = bench.pick(1.0, quick=0.1)
            times = bench.compare(contenders, memory=True, seconds=seconds, workload=problem.name, derivative=kind)
            for name in SETTINGS:
                speedups[name].append(times["textbook"].median / times[name].median)
    for name, each in speedups.items():
        bench.record("speedups", setting=name, geometric_mean=geometric_mean(each), least=min(each), most=max(each))


def _growth(bench: Bench) -> None:
    """Each stage adds to the last. Nested `rw.grad` rewrites once, and `rulewright grad --order` at each order."""
    rewriter = Rewriter()
    for name, text in list(FORMULAS.items())[: bench.pick(None, quick=1)]:
        textbook = pruned = stepwise = parse_expression(text).term
        [x] = (leaf for leaf in variables(textbook) if leaf.name == "x")
        for order in range(1, ORDERS + 1):
            [textbook], [pruned] = gradient(Algebra(prune=False), textbook, [x]), gradient(Algebra(), pruned, [x])
            sizes = {"tree": tree_size(textbook), "shared": _operators(textbook), "pruned": _operators(pruned)}
            sizes["rewritten"] = _operators(rewriter.rewrite([pruned]).roots[0])
            [stepwise] = rewriter.rewrite(gradient(Algebra(), stepwise, [x])).roots
            sizes["rewritten at each order"] = _operators(stepwise)
            for stage, size in sizes.items():
                bench.record("growth", formula=name, order=order, stage=stage, operators=size)
        print(f"  {name}, order {ORDERS}: {', '.join(f'{stage} {size}' for stage, size in sizes.items())}")


def _operators(term: Term) -> int:
    return sum(bool(node.args) for node in walk(term))
