"""Boxes drawn on frames, and in 3D beside a capture's points."""

import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from geovlm.boxes import Box, Camera
from geovlm.boxes.box import EDGES
from geovlm.boxes.camera import moved
from geovlm.media.frame import Frame

Labelled = Sequence[tuple[str, Box]]
_PALETTE = [(0, 200, 83), (255, 145, 0), (0, 176, 255), (245, 0, 155), (255, 214, 0), (170, 90, 255), (29, 233, 182)]
_NEAREST = 0.05  # Metres in front of the camera.
_LONGEST_LABEL = 40
_CLOUD_POINTS = 500_000


def _colour(label: str) -> tuple[int, int, int]:
    return _PALETTE[zlib.crc32(label.encode(errors="replace")) % len(_PALETTE)]


def draw_boxes(image: Image.Image, camera: Camera, boxes: Labelled) -> Image.Image:
    """A copy of an image with boxes that are given in its camera's frame."""
    image = image.copy()
    pen, scale = ImageDraw.Draw(image), max(1, round(max(image.size) / 320))
    font, tags = ImageFont.load_default(7 * scale + 1), []
    for label, box in boxes:
        lines = camera.project(_within_view(box.corners[EDGES], camera))  # (edges, 2 ends, 2)
        for line in lines:
            pen.line(line.ravel().tolist(), _colour(label), scale)
        if len(lines):
            tags.append((label, min(lines.reshape(-1, 2).tolist(), key=lambda end: end[1] + end[0] / 4)))
    for label, (x, y) in tags:
        text = " ".join(label.split())[:_LONGEST_LABEL]
        width, height = pen.textlength(text, font) + 2 * scale, 9 * scale + 1
        x, y = max(0, min(x, image.width - width)), max(0, y - height)
        pen.rectangle((x, y, x + width, y + height), _colour(label))
        pen.text((x + scale, y), text, "black", font)
    return image


def _within_view(edges: np.ndarray, camera: Camera) -> np.ndarray:
    """The parts of edges (n, 2, 3) that the camera sees. A point behind it would project to the wrong side."""
    (left, top, _), (right, bottom, _) = camera.rays(np.array([(0, 0), camera.size]) - 0.5)
    planes = [(0, 0, 1, -_NEAREST), (1, 0, -left, 0), (-1, 0, right, 0), (0, 1, -top, 0), (0, -1, bottom, 0)]
    for *normal, offset in planes:
        edges = edges[(edges @ normal + offset > 0).any(axis=1)]
        own = (edges @ normal + offset)[..., None]
        outside = np.minimum(own, 0)
        edges = edges + (edges[:, ::-1] - edges) * outside / np.where(outside, own - own[:, ::-1], 1)
    return edges


def write_glb(path: Path, frames: Sequence[Frame], boxes: Labelled) -> None:
    """Boxes in the world, with the coloured points of the frames that have depth."""
    import trimesh  # Slow to import, and only this needs it.

    scene, points, colours = trimesh.Scene(), [], []
    for frame in frames:
        if frame.depth is not None and frame.pose is not None:
            step = int(np.ceil(np.sqrt(frame.image.width * frame.image.height * len(frames) / _CLOUD_POINTS)))
            rows, columns = np.mgrid[: frame.image.height : step, : frame.image.width : step]
            seen = frame.points(np.stack([columns, rows], axis=-1))
            points.append(moved(seen[seen[..., 2] > 0], frame.pose))
            colours.append(np.asarray(frame.image)[::step, ::step][seen[..., 2] > 0])
    if sum(map(len, points)):
        scene.add_geometry(trimesh.PointCloud(np.vstack(points), np.vstack(colours)), geom_name="points")
    for number, (label, box) in enumerate(boxes):
        # Rods, since viewers draw lines one pixel wide.
        rods = [
            trimesh.creation.cylinder(0.008, segment=edge, sections=6, vertex_colors=_colour(label))
            for edge in box.corners[EDGES]
        ]
        scene.add_geometry(trimesh.util.concatenate(rods), geom_name=f"{number} {label!a:.60}")
    if scene.geometry:
        path.write_bytes(trimesh.exchange.gltf.export_glb(scene))
