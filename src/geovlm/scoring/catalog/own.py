"""A user's own questions: accuracy for choices and text, and relative accuracy for numbers."""

from geovlm.scoring import judge, lenient
from geovlm.scoring.benchmark import Benchmark, Mark, Protocol, Row, ScoreOptions, value
from geovlm.scoring.catalog import scenes_3d
from geovlm.scoring.catalog.common import option_texts
from geovlm.scoring.metrics import choice, marked, relative_accuracy


def _own_mark(row: Row, reply: str, options: ScoreOptions) -> Mark:
    # A row with the fields of a 3D task is marked as that task's are.
    for field, task in [("gt_bbox", scenes_3d.SCANREFER), ("boxes", scenes_3d.DETECTION)]:
        if row.get(field) is not None:
            mark = task.protocol("paper").mark(row, reply, options)
            read = None if mark.unreadable else reply
            return marked(mark.score, mark.score, read, mark.truth, row.get("question_type") or task.name)
    asked = row | row.get("geovlm", {})
    question, truth = str(asked.get("prompt") or asked.get("question", "")), str(value(asked, "truth", "answer"))
    form = judge.kind_of(question, truth)
    kind = str(row.get("question_type") or row.get("type") or form)
    if form == "choice":
        return choice(lenient.letter(reply, lenient.options_in(question)), reply, truth, option_texts(question), kind)
    found = lenient.number(reply) if form == "number" else reply or None
    score = (
        relative_accuracy(found, lenient.number(truth) or 0)
        if isinstance(found, float)
        else float(judge.says(truth, reply))
    )
    return marked(score, score, found, truth, kind)


OWN_QUESTIONS = Benchmark(
    "questions",
    {"paper": Protocol("geovlm", lambda row: value(row, "question"), _own_mark, max_new_tokens=64)},
    media=lambda row: (),
    scene=lambda row: str(row.get("media") or "") or None,
)
