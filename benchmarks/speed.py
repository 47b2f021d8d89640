"""geovlm against the authors' procedure, as ratios within one run. Higher is better.

python benchmarks/speed.py [NAME ...] [--json] [--device D] [--work DIR]
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

import asking
import scoring
import serving
import training
from bench import Bench
from geovlm.runtime.devices import choose_device

# name: (target, benchmark)
CASES = {
    "questions-small": (10, partial(asking.many_questions, size="small")),
    "questions-guide-5b": (10, partial(asking.many_questions, size="guide-5b")),
    "questions-vgllm-4b": (10, partial(asking.many_questions, size="vgllm-4b")),
    "untriggered-geosense": (1 / 1.05, partial(asking.untriggered, method="geosense")),
    "untriggered-guide": (1 / 1.05, partial(asking.untriggered, method="guide-on-demand")),
    "loading-memory": (1 / 1.2, asking.loading_memory),
    "training-8-a-scene": (5, partial(training.questions_a_second, per_scene=8)),
    "training-1-a-scene": (1, partial(training.questions_a_second, per_scene=1)),
    "training-from-cache": (None, partial(training.questions_a_second, per_scene=1, cached=True)),
    "reading-600000-rows": (None, scoring.reading_rows),
    "eval-videos": (10, partial(scoring.evaluation, one_image=False)),
    "eval-one-image": (1, partial(scoring.evaluation, one_image=True)),
    "score-scanrefer": (1, scoring.scanrefer),
    "serve-follow-up": (10, serving.follow_up),
    "serve-8-clients-chat": (3, partial(serving.clients, chat=True)),
    "serve-8-clients-short": (3, partial(serving.clients, chat=False)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"parts of the names to run, among: {', '.join(CASES)}")
    parser.add_argument("--json", action="store_true", help="print one object a line")
    parser.add_argument("--device")
    parser.add_argument("--work", type=Path, help="where to keep the random weights (20 GB) between runs")
    arguments = parser.parse_args()
    chosen = [name for name in CASES if any(part in name for part in arguments.names or [""])]
    if not chosen:
        parser.error("no benchmark has such a name")
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(arguments.work or Path(temporary), str(choose_device(arguments.device)))
        for name in chosen:
            target, run = CASES[name]
            figures = {"name": name, "target": target, "device": bench.device} | run(bench)
            row = {key: round(value, 3) if isinstance(value, float) else value for key, value in figures.items()}
            print(json.dumps(row) if arguments.json else "  ".join(f"{k}={v}" for k, v in row.items()), flush=True)


if __name__ == "__main__":
    main()
