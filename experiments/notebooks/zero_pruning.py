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
# # Zero-pruning
#
# The chain rule fills a derivative with zeros, ones and repeats. This notebook shows what they cost, first on one small
# example and then in the benchmark's results.

# %%
import timeit

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import rulewright as rw


def loss(U, V, X):
    return np.sum((X - U @ V.T) ** 2)


rng = np.random.default_rng(0)
U, V, X, D = (rng.normal(size=shape) for shape in [(200, 8), (200, 8), (200, 200), (200, 8)])

# %% [markdown]
# ## One Hessian-vector product, four ways
#
# By hand it is `2 * D @ (V.T @ V)`, which never touches `X`. Each setting below adds one technique to the last.

# %%
settings = {
    "textbook": {"prune": False, "share": False, "rewrite": False},
    "+ sharing": {"prune": False, "rewrite": False},
    "+ pruning": {"rewrite": False},
    "+ rewriting": {},
}
rows = []
for name, switches in settings.items():
    product = rw.hvp(loss, **switches)
    assert np.allclose(product(U, V, X, D), 2 * D @ (V.T @ V))
    best = min(timeit.repeat(lambda product=product: product(U, V, X, D), number=3, repeat=3)) / 3
    rows.append({"setting": name, "lines": rw.explain(product, U, V, X, D).code.count("\n"), "ms": best * 1e3})
pd.DataFrame(rows).set_index("setting")

# %% [markdown]
# Pruning removes the branches whose tangent is zero. Only rewriting can reorder the product that is left.

# %%
print(rw.explain(rw.hvp(loss, rewrite=False), U, V, X, D).code)
print(rw.explain(rw.hvp(loss), U, V, X, D).code)

# %% [markdown]
# ## Growth with the order of the derivative
#
# These are the committed results of `python -m experiments pruning`.

# %%
growth = pd.read_csv("../results/pruning.growth.csv")
formulas = growth.formula.unique()
figure, axes = plt.subplots(1, len(formulas), figsize=(4 * len(formulas), 3), sharey=True, layout="constrained")
for axis, formula in zip(axes, formulas, strict=True):
    sizes = growth[growth.formula == formula].pivot(index="order", columns="stage", values="operators")
    sizes[["tree", "shared", "pruned", "rewritten"]].plot(ax=axis, logy=True, marker=".", title=formula)
axes[0].set_ylabel("operators")

# %% [markdown]
# ## Each technique alone, and each left out
#
# The speed-up over the textbook derivative, as a geometric mean over the benchmark's derivatives.

# %%
speedups = pd.read_csv("../results/pruning.speedups.csv").set_index("setting")
speedups.geometric_mean.plot.barh(xlabel="speed-up over the textbook derivative", ylabel="")
speedups
