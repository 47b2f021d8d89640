"""Questions about a rendered room. They name only things that its frames show."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, permutations

import numpy as np
from numpy.random import Generator
from scipy.optimize import lsq_linear

from geovlm.boxes import Box
from geovlm.boxes.camera import moved
from geovlm.media import Frame
from geovlm.scoring import box_replies
from geovlm.synth import wordings
from geovlm.synth.furniture import BUILT
from geovlm.synth.phrasing import Candidate, expanded
from geovlm.synth.rooms import Room, Thing

_CLEARLY_SEEN = 0.008  # The share of a frame that a thing must fill to be asked about,
_GLIMPSED = 0.0005  # and the share from which a viewer might still count it.
_TRIPLES = 24
_SURE_DEGREES = 12  # How far a direction must be from the border between two answers.


def gap(one: Box, other: Box) -> float:
    """The distance between two boxes' closest points."""
    axes = np.hstack([one.rotation * one.size, -other.rotation * other.size])
    return math.sqrt(2 * lsq_linear(axes, other.center - one.center, (-0.5, 0.5), method="bvls").cost)


def bearing(standing: np.ndarray, facing: np.ndarray, target: np.ndarray) -> float:
    """Degrees to turn, seen from above: positive is left."""
    ahead, towards = complex(*(facing - standing)[:2]), complex(*(target - standing)[:2])
    return float(np.angle(towards * ahead.conjugate(), deg=True))


class RoomQuestions:
    def __init__(self, random: Generator, room: Room, frames: Sequence[Frame], owners: Sequence[np.ndarray]) -> None:
        self.random, self.room = random, room
        self.poses = [frame.pose for frame in frames if frame.pose is not None]
        # (things, frames): the share of each frame that each thing fills.
        count = len(room.things)
        self.shares = np.array([np.bincount(one.ravel(), minlength=count)[:count] / one.size for one in owners]).T
        most = self.shares.max(axis=1)
        self.seen = [number for number in range(count) if most[number] >= _CLEARLY_SEEN]
        self.glimpsed = Counter(
            thing.label for thing, share in zip(room.things, most, strict=True) if share >= _GLIMPSED
        )
        # Things that "the table" can name without doubt.
        self.only = {room.things[n].label: n for n in self.seen if self.glimpsed[room.things[n].label] == 1}

    def __iter__(self) -> Iterator[Candidate]:
        for kind in (self._amounts, self._distances, self._directions, self._order, self._boxes, self._appearance):
            yield from kind()

    def _thing(self, label: str) -> Thing:
        return self.room.things[self.only[label]]

    def _amounts(self) -> Iterator[Candidate]:
        present = Counter(thing.label for thing in self.room.things)
        for label, count in Counter(self.room.things[number].label for number in self.seen).items():
            if count == present[label]:
                texts = [
                    f"How many {label}(s) are in this room?",
                    f"How many {label.replace('shelf', 'shelve')}s <are in|are there in> <this|the whole> room?",
                    f"Count each {label} in the room.",
                ]
                yield Candidate("object_counting", texts, count)
        for label in self.only:
            size, name = self._thing(label).box.size, wordings.named(label)
            yield Candidate("object_size_estimation", wordings.longest_side(name), size.max(), unit="cm")
            if self.random.random() < 0.5:
                yield Candidate("object_size_estimation", wordings.height(name), size[2], unit="cm")
        if len(self.poses) > 2:
            yield Candidate("room_size_estimation", wordings.floor_area(), self.room.size[:2].prod(), unit="m2")

    def _distances(self) -> Iterator[Candidate]:
        gaps = {}
        for one, other in combinations(self.only, 2):
            gaps[one, other] = gaps[other, one] = gap(self._thing(one).box, self._thing(other).box)
            if gaps[one, other] > 0.2:
                texts = wordings.between(wordings.named(one), wordings.named(other))
                yield Candidate("object_abs_distance", texts, gaps[one, other], unit="m")
        for label in self.only if len(self.poses) == 1 else ():
            # With more frames there would be several cameras to measure from.
            distance = math.dist(self.poses[0][:3, 3], self._thing(label).box.center)
            texts = wordings.from_the_camera(wordings.named(label))
            yield Candidate("object_camera_distance", texts, distance, unit="m")
        for label in self.only:
            others = self.random.permutation([other for other in self.only if other != label])[:4].tolist()
            nearest = sorted(others, key=lambda other: gaps[label, other])
            if len(nearest) > 1 and gaps[label, nearest[1]] > gaps[label, nearest[0]] + 0.25:
                texts = [
                    f"Which of these objects is the closest to the {label}?",
                    f"What is nearest to the {label}?",
                ]
                yield Candidate("object_rel_distance", texts, nearest[0], nearest[1:])

    def _directions(self) -> Iterator[Candidate]:
        triples = list(permutations(self.only, 3))
        for number in self.random.permutation(len(triples))[:_TRIPLES]:
            here, ahead, target = triples[number]
            places = [self._thing(label).box.center for label in triples[number]]
            turn = bearing(*places)
            crowded = min(math.dist(places[0][:2], place[:2]) for place in places[1:]) < 0.5
            if crowded or any(abs(abs(turn) - border) < _SURE_DEGREES for border in (0, 90, 135, 180)):
                continue
            side = "left" if turn > 0 else "right"
            way, quarter = "back" if abs(turn) > 135 else side, f"{'front' if abs(turn) < 90 else 'back'}-{side}"
            stand = f"If I am standing by the {here} and facing the {ahead}"
            behind = " It is to my back if I must turn at least 135 degrees to face it."
            for wording, answer, options in [
                (f"{stand}, is the {target} to my left or right?", side, ("left", "right")),
                (f"{stand}, where is the {target}?{behind}", way, ("left", "right", "back")),
                (
                    f"{stand}, which way is the {target}?",
                    quarter,
                    ("front-left", "front-right", "back-left", "back-right"),
                ),
            ]:
                yield Candidate("object_rel_direction", [wording], answer, [one for one in options if one != answer])
            route = (
                f"You are a robot beginning at the {here} and facing the {ahead}. To reach the {target}, you do this: "
                f"1. [please fill in] 2. Go forward until the {target}. Turn back means more than 135 degrees."
            )
            turns = [f"turn {one}" for one in ("left", "right", "back") if one != way]
            yield Candidate("route_planning", [route], f"turn {way}", turns)

    def _order(self) -> Iterator[Candidate]:
        firsts: dict[int, list[str]] = {}
        for label, number in self.only.items():
            shares = self.shares[number]
            if shares[first := int(np.argmax(shares >= _GLIMPSED))] >= _CLEARLY_SEEN:
                firsts.setdefault(first, []).append(label)
        if len(firsts) >= 3:
            order = [str(self.random.choice(firsts[frame])) for frame in sorted(firsts)[:4]]
            wrong = self.random.permutation([", ".join(other) for other in permutations(order)][1:])[:3].tolist()
            listed = ", ".join(sorted(order))
            texts = [
                f"In what order do these first appear in the video: {listed}?",
                f"Sort by first appearance: {listed}.",
            ]
            yield Candidate("obj_appearance_order", texts, ", ".join(order), wrong)

    def _boxes(self) -> Iterator[Candidate]:
        def in_camera(box: Box, frame: int) -> list[float]:
            seen = box.transformed(np.linalg.inv(self.poses[frame])).least_turned()
            return [round(number, 2) + 0 for number in seen.to_numbers()]

        poses = {"cam2global": np.round(self.poses, 6).tolist(), "axis_align_matrix": np.eye(4).tolist()}
        for label, number in self.only.items():
            thing, frame = self._thing(label), int(self.shares[number].argmax())
            names = [f"the {label}", wordings.named(label), *([f"the {thing.colour} {label}"] if thing.colour else [])]
            answer = json.dumps({"frame": frame, "bbox_3d": in_camera(thing.box, frame)})
            fields = {"frame_labels": True, "gt_bbox": thing.box.to_numbers(), **poses}
            texts = [box_replies.locate_prompt(expanded(self.random, name)) for name in names]
            yield Candidate("locate", texts, answer, fields=fields, verbatim=True)
        things = [self.room.things[number] for number in sorted(self.seen, key=lambda n: -self.shares[n].max())]
        for thing in things:
            prompt = box_replies.describe_prompt(moved(thing.box.center, np.linalg.inv(self.poses[0])).tolist())
            name = " ".join(filter(None, (thing.colour, thing.label)))
            yield Candidate("describe", [prompt], f"{'An' if name[0] in 'aeiou' else 'A'} {name}.", verbatim=True)
        if things:
            boxes = [{"label": thing.label, "bbox_3d": in_camera(thing.box, 0)} for thing in things]
            answer = "[\n" + ",\n".join(map(json.dumps, boxes)) + "\n]"
            yield Candidate("detect", [box_replies.DETECT_PROMPT], answer, fields={"boxes": boxes}, verbatim=True)

    def _appearance(self) -> Iterator[Candidate]:
        """Questions that need no geometry."""
        for label in self.only:
            if colour := self._thing(label).colour:
                yield Candidate(
                    "colour", [f"What colour is the {label}?", f"What is the color of the {label}?"], colour
                )
        clear = {self.room.things[number].label for number in self.seen}
        for label in (kind.label for kind in BUILT):
            if label in clear or not self.glimpsed[label]:
                texts = [f"Is there a {label} in view?", f"Can you see a {label}?"]
                yield Candidate("presence", texts, "yes" if label in clear else "no")
