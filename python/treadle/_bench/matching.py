"""benchdnn's `--match`: a POSIX basic regular expression, sought in a problem's command line."""

import contextlib
import functools
import re

from treadle._bench import conv_sizes
from treadle._bench.errors import WorkloadError
from treadle._bench.problem import Problem

_TOKEN = re.compile(r"\[\^?\]?(?:\[:\w+:\]|[^\]])*+\]|\\?.")
_BRACKET_TOKEN = re.compile(r"\[:\w+:\]|[\\\[&|~]")
_CLASSES = {
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:blank:]": r" \t",
    "[:cntrl:]": r"\x00-\x1f\x7f",
    "[:digit:]": "0-9",
    "[:graph:]": "!-~",
    "[:lower:]": "a-z",
    "[:print:]": " -~",
    "[:punct:]": r"!-/:-@\[-`{-~",
    "[:space:]": r"\s",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9A-Fa-f",
}
# These are operators with a backslash, and plain characters without: the reverse of Python's rule.
_OPERATORS = {rf"\{each}": each for each in "(){}|+?"} | {r"\<": r"\b(?=\w)", r"\>": r"\b(?<=\w)"}
_SHARED_TOKEN = re.compile(r"[.*^$\[]|\\[1-9bBsSwW]")
_UNPRINTED_OPTIONS = ("match", "mb", "l", "t", "driver", "dir", "dt")


def selects(pattern: str, problem: Problem) -> bool:
    """Its keys in their own order count too, since the results show it so."""
    name = problem.written_name
    return any(
        finds(pattern, text, problem.place)
        for text in (f"{_options(problem)} {_descriptor(problem)}{name}", problem.shape + name)
    )


def finds(pattern: str, text: str, place: str) -> bool:
    try:
        return _compiled(pattern).search(text) is not None
    except (re.error, OverflowError, RecursionError) as error:
        reason = f"--match is {pattern[:60]!r}; expected a POSIX basic regular expression"
        raise WorkloadError(place, reason) from error


@functools.lru_cache
def _compiled(pattern: str) -> re.Pattern[str]:
    parts: list[str] = []
    for token in _TOKEN.findall(pattern):
        if token in _OPERATORS:
            parts.append(_OPERATORS[token])
        elif token.startswith("[") and token != "[":
            parts.append("[" + _BRACKET_TOKEN.sub(_in_brackets, token[1:]))
        elif token == "*" and (not parts or parts[-1] in ("^", "(", "|")):
            parts.append(r"\*")
        else:
            parts.append(token if _SHARED_TOKEN.fullmatch(token) else re.escape(token[-1]))
    return re.compile("".join(parts))


def _in_brackets(token: re.Match[str]) -> str:
    if token[0].startswith("[:") and token[0] not in _CLASSES:
        raise re.error("unknown class")
    return _CLASSES.get(token[0], re.escape(token[0]))


def _options(problem: Problem) -> str:
    """benchdnn prints those that are not at their defaults."""
    given, operator = problem.options, problem.operator
    direction_key, type_key = ("prop", "cfg") if operator == "rnn" else ("dir", "dt")
    words = ["--ip" if operator == "linear" else f"--{operator}"]
    if (direction := given.get("dir", "FWD_B").upper()) != "FWD_B":
        words.append(f"--{direction_key}={direction}")
    if set(types := given.get("dt", "f32").lower().split(":")) != {"f32"}:
        each_tensor = types * 3 if len(types) == 1 and operator != "rnn" else types
        words.append(f"--{type_key}={':'.join(each_tensor)}")
    words += [f"--{key}={value}" for key, value in given.items() if key not in _UNPRINTED_OPTIONS]
    return " ".join(words)


def _descriptor(problem: Problem) -> str:
    """In benchdnn's order, with the sizes that it deduces."""
    given = problem.sizes
    if problem.factors:
        return problem.shape + "_" * bool(problem.written_name)
    if problem.operator == "rnn":
        state = given.get("sic", 0)
        hidden = given.get("dhc", state)
        usual = {"l": 1, "t": 1, "mb": 2, "sic": state, "slc": state, "dhc": hidden, "dic": hidden}
        return "".join(f"{key}{given.get(key, size)}" for key, size in usual.items())
    if problem.operator != "linear":
        # What is wrong with a problem is told only if it is selected.
        with contextlib.suppress(WorkloadError):
            return _conv_descriptor(problem)
        return problem.shape
    keys = [key for key in ("mb", "ic", "id", "ih", "iw", "oc") if key in given]
    return "".join(f"{key}{given[key]}" for key in keys if (key, given[key]) != ("mb", 2))


def _conv_descriptor(problem: Problem) -> str:
    sizes = conv_sizes.sizes(problem)
    axes = dict(zip("dhw"[-len(sizes.axes) :], sizes.axes, strict=True))
    if len(set(sizes.axes)) == 1:  # A square or a cube goes by its first axis.
        axes = dict([*axes.items()][:1])

    def spatial(key: str, field: str, less: int = 0) -> str:
        return "".join(f"{key}{at}{getattr(axis, field) - less}" for at, axis in axes.items())

    parts = [
        f"g{sizes.groups}" if "g" in problem.sizes else "",
        f"mb{sizes.batch}" if sizes.batch != 2 else "",
        f"ic{sizes.in_channels}{spatial('i', 'input')}",
        f"oc{sizes.out_channels}{spatial('o', 'output')}{spatial('k', 'kernel')}",
        spatial("s", "stride") if max(sizes.each("stride")) > 1 else "",
        spatial("p", "padding"),
        spatial("d", "dilation", less=1) if max(sizes.each("dilation")) > 1 else "",
    ]
    return "".join(parts)
