"""Images and PDFs in a request, which are billed by their pixels and pages, and not their bytes."""

import io
import logging
from base64 import b64decode
from functools import lru_cache

from harness.gateway.wire import Json, table, text

IMAGES = ("image", "input_image", "image_url")
FILES = ("document", "input_file", "file")
# A few compressed bytes can hold many pixels.
IMAGE_TOKENS = 6_000
# A page is billed as an image, and for its text.
PAGE_TOKENS = 10_000
# No model takes more in one request.
_MOST_TOKENS = 1_100_000
# A page's own entry in a PDF takes about this much at least.
_BYTES_A_PAGE = 100
_PDF = "application/pdf"


def inline_data(part: Json) -> tuple[str, str] | None:
    """The media type and the base64 of an image or a file that the request itself holds."""
    source = table(part.get("source"))
    if source.get("type") == "base64":
        return text(source.get("media_type")), text(source.get("data"))
    holders = (part, source, table(part.get("image_url")), table(part.get("file")))
    for holder in holders:
        for address in map(text, map(holder.get, ("image_url", "url", "file_data"))):
            if address.startswith("data:"):
                kind, _, data = address.removeprefix("data:").partition(",")
                return kind.partition(";")[0], data
    return None


def tokens_of(part: Json) -> int | None:
    """The most that an inline image or PDF can cost. None for any other part."""
    if (inline := inline_data(part)) is None:
        return None
    kind, data = inline
    if part.get("type") in IMAGES:
        return IMAGE_TOKENS
    if part.get("type") in FILES and kind == _PDF:
        return min(PAGE_TOKENS * _pages(data), _MOST_TOKENS)
    return None


@lru_cache(maxsize=8)  # each later request of a call holds the same file again
def _pages(data: str) -> int:
    from pypdf import PdfReader  # few calls meet a PDF

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    try:
        return max(len(PdfReader(io.BytesIO(b64decode(data))).pages), 1)
    except Exception:  # pypdf raises errors of many kinds for a damaged file
        return len(data) // _BYTES_A_PAGE + 1
