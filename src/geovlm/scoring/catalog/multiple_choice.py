"""MMSI-Bench, ViewSpatial, MindCube and EmbSpatial, whose rules are lmms-eval's."""

import re

from geovlm.scoring import parsers
from geovlm.scoring.benchmark import Benchmark, Hub, Mark, Parts, Protocol, Row, ScoreOptions, value
from geovlm.scoring.catalog.common import ASK_FOR_LETTER, LMMS_EVAL, letters_note, option_texts, with_letters
from geovlm.scoring.metrics import choice


def _both(protocol: Protocol) -> dict[str, Protocol]:
    """Only lmms-eval has the task, so its rules are the papers'."""
    return {"paper": protocol, "lmms-eval": protocol}


def _mmsi_mark(row: Row, reply: str, _: ScoreOptions) -> Mark:
    kind = value(row, "question_type", "l2_category").replace("\N{EN DASH}", "-")
    return choice(
        parsers.quoted_letter(reply), reply, value(row, "answer", "target"), option_texts(row.get("question", "")), kind
    )


MMSI = Benchmark(
    "mmsi",
    _both(
        Protocol(
            LMMS_EVAL,
            lambda row: f"{value(row, 'question').strip()}\n{ASK_FOR_LETTER} Enclose the option's letter within ``.",
            _mmsi_mark,
            max_new_tokens=2048,
        )
    ),
    media=lambda row: value(row, "images"),
    hub=Hub("RunsenXu/MMSI-Bench", "test"),
    rows=1000,
)


def _viewspatial_prompt(row: Row) -> str:
    question, choices = value(row, "question"), value(row, "choices")
    return f"Question: {question}\nChoices: {choices}\nReply only to the corresponding option.\nAnswer:"


def _viewspatial_mark(row: Row, reply: str, _: ScoreOptions) -> Mark:
    truth, options = value(row, "answer", "target"), option_texts(row.get("choices", ""))
    return choice(parsers.letter_on_last_line(reply), reply, truth, options, value(row, "question_type"))


VIEWSPATIAL = Benchmark(
    "viewspatial",
    _both(Protocol(LMMS_EVAL, _viewspatial_prompt, _viewspatial_mark, max_new_tokens=1024)),
    media=lambda row: value(row, "images", "image_path"),
    hub=Hub("oscarqjh/ViewSpatial_lmmseval", "test"),
    rows=5712,
    scene=lambda row: found[0] if (found := re.search(r"scene\d{4}_\d\d", str(row.get("image_path")))) else None,
)


def _mindcube_prompt(row: Row) -> Parts:
    """Images stand at the prompt's marks, and those without a mark come first."""
    first, *rest = (text.strip() for text in value(row, "input_prompt").split("<image>"))
    images = len(value(row, "images"))
    unmarked = max(0, images - len(rest))
    parts: list[str | int] = [*range(unmarked), first]
    for number, text in enumerate(rest, unmarked):
        parts += [number, text] if number < images else [text]
    return tuple(part for part in parts if part != "")


def _mindcube_mark(row: Row, reply: str, _: ScoreOptions) -> Mark:
    setting = str(value(row, "id", "type")).partition("_")[0].removesuffix("new")
    truth = row.get("gt_answer") or parsers.mindcube_letter(row.get("target", "")) or value(row, "gt_answer")
    return choice(parsers.mindcube_letter(reply), reply, truth, option_texts(row.get("question", "")), setting)


MINDCUBE = Benchmark(
    "mindcube-tiny",
    _both(Protocol(LMMS_EVAL, _mindcube_prompt, _mindcube_mark, max_new_tokens=4096, repetition_penalty=1.0)),
    media=lambda row: value(row, "images"),
    hub=Hub("oscarqjh/MindCube_lmmseval", "combined", ("tiny",)),
)


def _embspatial_prompt(row: Row) -> str:
    return letters_note(4) + "\n".join([value(row, "question"), *with_letters(value(row, "answer_options"), ")")])


def _embspatial_mark(row: Row, reply: str, _: ScoreOptions) -> Mark:
    truth = row.get("gt_content") or "ABCD"[int(value(row, "answer"))]
    options = row.get("answer_options") or ()
    return choice(parsers.first_letter(reply), reply, truth, options, value(row, "relation", "sub_task"))


EMBSPATIAL = Benchmark(
    "embspatial",
    _both(Protocol(LMMS_EVAL, _embspatial_prompt, _embspatial_mark, max_new_tokens=1024)),
    media=lambda row: [value(row, "image")],
    hub=Hub("FlagEval/EmbSpatial-Bench", "test"),
    rows=3640,
)
