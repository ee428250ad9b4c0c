"""Results that are tables: as pandas DataFrames, and as HTML in a notebook."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from importlib import import_module
from typing import Any, ClassVar

from rulewright.errors import RulewrightError

# A notebook shows this many rows.
_SHOWN = 60


class Tabular:
    """A subclass gives its `_rows`, its `_COLUMNS`, those of them that a notebook shows, and a `_caption`."""

    _COLUMNS: ClassVar[tuple[str, ...]]
    _BRIEF: ClassVar[tuple[str, ...]]

    def _rows(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    def _caption(self) -> str:
        raise NotImplementedError

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each rule."""
        try:
            pandas = import_module("pandas")
        except ImportError:
            raise RulewrightError("`to_pandas` needs pandas", "run `python -m pip install pandas`") from None
        return pandas.DataFrame(self._rows(), columns=list(self._COLUMNS))

    def _repr_html_(self) -> str:
        rows = self._rows()
        columns = [column for column in self._BRIEF if any(row.get(column) for row in rows)]
        lines = [_line("th", columns), *(_line("td", (row.get(name) for name in columns)) for row in rows[:_SHOWN])]
        caption = f"{self._caption()}{': ' if rows else ''}{tally(row['status'] for row in rows)}"
        more = f"<p>{len(rows) - _SHOWN} more rows are in <code>to_pandas()</code>.</p>" * (len(rows) > _SHOWN)
        return f"<p><b>{_code(caption)}</b></p><table>{''.join(lines)}</table>{more}"


def tally(statuses: Iterable[str]) -> str:
    return ", ".join(f"{count} {status}" for status, count in Counter(statuses).most_common())


def _line(tag: str, values: Iterable[object]) -> str:
    style = "text-align: left; vertical-align: top; white-space: pre-wrap"
    cells = (f'<{tag} style="{style}">{_code(str(value or ""))}</{tag}>' for value in values)
    return f"<tr>{''.join(cells)}</tr>"


def _code(text: str) -> str:
    """In `code`, a notebook does not read dollar signs as mathematics."""
    # Its table of entities is slow to load, and only a notebook needs it.
    from html import escape

    return f"<code>{escape(text)}</code>"
