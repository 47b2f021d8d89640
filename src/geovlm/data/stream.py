"""A file's rows as batches of questions: grouped by scene, decoded ahead, and divided among ranks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from geovlm.ahead import ahead
from geovlm.data.dataset import Dataset, by_scene
from geovlm.data.loading import Shown
from geovlm.data.records import Record
from geovlm.errors import InputError
from geovlm.inference.encoded import EncodedScene
from geovlm.inference.sense import Question
from geovlm.runtime.ranks import Ranks

_BATCH_FRAMES, _BATCH_QUESTIONS = 16, 64


@dataclass(frozen=True)
class Loaded:
    """A row with its first question ready to ask."""

    number: int
    record: Record
    shown: Shown
    question: Question


@dataclass(frozen=True)
class Failed:
    number: int
    cause: str


def scenes_for(dataset: Dataset, rows: np.ndarray, ranks: Ranks) -> list[np.ndarray]:
    """This rank's scenes, each as its rows."""
    return by_scene(dataset.scenes, rows)[ranks.rank :: ranks.count]


def in_batches(
    dataset: Dataset, scenes: Sequence[np.ndarray], prepare: Callable[[int], tuple[Shown, EncodedScene]]
) -> Iterator[list[Loaded | Failed]]:
    """Small scenes are answered together, and a large one in parts, so that a kill loses little."""

    def load(rows: np.ndarray) -> list[Loaded | Failed]:
        records = {number: dataset[number] for number in rows.tolist()}
        try:
            shown, scene = prepare(int(rows[0]))
        except InputError as error:
            return [Failed(number, str(error)) for number in records]
        scene.resize_ahead(geometry=not scene.assembly.config.on_demand)
        return [
            Loaded(number, record, shown, Question(scene, shown.dialogue(record))) for number, record in records.items()
        ]

    batch: list[Loaded | Failed] = []
    frames = 0
    for rows in ahead(load, scenes):
        batch += rows
        frames += len(rows[0].shown.frames) if isinstance(rows[0], Loaded) else 0
        if frames >= _BATCH_FRAMES or len(batch) >= _BATCH_QUESTIONS:
            yield from (batch[start : start + _BATCH_QUESTIONS] for start in range(0, len(batch), _BATCH_QUESTIONS))
            batch, frames = [], 0
    if batch:
        yield batch
