class BenchError(Exception):
    """It ends the run, with its message and no traceback."""


class CannotRunError(BenchError):
    """A library has no implementation of this problem on this CPU."""


class WrongAnswerError(BenchError):
    """A contender's answer is too far from the f64 reference for its time to count."""
