"""How many terms a search will enumerate, and the memory that they take."""

from __future__ import annotations

import math
from itertools import product

from rulewright_miner.scalar.bank import Bank
from rulewright_miner.scalar.samples import HEAD, Samples
from rulewright_verify.exhaustive import value_count

# The share of a layer's terms that compute something new, roughly as the presets show.
_NEW = 0.5
# A first layer of up to this many terms is evaluated, to measure that share.
_TRIAL_TERMS = 20_000
# A term with its share of the tables that classify and explain it.
_TERM_BYTES = 200
# What the interpreter and the solver take before any term is made.
_PROCESS_BYTES = 100e6


def layer_bytes(bank: Bank, terms: float, classes: float, samples: Samples) -> int:
    """The memory for one layer, built on this many classes."""
    per_term: float = _TERM_BYTES
    per_class = max(values.nbytes for values in samples)
    if not bank.is_total:
        # Each new term is compared with others at the first samples, and each class records where it is defined.
        per_term += _NEW * 20 * HEAD
        per_class += len(samples[0])
    return int(terms * per_term + classes * per_class)


def _share_of_new(bank: Bank, samples: Samples) -> float:
    """How many of the first layer's terms compute something new. Later layers are much the same."""
    if not 0 < bank.count(1) <= _TRIAL_TERMS:
        return _NEW
    evaluator, terms = bank.evaluator(samples), bank.layer(1)
    hashes = [
        evaluator.fingerprints(each[:2])
        for each in (terms.take(terms.variables != 0), bank.classes.take(slice(1, None)))
    ]
    return len({*hashes[0].tolist()} - {*hashes[1].tolist()}) / len(terms.op)


def estimate(bank: Bank, size: int, samples: Samples) -> tuple[float, float]:
    """The terms of every size up to `size` on a bank of leaves, and the most bytes in use at once."""
    spec, new = bank.spec, _share_of_new(bank, samples)
    inputs = math.prod(value_count(variable.dtype) for variable in spec.variables)
    functions = float(value_count(spec.domain)) ** inputs if inputs <= 16 and bank.is_total else math.inf
    classes = [float(len(spec.variables) + len(spec.constants))]
    total = most = 0.0
    for layer in range(size):
        terms = sum(
            math.prod(classes[each] for each in sizes)
            for operator in spec.operators
            for sizes in product(range(layer + 1), repeat=operator.arity)
            if sum(sizes) == layer
        )
        total, most = total + terms, max(most, layer_bytes(bank, terms, sum(classes), samples))
        classes.append(max(0.0, min(new * terms, functions - sum(classes))))
    return total, _PROCESS_BYTES + most
