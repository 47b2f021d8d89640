"""Running a file of questions, and means over question types with paired intervals."""

from collections import defaultdict
from statistics import fmean

import geovlm
import rooms
from geovlm.evaluation.predictions import Predictions
from geovlm.scoring.benchmark import ScoreOptions
from geovlm.scoring.catalog import BENCHMARKS
from geovlm.scoring.summary import interval, resampled

_NEW_TOKENS = {"locate": 64, "detect": 160, None: 24}


class Scores:
    """One model under one condition. Types run apart where their answers are long."""

    def __init__(self, work, file, name, model, **options):
        parts = defaultdict(list)
        for row in rooms.read_rows(file):
            parts[row["question_type"] if row["question_type"] in _NEW_TOKENS else None].append(row)
        self.marks, self.rows = [], []
        for kind, rows in parts.items():
            part, out = f"{file.stem}-{kind or 'short'}", work / "scores" / f"{file.stem}-{kind or 'short'}-{name}"
            if not (out / "results.json").exists():
                settings = {"dtype": "bfloat16", "cache": work / "cache", "max_new_tokens": _NEW_TOKENS[kind]}
                geovlm.evaluate(rooms.write_rows(work / f"{part}.jsonl", rows), model, out=out, **settings | options)
            self.marks += Predictions(BENCHMARKS["questions"], out, None, ScoreOptions()).marks
            self.rows += rooms.read_rows(out / "predictions.jsonl")

    def mean(self, kind=None):
        """Of one type, or over all types, in percent."""
        kinds = {mark.kind for mark in self.marks} if kind is None else [kind]
        return 100 * fmean(fmean(mark.score for mark in self.marks if mark.kind == one) for one in kinds)

    def span(self, kind=None, minus=None):
        """The 95% interval of the mean or of its lead over another's, from resampling the same scenes in both."""
        draws, scenes = self._draws(kind)
        return interval(draws - (minus._draws(kind)[0] if minus else 0), scenes)

    def said(self, kind=None, minus=None):
        figure, sign = self.mean(kind) - (minus.mean(kind) if minus else 0), "+" if minus else ""
        return "{:{sign}.1f} [{:{sign}.1f}, {:{sign}.1f}]".format(figure, *self.span(kind, minus), sign=sign)

    def _draws(self, kind):
        chosen = [(mark, row) for mark, row in zip(self.marks, self.rows, strict=True) if kind in (None, mark.kind)]
        cells, scenes = [{mark.kind: (mark.score, 1)} for mark, _ in chosen], [str(row["media"]) for _, row in chosen]
        return resampled(cells, scenes, lambda sums: fmean(won / count for won, count in sums.values())), scenes
