"""Gathers the distinct layers of problems, batch files and logs, and what it has to skip."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from treadle._bench import benchdnn, text, verbose_log
from treadle._bench.errors import UnsupportedError, WorkloadError
from treadle._bench.layers import Layer, Pass, layer_of
from treadle._bench.problem import Problem

_MOST_LAYERS = 10_000
_MOST_REASONS = 50
_MOST_REMEMBERED_CALLS = 20_000


@dataclass
class Use:
    first: Problem
    calls: int = 0


@dataclass
class Skip:
    first_place: str
    calls: int = 0


@dataclass
class Workload:
    uses: dict[Layer, Use] = field(default_factory=dict)
    skipped: dict[str, Skip] = field(default_factory=dict)
    """By reason."""
    ignored_options: set[str] = field(default_factory=set)
    unmatched: int = 0
    """How many problems `--match` has left out."""

    def add_problems(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            try:
                self._count(layer_of(problem), problem)
            except UnsupportedError as error:
                self.skip(error, problem.count)

    def add_file(
        self, lines: Iterator[text.Line], source: str, path: Path | None, options: dict[str, str]
    ) -> None:
        """A log or a batch file. `options` are those that a batch file starts with."""
        before = self._seen()
        self._read_file(lines, source, path, options)
        if self._seen() == before:
            raise WorkloadError(source, "there is no problem in it, and no exec line of oneDNN")

    def skip(self, error: WorkloadError, calls: int = 1) -> None:
        fits = error.reason in self.skipped or len(self.skipped) < _MOST_REASONS
        reason = error.reason if fits else "other reasons"
        self.skipped.setdefault(reason, Skip(error.place)).calls += calls

    def layers(self) -> list[tuple[Layer, Use]]:
        """A layer with a backward pass is being trained, so its weights cannot stay packed.

        The direction in a log does not tell: PyTorch says `forward_training` in inference too.
        """
        trained = {each.sizes for each in self.uses if each.pass_ != Pass.FORWARD}
        return [
            (dataclasses.replace(layer, pass_=Pass.TRAINING_FORWARD), use)
            if layer.pass_ == Pass.FORWARD and layer.sizes in trained
            else (layer, use)
            for layer, use in self.uses.items()
        ]

    def _seen(self) -> int:
        uses, skips = self.uses.values(), self.skipped.values()
        return sum(use.calls for use in uses) + sum(skip.calls for skip in skips) + self.unmatched

    def _read_file(
        self, lines: Iterator[text.Line], source: str, path: Path | None, options: dict[str, str]
    ) -> None:
        """A program's own output may come before its log, so only the end proves a batch file."""
        head, size = [], 0
        for line in lines:
            head.append(line)
            if verbose_log.is_log_line(line[1]):
                self._add_log(itertools.chain(head, lines), source)
                return
            size += max(len(line[1]), 16)  # Short lines take memory and time too.
            if size > benchdnn.MOST_CHARACTERS:
                reason = "too long for a batch file, and no line of oneDNN's log is in its start"
                raise WorkloadError(source, reason)
        reader = benchdnn.Reader(options, self.skip)
        self.add_problems(reader.read(head, source, path))
        self.unmatched += reader.unmatched

    def _add_log(self, lines: Iterable[text.Line], source: str) -> None:
        """Nobody can mend a log, so what cannot be read is skipped, and named."""
        known: dict[str, Use | WorkloadError] = {}
        for number, line in lines:
            for call in verbose_log.calls(line):
                if call not in known:
                    if len(known) >= _MOST_REMEMBERED_CALLS:
                        known.clear()
                    known[call] = self._meaning(call, f"{source}:{number}")
                if isinstance(meaning := known[call], Use):
                    meaning.calls += 1
                else:
                    self.skip(meaning)

    def _meaning(self, call: str, place: str) -> Use | WorkloadError:
        try:
            problem = verbose_log.problem_of(call, place)
            layer = layer_of(problem)
        except WorkloadError as error:
            return error.with_traceback(None)
        return self._use(layer, problem)

    def _count(self, layer: Layer, problem: Problem) -> None:
        if problem.count < 1:
            raise WorkloadError(problem.place, "the count after * is 0; expected 1 or more")
        self._use(layer, problem).calls += problem.count

    def _use(self, layer: Layer, problem: Problem) -> Use:
        if layer not in self.uses and len(self.uses) >= _MOST_LAYERS:
            raise WorkloadError(problem.place, f"there are over {_MOST_LAYERS:,} distinct layers")
        self.ignored_options |= problem.options.keys() - benchdnn.USED_OPTIONS
        return self.uses.setdefault(layer, Use(problem))
