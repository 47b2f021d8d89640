"""More shapes of furniture, from a folder of mesh files."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from geovlm.errors import InputError, blame
from geovlm.synth.furniture import BUILT, Kind

_MESH_SUFFIXES = (".gltf", ".glb", ".obj", ".ply", ".stl")
_OTHER_NAMES = {
    "couch": "sofa",
    "armchair": "chair",
    "refrigerator": "fridge",
    "kitchentable": "table",
    "shelf": "bookshelf",
}


def kinds(assets: Path | None) -> list[list[Kind]]:
    """The variants of each label. A mesh file is a variant of the label that its name holds; others are passed over."""
    variants = {kind.label: [kind] for kind in BUILT}
    if assets is None:
        return list(variants.values())
    for path in sorted(path for path in assets.rglob("*") if path.suffix.lower() in _MESH_SUFFIXES):
        words = re.findall("[A-Z]?[a-z]+", path.stem)
        labels = [_OTHER_NAMES.get(word.lower(), word.lower()) for word in words]
        # "chair_stool" is a stool, but "lamp_table" is a lamp.
        known = sorted((label for label in labels if label in variants), key=lambda label: label != "stool")
        if known:
            variants[known[0]].append(_from_file(path, variants[known[0]][0]))
    if sum(map(len, variants.values())) == len(BUILT):
        raise InputError(f"{assets}: no mesh file there is named after one of: {', '.join(variants)}")
    return list(variants.values())


def _from_file(path: Path, like: Kind) -> Kind:
    """Files rarely have a true scale, so it keeps its proportions and takes the usual size's longest side."""
    with blame(f"{path}: not a readable mesh", Exception):
        meshes: Any = trimesh.load_scene(path).dump()
        colours = [_face_colours(mesh) for mesh in meshes]
        whole: Any = trimesh.util.concatenate(
            [trimesh.Trimesh(mesh.vertices, mesh.faces, process=False) for mesh in meshes]
        )
        points = whole.vertices[:, [0, 2, 1]] * (1, -1, 1)  # Files have y up.
        extents = np.ptp(points, axis=0).clip(min=1e-6)
        unit = trimesh.Trimesh((points - points.min(axis=0)) / extents, whole.faces, process=False)
    size = tuple((extents * max(like.size) / extents.max()).tolist())
    return Kind(
        like.label, size, lambda _: iter([(unit, np.vstack(colours))]), like.against_wall, like.most, like.raised
    )


def _face_colours(mesh: Any) -> np.ndarray:
    visual = mesh.visual
    colours = (visual.to_color() if hasattr(visual, "to_color") else visual).vertex_colors
    return np.broadcast_to(colours, (len(mesh.vertices), 4))[mesh.faces, :3].mean(axis=1)
