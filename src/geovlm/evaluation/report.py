"""A comparison as one HTML file that needs nothing else."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment

from geovlm.errors import InputError
from geovlm.evaluation.comparison import Comparison, Run
from geovlm.files import write_text

_WORST_ROWS = 20
_SIGNATURE = b'<meta name="generator" content="geovlm compare">'


def write_report(comparison: Comparison, path: Path) -> None:
    """Replaces an earlier report, but no other file."""
    if path.exists() and not (path.is_file() and _SIGNATURE in path.read_bytes()[:1000]):
        raise InputError(f"{path}: already exists and is not a report of geovlm's; choose another path")
    template = Environment(autoescape=True).from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    scores = [score for line in comparison.lines for score in (line.first, *(other.score for other in line.others))]
    described = [_description(run) for run in comparison.runs]
    page = template.render(
        runs=comparison.runs,
        lines=comparison.lines,
        top=max(100, *scores),
        settings={key: [one[key] for one in described] for key in described[0]},
        worst=_worst_rows(comparison.runs),
    )
    write_text(path, page.encode(errors="replace").decode())


def _description(run: Run) -> dict[str, Any]:
    results, made = run.results, run.results["made_with"]
    return {
        "model": made["model_name"] or "default",
        "method": made["model"]["method"],
        "rules": results["rule"],
        "geometry": made["geometry"],
        "control": made["control"] or "none",
        "frames": made["frames"],
        "dtype": made["dtype"],
        "unreadable replies": results["unreadable"],
        "failed rows": results["failed"],
    }


def _worst_rows(runs: list[Run]) -> list[dict[str, Any]]:
    """The rows that lost most against the first run, then those on which all runs do worst."""
    scores = list(zip(*([mark.score for mark in run.predictions.marks] for run in runs), strict=True))
    order = sorted(range(len(scores)), key=lambda row: (min(scores[row]) - scores[row][0], sum(scores[row])))
    worst = []
    for number in [number for number in order if min(scores[number]) < 1][:_WORST_ROWS]:
        rows, mark = [run.predictions.rows[number] for run in runs], runs[0].predictions.marks[number]
        sheets = (run.folder / "frames" / f"{int(rows[0].notes['scene'])}.jpg" for run in runs)
        sheet = next(filter(Path.is_file, sheets), None)
        worst.append(
            {
                "mark": mark,
                "prompt": next((row.notes["prompt"] for row in rows if "prompt" in row.notes), ""),
                "frames": sheet and base64.b64encode(sheet.read_bytes()).decode(),
                "replies": list(zip(runs, rows, scores[number], strict=True)),
            }
        )
    return worst
