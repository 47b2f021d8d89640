"""A run's figures: as JSON lines, for TensorBoard, and at the end as a picture."""

import json
from pathlib import Path

from matplotlib.figure import Figure
from torch.utils.tensorboard import SummaryWriter

from geovlm.errors import blame
from geovlm.files import staged, write_text
from geovlm.runs import Journal
from geovlm.runtime.ranks import Ranks


class Report:
    """Every rank calls it, and the first writes."""

    def __init__(self, out: Path, step: int, ranks: Ranks) -> None:
        """Figures after `step` are those of a run that was stopped, and are dropped."""
        self._out, self._journal, self._ranks = out, Journal(out / "metrics.jsonl"), ranks
        kept = (json.dumps(row) + "\n" for row in self._journal if row["step"] <= step)
        ranks.on_first(lambda: write_text(self._journal.path, "".join(kept)))
        board = str(out / "tensorboard")
        self._board = SummaryWriter(board, purge_step=step + 1, flush_secs=10) if ranks.is_first else None

    def add(self, step: int, figures: dict[str, float]) -> None:
        self._ranks.on_first(lambda: self._journal.append([{"step": step, **figures}]))
        if self._board:
            for name, value in figures.items():
                self._board.add_scalar(name, value, step)

    def close(self) -> None:
        if self._board:
            self._board.close()

    def plot(self) -> None:
        self._ranks.on_first(self._plot)

    def _plot(self) -> None:
        rows = list(self._journal)
        names = list(dict.fromkeys(name for row in rows for name in row))
        panels = {"Loss a token": "loss", "Layer gates, tanh(alpha)": "gate/", "Trigger rate": "trigger_rate"}
        shown = {title: some for title, part in panels.items() if (some := [name for name in names if part in name])}
        figure = Figure(figsize=(5 * len(shown), 3.8), layout="constrained")
        for axes, (title, some) in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown.items(), strict=True):
            for name in some:
                steps, values = zip(*((row["step"], row[name]) for row in rows if name in row), strict=True)
                axes.plot(steps, values, ".-" if len(steps) < 30 else "-", label=name.replace("_", " "))
            axes.set(title=title, xlabel="step")
            axes.spines[["top", "right"]].set_visible(False)
            axes.legend(frameon=False, fontsize="small")
        with blame(self._out, OSError), staged(self._out / "training.png") as scratch:
            figure.savefig(scratch, format="png", dpi=120)
