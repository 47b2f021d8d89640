"""A random furnished room, and a walk through it. z is up, and the floor is at 0."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import trimesh
from numpy.random import Generator

from geovlm.boxes import Box
from geovlm.synth.furniture import Kind

PAINTS = {
    "red": (175, 40, 40),
    "orange": (225, 130, 45),
    "yellow": (225, 200, 70),
    "green": (65, 135, 75),
    "blue": (55, 90, 170),
    "purple": (120, 70, 150),
    "brown": (120, 80, 48),
    "grey": (130, 130, 134),
    "white": (232, 230, 224),
    "black": (30, 30, 33),
}
_TRIMS = ("brown", "grey", "white", "black")
_TRIES, _GAP, _CAMERA_CLEARANCE = 20, 0.08, 0.35


@dataclass(frozen=True)
class Thing:
    label: str
    colour: str | None  # None for a mesh with colours of its own.
    box: Box


@dataclass(frozen=True)
class Room:
    size: np.ndarray  # (3,) from the corner at the origin.
    things: list[Thing]
    mesh: trimesh.Trimesh
    colours: np.ndarray  # (faces, 3)
    owners: np.ndarray  # (faces,) the thing's number; after the last come the floor, the walls and the ceiling.


def make_room(random: Generator, catalogue: Sequence[Sequence[Kind]]) -> Room:
    # Everything shares one scale as well as its own, so that no size can be known from the label alone.
    scale = math.exp(random.uniform(-0.4, 0.3))
    size = scale * random.uniform((3.2, 3.2, 2.4), (7.5, 6.5, 3.2))
    things: list[Thing] = []
    parts: list[tuple[trimesh.Trimesh, np.ndarray, int]] = []
    for label in random.permutation(len(catalogue))[: random.integers(6, 11)]:
        variants = catalogue[label]
        kind = variants[0 if random.random() < 0.5 else int(random.integers(len(variants)))]
        extents = scale * np.array(kind.size) * math.exp(random.uniform(-0.2, 0.2)) * random.uniform(0.88, 1.12, 3)
        extents *= min(1, 0.95 * size[2] / (extents[2] + scale * kind.raised))
        shape = list(kind.build(random))
        for _ in range(1 if random.random() < 0.45 else random.integers(1, kind.most + 1)):
            if (box := _place(random, kind, extents, scale, size, things)) is None:
                continue
            names = {"main": str(random.choice(list(PAINTS))), "trim": str(random.choice(_TRIMS))}
            for mesh, paint in shape:
                colour = (
                    np.add(PAINTS[names.get(paint, paint)], random.normal(0, 6, 3)) if isinstance(paint, str) else paint
                )
                points = ((mesh.vertices - 0.5) * box.size) @ box.rotation.T + box.center
                parts.append((trimesh.Trimesh(points, mesh.faces, process=False), colour, len(things)))
            painted = kind.label not in ("plant", "television") and any(isinstance(paint, str) for _, paint in shape)
            things.append(Thing(kind.label, names["main"] if painted else None, box))

    shell = trimesh.creation.box(bounds=np.array([np.zeros(3), size]))
    surfaces = np.rint(shell.face_normals[:, 2]).astype(int) + 1  # The floor, the walls, the ceiling.
    wood = np.array([190, 145, 100]) * random.uniform(0.5, 1.15)
    floor = wood if random.random() < 0.5 else random.uniform(70, 200) + random.normal(0, 18, 3)
    shades = np.array([floor, random.uniform(170, 235) + random.normal(0, 14, 3), (235, 235, 232)])
    meshes = [*(mesh for mesh, _, _ in parts), shell]
    colours = [np.broadcast_to(colour, (len(mesh.faces), 3)) for mesh, colour, _ in parts]
    owners = [np.full(len(mesh.faces), owner) for mesh, _, owner in parts]
    whole = trimesh.Trimesh(
        *trimesh.util.append_faces([m.vertices for m in meshes], [m.faces for m in meshes]), process=False
    )
    return Room(
        size, things, whole, np.vstack([*colours, shades[surfaces]]), np.concatenate([*owners, len(things) + surfaces])
    )


def _place(
    random: Generator, kind: Kind, extents: np.ndarray, scale: float, room: np.ndarray, things: Sequence[Thing]
) -> Box | None:
    for _ in range(_TRIES):
        wall = int(random.integers(4))
        turn = wall * math.pi / 2 if kind.against_wall else random.uniform(-math.pi, math.pi)
        reach = np.abs(Box.from_numbers([0, 0, 0, *extents, turn, 0, 0]).corners).max(axis=0)
        if (2 * reach > room).any():
            continue
        centre = random.uniform(reach, room - reach)
        centre[2] = reach[2] + scale * kind.raised
        if kind.against_wall:  # Its back, +y before the turn, touches the wall.
            axis = (wall + 1) % 2
            centre[axis] = room[axis] - reach[axis] if wall in (0, 3) else reach[axis]
        if all((np.abs(centre - other.box.center) > reach + _reach(other.box) + _GAP).any() for other in things):
            return Box.from_numbers([*centre, *extents, turn, 0, 0])
    return None


def _reach(box: Box) -> np.ndarray:
    return np.abs(box.rotation) @ box.size / 2


def walk(random: Generator, room: Room, frames: int) -> list[np.ndarray]:
    """Camera-to-world poses of someone who steps about while turning to take the room in."""
    is_free = partial(_is_free, room)
    starts = random.uniform((0.1, 0.1, 0.4), (0.9, 0.9, 0.65), (100, 3)) * room.size
    eye = next(filter(is_free, starts), room.size * (0.5, 0.5, 0.97))
    sweep = random.choice((-1, 1)) * min(2 * math.pi, frames * random.uniform(0.45, 0.85)) * (frames - 1) / frames
    towards = room.size / 2 - eye
    poses = []
    for yaw in math.atan2(towards[1], towards[0]) + np.linspace(-sweep / 2, sweep / 2, frames):
        poses.append(_pose(eye, yaw, random.uniform(0.0, 0.6), random.normal(0, 0.04)))
        eye = next(filter(is_free, eye + random.normal(0, (0.3, 0.3, 0.04), (_TRIES, 3))), eye)
    return poses


def close_up(random: Generator, room: Room, pose: np.ndarray) -> np.ndarray:
    """The pose of someone who has walked from there up to a thing, and looks at it."""
    thing = room.things[random.integers(len(room.things))].box
    target = thing.center + random.uniform(-0.4, 0.4, 3) * _reach(thing)
    eye, towards = pose[:3, 3].copy(), (target - pose[:3, 3]) * (1, 1, 0)
    left = float(np.linalg.norm(towards))
    for steps in np.arange(left - random.uniform(0.5, 1.6), 0, -0.1):
        if _is_free(room, nearer := eye + steps * towards / left):
            eye = nearer
            break
    x, y, z = target - eye
    pitch = min(0.9, math.atan2(-z, math.hypot(x, y)) + random.normal(-0.1, 0.12))
    return _pose(eye, math.atan2(y, x) + random.normal(0, 0.2), pitch, random.normal(0, 0.06))


def _is_free(room: Room, eye: np.ndarray) -> bool:
    inside = (eye > 0.1 * room.size).all() and (eye < 0.9 * room.size).all()
    return bool(inside) and all(
        (np.abs(eye - one.box.center) > _reach(one.box) + _CAMERA_CLEARANCE).any() for one in room.things
    )


def _pose(eye: np.ndarray, yaw: float, pitch: float, roll: float) -> np.ndarray:
    forward = np.array([math.cos(yaw) * math.cos(pitch), math.sin(yaw) * math.cos(pitch), -math.sin(pitch)])
    level = np.array([math.sin(yaw), -math.cos(yaw), 0])
    right = math.cos(roll) * level + math.sin(roll) * np.cross(forward, level)
    return np.vstack([np.column_stack([right, np.cross(forward, right), forward, eye]), (0, 0, 0, 1)])
