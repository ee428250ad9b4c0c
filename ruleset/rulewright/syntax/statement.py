"""One statement: some expressions, and the clauses that they share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rulewright import limits
from rulewright.errors import Place, RulewrightError
from rulewright.ir import sizes
from rulewright.ir.dtypes import REAL, WEAK, DType
from rulewright.ir.term import Term
from rulewright.syntax.clauses import Declaration, Names, classify, read_declarations, read_dtype, used_names
from rulewright.syntax.definitions import Definitions
from rulewright.syntax.elaborate import Elaborator
from rulewright.syntax.ranks import usual_ranks
from rulewright.syntax.tokens import Token
from rulewright.syntax.tree import Node
from rulewright.syntax.weak import settle


@dataclass(frozen=True)
class Statement:
    """Typed expressions.

    `assumed` has the names whose rank, type or kind was not declared, each with its kind: array, size or index.
    """

    sides: tuple[Term, ...]
    guard: Term | None
    domain: DType
    assumed: Mapping[str, str]


def read_statement(
    sides: Sequence[tuple[Sequence[Token], Place]],
    clauses: dict[str, Sequence[Token]],
    definitions: Definitions,
    domain: DType = REAL,
) -> Statement:
    """Type each side (its tokens, and the place to blame if there are none) under the clauses."""
    domain = read_dtype(clauses["in"]) if "in" in clauses else domain
    trees = [definitions.parse(tokens, place) for tokens, place in sides]
    guard = definitions.parse(clauses["if"], clauses["if"][0].place) if "if" in clauses else None
    every = [*trees, guard] if guard else trees
    used = used_names(every)
    try:
        names = read_declarations(clauses.get("for", ()), used)
    except RulewrightError as error:
        raise error.at(trees[0].place) from None
    classify(names, every, domain)
    if any(name not in names.sizes and names.arrays.get(name, Declaration()).shape is None for name in used):
        draft = _terms(Elaborator(names, domain, definitions, draft=True), trees, guard)
        _assume_ranks(names, usual_ranks(draft[0], draft[1:]), used, trees[0].place)
    terms = _terms(Elaborator(names, domain, definitions), trees, guard)
    assumed = {name: names.sizes[name].op if name in names.sizes else "array" for name in sorted(names.assumed)}
    return Statement(tuple(terms[: len(trees)]), terms[-1] if guard else None, domain, assumed)


def _terms(elaborator: Elaborator, trees: list[Node], guard: Node | None) -> list[Term]:
    loose = [elaborator.expression(tree) for tree in trees]
    choices = [*(term.dtype for term in loose if term.dtype is not WEAK), elaborator.domain]
    terms = []
    for term, tree in zip(loose, trees, strict=True):
        try:
            terms.append(settle(term, *choices, elaborator.domain.counting))
        except RulewrightError as error:
            raise error.at(tree.place) from None
    return [*terms, elaborator.guard(guard)] if guard else terms


def _assume_ranks(names: Names, ranks: dict[Term, int], used: set[str], place: Place) -> None:
    taken = {*used, *names.sizes, *names.arrays, *(dim.name for dim in names.dims())}
    for leaf, rank in ranks.items():
        declared = names.arrays.get(leaf.name, Declaration())
        if declared.shape is None:
            if rank > limits.RANK:
                raise RulewrightError(f"the rank is over {limits.RANK} for `{leaf.name}`", "use a lower axis", place)
            stem = f"{leaf.name}_"
            while any(f"{stem}{axis}" in taken for axis in range(rank)):
                stem += "_"
            taken.update(f"{stem}{axis}" for axis in range(rank))
            names.arrays[leaf.name] = replace(declared, shape=tuple(sizes.size(f"{stem}{a}") for a in range(rank)))
            names.assumed.add(leaf.name)
