"""VSI-Bench: questions about videos of rooms."""

from dataclasses import replace
from functools import partial

from geovlm.errors import InputError, unknown
from geovlm.scoring import lenient, parsers
from geovlm.scoring.benchmark import Benchmark, Hub, Mark, Protocol, Row, ScoreOptions, nested_mean, parent_means, value
from geovlm.scoring.catalog.common import LMMS_EVAL, VIDEO_LEAD, Reader, in_percent, option_texts, options_prompt
from geovlm.scoring.metrics import choice, marked, relative_accuracy
from geovlm.scoring.summary import added

_VSI_NUMBERS = ("object_counting", "object_abs_distance", "object_size_estimation", "room_size_estimation")
_VSI_DIRECTIONS = tuple(f"object_rel_direction_{level}" for level in ("easy", "medium", "hard"))
_VSI_TYPES = (*_VSI_NUMBERS, *_VSI_DIRECTIONS, "object_rel_distance", "route_planning", "obj_appearance_order")


def _vsi_prompt(row: Row) -> str:
    if value(row, "question_type") in _VSI_NUMBERS:
        return f"{VIDEO_LEAD}\n{value(row, 'question')}\nPlease answer the question using a single word or phrase."
    return options_prompt(value(row, "question"), value(row, "options"))


def _vsi_mark(read_number: Reader, row: Row, reply: str, _: ScoreOptions) -> Mark:
    kind, truth = value(row, "question_type", "task"), str(value(row, "ground_truth", "gt"))
    if kind not in _VSI_TYPES:
        raise unknown("question type", kind, _VSI_TYPES)
    if "<vggt>" in reply:  # GeoSense's harness marks the replies of its second pass.
        reply = reply.replace("<vggt>", " ").strip()
    if kind not in _VSI_NUMBERS:
        return choice(parsers.first_word(reply), reply, truth, option_texts("\n".join(row.get("options") or ())), kind)
    found = read_number(reply)
    score, forgiving = (relative_accuracy(one, float(truth)) for one in (found, lenient.number(reply)))
    return marked(score, forgiving, found, truth, kind)


def _vsi_type(kind: str) -> str:
    return "object_rel_direction" if kind in _VSI_DIRECTIONS else kind


_VSI_PAPER = Protocol(
    "VSI-Bench's official scorer",
    _vsi_prompt,
    partial(_vsi_mark, parsers.first_word_as_number),
    max_new_tokens=16,
    overall=nested_mean(_vsi_type),
    geosense_new_tokens=256,
)
VSI = Benchmark(
    "vsibench",
    {
        "paper": _VSI_PAPER,
        "lmms-eval": replace(
            _VSI_PAPER, rule=LMMS_EVAL, mark=partial(_vsi_mark, parsers.first_number), geosense_new_tokens=None
        ),
    },
    media=lambda row: [f"{value(row, 'dataset')}/{value(row, 'scene_name')}.mp4"],
    hub=Hub("nyu-visionx/VSI-Bench", "test", ("full",), files=("*.zip",)),
    rows=5130,
    identifier="id",
    scene=lambda row: row.get("scene_name"),
    figures=lambda marks: {
        name: share
        for name, share in in_percent(parent_means(added(mark.cells for mark in marks), _vsi_type)).items()
        if name not in _VSI_TYPES
    },
)


def _is_debiased(row: Row) -> bool:
    if row.get("pruned") is None:
        raise InputError(
            "it has no `pruned` field; use vsibench, with --exclude-ids if these are not the debiased rows"
        )
    return str(row["pruned"]).lower() in ("false", "0")  # A table holds it as text.


VSI_DEBIASED = replace(
    VSI,
    name="vsibench-debiased",
    hub=Hub("nyu-visionx/VSI-Bench", "test", ("debiased",), files=("*.zip",)),
    rows=2362,
    select=_is_debiased,
)
