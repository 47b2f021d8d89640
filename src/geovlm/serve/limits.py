"""What a server accepts, and how it refuses the rest."""

from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt

from geovlm.media import MAX_FRAMES
from geovlm.settings import Settings

MEGABYTE = 1_000_000


class Limits(Settings):
    body_mb: PositiveFloat = 512  # Of one request. An archive may unpack to twice this.
    megapixels: PositiveFloat = 64  # Of one frame.
    frames: int = Field(64, ge=1, le=MAX_FRAMES)
    tokens: PositiveInt = 2048  # Of one answer.
    queue: PositiveInt = 64  # Requests in progress.
    cache_mb: PositiveFloat = 4000  # For all cached scenes.


class Refusal(Exception):
    """A request fails with this status, in OpenAI's shape."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    @property
    def body(self) -> dict[str, Any]:
        kinds = {401: "authentication_error", 429: "rate_limit_error"}
        kind = kinds.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        return {"error": {"message": str(self), "type": kind, "param": None, "code": self.code}}
