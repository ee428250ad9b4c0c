"""The charts of the README and the paper."""

from __future__ import annotations

from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from experiments.report.data import read, times, wide
from experiments.report.tables import choice_frame, expression_frame

# Okabe and Ito's colours, which most kinds of colour blindness leave distinct.
_COLOURS = {"rulewright": "#0072B2", "jax.jit": "#E69F00", "PyTensor": "#009E73", "by hand": "#999999"}
_STYLE = {
    "font.size": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.hashsalt": "rulewright",
}


def _speedups(canvas: Any) -> None:
    frame = expression_frame()
    axis = canvas.subplots()
    names = [name for name in ("jax.jit", "PyTensor", "by hand", "rulewright") if name in frame]
    for slot, name in enumerate(names):
        gains = frame.numpy / frame[name]
        spots = [at + (slot - (len(names) - 1) / 2) * 0.21 for at in range(len(frame))]
        bars = axis.bar(spots, gains - 1, 0.2, bottom=1, color=_COLOURS[name], label=name)
        if name == "rulewright":
            axis.bar_label(bars, list(map(times, gains)), padding=4)
    axis.axhline(1, color="black", linewidth=0.6)
    axis.set(yscale="log", ylabel=f"speed-up over NumPy at n = {read('expressions.times').n.max()}")
    axis.yaxis.set_major_formatter("{x:g}\u00d7")
    axis.set_xticks(range(len(frame)), frame.index, family="monospace", fontsize=7.5)
    canvas.legend(loc="outside upper center", ncols=len(names))


def _payoff(canvas: Any) -> None:
    frame = read("payoff.break_even")
    axes = canvas.subplots(1, frame.n.nunique(), sharex=True, sharey=True)
    for axis, (n, rows) in zip(axes, frame.groupby("n"), strict=True):
        for name, own in rows.groupby("contender"):
            axis.loglog(own.compile_s * 1e3, own.speedup, "o", markersize=3, color=_COLOURS[name], label=name)
        axis.axhline(1, color="black", linewidth=0.6)
        axis.set(title=f"n = {n}", xlabel="compile time (ms)")
    axes[0].set_ylabel("speed-up over NumPy")
    canvas.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)


def _choices_and_model(canvas: Any) -> None:
    left, right = canvas.subplots(1, 2)
    for name, row in choice_frame().iterrows():
        marker = "s" if "%" in name else "o"
        left.semilogx(row.rewrite_s * 1e3, row.speedup, marker, markersize=5, label=name)
    left.set(xlabel="mean time to rewrite (ms)", ylabel="mean speed-up over NumPy")
    left.xaxis.set_major_formatter("{x:g}")
    left.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    left.xaxis.set_minor_formatter("")
    canvas.legend(loc="outside left center", fontsize=7.5, handletextpad=0)
    model = read("payoff.model")
    right.loglog(model.predicted_s, model.measured_s, "o", markersize=2.5, color=_COLOURS["rulewright"], alpha=0.6)
    ends = [model.measured_s.min(), model.measured_s.max()]
    right.plot(ends, ends, color="black", linewidth=0.6)
    right.set(xlabel="predicted time of a call (s)", ylabel="measured time (s)")


def _growth(canvas: Any) -> None:
    frame = read("pruning.growth")
    axes = canvas.subplots(1, frame.formula.nunique(), sharey=True)
    for axis, (name, rows) in zip(axes, frame.groupby("formula", sort=False), strict=True):
        for (stage, sizes), style in zip(
            wide(rows, "order", "stage", "operators").items(), cycle("o^s.v"), strict=False
        ):
            # A derivative that is a constant has no operators, which a logarithmic axis cannot show.
            axis.semilogy(sizes.clip(lower=1), marker=style, markersize=3, linewidth=1, label=stage)
        axis.set(title=name, xlabel="order", xticks=[2, 4, 6, 8])
    axes[0].set_ylabel("operators")
    canvas.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=frame.stage.nunique())


FIGURES: dict[str, tuple[Callable[[Any], None], float]] = {
    "speedups": (_speedups, 2.6),
    "payoff": (_payoff, 2.3),
    "choices": (_choices_and_model, 2.3),
    "growth": (_growth, 2.2),
}


def draw(name: str, path: Path) -> None:
    paint, height = FIGURES[name]
    with matplotlib.rc_context(_STYLE):
        canvas = Figure(figsize=(6.8, height), layout="constrained")
        paint(canvas)
        path.parent.mkdir(parents=True, exist_ok=True)
        canvas.savefig(path, metadata={"Date": None, "Creator": None})
