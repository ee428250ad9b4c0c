"""What the scalar operators of other tools mean, as text of the rule language."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from rulewright.errors import Place, RulewrightError
from rulewright.ir.dtypes import BOOL, INTEGER, REAL, DType, dtype_named
from rulewright.ops import FUNCTIONS
from rulewright.rules.importers.tree import Node, Statement


class Meaning(NamedTuple):
    """`takes` and `gives` spell types: `n` is a number, `b` a truth value, and `t` either, the same throughout.

    An operator that `chains` takes any number of operands, from the left.
    """

    template: str
    takes: str
    gives: str = "n"
    chains: bool = False
    definition: str = ""


Vocabulary = dict[tuple[str, int], Meaning]
WORD_LITERAL = re.compile(r"#b([01]{1,64})|#x([0-9a-fA-F]{1,16})")
HALIDE_ONLY = frozenset({"&&", "||", "!", "select"})
_BITWISE = frozenset({"&", "|", "^", "~", "and", "or", "xor", "not"})
_WORDS_ONLY = frozenset({"--", "<<", ">>"})


def _add(table: Vocabulary, names: str, meaning: Meaning) -> None:
    table.update({(name, len(meaning.takes)): meaning for name in names.split()})


def _defined(name: str, parameters: str, body: str) -> Meaning:
    count = parameters.count(",") + 1
    return Meaning(f"{name}({', '.join(['{}'] * count)})", "n" * count, definition=f"def {name}({parameters}) = {body}")


def _common() -> Vocabulary:
    table: Vocabulary = {}
    for names, symbol in (("+ add bvadd", "+"), ("- -- sub bvsub", "-"), ("* mul bvmul", "*")):
        _add(table, names, Meaning(f"({{}} {symbol} {{}})", "nn", chains=True))
    for names, symbol in (("&& and", "&"), ("|| or", "|"), ("xor", "^")):
        _add(table, names, Meaning(f"({{}} {symbol} {{}})", "bb", "b", chains=True))
    for symbol in ("<", "<=", ">", ">="):
        _add(table, symbol, Meaning(f"({{}} {symbol} {{}})", "nn", "b"))
    for name in ("abs", "sign", "floor", "ceil", "sqrt", "relu", *FUNCTIONS):
        _add(table, name, Meaning(f"{name}({{}})", "n"))
    _add(table, "- neg bvneg", Meaning("(-{})", "n"))
    _add(table, "! not", Meaning("(~{})", "b", "b"))
    _add(table, "=> implies", Meaning("(~{} | {})", "bb", "b"))
    _add(table, "== =", Meaning("({} == {})", "tt", "b"))
    _add(table, "!= distinct", Meaning("({} != {})", "tt", "b"))
    _add(table, "select ite if", Meaning("where({}, {}, {})", "btt", "t"))
    _add(table, "min fmin", Meaning("minimum({}, {})", "nn", chains=True))
    _add(table, "max fmax", Meaning("maximum({}, {})", "nn", chains=True))
    _add(table, "fabs", table["abs", 1])
    _add(table, "ln", table["log", 1])
    _add(table, "pow", Meaning("({} ** {})", "nn"))
    _add(table, "sqr", Meaning("({} ** 2)", "n"))
    _add(table, "cbrt", _defined("cbrt", "x", "sign(x) * abs(x) ** (1 / 3)"))
    return table


def _bitwise(table: Vocabulary, kind: str) -> None:
    for names, symbol in (("& bvand", "&"), ("| bvor", "|"), ("^ bvxor", "^")):
        _add(table, names, Meaning(f"({{}} {symbol} {{}})", kind * 2, kind, chains=True))
    for name, symbol in (("bvnand", "&"), ("bvnor", "|"), ("bvxnor", "^")):
        _add(table, name, Meaning(f"(~({{}} {symbol} {{}}))", kind * 2, kind))
    _add(table, "~ bvnot", Meaning("(~{})", kind, kind))


def _words(table: Vocabulary, domain: DType) -> None:
    """SMT-LIB's operators say which of them are signed, whatever the domain is."""

    def viewed(kind: str, template: str, gives: str = "n") -> Meaning:
        if domain.kind == kind:
            return Meaning(template, "nn", gives)
        inside = template.replace("{}", f"cast({{}}, {kind}{domain.bits})")
        return Meaning(f"cast({inside}, {domain})" if gives == "n" else inside, "nn", gives)

    _add(table, "<< bvshl", Meaning("({} << {})", "nn"))
    _add(table, ">> bvlshr", viewed("uint", "({} >> {})"))
    _add(table, "bvashr", viewed("int", "({} >> {})"))
    for name, symbol in (("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">=")):
        _add(table, f"bvu{name}", viewed("uint", f"({{}} {symbol} {{}})", "b"))
        _add(table, f"bvs{name}", viewed("int", f"({{}} {symbol} {{}})", "b"))
    for name, kind, template, at_zero in (
        ("bvudiv", "uint", "({} // {})", "-1"),
        ("bvurem", "uint", "({} % {})", "a"),
        ("bvsdiv", "int", "tdiv({}, {})", f"where({table['bvslt', 2].template.format('a', 'b')}, 1, -1)"),
        ("bvsrem", "int", "tmod({}, {})", "a"),
        ("bvsmod", "int", "({} % {})", "a"),
    ):
        result = viewed(kind, template).template.format("a", "b")
        _add(table, name, _defined(name, "a, b", f"where(b == 0, {at_zero}, {result}) for a: {domain}, b: {domain}"))


def vocabulary(format: str, domain: DType, statements: Sequence[Statement]) -> Vocabulary:
    """The operators of one file. The same sign means different things in different files of one tool."""
    table, used = _common(), _operators(statements)
    heads = {head for head, _ in used}
    if domain is BOOL or (format == "halide" and "^" in heads):
        _bitwise(table, "b")
    elif domain.is_integral:
        _bitwise(table, "n")
        if format != "cvc5" and not heads & HALIDE_ONLY:
            table.update({(name, n): table[sign, n] for name, sign, n in _NAMED_BITS})
    if domain.is_word:
        _words(table, domain)
    arithmetic = not domain.is_word or used & {("-", 2), ("/", 2), ("fabs", 1)}
    if domain is not BOOL and arithmetic and not heads & (_WORDS_ONLY | _BITWISE - {"~"}):
        _add(table, "~", table["neg", 1])
    if format == "halide":
        _add(table, "/", _defined("ediv", "a, b", "where(b == 0, 0, where(b > 0, a // b, -(a // -b)))"))
        _add(table, "%", _defined("emod", "a, b", "where(b == 0, 0, a % abs(b))"))
        _add(table, "fold likely", Meaning("{}", "t", "t"))
        _add(table, "can_prove", Meaning("{}", "b", "b"))
    elif not domain.is_integral:
        _add(table, "/ div", Meaning("({} / {})", "nn", chains=True))
    elif format == "cvc5":
        _add(table, "div", _defined("div", "a, b", "where(b > 0, a // b, -(a // -b))"))
        _add(table, "mod", Meaning("({} % abs({}))", "nn"))
    return table


_NAMED_BITS = (("and", "&", 2), ("or", "|", 2), ("xor", "^", 2), ("not", "~", 1))


def _operators(statements: Sequence[Statement]) -> set[tuple[str, int]]:
    return {(n.head, len(n.args)) for statement in statements for n in statement.nodes() if n.args}


def word_literal(leaf: Node) -> tuple[int, int] | None:
    """The value and width of `#b0101`, `#x5` or `(_ bv5 4)`."""
    if match := WORD_LITERAL.fullmatch(leaf.head):
        return (int(match[1], 2), len(match[1])) if match[1] else (int(match[2], 16), 4 * len(match[2]))
    spelt = " ".join(arg.head for arg in leaf.args) if leaf.head == "_" else ""
    match = re.fullmatch(r"bv([0-9]{1,20}) ([0-9]{1,2})", spelt)
    return (int(match[1]), int(match[2])) if match else None


def usual_domain(format: str, statements: Sequence[Statement], source: str) -> DType:
    """The domain that a file's operators imply. A width comes from a literal, or from the file's name."""
    heads = {head for head, _ in _operators(statements)}
    if format in ("halide", "taso"):
        return INTEGER if format == "halide" else REAL
    logical = _BITWISE | {"=>", "implies", "=", "distinct", "ite"}
    words = any(head.startswith("bv") or head in _WORDS_ONLY for head in heads)
    words |= bool(heads & {"&", "|"} and heads & {"+", "-", "*"})
    named = re.search(r"(?<![a-z])bv[-_]?([0-9]{1,2})(?![0-9])", PurePath(source).name.lower())
    if words or (named and heads <= _BITWISE | {"+", "-", "*"} and format != "cvc5"):
        widths = {found[1] for statement in statements for n in statement.nodes() if (found := word_literal(n))}
        if len(widths) != 1 and not named:
            problem = "these are bit-vector rules, and the file does not give their width"
            raise RulewrightError(problem, "give the domain, as in `--domain uint32`", Place(source))
        return dtype_named(f"uint{named[1] if named and len(widths) != 1 else widths.pop()}")
    if heads <= logical and heads & (_BITWISE - {"~"}):
        return BOOL
    return INTEGER if format == "cvc5" and heads & {"div", "mod"} else REAL
