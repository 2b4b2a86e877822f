"""The whole models and their sizes: `t` counts tokens or frames, and `ih` is an image's side."""

import dataclasses
from collections.abc import Sequence

from bench.session import Session
from treadle._bench import benchdnn
from treadle._bench.problem import Problem


def parse(*lines: str) -> list[Problem]:
    return benchdnn.parse(lines, "the models")


ALL = parse(
    'mb1t32n"minilm"',
    'mb16n"minilm"',
    'mb1t128n"bert"',
    'mb1ih224n"vit"',
    'mb1ih224n"resnet50"',
    'mb8ih224n"resnet50"',
    'mb1ih224n"resnet18"',
    'mb1ih224n"mobilenet_v2"',
    'mb1t3000n"whisper"',
    'mb64t50n"tts_angular"',
    'mb1t160n"tts_angular"',
)


def with_more_time(session: Session) -> Session:
    """A layer's time would give a model too few rounds to outlast a noisy moment."""
    return dataclasses.replace(session, seconds=10 * session.seconds)


def chosen(session: Session, problems: Sequence[Problem] = ALL) -> list[Problem]:
    return [] if session.own_problems else session.filtered(problems)
