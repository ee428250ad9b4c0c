# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Compile time against run time
#
# Rewriting costs time once and saves some on every call. This notebook measures that for one function, and then reads
# the committed results of `python -m experiments payoff choices rule_worth`.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import rulewright as rw


def newton_step(X, p, g):
    return np.linalg.solve(X.T @ np.diag(p * (1 - p)) @ X, g)


rng = np.random.default_rng(0)
rows = []
for n in (30, 100, 300):
    args = rng.normal(size=(n, 10)), rng.uniform(0.1, 0.9, n), rng.normal(size=10)
    timing = rw.explain(newton_step, *args, measure=True).timing
    rows.append({"n": n, **vars(timing), "calls to break even": timing.break_even})
pd.DataFrame(rows).set_index("n")

# %% [markdown]
# ## When compiling has paid for itself
#
# For each size: how many workloads ever repay compiling, and the median number of calls among those that do.

# %%
payoff = pd.read_csv("../results/payoff.break_even.csv")
repaid = payoff[np.isfinite(payoff.calls)].groupby(["n", "contender"]).calls.agg(["count", "median"])
repaid.unstack()

# %%
figure, axis = plt.subplots(layout="constrained")
for contender, part in payoff[payoff.n == payoff.n.max()].groupby("contender"):
    axis.loglog(part.compile_s * 1e3, part.speedup, "o", label=contender)
axis.axhline(1, color="grey", linewidth=0.5)
axis.set(xlabel="time to compile (ms)", ylabel="speed-up over NumPy", title=f"n = {payoff.n.max()}")
axis.legend()

# %% [markdown]
# ## More search, more rules
#
# Each point is a choice of rules and strategy, averaged over the workloads.

# %%
choices = pd.read_csv("../results/choices.settings.csv")
summary = choices.groupby("setting", sort=False).agg(
    rules=("rules", "first"),
    rewrite_ms=("rewrite_s", lambda seconds: seconds.mean() * 1e3),
    speedup=("speedup", lambda each: np.exp(np.log(each).mean())),
)
axis = summary.plot.scatter("rewrite_ms", "speedup", logx=True, figsize=(8, 5))
axis.set(xlabel="mean time to rewrite (ms)", ylabel="mean speed-up over NumPy", xlim=(1, 100))
axis.margins(y=0.1)
for name, row in summary.iterrows():
    axis.annotate(name, (row.rewrite_ms, row.speedup), xytext=(4, 4), textcoords="offset points", fontsize=8)
summary

# %% [markdown]
# ## Which rules earn their matching time
#
# `estimated_saving_s` is what the cost model says a call of every workload would lose if the rule were switched off.

# %%
worth = pd.read_csv("../results/rule_worth.rules.csv").set_index("rule")
print(f"{(worth.fired > 0).sum()} of {len(worth)} rules fired")
worth.sort_values("estimated_saving_s", ascending=False).head(10)

# %% [markdown]
# ## Does the cost model predict?

# %%
model = pd.read_csv("../results/payoff.model.csv")
axis = model.plot.scatter("predicted_s", "measured_s", loglog=True, alpha=0.6)
ends = [model.measured_s.min(), model.measured_s.max()]
axis.plot(ends, ends, color="grey", linewidth=0.5)
axis.set(xlabel="predicted time of a call (s)", ylabel="measured time (s)")
(model.measured_s / model.predicted_s).describe()
