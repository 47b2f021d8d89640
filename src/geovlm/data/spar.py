"""SPAR's points and boxes, which its questions refer to but its image files do not show."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from geovlm.errors import InputError, unknown
from geovlm.media.markers import COLOURS, Marker

# The labelled types have a brighter green, and a "yellow" that the published models saw as cyan.
_LABELLED_COLOURS = COLOURS | {"green": (0, 255, 0), "yellow": (0, 225, 225)}

# Type: the kind of marker, and its colours in the order of the row's image indices.
_COLOURED = {
    "distance_prediction_oc": "point red",
    "depth_prediction_oc": "point red blue",
    "distance_prediction_oo": "point red blue",
    "depth_prediction_oo": "point red blue green",
    "distance_infer_center_oo": "point red blue green",
    "spatial_volume_infer": "bbox red",
    "obj_spatial_relation_oo": "bbox red blue",
    "spatial_imagination_oc": "bbox red blue green",
    "spatial_imagination_oo": "bbox red blue green yellow",
    "position_matching": "bbox red",
    "distance_prediction_oc_mv": "point red",
    "depth_prediction_oc_mv": "point red blue",
    "distance_prediction_oo_mv": "point red blue",
    "distance_prediction_oo_video": "point red blue",
    "depth_prediction_oo_mv": "point red blue green",
    "distance_infer_center_oo_mv": "point red green blue",
    "obj_frame_locate": "bbox red",
    "obj_spatial_relation_oc_mv": "bbox red blue green",
    "obj_spatial_relation_oo_mv": "bbox red blue green",
    "spatial_imagination_oc_mv": "bbox green blue red",
    "spatial_imagination_oo_mv": "bbox green blue red yellow",
    "spatial_imagination_oc_video": "bbox green blue red",
    "spatial_imagination_oo_video": "bbox green blue red yellow",
}
_LISTED = {"spatial_imagination_map_mv": "bbox", "distance_infer_center_oo_video": "point"}
_UNMARKED = (
    "distance_infer_center_oc",
    "distance_infer_center_oc_mv",
    "view_change_infer",
    "camera_motion_infer",
    "spatial_imagination_oc_video_hard",
    "spatial_imagination_oo_video_hard",
    "appearance_order",
    "room_size",
    "obj_count",
    "nav",
)


def parse_markers(spar_info: Any, images: int) -> tuple[Marker, ...]:
    """A row's markers, in the order in which they are drawn."""
    try:
        markers = tuple(_markers(json.loads(spar_info) if isinstance(spar_info, str) else spar_info))
    except InputError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"spar_info is malformed ({type(error).__name__}: {error})") from None
    if any(not 0 <= marker.image < images for marker in markers):
        raise InputError(f"spar_info marks an image that is not among the row's {images}")
    return markers


def _markers(info: dict[str, Any]) -> Iterator[Marker]:
    def place(values: Iterable[float], kind: str) -> tuple[float, ...]:
        if len(numbers := tuple(map(float, values))) != (2 if kind == "point" else 4):
            raise ValueError(f"a {kind} of {len(numbers)} numbers")
        return numbers

    if (name := info["type"]) in _UNMARKED:
        return
    if kind := _LISTED.get(name):
        for number, (at, image) in enumerate(zip(info[f"{kind}_list"][0], info[f"{kind}_img_idx"][0], strict=True)):
            label = f"object{number}" if kind == "bbox" else f"object{number - 1 if number else 'A'}"
            yield Marker(int(image), place(at, kind), COLOURS["blue"], label)
        return
    if name not in _COLOURED:
        raise unknown("SPAR type", name, [*_COLOURED, *_LISTED, *_UNMARKED])

    kind, *colours = _COLOURED[name].split()
    if name in ("obj_spatial_relation_oc_mv", "obj_spatial_relation_oo_mv"):
        colours = [colour for colour in colours if info.get(f"{colour}_bbox")]
    several_images = name.endswith(("_mv", "_video", "_locate"))
    indices = info[f"{kind}_img_idx"][0] if several_images else [0]
    if not several_images or name == "obj_spatial_relation_oc_mv":
        indices = indices[:1] * len(colours)
    tagged = kind == "bbox" and name.endswith("_video")
    markers = [
        Marker(
            int(indices[number]),
            place(info[f"{colour}_{kind}"][0], kind),
            (_LABELLED_COLOURS if tagged else COLOURS)[colour],
            f"object{number}" if tagged else "",
            tagged,
        )
        for number, colour in enumerate(colours)
    ]
    yield from sorted(markers, key=lambda marker: not tagged and marker.colour != COLOURS["red"])
