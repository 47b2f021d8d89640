"""`score`: marking a file of predictions. It does not import torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from geovlm.data.rows import open_rows
from geovlm.errors import InputError, blame
from geovlm.files import PathLike
from geovlm.scoring.benchmark import Benchmark, Mark, Protocol, Row, ScoreOptions
from geovlm.scoring.catalog import find_benchmark
from geovlm.scoring.summary import added, by_kind, interval, resampled

PREDICTIONS_FILE = "predictions.jsonl"
_REPLY_FIELDS = ("prediction", "raw", "parsed_value")


@dataclass(frozen=True)
class Scored:
    """One row: its reply and mark, and what `eval` noted about how it was asked."""

    place: str
    reply: str
    scene: object
    notes: dict[str, Any]


class Predictions:
    def __init__(self, benchmark: Benchmark, path: Path, protocol: str | None, options: ScoreOptions) -> None:
        """With no `protocol`, use the one under which the rows were asked, or else the papers'."""
        self.benchmark, self.rows, marks = benchmark, list[Scored](), list[Mark]()
        file = open_rows(path / PREDICTIONS_FILE if path.is_dir() else path, _REPLY_FIELDS)
        excluded, places = excluded_ids(options), dict[str, str]()
        for number, raw in enumerate(file.scan()):
            with malformed(place := file.place(number)):
                if isinstance(raw, InputError):
                    raise raw
                row, reply = _record_and_reply(raw, is_table=file.is_table)
                notes = row.get("geovlm") or {}
                protocol = protocol or notes.get("protocol", "paper")
                identifier = str(row.get(benchmark.identifier or "id", place))
                if not benchmark.select(row) or identifier in excluded:
                    continue
                if benchmark.identifier and places.setdefault(identifier, place) != place:
                    raise InputError(f"{benchmark.identifier} {identifier} is also at {places[identifier]}")
                marks.append(benchmark.protocol(protocol).mark(row, reply, options))
                scene = benchmark.scene(row) or notes.get("scene", place)
                self.rows.append(Scored(place, reply, scene, notes))
        if not marks or protocol is None:
            raise InputError(f"{path}: none of its rows belong to {benchmark.name}")
        self.protocol_name, self.marks = protocol, benchmark.finish(marks)
        self.scenes = [row.scene for row in self.rows]

    @property
    def protocol(self) -> Protocol:
        return self.benchmark.protocol(self.protocol_name)

    @cached_property
    def overall(self) -> float:
        return 100 * self.protocol.overall(added(mark.cells for mark in self.marks))

    def summary(self) -> dict[str, Any]:
        marks, overall = self.marks, self.protocol.overall
        lenient = [mark.lenient for mark in marks if mark.lenient is not None]
        failed = [
            f"{row.notes.get('source', row.place)}: {row.notes['error']}" for row in self.rows if "error" in row.notes
        ]
        summary = {
            "benchmark": self.benchmark.name,
            "protocol": self.protocol_name,
            "rule": self.protocol.rule,
            "overall": self.overall,
            "interval": interval(resampled([mark.cells for mark in marks], self.scenes, overall), self.scenes),
            "per_type": by_kind(marks, (mark.score for mark in marks)),
            **self.benchmark.figures(marks),
            "mean_of_rows": 100 * sum(mark.score for mark in marks) / len(marks),
            "lenient_overall": 100 * overall(added(lenient)) if lenient else None,
            "rows": len(marks),
            "rows_in_benchmark": self.benchmark.rows,
            "scenes": len(set(self.scenes)),
            "unreadable": sum(
                mark.unreadable and "error" not in row.notes for mark, row in zip(marks, self.rows, strict=True)
            ),
            "failed": len(failed),
            "failed_rows": failed,
        }
        if any(row.notes.get("on_demand") for row in self.rows):
            triggered = [float(row.notes.get("triggered", False)) for row in self.rows]
            summary["trigger_rate"] = 100 * sum(triggered) / len(triggered)
            summary["trigger_rate_per_type"] = by_kind(marks, triggered)
            summary["reasoning_ran_out"] = sum(row.notes.get("reasoning_ran_out", False) for row in self.rows)
        return summary


def score(benchmark: str, predictions: PathLike, *, protocol: str | None = None, **options: Any) -> dict[str, Any]:
    """Score a predictions file, an lmms-eval sample log, or the folder of a run. Figures are in percent."""
    chosen = find_benchmark(benchmark)
    chosen.protocol(protocol or "paper")
    return Predictions(chosen, Path(predictions), protocol, ScoreOptions.parse(options, "option")).summary()


def excluded_ids(options: ScoreOptions) -> set[str]:
    if options.exclude_ids is None:
        return set()
    with blame(options.exclude_ids, OSError, UnicodeDecodeError):
        return set(options.exclude_ids.read_text("utf-8-sig").split())


@contextmanager
def malformed(place: str) -> Iterator[None]:
    """Name the row whose fields are not what its benchmark has."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise InputError(f"{place}: a field is malformed ({type(error).__name__}: {error})") from error


def _record_and_reply(row: Row, is_table: bool) -> tuple[Row, str]:
    if "filtered_resps" in row:
        # lmms-eval's logs hold the record, or only what the task's metrics kept of it.
        reply, record = row["filtered_resps"], {"target": row.get("target")}
        for part in [*row.values(), row.get("doc")]:
            record |= part if isinstance(part, dict) else {}
        while isinstance(reply, list):
            reply = reply[0]
        return record, reply
    if not is_table and not row.keys() & _REPLY_FIELDS:  # A table's empty cell is an empty reply.
        raise InputError("it has no prediction")
    reply = next((row[name] for name in _REPLY_FIELDS if row.get(name) is not None), "")
    if not isinstance(reply, str | int | float):
        raise InputError(f"its prediction must be text, not {reply!r:.40}")
    return row, str(reply)
