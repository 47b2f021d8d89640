"""CV-Bench: counting, relations, depth and distance in one image."""

from collections.abc import Sequence
from functools import partial

from geovlm.errors import unknown
from geovlm.scoring import parsers
from geovlm.scoring.benchmark import Benchmark, Hub, Mark, Protocol, Row, ScoreOptions, nested_mean, parent_means, value
from geovlm.scoring.catalog.common import LMMS_EVAL, Reader, in_percent, letters_note, options_prompt, with_letters
from geovlm.scoring.metrics import choice
from geovlm.scoring.summary import added

_CV_SOURCES = {"ADE20K": "2D", "COCO": "2D", "Omni3D": "3D"}


def _cv_mark(read: Reader, row: Row, reply: str, _: ScoreOptions) -> Mark:
    if (source := value(row, "source")) not in _CV_SOURCES:
        raise unknown("source", source, _CV_SOURCES)
    options = row.get("choices") or [row[letter] for letter in "ABCDEF" if row.get(letter)]
    return choice(
        read(reply), reply, value(row, "answer", "gt_content"), options, value(row, "task", "category"), source
    )


def _cv_figures(marks: Sequence[Mark]) -> dict[str, float]:
    cells = added(mark.cells for mark in marks)
    weighted = {"weighted": nested_mean(_CV_SOURCES.__getitem__)(cells)}
    return in_percent(parent_means(cells, str) | parent_means(cells, _CV_SOURCES.__getitem__) | weighted)


CV_BENCH = Benchmark(
    "cvbench",
    {
        "paper": Protocol(
            "VG-LLM's harness",
            lambda row: options_prompt(value(row, "question"), with_letters(value(row, "choices"), ".")),
            partial(_cv_mark, parsers.first_capital),
            max_new_tokens=16,
            overall=nested_mean(_CV_SOURCES.__getitem__),
        ),
        "lmms-eval": Protocol(
            LMMS_EVAL,
            lambda row: f"{letters_note(len(value(row, 'choices')))}\n{value(row, 'prompt')}",
            partial(_cv_mark, parsers.first_letter),
            max_new_tokens=1024,
        ),
    },
    media=lambda row: [value(row, "image", "filename")],
    hub=Hub("nyu-visionx/CV-Bench", "test", ("default",)),
    rows=2638,
    figures=_cv_figures,
)
