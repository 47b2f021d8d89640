"""`geovlm frames`."""

from typing import Annotated

from typer import Option

from geovlm.cli import options
from geovlm.cli.opening import parsed_points
from geovlm.cli.output import printable
from geovlm.files import new_folder


def frames(
    media: options.Media,
    out: options.NewFolder,
    frames: Annotated[int | None, Option(help="How many frames to sample, evenly in time. Default: 8.")] = None,
    point: options.Points = None,
    depth_scale: options.DepthScale = None,
) -> None:
    """Write the frames that a model would see, upright and at full size."""
    from geovlm.media import Footage

    lines = []
    with new_folder(out) as folder:
        for number, frame in enumerate(
            Footage(media, frames, depth_scale=depth_scale).decode(points=parsed_points(point))
        ):
            name = f"{number:03}.png"
            frame.image.save(folder / name, compress_level=1)
            time = "" if frame.seconds is None else f", frame {frame.index} at {frame.seconds:.2f} s"
            lines.append(f"{out / name}\t{frame.source}{time}")
    print(printable("\n".join(lines)))
