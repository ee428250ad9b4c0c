"""Renaming the variables turns a class into another, which the same rules explain. One of them is enough to look at."""

from __future__ import annotations

import numpy as np

from rulewright_miner.engine.nodes import ID, Lookup, Mask, joined, keys
from rulewright_miner.scalar.layer import Layer
from rulewright_miner.scalar.samples import renamings


def are_first(layer: Layer) -> Mask:
    """For each row, whether no renaming makes an earlier class of its own."""
    bank, terms = layer.bank, layer.terms
    leaves, lookup = bank.spec.variables, Lookup(joined(bank.nodes, layer.new_nodes()))
    rows = np.flatnonzero(layer.best == np.arange(len(layer.best)))
    sizes = np.concatenate([bank.size, np.full(len(terms.op) - layer.old, layer.size)])[rows]
    has_operands = np.array([bool(params) for params in bank.language.params])[terms.op[rows]]
    levels = [rows[has_operands & (sizes == size)] for size in range(1, layer.size + 1)]
    first = np.ones(len(layer.best), bool)
    for order in renamings(leaves)[1:]:
        # The variables are the first classes after the anchor. A node that was left out has the image 0.
        image = np.arange(len(layer.best), dtype=ID)
        image[1 : 1 + len(leaves)] = np.add(order, 1)
        for level in levels:
            image[level] = layer.best[lookup.find(keys(terms.op[level], image[terms.kids[level]]))]
        first[rows] &= (image[rows] >= rows) | (image[rows] == 0)
    return np.asarray(first[layer.best])
