"""`geovlm eval`, `score` and `compare`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import geovlm
from geovlm.cli import options
from geovlm.cli.output import is_first_rank, notice, print_table, printable
from geovlm.errors import InputError

Protocol = Annotated[str | None, Option(help="paper (the default), lmms-eval, or for BLINK and QuantiPhy official.")]
ExcludeIds = Annotated[Path | None, Option(help="A file of the ids of rows to leave out, one a line.")]
Proposals = Annotated[Path | None, Option(help="ScanRefer: Mask3D's boxes, for the refined scores.")]
Angles = Annotated[Literal["ZXY", "zxy"] | None, Option(help="The replies' box angles. Default: the model's, or ZXY.")]
TruthAngles = Annotated[Literal["ZXY", "zxy"] | None, Option(help="The annotations' box angles. Default: ZXY.")]
_NAMED_FAILURES = 10


def evaluate(
    benchmark: Annotated[str, Argument(help="A benchmark such as vsibench, or a file of your own questions.")],
    out: Annotated[Path, Option(help="The run's folder. The same command resumes it.")],
    model: options.Model = None,
    data: Annotated[Path | None, Option(help="A local copy of the benchmark. Default: the hub's.")] = None,
    media_root: options.MediaRoot = None,
    protocol: Protocol = None,
    limit: Annotated[int | None, Option(help="Ask only the first rows.")] = None,
    geometry: options.Geometry = "auto",
    swap_geometry: Annotated[bool, Option("--swap-geometry", help="Control: another scene's geometry.")] = False,
    no_images: Annotated[bool, Option("--no-images", help="Control: the questions alone.")] = False,
    noise_images: Annotated[bool, Option("--noise-images", help="Control: noise in place of the frames.")] = False,
    frames: Annotated[
        int | None, Option(help="From each video. Default: 32, or for your own file the model's.")
    ] = None,
    max_new_tokens: Annotated[int | None, Option(help="Default: the protocol's.")] = None,
    reasoning_tokens: options.ReasoningTokens = None,
    positions: options.Positions = None,
    cache: options.Cache = None,
    exclude_ids: ExcludeIds = None,
    proposals: Proposals = None,
    angles: Angles = None,
    truth_angles: TruthAngles = None,
    device: options.Device = None,
    dtype: options.DType = None,
    as_json: options.Json = False,
) -> None:
    """Run a benchmark or your own questions, and score the answers."""
    from geovlm.scoring.catalog import DELEGATED, spelled

    flags = {"swap-geometry": swap_geometry, "no-images": no_images, "noise-images": noise_images}
    if len(controls := [name for name, given in flags.items() if given]) > 1:
        raise InputError(f"--{controls[0]} and --{controls[1]} are separate runs; choose one")
    for_any = {"frames": frames, "geometry": geometry, "positions": positions, "device": device, "dtype": dtype}
    for_ours: dict[str, Any] = {"protocol": protocol, "control": next(iter(controls), None), "media_root": media_root}
    for_ours |= {"max_new_tokens": max_new_tokens, "reasoning_tokens": reasoning_tokens, "exclude_ids": exclude_ids}
    for_ours |= {"proposals": proposals, "angles": angles, "truth_angles": truth_angles, "cache": cache}

    tasks = {spelled(name): task for name, task in DELEGATED.items()}
    task = benchmark.removeprefix("lmms-eval:") if benchmark.startswith("lmms-eval:") else tasks.get(spelled(benchmark))
    if task is None:
        given = options.only_given(for_any | for_ours | {"data": data, "limit": limit})
        results = geovlm.evaluate(benchmark, model, out=out, **given)
        if is_first_rank():
            _show(results, as_json)
        return

    from geovlm.evaluation.delegated import run_task

    if ignored := options.only_given(for_ours):
        raise InputError(f"{benchmark} runs through lmms-eval, which takes no {next(iter(ignored))}")
    if data is not None and not any(data.rglob("*.yaml")):
        raise InputError(f"{data}: for lmms-eval, --data is a folder with the YAML files of tasks")
    results = run_task(task, out, options.only_given(for_any | {"pretrained": model}), limit, data)
    if as_json:
        print(json.dumps(results))
        return
    metrics = [(name, *metric) for name, own in results["metrics"].items() for metric in own.items()]
    rows = [
        [name, key.partition(",")[0], str(figure)]
        for name, key, figure in metrics
        if "," in key and "stderr" not in key
    ]
    print_table(["task", "metric", "value"], rows, text_columns=2)


def score(
    benchmark: Annotated[str, Argument(help="A benchmark such as vsibench, or `questions` for your own.")],
    predictions: Annotated[Path, Argument(help="A predictions file, an lmms-eval sample log, or a run's folder.")],
    protocol: Protocol = None,
    exclude_ids: ExcludeIds = None,
    proposals: Proposals = None,
    angles: Angles = None,
    truth_angles: TruthAngles = None,
    as_json: options.Json = False,
) -> None:
    """Score saved predictions."""
    given = {"exclude_ids": exclude_ids, "proposals": proposals, "angles": angles, "truth_angles": truth_angles}
    _show(geovlm.score(benchmark, predictions, protocol=protocol, **options.only_given(given)), as_json)


def compare(
    runs: Annotated[list[Path], Argument(help="Folders that `eval` wrote. The first is the baseline.")],
    out: Annotated[Path, Option("--out", "--html", help="The HTML report.")] = Path("comparison.html"),
    as_json: options.Json = False,
) -> None:
    """Set runs side by side, with paired differences."""
    from geovlm.evaluation.report import write_report

    comparison = geovlm.compare(runs)
    write_report(comparison, out)
    names = [run.name for run in comparison.runs]
    if as_json:
        print(json.dumps({"runs": names, "lines": [asdict(line) for line in comparison.lines]}))
    else:
        header = ["type", "rows", names[0], *(title for name in names[1:] for title in (name, "change [95%]", ""))]
        rows = [
            [line.kind, str(line.rows), f"{line.first:.1f}"]
            + [cell for other in line.others for cell in (f"{other.score:.1f}", str(other), other.verdict)]
            for line in comparison.lines
        ]
        print_table(header, rows)
    notice(f"The report is {out}.")


def _show(results: dict[str, Any], as_json: bool) -> None:
    for failure in results["failed_rows"][:_NAMED_FAILURES]:
        notice(f"Failed, and scored as wrong: {failure}")
    if results["rows_in_benchmark"] not in (None, results["rows"]):
        notice(f"These are {results['rows']:,} rows; the whole benchmark has {results['rows_in_benchmark']:,}.")
    if as_json:
        print(json.dumps(results))
        return
    rates = results.get("trigger_rate_per_type", {})
    rows = [
        [kind, f"{figure:.2f}", *([f"{rates[kind]:.0f}%"] if rates else [])]
        for kind, figure in results["per_type"].items()
    ]
    names = list(results)
    further = names[names.index("per_type") + 1 : names.index("mean_of_rows")]
    for name in further:
        figure = results[name]
        rows.append([name, figure if isinstance(figure, str) else f"{figure:.2f}", *([""] if rates else [])])
    print_table(["type", "score", *(["triggered"] if rates else [])], rows)
    spread = " (95%: {:.1f} to {:.1f})".format(*results["interval"]) if results["interval"] else ""
    print(printable(f"\n{results['benchmark']}: {results['overall']:.2f}{spread}, by the rules of {results['rule']}"))
    counts = f"{results['rows']:,} rows, {results['failed']:,} failed, {results['unreadable']:,} replies unreadable"
    lenient = results["lenient_overall"]
    print(counts + ("" if lenient is None else f"; a lenient parser gives {lenient:.2f}"))
