"""The rendered rooms that the small models are trained and tested on."""

import json

import numpy as np

import geovlm
from geovlm.files import write_text

# name: synth's options. Short walks are cheap, and teach most; long ones keep the default of 8 frames familiar.
TRAINING = {
    "one": {"scenes": 600, "frames": 1},
    "one-noisy": {"scenes": 400, "frames": 1, "noisy_depth": True},
    "two": {"scenes": 250, "frames": 2, "noisy_depth": True},
    "four": {"scenes": 300, "frames": 4},
    "eight": {"scenes": 50, "frames": 8, "noisy_depth": True},
}
POINTS = {"scenes": 1400, "frames": 1, "seed": 100, "rays": 288, "each_type": 4}
CLOSE = {"scenes": 250, "frames": 2, "seed": 200, "rays": 288, "close_up": True}
TEST = {"scenes": 48, "frames": 4, "seed": 1000}
# The share of each type that is trained on, with measured depth and from colour alone. Long prompts and answers cost
# the most and are learned least. Colour gives no boxes, and its distances are only right for views like the close ones.
KEPT = {
    "point_distance": (1, 0.12),
    "point_nearer": (0.3, 0.25),
    "point_separation": (0.4, 0.12),
    "object_camera_distance": (0.5, 0.05),
    "object_size_estimation": (0.5, 0.15),
    "room_size_estimation": (1, 0.4),
    "object_abs_distance": (0.25, 0.1),
    "object_counting": (0.15, 0.2),
    "obj_appearance_order": (0.3, 0.7),
    "object_rel_distance": (0.08, 0.08),
    "object_rel_direction": (0.05, 0.03),
    "route_planning": (0.02, 0.02),
    "locate": (0.42, 0.02),
    "describe": (0.05, 0.05),
    "detect": (0.02, 0.01),
    "colour": (0.1, 0.25),
    "presence": (0.12, 0.2),
}
_COLOUR_SCENES = 0.6
GENERAL, BOXES = ("colour", "presence"), ("locate", "detect")
_MARKED_SHARE = 0.85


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


def points_file(work, assets):
    """The first lesson: reading one distance is learned far sooner without the other types' noise."""
    rows = synthesized(work, "points", assets=assets, **POINTS)
    return write_rows(work / "points.jsonl", [row for row in rows if row["question_type"] == "point_distance"])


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


def training_file(work, assets, from_colour):
    random, scenes = np.random.default_rng(0), {}
    sets = {
        name: {"seed": seed, "rays": 288, "each_type": 3, **own} for seed, (name, own) in enumerate(TRAINING.items())
    }
    for name, options in (sets | {"close": CLOSE}).items():
        for row in synthesized(work, name, assets=assets, **options):
            scenes.setdefault(row["media"], []).append(row)
    rows = []
    for media, own in scenes.items():
        # All of a scene's rows show its marks, or none does, so that its frames are encoded once.
        points = next((row["points"] for row in own if "points" in row), None)
        marks = {"points": points} if points and random.random() < _MARKED_SHARE else {}
        close, draw = media.startswith("rooms/close"), random.random()
        for row, chance in zip(own, random.random(len(own)), strict=True):
            share = 1 if close and row["question_type"] == "point_distance" else KEPT[row["question_type"]][from_colour]
            if from_colour and not close:  # The same rows from fewer scenes cost less to encode.
                share = share / _COLOUR_SCENES * (draw < _COLOUR_SCENES)
            if chance < share and (marks or "points" not in row):
                rows.append(_brief(row) | marks)
    return write_rows(work / f"{'video' if from_colour else 'rgbd'}.jsonl", rows)
