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
# The share of each type that is trained on. Long prompts and answers cost the most, and are learned least.
KEPT = {
    "point_distance": 1,
    "point_nearer": 0.3,
    "point_separation": 0.4,
    "object_camera_distance": 0.5,
    "object_size_estimation": 0.5,
    "room_size_estimation": 1,
    "object_abs_distance": 0.25,
    "object_counting": 0.15,
    "obj_appearance_order": 0.3,
    "object_rel_distance": 0.08,
    "object_rel_direction": 0.05,
    "route_planning": 0.02,
    "locate": 0.42,
    "describe": 0.05,
    "detect": 0.02,
    "colour": 0.1,
    "presence": 0.12,
}
# From colour alone, in how many scenes: what has to be guessed anew, and from close views what must not be lost.
_FROM_COLOUR = {
    "four": (100, ("room_size_estimation", "object_size_estimation", "object_abs_distance")),
    "close": (50, ("point_distance",)),
}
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


def training_file(work, assets):
    random, scenes = np.random.default_rng(0), {}
    sets = {
        name: {"seed": seed, "rays": 288, "each_type": 3, **own} for seed, (name, own) in enumerate(TRAINING.items())
    }
    for name, options in (sets | {"close": CLOSE}).items():
        for row in synthesized(work, name, assets=assets, **options):
            scenes.setdefault(row["media"], []).append(row)
    rows = []
    for own in scenes.values():
        # All of a scene's rows show its marks, or none does, so that its frames are encoded once.
        points = next((row["points"] for row in own if "points" in row), None)
        marks = {"points": points} if points and random.random() < _MARKED_SHARE else {}
        chances = random.random(1 + len(own))[1:]
        kept = [row for row, chance in zip(own, chances, strict=True) if chance < KEPT[row["question_type"]]]
        rows += [_brief(row) | marks for row in kept if marks or "points" not in row]
    return write_rows(work / "rgbd.jsonl", rows)


def colour_file(work, assets):
    """A few hundred of those rows, for the plain-video model."""
    rows = []
    for row in read_rows(training_file(work, assets)):
        _, name, _, number = row["media"].split("/")
        scenes, kinds = _FROM_COLOUR.get(name, (0, ()))
        rows += [row] * (int(number) < scenes and row["question_type"] in kinds)
    return write_rows(work / "video.jsonl", rows)
