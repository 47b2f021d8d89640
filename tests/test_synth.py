"""`geovlm synth`: its answers against the files that it wrote, and the `measured` encoder on them."""

import json
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh

import geovlm
from conftest import BACKBONES, first_logits, pictures, write_rows
from geovlm.boxes.camera import moved
from geovlm.data.dataset import Dataset
from geovlm.media.frame import Depth
from geovlm.scoring import lenient
from geovlm.synth.room_questions import bearing, gap

COLOURS = ["red", "blue", "green", "yellow"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    file = geovlm.synthesize(tmp_path_factory.mktemp("synth") / "rooms", scenes=16, frames=4)
    return file.parent, [json.loads(line) for line in file.read_text().splitlines()]


def of_type(made, kind):
    rows = [row for row in made[1] if row["question_type"] == kind]
    assert rows, kind
    return rows


def things(made, row):
    room = json.loads((made[0] / row["media"] / "room.json").read_text())
    return [(one["label"], geovlm.Box.from_numbers(one["bbox_3d"])) for one in room["objects"]]


def test_every_type_is_asked_and_its_own_answers_score_full_marks(made, tmp_path):
    assert Dataset.open(made[0] / "questions.jsonl").named_faults() == []
    scores = geovlm.score(
        "questions", write_rows(tmp_path / "p.jsonl", [row | {"prediction": row["answer"]} for row in made[1]])
    )
    assert (len(scores["per_type"]), set(scores["per_type"].values())) == (16, {100})


def test_depth_poses_and_boxes_agree(made):
    for row in of_type(made, "locate")[::3]:
        reply = json.loads(row["answer"])
        frame = geovlm.read_frames(made[0] / row["media"])[reply["frame"]]
        points = frame.points(np.argwhere(np.ones(frame.image.size))[::7])
        box = geovlm.Box.from_numbers(reply["bbox_3d"])
        assert (np.abs((points - box.center) @ box.rotation) < box.size / 2 + 0.03).all(1).mean() > 0.007
        size = json.loads((made[0] / row["media"] / "room.json").read_text())["size"]
        world = moved(points[points[:, 2] > 0], frame.pose)
        assert (world > -0.01).all() and (world < np.add(size, 0.01)).all()


def test_point_distances_are_euclidean(made):
    for row in of_type(made, "point_distance"):
        number, x, y = row["points"][next(n for n, colour in enumerate(COLOURS) if f" {colour}" in row["question"])]
        scene = made[0] / row["media"]
        depth = geovlm.media.images.read_depth(scene / f"depth/{number}.png")[y, x] / 1000
        ray = np.linalg.inv(np.loadtxt(scene / "intrinsic/intrinsic_depth.txt")[:3, :3]) @ [x, y, 1]
        assert float(row["answer"]) == pytest.approx(depth * np.linalg.norm(ray), abs=0.052)


def test_counts_and_directions(made):
    for row in of_type(made, "object_counting"):
        label = re.search(r"(?:many|each) ([a-z]+)", row["question"])[1]
        assert int(row["answer"]) == [name for name, _ in things(made, row)].count(label)
    checked = 0
    for row in of_type(made, "object_rel_direction"):
        names = re.findall(r"the (\w+)", row["question"])[:3]
        found = [[box.center for label, box in things(made, row) if label == name] for name in names]
        if all(len(centres) == 1 for centres in found):
            (here,), (ahead,), (target,) = found
            answer, left = (
                lenient.options_in(row["question"])[row["answer"]],
                np.cross(ahead - here, target - here)[2] > 0,
            )
            assert ("right" if left else "left") not in answer
            checked += 1
    assert checked > 3


def test_gaps_and_bearings():
    cube = geovlm.Box.from_numbers([0, 0, 0, 1, 1, 1])
    assert gap(cube, geovlm.Box.from_numbers([4, 5, 0, 1, 1, 1])) == pytest.approx(5)
    assert gap(cube, geovlm.Box.from_numbers([3, 0, 0, 1, 1, 1, np.pi / 4, 0, 0])) == pytest.approx(2.5 - 0.5**0.5)
    assert bearing(np.zeros(3), np.array([0, 2, 0]), np.array([-1, 0, 0])) == pytest.approx(90)


def test_a_blind_guess_does_badly(made):
    assert Counter(row["answer"] for row in of_type(made, "presence")) == {"yes": 16, "no": 16}
    distances = [float(row["answer"]) for row in of_type(made, "point_distance")]
    assert max(np.mean(np.abs(guess / np.array(distances) - 1) < 0.1) for guess in distances) < 0.3


def test_seeds_and_assets(cli, tmp_path):
    def content(name, *arguments):
        assert cli("synth", "--out", tmp_path / name, "--scenes", 2, "--frames", 1, *arguments).status == 0
        return [(tmp_path / name / file).read_bytes() for file in ("questions.jsonl", "scenes/00001/color/0.jpg")]

    (tmp_path / "meshes").mkdir()
    assert cli("synth", "--out", tmp_path / "none", "--assets", tmp_path / "meshes").refused("no mesh file")
    for label in ("Couch_A", "table", "chair", "lamp", "bed", "plant"):
        trimesh.creation.icosphere().export(tmp_path / f"meshes/{label}.glb")
    assert content("a") == content("b") != content("c", "--seed", 1)
    assert content("d", "--assets", tmp_path / "meshes") != content("e")


def test_questions_about_a_real_capture(shared, tmp_path):
    file = geovlm.synthesize(tmp_path / "out", capture=shared / "media/rgbd/hololens_lounge", scenes=4, frames=2)
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    assert (
        {"point_distance"}
        <= {row["question_type"] for row in rows}
        <= {"point_distance", "point_nearer", "point_separation"}
    )
    assert all(0.3 < float(row["answer"]) < 12 for row in rows if row["question_type"] == "point_distance")


def test_measured_features_are_the_patches_points(tiny, made):
    model = tiny("smolvlm-tiny", encoder="measured")
    frames = geovlm.read_frames(made[0] / "scenes/00000")
    features = model.scene(frames).encoded.geometry[7].view(4, 3, 3, 4, 4, 64).transpose(2, 3).reshape(4, 12, 12, 64)
    for frame, own in zip(frames, features.numpy(), strict=True):
        pixels = (np.stack(np.meshgrid(range(12), range(12)), -1) + 0.5) / 12 * frame.image.size - 0.5
        in_first = moved(frame.points(pixels), np.linalg.inv(frames[0].pose) @ frame.pose)
        assert np.median(np.linalg.norm(3 * own[..., 3:6] - in_first, axis=-1)) < 0.15


@pytest.mark.parametrize("backbone", BACKBONES)
def test_measured_geometry_is_metric_and_bears_holes(tiny, made, backbone, tmp_path):
    tiny(backbone, encoder="measured").save(tmp_path / "model")
    model, frames = geovlm.load(tmp_path / "model"), geovlm.read_frames(made[0] / "scenes/00001", 2)

    def logits(change=lambda metres: metres, **fields):
        changed = [replace(frame, depth=Depth(change(frame.depth.metres), frame.camera), **fields) for frame in frames]
        return first_logits(model.scene(changed), "How far?")

    random, exact = np.random.default_rng(0), logits()
    rough = logits(lambda metres: metres * (random.random(metres.shape) > 0.1) * random.normal(1, 0.002, metres.shape))
    assert (rough - exact).norm() < (logits(lambda metres: 2 * metres) - exact).norm() / 2
    assert torch.isfinite(logits(pose=None)).all()
    with pytest.raises(geovlm.InputError, match="no depth"):
        model.scene(pictures())


def test_the_questions_train_and_evaluate(tiny, made, tmp_path):
    tiny("smolvlm-tiny", encoder="measured").save(tmp_path / "start")
    rows = [of_type(made, kind)[0] for kind in ("locate", "point_distance", "detect")]
    data = write_rows(tmp_path / "rows.jsonl", [row | {"media": str(made[0] / row["media"])} for row in rows])
    model = geovlm.train(model=tmp_path / "start", data=data, steps=2, out=tmp_path / "model")
    assert geovlm.evaluate(data, model, out=tmp_path / "run", max_new_tokens=2)["failed"] == 0
    asked = json.loads((tmp_path / "run/predictions.jsonl").read_text().splitlines()[0])
    assert asked["geovlm"]["prompt"].startswith("Frame-0: <image>Frame-1: <image>")
    write_rows(
        data,
        [
            rows[1] | {"media": str(made[0] / "scenes/00000"), "points": [[9, 1, 1]]},
            rows[1] | {"media": str(made[0] / "scenes/00000/color")},
        ],
    )
    with pytest.raises(geovlm.InputError, match=r"line 1: a point is on frame 9.*line 2: its media has no depth"):
        geovlm.train(model=tmp_path / "start", data=data, out=tmp_path / "bad")
