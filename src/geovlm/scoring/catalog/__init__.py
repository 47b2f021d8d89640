"""Every benchmark. A new one is a `Benchmark` and a place in this table."""

import re

from geovlm.errors import unknown
from geovlm.scoring.benchmark import Benchmark
from geovlm.scoring.catalog import blink, cvbench, multiple_choice, own, quantiphy, scenes_3d, vsibench

BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        vsibench.VSI,
        vsibench.VSI_DEBIASED,
        multiple_choice.MMSI,
        multiple_choice.VIEWSPATIAL,
        cvbench.CV_BENCH,
        multiple_choice.MINDCUBE,
        blink.BLINK,
        blink.BLINK_SPATIAL,
        multiple_choice.EMBSPATIAL,
        quantiphy.QUANTIPHY,
        scenes_3d.SCANREFER,
        scenes_3d.SCAN2CAP,
        scenes_3d.DETECTION,
        own.OWN_QUESTIONS,
    )
}
# General benchmarks, and the lmms-eval task that runs each.
DELEGATED = {
    "mmbench": "mmbench_en_dev_static",
    "mme": "mme",
    "pope": "pope",
    "mmstar": "mmstar",
    "wemath": "wemath_testmini_reasoning",
}


def spelled(name: str) -> str:
    """The usual spellings of a name, such as VSI-Bench, vsi_bench and vsi, are all the same."""
    return re.sub(r"bench|tiny|[^a-z0-9]", "", name.lower())


def find_benchmark(name: str) -> Benchmark:
    for benchmark in BENCHMARKS.values():
        if spelled(benchmark.name) == spelled(name):
            return benchmark
    raise unknown("benchmark", name, BENCHMARKS)
