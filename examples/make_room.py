"""Render `room.mp4`: a walk through a 5 x 4 m room whose furniture is made of boxes."""

import shutil
from pathlib import Path

import av
import numpy as np

WIDTH, HEIGHT, FRAMES = 640, 480, 72
ROOM = np.array([[0, 0, 0], [5, 4, 2.6]])
RED, WOOD, DARK, CREAM = (190, 35, 40), (140, 92, 50), (22, 22, 26), (240, 228, 190)
# Opposite corners in metres (z is up), and a colour.
BOXES = [
    ((1.2, 3.1, 0.1), (3.2, 3.95, 0.3), RED),  # sofa
    ((1.42, 3.05, 0.3), (2.19, 3.75, 0.46), (210, 50, 52)),
    ((2.21, 3.05, 0.3), (2.98, 3.75, 0.46), (210, 50, 52)),
    ((1.2, 3.75, 0.1), (3.2, 3.95, 0.9), RED),
    *[((x, 3.1, 0.1), (x + 0.2, 3.95, 0.65), RED) for x in (1.2, 3.0)],
    ((1.7, 2.0, 0.38), (2.7, 2.55, 0.42), WOOD),  # table
    *[((x, y, 0), (x + 0.05, y + 0.05, 0.4), WOOD) for x in (1.73, 2.62) for y in (2.03, 2.47)],
    ((4.55, 1.8, 0), (5, 3.3, 0.5), WOOD),  # television on a cabinet
    ((4.75, 1.95, 0.58), (4.8, 3.15, 1.28), DARK),
    ((4.73, 2.45, 0.5), (4.82, 2.65, 0.6), DARK),
    ((3.68, 3.58, 0), (3.72, 3.62, 1.4), DARK),  # lamp
    ((3.55, 3.45, 1.35), (3.85, 3.75, 1.65), CREAM),
    ((1.3, 1.6, 0), (3.1, 3.0, 0.01), (70, 100, 140)),  # rug
    ((1.7, 3.97, 1.3), (2.7, 4, 1.95), DARK),  # picture
    ((1.75, 3.96, 1.35), (2.65, 4, 1.9), (110, 170, 130)),
    ((0, 2.0, 0), (0.03, 2.9, 2.05), WOOD),  # door
]


def render(eye, target):
    forward = (target - eye) / np.linalg.norm(target - eye)
    right = np.cross(forward, [0, 0, 1])
    right /= np.linalg.norm(right)
    down, across = (np.mgrid[:HEIGHT, :WIDTH].T + 0.5 - [HEIGHT / 2, WIDTH / 2]).T[..., None] / 520
    rays = forward + across * right + down * np.cross(forward, right)

    exits = ((ROOM - eye)[:, None, None] / rays).max(0)
    depth, axis = exits.min(-1), exits.argmin(-1)
    points = eye + rays * depth[..., None]
    planks = np.multiply.outer(1 + 0.06 * np.sin(7 * (points[..., 0] // 0.18)), (196, 160, 116))
    colour = np.where(points[..., 2:] < 1e-6, planks, (236, 232, 222))
    for *corners, paint in BOXES:
        crossings = (np.array(corners) - eye)[:, None, None] / rays
        entries = crossings.min(0)
        near = entries.max(-1)
        hit = (near > 0) & (near < crossings.max(0).min(-1)) & (near < depth)
        depth[hit], axis[hit], colour[hit] = near[hit], entries.argmax(-1)[hit], paint
    light = np.array([0.78, 0.9, 1.0])[axis] * (1.08 - 0.04 * depth)
    return (colour * light[..., None]).clip(0, 255).astype(np.uint8)


VIDEO = Path(__file__).with_name("room.mp4")
with av.open(str(VIDEO), "w") as container:
    stream = container.add_stream("libx264", 12, {"crf": "26"}, width=WIDTH, height=HEIGHT)
    for step in np.linspace(0, 1, FRAMES):
        picture = render(np.array([2.6 - 1.7 * step, 0.4, 1.5]), np.array([1.5 + 2 * step, 3.2, 0.7]))
        container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
    container.mux(stream.encode())
shutil.copy(VIDEO, VIDEO.parents[1] / "src/geovlm/serve/page")  # The installed page has its own copy.
