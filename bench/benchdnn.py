"""Reads problems in the syntax of oneDNN's benchdnn, such as `mb128ic768oc768n"bert*4"`."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

_PAIR = re.compile(r"([a-mo-z][a-z]*)(-?[0-9]{1,18})_?")
_FACTORS = re.compile(r"([0-9]{1,18}(?:x[0-9]{1,18})*):([0-9]{1,18}(?:x[0-9]{1,18})*)_?")
_OPTION = re.compile(r"--([^=\s]+)=?(\S*)\s*")
_NAME = re.compile(r'n("?)([^"]*?)(?:\*([0-9]{1,18}))?\1')
_MOST_ELEMENTS = 2**30

_Meaning = TypeVar("_Meaning")


class WorkloadError(ValueError):
    """A problem that cannot be read. The message names its place."""


@dataclass(frozen=True)
class Problem:
    sizes: Mapping[str, int]
    name: str
    count: int
    """How often the layer occurs in its model."""
    options: Mapping[str, str]
    """What the `--key=value` lines above it have set."""
    place: str
    factors: tuple[tuple[int, ...], ...] = ()
    """The two shapes of a matmul, which has no keys."""

    @property
    def shape(self) -> str:
        if self.factors:
            return ":".join("x".join(map(str, factor)) for factor in self.factors)
        return "".join(f"{key}{size}" for key, size in self.sizes.items())

    def check_keys(self, required: Collection[str], optional: Collection[str]) -> None:
        for key in self.sizes:
            if key not in required and key not in optional:
                known = ", ".join([*required, *optional])
                raise WorkloadError(f"{self.place}: unknown key {key!r}; expected one of {known}")
        for key in required:
            if key not in self.sizes:
                raise WorkloadError(f"{self.place}: {self.shape} lacks the key {key!r}")

    def check_positive(self, or_zero: Collection[str] = ()) -> None:
        for key, size in self.sizes.items():
            if size < (least := 0 if key in or_zero else 1):
                raise WorkloadError(f"{self.place}: {key} is {size}; expected {least} or more")

    def check_elements(self, count: int) -> None:
        if count > _MOST_ELEMENTS:
            raise WorkloadError(f"{self.place}: {self.shape} has a tensor of over 2^30 elements")

    def option(self, key: str, meanings: Mapping[str, _Meaning]) -> _Meaning:
        """What the option's value stands for. The first is the default."""
        value = self.options.get(key, next(iter(meanings)))
        if value not in meanings:
            known = ", ".join(meanings)
            raise WorkloadError(f"{self.place}: --{key} is {value!r}; expected one of {known}")
        return meanings[value]


def read_file(path: Path) -> list[Problem]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise WorkloadError(f"{path}: the file is not UTF-8 text; save it as UTF-8") from error
    return parse(text.split("\n"), str(path))


def parse(lines: Iterable[str], source: str) -> list[Problem]:
    problems = []
    options: dict[str, str] = {}
    for number, line in enumerate(lines, start=1):
        text = line.partition("#")[0].strip()
        while option := _OPTION.match(text):
            options = {} if option[1] == "reset" else {**options, option[1]: option[2]}
            text = text[option.end() :]
        if text:
            problems.append(_parse_problem(text, options, f"{source}:{number}"))
    if not problems:
        raise WorkloadError(f"{source}: there is no problem in it")
    return problems


def _parse_problem(text: str, options: Mapping[str, str], place: str) -> Problem:
    sizes: dict[str, int] = {}
    factors: tuple[tuple[int, ...], ...] = ()
    rest = text
    if product := _FACTORS.match(text):
        factors = tuple(tuple(map(int, side.split("x"))) for side in product.groups())
        rest = text[product.end() :]
    while not factors and (pair := _PAIR.match(rest)):
        if pair[1] in sizes:
            raise WorkloadError(f"{place}: the key {pair[1]!r} is given twice")
        sizes[pair[1]] = int(pair[2])
        rest = rest[pair.end() :]
    name = _NAME.fullmatch(rest or "n")
    if not (sizes or factors) or not name:
        raise WorkloadError(
            f"{place}: cannot read {rest[:60]!r}; "
            'expected keys with integers and then a name, as in mb8ic64oc32n"layer"'
        )
    return Problem(sizes, name[2], int(name[3] or 1), options, place, factors)
