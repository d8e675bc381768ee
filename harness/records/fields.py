"""Field types that several formats share."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta

Version = Literal[1]
Digest = Annotated[str, Meta(min_length=64, max_length=64)]
Text = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=0, le=10**15)]
Positive = Annotated[int, Meta(ge=1, le=10**15)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Time = Annotated[datetime, Meta(tz=True)]


def now() -> datetime:
    return datetime.now(UTC)
