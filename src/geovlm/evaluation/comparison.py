"""`compare`: runs of one benchmark side by side, each against the first."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geovlm.errors import InputError
from geovlm.evaluation.predictions import Predictions
from geovlm.files import PathLike, read_json
from geovlm.runs import RESULTS_FILE, require_ours
from geovlm.scoring.benchmark import ScoreOptions, mean_of_rows
from geovlm.scoring.catalog import find_benchmark
from geovlm.scoring.summary import interval, resampled

OVERALL = "overall"


@dataclass(frozen=True)
class Run:
    name: str
    folder: Path
    results: dict[str, Any]
    predictions: Predictions


@dataclass(frozen=True)
class Difference:
    """A run's score on some rows, and how far it is from the first run's on the same rows."""

    score: float
    change: float
    interval: tuple[float, float] | None  # 95%, from resampling the same scenes in both.

    @property
    def verdict(self) -> str:
        """A drop or a gain is a change whose interval excludes zero. Any other fall is only lower."""
        if self.interval and (self.interval[1] < 0 or self.interval[0] > 0):
            return "drop" if self.change < 0 else "gain"
        return "lower" if self.change < -1e-9 else ""

    def __str__(self) -> str:
        spread = f" [{self.interval[0]:+.1f}, {self.interval[1]:+.1f}]" if self.interval else ""
        return f"{self.change:+.1f}{spread}"


@dataclass(frozen=True)
class Line:
    kind: str
    rows: int
    first: float
    others: list[Difference]


@dataclass(frozen=True)
class Comparison:
    runs: list[Run]
    lines: list[Line]  # The overall score, then each type of question.


def compare(runs: Sequence[PathLike]) -> Comparison:
    """Compare finished `evaluate` runs on the same rows."""
    if len(runs) < 2:
        raise InputError("comparing needs at least two runs")
    names = [Path(run).resolve().name for run in runs]
    unique = len(set(names)) == len(names)
    opened = [_open(name if unique else str(run), Path(run)) for name, run in zip(names, runs, strict=True)]
    first = opened[0]
    for run in opened[1:]:
        for key in ("benchmark", "data_sha256"):
            if run.results["made_with"][key] != first.results["made_with"][key]:
                raise InputError(
                    f"{run.folder} and {first.folder} are not runs on the same rows, so they cannot be paired"
                )
    kinds = sorted({mark.kind for mark in first.predictions.marks})
    return Comparison(opened, [_line(opened, kind) for kind in (None, *(kinds if len(kinds) > 1 else ()))])


def _open(name: str, folder: Path) -> Run:
    if not (folder / RESULTS_FILE).is_file():
        raise InputError(f"{folder}: not a finished run of `geovlm eval`")
    require_ours(folder, "eval")
    if "made_with" not in (results := read_json(folder / RESULTS_FILE)):
        raise InputError(f"{folder}: lmms-eval scored this run, so its rows cannot be paired")
    options = ScoreOptions.parse(results["made_with"]["scoring"], folder)
    return Run(name, folder, results, Predictions(find_benchmark(results["benchmark"]), folder, None, options))


def _line(runs: Sequence[Run], kind: str | None) -> Line:
    first = runs[0].predictions
    rows = [number for number, mark in enumerate(first.marks) if kind in (None, mark.kind)]
    scenes = [first.scenes[number] for number in rows]
    scores, draws = [], []
    for predictions in (run.predictions for run in runs):
        if kind is None:
            cells, overall = [mark.cells for mark in predictions.marks], predictions.protocol.overall
            scores.append(predictions.overall)
        else:
            cells, overall = [{kind: (predictions.marks[number].score, 1)} for number in rows], mean_of_rows
            scores.append(100 * sum(predictions.marks[number].score for number in rows) / len(rows))
        draws.append(resampled(cells, scenes, overall))
    others = [
        Difference(score, score - scores[0], interval(draw - draws[0], scenes))
        for score, draw in zip(scores[1:], draws[1:], strict=True)
    ]
    return Line(kind or OVERALL, len(rows), scores[0], others)
