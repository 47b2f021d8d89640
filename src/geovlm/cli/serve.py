"""`geovlm serve`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

import geovlm
from geovlm.cli import options
from geovlm.cli.output import notice
from geovlm.errors import InputError


def serve(
    model: options.Model = None,
    host: Annotated[str, Option(help="Any address but loopback needs an API key.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    api_key: Annotated[str | None, Option(envvar="GEOVLM_API_KEY", help="Clients must send it.")] = None,
    cache_mb: Annotated[float | None, Option(help="Memory for cached scenes. Default: 4000.")] = None,
    max_body_mb: Annotated[float | None, Option(help="Of one request. Default: 512.")] = None,
    max_megapixels: Annotated[float | None, Option(help="Of one frame. Default: 64.")] = None,
    max_frames: Annotated[int | None, Option(help="Of one scene. Default: 64.")] = None,
    max_tokens: Annotated[int | None, Option(help="Of one answer. Default: 2048.")] = None,
    max_queue: Annotated[int | None, Option(help="Requests in progress. Default: 64.")] = None,
    device: options.Device = None,
    dtype: options.DType = None,
) -> None:
    """Serve an OpenAI-compatible API, and a page to try a room in."""
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise InputError("serving needs an extra: in geovlm's folder, run pip install '.[serve]'")
    from geovlm.serve.guard import is_loopback
    from geovlm.serve.limits import Limits

    if not api_key and not is_loopback(host):
        raise InputError(f"others could reach {host!r}, so it needs an API key; set GEOVLM_API_KEY or pass --api-key")
    sizes = {"cache_mb": cache_mb, "body_mb": max_body_mb, "megapixels": max_megapixels}
    limits = Limits.parse(
        options.only_given(sizes | {"frames": max_frames, "tokens": max_tokens, "queue": max_queue}), "option"
    )

    from geovlm.serve.app import create_app, listen, server

    with listen(host, port) as listener:
        loaded = geovlm.load(model, device=device, dtype=dtype)
        # Clients learn a hub id, but not where a folder is.
        name = "geovlm" if model is None else Path(model).resolve().name if Path(model).exists() else model
        notice(f"Serving {name} at http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        server(create_app(loaded.assembly, name, api_key or None, limits)).run([listener])
