"""One shape for the rows of every training format."""

import json
import os
import re
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from geovlm.data.rows import Row
from geovlm.data.spar import parse_markers
from geovlm.errors import InputError, blame
from geovlm.media.markers import Marker, Point
from geovlm.model.turns import TRIGGER_TEXT
from geovlm.scoring.benchmark import Parts

_ROLES = {"human": "user", "user": "user", "gpt": "assistant", "assistant": "assistant", "system": "system"}
_MEDIA_KEYS = ("media", "images", "image", "video")
_TAG = re.compile(rf"<(image|video)>({TRIGGER_TEXT})?\n?")
_ONE, _ALL = -1, -2  # An <image> tag, and a <video> tag, before they are numbered.


class Exchange(NamedTuple):
    question: Parts
    answer: str | None
    reasoning: str | None = None  # If not None, the assistant first wrote this and asked for geometry.
    geometry: bool = False  # The row says that the answer is given with geometry.


class Record(NamedTuple):
    media: tuple[str | bytes, ...]  # Paths, or encoded images.
    exchanges: tuple[Exchange, ...]
    system: str | None = None
    markers: tuple[Marker, ...] = ()
    points: tuple[Point, ...] = ()
    frame_labels: bool = False  # Each frame follows its number, as `locate` shows them.

    @property
    def view(self) -> tuple:
        """Equal for records whose frames are the same."""
        return self.media, self.markers, self.points

    @property
    def decides_geometry(self) -> bool:
        return any(exchange.geometry or exchange.reasoning is not None for exchange in self.exchanges)


def parse_record(row: Row, root: str) -> Record:
    """Read a row in any supported format. Relative paths start at `root`."""
    row = {key.strip().lower(): value for key, value in row.items() if value is not None}
    messages = row.get("conversations") or row.get("conversation") or row.get("messages")
    if "problem" in row and not messages:
        messages, row = _sophia(row)
    media = _media(row, root)
    markers = parse_markers(row["spar_info"], len(media)) if row.get("spar_info") else ()
    shown = markers, _points(row["points"]) if row.get("points") else (), str(row.get("frame_labels")).lower() == "true"
    if messages:
        system, exchanges = _dialogue(messages)
        return Record(media, _numbered(exchanges, len(media)), system, *shown)
    if "question" not in row:
        raise InputError("it has neither a question nor conversations")
    if not media and (stray := next(filter(_names_media, row.values()), None)):
        raise InputError(f"{stray!r} looks like media, but its column is not named media")
    if not (question := _text(row["question"], "the question")):
        raise InputError("the question is empty")
    answer = _text(row.get("answer", ""), "the answer")
    return Record(media, (Exchange((*range(len(media)), question), answer or None),), None, *shown)


def _points(value: Any) -> tuple[Point, ...]:
    """[[frame, x, y], ...], which a table's cell holds as text."""
    with blame("points must be a list of [frame, x, y]", TypeError, ValueError):
        listed = json.loads(value) if isinstance(value, str) else value
        return tuple(Point(int(frame), float(x), float(y)) for frame, x, y in listed)


def _names_media(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_names_media, value))
    return isinstance(value, str) and re.fullmatch(r"(?i).*\.(mp4|mov|mkv|webm|avi|jpe?g|png|heic)", value) is not None


def _text(value: Any, name: str) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    raise InputError(f"{name} must be text or a number, not {value!r:.40}")


def _media(row: Row, root: str) -> tuple[str | bytes, ...]:
    keys = [key for key in _MEDIA_KEYS if row.get(key)]
    if len(keys) > 1:
        raise InputError(f"it has both {keys[0]} and {keys[1]}; keep one")
    value = row[keys[0]] if keys else []
    if isinstance(value, str) and keys == ["media"]:  # A table's cell can only list files as text.
        value = re.split(r"\s*[|\n]\s*", value.strip())
    return media_items(value if isinstance(value, list) else [value], root)


def media_items(items: list[Any], root: str) -> tuple[str | bytes, ...]:
    """Paths, encoded images, and the objects of either in which `datasets` keeps images."""
    media: list[str | bytes] = []
    for item in items:
        if isinstance(item, dict):
            item = item.get("bytes") or item.get("path")
        if not item or not isinstance(item, str | bytes):
            raise InputError(f"media must be paths, not {item!r:.40}")
        media.append(item if isinstance(item, bytes) else _joined(root, item))
    return tuple(media)


@lru_cache(maxsize=2**16)  # Many rows name the same files.
def _joined(root: str, path: str) -> str:
    return os.path.join(root, path.replace("\\", "/"))  # noqa: PTH118


def _sophia(row: Row) -> tuple[list[Row], Row]:
    """SophiaVL-R1 has no conversation, and keeps the options apart."""
    lines = [_text(row["problem"], "the problem")]
    if row.get("problem_type") == "multiple choice":
        lines += [_text(option, "an option") for option in row.get("options", ())]
    solution = _text(row.get("solution", ""), "the solution")
    tagged = re.search(r"(?s)<answer>(.*?)</answer>", solution)
    messages = [
        {"from": "human", "value": "\n".join(lines)},
        {"from": "gpt", "value": tagged[1] if tagged else solution},
    ]
    return messages, {"image": row.get("path")} if row.get("data_type") == "image" else {}


def _dialogue(messages: Any) -> tuple[str | None, list[Exchange]]:
    if not isinstance(messages, list):
        raise InputError("conversations must be a list of messages")
    system, geometry = None, False
    exchanges: list[Exchange] = []
    question: Parts | None = None  # The one that waits for its reply.
    reasoning = None
    for number, message in enumerate(messages, 1):
        role, content = _message(message, number)
        parts, marked = _parts(content, tags=role == "user")
        if role == "system" and number == 1:
            system = _only_text(parts)
        elif role != (expected := "user" if question is None else "assistant"):
            raise InputError(f"message {number} should be the {expected}'s")
        elif question is not None:
            text = _only_text(parts).strip()
            answer, reasoning = (None, text) if marked else (text or None, reasoning)
            exchanges.append(Exchange(question, answer, reasoning, geometry))
            question, reasoning = None, reasoning if marked else None
        elif reasoning is not None:  # GeoSense: after the trigger the question is put again, now with geometry.
            question, geometry = exchanges.pop().question, True
        elif not parts:
            raise InputError(f"message {number} is empty")
        else:
            question, geometry = parts, geometry or marked
    if question is not None:
        exchanges.append(Exchange(question, None, reasoning, geometry))
    if not exchanges:
        raise InputError("it has no question")
    return system, exchanges


def _message(message: Any, number: int) -> tuple[str, Any]:
    name = message.get("from") or message.get("role") if isinstance(message, dict) else None
    if (role := _ROLES.get(str(name).lower())) is None:
        raise InputError(f"message {number} has the unknown role {name!r}")
    for key in ("value", "content", "text"):
        if (content := message.get(key)) is not None:
            return role, content
    return role, ""


def _only_text(parts: Parts) -> str:
    return "".join([part for part in parts if isinstance(part, str)])


def _parts(content: Any, tags: bool) -> tuple[Parts, bool]:
    """A message's parts, and whether it holds GeoSense's switch (the user's) or trigger (the assistant's)."""
    if isinstance(content, list):  # Typed parts, whose text is never searched for tags.
        kinds = [part.get("type") if isinstance(part, dict) else None for part in content]
        if not set(kinds) <= {"text", "image", "video", "geometry"}:
            raise InputError(f"a message has parts that are not text, image or video: {json.dumps(kinds)}")
        typed = [
            str(part.get("text", "")) if kind == "text" else _ONE if kind == "image" else _ALL
            for kind, part in zip(kinds, content, strict=True)
            if kind != "geometry"
        ]
        return tuple(typed), "geometry" in kinds
    text = content if isinstance(content, str) else _text(content, "a message")
    if not tags:
        return (text.rstrip().removesuffix(TRIGGER_TEXT),), text.rstrip().endswith(TRIGGER_TEXT)
    switched = text.startswith(TRIGGER_TEXT)
    pieces = _TAG.split(text.removeprefix(TRIGGER_TEXT))  # Text, tag, switch, text, ...
    parts: list[str | int] = [pieces[0]]
    for place in range(1, len(pieces), 3):
        parts += [_ONE if pieces[place] == "image" else _ALL, pieces[place + 2]]
    return tuple([part for part in parts if part != ""]), switched or any(pieces[2::3])


def _numbered(exchanges: list[Exchange], media: int) -> tuple[Exchange, ...]:
    """Give each tag its item of media. With no tags the media comes first; one <video> stands for all of it."""
    tags = [part for exchange in exchanges for part in exchange.question if isinstance(part, int)]
    each = media if tags == [_ALL] else 1
    if tags and (len(tags) * each != media or not media):
        raise InputError(f"it has {len(tags)} image or video tags for {media} items of media")
    numbers, numbered = iter(range(media)), []
    for question, answer, reasoning, geometry in exchanges:
        parts: list[str | int] = [] if tags else list(numbers)
        for part in question:
            parts += (part,) if isinstance(part, str) else islice(numbers, each)
        numbered.append(Exchange(tuple(parts), answer, reasoning, geometry))
    return tuple(numbered)
