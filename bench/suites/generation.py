"""Reading a prompt and writing tokens, through `generate`, against llama.cpp and eager PyTorch."""

import copy
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

import treadle
from bench import limits, report
from bench.models import problems
from bench.rivals import LLAMA_CPP, PYTORCH
from bench.session import CACHE, Session, Suite
from treadle._bench import timing
from treadle._bench.contenders import Array
from treadle._bench.errors import WrongAnswerError
from treadle._bench.problem import Problem

if TYPE_CHECKING:
    from bench.models.llamas import Writer, Written

_PROBLEMS = problems.parse('mb1t128n"smollm2"', 'mb1t2048n"smollm2"', 'mb1t128n"llama_1b"')
_FORMS: dict[Literal["int8", "int4"], str] = {"int8": "Q8_0", "int4": "Q4_0"}
"""Treadle's, each with llama.cpp's of the same width."""
_TOKENS = 33
_ROUNDS = 5
_TOLERANCE, _FOUR_BIT_TOLERANCE = 0.15, 0.8
"""Of the first token's logits, as a share of their deviation. Q4_0 errs by 0.6 on SmolLM2."""
_HEADINGS = (
    *("Name", "Context", "Form", "Rival", "First token ms", "Its ms", "Ratio"),
    *("Tokens/s", "Its tokens/s", "Ratio", "Of bandwidth"),
)


class _Comparison(NamedTuple):
    """Median seconds, and the median of the rounds' ratios."""

    ours: float
    theirs: float
    ratio: float


class _Row(NamedTuple):
    name: str
    context: int
    form: str
    rival: str
    first_token: _Comparison
    later_token: _Comparison
    bandwidth_share: float


def _check(who: str, logits: Array, expected: Array) -> None:
    tolerance = _FOUR_BIT_TOLERANCE if "4" in who else _TOLERANCE
    if not (error := np.std(logits - expected) / np.std(expected)) < tolerance:
        raise WrongAnswerError(f"the first logits of {who} err by {error:.2f} of their deviation")


def _bytes_of_a_step(model: Any, prompt: Sequence[int]) -> int:
    """The packed weights, and the keys and values halfway through the writing."""
    import torch

    from treadle._compile.observe import observe

    with observe() as seen:
        model.generate(torch.tensor([prompt[:8]]), max_new_tokens=1)
    config, context = model.config, len(prompt) + _TOKENS // 2
    values = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim * context
    return int(seen.packed_bytes + 4 * values)


def _rounds(writers: Mapping[str, "Writer"], prompt: Sequence[int]) -> dict[str, list["Written"]]:
    """Not by `timing.alternate`, which takes one time from a call, where a writer gives two."""
    firsts = {who: write(prompt, 4, True).first_logits for who, write in writers.items()}
    for who, logits in firsts.items():
        _check(who, logits, firsts[PYTORCH])
    rounds = [[write(prompt, _TOKENS, False) for write in writers.values()] for _ in range(_ROUNDS)]
    return {who: [each[place] for each in rounds] for place, who in enumerate(writers)}


def _compared(
    ours: Sequence["Written"], ways: Sequence[Sequence["Written"]], part: int
) -> _Comparison:
    """Against the rival's best way for that part of the work."""
    own = [each.seconds[part] for each in ours]
    best = min(([each.seconds[part] for each in way] for way in ways), key=statistics.median)
    return _Comparison(statistics.median(own), statistics.median(best), timing.ratio(own, best))


def _rows(session: Session, name: str, chosen: Sequence[Problem]) -> Iterator[tuple[int, _Row]]:
    from bench.models import llamas, samples

    is_published = name == "smollm2"
    stock = llamas.smollm() if is_published else llamas.billion()
    forms: list[Literal["int8", "int4"] | None] = [None, *_FORMS] if is_published else ["int8"]
    models = {
        form: treadle.optimize(
            copy.deepcopy(stock), freeze=True, compile=True, quantize=form, cache=CACHE / "graphs"
        )
        for form in forms
    }
    their_forms = [_FORMS[form] for form in forms if form and LLAMA_CPP in session.rivals.versions]
    words = samples.long_text_tokens(llamas.SMOLLM)
    for problem in chosen:
        prompt = [word % stock.config.vocab_size for word in words[: problem.sizes["t"]]]
        for threads in session.each_thread_count():
            writers: dict[str, Writer] = {
                form or "f32": llamas.by_generate(model) for form, model in models.items()
            }
            writers[PYTORCH] = llamas.by_generate(stock)
            for theirs in their_forms:
                path = llamas.gguf_file(stock, name, theirs)
                for flash in False, True:
                    writers[f"{LLAMA_CPP} {theirs}, {flash}"] = llamas.by_llama_cpp(
                        path, threads, len(prompt) + _TOKENS, flash_attention=flash
                    )
            results = _rounds(writers, prompt)
            for form, model in models.items():
                rival = f"{LLAMA_CPP} {_FORMS[form]}" if form else PYTORCH
                rival = rival if f"{rival}, True" in results else PYTORCH
                ways = [rounds for who, rounds in results.items() if who.startswith(rival)]
                label = form or "f32"
                first, later = (_compared(results[label], ways, part) for part in (0, 1))
                share = limits.read_seconds(_bytes_of_a_step(model, prompt), threads) / later.ours
                yield threads, _Row(name, len(prompt), label, rival, first, later, share)


def _cells(row: _Row) -> list[str]:
    first, later = row.first_token, row.later_token
    return [
        *(row.name, str(row.context), row.form, row.rival),
        *(f"{first.ours * 1e3:.0f}", f"{first.theirs * 1e3:.0f}", f"{first.ratio:.2f}"),
        *(f"{1 / later.ours:.1f}", f"{1 / later.theirs:.1f}", f"{later.ratio:.2f}"),
        f"{row.bandwidth_share:.0%}",
    ]


def _run(session: Session) -> Iterator[report.Table]:
    chosen = problems.chosen(session, _PROBLEMS)
    rows: dict[int, list[_Row]] = {}
    for name in dict.fromkeys(problem.name for problem in chosen):
        for threads, row in _rows(session, name, [each for each in chosen if each.name == name]):
            rows.setdefault(threads, []).append(row)
    for threads, results in rows.items():
        title = f"Generation, greedy, {report.describe_threads(threads)}"
        data = {"threads": threads, "results": results}
        yield report.Table(title, _HEADINGS, list(map(_cells, results)), data)


SUITE = Suite(_run, rivals=[PYTORCH, LLAMA_CPP], needs=[PYTORCH])
