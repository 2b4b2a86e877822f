"""Files as people save them, a line at a time."""

import codecs
import io
from collections.abc import Iterator
from pathlib import Path

_LONGEST_PIECE = 2**20

Line = tuple[int, str]
"""Its number, and its text with the line's end."""


def file_lines(path: Path) -> Iterator[Line]:
    with path.open("rb") as stream:
        yield from lines(stream)


def lines(stream: io.BufferedReader) -> Iterator[Line]:
    """A very long line comes in pieces of one number, so that memory stays bounded."""
    # PowerShell's `>` writes UTF-16.
    wide = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    with io.TextIOWrapper(stream, "utf-16" if wide else "utf-8-sig", errors="replace") as text:
        number = 1
        while piece := text.readline(_LONGEST_PIECE):
            yield number, piece
            number += piece.endswith("\n")


def printable(text: str) -> str:
    """With control characters escaped, so that a name cannot steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
