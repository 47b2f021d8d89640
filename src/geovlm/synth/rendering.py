"""Ray-traced frames of a room, with exact depth."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from embreex import mesh_construction, rtcore_scene
from numpy.random import Generator
from PIL import Image, ImageFilter

from geovlm.boxes import Camera
from geovlm.media.frame import Depth, Frame
from geovlm.synth.rooms import Room

_PATTERN_CELLS = 16


def render(
    random: Generator, room: Room, camera: Camera, poses: Sequence[np.ndarray], across: int
) -> Iterator[tuple[Frame, np.ndarray]]:
    """Each frame, and which of the room's things each ray hit. There are at most `across` rays a side."""
    scene = rtcore_scene.EmbreeScene()
    mesh_construction.TriangleMesh(scene, room.mesh.vertices.astype(np.float32), room.mesh.faces.astype(np.int32))
    width, height = (round(side * min(1, across / max(camera.size))) for side in camera.size)
    traced = camera.resized((width, height))
    rays = traced.rays(np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1)).reshape(-1, 3)
    light = (room.size * random.uniform((0.2, 0.2, 0.96), (0.8, 0.8, 0.98))).astype(np.float32)
    tint, ambient = random.uniform(0.8, 1.2) * random.normal(1, 0.04, 3), random.uniform(0.45, 0.7)
    # Solid textures: each surface has cells of its own shape, from fine grain to planks and tiles.
    surfaces = len(room.things) + 3
    frequencies = np.exp(random.uniform(0, 3.6, (surfaces, 3))).astype(np.float32)
    contrasts = random.uniform(0.01, [0.12] * (surfaces - 3) + [0.22, 0.05, 0.02])
    pattern = random.uniform(-1, 1, (_PATTERN_CELLS,) * 3)

    for number, pose in enumerate(poses):
        # Rays of depth one, so that the distance along them is the depth.
        eye, directions = pose[:3, 3].astype(np.float32), (rays @ pose[:3, :3].T).astype(np.float32)
        hits = scene.run(np.tile(eye, (len(rays), 1)), directions, output=1)
        faces, depth = hits["primID"], np.where(hits["primID"] >= 0, hits["tfar"], 0)
        normals = room.mesh.face_normals.astype(np.float32)[faces]
        normals *= -np.sign(np.einsum("ij,ij->i", normals, directions))[:, None]
        points = eye + directions * depth[:, None] + 2e-3 * normals

        to_light = light - points
        distance = np.sqrt(np.einsum("ij,ij->i", to_light, to_light))
        lit = scene.run(points, to_light, output=1)["tfar"] >= 1
        direct = (
            lit * np.einsum("ij,ij->i", normals, to_light).clip(min=0) / distance / (1 + distance / room.size.sum())
        )
        owners = room.owners[faces]
        cells = (points * frequencies[owners]).astype(int) % _PATTERN_CELLS
        shade = (ambient + 0.1 * normals[:, 2] + 0.06 * normals[:, 0] + 0.6 * direct) * (
            1 + contrasts[owners] * pattern[tuple(cells.T)]
        )
        pixels = (room.colours * tint).astype(np.float32)[faces] * shade[:, None].astype(np.float32)
        pixels += 3 * random.standard_normal((len(rays), 1), np.float32)
        image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8).reshape(height, width, 3))
        image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.4, 0.8))).resize(camera.size)
        measured = Depth(depth.reshape(height, width), traced)
        yield Frame(image, "room", number, None, camera, pose, measured), owners.reshape(height, width)


def as_sensed(random: Generator, frame: Frame) -> Frame:
    """With a depth camera's faults: noise that grows with distance, and holes at edges and in blotches."""
    assert frame.depth is not None
    metres = frame.depth.metres
    noisy = metres + random.uniform(0.001, 0.003) * metres**1.5 * random.standard_normal(metres.shape, np.float32)
    blotches = np.asarray(Image.fromarray(random.random((12, 12), np.float32)).resize(metres.shape[::-1]))
    holes = (blotches < random.uniform(0, 0.15)) | (np.hypot(*np.gradient(metres)) > 0.1 * metres)
    return replace(frame, depth=replace(frame.depth, metres=np.where(holes, 0, noisy)))
