"""The rendered rooms that the small models are trained and tested on."""

import json

import numpy as np

import geovlm
from geovlm.files import write_text

# name: synth's options. Single frames are cheap, and teach most; long walks keep the default of 8 frames familiar.
TRAINING = {
    "points": {"scenes": 1000, "frames": 1, "seed": 100, "each_type": 4},
    "one-noisy": {"scenes": 400, "frames": 1, "seed": 1, "each_type": 3, "noisy_depth": True},
    "close": {"scenes": 100, "frames": 2, "seed": 200, "close_up": True},
    "four": {"scenes": 280, "frames": 4, "seed": 3, "each_type": 3},
    "eight": {"scenes": 15, "frames": 8, "seed": 4, "each_type": 3, "noisy_depth": True},
}
TEST = {"scenes": 48, "frames": 4, "seed": 1000}
_RAYS = 288
_UNMARKED_EVERY = 7

# The share of each type that a stage trains on. Long prompts and answers cost the most, and are learned least.
_FIRST_LESSON = {"point_distance": 1, "point_nearer": 0.35, "point_separation": 0.4, "colour": 0.15}
_OF_ONE_FRAME = {
    "point_distance": 0.5,
    "point_nearer": 0.15,
    "point_separation": 0.45,
    "object_camera_distance": 0.5,
    "object_size_estimation": 0.2,
    "object_abs_distance": 0.05,
    "locate": 0.12,
    "describe": 0.01,
    "colour": 0.15,
    "presence": 0.08,
}
_OF_WALKS = {
    "point_distance": 1,
    "point_nearer": 0.5,
    "point_separation": 1,
    "object_size_estimation": 0.9,
    "room_size_estimation": 1,
    "object_abs_distance": 0.4,
    "object_counting": 0.2,
    "obj_appearance_order": 0.3,
    "object_rel_distance": 0.12,
    "object_rel_direction": 0.08,
    "route_planning": 0.04,
    "locate": 0.4,
    "describe": 0.06,
    "detect": 0.06,
    "colour": 0.3,
    "presence": 0.3,
}
# The scenes of each set on which the plain-video model gets used to estimated depth.
_FROM_COLOUR = {"points": 60, "close": 20, "four": 45}
GENERAL, BOXES = ("colour", "presence"), ("locate", "detect")


def read_rows(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def write_rows(file, rows):
    write_text(file, "".join(json.dumps(row) + "\n" for row in rows))
    return file


def synthesized(work, name, **options):
    """Its rows, with paths that start at `work`."""
    if not (file := work / "rooms" / name / "questions.jsonl").exists():
        geovlm.synthesize(file.parent, **options)
    return [row | {"media": f"rooms/{name}/{row['media']}"} for row in read_rows(file)]


def test_file(work, assets):
    return write_rows(work / "test.jsonl", synthesized(work, "test", assets=assets, **TEST))


def training_rows(work, assets, name):
    return synthesized(work, name, assets=assets, rays=_RAYS, **TRAINING[name])


def scene_number(row):
    return int(row["media"].rpartition("/")[2])


def chosen(rows, shares):
    """All of a scene's rows show its marks, or none does, so that its frames are encoded once."""
    marks = {row["media"]: row["points"] for row in rows if "points" in row and scene_number(row) % _UNMARKED_EVERY}
    chances = np.random.default_rng(len(shares)).random(len(rows))
    for row, chance in zip(rows, chances, strict=True):
        shown = {"points": marks[row["media"]]} if row["media"] in marks else {}
        if chance < shares.get(row["question_type"], 0) and (shown or "points" not in row):
            yield _brief(row) | shown


def _brief(row):
    """Boxes to a decimetre, without spaces: a quarter fewer tokens, and none that no model could predict."""
    if row["question_type"] not in BOXES:
        return row

    def line(entry):
        numbers = [round(number, 1) + 0.0 for number in entry["bbox_3d"]]
        numbers[3:6] = [max(0.1, side) for side in numbers[3:6]]
        return json.dumps(entry | {"bbox_3d": numbers}, separators=(",", ":"))

    truth = json.loads(row["answer"])
    return row | {"answer": line(truth) if isinstance(truth, dict) else "[\n" + ",\n".join(map(line, truth)) + "\n]"}


def points_file(work, assets):
    """The first lesson: reading marks is learned far sooner without the other types' noise."""
    rows = [row for name in ("points", "one-noisy") for row in training_rows(work, assets, name)]
    return write_rows(work / "points.jsonl", chosen(rows, _FIRST_LESSON))


def _second_lesson(work, assets, name):
    return chosen(training_rows(work, assets, name), _OF_ONE_FRAME if TRAINING[name]["frames"] == 1 else _OF_WALKS)


def training_file(work, assets):
    return write_rows(work / "rgbd.jsonl", [row for name in TRAINING for row in _second_lesson(work, assets, name)])


def colour_file(work, assets):
    rows = [
        row
        for name, scenes in _FROM_COLOUR.items()
        for row in _second_lesson(work, assets, name)
        if scene_number(row) < scenes
    ]
    return write_rows(work / "video.jsonl", rows)
