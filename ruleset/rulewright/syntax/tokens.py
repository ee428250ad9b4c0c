"""Text to statements, and statements to tokens that remember their place."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from rulewright import limits
from rulewright.errors import Place, RulewrightError
from rulewright.files import readable


class Token(NamedTuple):
    kind: str  # "name", "number", "string" or "symbol"
    text: str
    place: Place

    @property
    def end(self) -> Place:
        return self.place._replace(column=self.place.column + len(self.text))


class Line(NamedTuple):
    """A line, or the rest of one, without its comment. `place` is that of its first character."""

    text: str
    place: Place


KEYWORDS = ("and", "or", "not", "for", "if", "in")
RESERVED = frozenset({*KEYWORDS, "True", "False", "nan", "inf", "None", "def", "np", "numpy"})
# What word processors and other tools write for our symbols.
SIGNS = {
    **dict.fromkeys(("\u2192", "\u21d2", "\u27f6", "\u27f9"), "=>"),
    **dict.fromkeys(("\u2194", "\u21d4", "\u27f7", "\u27fa"), "<=>"),
    **{"\u00d7": "*", "\u00f7": "/", "\u2264": "<=", "\u2265": ">=", "\u2260": "!=", "\u2026": "..."},
    **{"\u2217": "*", "\u2215": "/"},
}
_SYMBOLS = {**SIGNS, **dict.fromkeys(("->", "==>", "-->"), "=>"), **dict.fromkeys(("<->", "<==>"), "<=>")}
_FULL_WIDTH = {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
_PLAIN = str.maketrans(
    {
        **_FULL_WIDTH,
        **dict.fromkeys("\u2212\u2013\u2014\u2010\u2011", "-"),
        **dict.fromkeys("\u200b\u200c\u200d\u2060\ufeff\x1a", " "),
    }
)
_OPERATORS = ["<=>", "=>", "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "...", *"-+*/%@&|^~<>=()[],:."]
# Accents and vowel signs that have no composed form. Python allows them in names, but `\w` does not match them.
MARKS = "".join(char for char in map(chr, range(0x300, 0x1E00)) if unicodedata.category(char) in ("Mn", "Mc"))
_QUOTES = "'\"\u2018\u2019\u201c\u201d"
_TOKEN = re.compile(
    r"(?P<number>0[xX][0-9a-fA-F_]+|0[bB][01_]+|(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<name>[^\W\d][\w{MARKS}]*)"
    rf"|(?P<string>[{_QUOTES}][^{_QUOTES}]*[{_QUOTES}])"
    rf"|(?P<symbol>{'|'.join(map(re.escape, sorted([*_SYMBOLS, *_OPERATORS], key=len, reverse=True)))})"
    r"|(?P<other>\S)"
)
_ODD = {
    **dict.fromkeys("\u00b2\u00b3\u00b9\u2070\u2074\u2075\u2076\u2077\u2078\u2079", "write a power as `x ** 2`"),
    **{"\u207b": "write a power as `x ** -1`", "\u221a": "write `sqrt(x)`", "\u221e": "write `inf`"},
    **{"\u2227": "write `&`", "\u2228": "write `|`", "\u00ac": "write `~`", "\u2295": "write `^`"},
    **{"\u2211": "write `sum(x)`", "\u2299": "write `*`", "\u2297": "write `outer(u, v)`", "\u21a6": "write `=>`"},
    **{"?": "write a variable as `x`, a choice as `where(p, a, b)`, or use `rulewright import`"},
    **{"\ufffd": "it stands for bytes that are not UTF-8: type it again"},
    **dict.fromkeys("\u00b7\u22c5", "write `*`, or `@` for a matrix product"),
    **dict.fromkeys(_QUOTES, "a rule has no quotes but for the subscripts of `einsum`, and a transpose is `x.T`"),
    **{";": "write one rule a line", "\\": "indent the next line to continue this one", "!": "write `~p` or `not`"},
}
_CLOSERS = {"(": ")", "[": "]"}


def plain(text: str) -> str:
    """`text` with accents composed, and with dashes, invisible spaces and full-width forms as in ASCII."""
    return unicodedata.normalize("NFC", text if text.isascii() else readable(text)).translate(_PLAIN)


def statements(text: str, source: str) -> Iterator[list[Line]]:
    """The statements of a file: each is a line and the indented lines below it."""
    current: list[Line] = []
    for number, raw in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        code = plain(raw).partition("#")[0]
        if not code.strip():
            continue
        if current and not raw[0].isspace():
            yield current
            current = []
        current.append(Line(code, Place(source, number, 1)))
    if current:
        yield current


def tokenize(lines: Sequence[Line]) -> list[Token]:
    """The tokens of one statement, with its brackets checked."""
    tokens: list[Token] = []
    for line in lines:
        for match in _TOKEN.finditer(line.text):
            place = line.place._replace(column=line.place.column + match.start())
            text = match.group()
            is_quote = match.lastgroup == "string" and [token.text for token in tokens[-2:]] != ["einsum", "("]
            if match.lastgroup == "other" or is_quote or (match.lastgroup == "name" and not text.isidentifier()):
                odd = next((char for char in text if not f"_{char}".isidentifier()), text[0])
                place = place._replace(column=place.column + text.index(odd))
                raise RulewrightError(f"unexpected character {odd!r}", _instead_of(odd), place)
            if len(tokens) == limits.STATEMENT_TOKENS:
                _check_brackets(tokens, whole=False)
                raise RulewrightError(f"the statement has over {limits.STATEMENT_TOKENS} tokens", "split it", place)
            tokens.append(Token(match.lastgroup or "", _SYMBOLS.get(text, text), place))
    _check_brackets(tokens)
    return tokens


def _instead_of(char: str) -> str:
    if char in _ODD:
        return _ODD[char]
    # Removing a digit or a mathematical sign would change the meaning.
    if char.isnumeric():
        return "write the number with the digits 0 to 9, as in `1 / 2`"
    if unicodedata.category(char) == "Sm":
        return "write it with Python's operators or a function"
    return "remove it, or start a comment with #"


def _check_brackets(tokens: list[Token], whole: bool = True) -> None:
    opened: list[Token] = []
    for token in tokens:
        if token.text in _CLOSERS:
            opened.append(token)
            if len(opened) > limits.NESTING:
                problem = f"brackets nest more than {limits.NESTING} deep"
                raise RulewrightError(problem, "name the inner parts with `def`", token.place)
        elif token.text in _CLOSERS.values() and (not opened or _CLOSERS[opened.pop().text] != token.text):
            raise RulewrightError(f"`{token.text}` has no matching bracket", "balance the brackets", token.place)
    if opened and whole:
        last = opened[-1]
        raise RulewrightError(f"`{last.text}` is never closed", f"add `{_CLOSERS[last.text]}`", last.place)


def outermost(tokens: Sequence[Token], *texts: str) -> list[int]:
    """The positions, outside all brackets, of the tokens with one of these texts."""
    depth, found = 0, []
    for at, token in enumerate(tokens):
        depth += (token.text in _CLOSERS) - (token.text in _CLOSERS.values())
        if depth == 0 and token.text in texts:
            found.append(at)
    return found


def split(tokens: Sequence[Token], separator: str) -> list[Sequence[Token]]:
    """The runs of tokens between the outermost separators."""
    cuts = [-1, *outermost(tokens, separator), len(tokens)]
    return [tokens[start + 1 : stop] for start, stop in pairwise(cuts)]


def number_value(text: str, place: Place) -> Fraction:
    """The exact value of a number token."""
    digits, _, exponent = text.replace("_", "").lower().partition("e")
    if len(text) > limits.LITERAL_DIGITS:
        raise RulewrightError(f"the number has over {limits.LITERAL_DIGITS} digits", "use a shorter one", place)
    if digits[:2] in ("0x", "0b"):
        return Fraction(int(text[2:].replace("_", "") or "0", 16 if digits[1] == "x" else 2))
    if abs(int(exponent or 0)) > limits.DECIMAL_EXPONENT:
        raise RulewrightError(f"the exponent is beyond {limits.DECIMAL_EXPONENT}", "use a smaller one", place)
    return Fraction(digits) * Fraction(10) ** int(exponent or 0)
