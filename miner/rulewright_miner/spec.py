"""Specs: the TOML files that say what to mine. The presets are such files too."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from rulewright.errors import Place, RulewrightError, nearest
from rulewright.files import read_text, readable
from rulewright.ir.dtypes import BOOL, REAL, DType, dtype_named
from rulewright.ir.sizes import axes
from rulewright.ir.term import Term, literal, variables
from rulewright.ops.build import substitute, var
from rulewright.rules.parse import NAME, parse_expression
from rulewright.rules.ruleset import VERSION
from rulewright.syntax.clauses import read_declarations
from rulewright.syntax.definitions import Definitions
from rulewright.syntax.printer import show
from rulewright.syntax.tokens import Line, statements, tokenize
from rulewright_miner.operators import Operator, at_each_axis, is_elementwise, read_family

PRESETS = Path(__file__).parent / "presets"
# A longer list is more likely a mistake than a search that could finish.
MOST_ITEMS = 200
# The variables of a term are kept as the bits of a 16-bit number.
MOST_VARIABLES = 16
# With shapes, only rules that lower the order of the cost are kept above this size. The others are legion.
COMPLETE_SIZE = 3
_KEYS = (
    "name",
    "version",
    "domain",
    "size",
    "variables",
    "constants",
    "operators",
    "definitions",
    "guards",
    "conditions",
    "complete",
)
_OTHER_NAMES = {"ops": "operators", "vars": "variables", "defs": "definitions", "def": "definitions", "dtype": "domain"}
# What `conditions = true` stands for: signs, order, equality and sums. Whole numbers also get divisibility.
_USUAL_CONDITIONS = (
    *("x > 0", "x >= 0", "x < 0", "x <= 0", "x != 0", "x == 0", "x < y", "x <= y", "x != y", "x == y"),
    *("x + y > 0", "x + y >= 0", "x + y < 0", "x + y <= 0", "x + y == 0", "x <= y + 1"),
    *("x + y < z", "x + y <= z", "z < x + y", "z <= x + y", "x + y == z"),
)
_LETTERS = "xyzwuv"
# What word processors put for the spaces and quotes that TOML needs.
_PLAIN = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u2212": "-", "\u201c": '"', "\u201d": '"', "\x1a": " "})
T = TypeVar("T")


@dataclass(frozen=True)
class Spec:
    """A search space. `variables` carry their declared shapes, and `size` is the default for `--size`.

    Each of `guards` is a condition as the spec wrote it, such as `x > 0` or `m == 1`. `conditions` are tests of
    scalars, from which the search makes its own guards.
    """

    name: str
    version: str
    domain: DType
    variables: tuple[Term, ...]
    constants: tuple[Term, ...]
    operators: tuple[Operator, ...]
    definitions: tuple[str, ...] = ()
    guards: tuple[str, ...] = ()
    size: int | None = None
    conditions: tuple[Term, ...] = ()
    # Whether an operator was written with a variable for an axis or a permutation, so that rules may be too.
    any_axis: bool = False
    complete: int = COMPLETE_SIZE
    has_eye: bool = False

    @property
    def is_scalar(self) -> bool:
        return all(variable.rank == 0 for variable in self.variables)

    @property
    def is_elementwise(self) -> bool:
        """Whether identities between single elements give all its rules."""
        any_rank = all(variable.shape == (axes(variable.name),) for variable in self.variables)
        plain = not self.guards and not self.has_eye and not any(variable.attrs.const for variable in self.variables)
        return plain and (self.is_scalar or any_rank) and all(is_elementwise(op.template) for op in self.operators)

    def claim(self) -> list[object]:
        """All that bears on the result, as plain data. Comments and layout play no part in it."""
        leaves = [
            [leaf.name, leaf.dtype.name, leaf.attrs.const, [getattr(dim, "name", dim) for dim in leaf.shape], leaf.rank]
            for leaf in self.variables
        ]
        constants = [[str(constant.value), constant.dtype.name] for constant in self.constants]
        operators = [operator.text for operator in self.operators] + [f"{self.any_axis} {self.complete} {self.has_eye}"]
        guards = [*self.guards, *(show(test, self.domain) for test in self.conditions)]
        return [self.name, self.version, self.domain.name, leaves, constants, operators, self.definitions, guards]


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def load_spec(preset_or_path: str | Path) -> Spec:
    """The spec in a file, or the preset with that name. A file comes first."""
    path, names = Path(preset_or_path), preset_names()
    if not path.exists() or path.is_dir():
        if str(preset_or_path) not in names:
            remedy = nearest(str(preset_or_path), names, f"give a .toml file or one of: {', '.join(names)}")
            raise RulewrightError("there is no such file or preset", remedy, Place(str(preset_or_path)))
        path = PRESETS / f"{preset_or_path}.toml"
    return parse_spec(read_text(path), str(path))


def parse_spec(text: str, source: str = "<spec>") -> Spec:
    """The spec in TOML text. Its name is that of `source` unless it gives one."""
    table = _Table(text.translate(_PLAIN), source)
    domain = table.one("domain", str, dtype_named, REAL)
    definitions = Definitions()
    table.each("definitions", lambda item: _define(item, definitions))
    leaves = _variables(table, domain)
    ranks = {2 if leaf.rank is None else leaf.rank for leaf in leaves} | {1}

    families = table.each("operators", lambda item: read_family(item, ranks, domain, definitions, leaves))
    operators = [operator for family in families for operator in family]
    if not operators:
        remedy = 'list some, as in operators = ["+", "*", "neg"]'
        raise RulewrightError("the spec has no operators", remedy, table.place("operators"))
    constants = table.each("constants", lambda item: None if item == "eye" else _constant(item, domain))
    from_file = re.sub(r"[^\w\-.]+", "-", readable(Path(source).stem)).strip("-")
    spec = Spec(
        name=table.one("name", str, _name, from_file or "mined"),
        version=table.one("version", str, _version, "0.1.0"),
        domain=domain,
        variables=leaves,
        constants=tuple(dict.fromkeys(filter(None, constants))),
        has_eye=None in constants,
        operators=tuple({operator.template: operator for operator in operators}.values()),
        definitions=definitions.texts(),
        guards=tuple(table.each("guards", _guard)),
        size=table.one("size", int, _size, None),
        conditions=_conditions(table, domain, definitions),
        complete=min(table.one("complete", int, _size, COMPLETE_SIZE), COMPLETE_SIZE),
        any_axis=any(table.each("operators", lambda item: at_each_axis(item, ranks) != [item])),
    )
    if spec.conditions and not spec.is_elementwise:
        remedy = "with shapes, or operators that are not elementwise, list whole conditions under `guards` alone"
        raise RulewrightError(
            "`conditions` is for elementwise specs without `guards`", remedy, table.place("conditions")
        )
    return spec


class _Table:
    """A TOML document that can say where a key or an item stands, which tomllib cannot."""

    def __init__(self, text: str, source: str) -> None:
        self.text, self.source = text, source
        try:
            self.data: dict[str, Any] = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            at = re.search(r" \(at (?:line (\d+), column (\d+)|end of document)\)$", str(error))
            place = Place(source, int(at[1]), int(at[2])) if at and at[1] else self._at(len(text.rstrip()))
            problem = f"the spec is not valid TOML: {str(error)[: at.start() if at else 80].lower()}"
            raise RulewrightError(problem, 'write lines such as operators = ["+", "*"]', place) from None
        for key in (key for key in self.data if key not in _KEYS):
            known = _OTHER_NAMES.get(key.lower())
            remedy = f"did you mean `{known}`?" if known else nearest(key, _KEYS, f"the keys are {', '.join(_KEYS)}")
            raise RulewrightError(f"unknown key `{key}`", remedy, self.place(key))

    def _at(self, offset: int) -> Place:
        return Place(self.source, self.text.count("\n", 0, offset) + 1, offset - self.text.rfind("\n", 0, offset))

    def place(self, key: str, item: str = "", within: Place | None = None) -> Place:
        """Where `key` stands, or its `item`, or the place `within` that item."""
        found = re.search(rf"^[ \t\[\"']*({re.escape(key)})[\"' \t]*[=\].]", self.text, re.MULTILINE)
        if not found:
            return Place(self.source, 1, 1)
        pattern = re.compile(rf"(?<=[\"']){re.escape(item)}(?=[\"'])|(?<=[\[,= ]){re.escape(item)}(?=\s*[\],\n])")
        value = pattern.search(self.text, found.end()) if item else None
        if not value:
            return self._at(found.start(1))
        inside = within.column - 1 if within and within.line == 1 and within.column <= len(item) + 1 else 0
        return self._at(value.start() + inside)

    def _read(self, key: str, value: Any, read: Callable[[Any], T]) -> T:
        try:
            return read(value)
        except RulewrightError as error:
            raise RulewrightError(error.problem, error.remedy, self.place(key, str(value), error.place)) from None

    def one(self, key: str, kind: type, read: Callable[[Any], T], default: T) -> T:
        if key not in self.data:
            return default
        if type(self.data[key]) is not kind:
            wanted = "text in quotes" if kind is str else "a whole number"
            raise RulewrightError(f"`{key}` has the wrong kind of value", f"write {wanted}", self.place(key))
        return self._read(key, self.data[key], read)

    def each(self, key: str, read: Callable[[str], T]) -> list[T]:
        items = self.data.get(key, [])
        if isinstance(items, str) and key == "definitions":
            items = re.split(r"\n(?=\s*def\s)", items.strip())
        if not isinstance(items, list) or not all(isinstance(item, str | int | float) for item in items):
            raise RulewrightError(f"`{key}` must be a list", f'write {key} = ["...", "..."]', self.place(key))
        if len(items) > MOST_ITEMS:
            raise RulewrightError(f"`{key}` has over {MOST_ITEMS} items", "split the spec", self.place(key))
        return [self._read(key, str(item), read) for item in items]


def _name(text: str) -> str:
    if not re.fullmatch(NAME, text):
        raise RulewrightError(f"`{text}` cannot name a ruleset", "use letters, digits and _ - / .")
    return text


def _version(text: str) -> str:
    if not re.fullmatch(VERSION, text):
        raise RulewrightError(f"`{text}` is not a version", 'write three numbers, as in "1.2.0"')
    return text


def _size(size: int) -> int:
    if size < 1:
        raise RulewrightError("the size is below 1", "give the most operators that one side may have")
    return size


def _define(text: str, definitions: Definitions) -> None:
    lines = [line for statement in statements(text, "<definition>") for line in statement]
    if lines and not re.match(r"\s*def\s", lines[0].text):
        lines[0] = Line(f"def {lines[0].text}", lines[0].place._replace(column=-3))
    if lines:
        definitions.add(lines)


def _constant(text: str, domain: DType) -> Term:
    term = parse_expression(text, domain).term
    if term.op != "literal":
        raise RulewrightError(f"`{text}` is not a number", 'write one such as 2, -1, 0.5 or "1/3", or "eye"')
    return literal(term.value, BOOL) if domain is BOOL and term.value in (0, 1) else term


def _guard(text: str) -> str:
    if not text.strip():
        raise RulewrightError("the guard is empty", "write a condition such as `x > 0`")
    tokenize([Line(text, Place("<guard>", 1, 1))])
    return " ".join(text.split())


def _conditions(table: _Table, domain: DType, definitions: Definitions) -> tuple[Term, ...]:
    def read(text: str) -> Term:
        expression = parse_expression(text, domain, definitions)
        test, leaves = expression.term, variables(expression.term)
        if test.dtype is not BOOL or expression.guard or not is_elementwise(test) or not 0 < len(leaves) <= 3:
            raise RulewrightError(f"`{text}` is not a condition", "compare up to three variables, as in `x + y < z`")
        return substitute(test, {leaf: var(leaf.name, leaf.dtype, ()) for leaf in leaves})

    if isinstance(table.data.get("conditions"), bool):
        usual = [*_USUAL_CONDITIONS, *["x % y == 0"] * domain.is_integral] if domain is not BOOL else ["x", "~x"]
        table.data["conditions"] = usual if table.data["conditions"] else []
    return tuple(dict.fromkeys(table.each("conditions", read)))


def _variables(table: _Table, domain: DType) -> tuple[Term, ...]:
    place = table.place("variables")
    count = table.data.setdefault("variables", 3)
    if type(count) is int:
        if not 1 <= count <= len(_LETTERS):
            raise RulewrightError(f"cannot name {count} variables", f"give 1 to {len(_LETTERS)}, or list them", place)
        table.data["variables"] = list(_LETTERS[:count])
    so_far: list[str] = []

    def declare(text: str) -> list[Term]:
        read_declarations(tokenize([Line(text, Place("<variable>", 1, 1))]))
        so_far.append(text)
        # Read again with the earlier ones, which it may clash with.
        names = read_declarations(tokenize([Line(", ".join(so_far), Place("<variables>"))]))
        return [names.variable(name, domain) for name in names.arrays]

    declared = table.each("variables", declare)
    if not declared or not declared[-1]:
        raise RulewrightError("the spec has no variables", 'list some, as in variables = ["x", "y"]', place)
    if len(declared[-1]) > MOST_VARIABLES:
        raise RulewrightError(f"the spec has over {MOST_VARIABLES} variables", "three or four are enough", place)
    return tuple(declared[-1])
