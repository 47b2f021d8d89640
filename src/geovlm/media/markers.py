"""Coloured points and boxes on a frame, drawn as in the SPAR data that models learn them from."""

from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFont

from geovlm.errors import InputError

Colour = tuple[int, int, int]
COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255), "green": (0, 128, 0), "yellow": (255, 255, 0)}
_RADIUS = _STROKE = 20  # In the source's pixels.
_SPAR_SIDE = 1296  # The long side of most of its images.
_COLOUR_SLACK = 12  # What JPEG may do to the inside of a mark.
_SEARCHED_SIDE = 480
_LABEL_COLOUR = (0, 255, 0)
_FONT_SIZE, _FONT_STROKE = 60, 3


class Marker(NamedTuple):
    image: int
    at: tuple[float, ...]  # x, y for a point or x1, y1, x2, y2 for a box, from 0 to 1000.
    colour: Colour
    label: str = ""
    tagged: bool = False  # The label is white on a tag of the marker's colour.
    radius: int = _RADIUS


class Point(NamedTuple):
    """A pixel of one of a scene's frames, at the size at which `geovlm frames` writes them."""

    frame: int
    x: float
    y: float

    def marker(self, number: int, size: tuple[int, int]) -> Marker:
        """The first point is red, then blue, green and yellow. On a large frame it grows, to stay visible."""
        if number >= len(COLOURS):
            raise InputError(f"at most {len(COLOURS)} points can be marked: {', '.join(COLOURS)}")
        if not (0 <= self.x < size[0] and 0 <= self.y < size[1]):
            raise InputError(f"point {self.x:g},{self.y:g} is outside frame {self.frame}, which is {size[0]}x{size[1]}")
        at = tuple(1000 * (int(pixel) + 0.5) / side for pixel, side in zip(self[1:], size, strict=True))
        radius = round(_RADIUS * max(1, max(size) / _SPAR_SIDE))
        return Marker(self.frame, at, list(COLOURS.values())[number], radius=radius)


def draw_markers(image: Image.Image, markers: Iterable[Marker]) -> Image.Image:
    """A copy of a full-size image with the markers on it."""
    image = image.copy()
    pen = ImageDraw.Draw(image)
    for marker in markers:
        at = [value / 1000 * side for value, side in zip(marker.at, image.size * 2, strict=False)]
        if len(at) == 2:
            x, y = map(int, at)
            pen.ellipse((x - marker.radius, y - marker.radius, x + marker.radius, y + marker.radius), marker.colour)
            _write(pen, marker, (x + 20, y + 20), "ls")
            continue
        # A labelled box is grown by 20, with its line centred on that.
        grown = 20 + _STROKE / 2 if marker.label else 17.5
        (left, right), (top, bottom) = sorted(at[::2]), sorted(at[1::2])
        box = int(left - grown), int(top - grown), int(right + grown), int(bottom + grown)
        pen.rectangle(box, outline=marker.colour, width=_STROKE)
        _write(pen, marker, box[2:], "rt" if box[3] + _FONT_SIZE < image.height else "rb")
    return image


def covered_by_marks(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """(height, width, colours): the share of each cell that has a mark's colour, whoever drew it."""
    small = image.resize([min(side, _SEARCHED_SIDE) for side in image.size], Image.Resampling.NEAREST)
    shares = []
    for colour in COLOURS.values():
        table = [255 * (abs(value - wanted) <= _COLOUR_SLACK) for wanted in colour for value in range(256)]
        matching = reduce(ImageChops.darker, small.point(table).split())
        shares.append(np.asarray(matching.resize(size, Image.Resampling.BOX)) / 255)
    return np.stack(shares, axis=-1)


def _write(pen: ImageDraw.ImageDraw, marker: Marker, at: tuple[int, int], anchor: str) -> None:
    if marker.label:
        style: dict[str, Any] = {"font": ImageFont.load_default(_FONT_SIZE), "stroke_width": _FONT_STROKE}
        if marker.tagged:
            pen.rectangle(pen.textbbox(at, marker.label, anchor=anchor, **style), marker.colour)
        pen.text(at, marker.label, "white" if marker.tagged else _LABEL_COLOUR, anchor=anchor, **style)
