"""ScanRefer, Scan2Cap and 3D detection, on VG-LLM's annotation files and by its rules."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from statistics import fmean
from typing import Any

import numpy as np

from geovlm.boxes import Angles, Box, best_match, iou
from geovlm.errors import InputError, blame
from geovlm.files import read_json
from geovlm.scoring import box_replies, captions
from geovlm.scoring.benchmark import Benchmark, Cells, Hub, Mark, Parts, Protocol, Row, ScoreOptions, value
from geovlm.scoring.summary import by_kind

_RULE = "VG-LLM's harness"
_THRESHOLDS = (0.25, 0.5)


def _hub(*annotations: str, configs: tuple[str, ...] = ()) -> Hub:
    return Hub("zd11024/VG-LLM-Data", "val", configs, annotations=annotations)


def _images(row: Row) -> list[str]:
    return value(row, "images")


def _scene(row: Row) -> str | None:
    return PurePosixPath(row["images"][0]).parent.name if row.get("images") else row.get("scene")


def _kind(row: Row) -> str:
    return (row.get("metadata") or {}).get("question_type") or "all"


def _angles(row: Row, options: ScoreOptions) -> Angles:
    return options.angles or row.get("geovlm", {}).get("angles", "ZXY")


def _asked(row: Row) -> str:
    return value(row, "conversations")[0]["value"]


# ScanRefer


@lru_cache(maxsize=1)
def _proposals(path: Path, modified: int) -> dict[str, np.ndarray]:
    with blame(f"{path}: not scenes with boxes of six numbers", AttributeError, TypeError, ValueError):
        scenes = read_json(path).items()
        return {name.rpartition("/")[2]: np.array(boxes, float).reshape(len(boxes), 6) for name, boxes in scenes}


def _scanrefer_prompt(row: Row) -> Parts:
    labelled = (part for number in range(len(_images(row))) for part in (box_replies.frame_label(number), number))
    return *labelled, value(row, "prompt")


def _scanrefer_mark(row: Row, reply: str, options: ScoreOptions) -> Mark:
    truth, poses = Box.from_numbers(value(row, "gt_bbox"), options.truth_angles), value(row, "cam2global")

    def located(strict: bool) -> Box | None:
        """In the world, through the pose of the frame that the reply names."""
        if (found := box_replies.read_location(reply, len(poses), _angles(row, options), strict)) is None:
            return None
        pose = np.array(poses[found[0]], float)
        return found[1].transformed(value(row, "axis_align_matrix") @ pose) if np.isfinite(pose).all() else None

    box = located(strict=True)
    overlaps = {"": iou(truth, box) if box else 0.0}
    if options.proposals is not None:
        with blame(options.proposals, OSError):
            proposals = _proposals(options.proposals, options.proposals.stat().st_mtime_ns).get(str(_scene(row)))
        if proposals is None:
            raise InputError(f"{options.proposals} has no proposals for {_scene(row)}")
        best = best_match(box, proposals) if box else None
        overlaps["refined_"] = overlaps[""] if best is None else iou(truth, Box.from_numbers(proposals[best].tolist()))
    forgiving = iou(truth, loose) if box is None and (loose := located(strict=False)) else overlaps[""]
    hit, lenient_hit, kind = float(overlaps[""] >= 0.25), float(forgiving >= 0.25), _kind(row)
    return Mark(hit, kind, repr(truth), {kind: (hit, 1)}, box is None, {kind: (lenient_hit, 1)}, overlaps)


def _scanrefer_figures(marks: Sequence[Mark]) -> dict[str, Any]:
    figures = {}
    for stage in marks[0].details:
        for threshold in _THRESHOLDS:
            hits = [float(mark.details[stage] >= threshold) for mark in marks]
            figures[name := f"{stage}acc@{threshold}"] = 100 * fmean(hits)
            figures |= {f"{name}_{kind}": share for kind, share in by_kind(marks, hits).items() if kind != "all"}
    return figures


SCANREFER = Benchmark(
    "scanrefer",
    {
        "paper": Protocol(
            _RULE,
            _scanrefer_prompt,
            _scanrefer_mark,
            box_replies.LOCATE_TOKENS,
        )
    },
    _images,
    _hub("scanrefer"),
    rows=9508,
    scene=_scene,
    figures=_scanrefer_figures,
)

# Scan2Cap


def _scan2cap_mark(row: Row, reply: str, _: ScoreOptions) -> Mark:
    captions.require_pycocoevalcap()
    references = value(row, "annotations")
    if not isinstance(references, list) or not references:
        raise InputError("its annotations must be a list of captions")
    # An object that no proposal found well enough stays in the corpus, with an empty caption.
    details = {"caption": reply if float(value(row, "iou")) >= 0.5 else "", "references": references}
    return Mark(0, _kind(row), references[0], {}, not reply.strip(), details=details)


def _corpora(marks: Sequence[Mark]) -> tuple[captions.Corpus, captions.Corpus]:
    return captions.corpora([mark.details["caption"] for mark in marks], [mark.details["references"] for mark in marks])


def _with_cider(marks: list[Mark]) -> list[Mark]:
    scores = captions.cider(*_corpora(marks))
    return [
        replace(mark, score=score, cells={mark.kind: (score, 1)}) for mark, score in zip(marks, scores, strict=True)
    ]


SCAN2CAP = Benchmark(
    "scan2cap",
    {
        "paper": Protocol(
            _RULE, lambda row: _asked(row).replace("<image>", ""), _scan2cap_mark, box_replies.DESCRIBE_TOKENS
        )
    },
    _images,
    _hub("scan2cap"),
    rows=2068,
    scene=_scene,
    finish=_with_cider,
    figures=lambda marks: {
        "CIDEr": 100 * fmean(mark.score for mark in marks),
        **captions.other_metrics(*_corpora(marks)),
    },
)

# Detection

_EIGHT = ("chair", "cabinet", "table", "bin", "couch", "bed", "bathtub", "toilet")
_TWENTY = (
    *_EIGHT,
    "pillow",
    "lamp",
    "desk",
    "stand",
    "backpack",
    "ottoman",
    "dresser",
    "refrigerator",
    "stove",
    "microwave",
    "monitor",
    "computer",
)

# As published: the lamp counts twice, and no object is labelled "towl".
_THIRTY_ONE = (
    *_TWENTY,
    "window",
    "shelf",
    "curtain",
    "plant",
    "stairs",
    "picture",
    "book",
    "bottle",
    "sink",
    "lamp",
    "towl",
)


def _detection_mark(row: Row, reply: str, options: ScoreOptions) -> Mark:
    truths = [
        (entry["label"], Box.from_numbers(entry["bbox_3d"], options.truth_angles)) for entry in value(row, "boxes")
    ]
    found, loose = (box_replies.read_detections(reply, _angles(row, options), strict) for strict in (True, False))
    counts = _counts(found or [], truths)
    forgiving = counts if len(loose or []) == len(found or []) else _counts(loose or [], truths)
    cells = _f1_cells(counts)
    possible = sum(points for _, points in cells.values())
    score = sum(won for won, _ in cells.values()) / possible if possible else 1.0
    return Mark(
        score, "all", ", ".join(label for label, _ in truths), cells, found is None, _f1_cells(forgiving), counts
    )


def _counts(found: list[tuple[str, Box]], truths: list[tuple[str, Box]]) -> dict[str, Counter]:
    """In the reply's order, each box takes the unused truth of its label that it overlaps most."""
    hits, unused = Counter[str](), dict(enumerate(truths))
    for label, box in found:
        overlaps = {number: iou(truth, box) for number, (name, truth) in unused.items() if name == label}
        if overlaps and overlaps[best := max(overlaps, key=overlaps.__getitem__)] > 0.25:
            hits[label] += 1
            del unused[best]
    return {"hits": hits, "found": Counter(label for label, _ in found), "true": Counter(label for label, _ in truths)}


def _f1_cells(counts: dict[str, Counter]) -> Cells:
    return {label: (2 * counts["hits"][label], total) for label, total in (counts["found"] + counts["true"]).items()}


def _mean_f1(cells: Cells, labels: Sequence[str] = _THIRTY_ONE) -> float:
    return fmean(cells[label][0] / cells[label][1] if label in cells else 0 for label in labels)


def _detection_figures(marks: Sequence[Mark]) -> dict[str, Any]:
    counts = {name: Counter[str]() for name in ("hits", "found", "true")}
    for mark in marks:
        for name, counter in counts.items():
            counter.update(mark.details[name])
    figures = {}
    for suffix, labels in [("", _THIRTY_ONE), ("_20_classes", _TWENTY), ("_8_classes", _EIGHT)]:
        for name, among in [("precision", "found"), ("recall", "true")]:
            figures[name + suffix] = 100 * fmean(
                counts["hits"][label] / max(1, counts[among][label]) for label in labels
            )
        figures["f1" + suffix] = 100 * _mean_f1(_f1_cells(counts), labels)
    return figures


DETECTION = Benchmark(
    "detection",
    {
        "paper": Protocol(
            _RULE,
            lambda row: re.sub("<image>\n?", "", _asked(row)),
            _detection_mark,
            box_replies.DETECT_TOKENS,
            _mean_f1,
        )
    },
    _images,
    _hub("det", "detection", "threedod", configs=("4frames",)),
    scene=_scene,
    figures=_detection_figures,
)
