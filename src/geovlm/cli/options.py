"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

Media = Annotated[list[str], Argument(help="Videos, photos, folders of frames or RGB-D captures.", show_default=False)]
Frames = Annotated[int | None, Option(help="How many frames to sample, evenly in time. Default: the model's.")]
Model = Annotated[
    str | None,
    Option(
        "--model", "-m", help="A folder or hub id: a geovlm model, a published one or a plain VLM. Default: bundled."
    ),
]
Geometry = Annotated[Literal["auto", "on", "off"], Option(help="auto: as the model was built, always or when it asks.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:N or mps. Default: the fastest there is.")]
DType = Annotated[str | None, Option(help="float32, bfloat16, float16, or on a CPU the lossy int8.")]
Positions = Annotated[
    Literal["grid", "text", "flat"] | None,
    Option(help="Position ids. Default: those the model was trained with."),
]
ReasoningTokens = Annotated[int | None, Option(min=0, help="What a model may write before it asks for geometry.")]
Points = Annotated[
    list[str] | None, Option(metavar="FRAME,X,Y", help="Mark a pixel red; repeat it for blue, green and yellow.")
]
DepthScale = Annotated[
    float | None, Option(help="A capture's depth unit, as metres a unit or units a metre. Default: millimetres.")
]
Cache = Annotated[Path | None, Option(help="A folder that keeps frozen features for later epochs and runs.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
NewFolder = Annotated[Path, Option(help="A new or empty folder.", show_default=False)]
MediaRoot = Annotated[Path | None, Option(help="Where the rows' media paths start. Default: beside their file.")]


def only_given(values: dict[str, Any]) -> dict[str, Any]:
    """The options that were passed, so that the library's defaults stand for the rest."""
    return {name: value for name, value in values.items() if value is not None}
