"""One layer of terms, sorted into classes by their values at the samples."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rulewright.ir.term import Term, literal
from rulewright_miner.engine.nodes import ID, Ints, Mask, Nodes, spread
from rulewright_miner.engine.trees import Tree
from rulewright_miner.jobs import Job
from rulewright_miner.scalar.bank import Bank, Terms
from rulewright_miner.scalar.evaluator import ALL, Evaluator
from rulewright_miner.scalar.samples import HEAD, Samples
from rulewright_miner.scalar.values import canonical, fingerprints, hash_rows, number
from rulewright_verify.exhaustive import Lanes, Values

# Fewer terms than this take less time to evaluate than to send to a worker.
_TASK_TERMS = 20_000
# A term that is undefined somewhere is looked up by its values at this many samples.
_KEY_SAMPLES = 3
# It is then compared with at most this many of the classes found.
_MOST_COMPARED = 24
# Pairs that are compared at every sample in one block, which bounds the memory.
_PAIRS_AT_ONCE = 2048


@dataclass(frozen=True)
class Layer:
    """`terms` has the best node of each class in `bank`, then the new nodes, most preferred first.

    `twin` is the first row with the same value or gap at every sample. `best` is the row that a rule should lead to:
    the twin, or a row that agrees with it wherever it is defined, and is defined at more samples.
    """

    bank: Bank
    size: int
    terms: Terms
    twin: Ints
    best: Ints

    @property
    def old(self) -> int:
        """How many rows are classes of the bank."""
        return len(self.bank.size)

    def tree(self, row: int) -> Tree:
        return self.bank.tree(int(self.terms.op[row]), self.terms.kids[row].tolist())

    def new_nodes(self) -> Nodes:
        """The new nodes, each in a class of its own whose number is its row."""
        rows = np.arange(self.old, len(self.best), dtype=ID)
        return Nodes(self.terms.op[self.old :], self.terms.kids[self.old :], rows)

    def part(self, rows: Ints) -> Layer:
        """The layer with only these new rows, which must make up whole classes."""
        kept = np.concatenate([np.arange(self.old), rows[rows >= self.old]])
        twin, best = (kept.searchsorted(each[kept]).astype(ID) for each in (self.twin, self.best))
        return Layer(self.bank, self.size, self.terms.take(kept), twin, best)

    def grown_bank(self) -> Bank:
        leads = self.best == np.arange(len(self.best))
        number = (leads.cumsum(dtype=ID) - 1)[self.best]
        nodes = self.new_nodes()._replace(owner=number[self.old :])
        smallest = ((self.best == self.twin) & (self.best >= self.old))[self.old :]
        classes = self.terms.take(slice(self.old, None)).take(leads[self.old :])
        return self.bank.with_classes(classes, self.size, nodes, nodes.take(smallest))


def next_layer(bank: Bank, size: int, samples: Samples, job: Job, name: str, terms: Terms | None = None) -> Layer:
    """Classify the terms of one size, or those given. `name` tells this attempt's checkpoints from others."""
    with job.working("enumerate"):
        terms = terms or bank.layer(size)
        terms = terms.take(np.lexsort((terms.cost, np.bitwise_count(terms.variables))))
    evaluator = bank.evaluator(samples)
    # Each worker evaluates the classes again, so a task has to be several times their number to be worth sending.
    height = max(_TASK_TERMS, 6 * len(bank.size))
    pieces = [(terms.op[at : at + height], terms.kids[at : at + height]) for at in range(0, len(terms.op), height)]
    hashes = np.concatenate([np.zeros(0, np.uint64), *job.map(f"fingerprint {name}", evaluator.fingerprints, pieces)])
    with job.working("classify"):
        return _classify(bank, size, terms, hashes, evaluator, job)


def _classify(bank: Bank, size: int, terms: Terms, hashes: Values, evaluator: Evaluator, job: Job) -> Layer:
    known = evaluator.fingerprints((bank.classes.op, bank.classes.kids))
    known[0] = 0
    # Arithmetic on the spec's constants is followed for one step, and only to literals. The rest is folding.
    kept = terms.variables != 0
    founders = np.flatnonzero(kept | (size == 1))
    founders = np.sort(founders[np.unique(hashes[founders], return_index=True)[1]])
    found = _constants(terms.take(founders[~np.isin(hashes[founders], known)]), evaluator)
    leaves = [leaf for leaf, fingerprint in found.items() if fingerprint not in known]
    bank = bank.with_leaves(leaves, size)
    known = np.concatenate([known, np.array([found[leaf] for leaf in leaves], np.uint64)])
    if size == 1 or not bank.spec.constants:
        kept[~kept] = np.isin(hashes[~kept], known)
    terms, hashes = bank.classes.then(terms.take(kept)), np.concatenate([known, hashes[kept]])
    job.check()
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    twin = first[inverse].astype(ID)
    twin[: len(known)] = np.arange(len(known))
    if bank.is_total:
        return Layer(bank, size, terms, twin, twin)
    best = _widened(terms, np.flatnonzero(twin == np.arange(len(twin)))[1:], len(known), evaluator, job)[twin]
    kept = best > 0
    kept[0] = True
    row = kept.cumsum(dtype=ID) - 1
    return Layer(bank, size, terms.take(kept), row[twin[kept]], row[best[kept]])


def _constants(terms: Terms, evaluator: Evaluator) -> dict[Term, np.uint64]:
    """The literals that some of the terms equal wherever they are defined, each with its fingerprint."""
    found: dict[Term, np.uint64] = {}
    # A first pass at a few samples leaves few terms to evaluate at all of them.
    for columns in (slice(HEAD // 4), ALL):
        constant = np.zeros(len(terms.op), bool)
        for rows, sort, lanes in evaluator.blocks(terms.op, terms.kids, columns):
            values, defined = canonical(lanes.values, sort), _defined(lanes)
            first = np.arange(len(rows)), defined.argmax(axis=1)
            agrees = ((values == values[first][:, None]) | ~defined).all(axis=1)
            constant[rows] = agrees & (defined[:, :HEAD].sum(axis=1) >= (_KEY_SAMPLES if columns is ALL else 0))
            for value in np.unique(lanes.values[first][constant[rows]]) if columns is ALL else ():
                if (exact := number(value, sort)) is not None:
                    found[literal(exact, sort)] = fingerprints(Lanes(np.full((1, evaluator.lanes), value)), sort)[0]
        terms = terms.take(constant)
    return found


def _defined(lanes: Lanes) -> Mask:
    return np.ones(lanes.values.shape, bool) if lanes.defined is None else lanes.defined


def _widened(terms: Terms, leaders: Ints, old: int, evaluator: Evaluator, job: Job) -> Ints:
    """For each leader, the first that extends it, or itself. A new one that is hardly ever defined gets 0."""
    best = np.arange(len(terms.op), dtype=ID)
    values, defined = evaluator.rows(terms.op[leaders], terms.kids[leaders], slice(HEAD))
    enough = defined.sum(axis=1) >= min(_KEY_SAMPLES, 1 + evaluator.lanes // HEAD)
    best[leaders[~enough & (leaders >= old)]] = 0
    narrow, wide = _likely_pairs(values, defined, np.flatnonzero(enough & (leaders >= old)), job)
    narrow, wide = leaders[narrow], leaders[wide]
    extends = np.zeros(len(narrow), bool)
    for start in range(0, len(narrow), _PAIRS_AT_ONCE):
        job.check()
        block = slice(start, start + _PAIRS_AT_ONCE)
        (small, inside), (large, outside) = (evaluator.rows(*terms.take(rows[block])[:2]) for rows in (narrow, wide))
        extends[block] = (~inside | (outside & (small == large))).all(axis=1) & (inside != outside).any(axis=1)
    extends &= terms.variables[wide] & ~terms.variables[narrow] == 0
    chosen = np.full(len(best), len(best))
    np.minimum.at(chosen, narrow[extends], wide[extends])
    best = np.where(chosen < len(best), chosen, best).astype(ID)
    while (best != best[best]).any():
        best = best[best]
    return best


def _likely_pairs(values: Values, defined: Mask, queries: Ints, job: Job) -> tuple[Ints, Ints]:
    """Pairs of rows where the second agrees with the first, a query, at each of these samples that defines it."""
    narrow, wide = [np.zeros(0, np.intp)], [np.zeros(0, np.intp)]
    columns = np.argsort(~defined[queries], axis=1, kind="stable")[:, :_KEY_SAMPLES]
    choices, choice = np.unique(columns, axis=0, return_inverse=True)
    by_sample = np.ascontiguousarray(values.T)
    for at, key_columns in enumerate(choices):
        job.check()
        asking = queries[choice.ravel() == at]
        key_columns = key_columns[defined[asking][:, key_columns].all(axis=0)]
        near = np.flatnonzero(np.isin(by_sample[key_columns[0]], by_sample[key_columns[0], asking]))
        keys = hash_rows(values[near][:, key_columns])
        order = np.argsort(keys, kind="stable")
        wanted = hash_rows(values[asking][:, key_columns])
        start, stop = keys[order].searchsorted(wanted), keys[order].searchsorted(wanted, "right")
        which, found = spread(start, np.minimum(stop - start, _MOST_COMPARED))
        first, second = asking[which], near[order[found]]
        first, second = first[first != second], second[first != second]
        agrees = (~defined[first] | (defined[second] & (values[first] == values[second]))).all(axis=1)
        narrow.append(first[agrees])
        wide.append(second[agrees])
    return np.concatenate(narrow), np.concatenate(wide)
