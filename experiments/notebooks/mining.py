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
# # Mining
#
# The miner enumerates expressions, groups those that agree, and keeps a few proved rules from which the rest follow.

# %%
import tempfile
from pathlib import Path

import pandas as pd

from rulewright_miner import mine

print(mine("bool", 2).ruleset)

# %% [markdown]
# ## Terms grow quickly, and rules slowly

# %%
rows = []
for preset, size in [("bool", 1), ("bool", 2), ("bool", 3), ("bv4", 1), ("bv4", 2)]:
    mined = mine(preset, size)
    rows.append({"task": f"{preset} {size}", "terms": mined.terms, "rules": len(mined.ruleset.rules)})
pd.DataFrame(rows).set_index("task").plot.bar(logy=True, rot=0)

# %% [markdown]
# ## Your own operators
#
# A spec may define operators. These two saturate, where plain bytes would wrap.

# %%
spec = Path(tempfile.mkdtemp()) / "saturating.toml"
spec.write_text("""
domain = "uint8"
variables = ["a[]", "b[]"]
constants = [0, 255]
definitions = ["def adds(a, b) = a + minimum(b, ~a)", "def subs(a, b) = a - minimum(a, b)"]
operators = ["adds", "subs"]
""")
print(mine(spec, 2).ruleset)

# %% [markdown]
# ## Beside cvc5
#
# These are the committed results of `python -m experiments mining`: CPU seconds on one core, proofs included. Where
# cvc5 did not finish, its time is the limit that it was given; where it has no bar, it was not run.

# %%
tasks = pd.read_csv("../results/mining.tasks.csv")
tasks["task"] = tasks.preset + " " + tasks["size"].astype(str)
tasks.pivot(index="task", columns="contender", values="median_s").plot.bar(logy=True, rot=0, ylabel="CPU seconds")
tasks.pivot(index="task", columns="contender", values=["rules", "finished"])

# %% [markdown]
# ## Where the time goes

# %%
stages = pd.read_csv("../results/mining.stages.csv")
stages["task"] = stages.preset + " " + stages["size"].astype(str)
spent = stages.pivot(index="task", columns="stage", values="cpu_s")
spent.div(spent.sum(axis=1), axis=0).plot.barh(stacked=True, xlabel="share of CPU time").legend(bbox_to_anchor=(1, 1))
