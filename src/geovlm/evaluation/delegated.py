"""General benchmarks, which lmms-eval runs with geovlm as its model."""

import logging
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from geovlm.errors import InputError
from geovlm.files import read_json, write_json
from geovlm.runs import FORMAT_VERSION, RESULTS_FILE, claimed

logger = logging.getLogger("geovlm")
LOG_FILE = "lmms-eval.log"


def manifest() -> Any:
    """lmms-eval's entry point. It is called whichever model is used, so it imports nothing heavy."""
    from lmms_eval.models.registry_v2 import ModelManifest

    return ModelManifest(model_id="geovlm", chat_class_path="geovlm.evaluation.lmms_plugin.GeoVLM")


def run_task(
    task: str, out: Path, model_options: dict[str, Any], limit: int | None = None, task_folder: Path | None = None
) -> dict[str, Any]:
    """Run one of lmms-eval's tasks, or one defined in `task_folder`, and return its metrics."""
    if find_spec("lmms_eval") is None:
        raise InputError(f"{task} runs through lmms-eval: in geovlm's folder, run pip install '.[lmms-eval]'")
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise InputError(f"for {task} on several ranks, launch lmms-eval itself with --model geovlm")
    if any("," in str(value) for value in model_options.values()):
        raise InputError("lmms-eval cannot be given a model whose path holds a comma")
    command = [sys.executable, "-m", "lmms_eval", "--model", "geovlm", "--tasks", task, "--log_samples"]
    command += ["--model_args", ",".join(f"{name}={value}" for name, value in model_options.items())]
    command += ["--output_path", str(out / "lmms-eval")]
    command += ["--limit", str(limit)] if limit else []
    command += ["--include_path", str(task_folder)] if task_folder else []

    settings = {"benchmark": task, "limit": limit, "model_options": sorted(model_options.items())}
    with claimed(out, "eval", settings):
        if (out / RESULTS_FILE).exists():
            raise InputError(f"{out}: this run is finished; choose another path")
        logger.info(f"Running lmms-eval; its progress is in {out / LOG_FILE}.")
        earlier = set(out.rglob("*_results.json"))
        with (out / LOG_FILE).open("wb") as log:
            status = subprocess.run(command, stdout=log, stderr=subprocess.STDOUT, stdin=subprocess.DEVNULL).returncode
        # lmms-eval exits with 0 after most failures, so only its results show that it worked.
        written = set(out.rglob("*_results.json")) - earlier
        if status or not written:
            lines = (out / LOG_FILE).read_text("utf-8", "replace").strip().splitlines() or ["no output"]
            cause = next((line for line in reversed(lines) if "Error" in line), lines[-1])
            raise InputError(f"lmms-eval failed, and its log is {out / LOG_FILE}: {cause[-300:]}")
        results = {"format_version": FORMAT_VERSION, "benchmark": task, "metrics": read_json(written.pop())["results"]}
        write_json(out / RESULTS_FILE, results)
    return results
