"""What defines a benchmark: where its rows are, how they are asked, and how replies are marked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from geovlm.errors import InputError, unknown
from geovlm.settings import Settings

Row = dict[str, Any]
Parts = tuple[str | int, ...]  # Text, or the number of an item of media.
Cells = Mapping[str, tuple[float, float]]  # For each group of rows: the points won, and the points there were.


@dataclass(frozen=True)
class Mark:
    """One row's result."""

    score: float  # Usually from 0 to 1.
    kind: str
    truth: str  # For people to read.
    cells: Cells  # What it adds to the groups from which the overall score is computed.
    unreadable: bool = False
    lenient: Cells | None = None  # The same under a forgiving parser.
    details: Mapping[str, Any] = field(default_factory=dict)  # For the benchmark's further figures.


class ScoreOptions(Settings):
    """What only some benchmarks need."""

    exclude_ids: Path | None = None  # A file with one id a line, such as those that VSI-Bench's debiasing removes.
    proposals: Path | None = None  # Mask3D's boxes, for ScanRefer's refined scores.
    angles: Literal["ZXY", "zxy"] | None = None  # Of the replies' boxes. By default, the model's.
    truth_angles: Literal["ZXY", "zxy"] = "ZXY"


def mean_of_rows(cells: Cells) -> float:
    return sum(won for won, _ in cells.values()) / sum(possible for _, possible in cells.values())


def mean_of_groups(cells: Cells) -> float:
    return fmean(won / possible for won, possible in cells.values())


def nested_mean(parent: Callable[[str], str]) -> Callable[[Cells], float]:
    """The unweighted mean over parents of the unweighted mean of each one's groups."""
    return lambda cells: fmean(parent_means(cells, parent).values())


def parent_means(cells: Cells, parent: Callable[[str], str]) -> dict[str, float]:
    parents = dict.fromkeys(map(parent, cells))
    return {one: mean_of_groups({name: cells[name] for name in cells if parent(name) == one}) for one in parents}


@dataclass(frozen=True)
class Protocol:
    rule: str  # Whose rules these are, for the record of a result.
    prompt: Callable[[Row], str | Parts]  # Text alone follows the row's media.
    mark: Callable[[Row, str, ScoreOptions], Mark]
    max_new_tokens: int
    overall: Callable[[Cells], float] = mean_of_rows
    geosense_new_tokens: int | None = None  # Where GeoSense's code allows more.
    square_mixed_images: bool = False
    repetition_penalty: float | None = None  # By default, the model's.


@dataclass(frozen=True)
class Hub:
    repository: str
    split: str
    configs: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # Patterns of the media that is not inside the rows.
    annotations: tuple[str, ...] = ()  # Words in the path of the rows' file, where `datasets` cannot find it.


@dataclass(frozen=True)
class Benchmark:
    name: str
    protocols: Mapping[str, Protocol]
    media: Callable[[Row], Sequence[Any]]
    hub: Hub | None = None
    rows: int | None = None  # How many a whole run has.
    identifier: str | None = None  # The field that no two rows share.
    scene: Callable[[Row], object] = lambda row: None  # Rows of one scene are resampled together.
    select: Callable[[Row], bool] = lambda row: True
    # Scores that depend on all rows, and further figures in percent.
    finish: Callable[[list[Mark]], list[Mark]] = lambda marks: marks
    figures: Callable[[Sequence[Mark]], dict[str, Any]] = lambda marks: {}

    def protocol(self, name: str) -> Protocol:
        if name not in self.protocols:
            raise unknown(f"protocol of {self.name}", name, self.protocols)
        return self.protocols[name]


def value(row: Row, *names: str) -> Any:
    """The first of these fields that a row has. Later names are what other tools call it."""
    for name in names:
        if row.get(name) is not None:
            return row[name]
    raise InputError(f"it has no {names[0]}")
