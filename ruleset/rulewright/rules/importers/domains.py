"""What a file's variables range over, which most formats do not say, and where a guess about it may be wrong."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from rulewright.errors import Place, RulewrightError
from rulewright.ir.dtypes import BOOL, INTEGER, REAL, DType, dtype_named
from rulewright.ops import FUNCTIONS
from rulewright.rules.importers.tree import InexpressibleError, Source, Statement
from rulewright.rules.importers.vocabulary import BITWISE, DIVISIONS, WORDS_ONLY, leaves_of, operators_of, word_literal

_INTEGER_TYPE = r"(?:\w+::)*([iu](?:8|16|32|64|128|size)|BigInt)\b"
# The literals of a language in Rust, as in `Num(i32)` or `type Constant = i64`.
_INTEGER_LITERALS = re.compile(rf"\b(?:Num|Con|Lit|Int|Val|Imm|Scalar|I\d)\w*\s*[(=]\s*{_INTEGER_TYPE}")
_FRACTIONAL_TYPE = re.compile(r"\b(?:f32|f64|\w*Rational\w*|Ratio)\b")
_FRACTIONAL_OPERATORS = frozenset({*FUNCTIONS, "ln", "sqrt", "cbrt", "fabs"})
_OPTIONS = f"give `--domain integer` with `--division {'|'.join(DIVISIONS)}`, or `--domain real`"


def usual_domain(format: str, statements: Sequence[Statement], source: str) -> DType:
    """The domain that a file's operators imply. A width comes from a literal, or from the file's name."""
    heads = {head for head, _ in operators_of(statements)}
    if format in ("halide", "taso"):
        return INTEGER if format == "halide" else REAL
    if declared := [statement.domains[0] for statement in statements if statement.domains]:
        return max(declared, key=declared.count)
    logical = BITWISE | {"=>", "implies", "=", "distinct", "ite"}
    words = any(head.startswith("bv") or head in WORDS_ONLY for head in heads)
    words |= bool(heads & {"&", "|"} and heads & {"+", "-", "*"})
    named = re.search(r"(?<![a-z])bv[-_]?([0-9]{1,2})(?![0-9])", PurePath(source).name.lower())
    if words or (named and heads <= BITWISE | {"+", "-", "*"} and format != "cvc5"):
        widths = {found[1] for statement in statements for n in statement.nodes() if (found := word_literal(n))}
        if len(widths) != 1 and not named:
            problem = "these are bit-vector rules, and the file does not give their width"
            raise RulewrightError(problem, "give the domain, as in `--domain uint32`", Place(source))
        return dtype_named(f"uint{named[1] if named and len(widths) != 1 else widths.pop()}")
    if heads <= logical and heads & (BITWISE - {"~"}):
        return BOOL
    return INTEGER if format == "cvc5" and heads & {"div", "mod"} else REAL


def domain_for(statement: Statement, usual: DType, is_given: bool) -> DType:
    """The file's domain if the statement is meant for it, and otherwise its own, unless the user has chosen."""
    if not statement.domains or usual in statement.domains:
        return usual
    if is_given and statement.domains != (BOOL,):
        raise InexpressibleError(f"it is not meant for {usual}, but for {statement.domains[0]}")
    return statement.domains[0]


def doubt_about_reals(format: str, statements: Sequence[Statement], file: Source) -> str:
    """A warning for a file that is read over the reals only for want of an option. Empty if that is plainly right."""
    heads, leaves = {head.lower() for head, _ in operators_of(statements)}, leaves_of(statements)
    has_fractions = heads & _FRACTIONAL_OPERATORS or any(re.fullmatch(r"-?\d*[./]\d*", leaf) for leaf in leaves)
    if format == "cvc5":
        if has_fractions or "/" in heads or not any(leaf.isdigit() for leaf in leaves):
            return ""
        return "the file looks like integers (its literals are whole), and is read over the reals; give `--domain`"
    if format == "egg" and (declared := _INTEGER_LITERALS.search(file.text)):
        return f"the file looks like integers (it has `{declared[1]}` literals), and is read over the reals; {_OPTIONS}"
    if has_fractions or _FRACTIONAL_TYPE.search(file.text):
        return ""
    if remainders := sorted(heads & {"%", "mod", "rem"}):
        return f"the file looks like integers (it uses `{remainders[0]}`), and is read over the reals; {_OPTIONS}"
    if format == "egg" and heads & {"/", "div"}:
        return f"the file does not say what its numbers are, and its division is read as exact; {_OPTIONS}"
    return ""


def doubts_about_signs(format: str, statements: Sequence[Statement], domain: DType) -> Iterator[str]:
    """A warning for each sign that has two common meanings, where the file does not show which it has."""
    heads = {head for head, _ in operators_of(statements)}
    if format in ("egg", "ruler") and domain.is_integral and heads & (BITWISE | WORDS_ONLY) == {"^"}:
        yield "`^` is read as exclusive or; if it is a power, write `pow` for it"
    if format == "egg" and domain.kind == "int" and ">>" in heads:
        yield "`>>` is read as a logical shift; if it keeps the sign, as in Rust, write `bvashr` for it"
