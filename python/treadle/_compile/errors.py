"""How the backend says that some work is left to PyTorch."""


class UnsupportedError(Exception):
    """The message is the reason for leaving a node to PyTorch."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)
