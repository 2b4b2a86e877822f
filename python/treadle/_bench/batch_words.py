"""Splits a batch file into options and problems, without its comments and line breaks."""

import itertools
import re
from collections.abc import Iterable, Iterator

from treadle._bench import text
from treadle._bench.errors import WorkloadError

_LONGEST_WORD = 2**16

_PIECE = re.compile(
    r"""
      \#.*                          # A comment.
    | --match=(?!")\S*              # Quotes and `#` are ordinary characters in a pattern,
    | [^\s"\#n-]+n[^\s"]++(?!\S)    # and so is `#` in a problem's name.
    | (?:[^\s"\#]+|"[^"]*"?)+
    """,
    re.VERBOSE,
)
_PROBLEM_START = re.compile(r"(?:[bglmt]|mb|[ioksdp][cdhw]|s[il]c|d[hi]c)[0-9]|[0-9]+x")
_KEYS_OR_SHAPE = re.compile(r"[a-z]+[0-9]+_?[a-z]|[0-9]+x")
_KEY = re.compile(r"[a-w]+(?=[0-9])")


def words(lines: Iterable[text.Line], source: str) -> Iterator[tuple[str, str]]:
    """Each option or problem, with the place where it starts."""
    word, first, last, continued = "", 0, 0, False
    for number, parts in itertools.groupby(lines, key=lambda line: line[0]):
        # Files that were joined with `cat` have a byte-order mark in the middle.
        line = "".join(part for _, part in parts).lstrip("\ufeff").strip()
        for marked in _pieces(line, in_quotes=continued and _has_open_quote(word)):
            if piece := marked.removesuffix("\\"):
                if word and continued and _continues(word, piece):
                    word += piece
                elif word and number == last and _is_more_of_a_name(word, piece):
                    word += f" {piece}"
                else:
                    if word:
                        yield word, f"{source}:{first}"
                    word, first = piece, number
            if len(word) > _LONGEST_WORD:
                reason = f"an option or a problem is over {_LONGEST_WORD:,} characters long"
                raise WorkloadError(f"{source}:{first}", reason)
            last, continued = number, piece != marked
    if word:
        yield word, f"{source}:{first}"


def is_option(word: str) -> bool:
    """`-v5` is benchdnn's only short one."""
    return word.startswith("--") or re.fullmatch("-v[0-9]+", word) is not None


def _pieces(line: str, *, in_quotes: bool) -> list[str]:
    if in_quotes and line:
        first, *others = _pieces(f'"{line}', in_quotes=False)
        return [first[1:], *others]
    return [piece for piece in _PIECE.findall(line) if piece[0] != "#"]


def _has_open_quote(word: str) -> bool:
    return word.count('"') == 1 and (not word.startswith("--") or '="' in word)


def _continues(word: str, piece: str) -> bool:
    """benchdnn joins whatever a backslash stands between, with or without spaces around it.

    A command pasted from a shell has backslashes between whole words too. Those stay apart.
    """
    if _has_open_quote(word):
        return True
    if is_option(piece):
        return False
    if not _PROBLEM_START.match(piece):
        return True
    if is_option(word):
        return word.endswith(("=", ",", ":", "+"))
    (sizes, name_mark, _), more_sizes = word.partition("n"), piece.partition("n")[0]
    if name_mark:
        return False
    if ":" in more_sizes:
        return not sizes.strip("0123456789x")
    return set(_KEY.findall(sizes)).isdisjoint(_KEY.findall(more_sizes))


def _is_more_of_a_name(word: str, piece: str) -> bool:
    """A name without quotes takes the rest of its line, up to the next option or problem."""
    if piece.isdigit() and "n" not in word:  # A shape of one axis.
        return False
    return not (is_option(word) or is_option(piece) or _KEYS_OR_SHAPE.match(piece))
