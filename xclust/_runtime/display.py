"""Records shown as an aligned table, as HTML, or in the types that JSON has."""

import html
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

Record = dict[str, Any]

# A longer table shows only its two ends.
_MOST_ROWS = 40
_END_ROWS = 10
_MOST_CHARACTERS = 40  # of a cell


class Tabular:
    """A result that prints as a table with notes below it."""

    def _records(self) -> list[Record]:
        raise NotImplementedError

    def _shown(self) -> list[Record]:
        return self._records()

    def _notes(self) -> list[str]:
        return []

    def to_records(self) -> list[Record]:
        """One dict of builtins for each row of the table, fit for `pandas.DataFrame` and for strict JSON.

        JSON has neither NaN nor infinity, so they become None and ``"Infinity"``, which `float` reads back.
        """
        return [{column: _plain(value) for column, value in record.items()} for record in self._records()]

    def __repr__(self) -> str:
        rows, notes = self._cells()
        columns = [_aligned(column, number == 0) for number, column in enumerate(zip(*rows, strict=True))]
        return "\n".join([*("  ".join(row).rstrip() for row in zip(*columns, strict=True)), *notes])

    def _repr_html_(self) -> str:
        rows, notes = self._cells()
        head = "".join(_tagged("th", row) for row in rows[:1])
        body = "".join(_tagged("td", row) for row in rows[1:])
        paragraphs = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
        return f"<div><table><thead>{head}</thead><tbody>{body}</tbody></table>{paragraphs}</div>"

    def _cells(self) -> tuple[list[list[str]], list[str]]:
        """The header and the rows as text, and the notes."""
        records = self._shown()
        notes = self._notes()
        if not records:
            return [], notes or ["(empty)"]
        if len(records) > _MOST_ROWS:
            notes = [f"{2 * _END_ROWS} of {len(records)} rows are shown; to_records() has all.", *notes]
            records = [*records[:_END_ROWS], dict.fromkeys(records[0], "..."), *records[-_END_ROWS:]]
        rows = [list(records[0]), *(record.values() for record in records)]
        return [[_text(value) for value in row] for row in rows], notes


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, float) and math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:#.4g}"
    text = "" if value is None else " ".join(str(value).splitlines())
    return text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 3] + "..."


def _aligned(cells: Sequence[str], to_left: bool) -> list[str]:
    width = max(map(len, cells))
    return [cell.ljust(width) if to_left else cell.rjust(width) for cell in cells]


def _tagged(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"
