"""The operators of a spec: a name, a symbol or an expression whose variables are the operands."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import DType
from rulewright.ir.term import Dim, Shape, Term, size_names, variables, walk
from rulewright.ir.vectors import is_generic
from rulewright.ops import OPS, windows
from rulewright.ops.build import apply, inline, substitute
from rulewright.ops.record import Parameter
from rulewright.rewrite.match import aligned
from rulewright.rules.parse import parse_expression
from rulewright.syntax.definitions import Definitions
from rulewright.syntax.hints import for_unknown_function
from rulewright.syntax.signatures import SIGNATURES, SPELLINGS

# Each operand multiplies the terms of a layer by the number of classes.
MOST_OPERANDS = 4
SLIDING = (*windows.CONVOLUTIONS, *windows.POOLS)
_SYMBOLS = {
    **{op.symbol: f"x {op.symbol} y" for op in OPS.values() if op.symbol and op.arity == 2},
    **{"~": "~x", ".T": "x.T", "T": "x.T"},
}
_WORDS = {name: f"x {op.symbol} y" if op.arity == 2 else f"{op.symbol}x" for name, op in OPS.items() if op.symbol}


@dataclass(frozen=True)
class Operator:
    """One step of enumeration. `template` is the expression `text`, and its variables are the operands."""

    text: str
    template: Term
    domain: DType
    definitions: tuple[str, ...] = ()

    @property
    def params(self) -> list[Term]:
        """The operands, in order of first use."""
        return variables(self.template)

    @property
    def arity(self) -> int:
        return len(self.params)

    @property
    def has_own_conditions(self) -> bool:
        """Whether it holds a window that has to fit, or a user's definition or formula, which may ask anything."""
        nodes = walk(self.template)
        return any(node.op in SLIDING or (OPS[node.op].family == "call" and not is_elementwise(node)) for node in nodes)

    def admits(self, shapes: Sequence[Shape]) -> bool:
        """Whether operands of these shapes are as the operator's `for` clause declares, where it does."""
        clause, runs, lengths = self.text.partition(" for ")[2], dict[Dim, Shape](), dict[Dim, Dim]()
        for param, shape in zip(self.params, shapes, strict=True):
            pairs = aligned(param.shape, shape, runs) if re.search(rf"\b{param.name}\s*\[", clause) else []
            if pairs is None or any((d if isinstance(d, int) else lengths.setdefault(d, n)) != n for d, n in pairs):
                return False
        return True

    def apply(self, *operands: Term) -> Term:
        """The operator on these operands. Where their shapes do not suit it, the term has a `flaw`."""
        template = _at_ranks(self, tuple(operand.rank for operand in operands))
        by_name = {param.name: operand for param, operand in zip(self.params, operands, strict=True)}
        change = {leaf: by_name[leaf.name] for leaf in variables(template)}
        # A new axis is a `reshape`, which has the names of the operand's sizes.
        for leaf, given in [pair for pair in change.items() if pair[0].rank == pair[1].rank is not None]:
            change |= {d: apply("dim", given, axis=at) for at, d in enumerate(leaf.shape) if d in walk(template)}
        return substitute(template, change)


@lru_cache(maxsize=4096)
def _at_ranks(operator: Operator, ranks: tuple[int | None, ...]) -> Term:
    # The parser counts axes from 0 at the rank it assumes, so `axis=-1` has to be read again at each rank.
    if is_elementwise(operator.template) or None in ranks or re.search(r"\bfor\b", operator.text):
        return operator.template
    declared = [
        f"{param.name}[{', '.join(f'{param.name}_{axis}' for axis in range(rank or 0))}]: {param.dtype}"
        for param, rank in zip(operator.params, ranks, strict=True)
    ]
    text = f"{operator.text} for {', '.join(declared)}"
    try:
        return parse_expression(text, operator.domain, Definitions(*operator.definitions)).term
    except RulewrightError:
        return operator.template


def indices_of(operators: Sequence[Operator]) -> list[Term]:
    """The sizes and indices that operators name, such as the `i` of `x[:i]`."""
    found = (
        node
        for operator in operators
        for node in walk(operator.template)
        if node.op in ("size", "index") and node not in size_names(*operator.params)
    )
    return list(dict.fromkeys(found))


def is_elementwise(term: Term) -> bool:
    """Whether each element of `term` is computed from the matching elements of its variables alone."""
    return all(
        is_elementwise(inline(node)) and all(param.rank is None for param in node.function.params)
        if node.op == "call"
        else node.op in ("var", "literal") or OPS[node.op].family == "elementwise"
        for node in walk(term)
    )


def at_each_axis(text: str, ranks: Collection[int]) -> list[str]:
    """An operator with a variable for an axis or a permutation, at each that arrays of these ranks have."""
    body, _, clause = text.partition(" for ")
    found = re.search(r"(\w+)\s*:\s*(axis|axes|permutation)\b\s*,?", clause)
    if not found:
        return [text]
    rest = (clause[: found.start()] + clause[found.end() :]).strip(" ,")
    if found[2] == "permutation":
        # A swap and a rotation make every order.
        turns = [order for n in sorted(ranks) if n > 1 for order in ((1, 0, *range(2, n)), (*range(1, n), 0))]
        values = list(map(str, dict.fromkeys(turns)))
    else:
        values = list(map(str, range(max(ranks))))
    texts = (re.sub(rf"\b{found[1]}\b(?!\s*=[^=])", value, body) + f" for {rest}" * bool(rest) for value in values)
    return [each for text in texts for each in at_each_axis(text, ranks)]


def read_family(
    text: str, ranks: Collection[int], domain: DType, definitions: Definitions, leaves: Sequence[Term]
) -> list[Operator]:
    """The operator at each axis that its own declarations allow. If there is none, the error is that of the first."""
    texts, found = at_each_axis(text, ranks), []
    for each in texts:
        with suppress(RulewrightError):
            found.append(read_operator(each, domain, definitions, leaves))
    return found or [read_operator(texts[0] if texts else text, domain, definitions, leaves)]


def read_operator(text: str, domain: DType, definitions: Definitions, leaves: Sequence[Term] = ()) -> Operator:
    """The operator that a spec writes as `+`, `neg`, `exp`, a defined name, or `sum(x, axis=0)`.

    The `i` of `x[i]` is one index, unless it names an array of positions among the spec's `leaves`.
    """
    written = _written_out(text.strip().replace("\u2212", "-"), definitions)
    expression = parse_expression(written, domain, definitions)
    indices = {name.name for name in size_names(expression.term)}
    if arrays := [f"{x.name}[{x.name}_0]: {x.dtype}" for x in leaves if x.name in indices and x.dtype is not domain]:
        with suppress(RulewrightError):
            expression = parse_expression(f"{written} for {', '.join(arrays)}", domain, definitions)
    if is_generic(expression.term):
        raise RulewrightError(f"cannot mine with the vectors of `{text}`", "write a number or an index for each axis")
    if expression.guard is not None:
        raise RulewrightError("an operator has no `if` clause", "list conditions under `guards`")
    if not expression.term.args or not variables(expression.term):
        raise RulewrightError(f"`{text}` has no operand", "list numbers under `constants`")
    if len(variables(expression.term)) > MOST_OPERANDS:
        raise RulewrightError(f"`{text}` has over {MOST_OPERANDS} operands", "split it into smaller operators")
    return Operator(written, expression.term, domain, definitions.texts())


def _written_out(text: str, definitions: Definitions) -> str:
    if text in _SYMBOLS:
        return _SYMBOLS[text]
    word = text.removeprefix("np.").removeprefix("numpy.")
    if not word.isidentifier():
        return text
    if word in definitions:
        return _plain_call(word, definitions[word].callee.signature)
    name = SPELLINGS.get(word, word)
    if name in _WORDS:
        return _WORDS[name]
    if name not in SIGNATURES:
        remedy = for_unknown_function(word, [*SIGNATURES, *definitions], "write a symbol, a name or an expression")
        raise RulewrightError(f"unknown operator `{text}`", remedy)
    return _plain_call(name, SIGNATURES[name])


def _plain_call(name: str, signature: Sequence[Parameter]) -> str:
    """A call with a variable for each parameter that has no default."""
    required = [param for param in signature if not param.optional]
    if any(param.kind not in ("array", "positions", "size", "index", "spatial") for param in required):
        remedy = "write the whole call, as in `cast(x, int8)`"
        raise RulewrightError(f"`{name}` takes more than arrays and numbers", remedy)
    # In a spec's guards, `n` is the length of an axis.
    words = ["n_" if param.name == "n" and param.kind != "array" else param.name for param in required]
    return f"{name}({', '.join(words)})"
