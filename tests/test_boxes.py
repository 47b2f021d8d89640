"""Oriented boxes and cameras: seeded property tests, and Objectron's reference values."""

import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from geovlm import Box, InputError, iou
from geovlm.boxes import Camera, best_match
from geovlm.boxes.camera import checked_pose


@pytest.fixture
def random():
    return np.random.default_rng(0)


def any_box(random):
    return Box.from_numbers([*random.normal(0, 0.4, 3), *random.uniform(0.3, 2, 3), *random.uniform(-4, 4, 3)])


def any_pose(random):
    return np.block([[Rotation.random(rng=random).as_matrix(), random.normal(0, 20, (3, 1))], [np.zeros(3), 1]])


@pytest.mark.parametrize("angles", ["ZXY", "zxy"])
def test_angles_are_scipys(random, angles):
    for turns in [*random.uniform(-4, 4, (50, 3)), (0.3, np.pi / 2, 0.5), (0.3, -np.pi / 2, 0.5)]:
        box = Box.from_numbers([1, 2, 3, 4, 5, 6, *turns], angles)
        np.testing.assert_allclose(box.rotation, Rotation.from_euler(angles, turns).as_matrix(), atol=1e-12)
        np.testing.assert_allclose(Box.from_numbers(box.to_numbers()).corners, box.corners, atol=1e-8)


def test_iou_is_symmetric_and_unchanged_by_rigid_motion(random):
    for _ in range(200):
        one, other, pose = any_box(random), any_box(random), any_pose(random)
        overlap = iou(one, other)
        assert iou(other, one) == pytest.approx(overlap, abs=1e-7)
        assert iou(one.transformed(pose), other.transformed(pose)) == pytest.approx(overlap, abs=1e-7)
        assert iou(one, one.transformed(pose).transformed(np.linalg.inv(pose))) == pytest.approx(1)


def test_iou_agrees_with_sampling(random):
    for _ in range(20):
        one, other = any_box(random), any_box(random)
        points = (random.uniform(-0.5, 0.5, (100_000, 3)) * one.size) @ one.rotation.T + one.center
        shared = one.volume * (np.abs((points - other.center) @ other.rotation) < other.size / 2).all(1).mean()
        assert iou(one, other) == pytest.approx(shared / (one.volume + other.volume - shared), abs=0.006)


def test_boxes_that_share_faces_edges_and_corners(random):
    for _ in range(400):
        lows, sizes, pose = random.integers(0, 3, (2, 3)), random.integers(1, 4, (2, 3)), any_pose(random)
        shared = ((lows + sizes).min(0) - lows.max(0)).clip(0).prod()
        boxes = [Box.from_numbers([*(low + size / 2), *size]) for low, size in zip(lows, sizes, strict=True)]
        for one, other in (boxes, [box.transformed(pose) for box in boxes]):
            assert iou(one, other) == pytest.approx(shared / (sizes.prod(1).sum() - shared), abs=1e-7)


@pytest.mark.parametrize("size", [(0, 1, 1), (-1, -1, 1), (0, 0, 0), (1e-200, 1e-200, 1)])
def test_a_box_without_volume_overlaps_nothing(size):
    flat, cube = Box.from_numbers([0, 0, 0, *size]), Box.from_numbers([0, 0, 0, 1, 1, 1])
    assert iou(flat, cube) == iou(cube, flat) == iou(flat, flat) == 0
    assert best_match(flat, [[0, 0, 0, 1, 1, 1]]) is None


def test_the_best_match_is_that_of_trying_all(random):
    for _ in range(30):
        box, aligned = any_box(random), np.hstack([random.normal(0, 1, (30, 3)), random.uniform(0.2, 2, (30, 3))])
        assert best_match(box, aligned) == np.argmax([iou(box, Box.from_numbers(one)) for one in aligned])
    assert best_match(box, [[50, 0, 0, 1, 1, 1]]) is best_match(box, []) is None


def test_objectron(shared):
    reference = json.loads((shared / "scores/boxes/objectron_ious.json").read_text())

    def box(corners):
        corners = np.array(corners)
        axes = corners[[4, 2, 1]] - corners[0]
        size = np.linalg.norm(axes, axis=1)
        return Box(corners.mean(0), size, (axes / size[:, None]).T)

    found = [[iou(box(one), box(other)) for other in reference["boxes2"]] for one in reference["boxes1"]]
    np.testing.assert_allclose(found, reference["ious"], atol=1e-6)


def test_pixels_and_rays(random):
    camera = Camera((640, 480), (500, 520), (310, 250), "test")
    pixels = random.uniform(0, 480, (20, 2))
    np.testing.assert_allclose(camera.project(3 * camera.rays(pixels)), pixels)
    np.testing.assert_allclose(camera.resized((320, 240)).rays((pixels + 0.5) / 2 - 0.5), camera.rays(pixels))
    assert Camera.from_fov((640, 480), 90, "test").focal == pytest.approx((320, 320))


def test_what_is_no_pose(random):
    assert checked_pose(np.full((4, 4), -np.inf)) is None
    for matrix in (any_pose(random).T, np.diag([2, 2, 2, 1]), np.diag([1, 1, -1, 1]), np.eye(3)):
        with pytest.raises(InputError, match="pose"):
            checked_pose(matrix)


def test_the_least_turned_box_is_the_same_solid(random):
    for box in (any_box(random) for _ in range(100)):
        least = Box.from_numbers(box.least_turned().to_numbers())
        assert iou(box, least) == pytest.approx(1, abs=1e-6)
        assert Rotation.from_matrix(least.rotation).magnitude() < np.radians(63)
