"""A suite is a module here that defines `SUITE`. They run in this order."""

from collections.abc import Collection

NAMES = (
    "linear-packed",
    "linear-packed-python",
    "linear-training",
    "linear-bf16",
    "linear-bf16-module",
    "linear-f16",
    "linear-fast-math",
    "linear-int8",
    "linear-new-rows",
    "linear-tiny-module",
    "matmul",
    "rnn-packed",
    "rnn-module",
    "rnn-training",
    "rnn-bf16",
    "rnn-unequal",
    "rnn-long",
    "conv-packed",
    "conv-gradients",
    "conv-module",
    "conv-bf16",
    "conv-int8",
    "operators",
    "attention",
    "embedding",
    "random-shapes",
    "models",
    "models-int8",
    "models-unfrozen",
    "models-training",
    "models-cold",
    "models-new-shape",
    "files",
    "files-start",
    "generation",
)


def select(choices: Collection[str]) -> list[str]:
    """A whole name chooses that suite alone. Any other text chooses all that start with it."""
    prefixes = tuple(choice for choice in choices if choice not in NAMES)
    return [name for name in NAMES if name in choices or name.startswith(prefixes)]
