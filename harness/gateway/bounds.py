"""An upper bound on a request's tokens. It rests on one fact: a token is at least one byte."""

import json
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from harness.gateway.dialects import Dialect, Json, Messages
from harness.records.rows import Tokens

# An image is billed by its pixels, which a few compressed bytes can hold many of.
IMAGE_TOKENS = 6_000
# Anthropic adds a system prompt of its own to a request that offers tools.
TOOL_PREAMBLE_TOKENS = 600
_IMAGES = ("image", "input_image", "image_url")
_OPAQUE = ("item_reference", "input_file", "file", "input_audio", "video_url", "container_upload")


def _parts(items: object) -> Iterator[Json]:
    for item in items if isinstance(items, list) else [items]:
        if isinstance(item, dict):
            yield item
            yield from _parts(item.get("content") or item.get("output"))


def _is_inline(image: Json) -> bool:
    source = image.get("image_url") or image.get("source") or {}
    if isinstance(source, dict) and source.get("type") == "base64":
        return True
    return str(source.get("url") if isinstance(source, dict) else source).startswith("data:")


def why_unbounded(dialect: Dialect, body: Json) -> str | None:
    if key := next((key for key in dialect.server_side if body.get(key)), None):
        return f"`{key}` makes the provider add input that the request does not hold"
    if dialect.cap(body) == 0:
        return "some providers take an output cap of 0 to mean none"
    if "compact" in json.dumps(body.get("context_management")):
        return "compaction at the provider is a further request that it makes by itself"
    if tool := next(dialect.hosted_tools(body), None):
        return f"the hosted tool `{tool}` runs at the provider, and adds input there"
    if str(body.get("model")).endswith(":online"):
        return "an `:online` model adds search results at the provider"
    for part in _parts(dialect.history(body)):
        kind = part.get("type") or ("item_reference" if part.keys() == {"id"} else None)
        if kind in _IMAGES and not _is_inline(part):
            return "an image given by URL or id is fetched by the provider"
        if kind in _OPAQUE or (kind == "document" and part["source"].get("type") != "text"):
            return f"the size of the `{kind}` input does not show what the provider will count"
    return None


class Shape(NamedTuple):
    """A request in a form in which the same history is always the same bytes."""

    fixed: bytes
    items: list[bytes]
    images: list[int]


def _bytes(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _steady(item: Json) -> Json:
    """A runtime may move its cache marker, and turn a one-block list into a string."""
    content = item.get("content")
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if not isinstance(blocks, list):
        return item
    plain = [
        {key: value for key, value in block.items() if key != "cache_control"} for block in blocks
    ]
    return item | {"content": plain}


def shape_of(dialect: Dialect, body: Json) -> Shape:
    history = dialect.history(body)
    left_out = (dialect.history_key, "client_metadata", "metadata")
    return Shape(
        _bytes({key: value for key, value in body.items() if key not in left_out}),
        [_bytes(_steady(item)) for item in history],
        [sum(part.get("type") in _IMAGES for part in _parts(item)) for item in history],
    )


class Bounds:
    """Remembers the provider's last counts, one call's sub-agents and side requests included."""

    def __init__(self) -> None:
        self._counted: deque[tuple[Shape, int]] = deque(maxlen=8)

    def remember(self, shape: Shape, tokens: Tokens) -> None:
        self._counted.append((shape, tokens.total))

    def of(self, dialect: Dialect, body: Json, shape: Shape, size: int) -> Tokens:
        preamble = (
            TOOL_PREAMBLE_TOKENS if isinstance(dialect, Messages) and body.get("tools") else 0
        )
        bound = size + preamble + IMAGE_TOKENS * sum(shape.images)
        for earlier, count in self._counted:
            known = len(earlier.items)
            if earlier.fixed == shape.fixed and earlier.items == shape.items[:known]:
                new = sum(map(len, shape.items[known:])) + IMAGE_TOKENS * sum(shape.images[known:])
                bound = min(bound, count + new)
        choices = max(int(body.get("n") or 1), 1)
        return Tokens(input=bound, output=(dialect.cap(body) or 0) * choices)
