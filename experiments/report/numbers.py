"""The single figures that the README, the results page and the paper quote."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from experiments.harness import geometric_mean
from experiments.report.data import (
    SKIPPED,
    Frame,
    count,
    figure,
    megabytes,
    read,
    read_optional,
    seconds,
    target,
    times,
    wide,
)
from experiments.report.tables import (
    choice_frame,
    derivative_frame,
    error_frame,
    expression_frame,
    mining_frame,
    program_frame,
)


def numbers() -> dict[str, str]:
    """A figure that rests on something that was skipped is left out."""
    found: dict[str, str] = {}
    groups = (_machine, _verifying, _soundness, _imported, _mining, _large, _arrays, _large_arrays)
    for group in (*groups, *_OUTSIDE, _peers_derived, _optimising, _rewriting, _paying, _choosing, _deriving):
        with suppress(*SKIPPED):
            found |= group()
    return found


def _machine() -> dict[str, str]:
    facts = dict(read("environment", benchmark="expressions")[["key", "value"]].values)
    libraries = ("python", "numpy", "scipy", "z3-solver", "cvc5", "jax", "pytensor", "onnxruntime", "onnxscript")
    targets = read("targets")
    return {
        "machine": f"{facts['system']} ({facts['processor']}, {facts['memory_gib']} GiB)",
        "versions": ", ".join(f"{name} {facts[name]}" for name in libraries if name in facts),
        "targets_met": f"{targets.met.eq(True).sum()} of {len(targets)}",
    }


def _verifying() -> dict[str, str]:
    files, rules, repairs = (read(f"verification.{name}") for name in ("files", "rules", "repairs"))
    true, false = (files[files.file.str.endswith(suffix)] for suffix in ("-hold", "-fail"))
    xla = files.set_index("file").loc["xla-hold"]
    return {
        "true_proved": f"{true.proved.sum()} of {true.rules.sum()}",
        "false_refuted": f"{false.refuted.sum()} of {false.rules.sum()}",
        "xla_proved": f"{count(xla.proved)} of {count(xla.rules)}",
        "median_proof": seconds(rules[rules.status == "proved"].seconds.median()),
        "repaired": f"{repairs.guard.notna().sum()} of {len(repairs)}",
    }


def _soundness() -> dict[str, str]:
    return {
        "mutants": count(target("soundness", "false mutants", exactly=True)),
        "value_mutants": f"{target('soundness', 'value alone'):.0f}%",
        "false_proofs": count(target("soundness", "false proofs")),
        "lost_mutants": count(len(read_optional("soundness.lost"))),
        "false_bounds": count(target("soundness", "within their bound")),
    }


def _imported() -> dict[str, str]:
    imported = read("imported_rules.files")
    return {
        "imported_proved": f"{imported.proved.sum():,} of {imported.directions.sum():,}",
        "imported_refuted": count(imported.refuted.sum()),
    }


def _mining() -> dict[str, str]:
    return {"cvc5_speedup": times(geometric_mean(mining_frame().speedup.dropna()))}


def _large() -> dict[str, str]:
    large = read("mining_large.runs").iloc[0]
    return {
        "large_terms": count(large.terms),
        "large_rules": count(large.rules),
        "large_time": seconds(large.cpu_s),
        "large_memory": megabytes(large.peak_bytes),
        "large_bound": times(large.speed_up_bound_100_workers),
    }


def _arrays() -> dict[str, str]:
    rows = read("array_mining.derived").itertuples()
    return {f"{row.source}_derived": f"{row.derived} of {row.goals}" for row in rows}


def _large_arrays() -> dict[str, str]:
    run = read("array_mining_large.runs").iloc[0]
    memory = megabytes(1e9 * target("array_mining_large", "peak memory"))
    return {"linalg_terms": count(run.terms), "linalg_time": seconds(run.seconds), "linalg_memory": memory}


def _peers_derived() -> dict[str, str]:
    files = read("derivability.files")
    return {"peers_derived": f"{files.derived.sum():,} of {files.rules.sum():,}"}


def _optimising() -> dict[str, str]:
    frame, gain = expression_frame(), read("algorithms.gain").iloc[-1]
    # The last expression has no asymptotic gain, and is left out of the range.
    ours, theirs = ((frame.numpy / frame[name]).iloc[:-1] for name in ("rulewright", "jax.jit"))
    sparse = read("sparse_loss.memory").iloc[0]
    return {
        "expression_n": count(read("expressions.times").n.max()),
        "expression_gain": f"{times(ours.min())} to {times(ours.max())}",
        "expression_jax": f"{times(theirs.min())} to {times(theirs.max())}",
        "algorithm_count": count(read("algorithms.times").workload.nunique()),
        "algorithm_n": count(gain.n),
        "algorithm_gain": times(gain.geometric_mean),
        "algorithm_range": f"{times(gain.least)} to {times(gain.most)}",
        "compile_time": seconds(read("algorithms.compile").seconds.median()),
        "sparse_n": count(sparse.n),
        "sparse_nnz": count(sparse.nnz),
        "sparse_memory": megabytes(sparse.process_peak_bytes),
        "sparse_time": seconds(read("sparse_loss.times", contender="rulewright").median_s.iloc[0]),
    }


def _rewriting() -> dict[str, str]:
    targets = read("targets", benchmark="rewriting")
    race = targets[targets.figure.str.contains("onnxscript")].dropna(subset="measured").iloc[0]
    rate = figure(target("rewriting", "nodes a second"), 2)
    return {"rewriter_rate": rate, "rewriter_ratio": times(race.measured), "rewriter_aim": times(race.target)}


def _paying() -> dict[str, str]:
    rows, model, stages = (read(f"payoff.{name}") for name in ("break_even", "model", "stages"))
    found = {
        "workloads": count(rows.workload.nunique()),
        "small_n": count(rows.n.min()),
        "large_n": count(rows.n.max()),
    }
    for size, n in (("small", rows.n.min()), ("large", rows.n.max())):
        for who, contender in (("ours", "rulewright"), ("jax", "jax.jit")):
            calls = rows[(rows.n == n) & (rows.contender == contender)].calls
            repaid = calls[np.isfinite(calls)]
            found[f"{who}_{size}_repaid"] = count(len(repaid))
            found[f"{who}_{size}_calls"] = count(repaid.median() if len(repaid) else np.inf)
    off = np.exp(np.abs(np.log(model.measured_s / model.predicted_s)))
    spent = stages[["trace_s", "rewrite_s", "generate_s"]].sum()
    return found | {
        "model_median": times(off.median()),
        "model_within_2": f"{(off <= 2).mean():.0%}",
        "rewrite_share": f"{spent.rewrite_s / spent.sum():.0%}",
    }


def _choosing() -> dict[str, str]:
    choices, worth, errors = choice_frame(), read("rule_worth.rules"), error_frame().ratio
    found = {}
    for key, setting in (("greedy", "greedy"), ("default", "default"), ("mined", "mined"), ("all", "everything")):
        found[f"{key}_gain"] = times(choices.speedup[setting])
        found[f"{key}_time"] = seconds(choices.rewrite_s[setting])
    return found | {
        "engines_gain": times(choices.speedup["engines"]),
        "no_rules_gain": times(choices.speedup["no rules"]),
        "choices_n": count(read("choices.settings").n.max()),
        "rules_fired": f"{(worth.fired > 0).sum()} of {len(worth)}",
        "idle_matching": seconds(
            worth[worth.fired == 0].matching_s.sum() / read("choices.settings").workload.nunique()
        ),
        "error_range": f"{times(errors.min())} to {times(errors.max())}",
        "error_mean": times(geometric_mean(errors)),
    }


def _deriving() -> dict[str, str]:
    frame, speedups = derivative_frame(), read("pruning.speedups").set_index("setting").geometric_mean
    products = frame.drop("hessian", level="derivative")
    hvp = frame.loc["dense factorisation", "hvp"]
    growth = read("pruning.growth")
    sizes = wide(growth[growth.order == growth.order.max()], "formula", "stage", "operators").loc["tanh"]
    return {
        "derivative_ratio": times(geometric_mean(products.rulewright / products["hand-written"])),
        "derivative_jax": times(geometric_mean(products["jax.jit"] / products["hand-written"])),
        "hvp_speedup": times(hvp["jax.jit"] / hvp.rulewright),
        **{name.replace(" ", "_"): times(value) for name, value in speedups.items()},
        **{f"tanh_{stage}": count(size) for stage, size in sizes.items()},
    }


def _outside_rules() -> dict[str, str]:
    tensorright = read("verification.files", file="tensorright").iloc[0]
    taso, halide = read("imported_rules.files", file="taso/equations").iloc[0], read("halide_source.files").sum()
    return {
        "tensorright_proved": f"{tensorright.proved} of {tensorright.rules}",
        "taso_proved": f"{taso.proved} of {taso.directions}",
        "halide_proved": f"{halide.proved:,} of {halide.scalar:,}",
        "halide_refuted": count(halide.refuted),
    }


def _exports() -> dict[str, str]:
    def passed(frame: Frame) -> str:
        totals = frame.groupby("target").sum(numeric_only=True)
        shares = totals.passed / (totals.directed - totals.lacking_operator)
        return f"{shares.min():.0%} to {shares.max():.0%}"

    counts, targets = read("export_rules.counts"), read("targets", benchmark="export_rules")
    return {
        "exports_passed": passed(counts),
        "exports_without_halide": passed(counts[counts.ruleset != "halide"]),
        "exports_wrong": count(targets[targets.figure.str.contains("change a result")].measured.sum()),
    }


def _outside_goals() -> dict[str, str]:
    totals = read("guard_mining.derived").groupby("contender").agg({"derived": "sum", "goals": "sum", "rules": "first"})
    found: dict[str, str] = {}
    for name, row in totals.iterrows():
        found |= {f"{name.lower()}_goals": f"{row.derived} of {row.goals}", f"{name.lower()}_rules": count(row.rules)}
    return found | {"taso_mined": f"{target('tensor_mining', 'TASO'):.0f}%"}


def _outside_programs() -> dict[str, str]:
    linnea, programs = read("inverses.gain", source="linnea").iloc[-1], program_frame()
    return {
        "linnea_gain": times(linnea.geometric_mean),
        "linnea_n": count(linnea.n),
        "programs_gain": times(geometric_mean(programs.gain)),
        "programs_ratio": times(geometric_mean(programs.ratio)),
        "sizes_ratio": times(target("everyday", "rw.optimize")),
        "sizes_grad_ratio": times(target("everyday", "rw.grad")),
    }


def _npbench() -> dict[str, str]:
    kernels = read("npbench.kernels")
    return {
        "npbench_gain": times(geometric_mean(kernels.gain_at_first)),
        "npbench_at_first": f"{kernels.at_first.ne('as written').sum()} of {len(kernels)}",
    }


def _frameworks() -> dict[str, str]:
    return {f"{name}_gain": times(target("frameworks", f"under {name}, geometric")) for name in ("jax", "torch")}


def _text_campaign() -> dict[str, str]:
    false, proved = (count(target("text_campaign", words)) for words in ("distinct false rules", "false proofs"))
    return {"false_texts": false, "false_text_proofs": proved}


_OUTSIDE = (_exports, _outside_rules, _outside_goals, _outside_programs, _npbench, _frameworks, _text_campaign)
