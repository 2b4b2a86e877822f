"""A problem in the syntax of oneDNN's benchdnn, such as `mb128ic768oc768n"bert*4"`."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TypeVar

from treadle._bench.errors import UnsupportedError, WorkloadError

_SIZE = "[0-9]{1,18}"
_SHAPE = f"{_SIZE}(?:x{_SIZE})*"
_PAIR = re.compile(rf"_*([a-mo-z][a-z]*)(-?{_SIZE})_*")
_FACTORS = re.compile(rf"({_SHAPE}):({_SHAPE})(?::{_SHAPE})?_*")
_LETTERED_FACTORS = re.compile(rf"(?:m?b({_SIZE})_?)?m({_SIZE})_?n({_SIZE})_?k({_SIZE})_*")
_ONE_SHAPE = re.compile(rf"({_SHAPE})_*")
_EPSILON = re.compile(r"^([^n]*?)eps[0-9.]+(?:e[-+]?[0-9]+)?f?_*")
_NAME = re.compile(rf'n("?)([^"]*?)(?:\*({_SIZE}))?\1(?:\*({_SIZE}))?')
_MOST_ELEMENTS = 2**30
_RNN_KEYS = {"l", "t", "sic", "slc", "dhc", "dic"}
_CONV_KEYS = {"g", "kd", "kh", "kw", "od", "oh", "ow"}

_Meaning = TypeVar("_Meaning")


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
    """In place of keys: a matmul's two shapes, or the one of a layer norm, softmax or eltwise."""
    written_name: str = ""
    """With its `n`, quotes and count."""

    @property
    def shape(self) -> str:
        if self.factors:
            return ":".join("x".join(map(str, factor)) for factor in self.factors)
        return "".join(f"{key}{size}" for key, size in self.sizes.items())

    @property
    def operator(self) -> str:
        """What its driver stands for, or else what its keys suggest."""
        if "driver" in self.options:
            return "linear" if self.options["driver"] == "ip" else self.options["driver"]
        if self.factors:
            return "matmul"
        if _CONV_KEYS & self.sizes.keys():
            return "conv"
        return "rnn" if _RNN_KEYS & self.sizes.keys() else "linear"

    def check_keys(self, required: Collection[str], optional: Collection[str]) -> None:
        for key in self.sizes:
            if key not in required and key not in optional:
                known = ", ".join([*required, *optional])
                raise WorkloadError(self.place, f"unknown key {key!r}; expected one of {known}")
        for key in required:
            if key not in self.sizes:
                raise WorkloadError(self.place, f"{self.shape} lacks the key {key!r}")

    def check_positive(self, or_zero: Collection[str] = ()) -> None:
        for key, size in self.sizes.items():
            if size < (least := 0 if key in or_zero else 1):
                # oneDNN takes an empty batch, though there is nothing to time.
                error = UnsupportedError if (key, size) == ("mb", 0) else WorkloadError
                raise error(self.place, f"{key} is {size}; expected {least} or more")

    def check_elements(self, count: int) -> None:
        if count > _MOST_ELEMENTS:
            raise UnsupportedError(self.place, f"{self.shape} has a tensor of over 2^30 elements")

    def option(
        self, key: str, meanings: Mapping[str, _Meaning], unsupported: Collection[str] = ()
    ) -> _Meaning:
        """What the option's value stands for, in upper or lower case. The first is the default."""
        given = self.options.get(key, next(iter(meanings)))
        spellings = {each.lower(): each for each in (*meanings, *unsupported)}
        if (value := spellings.get(given.lower())) is None:
            known = ", ".join(meanings)
            raise WorkloadError(self.place, f"--{key} is {given!r}; expected one of {known}")
        if value in unsupported:
            raise UnsupportedError(self.place, f"--{key}={value}")
        return meanings[value]


def parse_problem(text: str, options: Mapping[str, str], place: str) -> Problem:
    sizes: dict[str, int] = {}
    factors, rest = _parse_factors(text)
    if options.get("driver") in ("bnorm", "gnorm"):
        rest = _EPSILON.sub(r"\1", rest)
    elif options.get("driver") in ("lnorm", "softmax", "eltwise") and not factors:
        factors, rest = _parse_shape(text)
    end = 0
    while not factors and (pair := _PAIR.match(rest, end)):
        if pair[1] in sizes:
            raise WorkloadError(place, f"the key {pair[1]!r} is given twice")
        sizes[pair[1]] = int(pair[2])
        end = pair.end()
    rest = rest[end:]
    name = _NAME.fullmatch(rest or "n")
    if not (sizes or factors) or not name:
        raise WorkloadError(
            place,
            f"cannot read {rest[:60]!r}; "
            'expected keys with integers and then a name, as in mb8ic64oc32n"layer"',
        )
    return Problem(sizes, name[2], int(name[3] or name[4] or 1), options, place, factors, rest)


def _parse_factors(text: str) -> tuple[tuple[tuple[int, ...], ...], str]:
    """A matmul's two shapes, if the text starts with them, and the rest of the text."""
    if product := _FACTORS.match(text):
        sides = tuple(tuple(map(int, side.split("x"))) for side in product.groups())
        return sides, text[product.end() :]
    if product := _LETTERED_FACTORS.match(text):
        *batch, rows, columns, depth = (int(size) for size in product.groups() if size)
        return ((*batch, rows, depth), (*batch, depth, columns)), text[product.end() :]
    return (), text


def _parse_shape(text: str) -> tuple[tuple[tuple[int, ...], ...], str]:
    if shape := _ONE_SHAPE.match(text):
        return (tuple(map(int, shape[1].split("x"))),), text[shape.end() :]
    return (), text
