"""What the scalar operators of other tools mean, as text of the rule language."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from rulewright.ir.dtypes import BOOL, INTEGER, REAL, DType
from rulewright.ops import FUNCTIONS
from rulewright.rules.importers.tree import Node, Statement


class Meaning(NamedTuple):
    """`takes` and `gives` spell types: `n` is a number, `b` a truth value, and `t` either, the same throughout.

    An operator that `chains` takes any number of operands, from the left. One that is `also_logical` has that other
    meaning when its operands are truth values.
    """

    template: str
    takes: str
    gives: str = "n"
    chains: bool = False
    definition: str = ""
    also_logical: Meaning | None = None


Vocabulary = dict[tuple[str, int], Meaning]
WORD_LITERAL = re.compile(r"#b([01]{1,64})|#x([0-9a-fA-F]{1,16})")
HALIDE_ONLY = frozenset({"&&", "||", "!", "select"})
BITWISE = frozenset({"&", "|", "^", "~", "and", "or", "xor", "not"})
WORDS_ONLY = frozenset({"--", "<<", ">>"})
_ARITHMETIC = frozenset({"+", "-", "*", "/", "%", "min", "max", "abs", "<", "<=", ">", ">=", *WORDS_ONLY})
_TRUTHS = frozenset({"<", "<=", ">", ">=", "=", "==", "!=", "<>", "distinct", "true", "false", *HALIDE_ONLY})
# The word for each sign that works on bits, and the number of its operands.
_WORDS_FOR_BITS = (("and", "&", 2), ("or", "|", 2), ("xor", "^", 2), ("not", "~", 1))
# The quotient and the remainder of `a` and `b`, for each way to round.
DIVISIONS = {
    "truncate": ("tdiv(a, b)", "tmod(a, b)"),
    "floor": ("a // b", "a % b"),
    "euclid": ("where(b > 0, a // b, -(a // -b))", "a % abs(b)"),
}
# The same as `euclid` without negating the divisor, since the least value of a word has no negative.
_EUCLID_IN_WORDS = ("where(a % b < 0, a // b + 1, a // b)", "where(a % b < 0, a % b - b, a % b)")


def _add(table: Vocabulary, names: str, meaning: Meaning) -> None:
    table.update({(name, len(meaning.takes)): meaning for name in names.split()})


def _defined(name: str, parameters: str, body: str) -> Meaning:
    count = parameters.count(",") + 1
    return Meaning(f"{name}({', '.join(['{}'] * count)})", "n" * count, definition=f"def {name}({parameters}) = {body}")


def _common() -> Vocabulary:
    table: Vocabulary = {}
    for names, symbol in (("+ add plus bvadd", "+"), ("- -- sub minus bvsub", "-"), ("* mul times bvmul", "*")):
        _add(table, names, Meaning(f"({{}} {symbol} {{}})", "nn", chains=True))
    for names, symbol in (("&& and", "&"), ("|| or", "|"), ("xor", "^")):
        _add(table, names, Meaning(f"({{}} {symbol} {{}})", "bb", "b", chains=True))
    for symbol, word in (("<", "lt"), ("<=", "le"), (">", "gt"), (">=", "ge")):
        _add(table, f"{symbol} {word}", Meaning(f"({{}} {symbol} {{}})", "nn", "b"))
    for name in ("abs", "sign", "floor", "ceil", "sqrt", "relu", *FUNCTIONS):
        _add(table, name, Meaning(f"{name}({{}})", "n"))
    _add(table, "- neg bvneg", Meaning("(-{})", "n"))
    _add(table, "! not", Meaning("(~{})", "b", "b"))
    _add(table, "=> implies", Meaning("(~{} | {})", "bb", "b"))
    _add(table, "== = eq", Meaning("({} == {})", "tt", "b"))
    _add(table, "!= <> ne distinct", Meaning("({} != {})", "tt", "b"))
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

    _add(table, "<< shl lshift bvshl", Meaning("({} << {})", "nn"))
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


def vocabulary(format: str, domain: DType, statements: Sequence[Statement], division: str | None = None) -> Vocabulary:
    """The operators of one file. The same sign means different things in different files of one tool."""
    table = _common()
    if domain is BOOL or (format == "halide" and ("^", 2) in operators_of(statements)):
        _bitwise(table, "b")
    elif domain.is_integral:
        _bits_or_logic(table, format, statements)
    if domain is not BOOL:
        _negations(table, format, domain, statements)
    if domain.is_word:
        _words(table, domain)
    elif domain is INTEGER:
        _add(table, "<< shl lshift", Meaning("({} << {})", "nn"))
        _add(table, ">> shr rshift", Meaning("({} >> {})", "nn"))
    elif domain.is_float:
        # C's functions drop a NaN, and ours keep it.
        del table["fmin", 2], table["fmax", 2]
    if format == "cvc5":
        table["^", 2] = table["pow", 2]
    if format == "halide":
        if domain is INTEGER or domain is REAL:
            _add(table, "overflows", Meaning("False", "n", "b"))
        _add(table, "fold likely likely_if_innermost", Meaning("{}", "t", "t"))
        _add(table, "can_prove", Meaning("{}", "b", "b"))
    _divisions(table, format, domain, division)
    return table


def _bits_or_logic(table: Vocabulary, format: str, statements: Sequence[Statement]) -> None:
    """On integers the signs work on bits. So do the words, unless the file uses them for its truth values alone."""
    _bitwise(table, "n")
    spelt = {head for head, _ in operators_of(statements)} | leaves_of(statements)
    on_numbers = _meets_numbers({word for word, _, _ in _WORDS_FOR_BITS}, statements)
    is_logic = format == "cvc5" or spelt & HALIDE_ONLY or (spelt & _TRUTHS and not on_numbers)
    for word, sign, count in _WORDS_FOR_BITS:
        table[sign, count] = table[sign, count]._replace(also_logical=table[word, count])
        if not is_logic:
            table[word, count] = table[sign, count]


def _negations(table: Vocabulary, format: str, domain: DType, statements: Sequence[Statement]) -> None:
    """`neg` and `~` each stand for a minus in some files, and for a logical or a bitwise `not` in others."""
    used, logical = operators_of(statements), table["!", 1]
    minus = table["-", 1]._replace(also_logical=logical)
    table["neg", 1] = logical if format == "halide" and not _meets_numbers({"neg"}, statements) else minus
    is_arithmetic = not domain.is_word or used & {("-", 2), ("/", 2), ("fabs", 1)}
    has_bits = {head for head, _ in used} & (WORDS_ONLY | BITWISE - {"~"})
    has_a_minus = domain.is_integral and used & {("-", 1), ("neg", 1)}
    if is_arithmetic and not has_bits and not has_a_minus:
        table["~", 1] = minus


def _divisions(table: Vocabulary, format: str, domain: DType, division: str | None) -> None:
    if not domain.is_integral:
        _add(table, "/ div", Meaning("({} / {})", "nn", chains=True))
        if format == "halide":
            _add(table, "%", Meaning("({} % {})", "nn"))
        if format == "cvc5":
            _add(table, "/_total", _defined("div_or_zero", "a, b", "where(b == 0, 0, a / b)"))
        return
    for name in ("tdiv", "tmod"):
        _add(table, name, Meaning(f"{name}({{}}, {{}})", "nn"))
    way = division or {"halide": "euclid", "cvc5": "euclid"}.get(format)
    if way is None:
        return
    quotient, remainder = _EUCLID_IN_WORDS if way == "euclid" and domain.is_word else DIVISIONS[way]
    if format == "halide":
        for sign, name, body in (("/", "div", quotient), ("%", "mod", remainder)):
            name = f"e{name}" if way == "euclid" else f"{name}_or_zero"
            _add(table, sign, _defined(name, "a, b", f"where(b == 0, 0, {body})"))
        return
    if format == "cvc5":
        _add(table, "div_total", _defined("div_total", "a, b", f"where(b == 0, 0, {quotient})"))
        _add(table, "mod_total", _defined("mod_total", "a, b", f"where(b == 0, a, {remainder})"))
    for names, name, body in (("/ div", "div", quotient), ("% mod", "mod", remainder)):
        names = name if format == "cvc5" else names
        # A body that reads `a` and then `b`, once each, needs no definition.
        template = re.sub(r"\b[ab]\b", "{}", f"({body})")
        is_plain = template.count("{}") == 2
        _add(table, names, Meaning(template, "nn") if is_plain else _defined(f"{way}_{name}", "a, b", body))


def _meets_numbers(heads: set[str], statements: Sequence[Statement]) -> bool:
    """Whether one of these operators is applied to something that is plainly a number, or is used as one."""

    def is_number(node: Node) -> bool:
        if node.args:
            return node.head in _ARITHMETIC - _TRUTHS
        return node.head.lstrip("-").isdigit() and node.head not in ("0", "1")

    for parent in (node for statement in statements for node in statement.nodes()):
        for child in parent.args:
            if (parent.head in heads and is_number(child)) or (parent.head in _ARITHMETIC and child.head in heads):
                return True
    return False


def operators_of(statements: Sequence[Statement]) -> set[tuple[str, int]]:
    return {(n.head, len(n.args)) for statement in statements for n in statement.nodes() if n.args}


def leaves_of(statements: Sequence[Statement]) -> set[str]:
    return {n.head for statement in statements for n in statement.nodes() if not n.args}


def word_literal(leaf: Node) -> tuple[int, int] | None:
    """The value and width of `#b0101`, `#x5` or `(_ bv5 4)`."""
    if match := WORD_LITERAL.fullmatch(leaf.head):
        return (int(match[1], 2), len(match[1])) if match[1] else (int(match[2], 16), 4 * len(match[2]))
    spelt = " ".join(arg.head for arg in leaf.args) if leaf.head == "_" else ""
    match = re.fullmatch(r"bv([0-9]{1,20}) ([0-9]{1,2})", spelt)
    return (int(match[1]), int(match[2])) if match else None
