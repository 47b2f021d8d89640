"""BLINK: fourteen tasks of perception, three of them spatial."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from geovlm.scoring import parsers
from geovlm.scoring.benchmark import Benchmark, Hub, Mark, Protocol, Row, ScoreOptions, mean_of_groups, value
from geovlm.scoring.catalog.common import ASK_FOR_LETTER, LMMS_EVAL, letters_note
from geovlm.scoring.metrics import choice

_BLINK_SPATIAL = ("Multi-view_Reasoning", "Relative_Depth", "Spatial_Relation")
_BLINK_OTHERS = (
    "Art_Style",
    "Counting",
    "Forensic_Detection",
    "Functional_Correspondence",
    "IQ_Test",
    "Jigsaw",
    "Object_Localization",
    "Relative_Reflectance",
    "Semantic_Correspondence",
    "Visual_Correspondence",
    "Visual_Similarity",
)


def _blink_task(row: Row) -> str:
    named = re.fullmatch(r"(?:val|test)_(.+)_\d+", str(row.get("idx")))
    return named[1] if named and not row.get("sub_task") else value(row, "sub_task").replace(" ", "_")


def _blink_mark(read: Callable[[str, int], str | None], row: Row, reply: str, _: ScoreOptions) -> Mark:
    options = row.get("choices") or ()
    return choice(read(reply, len(options) or 26), reply, value(row, "answer", "gt_content"), options, _blink_task(row))


BLINK = Benchmark(
    "blink",
    {
        "paper": Protocol(
            "VG-LLM's harness",
            lambda row: f"{value(row, 'prompt')}\n{ASK_FOR_LETTER}",
            partial(_blink_mark, lambda reply, _: parsers.first_capital(reply)),
            max_new_tokens=16,
            overall=mean_of_groups,
            square_mixed_images=True,
        ),
        "lmms-eval": Protocol(
            LMMS_EVAL,
            lambda row: letters_note(len(value(row, "choices"))) + value(row, "prompt"),
            partial(_blink_mark, parsers.blink_letter),
            max_new_tokens=1024,
            overall=mean_of_groups,
        ),
        "official": Protocol(
            "BLINK's official scorer, on letters that are already extracted",
            lambda row: value(row, "prompt"),
            partial(_blink_mark, lambda reply, _: reply[1] if re.fullmatch(r"\(.\)", reply) else None),
            max_new_tokens=1024,
            overall=mean_of_groups,
        ),
    },
    media=lambda row: [row[name] for name in ("image_1", "image_2", "image_3", "image_4") if row.get(name)],
    hub=Hub("BLINK-Benchmark/BLINK", "val", _BLINK_SPATIAL + _BLINK_OTHERS),
    rows=1901,
    identifier="idx",
)
BLINK_SPATIAL = replace(
    BLINK,
    name="blink-spatial",
    hub=Hub("BLINK-Benchmark/BLINK", "val", _BLINK_SPATIAL),
    rows=400,
    select=lambda row: _blink_task(row) in _BLINK_SPATIAL,
)
