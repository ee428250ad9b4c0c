"""Each table of the results page and the paper, as a function of the CSV files."""

from __future__ import annotations

from collections.abc import Callable
from textwrap import shorten

import numpy as np
import pandas as pd

from experiments.harness import geometric_mean
from experiments.report.data import (
    Columns,
    Frame,
    Table,
    code,
    count,
    figure,
    read,
    read_optional,
    seconds,
    table,
    times,
    wide,
    workload,
)

TABLES: dict[str, Callable[[], Table]] = {}


def shown(function: Callable[[], Table]) -> Callable[[], Table]:
    TABLES[function.__name__] = function
    return function


def _counts(*names: str) -> dict[str, tuple[str, Callable[[float], str]]]:
    return {name.replace("_", " "): (name, count) for name in names}


@shown
def missed_targets() -> Table:
    frame = read("targets")
    frame = frame[frame.met.ne(True)].copy()
    units = frame.unit.fillna("")
    frame["value"] = [f"{figure(v, 4)} {u}" if pd.notna(v) else "" for v, u in zip(frame.measured, units, strict=True)]
    frame["bound"] = [f"{r} {figure(t, 6)}" for r, t in zip(frame.relation, frame.target, strict=True)]
    columns = {"Figure": "figure", "Measured": "value", "Target": "bound"}
    return table(frame, {"Benchmark": ("benchmark", code), **{head: (name, str) for head, name in columns.items()}})


@shown
def first_release() -> Table:
    ratios = {"mean": ("ratio", times), "least": ("least", times), "most": ("most", times)}
    return table(read("first_release.groups"), {"Work": ("group", str), **_counts("tasks"), **ratios})


@shown
def text_campaign() -> Table:
    frame = wide(read("text_campaign.counts"), "judge", "prover", "texts").fillna(0).reset_index()
    return table(frame, {"NumPy finds": ("judge", str), **_counts(*frame.columns.drop("judge"))})


@shown
def verdicts() -> Table:
    frame = read("verification.files")
    frame["other"] = frame.rules - frame.proved - frame.refuted
    timing = {"median": ("median_s", seconds), "95th percentile": ("p95_s", seconds)}
    return table(frame, {"File": ("file", str), **_counts("rules", "proved", "refuted", "other"), **timing})


@shown
def unproved() -> Table:
    frame = read("verification.rules")
    frame = frame[~frame.file.str.endswith("-fail") & (frame.status != "proved")]
    return table(frame, {"True rule": ("rule", code), "Verdict": ("status", str), "Why": ("reason", str)})


@shown
def soundness() -> Table:
    frame = read("soundness.counts").pivot_table("mutants", "evaluator", "prover", aggfunc="sum", fill_value=0)
    return table(frame, {"What evaluation found": ("evaluator", str), **_counts(*frame.columns)})


@shown
def imported() -> Table:
    frame = read("imported_rules.files")
    frame["other"] = frame.directions - frame.proved - frame.refuted
    return table(frame, {"File": ("file", str), **_counts("directions", "proved", "refuted", "other", "not_imported")})


@shown
def halide_source() -> Table:
    totals = read("halide_source.files").drop(columns="file").sum().to_frame().T
    kinds = {"about vectors": ("vectors", count), "about scalars": ("scalar", count)}
    return table(totals, {**kinds, **_counts("proved", "refuted", "not_imported")})


def mining_frame() -> Frame:
    ours, theirs = (read("mining.tasks", contender=name) for name in ("rulewright", "cvc5"))
    frame = ours.merge(theirs, "left", ["preset", "size"], suffixes=("", "_cvc5"))
    frame["task"] = frame.preset + " " + frame["size"].astype(str)
    frame["speedup"] = (frame.median_s_cvc5 / frame.median_s).where(frame.finished_cvc5.eq(True))
    return frame


@shown
def mining() -> Table:
    frame = mining_frame()
    pairs = zip(frame.median_s_cvc5, frame.finished_cvc5, strict=True)
    frame["peer"] = ["" if pd.isna(s) else seconds(s) if done else f"unfinished at {seconds(s)}" for s, done in pairs]
    peer: Columns = {
        "cvc5's rules": ("rules_cvc5", count),
        "cvc5's time": ("peer", str),
        "speed-up": ("speedup", times),
    }
    return table(frame, {"Task": ("task", str), **_counts("terms", "rules"), "time": ("median_s", seconds), **peer})


@shown
def derivability() -> Table:
    names: Columns = {"Our ruleset": ("preset", code), "Their file": ("file", str)}
    return table(read("derivability.files"), {**names, **_counts("rules", "derived")})


@shown
def array_mining() -> Table:
    frame = pd.concat([read("array_mining.runs"), read_optional("array_mining_large.runs")])
    sizes = _counts("size", "terms", "rules", "guarded", "undecided")
    return table(frame, {"Spec": ("spec", code), **sizes, "time": ("seconds", seconds)})


def expression_frame() -> Frame:
    frame = wide(read("expressions.times"), "workload", "contender", "median_s")
    frame["by hand"] = frame.filter(like="by hand: ").min(axis=1)
    return frame


@shown
def expressions() -> Table:
    contenders = ("numpy", "jax.jit", "PyTensor", "by hand", "rulewright")
    columns = {"NumPy" if name == "numpy" else name: (name, seconds) for name in contenders}
    return table(expression_frame(), {"Expression": ("workload", code), **columns})


@shown
def algorithms() -> Table:
    medians = wide(read("algorithms.times"), ["workload", "n"], "contender", "median_s")
    gains = wide((medians.numpy / medians.rulewright).rename("gain").reset_index(), "workload", "n", "gain")
    return table(gains, {"Algorithm": ("workload", str), **{f"n = {n}": (n, times) for n in gains.columns}})


@shown
def break_even() -> Table:
    groups = read("payoff.break_even").groupby(["n", "contender"], sort=False)
    frame = groups.agg(
        compile_s=("compile_s", "median"),
        speedup=("speedup", geometric_mean),
        repaid=("calls", lambda calls: f"{np.isfinite(calls).sum()} of {len(calls)}"),
        calls=("calls", lambda calls: calls[np.isfinite(calls)].median()),
    )
    costs = {"median compile": ("compile_s", seconds), "mean speed-up": ("speedup", times)}
    gains: Columns = {"ever repaid": ("repaid", str), "median calls to repay": ("calls", count)}
    return table(frame, {"n": ("n", count), "Compiler": ("contender", str), **costs, **gains})


def choice_frame() -> Frame:
    groups = read("choices.settings").groupby("setting", sort=False)
    return groups.agg(rules=("rules", "first"), rewrite_s=("rewrite_s", "mean"), speedup=("speedup", geometric_mean))


@shown
def choices() -> Table:
    columns = {"mean time to rewrite": ("rewrite_s", seconds), "mean speed-up": ("speedup", times)}
    return table(choice_frame(), {"Setting": ("setting", str), **_counts("rules"), **columns})


def error_frame() -> Frame:
    frame = wide(read("accuracy.errors", dtype="float32"), "workload", "contender", "median")
    frame["ratio"] = frame["default"] / frame.numpy
    return frame


def derivative_frame() -> Frame:
    return wide(read("derivatives.times"), ["workload", "derivative"], "contender", "median_s")


@shown
def derivatives() -> Table:
    frame = derivative_frame()
    ratios = frame.div(frame["hand-written"], axis=0).assign(hand=frame["hand-written"])
    columns = {head: (head.replace("PyTensor", "pytensor"), times) for head in ("rulewright", "jax.jit", "PyTensor")}
    names: Columns = {"Workload": ("workload", str), "Derivative": ("derivative", str), "by hand": ("hand", seconds)}
    return table(ratios, {**names, **columns})


@shown
def pruning() -> Table:
    columns = {name.replace("_", " "): (name, times) for name in ("geometric_mean", "least", "most")}
    return table(read("pruning.speedups"), {"Setting": ("setting", str), **columns})


@shown
def rewriting() -> Table:
    columns = {"time": ("median_s", seconds), "nodes a second": ("nodes_per_s", figure)}
    return table(read("rewriting.speed"), {"Rewriter": ("contender", str), **_counts("nodes"), **columns})


@shown
def audit() -> Table:
    frame = read("audit.engines")
    kinds = [name for name in frame.columns if name not in ("engine", "version", "rules", "seconds")]
    return table(frame, {"Engine": ("engine", str), "Version": ("version", str), **_counts(*kinds)})


@shown
def audit_faults() -> Table:
    frame = read("audit.findings")
    frame = frame[frame.kind.isin(["wrong", "crash"])]
    columns: Columns = {
        "Kind": ("kind", str),
        "Program": ("program", code),
        "What happens": ("detail", lambda text: shorten(text, 110)),
    }
    return table(frame, {"Engine": ("engine", str), **columns})


@shown
def mined_gains() -> Table:
    columns = {"Cost": ("gain", code), "speed-up": ("speedup", times)}
    rules = read("mined_gains.rules").sort_values("speedup", ascending=False)
    evenly = np.linspace(0, len(rules) - 1, 7).round().astype(int)
    return table(rules.iloc[evenly], {"Rule": ("rule", code), **columns})


@shown
def exports() -> Table:
    frame = pd.concat([read("export_rules.counts"), read("export_rules.written")])
    totals = frame.drop(columns="ruleset").groupby("target", sort=False).sum(min_count=1)
    return table(totals, {"Target": ("target", code), **_counts(*totals.columns)})


@shown
def models() -> Table:
    frame = read("onnx_models.graphs").merge(
        read("onnx_models.times"), left_on=["model", "version"], right_on=["model", "contender"]
    )
    sizes = _counts("nodes", "nodes_after_fusion")
    return table(frame, {"Model": ("model", str), "": ("version", str), **sizes, "time": ("median_s", seconds)})


@shown
def guarded_goals() -> Table:
    names: Columns = {"Goals": ("file", str), "Miner": ("contender", str)}
    return table(read("guard_mining.derived"), {**names, **_counts("rules", "goals", "derived")})


@shown
def tensor_mining() -> Table:
    sizes = _counts("size", "terms", "rules", "guarded", "undecided")
    return table(read("tensor_mining.runs"), {"Spec": ("spec", code), **sizes, "time": ("seconds", seconds)})


@shown
def mining_speed() -> Table:
    timing = {
        "first release": ("release_s", seconds),
        "this version": ("now_s", seconds),
        "speed-up": ("speedup", times),
    }
    return table(read("mining_speed.tasks"), {"Task": ("task", str), **timing})


@shown
def conditioning() -> Table:
    frame = read("conditioning.errors").groupby(["dtype", "condition"]).ratio.agg(mean=geometric_mean, worst="max")
    names: Columns = {"Type": ("dtype", str), "Condition number": ("condition", "{:.0e}".format)}
    return table(frame, {**names, "mean": ("mean", times), "worst": ("worst", times)})


@shown
def frameworks() -> Table:
    medians = wide(read("frameworks.times"), ["workload", "framework"], "contender", "median_s")
    gains = wide((medians.alone / medians.rulewright).rename("gain").reset_index(), "workload", "framework", "gain")
    return table(gains, {"Workload": ("workload", workload), "jax.jit": ("jax", times), "Inductor": ("torch", times)})


@shown
def pdll() -> Table:
    frame = read("pdll.counts").set_index("ruleset")
    frame.loc["all"] = frame.sum()
    return table(frame, {"Ruleset": ("ruleset", code), **_counts(*frame.columns)})


def program_frame() -> Frame:
    """The 39 programs, each as written, optimised and as an expert would write it."""
    rows = pd.concat([read("inverses.times").assign(group="matrices"), read("everyday.times")])
    frame = wide(rows, ["group", "workload"], "contender", "median_s")
    return frame.assign(gain=frame.numpy / frame.rulewright, ratio=frame.rulewright / frame.expert)


@shown
def programs() -> Table:
    timing = {head: (head.lower(), seconds) for head in ("NumPy", "expert", "rulewright")}
    ratios = {"speed-up": ("gain", times), "over the expert's": ("ratio", times)}
    return table(program_frame(), {"Group": ("group", str), "Program": ("workload", code), **timing, **ratios})


@shown
def program_groups() -> Table:
    groups = program_frame().groupby("group", sort=False)
    frame = groups.agg(programs=("gain", "size"), gain=("gain", geometric_mean), ratio=("ratio", geometric_mean))
    ratios = {"speed-up": ("gain", times), "over the expert's": ("ratio", times)}
    return table(frame, {"Group": ("group", str), **_counts("programs"), **ratios})


@shown
def npbench() -> Table:
    groups = read("npbench.kernels").groupby(["at_first", "in_the_end"])
    frame = groups.agg(
        kernels=("gain", "size"), first=("first_call_s", "median"), gain=("gain", geometric_mean), least=("gain", "min")
    )
    how: Columns = {"At first": ("at_first", str), "Once compiling would pay": ("in_the_end", str)}
    gains = {"median first call": ("first", seconds), "mean speed-up": ("gain", times), "least": ("least", times)}
    return table(frame, {**how, **_counts("kernels"), **gains})


@shown
def framework_costs() -> Table:
    keys = ["framework", "workload"]
    frame = (
        read("frameworks.first_call")
        .set_index(keys)
        .join(wide(read("frameworks.times"), keys, "contender", "median_s"))
    )
    frame["extra"], frame["saved"] = frame.rulewright_s - frame.alone_s, frame.alone - frame.rulewright
    medians = frame.groupby("framework")[["alone_s", "extra", "saved"]].median()
    columns = {"first call alone": "alone_s", "more with rewriting": "extra", "saved in each call": "saved"}
    return table(medians, {"Framework": ("framework", str), **{head: (x, seconds) for head, x in columns.items()}})
