"""The rows that a run asks: a benchmark's, or those of a user's own file."""

import hashlib
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import msgspec
import numpy as np

from geovlm.data.dataset import Dataset, refuse
from geovlm.data.records import Exchange, Record, media_items
from geovlm.data.rows import Row, Rows
from geovlm.errors import InputError
from geovlm.evaluation.predictions import excluded_ids, malformed
from geovlm.evaluation.sources import MediaFinder, find_data
from geovlm.scoring.benchmark import Benchmark, Protocol, ScoreOptions


@dataclass(frozen=True)
class Questions:
    dataset: Dataset
    chosen: np.ndarray  # The rows to ask.
    find: MediaFinder
    constant: Row  # Fields that each row has, whether or not its file says so.

    def sha256(self) -> str:
        """Of the chosen rows, embedded images included. The file format does not change it."""
        digest = hashlib.sha256()
        for number in self.chosen.tolist():
            digest.update(msgspec.msgpack.encode(self.dataset.rows[number], order="sorted"))
        return digest.hexdigest()

    def record(self, number: int) -> Record:
        """With its media found."""
        record = self.dataset[number]
        return record._replace(media=tuple(self.find(item) if isinstance(item, str) else item for item in record.media))

    def first(self, count: int | None) -> "Questions":
        return replace(self, chosen=self.chosen[:count])

    def require_some_media(self) -> None:
        """A missing file fails its rows. If all are missing, the folder is wrong."""
        missing = None
        for number in self.chosen.tolist():
            media = self.dataset[number].media
            if media and all(isinstance(item, bytes) or self.find.exists(item) for item in media):
                return
            missing = missing or next((item for item in media if isinstance(item, str)), None)
        if missing:
            raise InputError(f"none of the rows' media is there, such as {self.find(missing)}")


def own_questions(path: Path, media_root: Path | None) -> Questions:
    dataset = Dataset.open(path, media_root)
    dataset.require_answers(asking_is_enough=False)
    refuse(dataset.named_faults())
    return Questions(dataset, dataset.good, MediaFinder([]), {})


def benchmark_questions(
    benchmark: Benchmark, protocol: Protocol, data: Path | None, media_root: Path | None, options: ScoreOptions
) -> Questions:
    if benchmark.hub is None:
        raise InputError(f"{benchmark.name} has no rows of its own; pass your file in its place")
    found = find_data(benchmark.hub, data)
    rows, excluded = _Chained(found.tables), excluded_ids(options)
    # Older revisions of VSI-Bench say only by their configuration that they are debiased.
    constant = {"pruned": False} if found.is_config and benchmark.hub.configs == ("debiased",) else {}

    def parse(row: Row) -> Record:
        with malformed("cannot be asked"):
            media, prompt = media_items(list(benchmark.media(row)), ""), protocol.prompt(row)
        return Record(media, (Exchange((*range(len(media)), prompt) if isinstance(prompt, str) else prompt, None),))

    dataset = Dataset(rows, parse)
    refuse(dataset.named_faults())
    chosen, places = [], dict[str, int]()
    for number in range(len(rows)):
        with malformed(rows.place(number)):
            row = constant | rows[number]
            identifier = str(row.get(benchmark.identifier or "id", rows.place(number)))
            if benchmark.select(row) and identifier not in excluded:
                if benchmark.identifier and places.setdefault(identifier, number) != number:
                    raise InputError(f"{benchmark.identifier} {identifier} is also at {rows.place(places[identifier])}")
                protocol.mark(row, "", options)  # What cannot be scored is found before hours are spent on it.
                chosen.append(number)
    if not chosen:
        raise InputError(f"{rows.path}: none of its rows belong to {benchmark.name}")
    return Questions(
        dataset, np.array(chosen), MediaFinder([media_root.absolute()] if media_root else found.roots), constant
    )


class _Chained(Rows):
    def __init__(self, tables: Sequence[Rows]) -> None:
        super().__init__(tables[0].path)
        self._tables, self._starts = tables, [0, *accumulate(map(len, tables))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, number: int) -> Row:
        table, own = self._locate(number)
        return table[own]

    def place(self, number: int) -> str:
        table, own = self._locate(number)
        return table.place(own)

    def _locate(self, number: int) -> tuple[Rows, int]:
        which = bisect_right(self._starts, number) - 1
        return self._tables[which], number - self._starts[which]
