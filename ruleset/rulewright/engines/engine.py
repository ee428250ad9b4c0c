"""What an export needs to know of an engine, without importing it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from rulewright.ir.dtypes import BOOL, FLOATS, DType, dtype_named

WORDS = tuple(dtype_named(f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64))
MACHINE_TYPES = (*FLOATS, *WORDS, BOOL)


@dataclass(frozen=True, kw_only=True)
class Engine:
    """An engine for which rules are exported."""

    title: str
    # The module that defines `rewrite(x, rules, cheaper_only)` and `native_rules(rules)`. A text target has none.
    entry: str = ""
    # What those two take and give, for the head of an exported module.
    takes: str = ""
    rules_are: str = ""
    operators: frozenset[str]
    types: tuple[DType, ...]
    # Operators that it has only as their definitions.
    written_out: frozenset[str] = frozenset()
    # Operators that it builds from others, so that they can be written but are never read.
    unread: frozenset[str] = frozenset()
    # Operators whose float results it may give other bits than the rule language does.
    unspecified: frozenset[str] = frozenset()
    # Whether it is without one of its `operators` in a type.
    lacks: Callable[[str, DType], bool] = lambda op, dtype: False
