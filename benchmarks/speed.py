"""geovlm against the authors' procedure, as ratios within one run. Higher is better.

python benchmarks/speed.py [NAME ...] [--json] [--device D] [--work DIR]
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

import asking
import growth
import scoring
import serving
import starting
import training
import video
import writing
from bench import Bench
from geovlm.runtime.devices import choose_device

_PAPER_SIZES = ("vgllm-4b", "guide-5b")
_COLD = {"cpu": 1.5, "cuda": 2}

# name: (target, or one for each kind of device; benchmark). Those named gpu are left out elsewhere, unless asked for.
CASES = {
    **{
        name: case
        for size in _PAPER_SIZES
        for name, case in {
            f"paper-cold-{size}": (_COLD, partial(asking.cold_question, size=size)),
            f"paper-questions-{size}": (20, partial(asking.many_questions, size=size)),
            f"paper-int8-{size}": (2, partial(asking.lossy_question, size=size)),
            f"gpu-32-frames-cold-{size}": (_COLD, partial(asking.cold_question, size=size, frames=32)),
            f"gpu-32-frames-questions-{size}": (20, partial(asking.many_questions, size=size, frames=32)),
        }.items()
    },
    **{
        f"{name}-{kind}": (1, partial(writing.long_answer, size=size, kind=kind))
        for name, size in [("paper-writing", "vgllm-4b"), ("small-writing", "small")]
        for kind in ("plain", "boxes")
    },
    "paper-vggt-memory": (4, starting.vggt_memory),
    "paper-loading-memory": (1 / 1.2, starting.loading_memory),
    "questions-small": (10, partial(asking.many_questions, size="small")),
    "small-int8": (None, asking.lossy_on_real_weights),
    "start-to-answer": (1 / 1.2, starting.start_to_answer),
    "growth-frames": (None, growth.frames),
    "growth-questions": (None, growth.questions),
    "growth-answers": (None, growth.answers),
    "video-against-whole-decode": (5, video.against_whole_decode),
    "video-against-decord": (1, video.against_decord),
    "untriggered-geosense": (1 / 1.05, partial(asking.untriggered, method="geosense")),
    "untriggered-guide": (1 / 1.05, partial(asking.untriggered, method="guide-on-demand")),
    "training-8-a-scene": (8, partial(training.questions_a_second, per_scene=8)),
    "training-1-a-scene": (1.3, partial(training.questions_a_second, per_scene=1)),
    "training-from-cache": (2, partial(training.questions_a_second, per_scene=1, cached=True)),
    "reading-600000-rows": (None, scoring.reading_rows),
    "eval-videos": (10, partial(scoring.evaluation, one_image=False)),
    "eval-one-image": (1, partial(scoring.evaluation, one_image=True)),
    "score-scanrefer": (1, scoring.scanrefer),
    "serve-follow-up": (10, serving.follow_up),
    "serve-8-clients-chat": (3, partial(serving.clients, chat=True)),
    "serve-8-clients-short": (3, partial(serving.clients, chat=False)),
}


def _rounded(value):
    if isinstance(value, dict):
        return {key: _rounded(one) for key, one in value.items()}
    return round(value, 3) if isinstance(value, float) else value


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"parts of the names to run, among: {', '.join(CASES)}")
    parser.add_argument("--json", action="store_true", help="print one object a line")
    parser.add_argument("--device")
    parser.add_argument("--work", type=Path, help="where to keep the random weights (20 GB) between runs")
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    chosen = [name for name in CASES if any(part in name for part in arguments.names or [""])]
    if device.type != "cuda" and not any("gpu" in part for part in arguments.names):
        chosen = [name for name in chosen if not name.startswith("gpu")]
    if not chosen:
        parser.error("no benchmark has such a name")
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(arguments.work or Path(temporary), str(device))
        for name in chosen:
            target, run = CASES[name]
            target = target.get(device.type) if isinstance(target, dict) else target
            figures = {"name": name, "target": target, "device": bench.device} | run(bench)
            row = _rounded(figures)
            print(json.dumps(row) if arguments.json else "  ".join(f"{k}={v}" for k, v in row.items()), flush=True)


if __name__ == "__main__":
    main()
