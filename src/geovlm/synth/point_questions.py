"""Questions about marked points. They need only depth, so they suit real captures too."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from numpy.random import Generator

from geovlm.boxes.camera import moved
from geovlm.media.frame import Frame, share_a_world
from geovlm.media.markers import COLOURS, Point
from geovlm.synth.phrasing import Candidate
from geovlm.synth.wordings import between, from_the_camera, marked

_TRIES = 200
_MARGIN = 0.07  # Of a frame's size, at its edges and between two points.
_SURROUNDINGS = np.indices((5, 5)).reshape(2, -1).T * 4 - 8
_FLATNESS = 0.15  # The depth under a disc may vary by this share: on an edge, the question has two answers.


def choose_points(random: Generator, frames: Sequence[Frame]) -> list[Point]:
    """Up to four pixels with reliable depth, near ones as likely as far ones."""
    found: list[tuple[Point, float]] = []
    for number in random.integers(len(frames), size=_TRIES).tolist():
        frame = frames[number]
        pixel = np.rint(random.uniform(_MARGIN, 1 - _MARGIN, 2) * frame.image.size)
        depths = frame.points(pixel + _SURROUNDINGS)[:, 2] if frame.depth else np.zeros(1)
        if depths.min() > 0 and np.ptp(depths) < _FLATNESS * depths.min():
            found.append((Point(number, *map(int, pixel)), float(np.log(depths.mean()))))
    points: list[Point] = []
    for _ in range(random.integers(1, len(COLOURS) + 1)):
        if found:
            wanted = random.uniform(min(depth for _, depth in found), max(depth for _, depth in found))
            points.append(chosen := min(found, key=lambda one: abs(one[1] - wanted))[0])
            apart = 2 * _MARGIN * max(frames[chosen.frame].image.size)
            found = [
                one
                for one in found
                if one[0].frame != chosen.frame or np.hypot(*np.subtract(one[0][1:], chosen[1:])) > apart
            ]
    return points


def point_questions(frames: Sequence[Frame], points: Sequence[Point]) -> Iterator[Candidate]:
    """Distance is Euclidean, from the camera of the frame that the point is on."""
    fields = {"points": [list(point) for point in points]}
    seen = {
        colour: (point.frame, frames[point.frame].points(np.array(point[1:])))
        for colour, point in zip(COLOURS, points, strict=False)
    }
    for colour, (_, place) in seen.items():
        wordings = from_the_camera(marked(colour))
        yield Candidate("point_distance", wordings, float(np.linalg.norm(place)), unit="m", fields=fields)

    for (one, (frame, place)), (other, (other_frame, other_place)) in combinations(seen.items(), 2):
        near, far = np.linalg.norm(place), np.linalg.norm(other_place)
        if max(near, far) > 1.15 * min(near, far):
            first, second = marked(one), marked(other)
            wordings = [
                f"Which is <closer|nearer> to <the camera|me>, {first} or {second}?",
                f"Is {second} or {first} <closer|nearer><| to me| to the camera>?",
            ]
            yield Candidate("point_nearer", wordings, one if near < far else other, fields=fields)
        pose, other_pose = frames[frame].pose, frames[other_frame].pose
        if pose is not None and other_pose is not None and share_a_world(frames):
            place, other_place = moved(place, pose), moved(other_place, other_pose)
        elif frame != other_frame:
            continue
        separation = float(np.linalg.norm(place - other_place))
        yield Candidate("point_separation", between(marked(one), marked(other)), separation, unit="m", fields=fields)
