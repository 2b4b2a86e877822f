"""Writes a classifier of colours, its labels and a picture into a folder. It needs no package."""

import struct
import sys
from pathlib import Path

FLOAT = 1


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value // 128)


def message(*fields: tuple[int, int | bytes]) -> bytes:
    return b"".join(
        varint(8 * number) + varint(value)
        if isinstance(value, int)
        else varint(8 * number + 2) + varint(len(value)) + value
        for number, value in fields
    )


def value_info(name: bytes, *sizes: int) -> bytes:
    shape = message(*((1, message((1, size))) for size in sizes))
    return message((1, name), (2, message((1, message((1, FLOAT), (2, shape))))))


def node(operator: bytes, output: bytes, *inputs: bytes) -> bytes:
    return message((4, operator), (2, output), *((1, name) for name in inputs))


def classifier() -> bytes:
    """The score of a colour is its mean over the picture."""
    identity = struct.pack("<9f", 1, 0, 0, 0, 1, 0, 0, 0, 1)
    filters = message((1, 3), (1, 3), (1, 1), (1, 1), (2, FLOAT), (8, b"filters"), (9, identity))
    graph = message(
        (1, node(b"Conv", b"features", b"pixels", b"filters")),
        (1, node(b"GlobalAveragePool", b"means", b"features")),
        (1, node(b"Flatten", b"scores", b"means")),
        (5, filters),
        (11, value_info(b"pixels", 1, 3, 4, 4)),
        (12, value_info(b"scores", 1, 3)),
    )
    return message((1, 10), (8, message((2, 20))), (7, graph))


def picture() -> bytes:
    """Its central square is three quarters green and one quarter blue, between red margins."""
    red, green, blue = b"\xff\0\0", b"\0\xff\0", b"\0\0\xff"
    return b"P6\n# A comment\n24 8\n255\n" + (8 * red + 6 * green + 2 * blue + 8 * red) * 8


folder = Path(sys.argv[1])
(folder / "colours.onnx").write_bytes(classifier())
(folder / "colours.txt").write_text("red\ngreen\nblue\n")
(folder / "picture.ppm").write_bytes(picture())
