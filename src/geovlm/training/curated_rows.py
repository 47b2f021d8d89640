"""Curated rows, in GeoSense's own record format."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from geovlm.data.dataset import Dataset
from geovlm.data.records import Parts
from geovlm.errors import blame
from geovlm.files import staged
from geovlm.model.turns import TRIGGER_TEXT
from geovlm.training import reasoning

_STRATEGIES = {"TF": "A", "FT": "B"}


def write_curated(dataset: Dataset, entries: Iterable[dict[str, Any]], target: Path) -> None:
    with blame(target, OSError), staged(target) as scratch, scratch.open("w", encoding="utf-8") as lines:
        for entry in entries:
            lines.write(json.dumps(_row(dataset, entry, target)) + "\n")


def _row(dataset: Dataset, entry: dict[str, Any], target: Path) -> dict[str, Any]:
    source, record = dataset.rows[entry["row"]], dataset[entry["row"]]
    strategy = _STRATEGIES.get(entry["quadrant"], "rest")
    row = {
        key: source[key]
        for key in ("id", "question_type", "data_source", "spar_info", "points", "frame_labels")
        if source.get(key) is not None
    }
    row |= {
        "quadrant": entry["quadrant"],
        "strategy": strategy,
        "media": [_path(item, target) for item in record.media],
    }
    messages = [("system", _text(record.system))] if record.system else []
    for number, exchange in enumerate(record.exchanges):
        messages.append(("human", _question(exchange.question)))
        if number == 0 and strategy == "A":
            thought = ""
            if "reasoning" in entry:
                row["reasoning_by"] = "model" if entry["reasoning"] else "template"
                thought = f"{entry['reasoning'] or reasoning.stand_in(entry['row'])} "
            messages += [("gpt", thought + TRIGGER_TEXT), ("human", _question(exchange.question, switch=True))]
        messages.append(("gpt", _text(exchange.answer or "")))
    return row | {"conversations": [{"from": role, "value": value} for role, value in messages]}


def _holds_tag(texts: Sequence[str | int]) -> bool:
    return any(tag in text for text in texts if isinstance(text, str) for tag in ("<image>", "<video>", TRIGGER_TEXT))


def _text(text: str) -> str | list[dict[str, str]]:
    return [{"type": "text", "text": text}] if _holds_tag([text]) else text


def _question(parts: Parts, switch: bool = False) -> str | list[dict[str, str]]:
    """Text with tags, unless the text itself holds one: then typed parts, in which it stays text."""
    if _holds_tag(parts):
        typed = [{"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in parts]
        return typed + [{"type": "geometry"}] * switch
    pieces = [part if isinstance(part, str) else "<image>\n" for part in parts]
    if switch:
        pieces[max(place for place, part in enumerate(parts) if isinstance(part, int))] = f"<image>{TRIGGER_TEXT}\n"
    return "".join(pieces)


def _path(item: str | bytes, target: Path) -> str:
    """A path from the target's folder. An embedded image becomes a file beside it."""
    if isinstance(item, bytes):
        file = target.with_name(target.name + ".media") / hashlib.sha256(item).hexdigest()[:32]
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(item)
        item = str(file)
    return os.path.relpath(Path(item).resolve(), target.parent.resolve())
