"""`geovlm synth`: its answers against the files that it wrote, and the `measured` encoder on them."""

import json
import re
from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
import trimesh

import geovlm
from conftest import BACKBONES, first_logits, pictures, write_rows
from geovlm.boxes.camera import moved
from geovlm.data.dataset import Dataset
from geovlm.encoders.measured.solids import find_solids
from geovlm.media.capture import write_capture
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


def metres(row):
    """The answer is in the unit that the question names, or else names its own."""
    number, _, unit = row["answer"].partition(" ")
    named = re.search(r"\b(cm|centimet)|\bmet[er]{2}s", row["question"])
    assert bool(unit) != bool(named)
    return float(number) / (100 if named and named[1] else 1)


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
        rays = frame.depth.camera.rays(np.argwhere(np.ones(frame.depth.camera.size))[::7])
        points = rays * frame.depth.along(rays)[:, None]
        box = geovlm.Box.from_numbers(reply["bbox_3d"])
        assert (np.abs((points - box.center) @ box.rotation) < box.size / 2 + 0.03).all(1).mean() > 0.007
        size = json.loads((made[0] / row["media"] / "room.json").read_text())["size"]
        world = moved(points[points[:, 2] > 0], frame.pose)
        assert (world > -0.01).all() and (world < np.add(size, 0.01)).all()


def test_point_distances_are_euclidean(made):
    for row in of_type(made, "point_distance"):
        number, x, y = row["points"][next(n for n, colour in enumerate(COLOURS) if f" {colour}" in row["question"])]
        scene = made[0] / row["media"]
        colour, depth = (np.loadtxt(scene / f"intrinsic/intrinsic_{kind}.txt")[:3, :3] for kind in ("color", "depth"))
        ray = np.linalg.inv(colour) @ [x, y, 1]
        column, line, _ = np.rint(depth @ ray).astype(int)
        along = geovlm.media.images.read_depth(scene / f"depth/{number}.png")[line, column] / 1000
        assert metres(row) == pytest.approx(along * np.linalg.norm(ray), abs=0.052)


def test_counts_and_directions(made):
    for row in of_type(made, "object_counting"):
        label = re.search(r"(?:many|each) ([a-z]+?)s?\b", row["question"])[1].replace("shelve", "shelf")
        assert int(row["answer"]) == [name for name, _ in things(made, row)].count(label)
    checked = 0
    for row in of_type(made, "object_rel_direction"):
        names = re.findall(r"the (\w+)", row["question"].partition("If I am")[2])[:3]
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
    distances = list(map(metres, of_type(made, "point_distance")))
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


def test_few_rays_and_noisy_depth(tmp_path):
    exact, noisy = (
        geovlm.read_frames(geovlm.synthesize(tmp_path / name, scenes=1, rays=160, **more).parent / "scenes/00000")[0]
        for name, more in [("exact", {}), ("noisy", {"noisy_depth": True})]
    )
    assert (max(exact.depth.metres.shape), max(exact.image.size) >= 540) == (160, True)
    known = noisy.depth.metres > 0
    assert 0.5 < known.mean() < 1
    assert 0 < np.abs(noisy.depth.metres / exact.depth.metres - 1)[known].mean() < 0.01


def test_questions_about_a_real_capture(shared, tmp_path):
    file = geovlm.synthesize(tmp_path / "out", capture=shared / "media/rgbd/hololens_lounge", scenes=4, frames=2)
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    assert (
        {"point_distance"}
        <= {row["question_type"] for row in rows}
        <= {"point_distance", "point_nearer", "point_separation"}
    )
    assert all(0.3 < metres(row) < 12 for row in rows if row["question_type"] == "point_distance")


def test_measured_features_are_the_patches_points(tiny, made):
    model = tiny("smolvlm-tiny", encoder="measured")
    frames = geovlm.read_frames(made[0] / "scenes/00000")
    features = model.scene(frames).encoded.geometry[7].view(4, 3, 3, 4, 4, -1).transpose(2, 3).reshape(4, 12, 12, -1)
    for frame, own in zip(frames, features.numpy(), strict=True):
        pixels = (np.stack(np.meshgrid(range(12), range(12)), -1) + 0.5) / 12 * frame.image.size - 0.5
        in_first = moved(frame.points(pixels), np.linalg.inv(frames[0].pose) @ frame.pose)
        assert np.median(np.linalg.norm(3 * own[..., 3:6] - in_first, axis=-1)) < 0.15


@pytest.mark.parametrize("saved", [False, True], ids=["marked here", "marked in a JPEG"])
def test_measured_features_hold_the_marked_points(tiny, made, saved, tmp_path):
    model, errors = tiny("smolvlm-tiny", encoder="measured", tokens_per_frame=25), []
    for row in of_type(made, "point_distance")[::4]:
        frames = model.scene(made[0] / row["media"], points=row["points"]).frames
        if saved:
            write_capture(folder := tmp_path / str(len(errors)), frames)
            frames = geovlm.read_frames(folder)
        # For each colour: whether it is there, its place, and the logarithm of its distance.
        marks = model.scene(frames).encoded.geometry[7][0, 0, 106:126].view(4, 5)
        assert marks[: len(row["points"]), 0].all()
        for (frame, *pixel), mark in zip(row["points"], marks, strict=False):
            errors.append(mark[4].exp() / np.linalg.norm(frames[frame].points(np.array(pixel))) - 1)
    assert np.quantile(np.abs(errors), 0.9) < 0.04


def test_measured_features_hold_every_pair_of_marks(tiny, made):
    model, errors = tiny("smolvlm-tiny", encoder="measured", tokens_per_frame=25), []
    for row in of_type(made, "point_separation")[::2]:
        scene = model.scene(made[0] / row["media"], points=row["points"])
        seen = [(scene.frames[frame], np.array(pixel)) for frame, *pixel in row["points"]]
        places = [moved(frame.points(pixel), frame.pose) for frame, pixel in seen]
        # Each token's pair: its two colours, the nearer one, and their distance.
        pairs = {tuple(pair[:4].nonzero()[:, 0].tolist()): pair for pair in scene.encoded.geometry[7][:, 0, 128:152]}
        for one, other in combinations(range(len(places)), 2):
            errors.append(1.5 * pairs[one, other][8] - np.linalg.norm(places[one] - places[other]))
    assert np.quantile(np.abs(errors), 0.8) < 0.15


def test_measured_features_hold_each_solid_as_its_clearest_frame_sees_it(tiny, made):
    model, found = tiny("smolvlm-tiny", encoder="measured", tokens_per_frame=64), []
    for row in of_type(made, "locate"):
        truth, solids = json.loads(row["answer"]), model.scene(made[0] / row["media"]).encoded.geometry[2][..., 152:224]
        centres = 2 * solids[solids[..., 15 + truth["frame"]] > 0][:, 1:4].numpy()
        found.append((np.linalg.norm(centres - truth["bbox_3d"][:3], axis=1) < 0.3).any())
    assert np.mean(found) > 0.5


def test_solids_are_found_whatever_the_cameras_tilt():
    random, truth = np.random.default_rng(0), geovlm.Box.from_numbers([0.5, 1.0, 3, 1.0, 0.8, 0.6, 0, 0, 0.4])
    room = trimesh.creation.box(bounds=[[-2, -1.2, -0.5], [2.5, 1.4, 4.5]])
    placed = np.block([[truth.rotation, truth.center[:, None]], [np.eye(4)[3]]])
    room.invert()
    mesh = room + trimesh.creation.box(truth.size, placed)
    points, faces = trimesh.sample.sample_surface(mesh, 40_000, seed=0)
    for pitch, roll in random.uniform((0, -0.1), (0.55, 0.1), (4, 2)):
        tilt = np.eye(4)
        tilt[:3, :3] = geovlm.Box.from_numbers([0, 0, 0, 1, 1, 1, roll, pitch, 0]).rotation
        solids = find_solids(moved(points, tilt), moved(mesh.face_normals[faces], tilt))
        assert [geovlm.iou(box, truth.transformed(tilt)) > 0.8 for box in solids.boxes] == [True]
        assert solids.whole.size[:2].prod() == pytest.approx(4.5 * 5, rel=0.1)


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


def test_a_red_wall_is_not_taken_for_the_red_point(tiny):
    picture, depth = np.zeros((240, 320, 3), np.uint8), np.full((240, 320), 4.0)
    picture[:, :100, 0], depth[:, :100] = 255, 1
    capture = geovlm.Capture([picture], intrinsics=[[300, 0, 160], [0, 300, 120], [0, 0, 1]], depths=[depth])
    scene = tiny("smolvlm-tiny", encoder="measured").scene(capture, points=[(0, 160, 120)])
    assert scene.encoded.geometry[7][0, 0, 110].exp().item() == pytest.approx(4, abs=0.02)
