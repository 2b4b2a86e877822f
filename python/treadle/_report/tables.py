"""The tables that reports print as."""

import io
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_WIDTH = 120


def rendered(parts: Iterable[Table | Text]) -> str:
    text = io.StringIO()
    console = Console(file=text, width=_WIDTH, color_system=None, force_jupyter=False)
    for part in parts:
        console.print(part)
    return "\n".join(line.rstrip() for line in text.getvalue().rstrip().splitlines())


def table_of(
    title: str, texts: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[str]]
) -> Table:
    table = Table(title=Text(title), title_justify="left", box=box.SIMPLE_HEAD)
    table.min_width = len(title)
    for heading in texts:
        table.add_column(heading, overflow="fold")
    for heading in figures:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(Text, row))  # A plain string would be read as markup.
    return table


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3f} ms"
