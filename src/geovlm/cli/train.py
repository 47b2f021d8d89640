"""`geovlm train` and `geovlm curate`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import geovlm
from geovlm.cli import options
from geovlm.cli.output import is_first_rank, print_table
from geovlm.errors import InputError

SkipBadRows = Annotated[bool, Option("--skip-bad-rows", help="List bad rows and go on without them.")]
_MEANINGS = {
    "TT": "right either way",
    "TF": "right only with geometry: strategy A",
    "FT": "right only without geometry: strategy B",
    "FF": "wrong either way",
    "text": "no frames",
}


def train(
    out: Annotated[Path, Option(help="The run's folder, which becomes the model. The same command resumes it.")],
    recipe: Annotated[str | None, Argument(help="A shipped recipe's name, or a YAML file. Default: LoRA.")] = None,
    model: options.Model = None,
    data: Annotated[list[Path] | None, Option(help="JSONL, JSON, CSV or Parquet. Repeat it for more.")] = None,
    validation: Annotated[list[Path] | None, Option(help="Rows whose loss is measured at each checkpoint.")] = None,
    media_root: options.MediaRoot = None,
    steps: Annotated[int | None, Option(help="Default: the recipe's epochs.")] = None,
    frames: options.Frames = None,
    cache: options.Cache = None,
    skip_bad_rows: SkipBadRows = False,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set any key of the recipe.")
    ] = None,
    device: options.Device = None,
    dtype: Annotated[str | None, Option(help="float32 or bfloat16.")] = None,
) -> None:
    """Train a model on questions and answers."""
    from geovlm.training.recipe import load_recipe, parse_yaml

    given: dict[str, Any] = {"model": model, "steps": steps, "frames": frames, "cache": cache, "dtype": dtype}
    given["skip_bad_rows"] = skip_bad_rows or None
    for key, files in [("data", data), ("validation", validation)]:
        given[key] = files and [{"file": file, "root": media_root} for file in files]
    overrides = options.only_given(given)
    for setting in settings or ():
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {setting!r}")
        overrides[key] = parse_yaml(value, f"--set {key}")
    plan = load_recipe(recipe, overrides)  # A wrong key is reported before torch is imported.
    folder = geovlm.train(out=out, device=device, **dict(plan))
    if is_first_rank():
        print(folder)


def curate(
    model: Annotated[str, Option("--model", "-m", help="A model that can answer with and without geometry.")],
    data: Annotated[Path, Option(help="Questions and answers, in any training format.")],
    out: Annotated[Path, Option(help="A new JSONL file. The same command resumes it.")],
    media_root: options.MediaRoot = None,
    frames: options.Frames = None,
    max_new_tokens: Annotated[int | None, Option(help="The longest answer. Default: 64.")] = None,
    tolerance: Annotated[
        float | None, Option(help="A number is right below this relative error. Default: 0.2.")
    ] = None,
    rest_share: Annotated[
        float | None,
        Option(help="The share of the other rows to keep. Default: 0.1, or more to dilute triggers."),
    ] = None,
    reasoning: Annotated[bool, Option(help="Lead up to each trigger with a sentence.")] = True,
    cache: options.Cache = None,
    skip_bad_rows: SkipBadRows = False,
    seed: int = 0,
    device: options.Device = None,
    dtype: options.DType = None,
    as_json: options.Json = False,
) -> None:
    """Write training rows that teach a model when to ask for geometry."""
    given = {"frames": frames, "max_new_tokens": max_new_tokens, "tolerance": tolerance, "rest_share": rest_share}
    chosen = options.only_given(given) | {
        "skip_bad_rows": skip_bad_rows,
        "seed": seed,
        "reasoning": reasoning,
        "cache": cache,
    }
    result = geovlm.curate(model, data, out, media_root=media_root, device=device, dtype=dtype, **chosen)
    if not is_first_rank():
        return
    if as_json:
        print(json.dumps(asdict(result) | {"trigger_rate": result.trigger_rate}))
        return
    rows = [[name, _MEANINGS[name], str(count), str(result.written[name])] for name, count in result.judged.items()]
    print_table(["quadrant", "meaning", "rows", "written"], rows, text_columns=2)
    print(
        f"{result.trigger_rate:.1%} of the rows in {out} trigger, {result.own_reasoning} after the model's own words."
    )
