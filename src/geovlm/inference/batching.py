"""Cutting any number of requests into batches that fit in memory."""

from collections.abc import Sequence

from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size
from torch import OutOfMemoryError

from geovlm.inference.decoding import Reply, Request, decode
from geovlm.model.assembly import Assembly
from geovlm.runtime.devices import free_memory

_MOST_REQUESTS = 128
_MOST_TOKENS = 32_768
_MOST_BRANCH_TOKENS = 8192  # Of one prefix, whose cache keeps the room that they took.
_USUAL_REPLY = 256  # Caches grow as they are needed, so a far higher limit reserves no more than this.


def generate(assembly: Assembly, requests: Sequence[Request]) -> list[Reply]:
    """Replies in the order of the requests. A batch that runs out of memory is halved and run again."""
    sharing: dict[object, list[int]] = {}
    for number, request in enumerate(requests):
        assembly.prompter.require_room(request.prompt, request.limit)
        sharing.setdefault(request.prefix_key, []).append(number)
    order = [number for numbers in sharing.values() for number in numbers]

    replies: dict[int, Reply] = {}
    most = _MOST_REQUESTS
    while numbers := order[len(replies) : len(replies) + most]:
        batch = _fitting(assembly, [requests[number] for number in numbers])
        try:
            replies.update(zip(numbers, decode(assembly, batch), strict=False))
            continue
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error) or len(batch) == 1:
                raise
        most = len(batch) // 2
        clear_device_cache(garbage_collection=True)
    return [replies[number] for number in range(len(requests))]


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | OutOfMemoryError) or should_reduce_batch_size(error)


def _fitting(assembly: Assembly, requests: list[Request]) -> list[Request]:
    """The leading requests that fit in half of the free memory, and at least one."""
    backbone = assembly.backbone
    cached = 2 * backbone.depth * backbone.key_heads * backbone.head_width
    working = 4 * backbone.config.text_config.intermediate_size + 8 * backbone.width
    token_bytes = (cached + working) * assembly.placement.dtype.itemsize
    room = min(_MOST_TOKENS, free_memory(assembly.device) // 2 // token_bytes)

    branch_tokens, key = 0, None
    for count, request in enumerate(requests):
        if key != (key := request.prefix_key):
            branch_tokens = 0
            room -= request.prompt.shared if request.scene.prefix(request.prompt) is None else 0
        tokens = len(request.prompt) - request.prompt.shared + min(request.limit, _USUAL_REPLY)
        branch_tokens, room = branch_tokens + tokens, room - tokens
        if count and (room < 0 or branch_tokens > _MOST_BRANCH_TOKENS):
            return requests[:count]
    return requests
