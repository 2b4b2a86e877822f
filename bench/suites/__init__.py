"""A suite is a module here that defines `SUITE`. They run in this order."""

NAMES = (
    "packed",
    "packed-python",
    "training",
    "bf16",
    "bf16-module",
    "fast-math",
    "new-rows",
    "tiny-module",
)
