"""QuantiPhy: sizes, speeds and accelerations in videos."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from geovlm.scoring import lenient, parsers
from geovlm.scoring.benchmark import (
    Benchmark,
    Hub,
    Mark,
    Protocol,
    Row,
    ScoreOptions,
    mean_of_groups,
    mean_of_rows,
    value,
)
from geovlm.scoring.catalog.common import in_percent
from geovlm.scoring.metrics import marked, quantiphy_accuracy
from geovlm.scoring.summary import added


def _quantiphy_truth(row: Row) -> float:
    return float(row.get("ground_truth_posterior") or row.get("answer") or 0)


def _quantiphy_prompt(row: Row) -> str:
    prior = row.get("ground_truth_prior") or row.get("prior")
    context = f"Context: {prior}\n" if prior else ""
    return f"{context}Question: {value(row, 'question')}\nAnswer the question with a single number."


def _quantiphy_mark(official: bool, row: Row, reply: str, _: ScoreOptions) -> Mark:
    video, truth = value(row, "video_type"), _quantiphy_truth(row)
    found = parsers.last_number(reply)
    if official:  # Its scorer is given numbers, and takes their size.
        found = lenient.number(reply) if len(reply.split()) == 1 else found
        found = found and abs(found)
    score, forgiving = (quantiphy_accuracy(one, truth) for one in (found, lenient.number(reply)))
    mark = marked(score, forgiving, found, truth, value(row, "inference_type")[0] + video[1])
    objects = {"M": "multiple", "S": "single"}.get(video[2], video[2])
    return replace(mark, details={"subsets": (f"background_{video[3]}", f"objects_{objects}"), "invalid": not found})


def _quantiphy_figures(marks: Sequence[Mark]) -> dict[str, float]:
    def mean_of_categories(subset: str | None) -> float:
        return mean_of_groups(added(mark.cells for mark in marks if subset in (None, *mark.details["subsets"])))

    subsets = sorted({subset for mark in marks for subset in mark.details["subsets"]})
    invalid = sum(mark.details["invalid"] for mark in marks) / len(marks)
    figures = {"mean_of_categories": mean_of_categories(None), "invalid": invalid}
    return in_percent(figures | {subset: mean_of_categories(subset) for subset in subsets})


_QUANTIPHY_PAPER = Protocol("GeoSense's harness", _quantiphy_prompt, partial(_quantiphy_mark, False), 64, mean_of_rows)
QUANTIPHY = Benchmark(
    "quantiphy",
    {
        "paper": _QUANTIPHY_PAPER,
        "official": replace(
            _QUANTIPHY_PAPER,
            rule="QuantiPhy's official scorer",
            mark=partial(_quantiphy_mark, True),
            overall=mean_of_groups,
        ),
    },
    media=lambda row: [f"validation_videos/{value(row, 'video_id')}.mp4"],
    hub=Hub("PaulineLi/QuantiPhy-validation", "validation", files=("validation_videos/*", "*.csv", "*.parquet")),
    rows=159,
    scene=lambda row: row.get("video_id"),
    select=lambda row: abs(_quantiphy_truth(row)) > 0,  # Its scorer skips rows with no truth to compare with.
    figures=_quantiphy_figures,
)
