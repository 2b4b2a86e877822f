"""Reads benchdnn's batch files: problems, and options that hold for the problems after them."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from treadle._bench import batch_words, matching, operations, text
from treadle._bench.errors import UnsupportedError, WorkloadError
from treadle._bench.problem import Problem, parse_problem

MOST_CHARACTERS = 2**24
"""In a batch file and all that it includes."""
_DEEPEST_NESTING = 32
_MOST_INCLUDES = 10_000
_MOST_PROBLEMS = 100_000

DRIVERS = ("conv", "deconv", "ip", "matmul", "rnn", *operations.DRIVERS)
OTHER_DRIVERS = (
    *("binary", "brgemm", "concat", "gated_mlp", "graph", "lrn", "prelu", "reduction", "reorder"),
    *("resampling", "sdpa", "shuffle", "sum", "zeropad"),
)
_SYNONYMS = {"cfg": "dt", "sdt": "dt", "prop": "dir", "bia_dt": "bia-dt"}
_SIZE_OPTIONS = ("mb", "l", "t")
_LIST_OPTIONS = (
    *_SIZE_OPTIONS,
    *("dir", "dt", "bia-dt", "alg", "direction", "activation", "with-peephole"),
    *("flags", "axis", "alpha", "beta"),
)
_MATMUL_LIST_OPTIONS = (*_LIST_OPTIONS, "stag", "wtag")
USED_OPTIONS = ("driver", *_MATMUL_LIST_OPTIONS, "with-projection", "match", "grouped", "encoding")


def read_file(path: Path) -> list[Problem]:
    return _some(Reader().read(text.file_lines(path), str(path), path), str(path))


def parse(lines: Iterable[str], source: str) -> list[Problem]:
    numbered = enumerate((f"{line}\n" for line in lines), start=1)
    return _some(Reader().read(numbered, source), source)


def _some(problems: Iterable[Problem], source: str) -> list[Problem]:
    if not (listed := list(problems)):
        raise WorkloadError(source, "there is no problem in it")
    return listed


def _refuse(error: UnsupportedError) -> None:
    raise error


class Reader:
    """As in benchdnn, what an included file sets still holds after it."""

    def __init__(
        self,
        options: Mapping[str, str] | None = None,
        skip: Callable[[UnsupportedError], None] = _refuse,
    ) -> None:
        self.options = dict(options or {})
        self.unmatched = 0
        """How many problems `--match` has left out."""
        self._skip = skip
        self._open_files: list[Path] = []
        self._characters = self._includes = self._problems = 0

    def read(
        self, lines: Iterable[text.Line], source: str, path: Path | None = None
    ) -> Iterator[Problem]:
        """`path` is the file's own, beside which it finds those that it includes."""
        self._open_files.append(path or Path("-"))
        for word, place in batch_words.words(self._bounded(lines, source), source):
            yield from self.take(word, place)
        self._open_files.pop()

    def take(self, word: str, place: str) -> Iterator[Problem]:
        """One option or one problem."""
        key, _, value = word.removeprefix("--").partition("=")
        if re.fullmatch('".*"', value):
            value = value[1:-1]
        if not batch_words.is_option(word):
            yield from self._problems_of(word, place)
        elif not word.startswith("--"):
            self.options["verbose"] = word.removeprefix("-v")
        elif key == "batch":
            yield from self._include(value, place)
        elif key == "reset":
            self.options = {key: value for key, value in self.options.items() if key == "driver"}
        elif key in DRIVERS or key in OTHER_DRIVERS:
            if self.options.get("driver", key) != key:
                self.options = {}  # Each driver has options of its own.
            self.options["driver"] = key
        elif "=" not in word:
            raise WorkloadError(place, f"cannot read {word[:60]!r}; expected --option=value")
        elif value:
            self.options[_SYNONYMS.get(key, key)] = value
        else:
            self.options.pop(_SYNONYMS.get(key, key), None)

    def _problems_of(self, word: str, place: str) -> Iterator[Problem]:
        """One for each combination of the options' lists, as in `--dir=FWD_B,BWD_D`."""
        pattern = self.options.get("match")
        if (driver := self.options.get("driver")) in OTHER_DRIVERS:
            if pattern is None or matching.finds(pattern, word, place):
                self._skip(UnsupportedError(place, driver))
            else:
                self.unmatched += 1
            return
        problem = parse_problem(word, self.options, place)
        keys = _MATMUL_LIST_OPTIONS if problem.operator == "matmul" else _LIST_OPTIONS
        lists = {key: self.options[key].split(",") for key in keys if key in self.options}
        self._problems += math.prod(map(len, lists.values()))
        if self._problems > _MOST_PROBLEMS:
            raise WorkloadError(place, f"there are over {_MOST_PROBLEMS:,} problems")
        for values in itertools.product(*lists.values()):
            options = self.options | dict(zip(lists, values, strict=True))
            each = _resized(dataclasses.replace(problem, options=options))
            if pattern is None or matching.selects(pattern, each):
                yield each
            else:
                self.unmatched += 1

    def _include(self, name: str, place: str) -> Iterator[Problem]:
        folders = [*(each.parent for each in reversed(self._open_files)), Path()]
        path = next((each / name for each in folders if (each / name).is_file()), None)
        if path is None:
            raise WorkloadError(place, f"there is no batch file {name!r}")
        if path.resolve() in map(Path.resolve, self._open_files):
            raise WorkloadError(place, f"{name} includes itself")
        self._includes += 1
        if len(self._open_files) >= _DEEPEST_NESTING or self._includes > _MOST_INCLUDES:
            limits = f"{_DEEPEST_NESTING} deep or {_MOST_INCLUDES:,} times"
            raise WorkloadError(place, f"--batch is used over {limits}")
        yield from self.read(text.file_lines(path), str(path), path)

    def _bounded(self, lines: Iterable[text.Line], source: str) -> Iterator[text.Line]:
        for number, line in lines:
            self._characters += len(line)
            if self._characters > MOST_CHARACTERS:
                raise WorkloadError(f"{source}:{number}", "the batch files are over 16 MiB")
            yield number, line


def _resized(problem: Problem) -> Problem:
    """`--mb`, `--l` and `--t` override a problem's own sizes, unless they are 0."""
    sizes = dict(problem.sizes)
    for key in {"rnn": _SIZE_OPTIONS, "matmul": (), "lnorm": ()}.get(problem.operator, ("mb",)):
        value = problem.options.get(key, "0")
        if not re.fullmatch("[0-9]{1,18}", value):
            raise WorkloadError(problem.place, f"--{key} is {value[:60]!r}; expected an integer")
        if int(value):
            sizes[key] = int(value)
    if len(problem.factors) == 1 and "mb" in sizes:
        return dataclasses.replace(problem, factors=((sizes["mb"], *problem.factors[0][1:]),))
    return dataclasses.replace(problem, sizes=sizes)
