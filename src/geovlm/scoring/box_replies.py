"""The prompts of the 3D tasks, and reading boxes from replies. A reply is only ever parsed as JSON."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from geovlm.boxes import Angles, Box

DETECT_PROMPT = (
    "Detect the 3D bounding boxes in the camera coordinate system of the first frame.\n"
    'Output a json list where each entry contains the object name in "label" and its 3D bounding box in "bbox_3d".\n'
    "The 3D bounding box format should be [x_center, y_center, z_center, x_size, y_size, z_size, yaw, roll, pitch]."
)
LOCATE_TOKENS, DESCRIBE_TOKENS, DETECT_TOKENS = 100, 100, 2000
_FARTHEST = 1e6


def locate_prompt(description: str) -> str:
    return (
        "Localize the first clear frame in the video showing the object described in the text.\n"
        f"Text: {description.strip().capitalize()}\n"
        'Output a JSON dictionary with the frame index in "frame" and its 3D bounding box in "bbox_3d" '
        "in the frame's coordinates.\n"
    )


def frame_label(number: int) -> str:
    return f"Frame-{number}: "


def describe_prompt(point: Sequence[float]) -> str:
    rounded = [round(float(number), 2) for number in point]
    return f"Carefully watch the video and describe the object located at {rounded} in detail."


def read_location(reply: str, frames: int, angles: Angles, strict: bool) -> tuple[int, Box] | None:
    """A frame's number and a box in its camera. The protocol reads only the first line that mentions a box."""
    if strict:
        reply = next((line for line in reply.split("\n") if "bbox_3d" in line), "")
    for entry, box in _entries(reply, angles, strict):
        if type(frame := entry.get("frame")) is int and 0 <= frame < frames:
            return frame, box
    return None


def read_detections(reply: str, angles: Angles, strict: bool) -> list[tuple[str, Box]] | None:
    """Every complete entry, so a list that was cut short keeps those. None if it is no list of boxes at all."""
    found = [
        (entry["label"], box) for entry, box in _entries(reply, angles, strict) if isinstance(entry.get("label"), str)
    ]
    return found if found or re.fullmatch(r"\s*(```(json)?)?\s*\[\s*\]\s*(```)?\s*", reply) else None


def _entries(reply: str, angles: Angles, strict: bool) -> Iterator[tuple[dict[str, Any], Box]]:
    """The protocol takes one object a line; otherwise objects may stand anywhere."""
    texts = (
        [line.strip().removesuffix(",") for line in reply.split("\n")] if strict else re.findall(r"\{[^{}]*\}", reply)
    )
    for text in texts:
        with suppress(ValueError, RecursionError, OverflowError):
            entry = json.loads(text if '"' in text else text.replace("'", '"'))
            numbers = entry.get("bbox_3d") if isinstance(entry, dict) else None
            if isinstance(numbers, list) and len(numbers) == 9 and all(map(_is_number, numbers)):
                yield entry, Box.from_numbers(numbers, angles)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.fabs(value) < _FARTHEST
