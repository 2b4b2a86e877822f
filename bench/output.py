"""Writes tables as text, Markdown and JSON."""

import json
import sys
from collections.abc import Mapping, Sequence

import rich.box
import rich.console
import rich.table

from bench.report import Table

_TEXT_COLUMNS = 2
"""Name and shape come first, and are aligned to the left."""


def describe(header: Mapping[str, str]) -> list[str]:
    return [f"{key}: {value}" for key, value in header.items()]


def show(table: Table) -> None:
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
    for column, heading in enumerate(table.headings):
        grid.add_column(heading, justify="left" if column < _TEXT_COLUMNS else "right")
    for row in table.rows:
        grid.add_row(*row)
    # Rich would otherwise cut columns to fit the terminal, or 80 characters in a pipe.
    console = rich.console.Console(width=sys.maxsize, markup=False, emoji=False, highlight=False)
    console.print(f"\n{table.title}", style="bold")
    console.print(grid)
    for note in table.notes:
        console.print(note)


def as_markdown(header: Mapping[str, str], tables: Sequence[Table]) -> str:
    lines = [f"- {line}" for line in describe(header)]
    for table in tables:
        rule = ["---"] * _TEXT_COLUMNS + ["--:"] * (len(table.headings) - _TEXT_COLUMNS)
        lines += ["", f"### {table.title}", ""]
        for row in (table.headings, rule, *table.rows):
            lines.append(f"| {' | '.join(map(_escape, row))} |")
        for note in table.notes:
            lines += ["", _escape(note)]
    return "\n".join(lines) + "\n"


def _escape(cell: str) -> str:
    return "".join(f"\\{letter}" if letter in "\\|*`<[&" else letter for letter in cell)


def as_json(header: Mapping[str, str], tables: Sequence[Table]) -> str:
    data = {"header": header, "tables": [{"title": table.title, **table.data} for table in tables]}
    return json.dumps(data, indent=1) + "\n"
